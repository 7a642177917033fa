//! Reads YAML and JSON as kubectl does, and remembers the line of every field.

use std::{borrow::Cow, collections::HashMap, fmt};

use serde::de::{Deserialize, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_saphyr::Spanned;

use crate::model::names::digest;

/// Room for thousands of objects in one file.
pub const MAX_BYTES: usize = 16 << 20;
/// CRDs, the deepest manifests in common use, stay under half of this.
const MAX_DEPTH: usize = 64;
/// What reading that depth takes in a debug build, with room to spare. It is what Linux gives a main thread.
pub const STACK_BYTES: usize = 8 << 20;
/// Longer than any field's path, a label's key included.
const MAX_PATH: usize = 400;
/// Keys and values. Each can take hundreds of bytes in memory, however short its text.
const MAX_NODES: usize = 2_000_000;
const MAX_ALIASES: usize = 10_000;
/// What the aliases of a file may expand to, in parser events.
const MAX_EXPANSION: usize = 250_000;

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("line {line}: {message}")]
pub struct Error {
    pub line: u64,
    pub message: String,
}

/// One document of a file.
pub struct Document {
    pub value: Value,
    /// By a digest of each field's path.
    lines: HashMap<u64, u64>,
}

impl Document {
    /// The line of `field`, such as `spec.ports[0].name`, or of its nearest parent that is written.
    pub fn line(&self, mut field: &str) -> u64 {
        loop {
            match self.lines.get(&digest(field)) {
                Some(line) => return *line,
                None if field.is_empty() => return 1,
                None => field = field.rsplit_once(['.', '[']).map_or("", |(parent, _)| parent),
            }
        }
    }
}

/// The documents in `bytes` that are not empty.
pub fn read(bytes: &[u8]) -> Result<Vec<Document>, Error> {
    if bytes.len() > MAX_BYTES {
        return Err(Error { line: 1, message: format!("is larger than {} MiB; split it", MAX_BYTES >> 20) });
    }
    let text = text(bytes)?;
    let text = text.trim_start_matches('\u{feff}');
    let mut documents = Vec::new();
    let (mut skipped, mut nodes) = (0, 0);
    for part in json_objects(text).unwrap_or_else(|| vec![text]) {
        // A message names lines too, so a part that fails is read again in its place.
        let in_place = |error| if skipped == 0 { Err(error) } else { read_yaml(&("\n".repeat(skipped) + part)) };
        for mut document in read_yaml(part).or_else(in_place)? {
            document.lines.values_mut().for_each(|line| *line += skipped as u64);
            nodes += document.lines.len();
            documents.push(document);
        }
        // The parser counts each part alone, and a key apart from its value.
        if nodes > MAX_NODES / 2 && part.len() < text.trim_end().len() {
            return Err(Error { line: skipped as u64 + 1, message: "is too large or too complex; split it".into() });
        }
        skipped += part.matches('\n').count();
    }
    Ok(documents)
}

/// Cuts JSON objects that follow one another, as `jq` prints them, which is not YAML. `None` for any other text.
fn json_objects(text: &str) -> Option<Vec<&str>> {
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let mut parts = Vec::new();
    loop {
        let start = stream.byte_offset();
        if stream.next().transpose().ok()?.is_none() {
            return Some(parts);
        }
        parts.push(Some(&text[start..stream.byte_offset()]).filter(|part| part.ends_with('}'))?);
    }
}

fn read_yaml(text: &str) -> Result<Vec<Document>, Error> {
    let options = serde_saphyr::options! {
        // A snippet would copy the file's text, secrets included, into logs.
        with_snippet: false,
        legacy_octal_numbers: true,
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_aliases: MAX_ALIASES,
            enforce_alias_anchor_ratio: false,
            max_documents: MAX_BYTES,
            max_nodes: MAX_NODES,
            max_events: MAX_BYTES,
        },
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: MAX_EXPANSION },
    };
    let nodes: Vec<Spanned<Node>> =
        serde_saphyr::from_multiple_with_options(text, options).map_err(|error| explain(&error, text))?;
    let documents = nodes.into_iter().map(|node| {
        let mut lines = HashMap::from([(digest(""), node.referenced.line())]);
        Document { value: node.value.into_value("", &mut lines), lines }
    });
    Ok(documents.filter(|document| !document.value.is_null()).collect())
}

