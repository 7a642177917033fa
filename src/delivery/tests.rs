use serde_json::json;

use super::*;
use crate::model::{fault::Faults, transit_port::TransitPort, tunnel::Tunnel};

const SECOND: Duration = Duration::from_secs(1);
const UP: RouteState = RouteState::Loaded(Upstream { resolved: true, healthy: true });

fn route(name: &str) -> Route {
    let tunnel = Tunnel::check(name, &json!({"host": name, "port": 1}), &mut Faults::default()).unwrap();
    Route::new(name.into(), TransitPort::new(if name == "old" { 10_000 } else { 10_001 }).unwrap(), tunnel.into())
}

fn parse(stats: &str) -> Stats {
    Stats::parse(stats, &["old", "new"].map(|name| route(name).cluster()).into())
}

fn serving(version: &str, names: &[&str], hosts: u8) -> Answer {
    let mut stats =
        format!("cluster_manager.cds.version_text: \"{version}\"\nlistener_manager.lds.version_text: \"{version}\"\n");
    for cluster in names.iter().map(|name| route(name).cluster()) {
        stats +=
            &format!("cluster.{cluster}.membership_healthy: {hosts}\ncluster.{cluster}.membership_total: {hosts}\n");
    }
    Answer::Report(parse(&stats).into_report().unwrap())
}

fn observe<const N: usize>(delivery: &mut Delivery, answers: [Answer; N], now: Instant) -> [RouteState; 2] {
    let answers = answers.into_iter().enumerate().map(|(index, answer)| (format!("pod{index}"), answer));
    delivery.observe(PodAnswers::Asked(answers.collect()), 100 * SECOND, now);
    ["old", "new"].map(|name| delivery.state(&route(name)))
}

/// A pod serves `old`, and version 2 has just added `new`.
fn adding_a_route() -> (Delivery, Instant) {
    let mut delivery = Delivery::default();
    let now = Instant::now();
    delivery.publish("1", &[route("old")], 1, now);
    observe(&mut delivery, [serving("1", &["old"], 1)], now);
    delivery.publish("2", &[route("old"), route("new")], 2, now);
    (delivery, now)
}

#[test]
fn a_route_is_loaded_once_every_pod_has_it_and_its_neighbour_never_wavers() {
    let (mut delivery, now) = adding_a_route();
    let ahead = || serving("2", &["old", "new"], 1);
    assert_eq!(observe(&mut delivery, [ahead(), serving("1", &["old"], 1)], now), [UP, RouteState::NotLoaded]);
    assert_eq!(observe(&mut delivery, [ahead(), Answer::Loading], now), [UP, RouteState::NotLoaded]);
    assert!(delivery.is_busy(now + SECOND / 2));
    assert_eq!(observe(&mut delivery, [ahead(), ahead()], now), [UP, UP]);
    assert!(!delivery.is_busy(now + SECOND / 2));
}

#[test]
fn the_statistics_of_a_draining_cluster_confirm_nothing() {
    let (mut delivery, now) = adding_a_route();
    assert_eq!(observe(&mut delivery, [serving("1", &["old", "new"], 1)], now), [UP, RouteState::NotLoaded]);
}

#[test]
fn listeners_that_stay_behind_their_clusters_were_refused_and_only_their_routes_say_so() {
    let stats = |version: &str| {
        let clusters = ["old", "new", "unknown"].map(|name| {
            format!("cluster.{0}.membership_healthy: 1\ncluster.{0}.membership_total: 1\n", route(name).cluster())
        });
        let versions =
            format!("cluster_manager.cds.version_text: \"{version}\"\nlistener_manager.lds.version_text: \"0\"\n");
        parse(&(versions + &clusters.concat() + "listener.[__]_10000.downstream_cx_total: 0\n"))
    };
    assert_eq!(stats("2").into_report_after(&stats("1")), None);
    let report = stats("2").into_report_after(&stats("2")).unwrap();
    assert_eq!(report.clusters.len(), 2);
    let (mut delivery, now) = adding_a_route();
    assert_eq!(observe(&mut delivery, [Answer::Report(report)], now), [UP, RouteState::Refused]);
    assert_eq!((delivery.take_nudges(now), delivery.next_poll(now)), (Vec::new(), AT_REST));
}

#[test]
fn a_route_waits_briefly_for_its_first_dns_answer() {
    let (mut delivery, now) = adding_a_route();
    let unresolved = || [serving("2", &["old", "new"], 0)];
    assert_eq!(observe(&mut delivery, unresolved(), now)[1], RouteState::NotLoaded);
    assert_eq!(
        observe(&mut delivery, unresolved(), now + RESOLUTION_GRACE)[1],
        RouteState::Loaded(Upstream::default())
    );
}

#[test]
fn a_route_that_dials_another_name_gets_time_for_its_answer_too() {
    let (mut delivery, start) = adding_a_route();
    observe(&mut delivery, [serving("2", &["old", "new"], 1)], start);
    let now = start + 60 * SECOND;
    delivery.publish("3", &[route("old"), Route { resolved_host: Some("new.a".into()), ..route("new") }], 2, now);
    assert_eq!(observe(&mut delivery, [serving("2", &["old", "new"], 1)], now)[1], UP);
    let unresolved = || [serving("3", &["old", "new"], 0)];
    assert_eq!(observe(&mut delivery, unresolved(), now)[1], RouteState::Unknown);
    assert_eq!(
        observe(&mut delivery, unresolved(), now + RESOLUTION_GRACE)[1],
        RouteState::Loaded(Upstream::default())
    );
}

#[test]
fn an_unreachable_pod_is_trusted_once_the_kubelet_must_have_synced() {
    let (mut delivery, now) = adding_a_route();
    assert_eq!(observe(&mut delivery, [Answer::Unreachable], now + 99 * SECOND), [UP, RouteState::Unreachable]);
    assert_eq!(observe(&mut delivery, [Answer::Unreachable], now + 100 * SECOND), [UP, RouteState::Unconfirmed]);
}

#[test]
fn a_pod_that_is_first_met_between_two_versions_unreadies_nothing_unless_it_stays_there() {
    let (mut delivery, now) = adding_a_route();
    let ahead = || serving("2", &["old", "new"], 1);
    assert_eq!(observe(&mut delivery, [ahead(), Answer::Loading], now), [RouteState::Unknown, RouteState::Unknown]);
    assert_eq!(
        observe(&mut delivery, [ahead(), Answer::Loading], now + FIRST_REPORT),
        [RouteState::NotLoaded, RouteState::NotLoaded]
    );
    assert_eq!(observe(&mut delivery, [ahead(), ahead()], now), [UP, UP]);
}

/// The seconds at which a pod that gives `answer` is nudged about version 2.
fn nudged_at(answer: Answer) -> Vec<u32> {
    let (mut delivery, now) = adding_a_route();
    observe(&mut delivery, [answer], now);
    assert_eq!(delivery.take_nudges(now), [("pod0".into(), "2/1".into())]);
    (0..600).filter(|second| !delivery.take_nudges(now + *second * SECOND).is_empty()).collect()
}

#[test]
fn a_pod_that_is_behind_is_nudged_until_the_kubelet_must_have_synced() {
    let expected: Vec<_> = [1, 2].into_iter().chain((4..=100).step_by(4)).collect();
    assert_eq!(nudged_at(serving("1", &["old"], 1)), expected);
}

#[test]
fn an_unreachable_pod_is_nudged_at_once_then_less_often_then_never() {
    assert_eq!(nudged_at(Answer::Unreachable), [1, 2, 4, 8, 16, 31]);
}
