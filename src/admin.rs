//! Probes and metrics, on the plain HTTP port.

use std::{collections::HashMap, sync::Arc};

use axum::{
    Router,
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    response::IntoResponse,
    routing::get,
};
use prometheus::{Gauge, GaugeVec, TextEncoder};
use tokio_util::sync::CancellationToken;

use crate::{
    api::{Kind, session::SessionState},
    caches::{Caches, registry::Watched},
    model::proxy::MAX_TUNNELS,
    runtime::metrics::Metrics,
    tls::Served,
};

pub struct Admin {
    caches: Arc<Caches>,
    certificate: Arc<Served>,
    draining: CancellationToken,
    metrics: Metrics,
    objects: GaugeVec,
    sessions: GaugeVec,
    waived: GaugeVec,
    failing_watches: GaugeVec,
    unreadable: GaugeVec,
    notice_endpoints: GaugeVec,
    failed_schedules: GaugeVec,
    ports: Gauge,
    fullest: Gauge,
}

impl Admin {
    pub fn new(
        caches: Arc<Caches>,
        certificate: Arc<Served>,
        draining: CancellationToken,
        metrics: &Metrics,
    ) -> prometheus::Result<Self> {
        #[cfg(target_os = "linux")]
        metrics.registry.register(Box::new(prometheus::process_collector::ProcessCollector::for_self()))?;
        let version = metrics.gauge("tollgate_build_info", "Always 1.", &["version"])?;
        version.with_label_values(&[env!("CARGO_PKG_VERSION")]).set(1.0);
        Ok(Self {
            caches,
            certificate,
            draining,
            metrics: metrics.clone(),
            objects: metrics.gauge(
                "tollgate_objects",
                "Objects, by readiness. Of Sessions, only the active ones.",
                &["kind", "ready"],
            )?,
            sessions: metrics.gauge("tollgate_sessions", "Sessions on record, by state.", &["state"])?,
            waived: metrics.gauge(
                "tollgate_objects_waived",
                "Stored objects that only mode: warn lets run.",
                &["kind"],
            )?,
            failing_watches: metrics.gauge(
                "tollgate_watches_failing",
                "Watches whose last attempt failed. A CRD that is not installed does not count.",
                &["resource"],
            )?,
            unreadable: metrics.gauge(
                "tollgate_objects_unreadable",
                "Watched objects with a part that is too large or too deep to read.",
                &["resource"],
            )?,
            notice_endpoints: metrics.gauge(
                "tollgate_notice_endpoint_usable",
                "1 if the Secret has the URL and the key of this endpoint for notices.",
                &["notice_endpoint"],
            )?,
            failed_schedules: metrics.gauge(
                "tollgate_schedule_failed",
                "1 if the last run of this schedule of a Function failed, and otherwise 0.",
                &["function_namespace", "function", "schedule"],
            )?,
            ports: metrics.single_gauge("tollgate_transit_ports_in_use", "Granted transit ports, over all Proxies.")?,
            fullest: metrics
                .single_gauge("tollgate_fullest_proxy_ratio", "The fullest Proxy's share of its limit of Tunnels.")?,
        })
    }

    pub fn router(self) -> Router {
        Router::new()
            .route("/healthz", get(|| async { "ok\n" }))
            .route("/readyz", get(|State(admin): State<Arc<Self>>| async move { admin.readiness() }))
            .route("/metrics", get(|State(admin): State<Arc<Self>>| async move { admin.scrape() }))
            .with_state(self.into())
    }

    fn readiness(&self) -> (StatusCode, String) {
        let mut pending: Vec<_> =
            self.caches.registry.starting().map(|resource| format!("loading {resource}\n")).collect();
        if !self.caches.tunnels.is_installed() {
            pending.push("waiting for the Tunnel CRD\n".into());
        }
        if !self.certificate.is_loaded() {
            pending.push("waiting for a trusted certificate\n".into());
        }
        if self.draining.is_cancelled() {
            pending.push("shutting down\n".into());
        }
        if pending.is_empty() {
            (StatusCode::OK, "ok\n".into())
        } else {
            (StatusCode::SERVICE_UNAVAILABLE, pending.concat())
        }
    }

    fn scrape(&self) -> impl IntoResponse + use<> {
        let tunnels = self.caches.tunnels.all();
        for (kind, cache) in self.caches.registry.kinds().filter(|(kind, _)| *kind != Kind::Session) {
            self.objects.with_label_values(&[kind.name(), "true"]).set(cache.count(|object| object.ready) as f64);
            self.objects.with_label_values(&[kind.name(), "false"]).set(cache.count(|object| !object.ready) as f64);
            self.waived.with_label_values(&[kind.name()]).set(cache.count(|object| object.waived) as f64);
        }
        self.count_sessions();
        self.report_schedules();
        self.notice_endpoints.reset();
        for (name, is_usable) in self.caches.notice_endpoints() {
            self.notice_endpoints.with_label_values(&[name]).set(is_usable.into());
        }
        let mut ports = HashMap::<_, usize>::new();
        for tunnel in tunnels.iter().filter(|tunnel| tunnel.current_grant().is_some()) {
            *ports.entry(&tunnel.proxy).or_default() += 1;
        }
        self.ports.set(ports.values().sum::<usize>() as f64);
        self.fullest.set(ports.values().max().map_or(0.0, |most| *most as f64 / MAX_TUNNELS as f64));

        self.count_by_resource(&self.failing_watches, |cache| cache.failing_watches());
        self.count_by_resource(&self.unreadable, |cache| cache.unreadable_objects());

        let text = TextEncoder::new().encode_to_string(&self.metrics.registry.gather());
        text.map(|text| ([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text))
            .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
    }

    /// A Session that is pending or has ended is not ready, but that is no fault.
    fn count_sessions(&self) {
        let sessions = self.caches.sessions.all();
        let in_state = |state| sessions.iter().filter(move |session| session.state == Some(state));
        for state in SessionState::ALL {
            self.sessions.with_label_values(&[state.to_string()]).set(in_state(state).count() as f64);
        }
        for ready in [true, false] {
            let count = in_state(SessionState::Active).filter(|session| session.stored.ready == ready).count();
            self.objects.with_label_values(&[Kind::Session.name(), &ready.to_string()]).set(count as f64);
        }
    }

    fn report_schedules(&self) {
        self.failed_schedules.reset();
        for record in self.caches.functions.all() {
            let key = &record.stored.key;
            for schedule in &record.function.schedules {
                let gauge = self.failed_schedules.with_label_values(&[&*key.namespace, &*key.name, &schedule.name]);
                gauge.set(record.failed_schedules.contains(&schedule.name).into());
            }
        }
    }

    /// Two caches can watch one resource.
    fn count_by_resource(&self, gauge: &GaugeVec, count: fn(&dyn Watched) -> usize) {
        let mut totals = HashMap::<String, usize>::new();
        for cache in self.caches.registry.all() {
            *totals.entry(cache.name()).or_default() += count(cache);
        }
        totals.iter().for_each(|(resource, total)| gauge.with_label_values(&[resource]).set(*total as f64));
    }
}
