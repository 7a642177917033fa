//! Progress and warnings, on standard error.

use std::{
    fs::File,
    io::{BufRead, BufReader, IsTerminal, Write, stderr},
};

use crate::platform;

/// Text from the cluster must not be able to drive the terminal.
pub fn plain(text: &str) -> String {
    text.chars().map(|character| if character.is_control() { ' ' } else { character }).collect()
}

/// anstream drops the colour unless a terminal shows it.
fn say(name: &str, colour: u8, text: &str) {
    let _ = writeln!(anstream::stderr().lock(), "\x1b[{colour}m{name}:\x1b[0m {}", plain(text));
}

pub fn waiting(text: &str) {
    say("waiting", 36, text);
}

/// Asks a question whose default is no. `None` if there is no terminal to ask at.
pub fn confirm(question: &str) -> Option<bool> {
    // Standard input may be a file that is meant for the command.
    let terminal = File::open(platform::TERMINAL).ok().filter(|_| stderr().is_terminal())?;
    let _ = write!(stderr(), "{} [y/N] ", plain(question));
    let mut answer = String::new();
    let _ = BufReader::new(terminal).read_line(&mut answer);
    Some(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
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
            waiting(text);
            self.0 = text.into();
        }
    }
}
