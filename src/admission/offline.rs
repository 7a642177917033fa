//! Neighbours without a cluster: the objects that `tollgate check` was given.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use super::{Neighbours, session};
use crate::{
    api::{Kind, Map, Object},
    model::{
        destination::Destination,
        domain::Domain,
        fault::Faults,
        function::{Function, expose::Claim},
        proxy::Proxy,
        settings::runtime::Scope,
        transit_port::TransitPort,
        tunnel::{Tunnel, proxy_name},
    },
};

#[derive(Default)]
pub struct Offline(HashMap<String, Namespace>);

#[derive(Default)]
struct Namespace {
    labels: Map,
    /// Each with the kind that it is a child of, if any.
    services: HashMap<String, Option<Kind>>,
    proxies: BTreeMap<String, Arc<Proxy>>,
    deselected: HashSet<String>,
    tunnels: BTreeMap<String, KnownTunnel>,
    claims: BTreeMap<String, Claim>,
}

struct KnownTunnel {
    proxy: String,
    port: Option<TransitPort>,
    tunnel: Option<Tunnel>,
    /// Out of scope it still counts towards limits, as in a cluster, but holds no name.
    is_in_scope: bool,
}

impl Offline {
    pub fn add_namespace(&mut self, name: &str, labels: Map) {
        self.entry(name).labels = labels;
    }

    pub fn add_service(&mut self, namespace: &str, name: &str) {
        self.entry(namespace).services.insert(name.into(), None);
    }

    pub fn add_proxy(&mut self, namespace: &str, object: &Object, scope: &Scope) {
        let Some(name) = object.metadata.name() else { return };
        if !scope.covers(namespace, &object.metadata) {
            self.entry(namespace).deselected.insert(name.into());
        }
        let proxy = Proxy::check(name, &object.spec, &mut Faults::default());
        self.entry(namespace).proxies.insert(name.into(), proxy.into());
    }

    pub fn add_tunnel(&mut self, namespace: &str, object: &Object, is_in_scope: bool) {
        let tunnels = &mut self.entry(namespace).tunnels;
        let name = object.metadata.name().map_or_else(|| format!("generated-{}", tunnels.len()), String::from);
        let tunnel = Tunnel::check(&name, &object.spec, &mut Faults::default());
        let proxy = proxy_name(&object.spec).into();
        let port = TransitPort::annotated(object);
        tunnels.insert(name.clone(), KnownTunnel { proxy, port, tunnel, is_in_scope });
        self.entry(namespace).services.extend(is_in_scope.then_some((name, Some(Kind::Tunnel))));
    }

    pub fn add_function(&mut self, namespace: &str, object: &Object, single_label: bool) {
        let Some(name) = object.metadata.name() else { return };
        let expose = Function::check(name, &object.spec, &mut Faults::default()).expose;
        self.entry(namespace)
            .claims
            .extend(expose.map(|expose| (name.into(), expose.claim(namespace, name, single_label))));
        self.entry(namespace).services.insert(name.into(), Some(Kind::Function));
    }

    /// Forgets an object that is being declared again. Only a Tunnel, by its port, can stand in its own way.
    pub fn remove(&mut self, kind: Kind, namespace: &str, name: &str) {
        if kind == Kind::Tunnel {
            self.entry(namespace).tunnels.remove(name);
        }
    }

    fn entry(&mut self, namespace: &str) -> &mut Namespace {
        self.0.entry(namespace.into()).or_default()
    }

    fn tunnels(&self, namespace: &str) -> impl Iterator<Item = (&String, &KnownTunnel)> {
        self.0.get(namespace).into_iter().flat_map(|known| &known.tunnels)
    }
}

impl Neighbours for Offline {
    fn proxy(&self, namespace: &str, name: &str) -> Option<Arc<Proxy>> {
        self.0.get(namespace)?.proxies.get(name).cloned()
    }

    fn proxy_is_deselected(&self, namespace: &str, name: &str) -> bool {
        self.0.get(namespace).is_some_and(|known| known.deselected.contains(name))
    }

    fn proxy_names(&self, namespace: &str) -> Vec<String> {
        self.0.get(namespace).into_iter().flat_map(|known| known.proxies.keys().cloned()).collect()
    }

    fn port_users(&self, namespace: &str, proxy: &str, port: TransitPort) -> Vec<String> {
        let users = self.tunnels(namespace).filter(|(_, tunnel)| tunnel.port == Some(port) && tunnel.proxy == proxy);
        users.map(|(name, _)| name.clone()).collect()
    }

    fn port_is_resting(&self, _: &str, _: &str, _: TransitPort, _: &str) -> bool {
        false
    }

    fn last_port(&self, _: &str, _: &str, _: &str) -> Option<TransitPort> {
        None
    }

    fn tunnel_to(&self, namespace: &str, destination: &Destination, except: &str) -> Option<String> {
        let mut others = self.tunnels(namespace).filter(|(name, _)| *name != except);
        let leads_there = |tunnel: &Tunnel| tunnel.destination == *destination;
        others.find(|(_, known)| known.tunnel.as_ref().is_some_and(leads_there)).map(|(name, _)| name.clone())
    }

    fn tunnels_in(&self, namespace: &str) -> usize {
        self.tunnels(namespace).count()
    }

    fn tunnels_on(&self, namespace: &str, proxy: &str) -> usize {
        self.tunnels(namespace).filter(|(_, tunnel)| tunnel.proxy == proxy).count()
    }

    fn service_is_foreign(&self, namespace: &str, name: &str, kind: Kind) -> bool {
        self.0.get(namespace).is_some_and(|known| known.services.get(name).is_some_and(|owner| *owner != Some(kind)))
    }

    fn claimants(&self, claim: &Claim) -> Vec<String> {
        let all = self
            .0
            .iter()
            .flat_map(|(namespace, known)| known.claims.iter().map(move |(name, made)| (namespace, name, made)));
        all.filter(|(.., made)| *made == claim).map(|(namespace, name, _)| format!("{namespace}/{name}")).collect()
    }

    fn tunnels_published_as(&self, hostname: &Domain) -> Vec<String> {
        let all = self.0.keys().flat_map(|namespace| self.tunnels(namespace).map(move |found| (namespace, found)));
        all.filter(|(_, (_, known))| known.is_in_scope)
            .filter(|(_, (_, known))| known.tunnel.as_ref().and_then(Tunnel::hostname) == Some(hostname))
            .map(|(namespace, (name, _))| format!("{namespace}/{name}"))
            .collect()
    }

    fn tunnel(&self, namespace: &str, name: &str) -> Option<session::Target> {
        let known = self.0.get(namespace)?.tunnels.get(name)?;
        Some(session::Target {
            uid: String::new(),
            proxy: known.proxy.clone(),
            tunnel: known.tunnel.clone().map(Arc::new),
        })
    }

    fn sessions(&self, _: &str, _: &str, _: &str) -> session::Counts {
        session::Counts::default()
    }

    fn namespace_labels(&self, namespace: &str) -> Map {
        let mut labels = self.0.get(namespace).map(|known| known.labels.clone()).unwrap_or_default();
        labels.insert("kubernetes.io/metadata.name".into(), namespace.into());
        labels
    }
}
