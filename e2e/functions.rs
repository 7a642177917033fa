//! Functions inside the cluster. Exposing them is in `exclusive`, as it installs CRDs.

use crate::support::*;

fn answer(sandbox: &Sandbox, expected: &str) {
    let address = text(&sandbox.get("service/hello")["spec"]["clusterIP"]);
    eventually(expected, || {
        ensure(net::get(&address, 80, "/").ok(), |answer| *answer == Some((200, format!("{expected}\n"))))
    });
}

#[test]
fn a_bare_function_answers_and_its_labels_and_runtime_can_change() {
    let sandbox = Sandbox::new("function");
    let created = sandbox.send("create", &function("hello", ""));
    assert_eq!(created["spec"], json!({"image": "localhost/hello:1", "port": 8080, "deployer": "raw"}));
    sandbox.ready("function/hello");
    answer(&sandbox, "hello");
    let status = sandbox.get("function/hello")["status"].take();
    assert_eq!(
        (&status["url"], text(&status["address"])),
        (&Value::Null, format!("http://hello.{}.svc", sandbox.name))
    );
    assert_eq!(
        sandbox.list("deployments,services -l boson.dev/function=true,function.knative.dev/name=hello").len(),
        2
    );

    let carried = |object: &Value| {
        let labels = &object["metadata"]["labels"];
        let annotations = &object["metadata"]["annotations"];
        json!([
            labels["function.knative.dev/runtime"],
            labels["app.openshift.io/runtime"],
            labels["team"],
            annotations["note"],
            annotations["dapr.io/app-id"]
        ])
    };
    for (fields, greeting, expected) in [
        ("runtime: go, labels: {team: a}, annotations: {note: x}", "one", json!(["go", "golang", "a", "x", "hello"])),
        ("runtime: node, labels: {team: b}", "two", json!(["node", "nodejs", "b", null, "hello"])),
    ] {
        sandbox.send("replace", &function("hello", &format!("{fields}, env: [{{name: GREETING, value: {greeting}}}]")));
        sandbox.ready("function/hello");
        for object in [sandbox.get("deployment/hello"), sandbox.get("service/hello"), sandbox.pods().remove(0)] {
            assert_eq!(carried(&object), expected, "{}", object["kind"]);
        }
        answer(&sandbox, greeting);
    }
}

#[test]
fn a_missing_secret_is_named_and_the_function_recovers_once_it_exists() {
    let sandbox = Sandbox::new("secrets");
    let from_env =
        function("hello", "env: [{name: GREETING, valueFrom: {secretKeyRef: {name: words, key: greeting}}}]");
    let volumes = "volumes: [{secret: tls.example.com, path: /etc/tls}, {secret: keys, path: /etc/keys}]";
    sandbox.apply(&(from_env + &function("mounted", volumes)));
    let create = |name| sandbox.kubectl(&format!("create secret generic {name} --from-literal greeting=found")).ok();

    // The Event about a Secret stays after the Secret is made, and must not hide the one that is still missing.
    let mut missing = vec!["tls.example.com", "keys"];
    while !missing.is_empty() {
        let named = eventually("mention of a missing Secret", || {
            let message = condition(&sandbox.get("function/mounted"), "Ready")["message"].take();
            let says =
                |name| message.as_str().is_some_and(|said| said.contains(&format!("secret \"{name}\" not found")));
            missing.iter().position(says).ok_or(message.to_string())
        });
        create(missing.remove(named));
    }
    sandbox.reason("function/hello", "NoReadyPod", "secret \"words\" not found");
    create("words");
    sandbox.ready("functions --all");
    answer(&sandbox, "found");
    assert_eq!(sandbox.kubectl("exec deployment/mounted -- busybox cat /etc/tls/greeting").ok(), "found");

    sandbox.apply(&function("hello", "envFrom: [{secretRef: {name: absent}}]"));
    let function = sandbox.reason("function/hello", "RollingOut", "secret \"absent\" not found");
    assert_eq!(
        [condition(&function, "Ready"), condition(&function, "Available")].map(|found| text(&found["status"])),
        ["False", "True"]
    );
}

