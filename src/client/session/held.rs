//! A Session whose private key is in this process's memory, and nowhere else.

use std::{
    pin::pin,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Context, Result, bail};
use futures::StreamExt;
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams, PostParams},
    runtime::{WatchStreamExt, watcher::watch_object},
};
use serde_json::json;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout_at},
};

use super::{Stream, clock::Clock, explain_with_role};
use crate::{
    api::session::{Session, SessionSpec, SessionState},
    client::{api_server::ApiServer, explain, forward::Forward},
    model::{
        names::hex_digest,
        session::{self, SessionId, time_text},
    },
    plan::session::ended_by,
    status::conditions::READY,
    tls::pinned::{Connector, new_identity},
};

/// Seconds before the expiry.
const WARNING: i64 = 300;
const CLOCK_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
pub struct Terms {
    pub duration: Option<Duration>,
    pub reason: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Phase {
    AwaitingApproval,
    /// With what it waits for.
    Loading(String),
    /// It has been loaded, and lasts until this time.
    Active(String),
    /// The same, within five minutes of that time.
    Expiring(String),
    /// With why.
    Over(String),
}

pub struct Held {
    pub name: String,
    spec: SessionSpec,
    server: ApiServer,
    connector: Connector,
    id: OnceLock<SessionId>,
    phase: watch::Sender<Phase>,
    is_at_expiry: AtomicBool,
}

impl Held {
    /// The name is chosen here, so that the Session can be ended even if the answer to `start` never comes.
    pub fn new(server: &ApiServer, tunnel: &str, terms: &Terms) -> Result<Arc<Self>> {
        let identity = new_identity().context("cannot make a key")?;
        Ok(Arc::new(Self {
            name: format!("{tunnel}-{}", &hex_digest(&identity.public_key)[..8]),
            connector: Connector::new(&identity)?,
            spec: SessionSpec {
                tunnel: Some(tunnel.into()),
                public_key: Some(identity.public_key),
                duration: terms.duration.map(|duration| humantime::format_duration(duration).to_string()),
                reason: terms.reason.clone().filter(|reason| !reason.trim().is_empty()),
                ..SessionSpec::default()
            },
            server: server.clone(),
            id: OnceLock::new(),
            phase: watch::Sender::new(Phase::Loading(NOT_SEEN.into())),
            is_at_expiry: false.into(),
        }))
    }

    fn api(&self) -> Api<Session> {
        Api::default_namespaced(self.server.client())
    }

    async fn create(&self, dry_run: bool) -> Result<Session> {
        let session = Session::new(&self.name, self.spec.clone());
        self.api().create(&PostParams { dry_run, field_manager: None }, &session).await.map_err(|error| {
            // There is then nothing to end.
            if matches!(&error, kube::Error::Api(status) if status.code < 500) {
                self.phase.send_replace(Phase::Over("it was refused".into()));
            }
            explain_with_role(error, "tollgate-connect", &self.server.namespace)
        })
    }

    /// Whether it would wait for approval. Only admission knows, as the Tunnel and the policy can require that.
    pub async fn needs_approval(&self) -> Result<bool> {
        Ok(self.create(true).await?.spec.stamp.is_some_and(|stamp| stamp.needs_approval))
    }

    /// Creates the Session, and follows it from then on.
    pub async fn start(self: &Arc<Self>) -> Result<()> {
        let created = self.create(false).await?;
        let stamp = created.spec.stamp.as_ref();
        let stamp = stamp.context("Tollgate's webhook did not see the Session; run `tollgate doctor`")?;
        let clock = Clock::starting_at(stamp.time);
        self.id.get_or_init(|| SessionId::of_uid(&created.uid().unwrap_or_default()));
        self.advance(Some(&created), clock.now());
        tokio::spawn(self.clone().follow(created, clock));
        Ok(())
    }

    /// Returns once the request is approved or over.
    pub async fn decided(&self) {
        let _ = self.phases().wait_for(|phase| *phase != Phase::AwaitingApproval).await;
    }

    /// Gives the time of expiry.
    pub async fn wait_until_loaded(&self, limit: Duration) -> Result<String> {
        let mut phases = self.phases();
        let is_settled = |phase: &Phase| !matches!(phase, Phase::Loading(_));
        let _ = timeout_at(Instant::now() + limit, phases.wait_for(is_settled)).await;
        match &*self.phase.borrow() {
            Phase::Active(expiry) | Phase::Expiring(expiry) => Ok(expiry.clone()),
            Phase::Over(why) => bail!("Session {} is over: {why}", self.name),
            Phase::Loading(why) => bail!("Session {} is not ready: {why}", self.name),
            Phase::AwaitingApproval => bail!("Session {} is not approved", self.name),
        }
    }