fn explain(error: &serde_saphyr::Error, text: &str) -> Error {
    let line = error.location().map_or(1, |location| location.line());
    let message = crate::model::fault::clip(&error.render_with_formatter(&serde_saphyr::UserMessageFormatter), 200);
    let mut message = match message.contains("reference to unknown value") || message.contains("anchor or alias") {
        true => "a value that starts with * is read as an alias; put it in quotes, as in \"*.example.com\"".into(),
        false => message,
    };
    // Text from a web page has these. One after a key makes the next line fail.
    let mut nearby = (1..=line).zip(text.lines()).skip(line.saturating_sub(2) as usize);
    if let Some((line, _)) = nearby.find(|(_, text)| text.contains('\u{a0}')) {
        message += &format!("; line {line} has a non-breaking space (U+00A0), which may need to be a plain one");
    }
    Error { line, message }
}

pub fn text(bytes: &[u8]) -> Result<Cow<'_, str>, Error> {
    decode_text(bytes)
        .ok_or_else(|| Error { line: 1, message: "is neither UTF-8 nor UTF-16 text; save it as UTF-8".into() })
}

fn decode_text(bytes: &[u8]) -> Option<Cow<'_, str>> {
    let unit: fn([u8; 2]) -> u16 = match bytes {
        [0xff, 0xfe, ..] | [_, 0, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] | [0, _, ..] => u16::from_be_bytes,
        _ => return str::from_utf8(bytes).ok().map(Cow::Borrowed),
    };
    let (pairs, []) = bytes.as_chunks::<2>() else { return None };
    char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<String, _>>().ok().map(Cow::Owned)
}

enum Node {
    Scalar(Value),
    List(Box<[Spanned<Node>]>),
    Map(Box<[(Spanned<String>, Node)]>),
}

impl Node {
    fn into_value(self, path: &str, lines: &mut HashMap<u64, u64>) -> Value {
        let mut child = |path: String, line: u64, node: Self| {
            // Each path repeats its parent's, so a huge key over a long list would take very long.
            let path = if path.len() > MAX_PATH { "...".into() } else { path };
            let value = node.into_value(&path, lines);
            lines.insert(digest(path), line);
            value
        };
        match self {
            Self::Scalar(value) => value,
            Self::List(items) => {
                let items = items.into_iter().enumerate();
                items
                    .map(|(index, item)| child(format!("{path}[{index}]"), item.referenced.line(), item.value))
                    .collect()
            }
            Self::Map(entries) => {
                let entries = entries.into_iter().map(|(key, node)| {
                    let path = if path.is_empty() { key.value.clone() } else { format!("{path}.{}", key.value) };
                    (key.value, child(path, key.referenced.line(), node))
                });
                Value::Object(entries.collect())
            }
        }
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NodeVisitor)
    }
}

struct NodeVisitor;

