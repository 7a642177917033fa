//! A Tunnel gets a transit port and a Service, and its status says whether Envoy serves it.

use std::{sync::Arc, time::Duration};

use futures::FutureExt;
use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

use super::{
    Context,
    findings::{DECORATE, failed, of_error},
    grant,
    subject::Subject,
};
use crate::{
    api::{Kind, keys, tunnel::TunnelStatus},
    caches::{
        records::{ProxyRecord, TunnelRecord},
        registry::{self, Reader},
    },
    model::{
        fault::Faults,
        load_balancer::{LoadBalancer, claimed_by},
        settings::Settings,
        transit_port::Grant,
        tunnel::Route,
    },
    render::{self, cloud::provider},
    runtime::{
        Key,
        children::key_of,
        controller::{Failure, Flow, Outcome, Reconciler, Step},
        write,
    },
    status::{
        self,
        conditions::{EXPOSED, Finding, POLICY_WARNING, REACHABLE, READY},
        delivery::RouteState,
        reason::Reason,
    },
};

/// Nothing that Tollgate watches tells when a quota has room again.
const EXPOSURE_RETRY: Duration = Duration::from_secs(10);

pub struct Tunnels(pub Arc<Context>);

pub struct Pass {
    subject: Subject,
    record: Arc<TunnelRecord>,
    proxy: Option<Arc<ProxyRecord>>,
    /// The grant that the stored status holds. Only this may be used for a Service.
    held: Option<Grant>,
    /// A new grant, for the report to write.
    reserved: Option<Grant>,
    /// Why it cannot be served, whatever its Proxy does.
    obstacle: Option<Finding>,
    warning: Option<Finding>,
    /// Another Tunnel that has the DNS name. Two replicas can admit both at once.
    hostname_holder: Option<Key>,
    /// The Service that an exposed Tunnel's second one is a copy of.
    service: Option<Value>,
    /// Why the external Service could not be made. The Tunnel works without it.
    exposure_failure: Option<Finding>,
    settings: Arc<Settings>,
}

pub const STEPS: &[Step<Tunnels>] = &[
    ("caches", |this, pass| pass.subject.check_caches(&this.0).boxed()),
    ("grant", |this, pass| this.grant(pass).boxed()),
    ("service", |this, pass| this.service(pass).boxed()),
    ("external-service", |this, pass| this.external_service(pass).boxed()),
    (DECORATE, |this, pass| this.decorate(pass).boxed()),
];

impl Reconciler for Tunnels {
    type Pass = Pass;

    fn read(&self, key: &Key) -> Option<Pass> {
        let context = &self.0;
        let settings = self.0.settings();
        let record = context.caches.tunnels.get(key).filter(|record| {
            // One that a finalizer holds has lost its route, and must take back its promise.
            let is_workable =
                !context.caches.is_terminating(&record.stored) || (record.stored.is_terminating && record.stored.ready);
            is_workable && context.caches.serves(record)
        });
        let Some(record) = record else {
            context.grants.release(key);
            context.events.forget(Kind::Tunnel, key);
            return None;
        };
        let is_exposed = record.tunnel.as_ref().is_some_and(|tunnel| tunnel.expose.is_some());
        if context.caches.registry.is_loading(Reader::Controller(Kind::Tunnel), &key.namespace)
            || (is_exposed && context.caches.nodes.is_loading())
        {
            return None;
        }
        let proxy = context.caches.proxies.get(&record.proxy).filter(|proxy| !proxy.stored.is_terminating);
        // Asked first: a lookup that ended between the two would count as made, and not be judged.
        let is_pending = context.lookups.is_pending(&record);
        let screened = context.screen(&record, proxy.as_ref().map(|proxy| &*proxy.proxy), &settings.policy);
        let screened = if record.stored.is_terminating {
            Err(Finding::no(Reason::Deleting, "it is being deleted"))
        } else {
            screened
        };
        // The first lookup wakes the Tunnel. Waiting for it keeps a denied name from being served at all.
        if screened.is_ok() && is_pending {
            return None;
        }
        let (warning, obstacle) =
            screened.map_or_else(|obstacle| (None, Some(obstacle)), |cleared| (cleared.warning, None));
        let holder = record.hostname().and_then(|hostname| context.caches.hostname_holder(hostname));
        Some(Pass {
            hostname_holder: holder.filter(|holder| holder != key),
            service: None,
            exposure_failure: None,
            subject: Subject::new(context, Kind::Tunnel, &record.stored),
            held: grant::held(&record, &context.caches.tunnels).cloned(),
            reserved: None,
            record,
            proxy,
            obstacle,
            warning,
            settings,
        })
    }

