//! Tells the user what is happening, without repeating it for every connection.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

/// A line is shown again only after it has not come up for this long.
const QUIET: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Notice {
    Waiting(String),
    Warning(String),
}

pub struct Notices {
    show: Box<dyn Fn(Notice) + Send + Sync>,
    last_seen: Mutex<HashMap<Notice, Instant>>,
}

impl Notices {
    pub fn new(show: impl Fn(Notice) + Send + Sync + 'static) -> Self {
        Self { show: Box::new(show), last_seen: Mutex::default() }
    }

    pub fn waiting(&self, text: String) {
        self.offer(Notice::Waiting(text));
    }

    pub fn warn(&self, text: String) {
        self.offer(Notice::Warning(text));
    }

    fn offer(&self, notice: Notice) {
        let mut last_seen = self.last_seen.lock();
        last_seen.retain(|_, seen| seen.elapsed() < QUIET);
        if last_seen.insert(notice.clone(), Instant::now()).is_none() {
            (self.show)(notice);
        }
    }
}
