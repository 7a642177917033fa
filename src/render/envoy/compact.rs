//! Writes a YAML list one item a line, with anchors for what the items repeat.
//!
//! As JSON, 1,000 Tunnels do not fit in a ConfigMap. Every value is still written by the JSON
//! encoder, so no user's text can become structure.

use std::fmt::Write;

use serde_json::Value;

/// A key of this length gets an anchor too.
const LONG_KEY_BYTES: usize = 24;
/// The same, after `READABLE_ITEMS`. Only a long list needs to give up being readable.
const SHORT_KEY_BYTES: usize = 8;
const READABLE_ITEMS: usize = 10;

pub struct List {
    shared_fields: &'static [&'static str],
    /// The long keys and shared values written so far. Each one's position names its anchor.
    anchors: Vec<Value>,
    items: usize,
}

impl List {
    pub fn new(shared_fields: &'static [&'static str]) -> Self {
        Self { shared_fields, anchors: Vec::new(), items: 0 }
    }

    /// The next line of the list. Null fields are left out.
    pub fn item(&mut self, value: &Value) -> String {
        let mut line = String::from("- ");
        self.write(value, &mut line);
        self.items += 1;
        line + "\n"
    }

    fn write(&mut self, value: &Value, out: &mut String) {
        match value {
            Value::Object(fields) => {
                out.push('{');
                for (index, (key, value)) in fields.iter().filter(|(_, value)| !value.is_null()).enumerate() {
                    out.push_str(if index > 0 { "," } else { "" });
                    self.write_key(key, out);
                    if self.shared_fields.contains(&key.as_str()) {
                        self.share(value, out)
                    } else {
                        self.write(value, out)
                    }
                }
                out.push('}');
            }
            Value::Array(items) => {
                out.push('[');
                for (index, item) in items.iter().enumerate() {
                    out.push_str(if index > 0 { "," } else { "" });
                    self.write(item, out);
                }
                out.push(']');
            }
            // JSON allows characters that YAML refuses, or takes for a line break.
            Value::String(text) if text.contains(needs_escape) => {
                for character in value.to_string().chars() {
                    let _ = if needs_escape(character) {
                        write!(out, "\\u{:04x}", u32::from(character))
                    } else {
                        out.write_char(character)
                    };
                }
            }
            scalar => drop(write!(out, "{scalar}")),
        }
    }

    fn write_key(&mut self, key: &str, out: &mut String) {
        let is_plain = key.starts_with(char::is_alphabetic)
            && key.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'_');
        if key.len() >= if self.items < READABLE_ITEMS { LONG_KEY_BYTES } else { SHORT_KEY_BYTES } {
            self.share(&key.into(), out);
            // A colon would be read as part of an alias.
            out.push(' ');
        } else if is_plain {
            out.push_str(key);
        } else {
            self.write(&key.into(), out);
        }
        out.push_str(": ");
    }

    fn share(&mut self, value: &Value, out: &mut String) {
        if let Some(anchor) = self.anchors.iter().position(|known| known == value) {
            let _ = write!(out, "*{}", anchor_name(anchor));
        } else {
            let _ = write!(out, "&{} ", anchor_name(self.anchors.len()));
            self.anchors.push(value.clone());
            self.write(value, out);
        }
    }
}

/// One character for those that every item repeats.
fn anchor_name(position: usize) -> String {
    const NAMES: &str = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
    NAMES.get(position..=position).map_or_else(|| position.to_string(), String::from)
}

fn needs_escape(character: char) -> bool {
    matches!(character, '\x7f'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::{model::input::decode::drop_nulls, testing};

    proptest! {
        #![proptest_config(testing::seeded())]

        #[test]
        fn a_yaml_reader_gets_back_what_was_written(values in prop::collection::vec(testing::any_json(), 1..8)) {
            let items: Vec<_> = values.iter().chain(&values).map(|value| serde_json::json!({"host": [value], "a_longer_key": value})).collect();
            let mut list = List::new(&["host", "port"]);
            let text: String = items.iter().map(|item| list.item(item)).collect();
            let mut expected = Value::from(items);
            drop_nulls(&mut expected);
            prop_assert_eq!(testing::value(&text), expected);
        }
    }
}
