//! How far a Proxy's pods have got with one Tunnel or one Session.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    pod::{NodeState, PodState, Published, Wanted, Withdrawn},
    stats::Upstream,
};
use crate::model::{names::digest, tunnel::Route};

/// How long a loaded route may wait for its first DNS answer and health check.
pub(super) const RESOLUTION_GRACE: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq)]
pub enum RouteState {
    /// A pod has told this process nothing yet.
    Unknown,
    NoReadyPod(Arc<str>),
    /// The ConfigMap has no room for the route.
    LeftOut,
    NotLoaded,
    /// Not loaded, and the API server refuses the nudge for this reason.
    NudgeRefused(Arc<str>),
    /// A pod has the route's cluster, but refused its listener.
    Refused,
    /// This pod cannot be asked, and the kubelet may not have synced yet.
    Unreachable(Arc<str>),
    /// Loaded, but a pod may still serve an earlier spec. `is_inherited` if that may have been ruled out before.
    OldRoute {
        why: Arc<str>,
        is_inherited: bool,
    },
    /// A pod cannot be asked, but the kubelet must have synced.
    Unconfirmed,
    Loaded(Upstream),
}

/// The pods at one moment.
pub(super) struct View<'a> {
    pub all: Vec<&'a PodState>,
    /// Those that new connections go to.
    pub serving: Vec<&'a PodState>,
    pub wanted: &'a Wanted,
    pub unconfirmed_after: Duration,
    pub now: Instant,
}

impl View<'_> {
    /// Whether every serving pod that answers has the published version.
    pub fn is_current(&self) -> bool {
        self.serving.iter().all(|pod| pod.silence.is_some() || !pod.is_behind(self.wanted))
    }

    fn while_unreachable(&self, pod: &PodState, published: Published) -> RouteState {
        match self.now >= published.at + self.unconfirmed_after {
            true => RouteState::Unconfirmed,
            false => RouteState::Unreachable(pod.to_string().into()),
        }
    }

    /// Why a pod may still serve what a Tunnel was before `change`. Unless `any_may`, only one that has reported it can.
    pub fn old_route(&self, tunnel: &str, change: Published, any_may: bool) -> Option<String> {
        let earlier = Withdrawn::Tunnel(digest(tunnel));
        // Where no pod can be asked, a kubelet that is well is trusted after a time, as it is for a new route.
        let is_trusted = |pod: &PodState| {
            self.now >= change.at + self.unconfirmed_after
                && pod.can_load()
                && pod.facts.node_state == NodeState::Ready
                && !self.all.iter().any(|pod| pod.answers())
        };
        let pods = self.all.iter().filter(|pod| (any_may || pod.has_leftover(earlier)) && !is_trusted(pod));
        pods.filter_map(|pod| pod.objection(earlier, change, self.wanted, self.now)).min()
    }

    pub fn session_state(&self, id: u64, published: Published) -> RouteState {
        let has_it = |pod: &PodState| pod.report.as_ref().is_some_and(|report| report.sessions.contains_key(&id));
        let has_refused = |pod: &PodState| {
            !pod.is_behind(self.wanted) && pod.report.as_ref().is_some_and(|report| !report.is_whole())
        };
        match self.serving.iter().filter(|pod| !has_it(pod)).min_by_key(|pod| pod.silence.is_some()) {
            _ if self.serving.is_empty() => RouteState::Unknown,
            None => RouteState::Loaded(Upstream::default()),
            Some(pod) if pod.silence.is_some() => self.while_unreachable(pod, published),
            Some(pod) if pod.has_yet_to_report(self.now) => RouteState::Unknown,
            Some(pod) if has_refused(pod) => RouteState::Refused,
            Some(_) => RouteState::NotLoaded,
        }
    }
}

pub(super) struct PublishedRoute {
    pub route: Route,
    /// The digest of its cluster's name.
    pub cluster: u64,
    pub published: Published,
    /// When the pods were first known to serve this very route. A cluster's name in a report is not
    /// enough for that: a removed cluster keeps its statistics while its connections drain.
    pub confirmed: Option<Instant>,
    /// Whether pods may have had it for long, as when it was in the first version that this process published.
    pub is_inherited: bool,
    /// Whether its name had another route, which some pod is not yet known to have dropped.
    pub replaces_another: bool,
    pub state: RouteState,
}

impl PublishedRoute {
    /// Envoy has no address for a moment when it is given another name to dial, which is no news for the status.
    pub fn dialling(mut self, route: &Route, now: Instant) -> Self {
        if self.route.resolved_host != route.resolved_host && self.confirmed.is_some() {
            (self.confirmed, self.is_inherited) = (Some(now), true);
        }
        Self { route: route.clone(), ..self }
    }

    pub fn next_state(&mut self, view: &View<'_>) -> RouteState {
        let old_route = view.old_route(&self.route.name, self.published, self.replaces_another);
        self.replaces_another &= old_route.is_some();
        match (self.load_state(view), old_route) {
            (RouteState::Loaded(_) | RouteState::Unconfirmed, Some(why)) => {
                RouteState::OldRoute { why: why.into(), is_inherited: self.is_inherited }
            }
            (state, _) => state,
        }
    }

    fn load_state(&mut self, view: &View<'_>) -> RouteState {
        let mut upstream = Upstream::default();
        let mut unreachable = None;
        let mut awaits_first_report = view.serving.is_empty();
        for pod in &view.serving {
            let report = pod.report.as_ref();
            let lacks_listener =
                report.is_some_and(|report| !report.is_whole() && !report.ports.contains(&self.route.port));
            match report.and_then(|report| report.clusters.get(&self.cluster)) {
                Some(_) if lacks_listener => return RouteState::Refused,
                // An unreachable pod's last report still counts for what was confirmed then.
                Some(cluster) if pod.silence.is_none() || self.confirmed.is_some() => {
                    upstream.resolved |= cluster.upstream.resolved;
                    upstream.healthy |= cluster.upstream.healthy;
                }
                _ if pod.silence.is_some() => unreachable = unreachable.or(Some(pod)),
                _ if pod.has_yet_to_report(view.now) => awaits_first_report = true,
                _ => return RouteState::NotLoaded,
            }
        }
        if awaits_first_report {
            return RouteState::Unknown;
        }
        if !(self.is_inherited || self.confirmed.is_some() || view.is_current()) {
            return RouteState::NotLoaded;
        }
        if let Some(pod) = unreachable {
            return view.while_unreachable(pod, self.published);
        }
        let confirmed = *self.confirmed.get_or_insert(view.now);
        // Without a health check, a host is healthy as soon as it is resolved.
        if !upstream.healthy && view.now < confirmed + RESOLUTION_GRACE {
            return if self.is_inherited { RouteState::Unknown } else { RouteState::NotLoaded };
        }
        RouteState::Loaded(upstream)
    }
}
