//! Finds a missing permission at the start, and not at the first connection.

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec};
use kube::{Api, Client, api::PostParams};

use crate::api::Kind;

pub async fn check(client: &Client) -> Result<()> {
    let (namespace, tunnels) = (client.default_namespace(), Kind::Tunnel.group());
    // A port-forward over a WebSocket is a GET, and from Kubernetes 1.35 needs create as well.
    let needed = [
        ("get", tunnels, "tunnels"),
        ("list", tunnels, "tunnels"),
        ("list", "", "pods"),
        ("get", "", "pods/portforward"),
        ("create", "", "pods/portforward"),
    ];
    let reviews = needed.map(async |(verb, group, path)| {
        let (resource, subresource) = path.split_once('/').unwrap_or((path, ""));
        let [verb_, group, resource, subresource, namespace] =
            [verb, group, resource, subresource, namespace].map(|text| Some(text.to_string()));
        let attributes =
            ResourceAttributes { verb: verb_, group, resource, subresource, namespace, ..Default::default() };
        let spec = SelfSubjectAccessReviewSpec { resource_attributes: Some(attributes), ..Default::default() };
        let review = Api::all(client.clone())
            .create(&PostParams::default(), &SelfSubjectAccessReview { spec, ..Default::default() })
            .await?;
        Ok::<_, kube::Error>((!review.status.is_some_and(|status| status.allowed)).then(|| format!("{verb} {path}")))
    });
    let missing: Vec<_> =
        try_join_all(reviews).await.context("cannot reach the cluster")?.into_iter().flatten().collect();
    ensure!(
        missing.is_empty(),
        "you may not {} in namespace {namespace}; the ClusterRole tollgate-connect grants that: \
         kubectl -n {namespace} create rolebinding tollgate-connect --clusterrole tollgate-connect --user YOU",
        missing.join(", ")
    );
    Ok(())
}
