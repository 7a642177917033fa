//! Finds out why a connection ended. Envoy closes it in the same way whatever the cause, but counts each cause.

use std::{collections::HashMap, time::Duration};

use futures::future::join_all;
use kube::Client;
use tokio::{
    sync::Mutex,
    time::{Instant, timeout},
};

use super::{Directory, ProxyPod, ServedTunnel};
use crate::{
    client::forward::{End, Forward, MAX_STALL, Outcome},
    model::proxy::ADMIN_PORT,
    render::envoy::SERVING_PATH,
};

const STATS_PATH: &str = "/stats?filter=(membership_.*%7Cupstream_cx_.*)$";
/// The baseline is a help, and must not hold up the start.
const BASELINE_TIMEOUT: Duration = Duration::from_secs(2);
/// How long to ask over a link that may be dead. It is less than `connect` waits after its command has exited.
const LINK_LOST_TIMEOUT: Duration = Duration::from_secs(4);
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
const LINK_LOST: &str = "the link to the API server was lost; check your network, and connect again";
const MAX_BASELINE_PODS: usize = 8;
/// Envoy's defaults.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_CONNECTIONS: u32 = 1024;

/// One Tunnel's statistics in one pod.
#[derive(Clone, Copy, Default)]
struct Counters {
    addresses: Option<u64>,
    healthy_addresses: Option<u64>,
    /// Includes the timeouts.
    failed: u64,
    timed_out: u64,
    overflowed: u64,
}

impl Counters {
    fn parse(stats: &str, target: &ServedTunnel) -> Self {
        let prefix = format!("cluster.{}", target.route.cluster_prefix());
        let lines = || stats.lines().filter_map(|line| line.strip_prefix(&prefix)?.split_once('.')?.1.split_once(": "));
        let get = |wanted: &str| lines().find(|(name, _)| *name == wanted)?.1.parse().ok();
        Self {
            addresses: get("membership_total"),
            healthy_addresses: get("membership_healthy"),
            failed: get("upstream_cx_connect_fail").unwrap_or(0),
            timed_out: get("upstream_cx_connect_timeout").unwrap_or(0),
            overflowed: get("upstream_cx_overflow").unwrap_or(0),
        }
    }

    /// Why a connection that ended after `lasted` got nothing. Other clients move the counters too, so
    /// there can be more than one candidate.
    fn cause(self, before: Self, lasted: Duration, target: &ServedTunnel) -> Option<String> {
        let tunnel = &target.route.tunnel;
        let destination = &tunnel.destination;
        let connect_timeout = target.connect_timeout();
        let failures = self.failed.saturating_sub(before.failed);
        let timeouts = self.timed_out.saturating_sub(before.timed_out);
        if self.addresses == Some(0) {
            return Some(format!("{} does not resolve in the cluster; check the Tunnel's spec.host", destination.host));
        }
        let max = tunnel.max_connections.unwrap_or(MAX_CONNECTIONS);
        let causes = [
            (timeouts > 0 && lasted >= connect_timeout / 2).then(|| {
                format!("{destination} does not answer within {connect_timeout:?}; check that its firewall admits the Proxy's nodes")
            }),
            (self.overflowed > before.overflowed)
                .then(|| format!("the Tunnel is at its maxConnections of {max}; close a connection, or raise that")),
            (failures > timeouts)
                .then(|| format!("{destination} refuses the connection; check that the database is running, and spec.port")),
        ];
        causes.into_iter().flatten().reduce(|all, cause| format!("{all}. Or {cause}")).or_else(|| {
            let advice = "check that the database is running, and that its firewall admits the Proxy's nodes";
            (self.healthy_addresses == Some(0)).then(|| format!("{destination} fails its health check; {advice}"))
        })
    }
}

impl ServedTunnel {
    pub fn connect_timeout(&self) -> Duration {
        self.route.tunnel.connect_timeout.unwrap_or(CONNECT_TIMEOUT)
    }
}

pub enum Verdict {
    /// The client or the destination ended the connection.
    Whole,
    /// With the cause and the next step, unless they have just been given.
    Failed(Option<String>),
}

pub struct Diagnoser {
    client: Client,
    /// The last counters read, by pod and Envoy cluster, and when. The lock lets one connection ask at a time.
    samples: Mutex<HashMap<(String, String), (Counters, Instant)>>,
}

impl Diagnoser {
    pub fn new(client: Client) -> Self {
        Self { client, samples: Mutex::default() }
    }

    pub async fn stats(&self, pod: &ProxyPod) -> anyhow::Result<String> {
        self.get(pod, STATS_PATH).await
    }

    async fn get(&self, pod: &ProxyPod, path: &str) -> anyhow::Result<String> {
        Forward::open(&self.client, self.client.default_namespace(), &pod.name, ADMIN_PORT).await?.get(path).await
    }

    /// Reads the counters, so that failures from before the start are not taken for new ones.
    pub async fn take_baseline(&self, directory: &Directory, targets: &[ServedTunnel]) {
        let served_by = |pod: &ProxyPod| targets.iter().filter(|target| target.proxy == pod.proxy).collect::<Vec<_>>();
        let _ = timeout(BASELINE_TIMEOUT, async {
            let pods = directory.pods().await.unwrap_or_default();
            let pods = pods
                .iter()
                .filter(|pod| pod.is_serving && !pod.is_unreachable && !served_by(pod).is_empty())
                .take(MAX_BASELINE_PODS);
            join_all(pods.map(|pod| async {
                let Ok(stats) = self.stats(pod).await else { return };
                let sample = |target| (key(pod, target), (Counters::parse(&stats, target), Instant::now()));
                self.samples.lock().await.extend(served_by(pod).into_iter().map(sample));
            }))
            .await
        })
        .await;
    }

