//! Windows has no limit on open sockets to raise, and no signal to pass on.

use std::{ffi::OsString, io, process::ExitStatus};

use tokio::{process::Child, signal::windows};

pub const TERMINAL: &str = "CONIN$";
pub const BIND_IGNORES_WILDCARD: bool = true;

pub fn interrupts() -> io::Result<windows::CtrlC> {
    windows::ctrl_c()
}

pub fn terminations() -> io::Result<windows::CtrlClose> {
    windows::ctrl_close()
}

pub fn hangups() -> io::Result<Option<windows::CtrlLogoff>> {
    windows::ctrl_logoff().map(Some)
}

pub fn terminate(child: &mut Child) -> io::Result<()> {
    child.start_kill()
}

pub fn hang_up(child: &mut Child) -> io::Result<()> {
    terminate(child)
}

pub fn exit_code(status: ExitStatus) -> Option<i32> {
    status.code()
}

/// `Command` finds only `.exe` files, and cloud command lines are often `.cmd` files.
pub fn program(name: impl Into<OsString>) -> OsString {
    let name = name.into();
    which::which(&name).map_or(name, OsString::from)
}

pub fn raise_file_limit() -> io::Result<()> {
    Ok(())
}

pub fn set_aside_file_reserve() -> io::Result<()> {
    Ok(())
}

pub fn is_out_of_files(_: &io::Error) -> bool {
    false
}

pub fn check_outside_file_reserve(_: &tokio::net::TcpStream) -> io::Result<()> {
    Ok(())
}

pub fn with_file_reserve<T>(open: impl FnOnce() -> T) -> T {
    open()
}
