//! Flux's source and kustomize controllers, which install Tollgate and a Function from git.

use std::os::unix::fs::PermissionsExt;

use super::{Uninstalled, install};
use crate::support::{net::*, *};

const PORT: u16 = 8418;
const KUSTOMIZATIONS: [&str; 2] = ["install", "apps"];

fn flux(arguments: &str) -> Output {
    run(&format!("kubectl -n flux-system {arguments}"))
}

/// Asks for a pass, and waits until it has ended well.
fn reconcile(object: &str, request: &str) {
    flux(&format!("annotate {object} --overwrite reconcile.fluxcd.io/requestedAt={request}")).ok();
    within(300, object, || {
        let found: Value = serde_json::from_str(&flux(&format!("get {object} -o json")).ok()).unwrap();
        let is_done =
            found["status"]["lastHandledReconcileAt"] == request && condition(&found, "Ready")["status"] == "True";
        ensure(found["status"].to_string(), |_| is_done)
    });
}

/// Flux's lines about the objects that it has changed.
fn changes() -> Vec<String> {
    let log = flux("logs deployment/kustomize-controller").ok();
    log.lines()
        .filter(|line| line.contains("\"configured\"") || line.contains("\"created\""))
        .map(String::from)
        .collect()
}

#[test]
fn flux_finds_no_drift_and_takes_the_change_that_undo_prints() {
    install("flux", "flux-system");
    let sandbox = Sandbox::new("flux");
    let _uninstalled = Uninstalled::new();
    let directory = tempfile::tempdir().unwrap();
    let root = directory.path().display();
    let write = |path: &str, text: &str| std::fs::write(format!("{root}/{path}"), text).unwrap();
    let git = |arguments: &str| {
        run(&format!("git -C {root}/git -c user.name=test -c user.email=test@example.com {arguments}")).ok()
    };
    let push = |request: &str| {
        git("add .");
        git("commit --quiet -m change");
        reconcile("gitrepository/git", request);
        KUSTOMIZATIONS.iter().for_each(|name| reconcile(&format!("kustomization/{name}"), request));
    };
    run(&format!("mkdir -p {root}/cgi-bin {root}/git/apps")).ok();
    run(&format!("cp -r manifests {root}/git/install")).ok();
    write("cgi-bin/git", &format!("#!/bin/sh\nGIT_HTTP_EXPORT_ALL=1 GIT_PROJECT_ROOT={root} exec git http-backend\n"));
    std::fs::set_permissions(format!("{root}/cgi-bin/git"), PermissionsExt::from_mode(0o755)).unwrap();
    let _server = Background::start(&format!("busybox httpd -f -p {NODE}:{PORT} -h {root}"));
    git("init --quiet --initial-branch main");

    let objects = |greeting: &str| {
        let fields = format!(
            "env: [{{name: GREETING, value: {greeting}}}], resources: {{limits: {{cpu: 0.5}}}}, schedules: [{{name: a, cron: '@Yearly'}}]"
        );
        proxy("default", "{}") + &tunnel("db", NODE, database("db")) + &function("hello", &fields)
    };
    write("git/apps/objects.yaml", &objects("one"));
    write("git/apps/kustomization.yaml", &format!("{{namespace: {}, resources: [objects.yaml]}}", sandbox.name));
    let kustomization = |name: &str| {
        format!(
            "---\n{{apiVersion: kustomize.toolkit.fluxcd.io/v1, kind: Kustomization, metadata: {{name: {name}}},
              spec: {{interval: 1h, retryInterval: 5s, timeout: 3m, path: {name}, wait: true, prune: false, sourceRef: {{kind: GitRepository, name: git}}}}}}\n"
        )
    };
    let repository = format!(
        "---\n{{apiVersion: source.toolkit.fluxcd.io/v1, kind: GitRepository, metadata: {{name: git}},
          spec: {{interval: 1h, url: 'http://{NODE}:{PORT}/cgi-bin/git/git', ref: {{branch: main}}}}}}\n"
    );
    pipe("kubectl -n flux-system apply -f -", &(repository + &KUSTOMIZATIONS.map(kustomization).concat())).ok();
    push("first");
    let invoke = || run(&sandbox.tollgate("invoke hello")).ok();
    assert_eq!(invoke(), "one\n");

    // The annotation is the one that `invoke` writes to wake a Function.
    sandbox.kubectl("annotate function/hello --field-manager tollgate-cli tollgate.dev/wake=1").ok();
    tollgate::restart_at_once();
    let before = changes();
    assert!(before.concat().contains("Function/"), "{before:?}");
    for request in ["second", "third"] {
        KUSTOMIZATIONS.iter().for_each(|name| reconcile(&format!("kustomization/{name}"), request));
    }
    assert_eq!(changes()[before.len()..], [""; 0]);

    write("git/apps/objects.yaml", &objects("two"));
    push("fourth");
    assert_eq!(invoke(), "two\n");
    let refused = run(&sandbox.tollgate("rollout undo function/hello"));
    write("git/apps/undo.yaml", &refused.stdout.replace(&format!("  namespace: {}\n", sandbox.name), ""));
    assert_contains(&refused.refusal(), &["Flux manages function/hello"]);
    let patched = format!("{{namespace: {}, resources: [objects.yaml], patches: [{{path: undo.yaml}}]}}", sandbox.name);
    write("git/apps/kustomization.yaml", &patched);
    push("fifth");
    assert_eq!(invoke(), "one\n");
    flux("delete kustomizations,gitrepositories --all").ok();
}
