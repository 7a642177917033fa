//! What to say about an object, worked out from what was observed.

pub mod build;
pub mod conditions;
pub mod exposure;
pub mod function;
pub mod gitops;
pub mod job;
pub mod pod;
pub mod reason;
pub mod rollout;
pub mod scaling;
pub mod schedule;
pub mod workload;
