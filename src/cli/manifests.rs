//! `tollgate manifests`: the kustomize base, built into the binary.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use clap::value_parser;
use serde_json::{Value, json};

use super::serve::{ADMIN_PORT, WEBHOOK_PORT};
use crate::{
    api::keys,
    config,
    model::{
        input::yaml,
        names::{self, INSTALL_NAMESPACE},
        pod::image::Image,
    },
};

const NAMESPACE: &str = include_str!("../../manifests/controller/namespace.yaml");
const INSTALL_CRDS: &str = include_str!("../../manifests/components/install-crds/kustomization.yaml");
const KUBELET_PORT: u16 = 10250;
const CONTROLLER: [&str; 5] = [
    include_str!("../../manifests/controller/admission-policies.yaml"),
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
    /// The settings file to install. Without it, the output leaves the installed settings as they are.
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Do not have Tollgate install and upgrade its CRDs. Apply the output of `tollgate crds` yourself.
    #[arg(long)]
    skip_crds: bool,
    /// The port that the API server calls. A private GKE control plane reaches 10250.
    #[arg(long, value_name = "PORT", default_value_t = WEBHOOK_PORT, value_parser = value_parser!(u16).range(1024..))]
    webhook_port: u16,
    /// The port of the metrics and the probes.
    #[arg(long, value_name = "PORT", default_value_t = ADMIN_PORT, value_parser = value_parser!(u16).range(1024..))]
    admin_port: u16,
    /// Run on the nodes' network, for an API server that cannot reach pod addresses. Each replica needs its own node.
    #[arg(long)]
    host_network: bool,
}

pub fn render(args: &Args, namespace: Option<&str>) -> Result<Vec<Value>> {
    let namespace = namespace.unwrap_or(INSTALL_NAMESPACE);
    names::namespace(namespace).map_err(|problem| anyhow!("--namespace: {problem}"))?;
    let settings = args.config.as_deref().map(config::checked_text).transpose()?;
    let ports = [args.webhook_port, args.admin_port];
    ensure!(ports[0] != ports[1], "--webhook-port: is the same as --admin-port; change one");
    ensure!(
        !(args.host_network && ports.contains(&KUBELET_PORT)),
        "--host-network: the kubelet has port {KUBELET_PORT} there; choose another"
    );

    let mut objects = Vec::new();
    for file in (namespace == INSTALL_NAMESPACE).then_some(NAMESPACE).into_iter().chain(CONTROLLER) {
        for mut object in yaml::read(file.as_bytes())?.into_iter().map(|document| document.value) {
            move_to(namespace, &mut object);
            object["metadata"]["labels"][keys::APP_NAME] = "tollgate".into();
            if !args.skip_crds {
                apply_component(INSTALL_CRDS, &mut object)?;
            }
            match (object["kind"].as_str(), &settings) {
                (Some("Deployment"), _) => adapt(args, &mut object["spec"]),
                (Some("Namespace"), _) if args.host_network => {
                    object["metadata"]["labels"]["pod-security.kubernetes.io/enforce"] = "privileged".into()
                }
                (Some("ConfigMap"), Some(settings)) => object["data"]["config.yaml"] = settings.as_str().into(),
                // Even an empty one would replace the settings that were applied before.
                (Some("ConfigMap"), None) => continue,
                _ => {}
            }
            objects.push(object);
        }
    }
    Ok(objects)
}

fn adapt(args: &Args, deployment: &mut Value) {
    if args.host_network {
        let pod = json!({"hostNetwork": true, "dnsPolicy": "ClusterFirstWithHostNet"});
        // A new pod may need the ports of an old one.
        json_patch::merge(
            deployment,
            &json!({"template": {"spec": pod}, "strategy": {"rollingUpdate": {"maxUnavailable": 1}}}),
        );
    }
    let pod = &mut deployment["template"]["spec"];
    let mut more_flags = Vec::new();
    if args.config.is_none() {
        pod["volumes"][0]["configMap"]["optional"] = true.into();
        more_flags.push("--config-optional".to_string());
    }
    let container = &mut pod["containers"][0];
    container["image"] = args.image.as_str().into();
    let ports = [("webhook", args.webhook_port, WEBHOOK_PORT), ("admin", args.admin_port, ADMIN_PORT)];
    for (index, (name, port, usual)) in ports.into_iter().enumerate() {
        container["ports"][index]["containerPort"] = port.into();
        more_flags.extend((port != usual).then(|| format!("--{name}-port={port}")));
    }
    if let Some(flags) = container["args"].as_array_mut() {
        flags.extend(more_flags.into_iter().map(Value::from));
    }
}

/// Applies those of a kustomize component's JSON patches that target the object.
fn apply_component(component: &str, object: &mut Value) -> Result<()> {
    let first = |text: &str| anyhow::Ok(yaml::read(text.as_bytes())?.pop().context("a component is empty")?.value);
    for patch in first(component)?["patches"].as_array().into_iter().flatten() {
        if patch["target"] == json!({"kind": object["kind"], "name": object["metadata"]["name"]}) {
            let operations: json_patch::Patch =
                serde_json::from_value(first(patch["patch"].as_str().unwrap_or_default())?)?;
            json_patch::patch(object, &operations)?;
        }
    }
    Ok(())
}

fn move_to(namespace: &str, value: &mut Value) {
    match value {
        Value::String(text) if text == INSTALL_NAMESPACE => *text = namespace.into(),
        Value::Array(items) => items.iter_mut().for_each(|item| move_to(namespace, item)),
        Value::Object(fields) => fields.values_mut().for_each(|field| move_to(namespace, field)),
        _ => {}
    }
}
