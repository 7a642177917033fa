//! How Envoy looks up a Tunnel's host, and keeps denied addresses out of the answer.
//!
//! Only the DNS cache of a dynamic forward proxy can filter answers. Each Tunnel has a cache with its one name,
//! and its listener asks for that name.

use ipnet::IpNet;
use serde_json::{Value, json};

use super::route::format_string;
use crate::model::{names::hex_digest, policy::address_filter::AddressFilter, tunnel::Route};

/// A name that is dropped for disuse is never looked up again.
const TEN_YEARS: &str = "315360000s";
/// Answers that do not fit in a socket's buffer are lost, as when a new pod asks for all of its names at once.
const QUERIES_PER_SOCKET: u32 = 100;
/// How long the resolver, which the caches share, may answer one of them from another's lookup.
const SHARED_ANSWER_SECONDS: u32 = 30;

/// Makes a cluster follow the newest answer that passes `filter`. It keeps the last one otherwise, as through an outage.
pub fn follow(cluster: &mut Value, name: &str, port: u16, filter: &AddressFilter) {
    let mut cache = json!({
        // The final dot keeps a name off the search path.
        "preresolve_hostnames": [{"address": format!("{name}."), "port_value": port}],
        "resolved_address_filter": match filter {
            AddressFilter::Deny(ranges) if ranges.is_empty() => Value::Null,
            AddressFilter::Deny(ranges) => json!({"ranges": cidr_ranges(ranges)}),
            AddressFilter::Allow(ranges) => json!({"ranges": cidr_ranges(ranges), "invert_match": true}),
        },
        "dns_lookup_family": "ALL",
        // After a failure. An answer lasts for its TTL, and at least 5 s.
        "dns_refresh_rate": "1s",
        "host_ttl": TEN_YEARS,
        "typed_dns_resolver_config": {
            "name": "c-ares",
            "typed_config": {
                "@type": "type.googleapis.com/envoy.extensions.network.dns_resolver.cares.v3.CaresDnsResolverConfig",
                "qcache_max_ttl": SHARED_ANSWER_SECONDS,
                "udp_max_queries": QUERIES_PER_SOCKET,
            },
        },
    });
    // Envoy refuses other settings under a name that it has seen.
    cache["name"] = hex_digest(cache.to_string()).into();
    cluster["lb_policy"] = "CLUSTER_PROVIDED".into();
    cluster["cluster_type"] = json!({
        "name": "dns",
        "typed_config": {
            "@type": "type.googleapis.com/envoy.extensions.clusters.dynamic_forward_proxy.v3.ClusterConfig",
            "dns_cache_config": cache,
        },
    });
}

/// The filter state by which a connection finds its address in the cache.
pub fn chosen_host(route: &Route) -> Option<Value> {
    let host = format!("{}.:{}", route.resolved_host.as_ref()?, route.tunnel.destination.port);
    Some(json!({"object_key": "envoy.upstream.dynamic_host", "format_string": format_string(&host)}))
}

pub fn cidr_ranges(ranges: &[IpNet]) -> Vec<Value> {
    ranges.iter().map(|range| json!({"address_prefix": range.addr(), "prefix_len": range.prefix_len()})).collect()
}
