//! Finds a missing permission at the start, and not at the first connection.
//!
//! A review's no is only advice: behind an access proxy it can come where the request itself would pass.

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec};
use kube::{Api, Client, api::PostParams};

use super::{explain, forward::Forward, tunnel::Directory};
use crate::{api::Kind, model::proxy::ADMIN_PORT};

/// A verb, and a resource with its subresource.
pub type Right = (&'static str, &'static str);

/// A port-forward over a WebSocket is a GET, and from Kubernetes 1.35 needs create as well.
pub const PORT_FORWARD: [Right; 3] = [("list", "pods"), ("get", "pods/portforward"), ("create", "pods/portforward")];
const READ_TUNNELS: [Right; 2] = [("get", "tunnels"), ("list", "tunnels")];
/// `connect` works without these, but opens connections more slowly.
pub const WATCH: [Right; 2] = [("watch", "tunnels"), ("watch", "pods")];
const HOLD_SESSIONS: [Right; 4] =
    [("create", "sessions"), ("list", "sessions"), ("watch", "sessions"), ("patch", "sessions")];

/// Fails if the user may not connect in the client's namespace.
pub async fn check(client: &Client) -> Result<()> {
    match require(client, &[&READ_TUNNELS[..], &PORT_FORWARD].concat()).await {
        Err(advice) if try_rights(client).await.is_err() => Err(advice),
        _ => Ok(()),
    }
}

async fn try_rights(client: &Client) -> Result<()> {
    let directory = Directory::new(client.clone());
    let (_, _, pods) = tokio::try_join!(directory.names(None), directory.record("any"), directory.pods())?;
    match pods.iter().find(|pod| pod.is_serving && !pod.is_unreachable) {
        Some(pod) => Forward::open(client, directory.namespace(), &pod.name, ADMIN_PORT).await.map(drop),
        None => Ok(()),
    }
}

/// Fails if the user seems to lack a right that holding a Session takes, apart from the verb on its Tunnel.
pub async fn advise_on_sessions(client: &Client) -> Result<()> {
    require(client, &HOLD_SESSIONS).await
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

pub async fn is_allowed(client: &Client, attributes: ResourceAttributes) -> Result<bool> {
    let spec = SelfSubjectAccessReviewSpec { resource_attributes: Some(attributes), ..Default::default() };
    let review = SelfSubjectAccessReview { spec, ..Default::default() };
    let review = Api::all(client.clone()).create(&PostParams::default(), &review).await.map_err(explain)?;
    Ok(review.status.is_some_and(|status| status.allowed))
}
