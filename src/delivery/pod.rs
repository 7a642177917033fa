//! What is known of one pod, and what to do about it next.
//!
//! Envoy drops a withdrawn Tunnel or an ended Session by itself when it loads a new configuration. A pod that is
//! given none, or that refuses it, is closed and stopped through its control port.

use std::{
    collections::{HashMap, HashSet},
    fmt,
    net::IpAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use super::stats::Report;
use crate::model::{names::digest, proxy::ADMIN_PORT};

/// A nudge takes about 0.2 s to reach Envoy. It can outrun the kubelet's copy of the ConfigMap, and then is repeated.
pub(super) const FIRST_RENUDGE: Duration = Duration::from_millis(450);
/// A kubelet whose watch was cut can be a minute behind. These span the 90 s within which it syncs by itself.
const MAX_NUDGES: u32 = 28;
/// The wait between nudges doubles this often, to about 4 s.
const MAX_DOUBLINGS: u32 = 3;
/// A pod that cannot be asked may need none. With the wait always doubling, these span half a minute.
const MAX_UNREACHABLE_NUDGES: u32 = 7;
/// How long a pod may be between two versions when it is first asked.
pub(super) const FIRST_REPORT: Duration = Duration::from_secs(5);
/// A pod that has loaded a change closes the connections within 5 s, and a handshake that has begun names its
/// Session within 5 s. What is left after this is stuck.
pub(super) const GRACE: Duration = Duration::from_secs(6);
/// A pod that has yet to start may have mounted the old files. After this long with nudges it has the new ones.
pub(super) const REMOUNT: Duration = Duration::from_secs(6);
/// By then the kubelet has synced by itself, or never will.
const KUBELET_SYNC: Duration = Duration::from_secs(120);
/// A pod that was silent for this long was cut off. Its kubelet can take a minute to find the API server again, so
/// when it is back it gets only as long again to load.
const CUT_OFF: Duration = Duration::from_secs(5);
/// Kubernetes marks a silent node within this time.
const NODE_MONITOR: Duration = Duration::from_secs(60);
/// A pod that has missed this many versions is doubted about each further one.
const MAX_VERSIONS: usize = 1000;

/// What Kubernetes says of a pod.
#[derive(Clone, Debug, PartialEq)]
pub struct PodFacts {
    pub name: Arc<str>,
    pub uid: Arc<str>,
    pub node: Arc<str>,
    pub node_state: NodeState,
    pub address: Option<IpAddr>,
    pub phase: Phase,
    /// Whether any container is, as far as the kubelet has said.
    pub is_running: bool,
    pub termination_grace: Duration,
    /// Whether it has the annotation that keeps `connect` away.
    pub is_marked: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    NotReady,
    Ready,
    Terminating,
    /// Its object is gone, which does not mean that it has stopped.
    Deleted,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NodeState {
    Ready,
    NotReady,
    /// Deleted, or tainted as out of service. Either declares that its pods have stopped.
    Gone,
}

/// The outcome of asking a pod.
pub enum Answer {
    Report(Report),
    Loading,
    None(Silence),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Silence {
    Refused,
    /// It takes the connection, and gives no usable answer in time.
    Busy,
    Unreachable,
    /// It is unreachable, and its node answers.
    Absent,
}

/// What the pods may serve.
#[derive(Default)]
pub(super) struct Wanted {
    /// `None` if Tollgate does not keep the ConfigMap current.
    pub version: Option<String>,
    /// How many times this process has published something else.
    pub revision: u64,
    /// By digest. `None` allows all.
    pub clusters: Option<HashSet<u64>>,
    pub sessions: HashSet<u64>,
    /// When a Tunnel or a Session was last withdrawn.
    pub withdrawn: Option<Instant>,
}

/// When something was published.
#[derive(Clone, Copy)]
pub(super) struct Published {
    pub revision: u64,
    pub at: Instant,
}

/// A withdrawn Tunnel or an ended Session, by the digest of its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Withdrawn {
    Tunnel(u64),
    Session(u64),
}

/// What a pod still has of something that is withdrawn.
#[derive(Clone, Copy)]
struct Leftover {
    since: Instant,
    has_connections: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Wait,
    Nudge,
    /// New connections are refused, and open ones stay.
    Close,
    /// Envoy exits, which closes every connection. Unless the pod is terminating, the kubelet starts it again.
    Stop,
}

pub(super) struct PodState {
    pub facts: PodFacts,
    phase_since: Instant,
    /// Its last, which is `None` until it has loaded a first version.
    pub report: Option<Report>,
    /// The newest revision that it has loaded. It can never go back to an older one.
    revision: u64,
    /// The digests of the version that it had, and of those published since.
    versions: HashSet<u64>,
    /// Set when one of those is published again. A report of it may then be of the earlier time.
    doubted_until: Option<Instant>,
    leftovers: HashMap<Withdrawn, Leftover>,
    closed_since: Option<Instant>,
    first_asked: Option<Instant>,
    pub asked: Option<Instant>,
    /// Why it did not answer when it was last asked, and since when it has not.
    pub silence: Option<(Silence, Instant)>,
    was_cut_off: bool,
    nudges: u32,
    nudged: Option<Instant>,
    /// Whether it has been closed or stopped since its last report.
    awaits_report: bool,
    was_told_to_stop: bool,
    /// Why it could not be closed or stopped.
    pub control_error: Option<String>,
    pub has_stopped: bool,
}

impl PodState {
    pub fn new(facts: PodFacts, now: Instant) -> Self {
        Self {
            was_cut_off: false,
            facts,
            phase_since: now,
            report: None,
            revision: 0,
            versions: HashSet::new(),
            doubted_until: None,
            leftovers: HashMap::new(),
            closed_since: None,
            first_asked: None,
            asked: None,
            silence: None,
            nudges: 0,
            nudged: None,
            awaits_report: false,
            was_told_to_stop: false,
            control_error: None,
            has_stopped: false,
        }
    }

    pub fn set_facts(&mut self, facts: PodFacts, now: Instant) {
        if facts.phase != self.facts.phase {
            self.phase_since = now;
        }
        // Before the first answer, the mark is an earlier leader's.
        self.was_cut_off |= facts.is_marked && self.asked.is_none();
        self.facts = facts;
    }

    /// Call it after each new revision.
    pub fn note_published(&mut self, wanted: &Wanted, now: Instant) {
        (self.nudges, self.nudged) = (0, None);
        if self.revision >= wanted.revision - 1 {
            // The statistics of a removed cluster can last for long, and must not use up the time for this revision.
            let is_idle = |leftover: &&mut Leftover| !leftover.has_connections;
            let is_well = self.can_load() && self.report.as_ref().is_some_and(Report::is_whole);
            self.leftovers.values_mut().filter(|_| is_well).filter(is_idle).for_each(|leftover| leftover.since = now);
        }
        let is_repeated = self.versions.len() >= MAX_VERSIONS
            || wanted.version.as_ref().is_some_and(|version| !self.versions.insert(digest(version)));
        self.doubted_until = (is_repeated && self.report.is_some()).then_some(now + REMOUNT);
        self.find_leftovers(wanted, now);
    }

    fn is_doubted(&self, now: Instant) -> bool {
        self.doubted_until.is_some_and(|until| now < until)
    }

    /// `others_answer` says whether Tollgate can reach any pod of the Proxy.
    pub fn note_answer(&mut self, answer: Answer, wanted: &Wanted, others_answer: bool, now: Instant) {
        self.first_asked.get_or_insert(now);
        self.asked = Some(now);
        if let Answer::None(silence) = answer {
            let since = self.silence.map_or(now, |(_, since)| since);
            self.has_stopped |= self.is_known_to_have_stopped(silence, others_answer, now);
            self.silence = Some((silence, since));
            self.was_cut_off |= silence == Silence::Unreachable && now >= since + CUT_OFF;
            return;
        }
        if matches!(self.silence.take(), Some((Silence::Unreachable, _))) {
            // Its time to load starts now.
            self.leftovers.values_mut().for_each(|leftover| leftover.since = now);
            (self.nudges, self.nudged) = (0, None);
        }
        self.has_stopped = false;
        let Answer::Report(report) = answer else { return };
        self.closed_since = report.is_closed.then(|| self.closed_since.unwrap_or(now));
        self.report = Some(report);
        self.awaits_report = false;
        self.find_leftovers(wanted, now);
        self.was_told_to_stop &= !self.leftovers.is_empty();
        self.was_cut_off &= self.is_behind(wanted);
        if !self.can_load() {
            self.revision = u64::MAX;
        } else if wanted.version.is_none() || !(self.is_behind(wanted) || self.is_doubted(now)) {
            self.revision = wanted.revision;
            self.versions = wanted.version.iter().map(digest).collect();
        }
    }

    fn is_known_to_have_stopped(&self, silence: Silence, others_answer: bool, now: Instant) -> bool {
        let PodFacts { phase, node_state, termination_grace, .. } = self.facts;
        // A NetworkPolicy makes a running pod look absent too.
        let is_reachable = others_answer || self.report.is_some();
        // The node may have come back between the two dials of the first answer.
        let was_absent = matches!(self.silence, Some((Silence::Absent, _)));
        match (phase, silence) {
            (_, Silence::Busy) => false,
            _ if node_state == NodeState::Gone => true,
            (Phase::Deleted, Silence::Refused) if is_reachable => true,
            (Phase::Deleted, Silence::Absent) if is_reachable && was_absent => true,
            (Phase::Deleted, _) => {
                node_state == NodeState::Ready && now >= self.phase_since + termination_grace.max(NODE_MONITOR)
            }
            // Its status shows the exit only after its preStop sleep.
            (Phase::Terminating, Silence::Refused) => self.was_told_to_stop,
            _ => false,
        }
    }

    fn find_leftovers(&mut self, wanted: &Wanted, now: Instant) {
        let Some(report) = &self.report else { return };
        let is_withdrawn = |name| wanted.clusters.as_ref().is_some_and(|clusters| !clusters.contains(name));
        let clusters = report.clusters.iter().filter(|(name, _)| is_withdrawn(name));
        let clusters = clusters.map(|(_, cluster)| (Withdrawn::Tunnel(cluster.tunnel), cluster.has_connections));
        let sessions = report.sessions.iter().filter(|(id, _)| !wanted.sessions.contains(id));
        let sessions = sessions.map(|(id, has_connections)| (Withdrawn::Session(*id), *has_connections));
        let before = std::mem::take(&mut self.leftovers);
        for (withdrawn, has_connections) in clusters.chain(sessions) {
            let since = before.get(&withdrawn).map_or(now, |leftover| leftover.since);
            self.leftovers.entry(withdrawn).or_insert(Leftover { since, has_connections }).has_connections |=
                has_connections;
        }
    }

    pub fn step(&self, wanted: &Wanted, now: Instant) -> Step {
        let control = self.report.as_ref().filter(|_| self.silence.is_none() && !self.awaits_report);
        match control.map_or(Step::Wait, |report| self.control_step(report, wanted, now)) {
            Step::Wait if self.is_due_a_nudge(wanted, now) => Step::Nudge,
            step => step,
        }
    }

    fn control_step(&self, report: &Report, wanted: &Wanted, now: Instant) -> Step {
        let older_than = |age| self.leftovers.iter().filter(move |(_, leftover)| now >= leftover.since + age);
        if self.can_load() && (self.leftovers.is_empty() || !self.is_behind(wanted)) {
            // A listener that was not replaced names a cluster that is gone, unless only a Session has ended.
            let serves = |(withdrawn, leftover): (&Withdrawn, &Leftover)| {
                matches!(withdrawn, Withdrawn::Session(_)) || leftover.has_connections
            };
            let keeps_old_listener = !report.is_whole() && older_than(GRACE).any(serves);
            return if report.is_closed || keeps_old_listener { Step::Stop } else { Step::Wait };
        }
        let patience = match (self.can_load(), self.was_cut_off) {
            (false, _) => Duration::ZERO,
            (true, true) => CUT_OFF,
            (true, false) => KUBELET_SYNC,
        };
        if older_than(patience).next().is_none() {
            Step::Wait
        } else if !report.is_closed {
            Step::Close
        } else if older_than(GRACE).any(|(_, leftover)| leftover.has_connections) {
            Step::Stop
        } else {
            Step::Wait
        }
    }

    fn is_due_a_nudge(&self, wanted: &Wanted, now: Instant) -> bool {
        let doublings = if self.silence.is_some() { MAX_UNREACHABLE_NUDGES } else { MAX_DOUBLINGS };
        let size = Duration::from_millis(wanted.clusters.as_ref().map_or(0, HashSet::len) as u64);
        let wait = (FIRST_RENUDGE + size) * (1 << self.nudges.saturating_sub(1).min(doublings));
        self.needs_nudges(wanted, now) && self.nudged.is_none_or(|at| now >= at + wait)
    }

    pub fn needs_nudges(&self, wanted: &Wanted, now: Instant) -> bool {
        let may_have_old_files = match self.report {
            Some(_) => self.is_behind(wanted) || self.is_doubted(now),
            None if self.facts.phase == Phase::Ready => self.asked.is_some(),
            None => wanted.withdrawn.is_some_and(|at| now < at + REMOUNT),
        };
        let limit = if self.silence.is_some() { MAX_UNREACHABLE_NUDGES } else { MAX_NUDGES };
        may_have_old_files && self.can_load() && self.nudges < limit
    }

    /// Call it as the step is taken. Envoy may exit before its answer is out.
    pub fn note_step(&mut self, step: Step, now: Instant) {
        if step == Step::Nudge {
            (self.nudges, self.nudged) = (self.nudges + 1, Some(now));
        }
        self.awaits_report |= matches!(step, Step::Close | Step::Stop);
        self.was_told_to_stop |= step == Step::Stop;
    }

    /// Why the pod may still serve what `change` has withdrawn, if it may.
    pub fn objection(&self, withdrawn: Withdrawn, change: Published, wanted: &Wanted, now: Instant) -> Option<String> {
        // A pod that can restart opens its listeners again.
        let is_closed_for = |time| !self.can_load() && self.closed_since.is_some_and(|since| now >= since + time);
        let takes_connections = match withdrawn {
            // The statistics of a removed cluster can outlast its listener.
            Withdrawn::Tunnel(_) => self.is_behind(wanted) && !is_closed_for(Duration::ZERO),
            Withdrawn::Session(_) => !is_closed_for(GRACE),
        };
        let serves_it = self.leftovers.get(&withdrawn).is_some_and(|left| left.has_connections || takes_connections);
        if self.has_stopped || (self.revision >= change.revision && !serves_it) {
            return None;
        }
        if !self.may_be_running() {
            return (now < change.at + REMOUNT).then(|| format!("{self} is starting"));
        }
        let usual = if self.answers() { "has not closed it yet" } else { "has not answered yet" };
        Some(
            self.silence_text().unwrap_or_else(|| format!("{self} {}", self.control_error.as_deref().unwrap_or(usual))),
        )
    }

    /// What a node that is not ready said last may be out of date.
    pub fn may_be_running(&self) -> bool {
        !self.has_stopped && (self.facts.is_running || self.answers() || self.facts.node_state == NodeState::NotReady)
    }

    pub fn answers(&self) -> bool {
        self.asked.is_some() && self.silence.is_none()
    }

    pub fn silence_text(&self) -> Option<String> {
        let (silence, _) = self.silence?;
        let verb = if silence == Silence::Refused { "refuses connections" } else { "does not answer" };
        Some(format!("{self} {verb} on port {ADMIN_PORT}"))
    }

    /// The kubelet does not update the ConfigMap of a pod that is being deleted.
    pub fn can_load(&self) -> bool {
        matches!(self.facts.phase, Phase::NotReady | Phase::Ready)
    }

    pub fn is_behind(&self, wanted: &Wanted) -> bool {
        match (&self.report, &wanted.version) {
            (Some(report), Some(version)) => report.version != *version,
            (Some(_), None) => !self.leftovers.is_empty(),
            (None, _) => true,
        }
    }

    /// Whether it serves exactly what is wanted, but for connections that are draining.
    pub fn is_current(&self, wanted: &Wanted) -> bool {
        self.answers() && !self.is_behind(wanted) && self.closed_since.is_none()
    }

    pub fn has_yet_to_report(&self, now: Instant) -> bool {
        self.report.is_none() && self.first_asked.is_none_or(|at| now < at + FIRST_REPORT)
    }

    pub fn has_leftover(&self, withdrawn: Withdrawn) -> bool {
        self.leftovers.contains_key(&withdrawn)
    }

    /// Whether something that it still has is about to go.
    pub fn is_closing(&self) -> bool {
        self.leftovers.values().any(|leftover| leftover.has_connections || self.was_cut_off) && !self.has_stopped
    }
}

impl fmt::Display for PodState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "pod {} on node {}", self.facts.name, self.facts.node)
    }
}
