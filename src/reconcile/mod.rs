//! The controllers. Each reads a snapshot from the caches, calls `plan`, applies the children and writes the status.
//!
//! A Tunnel passes four of them on its way to Ready. `wake` connects them.
//!
//! ```text
//! Tunnel stored ──▶ lookup    resolves the host, for the policy
//!                     │
//!                   tunnel    grants a port in the status, then applies the Service
//!                     │
//!                   proxy     writes the route into the ConfigMap
//!                     │
//!                   delivery  nudges the pods, and asks what they have loaded
//!                     │
//!                   tunnel    sets Ready
//! ```

mod events;
mod failure;
mod function;
mod leader;
mod node_pool;
mod object;
mod proxy;
mod resolver;
mod session;
mod tunnel;
mod wake;
mod warnings;
mod workload;

use std::{num::NonZeroUsize, sync::Arc};

use futures::future::select_all;
use kube::Client;

pub use self::leader::Leader;
use self::wake::Wake;
use crate::{
    api::Kind,
    caches::Caches,
    config,
    model::settings::{Settings, runtime::Tuning},
    runtime::controller::ControllerMetrics,
};

/// Lookups and polls spend their time waiting, and one that hangs should not delay the rest.
const WAITING_WORKERS: NonZeroUsize = NonZeroUsize::new(128).unwrap();
const NOTICE_WORKERS: NonZeroUsize = NonZeroUsize::new(32).unwrap();

/// What the controllers share. A new one is made for each term as leader, as another leader makes its memory stale.
struct Context {
    client: Client,
    caches: Arc<Caches>,
    settings: config::Current,
    /// Whether the cluster's Services are IPv6.
    ipv6: bool,
    own_namespace: Arc<str>,
    resolver: Arc<resolver::Resolver>,
    wake: Wake,
    deliveries: Arc<proxy::Deliveries>,
    lookups: Arc<tunnel::Lookups>,
    grants: tunnel::Grants,
    warnings: warnings::Warnings,
    events: events::Events,
    ends: Arc<session::Ends>,
    outbox: session::Outbox,
}

impl Context {
    fn new(leader: &Leader) -> Self {
        let lookups = Arc::<tunnel::Lookups>::default();
        let deliveries = Arc::<proxy::Deliveries>::default();
        let ends = Arc::<session::Ends>::default();
        Self {
            client: leader.client.clone(),
            caches: leader.caches.clone(),
            settings: leader.settings.clone(),
            ipv6: leader.ipv6,
            own_namespace: leader.own_namespace.clone(),
            resolver: leader.resolver.clone(),
            wake: Wake::new(leader.caches.clone(), lookups.clone(), deliveries.clone(), ends.clone()),
            ends,
            deliveries,
            lookups,
            grants: Default::default(),
            warnings: Default::default(),
            events: events::Events::new(leader.client.clone()),
            outbox: session::Outbox::new(leader.notice_metrics.clone()),
        }
    }

    fn settings(&self) -> Arc<Settings> {
        self.settings.borrow().clone()
    }
}

/// Runs every controller. It returns only if one dies.
async fn run(context: Arc<Context>, metrics: &ControllerMetrics) {
    let runtime = context.settings().runtime.clone();
    let waiting = || Tuning { workers: WAITING_WORKERS, ..Tuning::default() };
    let wake = &context.wake;
    let context = || context.clone();
    let controllers = [
        wake.add_for_kind(Kind::Tunnel, tunnel::TunnelController { context: context() }, &runtime, metrics),
        wake.add_for_kind(Kind::Proxy, proxy::ProxyController { context: context() }, &runtime, metrics),
        wake.add_for_kind(Kind::Function, function::FunctionController { context: context() }, &runtime, metrics),
        wake.add_for_kind(Kind::NodePool, node_pool::NodePoolController { context: context() }, &runtime, metrics),
        wake.add_for_kind(Kind::Session, session::SessionController::new(context()), &runtime, metrics),
        wake.add(session::KeysController { context: context() }, Tuning::default(), metrics),
        wake.add(
            session::NoticeController { context: context() },
            Tuning { workers: NOTICE_WORKERS, ..Tuning::default() },
            metrics,
        ),
        wake.add(tunnel::LookupController { context: context() }, waiting(), metrics),
        wake.add(proxy::PodsController::new(context()), waiting(), metrics),
        wake.add(warnings::WarningController::new(context()), Tuning::default(), metrics),
    ];
    tokio::select! {
        () = wake.run(context().settings.clone()) => {}
        _ = select_all(controllers) => {}
    }
}
