use serde_json::{Value, json};

use crate::{
    api::{Kind, function::Deployer},
    model::{function::DEFAULT_PORT, proxy::DEFAULT_REPLICAS, tunnel::DEFAULT_PROXY},
};

/// Fills in what is absent. Images are left out, so that an upgrade can move the default.
pub fn fill(kind: Kind, spec: &mut Value) {
    match kind {
        Kind::Proxy => set(spec, &["replicas"], DEFAULT_REPLICAS.into()),
        Kind::Tunnel => set(spec, &["proxy", "name"], DEFAULT_PROXY.into()),
        Kind::NodePool | Kind::Session => {}
        // `scale` is left out, because its defaults must follow a change of the deployer.
        Kind::Function => {
            set(spec, &["port"], DEFAULT_PORT.into());
            set(spec, &["deployer"], json!(Deployer::default()));
        }
    }
}

pub fn same_spec(kind: Kind, old: &Value, new: &Value) -> bool {
    let filled = |spec: &Value| {
        let mut spec = spec.clone();
        fill(kind, &mut spec);
        spec
    };
    old == new || filled(old) == filled(new)
}

/// A parent of the wrong type is left for validation to report.
fn set(target: &mut Value, path: &[&str], default: Value) {
    let Some((key, rest)) = path.split_first() else {
        if target.is_null() {
            *target = default;
        }
        return;
    };
    if target.is_null() {
        *target = json!({});
    }
    if let Some(fields) = target.as_object_mut() {
        set(fields.entry(*key).or_insert(Value::Null), rest, default);
    }
}
