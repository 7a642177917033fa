//! What a Session is running when it ends.

use crate::support::{sessions::*, sign_in::*, *};

/// The promise of 10 s is tested on a quiet machine. This is still less than the kubelet's own sync.
pub const BUSY_SECONDS: u64 = 45;
const SLEEPING: &str = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'";

/// Starts `statement` in a transaction that then waits, and that outlives every cancel request.
fn start_stubborn(holder: &Holder, database: &Database, statement: &str) -> Background {
    let wait = "DO $$ BEGIN FOR i IN 1..600 LOOP BEGIN PERFORM pg_sleep(1); EXCEPTION WHEN query_canceled THEN END; END LOOP; END $$";
    let mut psql = command(&format!("sh -c 'exec \"$@\" 2>&1' sh {}", holder.psql()));
    let psql = Background::spawn(psql.args([
        "-c",
        "SET client_connection_check_interval = 0",
        "-c",
        &format!("{statement}; {wait}"),
    ]));
    database.shows(120, SLEEPING, "1");
    psql
}

pub fn check_end(sandbox: &Sandbox, database: &Database, user: &str, statement: &str, seconds: u64) {
    let holder = sandbox.hold(user);
    // A client that does nothing about the end.
    let _psql = start_stubborn(&holder, database, statement);
    holder.signal("STOP");
    sandbox.patch(&holder.session, json!({"spec": {"ended": true}}));
    database.shows(
        seconds,
        "SELECT count(*) FROM pg_stat_activity WHERE query LIKE '%pg_sleep(1)%' AND pid <> pg_backend_pid()",
        "0",
    );
    sandbox.statements(&holder.name, "\"outcome\":\"interrupted\"");
}

#[test]
fn a_statement_is_stopped_and_rolled_back_when_its_session_ends_or_expires_or_its_sidecar_dies() {
    let database = Database::start("ending.test");
    let sandbox = Sandbox::new("statement-ends").with_sign_in(&database, 1);
    sandbox.user("alice", &["connect"]);
    let update = "UPDATE orders SET total = 99";
    check_end(&sandbox, &database, "alice", update, BUSY_SECONDS);

    let holder = Holder::of(sandbox.start_connect(&["--for", "30s"]));
    let mut psql = start_stubborn(&holder, &database, update);
    let left =
        seconds(&sandbox.get(&holder.session)["status"]["expiresAt"]) - k8s_openapi::jiff::Timestamp::now().as_second();
    database.shows(left.unsigned_abs() + 10, SLEEPING, "0");
    psql.line_with("connection to server was lost");

    let holder = sandbox.hold("alice");
    let _psql = Background::start(&format!("{} -c '{update}; SELECT pg_sleep(600)'", holder.psql()));
    database.shows(120, SLEEPING, "1");
    kill_container(&text(&sandbox.pods()[0]["status"]["initContainerStatuses"][0]["containerID"]));
    database.shows(10, SLEEPING, "0");
    database.shows(0, "SELECT total FROM orders FOR UPDATE", "0");
    sandbox.until("pods", |pods| pods["items"][0]["status"]["initContainerStatuses"][0]["restartCount"] == 1);
    sandbox.statements(&holder.name, "pg_sleep(600)");
}
