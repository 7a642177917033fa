//! Tollgate itself: its pods, webhooks, certificate, leader and settings.

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures::future::try_join_all;
use hyper::header::WARNING;
use k8s_openapi::{
    api::{admissionregistration::v1::ValidatingWebhookConfiguration, core::v1::Pod},
    jiff::Timestamp,
};
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, PostParams},
};
use serde_json::{Value, json};

use super::{Doctor, Forbidden, Stopped};
use crate::{
    api::{Kind, keys},
    caches::ktunnels,
    client::{explain, forward::Forward, permissions},
    runtime::response::requests,
    status::pod::{is_cut_off, is_ready, problem},
};

const DEFAULT_NAMESPACE: &str = "tollgate-system";
const USABLE: &str = "tollgate_notice_endpoint_usable";
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Tollgate's ready pods.
struct Replicas {
    namespace: String,
    /// Each one's `/metrics`.
    metrics: Vec<String>,
    /// A pod whose node is silent.
    cut_off: Option<String>,
}

impl Doctor<'_> {
    pub(super) async fn check_install(&mut self, client: &Client) -> Result<(), Stopped> {
        let replicas = Replicas::read(client).await;
        let with_replicas = |check: fn(&Replicas) -> Result<String>| match &replicas {
            Ok(replicas) => check(replicas),
            Err(error) => Err(match error.downcast_ref() {
                Some(Forbidden(rights)) => Forbidden(rights.clone()).into(),
                None => anyhow!("{error:#}"),
            }),
        };
        self.note("versions", with_replicas(Replicas::versions))?;
        self.note("webhooks", webhooks(client).await)?;
        self.note("certificate", with_replicas(Replicas::certificate))?;
        self.note("leader", with_replicas(Replicas::leader))?;
        self.note("settings", with_replicas(Replicas::settings))?;
        if replicas.as_ref().is_ok_and(|replicas| replicas.endpoints(USABLE).next().is_some()) {
            self.note("notices", with_replicas(Replicas::notices))?;
        }
        match replicas.ok().and_then(|replicas| replicas.cut_off) {
            Some(pod) => {
                self.note("nodes", Err(anyhow!("{pod} does not answer, and the other replicas serve; check that node")))
            }
            None => Ok(()),
        }
    }
}

async fn require_rights(client: &Client, namespace: &str, rights: &[permissions::Right]) -> Result<()> {
    let missing = permissions::missing(client, namespace, rights).await?;
    ensure!(missing.is_empty(), Forbidden(format!("{} in namespace {namespace}", missing.join(", "))));
    Ok(())
}

fn labelled() -> ListParams {
    ListParams::default().labels(&format!("{}=tollgate", keys::APP_NAME))
}

/// Where the webhook that covers the client's namespace runs. Several installs can share a cluster.
/// `None` if the user may not find out.
async fn install_namespace(client: &Client) -> Result<Option<String>> {
    let configurations = match Api::<ValidatingWebhookConfiguration>::all(client.clone()).list(&labelled()).await {
        Err(kube::Error::Api(status)) if status.code == 403 => return Ok(None),
        listed => listed.map_err(explain)?,
    };
    let webhooks = configurations.into_iter().flat_map(|configuration| configuration.webhooks).flatten();
    let ours = json!(client.default_namespace()).to_string();
    let webhook = webhooks.min_by_key(|webhook| !json!(webhook.namespace_selector).to_string().contains(&ours));
    let service = webhook.and_then(|webhook| webhook.client_config.service);
    Ok(Some(service.context("Tollgate has no webhook configuration; install it")?.namespace))
}

impl Replicas {
    async fn read(client: &Client) -> Result<Self> {
        let found = install_namespace(client).await?;
        let namespace = found.clone().unwrap_or(DEFAULT_NAMESPACE.into());
        require_rights(client, &namespace, &permissions::PORT_FORWARD).await?;
        let pods = Api::<Pod>::namespaced(client.clone(), &namespace).list(&labelled()).await.map_err(explain)?;
        ensure!(found.is_some() || !pods.items.is_empty(), Forbidden("list validatingwebhookconfigurations".into()));
        let ready = pods.iter().filter(|pod| is_ready(pod) && pod.metadata.deletion_timestamp.is_none());
        let metrics = try_join_all(ready.map(|pod| scrape(client, &namespace, pod))).await?;
        if metrics.is_empty() {
            let cause = pods.iter().find_map(problem).map(|cause| format!(": a pod {cause}"));
            bail!(
                "Tollgate has no ready pod{}; see `kubectl -n {namespace} describe deployments`",
                cause.unwrap_or_default()
            );
        }
        Ok(Self { namespace, metrics, cut_off: pods.iter().find(|pod| is_cut_off(pod)).map(title) })
    }

    /// The value that each replica gives a metric without labels.
    fn values(&self, metric: &str) -> impl Iterator<Item = f64> {
        let lines = self.metrics.iter().flat_map(|text| text.lines());
        lines.filter_map(move |line| line.strip_prefix(metric)?.strip_prefix(' ')?.parse().ok())
    }

