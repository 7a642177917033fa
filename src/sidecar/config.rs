//! The Tunnels and Sessions that the sidecar serves.

use std::{collections::HashMap, fs, os::unix::fs::MetadataExt, path::PathBuf, sync::Arc};

use parking_lot::Mutex;

use crate::model::{
    policy::address_filter::AddressFilter,
    sign_in::{Entry, SessionEntry, TunnelEntry},
};

pub type Tunnel = TunnelEntry<AddressFilter>;

#[derive(Default)]
pub struct Config {
    /// By name.
    pub tunnels: HashMap<String, Arc<Tunnel>>,
    /// By id.
    pub sessions: HashMap<String, Arc<SessionEntry>>,
    /// The file's inode and time.
    source: Option<(u64, i64, i64)>,
}

impl Config {
    pub fn makes_roles(&self, login: &str) -> bool {
        self.tunnels.values().any(|tunnel| tunnel.postgres.login == login && !tunnel.postgres.member_of.is_empty())
    }
}

pub struct ConfigFile {
    path: PathBuf,
    current: Mutex<Arc<Config>>,
}

impl ConfigFile {
    pub fn new(path: PathBuf) -> Self {
        Self { path, current: Mutex::default() }
    }

    pub fn current(&self) -> Arc<Config> {
        self.current.lock().clone()
    }

    /// A Proxy without such Tunnels has no file, and a line that cannot be read gives no access.
    pub fn reload(&self) -> Arc<Config> {
        let mut current = self.current.lock();
        let source = fs::metadata(&self.path).ok().map(|file| (file.ino(), file.mtime(), file.mtime_nsec()));
        if source == current.source {
            return current.clone();
        }
        // A read that fails, as for want of a file descriptor, is tried again.
        let Some(text) = source.map_or(Some(String::new()), |_| fs::read_to_string(&self.path).ok()) else {
            return current.clone();
        };
        let mut config = Config { source, ..Config::default() };
        for entry in text.lines().filter_map(|line| serde_json::from_str(line).ok()) {
            match entry {
                Entry::Tunnel(tunnel) => drop(config.tunnels.insert(tunnel.name.clone(), tunnel.into())),
                Entry::Session(session) => drop(config.sessions.insert(session.id.clone(), session.into())),
            }
        }
        *current = config.into();
        current.clone()
    }
}
