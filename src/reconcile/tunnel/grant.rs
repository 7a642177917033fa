//! Grants transit ports. Admission only proposes one: two replicas can propose the same.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;

use crate::{
    caches::{Caches, records::TunnelRecord},
    model::tunnel::{
        port_history::PortHistory,
        transit_port::{Grant, TransitPort},
    },
    runtime::{Key, cache::Cache},
};

/// What the leader knows of ports that the caches do not show yet. One lock covers both parts, so
/// that no port is granted between a Proxy's reading its Tunnels and its recording them.
#[derive(Default)]
pub struct Grants {
    ports: Mutex<Ports>,
}

#[derive(Default)]
struct Ports {
    /// Grants that are being written, by Tunnel.
    pending: HashMap<Key, Grant>,
    /// By Proxy. It is ahead of the one in the ConfigMap.
    histories: HashMap<Key, Arc<PortHistory>>,
}

impl Ports {
    fn history(&self, proxy: &Key, caches: &Caches) -> Arc<PortHistory> {
        self.histories
            .get(proxy)
            .cloned()
            .or_else(|| caches.port_history(&proxy.namespace, &proxy.name))
            .unwrap_or_default()
    }
}

/// The Tunnel's grant, unless another has a better claim to the port, as ktunnels' own races can leave it.
pub fn held<'a>(record: &'a TunnelRecord, tunnels: &Cache<TunnelRecord>) -> Option<&'a Grant> {
    let grant = record.current_grant()?;
    let on_port = TunnelRecord::on_port(&record.proxy.namespace, &grant.proxy, grant.port);
    let has_better_claim = |other: &TunnelRecord| {
        other.stored.key != record.stored.key && other.current_grant() == Some(grant) && other.rank() < record.rank()
    };
    tunnels.find_one(on_port, has_better_claim).is_none().then_some(grant)
}

impl Grants {
    /// Reserves a port for a Tunnel that holds none on its Proxy.
    pub fn reserve(&self, record: &TunnelRecord, caches: &Caches, now: i64) -> Option<Grant> {
        let users =
            |port| caches.tunnels.find(TunnelRecord::on_port(&record.proxy.namespace, &record.proxy.name, port));
        let mut ports = self.ports.lock();
        let history = ports.history(&record.proxy, caches);
        ports.reserve(record, users, &history, now)
    }

    /// Call once the cache shows the grant, or the Tunnel is gone.
    pub fn release(&self, key: &Key) {
        self.ports.lock().pending.remove(key);
    }

    /// The Proxy's Tunnels, and its history with their ports recorded.
    pub fn record(&self, proxy: &Key, caches: &Caches, now: i64) -> (Vec<Arc<TunnelRecord>>, Arc<PortHistory>) {
        let mut ports = self.ports.lock();
        let records = caches.tunnels_of(proxy);
        let holders =
            records.iter().filter_map(|record| Some(record.as_holder_of(held(record, &caches.tunnels)?.port)));
        let mut history = ports.history(proxy, caches);
        Arc::make_mut(&mut history).record(holders, now);
        // At rest the two are equal, and one copy will do.
        let history =
            caches.port_history(&proxy.namespace, &proxy.name).filter(|cached| *cached == history).unwrap_or(history);
        ports.histories.insert(proxy.clone(), history.clone());
        (records, history)
    }

    pub fn redirected(&self, record: &TunnelRecord, port: TransitPort, caches: &Caches, now: i64) -> Option<i64> {
        let history = self.ports.lock().history(&record.proxy, caches);
        history.redirected(record.as_holder_of(port), now)
    }

    /// Call once the Proxy and its pods are gone.
    pub fn forget(&self, proxy: &Key) {
        self.ports.lock().histories.remove(proxy);
    }
}

