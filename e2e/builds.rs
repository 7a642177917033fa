//! From a git repository, through a buildah pod and a registry, to a function that answers.

use crate::support::{net::*, *};

const DOCKERFILE: &str = r#"FROM scratch
COPY busybox hello /bin/
RUN ["/bin/busybox", "mkdir", "-m", "1777", "-p", "/tmp"]
ENV PATH=/bin GREETING=@
ENTRYPOINT ["busybox", "sh", "/bin/hello"]
"#;

#[test]
fn each_source_is_built_once_and_a_failed_build_leaves_the_running_version() {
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
    git("init --quiet");
    for (tag, dockerfile) in [
        ("one", DOCKERFILE.replace('@', "one")),
        ("broken", "FROM scratch\nCOPY absent-file /\n".into()),
        // The first build's image, by a short name.
        ("two", "FROM hello:dev\nENV GREETING=two\n".into()),
    ] {
        std::fs::write(format!("{root}/app/function/Dockerfile"), dockerfile).unwrap();
        git("add .");
        git(&format!("commit --quiet -m {tag}"));
        git(&format!("tag {tag}"));
    }
    let daemon = format!("{}/git-daemon", run("git --exec-path").ok().trim());
    let _git = Background::start(&format!(
        "{daemon} --export-all --reuseaddr --log-destination=none --listen={NODE} --base-path={root}"
    ));
    let config = json!({"version": "0.1", "log": {"level": "error", "accesslog": {"disabled": true}}, "http": {"addr": format!("{NODE}:5000")}, "storage": {"filesystem": {"rootdirectory": format!("{root}/registry")}}});
    std::fs::write(format!("{root}/registry.yaml"), config.to_string()).unwrap();
    let _registry = Background::start(&format!("sh -c 'exec docker-registry serve {root}/registry.yaml 2>/dev/null'"));
    eventually("the servers", || tcp(NODE, 5000).and(tcp(NODE, 9418)));

    sandbox.kubectl("create secret generic credentials --from-literal .dockerconfigjson={}").ok();
    let build = |reference: &str| {
        let source = format!(
            "git: {{url: \"git://{NODE}/app\", ref: \"{reference}\"}}, contextDir: function, pushTo: \"{NODE}:5000/hello:dev\", secret: credentials"
        );
        sandbox.apply(&manifest("Function", "hello", &format!("{{source: {{{source}}}}}")));
    };
    let answers = |greeting: &str| {
        let address = text(&sandbox.get("service/hello")["spec"]["clusterIP"]);
        eventually(greeting, || {
            ensure(get(&address, 80, "/").ok(), |answer| *answer == Some((200, format!("{greeting}\n"))))
        });
    };
    let running = || text(&sandbox.get("deployment/hello")["spec"]["template"]["spec"]["containers"][0]["image"]);
    let jobs = || sandbox.list("jobs").iter().map(|job| job["metadata"]["uid"].clone()).collect::<Vec<_>>();

    build("one");
    sandbox.ready("function/hello");
    answers("one");
    let first = running();
    let first_jobs = jobs();
    assert!(first.starts_with(&format!("{NODE}:5000/hello@sha256:")), "{first}");
    sandbox.patch("function/hello", json!({"spec": {"scale": {"min": 1}}}));
    sandbox.ready("function/hello");
    assert_eq!(jobs(), first_jobs);

    build("broken");
    let failed = sandbox.reason("function/hello", "BuildFailed", "absent-file");
    assert_eq!([&condition(&failed, "Built")["status"], &condition(&failed, "Available")["status"]], ["False", "True"]);
    assert_eq!((running(), sandbox.list("replicasets").len()), (first, 1));
    assert_eq!(sandbox.get("deployment/hello")["metadata"]["annotations"]["app.openshift.io/vcs-ref"], "broken");

    let with = |source: Value| sandbox.patch("function/hello", json!({"spec": {"source": source}}));
    with(json!({"contextDir": "."}));
    sandbox.reason("function/hello", "BuildFailed", "there is no Dockerfile in spec.source.contextDir");
    with(json!({"resources": {"requests": {"cpu": 1000}}}));
    sandbox.reason("function/hello", "Building", "cannot be scheduled: 0/1 nodes are available: 1 Insufficient cpu");

    with(json!({"resources": null}));
    build(git("rev-parse two").trim());
    sandbox.ready("function/hello");
    answers("two");
    assert_eq!(jobs().len(), 1);
}
