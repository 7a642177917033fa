//! Which Tunnel has or last had each of a Proxy's transit ports.
//!
//! `kubectl port-forward` looks a port up once, so an open one would follow the port to its next Tunnel.

use std::collections::{BTreeMap, HashSet};

use serde::{Deserialize, Serialize};

use super::{Tunnel, transit_port::TransitPort};
use crate::model::names::digest;

/// How long a freed port is kept for a Tunnel of the same name.
pub const REST_SECONDS: i64 = 24 * 3600;
/// A Proxy grants no new port while this many are in use or resting.
pub const MAX_PORTS: usize = 3000;
/// Leaves room for grants that are in flight at the limit, and still fits in 256 KiB of annotations.
const MAX_ENTRIES: usize = 4000;

/// A Tunnel and the port that it was granted.
#[derive(Clone, Copy)]
pub struct Holder<'a> {
    pub port: TransitPort,
    pub name: &'a str,
    /// `None` while its spec is invalid.
    pub tunnel: Option<&'a Tunnel>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct PortHistory(BTreeMap<u16, Entry>);

/// Names and destinations are digests, and times are Unix seconds.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(from = "StoredEntry", into = "StoredEntry")]
struct Entry {
    name: u32,
    destination: u32,
    /// When the port last began to lead somewhere else, or to require Sessions or not.
    redirected: Option<i64>,
    freed: Option<i64>,
}

type StoredEntry = (u32, u32, Option<i64>, Option<i64>);

impl From<StoredEntry> for Entry {
    fn from((name, destination, redirected, freed): StoredEntry) -> Self {
        Self { name, destination, redirected, freed }
    }
}

impl From<Entry> for StoredEntry {
    fn from(Entry { name, destination, redirected, freed }: Entry) -> Self {
        (name, destination, redirected, freed)
    }
}

fn short_digest(text: &str) -> u32 {
    (digest(text) >> 32) as u32
}

fn is_recent(time: i64, now: i64) -> bool {
    now < time.saturating_add(REST_SECONDS)
}

impl Entry {
    fn is_current(&self, now: i64) -> bool {
        self.freed.is_none_or(|freed| is_recent(freed, now))
    }
}

impl PortHistory {
    /// Text that `annotation` did not write gives an empty history.
    pub fn parse(text: &str) -> Self {
        let history = serde_json::from_str(text).ok().filter(|history: &Self| history.0.len() <= MAX_ENTRIES);
        // A tree that is collected has full nodes, and one that grew in order has half-empty ones.
        Self(history.unwrap_or_default().0.into_iter().collect())
    }

    pub fn annotation(&self) -> Option<String> {
        serde_json::to_string(self).ok().filter(|_| !self.0.is_empty())
    }

    /// About how much memory it takes.
    pub fn bytes(&self) -> usize {
        2 * size_of::<Entry>() * self.0.len()
    }

