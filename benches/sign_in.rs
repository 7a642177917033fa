//! What signing in and logging cost, beside the same Session with a password and TLS.

use crate::{
    support::{sessions::guarded, sign_in::*, *},
    *,
};

/// Runs a line of PostgreSQL's programs, and gives its output.
pub fn client(address: &str, uses_tls: bool, line: &str) -> String {
    let (host, port) = address.split_once(':').unwrap();
    let variables = [
        ("PGHOST", host),
        ("PGPORT", port),
        ("PGUSER", "app"),
        ("PGPASSWORD", PASSWORD),
        ("PGDATABASE", "shop"),
        ("PGSSLMODE", if uses_tls { "require" } else { "disable" }),
    ];
    let output = command("bash -o pipefail -c").arg(line).envs(variables).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// The number after `label`.
pub fn figure(output: String, label: &str) -> f64 {
    output.split_once(label).unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
}

/// `line` prints the bytes.
pub fn mebibytes_a_second(address: &str, uses_tls: bool, line: &str) -> f64 {
    let mut bytes = 0.0;
    let time = milliseconds(|| bytes = figure(client(address, uses_tls, &format!("{line} | wc -c")), ""));
    bytes / f64::from(1 << 20) / time * 1000.0
}

pub fn measure() {
    let database = Database::start("bench.allowed.test");
    let sandbox = Sandbox::new("policy-sign-in");
    let secrets = String::from_iter(["app", "keeper"].map(|login| database.secret(login, login, json!({}))));
    let tunnels = database.tunnel("db", "login: app")
        + &guarded("plain", &database.host, database.port)
        + &tunnel("open", &database.host, database.port)
        + &database.tunnel("roles", "login: keeper, memberOf: [writers]");
    sandbox.apply(&(secrets + &proxy_with_logins(1, &["app", "keeper"]) + &tunnels));
    let forwards = ["db", "plain", "roles"].map(|name| sandbox.connect(name));
    let client = |contender: usize, line: &str| client(&forwards[contender].address, contender == 1, line);
    client(1, "pgbench -i -s 10 -I dtGvp && psql -c 'GRANT SELECT ON ALL TABLES IN SCHEMA public TO writers'");

    let [ours, plain] = in_turns(15, |contender, _| figure(client(contender, "pgbench -n -S -c 4 -T 1"), "tps = "));
    row("`pgbench -S` with sign-in, beside a Session without", "/s", &ours, &plain, at_least(0.9));
    let [ours, plain] = in_turns(11, |contender, _| {
        mebibytes_a_second(&forwards[contender].address, contender == 1, "psql -c 'COPY pgbench_accounts TO STDOUT'")
    });
    row("`COPY` with sign-in, beside a Session without", "MiB/s", &ours, &plain, at_least(0.9));
    let [ours, plain, roles] =
        in_turns(9, |contender, _| figure(client(contender, "pgbench -n -S -C -t 20"), "average connection time = "));
    let limit = Vec::from_iter(plain.iter().map(|time| time + 10.0));
    row("a connection with sign-in, beside one without plus 10 ms", "ms", &ours, &limit, at_most(1.0));
    row("the same with a role for each person", "ms", &roles, &limit, at_most(1.0));
    sidecar::measure(&database);
    distance::measure(&sandbox, &database);
}
