//! Resolves each namespace's hosts regularly, so that the policy can check the addresses that they lead to.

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
    reconcile::{Context, resolver::LookupError},
    runtime::{
        Key,
        controller::{Failure, Flow, Outcome, Reconciler, Requeue, Step, Why},
        write,
    },
};

/// How often the search path is tried again for a long name that resolves as it is written.
const SEARCH_INTERVAL: Duration = Duration::from_secs(300);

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
    searched: Option<Instant>,
}

impl Lookup {
    /// `service` and `service.namespace` can become a Service's name at any time, so they are always searched for.
    fn needs_search(&self, host: &str, now: Instant) -> bool {
        host.matches('.').count() < 2
            || self.error.is_some()
            || self.resolution.as_ref().is_none_or(|resolution| *resolution.name != *host)
            || self.searched.is_none_or(|at| now >= at + SEARCH_INTERVAL)
    }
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

    /// Returns whether the policy has something new to check.
    fn record(&self, host: &Key, answer: Result<Resolution, LookupError>, searched: Option<Instant>) -> bool {
        let mut lookups = self.by_host.lock();
        let is_first = !lookups.contains_key(host);
        let lookup = lookups.entry(host.clone()).or_default();
        lookup.searched = searched.or(lookup.searched);
        let last_error = std::mem::replace(&mut lookup.error, answer.as_ref().err().cloned());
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
    /// The full name that Envoy should dial. The status keeps it across a restart, until a lookup succeeds.
    pub(super) fn resolved_host(&self, record: &TunnelRecord, resolution: Option<&Resolution>) -> Option<Arc<str>> {
        resolution.map(|resolution| resolution.name.clone()).or_else(|| {
            let stored = record.resolved_host.clone()?;
            let host = record.lookup_key()?;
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
        Ok(Some(Requeue { after: self.context.resolver.until_turn(&host.name), why: "the DNS answer may change" }))
    }
}

impl LookupController {
    async fn resolve(&self, host: &Key) -> Outcome {
        let Context { caches, lookups, resolver, wake, .. } = &*self.context;
        let last = lookups.by_host.lock().get(host).cloned().unwrap_or_default();
        let now = Instant::now();
        let searches = last.needs_search(&host.name, now);
        let names = match searches {
            true => resolver.candidates(&host.namespace, &host.name, &self.context.settings()),
            false => vec![host.name.to_string()],
        };
        let in_use = last
            .resolution
            .map(|last| last.name.clone())
            .or_else(|| caches.tunnels_to(host).iter().find_map(|tunnel| self.context.resolved_host(tunnel, None)));
        let answer = resolver.first_answer(names, in_use.as_deref()).await;
        if lookups.record(host, answer, searches.then_some(now)) {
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
    fn only_a_first_or_a_changed_answer_is_new() {
        let lookups = Lookups::default();
        let failure = || Err(LookupError::TimedOut);
        let answers = [failure(), failure(), answer("a", 1), answer("a", 1), failure(), answer("a", 1), answer("a", 2)];
        let new = answers.map(|answer| lookups.record(&Key::new("dev", "a"), answer, None));
        assert_eq!(new, [true, false, true, false, false, false, true]);
    }

    #[test]
    fn only_a_long_name_that_resolves_as_written_is_spared_the_search_and_not_for_ever() {
        let now = Instant::now();
        let needs_search = |host: &str, name: &str, error, later| {
            let lookup = Lookup { resolution: answer(name, 1).ok().map(Arc::new), error, searched: Some(now) };
            lookup.needs_search(host, now + later)
        };
        assert!(!needs_search("db.example.com", "db.example.com", None, Duration::ZERO));
        assert!(needs_search("db.example.com", "db.example.com", None, SEARCH_INTERVAL));
        assert!(needs_search("db.example.com", "db.example.com", Some(LookupError::NotFound), Duration::ZERO));
        assert!(needs_search("db.prod", "db.prod", None, Duration::ZERO));
        assert!(needs_search("db.prod.svc", "db.prod.svc.cluster.local", None, Duration::ZERO));
    }
}
