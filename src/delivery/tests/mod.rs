mod histories;

use serde_json::json;

use super::{
    pod::{FIRST_REPORT, GRACE, REMOUNT},
    state::RESOLUTION_GRACE,
    *,
};
use crate::model::{
    fault::Faults,
    tunnel::{Tunnel, transit_port::TransitPort},
};

const SECOND: Duration = Duration::from_secs(1);
const UP: RouteState = RouteState::Loaded(Upstream { resolved: true, healthy: true });
const SILENT: Answer = Answer::None(Silence::Unreachable);

/// `old` and `guarded` are two specs of one Tunnel.
fn route(name: &str) -> Route {
    let (name, port, is_required) = match name {
        "new" => ("new", 10_001, false),
        other => ("old", 10_000, other == "guarded"),
    };
    let spec = json!({"host": name, "port": 1, "sessions": {"required": is_required}});
    Route::new(
        name.into(),
        TransitPort::new(port).unwrap(),
        Tunnel::check(name, &spec, &mut Faults::default()).unwrap().into(),
    )
}

fn versions(clusters: &str, listeners: &str) -> String {
    format!("cluster_manager.cds.version_text: \"{clusters}\"\nlistener_manager.lds.version_text: \"{listeners}\"\n")
}

fn cluster(name: &str, hosts: u8, connections: u8) -> String {
    let statistics = [("membership_healthy", hosts), ("membership_total", hosts), ("upstream_cx_active", connections)];
    statistics.map(|(statistic, value)| format!("cluster.{}.{statistic}: {value}\n", route(name).cluster())).concat()
}

fn chain(connections: u8) -> String {
    format!("connection_limit.{}.active_connections: {connections}\n", session().as_str())
}

const CLOSED: &str = "listener_manager.listener_stopped: 1\n";

fn answer(version: &str, lines: &[&str]) -> Answer {
    Answer::Report(Report::parse(&(versions(version, version) + &lines.concat())).unwrap())
}

fn serving(version: &str, names: &[&str], hosts: u8) -> Answer {
    answer(version, &[&String::from_iter(names.iter().map(|name| cluster(name, hosts, 0)))])
}

fn session() -> SessionId {
    SessionId::of_uid("a")
}

fn facts(index: usize, phase: Phase) -> PodFacts {
    PodFacts {
        name: format!("p{index}").into(),
        uid: format!("p{index}").into(),
        node: format!("n{index}").into(),
        node_state: NodeState::Ready,
        address: Some([10, 0, 0, 1].into()),
        phase,
        is_running: true,
        termination_grace: 15 * SECOND,
        is_marked: false,
    }
}

/// Plays both controllers.
struct Proxy {
    delivery: Delivery,
    pods: Vec<PodFacts>,
    now: Instant,
}

impl Proxy {
    fn new(phases: &[Phase]) -> Self {
        let pods = phases.iter().enumerate().map(|(index, phase)| facts(index, *phase)).collect();
        Self { delivery: Delivery::default(), pods, now: Instant::now() }
    }

    /// Its pods serve `old` with a Session as version 1.
    fn settled(phases: &[Phase]) -> Self {
        let mut proxy = Self::new(phases);
        proxy.publish("1", &[route("old")], SessionPlace::Served);
        proxy.pass(phases.iter().map(|_| answer("1", &[&cluster("old", 1, 0), &chain(0)])).collect());
        proxy
    }

    /// Version 2 has just added `new`.
    fn adding_a_route(pods: usize) -> Self {
        let mut proxy = Self::settled(&vec![Phase::Ready; pods]);
        proxy.publish("2", &[route("old"), route("new")], SessionPlace::Served);
        proxy
    }

    fn publish(&mut self, version: &str, routes: &[Route], place: SessionPlace) {
        let publication = Publication {
            version: Some(version),
            routes: Some(routes),
            fitted: routes.len(),
            was_redirected: &|route| route.tunnel.sessions.is_some(),
            sessions: vec![(session(), "a".into(), place)],
            withdrawals: self.delivery.withdrawals,
        };
        self.delivery.publish(publication, self.now);
    }

