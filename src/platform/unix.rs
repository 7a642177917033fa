use std::{
    ffi::OsString,
    io,
    os::{fd::AsRawFd, unix::process::ExitStatusExt},
    process::{Command, ExitStatus},
};

use parking_lot::Mutex;
use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, kill_process, setrlimit};
use tokio::{
    process::Child,
    signal::unix::{self, SignalKind},
};

/// Kept between the soft and the hard limit on open files, for the connections of probes.
const FILE_RESERVE: u64 = 32;
/// macOS refuses a higher soft limit, although it calls the hard one unlimited.
const MAX_FILES: u64 = if cfg!(target_os = "macos") { 10_240 } else { 1 << 20 };

/// The terminal's input, wherever standard input comes from.
pub const TERMINAL: &str = "/dev/tty";
/// Whether binding a loopback address succeeds although another program listens on all addresses.
pub const BIND_IGNORES_WILDCARD: bool = !cfg!(target_os = "linux");

/// Ctrl-C.
pub fn interrupts() -> io::Result<unix::Signal> {
    unix::signal(SignalKind::interrupt())
}

/// Requests to stop.
pub fn terminations() -> io::Result<unix::Signal> {
    unix::signal(SignalKind::terminate())
}

/// The terminal has gone. `None` under nohup, where that must stay ignored.
pub fn hangups() -> io::Result<Option<unix::Signal>> {
    // Reading a signal's disposition takes unsafe code, but a child inherits it.
    let mut child = Command::new("/bin/sh");
    let is_ignored = child.args(["-c", "kill -HUP $$"]).env_clear().output().is_ok_and(|child| child.status.success());
    (!is_ignored).then(|| unix::signal(SignalKind::hangup())).transpose()
}

pub fn terminate(child: &mut Child) -> io::Result<()> {
    send(child, Signal::TERM)
}

/// A shell ignores the second signal, and a server takes the first as a request to reload.
pub fn hang_up(child: &mut Child) -> io::Result<()> {
    send(child, Signal::HUP).and_then(|()| terminate(child))
}

fn send(child: &Child, signal: Signal) -> io::Result<()> {
    let pid = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
    Ok(pid.map_or(Ok(()), |pid| kill_process(pid, signal))?)
}

/// As a shell reports it, also after a death by signal.
pub fn exit_code(status: ExitStatus) -> Option<i32> {
    status.code().or(status.signal().map(|signal| 128 + signal))
}

/// What to run for a program's name.
pub fn program(name: impl Into<OsString>) -> OsString {
    name.into()
}

/// Raises the soft limit on open files to the hard one.
pub fn raise_file_limit() -> io::Result<()> {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let raised = current.map(|current| maximum.unwrap_or(u64::MAX).min(MAX_FILES).max(current));
    Ok(setrlimit(Resource::Nofile, Rlimit { current: raised, maximum })?)
}

/// Keeps the soft limit below the hard one, for `with_file_reserve`.
pub fn set_aside_file_reserve() -> io::Result<()> {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let current = current.zip(maximum).map(|(soft, hard)| soft.min(hard.saturating_sub(FILE_RESERVE))).or(current);
    Ok(setrlimit(Resource::Nofile, Rlimit { current, maximum })?)
}

pub fn is_out_of_files(error: &io::Error) -> bool {
    rustix::io::Errno::from_io_error(error) == Some(rustix::io::Errno::MFILE)
}

/// Held while the soft limit is raised.
static LIMIT: Mutex<()> = Mutex::new(());

/// Fails for a socket that was given a number from the reserve, while another thread had raised the limit.
pub fn check_outside_file_reserve(socket: &tokio::net::TcpStream) -> io::Result<()> {
    let _guard = LIMIT.lock();
    let number = u64::from(socket.as_raw_fd().unsigned_abs());
    match getrlimit(Resource::Nofile).current {
        Some(limit) if number >= limit => Err(rustix::io::Errno::MFILE.into()),
        _ => Ok(()),
    }
}

/// Lets `open`, which must not block, use the reserve.
///
/// Spare descriptors would not do: once closed, any task could take their place. A number above
/// the soft limit goes back to the reserve when it is closed.
pub fn with_file_reserve<T>(open: impl FnOnce() -> T) -> T {
    let _guard = LIMIT.lock();
    let usual = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: usual.maximum, ..usual });
    let opened = open();
    let _ = setrlimit(Resource::Nofile, usual);
    opened
}
