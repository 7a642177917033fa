//! PostgreSQL's own clients, 40 ms away from the cluster.

use std::{net::TcpListener, time::Duration};

use crate::{
    sign_in::{client, figure, mebibytes_a_second},
    support::{laptop::*, net::*, relay::*, sign_in::Database, *},
    *,
};

const LINK: Link = Link { round_trip: Duration::from_millis(40), idle_limit: None };

/// A bastion beside the database, and `ssh -L` to it. Gives the local address.
fn ssh_forward(database: &Database) -> (String, [Background; 2]) {
    let free_port = || TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let home = tempfile::tempdir().unwrap();
    let (directory, server_port, local_port) = (home.path().display(), free_port(), free_port());
    // As root, the server would need an account of its own, and systemd reports `nobody` as locked.
    let as_daemon = format!("setpriv --reuid daemon --regid daemon --clear-groups env -C {directory} HOME={directory}");
    run(&format!("chown daemon {directory}")).ok();
    run(&format!("{as_daemon} ssh-keygen -q -t ed25519 -N '' -f ssh")).ok();
    let server = Background::start(&format!(
        "{as_daemon} {} -D -f /dev/null -h {directory}/ssh -p {server_port} -o ListenAddress=127.0.0.1 -o PidFile=none \
         -o AuthorizedKeysFile={directory}/ssh.pub -o StrictModes=no",
        run("which sshd").ok()
    ));
    eventually("sshd", || tcp("127.0.0.1", server_port));
    let relay = Relay::to(&format!("127.0.0.1:{server_port}"), LINK).address;
    let forward = Background::start(&format!(
        "{as_daemon} ssh -N -o LogLevel=ERROR -o BatchMode=yes -F /dev/null -i ssh -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null \
         -L 127.0.0.1:{local_port}:{NODE}:{} ssh://daemon@{relay}",
        database.port
    ));
    eventually("ssh", || tcp("127.0.0.1", local_port));
    (format!("127.0.0.1:{local_port}"), [forward, server])
}

/// Tunnel `db` signs in, and Tunnel `open` needs no Session.
pub fn measure(sandbox: &Sandbox, database: &Database) {
    let laptop = Laptop::new(sandbox, "--clusterrole admin");
    let flags = laptop.through(&Relay::to(&api_server(), LINK).address);
    let [signed_in, open] = ["db", "open"].map(|name| Forward::start(&format!("{TOLLGATE} connect {name}:0 {flags}")));
    let select = |address: &str, uses_tls| milliseconds(|| drop(client(address, uses_tls, "psql -c 'select 1'")));
    let [ours, theirs] = in_turns(15, |contender, _| match contender {
        0 => select(&signed_in.address, false),
        // kubectl exits when a database resets a connection, so each turn has its own, which is not timed.
        _ => select(
            &Forward::start(&format!("kubectl port-forward --address 127.0.0.1 svc/open :proxy {flags}")).address,
            true,
        ),
    });
    row(
        "`psql -c 'select 1'` with sign-in, 40 ms away, beside kubectl with TLS and a password",
        "ms",
        &ours,
        &theirs,
        at_most(0.6),
    );

    let (ssh, _processes) = ssh_forward(database);
    let addresses = [&open.address, &ssh];
    let [ours, theirs] =
        in_turns(7, |contender, _| figure(client(addresses[contender], true, "pgbench -n -S -t 20"), "tps = "));
    row("`pgbench -S` through `connect`, 40 ms away, beside `ssh -L`", "/s", &ours, &theirs, at_least(0.95));
    let [ours, theirs] =
        in_turns(5, |contender, _| mebibytes_a_second(addresses[contender], true, "pg_dump -t pgbench_accounts"));
    row("`pg_dump` of 90 MiB, beside the same", "MiB/s", &ours, &theirs, at_least(0.8));
}
