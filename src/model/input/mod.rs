//! Reads what users write, within limits, before any kind's own rules apply.

pub mod decode;
pub mod empty_keys;
pub mod limits;
pub mod yaml;
