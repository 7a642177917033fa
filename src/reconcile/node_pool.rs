//! A NodePool gets one generation of machines for each epoch that is current or still has pods.
//!
//! The status is the only record of progress. An epoch enters it before anything is made, and
//! leaves it after everything is released, so a pass can stop anywhere and the next one carries on.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::FutureExt;
use serde_json::{Value, json};

use super::{
    Context,
    findings::{DECORATE, failed, invalid, unusable},
    subject::Subject,
};
use crate::{
    api::{
        Kind, keys,
        node_pool::{Epoch, EpochState, NodePoolStatus},
    },
    caches::{
        pods::PodRecord,
        records::PoolRecord,
        registry::{self, Reader},
    },
    model::{
        node_pool::{EpochId, Node},
        settings::{Settings, cloud::Provider},
    },
    render::cloud::{Machines, PROVISIONER, provider},
    runtime::{
        Key,
        cache::State,
        controller::{Failure, Flow, Outcome, Reconciler, Step},
        write::{self, Target},
    },
    status::{
        conditions::{Finding, READY, condition},
        reason::Reason,
    },
};

pub struct Pools(pub Arc<Context>);

pub struct Pass {
    subject: Subject,
    record: Arc<PoolRecord>,
    settings: Arc<Settings>,
    epochs: Vec<Epoch>,
    ready: Option<Finding>,
}

pub const STEPS: &[Step<Pools>] = &[
    ("caches", |this, pass| pass.subject.check_caches(&this.0).boxed()),
    ("epoch", |this, pass| this.epoch(pass).boxed()),
    ("machines", |this, pass| this.machines(pass).boxed()),
    (DECORATE, |this, pass| pass.subject.write_metadata(&this.0, &this.0.caches.node_pools).boxed()),
];

impl Reconciler for Pools {
    type Pass = Pass;

    fn read(&self, key: &Key) -> Option<Pass> {
        let Some(record) = self.0.caches.node_pools.get(key) else {
            self.0.events.forget(Kind::NodePool, key);
            return None;
        };
        if self.0.caches.registry.is_loading(Reader::Controller(Kind::NodePool), "") {
            return None;
        }
        let subject = Subject::new(&self.0, Kind::NodePool, &record.stored);
        Some(Pass { subject, epochs: record.epochs.clone(), record, settings: self.0.settings(), ready: None })
    }

    async fn report(
        &self,
        Pass { subject, record, epochs, ready, .. }: Pass,
        failure: Option<&Failure>,
    ) -> Result<Option<Duration>, write::Error> {
        if record.stored.is_terminating && epochs.is_empty() {
            return Ok(None);
        }
        let ready =
            failed(failure).or(ready).unwrap_or_else(|| Finding::no(Reason::NoReadyNode, "a new epoch is starting"));
        let mut status: NodePoolStatus = subject.status();
        (status.epochs, status.observed_generation) = (Some(epochs), Some(subject.generation));
        subject.stamp().set(&mut status.conditions, READY, Some(&ready));
        subject.finish(&self.0, &self.0.caches.node_pools, status, Some(&ready)).await
    }
}

impl Pools {
    async fn epoch(&self, Pass { subject, record, settings, epochs, ready }: &mut Pass) -> Outcome {
        if record.stored.is_terminating {
            return Ok(Flow::Continue);
        }
        let mut faults = record.stored.faults.clone();
        provider(settings).check_pool(&record.pool, &mut faults);
        if !faults.is_empty() {
            *ready = Some(invalid(&faults));
            return Ok(Flow::Stop);
        }
        subject.set_finalizer(&self.0, &self.0.caches.node_pools, keys::POOL_FINALIZER, true).await?;
        *epochs = record.pool.advance(record.epochs.clone());
        Ok(if epochs.len() > record.epochs.len() { Flow::Stop } else { Flow::Continue })
    }

