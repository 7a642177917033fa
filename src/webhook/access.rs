//! The access review: a user who decides what a pod runs must be allowed to create pods.

use std::time::Duration;

use k8s_openapi::api::authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec};
use kube::{Api, Client, api::PostParams};

use super::review::{User, parse};

/// Short of the API server's own 10 s, so that the user hears why.
const DEADLINE: Duration = Duration::from_secs(8);
/// The API server's limit on request headers, from which identities come.
const MAX_IDENTITY_BYTES: usize = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the access review took more than {DEADLINE:?}")]
    Deadline,
    #[error("the access review failed: {0}")]
    Call(#[from] kube::Error),
}

pub async fn may_run_pods(client: &Client, user: &User<'_>, namespace: &str) -> Result<bool, Error> {
    let api = Api::<SubjectAccessReview>::all(client.clone());
    let may_create = async |group: &str, resource: &str| {
        let spec = SubjectAccessReviewSpec {
            user: Some(user.username.to_string()),
            uid: parse("uid", user.uid, MAX_IDENTITY_BYTES).unwrap_or_default(),
            groups: parse("groups", user.groups, MAX_IDENTITY_BYTES).unwrap_or_default(),
            extra: parse("extra", user.extra, MAX_IDENTITY_BYTES).unwrap_or_default(),
            resource_attributes: Some(ResourceAttributes {
                verb: Some("create".into()),
                group: Some(group.into()),
                resource: Some(resource.into()),
                namespace: Some(namespace.into()),
                ..ResourceAttributes::default()
            }),
            ..SubjectAccessReviewSpec::default()
        };
        let review = api.create(&PostParams::default(), &SubjectAccessReview { spec, ..Default::default() }).await?;
        Ok::<_, Error>(review.status.is_some_and(|status| status.allowed))
    };
    let either = async { Ok(may_create("apps", "deployments").await? || may_create("", "pods").await?) };
    tokio::time::timeout(DEADLINE, either).await.unwrap_or(Err(Error::Deadline))
}
