//! Gives PostgreSQL's message reader any bytes from both sides, cut anywhere.
#![no_main]

#[allow(dead_code)]
#[path = "../src/postgres"]
mod postgres {
    pub mod messages;
    pub mod startup;
    pub mod statements;
}

use std::time::Instant;

use postgres::{
    startup::Request,
    statements::{Event, Tracker},
};

libfuzzer_sys::fuzz_target!(|chunks: Vec<(bool, &[u8])>| {
    let (mut tracker, now) = (Tracker::default(), Instant::now());
    let (mut statements, mut results) = (Vec::new(), Vec::new());
    let log = &mut |event: Event<'_>| match event {
        Event::Statement(line) if line.piece.is_none() => statements.push(line.id),
        Event::Result { id, .. } => results.push(id),
        _ => {}
    };
    for (is_from_client, bytes) in chunks {
        if let Ok(Request::Start(startup)) = Request::parse(bytes) {
            assert!(startup.settings.iter().all(|(name, value)| name != "role" && !value.contains('\0')));
        }
        let goes_on = match is_from_client {
            true => tracker.sent(bytes, now, log).is_ok_and(|progress| progress.bytes == bytes.len()),
            false => tracker.received(bytes, now, log).is_ok(),
        };
        if !goes_on {
            break;
        }
    }
    tracker.finish(now, log);
    assert!(statements.iter().all(|id| results.contains(id)), "a statement has no result");
});
