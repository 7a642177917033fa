//! What to do about a pod that still serves a withdrawn Tunnel or an ended Session.
//!
//! Envoy drops these by itself when it loads a new configuration. A terminating pod is given none, and a pod that
//! refuses a listener keeps the old one. Those two are stopped through their control port.

use std::{
    collections::{HashMap, HashSet},
    time::{Duration, Instant},
};

use crate::model::{names::digest, session::SessionId};

/// A pod that has just loaded the change closes the connections within 5 s, and a handshake that has begun names
/// its Session within 5 s. What is left after this is stuck.
const GRACE: Duration = Duration::from_secs(6);
const NUDGE_INTERVAL: Duration = Duration::from_secs(2);
/// By then the kubelet has synced by itself.
const MAX_NUDGING: Duration = Duration::from_secs(120);
/// Users choose the image, so a pod could name any number.
const MAX_WITHDRAWN: usize = 2000;

/// The clusters and the Sessions that a Proxy's pods may serve.
pub struct Allowed {
    /// `None` allows all.
    pub clusters: Option<HashSet<String>>,
    pub sessions: HashSet<String>,
}

/// What one pod serves that it should not.
#[derive(Debug, Default)]
pub struct Leftovers {
    /// The version of its clusters, if its listeners are of another.
    pub refused_version: Option<String>,
    /// By a digest of the name.
    items: HashMap<u64, Item>,
}

#[derive(Clone, Copy, Debug)]
struct Item {
    is_session: bool,
    has_connections: bool,
}

impl Leftovers {
    pub const PATH: &str = "/stats?filter=(version_text%7Cupstream_cx_active%7Cactive_connections)$";

    pub fn parse(stats: &str, allowed: &Allowed) -> Self {
        let mut items = HashMap::new();
        let (mut clusters_version, mut listeners_version) = ("", "");
        for (name, value) in stats.lines().filter_map(|line| line.split_once(": ")) {
            let between = |prefix: &str, suffix: &str| name.strip_prefix(prefix)?.strip_suffix(suffix);
            // A Tunnel's cluster ends in a digest, and Envoy's own is called envoy_admin.
            let cluster = between("cluster.", ".upstream_cx_active").filter(|cluster| {
                *cluster != "envoy_admin" && allowed.clusters.as_ref().is_some_and(|all| !all.contains(*cluster))
            });
            let session =
                between("connection_limit.", ".active_connections").filter(|id| !allowed.sessions.contains(*id));
            match (name, cluster.or(session)) {
                ("cluster_manager.cds.version_text", _) => clusters_version = value,
                ("listener_manager.lds.version_text", _) => listeners_version = value,
                (_, Some(item)) if items.len() < MAX_WITHDRAWN => {
                    items.insert(digest(item), Item { is_session: session.is_some(), has_connections: value != "0" });
                }
                _ => {}
            }
        }
        let refused_version =
            (clusters_version != listeners_version).then(|| clusters_version.trim_matches('"').into());
        Self { refused_version, items }
    }
}

/// How a pod can be made to drop something.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Situation {
    /// It is ready, and its Proxy's delivery sees to it.
    #[default]
    Delivered,
    /// It would load a new configuration, but nothing else nudges it.
    Unattended,
    /// It has the published configuration, and refused a listener of it.
    Refusing,
    Terminating,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Nudge,
    /// New connections are refused, and open ones stay.
    CloseListeners,
    /// Envoy exits, which closes every connection. Unless the pod is terminating, the kubelet starts it again.
    Quit,
}

/// What is known of one pod.
#[derive(Default)]
pub struct Pod {
    situation: Situation,
    /// Each with the time at which it was first seen in this situation.
    leftovers: HashMap<u64, (Item, Instant)>,
    listeners_closed: Option<Instant>,
    nudged: Option<Instant>,
    was_told_to_quit: bool,
}

