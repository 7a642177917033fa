//! Who can open a connection to a Tunnel's port in its Proxy's pods.

use ipnet::IpNet;

use super::load_balancer::LoadBalancer;
use crate::model::proxy::Proxy;

#[derive(Clone, Debug, PartialEq)]
pub enum Clients {
    /// Envoy listens on loopback, where a port-forward arrives and nothing else can.
    PortForwards,
    /// Port-forwards, and clients with these addresses. No range overlaps another.
    Ranges(Vec<IpNet>),
    /// Whoever the network lets through.
    Any,
}

impl Clients {
    /// `expose` is given only if the settings allow it. A Proxy with `allowFrom` is not opened to everyone
    /// before its NetworkPolicy exists.
    pub fn of(expose: Option<&LoadBalancer>, proxy: Option<&Proxy>, has_network_policy: bool) -> Self {
        let allow_from = proxy.and_then(|proxy| proxy.allow_from.as_ref());
        match (expose, allow_from) {
            (Some(LoadBalancer { source_ranges, .. }), _) if !source_ranges.is_empty() => {
                Self::Ranges(IpNet::aggregate(&source_ranges.iter().map(|range| range.0).collect()))
            }
            (_, Some(_)) if !has_network_policy => Self::PortForwards,
            (Some(_), _) => Self::Any,
            (None, Some(peers)) if !peers.is_empty() => Self::Any,
            (None, _) => Self::PortForwards,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        model::{fault::Faults, tunnel::Tunnel},
        testing::value,
    };

    #[test]
    fn only_a_field_opens_a_tunnel() {
        let peers = "[{podSelector: {}}]";
        let ranges = "{sourceRanges: [10.0.0.0/8, 10.1.0.0/16, 10.0.0.0/8]}";
        let listed = || Clients::Ranges(vec!["10.0.0.0/8".parse().unwrap()]);
        for (expose, allow_from, has_network_policy, expected) in [
            ("null", "null", true, Clients::PortForwards),
            ("null", "[]", true, Clients::PortForwards),
            ("null", peers, true, Clients::Any),
            ("null", peers, false, Clients::PortForwards),
            ("null", "[{podSelector: {misspelt: a}}]", true, Clients::PortForwards),
            ("{}", "null", false, Clients::Any),
            ("{}", peers, false, Clients::PortForwards),
            (ranges, "null", false, listed()),
            (ranges, peers, true, listed()),
        ] {
            let faults = &mut Faults::default();
            let tunnel =
                Tunnel::check("a", &value(&format!("{{host: a, port: 1, expose: {expose}}}")), faults).unwrap();
            let proxy = Proxy::check("a", &value(&format!("allowFrom: {allow_from}")), faults);
            let clients = Clients::of(tunnel.expose.as_deref(), Some(&proxy), has_network_policy);
            assert_eq!(clients, expected, "{expose} {allow_from} {has_network_policy}");
        }
    }
}
