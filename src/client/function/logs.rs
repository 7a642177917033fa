//! The output of a Function's pods, or of its build.
//!
//! The kubelet keeps the log of a container's current run and of the one before, so each run is read by itself.

use std::{
    collections::{HashMap, HashSet},
    ops::RangeInclusive,
    pin::pin,
    time::Duration,
};

use anyhow::Result;
use futures::{AsyncBufReadExt, StreamExt, stream::FuturesUnordered};
use k8s_openapi::{api::core::v1::Pod, jiff::Timestamp};
use kube::{Api, ResourceExt, api::LogParams};
use tokio::time::{Instant, MissedTickBehavior, interval};

use super::FunctionApi;
use crate::{
    api::Kind,
    client::{explain, is_forbidden},
    model::function::CONTAINER,
    render::build,
    status::pod::statuses,
};

const POLL: Duration = Duration::from_secs(1);

pub struct Logs<'a> {
    function: &'a FunctionApi,
    of_build: bool,
    since: Option<Duration>,
    started: Instant,
}

pub struct Line {
    pub time: Timestamp,
    /// The pod, or the step of a build.
    pub source: String,
    pub text: Vec<u8>,
}

/// One run of one container.
#[derive(Clone)]
struct Run {
    /// The container's id.
    id: String,
    pod: String,
    container: String,
    is_previous: bool,
    has_ended: bool,
}

/// The spans of time whose lines a container has shown. A pod's status lags, so a read can get another run than
/// the one that was meant, and only its times tell.
type Shown = Vec<RangeInclusive<Timestamp>>;

impl<'a> Logs<'a> {
    pub fn new(function: &'a FunctionApi, of_build: bool, since: Option<Duration>) -> Self {
        Self { function, of_build, since, started: Instant::now() }
    }

    /// Each in the order of its start, and whether more can come.
    async fn runs(&self) -> Result<(Vec<Run>, bool)> {
        let mut pods = self.function.pods(if self.of_build { build::POD_OWNER } else { Kind::Function.name() }).await?;
        if self.of_build {
            pods = Vec::from_iter(pods.pop());
        }
        let has_ended = |pod: &Pod| {
            matches!(pod.status.as_ref().and_then(|status| status.phase.as_deref()), Some("Succeeded" | "Failed"))
        };
        let runs = pods.iter().flat_map(runs_of).filter(|run| self.of_build || run.container == CONTAINER);
        Ok((runs.collect(), !(self.of_build && pods.iter().any(has_ended))))
    }

    /// Every line that is there now, in order of time, and why some may be missing. `None` if nothing has run.
    pub async fn read_all(&self) -> Result<Option<(Vec<Line>, Vec<anyhow::Error>)>> {
        let (runs, _) = self.runs().await?;
        let (mut lines, mut gaps) = (Vec::new(), Vec::new());
        let mut shown = HashMap::<_, Shown>::new();
        for run in &runs {
            let add = |line| {
                lines.push(line);
                true
            };
            match self.read(run, false, shown.entry(run.place()).or_default(), add).await {
                Err(error) if is_forbidden(&error) => return Err(explain(error)),
                Err(error) if is_gone(&error) => {}
                result => gaps.extend(result.err().map(|error| run.failure(error))),
            }
        }
        lines.sort_by_key(|line| line.time);
        Ok(runs.first().map(|_| (lines, gaps)))
    }

    /// Gives `show` each line as it comes, until that returns false or the build has ended. `warn` gets each new error.
    pub async fn follow(&self, show: impl Fn(Line) -> bool, warn: impl Fn(&anyhow::Error)) -> Result<()> {
        // A container's entry is `None` while it is being read.
        let mut shown = HashMap::<_, Option<Shown>>::new();
        let (mut finished, mut warned) = (HashSet::new(), HashSet::new());
        let mut warn_once = |error: anyhow::Error| {
            if warned.insert(error.to_string()) {
                warn(&error);
            }
        };
        let mut reads = FuturesUnordered::new();
        let mut polls = interval(POLL);
        polls.set_missed_tick_behavior(MissedTickBehavior::Delay);
        // A missing right is an error, and not an outage to wait out.
        self.runs().await?;
        loop {
            tokio::select! {
                _ = polls.tick() => {
                    let Ok((mut runs, is_open)) = self.runs().await.map_err(&mut warn_once) else { continue };
                    runs.retain(|run| !finished.contains(&run.id));
                    if runs.is_empty() && !is_open {
                        return Ok(());
                    }
                    // A build's steps are shown one after another.
                    for run in runs.into_iter().take(if self.of_build { 1 } else { usize::MAX }) {
                        let Some(mut spans) = shown.entry(run.place()).or_insert(Some(Vec::new())).take() else { continue };
                        let show = &show;
                        reads.push(async move { (self.read(&run, !run.has_ended, &mut spans, show).await, run, spans) });
                    }
                }
                Some((result, run, spans)) = reads.next() => {
                    shown.insert(run.place(), Some(spans));
                    match result {
                        Ok(false) => return Ok(()),
                        Err(error) if is_forbidden(&error) => return Err(explain(error)),
                        Err(error) if !is_gone(&error) => warn_once(run.failure(error)),
                        // A run that was followed is read once more after its end, as the stream may have broken first.
                        _ if run.has_ended => {
                            finished.insert(run.id);
                            polls.reset_immediately();
                        }
                        _ => {}
                    }
                }
            }
        }
    }

