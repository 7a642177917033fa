//! Imports point down only.
#![allow(clippy::unwrap_used)]

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

/// From the top down. A module may import only from later layers, and not from its own.
const LAYERS: [&[&str]; 12] = [
    &["cli"],
    &["app", "check", "client", "sidecar"],
    &["admin", "reconcile", "replicas", "webhook"],
    &["caches", "tls"],
    &["config", "http"],
    &["runtime"],
    &["platform", "postgres"],
    &["plan", "record"],
    &["admission", "delivery", "render", "status"],
    &["cloud"],
    &["model"],
    &["api"],
];
/// From this module down there is no I/O, async, clock or environment.
const FIRST_PURE: &str = "plan";
const IMPURE: [&str; 8] = ["async ", "tokio", "fs::", "env::var", "::now()", ".elapsed()", "tracing::", "TcpStream"];

fn layer(module: &str) -> Option<usize> {
    LAYERS.iter().position(|layer| layer.contains(&module))
}

/// Each source file under `directory`, with the module that it belongs to there. Tests and comments are left out.
fn sources(directory: &str) -> Vec<(String, PathBuf, String)> {
    fn files(path: &Path) -> Vec<PathBuf> {
        match fs::read_dir(path) {
            Ok(entries) => entries.flat_map(|entry| files(&entry.unwrap().path())).collect(),
            Err(_) => vec![path.into()],
        }
    }
    let is_source = |path: &PathBuf| {
        let skipped = ["tests.rs", "testing.rs", "reference.rs", "lib.rs", "main.rs"];
        let is_test = path.parent().is_some_and(|directory| directory.ends_with("tests"));
        path.extension().is_some_and(|extension| extension == "rs")
            && !is_test
            && !skipped.iter().any(|name| path.ends_with(name))
    };
    let read = |path: PathBuf| {
        let first = Path::new(path.strip_prefix(directory).unwrap().iter().next().unwrap());
        let text = fs::read_to_string(&path).unwrap();
        let lines = text.split("#[cfg(test)]\nmod tests").next().unwrap().lines();
        let code = lines.filter(|line| !line.trim_start().starts_with("//")).collect();
        (first.file_stem().unwrap().to_str().unwrap().into(), path.clone(), code)
    };
    files(Path::new(directory)).into_iter().filter(is_source).map(read).collect()
}

/// The first name of each path that follows `prefix`, as in `prefix{a::b, c::{d, e}}`.
fn names_after(prefix: &str, code: &str) -> BTreeSet<String> {
    let name = |text: &str| text.trim_start().chars().take_while(|c| c.is_alphanumeric() || *c == '_').collect();
    let mut names = BTreeSet::from_iter(code.split(prefix).skip(1).map(name));
    for group in code.split(prefix).skip(1).filter(|rest| rest.starts_with('{')) {
        let mut depth = 0;
        for (index, character) in group.char_indices() {
            depth += i32::from(character == '{') - i32::from(character == '}');
            match (depth, character) {
                (0, _) => break,
                (1, '{' | ',') => drop(names.insert(name(&group[index + 1..]))),
                _ => {}
            }
        }
    }
    names.remove("");
    names
}

#[test]
fn each_module_imports_only_from_lower_layers() {
    assert_eq!(
        names_after("crate::", "use crate::{a::{b, c}, d}; crate::e::f()"),
        ["a", "d", "e"].map(String::from).into()
    );
    for (module, path, code) in sources("src") {
        assert!(layer(&module).is_some(), "add {module} to LAYERS");
        for import in names_after("crate::", &code).into_iter().filter(|import| *import != module) {
            assert!(layer(&import) > layer(&module), "{} imports {import}", path.display());
        }
        for word in IMPURE.iter().filter(|_| layer(&module) >= layer(FIRST_PURE)) {
            assert!(!code.contains(word), "{} uses {word}", path.display());
        }
    }
}

#[test]
fn the_protocol_imports_nothing_from_the_rest() {
    for (_, path, code) in sources("src/postgres") {
        assert!(names_after("crate::", &code).iter().all(|import| import == "postgres"), "{}", path.display());
    }
}

#[test]
fn the_models_modules_form_no_cycle() {
    let mut imports = BTreeMap::<String, BTreeSet<String>>::new();
    for (module, path, code) in sources("src/model") {
        let is_top = path.parent().unwrap().ends_with("model") || path.ends_with("mod.rs");
        let siblings = if is_top { names_after("super::", &code) } else { BTreeSet::new() };
        let all = names_after("model::", &code).into_iter().chain(siblings).filter(|import| *import != module);
        imports.entry(module.clone()).or_default().extend(all);
    }
    // Without a cycle, there is always a module that imports none of those that are left.
    while let Some(leaf) = imports.iter().find(|(_, used)| !used.iter().any(|name| imports.contains_key(name))) {
        imports.remove(&leaf.0.clone());
    }
    assert_eq!(imports, BTreeMap::new());
}
