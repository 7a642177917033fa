//! The objects that Tollgate makes. Rendering reads no clock and draws no random value.

pub mod build;
pub mod cloud;
pub mod envoy;
pub mod exposure;
pub mod function;
pub mod keda;
pub mod proxy;
pub mod tunnel;

use serde_json::{Value, json};

use crate::{
    api::{Kind, Map, keys},
    model::decoration::Decoration,
    model::{decode::drop_nulls, settings::Settings},
};

/// The object that children are rendered for.
pub struct Parent<'a> {
    pub kind: Kind,
    pub namespace: &'a str,
    pub name: &'a str,
    pub uid: &'a str,
    pub decoration: &'a Decoration,
}

impl Parent<'_> {
    /// The labels by which caches find our children and pods.
    fn owner_labels(&self) -> Map {
        Map::from([(keys::OWNER_KIND.into(), self.kind.name().into()), (keys::OWNER_NAME.into(), self.name.into())])
    }

    /// `body` with the name, labels and owner of a child. A null in it stands for an absent field.
    fn child(&self, name: &str, mut body: Value) -> Value {
        let mut labels = self.decoration.labels.clone();
        labels.extend(self.owner_labels());
        let metadata = json!({"metadata": {
            "name": name,
            "namespace": self.namespace,
            "labels": labels,
            "annotations": self.decoration.annotations,
            "ownerReferences": [{
                "apiVersion": self.kind.resource().api_version,
                "kind": self.kind,
                "name": self.name,
                "uid": self.uid,
                "controller": true,
                "blockOwnerDeletion": true,
            }],
        }});
        json_patch::merge(&mut body, &metadata);
        drop_nulls(&mut body);
        body
    }

    /// A child that the garbage collector cannot or must not delete. Only labels say whose it is, and a finalizer removes it.
    fn unowned_child(&self, namespace: &str, name: &str, body: Value) -> Value {
        let mut child = self.child(name, body);
        let present = |namespace: &str| Some(namespace.to_string()).filter(|namespace| !namespace.is_empty());
        let labels = json!({keys::OWNER_NAMESPACE: present(self.namespace)});
        json_patch::merge(
            &mut child["metadata"],
            &json!({"namespace": present(namespace), "ownerReferences": null, "labels": labels}),
        );
        child
    }
}

/// Null for an empty list or map, which the API server would not store.
fn unless_empty(value: impl serde::Serialize) -> Value {
    match json!(value) {
        Value::Array(items) if items.is_empty() => Value::Null,
        Value::Object(fields) if fields.is_empty() => Value::Null,
        value => value,
    }
}

fn references(names: &[String]) -> Value {
    unless_empty(names.iter().map(|name| json!({"name": name})).collect::<Vec<_>>())
}

/// With `restricted_container`, what Pod Security `restricted` asks for.
fn restricted_pod(user: u32, settings: &Settings) -> Value {
    // The kubelet can verify `runAsNonRoot` only for a number.
    let user = (!settings.pods.platform_assigns_user).then_some(user);
    json!({"runAsNonRoot": true, "runAsUser": user, "runAsGroup": user, "seccompProfile": {"type": "RuntimeDefault"}})
}

/// New pods that never become ready, as on an epoch without nodes, then cost no old one.
fn surge_only() -> Value {
    json!({"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 0, "maxSurge": "25%"}})
}

fn restricted_container() -> Value {
    json!({"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}})
}

/// Long enough for Services to stop sending new connections to a pod that is going.
const ENDPOINT_REMOVAL_SECONDS: u64 = 5;

/// The kubelet does the sleeping, as the image may have no shell.
fn shutdown_delay(seconds: u64) -> Value {
    json!({"preStop": {"sleep": {"seconds": seconds}}})
}

#[cfg(test)]
mod tests;
