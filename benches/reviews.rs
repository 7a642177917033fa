//! Admission alone, on one core.

use crate::{support::*, *};

/// Reviews a second, and the p99 in milliseconds. The server has core 0 and the client core 1.
pub fn load(url: &str, body: &str) -> (f64, f64) {
    let output = run(&format!("taskset -c 1 wrk -t1 -c16 -d2s -s benches/post.lua {url} -- {body}")).ok();
    let figures: Vec<f64> =
        output.rsplit("result").next().unwrap().split_whitespace().map(|figure| figure.parse().unwrap()).collect();
    assert_eq!(figures[2], 0.0, "{output}");
    (figures[0], figures[1])
}

/// The reviews that `kubectl apply` of a new Tunnel causes: before mutation, and after.
pub fn realistic_reviews(sandbox: &Sandbox) -> [Value; 2] {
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
    std::fs::write(format!("{path}/patch"), "[]").unwrap();
    for (name, review) in ["mutate", "validate"].into_iter().zip(realistic_reviews(&sandbox)) {
        std::fs::write(format!("{path}/{name}"), review.to_string()).unwrap();
    }
    let pinned = |line: String| Background::start(&format!("taskset -c 0 {line}"));
    let _servers = [
        // A third replica, which follows the leader in the cluster.
        pinned(format!(
            "{TOLLGATE} serve -n tollgate-system --config e2e/settings.yaml --log-level error --tls-cert {path}/tls.crt --tls-key {path}/tls.key"
        )),
        pinned(format!(
            "sh -c 'exec opa run --server --log-level error -a 127.0.0.1:9444 --tls-cert-file {path}/tls.crt --tls-private-key-file {path}/tls.key benches/policy.rego 2>/dev/null'"
        )),
        pinned(format!("{} idle-server {path}", std::env::current_exe().unwrap().display())),
    ];
    let routes =
        [("9443/mutate", "mutate"), ("9443/validate", "validate"), ("9444/", "mutate"), ("9445/nothing", "mutate")];
    for (route, body) in routes {
        let ask = format!(
            "curl -sS --cacert {path}/ca.crt -H Content-Type:application/json -d @{path}/{body} https://localhost:{route}"
        );
        assert_contains(&eventually(route, || run(&ask).result()), &["\"allowed\":true"]);
    }

    let samples: [_; 4] = in_turns(15, |contender, _| {
        load(&format!("https://127.0.0.1:{}", routes[contender].0), &format!("{path}/{}", routes[contender].1))
    });
    let [mutate, validate, opa, nothing] = samples.map(|samples| samples.into_iter().unzip::<_, _, Vec<_>, Vec<_>>());
    for (name, (rates, tails), target) in [("`/mutate`", mutate, 10.0), ("`/validate`", validate, 13.0)] {
        row(&format!("{name} reviews, beside OPA"), "/s", &rates, &opa.0, at_least(target));
        row(&format!("{name} p99, beside OPA"), "ms", &tails, &opa.1, at_most(1.0));
        row(&format!("{name} reviews, beside a do-nothing route"), "/s", &rates, &nothing.0, None);
    }
}
