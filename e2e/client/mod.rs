//! The commands that a developer runs on a laptop.

mod connect;
mod credentials;
mod doctor;
mod failures;
mod kubeconfigs;
mod links;
mod local_ports;
mod oidc;
mod replies;
mod signals;

/// Below the ports that the kernel and `connect` choose, so that no other test has them on loopback.
const UNUSED_PORTS: [u16; 4] = [15401, 15402, 15403, 15404];
