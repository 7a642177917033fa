//! All that differs between Unix and Windows.

#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod current;

pub use current::*;