    /// Gives `show` the lines that are not in `shown`, and adds them. The result is false if `show` has said so.
    async fn read(
        &self,
        run: &Run,
        follow: bool,
        shown: &mut Shown,
        mut show: impl FnMut(Line) -> bool,
    ) -> kube::Result<bool> {
        // The API server takes whole seconds, and kube would round up.
        let resumed = shown.iter().map(|span| span.end().as_second()).max().filter(|_| follow);
        let since = self.since.filter(|_| resumed.is_none()).map(|since| since + self.started.elapsed());
        let params = LogParams {
            container: Some(run.container.clone()),
            previous: run.is_previous,
            follow,
            timestamps: true,
            since_time: resumed.and_then(|second| Timestamp::from_second(second).ok()),
            since_seconds: since.map(|since| since.as_secs().max(1) as i64),
            ..LogParams::default()
        };
        let pods = Api::<Pod>::default_namespaced(self.function.client.clone());
        let mut log = pin!(pods.log_stream(&run.pod, &params).await?);
        let earlier = shown.clone();
        loop {
            let mut bytes = Vec::new();
            let length = log.read_until(b'\n', &mut bytes).await.map_err(kube::Error::ReadEvents)?;
            // A stream can break inside a line, which the next one repeats.
            if length == 0 || (follow && !bytes.ends_with(b"\n")) {
                return Ok(true);
            }
            let line = Line::parse(if self.of_build { &run.container } else { &run.pod }, &bytes);
            let Some(line) = line.filter(|line| !earlier.iter().any(|span| span.contains(&line.time))) else {
                continue;
            };
            match shown.get_mut(earlier.len()) {
                Some(span) => *span = line.time.min(*span.start())..=line.time.max(*span.end()),
                None => shown.push(line.time..=line.time),
            }
            if !show(line) {
                return Ok(false);
            }
        }
    }
}

/// Whether the pod has gone, or the kubelet has removed the container.
fn is_gone(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status) if [400, 404].contains(&status.code))
}

impl Line {
    /// A line without a time is the kubelet's own word that the container is gone.
    fn parse(source: &str, bytes: &[u8]) -> Option<Self> {
        let mut parts = bytes.strip_suffix(b"\n").unwrap_or(bytes).splitn(2, |byte| *byte == b' ');
        let time = str::from_utf8(parts.next()?).ok()?.parse().ok()?;
        Some(Self { time, source: source.into(), text: parts.next().unwrap_or_default().into() })
    }
}

impl Run {
    fn place(&self) -> (String, String) {
        (self.pod.clone(), self.container.clone())
    }

    fn failure(&self, error: kube::Error) -> anyhow::Error {
        explain(error).context(format!("cannot read the log of pod {}", self.pod))
    }
}

fn runs_of(pod: &Pod) -> impl Iterator<Item = Run> {
    statuses(pod).flat_map(|status| {
        let run = |id: &Option<String>, is_previous, has_ended| {
            Some(Run { id: id.clone()?, pod: pod.name_any(), container: status.name.clone(), is_previous, has_ended })
        };
        let previous = status.last_state.as_ref().and_then(|state| state.terminated.as_ref());
        let previous = previous.and_then(|ended| run(&ended.container_id, true, true));
        let state = status.state.as_ref().filter(|state| state.waiting.is_none());
        let current = state.and_then(|state| run(&status.container_id, false, state.terminated.is_some()));
        previous
            .filter(|previous| current.as_ref().is_none_or(|current| current.id != previous.id))
            .into_iter()
            .chain(current)
    })
}