    pub async fn explain(
        &self,
        directory: &Directory,
        target: &ServedTunnel,
        pod: &ProxyPod,
        outcome: &Outcome,
        opened: Instant,
    ) -> Verdict {
        let lasted = opened.elapsed();
        let failed = |problem: String| Verdict::Failed(Some(problem));
        let without_reply = self.ask_envoy(target, pod, outcome, opened + lasted, lasted);
        let is_idle = |timeout: &Duration| outcome.was_idle_for(*timeout);
        match &outcome.end {
            End::ByClient => Verdict::Whole,
            End::AfterHalfClose(silence) => failed(format!(
                "reset a connection whose client had stopped sending, as nothing came for {silence:?}; \
                 a port-forward passes on no half-close, so have the client keep its side open"
            )),
            End::ByPod if let Some(timeout) = target.route.tunnel.idle_timeout.filter(is_idle) => failed(format!(
                "a connection was closed after the Tunnel's idleTimeout of {} without traffic; raise or remove that",
                humantime::format_duration(timeout)
            )),
            End::Undelivered => failed("the last bytes that a client sent may not have arrived".into()),
            End::ByPod | End::PodError if outcome.stalled >= MAX_STALL.mul_f32(0.9) => {
                failed(format!("a connection was closed, as its client took nothing of a reply for {MAX_STALL:?}"))
            }
            End::LinkLost => {
                let cause = async {
                    match pod_problem(directory, pod).await {
                        Some(problem) => failed(problem),
                        None if outcome.has_received => failed(LINK_LOST.into()),
                        None => without_reply.await,
                    }
                };
                timeout(LINK_LOST_TIMEOUT, cause).await.unwrap_or_else(|_| failed(LINK_LOST.into()))
            }
            End::ByPod if outcome.has_received => {
                let problems = tokio::join!(pod_problem(directory, pod), self.cause_of_cut(directory, target, pod));
                problems.0.or(problems.1).map_or(Verdict::Whole, failed)
            }
            _ if let Some(problem) = pod_problem(directory, pod).await => failed(problem),
            End::PodError if outcome.has_received => failed(format!("its pod {} reset a connection", pod.name)),
            End::ByPod | End::PodError => without_reply.await,
        }
    }

    /// What, other than the destination, may have closed a connection in the middle of a reply.
    async fn cause_of_cut(&self, directory: &Directory, target: &ServedTunnel, pod: &ProxyPod) -> Option<String> {
        // The pod's status is seconds behind a crash.
        let is_serving = timeout(PROBE_TIMEOUT, self.get(pod, SERVING_PATH));
        match tokio::join!(directory.target(&target.route.name), is_serving) {
            (Err(error), _) => Some(format!("a connection was closed, and the Tunnel is not ready: {error}")),
            (Ok(now), _) if now != *target => Some("a connection was closed, as the Tunnel was changed".into()),
            (_, Ok(Ok(_))) => None,
            _ => Some(went_away(pod)),
        }
    }

    async fn ask_envoy(
        &self,
        target: &ServedTunnel,
        pod: &ProxyPod,
        outcome: &Outcome,
        ended: Instant,
        lasted: Duration,
    ) -> Verdict {
        let mut samples = self.samples.lock().await;
        let last = samples.get(&key(pod, target)).copied();
        if last.is_some_and(|(_, taken)| taken > ended) {
            return Verdict::Failed(None);
        }
        // Closing with unread bytes resets a connection, so these two ends may be the destination's fault after all.
        let doctor = format!("run `tollgate doctor {}`", target.route.name);
        let reset = match outcome.end {
            End::LinkLost => Some(LINK_LOST.into()),
            End::PodError => Some(format!("its pod {} does not take the connection; {doctor}", pod.name)),
            End::ByClient | End::AfterHalfClose(_) | End::Undelivered | End::ByPod => None,
        };
        let Ok(stats) = self.stats(pod).await else {
            return Verdict::Failed(
                reset.or_else(|| Some(format!("its pod {} closed the connection; {doctor}", pod.name))),
            );
        };
        let now = Counters::parse(&stats, target);
        samples.insert(key(pod, target), (now, Instant::now()));
        let cause = now.cause(last.map(|(before, _)| before).unwrap_or_default(), lasted, target);
        match cause.or(reset) {
            Some(problem) => Verdict::Failed(Some(problem)),
            // An upload needs no reply.
            None if outcome.client_had_closed => Verdict::Whole,
            None => {
                // A sample that was taken while the connection was open may already have counted its failure.
                let is_certain = last.is_none_or(|(_, taken)| taken + lasted < ended);
                let destination = &target.route.tunnel.destination;
                let problem = format!("{destination} closed the connection without a reply; see the database's log");
                Verdict::Failed(is_certain.then_some(problem))
            }
        }
    }
}

async fn pod_problem(directory: &Directory, pod: &ProxyPod) -> Option<String> {
    match directory.pods().await.ok()?.iter().find(|now| now.name == pod.name) {
        Some(now) if now.is_unreachable => {
            Some(format!("its pod {} on node {} does not answer; connect again to use another", pod.name, pod.node))
        }
        Some(now) if now.is_serving && now.restarts == pod.restarts => None,
        _ => Some(went_away(pod)),
    }
}

fn went_away(pod: &ProxyPod) -> String {
    format!("its pod {} went away; connect again to use another", pod.name)
}

fn key(pod: &ProxyPod, target: &ServedTunnel) -> (String, String) {
    (pod.name.clone(), target.route.cluster_prefix())
}
