//! Resolves each namespace's hosts regularly, so that the policy can check the addresses that they lead to.
//!
//! A host is searched for only until it has resolved. From then on it means that name, so that a Service
//! that someone creates later cannot take its place.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::FutureExt;
use parking_lot::Mutex;

use crate::{
    caches::records::TunnelRecord,
    model::destination::Resolution,
    reconcile::{
        Context,
        resolver::{LOOKUP_INTERVAL, LookupError},
    },
    runtime::{
        Key,
        controller::{Failure, Flow, Outcome, Reconciler, Requeue, Step, Why},
        write,
    },
};

/// Envoy dials nothing until a host has resolved, so until then it is tried more often.
const UNRESOLVED_INTERVAL: Duration = Duration::from_secs(3);
/// A name is stable once it has had the same answer for this long.
const STABLE_AFTER: Duration = Duration::from_secs(90);
/// Envoy itself refuses a denied address, so a lookup of a stable name only keeps the status true.
const STABLE_INTERVAL: Duration = Duration::from_secs(120);

#[derive(Default)]
pub struct Lookups {
    /// By `TunnelRecord::lookup_key`.
    by_host: Mutex<HashMap<Key, Lookup>>,
}

#[derive(Clone, Default)]
struct Lookup {
    /// The last successful answer.
    resolution: Option<Arc<Resolution>>,
    /// Why the last attempt failed.
    error: Option<LookupError>,
    /// When the answer last changed, or a lookup last failed.
    changed: Option<Instant>,
}

impl Lookups {
    pub fn resolution(&self, record: &TunnelRecord) -> Option<Arc<Resolution>> {
        let host = record.lookup_key()?;
        self.by_host.lock().get(&host)?.resolution.clone()
    }

    /// Whether the Tunnel's host has yet to be looked up.
    pub fn is_pending(&self, record: &TunnelRecord) -> bool {
        record.lookup_key().is_some_and(|host| !self.by_host.lock().contains_key(&host))
    }

    fn last_name(&self, host: &Key) -> Option<Arc<str>> {
        Some(self.by_host.lock().get(host)?.resolution.as_ref()?.name.clone())
    }

    fn interval(&self, host: &Key, now: Instant) -> Option<Duration> {
        let changed = self.by_host.lock().get(host).filter(|lookup| lookup.resolution.is_some())?.changed?;
        Some(if now - changed < STABLE_AFTER { LOOKUP_INTERVAL } else { STABLE_INTERVAL })
    }

    /// Returns whether the policy has something new to check.
    fn record(&self, host: &Key, answer: Result<Resolution, LookupError>) -> bool {
        let mut lookups = self.by_host.lock();
        let is_first = !lookups.contains_key(host);
        let lookup = lookups.entry(host.clone()).or_default();
        let last_error = std::mem::replace(&mut lookup.error, answer.as_ref().err().cloned());
        if !answer.as_ref().is_ok_and(|answer| lookup.resolution.as_deref() == Some(answer)) {
            lookup.changed = Some(Instant::now());
        }
        match answer {
            Ok(answer) if lookup.resolution.as_deref() != Some(&answer) => {
                lookup.resolution = Some(answer.into());
                return true;
            }
            Err(error) if lookup.error != last_error => {
                tracing::warn!(%error, "cannot resolve the host; the policy's last verdict stands");
            }
            _ => {}
        }
        is_first
    }
}

impl Context {
    /// Whether a route that the Proxy serves would have no name to dial, as a status of format 1 has none.
    pub(in crate::reconcile) fn would_lose_a_host(&self, proxy: &Key) -> bool {
        self.caches.tunnels_of(proxy).iter().any(|tunnel| {
            let is_served = tunnel.stored.ready && !tunnel.stored.status_is_stale;
            is_served && tunnel.resolved_host.is_none() && self.lookups.is_pending(tunnel)
        })
    }