    /// Each endpoint for notices, with the value that a replica gives it.
    fn endpoints(&self, metric: &str) -> impl Iterator<Item = (&str, &str)> {
        let lines = self.metrics.iter().flat_map(|text| text.lines());
        lines.filter_map(move |line| line.strip_prefix(metric)?.strip_prefix("{notice_endpoint=\"")?.split_once("\"} "))
    }

    fn notices(&self) -> Result<String> {
        if let Some((name, _)) = self.endpoints(USABLE).find(|(_, value)| *value == "0") {
            bail!("Tollgate's Secret for notices lacks a valid {name}.url, or for json {name}.key; add it");
        }
        if let Some((name, count)) = self.endpoints("tollgate_notices_failing").find(|(_, count)| *count != "0") {
            bail!("endpoint {name} does not take its notices, and {count} wait; {}", self.see_log());
        }
        Ok("no notice has failed".into())
    }

    fn see_log(&self) -> String {
        format!("see `kubectl -n {} logs -l {}=tollgate`", self.namespace, keys::APP_NAME)
    }

    fn versions(&self) -> Result<String> {
        let version =
            |text: &String| Some(text.split_once("tollgate_build_info{version=\"")?.1.split('"').next()?.into());
        let versions: Vec<String> = self.metrics.iter().filter_map(version).collect();
        Ok(format!("this client is {VERSION}; the replicas in {} are {}", self.namespace, versions.join(", ")))
    }

    fn certificate(&self) -> Result<String> {
        let soonest = self.values("tollgate_certificate_expiry_timestamp_seconds").fold(f64::INFINITY, f64::min);
        let expiry = Timestamp::from_second(soonest as i64).ok().context("no replica reports a certificate")?;
        ensure!(
            expiry > Timestamp::now(),
            "it expired at {expiry}; renew it, or delete Tollgate's Secret for a new one"
        );
        Ok(format!("valid until {expiry}"))
    }

    fn leader(&self) -> Result<String> {
        ensure!(self.values("tollgate_waiting_for_ktunnels").all(|waiting| waiting == 0.0), ktunnels::WAITING);
        ensure!(
            self.values("tollgate_leader").any(|leads| leads == 1.0),
            "no replica holds the Lease; {}",
            self.see_log()
        );
        Ok("a replica holds the Lease".into())
    }

    fn settings(&self) -> Result<String> {
        let are_in_force = self.values("tollgate_settings_in_force").all(|in_force| in_force == 1.0);
        ensure!(are_in_force, "the settings file is invalid, or needs a restart; {}", self.see_log());
        Ok("the settings file is in force".into())
    }
}

fn title(pod: &Pod) -> String {
    let node = pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref());
    format!("pod {} on node {}", pod.name_any(), node.unwrap_or_default())
}

async fn scrape(client: &Client, namespace: &str, pod: &Pod) -> Result<String> {
    let mut ports = pod.spec.iter().flat_map(|spec| &spec.containers).flat_map(|container| &container.ports).flatten();
    let port = ports.find(|port| port.name.as_deref() == Some("metrics")).context("a pod has no metrics port")?;
    let name = pod.name_any();
    let text =
        async { Forward::open(client, namespace, &name, port.container_port.try_into()?).await?.get("/metrics").await };
    text.await.map_err(|error| anyhow!("cannot read the metrics of {}: {error}; check that node", title(pod)))
}

/// A dry run. Only `/mutate` annotates, and only `/validate` warns of a Tunnel whose Proxy is missing.
async fn webhooks(client: &Client) -> Result<String> {
    let namespace = client.default_namespace();
    require_rights(client, namespace, &[("create", "tunnels")]).await?;
    let resource = Kind::Tunnel.resource();
    let tunnel = json!({
        "apiVersion": resource.api_version,
        "kind": resource.kind,
        "metadata": {"generateName": "doctor-"},
        "spec": {"host": "doctor.invalid", "port": 5432, "proxy": {"name": "absent-for-doctor"}},
    });
    let params = PostParams { dry_run: true, field_manager: None };
    let request = requests(&resource, Some(namespace)).create(&params, tunnel.to_string().into())?;
    let (head, body) = client.send(request.map(Into::into)).await.map_err(explain)?.into_parts();
    let answer: Value = serde_json::from_slice(&body.collect_bytes().await.map_err(explain)?)?;
    let message = answer["message"].as_str().unwrap_or_default();
    let warnings: String = head.headers.get_all(WARNING).iter().filter_map(|value| value.to_str().ok()).collect();
    let remedy = "install Tollgate again, or pass -n with a namespace that it serves";
    ensure!(
        !(message.contains("failed calling webhook") && message.contains("tollgate.dev")),
        "{message}; check that the API server can reach Tollgate's pods on their webhook port"
    );
    ensure!(head.status.is_success(), Forbidden(format!("create the Tunnel of the dry run: {message}")));
    ensure!(
        !warnings.contains("runtime.scope"),
        "namespace {namespace} is outside Tollgate's runtime.scope; pass -n with another"
    );
    ensure!(answer["metadata"]["annotations"][keys::CREATED_BY].is_string(), "/mutate is not called; {remedy}");
    ensure!(warnings.contains("absent-for-doctor"), "/validate is not called; {remedy}");
    Ok(format!("/mutate and /validate answer a dry run in namespace {namespace}"))
}
