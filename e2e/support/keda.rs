//! Plays KEDA and its HTTP add-on, as `make neighbours` shows the real ones to behave.

use super::*;

/// Waits for a Function's HTTPScaledObject, makes its ScaledObject, and reports each ready in turn.
pub fn accept(sandbox: &Sandbox, name: &str) {
    let metadata = sandbox.until(&format!("httpscaledobject/{name}"), |found| !found.is_null())["metadata"].take();
    let owner = json!({"apiVersion": "http.keda.sh/v1alpha1", "kind": "HTTPScaledObject", "name": name, "uid": metadata["uid"], "controller": true});
    let metadata = json!({"name": name, "labels": metadata["labels"], "ownerReferences": [owner]});
    sandbox.apply(&json!({"apiVersion": "keda.sh/v1alpha1", "kind": "ScaledObject", "metadata": metadata}).to_string());
    report(sandbox, &format!("httpscaledobject/{name}"), "True", "Reconciled");
    sandbox.until(&format!("function/{name}"), |found| {
        text(&condition(found, "ScalingActive")["message"]).starts_with("its ScaledObject has no status yet")
    });
    report(sandbox, &format!("scaledobject/{name}"), "True", "ScaledObjectReady");
}

pub fn report(sandbox: &Sandbox, object: &str, status: &str, reason: &str) {
    let ready = json!({"type": "Ready", "status": status, "reason": reason, "message": "in its words"});
    sandbox.patch(&format!("{object} --subresource status"), json!({"status": {"conditions": [ready]}}));
}

/// Waits until the HTTPScaledObject has this minimum. With no requests, KEDA then goes straight to it.
pub fn scale_to_minimum(sandbox: &Sandbox, name: &str, minimum: u8) {
    sandbox.until(&format!("httpscaledobject/{name}"), |found| found["spec"]["replicas"]["min"] == minimum);
    sandbox.kubectl(&format!("scale deployment/{name} --replicas {minimum}")).ok();
}
