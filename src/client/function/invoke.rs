//! Sends one request to a Function's pod through a port-forward. The API server's own proxy would drop the header
//! `Authorization`, and rewrite the answer.

use std::{future::pending, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use http_body_util::BodyExt;
use hyper::{
    Request,
    body::{Body, Bytes, Incoming},
    header::TRANSFER_ENCODING,
    http::response::Parts,
};
use k8s_openapi::{api::core::v1::Pod, jiff::Timestamp};
use kube::ResourceExt;
use serde_json::{Value, json};
use tokio::{task::JoinHandle, time::sleep};

use super::FunctionApi;
use crate::{
    api::{Kind, function::Deployer, keys},
    client::{
        explain,
        forward::{BUFFER_BYTES, End, Forward, Outcome},
        http, permissions,
    },
    model::{
        fault::Faults,
        function::{CONTAINER, Function, WAKE_TIME},
    },
    platform::client_socket::SocketState,
    status::{
        conditions::{READY, condition},
        pod,
    },
};

const POLL: Duration = Duration::from_millis(500);

pub struct Answer {
    pub head: Parts,
    body: Incoming,
    /// For a body that only the connection's end ends.
    relay: Option<JoinHandle<Outcome>>,
}

impl Answer {
    /// `None` once the body is whole.
    pub async fn next(&mut self) -> Result<Option<Bytes>> {
        if let Some(frame) = self.body.frame().await {
            return Ok(Some(frame.context("the answer was cut short")?.into_data().unwrap_or_default()));
        }
        if let Some(relay) = self.relay.take() {
            ensure!(!matches!(relay.await?.end, End::LinkLost | End::PodError), "the answer was cut short");
        }
        Ok(None)
    }
}

impl FunctionApi {
    /// Keeps a `keda` Function from scaling to zero, as KEDA does not see a port-forward. It returns only if that is
    /// needed and fails.
    pub async fn keep_awake(&self, function: &Value) -> anyhow::Error {
        let function = self.checked(function);
        let may_be_idle = function.deployer == Deployer::Keda && function.scale.is_some_and(|scale| scale.min == 0);
        if !may_be_idle {
            return pending().await;
        }
        loop {
            let request = json!({"metadata": {"annotations": {keys::WAKE: Timestamp::now().to_string()}}});
            if let Err(error) = self.patch(request).await {
                match self.ready_pod().await {
                    Ok(Some(_)) => return pending().await,
                    _ => return explain(error).context(format!("cannot wake function/{}", self.name)),
                }
            }
            sleep(WAKE_TIME / 3).await;
        }
    }

    /// Tells `progress` why there is none yet.
    pub async fn wait_for_pod(&self, mut progress: impl FnMut(&str)) -> Result<Pod> {
        loop {
            if let Some(pod) = self.ready_pod().await? {
                return Ok(pod);
            }
            let function = self.get().await?;
            if self.checked(&function).is_stopped() {
                bail!("function/{} is stopped; raise spec.scale", self.name);
            }
            let ready = condition(&function, READY).filter(|ready| ready["status"] == "False");
            progress(ready.and_then(|ready| ready["message"].as_str()).unwrap_or("a pod is starting"));
            sleep(POLL).await;
        }
    }

    fn checked(&self, function: &Value) -> Function {
        Function::check(&self.name, &function["spec"], &mut Faults::default())
    }

    /// The newest, which in a rollout runs the newest code and is not about to stop.
    async fn ready_pod(&self) -> Result<Option<Pod>> {
        let pods = self.pods(Kind::Function.name()).await?;
        Ok(pods.into_iter().rfind(|found| pod::is_ready(found) && found.metadata.deletion_timestamp.is_none()))
    }

    pub async fn send(&self, pod: &Pod, request: Request<Bytes>) -> Result<Answer> {
        let name = pod.name_any();
        let container = pod.spec.iter().flat_map(|spec| &spec.containers).find(|container| container.name == CONTAINER);
        let port = container.and_then(|container| container.ports.as_ref()?.first()?.container_port.try_into().ok());
        let port = port.with_context(|| format!("pod {name} has no port"))?;
        let forward = match Forward::open(&self.client, self.namespace(), &name, port).await {
            Ok(forward) => forward,
            Err(error) => return Err(self.missing_right().await.unwrap_or(error)),
        };
        let (ours, theirs) = tokio::io::duplex(BUFFER_BYTES);
        let relay = tokio::spawn(forward.relay(theirs, || SocketState::Closed));
        let answer = http::send(ours, request).await;
        let (head, body) =
            answer.with_context(|| format!("pod {name} gives no HTTP answer on port {port}"))?.into_parts();
        let has_length = body.size_hint().exact().is_some() || head.headers.contains_key(TRANSFER_ENCODING);
        Ok(Answer { head, body, relay: (!has_length).then_some(relay) })
    }

    /// A refused port-forward does not say which right it lacked.
    async fn missing_right(&self) -> Option<anyhow::Error> {
        let missing = permissions::missing(&self.client, self.namespace(), &permissions::PORT_FORWARD).await.ok()?;
        missing.first().map(|_| {
            anyhow!("you may not {} in namespace {}; the role edit grants that", missing.join(", "), self.namespace())
        })
    }
}
