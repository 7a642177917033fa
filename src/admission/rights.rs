//! The rights that a user needs where Tollgate would otherwise act for them with its own.

use k8s_openapi::api::authorization::v1::ResourceAttributes;

use super::Request;
use crate::{
    api::{Kind, Object, function::Deployer},
    cloud::provider,
    model::{
        function::{
            Function,
            expose::{HOST_FIELD, Router},
        },
        names,
        proxy::POOL_FIELD,
    },
};

/// The verb on a NodePool that lets its holder run pods there.
const USE: &str = "use";

#[derive(Debug)]
pub struct Needed {
    pub right: ResourceAttributes,
    pub field: &'static str,
    /// For a user who lacks the right.
    pub message: String,
}

pub fn on_tunnel(verb: &str, namespace: &str, tunnel: &str) -> ResourceAttributes {
    ResourceAttributes { name: Some(tunnel.into()), ..right(verb, Kind::Tunnel.group(), "tunnels", namespace) }
}

pub fn right(verb: &str, group: &str, resource: &str, namespace: &str) -> ResourceAttributes {
    ResourceAttributes {
        verb: Some(verb.into()),
        group: Some(group.into()),
        resource: Some(resource.into()),
        namespace: Some(namespace.into()),
        ..ResourceAttributes::default()
    }
}

/// The review names the object's namespace, so that a RoleBinding there can give a team its pool.
pub(super) fn to_use_node_pool(request: &Request<'_>, object: &Object) -> Option<Needed> {
    let pool = object.spec["nodePool"].as_str().filter(|pool| names::is_subdomain(pool))?;
    // Nodes without a taint take any pod that selects them.
    provider(request.settings).pool_toleration(pool)?;
    request.old.is_none_or(|old| old.spec["nodePool"] != pool).then(|| Needed {
        right: ResourceAttributes {
            name: Some(pool.into()),
            ..right(USE, Kind::NodePool.group(), "nodepools", request.namespace)
        },
        field: POOL_FIELD,
        message: format!(
            "needs the verb {USE} on nodepools.tollgate.dev/{pool} in this namespace; ask the pool's owner for it"
        ),
    })
}

/// What the settings do not vouch for takes the right to make the route oneself, where it goes.
pub(super) fn to_expose(request: &Request<'_>, function: &Function, old: Option<&Function>) -> Vec<Needed> {
    let is_changed =
        |expose| old.is_none_or(|old| (old.expose.as_ref(), old.deployer) != (Some(expose), function.deployer));
    let Some(expose) = function.expose.as_ref().filter(|expose| is_changed(*expose)) else { return Vec::new() };
    let settings = &request.settings.functions;
    let is_keda = function.deployer == Deployer::Keda;
    let namespace = if is_keda { &settings.keda_namespace.0 } else { request.namespace };
    let has_free_host = expose.names_a_host() && settings.allowed_domains.is_empty();
    // A Gateway admits routes by their namespace, and this one would be in KEDA's.
    let (field, setting) = match expose.own_router(settings).filter(|_| is_keda) {
        _ if has_free_host => (HOST_FIELD, "functions.allowedDomains"),
        Some(choice) => choice,
        None => return Vec::new(),
    };
    let (group, resource) = match expose.router {
        Router::HttpRoute => ("gateway.networking.k8s.io", "httproutes"),
        Router::Ingress => ("networking.k8s.io", "ingresses"),
        Router::Route => ("route.openshift.io", "routes"),
    };
    let needed = |subresource: Option<&str>| Needed {
        right: ResourceAttributes {
            subresource: subresource.map(String::from),
            ..right("create", group, resource, namespace)
        },
        field,
        message: format!(
            "needs the right to create {resource}{} in namespace {namespace}; ask for that right, or for {setting} to cover it",
            subresource.map(|name| format!("/{name}")).unwrap_or_default()
        ),
    };
    [needed(None)].into_iter().chain((expose.router == Router::Route).then(|| needed(Some("custom-host")))).collect()
}
