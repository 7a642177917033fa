//! Reads both directions of a connection, and says what to log. It does no I/O.

mod answers;
mod frames;
mod mask;
mod text;

use std::{borrow::Cow, sync::Arc, time::Instant};

use serde::Serialize;

use self::{
    answers::{Answers, Request, Run},
    frames::{Frames, Part},
    text::{MAX_NAMES, Prepared, Text},
};
use crate::postgres::messages::Error;

/// As much of a message as is looked at, apart from a statement's text.
const HEAD_BYTES: usize = 512;
const MAX_NAME_BYTES: usize = 255;
/// PostgreSQL tells names apart by this much.
const NAME_BYTES: usize = 63;
/// More answers than fit in the database's output buffer, so that some are always on their way.
const MAX_PENDING: usize = 4096;
/// A few bytes can execute a long statement, so this bounds what one call adds to the log.
const MAX_REQUESTS_AT_ONCE: usize = 64;

#[derive(Debug, Serialize)]
#[serde(tag = "event", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Event<'a> {
    Statement(Line<'a>),
    /// A statement that was parsed, and not executed with it.
    Prepared(Line<'a>),
    Result {
        id: u64,
        outcome: Outcome,
        /// The SQLSTATE. An error's text can hold values.
        #[serde(skip_serializing_if = "Option::is_none")]
        error: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        command: Option<String>,
        rows: u64,
        duration_ms: f64,
    },
}

#[derive(Debug, Serialize)]
pub struct Line<'a> {
    pub id: u64,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub name: Cow<'a, str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub piece: Option<u32>,
    pub statement: Cow<'a, str>,
}

impl<'a> Line<'a> {
    fn new(id: u64, name: &'a [u8], text: &'a [u8], piece: Option<u32>) -> Self {
        Self { id, name: String::from_utf8_lossy(name), piece, statement: String::from_utf8_lossy(text) }
    }
}

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Outcome {
    Succeeded,
    Failed,
    /// An earlier statement of its pipeline failed.
    Skipped,
    /// The connection ended first.
    Interrupted,
}

