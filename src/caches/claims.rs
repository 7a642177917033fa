//! Who has a DNS name that several objects ask for, in any namespaces.
//!
//! The object whose status holds the name keeps it, as only Tollgate writes a status. Age decides only
//! between equals: an old object can be edited, or brought into scope, after another took the name.

use std::sync::Arc;

use super::{
    Caches,
    records::{FunctionRecord, TunnelRecord},
};
use crate::{
    model::{domain::Domain, function::expose::Claim},
    runtime::{Key, cache::Index},
};

impl Caches {
    /// The Tunnels that ask to be published under `hostname`. One that is out of scope only keeps what it holds.
    pub fn hostname_claimants(&self, hostname: &Domain) -> Vec<Arc<TunnelRecord>> {
        let mut tunnels = self.tunnels.find(TunnelRecord::published_as(hostname));
        tunnels.retain(|tunnel| tunnel.holds_hostname || self.serves(tunnel));
        tunnels
    }

    pub fn hostname_holder(&self, hostname: &Domain) -> Option<Key> {
        let claimants = self.hostname_claimants(hostname);
        let first = claimants.iter().min_by_key(|tunnel| (!tunnel.holds_hostname, tunnel.stored.creation_order()));
        first.map(|tunnel| tunnel.stored.key.clone())
    }

    /// The Functions that claim the same host as `claim`. A terminating one only keeps what it holds.
    pub fn host_claimants(&self, claim: &Claim) -> Vec<Arc<FunctionRecord>> {
        let settings = self.settings.borrow().clone();
        let settings = &settings.functions;
        let making = |claim: Claim| {
            let candidates = self.functions.find(Index::of(&claim)).into_iter();
            candidates.filter(move |function| function.claim(settings.single_label_hosts).as_ref() == Some(&claim))
        };
        let functions = claim.equivalents(settings.domain.as_ref()).into_iter().flat_map(making);
        functions.filter(|function| !function.stored.is_terminating || function.holds_host(settings)).collect()
    }

    /// The Functions that claim the same host as this one does or did.
    pub fn rivals_of(&self, function: &FunctionRecord) -> Vec<Arc<FunctionRecord>> {
        let single_label = self.settings.borrow().functions.single_label_hosts;
        function.claim(single_label).map(|claim| self.host_claimants(&claim)).unwrap_or_default()
    }

    /// Which Function has the host that this one claims.
    pub fn host_holder(&self, function: &FunctionRecord) -> Option<Key> {
        let settings = self.settings.borrow().clone();
        let claimants = self.rivals_of(function);
        let first = claimants.iter().min_by_key(|function| {
            (
                !function.holds_host(&settings.functions),
                function.stored.is_terminating,
                function.stored.creation_order(),
            )
        });
        first.map(|function| function.stored.key.clone())
    }
}
