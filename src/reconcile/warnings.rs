//! Reads the warnings that only an Event gives: why a pod cannot mount a volume, why a build's Job gets no pod, and
//! why a load balancer is refused.
//!
//! A watch would make the API server scan every Event in the cluster, so an object is asked about only while it may
//! be stuck.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::FutureExt;
use k8s_openapi::api::core::v1::Event;
use kube::api::{ApiResource, ListParams};
use parking_lot::Mutex;

use super::Context;
use crate::{
    model::fault::clip,
    runtime::{
        Key,
        child::Owner,
        controller::{Failure, Flow, Outcome, Reconciler, Requeue, Step, Why},
        raw::RawObject,
        response::{list_page, requests},
        write,
    },
    status::job,
};

/// Most objects have got past it by then, and are never asked about.
const FIRST_CHECK: Duration = Duration::from_secs(3);
const INTERVALS: (Duration, Duration) = (Duration::from_secs(2), Duration::from_secs(30));
/// A load balancer that has an address can be refused too, which shows this soon after a change.
const AFTER_CHANGE: Duration = Duration::from_secs(120);
/// Repeats are folded into one Event.
const MAX_EVENTS: u32 = 50;
const MAX_LIST_TIME: Duration = Duration::from_secs(60);
/// A namespace's lists take at most a tenth of one worker's time.
const PAUSE_FACTOR: u32 = 9;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Subject {
    Pod,
    Job,
    Service,
}

impl Subject {
    const ALL: [Self; 3] = [Self::Pod, Self::Job, Self::Service];

    /// A load balancer's controller has no fixed reasons, and reports a success too.
    fn selector(self) -> &'static str {
        match self {
            Self::Pod => ",reason=FailedMount",
            Self::Job => ",reason=FailedCreate",
            Self::Service => "",
        }
    }
}

#[derive(Default)]
pub struct Warnings {
    known: Mutex<HashMap<(Subject, Key), Known>>,
}

struct Known {
    uid: Box<str>,
    version: u64,
    changed: Instant,
    warning: Option<String>,
}

impl Warnings {
    pub fn of(&self, subject: Subject, key: &Key, uid: &str) -> Option<String> {
        self.known.lock().get(&(subject, key.clone())).filter(|known| *known.uid == *uid)?.warning.clone()
    }
}

pub struct WarningController {
    context: Arc<Context>,
    /// Until when each namespace is not asked again. The API server reads all of its Events for each list.
    paused: Mutex<HashMap<Arc<str>, Instant>>,
}

/// An object that may have a warning.
pub struct Candidate {
    subject: Subject,
    key: Key,
    uid: Box<str>,
    /// Zero if its changes do not matter.
    version: u64,
    owner: Owner,
    is_stuck: bool,
}

impl Reconciler for WarningController {
    const NAME: &str = "warnings";
    const STEPS: &[Step<Self>] = &[("events", |this, pass| this.read_events(pass).boxed())];
    /// Each with the time since it changed. Objects of different kinds can share a name.
    type Pass = Vec<(Candidate, Duration)>;

    fn read(&self, key: &Key) -> Result<Self::Pass, Why> {
        let mut known = self.context.warnings.known.lock();
        let mut pass = Vec::new();
        for subject in Subject::ALL {
            let old = known.remove(&(subject, key.clone()));
            let Some(candidate) = self.candidate(subject, key) else { continue };
            let Candidate { uid, version, .. } = &candidate;
            let old = old.filter(|old| old.uid == *uid);
            let changed =
                old.as_ref().filter(|old| old.version == *version).map_or_else(Instant::now, |old| old.changed);
            let new = Known { uid: uid.clone(), version: *version, changed, warning: old.and_then(|old| old.warning) };
            if candidate.is_stuck || new.warning.is_some() || changed.elapsed() < AFTER_CHANGE {
                pass.push((candidate, changed.elapsed()));
            }
            known.insert((subject, key.clone()), new);
        }
        Some(pass).filter(|pass| !pass.is_empty()).ok_or("it is gone, or not stuck")
    }

    async fn report(&self, pass: Self::Pass, _: Option<&Failure>) -> Result<Option<Requeue>, write::Error> {
        let after = pass.iter().map(|(_, age)| (*age / 4).clamp(INTERVALS.0, INTERVALS.1)).min();
        Ok(after.map(|after| Requeue { after, why: "no watch tells of a new Event" }))
    }
}

impl WarningController {
    pub(super) fn new(context: Arc<Context>) -> Self {
        Self { context, paused: Mutex::default() }
    }

    fn candidate(&self, subject: Subject, key: &Key) -> Option<Candidate> {
        let caches = &self.context.caches;
        let stuck = |uid: &str, owner: &Owner| Candidate {
            subject,
            key: key.clone(),
            uid: uid.into(),
            version: 0,
            owner: owner.clone(),
            is_stuck: true,
        };
        match subject {
            Subject::Pod => caches
                .pods
                .get(key)
                .filter(|pod| pod.may_lack_a_volume())
                .map(|pod| stuck(&pod.uid, &pod.claimed_owner)),
            Subject::Job => {
                let job = caches.jobs.cache.get(key).filter(|job| job.is_kept())?;
                let has_no_pod =
                    job::State::of(&job.value()) == job::State::Running { active: 0, succeeded: 0, failed: 0 };
                job.owner.as_ref().filter(|_| has_no_pod).map(|owner| stuck(&job.uid, owner))
            }
            Subject::Service => {
                let child = caches.services.cache.get(key)?;
                let service = Some(child.value()).filter(|service| service["spec"]["type"] == "LoadBalancer")?;
                let is_stuck = service["status"]["loadBalancer"]["ingress"].is_null();
                Some(Candidate { version: child.version, is_stuck, ..stuck(&child.uid, child.owner.as_ref()?) })
            }
        }
    }

