//! What every pod of a Proxy has loaded or dropped. Tunnels and Sessions read their state here.
//!
//! A pod counts from its start until it is known to have stopped. Only the pods that take new connections need to
//! have something new. Every pod must have dropped something old.

mod logins;
mod pod;
mod publication;
mod state;
mod stats;

use std::{
    collections::{BTreeMap, HashMap},
    mem::{replace, take},
    sync::Arc,
    time::{Duration, Instant},
};

#[cfg(test)]
pub use self::stats::Upstream;
pub use self::{
    pod::{Answer, NodeState, Phase, PodFacts, Silence, Step},
    publication::{Publication, SessionPlace},
    state::RouteState,
    stats::Report,
};
use self::{
    pod::{FIRST_RENUDGE, PodState, Published, Wanted, Withdrawn},
    state::{PublishedRoute, View},
};
use crate::model::{
    names::digest,
    session::SessionId,
    tunnel::{Route, clients::Clients},
};

/// How long nudges wait for a newer version, so that a stream of changes cannot stop them.
const MAX_NUDGE_DELAY: Duration = Duration::from_secs(2);
/// The kubelet is rarely faster, and asking sooner takes CPU from it.
const FIRST_POLL: Duration = Duration::from_millis(120);
/// How often a pod is asked while it is stopping or silent.
const POLL: Duration = Duration::from_secs(1);
/// How often pods are asked at rest, for what their DNS lookups and health checks say.
const AT_REST: Duration = Duration::from_secs(5);
/// Every pod is silent for a moment as it starts and stops, which is not worth a condition.
const LASTING_SILENCE: Duration = Duration::from_secs(3);
const NOT_ASKED: &str = "its pods have not been asked yet";

struct PublishedSession {
    name: Arc<str>,
    place: SessionPlace,
    published: Published,
    state: RouteState,
    /// After its end: why pods may still serve it. `None` until they have been looked at.
    objections: Option<Vec<String>>,
}

/// The Tunnels and Sessions whose status is now out of date.
#[derive(Default)]
pub struct Changed {
    pub all: bool,
    /// Whether the Proxy's own is.
    pub proxy: bool,
    pub tunnels: Vec<Arc<str>>,
    pub sessions: Vec<Arc<str>>,
}

#[derive(Default)]
pub struct Delivery {
    /// Why the Proxy is not ready, as its own status says.
    pub problem: Option<String>,
    /// Whether Services should leave out the pods that ktunnels left.
    pub is_taking_over: bool,
    /// Counts the edits and deletions that the caches have seen. A version that predates one is not worth a nudge.
    pub withdrawals: u64,
    published_withdrawals: u64,
    nudges_wait_since: Option<Instant>,
    /// Why the API server refused the last nudge of the published version.
    nudge_refusal: Option<Arc<str>>,
    /// The state of every route, published or not, while no pod is ready.
    stopped: Option<RouteState>,
    wanted: Wanted,
    published_at: Option<Instant>,
    routes: BTreeMap<Arc<str>, PublishedRoute>,
    /// The Tunnels that have left the ConfigMap, each with why a pod may still serve it.
    removed: HashMap<Arc<str>, (Published, Arc<str>)>,
    sessions: HashMap<SessionId, PublishedSession>,
    logins: logins::Logins,
    /// By uid.
    pods: BTreeMap<Arc<str>, PodState>,
    /// Whether the pods were listed after the last revision. One that started in between could have the old files.
    are_pods_listed: bool,
    /// What `silent_pods` gave when the states were last updated, and which pods there were.
    last_seen: (Vec<String>, Vec<Arc<str>>),
    /// Whether every serving pod has the published version, and every route its first DNS answer.
    is_settled: bool,
}

/// What the Proxy's controller does, apart from publishing.
impl Delivery {
    fn is_outdated(&self) -> bool {
        self.withdrawals != self.published_withdrawals
    }

    /// Whether no pod can have a listener that is open to pods, but for an exposed Tunnel's.
    pub fn is_closed_everywhere(&self) -> bool {
        let is_open = |route: &Route| route.clients == Clients::Any && route.tunnel.expose.is_none();
        let has_it = |pod: &PodState| {
            pod.can_load() && !pod.is_behind(&self.wanted) && pod.report.as_ref().is_some_and(Report::is_whole)
        };
        self.are_pods_listed
            && self.published_at.is_some()
            && !self.routes.values().any(|tracked| is_open(&tracked.route))
            && self.pods.values().filter(|pod| pod.may_be_running()).all(has_it)
    }

    /// The pods that are not known to have stopped.
    pub fn pods(&self) -> impl Iterator<Item = &PodFacts> {
        self.pods.values().filter(|pod| !pod.has_stopped).map(|pod| &pod.facts)
    }

    /// Adds a pod that an earlier leader recorded.
    pub fn recall(&mut self, pod: PodFacts, now: Instant) {
        self.pods.entry(pod.uid.clone()).or_insert_with(|| PodState::new(pod, now));
    }

