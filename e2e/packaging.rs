//! The kustomize base, the Helm chart and `tollgate manifests` must give the same objects.

use std::collections::BTreeMap;

use crate::support::*;

const TEMPLATE: &str = "helm template --no-hooks tollgate manifests/chart -n tollgate-system --set image.repository=localhost/tollgate,image.tag=dev";

fn objects(command: &str) -> BTreeMap<String, Value> {
    // A schema's bounds are floats, which kustomize prints as integers.
    let documents: Vec<Value> = serde_saphyr::from_multiple(&run(command).ok().replace(".0\n", "\n")).unwrap();
    let named = |object: Value| (format!("{}/{}", text(&object["kind"]), text(&object["metadata"]["name"])), object);
    documents.into_iter().filter(Value::is_object).map(named).collect()
}

/// What kustomize renders where Tollgate does not install the CRDs, which Helm does.
fn for_helm(mut base: BTreeMap<String, Value>) -> BTreeMap<String, Value> {
    // Helm makes the namespace itself.
    base.remove("Namespace/tollgate-system");
    // The chart checks by itself that it drops no settings.
    base.retain(|name, _| !name.ends_with("/tollgate-settings"));
    base.extend(objects("kubectl kustomize manifests/crds"));
    let mut remove = |name: &str, list: &str, item: &str| {
        let list = base.get_mut(name).unwrap().pointer_mut(list).unwrap().as_array_mut().unwrap();
        list.remove(list.iter().position(|found| found.to_string().contains(item)).unwrap());
    };
    remove("Deployment/tollgate", "/spec/template/spec/containers/0/args", "--install-crds");
    remove("ClusterRole/tollgate", "/rules", "customresourcedefinitions");
    base
}

/// What the binary prints for the settings of the kustomize base.
fn printed(flags: &str) -> BTreeMap<String, Value> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "# Every key is optional. See docs/settings.md.\n").unwrap();
    objects(&format!("{TOLLGATE} manifests --image localhost/tollgate:dev --config {} {flags}", file.path().display()))
}

#[track_caller]
fn assert_same(ours: &BTreeMap<String, Value>, base: &BTreeMap<String, Value>) {
    assert!(base.len() > 15);
    assert_eq!(Vec::from_iter(ours.keys()), Vec::from_iter(base.keys()));
    for (name, object) in ours {
        assert_eq!(json!(json_patch::diff(&base[name], object)), json!([]), "{name}");
    }
}

#[test]
fn the_chart_renders_the_kustomize_base_and_its_overlay() {
    for (values, directory) in [("", "manifests"), ("--set certManager.enabled=true", "certs/cert-manager")] {
        let base = for_helm(objects(&format!("kubectl kustomize {directory}")));
        assert_same(&objects(&format!("{TEMPLATE} {values}")), &base);
    }
}

#[test]
fn each_install_offers_the_port_and_the_host_network_and_protects_what_must_stay() {
    for (component, flag, value) in [
        ("webhook-port", "--webhook-port 10250", "webhookPort=10250"),
        ("host-network", "--host-network", "hostNetwork=true"),
    ] {
        let directory = tempfile::tempdir_in("e2e").unwrap();
        let overlay = format!("resources: [../../manifests]\ncomponents: [../../manifests/components/{component}]");
        std::fs::write(directory.path().join("kustomization.yaml"), overlay).unwrap();
        let base = objects(&format!("kubectl kustomize {}", directory.path().display()));
        assert_ne!(base["Deployment/tollgate"], objects("kubectl kustomize manifests")["Deployment/tollgate"]);
        assert_same(&printed(flag), &base);
        assert_same(&objects(&format!("{TEMPLATE} --set {value}")), &for_helm(base));
    }
    for (name, object) in objects(TEMPLATE) {
        let annotations = &object["metadata"]["annotations"];
        let marks = ["helm.sh/resource-policy", "argocd.argoproj.io/sync-options", "kustomize.toolkit.fluxcd.io/prune"];
        if name.starts_with("CustomResourceDefinition") {
            assert_eq!(
                marks.map(|mark| &annotations[mark]),
                ["keep", "Prune=false,Delete=false", "disabled"],
                "{name}"
            );
        } else if name.contains("WebhookConfiguration") {
            assert_eq!(annotations["admissions.enforcer/disabled"], "true", "{name}");
        }
    }
}

