//! The port on a Proxy's pods that leads to one Tunnel's destination.

use std::{fmt, ops::RangeInclusive};

use crate::{
    api::{Object, keys},
    model::names::digest,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TransitPort(u16);

impl TransitPort {
    /// ktunnels' range. It lies above Envoy's port 9901 and below Linux's ephemeral ports.
    const FIRST: u16 = 10_000;
    const LAST: u16 = 30_000;
    /// Istio's sidecar listens here.
    const MESH: RangeInclusive<u16> = 15_000..=15_090;

    pub fn new(number: i64) -> Option<Self> {
        u16::try_from(number).ok().filter(|port| (Self::FIRST..=Self::LAST).contains(port)).map(Self)
    }

    pub fn number(self) -> u16 {
        self.0
    }

    /// Whether Tollgate would choose it for a Tunnel that is new to a Proxy.
    pub fn is_allocatable(self) -> bool {
        !Self::MESH.contains(&self.0)
    }

    /// The port in a Tunnel's annotation.
    pub fn annotated(tunnel: &Object) -> Option<Self> {
        Self::new(tunnel.metadata.annotation(keys::TRANSIT_PORT)?.trim().parse().ok()?)
    }

    /// The first free port from a hash of `name`, so that a Tunnel applied again gets its old one.
    pub fn allocate(name: &str, is_taken: impl Fn(Self) -> bool) -> Option<Self> {
        let count = u64::from(Self::LAST - Self::FIRST) + 1;
        let start = digest(name) % count;
        (0..count)
            .map(|step| Self(Self::FIRST + ((start + step) % count) as u16))
            .find(|port| port.is_allocatable() && !is_taken(*port))
    }
}

impl fmt::Display for TransitPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A port that the reconciler has given to a Tunnel.
#[derive(Clone, Debug, PartialEq)]
pub struct Grant {
    pub proxy: String,
    pub port: TransitPort,
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_name_has_the_same_port_in_every_release() {
        assert_eq!(
            TransitPort::allocate("abc", |_| false),
            TransitPort::new(10_000 + (0xba78_16bf_8f01_cfea_u64 % 20_001) as i64)
        );
    }

    #[test]
    fn the_search_wraps_and_ends() {
        for last_free in [10_000, 30_000] {
            assert_eq!(TransitPort::allocate("db", |port| port.0 != last_free), Some(TransitPort(last_free)));
        }
        assert_eq!(TransitPort::allocate("db", |_| true), None);
    }

    #[test]
    fn the_ports_of_istios_sidecar_are_passed_over() {
        assert_eq!(10_000 + digest("orders-mysql-10") % 20_001, 15_006);
        assert_eq!(TransitPort::allocate("orders-mysql-10", |_| false), Some(TransitPort(15_091)));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn ports_are_in_range_unique_and_come_back(names in prop::collection::vec("[ab]{1,3}", 1..40)) {
            let mut taken = BTreeSet::new();
            for name in &names {
                let port = TransitPort::allocate(name, |port| taken.contains(&port)).unwrap();
                prop_assert!((10_000..=30_000).contains(&port.0) && taken.insert(port));
                prop_assert_eq!(TransitPort::allocate(name, |other| other != port && taken.contains(&other)), Some(port));
            }
        }
    }
}
