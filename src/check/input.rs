//! Reads the files that `tollgate check` is given.

use std::{
    fs,
    io::{self, Read},
    path::{Path, PathBuf},
    rc::Rc,
};

use serde_json::Value;

use super::{
    Finding, Report, Severity, server,
    walk::{File, Walk},
};
use crate::{
    admission::empty_keys,
    api::{Kind, Object},
    model::{
        fault::{Faults, quote},
        input::{
            decode::{decode, drop_nulls},
            yaml::{self, Document},
        },
    },
};

/// One object, and where it was written.
pub struct Manifest {
    pub value: Value,
    /// What is wrong with the empty keys, which `value` no longer has.
    pub empty_keys: Faults,
    pub namespace: String,
    /// Whether that is only the default, which an overlay may replace.
    pub has_no_namespace: bool,
    pub group: usize,
    file: Rc<str>,
    document: Rc<Document>,
    /// The object's place in a List, such as `items[2].`.
    prefix: String,
}

impl Manifest {
    /// What is readable of the object. `server::faults` reports the rest.
    pub fn object(&self) -> Object {
        let metadata = decode("metadata", &self.value["metadata"], &mut Faults::default());
        Object { metadata, spec: self.value["spec"].clone(), status: Value::Null }
    }

    /// For a field that still holds a placeholder, what to do about that and not about its value.
    pub fn error(&self, field: &str, message: &str) -> Finding {
        let pointer = format!("/{}", field.replace(['.', '['], "/").replace(']', ""));
        let advice = self.value.pointer(&pointer).and_then(Value::as_str).and_then(template_advice);
        self.finding(Severity::Error, field, advice.unwrap_or(message).into())
    }

    pub fn finding(&self, severity: Severity, field: &str, message: String) -> Finding {
        let text = |value: &Value| quote(value.as_str().unwrap_or("?")).trim_matches('"').to_string();
        let metadata = &self.value["metadata"];
        let name = text(metadata.get("name").unwrap_or(&metadata["generateName"]));
        Finding {
            file: self.file.to_string(),
            line: self.document.line(&format!("{}{field}", self.prefix)),
            severity,
            object: format!("{}/{name}", text(&self.value["kind"])),
            field: field.into(),
            message,
        }
    }
}

fn template_advice(text: &str) -> Option<&'static str> {
    if text.contains("{{") {
        return Some(
            "looks like a template; render it and pipe the result, as in `helm template CHART | tollgate check -`",
        );
    }
    text.contains("${").then_some(
        "has a ${…}, which must be substituted first; pipe the result, as in `envsubst <FILE | tollgate check -`",
    )
}

/// Reads every file, and gives the objects that can bear on a verdict. The others are only counted.
pub fn read(paths: &[PathBuf], namespace: &str, report: &mut Report) -> Vec<Manifest> {
    let walk = Walk::new(paths);
    let mut manifests = Vec::new();
    for (path, error) in &walk.failures {
        report.note_file(&path.display().to_string(), 1, Severity::Unreadable, format!("cannot be read: {error}"));
    }
    for file in &walk.files {
        let name: Rc<str> =
            if file.path == Path::new("-") { "<stdin>".into() } else { file.path.display().to_string().into() };
        let mut reader =
            Reader { file, name: name.clone(), is_ours: file.is_named, namespace, report, manifests: &mut manifests };
        let result = if file.path == Path::new("-") {
            reader.stream(io::stdin(), false)
        } else {
            fs::File::open(&file.path).and_then(|opened| reader.stream(opened, walk.is_patch(file)))
        };
        if let Err(error) = result {
            report.note_file(&name, 1, Severity::Unreadable, format!("cannot be read: {error}"));
        }
    }
    manifests
}

/// One byte more than a file may have.
pub fn bounded(stream: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    stream.take(yaml::MAX_BYTES as u64 + 1).read_to_end(&mut bytes).map(|_| bytes)
}