    fn after(&mut self, time: Duration) -> &mut Self {
        self.now += time;
        self
    }

    /// Gives the steps that follow the answers.
    fn pass(&mut self, answers: Vec<Answer>) -> Vec<Step> {
        self.delivery.set_pods(self.pods.clone(), true, self.now);
        self.delivery.note_answers(self.pods.iter().map(|pod| pod.uid.clone()).zip(answers).collect(), self.now);
        let steps = self.delivery.take_steps(self.now);
        for (marked, why) in self.delivery.marks() {
            self.delivery.note_mark(&marked.uid, why.is_some());
            self.pods.iter_mut().filter(|pod| pod.uid == marked.uid).for_each(|pod| pod.is_marked = why.is_some());
        }
        self.delivery.update(false, 100 * SECOND, self.now);
        steps.into_iter().map(|(_, step)| step).collect()
    }

    fn states<const N: usize>(&mut self, answers: [Answer; N]) -> [RouteState; 2] {
        self.pass(answers.into());
        ["old", "new"].map(|name| self.delivery.state(&route(name)))
    }

    fn objections(&self) -> String {
        self.delivery.objections(&session()).unwrap().join("; ")
    }
}

fn both() -> Answer {
    serving("2", &["old", "new"], 1)
}

#[test]
fn a_route_is_loaded_once_every_pod_has_it_and_its_neighbour_never_wavers() {
    let mut proxy = Proxy::adding_a_route(2);
    assert_eq!(proxy.states([both(), serving("1", &["old"], 1)]), [UP, RouteState::NotLoaded]);
    assert_eq!(proxy.states([both(), Answer::Loading]), [UP, RouteState::NotLoaded]);
    assert!(proxy.delivery.is_busy(proxy.now + SECOND / 2));
    assert_eq!(proxy.states([both(), both()]), [UP, UP]);
    assert!(!proxy.delivery.is_busy(proxy.now + SECOND / 2));
}

#[test]
fn the_statistics_of_a_draining_cluster_confirm_nothing() {
    assert_eq!(Proxy::adding_a_route(1).states([serving("1", &["old", "new"], 1)]), [UP, RouteState::NotLoaded]);
}

#[test]
fn only_the_route_whose_listener_was_refused_says_so() {
    let lines = [
        versions("2", "1"),
        cluster("old", 1, 0),
        cluster("new", 1, 0),
        "listener.[__]_10000.downstream_cx_total: 0".into(),
    ];
    let mut proxy = Proxy::adding_a_route(1);
    assert_eq!(proxy.states([Answer::Report(Report::parse(&lines.concat()).unwrap())]), [UP, RouteState::Refused]);
    assert_eq!(
        (proxy.delivery.take_steps(proxy.now), proxy.delivery.next_poll(proxy.now)),
        (Vec::new(), Some(AT_REST))
    );
}

#[test]
fn a_route_waits_briefly_for_its_first_dns_answer_and_again_when_it_dials_another_name() {
    let mut proxy = Proxy::adding_a_route(1);
    let unresolved = |version| [serving(version, &["old", "new"], 0)];
    assert_eq!(proxy.states(unresolved("2"))[1], RouteState::NotLoaded);
    assert_eq!(proxy.after(RESOLUTION_GRACE).states(unresolved("2"))[1], RouteState::Loaded(Upstream::default()));

    let renamed = Route { resolved_host: Some("new.a".into()), ..route("new") };
    proxy.after(60 * SECOND).publish("3", &[route("old"), renamed], SessionPlace::Served);
    assert_eq!(proxy.states([both()])[1], UP);
    assert_eq!(proxy.states(unresolved("3"))[1], RouteState::Unknown);
    assert_eq!(proxy.after(RESOLUTION_GRACE).states(unresolved("3"))[1], RouteState::Loaded(Upstream::default()));
}

