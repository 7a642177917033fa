//! `tollgate deploy`, `rollout history` and `undo`, `logs` and `invoke`, each with no more rights than it needs.

use crate::support::*;

fn history(sandbox: &Sandbox) -> Vec<Value> {
    serde_json::from_str(&run(&sandbox.tollgate("rollout history function/hello -o json")).ok()).unwrap()
}

#[test]
fn a_function_is_deployed_called_followed_and_rolled_back() {
    let sandbox = Sandbox::new("deploy");
    let as_dev = |arguments: &str| run(&sandbox.tollgate(&format!("{arguments} --as dev")));
    let deploy = "deploy hello --image localhost/hello:1 --env GREETING=one";
    assert_contains(&as_dev(deploy).refusal(), &["cannot get resource \"functions\""]);
    sandbox.grant("dev", &["get functions"]);
    assert_contains(&as_dev("deploy hello").refusal(), &["give --image, or --ref"]);
    assert_contains(&as_dev("deploy hello --image A").refusal(), &["spec.image: is not an image reference"]);
    let printed = as_dev(&format!("{deploy} -o yaml")).ok();
    assert_eq!(sandbox.get("function/hello"), Value::Null);
    sandbox.grant("dev", &["create,patch functions"]);
    assert_contains(&as_dev(deploy).refusal(), &["create pods or Deployments"]);
    sandbox.grant("dev", &["create deployments"]);
    let deployed = eventually("the review", || ensure(as_dev(deploy), |output| output.code == 0));
    assert_eq!(deployed.stdout, format!("http://hello.{}.svc\n", sandbox.name));
    assert!(deployed.stderr.contains("waiting: ") && !deployed.stderr.contains("port 8080"), "{}", deployed.stderr);
    assert_eq!(sandbox.send("apply", &printed)["metadata"]["generation"], 1, "it printed what it then created");
    let exported = as_dev("deploy hello -o yaml").ok();
    assert!(!exported.contains("tollgate.dev/created-by") && !exported.contains("status"), "{exported}");

    assert_contains(&as_dev("invoke hello").refusal(), &["cannot list resource \"pods\""]);
    sandbox.grant("dev", &["list pods"]);
    assert_contains(&as_dev("invoke hello").refusal(), &["you may not get pods/portforward"]);
    assert_contains(&as_dev("logs hello -f").refusal(), &["cannot get resource \"pods/log\""]);
    sandbox.grant("dev", &["get,create pods/portforward", "get pods/log"]);
    assert_eq!(as_dev("invoke hello").ok(), "one\n");
    let echo = "invoke hello /cgi-bin/echo -H 'Authorization: Bearer a'";
    assert_eq!(as_dev(&format!("{echo} -d a=1 -d b=2")).ok(), "POST Bearer a a=1&b=2");
    let large = "x".repeat(300_000);
    assert_eq!(pipe(&sandbox.tollgate(&format!("{echo} -d @-")), &large).ok(), format!("POST Bearer a {large}"));
    assert_eq!(as_dev(&format!("{echo} -X DELETE")).ok(), "DELETE Bearer a ");
    let missing = as_dev("invoke hello absent");
    assert_eq!((missing.code, missing.stdout.contains("404 Not Found")), (22, true));

    let mut logs = Background::start(&sandbox.tollgate("logs hello -f --as dev"));
    let first_pod = logs.line_with("] one has started");
    as_dev("deploy hello --env GREETING=two --env MORE=1").ok();
    assert_ne!(logs.line_with("] two has started").split(' ').next(), first_pod.split(' ').next());
    assert_eq!(as_dev("invoke hello").ok(), "two\n");
    eventually("older lines to be left out", || ensure(as_dev("logs hello --since 1s").ok(), String::is_empty));

    sandbox.kubectl("rollout undo deployment/hello").ok();
    eventually("the Event", || {
        let events = sandbox.kubectl("get events --field-selector reason=EditUndone").ok();
        ensure(events, |events| events.contains("run `tollgate rollout undo function/hello`"))
    });

    let crash = json!({"command": ["busybox", "sh", "-c", "echo no such table; exit 3"], "scale": {"min": 1}});
    sandbox.patch("function/hello", json!({"spec": crash}));
    let stuck = sandbox.reason("function/hello", "RollingOut", "exits with code 3, and last wrote: no such table");
    let pod = logs.line_with("] no such table").split(['[', ']']).nth(1).unwrap().to_string();
    assert_contains(&text(&condition(&stuck, "Ready")["message"]), &["stay until the new ones are ready", &pod]);
    eventually("the crash", || ensure(as_dev("logs hello").stdout, |log| log.contains("no such table")));
    assert_eq!(as_dev("deploy hello --timeout 1s").code, 5);

    assert_eq!(as_dev("rollout history function/hello").ok().matches("localhost/hello:1").count(), 3);
    assert_contains(&as_dev("rollout undo function/hello").refusal(), &["cannot get resource \"controllerrevisions\""]);
    sandbox.grant("dev", &["get controllerrevisions"]);
    assert_contains(&as_dev("rollout undo function/hello --to-revision 9").refusal(), &["has no revision 9"]);
    sandbox.kubectl("annotate function/hello argocd.argoproj.io/tracking-id=app").ok();
    let refused = as_dev("rollout undo function/hello");
    assert_contains(&refused.stdout, &["spec:\n  command: null\n"]);
    assert_contains(&refused.refusal(), &["Argo CD manages function/hello", "commit the fields above"]);
    assert_eq!(sandbox.get("function/hello")["spec"]["command"], crash["command"]);
    assert_contains(&as_dev("rollout undo function/hello --force").ok(), &["returns to revision 2"]);
    run(&sandbox.tollgate("rollout status function/hello --wait")).ok();
    run(&sandbox.tollgate("rollout undo function/hello --to-revision 1 --force --wait")).ok();
    assert_eq!(as_dev("invoke hello").ok(), "one\n");
    let spec = sandbox.get("function/hello")["spec"].take();
    assert_eq!([&spec["env"], &spec["scale"]], [&json!([{"name": "GREETING", "value": "one"}]), &crash["scale"]]);
    assert_eq!(Vec::from_iter(history(&sandbox).iter().map(|revision| revision["number"].clone())), [3, 4, 5]);
}

#[test]
fn the_last_ten_revisions_are_kept_and_a_stopped_function_is_not_called() {
    let sandbox = Sandbox::new("history");
    sandbox.apply(&function("hello", "scale: {min: 0}"));
    for round in 0..12 {
        run(&sandbox.tollgate(&format!("deploy hello --image localhost/hello:v{round}"))).ok();
    }
    let kept = history(&sandbox);
    let images = Vec::from_iter(kept.iter().map(|revision| text(&revision["image"])));
    assert_eq!(images, Vec::from_iter((2..12).map(|round| format!("localhost/hello:v{round}"))));
    assert!(kept.is_sorted_by_key(|revision| sessions::seconds(&revision["time"])));
    assert_eq!(sandbox.list("controllerrevisions").len(), 10);
    sandbox.patch("function/hello", json!({"spec": {"nodePool": "misspelt"}}));
    assert_contains(&run(&sandbox.tollgate("rollout undo function/hello")).ok(), &["which runs localhost/hello:v11"]);
    assert_contains(&run(&sandbox.tollgate("invoke hello")).refusal(), &["is stopped; raise spec.scale"]);
    for command in ["invoke", "logs"] {
        assert_contains(&run(&sandbox.tollgate(&format!("{command} helo"))).refusal(), &["no function/helo"]);
    }
}
