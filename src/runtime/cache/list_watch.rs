//! Lists and watches. kube's watcher parses a page whole, so one large or deep object would stop it.

use std::{
    ops::ControlFlow,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures::future::join_all;
use k8s_openapi::api::core::v1::Namespace;
use kube::{
    Client,
    api::{ApiResource, ListParams, WatchParams},
};

use super::{Cache, LeftOut, List, Record, state::NamespaceWatch};
use crate::runtime::{
    raw::{Fields, RawObject},
    response::{Error, Response, list_page, named, requests},
    split::Layout,
};

/// The API server is asked to end each watch this soon, so a connection that outlasts it is dead.
const WATCH_SECONDS: u32 = 20;
pub const SILENCE_LIMIT: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 5);
/// The API server holds a page in its memory.
const PAGE_SIZE: u32 = 100;
const MIN_RETRY: Duration = Duration::from_millis(250);
const MAX_RETRY: Duration = Duration::from_secs(5);
/// The API server no longer has the version that was asked for.
const EXPIRED: u16 = 410;

impl<T: Record> Cache<T> {
    /// Keeps the cache current for ever. A kind whose CRD is missing is asked for until it arrives.
    pub async fn run(self: Arc<Self>, client: Client) {
        join_all(self.watches.iter().map(|watch| self.follow(watch, &client))).await;
    }

    async fn follow(&self, watch: &NamespaceWatch, client: &Client) {
        // Where the next watch starts. Without it, a list comes first.
        let mut version = None;
        let mut retry = MIN_RETRY;
        loop {
            let Err(error) = self.list_and_watch(watch, client, &mut version).await else {
                retry = MIN_RETRY;
                version = version.filter(|_| !self.may_now_be_whole(watch));
                continue;
            };
            if error.code().is_some_and(|code| code != 429) {
                version = None;
            }
            if error.code() != Some(EXPIRED) {
                self.note_failure(watch, client, &error).await;
            }
            tokio::time::sleep(retry).await;
            retry = (retry * 2).min(MAX_RETRY);
        }
    }

    /// Whether a new list might have room for what was left out.
    fn may_now_be_whole(&self, watch: &NamespaceWatch) -> bool {
        let has_room = |namespace: &Arc<str>| {
            watch.covers(namespace) && self.selection.usage.iter().any(|usage| usage.is_within_budget(namespace))
        };
        watch.may_have_room.swap(false, Relaxed) || self.incomplete.lock().iter().any(has_room)
    }

    async fn note_failure(&self, watch: &NamespaceWatch, client: &Client, error: &Error) {
        let was_failing = watch.is_failing();
        if watch.fail(error, self.selection.is_optional) {
            self.state_changes.send_replace(());
        }
        if watch.is_failing() && !was_failing {
            tracing::warn!(kind = self.resource.kind, namespace = watch.namespace, %error, "watch failed; retrying");
        }
        let is_empty = match (error.code(), &watch.namespace) {
            (Some(404), _) => true,
            // The RoleBinding goes with its namespace, before the watch has seen the other objects go.
            (Some(403), Some(namespace)) => !self.keys(Some(namespace)).is_empty() && is_gone(client, namespace).await,
            _ => false,
        };
        if is_empty {
            self.replace_all(watch, List::new());
        }
        if error.code() == Some(403) {
            watch.overdue.store(0, Relaxed);
        }
    }

    async fn list_and_watch(
        &self,
        watch: &NamespaceWatch,
        client: &Client,
        version: &mut Option<String>,
    ) -> Result<(), Error> {
        let version = match version {
            Some(version) => version,
            None => version.insert(self.list(watch, client).await?),
        };
        let params = WatchParams {
            label_selector: self.selection.labels.clone(),
            field_selector: self.selection.fields.clone(),
            ..WatchParams::default().timeout(WATCH_SECONDS)
        };
        let requests = requests(&self.resource, watch.namespace.as_deref());
        let request =
            if T::METADATA_ONLY { requests.watch_metadata(&params, version) } else { requests.watch(&params, version) };
        let response = Response::to(client, request).await?;
        let was_failing = watch.is_failing();
        if watch.succeed() {
            self.state_changes.send_replace(());
        }
        if was_failing {
            tracing::info!(kind = self.resource.kind, namespace = watch.namespace, "watch resumed");
        }
        response.each(Layout::Sequence, |event| self.take_event(watch, &Fields::parse(event), version)).await.map(drop)
    }

    /// Returns the list's resource version.
    async fn list(&self, watch: &NamespaceWatch, client: &Client) -> Result<String, Error> {
        let mut params = ListParams {
            label_selector: self.selection.labels.clone(),
            field_selector: self.selection.fields.clone(),
            ..ListParams::default().limit(PAGE_SIZE)
        };
        let requests = requests(&self.resource, watch.namespace.as_deref());
        let mut listed = List::new();
        loop {
            let request = if T::METADATA_ONLY { requests.list_metadata(&params) } else { requests.list(&params) };
            let read = |object: &RawObject<'_>| self.read_listed(object, &mut listed);
            let end = list_page(client, request, read).await?;
            params.continue_token = end.continue_token;
            if params.continue_token.is_none() {
                self.replace_all(watch, listed);
                watch.advance(end.version.parse().unwrap_or(0));
                return Ok(end.version);
            }
        }
    }

    fn take_event(&self, watch: &NamespaceWatch, event: &Fields<'_>, version: &mut String) -> ControlFlow<Error> {
        let object = RawObject::parse(event.text("object"));
        match event.get::<String>("type").as_deref() {
            Some("ADDED" | "MODIFIED") => match self.read(&object) {
                Ok(record) => self.commit(vec![(object.key.clone(), record)]),
                Err(LeftOut) => self.note_left_out(&object.key.namespace),
            },
            Some("DELETED") => {
                if self.incomplete.lock().contains(&object.key.namespace) {
                    watch.may_have_room.store(true, Relaxed);
                }
                self.commit(vec![(object.key.clone(), None)]);
            }
            Some("BOOKMARK") => {}
            _ => return ControlFlow::Break(Error::from_status(&object.fields, 500)),
        }
        watch.advance(object.version);
        if let Some(seen) = object.metadata.get("resourceVersion") {
            *version = seen;
        }
        ControlFlow::Continue(())
    }
}

/// Whether the namespace is known to be deleted or terminating.
async fn is_gone(client: &Client, namespace: &str) -> bool {
    let request = requests(&ApiResource::erase::<Namespace>(&()), None).list_metadata(&named(namespace));
    let mut is_active = false;
    list_page(client, request, |found| is_active = !found.is_terminating()).await.is_ok() && !is_active
}
