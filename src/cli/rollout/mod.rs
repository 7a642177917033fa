//! `tollgate rollout`: the state of a rollout, restarts, and a Function's revisions.

mod history;
mod restart;
mod target;

use std::{process::ExitCode, time::Duration};

use anyhow::{Result, bail};
use kube::Client;
use serde_json::json;
use tokio::time::{Instant, sleep};

use self::target::{KindAndName, Resource};
use super::{
    Output, cluster,
    function::Edit,
    terminal::{Progress, plain},
};
use crate::status::{
    job,
    rollout::{Container, Rollout, State},
};

pub const POLL: Duration = Duration::from_millis(500);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the rollout of a proxy, function or deployment, or the state of a job or cronjob.
    #[command(
        after_help = "Exit status: 1 refused, 3 deadline exceeded or job failed. With --wait also 0 done, 5 timed out."
    )]
    Status {
        #[command(flatten)]
        common: Common,
        /// The format of the result.
        #[arg(short, long, value_name = "FORMAT", default_value = "text")]
        output: Output,
    },
    /// Replace the pods of a proxy, function or deployment.
    #[command(after_help = "Exit status with --wait: 0 done, 3 deadline exceeded, 4 superseded, 5 timed out.")]
    Restart(Common),
    /// List the last ten revisions of a function.
    History {
        /// Such as function/hello.
        #[arg(value_name = "KIND/NAME", value_parser = KindAndName::parse)]
        target: KindAndName,
        /// The format of the result.
        #[arg(short, long, value_name = "FORMAT", default_value = "text")]
        output: Output,
    },
    /// Return a function to an earlier revision, with no build.
    #[command(after_help = "Exit status with --wait: 0 done, 3 deadline exceeded, 5 timed out.")]
    Undo {
        #[command(flatten)]
        common: Common,
        /// Defaults to the one before the current spec.
        #[arg(long, value_name = "NUMBER")]
        to_revision: Option<i64>,
        #[command(flatten)]
        edit: Edit,
    },
}

#[derive(clap::Args)]
pub struct Common {
    /// Such as function/hello.
    #[arg(value_name = "KIND/NAME", value_parser = KindAndName::parse)]
    target: KindAndName,
    /// Wait for the rollout to end.
    #[arg(long)]
    wait: bool,
    /// Stop waiting after this long. Without it, the wait ends only with the rollout or its progress deadline.
    #[arg(long, value_name = "DURATION", requires = "wait", value_parser = super::duration)]
    timeout: Option<Duration>,
}

#[derive(Clone, Copy)]
pub enum End {
    Done = 0,
    /// The progress deadline was exceeded, or a Job has failed.
    Failed = 3,
    Superseded = 4,
    TimedOut = 5,
}

impl From<End> for ExitCode {
    fn from(end: End) -> Self {
        Self::from(end as u8)
    }
}

pub async fn run(command: Command, cluster: &cluster::Flags) -> Result<ExitCode> {
    let client = cluster.api_server()?.0.client();
    let end = match command {
        Command::Status { common, output } => status(&client, &common, output).await?,
        Command::History { target, output } => history::list(&client, &target, output).await.map(|()| End::Done)?,
        Command::Undo { common, to_revision, edit } => {
            history::undo(&client, &common.target, to_revision, &edit).await?;
            if common.wait { status(&client, &common, Output::Text).await? } else { End::Done }
        }
        Command::Restart(common) => {
            let stamp = restart::restart(&client, &common.target).await?;
            if !common.wait {
                return Ok(ExitCode::SUCCESS);
            }
            let (end, rollout) = wait(&client, &common, Some(&stamp)).await?;
            let words = match end {
                End::Done => format!("done: {}", rollout.detail),
                End::Failed => format!("deadline exceeded: {}", rollout.detail),
                End::Superseded => {
                    format!("superseded by the restart at {}", rollout.restarted_at.as_deref().unwrap_or("no time"))
                }
                End::TimedOut => format!("timed out: {}", rollout.detail),
            };
            super::print(&format!("{}: {}\n", common.target, plain(&words)))?;
            end
        }
    };
    Ok(end.into())
}

async fn status(client: &Client, common: &Common, output: Output) -> Result<End> {
    let target = &common.target;
    if matches!(target.resource, Resource::Job | Resource::CronJob) {
        if common.wait {
            bail!("--wait is for rollouts; for a job use `kubectl wait --for=condition=Complete`");
        }
        let object = target.read(client).await?;
        let detail =
            if target.resource == Resource::Job { job::State::of(&object).to_string() } else { job::schedule(&object) };
        let text = if output == Output::Json {
            format!("{:#}", json!({"detail": detail}))
        } else {
            format!("{target}: {}", plain(&detail))
        };
        let has_failed = matches!(job::State::of(&object), job::State::Failed { .. });
        return super::print(&(text + "\n")).map(|()| if has_failed { End::Failed } else { End::Done });
    }
    let (end, rollout) =
        if common.wait { wait(client, common, None).await? } else { (End::Done, target.rollout(client).await?) };
    super::print(&if output == Output::Json { format!("{:#}\n", json!(rollout)) } else { describe(target, &rollout) })?;
    match end {
        _ if rollout.state == State::DeadlineExceeded => Ok(End::Failed),
        End::Done => target.check_route(client, common.wait).await.map(|()| End::Done),
        other => Ok(other),
    }
}

/// Polls, so that an API server that restarts meanwhile is only a pause.
async fn wait(client: &Client, common: &Common, stamp: Option<&str>) -> Result<(End, Rollout)> {
    let started = Instant::now();
    let mut progress = Progress::default();
    // A restart is of the Deployment as it is, whatever keeps its owner from changing it.
    let target = if stamp.is_some() { common.target.deployment()? } else { common.target.clone() };
    let mut rollout = target.rollout(client).await?;
    loop {
        let end = match rollout.state {
            _ if stamp.is_some() && rollout.restarted_at.as_deref() != stamp => Some(End::Superseded),
            State::Complete => Some(End::Done),
            State::DeadlineExceeded => Some(End::Failed),
            State::NotObserved | State::Progressing => {
                common.timeout.filter(|timeout| started.elapsed() >= *timeout).map(|_| End::TimedOut)
            }
        };
        if let Some(end) = end {
            return Ok((end, rollout));
        }
        progress.show(&rollout.detail);
        sleep(POLL).await;
        match target.rollout(client).await {
            Ok(current) => rollout = current,
            Err(error) if error.is::<target::Refused>() => return Err(error),
            Err(error) => rollout.detail = error.to_string(),
        }
    }
}

fn describe(target: &KindAndName, rollout: &Rollout) -> String {
    let Rollout {
        detail,
        containers,
        restarted_at,
        replicas,
        strategy,
        max_unavailable,
        max_surge,
        readiness_probes,
        ..
    } = rollout;
    let image =
        |Container { name, image, init }: &Container| format!("{name}={image}{}", if *init { " (init)" } else { "" });
    let images = Vec::from_iter(containers.iter().map(image));
    let lines = [
        format!("{target}: {detail}"),
        format!(
            "  replicas:          {} wanted, {} updated, {} ready, {} available",
            replicas.wanted, replicas.updated, replicas.ready, replicas.available
        ),
        format!("  images:            {}", images.join(", ")),
        format!("  strategy:          {strategy}, maxUnavailable {max_unavailable}, maxSurge {max_surge}"),
        format!("  readiness probes:  {readiness_probes}"),
        format!("  restarted at:      {}", restarted_at.as_deref().unwrap_or("never")),
    ];
    lines.iter().map(|line| plain(line) + "\n").collect()
}
