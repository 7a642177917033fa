//! Tests of Tollgate as a pod in a real cluster, with real Envoy. Run them with `e2e/run`.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod admission;
mod builds;
mod children;
mod client;
mod cloud;
mod deploy;
mod dns;
mod exclusive;
mod fields;
mod functions;
mod gitops;
mod images;
mod monitoring;
mod neighbours;
mod options;
mod packaging;
mod policy;
mod ports;
mod reach;
mod rollout;
mod schedules;
mod sessions;
mod sign_in;
mod support;
mod tenants;
mod traffic;
mod upgrade;
mod verdicts;
mod windows;
