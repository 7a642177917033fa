//! Progress and warnings, on standard error.

use std::{
    fs::File,
    io::{BufRead, BufReader, IsTerminal, Write, stderr},
};

pub use crate::model::text::plain;
use crate::{model::text, platform};

pub fn plain_json(value: &serde_json::Value) -> String {
    text::plain_json(&format!("{value:#}"))
}

/// In one write, or other output to the same terminal or file could land inside the line.
fn say(name: &str, colour: u8, text: &str) {
    let mut stream = anstream::stderr();
    let name = match stream.current_choice() {
        anstream::ColorChoice::Never => format!("{name}:"),
        _ => format!("\x1b[{colour}m{name}:\x1b[0m"),
    };
    let _ = stream.write_all(format!("{name} {}\n", plain(text)).as_bytes());
}

pub fn waiting(text: &str) {
    say("waiting", 36, text);
}

pub fn function(text: &str) {
    say("function", 32, text);
}

pub fn session(text: &str) {
    say("session", 32, text);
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

/// Aligns the cells in columns.
pub fn table(rows: &[Vec<String>]) -> String {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths = Vec::from_iter((0..rows.first().map_or(0, Vec::len)).map(width));
    let line = |row: &Vec<String>| {
        let line: String = row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}   ")).collect();
        format!("{}\n", line.trim_end())
    };
    rows.iter().map(line).collect()
}
