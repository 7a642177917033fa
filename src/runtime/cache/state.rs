//! One watch of a cache, and how far its records can be trusted.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{sync::watch, time::Instant};

use crate::runtime::response::Error;

/// An API server that is starting refuses everything for a few seconds.
const REFUSAL_GRACE: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq)]
pub enum State {
    /// The first list has neither arrived nor failed.
    Loading,
    Loaded,
    /// The API server does not have the kind.
    Missing,
    /// Records are absent or stale, for this reason.
    Failed(Arc<str>),
}

pub(super) struct NamespaceWatch {
    /// `None` for the whole cluster.
    pub namespace: Option<String>,
    /// The highest resource version seen, once the first list is in.
    pub progress: watch::Sender<Option<u64>>,
    /// The highest version that we wrote and gave up waiting for.
    pub overdue: AtomicU64,
    /// Whether an object has been deleted in a namespace of which some are left out.
    pub may_have_room: AtomicBool,
    health: Mutex<Health>,
}

struct Health {
    state: State,
    has_started: bool,
    is_failing: bool,
    refused_since: Option<Instant>,
}

impl NamespaceWatch {
    pub fn covers(&self, namespace: &str) -> bool {
        self.namespace.as_deref().is_none_or(|own| own == namespace)
    }

    pub fn new(namespace: Option<String>) -> Self {
        let health = Health { state: State::Loading, has_started: false, is_failing: false, refused_since: None };
        Self {
            namespace,
            progress: watch::Sender::new(None),
            overdue: AtomicU64::new(0),
            may_have_room: AtomicBool::new(false),
            health: health.into(),
        }
    }

    pub fn state(&self) -> State {
        self.health.lock().state.clone()
    }

    pub fn has_started(&self) -> bool {
        self.health.lock().has_started
    }

    pub fn is_failing(&self) -> bool {
        self.health.lock().is_failing
    }

    pub fn advance(&self, version: u64) {
        self.progress.send_modify(|progress| *progress = (*progress).max(Some(version)));
    }

    /// Notes that the records are current and watched. Returns whether that changes anything.
    pub fn succeed(&self) -> bool {
        self.settle(State::Loaded)
    }

    /// Notes a failed list or watch. Returns whether that changes anything.
    ///
    /// Loaded records stay in use while the API server is away, as nothing can change then. They do not
    /// once it keeps refusing this one watch.
    pub fn fail(&self, error: &Error, is_optional: bool) -> bool {
        if error.code() == Some(404) {
            return self.settle(State::Missing);
        }
        let is_forbidden = error.code() == Some(403);
        let is_refused = is_forbidden || (is_optional && error.code().is_some());
        let mut health = self.health.lock();
        health.is_failing = true;
        health.refused_since = is_refused.then(|| health.refused_since.unwrap_or_else(Instant::now));
        let has_just_started = is_forbidden && self.namespace.is_some() && !health.has_started;
        health.has_started |= has_just_started;
        let has_just_failed = match health.state {
            State::Loading => true,
            State::Loaded | State::Missing => health.refused_since.is_some_and(|at| at.elapsed() >= REFUSAL_GRACE),
            // The first cause stays, as each new one would be written to the status of many objects.
            State::Failed(_) => false,
        };
        if has_just_failed {
            health.state = State::Failed(error.to_string().into());
        }
        has_just_failed || has_just_started
    }

    fn settle(&self, state: State) -> bool {
        let new = Health { state: state.clone(), has_started: true, is_failing: false, refused_since: None };
        std::mem::replace(&mut *self.health.lock(), new).state != state
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn error(code: u16) -> Error {
        if code == 0 { Error::Transport("no".into()) } else { Error::Status { code, message: "no".into() } }
    }

    #[test]
    fn only_a_forbidden_namespace_or_a_missing_kind_lets_a_replica_start_without_a_list() {
        for (namespace, code, has_started) in
            [(Some("a"), 403, true), (None, 404, true), (None, 403, false), (Some("a"), 500, false), (None, 0, false)]
        {
            let watch = NamespaceWatch::new(namespace.map(String::from));
            assert!(watch.fail(&error(code), false));
            assert_eq!(watch.has_started(), has_started, "{namespace:?} {code}");
            assert_eq!(watch.state(), if code == 404 { State::Missing } else { State::Failed("no".into()) });
        }
    }

    #[tokio::test(start_paused = true)]
    async fn loaded_records_outlast_an_outage_but_not_a_lasting_refusal() {
        for (code, is_optional, fails) in [(0, true, false), (500, false, false), (500, true, true), (403, false, true)]
        {
            let watch = NamespaceWatch::new(None);
            watch.succeed();
            assert!(!watch.fail(&error(code), is_optional) && watch.is_failing());
            tokio::time::advance(REFUSAL_GRACE).await;
            assert_eq!(watch.fail(&error(code), is_optional), fails, "{code}");
            assert_eq!(watch.state() != State::Loaded, fails);
            assert!(watch.succeed() == fails && !watch.is_failing());
        }
    }
}