impl Ports {
    fn reserve(
        &mut self,
        record: &TunnelRecord,
        users: impl Fn(TransitPort) -> Vec<Arc<TunnelRecord>>,
        history: &PortHistory,
        now: i64,
    ) -> Option<Grant> {
        let key = &record.stored.key;
        let grant = |port| Grant { proxy: record.proxy.name.to_string(), port };
        let others = |port| users(port).into_iter().filter(|other| other.stored.key != *key);
        let earlier = self.pending.remove(key).filter(|earlier| *earlier.proxy == *record.proxy.name);
        let reserved = self
            .pending
            .iter()
            .filter(|(other, reserved)| other.namespace == key.namespace && *reserved.proxy == *record.proxy.name);
        let reserved: Vec<_> = reserved.map(|(_, reserved)| reserved.port).collect();
        let is_kept = |port| reserved.contains(&port) || history.is_kept_from(&key.name, port, now);
        let is_taken = |port| is_kept(port) || others(port).next().is_some();
        // Of two Tunnels that were proposed one port, the same one always wins, so a new leader decides as the old one did.
        let is_won = |port: &TransitPort| {
            !is_kept(*port)
                && others(*port).all(|other| other.grant != Some(grant(*port)) && record.rank() < other.rank())
        };
        let has_room = |port: &TransitPort| history.has_room_for(*port, reserved.len(), now);
        let port = earlier
            .map(|earlier| earlier.port)
            .or_else(|| record.proposed_port.filter(is_won).filter(has_room))
            .or_else(|| history.last_port(&key.name, now).filter(|port| !is_taken(*port)))
            .or_else(|| TransitPort::allocate(&key.name, is_taken).filter(has_room))?;
        self.pending.insert(key.clone(), grant(port));
        Some(grant(port))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::{
        model::tunnel::port_history::{Holder, MAX_PORTS},
        runtime::raw::RawObject,
    };

    fn tunnel(index: usize, proposed_port: u16, granted: Option<u16>) -> Arc<TunnelRecord> {
        let object = json!({
            "metadata": {"namespace": "dev", "name": format!("t{index}"), "annotations": {"tollgate.dev/transit-port": proposed_port.to_string()}},
            "status": granted.map(|port| json!({"transitPort": port, "proxy": "default"})),
        });
        TunnelRecord::new(&RawObject::parse(&object.to_string())).into()
    }

    #[test]
    fn a_resting_port_goes_only_to_its_last_name_even_when_the_proxy_is_out_of_ports() {
        let holder = |name, port| Holder { port: TransitPort::new(port).unwrap(), name, tunnel: None };
        let granted = |history: &PortHistory, index, proposed_port| {
            let grant = Ports::default().reserve(&tunnel(index, proposed_port, None), |_| Vec::new(), history, 0);
            grant.map(|grant| grant.port.number())
        };
        let mut history = PortHistory::default();
        history.record([holder("t1", 10_000)], 0);
        history.record([], 0);
        let hashed = TransitPort::allocate("t2", |_| false).map(TransitPort::number);
        assert_eq!([granted(&history, 2, 10_000), granted(&history, 1, 0)], [hashed, Some(10_000)]);

        history.record((1..MAX_PORTS as i64).map(|offset| holder("other", 10_000 + offset)), 0);
        assert_eq!([granted(&history, 2, 29_000), granted(&history, 1, 29_000)], [None, Some(10_000)]);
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
            cache.extend(newcomers.iter().enumerate().map(|(index, (proposed_port, _))| tunnel(index + 1, *proposed_port, None)));
            let mut ports = Ports::default();
            let mut granted = HashSet::from([10_000]);
            for index in order.into_iter().filter(|index| *index <= newcomers.len()) {
                let uses = |other: &TunnelRecord, port| other.grant.as_ref().map(|grant| grant.port).or(other.proposed_port) == Some(port);
                let users = |port| cache.iter().filter(|other| uses(other, port)).cloned().collect();
                let port = ports.reserve(&cache[index], users, &PortHistory::default(), 0).unwrap().port.number();
                prop_assert!(granted.insert(port));
                if let (proposed_port, true) = newcomers[index - 1] {
                    cache[index] = tunnel(index, proposed_port, Some(port));
                    ports.pending.remove(&cache[index].stored.key);
                }
            }
        }
    }
}
