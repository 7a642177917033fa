//! From a git repository, through a buildah pod and a registry, to a function that answers.

use crate::support::{net::*, *};

const DOCKERFILE: &str = r#"FROM scratch
COPY busybox hello /bin/
RUN ["/bin/busybox", "mkdir", "-m", "1777", "-p", "/tmp"]
ENV PATH=/bin GREETING=@
ENTRYPOINT ["busybox", "sh", "/bin/hello"]
"#;

#[test]
fn only_the_commit_that_was_asked_for_is_built_and_runs_with_its_own_settings() {
    let sandbox = Sandbox::new("build");
    let directory = tempfile::tempdir().unwrap();
    run(&format!("kubectl label namespace {} --overwrite pod-security.kubernetes.io/enforce=baseline", sandbox.name))
        .ok();
    let program = |name: &str| run(&format!("which {name}")).ok().trim().to_string();
    run(&format!("e2e/cluster image localhost/git:1 {}", program("git"))).ok();
    run(&format!("env FILES=e2e/buildah e2e/cluster image localhost/buildah:1 {}", program("buildah"))).ok();

    let root = directory.path().display();
    let git = |arguments: &str| {
        run(&format!("git -C {root}/app -c user.name=test -c user.email=test@example.com {arguments}")).ok()
    };
    std::fs::create_dir_all(format!("{root}/app/function")).unwrap();
    run(&format!("cp {} e2e/hello {root}/app/function", program("busybox"))).ok();
    git("init --quiet --initial-branch main");
    let commit = |dockerfile: &str| {
        std::fs::write(format!("{root}/app/function/Dockerfile"), dockerfile).unwrap();
        git("add .");
        git("commit --quiet -m change");
        git("rev-parse HEAD").trim().to_string()
    };
    let daemon = format!("{}/git-daemon", run("git --exec-path").ok().trim());
    let _git = Background::start(&format!(
        "{daemon} --export-all --reuseaddr --log-destination=none --listen={NODE} --base-path={root}"
    ));
    let config = json!({"version": "0.1", "log": {"level": "error", "accesslog": {"disabled": true}}, "http": {"addr": format!("{NODE}:5000")}, "storage": {"filesystem": {"rootdirectory": format!("{root}/registry")}}});
    std::fs::write(format!("{root}/registry.yaml"), config.to_string()).unwrap();
    let _registry = Background::start(&format!("sh -c 'exec docker-registry serve {root}/registry.yaml 2>/dev/null'"));
    eventually("the servers", || tcp(NODE, 5000).and(tcp(NODE, 9418)));

    sandbox.kubectl("create secret generic credentials --from-literal .dockerconfigjson={}").ok();
    let tollgate = |arguments: &str| run(&sandbox.tollgate(arguments));
    let with = |spec: Value| sandbox.patch("function/hello", json!({"spec": spec}));
    let status = || sandbox.get("function/hello")["status"].take();
    let jobs = || sandbox.list("jobs");
    let source = |host: &str| {
        let git = format!("git: {{url: 'git://{host}/app', ref: main}}");
        let spec =
            format!("{{source: {{{git}, contextDir: function, pushTo: '{NODE}:5000/hello:dev'}}, drainTimeout: 1s}}");
        manifest("Function", "hello", &spec)
    };

    let first = commit(&DOCKERFILE.replace('@', "one"));
    sandbox.apply(&source("absent.test"));
    sandbox.reason("function/hello", "Building", "absent.test does not resolve");
    assert_eq!(jobs().len(), 0);
    sandbox.apply(&source(NODE));
    let steps = tollgate("logs hello --build -f").ok();
    assert!(steps.find("[fetch] ").unwrap() < steps.find("[build] STEP 1").unwrap(), "{steps}");
    assert_eq!(tollgate("invoke hello").ok(), "one\n");
    let image = text(&status()["builtImage"]);
    assert!(
        image.starts_with(&format!("{NODE}:5000/hello@sha256:")) && status()["builtCommit"] == first,
        "{}",
        status()
    );
    let limits =
        sandbox.list("pods -l tollgate.dev/owner-kind=Build")[0]["spec"]["containers"][0]["resources"]["limits"].take();
    assert_eq!(limits, json!({"memory": "4Gi", "ephemeral-storage": "20Gi"}));

    // The branch moves on, and neither an edit nor a restore follows it.
    commit("FROM scratch\nCOPY absent-file /\n");
    with(json!({"source": {"secret": "credentials", "resources": {"requests": {"cpu": "50m"}}}, "scale": {"min": 1}}));
    sandbox.reason("function/hello", "PodsReady", "");
    let mut backup =
        sandbox.until("function/hello", |found| found["metadata"]["annotations"]["tollgate.dev/built"].is_string());
    json_patch::merge(
        &mut backup,
        &json!({"status": null, "metadata": {"uid": null, "resourceVersion": null, "managedFields": null}}),
    );
    sandbox.kubectl("delete function/hello --cascade=foreground").ok();
    sandbox.send("create", &backup.to_string());
    let forged = sandbox.kubectl("annotate function/hello --overwrite tollgate.dev/built=forged -o json").ok();
    assert!(!forged.contains("forged"), "{forged}");
    sandbox.reason("function/hello", "PodsReady", "");
    assert_eq!((text(&status()["builtImage"]), jobs().len()), (image.clone(), 0));
    with(json!({"source": {"pushTo": format!("{NODE}:5000/other")}}));
    sandbox.reason("function/hello", "PodsReady", "");
    assert!(text(&status()["builtImage"]).contains("/other@") && status()["builtCommit"] == first, "{}", status());

    let running = sandbox.get("deployment/hello")["spec"]["template"].take();
    let failure = tollgate("deploy hello --rebuild --env GREETING=early").refusal();
    assert_contains(&failure, &["waiting: Job hello-build-", "function/hello is not ready", "absent-file"]);
    assert_contains(&tollgate("logs hello --build").ok(), &["[build] ", "absent-file"]);
    with(json!({"scale": {"min": 2}}));
    let scaled = sandbox.until("deployment/hello", |found| found["spec"]["replicas"] == 2);
    assert_eq!(scaled["spec"]["template"], running, "the settings wait for their code");
    sandbox.kubectl("delete deployment/hello").ok();
    sandbox.until("deployment/hello", |found| found["spec"]["template"] == running);
    // An edit tries the failed commit again, and not the branch's newest.
    commit("FROM scratch\nCOPY another-file /\n");
    with(json!({"source": {"secret": null}}));
    sandbox.reason("function/hello", "BuildFailed", "absent-file");
    with(json!({"scale": {"min": 1}, "source": {"contextDir": "."}}));
    sandbox.reason("function/hello", "BuildFailed", "there is no Dockerfile in spec.source.contextDir");
    with(json!({"source": {"resources": {"requests": {"cpu": 1000}}}}));
    // Other tests add Nodes, which the scheduler counts.
    let waiting = sandbox.reason("function/hello", "Building", "nodes are available: 1 Insufficient cpu");
    assert_contains(&text(&condition(&waiting, "Ready")["message"]), &["cannot be scheduled: 0/"]);
    with(json!({"source": {"resources": null}}));
    sandbox.reason("function/hello", "Building", "");
    tollgate("rollout undo function/hello --wait").ok();
    assert_eq!((sandbox.get("deployment/hello")["spec"]["template"].take(), jobs().len()), (running, 0));

    eventually("no build to follow", || {
        ensure(tollgate("logs hello --build -f").warnings(), |said| said.contains("has no pod"))
    });

    // The first build's image, by a short name.
    let second = commit("FROM hello:dev\nENV GREETING=two\n");
    git("tag --annotate -m release v2");
    assert_contains(&tollgate("deploy hello --ref v3").refusal(), &["there is no branch or tag v3"]);
    assert_contains(&tollgate("deploy hello --ref v2").warnings(), &[&format!("v2 is commit {second}")]);
    assert_eq!(sandbox.get("function/hello")["spec"]["source"]["git"]["ref"], second);
    assert_eq!(tollgate("invoke hello").ok(), "two\n");
    let tags: Value = serde_json::from_str(&get(NODE, 5000, "/v2/other/tags/list").unwrap().1).unwrap();
    assert_eq!(Vec::from_iter(items(&tags["tags"]).iter().map(|tag| text(tag).starts_with("build-"))), [true; 2]);
    assert_contains(&tollgate("rollout history function/hello").ok(), &[&first, &second, &image]);
    tollgate("rollout undo function/hello --to-revision 1 --wait").ok();
    assert_eq!(
        (tollgate("invoke hello").ok(), text(&status()["builtImage"]), jobs().len()),
        ("one\n".into(), image, 0)
    );
}
