//! The record as CSV that is safe to open in a spreadsheet.

use serde_json::{Value, json};

use super::Summary;
use crate::model::text::plain;

const COLUMNS: [&str; 19] = [
    "namespace",
    "name",
    "user",
    "tunnel",
    "destination",
    "state",
    "requestedDuration",
    "duration",
    "reason",
    "requestedAt",
    "startedAt",
    "expiresAt",
    "endedAt",
    "closedAt",
    "approvedBy",
    "approvalNote",
    "endedBy",
    "endNote",
    "endReason",
];

pub fn table(sessions: &[Summary]) -> String {
    let row = |session: Value| COLUMNS.map(|column| cell(session[column].as_str().unwrap_or_default())).join(",");
    let rows = sessions.iter().map(|session| row(json!(session)));
    [COLUMNS.join(",")].into_iter().chain(rows).map(|line| line + "\r\n").collect()
}

/// An apostrophe keeps a cell from being read as a formula. Where the separator is a semicolon, a cell starts after
/// each one, even within these quotes.
pub(super) fn cell(text: &str) -> String {
    let part = |part: &str| {
        let is_formula = part
            .trim_start_matches(|first: char| first.is_whitespace() || first == '"')
            .starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
        format!("{}{}", if is_formula { "'" } else { "" }, part.replace('"', "\"\""))
    };
    format!("\"{}\"", Vec::from_iter(plain(text).split(';').map(part)).join(";"))
}
