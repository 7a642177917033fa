//! KEDA with its HTTP add-on, metrics-server, external-dns and `func`.

use super::{install, supplied};
use crate::support::{net::*, *};

fn install_keda() {
    install("keda", "keda");
    install("keda-http", "keda");
}

fn scaling(sandbox: &Sandbox, reason: &str) -> String {
    let found = within(240, reason, || {
        ensure(condition(&sandbox.get("function/hello"), "ScalingActive"), |found| found["reason"] == reason)
    });
    text(&found["message"])
}

#[test]
fn keda_scales_from_zero_and_back_and_its_faults_show() {
    install_keda();
    let sandbox = Sandbox::new("keda");
    let misspelt = manifest("Function", "misspelt", "{image: localhost/helo:1, deployer: keda}");
    sandbox.apply(&(function("hello", "deployer: keda") + &misspelt));
    let status = sandbox.reason("function/hello", "ScaledToZero", "")["status"].take();
    sandbox.reason("function/misspelt", "NoReadyPod", "cannot pull image localhost/helo:1");

    let host = text(&status["address"]).replace("http://", "");
    let name = format!("{}.cluster.local", host.trim_end_matches(":8080"));
    let answer = run(&format!("busybox nslookup -type=a {name} {NODE}")).ok();
    let interceptor = answer.rsplit("Address: ").next().unwrap().trim().to_string();
    let call = || http(tcp(&interceptor, 8080).unwrap(), &format!("GET / HTTP/1.1\r\nHost: {host}"), b"").unwrap();
    assert_eq!(call(), (200, "hello\n".into()));
    sandbox.reason("function/hello", "PodsReady", "");
    within(480, "no pods", || {
        ensure(sandbox.get("deployment/hello")["spec"]["replicas"].take(), |replicas| *replicas == 0)
    });

    // At zero, a new template gets a pod of its own before it is Ready.
    sandbox.apply(&function("hello", "deployer: keda, health: {liveness: /absent}"));
    sandbox.reason("function/hello", "NoReadyPod", "GET /absent on port 8080");
    sandbox.apply(&function("hello", "deployer: keda"));
    sandbox.reason("function/hello", "ScaledToZero", "");

    run("kubectl -n keda delete deployment/keda-add-ons-http-interceptor").ok();
    let words = scaling(&sandbox, "AutoscalerFailed");
    assert_contains(&words, &["its ScaledObject says TriggerError"]);
    sandbox.reason("function/hello", "AutoscalerFailed", &words);
    // The scaler has been crashing, and would wait out its back-off.
    run("kubectl -n keda delete deployment/keda-add-ons-http-scaler").ok();
    install_keda();
    scaling(&sandbox, "Autoscaled");
}

#[test]
fn invoke_and_a_schedule_each_wake_a_function_from_zero() {
    install_keda();
    let sandbox = Sandbox::new("keda-wake");
    sandbox.apply(&(function("invoked", "deployer: keda") + &function("scheduled", "deployer: keda")));
    for name in ["invoked", "scheduled"] {
        sandbox.reason(&format!("function/{name}"), "ScaledToZero", "");
    }
    sandbox.until("pods", |pods| items(&pods["items"]).is_empty());
    let invoke = || run(&sandbox.tollgate("invoke invoked --as dev"));
    sandbox.grant("dev", &["get functions", "list pods", "get,create pods/portforward"]);
    assert_contains(&invoke().refusal(), &["cannot wake function/invoked", "cannot patch resource \"functions\""]);
    sandbox.grant("dev", &["patch functions"]);
    assert_eq!(invoke().ok(), "hello\n");

    let schedule = json!({"name": "minutely", "cron": "* * * * *", "path": "/cgi-bin/echo"});
    sandbox.patch("function/scheduled", json!({"spec": {"schedules": [schedule]}}));
    let run_ended = sandbox.until("function/scheduled", |found| found["status"]["schedules"][0]["lastJob"].is_string());
    assert_eq!(condition(&run_ended, "Scheduled")["status"], "True", "{}", run_ended["status"]);
    assert_contains(&run(&sandbox.tollgate("logs scheduled")).ok(), &["called by minutely"]);

    assert_eq!(sandbox.get("deployment/invoked")["spec"]["replicas"], 1);
    within(400, "no pods", || {
        ensure(sandbox.get("deployment/invoked")["spec"]["replicas"].take(), |replicas| *replicas == 0)
    });
}

