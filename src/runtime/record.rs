//! Writes the record of Sessions to the log.

use std::io::Write;

use crate::record::Entry;

/// Past `tracing`, so that neither the log's level nor its format can change the record.
pub fn log(entry: &Entry) {
    let _ = std::io::stdout().write_all(entry.line().as_bytes());
}
