//! Hides the literal after `PASSWORD`, a byte at a time.
//!
//! Nothing else may be hidden. So where the database's settings decide how a statement is read, the rest is shown whole.

const HIDDEN: &[u8] = b"***";
const KEYWORD: &[u8] = b"password";
const MAX_DELIMITER_BYTES: usize = 64;

#[derive(Default)]
enum State {
    #[default]
    Code,
    Word,
    LineComment,
    /// With its depth.
    BlockComment(usize),
    /// With the quote that ends it.
    Quoted(u8),
    /// After a `$` that may start a dollar quote.
    Delimiter,
    /// With how much of the closing delimiter has come, which is held back.
    DollarQuoted(usize),
    InDoubt,
}

#[derive(Default)]
pub struct Mask {
    state: State,
    last: u8,
    /// The start of the current word, or the delimiter.
    word: Vec<u8>,
    follows_keyword: bool,
    /// For a dollar-quoted body, such as that of `DO`.
    body: Option<Box<Mask>>,
    is_body: bool,
}

impl Mask {
    pub fn push(&mut self, byte: u8, out: &mut Vec<u8>) {
        let last = std::mem::replace(&mut self.last, byte);
        let is_word = byte.is_ascii_alphanumeric() || byte == b'_';
        match self.state {
            State::Code => return self.code(last, byte, out),
            State::Word if is_word || byte == b'$' => {
                self.word.extend((self.word.len() <= KEYWORD.len()).then_some(byte))
            }
            State::Word => {
                let is_prefix = matches!(self.word[..], [b'e' | b'E' | b'u' | b'U']);
                self.follows_keyword = self.word.eq_ignore_ascii_case(KEYWORD) || (self.follows_keyword && is_prefix);
                return self.code(last, byte, out);
            }
            State::LineComment if matches!(byte, b'\n' | b'\r') => self.state = State::Code,
            State::BlockComment(depth) => match &[last, byte] {
                b"/*" => self.enter(State::BlockComment(depth + 1)),
                b"*/" => self.enter(if depth == 1 { State::Code } else { State::BlockComment(depth - 1) }),
                _ => {}
            },
            // standard_conforming_strings and the encoding decide whether this ends the string.
            State::Quoted(b'\'') if [last, byte] == *b"\\'" => self.state = State::InDoubt,
            State::Quoted(quote) if byte == quote => self.state = State::Code,
            State::Quoted(_) if self.follows_keyword => return,
            State::Delimiter if byte == b'$' => {
                self.word.push(byte);
                self.state = State::DollarQuoted(0);
                self.body = (!self.is_body).then(|| Self { is_body: true, ..Self::default() }.into());
                out.push(byte);
                return out.extend(if self.follows_keyword { HIDDEN } else { &[] });
            }
            State::Delimiter if last == b'$' && byte.is_ascii_digit() => self.state = State::Code,
            State::Delimiter if is_word && self.word.len() < MAX_DELIMITER_BYTES => self.word.push(byte),
            State::Delimiter => self.state = State::InDoubt,
            State::DollarQuoted(held) => return self.dollar_quoted(held, byte, out),
            State::LineComment | State::Quoted(_) | State::InDoubt => {}
        }
        out.push(byte);
    }

    /// Gives up what is held back.
    pub fn finish(&mut self, out: &mut Vec<u8>) {
        if let State::DollarQuoted(held) = self.state {
            self.body.iter_mut().for_each(|body| body.finish(out));
            out.extend(&self.word[..held]);
        }
    }

    /// The two bytes that led here are not part of another pair.
    fn enter(&mut self, state: State) {
        (self.state, self.last) = (state, 0);
    }

    fn code(&mut self, last: u8, byte: u8, out: &mut Vec<u8>) {
        out.push(byte);
        self.word.clear();
        self.word.push(byte);
        self.state = State::Code;
        match (last, byte) {
            (b'-', b'-') => self.state = State::LineComment,
            (b'/', b'*') => self.enter(State::BlockComment(1)),
            (_, b'\'') => {
                self.state = State::Quoted(byte);
                out.extend(if self.follows_keyword { HIDDEN } else { &[] });
            }
            (_, b'"') => (self.state, self.follows_keyword) = (State::Quoted(byte), false),
            (_, b'$') => self.state = State::Delimiter,
            (_, b'a'..=b'z' | b'A'..=b'Z' | b'_') => self.state = State::Word,
            // In some encodings, the next byte can look like punctuation.
            (_, 0x80..) => self.state = State::InDoubt,
            (_, b'-' | b'/' | b'&') => {}
            _ => self.follows_keyword &= byte.is_ascii_whitespace(),
        }
    }

    fn dollar_quoted(&mut self, held: usize, byte: u8, out: &mut Vec<u8>) {
        if self.word[held] == byte {
            self.state = State::DollarQuoted(held + 1);
            if held + 1 == self.word.len() {
                self.finish(out);
                self.enter(State::Code);
            }
            return;
        }
        self.state = State::DollarQuoted((byte == b'$').into());
        for &byte in self.word[..held].iter().chain((byte != b'$').then_some(&byte)).filter(|_| !self.follows_keyword) {
            match &mut self.body {
                Some(body) => body.push(byte, out),
                None => out.push(byte),
            }
        }
    }
}
