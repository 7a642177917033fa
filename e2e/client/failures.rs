//! What `tollgate connect` and `tollgate doctor NAME` say of a connection that fails.

use std::{
    io::Write,
    net::{TcpListener, TcpStream},
};

use crate::support::{laptop::*, net::*, *};

#[test]
fn each_cause_is_named_once_and_a_clients_own_close_is_not() {
    let sandbox = Sandbox::new("failures");
    let black_hole = extra_address(207);
    let _black_hole = Firewall::add(&format!("INPUT -d {black_hole} -j DROP"));
    let mute = TcpListener::bind((NODE, 0)).unwrap();
    let spec = |name, host: &str, port: u16, more| {
        manifest("Tunnel", name, &format!("{{host: {host}, port: {port}, {more}}}"))
    };
    let tunnels = [
        spec("refuses", NODE, 1, ""),
        spec("silent", &black_hole, 1, "connectTimeout: 1s"),
        spec("unresolved", "nowhere.test", 1, ""),
        spec("full", NODE, database("full"), "maxConnections: 1"),
        spec("mute", NODE, mute.local_addr().unwrap().port(), ""),
    ];
    sandbox.apply(&(proxy("default", "{drainTimeout: 1s}") + &tunnels.concat()));
    sandbox.ready("tunnel/refuses tunnel/silent tunnel/full tunnel/mute");
    sandbox.reason("tunnel/unresolved", "HostNotResolved", "");
    let laptop = Laptop::new(&sandbox, "--clusterrole tollgate-connect");
    let config =
        format!("--kubeconfig {}", laptop.write("config", laptop.kubeconfig(json!({}), json!({})).to_string()));
    let connect = |name: &str| laptop.connect(&format!("{name}:0 {config}"));
    let warnings = || laptop.read("stderr").matches("warning: ").count();

    let full = sandbox.connect("full");
    let mut only = full.connect();
    for (name, cause) in [
        ("refuses", format!("{NODE}:1 refuses the connection; check")),
        ("silent", format!("{black_hole}:1 does not answer within 1s; check")),
        ("unresolved", "nowhere.test does not resolve in the cluster; check".into()),
        ("full", "the Tunnel is at its maxConnections of 1; close".into()),
    ] {
        let doctor = run(&format!("{TOLLGATE} doctor {name} {config}"));
        assert_eq!(doctor.code, 1);
        assert_contains(&doctor.stdout, &["ok       port-forward", &format!("FAULT    destination   {cause}")]);
        let port = format!("TOLLGATE_{}_PORT", name.to_uppercase());
        let script = laptop.write("client", format!("head -n 1 </dev/tcp/127.0.0.1/${port}"));
        let said = run(&format!("{TOLLGATE} connect {name}:0 {config} -- bash {script}")).refusal();
        assert_contains(&said, &[&format!("warning: {name}: {cause}"), " (context dev)\n"]);
        let connect = connect(name);
        std::thread::scope(|scope| {
            (0..10).for_each(|_| drop(scope.spawn(|| assert!(Connection::open(&connect.address).is_err()))))
        });
        laptop.is_told(&format!("warning: {name}: {cause}"));
        assert!(Connection::open(&connect.address).is_err());
        assert_eq!(warnings(), 1, "{}", laptop.read("stderr"));
    }
    assert!(only.is_open());

    let impatient = laptop.write("client", "timeout 0.5 head -n 1 </dev/tcp/127.0.0.1/$TOLLGATE_HASTY_PORT");
    sandbox.apply(&spec("hasty", &black_hole, 2, "connectTimeout: 1m"));
    // A client that has gone before it is accepted gets no warning.
    eventually("the warning", || {
        let said = run(&format!("{TOLLGATE} connect hasty:0 {config} -- bash {impatient}")).refusal();
        ensure(said, |said| said.contains(&format!("hasty: {black_hole}:2 sent nothing before its client gave up")))
    });

    // A client that speaks first gets a reset from Envoy.
    let refused = connect("refuses");
    let mut speaks = TcpStream::connect(&refused.address).unwrap();
    let _ = speaks.write_all(&vec![0; 1 << 20]);
    laptop.is_told(&format!("warning: refuses: {NODE}:1 refuses the connection; check"));
    drop(refused);

    let connect = connect("mute");
    let mut leaves = TcpStream::connect(&connect.address).unwrap();
    leaves.write_all(b"QUIT").unwrap();
    let accepted = mute.accept().unwrap();
    drop((leaves, accepted));
    let mut stays = TcpStream::connect(&connect.address).unwrap();
    let (mut database, _) = mute.accept().unwrap();
    database.write_all(b"hello").unwrap();
    std::io::Read::read_exact(&mut stays, &mut [0; 5]).unwrap();
    let pod = text(&sandbox.pods()[0]["metadata"]["name"]);
    // By then the first connection has long been judged.
    sandbox.kubectl("rollout restart deployment/ktunnels-proxy-default").ok();
    laptop.is_told(&format!("warning: mute: its pod {pod} went away; connect again"));
    assert_eq!(warnings(), 1, "{}", laptop.read("stderr"));
}
