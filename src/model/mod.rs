//! Checked values. Converting an API object to one of these is the only validation there is:
//! the webhook, the reconciler and `tollgate check` all call it.

pub mod decoration;
pub mod destination;
pub mod domain;
pub mod fault;
pub mod function;
pub mod input;
pub mod names;
pub mod node_pool;
pub mod pod;
pub mod policy;
pub mod proxy;
pub mod selector;
pub mod session;
pub mod settings;
#[cfg_attr(not(unix), allow(dead_code))]
pub mod sign_in;
pub mod span;
pub mod text;
pub mod tunnel;
