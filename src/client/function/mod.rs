//! Reads and edits one Function, with the user's own rights.

pub mod git;
pub mod gitops;
pub mod invoke;
pub mod logs;

use anyhow::{Context, Result};
use k8s_openapi::api::{apps::v1::ControllerRevision, core::v1::Pod};
use kube::{
    Api, Client,
    api::{DynamicObject, ListParams, Patch, PatchParams, PostParams},
};
use serde_json::{Value, json};

use super::explain;
use crate::{
    api::{Kind, keys},
    model::function::revision,
};

/// Flux takes over and removes the fields of any manager whose name starts with `kubectl`.
const FIELD_MANAGER: &str = "tollgate-cli";
/// Tollgate writes the status many times in a rollout, and each write makes an edit start again.
const ATTEMPTS: usize = 10;

pub struct FunctionApi {
    client: Client,
    api: Api<DynamicObject>,
    pub name: String,
}

impl FunctionApi {
    pub fn new(client: Client, name: &str) -> Self {
        Self {
            api: Api::default_namespaced_with(client.clone(), &Kind::Function.resource()),
            client,
            name: name.into(),
        }
    }

    pub fn namespace(&self) -> &str {
        self.client.default_namespace()
    }

    pub async fn find(&self) -> Result<Option<Value>> {
        Ok(self.api.get_opt(&self.name).await.map_err(explain)?.map(|function| json!(function)))
    }

    pub async fn get(&self) -> Result<Value> {
        self.find().await?.with_context(|| format!("no function/{} in namespace {}", self.name, self.namespace()))
    }

    /// The object with only its name and this spec.
    pub fn manifest(&self, spec: Value) -> Value {
        let resource = Kind::Function.resource();
        let metadata = json!({"name": self.name, "namespace": self.namespace()});
        json!({"apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata, "spec": spec})
    }

    pub async fn create(&self, spec: Value) -> Result<()> {
        let params = PostParams { field_manager: Some(FIELD_MANAGER.into()), ..PostParams::default() };
        self.api.create(&params, &serde_json::from_value(self.manifest(spec))?).await.map(drop).map_err(explain)
    }

    /// Applies a merge patch to the spec, unless that has changed since `function` was read.
    pub async fn edit(&self, function: &Value, change: &Value) -> Result<()> {
        let mut current = function.clone();
        for _ in 0..ATTEMPTS {
            let metadata = json!({"resourceVersion": current["metadata"]["resourceVersion"]});
            match self.patch(json!({"metadata": metadata, "spec": change})).await {
                Err(kube::Error::Api(status)) if status.code == 409 => current = self.get().await?,
                result => return result.map_err(explain),
            }
            if current["spec"] != function["spec"] {
                break;
            }
        }
        anyhow::bail!("function/{} was changed by someone else meanwhile; look at it, and try again", self.name)
    }

    async fn patch(&self, patch: Value) -> kube::Result<()> {
        let params = PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..PatchParams::default() };
        self.api.patch(&self.name, &params, &Patch::Merge(patch)).await.map(drop)
    }

    /// The spec that the ControllerRevision of this name holds.
    pub async fn revision_spec(&self, name: &str) -> Result<Value> {
        let stored =
            Api::<ControllerRevision>::default_namespaced(self.client.clone()).get_opt(name).await.map_err(explain)?;
        let spec = stored.and_then(|stored| stored.data?.0.get_mut("spec").map(Value::take));
        spec.filter(|spec| revision::name(&self.name, spec) == name)
            .with_context(|| format!("ControllerRevision {name} is gone or was replaced; choose another revision"))
    }

    /// Those whose labels name this owner kind, oldest first.
    async fn pods(&self, owner_kind: &str) -> Result<Vec<Pod>> {
        let labels = format!("{}={owner_kind},{}={}", keys::OWNER_KIND, keys::OWNER_NAME, self.name);
        let api = Api::<Pod>::default_namespaced(self.client.clone());
        let mut pods = api.list(&ListParams::default().labels(&labels)).await.map_err(explain)?.items;
        pods.sort_by_key(|pod| pod.metadata.creation_timestamp.clone());
        Ok(pods)
    }
}

/// The merge patch that turns `old` into `new`.
pub fn difference(old: &Value, new: &Value) -> Value {
    let (Some(old_fields), Some(new_fields)) = (old.as_object(), new.as_object()) else { return new.clone() };
    let changed = old_fields.keys().chain(new_fields.keys()).filter(|name| old[name] != new[name]);
    Value::Object(changed.map(|name| (name.clone(), difference(&old[name], &new[name]))).collect())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::{model::input::decode::drop_nulls, testing::any_json};

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_difference_gives_the_new_spec_and_has_nothing_that_is_the_same(old in any_json(), new in any_json(), same in any_json()) {
            let [mut old, mut new] = [old, new].map(|part| json!({"part": part, "same": same}));
            [&mut old, &mut new].into_iter().for_each(drop_nulls);
            let patch = difference(&old, &new);
            json_patch::merge(&mut old, &patch);
            prop_assert_eq!((old, patch.get("same")), (new, None));
        }
    }
}