impl<'de> Visitor<'de> for NodeVisitor {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a YAML value")
    }

    fn visit_unit<E>(self) -> Result<Node, E> {
        Ok(Node::Scalar(Value::Null))
    }

    fn visit_bool<E>(self, value: bool) -> Result<Node, E> {
        Ok(Node::Scalar(value.into()))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Node, E> {
        Ok(Node::Scalar(value.into()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Node, E> {
        Ok(Node::Scalar(value.into()))
    }

    /// kubectl sends `5432.0` as `5432`.
    fn visit_f64<E>(self, value: f64) -> Result<Node, E> {
        let whole = value as i64;
        Ok(Node::Scalar(if whole as f64 == value { whole.into() } else { value.into() }))
    }

    fn visit_str<E>(self, value: &str) -> Result<Node, E> {
        Ok(Node::Scalar(value.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).collect::<Result<_, _>>().map(Node::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| entries.next_entry().transpose()).collect::<Result<_, _>>().map(Node::Map)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    const SAMPLE: &str = "# é\n---\n---\nbase: &base {port: 5432}\nspec:\n  <<: *base\n  hosts:\n    - a # one\n    - b\n---\n{\"on\": yes}\n";

    fn values(bytes: &[u8]) -> Vec<Value> {
        read(bytes).unwrap().into_iter().map(|document| document.value).collect()
    }

    #[test]
    fn every_encoding_gives_the_same_documents() {
        let expected =
            [json!({"base": {"port": 5432}, "spec": {"port": 5432, "hosts": ["a", "b"]}}), json!({"on": true})];
        for text in [SAMPLE.into(), SAMPLE.replace('\n', "\r\n"), format!("\u{feff}{SAMPLE}")] {
            assert_eq!(values(text.as_bytes()), expected);
            for unit in [u16::to_le_bytes, u16::to_be_bytes] {
                assert_eq!(values(&text.encode_utf16().flat_map(unit).collect::<Vec<_>>()), expected);
            }
        }
    }

    #[test]
    fn a_field_has_its_own_line_or_its_parents() {
        let documents = read(SAMPLE.as_bytes()).unwrap();
        assert_eq!(
            ["spec.hosts[1]", "spec.hosts", "spec.absent.deep", "absent"].map(|field| documents[0].line(field)),
            [9, 7, 5, 4]
        );
    }

    #[test]
    fn json_objects_may_follow_one_another_and_keep_their_lines() {
        let documents = read(b"{\"a\": 1} {\"a\": 2}\r\n\n{\n\t\"a\": 3\n}\n").unwrap();
        let found: Vec<_> =
            documents.iter().map(|document| (document.value["a"].clone(), document.line("a"))).collect();
        assert_eq!(found, [(json!(1), 1), (json!(2), 1), (json!(3), 4)]);
        let error = read(b"{}\n{}\n{\"a\": 1, \"a\": 2}").err().unwrap();
        assert!(error.line == 3 && error.message.contains("line 3"), "{error}");
    }

    #[test]
    fn a_non_breaking_space_is_named_with_its_line() {
        for (text, line) in [("a:\u{a0}1\nb: 2\n", 1), ("a:\n  b: 1\n\u{a0} c: 2\n  d: 3\n", 3)] {
            let error = read(text.as_bytes()).err().unwrap();
            assert!(error.message.contains(&format!("line {line} has a non-breaking space")), "{error}");
        }
    }

    #[test]
    fn input_past_a_limit_is_refused() {
        let levels =
            (1..10).map(|level| format!("a{level}: &a{level} [{}]\n", vec![format!("*a{}", level - 1); 9].join(",")));
        for (text, reason) in [
            (" ".repeat(MAX_BYTES + 1), "larger than 16 MiB"),
            ("[".repeat(100) + &"]".repeat(100), "too large or too complex"),
            (format!("a0: &a0 x\n{}", levels.collect::<String>()), "too large or too complex"),
            (format!("a: &a x\nb: [{}]", "*a,".repeat(MAX_ALIASES + 1)), "too large or too complex"),
        ] {
            let reader = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(move || read(text.as_bytes()).err());
            let error = reader.unwrap().join().unwrap().unwrap();
            assert!(error.message.contains(reason), "{error}");
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn json_reads_as_itself(value in crate::testing::any_json()) {
            let value = json!({"value": value});
            let text = serde_json::to_string_pretty(&value).unwrap();
            prop_assert_eq!(values(format!("{text}\n{value}").as_bytes()), [value.clone(), value.clone()]);
            prop_assert_eq!(values(text.as_bytes()), [value]);
        }

        #[test]
        fn an_error_names_a_line_of_the_input(text in "[a:&*!|>'\"#\\[\\]{},? \t\n-]{0,30}") {
            if let Err(error) = read(text.as_bytes()) {
                prop_assert!(error.line <= text.lines().count() as u64 + 2);
            }
        }
    }
}
