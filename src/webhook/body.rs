//! Reads a request's body within bounds of size, time and total memory.

use std::time::Duration;

use axum::{
    body::{Body, HttpBody},
    http::{HeaderMap, StatusCode, header::CONTENT_TYPE},
};
use http_body_util::BodyExt;
use tokio::sync::{Semaphore, SemaphorePermit};

/// An object reaches 3 MiB, and the review of an update holds two.
const MAX_REVIEW_BYTES: usize = 7 << 20;
/// Ordinary reviews are far smaller. The limit on connections bounds them, so large ones never delay them.
const SMALL_BYTES: usize = 64 << 10;
/// Half of the API server's patience, as registered.
const TIMEOUT: Duration = Duration::from_secs(5);

pub type Rejection = (StatusCode, &'static str);

const TOO_LARGE: Rejection = (StatusCode::PAYLOAD_TOO_LARGE, "a review may be at most 7 MiB\n");

/// The bytes that large bodies may take together.
pub struct Budget(Semaphore);

impl Default for Budget {
    fn default() -> Self {
        Self(Semaphore::new(4 * MAX_REVIEW_BYTES))
    }
}

impl Budget {
    /// The body, and its share of the budget, to be held for as long as the body is.
    pub async fn read(
        &self,
        headers: &HeaderMap,
        body: Body,
    ) -> Result<(Vec<u8>, Option<SemaphorePermit<'_>>), Rejection> {
        let media_type = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()?.split(';').next());
        if !media_type.is_some_and(|media_type| media_type.trim().eq_ignore_ascii_case("application/json")) {
            return Err((StatusCode::UNSUPPORTED_MEDIA_TYPE, "send an AdmissionReview as application/json\n"));
        }
        let declared = body.size_hint().exact();
        if declared.is_some_and(|length| length > MAX_REVIEW_BYTES as u64) {
            return Err(TOO_LARGE);
        }
        let read = async {
            let length = declared.map_or(MAX_REVIEW_BYTES, |length| length as usize);
            let share = if length > SMALL_BYTES { self.0.acquire_many(length as u32).await.ok() } else { None };
            Ok((collect(body, length).await?, share))
        };
        let timed_out =
            (StatusCode::REQUEST_TIMEOUT, "the body came too slowly, or too many large ones came at once\n");
        tokio::time::timeout(TIMEOUT, read).await.unwrap_or(Err(timed_out))
    }
}

async fn collect(mut body: Body, limit: usize) -> Result<Vec<u8>, Rejection> {
    let mut bytes = Vec::with_capacity(limit);
    while let Some(frame) = body.frame().await {
        let frame = frame.map_err(|_| (StatusCode::BAD_REQUEST, "the body was cut short\n"))?;
        let data = frame.data_ref().map_or(&[][..], |data| data);
        if bytes.len() + data.len() > limit {
            return Err(TOO_LARGE);
        }
        bytes.extend_from_slice(data);
    }
    Ok(bytes)
}
