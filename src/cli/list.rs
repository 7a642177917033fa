//! `tollgate list`: the Tunnels that the user can reach, and what that takes.

use std::process::ExitCode;

use anyhow::{Context, Result};
use serde_json::json;

use super::{
    Output, cluster, print,
    terminal::{self, plain_json},
};
use crate::client::{
    access::{self, Access, Reachable},
    namespaces,
};

#[derive(clap::Args)]
#[command(after_help = "It covers every namespace that you may read, or the one of -n.")]
pub struct Args {
    /// Also show the Tunnels that you lack the rights for.
    #[arg(long)]
    all: bool,
    /// The format of the result.
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Output,
}

pub async fn run(args: Args, cluster: &cluster::Flags) -> Result<ExitCode> {
    let (server, _) = cluster.api_server()?;
    let client = server.client();
    let listed = namespaces::tunnels(&client, cluster.namespace.is_none()).await;
    let listed = listed.with_context(|| format!("context {}", server.context))?;
    listed.warning.iter().for_each(|warning| terminal::warn(warning));
    let mut tunnels = access::describe(&client, &listed.objects).await?;
    tunnels.retain(|tunnel| args.all || tunnel.access != Access::None);
    print(&match args.output {
        Output::Json => plain_json(&json!({"tunnels": tunnels})),
        Output::Text => table(&tunnels),
    })?;
    if let hidden @ 1.. = listed.objects.len() - tunnels.len() {
        terminal::warn(&format!("you seem to lack the rights for {hidden} more; --all shows them"));
    }
    Ok(ExitCode::SUCCESS)
}

fn table(tunnels: &[Reachable]) -> String {
    let head = ["NAMESPACE", "TUNNEL", "DESTINATION", "READY", "ACCESS", "MAX DURATION", "REASON"];
    let row = |tunnel: &Reachable| {
        let Reachable { namespace, name, destination, ready, access, max_duration, requires_reason } = tunnel;
        let reason = requires_reason.then(|| "required".into());
        let [destination, max_duration, reason] =
            [destination, max_duration, &reason].map(|cell| cell.as_deref().map_or("-".into(), terminal::plain));
        vec![
            namespace.clone(),
            name.clone(),
            destination,
            ready.to_string(),
            format!("{access:?}"),
            max_duration,
            reason,
        ]
    };
    terminal::table(&Vec::from_iter([head.map(String::from).to_vec()].into_iter().chain(tunnels.iter().map(row))))
}
