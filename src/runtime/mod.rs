//! Caches, queues, leadership and writes.

pub mod access;
pub mod cache;
pub mod child;
pub mod children;
pub mod client;
pub mod controller;
pub mod crds;
pub mod intern;
pub mod lease;
pub mod metrics;
mod ownership;
pub mod packed;
pub mod proxy;
pub mod queue;
pub mod raw;
pub mod record;
pub mod response;
mod split;
pub mod web;
pub mod write;

use std::{fmt, sync::Arc};

/// An object's namespace and name. The namespace is empty if its kind has none.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub namespace: Arc<str>,
    pub name: Arc<str>,
}

impl Key {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    /// For a key that a cache keeps.
    pub fn interned(namespace: &str, name: &str) -> Self {
        Self { namespace: intern::intern(namespace), name: intern::intern(name) }
    }

    /// Another name in the same namespace.
    pub fn sibling(&self, name: &str) -> Self {
        Self { namespace: self.namespace.clone(), name: name.into() }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.namespace.is_empty() { self.name.fmt(f) } else { write!(f, "{}/{}", self.namespace, self.name) }
    }
}
