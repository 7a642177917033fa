//! `tollgate manifests`: the kustomize base, built into the binary.

use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};
use clap::value_parser;
use serde_json::{Value, json};

use super::serve::{ADMIN_PORT, WEBHOOK_PORT};
use crate::{
    api::{self, Kind, keys},
    config,
    model::{image::Image, names, yaml},
};

const DEFAULT_NAMESPACE: &str = "tollgate-system";
const NAMESPACE: &str = include_str!("../../manifests/controller/namespace.yaml");
const ROLLBACK_GUARD: &str = include_str!("../../manifests/crds/rollback-guard.yaml");
const KUBELET_PORT: u16 = 10250;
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
    let namespace = namespace.unwrap_or(DEFAULT_NAMESPACE);
    names::namespace(namespace).map_err(|problem| anyhow!("--namespace: {problem}"))?;
    let settings = args.config.as_deref().map(config::checked_text).transpose()?;
    let ports = [args.webhook_port, args.admin_port];
    ensure!(ports[0] != ports[1], "--webhook-port: is the same as --admin-port; change one");
    ensure!(
        !(args.host_network && ports.contains(&KUBELET_PORT)),
        "--host-network: the kubelet has port {KUBELET_PORT} there; choose another"
    );

    let mut objects = Vec::new();
    if !args.skip_crds {
        objects.extend(Kind::ALL.map(api::crd));
        objects.extend(yaml::read(ROLLBACK_GUARD.as_bytes())?.into_iter().map(|document| document.value));
    }
    for file in (namespace == DEFAULT_NAMESPACE).then_some(NAMESPACE).into_iter().chain(CONTROLLER) {
        for mut object in yaml::read(file.as_bytes())?.into_iter().map(|document| document.value) {
            move_to(namespace, &mut object);
            object["metadata"]["labels"][keys::APP_NAME] = "tollgate".into();
            match (object["kind"].as_str(), &settings) {
                (Some("Deployment"), _) => adapt(args, &mut object["spec"]),
                (Some("Namespace"), _) if args.host_network => {
                    object["metadata"]["labels"]["pod-security.kubernetes.io/enforce"] = "privileged".into()
                }
                (Some("ConfigMap"), Some(settings)) => object["data"]["config.yaml"] = settings.as_str().into(),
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
    let container = &mut deployment["template"]["spec"]["containers"][0];
    container["image"] = args.image.as_str().into();
    let ports = [("webhook", args.webhook_port, WEBHOOK_PORT), ("admin", args.admin_port, ADMIN_PORT)];
    for (index, (name, port, usual)) in ports.into_iter().enumerate() {
        container["ports"][index]["containerPort"] = port.into();
        if let Some(flags) = container["args"].as_array_mut().filter(|_| port != usual) {
            flags.push(format!("--{name}-port={port}").into());
        }
    }
}

fn move_to(namespace: &str, value: &mut Value) {
    match value {
        Value::String(text) if text == DEFAULT_NAMESPACE => *text = namespace.into(),
        Value::Array(items) => items.iter_mut().for_each(|item| move_to(namespace, item)),
        Value::Object(fields) => fields.values_mut().for_each(|field| move_to(namespace, field)),
        _ => {}
    }
}
