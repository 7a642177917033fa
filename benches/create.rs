//! Creating a Tunnel through the API server.

use k8s_openapi::ByteString;

use crate::{api::*, cluster::*, support::*, *};

/// Long enough for the reconciler to finish with one Tunnel, so that its writes are not timed with the next.
const REST: std::time::Duration = std::time::Duration::from_millis(40);

/// Runs the do-nothing server as Tollgate runs: in a pod, behind a Service. Gives its CA.
fn deploy_idle_server(sandbox: &Sandbox, patch: &Value) -> ByteString {
    let root = tempfile::tempdir().unwrap();
    let root = root.path().display();
    run(&format!("certs/generate {root}/idle idle.{}.svc", sandbox.name)).ok();
    std::fs::write(format!("{root}/idle/patch"), patch.to_string()).unwrap();
    run(&format!("chmod -R a+rX {root}")).ok();
    let program = std::env::current_exe().unwrap();
    run(&format!("env FILES={root} e2e/cluster image localhost/idle:1 {}", program.display())).ok();
    run(&format!("kubectl label namespace {} pod-security.kubernetes.io/enforce-", sandbox.name)).ok();
    sandbox
        .kubectl(&format!(
            "run idle --image localhost/idle:1 --expose --port {} -- idle-server /idle",
            idle_server::PORT
        ))
        .ok();
    sandbox.ready("pod/idle");
    ByteString(std::fs::read(format!("{root}/idle/ca.crt")).unwrap())
}

/// Copies of Tollgate's webhook configurations that send the reviews of `sandbox` to the do-nothing server.
fn configurations(sandbox: &Sandbox, server: &Sandbox, ca: &ByteString, mutate: &str) -> String {
    exempt(sandbox);
    let copies = [("Mutating", mutate), ("Validating", "/allow")].map(|(kind, path)| {
        let kind = format!("{kind}WebhookConfiguration");
        let mut webhook = tollgate::get(&format!("{kind}/tollgate"))["webhooks"][0].take();
        let service = json!({"namespace": server.name, "name": "idle", "port": idle_server::PORT, "path": path});
        webhook["clientConfig"] = json!({"service": service, "caBundle": ca});
        webhook["namespaceSelector"] = json!({"matchLabels": {"kubernetes.io/metadata.name": sandbox.name}});
        let metadata = json!({"name": sandbox.name});
        json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": metadata, "webhooks": [webhook]})
    });
    copies.map(|copy| copy.to_string()).concat()
}

pub fn measure(api: &Api) {
    let sandboxes = ["policy-create", "idle-webhooks", "replayed-patch"].map(Sandbox::new);
    let [ours, idle, replayed] = &sandboxes;
    sandboxes.iter().for_each(|sandbox| sandbox.apply(&proxy("default", "{replicas: 0}")));
    let tunnel = |index: usize| tunnel_json("default", &format!("orders-{index}"), net::NODE, 1000 + index as u16);
    let dry_run = |sandbox: &Sandbox| api.create(&format!("{}?dryRun=All", tunnels(&sandbox.name)), &tunnel(0));

    let admitted = dry_run(ours);
    let patch = ["labels", "annotations"]
        .map(|map| json!({"op": "add", "path": format!("/metadata/{map}"), "value": admitted["metadata"][map]}));
    let ca = deploy_idle_server(idle, &json!(patch));
    let registered = configurations(idle, idle, &ca, "/allow") + &configurations(replayed, idle, &ca, "/replay");
    idle.apply(&registered);
    let probe =
        |sandbox: &Sandbox| sandbox.pipe("create --dry-run=server -o yaml -f -", &tunnel(1).to_string()).result();
    eventually("the replayed patch", || {
        probe(replayed).and_then(|object| ensure(object, |object| object.contains("orders-0")))
    });
    eventually("no patch", || probe(idle).and_then(|object| ensure(object, |object| !object.contains("labels"))));

    // It would rewrite its rules for each new Service, on the cores that are being timed.
    let _paused = Paused::new("kube-proxy");
    let [ours, nothing, replay] = in_turns(300, |contender, round| {
        let path = tunnels(&sandboxes[contender].name);
        let tunnel = tunnel(round);
        std::thread::sleep(REST);
        milliseconds(|| drop(api.create(&path, &tunnel)))
    });
    row("median create, beside do-nothing webhooks", "ms", &ours, &nothing, None);
    row("median create, beside webhooks that replay the patch", "ms", &ours, &replay, at_most(1.1));
    idle.pipe("delete -f -", &registered).ok();
    sandboxes.into_iter().for_each(remove);
}
