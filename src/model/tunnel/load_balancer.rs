//! A Tunnel's second Service, for clients that cannot port-forward.

use crate::{
    api::{Kind, tunnel::TunnelExpose},
    model::{
        domain::Domain,
        fault::{Cause, Fault, Faults},
        policy::rule::Cidr,
        settings::cloud,
    },
};

const RANGES_FIELD: &str = "spec.expose.sourceRanges";
const HOSTNAME_FIELD: &str = "spec.expose.hostname";

/// external-dns would send one Tunnel's clients, and their passwords, to the other's database.
pub fn claimed_by(kind: Kind, claimant: &impl std::fmt::Display) -> Fault {
    Fault::new(
        Cause::Duplicate,
        HOSTNAME_FIELD,
        format!("is already claimed by {kind} {claimant}; choose another name"),
    )
}

#[derive(Clone, Debug, PartialEq)]
pub struct LoadBalancer {
    pub source_ranges: Vec<Cidr>,
    pub hostname: Option<Domain>,
    pub public: bool,
}

impl LoadBalancer {
    pub fn check(given: TunnelExpose, faults: &mut Faults) -> Self {
        let source_ranges = faults.convert(RANGES_FIELD, given.source_ranges);
        let public = given.public == Some(true);
        if public && source_ranges.as_ref().is_some_and(Vec::is_empty) {
            faults.add(Cause::Required, RANGES_FIELD, "is required for a public address; list the clients' ranges");
        }
        let hostname = given
            .hostname
            .filter(|name| !name.is_empty())
            .and_then(|name| faults.check(HOSTNAME_FIELD, name.try_into()));
        Self { source_ranges: source_ranges.unwrap_or_default(), hostname, public }
    }

    pub fn is_permitted(&self, settings: &cloud::ExposeSettings) -> bool {
        let mut faults = Faults::default();
        self.permit(settings, &mut faults);
        faults.is_empty()
    }

    /// Records what the settings do not allow.
    pub fn permit(&self, settings: &cloud::ExposeSettings, faults: &mut Faults) {
        let ask = |setting: &str| format!("is not enabled; ask whoever runs Tollgate to set {setting}");
        if !settings.enabled {
            return faults.add(Cause::Forbidden, "spec.expose", ask("expose.enabled"));
        }
        if self.public && !settings.public {
            faults.add(Cause::Forbidden, "spec.expose.public", ask("expose.public"));
        }
        let refusal = self.hostname.as_ref().and_then(|hostname| match &settings.domains[..] {
            [] => Some(ask("expose.domains")),
            domains => hostname.outside(domains, "expose.domains"),
        });
        refusal.into_iter().for_each(|message| faults.add(Cause::Forbidden, HOSTNAME_FIELD, message));
    }
}
