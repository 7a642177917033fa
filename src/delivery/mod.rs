//! Which of a Proxy's routes its pods have loaded, and which pods need a nudge.

mod report;
mod sessions;
pub mod withdrawal;

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

pub use self::report::{Report, Stats, Upstream};
use crate::model::{session::SessionId, tunnel::Route};

/// How long a loaded route may wait for its first DNS answer and health check.
const RESOLUTION_GRACE: Duration = Duration::from_secs(2);
/// A nudge takes about 0.2 s to reach Envoy. It can outrun the kubelet's copy of the ConfigMap, and then is repeated.
const FIRST_RENUDGE: Duration = Duration::from_millis(450);
/// A kubelet whose watch was cut can be a minute behind. These span the 90 s within which it syncs by itself.
const MAX_NUDGES: u32 = 28;
/// The wait between nudges doubles this often, to about 4 s.
const MAX_DOUBLINGS: u32 = 3;
/// A pod that cannot be asked may need none. With the wait always doubling, these span half a minute.
const MAX_UNREACHABLE_NUDGES: u32 = 7;
/// How long a pod may be between two versions when it is first asked.
const FIRST_REPORT: Duration = Duration::from_secs(5);
/// How long a newer version may be held back while pods load the last one.
const MAX_HOLD: Duration = Duration::from_secs(1);
/// The kubelet is rarely faster, and asking sooner takes CPU from it.
const FIRST_POLL: Duration = Duration::from_millis(120);
/// How often pods are asked at rest, for what their DNS lookups and health checks say.
const AT_REST: Duration = Duration::from_secs(5);

/// The outcome of asking a pod.
pub enum Answer {
    Report(Report),
    Loading,
    Unreachable,
}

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
    /// A pod cannot be asked, and the kubelet may not have synced yet.
    Unreachable,
    /// A pod cannot be asked, but the kubelet must have synced.
    Unconfirmed,
    Loaded(Upstream),
}

/// The ready pods of a Proxy.
pub enum PodAnswers {
    /// Each pod by uid, with its answer.
    Asked(Vec<(String, Answer)>),
    NoReadyPod,
    /// Some pods are ktunnels', which do not report what they serve, or nothing is published yet.
    NotAsked,
}

/// The Tunnels and Sessions whose status is now out of date.
pub enum Changed {
    All,
    Some { tunnels: Vec<Arc<str>>, sessions: Vec<Arc<str>> },
}

#[derive(Default)]
pub struct Delivery {
    /// Why the Proxy is not ready, as its own status says.
    pub problem: Option<String>,
    /// Whether Services should leave out the pods that ktunnels left.
    pub is_taking_over: bool,
    /// Why the API server refused the last nudge of the published version.
    nudge_refusal: Option<Arc<str>>,
    /// The state of every route, published or not, while no pod is ready.
    stopped: Option<RouteState>,
    published: Option<(String, Instant)>,
    routes: BTreeMap<Arc<str>, PublishedRoute>,
    /// Publish them before the version that has them.
    pub sessions: sessions::Sessions,
    /// The names of the routes' clusters and of the Sessions, once any version is published.
    clusters: Option<Arc<HashSet<String>>>,
    pods: HashMap<String, Pod>,
    /// Whether every pod has the published version, and every route its first DNS answer.
    settled: bool,
}

struct PublishedRoute {
    route: Route,
    cluster: String,
    since: Instant,
    /// When the pods were first known to serve this very route. A cluster's name in a report is not
    /// enough for that: a removed cluster keeps its statistics while its connections drain.
    confirmed: Option<Instant>,
    /// Whether pods may have had it for long, as when it was in the first version that this process published.
    inherited: bool,
    state: RouteState,
}

#[derive(Default)]
struct Pod {
    /// `None` until it has loaded a first version.
    report: Option<Report>,
    is_unreachable: bool,
    first_asked: Option<Instant>,
    nudges: u32,
    nudged: Option<Instant>,
}

impl Pod {
    fn has_loaded(&self, version: &str) -> bool {
        self.report.as_ref().is_some_and(|report| report.version == version)
    }

    fn has_yet_to_report(&self, now: Instant) -> bool {
        self.report.is_none() && self.first_asked.is_some_and(|at| now < at + FIRST_REPORT)
    }

    fn has_nudges_left(&self) -> bool {
        self.nudges < if self.is_unreachable { MAX_UNREACHABLE_NUDGES } else { MAX_NUDGES }
    }

    fn is_due(&self, first_wait: Duration, now: Instant) -> bool {
        let doublings =
            self.nudges.saturating_sub(1).min(if self.is_unreachable { MAX_UNREACHABLE_NUDGES } else { MAX_DOUBLINGS });
        self.has_nudges_left() && self.nudged.is_none_or(|at| now >= at + first_wait * (1 << doublings))
    }
}