pub trait Sink: FnMut(Event<'_>) {}

impl<T: FnMut(Event<'_>)> Sink for T {}

pub struct Progress {
    /// How much of the input may go to the database, once the log is written.
    pub bytes: usize,
    pub has_logged: bool,
    /// Whether the rest must wait until the database has said more.
    pub awaits_answers: bool,
}

#[derive(Default)]
pub struct Tracker {
    from_client: Frames,
    request_head: Vec<u8>,
    text: Text,
    last_id: u64,
    /// The last Parse, while an Execute may still make a line of its own needless.
    unlogged: Option<Arc<Prepared>>,
    from_database: Frames,
    answer_head: Vec<u8>,
    answers: Answers,
    /// Whether the client has said goodbye.
    pub has_terminated: bool,
}

impl Tracker {
    /// Takes bytes from the client.
    pub fn sent(&mut self, input: &[u8], now: Instant, log: &mut impl Sink) -> Result<Progress, Error> {
        let (mut has_logged, mut awaits_answers, mut requests) = (false, false, 0);
        let log = &mut |event: Event<'_>| {
            has_logged = true;
            log(event);
        };
        let mut rest = input;
        while requests < MAX_REQUESTS_AT_ONCE {
            let before = (self.from_client, rest);
            let Some(part) = self.from_client.next(&mut rest).map_err(|length| bad_length("client", length))? else {
                break;
            };
            if part.is_first {
                self.request_head.clear();
            }
            if part.is_last && self.must_wait(&part) {
                (self.from_client, rest) = before;
                awaits_answers = true;
                break;
            }
            self.read(&part, log)?;
            if part.is_last && part.tag != b'd' {
                requests += 1;
                self.complete(part.tag, now, log)?;
            }
        }
        self.log_prepared(log);
        Ok(Progress { bytes: input.len() - rest.len(), has_logged, awaits_answers })
    }

    /// Takes bytes from the database. Returns whether they end within a message.
    pub fn received(&mut self, mut input: &[u8], now: Instant, log: &mut impl Sink) -> Result<bool, Error> {
        while let Some(part) = self.from_database.next(&mut input).map_err(|length| bad_length("database", length))? {
            if matches!(part.tag, b'D' | b'd') {
                part.is_first.then(|| self.answers.note_row());
                continue;
            }
            extend_head(&mut self.answer_head, part.bytes);
            if part.is_last {
                self.answers.note(part.tag, &self.answer_head, now, log)?;
                self.answer_head.clear();
            }
        }
        Ok(self.from_database.is_within_message())
    }

    /// The connection has ended. Returns whether the database may still be running something.
    pub fn finish(&mut self, now: Instant, log: &mut impl Sink) -> bool {
        self.answers.finish(now, log)
    }

    fn must_wait(&self, part: &Part<'_>) -> bool {
        let (names, position) = match part.tag {
            b'B' => (&self.answers.statements, 1),
            b'E' => (&self.answers.portals, 0),
            b'd' | b'H' | b'X' => return false,
            _ => return self.answers.pending() >= MAX_PENDING,
        };
        let mut head = self.request_head.clone();
        extend_head(&mut head, part.bytes);
        self.answers.pending() >= MAX_PENDING
            || name(&head, position).is_ok_and(|name| !names.is_known(name, self.answers.answered()))
    }

    fn read(&mut self, part: &Part<'_>, log: &mut impl Sink) -> Result<(), Error> {
        let id = self.last_id + 1;
        if part.is_first && matches!(part.tag, b'Q' | b'P' | b'F') {
            self.log_prepared(log);
        }
        match part.tag {
            b'Q' => self.text.push(part.bytes, id, &[], &mut |line| log(Event::Statement(line))),
            b'P' => {
                let mut text = part.bytes;
                if self.request_head.last() != Some(&0) {
                    let end = memchr::memchr(0, text).map_or(text.len(), |end| end + 1);
                    extend_head(&mut self.request_head, text.split_off(..end).unwrap_or_default());
                }
                if !text.is_empty() {
                    self.text.push(text, id, name(&self.request_head, 0)?, &mut |line| log(Event::Prepared(line)));
                }
            }
            b'B' | b'E' | b'C' | b'F' => extend_head(&mut self.request_head, part.bytes),
            b'D' | b'S' | b'H' | b'd' | b'c' | b'f' | b'X' => {}
            tag => return Err(Error::protocol(format!("the client sent a message of unknown type {tag:#04x}"))),
        }
        Ok(())
    }

    fn complete(&mut self, tag: u8, now: Instant, log: &mut impl Sink) -> Result<(), Error> {
        let head = std::mem::take(&mut self.request_head);
        let run = Run { id: self.last_id + 1, started: now };
        let request = match tag {
            b'Q' => {
                let (text, piece) = std::mem::take(&mut self.text).finish();
                log(Event::Statement(Line::new(run.id, &[], &text, piece)));
                Request::Query(run)
            }
            b'F' => {
                let oid = u32::from_be_bytes(head.first_chunk().copied().unwrap_or_default());
                log(Event::Statement(Line::new(
                    run.id,
                    &[],
                    format!("-- a call of the function with OID {oid}").as_bytes(),
                    None,
                )));
                Request::Query(run)
            }
            b'P' => self.parse(run.id, name(&head, 0)?, log),
            b'B' => {
                let (portal, statement) = (name(&head, 0)?, name(&head, 1)?);
                let prepared =
                    self.answers.statements.get(statement).unwrap_or_else(|| Prepared::new(0, statement, None));
                self.answers.portals.propose(portal, prepared.clone());
                Request::Bind(portal.into(), prepared)
            }
            b'E' => self.execute(run, name(&head, 0)?, log)?,
            b'C' => match head.split_first() {
                Some((b'S', rest)) => Request::CloseStatement(name(rest, 0)?.into()),
                _ => Request::ClosePortal(name(head.get(1..).unwrap_or_default(), 0)?.into()),
            },
            b'D' => Request::Describe,
            b'S' => Request::Sync,
            b'c' | b'f' => Request::CopyEnd,
            _ => {
                self.has_terminated |= tag == b'X';
                return Ok(());
            }
        };
        self.last_id += u64::from(matches!(tag, b'Q' | b'F' | b'P' | b'E'));
        self.answers.expect(request, now, log)
    }

    fn parse(&mut self, id: u64, name: &[u8], log: &mut impl Sink) -> Request {
        let (text, piece) = std::mem::take(&mut self.text).finish();
        let prepared = Prepared::new(id, name, piece.is_none().then_some(&text));
        match prepared.text {
            Some(_) => self.unlogged = Some(prepared.clone()),
            None => log(Event::Prepared(Line::new(id, name, &text, piece))),
        }
        self.answers.statements.propose(name, prepared.clone());
        Request::Parse(prepared)
    }

    fn execute(&mut self, run: Run, portal: &[u8], log: &mut impl Sink) -> Result<Request, Error> {
        let prepared = self.answers.portals.get(portal);
        // Unlike a statement's, a portal's name leads to nothing in the log.
        if prepared.is_none() && self.answers.portals.has_forgotten {
            return Err(Error::protocol(format!("more than {MAX_NAMES} portals are open; close some")));
        }
        let prepared = prepared.unwrap_or_else(|| Prepared::new(0, portal, None));
        self.unlogged.take_if(|unlogged| unlogged.id == prepared.id);
        self.log_prepared(log);
        let text = match (&prepared.text, prepared.id) {
            (Some(text), _) => Cow::from(text),
            (None, 0) => Cow::from(&b"-- what was prepared or declared earlier under this name"[..]),
            (None, id) => format!("-- what was prepared with id {id}").into_bytes().into(),
        };
        log(Event::Statement(Line::new(run.id, &prepared.name, &text, None)));
        Ok(Request::Execute(run))
    }

    /// SQL's `EXECUTE` can run a statement that the protocol has prepared.
    fn log_prepared(&mut self, log: &mut impl Sink) {
        if let Some(Prepared { id, name, text: Some(text) }) = self.unlogged.take().as_deref() {
            log(Event::Prepared(Line::new(*id, name, text, None)));
        }
    }
}

fn bad_length(sender: &str, length: u32) -> Error {
    Error::protocol(format!("the {sender} sent a message that claims an impossible length, {length}"))
}

fn extend_head(head: &mut Vec<u8>, bytes: &[u8]) {
    head.extend(&bytes[..bytes.len().min(HEAD_BYTES - head.len())]);
}

/// The string at this position among those that start a message.
fn name(head: &[u8], position: usize) -> Result<&[u8], Error> {
    let name = head.split_inclusive(|byte| *byte == 0).nth(position).and_then(|name| name.strip_suffix(&[0]));
    let name = name.filter(|name| name.len() <= MAX_NAME_BYTES).ok_or_else(|| {
        Error::protocol(format!(
            "the name of a statement or a portal is malformed, or longer than {MAX_NAME_BYTES} bytes"
        ))
    })?;
    Ok(&name[..name.len().min(NAME_BYTES)])
}

#[cfg(test)]
mod tests;
