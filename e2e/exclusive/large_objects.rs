//! Objects that are as large or as deep as the API server allows.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::{Restore, scale_to_zero};
use crate::support::{net::*, *};

/// About 1 MB that does not compress.
pub fn noise(seed: usize) -> String {
    let mut hasher = DefaultHasher::new();
    let word = |index: usize| {
        (seed, index).hash(&mut hasher);
        format!("{:016x}", hasher.finish())
    };
    (0..62_000).map(word).collect()
}

/// Stores `count` objects. The raw API spares kubectl from parsing them.
fn store(sandbox: &Sandbox, version: &str, resource: &str, count: usize, object: impl Fn(usize) -> String + Sync) {
    let path =
        format!("{}/{version}/namespaces/{}/{resource}", if version == "v1" { "/api" } else { "/apis" }, sandbox.name);
    let create = |index| {
        let object = object(index).replace("NAME", &format!("large-{index}"));
        pipe(&format!("kubectl create --raw {path} -f -"), &object).ok();
    };
    std::thread::scope(|scope| {
        scope.spawn(|| (0..count).step_by(2).for_each(create));
        (1..count).step_by(2).for_each(create);
    });
}

fn store_all_sets(tenant: &Sandbox) {
    tenant.kubectl("create service clusterip deep --tcp 80").ok();
    let fields = format!("{}{{}}{}", r#"{"f:a":"#.repeat(150), "}".repeat(150));
    let entry = format!(
        r#"{{"manager":"a","operation":"Update","apiVersion":"v1","fieldsType":"FieldsV1","fieldsV1":{fields}}}"#
    );
    tenant
        .kubectl(&format!(r#"patch service deep --type merge -p '{{"metadata":{{"managedFields":[{entry}]}}}}'"#))
        .ok();

    let many_labels: serde_json::Map<_, _> = (0..50_000).map(|index| (format!("l{index}"), json!(""))).collect();
    let mut object = json!({"metadata": {"name": "NAME", "labels": many_labels}, "spec": {"ports": [{"port": 80}]}});
    let service = object.to_string();
    store(tenant, "v1", "services", 30, |_| service.clone());
    (object["apiVersion"], object["kind"]) = (json!("ktunnels.int128.github.io/v1"), json!("Proxy"));
    object["spec"] = json!({"replicas": 0});
    store(tenant, "ktunnels.int128.github.io/v1", "proxies", 5, |_| object.to_string());

    let involved = json!({"kind": "Pod", "name": "a", "namespace": tenant.name});
    let event =
        json!({"metadata": {"name": "NAME"}, "reason": "FailedMount", "involvedObject": involved, "message": "TEXT"});
    let event = event.to_string().replace("TEXT", &"x".repeat(1_400_000));
    store(tenant, "v1", "events", 100, |_| event.clone());

    // They have the names and labels of children, of owners that do not exist.
    let metadata = |kind, name| json!({"name": name, "labels": {"tollgate.dev/owner-kind": kind, "tollgate.dev/owner-name": "no-NAME"}});
    let ours = metadata("Function", "no-NAME");
    let container = json!({"name": "a", "image": "localhost/busybox:1", "args": vec!["a"; 400_000]});
    let pod = json!({"metadata": ours, "spec": {"containers": [container], "schedulingGates": [{"name": "never"}]}});
    let spec = json!({"paused": true, "selector": {"matchLabels": ours["labels"]}, "template": pod});
    let pod = pod.to_string();
    let deployment = json!({"metadata": ours, "spec": spec}).to_string();
    store(tenant, "v1", "pods", 10, |_| pod.clone());
    store(tenant, "apps/v1", "deployments", 10, |_| deployment.clone());
    let ours = metadata("Proxy", "ktunnels-proxy-no-NAME");
    store(tenant, "v1", "configmaps", 160, |index| {
        format!(r#"{{"metadata":{ours},"data":{{"a":"{}"}}}}"#, noise(index))
    });
}

#[test]
fn replicas_start_beside_every_large_object_and_serve_another_namespace() {
    let restore = Restore;
    let tenant = Sandbox::new("large");
    let other = Sandbox::new("large-other");
    run(&format!("kubectl label namespace {} pod-security.kubernetes.io/enforce-", tenant.name)).ok();
    // Admission refuses such Proxies, but they may have been stored before it did.
    scale_to_zero();
    run("kubectl delete mutatingwebhookconfiguration/tollgate validatingwebhookconfiguration/tollgate").ok();
    store_all_sets(&tenant);
    drop(restore);

    let other = other.with_open_database();
    other.apply(&function("hello", ""));
    other.ready("function/hello");
    eventually("traffic", || reaches(&other.service_address("db"), "db"));
    let limit = tollgate::get("deployment/tollgate")["spec"]["template"]["spec"]["containers"][0]["resources"].take();
    assert_eq!(limit["limits"]["memory"], "256Mi");
    for replica in tollgate::replicas() {
        assert_eq!(replica.restarts, 0);
        assert_eq!(replica.metric("tollgate_objects_unreadable{resource=\"proxies."), 5.0);
        assert_contains(&replica.log(), &["too large or too deep to read", &format!("{}/large-4", tenant.name)]);
    }
    run(&format!("kubectl delete namespace {} --timeout 240s", tenant.name)).ok();
}
