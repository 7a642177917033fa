//! Finds the messages in a stream, and keeps none of them.

/// PostgreSQL's own limit.
const MAX_BODY_BYTES: usize = 1 << 30;
const HEADER_BYTES: usize = 5;

#[derive(Clone, Copy, Default)]
pub struct Frames {
    header: [u8; HEADER_BYTES],
    filled: usize,
    /// Of the body.
    left: usize,
}

/// Some of a message's body.
pub struct Part<'a> {
    pub tag: u8,
    pub bytes: &'a [u8],
    pub is_first: bool,
    pub is_last: bool,
}

impl Frames {
    /// Takes the next part from `input`. The error is the length that a message claims.
    pub fn next<'a>(&mut self, input: &mut &'a [u8]) -> Result<Option<Part<'a>>, u32> {
        let mut take = |count: usize| input.split_off(..count.min(input.len())).unwrap_or_default();
        let is_first = self.filled < HEADER_BYTES;
        if is_first {
            let taken = take(HEADER_BYTES - self.filled);
            self.header[self.filled..][..taken.len()].copy_from_slice(taken);
            self.filled += taken.len();
            if self.filled < HEADER_BYTES {
                return Ok(None);
            }
            let [_, length @ ..] = self.header;
            let length = u32::from_be_bytes(length);
            self.left = (length as usize).checked_sub(4).filter(|left| *left <= MAX_BODY_BYTES).ok_or(length)?;
        }
        let bytes = take(self.left);
        self.left -= bytes.len();
        let is_last = self.left == 0;
        if is_last {
            self.filled = 0;
        }
        Ok((is_first || !bytes.is_empty()).then_some(Part { tag: self.header[0], bytes, is_first, is_last }))
    }

    pub fn is_within_message(&self) -> bool {
        self.filled > 0
    }
}
