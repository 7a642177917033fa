//! The commands that a developer runs on a laptop.

mod connect;
mod credentials;
mod doctor;
mod failures;
mod kubeconfigs;
mod links;
mod servers;
