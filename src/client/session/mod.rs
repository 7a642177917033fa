//! Sessions as a user sees them: holding one, reading the record, approving and ending.

mod clock;
mod held;
mod stream;
mod summary;

use std::{collections::HashMap, pin::pin, time::Duration};

use anyhow::{Context, Result};
use futures::StreamExt;
use kube::{
    Api, Client, ResourceExt,
    api::{DynamicObject, ListParams, Patch, PatchParams},
    runtime::{WatchStreamExt, watcher},
};
use serde_json::json;

pub use self::{
    held::{Held, Phase, Terms},
    stream::Stream,
    summary::Summary,
};
use super::explain;
use crate::api::{
    Kind,
    session::{Session, SessionState},
};

/// The Tunnels that do not require Sessions, each as `NAMESPACE/NAME`.
pub async fn open_tunnels(client: Client, all_namespaces: bool) -> Result<Vec<String>> {
    let resource = Kind::Tunnel.resource();
    let api: Api<DynamicObject> =
        if all_namespaces { Api::all_with(client, &resource) } else { Api::default_namespaced_with(client, &resource) };
    let tunnels = api.list(&ListParams::default()).await.map_err(explain)?;
    let open = tunnels.iter().filter(|tunnel| tunnel.data["spec"]["sessions"]["required"] != true);
    Ok(open.map(|tunnel| format!("{}/{}", tunnel.namespace().unwrap_or_default(), tunnel.name_any())).collect())
}

/// The Sessions of the client's namespace, or of all.
pub struct SessionApi {
    client: Client,
    api: Api<Session>,
}

impl SessionApi {
    pub fn new(client: Client, all_namespaces: bool) -> Self {
        let api = if all_namespaces { Api::all(client.clone()) } else { Api::default_namespaced(client.clone()) };
        Self { client, api }
    }

    /// The oldest first.
    pub async fn list(&self, user: Option<&str>) -> Result<Vec<Summary>> {
        let listed = self.api.list(&ListParams::default()).await.map_err(explain).context("cannot list Sessions")?;
        let mut sessions: Vec<Summary> = listed.iter().map(Summary::new).collect();
        sessions.retain(|session| user.is_none_or(|user| session.user == user));
        sessions.sort_by(|a, b| a.requested_at.cmp(&b.requested_at));
        Ok(sessions)
    }

    pub async fn get(&self, name: &str) -> Result<Summary> {
        let namespace = self.client.default_namespace();
        let session = self.api.get_opt(name).await.map_err(explain)?;
        session.as_ref().map(Summary::new).with_context(|| {
            format!("no Session {name} in namespace {namespace}; check -n and `tollgate session list`")
        })
    }

    pub async fn approve(&self, session: &Summary) -> Result<Summary> {
        self.set(session, "approved").await
    }

    pub async fn end(&self, session: &Summary) -> Result<Summary> {
        self.set(session, "ended").await
    }

    /// The uid keeps the change from a Session that has since taken the name.
    async fn set(&self, session: &Summary, field: &str) -> Result<Summary> {
        let patch = Patch::Merge(json!({"metadata": {"uid": session.uid}, "spec": {field: true}}));
        let api = Api::<Session>::namespaced(self.client.clone(), &session.namespace);
        Ok(Summary::new(&api.patch(&session.name, &PatchParams::default(), &patch).await.map_err(explain)?))
    }

    /// Waits until every pod has confirmed the end of each Session, or for `limit`. Gives them as last seen.
    pub async fn wait_until_closed(&self, sessions: Vec<Summary>, limit: Duration) -> Vec<Summary> {
        let config = match &sessions[..] {
            [only] => watcher::Config::default().fields(&format!("metadata.name={}", only.name)),
            _ => watcher::Config::default(),
        };
        let mut latest: HashMap<_, _> = sessions.into_iter().map(|session| (session.uid.clone(), session)).collect();
        let mut changes = pin!(watcher(self.api.clone(), config).default_backoff().touched_objects());
        let _ = tokio::time::timeout(limit, async {
            while latest.values().any(|session| session.state != Some(SessionState::Ended))
                && let Some(change) = changes.next().await
            {
                if let Ok(session) = change.as_ref().map(Summary::new) {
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
