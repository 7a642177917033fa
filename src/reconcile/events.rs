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

use super::subject::Subject;
use crate::{
    api::Kind,
    runtime::Key,
    status::{conditions::Finding, reason::Reason},
};

/// Everything is briefly not ready when it is new, and that is not worth a write.
const PATIENCE: Duration = Duration::from_secs(5);
/// An Event's note holds 1,024 bytes.
const MAX_NOTE_BYTES: usize = 1024;

pub struct Events {
    client: Client,
    unready: Mutex<HashMap<(Kind, Key), Spell>>,
}

/// A time of not being ready for one reason.
struct Spell {
    uid: String,
    reason: Reason,
    since: Instant,
    recorded: bool,
}

impl Events {
    pub fn new(client: Client) -> Self {
        Self { client, unready: Mutex::default() }
    }

    /// Records one Event for a reason that has lasted. Until then it says how long is left.
    pub async fn readiness(&self, subject: &Subject, ready: Option<&Finding>) -> Option<Duration> {
        let Some(finding) = ready.filter(|ready| !ready.holds) else {
            self.forget(subject.kind, &subject.key);
            return None;
        };
        {
            let mut unready = self.unready.lock();
            let fresh =
                || Spell { uid: subject.uid.clone(), reason: finding.reason, since: Instant::now(), recorded: false };
            let spell = unready.entry((subject.kind, subject.key.clone())).or_insert_with(fresh);
            if spell.reason != finding.reason || spell.uid != subject.uid {
                *spell = fresh();
            }
            if let Some(left) = PATIENCE.checked_sub(spell.since.elapsed()) {
                return Some(left);
            }
            if std::mem::replace(&mut spell.recorded, true) {
                return None;
            }
        }
        self.record(subject, EventType::Warning, &finding.reason.to_string(), &finding.message).await;
        None
    }

    pub fn forget(&self, kind: Kind, key: &Key) {
        self.unready.lock().remove(&(kind, key.clone()));
    }

    /// An Event repeats what the status says, so losing one fails nothing.
    pub async fn record(&self, subject: &Subject, type_: EventType, reason: &str, note: &str) {
        let note = Some(note[..note.floor_char_boundary(MAX_NOTE_BYTES)].into());
        let event = Event { type_, reason: reason.into(), note, action: "Reconcile".into(), secondary: None };
        let reference = ObjectReference {
            api_version: Some(subject.kind.resource().api_version),
            kind: Some(subject.kind.name().into()),
            namespace: Some(subject.key.namespace.to_string()).filter(|namespace| !namespace.is_empty()),
            name: Some(subject.key.name.to_string()),
            uid: Some(subject.uid.clone()),
            ..ObjectReference::default()
        };
        // A recorder that is kept folds later Events into the first, and their notes are lost.
        if let Err(error) = Recorder::new(self.client.clone(), "tollgate".into()).publish(&event, &reference).await {
            tracing::debug!(object = %subject.key, %error, "cannot record an Event");
        }
    }
}
