//! Makes metrics and registers them. Each module declares its own.

use prometheus::{GaugeVec, HistogramOpts, HistogramVec, IntCounterVec, Opts, Registry, Result, core::Collector};

#[derive(Clone, Default)]
pub struct Metrics {
    pub registry: Registry,
    /// The registry forgets a metric that has no sample yet, and the reference needs them all.
    #[cfg(test)]
    catalogue: std::sync::Arc<parking_lot::Mutex<Catalogue>>,
}

/// The type, labels and help of each metric.
#[cfg(test)]
type Catalogue = std::collections::BTreeMap<String, (String, Vec<String>, String)>;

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
        #[cfg(test)]
        for (about, family) in collector.desc().into_iter().zip(collector.collect()) {
            let type_ = format!("{:?}", family.get_field_type()).to_lowercase();
            self.catalogue
                .lock()
                .insert(about.fq_name.clone(), (type_, about.variable_labels.clone(), about.help.clone()));
        }
        self.registry.register(Box::new(collector.clone())).map(|()| collector)
    }

    #[cfg(test)]
    pub fn catalogue(&self) -> Catalogue {
        self.catalogue.lock().clone()
    }
}
