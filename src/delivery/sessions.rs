//! Which of a Proxy's Sessions its ready pods have loaded.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use super::{Pod, RouteState, Upstream};
use crate::model::session::{Access, SessionId};

#[derive(Default)]
pub struct Sessions {
    published: HashMap<SessionId, Published>,
    /// Those that have ended and are out of the ConfigMap, each with whether the ready pods have caught up since.
    dropped: HashMap<SessionId, bool>,
}

struct Published {
    name: Arc<str>,
    since: Instant,
    state: RouteState,
}

impl Sessions {
    /// Notes that the ConfigMap has `served` of `accesses`, and none of `ended`. Returns the names of those left out.
    pub fn publish(
        &mut self,
        accesses: &[Access],
        served: &[SessionId],
        ended: &[SessionId],
        now: Instant,
    ) -> Vec<Arc<str>> {
        let mut before = std::mem::take(&mut self.published);
        for Access { id, name, .. } in accesses {
            let state = if served.contains(id) { RouteState::Unknown } else { RouteState::LeftOut };
            let kept = before.remove(id).filter(|old| old.state != RouteState::LeftOut && state != RouteState::LeftOut);
            self.published.insert(id.clone(), kept.unwrap_or(Published { name: name.clone(), since: now, state }));
        }
        self.dropped = ended.iter().map(|id| (id.clone(), self.is_dropped(id))).collect();
        let left_out = self.published.values().filter(|session| session.state == RouteState::LeftOut);
        left_out.map(|session| session.name.clone()).collect()
    }

    pub(super) fn ids(&self) -> impl Iterator<Item = String> {
        self.published.keys().map(|id| id.as_str().into())
    }

    pub(super) fn state(&self, id: &SessionId) -> Option<&RouteState> {
        self.published.get(id).map(|session| &session.state)
    }

    /// Whether no ready pod can still come to load the Session, as one whose kubelet lags could.
    pub fn is_dropped(&self, id: &SessionId) -> bool {
        self.dropped.get(id) == Some(&true)
    }

    pub(super) fn note_pods_are_current(&mut self) {
        self.dropped.values_mut().for_each(|is_dropped| *is_dropped = true);
    }

    /// Returns the names of the Sessions whose state changes.
    pub(super) fn observe(
        &mut self,
        pods: &HashMap<String, Pod>,
        version: &str,
        unconfirmed_after: Duration,
        now: Instant,
    ) -> Vec<Arc<str>> {
        let mut changed = Vec::new();
        for (id, session) in self.published.iter_mut().filter(|(_, session)| session.state != RouteState::LeftOut) {
            let has_it = |pod: &Pod| pod.report.as_ref().is_some_and(|report| report.sessions.contains(id.as_str()));
            let has_refused = |pod: &Pod| {
                pod.has_loaded(version) && pod.report.as_ref().is_some_and(|report| report.partial.is_some())
            };
            let state = match pods.values().filter(|pod| !has_it(pod)).min_by_key(|pod| pod.is_unreachable) {
                _ if pods.is_empty() => RouteState::Unknown,
                None => RouteState::Loaded(Upstream::default()),
                Some(pod) if pod.is_unreachable && now >= session.since + unconfirmed_after => RouteState::Unconfirmed,
                Some(pod) if pod.is_unreachable => RouteState::Unreachable,
                Some(pod) if pod.has_yet_to_report(now) => RouteState::Unknown,
                Some(pod) if has_refused(pod) => RouteState::Refused,
                Some(_) => RouteState::NotLoaded,
            };
            if std::mem::replace(&mut session.state, state) != session.state {
                changed.push(session.name.clone());
            }
        }
        changed
    }
}
