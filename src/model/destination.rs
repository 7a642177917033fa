//! Where a Tunnel leads. [`Host::parse`] is the only host check anywhere.

use std::{
    fmt,
    net::{IpAddr, Ipv6Addr},
    sync::Arc,
};

use super::{
    fault::Faults,
    names::{MAX_LABEL, MAX_SUBDOMAIN},
};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Destination {
    pub host: Host,
    /// Whether the name was written with a final dot, which keeps it off the search path.
    pub is_absolute: bool,
    pub port: u16,
}

/// A host in its one clean spelling: lower-case ASCII without a trailing dot, or an address.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Host {
    Name(String),
    Address(IpAddr),
}

/// What a name resolved to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resolution {
    /// The name with the search domain that answered.
    pub name: Arc<str>,
    pub addresses: Vec<IpAddr>,
}

impl Destination {
    pub fn parse(host: Option<&str>, port: Option<i32>, faults: &mut Faults) -> Option<Self> {
        let typed = faults.require("spec.host", host, "give the destination's name or address, such as db.example.com");
        let host = typed.and_then(|host| faults.check("spec.host", Host::parse(host)));
        let port = faults
            .require("spec.port", port, "give the destination's TCP port, such as 5432")
            .and_then(|port| faults.check("spec.port", tcp_port(port.into())));
        Some(Self::new(host?, typed?, port?))
    }

    /// `typed` is what `host` was parsed from.
    pub fn new(host: Host, typed: &str, port: u16) -> Self {
        // The URL standard takes all of these for a dot.
        let is_absolute = matches!(host, Host::Name(_)) && typed.trim().ends_with(['.', '。', '．', '｡']);
        Self { host, is_absolute, port }
    }

    /// The name as a resolver takes it, with any final dot. `None` for an address.
    pub fn lookup_name(&self) -> Option<String> {
        let Host::Name(name) = &self.host else { return None };
        Some(format!("{name}{}", if self.is_absolute { "." } else { "" }))
    }
}

pub fn tcp_port(number: i64) -> Result<u16, String> {
    u16::try_from(number)
        .ok()
        .filter(|port| *port > 0)
        .ok_or_else(|| format!("{number} is not a TCP port; use 1 to 65535"))
}

impl Host {
    /// Messages never repeat the input: people paste connection strings here, passwords and all.
    pub fn parse(typed: &str) -> Result<Self, String> {
        let typed = typed.trim();
        if typed.len() > 1024 {
            return Err(format!("is too long; a host name has at most {MAX_SUBDOMAIN} characters"));
        }
        Self::parse_bare(typed).map_err(|problem| match split_connection_string(typed) {
            Some((host, Some(port))) => format!("must be the host alone; write host: \"{host}\" and port: {port}"),
            Some((host, None)) => format!("must be the host alone; write host: \"{host}\" and put the port in port"),
            None => problem,
        })
    }

    fn parse_bare(text: &str) -> Result<Self, String> {
        if text.is_empty() {
            return Err("is empty; give the destination's name or address, such as db.example.com".into());
        }
        let unbracketed = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
        if let Ok(address) = unbracketed.parse::<Ipv6Addr>() {
            return Ok(Self::Address(address.to_canonical()));
        }
        if !text.chars().all(|character| !character.is_ascii() || is_name_character(character)) {
            return Err("must be a DNS name (letters, digits, '-', '_' and '.') or an IP address; \
                        leave out any scheme, user, port and path"
                .into());
        }
        // The URL standard reads hosts as resolvers do: it folds international names, and takes
        // decimal, octal, hex and short forms for IPv4 addresses.
        match url::Host::parse(text) {
            Ok(url::Host::Ipv4(address)) => Ok(Self::Address(address.into())),
            Ok(url::Host::Ipv6(address)) => Ok(Self::Address(address.to_canonical())),
            Ok(url::Host::Domain(name)) => dns_name(name.strip_suffix('.').unwrap_or(&name)),
            Err(url::ParseError::InvalidIpv4Address) => {
                Err("ends in a number but is not an IPv4 address; write four numbers from 0 to 255".into())
            }
            Err(_) => Err("is not a valid international name; check for invisible or mixed characters".into()),
        }
    }
}

fn is_name_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || "-_.".contains(character)
}

fn dns_name(name: &str) -> Result<Host, String> {
    let labels = || name.as_bytes().split(|byte| *byte == b'.');
    let problem = if name.len() > MAX_SUBDOMAIN {
        format!("is too long; a host name has at most {MAX_SUBDOMAIN} characters")
    } else if !name.chars().all(is_name_character) {
        "has a character that no DNS name has; use letters, digits, '-', '_' and '.'".into()
    } else if labels().any(<[u8]>::is_empty) {
        "has an empty label; remove the extra dot".into()
    } else if labels().any(|label| label.len() > MAX_LABEL) {
        format!("has a label that is too long; use at most {MAX_LABEL} characters between dots")
    } else if labels().any(|label| label.starts_with(b"-") || label.ends_with(b"-")) {
        "has a label that starts or ends with '-'; remove it".into()
    } else {
        return Ok(Host::Name(name.into()));
    };
    Err(problem)
}

