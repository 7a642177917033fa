//! The object that a pass reconciles, and the writes that every kind makes to its own objects.

use std::{sync::Arc, time::Duration};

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
    model::{decoration::Decoration, fault::Faults, input::decode},
    plan::{Report, Wanted},
    render::Parent,
    runtime::{
        Key,
        cache::{Cache, Record},
        child::Owner,
        children::Children,
        controller::{Flow, Outcome, Requeue, Why},
        write::{ApiObject, Error},
    },
    status::conditions::ConditionWriter,
};

pub struct OwnObject {
    context: Arc<Context>,
    pub kind: Kind,
    pub key: Key,
    pub uid: String,
    /// The object as the owner of its children.
    pub owner: Owner,
    pub generation: i64,
    /// The object with the labels and annotations that the decorators now give it.
    pub decorated: Object,
    stored_metadata: Metadata,
    decoration: Decoration,
    finalizer: Finalizer,
    /// Whether some labels or annotations were too large to keep in the cache.
    is_oversized: bool,
    version: u64,
    now: String,
    requeue: Option<Requeue>,
}

impl OwnObject {
    pub(super) fn new(context: &Arc<Context>, kind: Kind, stored: &Stored) -> Self {
        let mut decorated = stored.object();
        let stored_metadata = decorated.metadata.clone();
        let namespace = &stored.key.namespace;
        let decoration = Chain::new(kind, namespace, &context.caches.namespace_labels(namespace), &context.settings())
            .run(&mut decorated);
        Self {
            context: context.clone(),
            kind,
            key: stored.key.clone(),
            uid: stored.uid.to_string(),
            owner: owner(kind, &stored.key),
            generation: stored.generation,
            decorated,
            stored_metadata,
            decoration,
            finalizer: stored.finalizer,
            is_oversized: stored.oversized.is_some(),
            version: stored.version,
            now: format!("{:.0}", Timestamp::now()),
            requeue: None,
        }
    }

    /// What the decorators would give its children if it had this spec.
    pub fn decoration_with(&self, spec: &Value) -> Decoration {
        let (namespace, context) = (&self.key.namespace, &self.context);
        let mut object = Object { metadata: self.decorated.metadata.clone(), spec: spec.clone(), status: Value::Null };
        Chain::new(self.kind, namespace, &context.caches.namespace_labels(namespace), &context.settings())
            .run(&mut object)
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

    pub fn conditions(&self) -> ConditionWriter<'_> {
        ConditionWriter { generation: self.generation, now: &self.now }
    }

    /// As much of the stored status as can be decoded.
    pub fn status<S: DeserializeOwned + Default>(&self) -> S {
        decode::decode("status", &self.decorated.status, &mut Faults::default())
    }

    /// Asks for another pass. The soonest request wins.
    pub fn requeue(&mut self, after: Duration, why: Why) {
        if self.requeue.is_none_or(|earlier| after < earlier.after) {
            self.requeue = Some(Requeue { after, why });
        }
    }

    /// Fails if a cache that this kind's controller needs cannot be trusted.
    pub async fn check_caches(&self) -> Outcome {
        self.context.caches.registry.check(Reader::Controller(self.kind), &self.key.namespace).map(|()| Flow::Continue)
    }

    /// Makes the object's one child of a kind as it is wanted.
    pub async fn sync(&self, children: &Children, wanted: &Wanted<impl Serialize>) -> Outcome {
        match wanted {
            Wanted::Present(child) => children.sync(&self.owner, [child]).await?,
            Wanted::Absent => children.remove_all(&self.owner).await?,
            Wanted::Unchanged => {}
        }
        Ok(Flow::Continue)
    }

    /// Updates the labels and annotations after the decorator rules change, or if the object was never admitted.
    pub async fn write_metadata<T: Record>(&mut self, cache: &Cache<T>) -> Outcome {
        let labels = merge_patch(&self.stored_metadata.labels, &self.decorated.metadata.labels);
        let annotations = merge_patch(&self.stored_metadata.annotations, &self.decorated.metadata.annotations);
        if self.is_oversized || (labels.is_empty() && annotations.is_empty()) {
            return Ok(Flow::Continue);
        }
        let metadata =
            json!({"resourceVersion": self.version.to_string(), "labels": labels, "annotations": annotations});
        self.version = self.target(cache).merge(&json!({"metadata": metadata})).await?;
        self.stored_metadata = self.decorated.metadata.clone();
        cache.caught_up(&self.key, self.version).await;
        self.requeue(Duration::from_secs(10), "a replica with older settings may have undone the new labels");
        Ok(Flow::Continue)
    }

    /// Call it at most once in a pass, as it does not track the finalizer's new position.
    pub async fn set_finalizer<T: Record>(&mut self, cache: &Cache<T>, name: &str, wanted: bool) -> Result<(), Error> {
        let operation = match (self.finalizer, wanted) {
            (Finalizer::At(index), false) => json!({"op": "remove", "path": format!("/metadata/finalizers/{index}")}),
            (Finalizer::OnlyOthers, true) => json!({"op": "add", "path": "/metadata/finalizers/-", "value": name}),
            (Finalizer::NoneAtAll, true) => json!({"op": "add", "path": "/metadata/finalizers", "value": [name]}),
            _ => return Ok(()),
        };
        self.version = self.target(cache).patch_at(self.version, operation).await?;
        cache.caught_up(&self.key, self.version).await;
        Ok(())
    }

    /// Writes the status if it differs, and records an Event if Ready stays false.
    pub async fn write_status<T: Record>(
        &mut self,
        cache: &Cache<T>,
        Report { status, ready }: Report<impl Serialize>,
    ) -> Result<Option<Requeue>, Error> {
        let mut status = json!(status);
        decode::drop_nulls(&mut status);
        if status != self.decorated.status {
            let written = self.target(cache).set_status(self.version, &status).await?;
            cache.caught_up(&self.key, written).await;
        }
        if let Some(wait) = self.context.events.readiness(self, ready.as_ref()).await {
            self.requeue(wait, "an Event is due if it stays unready");
        }
        Ok(self.requeue)
    }

    fn target<'a, T>(&'a self, cache: &'a Cache<T>) -> ApiObject<'a> {
        ApiObject::new(&self.context.client, &cache.resource, &self.key)
    }
}

fn merge_patch(stored: &Option<Map>, wanted: &Option<Map>) -> serde_json::Map<String, Value> {
    fn get<'a>(map: &'a Option<Map>, key: &str) -> Option<&'a String> {
        map.as_ref()?.get(key)
    }
    let keys = stored.iter().chain(wanted).flat_map(Map::keys);
    keys.filter(|key| get(stored, key) != get(wanted, key)).map(|key| (key.clone(), json!(get(wanted, key)))).collect()
}
