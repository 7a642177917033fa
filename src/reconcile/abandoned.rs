//! Empties the configuration of Envoy pods that outlive their Proxy.
//!
//! A finalizer or `--cascade=orphan` can keep them running, and no policy would then reach their routes.

use std::{sync::Arc, time::Duration};

use futures::FutureExt;
use serde_json::json;

use super::Context;
use crate::{
    api::Kind,
    caches::owner,
    model::names::proxy_child,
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
        let is_gone = caches.proxy_labels.get(proxy).is_none_or(|proxy| proxy.deleting)
            && caches.proxies.get(proxy).is_none_or(|proxy| proxy.stored.deleting);
        let config_map =
            caches.config_maps.owned(&owner(Kind::Proxy, proxy), &proxy.sibling(&proxy_child(&proxy.name)));
        config_map.filter(|_| in_scope && is_gone)
    }

    async fn report(&self, _: Self::Pass, _: Option<&Failure>) -> Result<Option<Duration>, write::Error> {
        Ok(None)
    }
}

impl Abandoned {
    async fn empty(&self, config_map: &Child) -> Outcome {
        let empty = envoy::Config::new(&[], false);
        if config_map.value()["data"][envoy::LISTENERS_FILE] != empty.listeners {
            let data = json!({envoy::LISTENERS_FILE: empty.listeners, envoy::CLUSTERS_FILE: empty.clusters});
            let patch = json!({"metadata": {"resourceVersion": config_map.version.to_string()}, "data": data});
            Target::new(&self.0.client, &self.0.caches.config_maps.cache.resource, &config_map.key)
                .merge(&patch)
                .await?;
        }
        Ok(Flow::Continue)
    }
}