    /// Whether the namespace may be asked now. If so, no other worker may until the answer is in.
    fn take_turn(&self, namespace: &Arc<str>) -> bool {
        let mut paused = self.paused.lock();
        paused.retain(|_, until| *until > Instant::now());
        !paused.contains_key(namespace) && paused.insert(namespace.clone(), Instant::now() + MAX_LIST_TIME).is_none()
    }

    async fn read_events(&self, pass: &[(Candidate, Duration)]) -> Outcome {
        let Context { caches, warnings, wake, .. } = &*self.context;
        for (candidate @ Candidate { subject, key, .. }, age) in pass {
            let is_ours = *subject != Subject::Pod || caches.pods.get(key).is_some_and(|pod| caches.owns_pod(&pod));
            if *age < FIRST_CHECK || !is_ours || !self.take_turn(&key.namespace) {
                continue;
            }
            let warning = self.last_warning(candidate).await?;
            let mut known = warnings.known.lock();
            if let Some(known) = known.get_mut(&(*subject, key.clone())).filter(|known| known.warning != warning) {
                known.warning = warning;
                wake.warning_changed(&candidate.owner);
            }
        }
        Ok(Flow::Continue)
    }

    /// An Event outlives its cause by an hour, so only the one that was repeated last still holds.
    async fn last_warning(
        &self,
        Candidate { subject, key, uid, .. }: &Candidate,
    ) -> Result<Option<String>, write::Error> {
        let params =
            ListParams::default().fields(&format!("involvedObject.uid={uid}{}", subject.selector())).limit(MAX_EVENTS);
        let request = requests(&ApiResource::erase::<Event>(&()), Some(&key.namespace)).list(&params);
        let mut last = None;
        let started = Instant::now();
        let listed = list_page(&self.context.client, request, |event| last = last.take().max(last_seen(event))).await;
        self.paused.lock().insert(key.namespace.clone(), Instant::now() + started.elapsed() * PAUSE_FACTOR);
        listed.map_err(|error| write::Error::Call {
            action: "list the Events of",
            kind: format!("{subject:?}"),
            name: key.name.to_string(),
            cause: error.into(),
        })?;
        Ok(if let Some((_, EventMessage::Warning(warning))) = last { Some(warning) } else { None })
    }
}

/// When the Event was last seen, and what it says. The time is in RFC 3339 and UTC, so it sorts as text.
fn last_seen(event: &RawObject<'_>) -> Option<(Option<String>, EventMessage)> {
    let fields = &event.fields;
    let times = [fields.get("lastTimestamp"), fields.map("series").get("lastObservedTime"), fields.get("eventTime")];
    // Kubernetes' endpoint controllers record their conflicts on the Service too.
    let reason = fields.get::<String>("reason").filter(|reason| !reason.contains("Endpoint"))?;
    let message: String = fields.get("message")?;
    // A Job names another pod at each try.
    let why = [" is forbidden: ", " is invalid: "].into_iter().find_map(|verdict| message.split_once(verdict));
    let message = why.filter(|(start, _)| start.starts_with("Error creating")).map_or(&*message, |(_, why)| why);
    let says = match fields.get::<String>("type").as_deref() {
        Some("Warning") => EventMessage::Warning(format!("{}: {}", clip(&reason, 100), clip(message, 400))),
        _ => EventMessage::Normal,
    };
    Some((times.into_iter().max()?, says))
}

/// Of two Events in the same second, the later variant counts: a controller stops trying once it succeeds.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum EventMessage {
    Warning(String),
    Normal,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::value;

    #[test]
    fn the_event_that_was_seen_last_is_the_current_one() {
        let seen = |message: &str, time: &str| {
            last_seen(&RawObject::parse(
                &value(&format!("{{type: Warning, reason: A, message: {message}, {time}}}")).to_string(),
            ))
            .unwrap()
        };
        for later in [
            "lastTimestamp: '2026-01-01T10:00:09Z'",
            "eventTime: '2026-01-01T10:00:09.000001Z'",
            "eventTime: '2026-01-01T10:00:00.000001Z', series: {lastObservedTime: '2026-01-01T10:00:09.000001Z'}",
        ] {
            assert!(seen("m", later) > seen("z", "lastTimestamp: '2026-01-01T10:00:01Z'"), "{later}");
        }
    }

    #[test]
    fn only_what_concerns_the_object_is_said_and_always_in_the_same_words() {
        let says = |event: &str| last_seen(&RawObject::parse(&value(event).to_string())).map(|(_, says)| says);
        assert_eq!(says("{type: Warning, reason: FailedToUpdateEndpointSlices, message: m}"), None);
        let refused = says(r#"{type: Warning, reason: A, message: 'Error creating: Pod "a-x1" is invalid: why'}"#);
        assert_eq!(refused, Some(EventMessage::Warning("A: why".into())));
        assert!(says("{type: Normal, reason: A, message: m}") > refused);
    }
}