/// The host and port of `db:5432` or of a URL, unless a password could be mistaken for them.
fn split_connection_string(text: &str) -> Option<(Host, Option<u16>)> {
    let (scheme, rest) = text.split_once("://").unwrap_or(("", text));
    let (credentials, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
    if credentials.contains(['?', ';', '=', ' ']) || (scheme.is_empty() && credentials.is_empty() && rest.contains('/'))
    {
        return None;
    }
    let authority = rest.split(['/', '?', ';', '#']).next()?;
    let (host, port) = match authority.rsplit_once(':').filter(|_| !authority.ends_with(']')) {
        Some((host, port)) => (host, Some(tcp_port(port.trim().parse().ok()?).ok()?)),
        None => (authority, usual_port(scheme)),
    };
    Some((Host::parse_bare(host).ok()?, port))
}

fn usual_port(scheme: &str) -> Option<u16> {
    match scheme.to_ascii_lowercase().trim_start_matches("jdbc:") {
        "postgres" | "postgresql" => Some(5432),
        "mysql" | "mariadb" => Some(3306),
        "redis" | "rediss" => Some(6379),
        "mongodb" => Some(27017),
        "sqlserver" => Some(1433),
        "http" => Some(80),
        "https" => Some(443),
        _ => None,
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => name.fmt(f),
            Self::Address(address) => address.fmt(f),
        }
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host {
            Host::Address(IpAddr::V6(address)) => write!(f, "[{address}]:{}", self.port),
            _ if self.is_absolute => write!(f, "{}.:{}", self.host, self.port),
            _ => write!(f, "{}:{}", self.host, self.port),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn every_spelling_reaches_the_clean_one() {
        for (typed, clean) in [
            ("DB.Example.COM", "db.example.com"),
            ("db.example.com.", "db.example.com"),
            (" db.example.com\t\n", "db.example.com"),
            ("\u{a0}db.example.com", "db.example.com"),
            ("my_db.example.com", "my_db.example.com"),
            ("backend-db.staging", "backend-db.staging"),
            ("[fd00::1]", "fd00::1"),
            ("FD00:0::1", "fd00::1"),
            ("::ffff:10.0.0.1", "10.0.0.1"),
            ("10.0.0.1.", "10.0.0.1"),
            ("Bücher.example", "xn--bcher-kva.example"),
            ("１０。０。０。１", "10.0.0.1"),
        ] {
            assert_eq!(Host::parse(typed).map(|host| host.to_string()).as_deref(), Ok(clean), "{typed:?}");
        }
    }

    #[test]
    fn a_refusal_gives_the_remedy() {
        for (typed, remedy) in [
            ("db:5432", "write host: \"db\" and port: 5432"),
            ("[fd00::1]:6432", "write host: \"fd00::1\" and port: 6432"),
            ("postgres://user:secret@db/app", "write host: \"db\" and port: 5432"),
            ("jdbc:mysql://DB.internal/app?password=secret", "write host: \"db.internal\" and port: 3306"),
            ("tcp://db", "write host: \"db\" and put the port in port"),
            ("10.0.0.0/8", "leave out any scheme, user, port and path"),
            ("fe80::1%eth0", "must be a DNS name"),
            ("db..example", "remove the extra dot"),
            ("-db.example", "starts or ends with '-'"),
            ("10.0.0.256", "four numbers from 0 to 255"),
            (" ", "is empty"),
        ] {
            let message = Host::parse(typed).unwrap_err();
            assert!(message.contains(remedy), "{typed:?}: {message}");
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_parsed_host_is_plain_and_parses_to_itself(typed in "\\PC{0,12}|[a-fA-FxX0-9.:_\\[\\]ü。-]{0,16}") {
            if let Ok(host) = Host::parse(&typed) {
                let clean = host.to_string();
                prop_assert!(clean.chars().all(|character| is_name_character(character) || character == ':'));
                prop_assert_eq!(Host::parse(&clean), Ok(host));
            }
        }

        #[test]
        fn no_password_is_echoed(before in "[@/:?#;=1a ]{0,3}", after in "[@/:?#;=1a ]{0,3}", form in 0..4usize) {
            let password = format!("{before}hunter2{after}");
            let typed = [
                format!("postgres://user:{password}@db:5432/app"),
                format!("user:{password}@db"),
                format!("postgres://db/app?password={password}"),
                format!("host=db password={password}"),
            ];
            prop_assert!(!Host::parse(&typed[form]).unwrap_err().contains("hunter2"));
        }
    }
}
