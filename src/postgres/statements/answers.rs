//! Matches the database's answers to the requests, which it answers in order.

use std::{collections::VecDeque, sync::Arc, time::Instant};

use super::{
    Event, Outcome, Sink,
    text::{Names, Prepared},
};
use crate::postgres::messages::{Error, error_field};

pub enum Request {
    Parse(Arc<Prepared>),
    /// With the portal's name.
    Bind(Vec<u8>, Arc<Prepared>),
    CloseStatement(Vec<u8>),
    ClosePortal(Vec<u8>),
    Describe,
    Execute(Run),
    /// A simple query or a function call, which ends at ReadyForQuery.
    Query(Run),
    Sync,
    /// CopyDone or CopyFail, which get no answer of their own.
    CopyEnd,
}

#[derive(Clone, Copy)]
pub struct Run {
    pub id: u64,
    pub started: Instant,
}

#[derive(Default)]
pub struct Answers {
    pub statements: Names,
    pub portals: Names,
    pending: VecDeque<Request>,
    requests: u64,
    /// The database skips every request until the next Sync.
    is_skipping: bool,
    /// The database ignores Syncs until the client's data ends.
    is_copying: bool,
    /// A COPY that fails early has not read the Syncs that it would ignore, so the database may or may not be skipping.
    has_ignored_sync: bool,
    /// Of the oldest pending statement.
    has_answer: bool,
    command: Option<String>,
    error: Option<String>,
    rows: u64,
    rows_since_command: u64,
    /// The last Execute, whose transaction can still fail at the Sync.
    uncommitted: Option<Run>,
}

impl Answers {
    pub fn pending(&self) -> usize {
        self.pending.len()
    }

    pub fn answered(&self) -> u64 {
        self.requests - self.pending.len() as u64
    }

    pub fn expect(&mut self, request: Request, now: Instant, log: &mut impl Sink) -> Result<(), Error> {
        match request {
            Request::Sync if self.is_copying => self.has_ignored_sync = true,
            Request::CopyEnd if std::mem::take(&mut self.is_copying) || self.pending.is_empty() => {}
            Request::Sync => {
                self.stop_skipping();
                self.statements.sync(self.requests + 1);
                self.portals.sync(self.requests + 1);
                self.push(request);
            }
            _ if self.is_skipping => {
                self.skip(request, now, log);
                self.check_skip_is_sure()?;
            }
            _ => self.push(request),
        }
        Ok(())
    }

    fn push(&mut self, request: Request) {
        self.requests += 1;
        self.pending.push_back(request);
    }

    fn stop_skipping(&mut self) {
        self.has_ignored_sync &= !std::mem::take(&mut self.is_skipping);
    }

    fn check_skip_is_sure(&self) -> Result<(), Error> {
        match self.has_ignored_sync {
            true => Err(Error::protocol("after a COPY that fails, the next request must be a Sync")),
            false => Ok(()),
        }
    }

    pub fn note_row(&mut self) {
        self.rows_since_command += 1;
    }

    /// `head` is the start of the message's body.
    pub fn note(&mut self, tag: u8, head: &[u8], now: Instant, log: &mut impl Sink) -> Result<(), Error> {
        self.has_answer |= matches!(tag, b'C' | b'I' | b'E' | b'V');
        match tag {
            b'C' => self.note_command(head),
            b'E' => self.error = Some(String::from_utf8_lossy(error_field(head, b'C')).chars().take(5).collect()),
            b'G' => self.start_copy(),
            b'Z' if head == b"I" => self.portals.clear(),
            _ => {}
        }
        self.is_copying &= tag != b'E';
        match (tag, self.pending.front()) {
            (b'E', Some(Request::Query(_))) => {}
            (b'E', Some(Request::Sync)) => {
                self.uncommitted.take().into_iter().for_each(|run| self.end(run, Outcome::Failed, now, log))
            }
            (b'E', _) => self.skip_to_sync(now, log)?,
            (b'1', Some(Request::Parse(_)))
            | (b'2', Some(Request::Bind(..)))
            | (b'3', Some(Request::CloseStatement(_) | Request::ClosePortal(_)))
            | (b'T' | b'n', Some(Request::Describe))
            | (b'C' | b'I' | b's', Some(Request::Execute(_)))
            | (b'Z', Some(Request::Sync)) => self.complete(now, log),
            (b'Z', Some(Request::Query(_))) if self.has_answer => self.complete(now, log),
            // It answers a Sync that a failed COPY did not read.
            (b'Z', None) => {
                self.stop_skipping();
                self.error = None;
            }
            _ => {}
        }
        while self.pending.pop_front_if(|request| matches!(request, Request::CopyEnd)).is_some() {}
        Ok(())
    }

