//! A real PostgreSQL that asks for passwords, and Tunnels that sign in to it.

use std::sync::atomic::{AtomicU16, Ordering::SeqCst};

use super::{net::*, postgres::start_server, sessions::*, *};

pub const PASSWORD: &str = "the-login's-password";

pub struct Database {
    _process: Background,
    pub directory: tempfile::TempDir,
    pub host: String,
    pub port: u16,
}

impl Database {
    pub fn start(host: &str) -> Self {
        Self::with_programs("", host)
    }

    /// It has a database `shop` with a table `orders`, and the logins `app`, which owns them, and `keeper`, which makes
    /// roles in the groups `readers` and `writers`. `programs` is a directory with a final slash, or empty.
    pub fn with_programs(programs: &str, host: &str) -> Self {
        // Below the ports that the kernel hands out, as the server binds it only after `initdb`.
        static NEXT_PORT: AtomicU16 = AtomicU16::new(15500);
        let port = NEXT_PORT.fetch_add(1, SeqCst);
        let access = "local all all trust\nhostssl all old all password\nhost all all all scram-sha-256\n";
        let (process, directory) = start_server(programs, host, NODE, port, "postgres", access);
        let database = Self { _process: process, directory, host: host.into(), port };
        let password = PASSWORD.replace('\'', "''");
        database.sql(&format!(
            r"CREATE ROLE readers; CREATE ROLE writers; CREATE ROLE old LOGIN PASSWORD '{password}';
              CREATE ROLE app LOGIN CREATEDB PASSWORD '{password}' IN ROLE writers;
              CREATE ROLE keeper LOGIN CREATEROLE PASSWORD '{password}'; GRANT readers, writers TO keeper WITH ADMIN OPTION;
              CREATE DATABASE shop OWNER app;
              \c shop
              CREATE TABLE orders AS SELECT 1 AS id, 0 AS total; ALTER TABLE orders OWNER TO writers;
              GRANT SELECT ON orders TO readers; GRANT CREATE ON SCHEMA public TO writers;"
        ));
        database
    }

    /// As the superuser, and not through Tollgate.
    #[track_caller]
    pub fn sql(&self, script: &str) -> String {
        let line =
            format!("psql -qAt -v ON_ERROR_STOP=1 -U postgres -h {} -p {}", self.directory.path().display(), self.port);
        pipe(&line, script).ok().trim().into()
    }

    /// Waits until `query` gives `expected` in `shop`.
    #[track_caller]
    pub fn shows(&self, seconds: u64, query: &str, expected: &str) {
        within(seconds, query, || ensure(self.sql(&format!("\\c shop\n{query}")), |found| found == expected));
    }

    /// The keys of a Secret for a login.
    pub fn keys(&self, user: &str) -> Value {
        let authority = std::fs::read_to_string(self.directory.path().join("crt")).unwrap();
        json!({"username": user, "password": PASSWORD, "host": self.host, "port": self.port.to_string(), "dbname": "shop", "ca.crt": authority})
    }

    /// The manifest of a Secret, after a merge patch of its keys.
    pub fn secret(&self, name: &str, user: &str, patch: Value) -> String {
        let mut keys = self.keys(user);
        json_patch::merge(&mut keys, &patch);
        format!(
            "---\n{}\n",
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": keys})
        )
    }

    /// `postgres` is what goes between that field's braces.
    pub fn tunnel(&self, name: &str, postgres: &str) -> String {
        let Self { host, port, .. } = self;
        manifest(
            "Tunnel",
            name,
            &format!("{{host: {host}, port: {port}, sessions: {{required: true}}, postgres: {{{postgres}}}}}"),
        )
    }
}

/// A Proxy with a login for each of these Secrets, under the Secret's name.
pub fn proxy_with_logins(replicas: usize, secrets: &[&str]) -> String {
    let logins = Vec::from_iter(secrets.iter().map(|name| json!({"name": name, "secretName": name})));
    proxy("default", &json!({"replicas": replicas, "logins": logins}).to_string())
}

impl Sandbox {
    /// Applies a Proxy and a Tunnel `db` that signs in as `app`, and waits for them.
    pub fn with_sign_in(self, database: &Database, replicas: usize) -> Self {
        self.apply(
            &(database.secret("app", "app", json!({}))
                + &proxy_with_logins(replicas, &["app"])
                + &database.tunnel("db", "login: app")),
        );
        self.until("deployment/ktunnels-proxy-default", |found| found["status"]["readyReplicas"] == replicas);
        self.ready("tunnel/db");
        self
    }

    /// Runs a script under `tollgate connect` with these arguments.
    pub fn script(&self, arguments: &str, script: &str) -> Output {
        pipe(&self.tollgate(&format!("connect {arguments} -- sh -c 'exec bash -ec \"$(cat)\"'")), script)
    }

    /// The lines of a Session's log, once one of them has `part`.
    #[track_caller]
    pub fn statements(&self, session: &str, part: &str) -> Vec<Value> {
        let log = eventually(part, || {
            // A sidecar that has just started has an empty log, which looks like a gap.
            ensure(run(&self.tollgate(&format!("session log {session} -o json"))).result()?, |log| log.contains(part))
        });
        log.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

impl Holder {
    /// The command line of a psql that reads its input.
    pub fn psql(&self) -> String {
        format!("psql -qAt -v ON_ERROR_STOP=1 postgresql://anyone@{}/shop", self.forward.address)
    }

    pub fn sql(&self, script: &str) -> Output {
        pipe(&self.psql(), script)
    }
}
