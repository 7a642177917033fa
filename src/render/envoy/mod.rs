//! Envoy's configuration: a fixed bootstrap, and files of listeners and clusters that it reloads.

mod admin;
mod bootstrap;
mod compact;
mod dns;
mod expiry;
mod memory;
mod route;
mod session;
mod sign_in;
mod tls;

use serde_json::{Value, json};

pub use self::memory::Memory;
use crate::model::{
    names::hex_digest,
    policy::address_filter::AddressFilter,
    session::{Access, keys::SessionKeys},
    tunnel::Route,
};

pub const DIRECTORY: &str = "/etc/envoy";
// ktunnels' pods read bootstrap.json, cds.json and lds.json from the same ConfigMap during a takeover.
pub const BOOTSTRAP_FILE: &str = "envoy.json";
pub const CLUSTERS_FILE: &str = "clusters.yaml";
pub const LISTENERS_FILE: &str = "listeners.yaml";
pub const IDENTITY_FILE: &str = "identity.yaml";
/// On the admin port. It succeeds once Envoy takes connections.
pub const SERVING_PATH: &str = "/serving";

/// A ConfigMap holds 1 MiB. The rest is left for the bootstrap, Envoy's own listeners and key and the headers.
const MAX_ROUTE_BYTES: usize = (1 << 20) - (16 << 10);

/// What the configuration depends on, apart from the routes.
#[derive(Clone, Copy, Debug)]
pub struct PodOptions {
    pub ipv6: bool,
    pub memory: Memory,
    pub has_sidecar: bool,
}

#[derive(Clone, Copy)]
pub struct SessionConfig<'a> {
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
    /// For the sidecar.
    pub sign_in: Option<String>,
    /// What Envoy reports once it has loaded the clusters and the listeners.
    pub version: String,
    /// How many of the routes fitted. The rest are left out.
    pub routes: usize,
    /// How many of the Sessions fitted in the room that the routes left.
    pub sessions: usize,
}

impl Config {
    /// Without `sessions`, the Tunnels that require them admit nobody.
    pub fn new(routes: &[Route], filter: Filter<'_>, sessions: Option<SessionConfig<'_>>, pod: PodOptions) -> Self {
        let Lines { mut clusters, open_listeners, mut sign_in, routes } = Lines::of_routes(routes, filter, pod);
        let room = MAX_ROUTE_BYTES - clusters.len() - open_listeners.len() - sign_in.len();
        let ([session_listeners, session_clusters, session_sign_in], fitted) =
            fit_sessions(routes, sessions.map_or(&[], |sessions| sessions.accesses), room, pod);
        clusters += &session_clusters;
        sign_in += &session_sign_in;

        let keys = sessions.map(|sessions| sessions.keys);
        let control = sessions.map(|SessionConfig { keys, control_name, .. }| {
            compact::List::new(&[]).item(&admin::control_listener(pod.ipv6, control_name, &keys.control_pin))
        });
        let clock = (!session_listeners.is_empty()).then(|| compact::List::new(&[]).item(&expiry::clock_listener()));
        let listeners = control.unwrap_or_default() + &open_listeners + &session_listeners + &clock.unwrap_or_default();
        let sign_in = Some(sign_in).filter(|lines| !lines.is_empty());
        let version =
            hex_digest(String::from_iter([&clusters, &listeners].into_iter().chain(&sign_in).map(hex_digest)));
        let file = |lines: &str| {
            format!("version_info: \"v{version}\"\nresources:{}\n{lines}", if lines.is_empty() { " []" } else { "" })
        };
        Self {
            bootstrap: bootstrap(pod),
            clusters: file(&clusters),
            listeners: file(&listeners),
            identity: keys.map(|keys| tls::identity_file(&keys.envoy)),
            sign_in,
            version: format!("v{version}"),
            routes: routes.len(),
            sessions: fitted,
        }
    }

    /// The files of a Proxy without Tunnels.
    pub fn empty() -> Self {
        Self::new(
            &[],
            &|_| AddressFilter::Deny(Vec::new()),
            None,
            PodOptions { ipv6: false, memory: Memory(None), has_sidecar: false },
        )
    }
}

/// The routes that fit, before any Session is added.
struct Lines<'a> {
    routes: &'a [Route],
    clusters: String,
    open_listeners: String,
    sign_in: String,
}

impl<'a> Lines<'a> {
    fn of_routes(routes: &'a [Route], filter: Filter<'_>, pod: PodOptions) -> Self {
        let mut clusters = compact::List::new(&route::SHARED_CLUSTER_FIELDS);
        let mut open_listeners = compact::List::new(&route::SHARED_LISTENER_FIELDS);
        let mut session_listeners = compact::List::new(&session::SHARED_FIELDS);
        let mut lines = Self { routes, clusters: String::new(), open_listeners: String::new(), sign_in: String::new() };
        let mut bytes = 0;
        for (index, route) in routes.iter().enumerate() {
            let name = route.cluster();
            let filter = filter(route);
            let cluster = clusters.item(&route::cluster(route, &name, &filter, pod));
            let sign_in = sign_in::tunnel_line(route, &filter);
            let listener = match route.tunnel.sessions {
                None => open_listeners.item(&route::open_listener(route, &name, pod)),
                Some(_) => session_listeners.item(&session::listener(route, &[], pod)),
            };
            bytes += cluster.len() + listener.len() + sign_in.len();
            if bytes > MAX_ROUTE_BYTES {
                return Self { routes: &routes[..index], ..lines };
            }
            lines.clusters += &cluster;
            lines.sign_in += &sign_in;
            lines.open_listeners.extend(route.tunnel.sessions.is_none().then_some(listener));
        }
        lines
    }
}

/// The listeners, the clusters and the sidecar's lines for Sessions, and how many of `accesses` they have room for.
fn fit_sessions(routes: &[Route], accesses: &[&Access], room: usize, pod: PodOptions) -> ([String; 3], usize) {
    let lines_with = |count: usize| {
        let mut listeners = compact::List::new(&session::SHARED_FIELDS);
        let mut clusters = compact::List::new(&expiry::SHARED_CLUSTER_FIELDS);
        let mut lines = <[String; 3]>::default();
        let guarded = || routes.iter().filter(|route| route.tunnel.sessions.is_some());
        lines[0].extend(guarded().map(|route| listeners.item(&session::listener(route, &accesses[..count], pod))));
        for access in &accesses[..count] {
            let Some(route) = guarded().find(|route| *route.name == access.session.request.tunnel) else { continue };
            lines[1] += &clusters.item(&expiry::cluster(route, access, pod));
            match route.tunnel.postgres {
                None => lines[0] += &listeners.item(&expiry::listener(route, access, pod)),
                Some(_) => lines[2] += &sign_in::session_line(access),
            }
        }
        lines
    };
    let fits = |lines: &[String; 3]| lines.iter().map(String::len).sum::<usize>() <= room;
    let all = lines_with(accesses.len());
    if fits(&all) {
        return (all, accesses.len());
    }
    let count = Vec::from_iter(1..accesses.len()).partition_point(|count| fits(&lines_with(*count)));
    (lines_with(count), count)
}

pub fn bootstrap(pod: PodOptions) -> String {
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
