//! The cluster's time, on a machine whose own clock may be wrong, be corrected, or stand still while it sleeps.

use std::time::{Duration, SystemTime};

use hyper::{Request, header::DATE};
use k8s_openapi::jiff::fmt::rfc2822::DateTimeParser;
use kube::{Client, client::Body};
use tokio::time::Instant;

/// The two local clocks drift apart by less than this, unless the machine sleeps or is set.
const TOLERANCE: Duration = Duration::from_secs(2);

pub struct Clock {
    /// The cluster's time when it was read, in seconds.
    read: i64,
    monotonic: Instant,
    wall: SystemTime,
}

impl Clock {
    pub fn starting_at(read: i64) -> Self {
        Self { read, monotonic: Instant::now(), wall: SystemTime::now() }
    }

    pub fn now(&self) -> i64 {
        self.read.saturating_add_unsigned(self.monotonic.elapsed().as_secs())
    }

    /// A sleep and a correction look the same from here, so the API server is asked after either.
    pub async fn correct(&mut self, client: &Client) {
        let is_steady = self.wall.elapsed().is_ok_and(|wall| wall.abs_diff(self.monotonic.elapsed()) < TOLERANCE);
        if !is_steady && let Some(time) = api_server_time(client).await {
            *self = Self::starting_at(time);
        }
    }
}

async fn api_server_time(client: &Client) -> Option<i64> {
    let answer = client.send(Request::get("/version").body(Body::empty()).ok()?).await.ok()?;
    Some(DateTimeParser::new().parse_timestamp(answer.headers().get(DATE)?.as_bytes()).ok()?.as_second())
}
