//! The destinations that are refused unless the settings say otherwise.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

const METADATA: &str = "a cloud metadata service";

/// The metadata addresses that are not link-local. The link-local rule already covers 169.254.169.254.
const METADATA_ADDRESSES: [IpAddr; 7] = [
    IpAddr::V4(Ipv4Addr::new(100, 100, 100, 200)), // Alibaba Cloud
    IpAddr::V4(Ipv4Addr::new(168, 63, 129, 16)),   // Azure WireServer
    IpAddr::V4(Ipv4Addr::new(192, 0, 0, 192)),     // Oracle Cloud Classic
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254)), // AWS
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x23)), // EKS Pod Identity
    IpAddr::V6(Ipv6Addr::new(0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254)), // Google Cloud
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xc1, 0, 0, 0, 0, 0xa9fe, 0xa9fe)), // Oracle Cloud
];

/// The ranges of the addresses that `forbidden_address` picks out, without their embedded forms.
pub fn forbidden_ranges() -> impl Iterator<Item = IpNet> {
    const RANGES: [&str; 8] = [
        "0.0.0.0/8",
        "127.0.0.0/8",
        "169.254.0.0/16",
        "224.0.0.0/4",
        "255.255.255.255/32",
        "::/127",
        "fe80::/10",
        "ff00::/8",
    ];
    RANGES.into_iter().filter_map(|range| range.parse().ok()).chain(METADATA_ADDRESSES.map(IpNet::from))
}

/// What makes `name` forbidden, if anything does.
pub fn forbidden_name(name: &str) -> Option<&'static str> {
    match name {
        // The ip6- names are in every pod's /etc/hosts.
        "localhost" | "localhost.localdomain" | "ip6-localhost" | "ip6-loopback" => Some("a loopback name"),
        "ip6-localnet" | "ip6-mcastprefix" | "ip6-allnodes" | "ip6-allrouters" => Some("a multicast name"),
        "metadata"
        | "metadata.google.internal"
        | "metadata.goog"
        | "instance-data"
        | "metadata.tencentyun.com"
        | "api.metadata.cloud.ibm.com" => Some(METADATA),
        _ if name.ends_with(".localhost") => Some("a loopback name"),
        _ if name.starts_with("instance-data.") && name.ends_with(".internal") => Some(METADATA),
        _ => None,
    }
}

/// What makes `address` forbidden, if anything does.
pub fn forbidden_address(address: IpAddr) -> Option<&'static str> {
    match address {
        _ if address.is_loopback() => Some("a loopback address"),
        _ if address.is_multicast() => Some("a multicast address"),
        _ if address.is_unspecified() => Some("an unspecified address"),
        _ if METADATA_ADDRESSES.contains(&address) => Some(METADATA),
        IpAddr::V4(v4) if v4.octets()[0] == 0 => Some("an unspecified address"),
        IpAddr::V4(v4) if v4.is_broadcast() => Some("the broadcast address"),
        IpAddr::V4(v4) if v4.is_link_local() => Some("a link-local address, where cloud metadata services live"),
        IpAddr::V6(v6) if v6.is_unicast_link_local() => Some("a link-local address"),
        _ => embedded_ipv4(address).and_then(forbidden_address),
    }
}

/// The IPv4 address that an IPv6 one stands for: mapped, compatible, NAT64 or 6to4.
pub fn embedded_ipv4(address: IpAddr) -> Option<IpAddr> {
    let IpAddr::V6(address) = address else { return None };
    match address.segments() {
        [0, 0, 0, 0, 0, 0 | 0xffff, high, low] | [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
            Some(Ipv4Addr::from_bits(u32::from(high) << 16 | u32::from(low)).into())
        }
        _ => None,
    }
}
