//! Empties the configuration of Envoy pods that outlive their Proxy.
//!
//! A finalizer or `--cascade=orphan` can keep them running, and no policy would then reach their routes.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures::FutureExt;
use serde_json::json;

use super::Context;
use crate::{
    api::Kind,
    caches::{owner, registry},
    model::names::{digest, proxy_child},
    render::envoy,
    runtime::{
        Key,
        child::Child,
        controller::{Failure, Flow, Outcome, Reconciler, Step},
        write::{self, Target},
    },
};

pub struct Abandoned(pub Arc<Context>);

pub const STEPS: &[Step<Abandoned>] = &[("empty", |this, config_map| this.empty(config_map).boxed())];

impl Reconciler for Abandoned {
    type Pass = Arc<Child>;

    fn read(&self, proxy: &Key) -> Option<Self::Pass> {
        let caches = &self.0.caches;
        let in_scope = self.0.settings().runtime.scope(Kind::Proxy).covers_name(&proxy.namespace, &proxy.name);
        let is_known = registry::check(&*caches.proxies, &proxy.namespace)
            .and(registry::check(&*caches.proxy_names, &proxy.namespace))
            .is_ok();
        let is_gone = caches.proxy_names.get(proxy).is_none_or(|proxy| proxy.is_terminating)
            && caches.proxies.get(proxy).is_none_or(|proxy| proxy.stored.is_terminating);
        let config_map = caches.config_maps.cache.get(&proxy.sibling(&proxy_child(&proxy.name)))?;
        (in_scope && is_known && is_gone && owner(Kind::Proxy, proxy).is(config_map.owner.as_ref()))
            .then_some(config_map)
    }

    async fn report(&self, _: Self::Pass, _: Option<&Failure>) -> Result<Option<Duration>, write::Error> {
        Ok(None)
    }
}

impl Abandoned {
    /// The cache keeps no content without an owner, so this patches each version once. An empty ConfigMap gets no new one.
    async fn empty(&self, config_map: &Child) -> Outcome {
        let data = envoy::empty_files();
        let emptied = digest(data.to_string());
        if config_map.satisfies.load(Relaxed) != emptied {
            let patch = json!({"metadata": {"resourceVersion": config_map.version.to_string()}, "data": data});
            Target::new(&self.0.client, &self.0.caches.config_maps.cache.resource, &config_map.key)
                .merge(&patch)
                .await?;
            config_map.satisfies.store(emptied, Relaxed);
        }
        Ok(Flow::Continue)
    }
}
