//! Grants a Tunnel its transit port, applies its Services and writes its status.

mod grant;
mod lookup;
mod policy;
mod snapshot;

use std::{sync::Arc, time::Duration};

use futures::FutureExt;
use k8s_openapi::{api::core::v1::Service, jiff::Timestamp};
use kube::ResourceExt;
use serde_json::{Value, json};

pub use self::{
    grant::Grants,
    lookup::{LookupController, Lookups},
};
use super::{
    Context,
    failure::{self, DECORATE},
    object::OwnObject,
    warnings::Subject,
};
use crate::{
    api::{Kind, keys},
    caches::{
        records::TunnelRecord,
        registry::{self, Reader},
    },
    plan::tunnel::{self as plan, Applied, Children, ExternalService, Port, Snapshot},
    render::tunnel::external_name,
    runtime::{
        Key,
        controller::{Failure, Flow, Outcome, Reconciler, Requeue, Step, Why},
        write,
    },
    status::conditions::Finding,
};

pub struct TunnelController {
    pub(super) context: Arc<Context>,
}

pub struct Pass {
    object: OwnObject,
    record: Arc<TunnelRecord>,
    snapshot: Snapshot,
    children: Children,
    /// Whether the snapshot was read without the Proxy's port history.
    lacks_history: bool,
    /// Why the external Service could not be made. The Tunnel works without it.
    exposure_failure: Option<Finding>,
}

impl Reconciler for TunnelController {
    const NAME: &str = "tunnel";
    const STEPS: &[Step<Self>] = &[
        ("caches", |_, pass| pass.object.check_caches().boxed()),
        ("grant", |this, pass| this.grant(pass).boxed()),
        ("service", |this, pass| this.service(pass).boxed()),
        ("external-service", |this, pass| this.external_service(pass).boxed()),
        (DECORATE, |this, pass| this.decorate(pass).boxed()),
    ];
    type Pass = Pass;

    fn read(&self, key: &Key) -> Result<Pass, Why> {
        let context = &self.context;
        let caches = &context.caches;
        // A terminating Tunnel needs one more reconcile, to set Ready to false.
        let needs_pass = |record: &Arc<TunnelRecord>| {
            !caches.is_terminating(&record.stored) || (record.stored.is_terminating && record.stored.ready)
        };
        let Some(record) = caches.tunnels.get(key).filter(|record| needs_pass(record) && caches.serves(record)) else {
            context.grants.release(key);
            context.events.forget(Kind::Tunnel, key);
            return Err("it is gone, terminating or out of scope");
        };
        let is_exposed = record.tunnel.as_ref().is_some_and(|tunnel| tunnel.expose.is_some());
        if caches.registry.is_loading(Reader::Controller(Kind::Tunnel), &key.namespace)
            || (is_exposed && caches.nodes.is_loading())
        {
            return Err("a cache is loading");
        }
        let lacks_history =
            caches.port_history_is_skipped(&record.proxy) && caches.proxies.get(&record.proxy).is_some();
        let object = OwnObject::new(context, Kind::Tunnel, &record.stored);
        let snapshot = snapshot::read(context, &record, &object.decorated.spec)?;
        let children = plan::children(&object.parent(), &snapshot);
        Ok(Pass { object, record, snapshot, children, lacks_history, exposure_failure: None })
    }

    async fn report(&self, mut pass: Pass, failure: Option<&Failure>) -> Result<Option<Requeue>, write::Error> {
        let external_service = match pass.exposure_failure {
            Some(failure) => Some(Err(failure)),
            None => pass.snapshot.load_balancer().map(|_| self.read_external_service(&pass.object, &pass.record.proxy)),
        };
        let applied = Applied { failure: failure::of_step(failure), external_service };
        let report = plan::status(&pass.snapshot, applied, pass.object.status(), pass.object.conditions());
        pass.object.write_status(&self.context.caches.tunnels, report).await
    }
}

