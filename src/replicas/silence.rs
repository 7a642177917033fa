//! Takes a replica whose node has gone silent out of the webhook's Service.
//!
//! Kubernetes does that only after about 45 s, and until then half of all applies would time out.

use std::{collections::HashMap, net::SocketAddr, sync::Arc, time::Duration};

use futures::future::join_all;
use k8s_openapi::{api::core::v1::Pod, jiff::Timestamp};
use kube::{
    Api, Client,
    api::{Patch, PatchParams},
};
use serde_json::json;
use tokio::{
    net::TcpStream,
    sync::Notify,
    time::{MissedTickBehavior, interval, timeout},
};

use crate::caches::{Caches, replicas::Replica};

const INTERVAL: Duration = Duration::from_secs(1);
const MISSES: u8 = 3;

pub struct SilentReplicas {
    pub client: Client,
    pub caches: Arc<Caches>,
    /// Makes the API servers drop the connections that they keep, as some lead to the silent replica.
    pub reconnect: Arc<Notify>,
}

impl SilentReplicas {
    pub async fn run(self) {
        // Only a replica that has answered counts, as a NetworkPolicy may keep the replicas apart.
        let mut misses = HashMap::<SocketAddr, u8>::new();
        let mut ticks = interval(INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            let replicas = self.caches.replicas.all();
            let serving =
                Vec::from_iter(replicas.iter().filter_map(|replica| Some((replica, replica.serving_address?))));
            let answers = join_all(serving.iter().map(|(_, address)| answers(*address))).await;
            let before = std::mem::take(&mut misses);
            for ((replica, address), has_answered) in serving.into_iter().zip(answers) {
                let count =
                    if has_answered { Some(0) } else { before.get(&address).map(|count| count.saturating_add(1)) };
                if count >= Some(MISSES) && self.mark_unready(replica).await {
                    continue;
                }
                misses.extend(count.map(|count| (address, count)));
            }
        }
    }

    /// Its kubelet undoes this, as it does the node controller's mark. Returns whether that worked.
    async fn mark_unready(&self, Replica { key, version, node, .. }: &Replica) -> bool {
        let api = Api::<Pod>::namespaced(self.client.clone(), &key.namespace);
        let ready = json!({
            "type": "Ready",
            "status": "False",
            "reason": "Unreachable",
            "message": "it does not answer another replica",
            "lastTransitionTime": format!("{:.0}", Timestamp::now()),
        });
        let patch = json!({"metadata": {"resourceVersion": version.to_string()}, "status": {"conditions": [ready]}});
        let mark = async {
            // If this replica is the one that is cut off, a write could arrive after it is back.
            timeout(INTERVAL, self.client.apiserver_version()).await??;
            anyhow::Ok(api.patch_status(&key.name, &PatchParams::default(), &Patch::Strategic(patch)).await?)
        };
        let marked = mark.await.inspect_err(|error| tracing::debug!(%error, "cannot mark a silent replica"));
        if marked.is_ok() {
            tracing::warn!(pod = &*key.name, node, "a replica does not answer, so it is marked as not ready");
            self.reconnect.notify_one();
        }
        marked.is_ok()
    }
}

/// A refusal shows that its node is there, and the kubelet then sees to it.
async fn answers(address: SocketAddr) -> bool {
    match timeout(INTERVAL, TcpStream::connect(address)).await {
        Ok(Err(error)) => {
            !matches!(error.kind(), std::io::ErrorKind::HostUnreachable | std::io::ErrorKind::NetworkUnreachable)
        }
        connected => connected.is_ok(),
    }
}
