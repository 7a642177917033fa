//! A full Proxy. It runs last, so that no test waits for its Tunnels to be deleted.

use std::io::Write;

use super::load::create_in_parallel;
use crate::support::{net::*, tollgate::Audit, *};

#[test]
fn one_proxy_holds_a_thousand_tunnels_refuses_the_next_and_delays_no_other_tenant() {
    let (sandbox, quiet) = (Sandbox::new("decorated-thousand").with_database(), Sandbox::new("decorated-quiet"));
    quiet.apply(&tunnel("db", NODE, 1));
    let (forward, pods) = (sandbox.forward("db"), sandbox.pods());
    let mut bystander = forward.connect();
    let host =
        |index: usize| format!("orders-replica-{index:04}.cluster-ro-c9akciq32xyz.eu-central-1.rds.amazonaws.test");
    let records: String = (1..1000).map(|index| format!("{NODE} {}\n", host(index))).collect();
    std::fs::File::options()
        .append(true)
        .open(cluster_dir().join("hosts"))
        .unwrap()
        .write_all(records.as_bytes())
        .unwrap();
    set_host(&host(999), Some(NODE));

    // It would spend a core on the rules of Services that this test does not use.
    let _paused = PausedKubeProxy::new();
    let port = database("rds");
    create_in_parallel(
        &sandbox,
        &(1..1000).map(|index| tunnel(&format!("orders-replica-{index:04}"), &host(index), port)).collect::<Vec<_>>(),
        4,
    );
    let address = text(&pods[0]["status"]["podIP"]);
    for tunnel in sandbox.all_ready(1000).iter().filter(|tunnel| tunnel["metadata"]["name"] != "db") {
        eventually("traffic", || reaches(&format!("{address}:{}", tunnel["status"]["transitPort"]), "rds"));
    }
    assert!(bystander.is_open(), "the default memory limit holds a full Proxy");
    assert_contains(
        &sandbox.dry_run(&tunnel("extra", NODE, 1)).refusal(),
        &["spec.proxy.name: this Proxy has its limit of 1000", "add a Proxy"],
    );

    // A rule copies this label to every Tunnel. In a single queue, the quiet tenant's one would come last.
    let (audit, relabelled) = (Audit::from_now(), format!("patch tunnels {}/db", quiet.name));
    run(&format!("kubectl label namespace {} {} cost-centre=42", sandbox.name, quiet.name)).ok();
    let writes_before = eventually("the quiet tenant's turn", || {
        audit.writes().iter().position(|write| *write == relabelled).ok_or("no write")
    });
    assert!(writes_before < 500, "it waited for {writes_before} of the busy tenant's writes");
    eventually("the busy tenant's work", || ensure(audit.writes().len(), |count| *count > writes_before + 20));
}
