//! Signing in to PostgreSQL for a Session's holder: the fields that ask for it, and what Tollgate and a Proxy's
//! sidecar tell each other.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    fault::{Cause, Faults, clip},
    names,
};
use crate::api::{proxy, tunnel::TunnelPostgres};

pub const CONTAINER: &str = "sign-in";
/// In the Proxy's ConfigMap. Each line is an `Entry`.
pub const CONFIG_FILE: &str = "sign-in.jsonl";
pub const CONFIG_DIRECTORY: &str = "/etc/tollgate/config";
/// It has a directory for each login.
pub const LOGINS_DIRECTORY: &str = "/etc/tollgate/logins";
/// Abstract Unix sockets, which no port-forward reaches.
pub const SOCKET: &str = "tollgate-sign-in";
pub const STATUS_SOCKET: &str = "tollgate-sign-in-status";
/// On Envoy's admin port. It gives `LoginReports`.
pub const STATUS_PATH: &str = "/sign-in";
/// The field of the PROXY protocol's header in which Envoy names the Session.
pub const SESSION_TLV: u8 = 0xe0;
/// The event of the first line of a sidecar's log.
pub const FIRST_EVENT: &str = "listening";

pub const LOGIN_FIELD: &str = "spec.postgres.login";
const MAX_LOGINS: usize = 100;
const MAX_GROUPS: usize = 20;
/// With a prefix, it names a volume.
const MAX_LOGIN_NAME: usize = 57;

/// One of a Proxy's `spec.logins`.
#[derive(Clone, Debug, PartialEq)]
pub struct Login {
    pub name: String,
    pub secret: String,
    pub ca_secret: Option<String>,
}

impl Login {
    pub fn check_all(given: Vec<proxy::Login>, faults: &mut Faults) -> Vec<Self> {
        if given.len() > MAX_LOGINS {
            faults.add(Cause::Invalid, "spec.logins", format!("has more than {MAX_LOGINS}; add another Proxy"));
            return Vec::new();
        }
        let mut logins = Vec::<Self>::new();
        for (index, given) in given.into_iter().enumerate() {
            let [name_field, secret_field, ca_field] =
                ["name", "secretName", "caSecretName"].map(|field| format!("spec.logins[{index}].{field}"));
            let name = login_name(&name_field, given.name, faults);
            if logins.iter().any(|login| Some(&login.name) == name.as_ref()) {
                faults.add(Cause::Invalid, name_field, "is that of an earlier login; choose another");
            }
            let secret = faults.require(
                &secret_field,
                given.secret_name.filter(|name| !name.is_empty()),
                "name a Secret in this namespace",
            );
            let secret = names::optional(&secret_field, secret, faults);
            let ca_secret = names::optional(&ca_field, given.ca_secret_name, faults);
            logins.extend(name.zip(secret).map(|(name, secret)| Self { name, secret, ca_secret }));
        }
        logins
    }
}

fn login_name(field: &str, given: Option<String>, faults: &mut Faults) -> Option<String> {
    let name = faults.require(field, given, "write the login's name, such as orders")?;
    let is_valid = names::is_dns_label(&name) && name.len() <= MAX_LOGIN_NAME;
    let remedy = || format!("is not a login's name; use up to {MAX_LOGIN_NAME} lower-case letters, digits and '-'");
    faults.check(field, is_valid.then_some(name).ok_or_else(remedy))
}

/// A Tunnel's `spec.postgres`.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Postgres {
    pub login: String,
    /// Without any, everyone is signed in as the login itself.
    pub member_of: Vec<String>,
}

impl Postgres {
    pub fn check(given: TunnelPostgres, written: &Value, faults: &mut Faults) -> Option<Self> {
        let keys = written.as_object().into_iter().flat_map(|fields| fields.keys());
        for key in keys.filter(|key| !["login", "memberOf"].contains(&key.as_str())) {
            faults.add(
                Cause::Invalid,
                format!("spec.postgres.{}", clip(key, 40)),
                "is an unknown field; write login or memberOf",
            );
        }
        const FIELD: &str = "spec.postgres.memberOf";
        match &given.member_of {
            Some(groups) if groups.is_empty() => {
                faults.add(
                    Cause::Required,
                    FIELD,
                    "is empty, which would give everyone the login's own rights; name a group, or remove the field",
                );
            }
            Some(groups) if groups.len() > MAX_GROUPS => faults.add(
                Cause::Invalid,
                FIELD,
                format!("has more than {MAX_GROUPS} groups; make one that is in them all"),
            ),
            _ => {}
        }
        let member_of = given.member_of.unwrap_or_default();
        for (index, group) in member_of.iter().enumerate().take(MAX_GROUPS) {
            if !(1..=63).contains(&group.len()) || group.contains(char::is_control) {
                faults.add(
                    Cause::Invalid,
                    format!("{FIELD}[{index}]"),
                    "is not a role's name; write 1 to 63 bytes, as `\\du` shows it",
                );
            }
        }
        Some(Self { login: login_name(LOGIN_FIELD, given.login, faults)?, member_of })
    }
}

#[derive(Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Entry<Filter> {
    Tunnel(TunnelEntry<Filter>),
    Session(SessionEntry),
}

#[derive(Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TunnelEntry<Filter> {
    pub name: String,
    /// It changes with the destination and with `postgres`.
    pub revision: String,
    pub host: String,
    pub port: u16,
    /// The full name that a host which is no address stands for.
    pub resolved_host: Option<String>,
    pub filter: Filter,
    pub postgres: Postgres,
    pub connect_timeout: Option<Duration>,
    pub max_connections: Option<u32>,
}

#[derive(Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SessionEntry {
    pub id: String,
    pub name: String,
    pub user: String,
    pub tunnel: String,
    pub tunnel_uid: String,
    /// In Unix seconds.
    pub expiry: i64,
}

/// By the Tunnel's name.
pub type LoginReports = BTreeMap<String, LoginReport>;

/// How a sidecar's try of a Tunnel's login went.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct LoginReport {
    pub revision: String,
    pub problem: Option<String>,
    /// The Secret's `dbname`.
    pub database: Option<String>,
}
