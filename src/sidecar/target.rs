//! The database's side of one connection: who signs in there, and what is done when it ends.

use std::time::Duration;

use tokio::time::timeout;

use super::login::Login;
use crate::{
    model::sign_in::SessionEntry,
    postgres::{
        Error,
        roles::{self, Role},
        server::{Backend, Server},
    },
};

/// For each step of ending a connection.
pub const END_TIMEOUT: Duration = Duration::from_secs(4);

pub struct Target<'a> {
    pub login: Login,
    pub server: Server,
    pub database: String,
    pub session: &'a SessionEntry,
    pub groups: &'a [String],
}

impl Target<'_> {
    pub async fn sign_in(&mut self, settings: &[(String, String)]) -> Result<Backend, Error> {
        let role = self.role();
        if let Some(role) = &role {
            self.as_login(async |login| role.prepare(login, self.session.expiry).await).await?;
        }
        let credentials = role.as_ref().map_or(&self.login.credentials, |role| &role.credentials);
        let mut backend = self.server.sign_in(credentials, &self.database, settings).await?;
        backend.watch_the_client().await?;
        self.server = self.server.at(backend.address);
        Ok(backend)
    }

    /// PostgreSQL would finish and commit a statement whose client has gone. It fails if it could only cancel that.
    pub async fn end(&self, backend: Backend, must_stop: bool) -> Result<(), Error> {
        let (process_id, user, key) = (backend.process_id(), backend.user.clone(), backend.key);
        if must_stop
            && let Err(error) =
                within_time(self.as_login(async |login| roles::terminate(login, process_id, &user).await)).await
        {
            drop(backend);
            let _ = timeout(END_TIMEOUT, self.server.cancel(key)).await;
            return Err(error);
        }
        let _ = timeout(END_TIMEOUT, backend.close()).await;
        Ok(())
    }

    pub async fn release(&self) -> Result<(), Error> {
        let Some(role) = self.role() else { return Ok(()) };
        within_time(self.as_login(async |login| role.release(login).await)).await
    }

    fn role(&self) -> Option<Role> {
        let SessionEntry { user, tunnel_uid, .. } = self.session;
        (!self.groups.is_empty()).then(|| Role::new(&self.login.credentials, user, tunnel_uid, self.groups))
    }

    async fn as_login(&self, work: impl AsyncFnOnce(&mut Backend) -> Result<(), Error>) -> Result<(), Error> {
        let settings = [("application_name", "tollgate"), ("client_encoding", "UTF8")]
            .map(|(name, value)| (name.into(), value.into()));
        let mut login = self.server.sign_in(&self.login.credentials, &self.database, &settings).await?;
        let result = work(&mut login).await;
        tokio::spawn(timeout(END_TIMEOUT, login.close()));
        result
    }
}

async fn within_time(work: impl Future<Output = Result<(), Error>>) -> Result<(), Error> {
    timeout(END_TIMEOUT, work).await.unwrap_or_else(|_| Err(Error::connection("the database does not answer")))
}