    pub fn phases(&self) -> watch::Receiver<Phase> {
        self.phase.subscribe()
    }

    pub fn is_over(&self) -> bool {
        matches!(*self.phase.borrow(), Phase::Over(_))
    }

    /// Whether Envoy may be closing its connections. At the expiry, it can do so a moment before `is_over`.
    pub fn is_ending(&self) -> bool {
        self.is_over() || self.is_at_expiry.load(Relaxed)
    }

    /// A failure means that nothing has reached the destination, so it is safe to try again.
    pub async fn secure(&self, forward: Forward) -> Result<Stream> {
        let id = self.id.get().context("its Session has not started")?;
        let stream = Stream::with_tls(forward, &self.connector, id).await;
        stream.with_context(|| format!("the pod does not serve Session {}", self.name))
    }

    pub async fn end(&self) -> Result<()> {
        if self.is_over() {
            return Ok(());
        }
        match self
            .api()
            .patch(&self.name, &PatchParams::default(), &Patch::Merge(json!({"spec": {"ended": true}})))
            .await
        {
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
            result => result.map(drop).map_err(explain),
        }
    }

    async fn follow(self: Arc<Self>, created: Session, mut clock: Clock) {
        let client = self.server.background_client();
        let api = Api::<Session>::default_namespaced(client.clone());
        let mut changes = pin!(watch_object(api, &self.name).default_backoff());
        let uid = created.uid();
        let mut session = Some(created);
        while !self.is_over() {
            tokio::select! {
                Some(Ok(changed)) = changes.next() => session = changed.filter(|changed| changed.uid() == uid),
                () = sleep(CLOCK_INTERVAL) => {}
            }
            clock.correct(&client).await;
            self.advance(session.as_ref(), clock.now());
        }
    }

    fn advance(&self, session: Option<&Session>, now: i64) {
        let expiry = session.and_then(read).and_then(|session| session.expiry());
        self.is_at_expiry.store(expiry.is_some_and(|expiry| now >= expiry - 1), Relaxed);
        self.phase.send_if_modified(|phase| {
            let was_loaded = matches!(phase, Phase::Active(_) | Phase::Expiring(_));
            let next = phase_of(session, was_loaded, now);
            std::mem::replace(phase, next) != *phase
        });
    }
}

const NOT_SEEN: &str = "Tollgate has not seen it yet";

fn read(object: &Session) -> Option<session::Session> {
    session::Session::read(&object.name_any(), &json!(object.spec))
}

/// An end and an expiry are read from the spec, so that they are noticed while Tollgate is down.
fn phase_of(object: Option<&Session>, was_loaded: bool, now: i64) -> Phase {
    let Some(object) = object else { return Phase::Over("it was deleted".into()) };
    let status = object.status.clone().unwrap_or_default();
    let ready = status.conditions.unwrap_or_default().into_iter().find(|condition| condition.type_ == READY);
    let is_ready = ready.as_ref().is_some_and(|ready| ready.is_true());
    let message = ready.map_or(NOT_SEEN.into(), |ready| ready.message);
    if status.state.is_some_and(SessionState::has_ended) {
        return Phase::Over(message);
    }
    let Some(session) = read(object) else {
        return Phase::Loading(message);
    };
    match (&session.stamp.end, session.expiry()) {
        (Some(end), _) => Phase::Over(ended_by(&session, &end.username).message),
        (None, None) => Phase::AwaitingApproval,
        // Both clocks are read in whole seconds, so at the expiry itself it may have one left.
        (None, Some(expiry)) if now > expiry => Phase::Over(format!("it expired at {}", time_text(expiry))),
        _ if !is_ready && !was_loaded => Phase::Loading(message),
        (None, Some(expiry)) if now >= expiry - WARNING => Phase::Expiring(time_text(expiry)),
        (None, Some(expiry)) => Phase::Active(time_text(expiry)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::PUBLIC_KEY;

    #[test]
    fn a_loaded_session_warns_and_expires_by_the_clock_alone() {
        let spec = json!({"tunnel": "db", "publicKey": PUBLIC_KEY, "duration": "1h", "stamp": {"time": 0}});
        let session = Session::new("a", serde_json::from_value(spec).unwrap());
        let expiry = || "1970-01-01T01:00:00Z".to_string();
        assert_eq!(phase_of(Some(&session), false, 0), Phase::Loading(NOT_SEEN.into()));
        assert_eq!(
            [3299, 3300, 3601].map(|now| phase_of(Some(&session), true, now)),
            [Phase::Active(expiry()), Phase::Expiring(expiry()), Phase::Over(format!("it expired at {}", expiry()))]
        );
        assert_eq!(phase_of(None, true, 0), Phase::Over("it was deleted".into()));
    }
}
