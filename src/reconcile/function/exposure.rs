//! Exposing a Function, and leaving nothing behind.

use serde_json::Value;

use super::{Functions, Pass};
use crate::{
    api::keys,
    caches::records::FunctionRecord,
    model::{
        fault::Faults,
        function::expose::{Exposure, Router, claimed_by},
        settings::Settings,
    },
    reconcile::{findings::missing_crd, subject::Subject},
    render,
    runtime::{
        Key,
        children::key_of,
        controller::{Flow, Outcome},
        write,
    },
    status::{conditions::Finding, exposure, reason::Reason},
};

pub struct Wanted {
    pub exposure: Exposure,
    pub key: Key,
    manifest: Value,
}

impl Pass {
    pub(super) fn wanted(&self) -> Option<&Wanted> {
        self.exposure.as_ref()?.as_ref().ok()
    }
}

impl Functions {
    pub(super) fn wanted_exposure(
        &self,
        subject: &Subject,
        record: &FunctionRecord,
        settings: &Settings,
    ) -> Option<Result<Wanted, Finding>> {
        let (expose, mut faults) =
            (record.function.expose.as_ref().filter(|_| !record.stored.deleting)?, Faults::default());
        let Some(exposure) =
            expose.resolve(&subject.key.namespace, &subject.key.name, &settings.functions, &mut faults)
        else {
            return Some(Err(Finding::no(Reason::Denied, faults.to_string())));
        };
        // Two replicas can admit the same host at once. The older Function keeps it.
        let rivals = self.0.caches.rivals(record, settings.functions.domain.as_ref());
        if let Some(senior) = rivals.iter().find(|rival| rival.stored.seniority() < record.stored.seniority()) {
            return Some(Err(Finding::no(Reason::Conflict, claimed_by(&senior.stored.key).to_string())));
        }
        let manifest =
            render::exposure::render(&subject.parent(), &exposure, record.function.deployer, &settings.functions);
        Some(Ok(Wanted { exposure, key: key_of(&manifest), manifest }))
    }

    /// Removes every exposing object but the one that is wanted. One in another namespace has
    /// no owner reference, so a finalizer is set before it is made and lifted after it is gone.
    pub(super) async fn unexpose(&self, pass: &mut Pass) -> Outcome {
        let (caches, stored) = (&self.0.caches, &pass.record.stored);
        // An invalid spec says nothing reliable about what is wanted, and a route that cannot be replaced must stay.
        if (!stored.faults.is_empty() || pass.obstacle.is_some() && pass.wanted().is_some()) && !stored.deleting {
            return Ok(Flow::Stop);
        }
        for router in Router::ALL {
            let keep =
                pass.wanted().filter(|wanted| wanted.exposure.router() == router).map(|wanted| wanted.key.clone());
            // When the Function is deleted, the garbage collector decides about what it owns.
            let is_kept =
                |key: &Key| keep.as_ref() == Some(key) || (stored.deleting && key.namespace == stored.key.namespace);
            caches.exposers(router).prune_unless(&pass.subject.owner, is_kept).await?;
        }
        let is_distant = pass.wanted().is_some_and(|wanted| wanted.key.namespace != stored.key.namespace);
        // A route that the cache has yet to see was not pruned, and only the finalizer leads back to it.
        let may_linger = || Router::ALL.into_iter().any(|router| caches.exposers(router).cache.is_lagging());
        if !is_distant && stored.finalizers.iter().any(|name| name == keys::EXPOSURE_FINALIZER) && may_linger() {
            return Err(write::Error::Stale);
        }
        let flow = if stored.deleting || pass.obstacle.is_some() { Flow::Stop } else { Flow::Continue };
        pass.subject
            .set_finalizer(&self.0, &caches.functions, keys::EXPOSURE_FINALIZER, is_distant)
            .await
            .map(|()| flow)
    }

    pub(super) async fn expose(&self, router: Router, pass: &mut Pass) -> Outcome {
        let exposers = self.0.caches.exposers(router);
        if let Some(wanted) =
            pass.wanted().filter(|wanted| wanted.exposure.router() == router && exposers.cache.is_installed())
        {
            exposers.apply(&pass.subject.owner, wanted.manifest.clone()).await?;
        }
        Ok(Flow::Continue)
    }

    /// The host that a router has admitted, or why there is none. `None` if the Function is cluster-local.
    pub(super) fn admitted<'a>(&self, pass: &'a Pass) -> Option<Result<(String, &'a Wanted), Finding>> {
        Some(pass.exposure.as_ref()?.as_ref().map_err(Finding::clone).and_then(|wanted| {
            let exposers = self.0.caches.exposers(wanted.exposure.router());
            if !exposers.cache.is_installed() {
                let project =
                    if wanted.exposure.router() == Router::Route { "OpenShift's router" } else { "the Gateway API" };
                return Err(missing_crd(&exposers.cache.resource, project));
            }
            let object = exposers
                .owned(&pass.subject.owner, &wanted.key)
                .map_or_else(|| wanted.manifest.clone(), |child| child.value());
            exposure::admitted(&wanted.exposure, &object).map(|host| (host, wanted))
        }))
    }
}
