//! Finds and reads the files that `tollgate check` is given.

use std::{
    fs,
    io::{self, Read},
    path::{Path, PathBuf},
    rc::Rc,
};

use serde_json::Value;

use super::{Finding, Severity};
use crate::{
    api::Object,
    model::{
        decode::{decode, drop_nulls},
        fault::{Faults, quote},
        yaml::{self, Document},
    },
};

/// One object, and where it was written.
pub struct Manifest {
    pub value: Value,
    pub namespace: String,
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

pub fn read(paths: &[PathBuf], namespace: &str, findings: &mut Vec<Finding>) -> Vec<Manifest> {
    let mut reader = Reader { namespace, findings, manifests: Vec::new() };
    paths.iter().for_each(|path| reader.path(path));
    reader.manifests
}

struct Reader<'a> {
    namespace: &'a str,
    findings: &'a mut Vec<Finding>,
    manifests: Vec<Manifest>,
}

impl Reader<'_> {
    fn path(&mut self, path: &Path) {
        let file: Rc<str> = if path == "-" { "<stdin>".into() } else { path.display().to_string().into() };
        let result = if path == "-" {
            self.stream(&file, io::stdin())
        } else if path.is_dir() {
            self.directory(path)
        } else {
            fs::File::open(path).and_then(|opened| self.stream(&file, opened))
        };
        if let Err(error) = result {
            self.unreadable(&file, 1, format!("cannot be read: {error}"));
        }
    }

    /// Hidden entries are passed over, and links to directories, which could loop.
    fn directory(&mut self, path: &Path) -> io::Result<()> {
        let mut entries = fs::read_dir(path)?.collect::<io::Result<Vec<_>>>()?;
        entries.sort_by_key(fs::DirEntry::file_name);
        for entry in entries.iter().filter(|entry| !entry.file_name().to_string_lossy().starts_with('.')) {
            let path = entry.path();
            let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
            if entry.file_type()?.is_dir()
                || (["yaml", "yml", "json"].iter().any(|known| extension == *known) && path.is_file())
            {
                self.path(&path);
            }
        }
        Ok(())
    }

    fn stream(&mut self, file: &Rc<str>, stream: impl Read) -> io::Result<()> {
        let mut bytes = Vec::new();
        stream.take(yaml::MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
        match yaml::read(&bytes) {
            Err(error) => self.unreadable(file, error.line, error.message),
            Ok(documents) => {
                for mut document in documents {
                    let value = document.value.take();
                    self.value(file, &Rc::new(document), String::new(), value);
                }
            }
        }
        Ok(())
    }

    fn value(&mut self, file: &Rc<str>, document: &Rc<Document>, prefix: String, mut value: Value) {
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
                    self.value(file, document, format!("{path}[{index}]."), item);
                }
            }
            mut value => {
                drop_nulls(&mut value);
                let namespace = value["metadata"]["namespace"]
                    .as_str()
                    .filter(|name| !name.is_empty())
                    .unwrap_or(self.namespace)
                    .into();
                self.manifests.push(Manifest {
                    value,
                    namespace,
                    file: file.clone(),
                    document: document.clone(),
                    prefix,
                });
            }
        }
    }

    fn unreadable(&mut self, file: &str, line: u64, message: String) {
        let object = String::new();
        let field = String::new();
        self.findings.push(Finding { file: file.into(), line, severity: Severity::Unreadable, object, field, message });
    }
}
