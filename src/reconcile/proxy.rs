//! A Proxy gets a ConfigMap with its Tunnels' routes, and a Deployment of Envoy.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures::FutureExt;
use k8s_openapi::jiff::Timestamp;

use super::{
    Context,
    findings::{DECORATE, failed, screen_workload},
    grant,
    subject::Subject,
};
use crate::{
    api::{Kind, keys, proxy::ProxyStatus},
    caches::{
        owner,
        records::{ProxyRecord, TunnelRecord},
        registry::Reader,
    },
    model::{proxy::IMAGE_FIELD, settings::Settings, tunnel::Route},
    render::{self, envoy},
    runtime::{
        Key,
        children::ForeignFields,
        controller::{Failure, Flow, Outcome, Reconciler, Step},
        write,
    },
    status::{
        conditions::{Finding, POLICY_WARNING, READY},
        workload::Workload,
    },
};

/// How soon to look again at a change that was held back.
const HOLD_BACK: Duration = Duration::from_millis(20);

pub struct Proxies(pub Arc<Context>);

pub struct Pass {
    subject: Subject,
    record: Arc<ProxyRecord>,
    settings: Arc<Settings>,
    envoy: envoy::Pod,
    /// Why its Deployment must not be made or changed.
    obstacle: Option<Finding>,
    warning: Option<Finding>,
}

pub const STEPS: &[Step<Proxies>] = &[
    ("config-map", |this, pass| this.config_map(pass).boxed()),
    ("caches", |this, pass| pass.subject.check_caches(&this.0).boxed()),
    ("network-policy", |this, pass| this.network_policy(pass).boxed()),
    ("deployment", |this, pass| this.deployment(pass).boxed()),
    ("disruption-budget", |this, pass| this.disruption_budget(pass).boxed()),
    (DECORATE, |this, pass| pass.subject.write_metadata(&this.0, &this.0.caches.proxies).boxed()),
];

impl Reconciler for Proxies {
    type Pass = Pass;

    fn read(&self, key: &Key) -> Option<Pass> {
        let context = &self.0;
        let Some(record) =
            context.caches.proxies.get(key).filter(|record| !context.caches.is_terminating(&record.stored))
        else {
            context.deliveries.forget(key);
            // A Proxy that is created again shares its Services with the old one's terminating pods.
            if context.caches.pods.count(owner(Kind::Proxy, key).index()) == 0 {
                context.grants.forget(key);
            }
            context.events.forget(Kind::Proxy, key);
            return None;
        };
        // Without the Tunnel CRD, the Proxy would get an empty configuration.
        if context.caches.registry.is_loading(Reader::Controller(Kind::Proxy), &key.namespace)
            || !context.caches.tunnels.is_installed()
            || context.awaits_pools(record.proxy.node_pool.as_deref())
        {
            return None;
        }
        let settings = context.settings();
        let violation = record.proxy.image.as_ref().and_then(|image| settings.policy.judge_image(IMAGE_FIELD, image));
        let (warning, obstacle) = screen_workload(&record.stored.faults, violation);
        let obstacle = obstacle.or_else(|| context.epoch(record.proxy.node_pool.as_deref()).err());
        let envoy = render::proxy::envoy_pod(&record.proxy, settings.envoy.ipv6.unwrap_or(context.ipv6));
        Some(Pass {
            subject: Subject::new(context, Kind::Proxy, &record.stored),
            record,
            settings,
            envoy,
            obstacle,
            warning,
        })
    }

    async fn report(&self, pass: Pass, failure: Option<&Failure>) -> Result<Option<Duration>, write::Error> {
        let Pass { subject, obstacle, warning, .. } = pass;
        let workload = self.0.proxy_workload(&subject.key);
        let ready = obstacle.or_else(|| failed(failure)).unwrap_or_else(|| Workload::available(workload.as_ref()));
        self.0
            .deliveries
            .with(&subject.key, |delivery| delivery.problem = (!ready.is_true).then(|| ready.message.clone()));
        self.0.queues.delivery.add(subject.key.clone());

        let mut status: ProxyStatus = subject.status();
        status.ready = Some(ready.is_true);
        status.replicas = Some(workload.as_ref().map_or(0, |workload| workload.rollout.replicas.current));
        status.selector = Some(format!("{}={}", keys::PROXY_SELECTOR, subject.key.name));
        status.observed_generation = Some(subject.generation);
        subject.stamp().set(&mut status.conditions, READY, Some(&ready));
        Workload::stamp(workload.as_ref(), subject.stamp(), &mut status.conditions);
        subject.stamp().set(&mut status.conditions, POLICY_WARNING, warning.as_ref());
        subject.finish(&self.0, &self.0.caches.proxies, status, Some(&ready)).await
    }
}

