//! NetworkPolicy, enforced by kube-router's controller.

use super::{Uninstalled, supplied};
use crate::support::{net::*, sessions::*, *};

struct Enforcement(Option<Background>);

impl Enforcement {
    /// Only its firewall runs. Its other parts would change routes, and call a cloud's metadata service.
    fn start() -> Self {
        let parts = "--run-router=false --run-service-proxy=false --enable-cni=false --disable-source-dest-check=false";
        let cluster = "--hostname-override node --service-cluster-ip-range 10.96.0.0/16 --health-port 0";
        let kubeconfig = cluster_dir().join("admin.conf");
        Self(Some(Background::start(&format!(
            "{} {parts} {cluster} --kubeconfig {}",
            supplied("kube-router"),
            kubeconfig.display()
        ))))
    }
}

impl Drop for Enforcement {
    fn drop(&mut self) {
        self.0 = None;
        run("sh -c 'iptables-save | grep -vE \"KUBE-(ROUTER|POD-FW|NWPLCY)\" | iptables-restore'");
    }
}

/// A pod that can run commands, and the prefix that runs one there.
fn client(sandbox: &Sandbox, name: &str) -> String {
    sandbox.busybox(name, &["sleep", "3600"]);
    format!("kubectl -n {} exec {name} --", sandbox.name)
}

fn is_listening(prefix: &str, address: &str, port: u16) -> bool {
    run(&format!("{prefix} busybox nc -w 2 {address} {port} -e busybox true")).code == 0
}

#[test]
fn allow_from_and_the_charts_policy_admit_only_whom_they_name() {
    let sandbox = Sandbox::new("enforced");
    let _enforcement = Enforcement::start();
    let _uninstalled = Uninstalled::new();
    let install = "helm upgrade --install tollgate manifests/chart -n tollgate-system --create-namespace --wait --set crds=false -f -";
    let from = |app: &str| json!([{"namespaceSelector": {}, "podSelector": {"matchLabels": {"app": app}}}]);
    let policy = json!({"enabled": true, "webhookFrom": [{"ipBlock": {"cidr": format!("{NODE}/32")}}], "metricsFrom": from("friend")});
    pipe(
        install,
        &json!({"image": {"repository": "localhost/tollgate", "tag": "dev"}, "networkPolicy": policy}).to_string(),
    )
    .ok();
    tollgate::rolled_out();

    let spec = format!("{{allowFrom: {}}}", from("friend"));
    sandbox.apply(
        &(proxy("default", &spec) + &tunnel("open", NODE, database("open")) + &guarded("db", NODE, database("db"))),
    );
    let [friend, stranger] = ["friend", "stranger"].map(|name| client(&sandbox, name));
    sandbox.reason("tunnel/open", "Loaded", "");
    let greetings = || [&friend, &stranger].map(|client| greeting_from(client, &sandbox.service_address("open")));
    eventually("only the friend", || ensure(greetings(), |greetings| *greetings == ["open", ""]));
    let pod = text(&sandbox.list("pods -l tollgate.dev/owner-kind")[0]["status"]["podIP"]);
    assert_eq!([&friend, &stranger].map(|client| is_listening(client, &pod, 9901)), [true, false]);

    // Port-forwards pass, and Tollgate reaches both of its ports.
    assert_eq!(sandbox.connect("open").connect().greeting, "open");
    let holder = Holder::of(sandbox.start_connect(&[]));
    assert_eq!(holder.connect().greeting, "db");
    run(&sandbox.tollgate(&format!("session end {}", holder.name))).ok();

    let replica = tollgate::replicas().remove(0).address;
    let reached = |port| [&friend, &stranger].map(|client| is_listening(client, &replica, port));
    assert_eq!([8080, 9443].map(reached), [[true, false], [false, false]]);
    run("helm uninstall tollgate -n tollgate-system --wait").ok();
}