    fn skip_to_sync(&mut self, now: Instant, log: &mut impl Sink) -> Result<(), Error> {
        let mut skipped = 0;
        while let Some(request) = self.pending.pop_front_if(|request| !matches!(request, Request::Sync)) {
            skipped += usize::from(!matches!(request, Request::CopyEnd));
            self.skip(request, now, log);
        }
        if skipped > 1 {
            self.check_skip_is_sure()?;
        }
        self.is_skipping = self.pending.is_empty();
        self.has_ignored_sync &= self.is_skipping;
        Ok(())
    }

    /// The connection has ended. Returns whether anything was unanswered.
    pub fn finish(&mut self, now: Instant, log: &mut impl Sink) -> bool {
        let was_busy = !self.pending.is_empty();
        for request in std::mem::take(&mut self.pending) {
            if let Request::Execute(run) | Request::Query(run) = request {
                self.end(run, Outcome::Interrupted, now, log);
            }
        }
        was_busy
    }

    fn note_command(&mut self, body: &[u8]) {
        let tag = String::from_utf8_lossy(body.strip_suffix(&[0]).unwrap_or(body));
        let count = tag.rsplit(' ').next().and_then(|count| count.parse().ok());
        self.rows = self.rows.saturating_add(count.unwrap_or(self.rows_since_command));
        self.rows_since_command = 0;
        self.command =
            Some(tag.trim_end_matches(|character: char| character == ' ' || character.is_ascii_digit()).into());
    }

    fn start_copy(&mut self) {
        while matches!(self.pending.get(1), Some(Request::Sync)) {
            self.pending.remove(1);
            self.has_ignored_sync = true;
        }
        self.is_copying = self.pending.len() == 1;
        if matches!(self.pending.get(1), Some(Request::CopyEnd)) {
            self.pending.remove(1);
        }
    }

    fn complete(&mut self, now: Instant, log: &mut impl Sink) {
        (self.has_answer, self.has_ignored_sync) = (false, false);
        match self.pending.pop_front() {
            Some(Request::Parse(prepared)) => self.statements.confirm(prepared.name.clone(), prepared),
            Some(Request::Bind(portal, prepared)) => self.portals.confirm(portal, prepared),
            Some(Request::CloseStatement(name)) => self.statements.close(&name),
            Some(Request::ClosePortal(name)) => self.portals.close(&name),
            Some(Request::Execute(run)) => {
                self.uncommitted = Some(run);
                self.end(run, Outcome::Succeeded, now, log);
            }
            Some(Request::Query(run)) => self.end(run, Outcome::Succeeded, now, log),
            Some(Request::Sync) => (self.uncommitted, self.error) = (None, None),
            _ => {}
        }
    }

    fn skip(&mut self, request: Request, now: Instant, log: &mut impl Sink) {
        if let Request::Execute(run) | Request::Query(run) = request {
            self.end(run, Outcome::Skipped, now, log);
        }
    }

    /// An error that has not been reported yet is this statement's.
    fn end(&mut self, Run { id, started }: Run, otherwise: Outcome, now: Instant, log: &mut impl Sink) {
        let rows = std::mem::take(&mut self.rows).saturating_add(std::mem::take(&mut self.rows_since_command));
        let error = self.error.take();
        self.has_answer = false;
        log(Event::Result {
            id,
            outcome: if error.is_some() { Outcome::Failed } else { otherwise },
            error,
            command: self.command.take(),
            rows,
            duration_ms: now.saturating_duration_since(started).as_micros() as f64 / 1000.0,
        });
    }
}
