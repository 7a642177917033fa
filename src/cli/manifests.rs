//! `tollgate manifests`: the kustomize base, built into the binary.

use std::path::PathBuf;

use anyhow::{Result, anyhow};
use serde_json::Value;

use crate::{
    api::{self, Kind, keys},
    config,
    model::{image::Image, names, yaml},
};

const DEFAULT_NAMESPACE: &str = "tollgate-system";
const NAMESPACE: &str = include_str!("../../manifests/controller/namespace.yaml");
const CONTROLLER: [&str; 4] = [
    include_str!("../../manifests/controller/rbac.yaml"),
    include_str!("../../manifests/controller/user-roles.yaml"),
    include_str!("../../manifests/controller/deployment.yaml"),
    include_str!("../../manifests/controller/webhooks.yaml"),
];

#[derive(clap::Args)]
#[command(
    after_help = "With --namespace, Tollgate goes into that namespace, which must exist. Otherwise it gets its own, tollgate-system."
)]
pub struct Args {
    /// The image that was built from Tollgate's Dockerfile.
    #[arg(long, value_parser = |text: &str| Image::try_from(text.to_string()))]
    image: Image,
    /// The settings file to install. Without it, applying the output resets the settings.
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Leave out the CRDs. Use it to uninstall: deleting a CRD deletes every object of its kind.
    #[arg(long)]
    skip_crds: bool,
}

pub fn render(args: &Args, namespace: Option<&str>) -> Result<Vec<Value>> {
    let namespace = namespace.unwrap_or(DEFAULT_NAMESPACE);
    names::namespace(namespace).map_err(|problem| anyhow!("--namespace: {problem}"))?;
    let settings = args.config.as_deref().map(config::checked_text).transpose()?;

    let mut objects = if args.skip_crds { Vec::new() } else { Kind::ALL.map(api::crd).into() };
    for file in (namespace == DEFAULT_NAMESPACE).then_some(NAMESPACE).into_iter().chain(CONTROLLER) {
        for mut object in yaml::read(file.as_bytes())?.into_iter().map(|document| document.value) {
            move_to(namespace, &mut object);
            object["metadata"]["labels"][keys::APP_NAME] = "tollgate".into();
            match (object["kind"].as_str(), &settings) {
                (Some("Deployment"), _) => {
                    object["spec"]["template"]["spec"]["containers"][0]["image"] = args.image.as_str().into()
                }
                (Some("ConfigMap"), Some(settings)) => object["data"]["config.yaml"] = settings.as_str().into(),
                _ => {}
            }
            objects.push(object);
        }
    }
    Ok(objects)
}

fn move_to(namespace: &str, value: &mut Value) {
    match value {
        Value::String(text) if text == DEFAULT_NAMESPACE => *text = namespace.into(),
        Value::Array(items) => items.iter_mut().for_each(|item| move_to(namespace, item)),
        Value::Object(fields) => fields.values_mut().for_each(|field| move_to(namespace, field)),
        _ => {}
    }
}
