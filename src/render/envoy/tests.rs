use std::sync::Arc;

use proptest::prelude::*;
use serde_json::json;

use super::*;
use crate::{
    model::{
        fault::Faults,
        policy::{Attempt, Policy},
        proxy::MAX_TUNNELS,
        session::{MAX_PER_PROXY, MAX_USERNAME_BYTES, Session, SessionId},
        tunnel::{Tunnel, transit_port::TransitPort},
    },
    testing::{PUBLIC_KEY, seeded, session_keys, value},
};

const POD: PodOptions = PodOptions { has_sidecar: false, ipv6: false, memory: Memory(None) };

fn filter(route: &Route) -> AddressFilter {
    let destination = &route.tunnel.destination;
    Policy::default()
        .address_filter(Attempt { namespace: "dev", destination, resolution: None, proxy_allows: None }, None)
}

/// The first requires Sessions.
fn routes(count: usize, name_length: usize, host_labels: usize) -> Vec<Route> {
    (0..count)
        .map(|index| {
            let name = format!("t{index:0width$}", width = name_length - 1);
            let host =
                format!("{name}{}.eu-central-1.rds.amazonaws.com", ".cluster-ro-c9akciq32xyz".repeat(host_labels));
            let tunnel = Tunnel::check(
                &name,
                &json!({"host": host, "port": 5432, "sessions": {"required": index == 0}}),
                &mut Faults::default(),
            )
            .unwrap();
            let route = Route::new(name.into(), TransitPort::new(10_000 + index as i64).unwrap(), tunnel.into());
            Route { resolved_host: Some(host.into()), ..route }
        })
        .collect()
}

/// With as many Sessions on the first route as a Proxy may have.
fn config_of(routes: &[Route], username: &str) -> Config {
    let spec = json!({"tunnel": routes[0].name, "publicKey": PUBLIC_KEY, "stamp": {"user": {"username": username}}});
    let session = Arc::new(Session::read("a", &spec).unwrap());
    let access = |index| Access {
        id: SessionId::of_uid(&format!("{index:032}")),
        name: format!("db-{index:08}").into(),
        session: session.clone(),
    };
    let accesses = Vec::from_iter((0..MAX_PER_PROXY).map(access));
    let config = Config::new(
        routes,
        &filter,
        Some(SessionConfig { keys: &session_keys(), control_name: "c", accesses: &Vec::from_iter(&accesses) }),
        POD,
    );
    assert!(config.bootstrap.len() + config.clusters.len() + config.listeners.len() < (1 << 20) - 4096);
    config
}

#[test]
fn a_full_proxy_fits_with_the_longest_names_and_rds_hosts() {
    assert_eq!(config_of(&routes(MAX_TUNNELS, 63, 1), "alice").routes, MAX_TUNNELS);
}

#[test]
fn routes_that_would_overflow_the_config_map_are_left_out() {
    let config = config_of(&routes(2 * MAX_TUNNELS, 63, 6), "alice");
    assert!((800..2 * MAX_TUNNELS).contains(&config.routes));
    let items = |file: &str| file.lines().filter(|line| line.starts_with('-')).count();
    assert_eq!(
        [items(&config.clusters), items(&config.listeners)],
        [config.routes + config.sessions, config.routes + config.sessions + 2]
    );
}

#[test]
fn sessions_take_only_the_room_that_the_tunnels_leave() {
    let longest = "x".repeat(MAX_USERNAME_BYTES);
    assert_eq!(config_of(&routes(700, 20, 1), &longest).sessions, MAX_PER_PROXY);
    let routes = routes(MAX_TUNNELS, 63, 1);
    let config = config_of(&routes, &longest);
    assert_eq!(config.routes, Config::new(&routes, &filter, None, POD).routes);
    assert!(config.sessions < MAX_PER_PROXY);
    assert_eq!(config.listeners.matches(&longest).count(), config.sessions);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 32, ..seeded() })]

    #[test]
    fn any_user_name_stays_one_text_and_the_chain_keeps_its_pin(username in "[\\PC\n\t\x00\x7f\u{85}\u{2028}\u{feff}%\"*&#]{0,30}") {
        let spec = json!({"tunnel": "t0", "publicKey": PUBLIC_KEY, "stamp": {"user": {"username": username}}});
        let access = Access { id: SessionId::of_uid("1"), name: "a".into(), session: Session::read("a", &spec).unwrap().into() };
        let sessions = SessionConfig { keys: &session_keys(), control_name: "c", accesses: &[&access] };
        let listeners = Config::new(&routes(2, 2, 1), &filter, Some(sessions), POD).listeners;
        let listeners = &value(&listeners)["resources"];
        let chain = &listeners[2]["filter_chains"][1];
        prop_assert_eq!(&listeners[3]["filter_chains"][0]["metadata"]["filter_metadata"]["tollgate"]["user"], &json!(username));
        let tls = &chain["transport_socket"]["typed_config"]["common_tls_context"];
        prop_assert_eq!(&tls["validation_context"]["verify_certificate_spki"], &json!([access.session.request.pin.as_str()]));
    }
}
