//! Progress and warnings, on standard error.

use std::io::{IsTerminal, Write, stderr};

/// Text from the cluster must not be able to drive the terminal.
pub fn plain(text: &str) -> String {
    text.chars().map(|character| if character.is_control() { ' ' } else { character }).collect()
}

fn say(label: &str, colour: u8, text: &str) {
    let is_coloured = stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let label = if is_coloured { format!("\x1b[{colour}m{label}:\x1b[0m") } else { format!("{label}:") };
    let _ = writeln!(stderr(), "{label} {}", plain(text));
}

pub fn warn(text: &str) {
    say("warning", 33, text);
}

pub fn error(error: &anyhow::Error) {
    say("error", 31, &format!("{error:#}"));
}

/// Says what is being waited for, each time that changes.
#[derive(Default)]
pub struct Progress(String);

impl Progress {
    pub fn show(&mut self, text: &str) {
        if self.0 != text {
            say("waiting", 36, text);
            self.0 = text.into();
        }
    }
}
