//! Finds a missing permission at the start, and not at the first connection.

use anyhow::{Result, bail, ensure};
use futures::future::try_join_all;
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec};
use kube::{Api, Client, api::PostParams};

use super::explain;
use crate::{
    admission::rights::on_tunnel,
    api::Kind,
    model::session::{CONNECT, REQUEST},
};

/// A verb, and a resource with its subresource.
pub type Right = (&'static str, &'static str);

/// A port-forward over a WebSocket is a GET, and from Kubernetes 1.35 needs create as well.
pub const PORT_FORWARD: [Right; 3] = [("list", "pods"), ("get", "pods/portforward"), ("create", "pods/portforward")];
const READ_TUNNELS: [Right; 2] = [("get", "tunnels"), ("list", "tunnels")];
/// `connect` works without these, but opens connections more slowly.
pub const WATCH: [Right; 2] = [("watch", "tunnels"), ("watch", "pods")];
const HOLD_SESSIONS: [Right; 4] =
    [("create", "sessions"), ("list", "sessions"), ("watch", "sessions"), ("patch", "sessions")];

/// Fails unless the user may connect in the client's namespace.
pub async fn check(client: &Client) -> Result<()> {
    require(client, &[&READ_TUNNELS[..], &PORT_FORWARD].concat()).await
}

/// The verb by which the user may start a Session on a Tunnel. It fails if there is none.
pub async fn session_verb(client: &Client, tunnel: &str) -> Result<&'static str> {
    let namespace = client.default_namespace();
    let may = |verb| is_allowed(client, on_tunnel(verb, namespace, tunnel));
    match tokio::try_join!(may(CONNECT), may(REQUEST), require(client, &HOLD_SESSIONS))? {
        (true, ..) => Ok(CONNECT),
        (_, true, ()) => Ok(REQUEST),
        _ => bail!(
            "Tunnel {tunnel} requires a Session, and you may not start one; ask an admin of namespace {namespace} \
             for the verb {CONNECT} on tunnels/{tunnel}, or for {REQUEST} to start one with approval"
        ),
    }
}

async fn require(client: &Client, rights: &[Right]) -> Result<()> {
    let namespace = client.default_namespace();
    let missing = missing(client, namespace, rights).await?;
    ensure!(
        missing.is_empty(),
        "you may not {} in namespace {namespace}; the ClusterRole tollgate-connect grants that: \
         kubectl -n {namespace} create rolebinding tollgate-connect --clusterrole tollgate-connect --user YOU",
        missing.join(", ")
    );
    Ok(())
}

/// The rights that the user lacks, each as `VERB RESOURCE`.
pub async fn missing(client: &Client, namespace: &str, rights: &[Right]) -> Result<Vec<String>> {
    let reviews = rights.iter().map(|(verb, path)| async move {
        let (resource, subresource) = path.split_once('/').unwrap_or((path, ""));
        let kind = Kind::ALL.into_iter().find(|kind| kind.resource().plural == resource);
        let attributes = ResourceAttributes {
            verb: Some(verb.to_string()),
            group: kind.map(|kind| kind.group().into()),
            resource: Some(resource.into()),
            subresource: Some(subresource.into()),
            namespace: Some(namespace.into()),
            ..Default::default()
        };
        anyhow::Ok((!is_allowed(client, attributes).await?).then(|| format!("{verb} {path}")))
    });
    Ok(try_join_all(reviews).await?.into_iter().flatten().collect())
}

async fn is_allowed(client: &Client, attributes: ResourceAttributes) -> Result<bool> {
    let spec = SelfSubjectAccessReviewSpec { resource_attributes: Some(attributes), ..Default::default() };
    let review = SelfSubjectAccessReview { spec, ..Default::default() };
    let review = Api::all(client.clone()).create(&PostParams::default(), &review).await.map_err(explain)?;
    Ok(review.status.is_some_and(|status| status.allowed))
}
