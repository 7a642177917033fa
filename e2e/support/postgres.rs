//! A real PostgreSQL that takes only TLS connections.

use std::os::unix::fs::PermissionsExt;

use super::{net::*, *};

pub struct Postgres {
    _process: Background,
    directory: tempfile::TempDir,
    host: String,
}

impl Postgres {
    /// On port 5432 of one more address of the node, which `host` then resolves to.
    pub fn start(host: &str, last_byte: u8) -> Self {
        let (process, directory) =
            start_server("", host, &extra_address(last_byte), 5432, "app", "hostssl all all all trust\n");
        Self { _process: process, directory, host: host.into() }
    }

    /// Runs `psql`, which verifies the server's certificate.
    pub fn query(&self, forward: &Forward, query: &str) -> String {
        let port = forward.address.rsplit(':').next().unwrap();
        let trust = format!("sslmode=verify-full sslrootcert={}/crt", self.directory.path().display());
        let target = format!("host={} hostaddr=127.0.0.1 port={port} user=app dbname=postgres {trust}", self.host);
        run(&format!("psql -At '{target}' -c '{query}'")).ok()
    }
}

/// Starts a server with a certificate for `host`, which then resolves to it. `access` is its pg_hba.conf.
pub(super) fn start_server(
    programs: &str,
    host: &str,
    address: &str,
    port: u16,
    superuser: &str,
    access: &str,
) -> (Background, tempfile::TempDir) {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().display();
    let issued = rcgen::generate_simple_self_signed([host.to_string()]).unwrap();
    std::fs::write(format!("{path}/crt"), issued.cert.pem()).unwrap();
    std::fs::write(format!("{path}/key"), issued.signing_key.serialize_pem()).unwrap();
    std::fs::set_permissions(format!("{path}/key"), PermissionsExt::from_mode(0o600)).unwrap();
    std::fs::write(format!("{path}/hba"), access).unwrap();
    run(&format!("chown -R nobody {path}")).ok();
    let unprivileged = format!("setpriv --reuid nobody --regid nogroup --clear-groups env -C {path}");
    run(&format!("{unprivileged} {programs}initdb --no-sync -E UTF8 -U {superuser} -D {path}/data")).ok();
    let options = format!("-c ssl=on -c ssl_cert_file={path}/crt -c ssl_key_file={path}/key -c hba_file={path}/hba");
    let process = Background::start(&format!(
        "{unprivileged} {programs}postgres -p {port} -c fsync=off -D {path}/data -k {path} -h {address} {options} -c log_min_messages=panic"
    ));
    eventually("PostgreSQL", || run(&format!("pg_isready -h {address} -p {port}")).result());
    set_host(host, Some(address));
    (process, directory)
}
