//! One kubeconfig file. Only the entries that are used are decoded, so that a broken one harms no other context.

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::model::input::yaml;

const PATHS: [&str; 4] = ["certificate-authority", "client-certificate", "client-key", "tokenFile"];

pub struct File {
    pub path: PathBuf,
    documents: Vec<Value>,
}

impl File {
    pub fn read(path: &Path) -> Result<Self> {
        let failure = format!("cannot read the kubeconfig {}", path.display());
        let bytes = fs::read(path).map_err(|error| {
            io::Error::new(error.kind(), format!("{failure}: {error}; check the path and its permissions"))
        })?;
        let documents = yaml::read(&bytes).map_err(|error| anyhow!("{failure}: {error}; correct the YAML"))?;
        Ok(Self { path: path.into(), documents: documents.into_iter().map(|document| document.value).collect() })
    }

    pub fn current_context(&self) -> Option<&str> {
        self.documents.iter().filter_map(|document| document["current-context"].as_str()).find(|name| !name.is_empty())
    }

    /// The name and the content of each `context`, `cluster` or `user`.
    pub fn entries<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = (&'a str, &'a Value)> {
        let lists = self.documents.iter().filter_map(move |document| document[format!("{kind}s")].as_array());
        lists.flatten().map(move |entry| (entry["name"].as_str().unwrap_or_default(), &entry[kind]))
    }

    pub fn decode<T: DeserializeOwned + Default>(&self, kind: &str, name: &str) -> Option<Result<T>> {
        let mut value = self.entries(kind).find(|(found, _)| *found == name)?.1.clone();
        self.normalize(&mut value);
        // The parser's own message could quote a secret.
        Some(serde_path_to_error::deserialize(value).map(Option::unwrap_or_default).map_err(|error| {
            anyhow!("{kind} {name} in {} has a wrong or incomplete {}; correct it", self.path.display(), error.path())
        }))
    }

    /// To kubectl an empty field is an absent one, base64 may be wrapped over lines, and paths start at the file.
    fn normalize(&self, value: &mut Value) {
        let Some(fields) = value.as_object_mut() else { return };
        fields.retain(|_, field| !field.is_null() && *field != "");
        for (name, field) in fields {
            match field {
                Value::String(text) if name.ends_with("-data") => text.retain(|character| !character.is_whitespace()),
                Value::String(path) if PATHS.contains(&name.as_str()) => *path = self.resolve(path),
                Value::String(path) if name == "command" && path.contains(std::path::is_separator) => {
                    *path = self.resolve(path);
                }
                other => self.normalize(other),
            }
        }
    }

    pub fn resolve(&self, path: &str) -> String {
        self.path.parent().unwrap_or(&self.path).join(path).to_string_lossy().into()
    }

    /// Sets keys in the `auth-provider` of a user. As kubectl does, it writes in place, which keeps links, mounts and
    /// permissions, and it drops comments.
    pub fn save_provider_config(mut self, user: &str, config: &Value) -> Result<()> {
        let users = self.documents.iter_mut().filter_map(|document| document.get_mut("users")?.as_array_mut());
        let entry = users.flatten().find(|entry| entry["name"] == user);
        let saved = entry.and_then(|entry| entry.pointer_mut("/user/auth-provider/config"));
        json_patch::merge(saved.with_context(|| format!("it no longer has the user {user}"))?, config);
        let text = serde_saphyr::to_string_multiple(&self.documents)?;
        // Not truncated first, so that a full disk cannot empty it.
        let mut file = fs::File::options().write(true).open(&self.path)?;
        file.write_all(text.as_bytes())?;
        Ok(file.set_len(text.len() as u64)?)
    }
}
