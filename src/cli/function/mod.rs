//! The commands for one Function.

pub mod call;
pub mod deploy;
pub mod invoke;
pub mod logs;

use anyhow::{Result, bail};
use serde_json::{Value, json};

use super::{cluster, print, yaml};
use crate::{
    client::function::{FunctionApi, difference, gitops},
    model::names,
};

#[derive(clap::Args)]
pub struct Name {
    /// The Function.
    #[arg(value_parser = name)]
    name: String,
}

/// It also takes `function/NAME`, as `rollout` and kubectl write it.
fn name(text: &str) -> Result<String, String> {
    let name = text
        .split_once('/')
        .filter(|(kind, _)| kind.to_lowercase().starts_with("function"))
        .map_or(text, |(_, name)| name);
    names::service_name(name).map(|()| name.into())
}

impl Name {
    fn api(&self, cluster: &cluster::Flags) -> Result<FunctionApi> {
        Ok(FunctionApi::new(cluster.api_server()?.0.client(), &self.name))
    }
}

#[derive(clap::Args)]
pub struct Edit {
    /// Edit the Function even though Argo CD or Flux manages it.
    #[arg(long)]
    force: bool,
}

impl Edit {
    /// Gives `function` this spec, and says whether that changed it. Where git has the last word, it prints the change.
    pub async fn apply(&self, api: &FunctionApi, function: &Value, spec: &Value) -> Result<bool> {
        let change = difference(&function["spec"], spec);
        if change == json!({}) {
            return Ok(false);
        }
        if let Some(tool) = gitops::manager(function).filter(|_| !self.force) {
            print(&yaml(&[api.manifest(change)])?)?;
            bail!(
                "{tool} manages function/{} and would undo this, so nothing was changed; commit the fields above, and \
                 remove any that is null, or suspend {tool} and pass --force",
                api.name
            );
        }
        api.edit(function, &change).await.map(|()| true)
    }
}
