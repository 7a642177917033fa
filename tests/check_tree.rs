//! `tollgate check` on a whole repository.
#![allow(clippy::unwrap_used)]

use std::{fs, os::unix::fs::symlink, path::Path, process::Command};

const DENIED: &str =
    "{apiVersion: ktunnels.int128.github.io/v1, kind: Tunnel, metadata: {name: a}, spec: {host: localhost, port: 1}}";

/// A copy of `tests/repository`, with more files.
fn repository(files: &[(&str, &str)]) -> tempfile::TempDir {
    let directory = tempfile::tempdir().unwrap();
    assert!(Command::new("cp").args(["-r", "tests/repository/."]).arg(directory.path()).status().unwrap().success());
    for (name, content) in files {
        let path = directory.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    directory
}

/// With at most 2 GiB of memory.
fn check(directory: &Path, arguments: &str) -> (i32, String) {
    let script = format!("ulimit -v 2097152; exec {} check {arguments}", env!("CARGO_BIN_EXE_tollgate"));
    let output = Command::new("sh").args(["-c", &script]).current_dir(directory).output().unwrap();
    (output.status.code().unwrap(), String::from_utf8(output.stdout).unwrap())
}

#[test]
fn others_files_are_counted_overlays_are_kept_apart_and_a_placeholder_is_named() {
    let tree = repository(&[("web/api.json", r#"[{"kind": "function", "name": "main"}]"#)]);
    let (status, output) = check(tree.path(), ".");
    let lines = Vec::from_iter(output.lines());
    assert_eq!((status, lines.len()), (1, 4), "{output}");
    assert!(lines[0].starts_with("./overlays/prod/host.yaml:1: warning: is a kustomize patch"), "{output}");
    for (line, field) in [(1, "spec.host"), (2, "spec.port")] {
        assert!(
            lines[line].contains(&format!("Tunnel/reports: {field}: has a ${{…}}, which must be substituted first")),
            "{output}"
        );
    }
    assert_eq!(lines[3], "3 checked, 1 refused, 7 of other kinds skipped, 3 files skipped");

    fs::remove_dir_all(tree.path().join("flux")).unwrap();
    assert_eq!(check(tree.path(), ".").0, 0);
    assert_eq!(check(tree.path(), "chart/templates/config.yaml").0, 2, "a file that is named is never skipped");
}

#[test]
fn a_file_that_mentions_our_groups_is_never_skipped() {
    let template = "apiVersion: tollgate.dev/v1alpha1\nkind: Function\nmetadata:\n  name: {{ .Release.Name }}-app\n";
    let huge = "#".repeat(17 << 20) + "\n" + DENIED;
    let tree = repository(&[("chart/templates/function.yaml", template), ("web/huge.yaml", &huge)]);
    for (directory, advice) in [("chart", "render it and pipe the result"), ("web", "is larger than 16 MiB")] {
        let (status, output) = check(tree.path(), directory);
        assert!(status == 2 && output.contains(advice), "{output}");
    }
}

#[test]
fn an_overlay_sees_the_bases_proxy_in_its_own_namespace() {
    let proxy = "{apiVersion: ktunnels.int128.github.io/v1, kind: Proxy, metadata: {name: narrow}, spec: {allowedDestinations: [{ports: [2]}]}}";
    let tunnel = DENIED.replace("localhost", "a.test, proxy: {name: narrow}");
    let tree = repository(&[("base/narrow.yaml", proxy), ("overlays/dev/tunnel.yaml", &tunnel)]);
    let (status, output) = check(tree.path(), "base overlays");
    assert!(
        status == 1 && output.contains("spec.host: a.test:1 is not in the Proxy's spec.allowedDestinations"),
        "{output}"
    );
}

#[test]
fn links_are_followed_once_and_never_upwards_or_to_a_device() {
    let tree = repository(&[("elsewhere/denied.yaml", DENIED)]);
    for (link, target) in [
        ("a", "../elsewhere"),
        ("b", "../elsewhere"),
        ("loop", "."),
        ("root", "/"),
        ("zero.yaml", "/dev/zero"),
        ("gone.yaml", "gone"),
    ] {
        symlink(target, tree.path().join("base").join(link)).unwrap();
    }
    let (status, output) = check(tree.path(), "base");
    assert!(status == 1 && output.contains("spec.host: ") && output.contains("a loopback name"), "{output}");
    assert!(output.contains("3 checked, 1 refused"), "{output}");
}

#[test]
#[ignore = "takes minutes without optimisation; make release-check runs it"]
fn a_file_of_millions_of_tiny_maps_is_refused_within_the_memory() {
    let list = format!("[{}]", "{a: 1},".repeat(((16 << 20) - 2) / 7));
    let stream = format!("{}1{}", r#"{"a":"#.repeat(40), "}".repeat(40)).repeat((16 << 20) / 241);
    for content in [list, stream] {
        let (status, output) = check(repository(&[("tiny.yaml", &content)]).path(), "tiny.yaml");
        assert!(status == 2 && output.contains("too large or too complex"), "{output}");
    }
}

#[test]
fn a_kustomization_and_those_that_it_lists_below_it_are_one_cluster() {
    let service = "{apiVersion: v1, kind: Service, metadata: {name: a}}";
    let tree = repository(&[
        ("apps/kustomization.yaml", "{namespace: team, resources: [a, b]}"),
        ("apps/a/kustomization.yaml", "resources: [service.yaml]"),
        ("apps/a/service.yaml", service),
        ("apps/b/kustomization.yaml", "{namespace: other, resources: [tunnel.yaml]}"),
        ("apps/b/tunnel.yaml", &DENIED.replace("localhost", "a.test")),
    ]);
    let (status, output) = check(tree.path(), "apps");
    assert!(status == 1 && output.contains("Tunnel/a: metadata.name: ") && output.contains("Service"), "{output}");
}

#[test]
fn a_linked_directory_is_checked_in_each_namespace() {
    let tree = repository(&[("common/denied.yaml", DENIED)]);
    for overlay in ["dev", "prod"] {
        symlink("../../common", tree.path().join("overlays").join(overlay).join("common")).unwrap();
    }
    let (_, output) = check(tree.path(), "overlays");
    assert!(output.contains("2 checked, 2 refused"), "{output}");
}

#[test]
fn the_pre_commit_hook_checks_the_tree() {
    let hooks: serde_json::Value = serde_saphyr::from_str(include_str!("../.pre-commit-hooks.yaml")).unwrap();
    let arguments = hooks[0]["entry"].as_str().unwrap().strip_prefix("tollgate check ").unwrap();
    assert!(check(repository(&[]).path(), arguments).1.contains("3 checked, 1 refused"));
}
