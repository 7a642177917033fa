//! The body of a notice in each format, and its signature.

use base64::{Engine, prelude::BASE64_STANDARD};
use ring::hmac;
use serde_json::{Value, json};

use super::Entry;
use crate::{
    api::session::SessionEvent,
    model::{settings::notices::Format, text::plain},
};

/// Standard Webhooks asks for keys of this many bytes or more.
const MIN_KEY_BYTES: usize = 24;

pub fn body(format: Format, event: SessionEvent, entry: &Entry) -> Value {
    let (title, lines) = message(event, entry);
    let text = format!("{title}\n```\n{}\n```", lines.join("\n"));
    match format {
        Format::Json => json!({"type": format!("session.{event}"), "timestamp": entry.time, "data": entry}),
        Format::Slack => json!({"text": text, "parse": "none", "unfurl_links": false, "unfurl_media": false}),
        Format::Mattermost => json!({"text": text}),
        Format::Teams => {
            // Unlike a TextBlock, a TextRun is not read as Markdown.
            let line = |text: &String| json!({"type": "RichTextBlock", "spacing": "None", "inlines": [{"type": "TextRun", "text": text, "fontType": "Monospace"}]});
            let head = json!({"type": "TextBlock", "text": title, "weight": "Bolder", "wrap": true});
            let card = json!({"type": "AdaptiveCard", "version": "1.2", "body": Vec::from_iter([head].into_iter().chain(lines.iter().map(line)))});
            json!({"type": "message", "attachments": [{"contentType": "application/vnd.microsoft.card.adaptive", "content": card}]})
        }
    }
}

/// A title with none of the users' text, and the lines under it.
fn message(event: SessionEvent, entry: &Entry) -> (&'static str, Vec<String>) {
    let Entry { namespace, session, .. } = entry;
    let title = match event {
        SessionEvent::Requested => "A Session waits for approval",
        SessionEvent::Approved => "A Session was approved",
        SessionEvent::Denied => "A Session was denied",
        SessionEvent::Started => "A Session has started",
        SessionEvent::Ended => "A Session has ended",
        SessionEvent::Closed => "The connections of a Session are closed",
    };
    let what = format!("{namespace}/{} ({})", entry.tunnel, entry.destination);
    let fields = [
        ("Who", Some(&entry.user)),
        ("What", Some(&what)),
        ("Why", Some(&entry.reason)),
        ("How long", Some(&entry.duration)),
        ("Session", Some(session)),
        ("At", Some(&entry.time)),
        ("Until", entry.expires_at.as_ref()),
        ("Cause", entry.end_reason.as_ref()),
        ("By", entry.actor.as_ref().filter(|actor| **actor != entry.user)),
        ("Note", entry.note.as_ref()),
    ];
    let line = |(name, text): (&str, Option<&String>)| {
        text.filter(|text| !text.is_empty()).map(|text| format!("{:10}{}", format!("{name}:"), inert(text)))
    };
    let mut lines = Vec::from_iter(fields.into_iter().filter_map(line));
    if event == SessionEvent::Requested {
        lines.push(format!("tollgate -n {namespace} session approve {session}"));
        lines.push(format!("tollgate -n {namespace} session deny {session} --reason TEXT"));
    }
    (title, lines)
}

/// Text that cannot leave its line or the code block, mention anyone, or make a link, even where the block is ignored.
fn inert(text: &str) -> String {
    let mut previous = ' ';
    let character = |character: char| {
        // An address keeps its @, which mentions nobody inside a word.
        let is_in_word = std::mem::replace(&mut previous, character).is_ascii_alphanumeric();
        match character {
            '<' => '‹',
            '>' => '›',
            '`' => '\'',
            '@' if !is_in_word => '＠',
            other => other,
        }
    };
    plain(text).chars().map(character).collect::<String>().replace("](", "] (").replace("://", "[:]//")
}

/// A key in the Standard Webhooks form.
pub struct SigningKey(hmac::Key);

impl SigningKey {
    pub fn parse(text: &str) -> Option<Self> {
        let bytes = BASE64_STANDARD.decode(text.strip_prefix("whsec_").unwrap_or(text)).ok()?;
        (bytes.len() >= MIN_KEY_BYTES).then(|| Self(hmac::Key::new(hmac::HMAC_SHA256, &bytes)))
    }

    /// The header `webhook-signature`.
    pub fn sign(&self, id: &str, timestamp: i64, body: &str) -> String {
        format!("v1,{}", BASE64_STANDARD.encode(hmac::sign(&self.0, format!("{id}.{timestamp}.{body}").as_bytes())))
    }
}
