//! The Sessions of one `connect`, and what the user is told of them.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use futures::future::join_all;
use parking_lot::Mutex;
use tokio::task::JoinSet;

use crate::{
    cli::terminal,
    client::{
        api_server::ApiServer,
        permissions,
        session::{Held, Phase, Terms},
        tunnel::ServedTunnel,
    },
    model::session::CONNECT,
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

    /// Starts a Session if the Tunnel requires one, and waits until it is loaded. Approval is asked for only if
    /// the user has `named` the Tunnel.
    pub async fn start(&self, target: &ServedTunnel, named: bool, timeout: Duration) -> Result<Option<Arc<Held>>> {
        if !target.requires_sessions() {
            return Ok(None);
        }
        let tunnel = &target.route.name;
        let client = self.server.client();
        let needs_approval = permissions::session_verb(&client, tunnel).await? != CONNECT;
        ensure!(named || !needs_approval, "a Session for {tunnel} needs approval, so name that Tunnel to ask for one");

        let session = Held::new(&self.server, tunnel, &self.terms)?;
        self.held.lock().push(session.clone());
        session.start().await.with_context(|| format!("cannot start a Session for {tunnel}"))?;
        let name = &session.name;
        if *session.phases().borrow() == Phase::AwaitingApproval {
            let namespace = client.default_namespace();
            terminal::waiting(&format!(
                "{tunnel}: ask an approver to run: tollgate -n {namespace} session approve {name}"
            ));
        }
        let expiry = session.wait_until_loaded(timeout).await?;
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
