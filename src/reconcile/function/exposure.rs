//! Exposing a Function, and leaving nothing behind.

use serde_json::Value;

use super::{Functions, Pass};
use crate::{
    api::keys,
    caches::{records::FunctionRecord, registry},
    model::{
        fault::Faults,
        function::expose::{Exposure, Router, claimed_by},
        settings::Settings,
    },
    reconcile::{findings::unusable, subject::Subject},
    render,
    runtime::{
        Key,
        cache::State,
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
        let expose = record.function.expose.as_ref().filter(|_| !record.stored.is_terminating)?;
        let mut faults = Faults::default();
        let Some(exposure) =
            expose.resolve(&subject.key.namespace, &subject.key.name, &settings.functions, &mut faults)
        else {
            return Some(Err(Finding::no(Reason::Denied, faults.to_string())));
        };
        // Two replicas can admit the same host at once.
        let holder = record.claim.as_ref().and_then(|claim| self.0.caches.host_holder(claim));
        if let Some(holder) = holder.filter(|holder| *holder != subject.key) {
            return Some(Err(Finding::no(Reason::Conflict, claimed_by(&holder).to_string())));
        }
        let manifest =
            render::exposure::render(&subject.parent(), &exposure, record.function.deployer, &settings.functions);
        Some(Ok(Wanted { exposure, key: key_of(&manifest), manifest }))
    }

    /// Removes every exposing object but the one that is wanted. One in another namespace has
    /// no owner reference, so a finalizer is set before it is made and lifted after it is gone.
    pub(super) async fn unexpose(&self, pass: &mut Pass) -> Outcome {
        let caches = &self.0.caches;
        let stored = &pass.record.stored;
        // An invalid spec says nothing reliable about what is wanted, and a route that cannot be replaced must stay.
        if (!stored.faults.is_empty() || pass.obstacle.is_some() && pass.wanted().is_some()) && !stored.is_terminating {
            return Ok(Flow::Stop);
        }
        let keda_namespace = &pass.settings.functions.keda_namespace.0;
        for router in Router::ALL {
            let keep =
                pass.wanted().filter(|wanted| wanted.exposure.router() == router).map(|wanted| wanted.key.clone());
            // When the Function is deleted, the garbage collector decides about what it owns.
            let is_kept = |key: &Key| {
                keep.as_ref() == Some(key) || (stored.is_terminating && key.namespace == stored.key.namespace)
            };
            // Outside these, a tenant may have made the object, and must not be able to fail this Function with it.
            let is_at_home = |key: &Key| key.namespace == stored.key.namespace || *key.namespace == **keda_namespace;
            let routes_of = caches.routes_of(router);
            routes_of.prune_unless(&pass.subject.owner, |key| is_kept(key) || !is_at_home(key)).await?;
            if let Err(error) = routes_of.prune_unless(&pass.subject.owner, is_at_home).await {
                tracing::warn!(object = %stored.key, error = ?error.to_string(), "cannot remove a route outside KEDA's namespace");
            }
        }
        let is_distant = pass.wanted().is_some_and(|wanted| wanted.key.namespace != stored.key.namespace);
        let flow = if stored.is_terminating || pass.obstacle.is_some() { Flow::Stop } else { Flow::Continue };
        if !is_distant && stored.finalizer.is_set() {
            match self.check_pruned(&pass.record, keda_namespace) {
                // The finalizer is in nobody's way until the Function is deleted.
                Err(write::Error::Unwatched { .. }) if !stored.is_terminating => return Ok(flow),
                result => result?,
            }
        }
        pass.subject
            .set_finalizer(&self.0, &caches.functions, keys::EXPOSURE_FINALIZER, is_distant)
            .await
            .map(|()| flow)
    }

    /// Fails if KEDA's namespace may hold a route that the caches do not show. Only the finalizer leads back to it.
    fn check_pruned(&self, record: &FunctionRecord, keda_namespace: &str) -> Result<(), write::Error> {
        let caches = &self.0.caches;
        if caches.namespaces.get(&Key::new("", keda_namespace)).is_none_or(|namespace| namespace.is_terminating) {
            return Ok(());
        }
        for router in Router::ALL {
            let cache = &*caches.routes_of(router).cache;
            let may_be_used = record.function.expose.as_ref().is_none_or(|expose| expose.router == router);
            match registry::check(cache, keda_namespace) {
                _ if cache.is_lagging() => return Err(write::Error::Stale),
                Err(write::Error::Unwatched { .. }) if !may_be_used => {}
                result => result?,
            }
        }
        Ok(())
    }

    pub(super) async fn expose(&self, router: Router, pass: &mut Pass) -> Outcome {
        let routes_of = self.0.caches.routes_of(router);
        if let Some(wanted) = pass.wanted().filter(|wanted| {
            wanted.exposure.router() == router && routes_of.cache.state(&wanted.key.namespace) == State::Loaded
        }) {
            routes_of.apply(&pass.subject.owner, wanted.manifest.clone()).await?;
        }
        Ok(Flow::Continue)
    }

    /// The host that a router has admitted, or why there is none. `None` if the Function is cluster-local.
    pub(super) fn admitted<'a>(&self, pass: &'a Pass) -> Option<Result<(String, &'a Wanted), Finding>> {
        Some(pass.exposure.as_ref()?.as_ref().map_err(Finding::clone).and_then(|wanted| {
            let routes_of = self.0.caches.routes_of(wanted.exposure.router());
            let project =
                if wanted.exposure.router() == Router::Route { "OpenShift's router" } else { "the Gateway API" };
            if let Some(finding) = unusable(&*routes_of.cache, &wanted.key.namespace, project) {
                return Err(finding);
            }
            let object = routes_of
                .owned(&pass.subject.owner, &wanted.key)
                .map_or_else(|| wanted.manifest.clone(), |child| child.value());
            exposure::admitted(&wanted.exposure, &object).map(|host| (host, wanted))
        }))
    }
}
