//! Tollgate: an admission webhook and reconciler for tunnels to private databases.
//!
//! The crate is the `tollgate` binary; [`run`] is its only public item. Modules are listed
//! from the top of the stack down, and each imports only from those below it.

mod cli;

mod app;
mod check;
mod client;
#[cfg(unix)]
mod sidecar;

mod admin;
mod reconcile;
mod webhook;

mod caches;
mod config;

mod http;
mod tls;

mod runtime;

mod platform;
#[cfg_attr(not(unix), allow(dead_code))]
mod postgres;

// From here down: no I/O, no async, no clock, no environment.
mod plan;
mod record;

mod admission;
mod delivery;
mod render;
mod replicas;
mod status;

mod cloud;

mod model;

mod api;

#[cfg(test)]
mod testing;

pub use cli::run;
