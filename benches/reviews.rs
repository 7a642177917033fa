//! Admission alone, on one core.

use crate::{support::*, *};

/// The server has core 0 and the client core 1.
fn reviews_a_second(url: &str, body: &str) -> f64 {
    let output = run(&format!("taskset -c 1 wrk -t1 -c16 -d1s -s benches/post.lua {url} -- {body}")).ok();
    let figures: Vec<f64> =
        output.rsplit("result").next().unwrap().split_whitespace().map(|figure| figure.parse().unwrap()).collect();
    assert_eq!(figures[1], 0.0, "{output}");
    figures[0]
}

/// The reviews that `kubectl apply` of a new Tunnel causes: before mutation, and after.
fn realistic_reviews(sandbox: &Sandbox) -> [Value; 2] {
    let admitted = sandbox.send(
        "apply --dry-run=server --show-managed-fields",
        &manifest("Tunnel", "orders", "{host: orders.c9akciq32xyz.eu-central-1.allowed.test, port: 5432}"),
    );
    let mut fresh = admitted.clone();
    let applied = "kubectl.kubernetes.io/last-applied-configuration";
    let kept = json!({applied: admitted["metadata"]["annotations"][applied]});
    json_patch::merge(
        &mut fresh,
        &json!({"metadata": {"labels": null, "annotations": null, "uid": null}, "spec": {"proxy": null}}),
    );
    fresh["metadata"]["annotations"] = kept;
    let user = json!({"username": admitted["metadata"]["annotations"]["tollgate.dev/created-by"], "groups": ["system:masters", "system:authenticated"]});
    [fresh, admitted].map(|object| {
        let mut review: Value = serde_json::from_slice(&tollgate::review(Value::Null)).unwrap();
        let resource = json!({"group": "ktunnels.int128.github.io", "version": "v1", "resource": "tunnels"});
        let request = json!({
            "requestKind": review["request"]["kind"], "resource": resource, "requestResource": resource, "name": "orders",
            "namespace": sandbox.name, "userInfo": user, "object": object, "dryRun": false,
            "options": {"kind": "CreateOptions", "apiVersion": "meta.k8s.io/v1", "fieldManager": "kubectl-client-side-apply"},
        });
        json_patch::merge(&mut review["request"], &request);
        review
    })
}

pub fn measure() {
    let sandbox = Sandbox::new("policy-reviews");
    let directory = tempfile::tempdir().unwrap();
    sandbox.apply(&proxy("default", "{replicas: 0}"));
    let path = directory.path().display().to_string();
    run(&format!("certs/generate {path}")).ok();
    for (name, review) in ["mutate", "validate"].into_iter().zip(realistic_reviews(&sandbox)) {
        std::fs::write(format!("{path}/{name}"), review.to_string()).unwrap();
    }
    let pinned = |line: String| Background::start(&format!("taskset -c 0 {line}"));
    // More replicas, which follow the leader in the cluster.
    let replica = |binary: &str, sources: &str, port: u16| {
        pinned(format!(
            "{binary} serve -n tollgate-system --config {sources}/e2e/settings.yaml --log-level error --tls-cert {path}/tls.crt \
             --tls-key {path}/tls.key --webhook-port {port} --admin-port {}",
            port + 10
        ))
    };
    let released = std::env::var("RELEASED").expect("run the benchmarks with benches/run");
    let _servers = [
        replica(TOLLGATE, ".", 9443),
        replica(&format!("{released}/tollgate"), &released, 9445),
        pinned(format!(
            "sh -c 'exec opa run --server --log-level error -a 127.0.0.1:9444 --tls-cert-file {path}/tls.crt --tls-private-key-file {path}/tls.key benches/policy.rego 2>/dev/null'"
        )),
    ];
    let routes = [
        ("9443/mutate", "mutate"),
        ("9445/mutate", "mutate"),
        ("9443/validate", "validate"),
        ("9445/validate", "validate"),
        ("9444/", "mutate"),
    ];
    for (route, body) in routes {
        let ask = format!(
            "curl -sS --cacert {path}/ca.crt -H Content-Type:application/json -d @{path}/{body} https://localhost:{route}"
        );
        assert_contains(&eventually(route, || run(&ask).result()), &["\"allowed\":true"]);
    }

    let [mutate, old_mutate, validate, old_validate, opa] = in_turns(11, |contender, _| {
        reviews_a_second(
            &format!("https://127.0.0.1:{}", routes[contender].0),
            &format!("{path}/{}", routes[contender].1),
        )
    });
    row("`/mutate` reviews on one core, beside the release 42ba0b4", "/s", &mutate, &old_mutate, at_least(1.25));
    row("`/validate` reviews, beside the same", "/s", &validate, &old_validate, at_least(1.25));
    row("`/mutate` reviews, beside OPA", "/s", &mutate, &opa, None);
}
