//! Tests of Tollgate as a pod in a real cluster, with real Envoy. Run them with `e2e/run`.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod admission;
mod children;
mod connect;
mod exclusive;
mod functions;
mod options;
mod policy;
mod rollout;
mod support;
mod traffic;
mod verdicts;