    /// What to say of each pod that may run, and that has not answered for a while.
    pub fn silent_pods(&self, now: Instant) -> Vec<String> {
        let is_silent = |pod: &&PodState| {
            let is_expected = |silence| silence == Silence::Refused && pod.facts.phase != Phase::Ready;
            pod.silence.is_some_and(|(silence, since)| now >= since + LASTING_SILENCE && !is_expected(silence))
        };
        self.pods
            .values()
            .filter(|pod| pod.may_be_running())
            .filter(is_silent)
            .filter_map(PodState::silence_text)
            .collect()
    }
}

/// What the pods' controller does, in this order.
impl Delivery {
    /// `pods` must have each of `self.pods()`, unless that has ended.
    pub fn set_pods(&mut self, pods: Vec<PodFacts>, is_complete: bool, now: Instant) {
        let mut before = take(&mut self.pods);
        for facts in pods {
            let mut pod = before.remove(&facts.uid).unwrap_or_else(|| PodState::new(facts.clone(), now));
            pod.set_facts(facts, now);
            self.pods.insert(pod.facts.uid.clone(), pod);
        }
        self.are_pods_listed = is_complete;
    }

    /// Call it when the kubelet says that the pod has ended.
    pub fn forget_pod(&mut self, uid: &str) {
        self.pods.remove(uid);
    }

    /// The steps that are due, which then count as taken.
    pub fn take_steps(&mut self, now: Instant) -> Vec<(PodFacts, Step)> {
        let nudges_wait = self.is_outdated() && now < *self.nudges_wait_since.get_or_insert(now) + MAX_NUDGE_DELAY;
        self.nudges_wait_since.take_if(|_| !nudges_wait);
        let mut steps = Vec::new();
        for pod in self.pods.values_mut().filter(|pod| self.published_at.is_some() && !pod.has_stopped) {
            let step = pod.step(&self.wanted, now);
            if step != Step::Wait && !(step == Step::Nudge && nudges_wait) {
                pod.note_step(step, now);
                steps.push((pod.facts.clone(), step));
            }
        }
        steps
    }

    /// Returns whether that changes it.
    pub fn set_nudge_refusal(&mut self, refusal: Option<String>) -> bool {
        replace(&mut self.nudge_refusal, refusal.map(Arc::from)) != self.nudge_refusal
    }

    pub fn set_control_error(&mut self, uid: &str, error: Option<String>) {
        self.pods.get_mut(uid).into_iter().for_each(|pod| pod.control_error.clone_from(&error));
    }

    /// The pods to ask, each with whether it was silent and others are waited for, so that it should get little time.
    pub fn pods_to_ask(&self, now: Instant) -> Vec<(PodFacts, bool)> {
        let was_silent = |pod: &PodState| matches!(pod.silence, Some((Silence::Unreachable, _)));
        let is_due = |pod: &&PodState| {
            pod.facts.address.is_some() && !(was_silent(pod) && pod.asked.is_some_and(|at| now < at + POLL / 2))
        };
        let pods = self.pods.values().filter(|_| self.published_at.is_some()).filter(is_due);
        pods.map(|pod| (pod.facts.clone(), was_silent(pod) && !self.is_settled)).collect()
    }

    pub fn note_answers(&mut self, answers: Vec<(Arc<str>, Answer)>, now: Instant) {
        let any_answers = answers.iter().any(|(_, answer)| !matches!(answer, Answer::None(_)));
        for (uid, answer) in answers {
            if let Some(pod) = self.pods.get_mut(&uid) {
                pod.note_answer(answer, &self.wanted, any_answers, now);
            }
        }
    }

    /// The pods whose mark should change, each with why `connect` should keep away from it, if it should.
    ///
    /// Where no pod answers, a NetworkPolicy is the likelier cause, and port-forwards still work.
    pub fn marks(&self) -> Vec<(PodFacts, Option<String>)> {
        let another_serves = self.pods.values().any(|pod| pod.facts.phase == Phase::Ready && pod.answers());
        let change = |pod: &PodState| match pod.facts {
            PodFacts { is_marked: true, .. } => pod.is_current(&self.wanted).then_some(None),
            // A pod that is starting refuses connections.
            PodFacts { phase: Phase::NotReady, .. } if !matches!(pod.silence, Some((Silence::Unreachable, _))) => None,
            _ => pod.silence_text().filter(|_| another_serves && pod.may_be_running()).map(Some),
        };
        self.pods
            .values()
            .filter(|pod| pod.can_load())
            .filter_map(|pod| Some((pod.facts.clone(), change(pod)?)))
            .collect()
    }

    pub fn note_mark(&mut self, uid: &str, is_marked: bool) {
        self.pods.get_mut(uid).into_iter().for_each(|pod| pod.facts.is_marked = is_marked);
    }

