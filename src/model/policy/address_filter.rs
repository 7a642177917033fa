//! The addresses that a name may lead to, in the form that Envoy can apply to each DNS answer.

use std::net::{IpAddr, Ipv6Addr};

use ipnet::{IpNet, Ipv6Net};
use serde::{Deserialize, Serialize};

/// IPv4-compatible and IPv4-mapped addresses, and 6to4. No database is named by one, so they are denied whole.
const IPV4_IN_IPV6: [Ipv6Net; 2] = [
    Ipv6Net::new_assert(Ipv6Addr::UNSPECIFIED, 80),
    Ipv6Net::new_assert(Ipv6Addr::new(0x2002, 0, 0, 0, 0, 0, 0, 0), 16),
];
/// With DNS64, every IPv4 host is named by an address under this prefix of 96 bits.
const NAT64: Ipv6Addr = Ipv6Addr::new(0x64, 0xff9b, 0, 0, 0, 0, 0, 0);

#[derive(Debug, PartialEq, Deserialize, Serialize)]
pub enum AddressFilter {
    Deny(Vec<IpNet>),
    /// It is never empty, which Envoy could take for no filter.
    Allow(Vec<IpNet>),
}

impl AddressFilter {
    /// Passes an address that is in every one of `allow_lists`, and is not `denied`.
    pub fn new(allow_lists: impl Iterator<Item = Vec<IpNet>>, denied: Vec<IpNet>) -> Self {
        let mut denied = with_nat64(denied);
        if !denied.is_empty() {
            denied.extend(IPV4_IN_IPV6.map(IpNet::V6));
        }
        let denied = IpNet::aggregate(&denied);
        let Some(allowed) = allow_lists.map(with_nat64).reduce(intersection) else { return Self::Deny(denied) };
        let allowed = Vec::from_iter(allowed.into_iter().flat_map(|range| without(range, &denied)));
        match allowed.is_empty() {
            true => Self::Deny(vec![IpNet::V4(Default::default()), IpNet::V6(Default::default())]),
            false => Self::Allow(allowed),
        }
    }

    #[cfg_attr(not(unix), allow(dead_code))]
    pub fn passes(&self, address: IpAddr) -> bool {
        let (Self::Deny(ranges) | Self::Allow(ranges)) = self;
        ranges.iter().any(|range| range.contains(&address)) == matches!(self, Self::Allow(_))
    }
}

fn with_nat64(ranges: Vec<IpNet>) -> Vec<IpNet> {
    let translated = ranges.iter().filter_map(|range| match range {
        IpNet::V4(range) => Ipv6Net::new(NAT64 | range.addr().to_ipv6_compatible(), 96 + range.prefix_len()).ok(),
        IpNet::V6(_) => None,
    });
    IpNet::aggregate(&translated.map(IpNet::V6).chain(ranges.iter().copied()).collect())
}

/// Two ranges are either apart, or one contains the other.
fn intersection(first: Vec<IpNet>, second: Vec<IpNet>) -> Vec<IpNet> {
    let is_in = |range: &IpNet, others: &[IpNet]| others.iter().any(|other| other.contains(range));
    let common =
        first.iter().filter(|range| is_in(range, &second)).chain(second.iter().filter(|range| is_in(range, &first)));
    IpNet::aggregate(&common.copied().collect())
}

fn without(range: IpNet, denied: &[IpNet]) -> Vec<IpNet> {
    if denied.iter().any(|other| other.contains(&range)) {
        return Vec::new();
    }
    match range.subnets(range.prefix_len() + 1) {
        Ok(halves) if denied.iter().any(|other| range.contains(other)) => {
            halves.flat_map(|half| without(half, denied)).collect()
        }
        _ => vec![range],
    }
}