impl Delivery {
    /// Notes what the ConfigMap now holds: `version`, with the first `fitted` of `routes`.
    /// Returns the routes that are newly left out.
    pub fn publish(&mut self, version: &str, routes: &[Route], fitted: usize, now: Instant) -> Vec<Arc<str>> {
        let mut left_out = Vec::new();
        let inherited = self.published.is_none();
        let mut before = std::mem::take(&mut self.routes);
        let track = |(index, route): (usize, &Route)| {
            let fits = index < fitted;
            let kept = before.remove(&route.name).filter(|old| {
                old.route.is_same(route)
                    && old.route.clients == route.clients
                    && fits == (old.state != RouteState::LeftOut)
            });
            let tracked = kept.map(|kept| kept.dialling(route, now)).unwrap_or_else(|| {
                left_out.extend((!fits).then(|| route.name.clone()));
                let state = if fits { RouteState::Unknown } else { RouteState::LeftOut };
                PublishedRoute {
                    route: route.clone(),
                    cluster: route.cluster(),
                    since: now,
                    confirmed: None,
                    inherited,
                    state,
                }
            });
            (route.name.clone(), tracked)
        };
        self.routes = routes.iter().enumerate().map(track).collect();
        if self.version() != Some(version) {
            let clusters = self.routes.values().map(|tracked| tracked.cluster.clone());
            self.clusters = Some(Arc::new(clusters.chain(self.sessions.ids()).collect()));
            self.published = Some((version.into(), now));
            self.settled = false;
            self.nudge_refusal = None;
            self.pods.values_mut().for_each(|pod| (pod.nudges, pod.nudged) = (0, None));
        }
        left_out
    }

    pub fn clusters(&self) -> Option<Arc<HashSet<String>>> {
        self.clusters.clone()
    }

    pub fn version(&self) -> Option<&str> {
        self.published.as_ref().map(|(version, _)| version.as_str())
    }

    /// Whether the ready pod with this uid has the published version, listeners and all.
    pub fn is_loaded_by(&self, uid: &str) -> bool {
        let report = self.pods.get(uid).and_then(|pod| pod.report.as_ref());
        report.is_some_and(|report| Some(&*report.version) == self.version() && report.partial.is_none())
    }

    fn is_behind(&self, pod: &Pod) -> bool {
        self.version().is_some_and(|version| !pod.has_loaded(version))
    }

    /// Whether to hold back a newer version. It gathers a burst of changes into few writes,
    /// and keeps a steady stream of them from outrunning every confirmation.
    pub fn is_busy(&self, now: Instant) -> bool {
        let Some((_, at)) = &self.published else { return false };
        let size = Duration::from_millis(self.routes.len() as u64);
        let is_loading = self.pods.values().any(|pod| self.is_behind(pod));
        now < *at + if is_loading { MAX_HOLD + 2 * size } else { size.min(MAX_HOLD) }
    }

    /// The pods that are due a nudge, each with a value that differs from its last.
    pub fn take_nudges(&mut self, now: Instant) -> Vec<(String, String)> {
        let Some((version, _)) = &self.published else { return Vec::new() };
        let first_wait = FIRST_RENUDGE + Duration::from_millis(self.routes.len() as u64);
        let mut nudges = Vec::new();
        for (uid, pod) in &mut self.pods {
            if !pod.has_loaded(version) && pod.is_due(first_wait, now) {
                (pod.nudges, pod.nudged) = (pod.nudges + 1, Some(now));
                nudges.push((uid.clone(), format!("{version}/{}", pod.nudges)));
            }
        }
        nudges
    }

    /// Returns whether that changes it.
    pub fn set_nudge_refusal(&mut self, refusal: Option<String>) -> bool {
        std::mem::replace(&mut self.nudge_refusal, refusal.map(Arc::from)) != self.nudge_refusal
    }

