//! Cuts the API server's answer into objects as it arrives, so that a list is never held whole.

/// Where the objects are in an answer.
#[derive(Clone, Copy, PartialEq)]
pub enum Layout {
    /// One after another, as in a watch.
    Sequence,
    /// In the one array of a list, `items`.
    List,
}

pub struct Splitter {
    layout: Layout,
    depth: usize,
    in_items: bool,
    position: Position,
    /// The object that is arriving.
    object: Vec<u8>,
    /// What surrounds a list's objects.
    envelope: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq)]
enum Position {
    Structure,
    String,
    Escape,
}

impl Splitter {
    pub fn new(layout: Layout) -> Self {
        Self {
            layout,
            depth: 0,
            in_items: false,
            position: Position::Structure,
            object: Vec::new(),
            envelope: Vec::new(),
        }
    }

    /// The bytes of the object that is arriving.
    pub fn buffered(&self) -> usize {
        self.object.len()
    }

    /// The list with an empty `items`.
    pub fn into_envelope(self) -> Vec<u8> {
        self.envelope
    }

    /// Takes bytes from the start of `input` until an object is complete, or none are left.
    pub fn next(&mut self, input: &mut &[u8]) -> Option<Vec<u8>> {
        while !input.is_empty() {
            let run = match self.position {
                Position::Escape => Some(0),
                Position::String => memchr::memchr2(b'"', b'\\', input),
                Position::Structure => input.iter().position(|byte| matches!(byte, b'"' | b'{' | b'}' | b'[' | b']')),
            };
            let (plain, rest) = input.split_at(run.unwrap_or(input.len()));
            self.keep(plain);
            *input = rest.get(1..).unwrap_or_default();
            if rest.first().is_some_and(|byte| self.ends_object(*byte)) {
                return Some(std::mem::take(&mut self.object));
            }
        }
        None
    }

    /// Takes a byte that changes the position or the depth.
    fn ends_object(&mut self, byte: u8) -> bool {
        let was_in_object = self.is_in_object();
        match (self.position, byte) {
            (Position::Escape, _) | (Position::Structure, b'"') => self.position = Position::String,
            (Position::String, b'"') => self.position = Position::Structure,
            (Position::String, _) => self.position = Position::Escape,
            (Position::Structure, b'{' | b'[') => {
                self.in_items |= self.depth == 1 && byte == b'[';
                self.depth += 1;
            }
            (Position::Structure, _) => {
                self.depth = self.depth.saturating_sub(1);
                self.in_items &= self.depth > 1;
            }
        }
        if was_in_object || self.is_in_object() {
            self.object.push(byte)
        } else {
            self.envelope.push(byte)
        }
        was_in_object && !self.is_in_object()
    }

    fn is_in_object(&self) -> bool {
        match self.layout {
            Layout::Sequence => self.depth > 0,
            Layout::List => self.in_items && self.depth > 2,
        }
    }

    /// The commas and line ends between objects are dropped.
    fn keep(&mut self, bytes: &[u8]) {
        if self.is_in_object() {
            self.object.extend_from_slice(bytes);
        } else if self.layout == Layout::List && !self.in_items {
            self.envelope.extend_from_slice(bytes);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::{any_json, seeded};

    fn split(layout: Layout, text: &str, chunk_bytes: usize) -> (Vec<Value>, Vec<u8>) {
        let mut splitter = Splitter::new(layout);
        let mut objects = Vec::new();
        for mut chunk in text.as_bytes().chunks(chunk_bytes) {
            while let Some(object) = splitter.next(&mut chunk) {
                objects.push(serde_json::from_slice(&object).unwrap());
            }
        }
        (objects, splitter.into_envelope())
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn objects_come_out_whole_however_the_bytes_arrive(
            values in prop::collection::vec((any_json(), r#"[\\"\[\]{}a]{0,6}"#), 0..5),
            chunk_bytes in 1..200usize,
        ) {
            let objects: Vec<_> = values.iter().map(|(value, text)| json!({"items": [value], "text": text})).collect();
            let lines: String = objects.iter().map(|object| format!("{object}\n")).collect();
            prop_assert_eq!(split(Layout::Sequence, &lines, chunk_bytes), (objects.clone(), Vec::new()));

            let list = |items: &[Value]| json!({"a": {"continue": "[{\""}, "items": items, "metadata": {"b": {"c": 1}}});
            let (items, envelope) = split(Layout::List, &list(&objects).to_string(), chunk_bytes);
            prop_assert_eq!((items, serde_json::from_slice::<Value>(&envelope).unwrap()), (objects, list(&[])));
        }
    }
}
