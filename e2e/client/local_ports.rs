//! Which database a local port leads to, and for whom.

use std::sync::atomic::Ordering::SeqCst;

use super::UNUSED_PORTS;
use crate::support::{laptop::*, net::*, relay::*, *};

#[test]
fn a_port_that_was_chosen_for_one_clusters_tunnel_is_never_chosen_for_another() {
    let sandbox = Sandbox::new("kept-port");
    let port = database_at(NODE, UNUSED_PORTS[2], "staging");
    database_at(&extra_address(211), port, "production");
    sandbox.apply(&(proxy("default", "{}") + &tunnel("staging", NODE, port)));
    let laptop = Laptop::new(&sandbox, "--clusterrole tollgate-connect");
    let config = laptop.kubeconfig(json!({}), json!({})).to_string();
    let dev = format!("--kubeconfig {}", laptop.write("dev", &config));
    let renamed = format!("--kubeconfig {}", laptop.write("renamed", config.replace(r#""dev""#, r#""prod""#)));
    let elsewhere = laptop.through(&Relay::to(&api_server(), Link::default()).address);
    let usual = format!("127.0.0.1:{port}");
    assert_eq!(laptop.connect(&format!("--all {dev}")).address, usual);

    // It is listed first.
    sandbox.apply(&tunnel("production", "10.244.0.211", port));
    let all = laptop.connect(&format!("--all {dev}"));
    assert_eq!([all.connect().greeting, Connection::open(&usual).unwrap().greeting], ["production", "staging"]);
    laptop.is_told(&format!(
        "port {port} is kept for {}/staging in context dev, so production is on port 2",
        sandbox.name
    ));
    drop(all);

    let address = |config: &String| laptop.connect(&format!("staging {config}")).address;
    let first = [&renamed, &elsewhere, &dev].map(address);
    assert!(first[0] != first[1] && first[..2].iter().all(|other| *other != usual), "{first:?}");
    assert_eq!([&dev, &elsewhere, &renamed].map(address), [&*usual, &first[1], &first[0]]);

    assert_eq!(laptop.connect(&format!("production:{port} {dev}")).connect().greeting, "production");
    laptop.is_told(&format!("port {port} now leads to production, although it is kept for"));
    let refusal = run(&format!("{TOLLGATE} connect production {dev} -- echo ran")).refusal();
    assert_contains(&refusal, &["   CONTEXT\n", "   dev\n", "error: context dev: echo may reach something else"]);

    let _local = std::net::TcpListener::bind(("127.0.0.1", port)).unwrap();
    let moved = database_at(NODE, UNUSED_PORTS[3], "production");
    sandbox.apply(&(tunnel_on("absent", "staging", NODE, port) + &tunnel("production", NODE, moved)));
    for arguments in ["--all --timeout 5s".into(), format!("production:{port} --address 127.0.0.2")] {
        sandbox.ready("tunnel/production");
        let refusal = run(&format!("{TOLLGATE} connect {arguments} {dev} -- echo ran")).refusal();
        assert_contains(&refusal, &[&format!("echo may reach something else on port {port}, so it was not run")]);
    }

    let without_record =
        |tunnel: &str| run(&format!("env XDG_STATE_HOME=/dev/null {TOLLGATE} connect {tunnel} {dev} -- true"));
    assert_contains(
        &without_record("production").refusal(),
        &["name one, as in production:", "/dev/null/tollgate/ports.jsonl"],
    );
    without_record("production:0").ok();
}

#[test]
fn a_port_admits_its_own_user_and_root_unless_a_flag_opens_it() {
    let sandbox = Sandbox::new("local-users");
    let (port, connections) = counting_database(NODE, 0, "db");
    sandbox.apply(&(proxy("default", "{}") + &tunnel("db", NODE, port)));
    let laptop = Laptop::new(&sandbox, "--clusterrole tollgate-connect");
    let user = |id: u32| format!("setpriv --reuid {id} --regid {id} --clear-groups");
    let authority = laptop.write("ca.crt", std::fs::read(cluster_dir().join("pki/ca.crt")).unwrap());
    let config =
        laptop.write("config", laptop.kubeconfig(json!({"certificate-authority": authority}), json!({})).to_string());
    let (binary, stderr) = (laptop.path("tollgate"), laptop.path("stderr"));
    run(&format!("sh -c 'cp {TOLLGATE} {binary} && chown -R 1001 {}'", laptop.path(""))).ok();
    let connect = |flags: &str| {
        let line = format!("{} {binary} connect db:0 --kubeconfig {config} {flags}", user(1001));
        Forward::start(&format!("sh -c 'exec {line} 2>{stderr}'"))
    };
    let greeting = |prefix: &str, host: &str, connect: &Forward| {
        let port = connect.address.rsplit(':').next().unwrap();
        run(&format!("{prefix} bash -c 'head -n 1 </dev/tcp/{host}/{port}'")).stdout
    };

    let own = connect("");
    for host in ["127.0.0.1", "::1", "::ffff:127.0.0.1"] {
        assert_eq!([1001, 0, 1002].map(|id| greeting(&user(id), host, &own)), ["db\n", "db\n", ""], "{host}");
    }
    let refusal = "warning: db: refused a connection from another user of this machine; --allow-other-users admits it";
    assert_eq!(laptop.read("stderr").matches(refusal).count(), 1);
    // Linux reports a socket that is already closed as root's.
    let signal = |name: &str| run(&format!("kill -{name} {}", own.process.child.id())).ok();
    signal("STOP");
    run(&format!("{} bash -c 'echo DROP >/dev/tcp/{}'", user(1002), own.address.replace(':', "/"))).ok();
    signal("CONT");
    laptop.is_told("refused a connection whose user is not known");
    assert_eq!(connections.load(SeqCst), 6);
    assert_eq!(greeting(&user(1002), "127.0.0.1", &connect("--allow-other-users")), "db\n");

    let container = Outsider::new(23);
    assert_eq!(greeting(&container.prefix(), "10.245.23.1", &own), "");
    let exposed = connect("--address localhost,10.245.23.1");
    laptop.is_told("every container and machine that can reach 10.245.23.1 here gets your access");
    assert_eq!([container.prefix(), user(1002)].map(|from| greeting(&from, "10.245.23.1", &exposed)), ["db\n", ""]);
    let absent = run(&sandbox.tollgate("connect db:0 --address 10.245.23.9")).refusal();
    assert_contains(&absent, &["--address: this machine does not have 10.245.23.9"]);
}
