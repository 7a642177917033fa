//! Makes metrics and registers them. Each module declares its own.

use prometheus::{GaugeVec, HistogramOpts, HistogramVec, IntCounterVec, Opts, Registry, Result, core::Collector};

#[derive(Clone, Default)]
pub struct Metrics(pub Registry);

impl Metrics {
    pub fn counter(&self, name: &str, help: &str, labels: &[&str]) -> Result<IntCounterVec> {
        self.register(IntCounterVec::new(Opts::new(name, help), labels)?)
    }

    pub fn gauge(&self, name: &str, help: &str, labels: &[&str]) -> Result<GaugeVec> {
        self.register(GaugeVec::new(Opts::new(name, help), labels)?)
    }

    pub fn single_gauge(&self, name: &str, help: &str) -> Result<prometheus::Gauge> {
        self.register(prometheus::Gauge::new(name, help)?)
    }

    /// A histogram of durations, from 0.1 ms to 26 s.
    pub fn seconds(&self, name: &str, help: &str, labels: &[&str]) -> Result<HistogramVec> {
        let buckets = prometheus::exponential_buckets(0.0001, 4.0, 10)?;
        self.register(HistogramVec::new(HistogramOpts::new(name, help).buckets(buckets), labels)?)
    }

    fn register<C: Collector + Clone + 'static>(&self, collector: C) -> Result<C> {
        self.0.register(Box::new(collector.clone())).map(|()| collector)
    }
}
