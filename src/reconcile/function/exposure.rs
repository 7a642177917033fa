//! Applies a Function's route, and removes the routes that it no longer wants.

use serde_json::Value;

use super::{FunctionController, Pass};
use crate::{
    api::keys,
    caches::{records::FunctionRecord, registry},
    model::{function::expose::Router, settings::Settings},
    plan::{
        Verdict,
        function::{Route, WantedRoute},
    },
    reconcile::{failure, object::OwnObject},
    runtime::{
        Key,
        cache::State,
        controller::{Flow, Outcome, Why},
        write::{self, Retry},
    },
    status::conditions::Finding,
};

fn key_of(route: &WantedRoute) -> Key {
    Key::new(&route.location.namespace, &route.location.name)
}

/// OpenShift keeps a Route's host when it is cleared, so a Route that was made with one must be made again.
fn keeps_old_host(route: &WantedRoute) -> bool {
    route.exposure.host().is_none() && matches!(&route.live, Ok(Some(live)) if live["spec"]["subdomain"].is_null())
}

impl FunctionController {
    pub(super) fn read_route(
        &self,
        object: &OwnObject,
        record: &FunctionRecord,
        settings: &Settings,
    ) -> Result<Route, Why> {
        if record.stored.is_terminating {
            return Ok(Route::Terminating);
        }
        let holder = self.context.caches.host_holder(record);
        let other_holder = holder.filter(|holder| *holder != object.key).map(|holder| holder.to_string());
        let mut route = Route::new(&object.parent(), &record.function, settings, other_holder);
        if let Route::Wanted(wanted) = &mut route {
            let routes = self.context.caches.routes_of(wanted.exposure.router());
            if routes.cache.state(&wanted.location.namespace) == State::Loading {
                return Err("the cache of its route is loading");
            }
            wanted.live = self.live_route(object, wanted);
        }
        Ok(route)
    }

    pub(super) fn live_route(&self, object: &OwnObject, route: &WantedRoute) -> Result<Option<Value>, Finding> {
        let router = route.exposure.router();
        let routes = self.context.caches.routes_of(router);
        let project = if router == Router::Route { "OpenShift's router" } else { "the Gateway API" };
        failure::check_usable(&*routes.cache, &route.location.namespace, project)?;
        Ok(routes.owned(&object.owner, &key_of(route)).map(|child| child.value()))
    }

    /// A route in another namespace has no owner reference. So the Function gets a finalizer before such a
    /// route is made, and loses it after the route is gone.
    pub(super) async fn unexpose(&self, pass: &mut Pass) -> Outcome {
        let Pass { object, record, snapshot, .. } = pass;
        let wanted = snapshot.route.wanted();
        let flow = match (record.stored.is_terminating, &snapshot.verdict, snapshot.refusal()) {
            (true, ..) => Flow::Stop("it is terminating"),
            (_, Verdict::Invalid(_), _) => {
                return Ok(Flow::Stop("its spec is invalid, so the wanted route is unknown"));
            }
            (_, _, Some(_)) if wanted.is_some() => {
                return Ok(Flow::Stop("it is refused, so its route cannot be replaced"));
            }
            (_, _, Some(_)) => Flow::Stop("it is refused"),
            (_, _, None) => Flow::Continue,
        };
        let keda_namespace = &snapshot.settings.functions.keda_namespace.0;
        self.prune_routes(object, record, wanted, keda_namespace).await?;

        let needs_finalizer = wanted.is_some_and(|route| route.location.namespace != *object.key.namespace);
        if !needs_finalizer && record.stored.finalizer.is_set() {
            match self.check_pruned(record, keda_namespace) {
                // The finalizer does no harm until the Function is deleted.
                Err(write::Error::Unwatched { .. }) if !record.stored.is_terminating => return Ok(flow),
                result => result?,
            }
        }
        object.set_finalizer(&self.context.caches.functions, keys::EXPOSURE_FINALIZER, needs_finalizer).await?;
        Ok(flow)
    }

    async fn prune_routes(
        &self,
        object: &OwnObject,
        record: &FunctionRecord,
        wanted: Option<&WantedRoute>,
        keda_namespace: &str,
    ) -> Result<(), write::Error> {
        let is_local = |key: &Key| key.namespace == object.key.namespace;
        let is_expected = |key: &Key| is_local(key) || *key.namespace == *keda_namespace;
        for router in Router::ALL {
            let routes = self.context.caches.routes_of(router);
            let wanted = wanted.filter(|route| route.exposure.router() == router && !keeps_old_host(route)).map(key_of);
            // The garbage collector deletes what a terminating Function owns, unless it is to be orphaned.
            let is_kept = |key: &Key| wanted.as_ref() == Some(key) || (record.stored.is_terminating && is_local(key));
            routes.prune_unless(&object.owner, |key| is_kept(key) || !is_expected(key)).await?;
            // A tenant may have made a route in any other namespace, and must not be able to fail this Function with it.
            if let Err(error) = routes.prune_unless(&object.owner, is_expected).await {
                tracing::warn!(object = %object.key, error = ?error.to_string(), "cannot remove a route outside KEDA's namespace");
            }
        }
        Ok(())
    }

    /// Fails if KEDA's namespace may hold a route that the caches do not show. Without the finalizer it would stay for ever.
    fn check_pruned(&self, record: &FunctionRecord, keda_namespace: &str) -> Result<(), write::Error> {
        let caches = &self.context.caches;
        if caches.namespaces.get(&Key::new("", keda_namespace)).is_none_or(|namespace| namespace.is_terminating) {
            return Ok(());
        }
        for router in Router::ALL {
            let cache = &*caches.routes_of(router).cache;
            if cache.is_lagging() {
                return Err(Retry::CacheLags(cache.name()).into());
            }
            let may_be_used = record.function.expose.as_ref().is_none_or(|expose| expose.router == router);
            match registry::check(cache, keda_namespace) {
                Err(write::Error::Unwatched { .. }) if !may_be_used => {}
                result => result?,
            }
        }
        Ok(())
    }

    /// If the router's CRD cannot be used, the status says so.
    pub(super) async fn expose(&self, router: Router, Pass { object, snapshot, children, .. }: &mut Pass) -> Outcome {
        let routes = self.context.caches.routes_of(router);
        if let Some(wanted) = snapshot.route.wanted()
            && let Some(route) = children.as_ref().and_then(|children| children.route.as_ref())
            && wanted.exposure.router() == router
            && routes.cache.state(&wanted.location.namespace) == State::Loaded
        {
            routes.apply(&object.owner, route).await?;
        }
        Ok(Flow::Continue)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{model::function::expose::Exposure, render::exposure::Location, testing::value};

    #[test]
    fn a_route_is_made_again_only_when_its_host_is_cleared() {
        let is_replaced = |host: Option<&str>, live: &str| {
            keeps_old_host(&WantedRoute {
                exposure: Exposure::Route { host: host.map(String::from) },
                location: Location { namespace: "keda".into(), name: "a".into() },
                live: Ok(Some(value(live))),
            })
        };
        assert!(is_replaced(None, "spec: {host: a.test}"));
        assert!(!is_replaced(None, "spec: {subdomain: a}") && !is_replaced(Some("b.test"), "spec: {host: a.test}"));
    }
}