    async fn report(&self, pass: Pass, failure: Option<&Failure>) -> Result<Option<Duration>, write::Error> {
        let (mut status, state): (TunnelStatus, _) = (pass.subject.status(), self.route_state(&pass));
        let is_checked = pass.record.tunnel.as_ref().is_some_and(|tunnel| tunnel.health_check.is_some());
        let ready =
            pass.obstacle.clone().or_else(|| failed(failure)).or_else(|| readiness(&pass, state.as_ref(), &status));
        let endpoints = self.endpoints(&pass);
        let hostname = load_balancer(&pass).and_then(Result::ok).and_then(|wanted| wanted.hostname.as_ref());
        status.hostname = hostname.map(|hostname| hostname.as_str().into());
        let Pass { subject, held, reserved, warning, .. } = pass;
        status.endpoints = endpoints.clone().and_then(Result::ok);
        let exposed = endpoints.map(|found| {
            found.map_or_else(|why| why, |_| Finding::yes(Reason::AddressAssigned, "see status.endpoints"))
        });
        subject.stamp().set(&mut status.conditions, EXPOSED, exposed.as_ref());

        let grant = held.or(reserved);
        status.transit_port = grant.as_ref().map(|grant| grant.port.number().into());
        status.proxy = grant.map(|grant| grant.proxy);
        if let Some(ready) = &ready {
            status.ready = Some(ready.is_true);
            status.observed_generation = Some(subject.generation);
            subject.stamp().set(&mut status.conditions, READY, Some(ready));
        }
        // Like Ready, it stands while a new leader has yet to ask the pods.
        if ready.is_some() || !is_checked {
            let reachable = state.as_ref().filter(|_| is_checked).and_then(status::tunnel::reachability);
            subject.stamp().set(&mut status.conditions, REACHABLE, reachable.as_ref());
        }
        subject.stamp().set(&mut status.conditions, POLICY_WARNING, warning.as_ref());
        subject.finish(&self.0, &self.0.caches.tunnels, status, ready.as_ref()).await
    }
}

impl Tunnels {
    async fn grant(&self, pass: &mut Pass) -> Outcome {
        self.0.caches.load_port_history(&pass.record.proxy).await?;
        if pass.held.is_some() || pass.obstacle.is_some() {
            self.0.grants.release(&pass.subject.key);
            return Ok(if pass.record.stored.is_terminating { Flow::Stop } else { Flow::Continue });
        }
        pass.reserved = self.0.grants.reserve(&pass.record, &self.0.caches, Timestamp::now().as_second());
        if pass.reserved.is_some() {
            // The status is written first, and the pass which that causes uses the port.
            return Ok(Flow::Stop);
        }
        pass.obstacle = Some(status::tunnel::out_of_ports(&pass.record.proxy.name));
        pass.subject.again_after(Duration::from_secs(30));
        Ok(Flow::Continue)
    }

    async fn service(&self, pass: &mut Pass) -> Outcome {
        let services = &self.0.caches.services;
        let state = self.route_state(pass);
        let Pass { subject, record, held, .. } = pass;
        // Without a grant it has none, as one would point at a port that may go to someone else's database.
        let Some(((tunnel, grant), state)) = record.tunnel.as_ref().zip(held.as_ref()).zip(state) else {
            return services.sync(&subject.owner, []).await.map(|()| Flow::Continue);
        };
        if let Some(wait) = self.0.old_listener(record, grant, &state) {
            pass.obstacle.get_or_insert(wait);
            subject.again_after(Duration::from_secs(1));
            return services.sync(&subject.owner, []).await.map(|()| Flow::Continue);
        }
        let only_ours = self.0.deliveries.is_handing_over(&record.proxy);
        let service = render::tunnel::service(&subject.parent(), tunnel, grant, only_ours);
        pass.service = tunnel.expose.is_some().then(|| service.clone());
        services.apply(&subject.owner, service).await.map(|()| Flow::Continue)
    }