    /// Records what the pods answered.
    pub fn observe(&mut self, answers: PodAnswers, unconfirmed_after: Duration, now: Instant) -> Changed {
        // While the Proxy counts as ready, pods that we cannot see may be serving: ktunnels', during a takeover.
        let why = self.problem.as_deref().filter(|_| matches!(answers, PodAnswers::NoReadyPod));
        let stopped = why.map(|why| RouteState::NoReadyPod(why.into()));
        let all_changed = std::mem::replace(&mut self.stopped, stopped) != self.stopped;
        let mut before = std::mem::take(&mut self.pods);
        let shared = match answers {
            PodAnswers::NoReadyPod | PodAnswers::NotAsked => Some(RouteState::Unknown),
            PodAnswers::Asked(answers) => {
                for (uid, answer) in answers {
                    let mut pod = before.remove(&uid).unwrap_or_default();
                    pod.first_asked.get_or_insert(now);
                    pod.is_unreachable = matches!(answer, Answer::Unreachable);
                    if let Answer::Report(report) = answer {
                        pod.report = Some(report);
                    }
                    self.pods.insert(uid, pod);
                }
                None
            }
        };
        let current = !self.pods.values().any(|pod| !pod.is_unreachable && self.is_behind(pod));
        self.settled = current;
        let mut changed = Vec::new();
        for (name, tracked) in self.routes.iter_mut().filter(|(_, tracked)| tracked.state != RouteState::LeftOut) {
            let state = shared.clone().unwrap_or_else(|| tracked.state_in(&self.pods, current, unconfirmed_after, now));
            self.settled &= state != RouteState::NotLoaded;
            if std::mem::replace(&mut tracked.state, state) != tracked.state {
                changed.push(name.clone());
            }
        }
        if current {
            self.sessions.note_pods_are_current();
        }
        let version = self.published.as_ref().map_or("", |(version, _)| version);
        let sessions = self.sessions.observe(&self.pods, version, unconfirmed_after, now);
        if all_changed { Changed::All } else { Changed::Some { tunnels: changed, sessions } }
    }

    /// When to ask the pods again: quickly after a change, and ever more slowly if it does not arrive.
    pub fn next_poll(&self, now: Instant) -> Duration {
        match &self.published {
            Some((_, at)) if !self.settled => {
                let age = now - *at;
                (age / 16).clamp(Duration::from_millis(10), Duration::from_secs(1)).max(FIRST_POLL.saturating_sub(age))
            }
            _ if self.pods.values().any(|pod| self.is_behind(pod) && pod.has_nudges_left()) => FIRST_RENUDGE,
            _ => AT_REST,
        }
    }

    pub fn state(&self, route: &Route) -> RouteState {
        let tracked = self.routes.get(&route.name).filter(|tracked| tracked.route.is_same(route));
        self.explain(tracked.map(|tracked| &tracked.state))
    }

    pub fn session_state(&self, id: &SessionId) -> RouteState {
        self.explain(self.sessions.state(id))
    }

    /// Whether a ready pod has refused a listener, and so may still have the one that it replaces.
    pub fn has_refusal(&self) -> bool {
        self.pods.values().any(|pod| pod.report.as_ref().is_some_and(|report| report.partial.is_some()))
    }

    fn explain(&self, state: Option<&RouteState>) -> RouteState {
        match (self.stopped.as_ref().or(state), &self.nudge_refusal) {
            (Some(RouteState::NotLoaded), Some(refusal)) => RouteState::NudgeRefused(refusal.clone()),
            (state, _) => state.cloned().unwrap_or(RouteState::Unknown),
        }
    }
}

impl PublishedRoute {
    /// Envoy has no address for a moment when it is given another name to dial, which is no news for the status.
    fn dialling(mut self, route: &Route, now: Instant) -> Self {
        if self.route.resolved_host != route.resolved_host && self.confirmed.is_some() {
            (self.confirmed, self.inherited) = (Some(now), true);
        }
        Self { route: route.clone(), ..self }
    }

    fn state_in(
        &mut self,
        pods: &HashMap<String, Pod>,
        current: bool,
        unconfirmed_after: Duration,
        now: Instant,
    ) -> RouteState {
        let mut upstream = Upstream::default();
        let mut is_unreachable = false;
        let mut awaits_first_report = false;
        for pod in pods.values() {
            let report = pod.report.as_ref();
            let lacks_listener = report
                .and_then(|report| report.partial.as_ref())
                .is_some_and(|ports| !ports.contains(&self.route.port));
            match report.and_then(|report| report.clusters.get(&self.cluster)) {
                Some(_) if lacks_listener => return RouteState::Refused,
                // An unreachable pod's last report still counts for what was confirmed then.
                Some(found) if !pod.is_unreachable || self.confirmed.is_some() => {
                    upstream.resolved |= found.resolved;
                    upstream.healthy |= found.healthy;
                }
                _ if pod.is_unreachable => is_unreachable = true,
                _ if pod.has_yet_to_report(now) => awaits_first_report = true,
                _ => return RouteState::NotLoaded,
            }
        }
        if awaits_first_report {
            return RouteState::Unknown;
        }
        if !(current || self.inherited || self.confirmed.is_some()) {
            return RouteState::NotLoaded;
        }
        if is_unreachable {
            return if now >= self.since + unconfirmed_after {
                RouteState::Unconfirmed
            } else {
                RouteState::Unreachable
            };
        }
        let confirmed = *self.confirmed.get_or_insert(now);
        // Without a health check, a host is healthy as soon as it is resolved.
        if !upstream.healthy && now < confirmed + RESOLUTION_GRACE {
            return if self.inherited { RouteState::Unknown } else { RouteState::NotLoaded };
        }
        RouteState::Loaded(upstream)
    }
}

#[cfg(test)]
mod tests;
