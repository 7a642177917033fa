//! Admission for files, as `tollgate check` runs it.

mod context;
mod input;
mod server;
mod walk;

use std::{collections::HashSet, path::PathBuf};

use serde::Serialize;
use serde_json::{Value, json};

use self::input::Manifest;
use crate::{
    admission::{Request, offline::Offline, patch},
    api::{Kind, Object},
    model::settings::Settings,
};

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Warning,
    Error,
    Unreadable,
}

#[derive(Serialize)]
pub struct Finding {
    pub file: String,
    pub line: u64,
    pub severity: Severity,
    /// Such as `Tunnel/db`. Empty for a finding about a whole file.
    pub object: String,
    pub field: String,
    pub message: String,
}

#[derive(Default, Serialize)]
pub struct Report {
    pub checked: usize,
    pub refused: usize,
    pub skipped: usize,
    /// Those that were found in a directory and are patches, or not plain YAML or JSON.
    #[serde(rename = "skippedFiles", skip_serializing_if = "Option::is_none")]
    pub skipped_files: Option<usize>,
    pub findings: Vec<Finding>,
    #[serde(skip)]
    pub admitted: Vec<Value>,
}

/// `namespace` is for the objects that name none.
pub fn files(paths: &[PathBuf], namespace: &str, settings: &Settings) -> Report {
    let mut report = Report::default();
    let mut manifests = input::read(paths, namespace, &mut report);
    manifests.sort_by_key(|manifest| manifest.group);
    let shared = context::Shared::new(&manifests);
    for group in manifests.chunk_by(|a, b| a.group == b.group) {
        report.admit_all(group, settings, shared.neighbours(group, settings));
    }
    report
}

impl Report {
    fn note_file(&mut self, file: &str, line: u64, severity: Severity, message: String) {
        self.findings.push(Finding {
            file: file.into(),
            line,
            severity,
            object: String::new(),
            field: String::new(),
            message,
        });
    }

    fn admit_all(&mut self, manifests: &[Manifest], settings: &Settings, mut neighbours: Offline) {
        let mut seen = HashSet::new();
        for manifest in manifests {
            let before = self.findings.len();
            match server::kind(&manifest.value) {
                Ok(None) => {
                    self.skipped += 1;
                    continue;
                }
                Err(fault) => self.findings.push(manifest.finding(Severity::Error, &fault.field, fault.message)),
                Ok(Some(kind)) => {
                    let name = manifest.value["metadata"]["name"].as_str();
                    if name.is_some_and(|name| !seen.insert((kind, &manifest.namespace, name))) {
                        let message = "is declared more than once; the last one applied wins".into();
                        self.findings.push(manifest.finding(Severity::Warning, "metadata.name", message));
                    }
                    self.admit(kind, manifest, settings, &mut neighbours);
                }
            }
            self.findings[before..].sort_by_key(|finding| finding.line);
            self.checked += 1;
            self.refused +=
                usize::from(self.findings[before..].iter().any(|finding| finding.severity == Severity::Error));
        }
    }

    fn admit(&mut self, kind: Kind, manifest: &Manifest, settings: &Settings, neighbours: &mut Offline) {
        let (object, namespace): (Object, _) =
            (manifest.object(), if kind == Kind::NodePool { "" } else { &manifest.namespace });
        if let Some(name) = object.metadata.name() {
            neighbours.remove(kind, namespace, name);
        }
        let request = Request { kind, namespace, user: None, caller: None, old: None, settings, neighbours };
        let admitted = request.mutate(&object);
        let verdict = request.validate(&admitted);
        let mut faults = server::faults(kind, &manifest.value);
        manifest.empty_keys.iter().chain(verdict.faults.iter()).for_each(|fault| faults.push(fault.clone()));

        let errors = faults.iter().map(|fault| manifest.error(&fault.field, &fault.message));
        let warnings = verdict
            .warnings
            .into_iter()
            .map(|warning| manifest.finding(Severity::Warning, &warning.field, warning.message));
        self.findings.extend(errors.chain(warnings));
        if !faults.is_empty() {
            return;
        }
        let is_in_scope = request.is_in_scope(&admitted);
        match kind {
            Kind::Tunnel => neighbours.add_tunnel(namespace, &admitted, is_in_scope),
            Kind::Function if is_in_scope => {
                neighbours.add_function(namespace, &admitted, settings.functions.single_label_hosts)
            }
            Kind::Function | Kind::Proxy | Kind::NodePool | Kind::Session => {}
        }
        let mut value = manifest.value.clone();
        let operations = serde_json::from_value::<json_patch::Patch>(json!(patch::between(&object, &admitted)));
        if operations.is_ok_and(|operations| json_patch::patch(&mut value, &operations).is_ok()) {
            self.admitted.push(value);
        }
    }
}