    /// Notes that exactly these Tunnels hold a port now.
    pub fn record<'a>(&mut self, holders: impl IntoIterator<Item = Holder<'a>>, now: i64) {
        let before = self.clone();
        self.0.retain(|_, entry| entry.is_current(now));
        let unexpired = self.clone();
        let mut held = HashSet::new();
        for holder in holders {
            let port = holder.port.number();
            held.insert(port);
            if self.0.len() < MAX_ENTRIES || self.0.contains_key(&port) {
                self.0.insert(port, self.entry_for(holder, now));
            }
        }
        for (_, entry) in self.0.iter_mut().filter(|(port, _)| !held.contains(*port)) {
            entry.freed.get_or_insert(now);
        }
        // Expiry alone is not worth a write.
        if *self == unexpired {
            *self = before;
        }
    }

    fn entry_for(&self, holder: Holder<'_>, now: i64) -> Entry {
        let old = self.current(holder.port, now);
        let destination = holder.tunnel.map(|Tunnel { destination, sessions, .. }| {
            short_digest(&format!("{destination}{}", if sessions.is_some() { " sessions" } else { "" }))
        });
        let destination = destination.or(old.map(|old| old.destination)).unwrap_or_default();
        let redirected = old.and_then(|old| if old.destination == destination { old.redirected } else { Some(now) });
        Entry { name: short_digest(holder.name), destination, redirected, freed: None }
    }

    fn current(&self, port: TransitPort, now: i64) -> Option<&Entry> {
        self.0.get(&port.number()).filter(|entry| entry.is_current(now))
    }

    /// Whether a Tunnel that is not called `name` has the port, or had it less than a day ago.
    pub fn is_kept_from(&self, name: &str, port: TransitPort, now: i64) -> bool {
        self.current(port, now).is_some_and(|entry| entry.name != short_digest(name))
    }

    /// The port that a Tunnel called `name` had last.
    pub fn last_port(&self, name: &str, now: i64) -> Option<TransitPort> {
        let name = short_digest(name);
        let own = self.0.iter().filter(|(_, entry)| entry.name == name && entry.is_current(now));
        let (port, _) = own.max_by_key(|(_, entry)| entry.freed.unwrap_or(i64::MAX))?;
        TransitPort::new((*port).into())
    }

    /// Whether `port` can be granted without passing `MAX_PORTS`, beside `pending` grants that are not recorded yet.
    pub fn has_room_for(&self, port: TransitPort, pending: usize, now: i64) -> bool {
        self.current(port, now).is_some()
            || self.0.values().filter(|entry| entry.is_current(now)).count() + pending < MAX_PORTS
    }

    /// When the holder's port stopped leading to another destination, if that was within a day.
    pub fn redirected(&self, holder: Holder<'_>, now: i64) -> Option<i64> {
        self.entry_for(holder, now).redirected.filter(|time| is_recent(*time, now))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::fault::Faults;

    const NOW: i64 = 1_800_000_000;

    fn port(offset: usize) -> TransitPort {
        TransitPort::new(10_000 + offset as i64).unwrap()
    }

    fn holder(name: &str, offset: usize) -> Holder<'_> {
        Holder { port: port(offset), name, tunnel: None }
    }

    #[test]
    fn a_freed_port_rests_for_a_day_and_then_costs_no_write() {
        let mut history = PortHistory::default();
        history.record([holder("prod", 0)], 0);
        history.record([], NOW);
        for (now, rests) in [(NOW + REST_SECONDS - 1, true), (NOW + REST_SECONDS, false)] {
            assert_eq!(["staging", "prod"].map(|name| history.is_kept_from(name, port(0), now)), [rests, false]);
            assert_eq!(history.last_port("prod", now), rests.then(|| port(0)));
        }
        let written = history.annotation();
        history.record([], NOW + REST_SECONDS);
        assert_eq!(history.annotation(), written);
        history.record([holder("other", 1)], NOW + REST_SECONDS);
        assert_eq!(history.0.len(), 1);
    }

    #[test]
    fn only_another_destination_or_requiring_sessions_counts_as_a_redirection() {
        let [a, b, guarded] = ["host: a", "host: b", "host: a, sessions: {required: true}"].map(|fields| {
            Tunnel::check("db", &crate::testing::value(&format!("{{port: 1, {fields}}}")), &mut Faults::default())
                .unwrap()
        });
        let to = |tunnel| Holder { tunnel: Some(tunnel), ..holder("db", 0) };
        let mut history = PortHistory::default();
        history.record([to(&a)], NOW);
        history.record([], NOW);
        assert_eq!([history.redirected(to(&a), NOW + 1), history.redirected(to(&b), NOW + 1)], [None, Some(NOW + 1)]);
        assert_eq!(history.redirected(to(&guarded), NOW + 1), Some(NOW + 1));
        history.record([to(&b)], NOW + 2);
        assert_eq!(history.redirected(to(&b), NOW + 9), Some(NOW + 2));
    }

    #[test]
    fn a_full_history_takes_only_returning_names_and_fits_in_an_annotation() {
        let mut history = PortHistory::default();
        history.record((0..MAX_PORTS - 1).map(|offset| holder("old", offset)), NOW);
        let room = |offset, pending| history.has_room_for(port(offset), pending, NOW);
        assert_eq!([room(9000, 0), room(9000, 1), room(0, 1)], [true, false, true]);

        let longest = Entry { name: u32::MAX, destination: u32::MAX, redirected: Some(NOW), freed: Some(NOW) };
        let mut history = PortHistory((0..MAX_ENTRIES).map(|offset| (port(offset).number(), longest)).collect());
        assert!(history.annotation().unwrap().len() < 220 << 10);
        history.record([holder("new", 9000)], NOW);
        assert_eq!(history.0.len(), MAX_ENTRIES);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        /// Tunnels come and go on four ports, and the history passes through its annotation at each step.
        #[test]
        fn no_port_changes_names_within_a_day(steps in prop::collection::vec(("[a-e]", 0..4usize, 0..REST_SECONDS), 1..40)) {
            let mut history = PortHistory::default();
            let mut now = NOW;
            let (mut held, mut freed) = (BTreeMap::<String, usize>::new(), BTreeMap::<usize, (String, i64)>::new());
            for (name, offset, wait) in steps {
                now += wait;
                let is_free = !held.values().any(|used| *used == offset)
                    && freed.get(&offset).is_none_or(|(last, at)| *last == name || now >= at + REST_SECONDS);
                if let Some(offset) = held.remove(&name) {
                    freed.insert(offset, (name, now));
                } else {
                    prop_assert_eq!(!history.is_kept_from(&name, port(offset), now), is_free);
                    held.extend(is_free.then_some((name, offset)));
                }
                history.record(held.iter().map(|(name, offset)| holder(name, *offset)), now);
                history = PortHistory::parse(&history.annotation().unwrap());
            }
        }

        #[test]
        fn any_text_parses(value in crate::testing::any_json(), time in any::<i64>()) {
            prop_assert_eq!(PortHistory::parse(&value.to_string()), PortHistory::default());
            let forged = PortHistory::parse(&format!(r#"{{"10000": [0, 0, {time}, {time}]}}"#));
            prop_assert_eq!(forged.is_kept_from("a", port(0), NOW), time > NOW - REST_SECONDS);
        }
    }
}
