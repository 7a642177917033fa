//! Tries each Tunnel's login, and tells Tollgate how that went.

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::join_all;
use hyper::{Response, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde_json::json;
use tokio::{net::UnixStream, time::timeout};

use super::{
    Sidecar,
    config::{Config, Tunnel},
    login::{Login, Secret},
};
use crate::{
    model::{
        names::digest,
        sign_in::{LoginReport, LoginReports},
    },
    postgres::{Error, roles},
};

/// Tollgate's other questions to the pod wait for the answer.
const ANSWER_WAIT: Duration = Duration::from_millis(500);
const TRY_TIMEOUT: Duration = Duration::from_secs(10);
/// A login that works is not tried again, so that an idle database can pause.
const RETRY_INTERVAL: Duration = Duration::from_secs(15);
/// The codes for a database that is missing or closed to the login.
const NO_SUCH_DATABASE: [&str; 2] = ["3D000", "42501"];

struct Check {
    /// A digest of the Tunnel and the Secret that were tried.
    inputs: u64,
    started: Instant,
    is_due_again: bool,
    report: Option<LoginReport>,
}

/// By the Tunnel's name.
#[derive(Default)]
pub struct Checks(Mutex<HashMap<String, Check>>);

impl Checks {
    /// A user's sign-in has failed.
    pub fn repeat(&self, tunnel: &str) {
        self.0.lock().get_mut(tunnel).into_iter().for_each(|check| check.is_due_again = true);
    }

    /// Returns whether the login is to be tried now.
    fn start(&self, tunnel: &str, inputs: u64) -> bool {
        let mut checks = self.0.lock();
        let is_current =
            |check: &Check| check.inputs == inputs && !(check.is_due_again && check.started.elapsed() > RETRY_INTERVAL);
        if checks.get(tunnel).is_some_and(is_current) {
            return false;
        }
        let report = checks.remove(tunnel).and_then(|check| check.report);
        checks.insert(tunnel.into(), Check { inputs, started: Instant::now(), is_due_again: false, report });
        true
    }
}

pub async fn serve(sidecar: Arc<Sidecar>, socket: UnixStream) {
    let answer =
        service_fn(|_| async { Ok::<_, Infallible>(Response::new(json!(reports(&sidecar).await).to_string())) });
    let _ = http1::Builder::new().serve_connection(TokioIo::new(socket), answer).await;
}

async fn reports(sidecar: &Arc<Sidecar>) -> LoginReports {
    let config = sidecar.config.reload();
    let mut tries = Vec::new();
    for tunnel in config.tunnels.values() {
        let secret = Secret::read(&sidecar.logins, tunnel);
        let makes_roles = config.makes_roles(&tunnel.postgres.login);
        let inputs = digest(json!([**tunnel, secret.digest(), makes_roles]).to_string());
        if sidecar.checks.start(&tunnel.name, inputs) {
            tries.push(tokio::spawn(check(sidecar.clone(), config.clone(), tunnel.clone(), secret, inputs)));
        }
    }
    let _ = timeout(ANSWER_WAIT, join_all(tries)).await;
    let mut checks = sidecar.checks.0.lock();
    checks.retain(|name, _| config.tunnels.contains_key(name));
    checks.iter().filter_map(|(name, check)| Some((name.clone(), check.report.clone()?))).collect()
}

async fn check(sidecar: Arc<Sidecar>, config: Arc<Config>, tunnel: Arc<Tunnel>, secret: Secret, inputs: u64) {
    let login = Login::new(&secret, &tunnel, &config);
    let result = match &login {
        Ok(login) => timeout(TRY_TIMEOUT, try_login(&sidecar, &tunnel, login))
            .await
            .unwrap_or_else(|_| Err(Error::connection("no answer"))),
        Err(error) => Err(error.clone()),
    };
    if let Some(check) = sidecar.checks.0.lock().get_mut(&tunnel.name).filter(|check| check.inputs == inputs) {
        check.is_due_again |= result.is_err();
        // A database that is down is no fault of the login, and each client is told of it.
        let problem = result.err().filter(|error| !error.is_passing()).map(|error| error.message);
        check.report = Some(LoginReport {
            revision: tunnel.revision.clone(),
            problem,
            database: login.ok().and_then(|login| login.database),
        });
    }
}

async fn try_login(sidecar: &Sidecar, tunnel: &Tunnel, login: &Login) -> Result<(), Error> {
    let server = login.server(tunnel, &sidecar.dns).await?;
    let mut backend =
        match server.sign_in(&login.credentials, login.database.as_deref().unwrap_or("postgres"), &[]).await {
            Err(error) if login.database.is_none() && NO_SUCH_DATABASE.contains(&error.code.as_str()) => return Ok(()),
            Err(Error { code, message }) if login.database.is_none() && message.contains("pg_hba.conf") => {
                return Err(Error { code, message: format!("{message}; set dbname in the Secret") });
            }
            other => other?,
        };
    let groups = &tunnel.postgres.member_of;
    let result = if groups.is_empty() { Ok(()) } else { roles::check(&mut backend, groups).await };
    backend.close().await;
    result
}