#[test]
fn the_chart_works_as_a_subchart_with_a_tag_of_digits() {
    let parent = tempfile::tempdir().unwrap();
    let path = parent.path().display();
    run(&format!("mkdir {path}/charts")).ok();
    run(&format!("cp -r manifests/chart {path}/charts/tollgate")).ok();
    let chart = "{apiVersion: v2, name: parent, version: 1.0.0, dependencies: [{name: tollgate, version: '*', condition: tollgate.enabled}]}";
    std::fs::write(format!("{path}/Chart.yaml"), chart).unwrap();
    let values = "{global: {a: b}, tollgate: {enabled: true, image: {repository: a, tag: 20261227093000}}}";
    std::fs::write(format!("{path}/values.yaml"), values).unwrap();
    let deployment = &objects(&format!("helm template tollgate {path}"))["Deployment/tollgate"];
    assert_eq!(deployment["spec"]["template"]["spec"]["containers"][0]["image"], "a:20261227093000");
    assert!(!run(&format!("helm template tollgate {path} --set tollgate.enabled=false")).ok().contains("kind:"));
}

#[test]
fn only_one_of_two_replicas_may_be_evicted() {
    let budget = eventually("the budget", || {
        ensure(tollgate::get("pdb/tollgate")["status"].take(), |status| status["currentHealthy"] == 2)
    });
    assert_eq!([&budget["expectedPods"], &budget["disruptionsAllowed"]], [2, 1]);
}

#[test]
fn the_binary_prints_the_kustomize_base() {
    assert_same(&printed(""), &objects("kubectl kustomize manifests"));
}

