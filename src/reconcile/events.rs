//! Records Events on our objects.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use k8s_openapi::api::core::v1::ObjectReference;
use kube::{
    Client,
    runtime::events::{Event, EventType, Recorder},
};
use parking_lot::Mutex;

use super::object::OwnObject;
use crate::{
    api::Kind,
    model::names::digest,
    runtime::{Key, cache::Index},
    status::{conditions::Finding, reason::Reason},
};

/// Every new object is briefly not ready, which is not worth an Event.
const EVENT_DELAY: Duration = Duration::from_secs(5);
/// An Event's note holds 1,024 bytes.
const MAX_NOTE_BYTES: usize = 1024;

pub struct Events {
    client: Client,
    /// By kind and key. It holds only hashes, as a whole Proxy's Tunnels can be here.
    unready: Mutex<HashMap<Index, UnreadySince>>,
}

/// Since when an object has been not ready for one reason.
struct UnreadySince {
    uid: u64,
    reason: Reason,
    since: Instant,
    recorded: bool,
}

impl Events {
    pub fn new(client: Client) -> Self {
        Self { client, unready: Mutex::default() }
    }

    /// Records one Event for a reason that has lasted. Until then it says how long is left.
    pub async fn readiness(&self, object: &OwnObject, ready: Option<&Finding>) -> Option<Duration> {
        let Some(finding) = ready.filter(|ready| !ready.is_true) else {
            self.forget(object.kind, &object.key);
            return None;
        };
        {
            let mut unready = self.unready.lock();
            let uid = digest(&object.uid);
            let fresh = || UnreadySince { uid, reason: finding.reason, since: Instant::now(), recorded: false };
            let unready_since = unready.entry(Index::of((object.kind, &object.key))).or_insert_with(fresh);
            if unready_since.reason != finding.reason || unready_since.uid != uid {
                *unready_since = fresh();
            }
            if let Some(left) = EVENT_DELAY.checked_sub(unready_since.since.elapsed()) {
                return Some(left);
            }
            if std::mem::replace(&mut unready_since.recorded, true) {
                return None;
            }
        }
        self.record(object, EventType::Warning, &finding.reason.to_string(), &finding.message).await;
        None
    }

    pub fn forget(&self, kind: Kind, key: &Key) {
        self.unready.lock().remove(&Index::of((kind, key)));
    }

    /// An Event repeats what the status says, so losing one fails nothing.
    pub async fn record(&self, object: &OwnObject, type_: EventType, reason: &str, note: &str) {
        let note = Some(note[..note.floor_char_boundary(MAX_NOTE_BYTES)].into());
        let event = Event { type_, reason: reason.into(), note, action: "Reconcile".into(), secondary: None };
        let reference = ObjectReference {
            api_version: Some(object.kind.resource().api_version),
            kind: Some(object.kind.name().into()),
            namespace: Some(object.key.namespace.to_string()).filter(|namespace| !namespace.is_empty()),
            name: Some(object.key.name.to_string()),
            uid: Some(object.uid.clone()),
            ..ObjectReference::default()
        };
        // A recorder that is kept folds later Events into the first, and their notes are lost.
        if let Err(error) = Recorder::new(self.client.clone(), "tollgate".into()).publish(&event, &reference).await {
            tracing::debug!(%error, "cannot record an Event");
        }
    }
}
