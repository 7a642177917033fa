//! The limit on open files. Each watch takes one, so listing many namespaces passes a soft limit of 1,024.

use parking_lot::Mutex;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Kept between the soft and the hard limit, for the connections of probes.
const RESERVE: u64 = 32;

/// Raises the soft limit to the hard one, less the reserve.
pub fn raise_limit() -> std::io::Result<()> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    Ok(setrlimit(Resource::Nofile, Rlimit { current: maximum.map(|limit| limit.saturating_sub(RESERVE)), maximum })?)
}

pub fn is_exhausted(error: &std::io::Error) -> bool {
    rustix::io::Errno::from_io_error(error) == Some(rustix::io::Errno::MFILE)
}

/// Lets `open`, which must not block, use the reserve.
///
/// Spare descriptors would not do: once closed, any task could take their place. A number above
/// the soft limit goes back to the reserve when it is closed.
pub fn with_reserve<T>(open: impl FnOnce() -> T) -> T {
    static IN_USE: Mutex<()> = Mutex::new(());
    let _guard = IN_USE.lock();
    let usual = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: usual.maximum, ..usual });
    let opened = open();
    let _ = setrlimit(Resource::Nofile, usual);
    opened
}