    async fn machines(&self, pass: &mut Pass) -> Outcome {
        let caches = &self.0.caches;
        let name = pass.subject.key.name.clone();
        let is_terminating = pass.record.stored.is_terminating;
        let label = |epoch: &Epoch| EpochId { pool: &name, number: epoch.number }.label();
        // Pods in a namespace that cannot be watched may be on any epoch.
        let is_used = |epoch: &Epoch| {
            !caches.sees_all_workloads()
                || caches.pods.find(PodRecord::on_epoch(&label(epoch))).iter().any(|pod| caches.owns_pod(pod))
        };
        let mut kept = pass.epochs.clone();
        kept.retain(|epoch| {
            is_used(epoch) || (epoch.state == EpochState::Current && (!is_terminating || self.is_named(&name)))
        });

        let nodes = caches.nodes.all();
        let nodes: Vec<&Node> = nodes.iter().map(|node| &**node).collect();
        let mut members = Vec::new();
        let mut manifests = Vec::new();
        for epoch in &mut kept {
            let key = label(epoch);
            match provider(&pass.settings).machines(&pass.subject.parent(), epoch, &nodes) {
                Machines::Labelled(names) => members.extend(names.into_iter().map(|node| (node, key.clone()))),
                Machines::Provisioned(manifest) => manifests.push(manifest),
            }
            epoch.ready_nodes =
                nodes.iter().filter(|node| node.ready && node.epoch_labels.contains(&key)).count() as i64;
        }
        let provisioners = &caches.provisioners;
        let current = manifests.last().map(crate::runtime::children::key_of);
        if current.is_some() && provisioners.cache.state("") != State::Loaded {
            // While the cache loads, this fails as stale and nothing is reported.
            registry::check(&*provisioners.cache, "")?;
            pass.ready = unusable(&*provisioners.cache, "", PROVISIONER);
            return Ok(Flow::Stop);
        }
        // An epoch leaves the status only once its provisioner is known to be gone.
        if kept.len() < pass.epochs.len() && pass.settings.cloud.provider != Provider::Local {
            registry::check(&*provisioners.cache, "")?;
        }
        provisioners.sync(&pass.subject.owner, manifests).await?;
        if current.is_none() {
            self.label_nodes(&name, &nodes, &members).await?;
        }

        let provisioner = current.and_then(|key| provisioners.cache.get(&key)).map(|child| child.value());
        pass.ready = kept.last().map(|epoch| readiness(epoch, provisioner.as_ref(), is_terminating));
        if is_terminating && kept.is_empty() {
            pass.subject.set_finalizer(&self.0, &caches.node_pools, keys::POOL_FINALIZER, false).await?;
        }
        if is_terminating {
            // Nothing wakes a pool when the last workload that names it goes without a pod.
            pass.subject.again_after(Duration::from_secs(2));
        }
        pass.epochs = kept;
        Ok(if is_terminating { Flow::Stop } else { Flow::Continue })
    }

    /// A workload that is scaled to zero has no pod, and still needs its pool.
    fn is_named(&self, pool: &str) -> bool {
        let caches = &self.0.caches;
        caches.proxies.all().iter().any(|record| record.proxy.node_pool.as_deref() == Some(pool))
            || caches.functions.all().iter().any(|record| record.function.pod.node_pool.as_deref() == Some(pool))
    }

    /// Gives each node the labels that `members` lists for it, and takes away this pool's others.
    async fn label_nodes(&self, pool: &str, nodes: &[&Node], members: &[(String, String)]) -> Result<(), write::Error> {
        let cache = &self.0.caches.nodes;
        for node in nodes {
            let wanted: Vec<_> =
                members.iter().filter(|(member, _)| *member == node.name).map(|(_, label)| label).collect();
            let stale = node.epoch_labels.iter().filter(|label| EpochId::is_of(pool, label) && !wanted.contains(label));
            let missing = wanted.iter().filter(|label| !node.epoch_labels.contains(label));
            let changes: BTreeMap<_, _> =
                stale.map(|label| (label, None)).chain(missing.map(|label| (*label, Some("true")))).collect();
            if !changes.is_empty() {
                let key = Key::new("", &node.name);
                let patched = Target::new(&self.0.client, &cache.resource, &key)
                    .merge(&json!({"metadata": {"labels": changes}}))
                    .await?;
                cache.caught_up(&key, patched).await;
            }
        }
        Ok(())
    }
}

fn readiness(epoch: &Epoch, provisioner: Option<&Value>, is_terminating: bool) -> Finding {
    let Epoch { number, ready_nodes, instance_type, .. } = epoch;
    let provisioning = provisioner.map(|object| condition(object, READY).unwrap_or(&Value::Null));
    match provisioning {
        _ if is_terminating => {
            Finding::no(Reason::Deleting, "it is still in use; move or delete its Proxies and Functions")
        }
        _ if *ready_nodes > 0 => {
            Finding::yes(Reason::NodesReady, format!("epoch {number} has {ready_nodes} ready nodes"))
        }
        Some(ready) if ready["status"] == "True" => {
            Finding::yes(Reason::NodesReady, format!("epoch {number} starts nodes as pods need them"))
        }
        Some(ready) => {
            let why = ready["message"].as_str().unwrap_or("it has not answered yet");
            Finding::no(Reason::NoReadyNode, format!("the provisioner of epoch {number} is not ready: {why}"))
        }
        None => Finding::no(Reason::NoReadyNode, format!("epoch {number} has no ready node of type {instance_type}")),
    }
}
