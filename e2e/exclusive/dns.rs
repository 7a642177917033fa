//! What Envoy does with DNS answers while Tollgate is down.

use std::sync::atomic::Ordering::SeqCst;

use super::{Restore, load::create_in_parallel, scale_to_zero};
use crate::support::{net::*, *};

/// Replaces the Proxy's pod, and gives the new one's address.
fn new_pod(sandbox: &Sandbox) -> String {
    sandbox.kubectl("delete pods --all --wait=false").ok();
    eventually("a new pod", || {
        sandbox.pods().pop().and_then(|pod| pod["status"]["podIP"].as_str().map(String::from)).ok_or("none")
    })
}

/// The sum of Envoy's statistics of this name.
fn statistic(pod: &str, name: &str) -> u64 {
    let text = get(pod, 9901, &format!("/stats?filter={name}$")).map(|(_, text)| text).unwrap_or_default();
    text.lines().filter_map(|line| line.split_once(": ")?.1.parse::<u64>().ok()).sum()
}

fn answers(pod: &str, status: u16) -> String {
    eventually("an answer", || ensure(get(pod, 9901, "/ready").unwrap_or_default(), |(found, _)| *found == status)).1
}

#[test]
fn without_tollgate_envoy_dials_no_denied_address_and_a_new_pod_waits_for_its_names() {
    const NAMES: usize = 200;
    let restore = Restore;
    let sandbox = Sandbox::new("policy-window");
    // The settings deny the first, and the Proxy allows only the last two.
    let [denied, unlisted, standby] = [250, 213, 214].map(extra_address);
    let port = database("primary");
    let dialled = [&denied, &unlisted].map(|address| counting_database(address, port, "forbidden").1);
    database_at(&standby, port, "standby");
    let names = Vec::from_iter((0..NAMES).map(|index| format!("window-{index}.ttl30.test")));
    set_hosts(
        &[&names[..], &["window.test".into(), "window.allowed.test".into(), "pinned.test".into()]].concat(),
        Some(NODE),
    );
    let allowed = format!(
        "{{drainTimeout: 1s, allowedDestinations: [{{cidrs: [{NODE}, {standby}], hosts: ['*.allowed.test']}}]}}"
    );
    let checked = |name, host| {
        manifest("Tunnel", name, &format!("{{host: {host}, port: {port}, healthCheck: {{interval: 1s}}}}"))
    };
    sandbox.apply(
        &(open_proxy("default", &allowed)
            + &checked("by-name", "window.allowed.test")
            + &checked("by-range", "window.test")),
    );
    sandbox.apply(&tunnel("pinned", "pinned.test", port));
    let paused = Paused::new("kube-proxy");
    let tunnels = names.iter().enumerate().map(|(index, name)| tunnel(&format!("t{index}"), name, port));
    create_in_parallel(&sandbox, &Vec::from_iter(tunnels), 2);
    sandbox.all_ready(NAMES + 3);
    drop(paused);

    scale_to_zero();
    let greetings = || {
        ["by-name", "by-range"].map(|name| Connection::open(&sandbox.pod_address(name)).ok().map(|open| open.greeting))
    };
    set_host("window.allowed.test", Some(&denied));
    set_host("window.test", Some(&unlisted));
    let pod = text(&sandbox.pods()[0]["status"]["podIP"]);
    eventually("filtered answers", || ensure(statistic(&pod, "dns_address_filter_out"), |count| *count >= 4));
    assert_eq!(greetings(), [Some("primary".into()), Some("primary".into())]);

    let outage = Firewall::add(&format!("INPUT ! -s {NODE} -p udp --dport 53 -j DROP"));
    // A pod waits only until its lookups time out, which a busy machine can miss.
    let is_waiting =
        |pod: &String| eventually("an answer", || get(pod, 9901, "/ready")) == (503, "WAITING_FOR_DNS\n".into());
    let pod = (0..3).map(|_| new_pod(&sandbox)).find(is_waiting).expect("a pod that waits");
    answers(&pod, 200);
    drop(outage);

    let pod = new_pod(&sandbox);
    answers(&pod, 200);
    // With Envoy's own cluster, and `pinned`.
    assert_eq!(statistic(&pod, "membership_total"), NAMES as u64 + 2);
    assert_eq!(greetings(), [None, None]);
    set_hosts(&["window.test".into(), "window.allowed.test".into()], Some(&standby));
    within(10, "the standby", || {
        ensure(greetings(), |found| found.iter().all(|name| name.as_deref() == Some("standby")))
    });
    assert_eq!(dialled.map(|count| count.load(SeqCst)), [0, 0]);

    // A new leader has only the status to tell it what the host means, although the spec has changed since.
    sandbox.shadow("pinned", &standby);
    run("kubectl delete mutatingwebhookconfiguration,validatingwebhookconfiguration tollgate").ok();
    eventually("no webhooks", || {
        sandbox.kubectl(r#"patch tunnel/pinned --type merge -p '{"spec": {"connectTimeout": "9s"}}'"#).result()
    });
    let stored = manifest(
        "Tunnel",
        "months",
        &format!("{{host: {NODE}, port: {port}, sessions: {{required: true, maxDuration: 30M}}}}"),
    );
    let old_envoy = proxy("old", "{template: {spec: {envoy: {image: localhost/envoy:v1.38.0}}}}")
        + &tunnel_on("old", "old", NODE, port);
    sandbox.apply(&(stored + &old_envoy));
    drop(restore);
    assert_eq!(sandbox.reason("tunnel/pinned", "Loaded", "")["status"]["resolvedHost"], "pinned.test");
    reaches(&sandbox.pod_address("pinned"), "primary").unwrap();

    // What was stored before admission refused it is reported.
    let warning = condition(&sandbox.reason("tunnel/months", "Loaded", ""), "SpecWarning");
    assert_contains(
        &text(&warning["message"]),
        &["spec.sessions.maxDuration: \"30M\" could mean", "it is read as minutes"],
    );
    assert_contains(&run(&sandbox.tollgate("connect months:0 --for 31m")).refusal(), &["ask for 30m or less"]);
    sandbox.reason("tunnel/old", "EnvoyTooOld", "the image of Proxy old is Envoy 1.38");
    sandbox.reason("proxy/old", "Invalid", "use v1.39 or later");
}
