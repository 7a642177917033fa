//! Sessions as a user sees them: holding one, reading the record, approving and ending.

mod clock;
mod held;
mod stream;

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use anyhow::{Context, Result, bail};
use futures::{StreamExt, stream::select_all};
use kube::{
    Api, Client, ResourceExt,
    api::{DynamicObject, Patch, PatchParams},
    runtime::{WatchStreamExt, watcher},
};
use serde_json::{Value, json};

pub use self::{
    held::{Held, Phase, Terms},
    stream::Stream,
};
use super::{explain, is_forbidden, namespaces};
use crate::{
    api::{
        Kind,
        session::{Session, SessionState},
    },
    model::fault::quote,
    record::Summary,
};

/// Each conflict means that someone else has written the Session, which happens only a few times in its life.
const MAX_CONFLICTS: usize = 10;

/// Names the role, unless Tollgate's webhook has refused the request and given its own remedy.
fn explain_with_role(error: kube::Error, role: &str, namespace: &str) -> anyhow::Error {
    if !is_forbidden(&error) {
        return explain(error);
    }
    anyhow::anyhow!(
        "{}; the ClusterRole {role} grants that: kubectl -n {namespace} create rolebinding {role} --clusterrole {role} --user YOU",
        explain(error)
    )
}

pub struct SessionApi {
    client: Client,
}

impl SessionApi {
    pub fn new(client: Client) -> Self {
        Self { client }
    }

    fn explain(&self, error: kube::Error) -> anyhow::Error {
        explain_with_role(error, "tollgate-approve", self.client.default_namespace())
    }

    fn api(&self, namespace: &str) -> Api<Session> {
        Api::namespaced(self.client.clone(), namespace)
    }

    /// The oldest first, with a warning if some namespaces are left out.
    pub async fn list(&self, all_namespaces: bool) -> Result<(Vec<Summary>, Option<String>)> {
        let listed = namespaces::list(&self.client, Kind::Session, all_namespaces).await;
        let listed = listed.map_err(|error| self.explain(error)).context("cannot list Sessions")?;
        let parsed = listed.objects.into_iter().map(DynamicObject::try_parse::<Session>);
        let mut sessions = parsed.map(|session| Ok(Summary::of(&session?))).collect::<Result<Vec<_>>>()?;
        sessions.sort_by(|a, b| a.requested_at.cmp(&b.requested_at));
        Ok((sessions, listed.warning))
    }

    pub async fn get(&self, name: &str) -> Result<Summary> {
        self.read(name).await.map(|session| Summary::of(&session))
    }

    async fn read(&self, name: &str) -> Result<Session> {
        let namespace = self.client.default_namespace();
        let session = self.api(namespace).get_opt(name).await.map_err(|error| self.explain(error))?;
        session.with_context(|| {
            format!("no Session {name} in namespace {namespace}; check -n and `tollgate session list`")
        })
    }

    /// Approves or denies the Session that the user has seen, unless someone else has decided first.
    pub async fn decide(&self, seen: &Summary, spec: &Value) -> Result<Summary> {
        for _ in 0..MAX_CONFLICTS {
            let session = self.read(&seen.name).await?;
            check_undecided(&Summary::of(&session))?;
            // Without the version, a second approval would change nothing and so succeed.
            let metadata = json!({"uid": seen.uid, "resourceVersion": session.resource_version()});
            match self.patch(seen, json!({"metadata": metadata, "spec": spec})).await {
                Err(kube::Error::Api(status)) if status.code == 409 => {}
                result => return result.map_err(|error| self.explain(error)),
            }
        }
        bail!("it keeps changing; try again")
    }

    /// The uid keeps the change from a Session that has since taken the name.
    pub async fn end(&self, session: &Summary, note: Option<&str>) -> Result<Summary> {
        let mut patch = json!({"metadata": {"uid": session.uid}, "spec": {"ended": true}});
        note.into_iter().for_each(|note| patch["spec"]["endNote"] = note.into());
        self.patch(session, patch).await.map_err(|error| self.explain(error))
    }

    async fn patch(&self, session: &Summary, patch: Value) -> kube::Result<Summary> {
        let patched =
            self.api(&session.namespace).patch(&session.name, &PatchParams::default(), &Patch::Merge(patch)).await?;
        Ok(Summary::of(&patched))
    }

    /// Waits until every pod has confirmed the end of each Session, or for `limit`. Gives them as last seen.
    pub async fn wait_until_closed(&self, sessions: Vec<Summary>, limit: Duration) -> Vec<Summary> {
        let config = match &sessions[..] {
            [only] => watcher::Config::default().fields(&format!("metadata.name={}", only.name)),
            _ => watcher::Config::default(),
        };
        let namespaces = BTreeSet::from_iter(sessions.iter().map(|session| &session.namespace));
        let watch = |namespace: &String| {
            watcher(self.api(namespace), config.clone()).default_backoff().touched_objects().boxed()
        };
        let mut changes = select_all(namespaces.into_iter().map(watch));
        let mut latest: HashMap<_, _> = sessions.into_iter().map(|session| (session.uid.clone(), session)).collect();
        let _ = tokio::time::timeout(limit, async {
            while latest.values().any(|session| session.state != Some(SessionState::Ended))
                && let Some(change) = changes.next().await
            {
                if let Ok(session) = change.as_ref().map(Summary::of) {
                    latest.entry(session.uid.clone()).and_modify(|old| *old = session);
                }
            }
        })
        .await;
        let mut sessions = Vec::from_iter(latest.into_values());
        sessions.sort_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
        sessions
    }
}

pub fn check_undecided(session: &Summary) -> Result<()> {
    match (&session.approved_by, &session.ended_by) {
        (Some(approver), _) => bail!("it was already approved by {}", quote(approver)),
        (_, Some(user)) if session.is_denied => bail!("it was already denied by {}", quote(user)),
        _ => Ok(()),
    }
}
