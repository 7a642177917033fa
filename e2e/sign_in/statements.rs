//! psql with nothing to type, and the log of what it runs.

use crate::support::{sign_in::*, *};

#[test]
fn psql_needs_no_password_and_each_statement_is_logged_under_the_persons_name() {
    let database = Database::start("statements.test");
    let sandbox = Sandbox::new("statements").with_sign_in(&database, 2);
    sandbox.user("alice", &["connect"]);
    let plain = run(&format!(
        "env PGSERVICE=production PGSSLMODE=verify-full {}",
        sandbox.tollgate("connect db --as alice -- psql -Atc 'SELECT current_user, current_database()'")
    ));
    assert_eq!(plain.ok(), "app|shop\n");
    let from_url =
        r#"psql -At "${DATABASE_URL/disable/require}" -c 'SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()'"#;
    assert_eq!(sandbox.script("db:0 --as alice", from_url).ok(), "t\n");
    assert_contains(&run(&sandbox.tollgate("doctor db")).ok(), &["you are signed in to statements.test"]);

    let holder = sandbox.hold("alice");
    let long = format!("SELECT 1 /* {} */ + 1;", "é".repeat(20_000));
    holder.sql(&format!("UPDATE orders SET total = 7;\nSELECT $1 \\bind bound-value \\g\n{long}")).ok();
    holder.sql("ALTER ROLE postgres PASSWORD 'hunter2';").refusal();
    // Each connection, and so each cancel request, goes to either pod.
    for _ in 0..4 {
        let mut psql = Background::start(&format!(
            "sh -c 'exec env --default-signal \"$@\" 2>&1' sh {} -c 'SELECT pg_sleep(600)'",
            holder.psql()
        ));
        database.shows(120, "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'", "1");
        run(&format!("kill -INT {}", psql.child.id())).ok();
        psql.line_with("canceling statement due to user request");
    }
    holder.sql("SELECT 'the last';").ok();

    let lines = sandbox.statements(&holder.name, "the last");
    assert!(lines.iter().all(|line| [&line["user"], &line["tunnel"], &line["database"]] == ["alice", "db", "shop"]));
    let result = |statement: &str| {
        let start =
            lines.iter().find(|line| line["statement"] == statement).unwrap_or_else(|| panic!("{statement} {lines:?}"));
        lines
            .iter()
            .find(|line| {
                line["event"] == "result" && (&line["connection"], &line["id"]) == (&start["connection"], &start["id"])
            })
            .cloned()
    };
    let update = result("UPDATE orders SET total = 7;").unwrap();
    assert_eq!(
        [&update["outcome"], &update["command"], &update["rows"]],
        [&json!("succeeded"), &json!("UPDATE"), &json!(1)]
    );
    assert!(update["durationMs"].as_f64().unwrap() > 0.0);
    assert_eq!(
        String::from_iter(lines.iter().filter(|line| line["piece"].is_number()).map(|line| text(&line["statement"]))),
        long
    );
    let printed = eventually("both pods' results", || {
        ensure(run(&sandbox.tollgate(&format!("session log {}", holder.name))).ok(), |log| log.contains("failed 42501"))
    });
    assert_contains(&printed, &["connected to shop as app", "SELECT $1", "PASSWORD '***'"]);
    let readable = sandbox.kubectl("logs -l tollgate.dev/owner-kind=Proxy --all-containers --tail -1").ok()
        + &sandbox.kubectl("get tollgate,configmaps,pods,events -o yaml").ok();
    assert_eq!(["hunter2", "bound-value", "s-password"].map(|secret| readable.contains(secret)), [false; 3]);

    let pod = text(&sandbox.pods()[0]["metadata"]["name"]);
    sandbox.kubectl(&format!("delete pod {pod}")).ok();
    let partial = run(&sandbox.tollgate(&format!("session log {}", holder.name))).refusal();
    assert_contains(&partial, &[&format!("lines of pod {pod} may be missing: the pod is gone")]);
}
