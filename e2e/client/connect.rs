//! `tollgate connect`.

use std::{
    io::{BufRead, BufReader, Read, Write},
    process::Stdio,
};

use super::UNUSED_PORTS;
use crate::support::{net::*, *};

#[test]
fn the_listener_outlives_resets_cancelled_downloads_pod_restarts_and_moves() {
    let sandbox = Sandbox::new("connect");
    let port = database("db");
    sandbox.apply(&(proxy("default", "{drainTimeout: 1s}") + &proxy("other", "{}") + &tunnel("db", NODE, port)));
    let connect = sandbox.connect("db");
    let mut bystander = connect.connect();
    assert!(connect.connect().say("!").is_err());

    let mut download = std::net::TcpStream::connect(&connect.address).unwrap();
    download.write_all(&vec![b'x'; 1 << 20]).unwrap();
    download.read_exact(&mut [0; 1000]).unwrap();
    drop(download);
    let line = "y".repeat(1 << 20);
    assert!(connect.connect().say(&line).unwrap() == line && bystander.is_open());

    sandbox.kubectl("delete pods -l ktunnels.int128.github.io/proxy=default").ok();
    assert_eq!(connect.connect().greeting, "db");

    // Another Tunnel asks for the old Proxy's port, and the moved one gets a new port.
    let taking = |manifest: String| {
        let old = annotated_port(&sandbox.get("tunnel/db"));
        with_metadata(&manifest, &format!("annotations: {{tollgate.dev/transit-port: \"{old}\"}}"))
    };
    let heir = taking(tunnel("heir", NODE, database("heir")));
    sandbox.apply(&taking(tunnel_on("other", "holder", NODE, database("holder"))));
    sandbox.ready("tunnel/holder");
    sandbox.apply(&tunnel_on("other", "db", NODE, port));
    assert_eq!(connect.connect().greeting, "db");
    sandbox.apply(&heir);
    sandbox.ready("tunnel/heir");
    assert_eq!(connect.connect().greeting, "db");
}

#[test]
fn ports_are_chosen_and_named_and_a_command_gets_them() {
    let sandbox = Sandbox::new("command");
    let port = database_at(NODE, UNUSED_PORTS[0], "first");
    database_at(&extra_address(204), port, "second");
    let second = with_metadata(&tunnel("second-db", "10.244.0.204", port), "labels: {team: a}");
    sandbox.apply(&(proxy("default", "{}") + &tunnel("first", NODE, port) + &second));

    let script =
        "echo $TOLLGATE_FIRST_ADDRESS; head -n 1 </dev/tcp/$TOLLGATE_SECOND_DB_HOST/$TOLLGATE_SECOND_DB_PORT; exit 7";
    let output = run(&sandbox.tollgate(&format!("connect first second-db:0 --timeout 120s -- bash -c '{script}'")));
    assert_eq!((output.code, output.stdout), (7, format!("127.0.0.1:{port}\nsecond\n")), "{}", output.stderr);
    let row = format!("first       127.0.0.1:{port}   {NODE}:{port}     kubernetes-");
    assert_contains(&output.stderr, &["waiting: first: ", &row]);
    assert!(!output.stderr.contains('\x1b'), "no colour without a terminal");

    let both = run(&sandbox.tollgate("connect --all -- echo ran"));
    assert_eq!((both.code, &*both.stdout), (1, ""));
    let remedy = "so it was not run; write second-db:0, and have it read TOLLGATE_SECOND_DB_PORT";
    assert_contains(&both.stderr, &["/first in context kubernetes-", remedy]);

    let selected = run(&sandbox.tollgate("connect -l team!=a -- env")).ok();
    assert!(selected.contains("TOLLGATE_FIRST_PORT=") && !selected.contains("TOLLGATE_SECOND"));
    let taken = database_at("127.0.0.1", 0, "local");
    assert_contains(
        &run(&sandbox.tollgate(&format!("connect first:{taken}"))).refusal(),
        &[&format!("cannot listen on port {taken} for first")],
    );
    assert_contains(&run(&sandbox.tollgate("connect frist")).refusal(), &["did you mean first?"]);
}

#[test]
fn a_missing_permission_is_named_with_the_role_that_grants_it_also_as_a_kubectl_plugin() {
    let sandbox = Sandbox::new("permission").with_database();
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().display();
    std::os::unix::fs::symlink(TOLLGATE, format!("{path}/kubectl-tollgate")).unwrap();
    std::fs::copy(cluster_dir().join("admin.conf"), format!("{path}/config")).unwrap();
    sandbox.kubectl("create serviceaccount developer").ok();
    let token = sandbox.kubectl("create token developer").ok();
    run(&format!("kubectl --kubeconfig {path}/config config set-credentials developer --token {token}")).ok();
    run(&format!("kubectl --kubeconfig {path}/config config set-context dev --cluster kubernetes --user developer --namespace {}", sandbox.name)).ok();
    let plugin = format!("env PATH={path}:{} kubectl tollgate", std::env::var("PATH").unwrap());
    let connect = || {
        run(&format!(
            "{plugin} connect db:0 --kubeconfig {path}/config --context dev -- bash -c 'head -n 1 </dev/tcp/127.0.0.1/$TOLLGATE_DB_PORT'"
        ))
    };

    assert_contains(
        &connect().refusal(),
        &["you may not get tunnels", "create pods/portforward", "--clusterrole tollgate-connect"],
    );
    sandbox
        .kubectl(&format!(
            "create rolebinding developer --clusterrole tollgate-connect --serviceaccount {}:developer",
            sandbox.name
        ))
        .ok();
    assert_eq!(eventually("the binding", || connect().result()), "db\n");
    assert_contains(&run(&format!("{plugin} --help")).ok(), &["Usage: kubectl tollgate"]);
}

#[test]
fn a_taken_port_moves_to_the_same_other_one_and_a_command_runs_only_if_a_terminal_agrees() {
    let sandbox = Sandbox::new("taken");
    let port = UNUSED_PORTS[1];
    sandbox.apply(&(proxy("default", "{}") + &tunnel("db", NODE, port)));
    sandbox.ready("tunnel/db");
    // `localhost` may mean either address.
    let [ipv4, ipv6] = ["127.0.0.1", "::1"].map(|address| {
        let _local = std::net::TcpListener::bind((address, port)).unwrap();
        let output = run(&sandbox.tollgate("connect db -- echo ran"));
        assert_eq!((output.code, &*output.stdout), (1, ""));
        output.stderr
    });
    assert_eq!(ipv4, ipv6);
    assert_contains(
        &ipv4,
        &["so db is on port 2", &format!("echo may reach something else on port {port}, so it was not")],
    );

    database_at("127.0.0.1", port, "local");
    for (keys, runs) in [("y\n", true), ("\n", false), ("\x03", false)] {
        // A test run in the background ignores SIGINT, and its children would too.
        let mut script = command(&format!(
            "env --default-signal=INT script -qec '{}' /dev/null",
            sandbox.tollgate("connect db -- expr 12000 + 345 </dev/null")
        ));
        let mut terminal = script.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut screen = BufReader::new(terminal.stdout.take().unwrap());
        let mut shown = Vec::new();
        screen.read_until(b'?', &mut shown).unwrap();
        assert_contains(
            &String::from_utf8(shown).unwrap(),
            &[&format!("expr may reach something else on port {port}")],
        );
        terminal.stdin.as_mut().unwrap().write_all(keys.as_bytes()).unwrap();
        let rest = std::io::read_to_string(screen).unwrap();
        assert_eq!((rest.contains("12345"), terminal.wait().unwrap().success()), (runs, runs), "{rest}");
    }
}
