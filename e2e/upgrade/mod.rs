//! From the latest release to the present and back, by Helm, which also rolls the CRDs back. Run it with `e2e/upgrade/run`.

use crate::support::{net::*, sessions::*, *};

fn helm(chart: &str, tag: &str) {
    let values = format!(
        "image.repository=localhost/tollgate,image.tag={tag},settings.expose.enabled=true,settings.functions.domain=fn.test"
    );
    run(&format!(
        "helm upgrade --install tollgate {chart} -n tollgate-system --create-namespace --wait --reuse-values --set {values}"
    ))
    .ok();
    tollgate::rolled_out();
}

/// What must be the same after an upgrade.
fn essentials(sandbox: &Sandbox) -> Vec<Value> {
    let ours = sandbox.list("tunnels,proxies,functions,nodepools.tollgate.dev").into_iter().map(|object| {
        let status = ["transitPort", "endpoints", "address", "url", "epochs"].map(|field| &object["status"][field]);
        json!([
            object["metadata"]["uid"],
            object["metadata"]["generation"],
            object["spec"],
            status,
            condition(&object, "Ready")["status"]
        ])
    });
    let services =
        sandbox.list("services").into_iter().map(|service| json!([service["metadata"]["uid"], service["spec"]]));
    ours.chain(services).collect()
}

#[test]
fn an_upgrade_changes_nothing_that_users_rely_on_and_a_rollback_opens_no_tunnel() {
    let released = std::env::var("RELEASED").expect("run this test with e2e/upgrade/run");
    let sandbox = Sandbox::new("upgrade");
    run("kubectl delete -k manifests").ok();
    helm(&format!("{released}/manifests/chart"), "released");

    run("kubectl label node node --overwrite node.kubernetes.io/instance-type=test").ok();
    let options = format!(
        "{{host: {NODE}, port: {}, idleTimeout: 8h, maxConnections: 50, healthCheck: {{}}, expose: {{}}}}",
        database("db")
    );
    let objects = [
        manifest("NodePool", "pool", "{instanceType: test, size: 1}"),
        proxy("default", "{replicas: 2, nodePool: pool, allowFrom: [{podSelector: {}}]}"),
        manifest("Tunnel", "db", &options),
        function("hello", "scale: {min: 1, max: 2}, env: [{name: GREETING, value: hi}]"),
        function("exposed", "expose: {type: Ingress}"),
    ];
    sandbox.apply(&objects[0]);
    sandbox.ready("nodepools.tollgate.dev/pool");
    sandbox.apply(&objects.concat());
    let settled = || {
        for target in ["proxy/default", "function/hello", "function/exposed"] {
            run(&sandbox.tollgate(&format!("rollout status {target} --wait --timeout 180s"))).ok();
        }
        sandbox.ready("tunnel/db proxy/default function/hello nodepools.tollgate.dev/pool");
    };
    settled();
    let before = essentials(&sandbox);
    let revisions =
        |deployment: &Value| text(&deployment["metadata"]["annotations"]["deployment.kubernetes.io/revision"]);
    assert!(sandbox.list("deployments").iter().all(|deployment| revisions(deployment) == "1"));

    let db = sandbox.service_address("db");
    let hello = text(&sandbox.get("service/hello")["spec"]["clusterIP"]);
    let traffic = || {
        reaches(&db, "db")?;
        ensure(get(&hello, 80, "/").map_err(|error| error.to_string())?.1, |body| body == "hi\n")?;
        sandbox.dry_run(&objects.concat()).result().map(drop)
    };
    eventually("traffic", traffic);
    let failures = throughout(traffic, || {
        helm("manifests/chart", "dev");
        eventually("new pods", || {
            ensure(sandbox.list("deployments"), |all| all.iter().all(|deployment| revisions(deployment) != "1"))
        });
        settled();
    });
    assert_eq!(failures, [""; 0]);
    assert_eq!(essentials(&sandbox), before);

    let old_cli = |arguments: &str| format!("{released}/tollgate -n {} {arguments}", sandbox.name);
    assert_eq!(Forward::start(&old_cli("connect db:0")).connect().greeting, "db");
    run(&old_cli("rollout status function/hello --wait")).ok();

    sandbox.apply(&guarded("prod", NODE, database("prod")));
    assert_eq!(sandbox.connect("prod").connect().greeting, "prod");
    assert!(sandbox.list("deployments").iter().all(|deployment| revisions(deployment) == "2"));
    let prod = sandbox.service_address("prod");
    let roll_back = || {
        run("helm rollback tollgate 1 -n tollgate-system --wait").ok();
        tollgate::rolled_out();
        sandbox.reason("proxy/default", "StepFailed", "this Tollgate is too old");
    };
    let opened = throughout(
        || reaches(&prod, "prod").map_or(Ok(()), |()| Err("open")),
        || {
            roll_back();
            reaches(&db, "db").unwrap();
            // Any write under the old CRD drops the field for good.
            sandbox.kubectl("label tunnel/prod edited=").ok();
            let moved =
                sandbox.kubectl(r#"patch tunnel/prod --type merge -p '{"spec": {"proxy": {"name": "other"}}}'"#);
            assert_contains(&moved.refusal(), &["required Sessions before a rollback"]);

            helm("manifests/chart", "dev");
            sandbox.reason("tunnel/prod", "Invalid", "spec.sessions.required: was true, and has been lost");
            settled();

            // Now no listener of the Proxy requires Sessions.
            roll_back();
            helm("manifests/chart", "dev");
            settled();
        },
    );
    assert_eq!(opened, [""; 0]);
    sandbox.apply(&guarded("prod", NODE, database("prod")));
    assert_eq!(sandbox.connect("prod").connect().greeting, "prod");
}
