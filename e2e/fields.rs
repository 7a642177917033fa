//! Fields that are removed, left empty or stored in a form that is now refused.

use crate::support::{net::*, *};

const FULL_PROXY: &str = "{replicas: 2, drainTimeout: 9s, allowFrom: [], allowedDestinations: [{ports: [1]}], template: {
    metadata: {labels: {a: b}, annotations: {a: b}},
    spec: {serviceAccountName: other, priorityClassName: absent, imagePullSecrets: [{name: a}], nodeSelector: {a: b},
        tolerations: [{operator: Exists}], affinity: {podAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 1, podAffinityTerm: {topologyKey: a}}]}},
        topologySpreadConstraints: [{maxSkew: 1, topologyKey: a, whenUnsatisfiable: DoNotSchedule}],
        envoy: {image: localhost/envoy:latest, resources: {limits: {cpu: 1, memory: 1Gi}}}}}}";
const FULL_TUNNEL: &str =
    "idleTimeout: 1h, connectTimeout: 1s, maxConnections: 1, healthCheck: {}, expose: {sourceRanges: [10.245.9.0/24]}";
const FULL_FUNCTION: &str = "{image: localhost/hello, serviceAccountName: other, imagePullSecrets: [{name: a}], runtime: go, port: 9000,
    command: [a], args: [a], env: [{name: A, value: a}], envFrom: [{secretRef: {name: a}}], labels: {a: b}, annotations: {a: b},
    volumes: [{path: /a, persistentVolumeClaim: {claimName: a}}], resources: {limits: {cpu: 1}}, scale: {min: 2}, drainTimeout: 9s,
    health: {tcp: true, startupTimeout: 1m}, expose: {type: Ingress}}";

/// The children, without what differs between two namespaces or is another controller's.
fn children(sandbox: &Sandbox) -> Value {
    let describe = |mut child: Value| {
        let ignored = ["deployment.kubernetes.io/revision", "tollgate.dev/applied", "tollgate.dev/port-history"];
        ignored
            .iter()
            .for_each(|key| drop(child["metadata"]["annotations"].as_object_mut().map(|all| all.remove(*key))));
        json_patch::merge(&mut child, &json!({"spec": {"clusterIP": null, "clusterIPs": null}}));
        let metadata = &child["metadata"];
        let name = format!("{}/{}", text(&child["kind"]), text(&metadata["name"]));
        // The control listener's name follows from the namespace, and the version from that.
        let files = ["clusters.yaml", "listeners.yaml"]
            .map(|file| child["data"][file].as_str().and_then(|text| text.lines().last()));
        (name, json!([metadata["labels"], metadata["annotations"], child["spec"], files]))
    };
    let kinds = "deployments,services,configmaps,networkpolicies,pdb,hpa,ingresses -l tollgate.dev/owner-kind";
    sandbox.list(kinds).into_iter().map(describe).collect()
}

#[test]
fn removing_fields_gives_the_children_of_an_object_that_never_had_them() {
    let [edited, fresh] = ["edited", "fresh"].map(Sandbox::new);
    let full_tunnel = manifest("Tunnel", "db", &format!("{{host: {NODE}, port: 1, {FULL_TUNNEL}}}"));
    edited.apply(&(proxy("default", FULL_PROXY) + &full_tunnel + &manifest("Function", "hello", FULL_FUNCTION)));
    for child in ["service/db-external", "pdb/ktunnels-proxy-default", "ingress/hello", "deployment/hello"] {
        edited.until(child, |found| !found.is_null());
    }
    assert_eq!(edited.get("deployment/hello")["spec"]["template"]["spec"]["serviceAccountName"], "other");

    for sandbox in [&edited, &fresh] {
        sandbox.apply(&(proxy("default", "{}") + &tunnel("db", NODE, 1) + &function("hello", "")));
    }
    for sandbox in [&edited, &fresh] {
        sandbox.ready("tunnel/db function/hello");
    }
    eventually("the same children", || {
        ensure(json_patch::diff(&children(&fresh), &children(&edited)), |changes| changes.is_empty())
    });
    assert!(children(&fresh).as_object().unwrap().len() >= 5);
    assert!(edited.pods().iter().all(|pod| pod["spec"]["serviceAccountName"] == "default"));
}

#[test]
fn an_empty_key_is_refused_however_it_is_sent() {
    let sandbox = Sandbox::new("empty-key");
    let empty = |name: &str| manifest("Tunnel", name, &format!("\n  host: {NODE}\n  port: 1\n  sessions:"));
    sandbox.apply(&tunnel("stored", NODE, 1));
    let attempts = ["create", "apply", "apply --server-side"].map(|verb| (verb, "new"));
    for (verb, name) in
        attempts.into_iter().chain(["replace", "apply", "apply --server-side"].map(|verb| (verb, "stored")))
    {
        let refusal = sandbox.pipe(&format!("{verb} -f -"), &empty(name)).refusal();
        assert_contains(&refusal, &["spec.sessions: is empty, which would leave the Tunnel open"]);
    }
}

#[test]
fn nothing_is_stored_in_the_namespace_that_an_uninstall_deletes() {
    for object in [proxy("default", "{}"), tunnel("db", NODE, 1), function("hello", "")] {
        let refusal = pipe("kubectl -n tollgate-system create --dry-run=server -f -", &object).refusal();
        assert_contains(&refusal, &["metadata.namespace: is deleted with Tollgate"]);
    }
}
