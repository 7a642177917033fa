//! Asks the API server what a user may do.

use std::time::Duration;

use k8s_openapi::api::authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec};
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
    #[error("the access review failed: {0}")]
    Authorizer(String),
}

/// A user who decides what a pod runs must be allowed to create pods.
pub async fn may_run_pods(client: &Client, user: &User, namespace: &str) -> Result<bool, Error> {
    let create =
        [("apps", "deployments"), ("", "pods")].map(|(group, resource)| right("create", group, resource, namespace));
    Ok(first_allowed(client, user, create.into()).await?.is_some())
}

pub async fn has_right(client: &Client, user: &User, right: ResourceAttributes) -> Result<bool, Error> {
    Ok(first_allowed(client, user, vec![right]).await?.is_some())
}

/// The first of `verbs` for which the user has the right that `right_to` gives.
pub async fn first_verb(
    client: &Client,
    user: &User,
    verbs: &[&'static str],
    right_to: impl Fn(&str) -> ResourceAttributes,
) -> Result<Option<&'static str>, Error> {
    let rights = verbs.iter().map(|verb| right_to(verb)).collect();
    Ok(first_allowed(client, user, rights).await?.map(|index| verbs[index]))
}

/// An authorizer that fails is an error and not a refusal, unless a later right is allowed.
async fn first_allowed(client: &Client, user: &User, rights: Vec<ResourceAttributes>) -> Result<Option<usize>, Error> {
    let api = Api::<SubjectAccessReview>::all(client.clone());
    let reviews = async {
        let mut failure = None;
        for (index, right) in rights.into_iter().enumerate() {
            let spec = SubjectAccessReviewSpec {
                user: Some(user.username.clone()),
                uid: Some(user.uid.clone()),
                groups: Some(user.groups.clone()),
                extra: Some(user.extra.clone()),
                resource_attributes: Some(right),
                ..SubjectAccessReviewSpec::default()
            };
            let review =
                api.create(&PostParams::default(), &SubjectAccessReview { spec, ..Default::default() }).await?;
            let status = review.status.unwrap_or_default();
            if status.allowed {
                return Ok(Some(index));
            }
            failure =
                failure.or(status.evaluation_error.filter(|error| !error.is_empty() && status.denied != Some(true)));
        }
        failure.map_or(Ok(None), |error| Err(Error::Authorizer(error)))
    };
    tokio::time::timeout(DEADLINE, reviews).await.unwrap_or(Err(Error::Deadline))
}
