//! A connection's first message, and which of its parameters reach the database.

use super::messages::{Error, message, untagged};

const VERSION_3_0: u32 = 3 << 16;
pub const CANCEL: u32 = 80877102;
pub const TLS: u32 = 80877103;
const GSS: u32 = 80877104;
/// Settings that choose a role.
const ROLES: [&str; 2] = ["role", "session_authorization"];
/// These are no settings, and must not be made from `options`.
const SPECIAL: [&str; 4] = ["user", "database", "options", "replication"];

#[derive(Debug, PartialEq)]
pub enum Request {
    Tls,
    Gss,
    /// With the backend's process id and key.
    Cancel([u8; 8]),
    Start(Startup),
}

#[derive(Debug, Default, PartialEq)]
pub struct Startup {
    pub database: Option<String>,
    pub settings: Vec<(String, String)>,
    /// A NegotiateProtocolVersion, if the client asked for more than 3.0 has.
    pub negotiation: Vec<u8>,
}

impl Request {
    pub fn parse(body: &[u8]) -> Result<Self, Error> {
        let malformed = || Error::protocol("the start-up message is malformed");
        let (code, rest) = body.split_first_chunk().ok_or_else(malformed)?;
        match u32::from_be_bytes(*code) {
            TLS => Ok(Self::Tls),
            GSS => Ok(Self::Gss),
            CANCEL => rest.try_into().map(Self::Cancel).map_err(|_| malformed()),
            version if version >> 16 == 3 => {
                let text =
                    str::from_utf8(rest).map_err(|_| Error::protocol("write the start-up parameters in UTF-8"))?;
                let strings = Vec::from_iter(text.strip_suffix('\0').ok_or_else(malformed)?.split_terminator('\0'));
                match strings.as_chunks() {
                    (pairs, []) => Startup::new(version, pairs).map(Self::Start),
                    _ => Err(malformed()),
                }
            }
            version => Err(Error::protocol(format!("protocol {} is not supported; use version 3", version >> 16))),
        }
    }
}

impl Startup {
    fn new(version: u32, parameters: &[[&str; 2]]) -> Result<Self, Error> {
        let mut startup = Self::default();
        let mut extensions = Vec::new();
        // PostgreSQL applies `options` first, so that the other parameters win.
        for [_, options] in parameters.iter().filter(|[name, _]| *name == "options") {
            settings_in(options)?.iter().try_for_each(|(name, value)| startup.set(name, value))?;
        }
        for &[name, value] in parameters {
            match name {
                "user" | "options" => {}
                "database" => startup.database = Some(value.to_string()).filter(|name| !name.is_empty()),
                "replication" if ["false", "off", "no", "0"].contains(&&*value.to_ascii_lowercase()) => {}
                "replication" => {
                    return Err(Error::refused("replication connections are refused, as they cannot be logged"));
                }
                _ if name.starts_with("_pq_.") => extensions.push(format!("{name}\0")),
                _ => startup.set(name, value)?,
            }
        }
        if version != VERSION_3_0 || !extensions.is_empty() {
            let numbers = [VERSION_3_0, extensions.len() as u32].map(u32::to_be_bytes);
            startup.negotiation = message(b'v', &[numbers.as_flattened(), extensions.concat().as_bytes()].concat());
        }
        Ok(startup)
    }

    fn set(&mut self, name: &str, value: &str) -> Result<(), Error> {
        let is_plain =
            !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.".contains(&byte));
        if !is_plain || ROLES.iter().chain(&SPECIAL).any(|refused| name.eq_ignore_ascii_case(refused)) {
            return Err(Error::refused(format!(
                "the start-up parameter {name:?} is refused, as the Tunnel chooses the role; remove it"
            )));
        }
        self.settings.push((name.into(), value.into()));
        Ok(())
    }
}

/// The settings in `options`, which are passed on one by one so that the database reads nothing that this has not.
fn settings_in(options: &str) -> Result<Vec<(String, String)>, Error> {
    let mut words = vec![String::new()];
    let mut characters = options.chars();
    while let Some(character) = characters.next() {
        match words.last_mut() {
            Some(word) if character == '\\' => word.extend(characters.next()),
            Some(word) if !character.is_ascii_whitespace() => word.push(character),
            _ => words.push(String::new()),
        }
    }
    let mut words = words.iter().map(String::as_str).filter(|word| !word.is_empty());
    let mut settings = Vec::new();
    while let Some(word) = words.next() {
        let setting = if word == "-c" { words.next() } else { word.strip_prefix("-c").or(word.strip_prefix("--")) };
        let (name, value) = setting
            .and_then(|setting| setting.split_once('='))
            .ok_or_else(|| Error::refused("options may hold only settings; write each as -c NAME=VALUE"))?;
        settings.push((name.replace('-', "_"), value.into()));
    }
    Ok(settings)
}

pub fn request(user: &str, database: &str, settings: &[(String, String)]) -> Vec<u8> {
    let settings = settings.iter().flat_map(|(name, value)| [name.as_str(), value]);
    let strings = ["user", user, "database", database].into_iter().chain(settings).chain([""]);
    let text = String::from_iter(strings.flat_map(|string| [string, "\0"]));
    untagged(&[&VERSION_3_0.to_be_bytes(), text.as_bytes()].concat())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// `|` ends each string.
    fn parse(minor: u8, strings: &str) -> Result<Startup, Error> {
        match Request::parse(&[&[0, 3, 0, minor], strings.replace('|', "\0").as_bytes(), &[0]].concat())? {
            Request::Start(startup) => Ok(startup),
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn a_client_keeps_its_settings_and_chooses_no_role() {
        let startup =
            parse(0, r"user|root|TimeZone|UTC|options|-c search_path=a\ b --work-mem=1 -cx=|database|shop|").unwrap();
        let sent = request("app", &startup.database.unwrap(), &startup.settings);
        let expected = "user|app|database|shop|search_path|a b|work_mem|1|x||TimeZone|UTC||";
        assert_eq!(
            (str::from_utf8(&sent[8..]).unwrap().replace('\0', "|"), startup.negotiation),
            (expected.into(), vec![])
        );
        for (strings, refusal) in [
            ("Role|admin|", "\"Role\" is refused"),
            ("options|--session-authorization=admin|", "\"session_authorization\" is refused"),
            (r"options|-c r\ole=admin|", "\"role\" is refused"),
            ("options|-c user=admin|", "\"user\" is refused"),
            ("options|-ec role=admin|", "only settings"),
            ("replication|database|", "replication connections are refused"),
            ("||user|admin|", "\"\" is refused"),
            ("user|", "malformed"),
        ] {
            assert!(parse(0, strings).unwrap_err().message.contains(refusal), "{strings}");
        }
    }

    #[test]
    fn a_later_protocol_is_negotiated_down() {
        assert_eq!(parse(2, "_pq_.a|1|").unwrap().negotiation, b"v\0\0\0\x13\0\x03\0\0\0\0\0\x01_pq_.a\0");
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn what_is_sent_on_has_one_user_and_no_role(strings in r"((user|options|role|a|)\|(-c|--| |\\|role|user|a|=){0,6}\|){0,3}") {
            if let Ok(startup) = parse(0, &strings) {
                let sent = request("app", "db", &startup.settings);
                let strings = Vec::from_iter(str::from_utf8(&sent[8..sent.len() - 1]).unwrap().split_terminator('\0'));
                prop_assert!(strings[4..].iter().step_by(2).all(|name| !["", "user", "role", "options"].contains(name)));
            }
        }
    }
}
