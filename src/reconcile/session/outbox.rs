//! Logs a Session's events, and holds its notices until their endpoints accept them.
//!
//! The Session's status says what is logged and what is undelivered, so a new leader goes on from there. Each step is
//! done first and stored afterwards, which makes it happen at least once.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    mem::take,
    sync::Arc,
};

use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use prometheus::{GaugeVec, IntCounterVec};

use crate::{
    api::session::{Notice, SessionEvent, SessionStatus},
    model::settings::notices::Endpoint,
    record::{Entry, Summary},
    runtime::{Key, metrics::Metrics, record},
};

/// How long after its event a notice is given up.
const MAX_AGE_SECONDS: i64 = 72 * 3600;
/// Sessions for each endpoint. The notices of further ones wait in their status.
const MAX_QUEUED: usize = 2000;

#[derive(Clone)]
pub struct NoticeMetrics {
    attempts: IntCounterVec,
    failing: GaugeVec,
}

impl NoticeMetrics {
    pub fn new(metrics: &Metrics) -> prometheus::Result<Self> {
        let results = "Attempts to post a notice, as delivered or failed, and notices that were dropped.";
        let failing = "Undelivered notices whose last attempt failed.";
        Ok(Self {
            attempts: metrics.counter("tollgate_notices_total", results, &["notice_endpoint", "result"])?,
            failing: metrics.gauge("tollgate_notices_failing", failing, &["notice_endpoint"])?,
        })
    }
}

#[derive(Clone)]
pub struct Queued {
    pub event: SessionEvent,
    pub entry: Arc<Entry>,
    has_failed: bool,
}

impl Queued {
    pub fn is_too_old(&self) -> bool {
        let time = self.entry.time.parse::<Timestamp>();
        time.is_ok_and(|time| Timestamp::now().as_second() - time.as_second() > MAX_AGE_SECONDS)
    }
}

/// What this leader has done for a Session, which its status may not say yet.
#[derive(Default)]
struct Done {
    logged: HashSet<SessionEvent>,
    settled: Vec<Notice>,
    /// Those that found their endpoint's queue full.
    unqueued: Vec<Notice>,
}

#[derive(Default)]
struct State {
    /// By endpoint, and by the Session's uid.
    queues: HashMap<Arc<str>, BTreeMap<Arc<str>, Vec<Queued>>>,
    /// By uid.
    done: HashMap<String, Done>,
}

pub struct Outbox {
    state: Mutex<State>,
    metrics: NoticeMetrics,
}

impl Outbox {
    pub fn new(metrics: NoticeMetrics) -> Self {
        Self { state: Mutex::default(), metrics }
    }

    /// Logs what is new, queues what is undelivered, and notes both in `status`. It gives the queues that have
    /// grown, each as an endpoint and a uid.
    pub fn record(&self, session: &Summary, endpoints: &[Endpoint], status: &mut SessionStatus) -> Vec<Key> {
        let entries = Entry::all_of(session);
        let mut logged = status.logged.take().unwrap_or_default();
        let mut undelivered = status.undelivered.take().unwrap_or_default();
        let State { queues, done: all_done } = &mut *self.state.lock();
        let is_stored = undelivered.is_empty() && entries.iter().all(|(event, _)| logged.contains(event));
        let done = all_done.entry(session.uid.clone()).or_default();
        for (event, entry) in &entries {
            if !logged.contains(event) {
                logged.push(*event);
                if done.logged.insert(*event) {
                    record::log(entry);
                }
                let wanted = endpoints.iter().filter(|endpoint| endpoint.wants(&session.namespace, *event));
                undelivered.extend(wanted.map(|endpoint| Notice { endpoint: endpoint.name.clone(), event: *event }));
            }
        }
        let mut grown = Vec::new();
        let was_unqueued = take(&mut done.unqueued);
        undelivered.retain(|notice| {
            let is_wanted =
                !done.settled.contains(notice) && endpoints.iter().any(|found| found.name == notice.endpoint);
            let Some((event, entry)) = entries.iter().find(|(event, _)| is_wanted && *event == notice.event) else {
                was_unqueued.contains(notice).then(|| self.note_dropped(&session.uid, notice));
                return false;
            };
            let key = Key::new(&notice.endpoint, &session.uid);
            let sessions = queues.entry(key.namespace.clone()).or_default();
            if sessions.len() < MAX_QUEUED || sessions.contains_key(&key.name) {
                let queue = sessions.entry(key.name.clone()).or_default();
                if !queue.iter().any(|queued| queued.event == *event) {
                    queue.push(Queued { event: *event, entry: entry.clone().into(), has_failed: false });
                    grown.push(key);
                }
            } else {
                done.unqueued.push(notice.clone());
            }
            true
        });
        if is_stored {
            all_done.remove(&session.uid);
        }
        status.logged = Some(logged).filter(|logged| !logged.is_empty());
        status.undelivered = Some(undelivered).filter(|undelivered| !undelivered.is_empty());
        grown
    }

    /// The Session is gone. Its queued notices are still posted.
    pub fn forget(&self, uid: &str) {
        let done = self.state.lock().done.remove(uid).unwrap_or_default();
        done.unqueued.iter().for_each(|notice| self.note_dropped(uid, notice));
    }

