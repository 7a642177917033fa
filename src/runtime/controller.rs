//! Runs a reconciler's named steps for each key of a queue.

use std::{sync::Arc, time::Duration};

use futures::future::BoxFuture;
use prometheus::{GaugeVec, HistogramVec, IntCounterVec};
use tokio::task::JoinSet;
use tracing::Instrument;

use super::{Key, metrics::Metrics, queue::Queue, write};
use crate::model::settings::runtime::Tuning;

/// Why a pass is skipped, stopped or repeated, for the debug log.
pub type Why = &'static str;

pub trait Reconciler: Send + Sync + Sized + 'static {
    /// The `controller` label of its metrics.
    const NAME: &'static str;
    const STEPS: &'static [Step<Self>];

    /// What the steps share during one pass over one object.
    type Pass: Send;

    /// An error means that there is nothing to do, as when the object is gone.
    fn read(&self, key: &Key) -> Result<Self::Pass, Why>;

    /// Runs after the steps, also when one has failed.
    fn report(
        &self,
        pass: Self::Pass,
        failure: Option<&Failure>,
    ) -> impl Future<Output = Result<Option<Requeue>, write::Error>> + Send;
}

pub enum Flow {
    Continue,
    /// Skip the remaining steps and go to the report.
    Stop(Why),
}

/// A request for another pass.
#[derive(Clone, Copy)]
pub struct Requeue {
    pub after: Duration,
    pub why: Why,
}

pub type Outcome = Result<Flow, write::Error>;

pub type Handler<R> = for<'a> fn(&'a R, &'a mut <R as Reconciler>::Pass) -> BoxFuture<'a, Outcome>;

