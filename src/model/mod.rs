//! Checked values. Converting an API object to one of these is the only validation there is:
//! the webhook, the reconciler and `tollgate check` all call it.

pub mod address_filter;
pub mod clients;
pub mod decode;
pub mod decoration;
pub mod destination;
pub mod domain;
pub mod empty_keys;
pub mod fault;
pub mod function;
mod guard;
pub mod image;
pub mod limits;
pub mod load_balancer;
pub mod names;
mod native;
pub mod node_pool;
pub mod placement;
pub mod policy;
pub mod port_history;
pub mod proxy;
pub mod quantity;
pub mod resources;
pub mod rule;
pub mod selector;
pub mod session;
pub mod session_keys;
pub mod session_rules;
pub mod settings;
pub mod span;
pub mod transit_port;
pub mod tunnel;
pub mod yaml;