    fn note_dropped(&self, uid: &str, Notice { endpoint, event }: &Notice) {
        tracing::warn!(uid, endpoint, ?event, "dropped a notice that its endpoint's queue had no room for");
        self.metrics.attempts.with_label_values(&[endpoint.as_str(), "dropped"]).inc();
    }

    pub fn next(&self, queue: &Key) -> Option<Queued> {
        self.state.lock().queues.get(&queue.namespace)?.get(&queue.name)?.first().cloned()
    }

    /// Removes the first notice of the queue. `result` is for the metric.
    pub fn settle(&self, queue: &Key, result: &str) {
        self.update(queue, result, |notices, done| {
            let notice = Notice { endpoint: queue.namespace.to_string(), event: notices.remove(0).event };
            done.into_iter().for_each(|done| done.settled.push(notice.clone()));
        });
    }

    pub fn note_failure(&self, queue: &Key) {
        self.update(queue, "failed", |notices, _| notices.iter_mut().for_each(|notice| notice.has_failed = true));
    }

    fn update(&self, queue: &Key, result: &str, change: impl FnOnce(&mut Vec<Queued>, Option<&mut Done>)) {
        let State { queues, done } = &mut *self.state.lock();
        let Some(sessions) = queues.get_mut(&queue.namespace) else { return };
        let Some(notices) = sessions.get_mut(&queue.name) else { return };
        change(notices, done.get_mut(&*queue.name));
        if notices.is_empty() {
            sessions.remove(&queue.name);
        }
        let failing = sessions.values().flatten().filter(|notice| notice.has_failed).count();
        self.metrics.attempts.with_label_values(&[&*queue.namespace, result]).inc();
        self.metrics.failing.with_label_values(&[&*queue.namespace]).set(failing as f64);
    }
}

impl Drop for Outbox {
    /// The next leader reports them.
    fn drop(&mut self) {
        self.metrics.failing.reset();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{api::session::SessionState, testing::value};

    #[test]
    fn a_notice_stays_in_the_status_until_it_is_delivered_whoever_leads() {
        let leader = || Outbox::new(NoticeMetrics::new(&Metrics::default()).unwrap());
        let endpoints: Vec<Endpoint> =
            serde_json::from_value(value("[{name: a, format: json}, {name: b, format: json, namespaces: [other]}]"))
                .unwrap();
        let session =
            Summary { uid: "1".into(), needs_approval: true, state: Some(SessionState::Pending), ..Summary::default() };
        let queue = Key::new("a", "1");
        let mut status = SessionStatus::default();
        assert_eq!(leader().record(&session, &endpoints, &mut status), std::slice::from_ref(&queue));

        let second = leader();
        assert_eq!(second.record(&session, &endpoints, &mut status), std::slice::from_ref(&queue));
        second.note_failure(&queue);
        assert_eq!(second.record(&session, &endpoints, &mut status), []);
        assert_eq!(status.undelivered, Some(vec![Notice { endpoint: "a".into(), event: SessionEvent::Requested }]));
        second.settle(&queue, "delivered");
        // The first write of the status fails.
        for status in [&mut status.clone(), &mut status] {
            assert_eq!((second.record(&session, &endpoints, status), &status.undelivered), (Vec::new(), &None));
        }
        second.record(&session, &endpoints, &mut status);
        assert!(second.next(&queue).is_none() && second.state.lock().done.is_empty());
    }

    #[test]
    fn a_notice_that_finds_no_room_counts_as_dropped_once_its_session_is_gone() {
        let outbox = Outbox::new(NoticeMetrics::new(&Metrics::default()).unwrap());
        let endpoints: Vec<Endpoint> = serde_json::from_value(value("[{name: a, format: json}]")).unwrap();
        let pending = Summary { needs_approval: true, state: Some(SessionState::Pending), ..Summary::default() };
        let event = SessionEvent::Requested;
        let (logged, undelivered) = (Some(vec![event]), Some(vec![Notice { endpoint: "a".into(), event }]));
        let status = SessionStatus { logged, undelivered, ..SessionStatus::default() };
        for uid in 0..=MAX_QUEUED {
            outbox.record(&Summary { uid: uid.to_string(), ..pending.clone() }, &endpoints, &mut status.clone());
        }
        let dropped = ["0", &MAX_QUEUED.to_string()].map(|uid| {
            outbox.forget(uid);
            outbox.metrics.attempts.with_label_values(&["a", "dropped"]).get()
        });
        assert_eq!(dropped, [0, 1]);
    }

    #[test]
    fn a_notice_is_given_up_after_72_hours() {
        let is_too_old = |hours: i64| {
            let time = crate::model::session::time_text(Timestamp::now().as_second() - hours * 3600);
            let entry = Entry::new(&Summary::default(), crate::record::Event::Deleted, &time, None).into();
            Queued { event: SessionEvent::Ended, entry, has_failed: true }.is_too_old()
        };
        assert_eq!([71, 73].map(is_too_old), [false, true]);
    }
}