/// The `step` label of its errors, and its handler.
pub type Step<R> = (&'static str, Handler<R>);

#[derive(Debug, thiserror::Error)]
#[error("step {step} failed: {error}")]
pub struct Failure {
    pub step: &'static str,
    pub error: write::Error,
}

#[derive(Clone)]
pub struct ControllerMetrics {
    reconciles: IntCounterVec,
    errors: IntCounterVec,
    duration: HistogramVec,
    depth: GaugeVec,
    wait: HistogramVec,
    retries: IntCounterVec,
}

impl ControllerMetrics {
    pub fn new(metrics: &Metrics) -> prometheus::Result<Self> {
        let name = &["controller"];
        Ok(Self {
            reconciles: metrics.counter("tollgate_reconciles_total", "Passes over an object.", name)?,
            errors: metrics.counter("tollgate_reconcile_errors_total", "Failed passes.", &["controller", "step"])?,
            duration: metrics.seconds("tollgate_reconcile_duration_seconds", "Time taken by a pass.", name)?,
            depth: metrics.gauge("tollgate_queue_depth", "Objects waiting for a pass.", name)?,
            wait: metrics.seconds("tollgate_queue_wait_seconds", "Time that an object waited for its pass.", name)?,
            retries: metrics.counter("tollgate_queue_retries_total", "Passes put off with backoff.", name)?,
        })
    }
}

pub struct Controller<R> {
    reconciler: R,
    pub queue: Arc<Queue>,
    workers: usize,
    metrics: ControllerMetrics,
}

impl<R: Reconciler> Controller<R> {
    pub fn new(reconciler: R, tuning: Tuning, metrics: &ControllerMetrics) -> Arc<Self> {
        // A series that exists from the start shows its first increase.
        metrics.retries.with_label_values(&[R::NAME]);
        for (step, _) in R::STEPS {
            metrics.errors.with_label_values(&[R::NAME, step]);
        }
        let workers = tuning.workers.get();
        let queue =
            Queue::new(tuning, metrics.depth.with_label_values(&[R::NAME]), metrics.wait.with_label_values(&[R::NAME]));
        Arc::new(Self { reconciler, queue: queue.into(), workers, metrics: metrics.clone() })
    }

    /// Works until it is dropped, which also cancels the passes in flight. It returns only if a pass panics.
    pub async fn run(self: Arc<Self>) {
        let mut passes = JoinSet::new();
        let mut next = Box::pin(self.queue.next());
        loop {
            tokio::select! {
                Some(ended) = passes.join_next() => if ended.is_err() { return },
                key = &mut next, if passes.len() < self.workers => {
                    // At this level, a warning names its object whatever the log level is.
                    let span = tracing::error_span!("reconcile", controller = R::NAME, object = %key);
                    passes.spawn(self.clone().work(key).instrument(span));
                    next.set(self.queue.next());
                }
            }
        }
    }

    async fn work(self: Arc<Self>, key: Key) {
        let timer = self.metrics.duration.with_label_values(&[R::NAME]).start_timer();
        let failures = self.pass(&key).await;
        timer.observe_duration();
        self.metrics.reconciles.with_label_values(&[R::NAME]).inc();
        if failures.is_empty() {
            return self.queue.succeeded(&key);
        }
        for Failure { step, error } in failures {
            if let write::Error::Retry(why) = error {
                tracing::debug!(step, %why, "pass put off");
            } else {
                tracing::warn!(controller = R::NAME, object = %key, step, error = ?error.to_string(), "pass failed");
                self.metrics.errors.with_label_values(&[R::NAME, step]).inc();
            }
        }
        self.metrics.retries.with_label_values(&[R::NAME]).inc();
        self.queue.failed(&key);
    }

    /// A step and the report can both fail.
    async fn pass(&self, key: &Key) -> Vec<Failure> {
        let mut pass = match self.reconciler.read(key) {
            Ok(pass) => pass,
            Err(why) => {
                tracing::debug!(why, "pass skipped");
                return Vec::new();
            }
        };
        let mut failures = Vec::from_iter(self.run_steps(&mut pass).await.err());
        // What the pass read is out of date, so it must not be reported.
        if failures.iter().any(|failure| matches!(failure.error, write::Error::Retry(_))) {
            return failures;
        }
        match self.reconciler.report(pass, failures.first()).await {
            Ok(Some(Requeue { after, why })) => {
                tracing::debug!(?after, why, "pass requeued");
                self.queue.add_after(key.clone(), after);
            }
            Ok(None) => {}
            Err(error) => failures.push(Failure { step: "report", error }),
        }
        failures
    }

    async fn run_steps(&self, pass: &mut R::Pass) -> Result<(), Failure> {
        for (step, handler) in R::STEPS {
            if let Flow::Stop(why) = handler(&self.reconciler, pass).await.map_err(|error| Failure { step, error })? {
                tracing::debug!(step, why, "pass stopped");
                break;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use tokio::sync::mpsc;

    use super::*;

    /// Reports each pass as the object's name, or its failure.
    struct Recorder(mpsc::UnboundedSender<String>);

    fn foreign() -> write::Error {
        write::Error::Foreign { kind: "Service".into(), name: "db".into() }
    }

    impl Reconciler for Recorder {
        const NAME: &str = "test";
        const STEPS: &[Step<Self>] = &[("first", |_, pass| {
            async move {
                match pass.as_str() {
                    "failing" | "failing-twice" => Err(foreign()),
                    "stopping" => Ok(Flow::Stop("a reason")),
                    "stale" => Err(write::Retry::CacheLags("pods".into()).into()),
                    "hanging" => std::future::pending().await,
                    "panicking" => panic!("a bug"),
                    _ => Ok(Flow::Continue),
                }
            }
            .boxed()
        })];
        type Pass = String;

        fn read(&self, key: &Key) -> Result<String, Why> {
            Ok(key.name.to_string())
        }

        async fn report(&self, pass: String, failure: Option<&Failure>) -> Result<Option<Requeue>, write::Error> {
            self.0.send(failure.map_or(pass.clone(), Failure::to_string)).unwrap();
            if pass == "failing-twice" { Err(foreign()) } else { Ok(None) }
        }
    }

    fn start() -> (Arc<Controller<Recorder>>, mpsc::UnboundedReceiver<String>, tokio::task::JoinHandle<()>) {
        let (sender, reports) = mpsc::unbounded_channel();
        let metrics = ControllerMetrics::new(&Metrics::default()).unwrap();
        let controller = Controller::new(Recorder(sender), Tuning::default(), &metrics);
        (controller.clone(), reports, tokio::spawn(controller.run()))
    }

    #[tokio::test(start_paused = true)]
    async fn a_failure_names_its_step_is_retried_and_holds_up_no_one() {
        let (controller, mut reports, _) = start();
        controller.queue.add_all(["hanging", "failing", "good"].map(|name| Key::new("a", name)));
        for expected in ["step first failed: Service db", "good", "step first failed: Service db"] {
            assert!(reports.recv().await.unwrap().starts_with(expected));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_failed_report_is_counted_beside_the_failed_step() {
        let (controller, mut reports, _) = start();
        controller.queue.add(Key::new("a", "failing-twice"));
        reports.recv().await;
        let errors = |step| controller.metrics.errors.with_label_values(&["test", step]).get();
        assert_eq!(["first", "report"].map(errors), [1, 1]);
    }

    #[tokio::test(start_paused = true)]
    async fn the_debug_log_says_why_a_pass_stopped_or_was_put_off() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let log = tracing_subscriber::fmt().with_env_filter("tollgate::runtime=debug").with_ansi(false);
        let _guard = tracing::subscriber::set_default(log.with_writer(file.reopen().unwrap()).finish());
        // With a single subscriber, tracing would cache that another test's thread has none.
        let _second = tracing::Dispatch::new(tracing_subscriber::registry());
        let (controller, mut reports, _) = start();
        controller.queue.add_all(["stale", "stopping"].map(|name| Key::new("a", name)));
        reports.recv().await;
        let log = std::fs::read_to_string(file).unwrap();
        for line in [
            r#"reconcile{controller="test" object=a/stale}: tollgate::runtime::controller: pass put off step="first" why=the cache of pods"#,
            r#"object=a/stopping}: tollgate::runtime::controller: pass stopped step="first" why="a reason""#,
        ] {
            assert!(log.contains(line), "{log}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_panic_ends_the_controller() {
        let (controller, _reports, running) = start();
        controller.queue.add(Key::new("a", "panicking"));
        tokio::time::timeout(Duration::from_secs(1), running).await.unwrap().unwrap();
    }
}