#[test]
fn where_no_pod_answers_they_are_trusted_once_the_kubelet_must_have_synced() {
    let mut proxy = Proxy::adding_a_route(1);
    assert_eq!(proxy.after(99 * SECOND).states([SILENT]), [UP, RouteState::Unreachable("pod p0 on node n0".into())]);
    assert_eq!(proxy.after(SECOND).states([SILENT]), [UP, RouteState::Unconfirmed]);
    assert!(!proxy.pods[0].is_marked);
}

#[test]
fn a_silent_pod_holds_up_nothing_new_and_is_marked_until_it_has_caught_up() {
    let mut proxy = Proxy::adding_a_route(2);
    assert_eq!(proxy.states([both(), SILENT]), [UP, UP]);
    assert_eq!(proxy.delivery.silent_pods(proxy.now + 3 * SECOND), ["pod p1 on node n1 does not answer on port 9901"]);
    assert_eq!((proxy.states([both(), serving("1", &["old"], 1)]), proxy.pods[1].is_marked), ([UP, UP], true));
    assert_eq!((proxy.states([both(), both()]), proxy.pods[1].is_marked), ([UP, UP], false));
}

#[test]
fn a_pod_that_is_first_met_between_two_versions_unreadies_nothing_unless_it_stays_there() {
    let mut proxy = Proxy::adding_a_route(1);
    proxy.pods.push(facts(1, Phase::Ready));
    assert_eq!(proxy.states([both(), Answer::Loading]), [RouteState::Unknown, RouteState::Unknown]);
    assert_eq!(
        proxy.after(FIRST_REPORT).states([both(), Answer::Loading]),
        [RouteState::NotLoaded, RouteState::NotLoaded]
    );
    assert_eq!(proxy.states([both(), both()]), [UP, UP]);
}

/// The seconds at which a pod that keeps giving `answer` is nudged about version 2.
fn nudged_at(answer: fn() -> Answer) -> Vec<u32> {
    let mut proxy = Proxy::adding_a_route(1);
    assert_eq!(proxy.pass(vec![answer()]), [Step::Nudge]);
    (1..600).filter(|_| !proxy.after(SECOND).pass(vec![answer()]).is_empty()).collect()
}

#[test]
fn a_pod_that_is_behind_is_nudged_until_the_kubelet_must_have_synced_and_a_silent_one_less() {
    assert_eq!(nudged_at(|| serving("1", &["old"], 1)), Vec::from_iter([1, 2].into_iter().chain((4..=100).step_by(4))));
    assert_eq!(nudged_at(|| SILENT), [1, 2, 4, 8, 16, 31]);
}

#[test]
fn a_version_is_neither_sent_nor_waited_for_once_a_newer_one_is_due() {
    let mut proxy = Proxy::adding_a_route(1);
    proxy.delivery.withdrawals += 1;
    assert_eq!(proxy.after(SECOND / 10).pass(vec![serving("1", &["old"], 1)]), []);
    assert!(!proxy.delivery.is_busy(proxy.now));
    assert_eq!(proxy.after(MAX_NUDGE_DELAY).pass(vec![serving("1", &["old"], 1)]), [Step::Nudge]);
}

