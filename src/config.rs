//! Reads the settings file, and reloads it when it changes.

use std::{
    mem::replace,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use prometheus::{Gauge, IntCounterVec};
use tokio::sync::watch;

use crate::{
    api::Kind,
    model::{input::yaml, settings::Settings},
    runtime::metrics::Metrics,
};

const POLL: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read the settings file {0}: {1}")]
    Read(PathBuf, std::io::Error),
    #[error("settings file {0}, {1}")]
    Parse(PathBuf, yaml::Error),
    #[error(transparent)]
    Metrics(#[from] prometheus::Error),
}

/// The settings in force.
pub type Current = watch::Receiver<Arc<Settings>>;

pub fn load(path: Option<&Path>) -> Result<Settings, Error> {
    path.map_or_else(|| Ok(Settings::default()), |path| parse(path, &read_bytes(path)?))
}

/// A valid file's text, comments and all.
pub fn checked_text(path: &Path) -> Result<String, Error> {
    let bytes = read_bytes(path)?;
    parse(path, &bytes)?;
    yaml::text(&bytes)
        .map(|text| text.trim_start_matches('\u{feff}').into())
        .map_err(|error| Error::Parse(path.into(), error))
}

fn is_absent(path: &Path) -> bool {
    matches!(path.try_exists(), Ok(false))
}

fn read_bytes(path: &Path) -> Result<Vec<u8>, Error> {
    std::fs::read(path).map_err(|error| Error::Read(path.into(), error))
}

fn parse(path: &Path, bytes: &[u8]) -> Result<Settings, Error> {
    Settings::parse(bytes).map_err(|error| Error::Parse(path.into(), error))
}

#[derive(Clone)]
pub struct File {
    pub path: PathBuf,
    /// Whether the defaults apply until the file appears.
    pub is_optional: bool,
}

pub struct Reloader {
    path: Option<PathBuf>,
    awaits_file: bool,
    current: watch::Sender<Arc<Settings>>,
    reloads: IntCounterVec,
    in_force: Gauge,
}

impl Reloader {
    pub fn start(file: Option<File>, metrics: &Metrics) -> Result<Self, Error> {
        let awaits_file = file.as_ref().is_some_and(|file| file.is_optional && is_absent(&file.path));
        let path = file.map(|file| file.path);
        let settings = load(path.as_deref().filter(|_| !awaits_file))?;
        Ok(Self { awaits_file, ..Self::new(path, settings, metrics)? })
    }

    fn new(path: Option<PathBuf>, settings: Settings, metrics: &Metrics) -> prometheus::Result<Self> {
        let reloads =
            metrics.counter("tollgate_settings_reloads_total", "Changes of the settings file.", &["result"])?;
        let help = "1 if the settings file is wholly in force; 0 if it was refused or needs a restart.";
        let in_force = metrics.single_gauge("tollgate_settings_in_force", help)?;
        for result in ["loaded", "refused"] {
            reloads.with_label_values(&[result]);
        }
        in_force.set(1.0);
        Ok(Self { path, awaits_file: false, current: watch::Sender::new(settings.into()), reloads, in_force })
    }

    pub fn current(&self) -> Current {
        self.current.subscribe()
    }

    /// Polls, as the kubelet replaces a directory above the file and no event reaches the file itself.
    pub async fn run(self) {
        let mut last = Ok(Settings::clone(&self.current.borrow()));
        let Some(path) = &self.path else { return std::future::pending().await };
        while self.awaits_file && is_absent(path) {
            tokio::time::sleep(POLL).await;
        }
        let mut last_bytes = None;
        loop {
            tokio::time::sleep(POLL).await;
            let bytes = read_bytes(path);
            if bytes.as_ref().is_ok_and(|bytes| last_bytes.as_ref() == Some(bytes)) {
                continue;
            }
            last_bytes = bytes.as_ref().ok().cloned();
            let loaded = bytes.and_then(|bytes| parse(path, &bytes)).map_err(|error| error.to_string());
            if loaded != last {
                self.adopt(loaded.clone());
                last = loaded;
            }
        }
    }

    fn adopt(&self, loaded: Result<Settings, String>) {
        self.reloads.with_label_values(&[if loaded.is_ok() { "loaded" } else { "refused" }]).inc();
        let mut settings = match loaded {
            Ok(settings) => settings,
            Err(error) => {
                self.in_force.set(0.0);
                return tracing::error!(error, "keeping the old settings");
            }
        };
        // Caches that changed scope one by one could show a Proxy without its Tunnels.
        let running = self.current.borrow().clone();
        settings.next_scope = Some(settings.runtime.scope(Kind::Proxy).clone());
        let mut needs_restart = replace(&mut settings.runtime, running.runtime.clone()) != running.runtime;
        // Where namespaces are listed, KEDA's is one of those watched.
        if !running.runtime.scope(Kind::Function).namespaces().is_empty() {
            let watched = &running.functions.keda_namespace;
            needs_restart |= replace(&mut settings.functions.keda_namespace, watched.clone()) != *watched;
        }
        if needs_restart {
            tracing::warn!("a change of runtime or of functions.kedaNamespace takes effect at the next restart");
        }
        self.in_force.set(if needs_restart { 0.0 } else { 1.0 });
        self.current.send_replace(settings.into());
        tracing::info!("settings reloaded");
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::settings;

    #[test]
    fn kedas_namespace_waits_for_a_restart_only_where_namespaces_are_listed() {
        for (runtime, in_force, namespace) in [("{}", 1.0, "new"), ("{scope: {namespaces: [a]}}", 0.0, "keda")] {
            let reloader = Reloader::new(None, settings(&format!("runtime: {runtime}")), &Metrics::default()).unwrap();
            reloader.adopt(Ok(settings(&format!("runtime: {runtime}\nfunctions: {{kedaNamespace: new}}"))));
            assert_eq!(
                (reloader.in_force.get(), &*reloader.current.borrow().functions.keda_namespace.0),
                (in_force, namespace)
            );
        }
    }
}