#[test]
fn a_function_that_keda_first_saw_at_zero_runs_after_it_leaves() {
    install_keda();
    let sandbox = Sandbox::new("keda-leaving");
    sandbox.apply(&function("hello", "scale: {min: 0}"));
    sandbox.reason("function/hello", "NoReadyPod", "scaled to zero");
    sandbox.apply(&function("hello", "deployer: keda"));
    sandbox.reason("function/hello", "ScaledToZero", "");
    sandbox.apply(&function("hello", "deployer: raw"));
    sandbox.until("function/hello", |found| found["status"]["scaledByKeda"].is_null());
    assert_eq!(sandbox.list("scaledobjects,httpscaledobjects").len(), 0);
    sandbox.reason("function/hello", "PodsReady", "1 of 1");
}

#[test]
fn a_busy_function_gets_more_pods_from_metrics_server() {
    install("metrics-server", "kube-system");
    let sandbox = Sandbox::new("cpu");
    let busy = "command: [busybox, sh, -c, 'busybox httpd -p 8080 -h /tmp; while :; do :; done'], health: {tcp: true}";
    sandbox.apply(&function(
        "hello",
        &format!("{busy}, resources: {{requests: {{cpu: 20m}}, limits: {{cpu: 100m}}}}, scale: {{max: 2}}"),
    ));
    scaling(&sandbox, "Autoscaled");
    within(400, "two pods", || {
        ensure(sandbox.get("function/hello")["status"]["readyReplicas"].take(), |ready| *ready == 2)
    });
}

#[test]
fn external_dns_publishes_a_private_tunnel_under_the_nodes_internal_address() {
    let sandbox = Sandbox::new("dns");
    let addresses = |external: &[&str]| {
        let external = external.iter().map(|address| json!({"type": "ExternalIP", "address": address}));
        let all = Vec::from_iter([json!({"type": "InternalIP", "address": NODE})].into_iter().chain(external));
        run(&format!(
            "kubectl patch node node --subresource status --type merge -p '{}'",
            json!({"status": {"addresses": all}})
        ))
        .ok();
    };
    sandbox.apply(&manifest("Tunnel", "db", &format!("{{host: {NODE}, port: 1, expose: {{hostname: db.vpn.test}}}}")));
    sandbox.until("tunnel/db", |tunnel| condition(tunnel, "Exposed")["status"] == "True");

    // The kubelet would take the external address away again.
    let _paused = Paused::new("kubelet");
    addresses(&["10.244.0.240"]);
    let flags = "--source service --provider inmemory --inmemory-zone vpn.test --registry noop --policy sync --once";
    let kubeconfig = cluster_dir().join("admin.conf");
    let publish = || {
        let line = format!(
            "{} {flags} --namespace {} --kubeconfig {}",
            supplied("external-dns"),
            sandbox.name,
            kubeconfig.display()
        );
        run(&format!("{line} --metrics-address 127.0.0.1:0")).warnings()
    };
    let published = publish();
    addresses(&[]);
    let record = published
        .lines()
        .find(|line| line.contains("CREATE: db.vpn.test") && line.contains(" IN A "))
        .expect(&published);
    assert!(record.contains(&format!(" {NODE} ")) && !published.contains("10.244.0.240"), "{published}");
}

#[test]
fn func_lists_and_describes_functions_beside_some_that_are_not_deployed() {
    install_keda();
    let sandbox = Sandbox::new("func");
    let source = format!("source: {{git: {{url: 'git://{NODE}/a'}}, pushTo: localhost/a}}");
    let unbuilt = ["raw", "keda"].map(|deployer| {
        manifest("Function", &format!("unbuilt-{deployer}"), &format!("{{{source}, deployer: {deployer}}}"))
    });
    sandbox.apply(&(function("plain", "runtime: go") + &function("idle", "deployer: keda") + &unbuilt.concat()));
    sandbox.ready("function/plain function/idle");
    sandbox.until("service/unbuilt-keda", |service| !service.is_null());
    let home = tempfile::tempdir().unwrap();
    let func = |arguments: &str| -> Value {
        let line = format!(
            "env -C {0} HOME={0} {1} {arguments} -n {2} -o json",
            home.path().display(),
            supplied("func"),
            sandbox.name
        );
        serde_json::from_str(&run(&line).ok()).unwrap()
    };
    let mut listed = Vec::from_iter(
        items(&func("list")).iter().map(|item| format!("{} {} {}", item["name"], item["deployer"], item["ready"])),
    );
    listed.sort();
    assert_eq!(listed, [r#""idle" "keda" "True""#, r#""plain" "raw" "True""#]);
    for name in ["plain", "idle"] {
        let described = func(&format!("describe {name}"));
        assert_eq!(described["image"], "localhost/hello:1");
        assert!(
            items(&described["routes"]).contains(&sandbox.get(&format!("function/{name}"))["status"]["address"]),
            "{described}"
        );
    }
}
