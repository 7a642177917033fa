//! The objects that Tollgate makes, and what it says when it cannot.

use crate::support::{net::*, *};

const DEPLOYMENT: &str = "deployment/ktunnels-proxy-default";
const CONFIG_MAP: &str = "configmap/ktunnels-proxy-default";

#[test]
fn edited_or_deleted_children_are_restored() {
    let sandbox = Sandbox::new("restore").with_open_database();
    let container = |change: Value| json!({"spec": {"template": {"spec": {"containers": [change]}}}});
    for (object, part, edit) in [
        ("service/db", "spec", json!({"spec": {"ports": [{"name": "proxy", "port": 1}], "type": "NodePort"}})),
        ("service/db", "spec", json!({"spec": {"selector": {"extra": "x"}}})),
        (CONFIG_MAP, "data", json!({"data": {"listeners.yaml": "resources: []", "extra": "x"}})),
        (CONFIG_MAP, "data", json!({"data": {"clusters.yaml": null}})),
        (DEPLOYMENT, "spec", json!({"spec": {"replicas": 0}})),
        (DEPLOYMENT, "spec", container(json!({"name": "envoy", "image": "localhost/other:1", "command": ["x"]}))),
    ] {
        let before = sandbox.get(object);
        sandbox.patch(object, edit);
        sandbox.until(object, |after| after[part] == before[part]);
    }
    sandbox.kubectl("label service/db tollgate.dev/owner-kind- theirs=kept").ok();
    let service =
        sandbox.until("service/db", |service| service["metadata"]["labels"]["tollgate.dev/owner-kind"] == "Tunnel");
    assert_eq!(service["metadata"]["labels"]["theirs"], "kept");

    for object in ["service/db", CONFIG_MAP, DEPLOYMENT] {
        let before = sandbox.get(object);
        sandbox.kubectl(&format!("delete {object}")).ok();
        sandbox.until(object, |after| !after.is_null() && after["metadata"]["uid"] != before["metadata"]["uid"]);
    }
    eventually("traffic", || reaches(&sandbox.service_address("db"), "db"));
    sandbox.kubectl("delete proxy/default tunnel/db").ok();
    ["service/db", CONFIG_MAP, DEPLOYMENT].into_iter().for_each(|object| drop(sandbox.until(object, Value::is_null)));
}

#[test]
fn only_objects_with_our_label_are_watched_whole() {
    let requests = tollgate::Audit::from_start().requests();
    for resource in ["configmaps", "deployments", "pods"] {
        let is_bulk_read = |entry: &&Value| {
            entry["objectRef"]["resource"] == resource && (entry["verb"] == "list" || entry["verb"] == "watch")
        };
        let uris: Vec<_> = requests.iter().filter(is_bulk_read).map(|entry| text(&entry["requestURI"])).collect();
        assert!(!uris.is_empty(), "{resource}");
        // A replica also lists the other replicas, once.
        let others = uris.iter().filter(|uri| !uri.starts_with("/api/v1/namespaces/tollgate-system/pods?"));
        others.for_each(|uri| assert_contains(uri, &["labelSelector=tollgate.dev"]));
    }
}

#[test]
fn someone_elses_object_is_never_changed_or_deleted() {
    let sandbox = Sandbox::new("conflict");
    sandbox.kubectl("create configmap ktunnels-proxy-a --from-literal mine=1").ok();
    sandbox.kubectl("create deployment ktunnels-proxy-b --image localhost/busybox:1 --replicas 0").ok();
    sandbox.apply(&(proxy("a", "{replicas: 0}") + &proxy("b", "{replicas: 0}") + &tunnel_on("a", "db", NODE, 1)));
    // Admission refuses a name that is taken, so this Service changes hands afterwards.
    let anchor = sandbox.get("configmap/ktunnels-proxy-a")["metadata"].take();
    let owner = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": anchor["name"], "uid": anchor["uid"], "controller": true});
    sandbox.until("service/db", |service| !service.is_null());
    sandbox.patch(
        "service/db",
        json!({"metadata": {"ownerReferences": [owner], "labels": null}, "spec": {"selector": {"mine": "1"}}}),
    );

    let foreign = ["configmap/ktunnels-proxy-a", "deployment/ktunnels-proxy-b", "service/db"];
    let contents = || {
        foreign.map(|object| sandbox.get(object)).map(|object| {
            [&object["metadata"]["uid"], &object["metadata"]["labels"], &object["spec"], &object["data"]]
                .map(Value::clone)
        })
    };
    let before = contents();
    sandbox.reason("proxy/a", "Conflict", "ConfigMap ktunnels-proxy-a exists");
    sandbox.reason("proxy/b", "Conflict", "Deployment ktunnels-proxy-b exists");
    sandbox.reason("tunnel/db", "Conflict", "Service db exists");
    sandbox.kubectl("delete proxy/b --cascade=foreground").ok();
    assert_eq!(contents(), before);

    sandbox.kubectl("delete service/db").ok();
    sandbox.reason("tunnel/db", "NoReadyPod", "ConfigMap ktunnels-proxy-a exists");
    sandbox.kubectl("delete configmap/ktunnels-proxy-a").ok();
    sandbox.reason("proxy/a", "NoReadyPod", "scaled to zero");
}

#[test]
fn a_failing_step_is_named_and_retried_and_holds_up_no_neighbour() {
    let sandbox = Sandbox::new("failing").with_database();
    sandbox.limit("services", 1, "create service clusterip probe --tcp 80");
    sandbox.apply(&tunnel("second", NODE, 1));
    let failed = sandbox.reason("tunnel/second", "StepFailed", "step service failed");
    assert_contains(&text(&condition(&failed, "Ready")["message"]), &["exceeded quota"]);
    let errors = "tollgate_reconcile_errors_total{controller=\"tunnel\",step=\"service\"}";
    eventually("a counted error", || ensure(tollgate::total(errors), |count| *count > 0.0));

    sandbox.apply(&tunnel("db", NODE, 2));
    sandbox.reason("tunnel/db", "Loaded", "");
    // Tollgate watches no quota, so it takes a retry to notice this.
    sandbox.kubectl("delete quota/services").ok();
    sandbox.ready("tunnel/second");
}