#[test]
fn with_every_option_the_chart_is_deterministic_and_valid() {
    run("helm lint --strict manifests/chart -f e2e/values.yaml").ok();
    let render = format!("{TEMPLATE} -f e2e/values.yaml");
    assert_eq!(run(&render).ok(), run(&render).ok());

    let objects = objects(&render);
    let file = |name: &str| std::fs::read_to_string(format!("manifests/chart/files/{name}")).unwrap();
    assert_eq!(
        objects["PrometheusRule/tollgate"]["spec"],
        serde_saphyr::from_str::<Value>(
            &file("alerts.yaml")
                .replace("absent(tollgate_leader)", r#"absent(tollgate_leader{namespace="tollgate-system"})"#)
        )
        .unwrap()
    );
    assert_eq!(objects["ConfigMap/tollgate-dashboard"]["data"]["tollgate.json"], file("dashboard.json"));
    let selected = |name: &str| objects[name]["metadata"]["labels"]["release"].clone();
    assert_eq!(
        ["ServiceMonitor/tollgate", "PodMonitor/tollgate-proxies", "PrometheusRule/tollgate"].map(selected),
        ["prometheus"; 3]
    );
    assert_eq!(objects["NetworkPolicy/tollgate"]["spec"]["ingress"][1]["ports"][0]["port"], "metrics");
    assert_eq!(objects["RoleBinding/tollgate-routes"]["metadata"]["namespace"], "kube-public");
    for (name, object) in objects.iter().filter(|(name, _)| !name.contains('.')) {
        assert_eq!(object["metadata"]["labels"]["example.com/team"], "platform", "{name}");
    }
    let template = &objects["Deployment/tollgate"]["spec"]["template"];
    let container = &template["spec"]["containers"][0];
    assert_eq!(container["image"], format!("localhost/tollgate:dev@sha256:{}", "0".repeat(64)));
    assert_eq!(
        [&container["imagePullPolicy"], &container["env"][0]["name"], &template["metadata"]["labels"]["tier"]],
        ["Never", "RUST_LOG", "control"]
    );
    assert!(template["spec"]["affinity"]["nodeAffinity"].is_object());

    // The cluster has neither cert-manager nor the Prometheus Operator.
    let is_known =
        |object: &&Value| !["cert-manager.io/v1", "monitoring.coreos.com/v1"].contains(&&*text(&object["apiVersion"]));
    // Under their own names, the ports would be merged with the installed ones, and the scope would leave out others' Sessions.
    let mut renamed = objects.clone();
    for object in ["Deployment/tollgate", "ConfigMap/tollgate"] {
        renamed.get_mut(object).unwrap()["metadata"]["name"] = "other".into();
    }
    let known: String = renamed.values().filter(is_known).map(Value::to_string).collect();
    pipe("kubectl apply --server-side --force-conflicts --dry-run=server -f -", &known).ok();
    pipe(
        &format!("{TOLLGATE} check --config /dev/stdin examples"),
        &text(&objects["ConfigMap/tollgate"]["data"]["config.yaml"]),
    )
    .ok();
}

#[test]
fn helm_takes_every_valid_settings_file_and_names_a_bad_value() {
    let pages =
        std::fs::read_dir("docs").unwrap().filter_map(|page| std::fs::read_to_string(page.unwrap().path()).ok());
    let pages: String = pages.collect();
    let examples = pages.split("```yaml\n").skip(1).map(|block| block.split("```").next().unwrap());
    let examples = examples.filter(|example| !example.lines().any(|line| line.starts_with("kind:")));
    for example in examples.chain([tollgate::COMMON_SETTINGS]) {
        let settings: Value = serde_saphyr::from_str(example).unwrap();
        let rendered =
            pipe(&format!("{TEMPLATE} -f - -s templates/deployment.yaml"), &json!({"settings": settings}).to_string())
                .ok();
        let rendered: Vec<Value> = serde_saphyr::from_multiple(&rendered).unwrap();
        let file = rendered.iter().find_map(|object| object["data"]["config.yaml"].as_str()).unwrap();
        assert_eq!(serde_saphyr::from_str::<Value>(file).unwrap(), settings);
    }
    for (values, expected) in [
        ("replicas=two", ["/replicas", "want integer"]),
        ("hostNetwork=true,webhookPort=10250", ["hostNetwork: the kubelet has port 10250", "choose another"]),
        ("replica=1", ["'replica'", "not allowed"]),
        ("settings.policy.denny=1", ["/settings/policy", "'denny' not allowed"]),
        ("image.repository=", ["image.repository: is required", "give the repository"]),
        ("namespaces={a},settings.runtime.proxy.scope.labelSelector=b", ["settings.runtime.proxy.scope", "remove one"]),
    ] {
        assert_contains(&run(&format!("{TEMPLATE} --set {values}")).refusal(), &expected);
    }
}

#[test]
fn the_crate_packages_every_file_that_is_built_in() {
    let packaged = run("cargo package --list --allow-dirty --frozen").ok();
    let source = include_str!("../src/cli/manifests.rs");
    let included: Vec<_> =
        source.split("include_str!(\"../../").skip(1).map(|rest| rest.split('"').next().unwrap()).collect();
    assert_eq!(included.len(), 7);
    assert_contains(&packaged, &included);
}

#[test]
fn the_workflow_passes_actionlint() {
    run("actionlint .github/workflows/ci.yaml").ok();
}

#[test]
fn the_kustomize_base_by_itself_does_not_reset_the_settings() {
    tollgate::use_common_settings();
    let refusal = run("kubectl apply -k manifests --dry-run=server").refusal();
    assert_contains(&refusal, &["that would drop Tollgate's settings"]);
}
