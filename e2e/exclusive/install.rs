//! Installing, upgrading and uninstalling without the kustomize base.

use super::{Restore, uninstall_with_crds};
use crate::support::{net::*, *};

fn can_tollgate(action: &str) -> bool {
    run(&format!("kubectl auth can-i --as system:serviceaccount:gate:team {action}")).code == 0
}

#[test]
fn helm_installs_upgrades_and_uninstalls_and_then_the_binary_alone_installs() {
    let _restore = Restore;
    let inside = Sandbox::new("helm-inside");
    let outside = Sandbox::new("helm-outside");
    uninstall_with_crds();
    let try_helm = |values: &str| {
        let image = "image.repository=localhost/tollgate,image.tag=dev";
        run(&format!(
            "helm upgrade --install team manifests/chart -n gate --create-namespace --wait --set {image},{values}"
        ))
    };
    let helm = |values: &str| try_helm(values).ok();
    let apply =
        |sandbox: &Sandbox, manifests: &str| eventually("admission", || sandbox.pipe("apply -f -", manifests).result());
    let is_admitted = |sandbox: &Sandbox| {
        !sandbox.send("create --dry-run=server", &tunnel("new", NODE, 1))["metadata"]["labels"].is_null()
    };
    let db = open_proxy("default", "{}") + &tunnel("db", NODE, database("db"));

    let doomed = Sandbox::new("helm-doomed");
    let listed = format!("replicas=1,namespaces={{{},{}}}", inside.name, doomed.name);
    helm(&listed);
    // Its RoleBinding goes with it, and a new pod must start all the same.
    run(&format!("kubectl delete namespace {}", doomed.name)).ok();
    run("kubectl -n gate rollout restart deployment/team").ok();
    run("kubectl -n gate rollout status deployment/team --timeout 120s").ok();
    [&inside, &outside].into_iter().for_each(|sandbox| drop(apply(sandbox, &db)));
    inside.ready("tunnel/db");
    assert_eq!([is_admitted(&inside), is_admitted(&outside)], [true, false]);
    assert_eq!(outside.get("tunnel/db")["status"], json!({"observedGeneration": -1}));
    let rights = [&inside, &outside].map(|sandbox| format!("create deployments -n {}", sandbox.name));
    assert_eq!([&*rights[0], &rights[1], "patch nodes"].map(can_tollgate), [true, false, false]);

    // Created again, it is forbidden until the chart is applied. No port may look free meanwhile.
    run(&format!("kubectl create namespace {}", doomed.name)).ok();
    assert_contains(&doomed.dry_run(&tunnel("db", NODE, 1)).refusal(), &["Tollgate cannot watch", "is forbidden"]);
    let pods = || run("kubectl -n gate get pods -o name").ok();
    let before = eventually("one pod", || ensure(pods(), |pods| pods.lines().count() == 1));
    helm(&listed);
    apply(&doomed, &db);
    doomed.ready("tunnel/db");
    assert_eq!(pods(), before);

    let address = inside.service_address("db");
    let mut connection = eventually("traffic", || Connection::open(&address));
    let uid = inside.get("tunnel/db")["metadata"]["uid"].take();
    // On one node, each new pod needs the ports of the old one.
    let on_host = "replicas=1,hostNetwork=true,webhookPort=19443,adminPort=18080";
    helm(on_host);
    helm(&format!("{on_host},podLabels.round=two"));
    outside.ready("tunnel/db");
    eventually("admission", || outside.dry_run(&tunnel("ssh", NODE, 22)).result());
    assert_eq!(get(NODE, 18080, "/readyz").unwrap().0, 200);
    // No peer would match a pod on the node's network on every CNI.
    let from_tollgate = |policy: &Value| policy["spec"]["ingress"][0]["from"].is_array();
    inside.until("networkpolicy/ktunnels-proxy-default", |policy| policy.is_object() && !from_tollgate(policy));

    // The applies keep the API server's connections to the old pods open.
    helm("settings.policy.deny[0].ports[0]=21");
    let ssh: String = (0..10).map(|index| tunnel(&format!("ssh-{index}"), NODE, 22)).collect();
    throughout(|| outside.dry_run(&ssh).result().map(drop), || drop(helm("settings.policy.deny[0].ports[0]=22")));
    let refusal = outside.dry_run(&ssh).refusal();
    assert_eq!(refusal.matches("spec.port: rule policy.deny[0] denies port 22").count(), 10, "{refusal}");
    assert_contains(&try_helm("replicas=2").refusal(), &["settings: are installed, and none are given"]);
    assert_contains(
        &try_helm("settings.envoy.workers=2").refusal(),
        &["settings.policy: is installed, and none is given"],
    );
    let invalid = "settings.policy.deny[0].ports[0]=22,settings.certificate.lifetime=1s --timeout 8s";
    assert_contains(&try_helm(invalid).refusal(), &["UPGRADE FAILED"]);
    eventually("a pod that refuses the settings", || {
        ensure(run("kubectl -n gate get pods -o json").ok(), |pods| pods.contains("certificate.lifetime"))
    });
    assert_contains(&outside.dry_run(&ssh).refusal(), &["denies port 22"]);

    inside.until("networkpolicy/ktunnels-proxy-default", from_tollgate);
    let guarded = outside;
    apply(&guarded, &sessions::guarded("db", NODE, 1));
    eventually("a Session", || guarded.pipe("create -f -", &sessions::Key::new().session("a", json!({}))).result());
    guarded.ready("session/a");
    assert_contains(&run("helm uninstall team -n gate --wait").refusal(), &["run `tollgate session end --all -A`"]);
    run(&format!("{TOLLGATE} session end --all -A")).ok();
    run("helm uninstall team -n gate --wait").ok();
    assert_eq!(
        run("kubectl get mutatingwebhookconfigurations,clusterroles -l app.kubernetes.io/name=tollgate -o name").ok(),
        ""
    );
    assert_eq!(inside.get("tunnel/db")["metadata"]["uid"], uid);
    assert!(connection.is_open());

    run("kubectl delete namespace gate --wait=false").ok();
    inside.until("namespace/tollgate-system", Value::is_null);
    let elsewhere = tempfile::tempdir().unwrap();
    let elsewhere = elsewhere.path().display();
    run(&format!("cp {TOLLGATE} e2e/settings.yaml {elsewhere}")).ok();
    let manifests =
        run(&format!("env -C {elsewhere} ./tollgate manifests --image localhost/tollgate:dev --config settings.yaml"))
            .ok();
    pipe("kubectl apply --server-side --force-conflicts -f -", &manifests).ok();
    tollgate::rolled_out();
    pipe("kubectl apply --server-side -f -", &manifests).ok();
    eventually("no drift", || pipe("kubectl diff --server-side -f -", &manifests).result());
    apply(&inside, &tunnel("later", NODE, database("later")));
    assert_eq!(inside.connect("later").connect().greeting, "later");
    assert!(connection.is_open());

    let bare = run(&format!("{TOLLGATE} manifests --image localhost/tollgate:dev")).ok();
    let is_enforced = || {
        pipe("kubectl -n default create --dry-run=server -f -", &function("a", "expose: {type: Ingress, host: a.test}"))
            .stderr
            .contains("functions.allowedDomains")
    };
    for apply in ["apply --server-side", "apply"] {
        pipe(&format!("kubectl {apply} -f -"), &manifests).ok();
        pipe(&format!("kubectl {apply} -f -"), &bare).ok();
        assert_eq!(tollgate::get("configmap/tollgate")["data"]["config.yaml"], tollgate::COMMON_SETTINGS);
    }
    tollgate::rolled_out();
    assert!(is_enforced());

    let crds = run(&format!("{TOLLGATE} crds")).ok();
    assert_contains(&pipe("kubectl delete --dry-run=server -f -", &crds).refusal(), &["uninstall Tollgate first"]);
    apply(&inside, &function("hello", "scale: {min: 0}"));
    for _ in 0..2 {
        pipe("kubectl delete --ignore-not-found -f -", &bare).ok();
    }
    assert_eq!(inside.list("tunnels,proxies,functions").len(), 4);
    assert!(connection.is_open());

    // The README's install, on a cluster that has nothing of Tollgate's.
    uninstall_with_crds();
    pipe("kubectl apply -f -", &bare).ok();
    tollgate::kubectl("rollout status deployment/tollgate --timeout 120s").ok();
    apply(&inside, &db);
    assert_eq!(inside.connect("db").connect().greeting, "db");
    assert!(!is_enforced() && tollgate::total("tollgate_settings_in_force") == 2.0);
}
