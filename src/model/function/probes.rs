//! How the kubelet tells that a Function's container has started, is ready and is alive.

use std::time::Duration;

use crate::{
    api::function::Health,
    model::{
        fault::{Cause, Faults},
        span::Span,
    },
};

const DEFAULT_STARTUP: Duration = Duration::from_secs(300);
const MAX_STARTUP: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug, PartialEq)]
pub struct Probes {
    /// `None` only opens a connection.
    pub liveness: Option<String>,
    pub readiness: Option<String>,
    pub startup: Duration,
}

impl Probes {
    pub(super) fn check(given: Health, has_runtime: bool, faults: &mut Faults) -> Self {
        let is_tcp = given.tcp == Some(true);
        // Only `func`'s images are known to have these paths.
        let has_default_paths = given.tcp.map_or(has_runtime, |is_tcp| !is_tcp);
        let mut path = |name: &str, path: Option<String>| {
            let field = format!("spec.health.{name}");
            match &path {
                Some(_) if is_tcp => faults.add(Cause::Invalid, field, "cannot go with tcp; remove one"),
                Some(path) if !path.starts_with('/') || !path.bytes().all(|byte| byte.is_ascii_graphic()) => {
                    faults.add(Cause::Invalid, field, "must be a URL's path; write one like /healthz");
                }
                _ => {}
            }
            path.or_else(|| has_default_paths.then(|| format!("/health/{name}")))
        };
        let liveness = path("liveness", given.liveness);
        let readiness = path("readiness", given.readiness);
        let range = Duration::from_secs(1)..=MAX_STARTUP;
        let startup = Span::check("spec.health.startupTimeout", given.startup_timeout, range, faults);
        Self { liveness, readiness, startup: startup.unwrap_or(DEFAULT_STARTUP) }
    }
}
