//! Creating a Tunnel through the API server.

use k8s_openapi::ByteString;

use crate::{api::*, cluster::*, support::*, *};

/// Long enough for the reconciler to finish with one Tunnel, so that its writes are not timed with the next.
const REST: std::time::Duration = std::time::Duration::from_millis(40);

/// Runs the do-nothing server as Tollgate runs: in a pod, behind a Service. Gives its CA.
fn deploy_idle_server(sandbox: &Sandbox) -> ByteString {
    let root = tempfile::tempdir().unwrap();
    let root = root.path().display();
    run(&format!("certs/generate {root}/idle idle.{}.svc", sandbox.name)).ok();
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
fn configurations(sandbox: &Sandbox, ca: &ByteString) -> String {
    exempt(sandbox);
    let copies = ["Mutating", "Validating"].map(|kind| {
        let kind = format!("{kind}WebhookConfiguration");
        let mut webhook = tollgate::get(&format!("{kind}/tollgate"))["webhooks"][0].take();
        let service = json!({"namespace": sandbox.name, "name": "idle", "port": idle_server::PORT, "path": "/allow"});
        webhook["clientConfig"] = json!({"service": service, "caBundle": ca});
        webhook["namespaceSelector"] = json!({"matchLabels": {"kubernetes.io/metadata.name": sandbox.name}});
        let metadata = json!({"name": sandbox.name});
        json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": metadata, "webhooks": [webhook]})
    });
    copies.map(|copy| copy.to_string()).concat()
}

pub fn measure(api: &Api) {
    let sandboxes = ["policy-create", "idle-webhooks"].map(Sandbox::new);
    let [_, idle] = &sandboxes;
    sandboxes.iter().for_each(|sandbox| sandbox.apply(&proxy("default", "{replicas: 0}")));
    let tunnel = |index: usize| tunnel_json("default", &format!("orders-{index}"), net::NODE, 1000 + index as u16);
    let registered = configurations(idle, &deploy_idle_server(idle));
    idle.apply(&registered);
    let probe =
        |sandbox: &Sandbox| sandbox.pipe("create --dry-run=server -o yaml -f -", &tunnel(1).to_string()).result();
    eventually("no patch", || probe(idle).and_then(|object| ensure(object, |object| !object.contains("labels"))));

    // It would rewrite its rules for each new Service, on the cores that are being timed.
    let _paused = Paused::new("kube-proxy");
    let [ours, nothing] = in_turns(200, |contender, round| {
        let path = tunnels(&sandboxes[contender].name);
        let tunnel = tunnel(round);
        std::thread::sleep(REST);
        milliseconds(|| drop(api.create(&path, &tunnel)))
    });
    row("creating a Tunnel, beside webhooks that do nothing", "ms", &ours, &nothing, None);
    idle.pipe("delete -f -", &registered).ok();
    sandboxes.into_iter().for_each(remove);
}