impl TunnelController {
    async fn grant(&self, Pass { object, record, snapshot, lacks_history, .. }: &mut Pass) -> Outcome {
        let Context { caches, grants, .. } = &*self.context;
        caches.load_port_history(&record.proxy).await?;
        if *lacks_history {
            return Err(write::Retry::Outdated("another pass has loaded the port history").into());
        }
        if !matches!(snapshot.port, Port::NotGranted) || snapshot.verdict.refusal().is_some() {
            grants.release(&object.key);
            return Ok(if record.stored.is_terminating { Flow::Stop("it is terminating") } else { Flow::Continue });
        }
        let Some(grant) = grants.reserve(record, caches, Timestamp::now().as_second()) else {
            snapshot.port = Port::Exhausted(record.proxy.name.to_string());
            object.requeue(Duration::from_secs(30), "a resting port may become free");
            return Ok(Flow::Continue);
        };
        snapshot.route = snapshot::route_state(&self.context, record, &grant);
        snapshot.port = Port::Reserved(grant);
        Ok(Flow::Stop("the port goes into the status before a Service uses it"))
    }

    async fn service(&self, Pass { object, children, .. }: &mut Pass) -> Outcome {
        let services = &self.context.caches.services;
        match &children.service {
            Some(service) => services.apply(&object.owner, service).await?,
            None => services.remove_all(&object.owner).await?,
        }
        Ok(Flow::Continue)
    }

    async fn external_service(&self, pass: &mut Pass) -> Outcome {
        match self.sync_external_service(&pass.object, pass.children.external_service.as_ref()).await {
            Ok(()) => {}
            Err(error @ write::Error::Retry(_)) => return Err(error),
            Err(error) => {
                tracing::warn!(object = %pass.object.key, error = ?error.to_string(), "cannot expose the Tunnel");
                pass.exposure_failure = Some(failure::of_error(&error));
                pass.object.requeue(Duration::from_secs(10), "no watch tells when a quota has room again");
            }
        }
        Ok(Flow::Continue)
    }

    async fn sync_external_service(&self, object: &OwnObject, wanted: Option<&Service>) -> Result<(), write::Error> {
        let services = &self.context.caches.services;
        let remove = || services.prune_unless(&object.owner, |key| *key == object.key);
        let Some(wanted) = wanted else { return remove().await };
        let applied = services.apply(&object.owner, wanted).await;
        let backend = |service: Value| {
            let spec = &service["spec"];
            [spec["selector"][keys::PROXY_SELECTOR].clone(), spec["ports"][0]["targetPort"].clone()]
        };
        // A Service that cannot be moved with its Tunnel would keep a port that may go to another database.
        if matches!(applied, Err(write::Error::Call { .. }))
            && let Some(live) = services.cache.get(&object.key.sibling(&wanted.name_any()))
            && backend(live.value()) != backend(json!(wanted))
        {
            remove().await?;
        }
        applied
    }

    fn read_external_service(&self, object: &OwnObject, proxy: &Key) -> Result<ExternalService, Finding> {
        let caches = &self.context.caches;
        registry::check(&*caches.nodes, "").map_err(|error| failure::of_error(&error))?;
        let name = external_name(&object.key.name);
        let live = caches.services.owned(&object.owner, &object.key.sibling(&name));
        let refusal =
            live.as_ref().and_then(|service| self.context.warnings.of(Subject::Service, &service.key, &service.uid));
        let live = live.map(|service| service.value());
        let mut nodes = caches.nodes.all();
        if live.as_ref().is_some_and(|service| service["spec"]["externalTrafficPolicy"] == "Local") {
            let pods = caches.pods_of(Kind::Proxy, proxy);
            nodes.retain(|node| pods.iter().any(|pod| pod.is_serving() && pod.node.as_deref() == Some(&node.name)));
        }
        Ok(ExternalService { name, live, refusal, nodes })
    }

    async fn decorate(&self, Pass { object, snapshot, .. }: &mut Pass) -> Outcome {
        // A backup often leaves out the status, and the annotation then restores the port.
        if let Some(grant) = snapshot.port.stored_grant() {
            object.decorated.metadata.set_annotation(keys::TRANSIT_PORT, Some(grant.port.to_string()));
        }
        object.write_metadata(&self.context.caches.tunnels).await
    }
}