    /// Works out each state anew. `has_foreign_pods` if some are ktunnels', which do not report what they serve.
    pub fn update(&mut self, has_foreign_pods: bool, unconfirmed_after: Duration, now: Instant) -> Changed {
        let seen = (
            self.silent_pods(now),
            self.pods().filter(|pod| pod.address.is_some()).map(|pod| pod.uid.clone()).collect(),
        );
        let mut changed = Changed { proxy: replace(&mut self.last_seen, seen) != self.last_seen, ..Changed::default() };
        let serving = if has_foreign_pods { Vec::new() } else { serving(&self.pods) };
        let why = self.problem.as_deref().filter(|_| serving.is_empty() && !has_foreign_pods);
        changed.all = replace(&mut self.stopped, why.map(|why| RouteState::NoReadyPod(why.into()))) != self.stopped;
        if !self.are_pods_listed {
            return changed;
        }
        let view = View { all: self.pods.values().collect(), serving, wanted: &self.wanted, unconfirmed_after, now };
        self.is_settled = view.is_current();
        for (name, route) in self.routes.iter_mut().filter(|(_, route)| route.state != RouteState::LeftOut) {
            let state = route.next_state(&view);
            self.is_settled &= state != RouteState::NotLoaded;
            if replace(&mut route.state, state) != route.state {
                changed.tunnels.push(name.clone());
            }
        }
        self.removed.retain(|name, (published, why)| {
            let new = view.old_route(name, *published, true);
            changed.tunnels.extend((new.as_deref() != Some(why)).then(|| name.clone()));
            new.map(|new| *why = new.into()).is_some()
        });
        for (id, session) in &mut self.sessions {
            let id = digest(id.as_str());
            let has_changed = match session.place {
                SessionPlace::LeftOut => false,
                SessionPlace::Served => {
                    replace(&mut session.state, view.session_state(id, session.published)) != session.state
                }
                SessionPlace::Ended => {
                    let of =
                        |pod: &&PodState| pod.objection(Withdrawn::Session(id), session.published, view.wanted, now);
                    session.objections.replace(view.all.iter().filter_map(of).collect()) != session.objections
                }
            };
            changed.sessions.extend(has_changed.then(|| session.name.clone()));
        }
        changed
    }

    /// When to ask the pods again: quickly after a change, and ever more slowly if it does not arrive.
    pub fn next_poll(&self, now: Instant) -> Option<Duration> {
        let pods = || self.pods.values().filter(|pod| !pod.has_stopped);
        pods().next()?;
        let is_recent = self.wanted.withdrawn.is_some_and(|at| now < at + 3 * pod::GRACE);
        Some(match self.published_at {
            Some(at) if !self.is_settled => {
                let age = now - at;
                (age / 16).clamp(Duration::from_millis(10), POLL).max(FIRST_POLL.saturating_sub(age))
            }
            _ if is_recent || pods().any(|pod| pod.is_closing() || pod.needs_nudges(&self.wanted, now)) => {
                FIRST_RENUDGE
            }
            _ if pods().any(|pod| !pod.can_load() || (pod.silence.is_some() && pod.may_be_running())) => POLL,
            _ => AT_REST,
        })
    }
}

/// What Tunnels and Sessions read.
impl Delivery {
    pub fn state(&self, route: &Route) -> RouteState {
        let tracked = self.routes.get(&route.name).filter(|tracked| tracked.route.is_same(route));
        self.explain(tracked.map(|tracked| &tracked.state))
    }

    pub fn session_state(&self, id: &SessionId) -> RouteState {
        self.explain(self.sessions.get(id).map(|session| &session.state))
    }

    /// Why pods may still serve a Session that has ended. `None` until they have been looked at.
    pub fn objections(&self, id: &SessionId) -> Option<Vec<String>> {
        self.sessions.get(id)?.objections.clone()
    }

    /// Why pods may still serve a Tunnel that is now on another Proxy.
    pub fn objection_to_move(&self, tunnel: &str) -> Option<Arc<str>> {
        let removed = self.removed.get(tunnel).map(|(_, why)| why.clone());
        removed.or_else(|| self.routes.contains_key(tunnel).then(|| NOT_ASKED.into()))
    }

    /// The Tunnels that `objection_to_move` objects to.
    pub fn into_tunnels(self) -> Vec<Arc<str>> {
        self.routes.into_keys().chain(self.removed.into_keys()).collect()
    }

    fn explain(&self, state: Option<&RouteState>) -> RouteState {
        match (self.stopped.as_ref().or(state), &self.nudge_refusal) {
            (Some(RouteState::NotLoaded), Some(refusal)) => RouteState::NudgeRefused(refusal.clone()),
            (state, _) => state.cloned().unwrap_or(RouteState::Unknown),
        }
    }
}

/// The ready pods, without the marked ones if that leaves any.
fn serving(pods: &BTreeMap<Arc<str>, PodState>) -> Vec<&PodState> {
    let ready = || pods.values().filter(|pod| pod.facts.phase == Phase::Ready);
    let has_unmarked = ready().any(|pod| !pod.facts.is_marked);
    ready().filter(|pod| !(has_unmarked && pod.facts.is_marked)).collect()
}

#[cfg(test)]
mod tests;
