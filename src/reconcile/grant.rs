//! Grants transit ports. Admission only proposes one: two replicas can propose the same.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;

use crate::{
    caches::records::TunnelRecord,
    model::transit_port::{Grant, TransitPort},
    runtime::{Key, cache::Cache},
};

/// Grants that are being written and are not in the cache yet, by Tunnel.
#[derive(Default)]
pub struct Ledger(Mutex<HashMap<Key, Grant>>);

/// The Tunnel's grant, unless another has a better claim to the port, as ktunnels' own races can leave it.
pub fn held<'a>(record: &'a TunnelRecord, tunnels: &Cache<TunnelRecord>) -> Option<&'a Grant> {
    let grant = record.current_grant()?;
    let on_port = TunnelRecord::on_port(&record.proxy.namespace, &grant.proxy, grant.port);
    let is_rival = |other: &TunnelRecord| {
        other.stored.key != record.stored.key && other.current_grant() == Some(grant) && other.rank() < record.rank()
    };
    tunnels.find_one(on_port, is_rival).is_none().then_some(grant)
}

impl Ledger {
    /// Reserves a port for a Tunnel that holds none on its Proxy.
    pub fn reserve(&self, record: &TunnelRecord, tunnels: &Cache<TunnelRecord>) -> Option<Grant> {
        let users = |port| tunnels.find(TunnelRecord::on_port(&record.proxy.namespace, &record.proxy.name, port));
        self.reserve_among(record, users)
    }

    fn reserve_among(
        &self,
        record: &TunnelRecord,
        users: impl Fn(TransitPort) -> Vec<Arc<TunnelRecord>>,
    ) -> Option<Grant> {
        let key = &record.stored.key;
        let grant = |port| Grant { proxy: record.proxy.name.to_string(), port };
        let others = |port| users(port).into_iter().filter(|other| other.stored.key != *key);
        let mut pending = self.0.lock();
        let earlier = pending.remove(key).filter(|earlier| *earlier.proxy == *record.proxy.name);
        let is_reserved = |port| {
            let wanted = grant(port);
            pending.iter().any(|(other, reserved)| other.namespace == key.namespace && *reserved == wanted)
        };
        // Of two that wish for one port the same one always wins, so a new leader decides as the old one did.
        let is_won = |port: &TransitPort| {
            !is_reserved(*port)
                && others(*port).all(|other| other.grant != Some(grant(*port)) && record.rank() < other.rank())
        };
        let port = earlier
            .map(|earlier| earlier.port)
            .or_else(|| record.wish.filter(is_won))
            .or_else(|| TransitPort::allocate(&key.name, |port| is_reserved(port) || others(port).next().is_some()))?;
        pending.insert(key.clone(), grant(port));
        Some(grant(port))
    }

    /// Call once the cache shows the grant, or the Tunnel is gone.
    pub fn release(&self, key: &Key) {
        self.0.lock().remove(key);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::runtime::cache::Record;

    fn tunnel(index: usize, wish: u16, granted: Option<u16>) -> Arc<TunnelRecord> {
        let object = json!({
            "metadata": {"annotations": {"tollgate.dev/transit-port": wish.to_string()}},
            "status": granted.map(|port| json!({"transitPort": port, "proxy": "default"})),
        });
        TunnelRecord::new(&Key::new("dev", &format!("t{index}")), serde_json::from_value(object).unwrap()).into()
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        /// Workers go in any order, and each grant may or may not reach the cache before the next is made.
        #[test]
        fn a_holder_keeps_its_port_and_none_is_granted_twice(
            newcomers in prop::collection::vec((10_000..10_004u16, any::<bool>()), 1..12),
            order in Just((1..12).collect::<Vec<usize>>()).prop_shuffle(),
        ) {
            let mut cache = vec![tunnel(99, 10_000, Some(10_000))];
            cache.extend(newcomers.iter().enumerate().map(|(index, (wish, _))| tunnel(index + 1, *wish, None)));
            let (ledger, mut granted) = (Ledger::default(), HashSet::from([10_000]));
            for index in order.into_iter().filter(|index| *index <= newcomers.len()) {
                let uses = |other: &TunnelRecord, port| other.grant.as_ref().map(|grant| grant.port).or(other.wish) == Some(port);
                let users = |port| cache.iter().filter(|other| uses(other, port)).cloned().collect();
                let port = ledger.reserve_among(&cache[index], users).unwrap().port.number();
                prop_assert!(granted.insert(port));
                if let (wish, true) = newcomers[index - 1] {
                    cache[index] = tunnel(index, wish, Some(port));
                    ledger.release(&cache[index].stored.key);
                }
            }
        }
    }
}
