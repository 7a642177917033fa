//! Records a NodePool's epochs, and labels or provisions their nodes.
//!
//! The status is the only record of progress. An epoch enters it before anything is made, and
//! leaves it after everything is released, so a pass can stop anywhere and the next one carries on.

mod labels;

use std::{sync::Arc, time::Duration};

use futures::FutureExt;

use super::{
    Context,
    failure::{self, DECORATE},
    object::OwnObject,
};
use crate::{
    api::{Kind, keys},
    caches::{
        pods::PodRecord,
        records::PoolRecord,
        registry::{self, Reader},
    },
    cloud::{PROVISIONER, provider},
    model::{node_pool::EpochId, settings::cloud::Provider},
    plan::{
        Verdict,
        node_pool::{self as plan, Applied, Children, Lifecycle, Snapshot},
    },
    runtime::{
        Key,
        children::key_of,
        controller::{Failure, Flow, Outcome, Reconciler, Requeue, Step, Why},
        write,
    },
};

pub struct NodePoolController {
    pub(super) context: Arc<Context>,
}

pub struct Pass {
    object: OwnObject,
    record: Arc<PoolRecord>,
    snapshot: Snapshot,
    applied: Applied,
}

impl Reconciler for NodePoolController {
    const NAME: &str = "node-pool";
    const STEPS: &[Step<Self>] = &[
        ("caches", |_, pass| pass.object.check_caches().boxed()),
        ("epoch", |this, pass| this.epoch(pass).boxed()),
        ("machines", |this, pass| this.machines(pass).boxed()),
        (DECORATE, |this, pass| pass.object.write_metadata(&this.context.caches.node_pools).boxed()),
    ];
    type Pass = Pass;

    fn read(&self, key: &Key) -> Result<Pass, Why> {
        let context = &self.context;
        let caches = &context.caches;
        let Some(record) = caches.node_pools.get(key) else {
            context.events.forget(Kind::NodePool, key);
            return Err("it is gone or out of scope");
        };
        if caches.registry.is_loading(Reader::Controller(Kind::NodePool), "") {
            return Err("a cache is loading");
        }
        let is_in_use = |number: &i64| {
            let pods = caches.pods.find(PodRecord::on_epoch(&EpochId { pool: &key.name, number: *number }.label()));
            // Pods in a namespace that cannot be watched may be on any epoch.
            !caches.sees_all_workloads() || pods.iter().any(|pod| caches.owns_pod(pod))
        };
        let snapshot = Snapshot {
            settings: context.settings(),
            lifecycle: self.lifecycle(&record),
            epochs: record.epochs.clone(),
            epochs_in_use: record.epochs.iter().map(|epoch| epoch.number).filter(is_in_use).collect(),
            nodes: caches.nodes.all(),
        };
        let object = OwnObject::new(context, Kind::NodePool, &record.stored);
        Ok(Pass { object, record, snapshot, applied: Applied::NewEpoch })
    }

    async fn report(&self, pass: Pass, failure: Option<&Failure>) -> Result<Option<Requeue>, write::Error> {
        let Pass { mut object, snapshot, applied, .. } = pass;
        let applied = failure::of_step(failure).map_or(applied, Applied::Failed);
        let report = plan::status(&object.key.name, &snapshot, applied, object.status(), object.conditions());
        // Its finalizer has been removed, so it may be gone.
        if snapshot.lifecycle != Lifecycle::Active && report.status.epochs.as_ref().is_none_or(Vec::is_empty) {
            return Ok(None);
        }
        object.write_status(&self.context.caches.node_pools, report).await
    }
}

impl NodePoolController {
    fn lifecycle(&self, pool: &PoolRecord) -> Lifecycle {
        if !pool.stored.is_terminating {
            return Lifecycle::Active;
        }
        let caches = &self.context.caches;
        let name = Some(&*pool.stored.key.name);
        let is_named = caches.proxies.all().iter().any(|record| record.proxy.node_pool.as_deref() == name)
            || caches.functions.all().iter().any(|record| record.function.pod.node_pool.as_deref() == name);
        if is_named { Lifecycle::StillNamed } else { Lifecycle::Terminating }
    }

    async fn epoch(&self, Pass { object, record, snapshot, applied }: &mut Pass) -> Outcome {
        if record.stored.is_terminating {
            return Ok(Flow::Continue);
        }
        let mut faults = record.stored.faults.clone();
        provider(&snapshot.settings).check_pool(&record.pool, &mut faults);
        if let Verdict::Invalid(invalid) = Verdict::of_faults(&faults) {
            *applied = Applied::Failed(invalid);
            return Ok(Flow::Stop("its spec is invalid"));
        }
        object.set_finalizer(&self.context.caches.node_pools, keys::POOL_FINALIZER, true).await?;
        snapshot.epochs = record.pool.advance(record.epochs.clone());
        let is_new = snapshot.epochs.len() > record.epochs.len();
        Ok(if is_new { Flow::Stop("a new epoch goes into the status before it gets nodes") } else { Flow::Continue })
    }

    async fn machines(&self, Pass { object, snapshot, applied, .. }: &mut Pass) -> Outcome {
        let caches = &self.context.caches;
        let cache = &*caches.provisioners.cache;
        let Children { provisioners, node_labels } = plan::children(&object.parent(), snapshot);
        let kept = snapshot.kept_epochs().count();
        // An epoch leaves the status only once its provisioner is known to be gone.
        let drops_provisioner = kept < snapshot.epochs.len() && snapshot.settings.cloud.provider != Provider::Local;
        if !provisioners.is_empty() || drops_provisioner {
            registry::check(cache, "")?;
        }
        let current = provisioners.last().map(key_of);
        if let (Some(_), Err(missing)) = (&current, failure::check_usable(cache, "", PROVISIONER)) {
            *applied = Applied::Failed(missing);
            return Ok(Flow::Stop("the provisioner's CRD is missing"));
        }
        caches.provisioners.sync(&object.owner, provisioners).await?;
        if current.is_none() {
            labels::sync(&self.context, &object.key.name, &snapshot.nodes, &node_labels).await?;
        }
        *applied = Applied::Done(current.and_then(|key| cache.get(&key)).map(|child| child.value()));

        if snapshot.lifecycle == Lifecycle::Active {
            return Ok(Flow::Continue);
        }
        if kept == 0 {
            object.set_finalizer(&caches.node_pools, keys::POOL_FINALIZER, false).await?;
        }
        object.requeue(Duration::from_secs(2), "no event tells when a workload without pods stops naming it");
        Ok(Flow::Stop("it is terminating"))
    }
}
