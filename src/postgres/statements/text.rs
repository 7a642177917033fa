//! A statement's text, as it arrives and as it is kept for later.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use super::{Line, mask::Mask};

/// The most text in one line of the log.
pub const PIECE_BYTES: usize = 8 << 10;
/// The text of prepared statements, over all connections.
const MAX_KEPT_BYTES: usize = 32 << 20;
/// Statements or portals of one connection.
pub const MAX_NAMES: usize = 1000;

static KEPT_BYTES: AtomicUsize = AtomicUsize::new(0);

/// Text that is on its way to the log.
#[derive(Default)]
pub struct Text {
    mask: Mask,
    masked: Vec<u8>,
    pub pieces: u32,
    has_ended: bool,
}

impl Text {
    /// Takes bytes up to the NUL that ends the text, and gives `log` each piece that is full.
    pub fn push(&mut self, bytes: &[u8], id: u64, name: &[u8], log: &mut impl FnMut(Line<'_>)) {
        let end = if self.has_ended { Some(0) } else { memchr::memchr(0, bytes) };
        self.has_ended = end.is_some();
        for &byte in &bytes[..end.unwrap_or(bytes.len())] {
            self.mask.push(byte, &mut self.masked);
            if self.masked.len() > PIECE_BYTES {
                let starts_character = |index: &usize| self.masked[*index] & 0xc0 != 0x80;
                let cut = (PIECE_BYTES - 3..=PIECE_BYTES).rfind(starts_character).unwrap_or(PIECE_BYTES);
                self.pieces += 1;
                log(Line::new(id, name, &self.masked[..cut], Some(self.pieces)));
                self.masked.drain(..cut);
            }
        }
    }

    /// What has not been logged yet, and its number if it is the last of several pieces.
    pub fn finish(mut self) -> (Vec<u8>, Option<u32>) {
        self.mask.finish(&mut self.masked);
        (self.masked, (self.pieces > 0).then_some(self.pieces + 1))
    }
}

pub struct Prepared {
    /// The id of its `prepared` line.
    pub id: u64,
    pub name: Vec<u8>,
    /// `None` if only the log has it.
    pub text: Option<Vec<u8>>,
}

impl Prepared {
    pub fn new(id: u64, name: &[u8], text: Option<&[u8]>) -> Arc<Self> {
        let has_room = |text: &&[u8]| {
            let more = |kept: usize| Some(kept + text.len()).filter(|kept| *kept <= MAX_KEPT_BYTES);
            KEPT_BYTES.fetch_update(Relaxed, Relaxed, more).is_ok()
        };
        Self { id, name: name.into(), text: text.filter(has_room).map(Vec::from) }.into()
    }
}

impl Drop for Prepared {
    fn drop(&mut self) {
        KEPT_BYTES.fetch_sub(self.text.as_ref().map_or(0, Vec::len), Relaxed);
    }
}

/// What the names of statements, or of portals, stand for.
///
/// A Parse or a Bind can fail, and its name then keeps its old meaning. Until the next Sync that is no matter, as the
/// database skips whatever follows a failure. After it, only the database's answer tells.
#[derive(Default)]
pub struct Names {
    confirmed: HashMap<Vec<u8>, Arc<Prepared>>,
    since_sync: HashMap<Vec<u8>, Arc<Prepared>>,
    has_overflowed: bool,
    pub has_forgotten: bool,
    /// How many requests must be answered before `confirmed` is current.
    current_after: u64,
}

impl Names {
    pub fn propose(&mut self, name: &[u8], prepared: Arc<Prepared>) {
        if self.since_sync.len() >= MAX_NAMES {
            self.since_sync.clear();
            (self.has_overflowed, self.has_forgotten) = (true, true);
        }
        self.since_sync.insert(name.into(), prepared);
    }

    pub fn confirm(&mut self, name: Vec<u8>, prepared: Arc<Prepared>) {
        self.confirmed.insert(name, prepared);
        if self.confirmed.len() > MAX_NAMES {
            let oldest = self.confirmed.values().map(|prepared| prepared.id).min();
            self.confirmed.retain(|_, prepared| Some(prepared.id) != oldest);
            self.has_forgotten = true;
        }
    }

    pub fn close(&mut self, name: &[u8]) {
        self.confirmed.remove(name);
    }

    pub fn clear(&mut self) {
        self.confirmed.clear();
        self.has_forgotten = self.has_overflowed;
    }

    pub fn sync(&mut self, requests: u64) {
        if !self.since_sync.is_empty() {
            self.since_sync.clear();
            (self.current_after, self.has_overflowed) = (requests, false);
        }
    }

    pub fn is_known(&self, name: &[u8], answered: u64) -> bool {
        answered >= self.current_after || self.since_sync.contains_key(name)
    }

    pub fn get(&self, name: &[u8]) -> Option<Arc<Prepared>> {
        self.since_sync.get(name).or_else(|| self.confirmed.get(name).filter(|_| !self.has_overflowed)).cloned()
    }
}
