//! `tollgate deploy`: creates or updates a Function, and waits for it.

use std::{process::ExitCode, time::Duration};

use anyhow::{Result, anyhow, ensure};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{Edit, Name};
use crate::{
    cli::{
        cluster, duration, print, print_yaml,
        rollout::{End, POLL},
        terminal::{self, Progress, plain},
    },
    client::function::{FunctionApi, git, gitops},
    model::{fault::Faults, function::Function, input::decode::drop_nulls},
    status::function::{Stage, stage},
};

/// How long a router or KEDA may take to answer. A cloud's load balancer takes minutes.
const PATIENCE: Duration = Duration::from_secs(600);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    name: Name,
    /// The image to run.
    #[arg(long, conflicts_with_all = ["reference", "git_url", "context_dir", "push_to", "rebuild"])]
    image: Option<String>,
    /// The branch, tag or full commit id to build. Your own git resolves it, and the Function gets the commit.
    #[arg(long = "ref", value_name = "REF")]
    reference: Option<String>,
    /// The repository. A Function that has no source yet needs it.
    #[arg(long, value_name = "URL", requires = "reference")]
    git_url: Option<String>,
    /// The directory in it that holds the Dockerfile.
    #[arg(long, value_name = "DIRECTORY")]
    context_dir: Option<String>,
    /// The image repository to push to. A Function that has no source yet needs it.
    #[arg(long, value_name = "REPOSITORY")]
    push_to: Option<String>,
    /// Build again, even if the source is unchanged.
    #[arg(long)]
    rebuild: bool,
    /// Set an environment variable. It can be repeated.
    #[arg(long, value_name = "NAME=VALUE")]
    env: Vec<String>,
    /// The port that the container listens on.
    #[arg(long)]
    port: Option<u16>,
    /// How the Function is reached from outside the cluster.
    #[arg(long, value_name = "TYPE", value_parser = ["HTTPRoute", "Ingress", "Route", "ClusterLocal"])]
    expose: Option<String>,
    /// Print the Function, to keep in git, and change nothing.
    #[arg(short, long, value_name = "FORMAT", value_parser = ["yaml"])]
    output: Option<String>,
    /// Stop waiting after this long. The rollout goes on.
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    timeout: Option<Duration>,
    #[command(flatten)]
    edit: Edit,
}

pub async fn run(args: Args, cluster: &cluster::Flags) -> Result<ExitCode> {
    let api = args.name.api(cluster)?;
    let stored = api.find().await?;
    let mut spec = args.spec(stored.as_ref().map_or(json!({}), |function| function["spec"].clone()))?;
    let mut faults = Faults::default();
    let source = Function::check(&api.name, &spec, &mut faults).pod.source;
    ensure!(faults.is_empty(), "{faults}");
    if let Some(source) = source.filter(|_| args.reference.is_some()) {
        let commit = git::resolve(&source).await?;
        terminal::function(&format!("{} is commit {commit}", source.reference));
        spec["source"]["git"]["ref"] = commit.into();
    }
    if args.output.is_some() {
        let mut manifest = api.manifest(spec);
        json_patch::merge(&mut manifest["metadata"], &gitops::written_metadata(&stored.unwrap_or_default()));
        return print_yaml(&[manifest]);
    }
    let done = match &stored {
        None => api.create(spec).await.map(|()| "created")?,
        Some(function) if args.edit.apply(&api, function, &spec).await? => "updated",
        Some(_) => "unchanged",
    };
    terminal::function(&format!("{} {done}", api.name));
    wait(&api, args.timeout).await
}

impl Args {
    fn spec(&self, mut spec: Value) -> Result<Value> {
        let request = self.rebuild.then(|| format!("{:.3}", Timestamp::now()));
        let is_built = self.reference.is_some() || spec["source"].is_object();
        ensure!(
            is_built || (self.context_dir.is_none() && self.push_to.is_none() && !self.rebuild),
            "the Function has no source to build; give --ref, --git-url and --push-to"
        );
        let source = json!({
            "git": {"url": self.git_url, "ref": self.reference},
            "contextDir": self.context_dir,
            "pushTo": self.push_to,
            "buildRequest": request,
        });
        let expose = self.expose.as_ref().map(|type_| json!({"type": type_}));
        let mut change =
            json!({"image": self.image, "port": self.port, "expose": expose, "source": is_built.then_some(source)});
        drop_nulls(&mut change);
        change[if self.image.is_none() && is_built { "image" } else { "source" }] = Value::Null;
        json_patch::merge(&mut spec, &change);
        ensure!(
            spec["image"].is_string()
                || (spec["source"]["git"]["url"].is_string() && spec["source"]["pushTo"].is_string()),
            "the Function has nothing to run yet; give --image, or --ref, --git-url and --push-to"
        );
        for given in &self.env {
            // The text is not repeated, as it may be a secret.
            let (name, value) = given.split_once('=').ok_or_else(|| anyhow!("--env has no '='; write NAME=VALUE"))?;
            let mut env = spec["env"].as_array().cloned().unwrap_or_default();
            let variable = json!({"name": name, "value": value});
            match env.iter_mut().find(|old| old["name"] == name) {
                Some(old) => *old = variable,
                None => env.push(variable),
            }
            spec["env"] = env.into();
        }
        Ok(spec)
    }
}

/// Reads only the Function, so that it takes no other right.
async fn wait(api: &FunctionApi, timeout: Option<Duration>) -> Result<ExitCode> {
    let started = Instant::now();
    let mut last_progress = started;
    let mut progress = Progress::default();
    loop {
        let (function, stage) = match api.find().await {
            Ok(Some(function)) => (function.clone(), stage(&function)),
            Ok(None) => (Value::Null, Stage::Failed("it was deleted".into())),
            Err(error) => (Value::Null, Stage::Waiting(error.to_string())),
        };
        if !matches!(stage, Stage::AwaitsOthers(_)) {
            last_progress = Instant::now();
        }
        let is_late =
            last_progress.elapsed() >= PATIENCE || timeout.is_some_and(|timeout| started.elapsed() >= timeout);
        let (end, why) = match stage {
            Stage::Ready => {
                let status = &function["status"];
                let url = status["url"].as_str().or(status["address"].as_str()).unwrap_or_default();
                return print(&(plain(url) + "\n")).map(|()| ExitCode::SUCCESS);
            }
            Stage::Failed(why) => (ExitCode::FAILURE, why),
            Stage::DeadlineExceeded(why) => (End::Failed.into(), why),
            Stage::Waiting(why) | Stage::AwaitsOthers(why) if is_late => {
                (End::TimedOut.into(), format!("timed out: {why}"))
            }
            Stage::Waiting(why) | Stage::AwaitsOthers(why) => {
                progress.show(&why);
                sleep(POLL).await;
                continue;
            }
        };
        terminal::error(&anyhow!("function/{} is not ready: {why}", api.name));
        return Ok(end);
    }
}
