//! Sessions. What needs Tollgate stopped or reconfigured is in `exclusive/sessions.rs`.

mod admission;
mod approval;
mod connect;
mod ending;
mod listener;
mod missing_pods;
mod record;
