//! Answers admission's questions from memory.

use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;

use super::{Caches, owner, records::TunnelRecord, sessions::SessionRecord};
use crate::{
    admission::{Neighbours, session},
    api::{Kind, Map},
    model::{
        destination::Destination, domain::Domain, function::expose::Claim, proxy::Proxy,
        tunnel::transit_port::TransitPort,
    },
    runtime::Key,
};

impl Neighbours for Caches {
    fn proxy(&self, namespace: &str, name: &str) -> Option<Arc<Proxy>> {
        self.proxies.get_in(namespace, name).map(|record| record.proxy.clone())
    }

    fn proxy_is_deselected(&self, namespace: &str, name: &str) -> bool {
        self.proxy_names.get_in(namespace, name).is_some_and(|proxy| !proxy.is_selected)
    }

    fn proxy_names(&self, namespace: &str) -> Vec<String> {
        self.proxies.keys(Some(namespace)).iter().map(|key| key.name.to_string()).collect()
    }

    fn port_users(&self, namespace: &str, proxy: &str, port: TransitPort) -> Vec<String> {
        let users = self.tunnels.find(TunnelRecord::on_port(namespace, proxy, port));
        users.iter().map(|user| user.stored.key.name.to_string()).collect()
    }

    fn port_is_resting(&self, namespace: &str, proxy: &str, port: TransitPort, except: &str) -> bool {
        let history = self.port_history(namespace, proxy);
        history.is_some_and(|history| history.is_kept_from(except, port, Timestamp::now().as_second()))
    }

    fn last_port(&self, namespace: &str, proxy: &str, name: &str) -> Option<TransitPort> {
        self.port_history(namespace, proxy)?.last_port(name, Timestamp::now().as_second())
    }

    fn tunnel_to(&self, namespace: &str, destination: &Destination, except: &str) -> Option<String> {
        let other = self
            .tunnels
            .find_one(TunnelRecord::to(namespace, destination), |other| *other.stored.key.name != *except)?;
        Some(other.stored.key.name.to_string())
    }

    fn tunnels_in(&self, namespace: &str) -> usize {
        self.tunnels.keys(Some(namespace)).len()
    }

    fn tunnels_on(&self, namespace: &str, proxy: &str) -> usize {
        self.tunnels.count(TunnelRecord::on_proxy(namespace, proxy))
    }

    fn service_is_foreign(&self, namespace: &str, name: &str, kind: Kind) -> bool {
        let service = self.service_names.get_in(namespace, name);
        service.is_some_and(|service| !owner(kind, &Key::new(namespace, name)).is(service.owner.as_ref()))
    }

    fn claimants(&self, claim: &Claim) -> Vec<String> {
        self.host_claimants(claim).iter().map(|function| function.stored.key.to_string()).collect()
    }

    fn tunnels_published_as(&self, hostname: &Domain) -> Vec<String> {
        self.hostname_claimants(hostname).iter().map(|tunnel| tunnel.stored.key.to_string()).collect()
    }

    fn tunnel(&self, namespace: &str, name: &str) -> Option<session::SessionTunnel> {
        let record = self.tunnels.get_in(namespace, name)?;
        Some(session::SessionTunnel {
            uid: record.stored.uid.to_string(),
            revision: record.sessions_revision,
            requirements: record.requirements,
            proxy: record.proxy.name.to_string(),
            tunnel: record.tunnel.clone().filter(|_| !record.stored.is_terminating),
        })
    }

    fn sessions(&self, namespace: &str, proxy: &str, username: &str) -> session::Counts {
        let records = self.sessions_of(&Key::new(namespace, proxy));
        let live = || {
            let not_ended = records.iter().filter(|record| !record.has_ended());
            not_ended.filter_map(|record| record.session.as_deref()).filter(|session| !session.request.is_ended)
        };
        session::Counts {
            active: live().filter(|session| session.start().is_some()).count(),
            of_user: live().filter(|session| session.stamp.user.username == username).count(),
            on_record: self.sessions.count(SessionRecord::of_user(namespace, username)),
        }
    }

    fn memory_of(&self, namespace: &str) -> usize {
        self.registry.usage.of(namespace)
    }

    fn runs_ktunnels_pods(&self, namespace: &str, proxy: &str) -> bool {
        self.may_run_ktunnels_pods(&Key::new(namespace, proxy))
    }

    fn namespace_labels(&self, namespace: &str) -> Map {
        self.namespaces.get_in("", namespace).map(|namespace| namespace.labels.clone()).unwrap_or_default()
    }
}
