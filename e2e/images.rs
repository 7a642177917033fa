//! Functions whose images follow no convention, and rollouts that could deadlock.

use std::io::{Read, Write};

use crate::support::{net::*, *};

const ECHO: &str = "command: [busybox, nc], args: [-ll, -p, '9000', -e, busybox, cat]";

#[test]
fn any_server_runs_a_wrong_probe_is_named_and_a_long_request_survives_a_rollout() {
    let sandbox = Sandbox::new("ordinary");
    run(&format!("kubectl label namespace {} --overwrite pod-security.kubernetes.io/enforce=baseline", sandbox.name))
        .ok();
    let serve = "command: [busybox, sh, -c, 'busybox mkdir /www && echo root >/www/index.html && busybox httpd -f -p $PORT -h /www']";
    sandbox.apply(&(function("root", &format!("{serve}, runAsUser: 0")) + &function("not-root", serve)));
    sandbox.apply(&function("wrong-path", "health: {readiness: /absent}"));
    sandbox.apply(&function("wrong-port", &format!("{ECHO}, health: {{tcp: true, startupTimeout: 1h}}")));
    let echo =
        |more: &str| function("echo", &format!("{ECHO}, port: 9000, health: {{tcp: true}}, drainTimeout: 1m, {more}"));
    sandbox.apply(&echo(""));
    sandbox.reason("function/wrong-path", "NoReadyPod", "does not pass its probe, GET /absent on port 8080");
    sandbox.reason("function/wrong-port", "NoReadyPod", "does not take connections on port 8080");
    sandbox.reason(
        "function/not-root",
        "NoReadyPod",
        "Permission denied; if the image needs its own user, set spec.runAsUser",
    );
    assert_eq!(run(&sandbox.tollgate("invoke root")).ok(), "root\n");
    sandbox.ready("function/echo");
    assert_contains(&sandbox.kubectl("exec deployment/echo -- busybox env").ok(), &["LISTEN_ADDRESS=[::]:9000\n"]);

    let address = text(&sandbox.get("service/echo")["spec"]["clusterIP"]);
    let mut request = eventually("a connection", || tcp(&address, 80));
    sandbox.apply(&echo("env: [{name: A}]"));
    sandbox.reason("function/echo", "PodsReady", "");
    let stopping =
        sandbox.list("pods").into_iter().find(|pod| pod["metadata"]["deletionTimestamp"].is_string()).unwrap();
    assert_eq!(stopping["metadata"]["deletionGracePeriodSeconds"], 85);
    // Longer than the default drain.
    tollgate::Audit::from_now().writes_over_renewals(4);
    request.write_all(b"a").and_then(|()| request.read_exact(&mut [0])).unwrap();
}

#[test]
fn what_a_pod_takes_and_what_cloud_run_gives_work_here() {
    let sandbox = Sandbox::new("plain-pod");
    let spec = "command: [busybox, sh, -c, 'busybox httpd -f -p $PORT -h /tmp'], port: 80, scale: {min: 2}, imagePullPolicy: Never,
        resources: {requests: {cpu: 0.01}, limits: {cpu: 0.5}}, env: [{name: 'Db:Password', value: a},
        {name: 4K_MODE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}},
        {name: CPU, valueFrom: {resourceFieldRef: {resource: limits.cpu, divisor: 1m}}}]";
    sandbox.send("apply --server-side", &function("hello", spec));
    sandbox.ready("function/hello");
    let environment = sandbox.kubectl("exec deployment/hello -- busybox env").ok();
    assert_contains(
        &environment,
        &["PORT=80\n", "Db:Password=a\n", &format!("4K_MODE={}\n", sandbox.name), "CPU=500\n"],
    );
    assert_eq!(run(&sandbox.tollgate("invoke hello /health/readiness")).code, 22, "it has no health path");
    assert_eq!(sandbox.pods()[0]["spec"]["containers"][0]["imagePullPolicy"], "Never");
    sandbox.until("pdb/hello", |budget| {
        budget["status"]["currentHealthy"] == 2 && budget["status"]["disruptionsAllowed"] == 1
    });
    sandbox.patch("function/hello", json!({"spec": {"scale": {"min": 1}}}));
    sandbox.until("pdb/hello", Value::is_null);
}

#[test]
fn a_rollout_waits_neither_for_a_single_writer_volume_nor_for_a_spare_node() {
    let sandbox = Sandbox::new("deadlock");
    for (name, mode) in [("single", "ReadWriteOncePod"), ("shared", "ReadWriteMany")] {
        let volume = format!("{}-{name}", sandbox.name);
        let common = format!("accessModes: [{mode}], storageClassName: ''");
        sandbox.apply(&format!(
            "---\n{{apiVersion: v1, kind: PersistentVolume, metadata: {{name: {volume}}}, spec: {{{common}, capacity: {{storage: 1Mi}}, hostPath: {{path: /run/{volume}, type: DirectoryOrCreate}}}}}}\n\
             ---\n{{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {{name: {name}}}, spec: {{{common}, volumeName: {volume}, resources: {{requests: {{storage: 1Mi}}}}}}}}"
        ));
    }
    let apart = "affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: kubernetes.io/hostname,
        labelSelector: {matchLabels: {ktunnels.int128.github.io/proxy: default}}}]}}";
    for (round, claim, strategy) in
        [(0, "shared", "RollingUpdate"), (1, "single", "Recreate"), (2, "single", "Recreate")]
    {
        let volumes = format!("volumes: [{{path: /data, persistentVolumeClaim: {{claimName: {claim}}}}}]");
        let annotations = format!("annotations: {{round: '{round}'}}");
        sandbox.apply(&function("hello", &format!("{volumes}, drainTimeout: 1s, {annotations}")));
        sandbox.apply(&proxy(
            "default",
            &format!("{{drainTimeout: 1s, template: {{metadata: {{{annotations}}}, spec: {{{apart}}}}}}}"),
        ));
        for target in ["function/hello", "proxy/default"] {
            run(&sandbox.tollgate(&format!("rollout status {target} --wait --timeout 120s"))).ok();
        }
        sandbox.until("deployment/hello", |deployment| deployment["spec"]["strategy"]["type"] == strategy);
    }
}

#[test]
fn reloaders_variable_stays_and_missing_metrics_show_without_making_it_unready() {
    let sandbox = Sandbox::new("reloader");
    sandbox.apply(&function("hello", "scale: {max: 2}"));
    sandbox.ready("function/hello");
    sandbox.kubectl("set env deployment/hello STAKATER_A_SECRET=1 OTHER=1").ok();
    let names = |deployment: &Value| {
        Vec::from_iter(
            items(&deployment["spec"]["template"]["spec"]["containers"][0]["env"])
                .iter()
                .map(|variable| text(&variable["name"])),
        )
    };
    let deployment = sandbox.until("deployment/hello", |deployment| !names(deployment).contains(&"OTHER".into()));
    assert_eq!(names(&deployment), ["ADDRESS", "PORT", "STAKATER_A_SECRET"]);
    assert_eq!(
        deployment["spec"]["template"]["metadata"]["annotations"]["dapr.io/disable-builtin-k8s-secret-store"],
        "true"
    );

    let words = "its HorizontalPodAutoscaler says FailedGetContainerResourceMetric";
    sandbox.until("function/hello", |found| {
        condition(found, "ScalingActive").to_string().contains(words) && condition(found, "Ready")["status"] == "True"
    });
}