    /// The full name that Envoy should dial. The status keeps it across a restart.
    pub(super) fn resolved_host(&self, record: &TunnelRecord, resolution: Option<&Resolution>) -> Option<Arc<str>> {
        resolution.map(|resolution| resolution.name.clone()).or_else(|| {
            let host = record.lookup_key()?;
            if let Some(name) = host.name.strip_suffix('.') {
                return Some(name.into());
            }
            let stored = record.resolved_host.clone()?;
            // Whoever can write a status must not lead Envoy to a name that the host could not mean.
            let candidates = self.resolver.candidates(&host.namespace, &host.name, &self.settings());
            candidates.iter().any(|name| *name == *stored).then_some(stored)
        })
    }
}

pub struct LookupController {
    pub(in crate::reconcile) context: Arc<Context>,
}

impl Reconciler for LookupController {
    const NAME: &str = "lookup";
    const STEPS: &[Step<Self>] = &[("resolve", |this, host| this.resolve(host).boxed())];
    type Pass = Key;

    fn read(&self, host: &Key) -> Result<Key, Why> {
        if self.context.caches.tunnels.count(TunnelRecord::to_host(&host.namespace, &host.name)) == 0 {
            self.context.lookups.by_host.lock().remove(host);
            return Err("no Tunnel has this host");
        }
        Ok(host.clone())
    }

    async fn report(&self, host: Key, _: Option<&Failure>) -> Result<Option<Requeue>, write::Error> {
        let Context { caches, lookups, resolver, .. } = &*self.context;
        let is_withdrawn = caches.tunnels_to(&host).iter().any(|tunnel| tunnel.withdrawn.is_some());
        let after = match lookups.interval(&host, Instant::now()) {
            None => UNRESOLVED_INTERVAL,
            // Such a Tunnel serves again only after a lookup.
            Some(_) if is_withdrawn => resolver.until_turn(&host.name, LOOKUP_INTERVAL),
            Some(interval) => resolver.until_turn(&host.name, interval),
        };
        Ok(Some(Requeue { after, why: "the DNS answer may change" }))
    }
}

impl LookupController {
    async fn resolve(&self, host: &Key) -> Outcome {
        let Context { caches, lookups, resolver, wake, .. } = &*self.context;
        let mut names = resolver.candidates(&host.namespace, &host.name, &self.context.settings());
        let stored = || caches.tunnels_to(host).iter().find_map(|tunnel| self.context.resolved_host(tunnel, None));
        // The settings can take a domain off the search path.
        let last = lookups.last_name(host).filter(|last| names.iter().any(|name| **name == **last));
        if let Some(name) = last.or_else(stored) {
            names = vec![name.to_string()];
        }
        if lookups.record(host, resolver.first_answer(names).await) {
            wake.lookup_changed(host);
        }
        Ok(Flow::Continue)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answer(name: &str, last_byte: u8) -> Result<Resolution, LookupError> {
        Ok(Resolution { name: name.into(), addresses: vec![[10, 0, 0, last_byte].into()] })
    }

    #[test]
    fn a_name_is_looked_up_rarely_only_while_its_answer_stays() {
        let (lookups, host) = (Lookups::default(), Key::new("dev", "a"));
        lookups.record(&host, Err(LookupError::NotFound));
        assert_eq!(lookups.interval(&host, Instant::now() + STABLE_AFTER), None);
        lookups.record(&host, answer("a", 1));
        for (next, expected) in [(answer("a", 1), 120), (answer("a", 2), 15), (Err(LookupError::TimedOut), 15)] {
            let later = Instant::now() + STABLE_AFTER;
            lookups.by_host.lock().values_mut().for_each(|lookup| lookup.changed = Some(later - 2 * STABLE_AFTER));
            lookups.record(&host, next);
            assert_eq!(lookups.interval(&host, later - STABLE_AFTER / 2), Some(Duration::from_secs(expected)));
        }
    }

    #[test]
    fn only_a_first_or_a_changed_answer_is_new() {
        let lookups = Lookups::default();
        let failure = || Err(LookupError::TimedOut);
        let answers = [failure(), failure(), answer("a", 1), answer("a", 1), failure(), answer("a", 1), answer("a", 2)];
        let new = answers.map(|answer| lookups.record(&Key::new("dev", "a"), answer));
        assert_eq!(new, [true, false, true, false, false, false, true]);
    }
}