impl Proxies {
    /// It runs for an invalid Proxy too, whose pods must still lose the Tunnels that are withdrawn.
    async fn config_map(&self, pass: &mut Pass) -> Outcome {
        let context = &self.0;
        let key = pass.subject.key.clone();
        if pass.record.stored.faults.touches("metadata.name") {
            return Ok(Flow::Continue);
        }
        context.caches.check_routes(&key.namespace)?;
        context.caches.load_port_history(&key).await?;
        if context.deliveries.with(&key, |delivery| delivery.is_busy(Instant::now())) {
            pass.subject.again_after(HOLD_BACK);
            return Ok(Flow::Continue);
        }
        let (tunnels, ports) = context.grants.record(&key, &context.caches, Timestamp::now().as_second());
        let routes = self.routes(pass, tunnels);
        let config = envoy::Config::new(&routes, pass.envoy);
        // ktunnels' pods read their own keys until the last of them is replaced.
        let rolled_out = context.proxy_workload(&key).is_some_and(|workload| workload.rollout.complete);
        let foreign_fields = if rolled_out { ForeignFields::Remove } else { ForeignFields::Keep };
        let manifest = render::proxy::config_map(&pass.subject.parent(), &config, &ports);
        // A lagging cache must not hold up a withdrawal, so the pass goes on whether or not it has caught up.
        context.caches.config_maps.apply_with(&pass.subject.owner, manifest, foreign_fields).await?;

        let changed = context
            .deliveries
            .with(&key, |delivery| delivery.publish(&config.version, &routes, config.routes, Instant::now()));
        context.queues.tunnel.add_all(changed.iter().map(|name| key.sibling(name)));
        context.queues.delivery.add(key);
        Ok(Flow::Continue)
    }

    /// The oldest first, so that a newcomer can never push one out of a full ConfigMap.
    fn routes(&self, Pass { record: proxy, settings, .. }: &Pass, mut records: Vec<Arc<TunnelRecord>>) -> Vec<Route> {
        let tunnels = &self.0.caches.tunnels;
        records.sort_by(|a, b| a.stored.creation_order().cmp(&b.stored.creation_order()));
        // A new host waits for its first lookup. One that was served before a restart must not.
        records.retain(|record| {
            !(record.stored.is_terminating || record.stored.status_is_stale && self.0.lookups.is_pending(record))
        });
        let routes = records.iter().filter_map(|record| {
            let port = grant::held(record, tunnels)?.port;
            let tunnel = self.0.screen(record, Some(&proxy.proxy), &settings.policy).ok()?.tunnel;
            Some(Route { name: record.stored.key.name.clone(), port, tunnel })
        });
        routes.collect()
    }

    /// Before the Deployment, so that no pod is ever open to everyone.
    async fn network_policy(&self, Pass { subject, record, .. }: &mut Pass) -> Outcome {
        if record.stored.faults.is_empty() {
            let wanted = render::proxy::network_policy(&subject.parent(), &record.proxy, &self.0.own_namespace);
            self.0.caches.network_policies.sync(&subject.owner, wanted).await?;
        }
        Ok(Flow::Continue)
    }

    async fn disruption_budget(&self, Pass { subject, record, obstacle, .. }: &mut Pass) -> Outcome {
        if obstacle.is_none() {
            let wanted = render::proxy::disruption_budget(&subject.parent(), &record.proxy);
            self.0.caches.disruption_budgets.sync(&subject.owner, wanted).await?;
        }
        Ok(Flow::Continue)
    }

    async fn deployment(&self, Pass { subject, record, settings, envoy, obstacle, .. }: &mut Pass) -> Outcome {
        if obstacle.is_none() {
            let mut manifest =
                render::proxy::deployment(&subject.parent(), &record.proxy, settings, &envoy::bootstrap(*envoy));
            if let Some(seconds) = self.0.handover_seconds(&subject.key) {
                manifest["spec"]["minReadySeconds"] = seconds.into();
            }
            self.0.apply_deployment(subject, manifest, record.proxy.node_pool.as_deref(), settings).await?;
        }
        Ok(Flow::Continue)
    }
}
