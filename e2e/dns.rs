//! Which names Envoy and the leader ask for, and how often.

use crate::support::{net::*, *};

fn clusters(sandbox: &Sandbox) -> String {
    text(&sandbox.get("configmap/ktunnels-proxy-default")["data"]["clusters.yaml"])
}

#[test]
fn envoy_asks_for_a_name_once_for_its_tunnels_and_follows_a_failover_by_the_ttl() {
    let sandbox = Sandbox::new("dns-ttl");
    let port = database("primary");
    let standby = extra_address(211);
    database_at(&standby, port, "standby");
    let names = ["a", "b", "c", "d", "e"].map(|name| format!("cached-{name}.ttl30.test"));
    set_hosts(&names, Some(NODE));
    sandbox.apply(&open_proxy("default", "{}"));
    sandbox.apply(&(0..30).map(|index| tunnel(&format!("t{index}"), &names[index % 5], port)).collect::<String>());
    let tunnels = sandbox.all_ready(30);
    let pod = text(&sandbox.pods()[0]["status"]["podIP"]);
    let all_reach =
        |name| tunnels.iter().try_for_each(|tunnel| reaches(&format!("{pod}:{}", annotated_port(tunnel)), name));
    eventually("the primary", || all_reach("primary"));

    let queries = Firewall::on_dns_from(&pod, "");
    set_hosts(&names, Some(&standby));
    within(40, "the standby", || all_reach("standby"));
    // Each name takes two. Without the cache each Tunnel would, and with the search path eight.
    assert!((1..60).contains(&queries.packets()), "{} queries", queries.packets());
}

#[test]
fn the_leader_asks_for_a_name_once_however_many_tunnels_share_it() {
    let [shared, witness] = ["shared", "witness"].map(|name| format!("{name}.logged.ttl30.test"));
    set_hosts(&[shared.clone(), witness.clone()], Some(NODE));
    let sandboxes = [0, 1, 2, 3].map(|index| Sandbox::new(&format!("dns-shared-{index}")));
    for sandbox in &sandboxes {
        sandbox.apply(&(tunnel("a", &shared, 1) + &tunnel("b", &shared, 2)));
        sandbox.until("tunnel/b", |tunnel| tunnel["status"]["resolvedHost"] == *shared);
    }
    sandboxes[0].apply(&tunnel("witness", &witness, 1));
    sandboxes[0].reason("tunnel/witness", "ProxyNotFound", "");

    let log = || std::fs::read_to_string(cluster_dir().join("log/coredns.log")).unwrap();
    let start = log().len();
    let asked = |name: &str| log()[start..].matches(&format!("\"A IN {name}. ")).count();
    let rounds = eventually("three rounds", || ensure(asked(&witness), |rounds| *rounds >= 3));
    assert!((1..=rounds + 3).contains(&asked(&shared)), "{} queries in {rounds} rounds", asked(&shared));
}

#[test]
fn a_service_that_is_made_later_captures_no_host() {
    let sandbox = Sandbox::new("dns-search");
    let port = database("outside");
    let inside = extra_address(212);
    database_at(&inside, port, "inside");
    set_host("shadowed.test", Some(NODE));
    sandbox.apply(&(proxy("default", "{}") + &tunnel("db", "shadowed.test", port) + &tunnel("lost", "nowhere", 1)));
    assert_eq!(sandbox.reason("tunnel/db", "Loaded", "")["status"]["resolvedHost"], "shadowed.test");
    let forward = sandbox.forward("db");

    sandbox.reason("tunnel/lost", "HostNotResolved", "");
    let forged = json!({"status": {"resolvedHost": "nowhere.forged.test"}});
    sandbox.patch("tunnel/lost --subresource status", forged);
    sandbox.until("tunnel/lost", |tunnel| tunnel["status"]["resolvedHost"].is_null());
    assert!(!clusters(&sandbox).contains("nowhere"), "Envoy would search by itself");

    let service = sandbox.shadow("shadowed", &inside);
    sandbox.apply(&tunnel("absolute", "shadowed.test.", port));
    assert_eq!(sandbox.reason("tunnel/absolute", "Loaded", "")["status"]["resolvedHost"], "shadowed.test");
    // That the leader reports this shows that it has looked the host up again.
    set_host("shadowed.test", None);
    let failed =
        format!("object={}/shadowed.test}}: tollgate::reconcile::tunnel::lookup: cannot resolve", sandbox.name);
    eventually("a failed lookup", || ensure(tollgate::leader().log().contains(&failed), |logged| *logged));
    assert_eq!(sandbox.get("tunnel/db")["status"]["resolvedHost"], "shadowed.test");
    assert_eq!(forward.connect().greeting, "outside");

    sandbox.apply(&tunnel("db", &service, port));
    sandbox.reason("tunnel/db", "Loaded", "");
    assert_eq!(sandbox.forward("db").connect().greeting, "inside");
}
