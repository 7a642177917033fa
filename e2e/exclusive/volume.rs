//! A full Proxy. It runs last, so that no test waits for its Tunnels to be deleted.

use std::{io::Write, net::TcpListener, sync::mpsc, time::Duration};

use super::load::create_in_parallel;
use crate::support::{net::*, tollgate::Audit, *};

/// Stalls 700 downloads on the Tunnel `downloads`, and checks that `bystander` and Envoy outlive them.
fn stall_downloads(sandbox: &Sandbox, server: &TcpListener, bystander: &mut Connection) {
    const CLIENTS: usize = 700;
    let address = text(&sandbox.pods()[0]["status"]["podIP"]);
    let port = annotated_port(&sandbox.get("tunnel/downloads")) as u16;
    let (stalled, all_stalled) = mpsc::channel();
    // Otherwise the test would hang if Envoy died.
    socket2::SockRef::from(server).set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    let download = |_| {
        let client = tcp(&address, port).unwrap();
        let ((mut sending, _), stalled) = (server.accept().unwrap(), stalled.clone());
        sending.set_write_timeout(Some(Duration::from_secs(2))).unwrap();
        std::thread::spawn(move || {
            let error = (0..1024).find_map(|_| sending.write_all(&[0; 64 << 10]).err());
            stalled.send((error.map(|error| error.kind()), sending))
        });
        client
    };
    let _clients: Vec<_> = (0..CLIENTS).map(download).collect();
    let ends: Vec<_> = all_stalled.iter().take(CLIENTS).collect();
    assert!(ends.iter().all(|(error, _)| *error == Some(std::io::ErrorKind::WouldBlock)));
    assert!(bystander.is_open());
    assert_eq!(sandbox.pods()[0]["status"]["containerStatuses"][0]["restartCount"], 0);
}

#[test]
fn a_burst_of_a_thousand_tunnels_leaves_ten_proxies_ready() {
    let sandbox = Sandbox::new("burst");
    sandbox.apply(&(0..10).map(|index| proxy(&format!("p{index}"), "{}")).collect::<String>());
    eventually("pods", || ensure(sandbox.pods().len(), |count| *count == 10));
    sandbox.ready("pods --all");
    let ready_since =
        || sandbox.pods().iter().map(|pod| condition(pod, "Ready")["lastTransitionTime"].take()).collect::<Vec<_>>();
    let before = ready_since();
    let tunnel = |index: u16| tunnel_on(&format!("p{}", index % 10), &format!("t{index}"), NODE, 1000 + index);
    create_in_parallel(&sandbox, &(0..1000).map(tunnel).collect::<Vec<_>>(), 8);
    sandbox.all_ready(1000);
    assert_eq!(ready_since(), before, "{}", sandbox.kubectl("events --types Warning").stdout);
    run(&format!("kubectl delete namespace {} --timeout 300s", sandbox.name)).ok();
}

#[test]
fn one_proxy_holds_a_thousand_tunnels_refuses_the_next_and_delays_no_other_tenant() {
    let sandbox = Sandbox::new("decorated-thousand").with_open_database();
    let quiet = Sandbox::new("decorated-quiet");
    quiet.apply(&tunnel("db", NODE, 1));
    let forward = sandbox.forward("db");
    let pods = sandbox.pods();
    let mut bystander = forward.connect();
    let downloads = TcpListener::bind((NODE, 0)).unwrap();
    sandbox.apply(&tunnel("downloads", NODE, downloads.local_addr().unwrap().port()));
    sandbox.ready("tunnel/downloads");
    stall_downloads(&sandbox, &downloads, &mut bystander);

    let host =
        |index: usize| format!("orders-replica-{index:04}.cluster-ro-c9akciq32xyz.eu-central-1.rds.amazonaws.test");
    let records: String = (2..1000).map(|index| format!("{NODE} {}\n", host(index))).collect();
    std::fs::File::options()
        .append(true)
        .open(cluster_dir().join("hosts"))
        .unwrap()
        .write_all(records.as_bytes())
        .unwrap();
    set_host(&host(999), Some(NODE));

    // It would spend a core on the rules of Services that this test does not use.
    let _paused = Paused::new("kube-proxy");
    let port = database("rds");
    create_in_parallel(
        &sandbox,
        &(2..1000).map(|index| tunnel(&format!("orders-replica-{index:04}"), &host(index), port)).collect::<Vec<_>>(),
        4,
    );
    let address = text(&pods[0]["status"]["podIP"]);
    for tunnel in
        sandbox.all_ready(1000).iter().filter(|tunnel| text(&tunnel["metadata"]["name"]).starts_with("orders"))
    {
        eventually("traffic", || reaches(&format!("{address}:{}", tunnel["status"]["transitPort"]), "rds"));
    }
    assert!(bystander.is_open(), "the default memory limit holds a full Proxy");
    stall_downloads(&sandbox, &downloads, &mut bystander);
    assert_contains(
        &sandbox.dry_run(&tunnel("extra", NODE, 1)).refusal(),
        &["spec.proxy.name: this Proxy has its limit of 1000", "add a Proxy"],
    );

    // A rule copies this label to every Tunnel. In a single queue, the quiet tenant's one would come last.
    let audit = Audit::from_now();
    let relabelled = format!("patch tunnels {}/db", quiet.name);
    run(&format!("kubectl label namespace {} {} cost-centre=42", sandbox.name, quiet.name)).ok();
    let writes_before = eventually("the quiet tenant's turn", || {
        audit.writes().iter().position(|write| *write == relabelled).ok_or("no write")
    });
    assert!(writes_before < 500, "it waited for {writes_before} of the busy tenant's writes");
    eventually("the busy tenant's work", || ensure(audit.writes().len(), |count| *count > writes_before + 20));
}
