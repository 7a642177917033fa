//! `tollgate session end`.

use std::{process::ExitCode, time::Duration};

use anyhow::{Context, Result, anyhow, bail};
use futures::{StreamExt, stream};
use kube::{Client, ResourceExt};

use super::{has_no_session, list_or_warn, near_match, session_name};
use crate::{
    api::session::SessionState,
    cli::{
        self, print,
        terminal::{self, plain},
    },
    client::{
        namespaces::{self, REQUESTS_AT_ONCE},
        session::SessionApi,
    },
    record::Summary,
};

#[derive(clap::Args)]
#[command(
    group = clap::ArgGroup::new("which").required(true),
    after_help = "Exit status: 0 once every pod has confirmed each end, and 1 otherwise."
)]
pub struct Args {
    /// The Session.
    #[arg(group = "which", value_parser = session_name)]
    name: Option<String>,
    /// Every Session of this user.
    #[arg(long = "user", group = "which", value_name = "USER")]
    holder: Option<String>,
    /// Every Session.
    #[arg(long, group = "which")]
    all: bool,
    /// With --user or --all, in every namespace that you may read.
    #[arg(short = 'A', long, conflicts_with = "name")]
    all_namespaces: bool,
    /// Why, for the holders and the record.
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// How long to wait for the pods to confirm.
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = cli::duration)]
    timeout: Duration,
}

pub async fn run(client: &Client, sessions: &SessionApi, args: &Args) -> Result<ExitCode> {
    if let Some(name) = &args.name {
        return end(sessions, vec![sessions.get(name).await?], args).await;
    }
    let mut listed = list_or_warn(sessions, args.all_namespaces).await?;
    let tunnels = namespaces::tunnels(client, args.all_namespaces).await;
    warn_of_open_tunnels(&tunnels);
    if let Some(user) = &args.holder {
        let advice =
            near_match(user, &listed).unwrap_or("check the name and -n with `tollgate session list -A`".into());
        listed.retain(|session| session.user == *user);
        if listed.is_empty() {
            bail!("{}; {advice}", has_no_session(user));
        }
    }
    if listed.is_empty() && !args.all_namespaces && tunnels.is_ok_and(|tunnels| tunnels.objects.is_empty()) {
        bail!("namespace {} has no Session and no Tunnel; check -n", client.default_namespace());
    }
    listed.retain(|session| session.state != Some(SessionState::Ended));
    if listed.is_empty() {
        terminal::warn("no Session is left to end");
    }
    end(sessions, listed, args).await
}

/// Whoever ends all of a person's Sessions means to cut that person off.
fn warn_of_open_tunnels(tunnels: &Result<namespaces::Listed>) {
    const NOT_CUT: &str = "connections to Tunnels that do not require Sessions are not cut";
    let tunnels = match tunnels {
        Ok(tunnels) => tunnels.objects.iter(),
        Err(error) => return terminal::warn(&format!("{NOT_CUT}, and {error:#}")),
    };
    let open = tunnels.filter(|tunnel| tunnel.data["spec"]["sessions"]["required"] != true);
    let names =
        Vec::from_iter(open.map(|tunnel| format!("{}/{}", tunnel.namespace().unwrap_or_default(), tunnel.name_any())));
    if !names.is_empty() {
        let remedy = "to close them for everyone, run `tollgate rollout restart proxy/NAME`";
        terminal::warn(&format!("{NOT_CUT}: {}; {remedy}", names.join(", ")));
    }
}

async fn end(sessions: &SessionApi, chosen: Vec<Summary>, args: &Args) -> Result<ExitCode> {
    let title = |session: &Summary| format!("{}/{}", session.namespace, session.name);
    let count = chosen.len();
    let ends = stream::iter(chosen).map(|session| async move {
        if session.has_ended() {
            return Some(session);
        }
        let ended = sessions
            .end(&session, args.reason.as_deref())
            .await
            .with_context(|| format!("cannot end {}", title(&session)));
        ended.inspect_err(terminal::error).ok()
    });
    let ending = ends.buffered(REQUESTS_AT_ONCE).filter_map(std::future::ready).collect().await;

    let mut confirmed = 0;
    for session in sessions.wait_until_closed(ending, args.timeout).await {
        if session.state == Some(SessionState::Ended) {
            confirmed += 1;
            print(&(plain(&format!("ended {} of {}", title(&session), session.user)) + "\n"))?;
        } else {
            let why = session.unconfirmed.as_deref().unwrap_or("Tollgate has not seen the end; run `tollgate doctor`");
            terminal::error(&anyhow!("the end of {} is not confirmed: {why}", title(&session)));
        }
    }
    Ok(if confirmed == count { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