#[test]
fn not_ready_has_a_cause_and_an_event_once_it_has_lasted() {
    let sandbox = Sandbox::new("causes");
    let pod = |spec: &str| format!("{{template: {{spec: {spec}}}}}");
    let cases = [
        ("zero", "{replicas: 0}".into(), "scaled to zero"),
        ("image", pod("{envoy: {image: localhost/absent:1}}"), "cannot pull image localhost/absent:1"),
        ("node", pod("{nodeSelector: {absent: x}}"), "cannot be scheduled"),
    ];
    for (name, spec, _) in &cases {
        sandbox.apply(&(proxy(name, spec) + &tunnel_on(name, name, NODE, 1)));
    }
    sandbox.apply(&(tunnel("orphan", NODE, 1) + &tunnel_on("zero", "brief", NODE, 2)));
    sandbox.kubectl("delete tunnel/brief").ok();
    for (name, _, cause) in cases {
        for kind in ["proxy", "tunnel"] {
            assert_eq!(sandbox.reason(&format!("{kind}/{name}"), "NoReadyPod", cause)["status"]["ready"], false);
        }
    }
    let events = |name: &str| {
        sandbox.list(&format!("events --field-selector involvedObject.kind=Tunnel,involvedObject.name={name}"))
    };
    let recorded = eventually("an Event", || ensure(events("orphan"), |events| !events.is_empty()));
    assert_eq!(
        (recorded.len(), &recorded[0]["reason"], &recorded[0]["type"]),
        (1, &json!("ProxyNotFound"), &json!("Warning"))
    );
    let second = |time: &Value| text(time).parse::<k8s_openapi::jiff::Timestamp>().unwrap().as_second();
    assert!(
        second(&recorded[0]["eventTime"]) >= second(&sandbox.get("tunnel/orphan")["metadata"]["creationTimestamp"]) + 5
    );
}

#[test]
fn decorations_reach_children_but_no_selector_or_pod() {
    let sandbox = Sandbox::new("decorated-children").with_database();
    let template = sandbox.get(DEPLOYMENT)["spec"]["template"].take();
    let label = |object: &Value, key: &str| object["metadata"]["labels"][key].clone();
    let objects = ["tunnel/db", "service/db", "proxy/default", DEPLOYMENT, CONFIG_MAP];

    sandbox.kubectl("label tunnel/db theirs=kept").ok();
    for (change, expected) in [("cost-centre=42", json!("42")), ("cost-centre-", Value::Null)] {
        run(&format!("kubectl label namespace {} {change}", sandbox.name)).ok();
        objects
            .iter()
            .for_each(|object| drop(sandbox.until(object, |object| label(object, "cost-centre") == expected)));
    }
    let service = sandbox.get("service/db");
    assert_eq!(label(&service, "id"), format!("{}.db", sandbox.name));
    assert_eq!(service["metadata"]["annotations"]["example.com/audited"], "true");
    assert_eq!(service["spec"]["selector"], json!({"ktunnels.int128.github.io/proxy": "default"}));
    assert_eq!(sandbox.get(DEPLOYMENT)["spec"]["template"], template);
    assert_eq!(template["metadata"]["labels"]["tier"], Value::Null);

    sandbox.kubectl("annotate tunnel/db --overwrite example.com/audited=false tollgate.dev/created-by=boss").ok();
    let tunnel = sandbox.get("tunnel/db");
    assert_eq!(tunnel["metadata"]["annotations"]["example.com/audited"], "true");
    assert_eq!(tunnel["metadata"]["annotations"]["tollgate.dev/created-by"], "kubernetes-super-admin");
    assert_eq!(label(&tunnel, "theirs"), "kept");
    sandbox.kubectl("label tunnel/db --overwrite tier=mine").ok();
    sandbox.until("service/db", |service| {
        label(service, "tier") == "mine" && service["metadata"]["annotations"]["example.com/audited"].is_null()
    });
}

#[test]
fn a_refused_nudge_shows_in_the_tunnels_status() {
    let sandbox = Sandbox::new("nudge").with_database();
    let policy = |kind: &str, spec: Value| json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": sandbox.name}, "spec": spec});
    let updates = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["pods"]});
    let here = json!({"matchLabels": {"kubernetes.io/metadata.name": sandbox.name}});
    let rule = json!({
        "matchConstraints": {"resourceRules": [updates], "namespaceSelector": here},
        "validations": [{"expression": "false", "message": "pods are frozen"}],
    });
    let binding = json!({"policyName": sandbox.name, "validationActions": ["Deny"]});
    sandbox.apply(&format!(
        "{}{}",
        policy("ValidatingAdmissionPolicy", rule),
        policy("ValidatingAdmissionPolicyBinding", binding)
    ));

    // The policy takes a moment to apply, and the kubelet's own sync may load a Tunnel first.
    let is_reported = (1..30).any(|port| {
        sandbox.apply(&tunnel(&format!("new-{port}"), NODE, port));
        let is_frozen = |tunnel: &Value| condition(tunnel, "Ready")["message"].to_string().contains("pods are frozen");
        is_frozen(
            &sandbox
                .until(&format!("tunnel/new-{port}"), |tunnel| tunnel["status"]["ready"] == true || is_frozen(tunnel)),
        )
    });
    assert!(is_reported);
}
