use serde_json::json;

use super::*;
use crate::model::{fault::Faults, proxy::MAX_TUNNELS, transit_port::TransitPort, tunnel::Tunnel};

fn config_of(count: usize, name_length: usize, host_labels: usize) -> Config {
    let routes: Vec<_> = (0..count)
        .map(|index| {
            let name = format!("t{index:0width$}", width = name_length - 1);
            let host =
                format!("{name}{}.eu-central-1.rds.amazonaws.com", ".cluster-ro-c9akciq32xyz".repeat(host_labels));
            let tunnel = Tunnel::check(&name, &json!({"host": host, "port": 5432}), &mut Faults::default()).unwrap();
            Route { name: name.into(), port: TransitPort::new(10_000 + index as i64).unwrap(), tunnel: tunnel.into() }
        })
        .collect();
    Config::new(&routes, Pod { ipv6: false, memory: Memory(None) })
}

#[test]
fn a_full_proxy_fits_with_the_longest_names_and_rds_hosts() {
    assert_eq!(config_of(MAX_TUNNELS, 63, 1).routes, MAX_TUNNELS);
}

#[test]
fn routes_that_would_overflow_the_config_map_are_left_out() {
    let config = config_of(2 * MAX_TUNNELS, 63, 6);
    assert!((800..2 * MAX_TUNNELS).contains(&config.routes));
    assert!(config.bootstrap.len() + config.clusters.len() + config.listeners.len() < 1 << 20);
    assert_eq!([config.clusters.lines().count(), config.listeners.lines().count()], [config.routes + 2; 2]);
}
