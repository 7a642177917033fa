//! Decides which labelled objects are Tollgate's children, and how much of each to keep.
//!
//! A tenant can put our labels and owner references on anything. An object is a child only if it
//! has a name that its owner would give it, and its content is kept only while that owner exists.

use std::sync::Arc;

use super::records::{FunctionRecord, ProxyRecord, TunnelRecord};
use crate::{
    api::keys,
    config,
    model::{
        names::{proxy_child, unique_label},
        tunnel::port_history::PortHistory,
    },
    render::{build, function::schedule, keda, tunnel::external_name},
    runtime::{
        cache::{Cache, Record},
        child::{Child, Owner},
        raw::RawObject,
    },
};

/// For defaults, the status, and what other controllers add.
const BASE_BYTES: usize = 64 << 10;
/// 1 MiB of data and 256 KiB of annotations, escaped as JSON.
const CONFIG_MAP_BYTES: usize = 2 << 20;

#[derive(Clone)]
pub(super) struct Owners {
    pub proxies: Arc<Cache<ProxyRecord>>,
    pub tunnels: Arc<Cache<TunnelRecord>>,
    pub functions: Arc<Cache<FunctionRecord>>,
    pub settings: config::Current,
}

impl Owners {
    pub fn read_child(&self, kind: &str, object: &RawObject<'_>) -> Option<Child> {
        let owner = match Owner::of(object)? {
            // A schedule's Job is its CronJob's, and only its labels name the Function.
            owner if &*owner.kind == "CronJob" => {
                Owner::labelled(object).filter(|owner| &*owner.kind == schedule::OWNER)?
            }
            owner => owner,
        };
        let owner = Some(owner).filter(|owner| has_its_name(kind, object, owner))?;
        let max_bytes = self.max_bytes(kind, object, &owner);
        Some(Child::new(object, Some(owner), max_bytes))
    }

    pub fn read_keda_object(&self, object: &RawObject<'_>) -> Option<Child> {
        let owner = Owner::labelled(object).filter(|owner| &*owner.kind == "Function" && owner.key == object.key)?;
        let max_bytes = self.functions.get(&owner.key).map(|_| BASE_BYTES);
        Some(Child::new(object, Some(owner), max_bytes))
    }

    pub fn read_port_history(&self, config_map: &RawObject<'_>) -> Option<HistoryRecord> {
        let owner = Owner::of(config_map).filter(|owner| has_its_name("ConfigMap", config_map, owner))?;
        if self.proxies.get(&owner.key).is_none() {
            return Some(HistoryRecord::Skipped);
        }
        let annotations = config_map.metadata.map("annotations");
        let text = annotations.get_within::<String>(keys::PORT_HISTORY, CONFIG_MAP_BYTES);
        Some(HistoryRecord::Kept {
            history: PortHistory::parse(&text.ok().flatten().unwrap_or_default()).into(),
            is_marked_for_sessions: annotations
                .get::<String>(keys::REQUIRES_SESSIONS)
                .is_some_and(|mark| mark == "true"),
        })
    }

    /// `None` if nothing will read the content.
    fn max_bytes(&self, kind: &str, object: &RawObject<'_>, owner: &Owner) -> Option<usize> {
        // A spec's labels and annotations appear twice in a Deployment, and its volumes too.
        let with_spec = |spec_bytes: usize| BASE_BYTES + 3 * spec_bytes;
        match (&*owner.kind, kind) {
            ("Proxy", "ConfigMap" | "NetworkPolicy") => self.proxies.get(&owner.key).map(|_| CONFIG_MAP_BYTES),
            ("Proxy", _) => self.proxies.get(&owner.key).map(|proxy| with_spec(proxy.stored.spec_bytes)),
            ("Tunnel", _) => self.tunnels.get(&owner.key).map(|tunnel| BASE_BYTES + tunnel.stored.spec_bytes),
            ("Function", _) => {
                let record = self.functions.get(&owner.key)?;
                let source = record.function.pod.source.as_ref();
                let is_beside_keda = *object.key.namespace == *self.settings.borrow().functions.keda_namespace.0;
                match kind {
                    "Deployment" | "Service" => Some(with_spec(record.stored.spec_bytes)),
                    "Job" => (*object.key.name == build::job_name(&owner.key.name, source?)).then_some(BASE_BYTES),
                    _ => (object.key.namespace == owner.key.namespace || is_beside_keda).then_some(BASE_BYTES),
                }
            }
            (schedule::OWNER, _) => self.functions.get(&owner.key).map(|_| BASE_BYTES),
            _ => Some(BASE_BYTES),
        }
    }
}

fn has_its_name(kind: &str, object: &RawObject<'_>, owner: &Owner) -> bool {
    let name = &*object.key.name;
    let parent = &*owner.key.name;
    let is_local = object.key.namespace == owner.key.namespace;
    let cron_job =
        || Some(schedule::cron_job_name(parent, &object.metadata.map("labels").get::<String>(keys::SCHEDULE)?));
    match (&*owner.kind, kind) {
        // The only child that can be in another namespace is the route of a `keda` Function.
        ("Function", "Ingress" | "HTTPRoute" | "Route") => {
            (is_local && name == parent) || name == unique_label(&owner.key.namespace, parent)
        }
        _ if !is_local => false,
        ("Proxy", "ConfigMap" | "Deployment" | "NetworkPolicy" | "PodDisruptionBudget") => name == proxy_child(parent),
        ("Tunnel", "Service") => name == parent || name == external_name(parent),
        ("Function", "Service") => name == parent || name == keda::bridge_name(parent),
        ("Function", "Deployment" | "HorizontalPodAutoscaler" | "HTTPScaledObject" | "PodDisruptionBudget") => {
            name == parent
        }
        ("Function", "CronJob") => cron_job().as_deref() == Some(name),
        (schedule::OWNER, "Job") => {
            object.controller().ok().flatten().is_some_and(|controller| cron_job().as_deref() == Some(&controller.name))
        }
        ("Function", "Job") => build::is_job_name(parent, name),
        (build::ACCOUNT_OWNER, "ServiceAccount") => name == build::ACCOUNT,
        // Karpenter's, which no tenant can write.
        ("NodePool", "NodePool") => true,
        _ => false,
    }
}

/// The port history in a Proxy's ConfigMap.
pub(super) enum HistoryRecord {
    Kept {
        history: Arc<PortHistory>,
        is_marked_for_sessions: bool,
    },
    /// The Proxy was not known when the ConfigMap was read.
    Skipped,
}

impl Record for HistoryRecord {
    const METADATA_ONLY: bool = true;

    fn heap_bytes(&self) -> usize {
        if let Self::Kept { history, .. } = self { history.bytes() } else { 0 }
    }
}
