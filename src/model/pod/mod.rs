//! The parts of a pod that Proxies and Functions share.

pub mod image;
pub(super) mod native;
pub mod placement;
pub mod quantity;
pub mod resources;
