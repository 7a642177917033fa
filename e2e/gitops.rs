//! What GitOps tools and editors make of our objects.

use crate::support::{net::*, *};

/// A chart whose one template is `manifests`.
fn chart(manifests: &str) -> tempfile::TempDir {
    let directory = tempfile::tempdir().unwrap();
    std::fs::create_dir(directory.path().join("templates")).unwrap();
    std::fs::write(directory.path().join("Chart.yaml"), "{apiVersion: v2, name: app, version: 1.0.0}").unwrap();
    std::fs::write(directory.path().join("templates/all.yaml"), manifests).unwrap();
    directory
}

fn lua(value: &Value) -> String {
    let table = |entries: Vec<String>| format!("{{{}}}", entries.join(","));
    match value {
        Value::Object(fields) => table(fields.iter().map(|(key, value)| format!("[{key:?}]={}", lua(value))).collect()),
        Value::Array(items) => table(items.iter().map(lua).collect()),
        Value::Null => "nil".into(),
        other => other.to_string(),
    }
}

fn argo_health(object: &Value) -> String {
    let patch: Value = serde_saphyr::from_str(include_str!("../manifests/argocd/health.yaml")).unwrap();
    let group = text(&object["apiVersion"]).split('/').next().unwrap().to_string();
    let script = text(&patch["data"][format!("resource.customizations.health.{group}_{}", text(&object["kind"]))]);
    pipe("lua -", &format!("obj = {}\nio.write((function() {script} end)().status)", lua(object))).ok()
}

/// Helm 4 waits by kstatus, as Flux does.
#[test]
fn kstatus_and_argo_cd_tell_ready_waiting_and_failed_apart() {
    let sandbox = Sandbox::new("kstatus");
    let install = |release: &str, manifests: &str, seconds: u8| {
        let chart = chart(manifests);
        run(&format!(
            "helm install {release} {} -n {} --wait --timeout {seconds}s",
            chart.path().display(),
            sandbox.name
        ))
    };
    assert_eq!(argo_health(&sandbox.send("create --dry-run=server", &proxy("new", "{}"))), "Progressing");
    install("good", &(proxy("default", "{}") + &tunnel("db", NODE, database("db")) + &function("hello", "")), 120).ok();
    for object in ["proxy/default", "tunnel/db", "function/hello"].map(|object| sandbox.get(object)) {
        assert_eq!(
            (argo_health(&object).as_str(), &condition(&object, "Ready")["status"]),
            ("Healthy", &json!("True"))
        );
    }

    // On a busy machine Helm can time out before it has read the Tunnel.
    eventually("Helm's verdict", || {
        run(&format!("helm uninstall waiting -n {} --ignore-not-found", sandbox.name)).ok();
        let refusal = install("waiting", &tunnel_on("absent", "orphan", NODE, 1), 3).refusal();
        ensure(refusal, |refusal| refusal.contains("orphan") && refusal.contains("InProgress"))
    });
    assert_eq!(argo_health(&sandbox.reason("tunnel/orphan", "ProxyNotFound", "")), "Progressing");

    sandbox.patch("proxy/default", json!({"spec": {"template": {"spec": {"envoy": {"image": "localhost/absent:1"}}}}}));
    let rolling = sandbox.until("proxy/default", |proxy| condition(proxy, "Reconciling")["status"] == "True");
    assert_eq!(
        (argo_health(&rolling).as_str(), &condition(&rolling, "Ready")["status"]),
        ("Progressing", &json!("True"))
    );

    sandbox.patch("proxy/default", json!({"spec": {"allowedDestinations": [{"ports": [1]}]}}));
    let denied = sandbox.reason("tunnel/db", "Denied", "");
    assert_eq!((argo_health(&denied).as_str(), &condition(&denied, "Stalled")["status"]), ("Degraded", &json!("True")));
}

#[test]
fn repeated_server_side_applies_show_no_drift_and_no_conflict() {
    let sandbox = Sandbox::new("decorated-drift");
    let objects =
        proxy("default", "null") + &sessions::guarded("db", " DB.test.", 1) + &function("hello", "scale: {max: 2}");
    sandbox.pipe("apply --server-side --field-manager gitops -f -", &objects).ok();
    sandbox.ready("function/hello");
    sandbox.reason("tunnel/db", "HostNotResolved", "");
    let generations = || {
        Vec::from_iter(
            sandbox.list("proxies,tunnels,functions").iter().map(|object| object["metadata"]["generation"].clone()),
        )
    };
    sandbox.pipe("apply --server-side --field-manager gitops -f -", &objects).ok();
    assert_eq!(generations(), [1; 3]);
    // A status that changes between the two reads of a diff is no drift.
    eventually("no drift", || sandbox.pipe("diff --server-side --field-manager gitops -f -", &objects).result());
}

/// Helm is the validator, with each schema in the place of a chart's.
#[test]
fn the_json_schemas_take_the_examples_and_refuse_a_misspelt_field() {
    let validate = |object: &Value| {
        let chart = chart("");
        let name = text(&object["apiVersion"]).replace('/', &format!("/{}_", text(&object["kind"]).to_lowercase()));
        std::fs::copy(format!("manifests/schemas/{name}.json"), chart.path().join("values.schema.json")).unwrap();
        pipe(&format!("helm template {} -f -", chart.path().display()), &object.to_string())
    };
    let examples = [include_str!("../examples/tunnel.yaml"), include_str!("../examples/function.yaml")].join("\n---\n");
    let sized = function("a", "resources: {limits: {cpu: 1, memory: 1Gi}}");
    for mut object in serde_saphyr::from_multiple::<Value>(&(examples + "\n" + &sized)).unwrap() {
        validate(&object).ok();
        object["spec"]["prot"] = 1.into();
        assert_contains(&validate(&object).refusal(), &["/spec", "'prot' not allowed"]);
    }
}