#[test]
fn an_autoscaler_is_made_when_max_exceeds_min_and_is_never_fought() {
    let sandbox = Sandbox::new("scale");
    let observed = || {
        sandbox
            .until("function/hello", |found| found["status"]["observedGeneration"] == found["metadata"]["generation"])
    };
    let replicas = || sandbox.get("deployment/hello")["spec"]["replicas"].take();
    let scaled = |scale: &str| function("hello", &format!("resources: {{requests: {{cpu: 1m}}}}, scale: {scale}"));
    sandbox.apply(&scaled("{min: 2}"));
    sandbox.ready("function/hello");
    sandbox.kubectl("scale deployment/hello --replicas 3").ok();
    eventually("the fixed scale", || ensure(replicas(), |replicas| *replicas == 2));

    sandbox.apply(&scaled("{min: 1, max: 4}"));
    observed();
    let autoscaler = sandbox.get("hpa/hello")["spec"].take();
    assert_eq!([&autoscaler["minReplicas"], &autoscaler["maxReplicas"], &replicas()], [1, 4, 2]);
    sandbox.kubectl("scale deployment/hello --replicas 3").ok();
    sandbox.patch("function/hello", json!({"spec": {"runtime": "go"}}));
    observed();
    assert_eq!(replicas(), 3);

    sandbox.apply(&scaled("{min: 0, max: 0}"));
    sandbox.reason("function/hello", "NoReadyPod", "scaled to zero");
    assert_eq!(sandbox.get("hpa/hello"), Value::Null);
}

#[test]
fn someone_elses_deployment_is_left_alone_and_funcs_own_objects_are_decorated() {
    let sandbox = Sandbox::new("decorated-func");
    sandbox.kubectl("create deployment hello --image localhost/busybox:1 --replicas 0").ok();
    let before = sandbox.get("deployment/hello");
    assert_eq!(before["metadata"]["labels"], json!({"app": "hello"}));
    sandbox.apply(&function("hello", ""));
    sandbox.reason("function/hello", "Conflict", "Deployment hello exists");
    assert_contains(
        &run(&sandbox.tollgate("rollout status function/hello --wait")).refusal(),
        &["is not being rolled out"],
    );
    sandbox.kubectl("delete function/hello --cascade=foreground").ok();

    sandbox.kubectl("create service clusterip hello --tcp 80").ok();
    for object in ["deployment/hello", "service/hello"] {
        // This webhook fails open after 2 s.
        let object = eventually("decorations", || {
            let labels = json!({"boson.dev/function": "true", "function.knative.dev/runtime": "python"});
            sandbox.patch(object, json!({"metadata": {"labels": labels}}));
            ensure(sandbox.get(object), |found| found["metadata"]["labels"]["tier"].is_string())
        });
        let labels = &object["metadata"]["labels"];
        let annotations = &object["metadata"]["annotations"];
        assert_eq!(
            [&labels["tier"], &labels["app.openshift.io/runtime"], &annotations["dapr.io/enabled"]],
            ["gold", "python", "true"]
        );
        assert_eq!(labels["app.kubernetes.io/managed-by"], Value::Null);
    }
    assert_eq!(sandbox.get("deployment/hello")["spec"], before["spec"]);
}

#[test]
fn a_host_has_one_claimant_and_only_someone_who_may_run_pods_sets_what_runs() {
    let first = Sandbox::new("claim-a");
    let second = Sandbox::new("claim-b");
    let exposed =
        |host: &str| function("hello", &format!("scale: {{min: 0}}, expose: {{type: Ingress, host: {host}}}"));
    first.apply(&exposed("null"));
    let same_host = exposed(&format!("HELLO.{}.fn.test.", first.name));
    let refusal = eventually("a refusal", || {
        first.dry_run(&same_host.replace("name: hello", "name: rival")).result().err().ok_or(())
    });
    assert_contains(&refusal, &[&format!("spec.expose.host: is already claimed by Function {}/hello", first.name)]);
    assert_contains(
        &second.dry_run(&same_host).refusal(),
        &["spec.expose.host: hello.", "is kept for a Function in namespace"],
    );
    second.dry_run(&exposed("null")).ok();

    first.kubectl("create rolebinding limited --clusterrole tollgate-edit --user limited").ok();
    let as_limited = |manifest: &str| first.pipe("apply --as limited -f -", manifest);
    eventually("the binding", || as_limited(&exposed("claimed.example.test")).result());
    assert_contains(&as_limited(&function("other", "")).refusal(), &["spec.image: decides what a pod runs"]);
    let refusal = as_limited(&function(
        "hello",
        "command: [a], args: [b], serviceAccountName: admin, envFrom: [{secretRef: {name: a}}]",
    ))
    .refusal();
    assert_contains(
        &refusal,
        &[
            "spec.command: decides",
            "spec.args: decides",
            "spec.serviceAccountName: decides what a pod runs",
            "spec.envFrom: decides what a pod runs",
        ],
    );
}
