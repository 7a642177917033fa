//! Envoy's configuration: a fixed bootstrap, and files of listeners and clusters that it reloads.

mod bootstrap;
mod compact;
mod memory;
mod route;

use serde_json::{Value, json};

pub use self::memory::Memory;
use crate::model::{names::hex_digest, tunnel::Route};

pub const DIRECTORY: &str = "/etc/envoy";
// ktunnels' pods read bootstrap.json, cds.json and lds.json from the same ConfigMap during a takeover.
pub const BOOTSTRAP_FILE: &str = "envoy.json";
pub const CLUSTERS_FILE: &str = "clusters.yaml";
pub const LISTENERS_FILE: &str = "listeners.yaml";

/// A ConfigMap holds 1 MiB. The rest is left for the bootstrap and the files' headers.
const MAX_ROUTE_BYTES: usize = (1 << 20) - (16 << 10);

/// What the configuration depends on, apart from the routes.
#[derive(Clone, Copy, Debug)]
pub struct Pod {
    pub ipv6: bool,
    pub memory: Memory,
}

pub struct Config {
    pub bootstrap: String,
    pub clusters: String,
    pub listeners: String,
    /// What Envoy reports once it has loaded both files.
    pub version: String,
    /// How many of the routes fitted. The rest are left out.
    pub routes: usize,
}

impl Config {
    pub fn new(routes: &[Route], pod: Pod) -> Self {
        let mut clusters = compact::List::new(&route::SHARED_CLUSTER_FIELDS);
        let mut listeners = compact::List::new(&route::SHARED_LISTENER_FIELDS);
        let mut cluster_lines = String::new();
        let mut listener_lines = String::new();
        let mut fitted = 0;
        for route in routes {
            let name = route.cluster();
            let cluster = clusters.item(&route::cluster(route, &name, pod));
            let listener = listeners.item(&route::listener(route, &name, pod));
            if cluster_lines.len() + listener_lines.len() + cluster.len() + listener.len() > MAX_ROUTE_BYTES {
                break;
            }
            cluster_lines += &cluster;
            listener_lines += &listener;
            fitted += 1;
        }
        let version = hex_digest(hex_digest(&cluster_lines) + &hex_digest(&listener_lines));
        let file = |lines: &str| {
            format!("version_info: \"v{version}\"\nresources:{}\n{lines}", if lines.is_empty() { " []" } else { "" })
        };
        Self {
            bootstrap: bootstrap(pod),
            clusters: file(&cluster_lines),
            listeners: file(&listener_lines),
            version: format!("v{version}"),
            routes: fitted,
        }
    }
}

/// The listeners' file and the clusters' file of a Proxy without Tunnels.
pub fn empty_files() -> Value {
    let empty = Config::new(&[], Pod { ipv6: false, memory: Memory(None) });
    json!({LISTENERS_FILE: empty.listeners, CLUSTERS_FILE: empty.clusters})
}

pub fn bootstrap(pod: Pod) -> String {
    format!("{:#}\n", bootstrap::bootstrap(pod))
}

fn listen_address(port: u16, ipv6: bool) -> Value {
    // A node with IPv6 switched off cannot bind `::`, so it is used only where it is needed.
    json!({"socket_address": match ipv6 {
        true => json!({"address": "::", "port_value": port, "ipv4_compat": true}),
        false => json!({"address": "0.0.0.0", "port_value": port}),
    }})
}

#[cfg(test)]
mod tests;
