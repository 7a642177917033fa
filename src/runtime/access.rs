//! Asks the API server what a user may do.

use std::time::Duration;

use futures::{StreamExt, stream::FuturesOrdered};
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec, SubjectAccessReviewStatus,
};
use k8s_openapi::jiff::Timestamp;
use kube::{Api, Client, api::PostParams};

use crate::{admission::rights::right, api::session::User};

/// Short of the 10 s that the API server gives a webhook, so that the user hears why.
const DEADLINE: Duration = Duration::from_secs(8);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the access review took more than {DEADLINE:?}")]
    Deadline,
    #[error("the access review failed: {0}")]
    Call(#[from] kube::Error),
    #[error("the access review failed: {cause}")]
    Authorizer {
        cause: String,
        /// Whether the API server went on to the other authorizers, so that RBAC has said no.
        has_asked_all: bool,
    },
}

#[derive(Clone, Copy)]
pub struct Allowed {
    /// Which of the rights.
    pub index: usize,
    pub is_by_rbac: bool,
}

/// A user who decides what a pod runs must be allowed to create pods.
pub async fn may_run_pods(client: &Client, user: &User, namespace: &str) -> Result<bool, Error> {
    let create =
        [("apps", "deployments"), ("", "pods")].map(|(group, resource)| right("create", group, resource, namespace));
    // One at a time, as nearly everyone has the first.
    let [deployments, pods] = create;
    match has_right(client, user, deployments).await {
        Ok(true) => Ok(true),
        first => {
            if has_right(client, user, pods).await? {
                Ok(true)
            } else {
                first
            }
        }
    }
}

pub async fn has_right(client: &Client, user: &User, right: ResourceAttributes) -> Result<bool, Error> {
    Ok(first_allowed(client, user, vec![right]).await?.is_some())
}

/// The first of `rights` that the user has. An authorizer that is down is an error and not a refusal, unless
/// another of the rights is allowed.
pub async fn first_allowed(
    client: &Client,
    user: &User,
    rights: Vec<ResourceAttributes>,
) -> Result<Option<Allowed>, Error> {
    let reviews = async {
        let mut failure = None;
        let mut answers =
            FuturesOrdered::from_iter(rights.into_iter().map(|right| review(client, user, right))).enumerate();
        while let Some((index, status)) = answers.next().await {
            let status = status?;
            if status.allowed {
                return Ok(Some(Allowed { index, is_by_rbac: is_by_rbac(&status) }));
            }
            let has_asked_all = status.denied != Some(true);
            failure = failure.or(status.evaluation_error.map(|cause| Error::Authorizer { cause, has_asked_all }));
        }
        match failure {
            Some(failure) if !authorizers_are_up(client, user).await => Err(failure),
            _ => Ok(None),
        }
    };
    tokio::time::timeout(DEADLINE, reviews).await.unwrap_or(Err(Error::Deadline))
}

/// Azure's fails on every verb that it does not know. So this asks for a usual one that few have, which every
/// authorizer then sees, under a name for which no answer is cached.
async fn authorizers_are_up(client: &Client, user: &User) -> bool {
    let name = Some(format!("absent-{}", Timestamp::now().as_nanosecond()));
    let right = ResourceAttributes { name, ..right("delete", "", "nodes", "") };
    let mut status = review(client, user, right.clone()).await;
    // The authorizers after RBAC were not asked.
    if status.as_ref().is_ok_and(is_by_rbac) {
        status = review(client, &User { username: "tollgate-nobody".into(), ..User::default() }, right).await;
    }
    status.is_ok_and(|status| !is_by_rbac(&status) && status.evaluation_error.is_none())
}

fn is_by_rbac(status: &SubjectAccessReviewStatus) -> bool {
    status.allowed && status.reason.as_ref().is_some_and(|why| why.starts_with("RBAC:"))
}

async fn review(client: &Client, user: &User, right: ResourceAttributes) -> kube::Result<SubjectAccessReviewStatus> {
    let spec = SubjectAccessReviewSpec {
        user: Some(user.username.clone()),
        uid: Some(user.uid.clone()),
        groups: Some(user.groups.clone()),
        extra: Some(user.extra.clone()),
        resource_attributes: Some(right),
        ..SubjectAccessReviewSpec::default()
    };
    let review = SubjectAccessReview { spec, ..Default::default() };
    Ok(Api::all(client.clone()).create(&PostParams::default(), &review).await?.status.unwrap_or_default())
}
