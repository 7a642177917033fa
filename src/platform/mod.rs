//! All that differs between Linux, macOS and Windows.

pub mod client_socket;
#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod current;

pub use current::*;
