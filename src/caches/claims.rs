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
        let domain = self.settings.borrow().functions.domain.clone();
        let claims = claim.equivalents(domain.as_ref()).into_iter();
        let functions = claims.flat_map(|claim| self.functions.find(Index::of(claim)));
        functions.filter(|function| !function.stored.is_terminating || function.holds_host(domain.as_ref())).collect()
    }

    pub fn host_holder(&self, claim: &Claim) -> Option<Key> {
        let claimants = self.host_claimants(claim);
        let domain = self.settings.borrow().functions.domain.clone();
        let first = claimants.iter().min_by_key(|function| {
            (!function.holds_host(domain.as_ref()), function.stored.is_terminating, function.stored.creation_order())
        });
        first.map(|function| function.stored.key.clone())
    }
}
