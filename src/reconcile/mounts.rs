//! Asks why a pod that is on a node has not started.
//!
//! Only the kubelet's Event says which volume cannot be mounted. Looking for the Secret instead would take
//! the right to read every Secret, and a watch would make the API server scan every Event in the cluster.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::FutureExt;
use k8s_openapi::{api::core::v1::Event, jiff::Timestamp};
use kube::api::{ApiResource, ListParams};
use parking_lot::Mutex;

use super::Context;
use crate::{
    caches::pods::PodRecord,
    model::fault::clip,
    runtime::{
        Key,
        controller::{Failure, Flow, Outcome, Reconciler, Requeue, Step, Why},
        raw::RawObject,
        response::{list_page, requests},
        write,
    },
};

/// Most pods have an address by this age, and are never asked about.
const FIRST_CHECK_SECONDS: i64 = 4;
const MAX_INTERVAL_SECONDS: i64 = 30;
/// The kubelet folds repeats into one Event, so a pod has about one for each volume.
const MAX_EVENTS: u32 = 20;
const MAX_LIST_TIME: Duration = Duration::from_secs(60);
/// A namespace's lists take at most a tenth of one worker's time.
const PAUSE_FACTOR: u32 = 9;

/// The current mount failure of each pod that has one, with the pod's uid.
#[derive(Default)]
pub struct MountFailures {
    by_pod: Mutex<HashMap<Key, (String, String)>>,
}

impl MountFailures {
    pub fn of(&self, pod: &PodRecord) -> Option<String> {
        let failures = self.by_pod.lock();
        let (uid, message) = failures.get(&pod.key)?;
        (*uid == pod.uid && pod.may_lack_a_volume()).then(|| message.clone())
    }
}

pub struct MountController {
    context: Arc<Context>,
    /// Until when each namespace is not asked again. The API server reads all of its Events for each list.
    paused: Mutex<HashMap<Arc<str>, Instant>>,
}

fn age_seconds(pod: &PodRecord) -> i64 {
    Timestamp::now().as_second() - pod.created
}

impl Reconciler for MountController {
    const NAME: &str = "mounts";
    const STEPS: &[Step<Self>] = &[("events", |this, pod| this.read_events(pod).boxed())];
    type Pass = Arc<PodRecord>;

    fn read(&self, key: &Key) -> Result<Self::Pass, Why> {
        self.context.caches.pods.get(key).filter(|pod| pod.may_lack_a_volume()).ok_or_else(|| {
            self.context.mount_failures.by_pod.lock().remove(key);
            "the pod is gone, or not stuck"
        })
    }

    async fn report(&self, pod: Self::Pass, _: Option<&Failure>) -> Result<Option<Requeue>, write::Error> {
        let after = Duration::from_secs((age_seconds(&pod) / 4).clamp(2, MAX_INTERVAL_SECONDS).unsigned_abs());
        Ok(Some(Requeue { after, why: "the pod has not started" }))
    }
}

impl MountController {
    pub(super) fn new(context: Arc<Context>) -> Self {
        Self { context, paused: Mutex::default() }
    }

    /// Whether the namespace may be asked now. If so, no other worker may until the answer is in.
    fn take_turn(&self, namespace: &Arc<str>) -> bool {
        let mut paused = self.paused.lock();
        paused.retain(|_, until| *until > Instant::now());
        !paused.contains_key(namespace) && paused.insert(namespace.clone(), Instant::now() + MAX_LIST_TIME).is_none()
    }

    async fn read_events(&self, pod: &PodRecord) -> Outcome {
        let context = &self.context;
        if age_seconds(pod) < FIRST_CHECK_SECONDS
            || !context.caches.owns_pod(pod)
            || !self.take_turn(&pod.key.namespace)
        {
            return Ok(Flow::Continue);
        }
        let params = ListParams::default()
            .fields(&format!("reason=FailedMount,involvedObject.uid={}", pod.uid))
            .limit(MAX_EVENTS);
        let request = requests(&ApiResource::erase::<Event>(&()), Some(&pod.key.namespace)).list(&params);
        // An Event outlives its cause by an hour, so only the one that the kubelet repeated last still holds.
        let mut last = None;
        let started = Instant::now();
        let listed = list_page(&context.client, request, |event| last = last.take().max(sighting(event))).await;
        self.paused.lock().insert(pod.key.namespace.clone(), Instant::now() + started.elapsed() * PAUSE_FACTOR);
        listed.map_err(|error| write::Error::Call {
            action: "list the Events of",
            kind: "Pod".into(),
            name: pod.key.name.to_string(),
            cause: error.to_string(),
        })?;
        if let Some((_, message)) = last {
            let failure = (pod.uid.clone(), message);
            if context.mount_failures.by_pod.lock().insert(pod.key.clone(), failure.clone()) != Some(failure) {
                context.wake.mount_failure_changed(pod);
            }
        }
        Ok(Flow::Continue)
    }
}

/// When the Event was last seen, and its message. The time is in RFC 3339 and UTC, so it sorts as text.
fn sighting(event: &RawObject<'_>) -> Option<(Option<String>, String)> {
    let fields = &event.fields;
    let times = [fields.get("lastTimestamp"), fields.map("series").get("lastObservedTime"), fields.get("eventTime")];
    Some((times.into_iter().max()?, clip(&fields.get::<String>("message")?, 300)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::value;

    #[test]
    fn the_mount_failure_that_was_seen_last_is_the_current_one() {
        let seen = |message: &str, time: &str| {
            sighting(&RawObject::parse(&value(&format!("{{message: {message}, {time}}}")).to_string())).unwrap()
        };
        for later in [
            "lastTimestamp: '2026-01-01T10:00:09Z'",
            "eventTime: '2026-01-01T10:00:09.000001Z'",
            "eventTime: '2026-01-01T10:00:00.000001Z', series: {lastObservedTime: '2026-01-01T10:00:09.000001Z'}",
        ] {
            assert!(seen("m", later) > seen("z", "lastTimestamp: '2026-01-01T10:00:01Z'"), "{later}");
        }
    }
}