impl Pod {
    pub fn observe(&mut self, situation: Situation, leftovers: Leftovers, now: Instant) -> Option<Action> {
        self.was_told_to_quit &= !self.leftovers.is_empty();
        let is_same = std::mem::replace(&mut self.situation, situation) == situation;
        let since = |name| self.leftovers.get(&name).filter(|_| is_same).map_or(now, |(_, since)| *since);
        self.leftovers = leftovers.items.into_iter().map(|(name, item)| (name, (item, since(name)))).collect();
        let mut stuck = self.leftovers.values().filter(|(_, since)| now >= *since + GRACE).map(|(item, _)| item);
        match situation {
            _ if self.leftovers.is_empty() => None,
            Situation::Delivered => None,
            Situation::Unattended => {
                let is_recent = self.leftovers.values().any(|(_, since)| now < *since + MAX_NUDGING);
                (is_recent && self.nudged.is_none_or(|at| now >= at + NUDGE_INTERVAL)).then(|| {
                    self.nudged = Some(now);
                    Action::Nudge
                })
            }
            // Its old listener names a cluster that is gone, unless it is only a Session that has ended.
            Situation::Refusing => stuck.any(|item| item.is_session || item.has_connections).then_some(Action::Quit),
            Situation::Terminating if self.listeners_closed.is_none() => Some(Action::CloseListeners),
            Situation::Terminating => stuck.any(|item| item.has_connections).then_some(Action::Quit),
        }
    }

    pub fn note_sent(&mut self, action: Action, is_answered: bool, now: Instant) {
        match action {
            Action::CloseListeners if is_answered => self.listeners_closed = Some(now),
            // Envoy may exit before its answer is out.
            Action::Quit => self.was_told_to_quit = true,
            Action::CloseListeners | Action::Nudge => {}
        }
    }

    pub fn was_told_to_quit(&self) -> bool {
        self.was_told_to_quit
    }

    pub fn note_exited(&mut self) {
        self.leftovers.clear();
    }

    /// Whether, when it was last observed at `now`, it had no connection of the Session and could take none.
    pub fn has_closed(&self, id: &SessionId, now: Instant) -> bool {
        self.leftovers
            .get(&digest(id.as_str()))
            .is_none_or(|(item, _)| !item.has_connections && self.listeners_closed.is_some_and(|at| now >= at + GRACE))
    }

    /// Whether something is about to change.
    pub fn is_closing(&self) -> bool {
        self.leftovers.values().any(|(item, _)| item.has_connections)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const IDLE: &str = "cluster.gone_1.upstream_cx_active: 0";
    const BUSY: &str = "cluster.gone_1.upstream_cx_active: 1";
    const ENDED: &str = "connection_limit.sended.active_connections: 0";

    fn parse(line: &str) -> Leftovers {
        let allowed = Allowed { clusters: Some(["db_1".into()].into()), sessions: ["slive".into()].into() };
        let usual = "cluster.db_1.upstream_cx_active: 9\nconnection_limit.slive.active_connections: 9";
        Leftovers::parse(&format!("{usual}\ncluster.envoy_admin.upstream_cx_active: 1\n{line}"), &allowed)
    }

    /// What is done at once and after the grace, and whether the ended Session is closed at each time.
    fn course(situation: Situation, line: &str) -> [(Option<Action>, bool); 2] {
        let mut pod = Pod::default();
        let start = Instant::now();
        [start, start + GRACE].map(|now| {
            let action = pod.observe(situation, parse(line), now);
            action.into_iter().for_each(|action| pod.note_sent(action, true, now));
            (action, pod.has_closed(&SessionId::of_uid("ended"), now))
        })
    }

    #[test]
    fn a_terminating_pod_quits_only_for_a_connection_to_what_is_withdrawn() {
        let close = Some(Action::CloseListeners);
        assert_eq!(course(Situation::Terminating, ""), [(None, true); 2]);
        assert_eq!(course(Situation::Terminating, IDLE), [(close, true), (None, true)]);
        assert_eq!(course(Situation::Terminating, BUSY), [(close, true), (Some(Action::Quit), true)]);
        assert_eq!(course(Situation::Terminating, ENDED), [(close, false), (None, true)]);
    }

    #[test]
    fn a_running_pod_confirms_no_end_while_it_has_the_chain() {
        assert_eq!(course(Situation::Delivered, ENDED), [(None, false); 2]);
        assert_eq!(course(Situation::Unattended, ENDED), [(Some(Action::Nudge), false); 2]);
        assert_eq!(course(Situation::Refusing, ENDED), [(None, false), (Some(Action::Quit), false)]);
        assert_eq!(course(Situation::Refusing, IDLE), [(None, true); 2]);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn only_a_line_that_names_something_else_is_a_leftover(line in "(cluster\\.|connection_limit\\.)?.{0,12}: .{0,3}") {
            prop_assert!(parse(&line).items.is_empty());
        }
    }
}
