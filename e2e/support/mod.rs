mod command;
pub mod keda;
pub mod laptop;
pub mod net;
pub mod postgres;
pub mod relay;
mod sandbox;
pub mod servers;
pub mod sessions;
pub mod sign_in;
pub mod tollgate;

use std::{
    fmt::Debug,
    time::{Duration, Instant},
};

pub use command::*;
pub use sandbox::*;
pub use serde_json::{Value, json};

/// Polls until `probe` succeeds. The limit only ends a test that has failed.
#[track_caller]
pub fn eventually<T, E: Debug>(what: &str, probe: impl FnMut() -> Result<T, E>) -> T {
    within(120, what, probe)
}

/// For limits that the product promises.
#[track_caller]
pub fn within<T, E: Debug>(seconds: u64, what: &str, mut probe: impl FnMut() -> Result<T, E>) -> T {
    let start = Instant::now();
    loop {
        match probe() {
            Ok(value) => return value,
            Err(last) if start.elapsed().as_secs() >= seconds => {
                panic!("no {what} after {seconds} s; last saw {last:?}")
            }
            Err(_) => {
                std::thread::sleep((start.elapsed() / 10).clamp(Duration::from_millis(50), Duration::from_millis(700)))
            }
        }
    }
}

pub fn ensure<T>(value: T, holds: impl FnOnce(&T) -> bool) -> Result<T, T> {
    if holds(&value) { Ok(value) } else { Err(value) }
}

#[track_caller]
pub fn assert_contains(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text")).into()
}

pub fn items(list: &Value) -> Vec<Value> {
    list.as_array().cloned().unwrap_or_default()
}

pub fn condition(object: &Value, type_: &str) -> Value {
    items(&object["status"]["conditions"]).into_iter().find(|condition| condition["type"] == type_).unwrap_or_default()
}

/// Runs `action` on a thread, again and again while `work` runs, and returns its failures.
pub fn throughout<E: Send>(action: impl Fn() -> Result<(), E> + Sync, work: impl FnOnce()) -> Vec<E> {
    let (running, ended) = std::sync::mpsc::channel::<()>();
    std::thread::scope(|scope| {
        let action = &action;
        let thread = scope.spawn(move || {
            let mut results = vec![action()];
            while ended.recv_timeout(Duration::from_millis(100)) == Err(std::sync::mpsc::RecvTimeoutError::Timeout) {
                results.push(action());
            }
            results.push(action());
            results.into_iter().filter_map(Result::err).collect()
        });
        let running = running;
        work();
        drop(running);
        thread.join().unwrap()
    })
}
