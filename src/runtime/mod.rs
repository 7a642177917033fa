//! Caches, queues, leadership and writes. Nothing here knows a kind of ours.

pub mod cache;
pub mod child;
pub mod children;
pub mod controller;
pub mod lease;
pub mod metrics;
mod ownership;
pub mod packed;
pub mod queue;
pub mod write;

use std::{fmt, sync::Arc, time::Duration};

use kube::{Client, Config};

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

/// Two pools of connections, so that a watch that starts again does not pick up an idle one that died with it.
#[derive(Clone)]
pub struct Clients {
    pub calls: Client,
    pub watches: Client,
}

impl Clients {
    pub fn new(mut config: Config) -> Result<Self, kube::Error> {
        // The queues retry, with backoff for each object and without holding a worker.
        config.default_retry = false;
        config.connect_timeout = Some(Duration::from_secs(5));
        config.reset_reader_on_write = true;
        let with_timeout = |timeout| {
            let mut config = config.clone();
            config.read_timeout = Some(timeout);
            Client::try_from(config)
        };
        Ok(Self { calls: with_timeout(Duration::from_secs(15))?, watches: with_timeout(cache::SILENCE_LIMIT)? })
    }
}