    async fn external_service(&self, pass: &mut Pass) -> Outcome {
        let services = &self.0.caches.services;
        let service = pass.service.take();
        let Pass { subject, record, settings, .. } = &*pass;
        let wanted = service.zip(load_balancer(pass).and_then(Result::ok)).zip(record.tunnel.as_ref());
        let result = match wanted {
            Some(((service, wanted), tunnel)) => {
                let external =
                    render::tunnel::external_service(service, wanted, tunnel.destination.port, provider(settings));
                let applied = services.apply(&subject.owner, external.clone()).await;
                // One that cannot follow the Tunnel would keep a port that may go to another database.
                let target = |service: &Value| {
                    let spec = &service["spec"];
                    [spec["selector"][keys::PROXY_SELECTOR].clone(), spec["ports"][0]["targetPort"].clone()]
                };
                let live = services.cache.get(&key_of(&external));
                if matches!(applied, Err(write::Error::Call { .. }))
                    && live.is_some_and(|live| target(&live.value()) != target(&external))
                {
                    services.prune_unless(&subject.owner, |key| *key == subject.key).await?;
                }
                applied
            }
            None => services.prune_unless(&subject.owner, |key| *key == subject.key).await,
        };
        match result {
            Err(error) if !matches!(error, write::Error::Stale) => {
                tracing::warn!(object = %subject.key, error = ?error.to_string(), "cannot expose the Tunnel");
                pass.exposure_failure = Some(of_error(&error));
                pass.subject.again_after(EXPOSURE_RETRY);
                Ok(Flow::Continue)
            }
            result => result.map(|()| Flow::Continue),
        }
    }

    /// The addresses of an exposed Tunnel, or why it has none.
    fn endpoints(&self, pass: &Pass) -> Option<Result<Vec<String>, Finding>> {
        let Pass { subject, settings, .. } = pass;
        Some(load_balancer(pass)?.and_then(|wanted| {
            if let Some(failure) = &pass.exposure_failure {
                return Err(failure.clone());
            }
            registry::check(&*self.0.caches.nodes, "").map_err(|error| of_error(&error))?;
            let name = render::tunnel::external_name(&subject.key.name);
            let nodes = self.0.caches.nodes.all();
            let service = self.0.caches.services.owned(&subject.owner, &subject.key.sibling(&name));
            let nodes: Vec<_> = nodes.iter().map(|node| &**node).collect();
            let endpoints = service.map(|service| provider(settings).endpoints(&service.value(), wanted, &nodes));
            let pending = || Finding::no(Reason::AddressPending, format!("Service {name} has no address yet"));
            endpoints.filter(|endpoints| !endpoints.is_empty()).ok_or_else(pending)
        }))
    }

    async fn decorate(&self, Pass { subject, held, .. }: &mut Pass) -> Outcome {
        // Backups often leave out the status, and the annotation then brings the port back.
        if let Some(grant) = held {
            subject.object.metadata.set_annotation(keys::TRANSIT_PORT, Some(grant.port.to_string()));
        }
        subject.write_metadata(&self.0, &self.0.caches.tunnels).await
    }

    fn route_state(&self, Pass { subject, record, held, reserved, .. }: &Pass) -> Option<RouteState> {
        let port = held.as_ref().or(reserved.as_ref())?.port;
        let route = Route { name: subject.key.name.clone(), port, tunnel: record.tunnel.clone()? };
        Some(match self.0.deliveries.state(&record.proxy, &route) {
            // A Tunnel that was deleted and applied again can find its route still loaded, and has no Service yet.
            RouteState::Loaded(_) | RouteState::Unconfirmed if held.is_none() => RouteState::NotLoaded,
            state => state,
        })
    }
}

/// What the Tunnel asks to be exposed by, if it may have that.
fn load_balancer(pass: &Pass) -> Option<Result<&LoadBalancer, Finding>> {
    let wanted = pass.record.tunnel.as_ref()?.expose.as_deref()?;
    let mut faults = Faults::default();
    wanted.permit(&pass.settings.expose, &mut faults);
    Some(match &pass.hostname_holder {
        _ if pass.record.stored.is_terminating && !pass.record.holds_hostname => {
            Err(Finding::no(Reason::Deleting, "it is being deleted"))
        }
        _ if !faults.is_empty() => Err(Finding::no(Reason::Denied, faults.to_string())),
        Some(holder) => Err(Finding::no(Reason::Conflict, claimed_by(holder).to_string())),
        None => Ok(wanted),
    })
}

fn readiness(pass: &Pass, state: Option<&RouteState>, status: &TunnelStatus) -> Option<Finding> {
    let grant = pass.held.as_ref().or(pass.reserved.as_ref())?;
    if pass.proxy.is_none() {
        let message = format!("no Proxy {} in this namespace; create it, or correct spec.proxy.name", grant.proxy);
        return Some(Finding::no(Reason::ProxyNotFound, message));
    }
    status::tunnel::readiness(
        state?,
        grant,
        pass.held.is_some() && status::tunnel::was_ready(status, pass.subject.generation),
    )
}