#[test]
fn a_changed_route_waits_for_every_pod_that_may_have_the_old_one() {
    let why = |other: PodFacts, answer: Option<Answer>, wait| {
        let mut proxy = Proxy::settled(&[Phase::Ready]);
        proxy.pods.push(other);
        proxy.publish("2", &[route("guarded")], SessionPlace::Served);
        proxy.after(wait).pass([serving("2", &["guarded"], 1)].into_iter().chain(answer).collect());
        match proxy.delivery.state(&route("guarded")) {
            RouteState::OldRoute { why, .. } => why.replace("pod p1 on node n1 ", ""),
            state => format!("{}", state == UP),
        }
    };
    let starting = || PodFacts { is_running: false, ..facts(1, Phase::NotReady) };
    let old = |connections, more| Some(answer("1", &[&cluster("old", 1, connections), more]));
    let draining = answer("2", &[&cluster("guarded", 1, 0), &cluster("old", 1, 1)]);
    assert_eq!(why(starting(), None, SECOND), "is starting");
    assert_eq!(why(starting(), None, REMOUNT), "true");
    assert_eq!(why(PodFacts { node_state: NodeState::NotReady, ..starting() }, None, REMOUNT), "has not answered yet");
    assert_eq!(why(starting(), old(0, ""), REMOUNT), "has not closed it yet");
    assert_eq!(why(facts(1, Phase::Ready), Some(SILENT), 200 * SECOND), "does not answer on port 9901");
    assert_eq!(why(facts(1, Phase::Ready), Some(draining), SECOND), "has not closed it yet");
    assert_eq!(why(facts(1, Phase::Deleted), old(0, ""), SECOND), "has not closed it yet");
    assert_eq!(why(facts(1, Phase::Deleted), old(0, CLOSED), SECOND), "true");
}

#[test]
fn a_terminating_pod_is_stopped_only_for_a_connection_to_what_is_withdrawn() {
    for (connections, expected, objection) in
        [(0, vec![], ""), (1, vec![Step::Stop], "pod p0 on node n0 has not closed it yet")]
    {
        let mut proxy = Proxy::settled(&[Phase::Terminating]);
        assert_eq!(proxy.after(GRACE).pass(vec![answer("1", &[&cluster("old", 1, 9), &chain(9)])]), []);
        proxy.publish("2", &[route("old")], SessionPlace::Ended);
        let report = |more| vec![answer("1", &[&cluster("old", 1, 9), &chain(connections), more])];
        assert_eq!(proxy.pass(report("")), [Step::Close]);
        assert_eq!((proxy.pass(report(CLOSED)), proxy.objections().is_empty()), (Vec::new(), false));
        assert_eq!((proxy.after(GRACE).pass(report(CLOSED)), proxy.objections()), (expected, objection.into()));
        proxy.pass(vec![Answer::None(Silence::Refused)]);
        assert_eq!(proxy.objections(), "");
    }
}

#[test]
fn a_pod_that_was_cut_off_gets_little_time_to_load_and_is_restarted_once_it_has() {
    let mut proxy = Proxy::settled(&[Phase::Ready]);
    proxy.publish("2", &[route("old")], SessionPlace::Ended);
    proxy.pass(vec![SILENT]);
    proxy.after(30 * SECOND).pass(vec![SILENT]);
    assert_eq!(proxy.pass(vec![answer("1", &[&chain(1)])]), [Step::Nudge]);
    assert_eq!(proxy.after(5 * SECOND).pass(vec![answer("1", &[&chain(1)])]), [Step::Close]);
    assert_eq!(proxy.after(SECOND).pass(vec![answer("1", &[&chain(1), CLOSED])]), [Step::Stop]);
    proxy.pass(vec![Answer::None(Silence::Refused)]);
    assert_eq!(proxy.pass(vec![answer("1", &[&chain(0)])]), [Step::Close], "it has restarted with the old files");
    assert_ne!(proxy.objections(), "");
    assert_eq!((proxy.pass(vec![answer("2", &[CLOSED])]), proxy.objections()), (vec![Step::Stop], "".into()));
}

#[test]
fn a_pod_that_keeps_an_ended_session_in_a_refused_listener_is_restarted() {
    let mut proxy = Proxy::settled(&[Phase::Ready]);
    proxy.publish("2", &[route("old")], SessionPlace::Ended);
    let refusing = || vec![Answer::Report(Report::parse(&(versions("2", "1") + &chain(0))).unwrap())];
    assert_eq!([proxy.pass(refusing()), proxy.after(GRACE).pass(refusing())], [vec![], vec![Step::Stop]]);
}

