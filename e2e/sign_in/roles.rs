//! A role for each person.

use crate::support::{sign_in::*, *};

#[test]
fn each_person_has_a_role_for_each_tunnel() {
    check_roles(&Database::start("roles.test"), "roles");
}

pub fn check_roles(database: &Database, name: &str) {
    let sandbox = Sandbox::new(name);
    let tunnels = [("db", "[writers, readers]"), ("read", "[readers]"), ("lost", "[nobody]")];
    let tunnels = String::from_iter(
        tunnels.map(|(name, groups)| database.tunnel(name, &format!("login: keeper, memberOf: {groups}"))),
    );
    sandbox.apply(
        &(database.secret("keeper", "keeper", json!({}))
            + &proxy_with_logins(1, &["keeper"])
            + &tunnels
            + &database.tunnel("shared", "login: keeper")),
    );
    sandbox.ready("tunnel/db tunnel/read");
    sandbox.reason("tunnel/lost", "LoginFailed", "the database has no role nobody");
    sandbox.reason("tunnel/shared", "LoginFailed", "makes roles for another Tunnel");
    ["alice", "bob"].into_iter().for_each(|user| sandbox.user(user, &["connect"]));

    let [mut alice, bob] = ["alice", "bob"].map(|user| sandbox.hold(user));
    let whoami = "SELECT current_user, usename FROM pg_stat_activity WHERE pid = pg_backend_pid();";
    let first_connections = std::thread::scope(|scope| {
        [(); 4].map(|()| scope.spawn(|| alice.sql(whoami).ok())).map(|thread| thread.join().unwrap())
    });
    let role = first_connections[0].split('|').next().unwrap();
    assert!(role.starts_with("alice/") && first_connections.iter().all(|found| *found == format!("{role}|{role}\n")));
    let expiry = text(&sandbox.get(&alice.session)["status"]["expiresAt"]);
    database.shows(0, &format!("SELECT rolvaliduntil = '{expiry}' FROM pg_roles WHERE rolname = '{role}'"), "t");

    // The sidecar may still be resetting her role after those connections.
    let script = "BEGIN; CREATE TABLE notes (); ALTER ROLE CURRENT_USER PASSWORD 'mine'; COMMIT;";
    eventually("her turn", || ensure(alice.sql(script), |output| !output.stderr.contains("concurrently updated"))).ok();
    database.shows(120, "SELECT tableowner FROM pg_tables WHERE tablename = 'notes'", "writers");
    bob.sql("ALTER TABLE notes ADD text text;").ok();
    let direct = run(&format!("env PGPASSWORD=mine psql -h {} -p {} -U {role} shop -c ''", net::NODE, database.port));
    assert_contains(&direct.refusal(), &["password authentication failed"]);

    let write = "psql -c 'UPDATE orders SET total = 1'";
    let as_reader = sandbox.script("read:0 --as alice --as-group system:masters", write).refusal();
    assert_contains(&as_reader, &["permission denied for table orders"]);
    alice.sql("UPDATE orders SET total = 1;").ok();
    sandbox.patch("tunnel/db", json!({"spec": {"postgres": {"memberOf": ["readers"]}}}));
    alice.is_told("Tunnel db was");
    assert_contains(&sandbox.script("db:0 --as alice", write).refusal(), &["permission denied for table orders"]);

    database.sql(&format!("COMMENT ON ROLE \"{role}\" IS NULL"));
    assert_contains(&sandbox.script("db:0 --as alice", write).refusal(), &["exists and is not Tollgate's"]);
    super::ending::check_end(&sandbox, database, "bob", "SELECT 1", super::ending::BUSY_SECONDS);
}
