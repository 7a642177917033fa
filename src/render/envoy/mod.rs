//! Envoy's configuration: a fixed bootstrap, and files of listeners and clusters that it reloads.

mod admin;
mod bootstrap;
mod compact;
mod dns;
mod memory;
mod route;
mod session;
mod tls;

use serde_json::{Value, json};

pub use self::memory::Memory;
use crate::model::{
    address_filter::AddressFilter, names::hex_digest, session::Access, session_keys::SessionKeys, tunnel::Route,
};

pub const DIRECTORY: &str = "/etc/envoy";
// ktunnels' pods read bootstrap.json, cds.json and lds.json from the same ConfigMap during a takeover.
pub const BOOTSTRAP_FILE: &str = "envoy.json";
pub const CLUSTERS_FILE: &str = "clusters.yaml";
pub const LISTENERS_FILE: &str = "listeners.yaml";
pub const IDENTITY_FILE: &str = "identity.yaml";
/// In the listeners' file, those that require Sessions follow this line.
const SESSIONS_HEADING: &str = "# Tunnels that require Sessions\n";

/// A ConfigMap holds 1 MiB. The rest is left for the bootstrap, the control listener, Envoy's key and the headers.
const MAX_ROUTE_BYTES: usize = (1 << 20) - (16 << 10);

/// What the configuration depends on, apart from the routes.
#[derive(Clone, Copy, Debug)]
pub struct Pod {
    pub ipv6: bool,
    pub memory: Memory,
}

#[derive(Clone, Copy)]
pub struct Sessions<'a> {
    pub keys: &'a SessionKeys,
    pub control_name: &'a str,
    /// The oldest first.
    pub accesses: &'a [&'a Access],
}

/// Gives what a route's name may resolve to. A filter can be long, so only one is kept at a time.
pub type Filter<'a> = &'a dyn Fn(&Route) -> AddressFilter;

pub struct Config {
    pub bootstrap: String,
    pub clusters: String,
    pub listeners: String,
    pub identity: Option<String>,
    /// What Envoy reports once it has loaded the clusters and the listeners.
    pub version: String,
    /// How many of the routes fitted. The rest are left out.
    pub routes: usize,
    /// How many of the Sessions fitted in the room that the routes left.
    pub sessions: usize,
}

impl Config {
    /// Without `sessions`, the Tunnels that require them admit nobody.
    pub fn new(routes: &[Route], filter: Filter<'_>, sessions: Option<Sessions<'_>>, pod: Pod) -> Self {
        let Lines { clusters, open_listeners, routes } = Lines::of_routes(routes, filter, pod);
        let room = MAX_ROUTE_BYTES - clusters.len() - open_listeners.len();
        let (session_listeners, fitted) =
            fit_sessions(routes, sessions.map_or(&[], |sessions| sessions.accesses), room, pod);

        let keys = sessions.map(|sessions| sessions.keys);
        let control = sessions.map(|Sessions { keys, control_name, .. }| {
            compact::List::new(&[]).item(&admin::control_listener(pod.ipv6, control_name, &keys.control_pin))
        });
        let heading = if session_listeners.is_empty() { "" } else { SESSIONS_HEADING };
        let listeners = control.unwrap_or_default() + &open_listeners + heading + &session_listeners;
        let version = hex_digest(hex_digest(&clusters) + &hex_digest(&listeners));
        let file = |lines: &str| {
            format!("version_info: \"v{version}\"\nresources:{}\n{lines}", if lines.is_empty() { " []" } else { "" })
        };
        Self {
            bootstrap: bootstrap(pod),
            clusters: file(&clusters),
            listeners: file(&listeners),
            identity: keys.map(|keys| tls::identity_file(&keys.envoy)),
            version: format!("v{version}"),
            routes: routes.len(),
            sessions: fitted,
        }
    }
}

/// The routes that fit, before any Session is added.
struct Lines<'a> {
    routes: &'a [Route],
    clusters: String,
    open_listeners: String,
}

impl<'a> Lines<'a> {
    fn of_routes(routes: &'a [Route], filter: Filter<'_>, pod: Pod) -> Self {
        let mut clusters = compact::List::new(&route::SHARED_CLUSTER_FIELDS);
        let mut open_listeners = compact::List::new(&route::SHARED_LISTENER_FIELDS);
        let mut session_listeners = compact::List::new(&session::SHARED_FIELDS);
        let mut lines = Self { routes, clusters: String::new(), open_listeners: String::new() };
        let mut bytes = 0;
        for (index, route) in routes.iter().enumerate() {
            let name = route.cluster();
            let cluster = clusters.item(&route::cluster(route, &name, &filter(route), pod));
            let listener = match route.tunnel.sessions {
                None => open_listeners.item(&route::open_listener(route, &name, pod)),
                Some(_) => session_listeners.item(&session::listener(route, &name, &[], pod)),
            };
            bytes += cluster.len() + listener.len();
            if bytes > MAX_ROUTE_BYTES {
                return Self { routes: &routes[..index], ..lines };
            }
            lines.clusters += &cluster;
            lines.open_listeners.extend(route.tunnel.sessions.is_none().then_some(listener));
        }
        lines
    }
}

/// The listeners that require Sessions, and how many of `accesses` they have room for.
fn fit_sessions(routes: &[Route], accesses: &[&Access], room: usize, pod: Pod) -> (String, usize) {
    let lines_with = |count: usize| -> String {
        let mut list = compact::List::new(&session::SHARED_FIELDS);
        let routes = routes.iter().filter(|route| route.tunnel.sessions.is_some());
        routes.map(|route| list.item(&session::listener(route, &route.cluster(), &accesses[..count], pod))).collect()
    };
    let all = lines_with(accesses.len());
    if all.len() <= room {
        return (all, accesses.len());
    }
    let count = Vec::from_iter(1..accesses.len()).partition_point(|count| lines_with(*count).len() <= room);
    (lines_with(count), count)
}

/// A listeners' file without those that require Sessions, if it has any. No other listener uses their anchors.
pub fn without_sessions(listeners: &str) -> Option<String> {
    listeners.split_once(&format!("\n{SESSIONS_HEADING}")).map(|(others, _)| format!("{others}\n"))
}

/// The listeners' file and the clusters' file of a Proxy without Tunnels.
pub fn empty_files() -> Value {
    let empty = Config::new(&[], &|_| AddressFilter::Deny(Vec::new()), None, Pod { ipv6: false, memory: Memory(None) });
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