#[test]
fn a_deleted_pod_counts_until_something_shows_that_it_has_stopped() {
    use {NodeState::*, Silence::*};
    for (node_state, silence, seconds, has_stopped) in [
        (Ready, Unreachable, 59, false),
        (Ready, Unreachable, 60, true),
        (NotReady, Unreachable, 9000, false),
        (Gone, Unreachable, 0, true),
        (Ready, Absent, 1, true),
        (Ready, Refused, 0, true),
        (Ready, Busy, 9000, false),
    ] {
        let mut proxy = Proxy::settled(&[Phase::Ready]);
        proxy.pods = vec![PodFacts { node_state, ..facts(0, Phase::Deleted) }];
        proxy.publish("2", &[route("old")], SessionPlace::Ended);
        proxy.pass(vec![Answer::None(silence)]);
        proxy.after(seconds * SECOND).pass(vec![Answer::None(silence)]);
        assert_eq!(proxy.objections().is_empty(), has_stopped, "{node_state:?} {silence:?} {seconds}");
    }
}

#[test]
fn a_deleted_pod_whose_node_comes_back_between_two_dials_still_counts() {
    let mut proxy = Proxy::settled(&[Phase::Deleted]);
    proxy.publish("2", &[route("old")], SessionPlace::Ended);
    proxy.pass(vec![SILENT]);
    proxy.pass(vec![Answer::None(Silence::Absent)]);
    assert_eq!(proxy.objections(), "pod p0 on node n0 does not answer on port 9901");
}

#[test]
fn a_change_that_is_undone_before_a_pod_loads_it_is_not_confirmed_by_the_old_report() {
    let mut proxy = Proxy::new(&[Phase::Ready]);
    let report = || vec![serving("1", &["guarded"], 1)];
    proxy.publish("1", &[route("guarded")], SessionPlace::LeftOut);
    proxy.pass(report());
    proxy.publish("2", &[route("old")], SessionPlace::Served);
    proxy.publish("3", &[route("old")], SessionPlace::Ended);
    proxy.publish("1", &[route("guarded")], SessionPlace::Ended);
    let is_confirmed = |proxy: &Proxy| [proxy.objections().is_empty(), proxy.delivery.state(&route("guarded")) == UP];
    assert_eq!((proxy.pass(report()), is_confirmed(&proxy)), (vec![Step::Nudge], [false; 2]));
    assert_eq!((proxy.after(REMOUNT).pass(report()), is_confirmed(&proxy)), (vec![], [true; 2]));
}

#[test]
fn the_statistics_of_a_cluster_that_went_long_ago_get_no_pod_closed() {
    let mut proxy = Proxy::settled(&[Phase::Ready]);
    let report = || vec![serving("2", &["old", "new"], 1)];
    proxy.publish("2", &[route("new")], SessionPlace::Served);
    proxy.pass(report());
    proxy.after(600 * SECOND).publish("3", &[route("new")], SessionPlace::Served);
    assert_eq!(proxy.pass(report()), [Step::Nudge]);
}

#[test]
fn a_tunnel_that_has_moved_is_objected_to_until_every_pod_has_dropped_it() {
    let mut proxy = Proxy::settled(&[Phase::Ready]);
    let why = |proxy: &Proxy| proxy.delivery.objection_to_move("old").map(|why| why.to_string());
    assert_eq!(why(&proxy).unwrap(), "its pods have not been asked yet");
    proxy.publish("2", &[], SessionPlace::Ended);
    proxy.pass(vec![SILENT]);
    assert_eq!(why(&proxy).unwrap(), "pod p0 on node n0 does not answer on port 9901");
    proxy.pass(vec![serving("2", &[], 1)]);
    assert_eq!(why(&proxy), None);
}
