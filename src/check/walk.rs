//! Finds the manifests in a directory tree, and the kustomizations that they belong to.

use std::{
    collections::HashSet,
    fs, io,
    path::{Path, PathBuf},
    rc::Rc,
};

use serde_json::Value;

use crate::model::input::yaml;

const KUSTOMIZATIONS: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];

/// The files under one kustomization and those that it lists below it, or under none. Two groups may be meant for different clusters.
#[derive(Default)]
pub struct Group {
    pub number: usize,
    /// The kustomization's, which replaces that of its objects.
    pub namespace: Option<String>,
    /// What the kustomization lists, without links.
    resources: HashSet<PathBuf>,
}

pub struct File {
    pub path: PathBuf,
    pub group: Rc<Group>,
    /// Whether it was named, and not found in a directory.
    pub is_named: bool,
}

#[derive(Default)]
pub struct Walk {
    pub files: Vec<File>,
    pub failures: Vec<(PathBuf, io::Error)>,
    /// Both without links.
    patches: HashSet<PathBuf>,
    visited: HashSet<(PathBuf, Option<String>)>,
    groups: usize,
}

impl Walk {
    pub fn new(paths: &[PathBuf]) -> Self {
        let mut walk = Self::default();
        let group = Rc::new(Group::default());
        for path in paths {
            if path != Path::new("-") && path.is_dir() {
                walk.directory(path, &group);
            } else {
                walk.files.push(File { path: path.clone(), group: group.clone(), is_named: true });
            }
        }
        walk
    }

    /// Whether a kustomization lists the file as a patch, so that its objects are incomplete.
    pub fn is_patch(&self, file: &File) -> bool {
        !file.is_named && file.path.canonicalize().is_ok_and(|real| self.patches.contains(&real))
    }

    fn directory(&mut self, path: &Path, group: &Rc<Group>) {
        if let Err(error) = self.try_directory(path, group) {
            self.failures.push((path.into(), error));
        }
    }

    /// Hidden entries are passed over. Each directory is read once for a namespace, however many links lead to it.
    fn try_directory(&mut self, path: &Path, group: &Rc<Group>) -> io::Result<()> {
        let real = path.canonicalize()?;
        let group = &match self.kustomization(path) {
            Some(own) if group.resources.contains(&real) => {
                Rc::new(Group { number: group.number, namespace: group.namespace.clone().or(own.namespace), ..own })
            }
            own => own.map_or_else(|| group.clone(), Rc::new),
        };
        if !self.visited.insert((real.clone(), group.namespace.clone())) {
            return Ok(());
        }
        let mut entries = fs::read_dir(path)?.collect::<io::Result<Vec<_>>>()?;
        entries.sort_by_key(fs::DirEntry::file_name);
        for entry in entries.iter().filter(|entry| !entry.file_name().to_string_lossy().starts_with('.')) {
            let path = entry.path();
            let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
            // A link to a directory above, such as /, leads to far more than was asked for.
            if path.is_dir() && !real.starts_with(path.canonicalize()?) {
                self.directory(&path, group);
            } else if ["yaml", "yml", "json"].iter().any(|known| extension == *known) && has_content(&path) {
                self.files.push(File { path, group: group.clone(), is_named: false });
            }
        }
        Ok(())
    }

    fn kustomization(&mut self, directory: &Path) -> Option<Group> {
        let path = KUSTOMIZATIONS.iter().map(|name| directory.join(name)).find(|path| has_content(path))?;
        let documents =
            fs::File::open(path).and_then(super::input::bounded).ok().and_then(|bytes| yaml::read(&bytes).ok());
        let content =
            documents.and_then(|documents| documents.into_iter().next()).map_or(Value::Null, |first| first.value);
        let lists = ["patches", "patchesStrategicMerge", "patchesJson6902"].map(|list| content[list].as_array());
        let patches =
            lists.into_iter().flatten().flatten().filter_map(|patch| patch["path"].as_str().or(patch.as_str()));
        self.patches.extend(patches.filter_map(|patch| directory.join(patch).canonicalize().ok()));
        self.groups += 1;
        let resources = content["resources"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let resources = resources.filter_map(|resource| directory.join(resource).canonicalize().ok()).collect();
        Some(Group { number: self.groups, namespace: content["namespace"].as_str().map(String::from), resources })
    }
}

/// A device, a pipe or a file of the kernel's could block a read for ever.
fn has_content(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|found| found.is_file() && found.len() > 0)
}
