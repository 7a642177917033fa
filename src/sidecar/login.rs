//! A login's Secret, and the one server that it may be used with.

use std::{collections::BTreeMap, fs, net::SocketAddr, path::Path, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use hickory_resolver::{TokioResolver, proto::rr::Name};
use rustls::pki_types::ServerName;

use super::config::{Config, Tunnel};
use crate::{
    model::{destination::Host, names::digest},
    postgres::{
        Error,
        server::{Credentials, Server, Tls},
    },
    tls::database::{Check, connector},
};

const KEYS: [&str; 7] = ["username", "password", "host", "port", "dbname", "sslmode", "ca.crt"];
const DEFAULT_CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Secret(BTreeMap<&'static str, String>);

impl Secret {
    pub fn read(logins: &Path, tunnel: &Tunnel) -> Self {
        // The kubelet replaces a link to the directory, so this finds keys of one version.
        let password = fs::canonicalize(logins.join(&tunnel.postgres.login).join("password"));
        let read = |key| {
            let text = fs::read_to_string(password.as_ref().ok()?.with_file_name(key)).ok()?;
            // `--from-file` keeps what an editor adds.
            let text = text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
            (!text.is_empty() && !text.contains('\0')).then(|| (key, text.to_string()))
        };
        Self(KEYS.into_iter().filter_map(read).collect())
    }

    pub fn digest(&self) -> u64 {
        digest(format!("{:?}", self.0))
    }

    fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    fn require(&self, key: &str) -> Result<&str> {
        self.get(key).with_context(|| format!("it has no {key}; give it username, password, host and port"))
    }
}

pub struct Login {
    pub credentials: Credentials,
    pub database: Option<String>,
    host: Host,
    tls: Option<Tls>,
}

impl Login {
    pub fn new(secret: &Secret, tunnel: &Tunnel, config: &Config) -> Result<Self, Error> {
        let name = &tunnel.postgres.login;
        if tunnel.postgres.member_of.is_empty() && config.makes_roles(name) {
            return Err(Error::refused(format!(
                "login {name} makes roles for another Tunnel, so nobody may be signed in as it; set memberOf, or use another login"
            )));
        }
        Self::parse(secret, tunnel)
            .map_err(|error| Error::refused(format!("the Secret of login {name} cannot be used: {error}")))
    }

    /// No message repeats a value, as any key may hold the password by mistake.
    fn parse(secret: &Secret, tunnel: &Tunnel) -> Result<Self> {
        let password =
            secret.get("password").context("it is missing or has no password; create it in the Proxy's namespace")?;
        let credentials = Credentials { user: secret.require("username")?.into(), password: password.into() };
        let host = Host::parse(secret.require("host")?)
            .ok()
            .context("its host is not a name or an address; write the host alone")?;
        ensure!(
            host.to_string() == tunnel.host && secret.require("port")?.trim().parse() == Ok(tunnel.port),
            "its host and port are not the Tunnel's, and its password goes nowhere else; make them the same"
        );
        let check = match secret.get("sslmode").map(|mode| mode.trim().to_ascii_lowercase()).as_deref() {
            None | Some("verify-full") => Some(Check::IssuerAndName),
            Some("verify-ca") => Some(Check::Issuer),
            Some("require") => Some(Check::Nothing),
            Some("disable") => None,
            Some(_) => bail!("its sslmode is unknown; write verify-full, verify-ca, require or disable"),
        };
        let tls = |check| {
            let (connector, name) = (connector(check, secret.get("ca.crt"))?, ServerName::try_from(host.to_string())?);
            anyhow::Ok(Tls { connector, name, is_verified: check == Check::IssuerAndName })
        };
        let tls = check.map(tls).transpose()?;
        // CloudNativePG writes `*` for any.
        let database = secret.get("dbname").filter(|name| *name != "*").map(String::from);
        Ok(Self { credentials, database, host, tls })
    }

    /// The server, at those of its addresses that the policy allows.
    pub async fn server(&self, tunnel: &Tunnel, dns: &TokioResolver) -> Result<Server, Error> {
        let addresses = match &self.host {
            Host::Address(address) => vec![*address],
            Host::Name(name) => {
                let failed =
                    |why: &str| Error::connection(format!("the database's host {name} {why}; see the Tunnel's status"));
                let full =
                    tunnel.resolved_host.as_ref().filter(|full| format!("{full}.").starts_with(&format!("{name}.")));
                let full = full.and_then(|full| Name::from_labels(full.split('.').map(str::as_bytes)).ok());
                let found = dns
                    .lookup_ip(full.ok_or_else(|| failed("has not been found"))?)
                    .await
                    .map_err(|_| failed("does not resolve"))?;
                let allowed = Vec::from_iter(found.iter().filter(|address| tunnel.filter.passes(*address)));
                Some(allowed)
                    .filter(|allowed| !allowed.is_empty())
                    .ok_or_else(|| failed("has no address that the policy allows"))?
            }
        };
        Ok(Server {
            addresses: addresses.into_iter().map(|address| SocketAddr::new(address, tunnel.port)).collect(),
            tls: self.tls.clone(),
            connect_timeout: tunnel.connect_timeout.unwrap_or(DEFAULT_CONNECT_TIMEOUT),
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[tokio::test]
    async fn a_login_leads_only_to_its_own_host_at_addresses_that_the_policy_allows() {
        let logins = tempfile::tempdir().unwrap();
        fs::create_dir(logins.path().join("a")).unwrap();
        let keys = [
            ("username", "\u{feff}app\r\n"),
            ("password", "p"),
            ("host", "DB.localhost."),
            ("port", "5432\n"),
            ("sslmode", "Disable"),
        ];
        keys.iter().for_each(|(key, text)| fs::write(logins.path().join("a").join(key), text).unwrap());
        // It answers for these names by itself, and nothing is dialled.
        let dns = TokioResolver::builder_with_config(
            Default::default(),
            hickory_resolver::net::runtime::TokioRuntimeProvider::default(),
        )
        .build()
        .unwrap();
        for (resolved_host, filter, expected) in [
            ("db.localhost", json!({"Allow": ["127.0.0.0/8"]}), "app at [127.0.0.1:5432]"),
            ("db.localhost", json!({"Deny": ["127.0.0.0/8", "::1/128"]}), "has no address that the policy allows"),
            ("other.localhost", json!({"Deny": []}), "has not been found"),
        ] {
            let tunnel = json!({
                "name": "db", "revision": "", "host": "db.localhost", "port": 5432, "resolvedHost": resolved_host,
                "filter": filter, "postgres": {"login": "a", "memberOf": []},
            });
            let tunnel = serde_json::from_value(tunnel).unwrap();
            let login = Login::new(&Secret::read(logins.path(), &tunnel), &tunnel, &Config::default()).unwrap();
            let found = login.server(&tunnel, &dns).await;
            let found = found.map_or_else(
                |error| error.message,
                |server| format!("{} at {:?}", login.credentials.user, server.addresses),
            );
            assert!(found.contains(expected), "{found}");
        }
    }
}
