//! From each release to the present, and back to the latest. Run these with `e2e/upgrade/run`.

use std::time::{Duration, Instant};

use crate::support::{net::*, sessions::*, *};

const FIRST: &str = "4f21465";
const LATEST: &str = "42ba0b4";
const SETTINGS: &str = "{expose: {enabled: true}, functions: {domain: fn.test}, policy: {deny: [{ports: [22]}]}}";
const ONE_LOOKUP: Duration = Duration::from_millis(250);

/// The directory with a release's source and binary.
fn released(release: &str) -> String {
    format!("{}/{release}", std::env::var("RELEASED").expect("run these tests with e2e/upgrade/run"))
}

/// Leaves nothing of the install that the cluster started with, or that another test made.
fn uninstall() {
    run("helm uninstall tollgate -n tollgate-system --wait --ignore-not-found").ok();
    run("kubectl delete -k manifests --ignore-not-found").ok();
    run("kubectl delete validatingadmissionpolicies,validatingadmissionpolicybindings --all").ok();
    eventually("no CRDs", || run("kubectl delete -k manifests/crds --ignore-not-found --timeout 120s").result());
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

/// One object of each kind, as the installed release stores it.
struct Workloads<'a> {
    sandbox: &'a Sandbox,
    manifests: String,
    before: Vec<Value>,
}

impl<'a> Workloads<'a> {
    fn apply(sandbox: &'a Sandbox) -> Self {
        run("kubectl label node node --overwrite node.kubernetes.io/instance-type=test").ok();
        set_host("upgrade.test", Some(NODE));
        let port = database("db");
        let options = format!(
            "{{host: upgrade.test, port: {port}, idleTimeout: 8h, maxConnections: 50, healthCheck: {{}}, expose: {{}}}}"
        );
        let objects = [
            manifest("NodePool", "pool", "{instanceType: test, size: 1}"),
            open_proxy("default", "{replicas: 2, nodePool: pool}"),
            manifest("Tunnel", "db", &options),
            function("hello", "scale: {min: 1, max: 2}, env: [{name: GREETING, value: hi}]"),
            function("exposed", "expose: {type: Ingress}"),
        ];
        sandbox.apply(&objects[0]);
        sandbox.ready("nodepools.tollgate.dev/pool");
        let mut workloads = Self { sandbox, manifests: objects.concat(), before: Vec::new() };
        sandbox.apply(&workloads.manifests);
        workloads.settle();
        workloads.before = essentials(sandbox);
        workloads
    }

    fn settle(&self) {
        for target in ["proxy/default", "function/hello", "function/exposed"] {
            run(&self.sandbox.tollgate(&format!("rollout status {target} --wait --timeout 180s"))).ok();
        }
        self.sandbox.ready("tunnel/db proxy/default function/hello nodepools.tollgate.dev/pool");
    }

    fn revision(&self, deployment: &str) -> Value {
        self.sandbox.get(&format!("deployment/{deployment}"))["metadata"]["annotations"]["deployment.kubernetes.io/revision"].take()
    }

    /// Runs `install` under traffic, and waits for the Proxy to roll.
    fn survive(&self, install: impl FnOnce()) {
        let db = self.sandbox.service_address("db");
        let hello = text(&self.sandbox.get("service/hello")["spec"]["clusterIP"]);
        let traffic = || {
            // While Envoy changes a cluster, it has no address for the time of one lookup. Several tries can fit in that.
            let start = Instant::now();
            while let Err(error) = reaches(&db, "db") {
                if start.elapsed() > ONE_LOOKUP {
                    return Err(format!("the Tunnel: {error}"));
                }
            }
            ensure(get(&hello, 80, "/").map_err(|error| format!("the Function: {error}"))?.1, |body| body == "hi\n")?;
            self.sandbox.dry_run(&self.manifests).result().map(drop)
        };
        eventually("traffic", traffic);
        let revision = self.revision("ktunnels-proxy-default");
        let failures = throughout(traffic, || {
            install();
            tollgate::rolled_out();
            eventually("new pods", || ensure(self.revision("ktunnels-proxy-default"), |now| *now != revision));
            self.settle();
        });
        assert_eq!(failures, [""; 0]);
        assert_eq!(essentials(self.sandbox), self.before);
        assert_contains(&self.sandbox.dry_run(&tunnel("ssh", NODE, 22)).refusal(), &["denies port 22"]);
    }

