//! Progress and warnings, on standard error.

use std::{
    fs::File,
    io::{BufRead, BufReader, IsTerminal, Write, stderr},
};

use crate::platform;

/// Text from the cluster must not be able to drive the terminal.
pub fn plain(text: &str) -> String {
    text.replace(is_active, " ")
}

/// The same for JSON, whose own escapes cover only ASCII.
pub fn plain_json(value: &serde_json::Value) -> String {
    let escape = |character: char| match character {
        '\x7f'.. if is_active(character) => format!("\\u{:04x}", u32::from(character)),
        _ => character.into(),
    };
    format!("{value:#}\n").chars().map(escape).collect()
}

/// Controls, line separators, and the marks that change the direction of text.
fn is_active(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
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

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn json_keeps_any_text_and_cannot_drive_a_terminal(text in "[a\"\\\\\x00-\x1f\x7f-\u{9f}\u{202e}\u{2066}é]{0,20}") {
            let printed = plain_json(&json!([text]));
            prop_assert!(printed.chars().all(|character| matches!(character, '\n' | ' '..='~' | 'é')), "{printed:?}");
            prop_assert_eq!(serde_json::from_str::<Value>(&printed).unwrap(), json!([text]));
        }
    }
}