/// Whether the stream names one of our API groups, however long it is.
fn mentions_us(mut stream: impl Read) -> io::Result<bool> {
    const OVERLAP: usize = 64;
    let mut text = Vec::new();
    while let more @ [_, ..] = &bounded(&mut stream)?[..] {
        text.drain(..text.len().saturating_sub(OVERLAP));
        // Without its zeros, UTF-16 reads as ASCII.
        text.extend(more.iter().filter(|byte| **byte != 0));
        if Kind::ALL.iter().any(|kind| memchr::memmem::find(&text, kind.group().as_bytes()).is_some()) {
            return Ok(true);
        }
    }
    Ok(false)
}

struct Reader<'a> {
    file: &'a File,
    name: Rc<str>,
    /// Whether the file was named, or mentions one of our API groups. Such a file is never skipped silently.
    is_ours: bool,
    namespace: &'a str,
    report: &'a mut Report,
    manifests: &'a mut Vec<Manifest>,
}

impl Reader<'_> {
    fn stream(&mut self, mut stream: impl Read, is_patch: bool) -> io::Result<()> {
        let bytes = bounded(&mut stream)?;
        self.is_ours = self.is_ours || mentions_us(bytes.chain(stream))?;
        if is_patch {
            *self.report.skipped_files.get_or_insert(0) += 1;
            if self.is_ours {
                let message =
                    "is a kustomize patch, and is not checked; run `kubectl kustomize DIR | tollgate check -`";
                self.report.note_file(&self.name, 1, Severity::Warning, message.into());
            }
            return Ok(());
        }
        match yaml::read(&bytes) {
            Err(_) if !self.is_ours => *self.report.skipped_files.get_or_insert(0) += 1,
            Err(error) => {
                let advice = template_advice(&String::from_utf8_lossy(&bytes)).map(|advice| format!("; it {advice}"));
                self.report.note_file(
                    &self.name,
                    error.line,
                    Severity::Unreadable,
                    error.message + &advice.unwrap_or_default(),
                );
            }
            Ok(documents) => {
                for mut document in documents {
                    let value = document.value.take();
                    self.value(&Rc::new(document), String::new(), value);
                }
            }
        }
        Ok(())
    }

    fn matters(&self, value: &Value) -> bool {
        match server::kind(value) {
            Ok(Some(_)) => true,
            // Other programs' data can have a `kind` too.
            Err(_) => self.is_ours || value["apiVersion"].is_string(),
            Ok(None) => value["apiVersion"] == "v1" && (value["kind"] == "Namespace" || value["kind"] == "Service"),
        }
    }

    fn value(&mut self, document: &Rc<Document>, prefix: String, mut value: Value) {
        let is_list = value["kind"].as_str().is_some_and(|kind| kind.ends_with("List")) && value["items"].is_array();
        // The items of a list of one kind, as the API server gives it, need not repeat their type.
        let kind = value["kind"].as_str().and_then(|kind| kind.strip_suffix("List")).filter(|kind| !kind.is_empty());
        let inherited = kind.map(|kind| [("kind", kind.into()), ("apiVersion", value["apiVersion"].clone())]);
        let (path, value) = if is_list {
            (format!("{prefix}items"), value["items"].take())
        } else {
            (prefix.trim_end_matches('.').into(), value)
        };
        match value {
            Value::Array(items) => {
                for (index, mut item) in items.into_iter().enumerate() {
                    if let (Some(fields), Some(inherited)) = (item.as_object_mut(), inherited.clone()) {
                        for (field, value) in inherited {
                            fields.entry(field).or_insert(value);
                        }
                    }
                    self.value(document, format!("{path}[{index}]."), item);
                }
            }
            value if !self.matters(&value) => self.report.skipped += 1,
            mut value => {
                let mut empty_keys = Faults::default();
                if let Ok(Some(kind)) = server::kind(&value) {
                    empty_keys::check_spec(kind, &value["spec"], &mut empty_keys);
                }
                drop_nulls(&mut value);
                let group = &self.file.group;
                let given = group
                    .namespace
                    .as_deref()
                    .or(value["metadata"]["namespace"].as_str())
                    .filter(|name| !name.is_empty());
                self.manifests.push(Manifest {
                    namespace: given.unwrap_or(self.namespace).into(),
                    has_no_namespace: given.is_none(),
                    group: group.number,
                    value,
                    empty_keys,
                    file: self.name.clone(),
                    document: document.clone(),
                    prefix,
                });
            }
        }
    }
}
