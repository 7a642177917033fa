//! A role for each person, which the login makes and keeps up to date.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use postgres_protocol::{escape::escape_literal, password::scram_sha_256};
use ring::{digest, hmac};
use secrecy::ExposeSecret;
use serde_json::{Value, json};

use super::{
    Error,
    server::{Backend, Credentials},
};

const MAX_NAME_BYTES: usize = 63;
/// An advisory lock holds within one database, so sign-ins to two can still collide in the shared catalog.
const COLLISIONS: [&str; 3] = ["XX000", "23505", "42710"];
const ATTEMPTS: usize = 4;

pub struct Role {
    pub credentials: Credentials,
    /// The role's comment, by which it is known to be this person's and of Tollgate's making.
    mark: String,
    groups: Vec<String>,
}

impl Role {
    /// `scope` tells apart the roles of one person that have different groups.
    pub fn new(login: &Credentials, person: &str, scope: &str, groups: &[String]) -> Self {
        let mark = json!({"madeBy": "Tollgate", "for": person, "scope": scope, "login": login.user}).to_string();
        let hash = digest::digest(&digest::SHA256, mark.as_bytes());
        let suffix = String::from_iter(hash.as_ref().iter().take(4).map(|byte| format!("{byte:02x}")));
        let person = person.replace(char::is_control, "_");
        // The end of a long name, such as an ARN, says the most.
        let start = person.ceil_char_boundary(person.len().saturating_sub(MAX_NAME_BYTES - 1 - suffix.len()));
        let person = &person[start..];
        // PostgreSQL reserves this prefix.
        let user = person.strip_prefix("pg_").map_or(person.into(), |rest| format!("pg-{rest}")) + "/" + &suffix;
        // Every pod derives the same password, so none is stored.
        let key = hmac::Key::new(hmac::HMAC_SHA256, login.password.expose_secret().as_bytes());
        let password = BASE64_URL_SAFE_NO_PAD.encode(hmac::sign(&key, mark.as_bytes())).into();
        Self { credentials: Credentials { user, password }, mark, groups: groups.into() }
    }

    /// Makes the role or brings it up to date. `valid_until` is in Unix seconds.
    pub async fn prepare(&self, login: &mut Backend, valid_until: i64) -> Result<(), Error> {
        let mut request = self.request();
        request["validUntil"] = valid_until.into();
        run(login, concat!(include_str!("check.sql"), include_str!("prepare.sql")), &request).await
    }

    /// Undoes a change of password, and gives what the person has made to their first group.
    pub async fn release(&self, login: &mut Backend) -> Result<(), Error> {
        let request = self.request();
        run(login, include_str!("reset.sql"), &request).await?;
        run(login, include_str!("reassign.sql"), &request).await
    }

    fn request(&self) -> Value {
        let verifier = scram_sha_256(self.credentials.password.expose_secret().as_bytes());
        json!({"role": self.credentials.user, "mark": self.mark, "groups": self.groups, "verifier": verifier})
    }
}

/// Fails unless the login can make roles in these groups.
pub async fn check(login: &mut Backend, groups: &[String]) -> Result<(), Error> {
    run(login, include_str!("check.sql"), &json!({"groups": groups})).await
}

/// Ends a backend of this user. Unlike a cancellation, no statement can catch that.
pub async fn terminate(login: &mut Backend, process_id: i32, user: &str) -> Result<(), Error> {
    let found = format!("FROM pg_stat_activity WHERE pid = {process_id} AND usename = {}", escape_literal(user));
    let sql = format!("SET LOCAL search_path = pg_catalog, pg_temp; SELECT pg_terminate_backend(pid) {found}");
    login
        .query(&sql)
        .await?
        .then_some(())
        .ok_or_else(|| Error::connection("the database does not list it, as behind a pooler"))
}

/// The script reads `request` from a setting, so that no name is ever part of its text.
async fn run(login: &mut Backend, script: &str, request: &Value) -> Result<(), Error> {
    let request = escape_literal(&request.to_string());
    let sql = format!(
        "SET LOCAL search_path = pg_catalog, pg_temp; SET LOCAL lock_timeout = '3s'; SET LOCAL tollgate.request = {request};\n{script}"
    );
    for _ in 1..ATTEMPTS {
        match login.query(&sql).await {
            Err(error) if COLLISIONS.contains(&error.code.as_str()) => {}
            other => return other.map(drop),
        }
    }
    login.query(&sql).await.map(drop)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn role(password: &str, person: &str, scope: &str) -> (String, String) {
        let Credentials { user, password } =
            Role::new(&Credentials { user: "app".into(), password: password.into() }, person, scope, &[]).credentials;
        (user, password.expose_secret().into())
    }

    #[test]
    fn a_role_keeps_its_name_through_a_rotation_and_is_not_shared_between_tunnels() {
        let [first, rotated, other] =
            [("a", "1"), ("b", "1"), ("a", "2")].map(|(password, scope)| role(password, "alice", scope));
        assert!(first.0.starts_with("alice/") && first.0 == rotated.0 && first.0 != other.0);
        assert!(first.1 != rotated.1 && first.1 != other.1);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn any_person_gets_a_name_that_postgresql_keeps_whole(person in "(pg_|[aé\0\"]){0,70}") {
            let (name, _) = role("a", &person, "1");
            prop_assert!(name.len() <= MAX_NAME_BYTES && !name.contains('\0') && !name.starts_with("pg_"), "{name:?}");
            prop_assert_ne!(name, role("a", &format!("x{person}"), "1").0);
        }
    }
}
