//! The object that a pass works on, and the writes that all kinds make to their own.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::Context;
use crate::{
    admission::{Neighbours, decorate::Chain},
    api::{Kind, Map, Metadata, Object},
    caches::{
        owner,
        registry::Reader,
        stored::{Finalizer, Stored},
    },
    model::{decode, decoration::Decoration, fault::Faults},
    render::Parent,
    runtime::{
        Key,
        cache::{Cache, Record},
        child::Owner,
        controller::{Flow, Outcome},
        write::{Error, Target},
    },
    status::conditions::{ConditionWriter, Finding},
};

pub struct Subject {
    pub kind: Kind,
    pub key: Key,
    pub uid: String,
    pub owner: Owner,
    pub generation: i64,
    /// The object as the decorators would have it.
    pub object: Object,
    stored_metadata: Metadata,
    decoration: Decoration,
    finalizer: Finalizer,
    /// Whether labels or annotations were too large to keep, so that those here are not all.
    is_partial: bool,
    version: u64,
    now: String,
    again: Option<Duration>,
}

impl Subject {
    pub fn new(context: &Context, kind: Kind, stored: &Stored) -> Self {
        let mut object = stored.object();
        let stored_metadata = object.metadata.clone();
        let namespace = &stored.key.namespace;
        let decoration = Chain::new(kind, namespace, &context.caches.namespace_labels(namespace), &context.settings())
            .run(&mut object);
        Self {
            kind,
            key: stored.key.clone(),
            uid: stored.uid.to_string(),
            owner: owner(kind, &stored.key),
            generation: stored.generation,
            object,
            stored_metadata,
            decoration,
            finalizer: stored.finalizer,
            is_partial: stored.oversized.is_some(),
            version: stored.version,
            now: format!("{:.0}", Timestamp::now()),
            again: None,
        }
    }

    pub fn parent(&self) -> Parent<'_> {
        Parent {
            kind: self.kind,
            namespace: &self.key.namespace,
            name: &self.key.name,
            uid: &self.uid,
            decoration: &self.decoration,
        }
    }

    pub fn stamp(&self) -> ConditionWriter<'_> {
        ConditionWriter { generation: self.generation, now: &self.now }
    }

    /// What is readable of the stored status.
    pub fn status<S: DeserializeOwned + Default>(&self) -> S {
        decode::decode("status", &self.object.status, &mut Faults::default())
    }

    pub fn again_after(&mut self, delay: Duration) {
        self.again = Some(self.again.map_or(delay, |sooner| sooner.min(delay)));
    }

    /// Fails if a cache that this kind's controller needs cannot be trusted.
    pub async fn check_caches(&self, context: &Context) -> Outcome {
        context.caches.registry.check(Reader::Controller(self.kind), &self.key.namespace).map(|()| Flow::Continue)
    }

    /// Brings labels and annotations up to date after the rules change, or on an object that was never admitted.
    pub async fn write_metadata<T: Record>(&mut self, context: &Context, cache: &Cache<T>) -> Outcome {
        let stored = &self.stored_metadata;
        let wanted = &self.object.metadata;
        let labels = merge_patch(&stored.labels, &wanted.labels);
        let annotations = merge_patch(&stored.annotations, &wanted.annotations);
        if self.is_partial || (labels.is_empty() && annotations.is_empty()) {
            return Ok(Flow::Continue);
        }
        let metadata =
            json!({"resourceVersion": self.version.to_string(), "labels": labels, "annotations": annotations});
        self.version =
            Target::new(&context.client, &cache.resource, &self.key).merge(&json!({"metadata": metadata})).await?;
        cache.caught_up(&self.key, self.version).await;
        // A replica whose settings are not reloaded yet may have admitted the patch and undone it.
        self.again_after(Duration::from_secs(10));
        Ok(Flow::Continue)
    }

    /// Call it at most once in a pass.
    pub async fn set_finalizer<T: Record>(
        &mut self,
        context: &Context,
        cache: &Cache<T>,
        name: &str,
        wanted: bool,
    ) -> Result<(), Error> {
        let operation = match (self.finalizer, wanted) {
            (Finalizer::At(index), false) => json!({"op": "remove", "path": format!("/metadata/finalizers/{index}")}),
            (Finalizer::OnlyOthers, true) => json!({"op": "add", "path": "/metadata/finalizers/-", "value": name}),
            (Finalizer::NoneAtAll, true) => json!({"op": "add", "path": "/metadata/finalizers", "value": [name]}),
            _ => return Ok(()),
        };
        self.version =
            Target::new(&context.client, &cache.resource, &self.key).patch_at(self.version, operation).await?;
        cache.caught_up(&self.key, self.version).await;
        Ok(())
    }

    /// Writes `status` if it differs, records an Event if `ready` stays false, and says when to look again.
    pub async fn finish<T: Record>(
        mut self,
        context: &Context,
        cache: &Cache<T>,
        status: impl Serialize,
        ready: Option<&Finding>,
    ) -> Result<Option<Duration>, Error> {
        let mut status = json!(status);
        decode::drop_nulls(&mut status);
        if status != self.object.status {
            let written =
                Target::new(&context.client, &cache.resource, &self.key).set_status(self.version, &status).await?;
            cache.caught_up(&self.key, written).await;
        }
        if let Some(wait) = context.events.readiness(&self, ready).await {
            self.again_after(wait);
        }
        Ok(self.again)
    }
}

fn merge_patch(stored: &Option<Map>, wanted: &Option<Map>) -> serde_json::Map<String, Value> {
    fn get<'a>(map: &'a Option<Map>, key: &str) -> Option<&'a String> {
        map.as_ref()?.get(key)
    }
    let keys = stored.iter().chain(wanted).flat_map(Map::keys);
    keys.filter(|key| get(stored, key) != get(wanted, key)).map(|key| (key.clone(), json!(get(wanted, key)))).collect()
}
