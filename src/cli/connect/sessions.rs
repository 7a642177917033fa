//! The Sessions of one `connect`, and what the user is told of them.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use futures::future::join_all;
use parking_lot::Mutex;
use tokio::{task::JoinSet, time::timeout};

use super::Args;
use crate::{
    cli::terminal,
    client::{
        api_server::ApiServer,
        permissions,
        session::{Held, Phase, Terms},
        tunnel::ServedTunnel,
    },
};

pub struct HeldSessions {
    server: ApiServer,
    terms: Terms,
    held: Mutex<Vec<Arc<Held>>>,
    reports: Mutex<JoinSet<()>>,
}

impl HeldSessions {
    pub fn new(server: &ApiServer, terms: Terms) -> Self {
        Self { server: server.clone(), terms, held: Mutex::default(), reports: Mutex::default() }
    }

    /// Starts a Session if the Tunnel requires one, and waits until it is loaded.
    pub async fn start(&self, target: &ServedTunnel, args: &Args) -> Result<Option<Arc<Held>>> {
        if !target.requires_sessions() {
            return Ok(None);
        }
        let tunnel = &target.route.name;
        let session = Held::new(&self.server, tunnel, &self.terms)?;
        let name = &session.name;
        let failure = || format!("cannot start a Session for {tunnel}");
        ensure!(
            !args.tunnels.is_empty() || !session.needs_approval().await.with_context(failure)?,
            "a Session for {tunnel} needs approval, so name that Tunnel to ask for one"
        );
        self.held.lock().push(session.clone());
        let client = self.server.client();
        let (started, advice) = tokio::join!(session.start(), permissions::advise_on_sessions(&client));
        started.with_context(failure)?;
        if let Err(advice) = advice {
            terminal::warn(&format!("the Session may not work, as it seems that {advice}"));
        }
        if *session.phases().borrow() == Phase::AwaitingApproval {
            let namespace = &self.server.namespace;
            terminal::waiting(&format!(
                "{tunnel}: ask an approver to run: tollgate -n {namespace} session approve {name}"
            ));
            let decided = timeout(args.timeout.unwrap_or(Duration::MAX), session.decided()).await;
            decided.ok().with_context(|| format!("nobody approved Session {name} within --timeout; ask again"))?;
        }
        let expiry = session.wait_until_loaded(args.ready_timeout()).await?;
        terminal::session(&format!("{name} gives you {tunnel} until {expiry}"));
        self.reports.lock().spawn(report(tunnel.clone(), session.clone()));
        Ok(Some(session))
    }

    /// Returns once the user has been told of each Session's end.
    pub async fn all_over(&self) {
        let reports = std::mem::take(&mut *self.reports.lock());
        reports.join_all().await;
    }

    pub async fn end_all(self) {
        drop(self.reports);
        let held = self.held.into_inner();
        for (session, result) in held.iter().zip(join_all(held.iter().map(|session| session.end())).await) {
            if let Err(error) = result {
                let name = &session.name;
                terminal::warn(&format!(
                    "cannot end Session {name}: {error}; its key is gone, but run `tollgate session end {name}`"
                ));
            }
        }
    }
}

async fn report(tunnel: Arc<str>, session: Arc<Held>) {
    let name = &session.name;
    let mut phases = session.phases();
    phases.mark_changed();
    while phases.changed().await.is_ok() {
        match &*phases.borrow_and_update() {
            Phase::Expiring(time) => {
                terminal::warn(&format!("{tunnel}: Session {name} expires at {time}, which closes its connections"));
            }
            Phase::Over(why) => {
                return terminal::warn(&format!(
                    "{tunnel}: Session {name} is over: {why}; run `tollgate connect` again for another"
                ));
            }
            Phase::AwaitingApproval | Phase::Loading(_) | Phase::Active(_) => {}
        }
    }
}
