//! Runs a reconciler's named steps over the keys of a queue.

use std::{sync::Arc, time::Duration};

use futures::future::BoxFuture;
use prometheus::{GaugeVec, HistogramVec, IntCounterVec};
use tokio::task::JoinSet;

use super::{Key, metrics::Metrics, queue::Queue, write};
use crate::model::settings::runtime::Tuning;

pub trait Reconciler: Send + Sync + Sized + 'static {
    /// What the steps share while they work on one object.
    type Pass: Send;

    /// `None` if there is nothing to do, as when the object is gone.
    fn read(&self, key: &Key) -> Option<Self::Pass>;

    /// Runs after the steps, whether or not one failed. It may ask for another pass after a delay.
    fn report(
        &self,
        pass: Self::Pass,
        failure: Option<&Failure>,
    ) -> impl Future<Output = Result<Option<Duration>, write::Error>> + Send;
}

pub enum Flow {
    Continue,
    /// Skip the remaining steps and go to the report.
    Stop,
}

pub type Outcome = Result<Flow, write::Error>;

pub type Handler<R> = for<'a> fn(&'a R, &'a mut <R as Reconciler>::Pass) -> BoxFuture<'a, Outcome>;

/// A handler, and the name that errors and metrics give it.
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

/// A controller's queue. It comes first, because reconcilers wake each other.
pub struct Inbox {
    name: &'static str,
    workers: usize,
    metrics: ControllerMetrics,
    pub queue: Arc<Queue>,
}

impl Inbox {
    pub fn new(name: &'static str, tuning: Tuning, metrics: &ControllerMetrics) -> Self {
        let depth = metrics.depth.with_label_values(&[name]);
        let wait = metrics.wait.with_label_values(&[name]);
        metrics.retries.with_label_values(&[name]);
        Self {
            name,
            workers: tuning.workers.get(),
            metrics: metrics.clone(),
            queue: Queue::new(tuning, depth, wait).into(),
        }
    }
}

pub struct Controller<R: Reconciler> {
    inbox: Inbox,
    reconciler: R,
    steps: &'static [Step<R>],
}

impl<R: Reconciler> Controller<R> {
    pub fn new(inbox: Inbox, reconciler: R, steps: &'static [Step<R>]) -> Arc<Self> {
        for (name, _) in steps {
            inbox.metrics.errors.with_label_values(&[inbox.name, name]);
        }
        Arc::new(Self { inbox, reconciler, steps })
    }

    /// Works until it is dropped, which also abandons the passes in flight. It returns only if one panics.
    pub async fn run(self: Arc<Self>) {
        let mut passes = JoinSet::new();
        let mut next = Box::pin(self.inbox.queue.next());
        loop {
            tokio::select! {
                Some(ended) = passes.join_next() => if ended.is_err() { return },
                key = &mut next, if passes.len() < self.inbox.workers => {
                    passes.spawn(self.clone().work(key));
                    next.set(self.inbox.queue.next());
                }
            }
        }
    }

    async fn work(self: Arc<Self>, key: Key) {
        let Inbox { name, metrics, queue, .. } = &self.inbox;
        let timer = metrics.duration.with_label_values(&[name]).start_timer();
        let result = self.pass(&key).await;
        timer.observe_duration();
        metrics.reconciles.with_label_values(&[name]).inc();
        let Err(failure) = result else { return queue.succeeded(&key) };
        if !matches!(failure.error, write::Error::Stale) {
            tracing::warn!(controller = name, object = %key, step = failure.step, error = ?failure.error.to_string(), "pass failed");
            metrics.errors.with_label_values(&[name, failure.step]).inc();
        }
        metrics.retries.with_label_values(&[name]).inc();
        queue.failed(&key);
    }

    async fn pass(&self, key: &Key) -> Result<(), Failure> {
        let Some(mut pass) = self.reconciler.read(key) else { return Ok(()) };
        let mut failure = None;
        for (step, handler) in self.steps {
            match handler(&self.reconciler, &mut pass).await {
                Ok(Flow::Continue) => continue,
                Ok(Flow::Stop) => {}
                // What was read is out of date, so it must not be reported.
                Err(error @ write::Error::Stale) => return Err(Failure { step, error }),
                Err(error) => failure = Some(Failure { step, error }),
            }
            break;
        }
        match self.reconciler.report(pass, failure.as_ref()).await {
            Ok(Some(delay)) => self.inbox.queue.add_after(key.clone(), delay),
            Ok(None) => {}
            Err(error) => drop(failure.get_or_insert(Failure { step: "report", error })),
        }
        failure.map_or(Ok(()), Err)
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use tokio::sync::mpsc;

    use super::*;

    /// Reports each pass as the object's name, the steps that it took and any failure.
    struct Recorder(mpsc::UnboundedSender<String>);

    impl Reconciler for Recorder {
        type Pass = String;

        fn read(&self, key: &Key) -> Option<String> {
            Some(key.name.to_string())
        }

        async fn report(&self, pass: String, failure: Option<&Failure>) -> Result<Option<Duration>, write::Error> {
            self.0.send(failure.map_or(pass, Failure::to_string)).unwrap();
            Ok(None)
        }
    }

    const FIRST: Step<Recorder> = ("first", |_, pass| {
        async move {
            match pass.as_str() {
                "failing" => Err(write::Error::Foreign { kind: "Service".into(), name: "db".into() }),
                "hanging" => std::future::pending().await,
                "panicking" => panic!("a bug"),
                _ => Ok(Flow::Continue),
            }
        }
        .boxed()
    });

    fn start() -> (Arc<Controller<Recorder>>, mpsc::UnboundedReceiver<String>, tokio::task::JoinHandle<()>) {
        let (sender, reports) = mpsc::unbounded_channel();
        let inbox = Inbox::new("test", Tuning::default(), &ControllerMetrics::new(&Metrics::default()).unwrap());
        let controller = Controller::new(inbox, Recorder(sender), &[FIRST]);
        (controller.clone(), reports, tokio::spawn(controller.run()))
    }

    #[tokio::test(start_paused = true)]
    async fn a_failure_names_its_step_is_retried_and_holds_up_no_one() {
        let (controller, mut reports, _) = start();
        controller.inbox.queue.add_all(["hanging", "failing", "good"].map(|name| Key::new("a", name)));
        for expected in ["step first failed: Service db", "good", "step first failed: Service db"] {
            assert!(reports.recv().await.unwrap().starts_with(expected));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_panic_ends_the_controller() {
        let (controller, _reports, running) = start();
        controller.inbox.queue.add(Key::new("a", "panicking"));
        tokio::time::timeout(Duration::from_secs(1), running).await.unwrap().unwrap();
    }
}
