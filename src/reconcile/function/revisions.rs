//! Keeps the specs of a Function's last revisions, for `tollgate rollout undo`.
//!
//! They are read only while a build is unfinished, so they are not cached.

use std::time::Duration;

use k8s_openapi::api::apps::v1::ControllerRevision;
use kube::{
    api::{ApiResource, ListParams},
    runtime::events::EventType,
};
use serde_json::{Value, json};

use super::{FunctionController, Pass};
use crate::{
    api::{
        function::{FunctionStatus, Revision},
        keys,
    },
    model::{
        fault::Faults,
        function::{Function, built::Built, revision},
        input::limits::MAX_SPEC_BYTES,
    },
    plan::{
        Verdict,
        function::{self as plan, Build, Route, Snapshot},
    },
    reconcile::object::OwnObject,
    render::{self, Parent},
    runtime::{
        child::Owner,
        controller::{Flow, Outcome},
        raw::RawObject,
        response::{list_page, requests},
        write::{ApiObject, Error, Retry},
    },
    status::reason::Reason,
};

/// More than a Function ever has, so that a tenant's own objects cannot make the list long.
const MAX_LISTED: u32 = 50;

impl FunctionController {
    /// While the source is not built, the wanted Deployment is that of the last revision, at the present scale.
    pub(super) async fn keep_last_revision(&self, Pass { object, snapshot, children, .. }: &mut Pass) -> Outcome {
        let awaits_build = children.as_mut().filter(|children| children.deployment.is_none());
        let Some((children, last)) = awaits_build.zip(history(object).pop()) else { return Ok(Flow::Continue) };
        let (resource, key) = (ApiResource::erase::<ControllerRevision>(&()), object.key.sibling(&last.name));
        let read = |found: &RawObject<'_>| found.fields.map("data").get_within::<Value>("spec", MAX_SPEC_BYTES).ok()?;
        let stored = ApiObject::new(&self.context.client, &resource, &key).get(read).await?.flatten();
        let stored = stored.filter(|spec| revision::name(&object.key.name, spec) == last.name);
        let Some((stored, image)) = stored.zip(last.image.try_into().ok()) else { return Ok(Flow::Continue) };

        let spec = revision::restore(stored, &snapshot.spec);
        let mut faults = Faults::default();
        let function = Function::check(&object.key.name, &spec, &mut faults);
        let violation = function.judge(&snapshot.settings.policy, &object.key.namespace);
        let decoration = &object.decoration_with(&spec);
        let earlier = Snapshot {
            verdict: Verdict::of_faults(&faults).and(|| Verdict::of_violation(violation, Reason::Denied)),
            epoch: self.context.current_epoch(function.pod.node_pool.as_deref()),
            live: self.read_live(object, &function).ok_or(Retry::Outdated("the volume claims are loading"))?,
            build: function
                .pod
                .source
                .as_ref()
                .map_or(Build::NotNeeded, |_| Build::Done(Built { image, commit: last.commit })),
            function: function.into(),
            spec,
            settings: snapshot.settings.clone(),
            route: Route::ClusterLocal,
            wake: None,
            is_woken: false,
            own_image: None,
        };
        if let Some(earlier) = plan::children(&Parent { decoration, ..object.parent() }, &earlier) {
            (children.deployment, children.revision) = (earlier.deployment, earlier.revision);
        }
        Ok(Flow::Continue)
    }

    /// The Function works without its history, so a failure only asks for another pass.
    pub(super) async fn record_revision(&self, Pass { object, children, revisions, .. }: &mut Pass) -> Outcome {
        let Some((new, spec)) = children.as_ref().and_then(|children| children.revision.as_ref()) else {
            return Ok(Flow::Continue);
        };
        let new = Revision { time: object.conditions().now.into(), ..new.clone() };
        let Some(history) = revision::record(&history(object), new) else { return Ok(Flow::Continue) };
        match self.store(object, &history, spec).await {
            Ok(()) => *revisions = Some(history),
            Err(error) => {
                tracing::warn!(object = %object.key, error = ?error.to_string(), "cannot record the revision");
                object.requeue(Duration::from_secs(10), "no watch tells when a revision can be stored");
            }
        }
        Ok(Flow::Continue)
    }

    /// `spec` is that of the last revision.
    async fn store(&self, object: &OwnObject, history: &[Revision], spec: &Value) -> Result<(), Error> {
        let client = &self.context.client;
        let resource = ApiResource::erase::<ControllerRevision>(&());
        if let Some(last) = history.last() {
            let manifest = json!(render::function::controller_revision(&object.parent(), last, spec));
            match ApiObject::new(client, &resource, &object.key.sibling(&last.name)).create(manifest).await {
                Ok(_) | Err(Error::Retry(Retry::Conflict { .. })) => {}
                Err(error) => return Err(error),
            }
        }
        let labels = format!("{}={},{}={}", keys::OWNER_KIND, object.kind, keys::OWNER_NAME, object.key.name);
        let params = ListParams::default().labels(&labels).limit(MAX_LISTED);
        let request = requests(&resource, Some(&object.key.namespace)).list_metadata(&params);
        let mut dropped = Vec::new();
        let read = |found: &RawObject<'_>| {
            if object.owner.is(Owner::of(found).as_ref()) && history.iter().all(|kept| *kept.name != *found.key.name) {
                dropped.push((found.key.clone(), found.uid()));
            }
        };
        list_page(client, request, read).await.map_err(|error| Error::Call {
            action: "list the revisions of",
            kind: object.kind.to_string(),
            name: object.key.name.to_string(),
            cause: error.into(),
        })?;
        for (key, uid) in dropped {
            ApiObject::new(client, &resource, &key).delete(&uid).await?;
        }
        Ok(())
    }

    /// Call it before the Deployment is applied. `kubectl rollout undo` brings back an earlier revision's annotations.
    pub(super) async fn warn_of_undo(&self, object: &OwnObject, wanted: &Revision) {
        let Some(live) = self.context.caches.deployments.owned(&object.owner, &object.key) else { return };
        let is_rolled_out = history(object).last().is_some_and(|last| last.name == wanted.name);
        let named = &live.value()["metadata"]["annotations"][keys::FUNCTION_REVISION];
        if live.has_foreign_fields || (is_rolled_out && named.is_string() && *named != wanted.name) {
            let note = format!(
                "an edit of the Deployment is undone; edit the Function, or run `tollgate rollout undo function/{}`",
                object.key.name
            );
            self.context.events.record(object, EventType::Warning, "EditUndone", &note).await;
        }
    }
}

fn history(object: &OwnObject) -> Vec<Revision> {
    object.status::<FunctionStatus>().revisions.unwrap_or_default()
}
