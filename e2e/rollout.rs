//! `tollgate rollout`, and the conditions that the same rules feed.

use std::{
    io::{self, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use crate::support::*;

fn deployment(name: &str, image: &str, extra: &str) -> String {
    let security = "securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}, runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}";
    format!(
        "---\n{{apiVersion: apps/v1, kind: Deployment, metadata: {{name: {name}}}, spec: {{selector: {{matchLabels: {{app: {name}}}}},
          template: {{metadata: {{labels: {{app: {name}}}}}, spec: {{containers: [{{name: c, image: {image}, {security}}}],
          initContainers: [{{name: i, image: localhost/busybox:1, args: [\"true\"], {security}}}]}}}}, {extra}}}}}\n"
    )
}

fn status(sandbox: &Sandbox, target: &str) -> Value {
    serde_json::from_str(&run(&sandbox.tollgate(&format!("rollout status {target} -o json"))).stdout).unwrap()
}

#[test]
fn verdicts_agree_with_kubectl_rollout_status() {
    let sandbox = Sandbox::new("verdict");
    let good = "localhost/hello:1";
    let absent = "localhost/absent:1";
    let initial = [
        ("done", good, ""),
        ("late", absent, "progressDeadlineSeconds: 1"),
        ("unavailable", absent, ""),
        ("old", good, ""),
        ("paused", good, "paused: true"),
    ];
    sandbox.apply(&initial.map(|(name, image, extra)| deployment(name, image, extra)).concat());
    sandbox.kubectl("rollout status deployment/old").ok();
    sandbox.apply(&deployment("old", absent, ""));
    for (name, theirs, ours) in [
        ("done", "successfully rolled out", "rolled out"),
        ("late", "exceeded its progress deadline", "the progress deadline was exceeded"),
        ("unavailable", "0 of 1 updated replicas are available", "0 of 1 updated replicas are available"),
        ("old", "1 old replicas are pending termination", "1 old replicas "),
        ("paused", "0 out of 1 new replicas have been updated", "0 of 1 new replicas are updated"),
    ] {
        let kubectl = || sandbox.kubectl(&format!("rollout status deployment/{name} --watch=false"));
        eventually(theirs, || ensure(kubectl(), |output| (output.stdout.clone() + &output.stderr).contains(theirs)));
        let status = status(&sandbox, &format!("deployment/{name}"));
        let code = run(&sandbox.tollgate(&format!("rollout status deployment/{name}"))).code;
        assert_eq!(code, if name == "late" { 3 } else { 0 });
        assert!(text(&status["detail"]).starts_with(ours), "{status}");
        assert_eq!(
            [status["state"] == "Complete", status["state"] == "DeadlineExceeded"],
            [name == "done", name == "late"]
        );
    }
    let done = status(&sandbox, "deploy/done");
    let [init, main] = [0, 1].map(|index| text(&done["containers"][index]["name"]));
    assert_contains(
        &run(&sandbox.tollgate("rollout status deploy/done")).ok(),
        &[&format!("{init}=localhost/busybox:1 (init), {main}={good}\n")],
    );

    let late = run(&sandbox.tollgate("rollout restart deployment/late --wait"));
    assert_eq!(late.code, 3);
    assert_contains(
        &(late.stdout + &late.stderr),
        &["deployment/late: deadline exceeded", "warning: it has no readiness probe"],
    );
    let mut first = Background::start(&sandbox.tollgate("rollout restart deployment/unavailable --wait"));
    let stamp = first.line_with("restarted at").split([' ', ';']).nth(3).unwrap().to_string();
    assert_contains(
        &run(&sandbox.tollgate("rollout restart deployment/unavailable")).ok(),
        &[&format!("superseding {stamp}")],
    );
    first.line_with("superseded by the restart at");
    assert_eq!(first.child.wait().unwrap().code(), Some(4));

    sandbox.kubectl("create cronjob nightly --image localhost/busybox:1 --schedule @yearly").ok();
    sandbox.kubectl("create job once --from cronjob/nightly").ok();
    assert_contains(
        &run(&sandbox.tollgate("rollout status cronjob/nightly")).ok(),
        &["cronjob/nightly: scheduled at \"@yearly\""],
    );
    assert_contains(&run(&sandbox.tollgate("rollout status job/once")).ok(), &["job/once: running: 0 active"]);
}

#[test]
fn a_restart_is_graceful_and_never_undone() {
    let sandbox = Sandbox::new("graceful");
    // Long enough for kube-proxy to follow on a busy machine.
    sandbox.apply(&(open_proxy("default", "{drainTimeout: 15s}") + &tunnel("db", net::NODE, net::database("db"))));
    sandbox.ready("tunnel/db");
    let address = sandbox.service_address("db");
    let old = sandbox.pods().remove(0);
    let mut open = eventually("traffic", || net::Connection::open(&address));
    let failures = throughout(
        || net::reaches(&address, "db"),
        || {
            let restart = run(&sandbox.tollgate("rollout restart proxy/default --wait"));
            assert!(open.is_open(), "the old pod drains");
            assert_contains(&restart.stdout, &["it had no earlier stamp", "proxy/default: done"]);
            assert!(!restart.warnings().contains("warning"), "one replica with surge is not downtime");
            sandbox.until(&format!("pod/{}", text(&old["metadata"]["name"])), Value::is_null);
        },
    );
    assert_eq!(failures, [""; 0]);

    let stamp = status(&sandbox, "proxy/default")["restartedAt"].take();
    sandbox.kubectl("scale proxy/default --replicas 2").ok();
    assert_contains(
        &run(&sandbox.tollgate("rollout status proxy/default --wait")).ok(),
        &["2 of 2 replicas available", &text(&stamp)],
    );
    assert_eq!(sandbox.list("replicasets").len(), 2);
}

#[test]
fn a_rollout_that_fails_gives_the_pods_own_cause() {
    let sandbox = Sandbox::new("cause");
    sandbox.apply(&proxy("small", "{template: {spec: {envoy: {resources: {limits: {memory: 8Mi}}}}}}"));
    // containerd can miss the OOM event of a container that dies at once, and a new pod is quicker than the backoff.
    eventually("an OOM kill", || {
        let message = text(&condition(&sandbox.reason("proxy/small", "NoReadyPod", "a pod "), "Ready")["message"]);
        ensure(message, |message| message.contains("out of memory"))
            .inspect_err(|_| drop(sandbox.kubectl("delete pods --all").ok()))
    });
    sandbox.kubectl("create quota pods --hard pods=1").ok();
    sandbox.until("quota/pods", |quota| quota["status"]["used"]["pods"] == "1");
    sandbox.apply(&function("hello", ""));
    let function = sandbox.reason("function/hello", "NoReadyPod", "exceeded quota");
    for type_ in ["Available", "Progressing"] {
        assert_contains(&text(&condition(&function, type_)["message"]), &["exceeded quota"]);
    }
    assert_contains(&text(&status(&sandbox, "function/hello")["detail"]), &["exceeded quota"]);
}

/// Relays HTTP to `upstream`, and cuts the connection of the first PATCH before or after passing it on.
fn lossy_relay(upstream: String, delivers: bool, patches: Arc<AtomicUsize>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let relay = move |mut client: TcpStream| -> io::Result<()> {
        let mut server = TcpStream::connect(&upstream)?;
        let mut replies = server.try_clone()?;
        let mut back = client.try_clone()?;
        let is_cut = Arc::new(AtomicUsize::new(0));
        let cut = is_cut.clone();
        std::thread::spawn(move || -> io::Result<()> {
            let mut buffer = [0; 8192];
            while let length @ 1.. = replies.read(&mut buffer)?
                && cut.load(SeqCst) == 0
            {
                back.write_all(&buffer[..length])?;
            }
            back.shutdown(Shutdown::Both)
        });
        let mut buffer = [0; 8192];
        while let length @ 1.. = client.read(&mut buffer)? {
            if buffer.starts_with(b"PATCH") && patches.fetch_add(1, SeqCst) == 0 {
                is_cut.store(1, SeqCst);
                if !delivers {
                    break;
                }
            }
            server.write_all(&buffer[..length])?;
        }
        server.shutdown(Shutdown::Both)
    };
    std::thread::spawn(move || {
        std::thread::scope(|scope| {
            listener.incoming().flatten().for_each(|client| drop(scope.spawn(|| relay(client))))
        });
    });
    address
}

#[test]
fn a_lost_reply_is_read_back_before_any_retry() {
    let sandbox = Sandbox::new("lost");
    let directory = tempfile::tempdir().unwrap();
    let mut api = Background::start("kubectl proxy --port 0");
    let upstream = api.line_with("Starting to serve").rsplit(' ').next().unwrap().to_string();
    for (name, delivers, expected_patches) in [("landed", true, 1), ("dropped", false, 2)] {
        sandbox.apply(&deployment(name, "localhost/hello:1", "replicas: 0"));
        sandbox.until(&format!("deployment/{name}"), |found| {
            condition(found, "Progressing")["reason"] == "NewReplicaSetAvailable"
        });
        let patches = Arc::new(AtomicUsize::new(0));
        let path = directory.path().join(name);
        let server = format!("http://{}", lossy_relay(upstream.clone(), delivers, patches.clone()));
        let config = json!({
            "current-context": "relay",
            "clusters": [{"name": "relay", "cluster": {"server": server}}],
            "contexts": [{"name": "relay", "context": {"cluster": "relay"}}],
        });
        std::fs::write(&path, config.to_string()).unwrap();

        let output =
            run(&sandbox.tollgate(&format!("rollout restart deployment/{name} --kubeconfig {}", path.display())));
        assert_contains(&output.stdout, &[&text(&status(&sandbox, &format!("deployment/{name}"))["restartedAt"])]);
        let warnings = output.warnings();
        assert_eq!(
            (warnings.contains("the reply was lost, but the restart landed"), patches.load(SeqCst)),
            (delivers, expected_patches)
        );
        assert_contains(&warnings, &["zero replicas"]);
    }
}
