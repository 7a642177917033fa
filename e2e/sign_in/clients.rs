//! Real clients, against the oldest and the newest PostgreSQL. `e2e/sign_in/run` installs them.

use crate::support::{sign_in::*, *};

#[test]
#[ignore = "run it with e2e/sign_in/run"]
fn real_clients_work_with_postgresql_15() {
    check_clients(15);
}

#[test]
#[ignore = "run it with e2e/sign_in/run"]
fn real_clients_work_with_postgresql_18() {
    check_clients(18);
}

fn check_clients(version: u32) {
    let programs = format!("{}/postgresql-{version}/bin/", std::env::var("SIGN_IN_TOOLS").unwrap());
    let database = Database::with_programs(&programs, &format!("clients{version}.test"));
    assert!(database.sql("SHOW server_version").starts_with(&format!("{version}.")));
    let sandbox = Sandbox::new(&format!("clients{version}")).with_sign_in(&database, 2);
    let work = database.directory.path().join("work");
    let output =
        run(&sandbox.tollgate(&format!("connect db:0 -- e2e/sign_in/clients {programs} {}", work.display()))).ok();
    assert_contains(&output, &["psql works", "pgbench works", "pg_restore works", "psycopg works", "JDBC works"]);
    let session = text(&sandbox.list("sessions")[0]["metadata"]["name"]);
    let lines = sandbox.statements(&session, "from JDBC");
    let count = |event: &str| {
        lines
            .iter()
            .filter(|line| line["event"] == event && line["piece"].as_u64().is_none_or(|piece| piece == 1))
            .count()
    };
    let unknown = Vec::from_iter(
        lines
            .iter()
            .filter(|line| line["statement"].as_str().is_some_and(|text| text.contains("earlier under this name"))),
    );
    assert!(count("statement") > 1000 && count("result") + 5 > count("statement") && unknown.is_empty(), "{unknown:?}");

    // As a literal, it makes the kubelet rotate the log, and `session log` must say so.
    let large = r#"(printf "SELECT length('"; head -c 100000000 /dev/zero | tr '\0' a; echo "');") | psql -At"#;
    assert_eq!(sandbox.script("db:0", large).ok(), "100000000\n");
    eventually("a rotation", || {
        ensure(run(&sandbox.tollgate(&format!("session log {session}"))).stderr, |error| {
            error.contains("has rotated its log")
        })
    });
    super::roles::check_roles(&database, &format!("roles{version}"));
}