    /// Only a running Tollgate lifts the pool's finalizer.
    fn delete(self) {
        self.sandbox.pipe("delete --timeout 120s -f -", &self.manifests).ok();
    }
}

#[test]
fn what_the_first_release_stored_survives_an_upgrade_by_helm() {
    let sandbox = Sandbox::new("upgrade-first");
    uninstall();
    let helm = |chart: &str, tag: &str| {
        let line = format!("helm upgrade --install tollgate {chart} -n tollgate-system --create-namespace --wait -f -");
        pipe(&line, &format!("{{image: {{repository: localhost/tollgate, tag: '{tag}'}}, settings: {SETTINGS}}}")).ok();
    };
    helm(&format!("{}/manifests/chart", released(FIRST)), FIRST);
    tollgate::rolled_out();
    let workloads = Workloads::apply(&sandbox);
    workloads.survive(|| helm("manifests/chart", "dev"));
    workloads.delete();
}

#[test]
fn an_upgrade_keeps_a_session_and_the_settings_closes_a_proxy_and_can_be_rolled_back() {
    let [sandbox, closed] = ["upgrade", "upgrade-closed"].map(Sandbox::new);
    uninstall();
    let old = format!("{}/tollgate", released(LATEST));
    let install_old = || {
        let manifests =
            pipe(&format!("{old} manifests --image localhost/tollgate:{LATEST} --config /dev/stdin"), SETTINGS).ok();
        pipe("kubectl apply -f -", &manifests).ok();
    };
    install_old();
    tollgate::rolled_out();
    let workloads = Workloads::apply(&sandbox);
    let months = manifest("Tunnel", "open", &format!("{{host: {NODE}, port: {}, idleTimeout: 30M}}", database("open")));
    closed.apply(&(proxy("default", "{}") + &guarded("db", "upgrade.test", database("prod")) + &months));
    closed.ready("tunnels --all");
    closed.user("alice", &["connect"]);
    let mut alice =
        Holder::of(Background::start(&format!("sh -c 'exec {old} -n {} connect db:0 --as alice 2>&1'", closed.name)));
    let mut hers = alice.connect();
    let service = closed.service_address("open");
    let mut of_a_pod = eventually("the open Proxy", || Connection::open(&service));

    // The changelog's way to learn that pods use a Proxy.
    reaches(&service, "open").unwrap();
    let changelog = std::fs::read_to_string("CHANGELOG.md").unwrap();
    let script = changelog
        .split("```sh\n")
        .find(|block| block.contains("kubectl") && block.contains(" logs "))
        .unwrap()
        .split("```")
        .next()
        .unwrap();
    let clients = || pipe("sh", &script.replace("NAMESPACE", &closed.name)).ok();
    eventually("the client", || ensure(clients(), |found| found.contains(&format!("open {NODE}"))));

    let manifests = run(&format!("{TOLLGATE} manifests --image localhost/tollgate:dev")).ok();
    workloads.survive(|| drop(pipe("kubectl apply -f -", &manifests).ok()));
    assert_eq!(workloads.revision("hello"), "2", "a Function rolls once");
    run(&closed.tollgate("rollout status proxy/default --wait")).ok();
    hers.closes_within(15);
    of_a_pod.closes_within(15);
    assert!(reaches(&service, "open").is_err());
    assert_eq!(closed.connect("open").connect().greeting, "open");
    assert_eq!(condition(&closed.get("tunnel/open"), "SpecWarning")["reason"], "AmbiguousDuration");
    assert_eq!(alice.connect().greeting, "prod");
    // The old release's admission policies are still there, and must not keep the ConfigMap from changing.
    run("kubectl get validatingadmissionpolicy sessions.tollgate.dev").ok();
    closed.until("configmap/ktunnels-proxy-default", |found| {
        found["metadata"]["annotations"]["tollgate.dev/requires-sessions"].is_null()
    });

    let guarded = closed.service_address("db");
    let opened =
        throughout(|| reaches(&guarded, "prod").map_or(Ok(()), |()| Err("open")), || workloads.survive(install_old));
    assert_eq!(opened, [""; 0]);
    run(&closed.tollgate("rollout status proxy/default --wait")).ok();
    assert_eq!(alice.connect().greeting, "prod");
    run(&closed.tollgate("session end --user alice")).ok();
    alice.is_told("it was ended by");
    workloads.delete();
}
