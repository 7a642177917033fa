//! How Envoy looks up a Tunnel's host.

use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::model::tunnel::Route;

/// With the refresh and its jitter, no answer is used for more than 30 s. The leader may never have seen that answer.
const MAX_TTL_SECONDS: u32 = 23;

/// Each cluster asks every 4 to 6 s, and the resolver, which they share, answers from its cache for the TTL.
/// `respect_dns_ttl` would follow the TTL too, but it has no ceiling and shares nothing.
static CACHED: LazyLock<Value> = LazyLock::new(|| {
    json!({
        "name": "envoy.cluster.dns",
        "typed_config": {
            "@type": "type.googleapis.com/envoy.extensions.clusters.dns.v3.DnsCluster",
            "all_addresses_in_single_endpoint": true,
            "dns_lookup_family": "ALL",
            "dns_refresh_rate": "4s",
            "dns_jitter": "2s",
            "typed_dns_resolver_config": {
                "name": "c-ares",
                "typed_config": {
                    "@type": "type.googleapis.com/envoy.extensions.network.dns_resolver.cares.v3.CaresDnsResolverConfig",
                    "qcache_max_ttl": MAX_TTL_SECONDS,
                },
            },
        },
    })
});

/// The final dot keeps a name off the search path.
pub fn address(route: &Route) -> String {
    route.resolved_host.as_ref().map_or_else(|| route.tunnel.destination.host.to_string(), |name| format!("{name}."))
}

/// Makes a cluster a logical one, which follows the newest answer, keeps the last one through an outage, and cuts no connection.
pub fn follow(cluster: &mut Value, envoy_is_current: bool) {
    if envoy_is_current {
        cluster["cluster_type"] = CACHED.clone();
    } else {
        cluster["type"] = "LOGICAL_DNS".into();
        cluster["dns_lookup_family"] = "ALL".into();
    }
    // A name that never answers must not hold up the other Tunnels.
    cluster["wait_for_warm_on_init"] = false.into();
}
