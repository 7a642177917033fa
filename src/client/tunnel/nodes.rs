//! Opens a port-forward to a pod whose node answers. A silent node's pods stay ready for about 45 s.

use std::{collections::HashSet, sync::Arc, time::Duration};

use anyhow::{Result, anyhow};
use futures::{StreamExt, stream::FuturesUnordered};
use kube::Client;
use parking_lot::Mutex;
use tokio::time::sleep;

use super::{ProxyPod, ServedTunnel};
use crate::client::forward::Forward;

/// How long a pod has before one on another node is tried too.
const HEAD_START: Duration = Duration::from_millis(800);

#[derive(Default)]
pub struct Nodes {
    /// Those that another has overtaken. They are tried last.
    slow: Mutex<HashSet<String>>,
}

impl Nodes {
    pub async fn forward(
        &self,
        client: &Client,
        target: &ServedTunnel,
        pods: Vec<Arc<ProxyPod>>,
    ) -> Result<(Arc<ProxyPod>, Forward)> {
        let marked = pods.iter().find(|pod| pod.proxy == target.proxy && pod.is_serving && pod.is_unreachable);
        let mut failure = match marked.map(Arc::as_ref) {
            Some(ProxyPod { name, node, .. }) => {
                anyhow!("pod {name} on node {node} does not answer Tollgate; check that node, or delete the pod")
            }
            None => anyhow!("Proxy {} has no ready pod", target.proxy),
        };
        let mut pods = target.candidates(pods);
        pods.sort_by_key(|pod| self.slow.lock().contains(&pod.node));
        let port = target.route.port.number();
        let pods = &pods;
        let open = |index: usize| async move {
            (index, Forward::open(client, client.default_namespace(), &pods[index].name, port).await)
        };
        let mut waiting = 0..pods.len();
        let mut attempts = FuturesUnordered::new();
        loop {
            attempts.extend(waiting.next().map(open));
            let attempt = tokio::select! {
                attempt = attempts.next() => attempt,
                () = sleep(HEAD_START), if !waiting.is_empty() => continue,
            };
            match attempt {
                None => return Err(failure),
                Some((_, Err(error))) => failure = error,
                Some((index, Ok(forward))) => {
                    let mut slow = self.slow.lock();
                    slow.extend(pods[..index].iter().map(|pod| pod.node.clone()));
                    slow.remove(&pods[index].node);
                    return Ok((pods[index].clone(), forward));
                }
            }
        }
    }
}
