//! docs/migrating.md, step by step, from the real ktunnels.

use super::{Uninstalled, install};
use crate::support::{net::*, *};

#[test]
fn tollgate_takes_over_from_ktunnels_without_a_failed_connection() {
    let sandbox = Sandbox::new("migration");
    let _uninstalled = Uninstalled::new();
    // ktunnels' pods do not meet `restricted`.
    run(&format!("kubectl label namespace {} pod-security.kubernetes.io/enforce-", sandbox.name)).ok();
    install("ktunnels", "ktunnels-system");
    let names = ["db", "cache"];
    let objects = proxy("default", "{}") + &names.map(|name| tunnel(name, NODE, database(name))).concat();
    eventually("its CRDs", || sandbox.pipe("apply -f -", &objects).result());
    sandbox.all_ready(2);
    let addresses = names.map(|name| sandbox.service_address(name));
    let traffic = || addresses.iter().zip(names).try_for_each(|(address, name)| reaches(address, name));
    within(240, "ktunnels' traffic", traffic);
    let ports = || Vec::from_iter(sandbox.list("tunnels").iter().map(|tunnel| tunnel["status"]["transitPort"].clone()));
    let before = ports();

    let failures = throughout(traffic, || {
        let backup =
            run("kubectl get proxies.ktunnels.int128.github.io,tunnels.ktunnels.int128.github.io -A -o yaml").ok();
        assert_contains(&pipe(&format!("{TOLLGATE} check -"), &backup).ok(), &["3 checked, 0 refused"]);

        pipe("kubectl apply -f -", &run(&format!("{TOLLGATE} manifests --image localhost/tollgate:dev")).ok()).ok();
        tollgate::rolled_out();
        assert_contains(&sandbox.dry_run(&tunnel("new", NODE, 1)).warnings(), &["ktunnels"]);
        eventually("a waiting leader", || ensure(tollgate::total("tollgate_waiting_for_ktunnels"), |sum| *sum == 1.0));

        sandbox.apply(&open_proxy("default", "{}"));
        run("kubectl -n ktunnels-system scale deployment --all --replicas 0").ok();
        names.into_iter().for_each(|name| drop(sandbox.reason(&format!("tunnel/{name}"), "Loaded", "")));
        sandbox.kubectl("rollout status deployment/ktunnels-proxy-default").ok();
        sandbox.until("configmap/ktunnels-proxy-default", |found| found["data"]["lds.json"].is_null());

        run("kubectl delete namespace ktunnels-system").ok();
        let roles = run("kubectl get clusterroles,clusterrolebindings -o name").ok();
        roles
            .lines()
            .filter(|role| role.contains("/ktunnels-"))
            .for_each(|role| drop(run(&format!("kubectl delete {role}")).ok()));
    });
    assert_eq!(failures, [""; 0]);
    assert_eq!((ports(), names.map(|name| sandbox.service_address(name))), (before, addresses));
    assert_eq!(sandbox.list("replicasets").len(), 2, "the Proxy rolled once");
}
