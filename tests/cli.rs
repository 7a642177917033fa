//! The commands that need no cluster, run as a user runs them.
#![allow(clippy::unwrap_used)]

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpStream,
    path::Path,
    process::{Command, Stdio},
};

use serde_json::{Value, json};

const TUNNEL: &str = "apiVersion: ktunnels.int128.github.io/v1\nkind: Tunnel\nmetadata:\n  name: db\nspec:\n  host: db.test\n  port: 5432\n";
const PROXY: &str = "apiVersion: ktunnels.int128.github.io/v1\nkind: Proxy\nmetadata: {name: default}\n";

/// The exit status, and all output, of a command in a directory that holds `files`.
fn tollgate(arguments: &str, files: &[(&str, &[u8])]) -> (i32, String, String) {
    let directory = tempfile::tempdir().unwrap();
    for (name, content) in files {
        let path = directory.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    let output = Command::new(env!("CARGO_BIN_EXE_tollgate"))
        .args(arguments.split(' '))
        .current_dir(&directory)
        .output()
        .unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8(output.stdout).unwrap(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

fn check(text: &str) -> (i32, String) {
    let (status, output, _) = tollgate("check a.yaml", &[("a.yaml", text.as_bytes())]);
    (status, output)
}

#[test]
fn findings_give_the_file_the_line_and_the_field() {
    let text = format!("{PROXY}---\n{}", TUNNEL.replace("5432", "'5432'").replace("host", "hots"));
    let expected = "a.yaml:9: error: Tunnel/db: spec.host: is required; give the destination's name or address, such as db.example.com\n\
                    a.yaml:10: error: Tunnel/db: spec.hots: is an unknown field; did you mean host?\n\
                    a.yaml:11: error: Tunnel/db: spec.port: must be a number, not text; remove the quotes\n\
                    2 checked, 1 refused, 0 of other kinds skipped\n";
    assert_eq!(check(&text), (1, expected.into()));
}

#[test]
fn a_directory_is_searched_and_lists_json_and_utf16_are_read() {
    let tunnel = |name: &str, port: i32| json!({"apiVersion": "ktunnels.int128.github.io/v1", "kind": "Tunnel", "metadata": {"name": name}, "spec": {"host": name, "port": port}});
    let list =
        format!("{:#}", json!({"kind": "List", "items": [tunnel("good", 1), tunnel("bad", 0), {"kind": "Secret"}]}));
    let windows: Vec<u8> =
        format!("\u{feff}{PROXY}").replace('\n', "\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let files =
        [("d/list.json", list.as_bytes()), ("d/z/proxy.YML", &windows), ("d/notes.txt", b"{"), ("d/.git/x.yaml", b"{")];
    let (status, output, _) = tollgate("check -o json d", &files);
    let line = list.lines().position(|line| line.contains("\"port\": 0")).unwrap() + 1;
    let finding = json!({"file": "d/list.json", "line": line, "severity": "error", "object": "Tunnel/bad", "field": "spec.port", "message": "0 is not a TCP port; use 1 to 65535"});
    assert_eq!(
        (status, serde_json::from_str::<Value>(&output).unwrap()),
        (1, json!({"checked": 3, "refused": 1, "skipped": 1, "findings": [finding]}))
    );
}

#[test]
fn yaml_output_is_the_admitted_objects_which_pass_again_unchanged() {
    let settings = ("settings.yaml", &b"decorators: {rules: [{labels: {team: '${namespace}'}}]}"[..]);
    let admit = |text: &str| {
        tollgate("check --config settings.yaml -n dev -o yaml a.yaml", &[settings, ("a.yaml", text.as_bytes())]).1
    };
    let output = admit(TUNNEL);
    let admitted: Value = serde_saphyr::from_str(&output).unwrap();
    assert_eq!([&admitted["metadata"]["labels"]["team"], &admitted["spec"]["proxy"]["name"]], ["dev", "default"]);
    assert_eq!(admit(&output), output);
}

#[test]
fn an_object_out_of_scope_claims_no_name() {
    let tunnel = |name: &str, proxy: &str| {
        let spec = json!({"host": name, "port": 1, "proxy": {"name": proxy}, "expose": {"hostname": "a.vpn.test"}});
        json!({"apiVersion": "ktunnels.int128.github.io/v1", "kind": "Tunnel", "metadata": {"name": name}, "spec": spec})
    };
    let function = |name: &str| {
        let spec = json!({"image": "a", "expose": {"type": "Ingress", "host": "a.example.test"}});
        json!({"apiVersion": "tollgate.dev/v1alpha1", "kind": "Function", "metadata": {"name": name}, "spec": spec})
    };
    for (first, second, refusal) in [
        (tunnel("a", "old"), tunnel("b", "new"), "spec.expose.hostname: is already claimed by Tunnel default/a"),
        (function("old"), function("new"), "spec.expose.host: is already claimed by Function default/old"),
        (tunnel("a", "old"), function("a"), "metadata.name: a Service named a exists"),
    ] {
        let manifests = format!("{first}\n---\n{second}");
        for (scope, expected) in [("{}", refusal), ("{fieldSelector: metadata.name!=old}", "2 checked, 0 refused")] {
            let settings = format!("expose: {{enabled: true, domains: [vpn.test]}}\nruntime: {{scope: {scope}}}");
            let files = [("s.yaml", settings.as_bytes()), ("a.yaml", manifests.as_bytes())];
            let (_, output, error) = tollgate("check -n default --config s.yaml a.yaml", &files);
            assert!(output.contains(expected), "{scope}: {output}{error}");
        }
    }
}

#[test]
fn a_near_miss_of_our_kinds_is_refused_and_another_projects_is_skipped() {
    for (from, to, expected) in [
        ("kind: Tunnel", "kind: tunnel", "a.yaml:2: error: tunnel/db: kind: must be Tunnel"),
        ("kind: Tunnel", "kind: Tunel", "a.yaml:2: error: Tunel/db: kind: must be Proxy or Tunnel"),
        ("port: 5432", "port: 5432\n  proxy: [x]", "a.yaml:8: error: Tunnel/db: spec.proxy: must be a map"),
        (TUNNEL, "apiVersion:ktunnels.int128.github.io/v1\nkind:Tunnel", "a.yaml:1: error: ?/?: kind: cannot be found"),
        (
            TUNNEL,
            "{apiVersion: ktunnels.int128.github.io/v1, kind: TunnelList, items: [{metadata: {name: a}}]}",
            "a.yaml:1: error: Tunnel/a: spec.host",
        ),
        ("/v1", "/v2", "a.yaml:1: error: Tunnel/db: apiVersion: must be ktunnels.int128.github.io/v1"),
        ("ktunnels.", "ktunnel.", "a.yaml:1: error: Tunnel/db: apiVersion: must be"),
        ("ktunnels.int128.github.io", "networking.example.com", "0 checked, 0 refused, 1 of other kinds skipped"),
        ("name: db", "name: db\n  labels: {a: 1}", "a.yaml:5: error: Tunnel/db: metadata.labels.a: must be text"),
    ] {
        let (_, output) = check(&TUNNEL.replace(from, to));
        assert!(output.starts_with(expected), "{output}");
    }
}

#[test]
fn unreadable_input_is_exit_2_and_the_rest_is_still_checked() {
    let files =
        [("bad.yaml", &b"a: b\n c: [d\n"[..]), ("binary.yaml", b"\xff\xff\xff"), ("good.yaml", PROXY.as_bytes())];
    let (status, output, _) = tollgate("check bad.yaml binary.yaml absent.yaml good.yaml", &files);
    let starts = [
        "bad.yaml:2: error: ",
        "binary.yaml:1: error: is neither UTF-8",
        "absent.yaml:1: error: cannot be read",
        "1 checked, 0 refused",
    ];
    assert_eq!((status, output.lines().count()), (2, 4));
    assert!(output.lines().zip(starts).all(|(line, start)| line.starts_with(start)), "{output}");
}

#[test]
fn a_bad_settings_file_is_refused_at_start_with_its_line_and_key() {
    for (command, expected) in [("serve --config s.yaml", 1), ("check --config s.yaml -", 2)] {
        let (status, _, error) = tollgate(command, &[("s.yaml", b"policy:\n  denny: []\n")]);
        assert!(
            status == expected && error.starts_with("error: settings file s.yaml, line 2: policy.denny: unknown field"),
            "{error}"
        );
    }
}

#[test]
fn manifests_take_an_image_a_namespace_and_settings() {
    let settings = "# ours\r\npolicy: {mode: warn}\r\n";
    let (_, output, _) = tollgate(
        "manifests --image example.com/gate:1 -n ops --skip-crds --config s.yaml",
        &[("s.yaml", settings.as_bytes())],
    );
    let objects: Vec<Value> = serde_saphyr::from_multiple(&output).unwrap();
    let find = |kind: &str| objects.iter().find(|object| object["kind"] == kind);
    assert_eq!([find("CustomResourceDefinition"), find("Namespace")], [None; 2]);
    assert_eq!(find("Deployment").unwrap()["spec"]["template"]["spec"]["containers"][0]["image"], "example.com/gate:1");
    assert_eq!(find("ConfigMap").unwrap()["data"]["config.yaml"], settings);
    assert_eq!(find("ClusterRoleBinding").unwrap()["subjects"][0]["namespace"], "ops");
    assert!(!output.contains("tollgate-system") && !output.contains("--install-crds"));

    for (arguments, expected) in [
        ("--image https://example.com/gate", "'--image <IMAGE>': "),
        ("--image gate -n Ops", "--namespace: \"Ops\" is not a namespace"),
        ("--image gate --config s.yaml", "s.yaml, line 1: polcy: unknown field"),
    ] {
        let (status, output, error) = tollgate(&format!("manifests {arguments}"), &[("s.yaml", b"polcy: {a: 1}")]);
        assert!(status != 0 && output.is_empty() && error.contains(expected), "{error}");
    }
}

#[test]
fn it_gives_its_version_and_completions() {
    assert_eq!(tollgate("--version", &[]).1, format!("tollgate {}\n", env!("CARGO_PKG_VERSION")));
    assert!(tollgate("completions bash", &[]).1.contains("--kubeconfig"));
}

#[test]
fn every_example_passes_check() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let (status, output, _) = tollgate(&format!("check {}", root.join("examples").display()), &[]);
    assert!(status == 0 && !output.starts_with("0 checked"), "{output}");

    let pages =
        fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path()).chain([root.join("README.md")]);
    for page in pages.filter(|page| page.extension().is_some_and(|extension| extension == "md")) {
        for block in fs::read_to_string(&page).unwrap().split("```yaml\n").skip(1) {
            let example = block.split("```").next().unwrap();
            // An example without a kind is a settings file.
            let is_manifest = example.lines().any(|line| line.starts_with("kind:"));
            let arguments = if is_manifest { "check example" } else { "check --config example example" };
            let (status, output, error) = tollgate(arguments, &[("example", example.as_bytes())]);
            assert_eq!(status, 0, "{}:\n{example}{output}{error}", page.display());
        }
    }
}

#[test]
fn without_an_api_server_serve_is_alive_but_not_ready_and_logs_json() {
    let kubeconfig = tempfile::NamedTempFile::new().unwrap();
    let text = "clusters: [{name: c, cluster: {server: 'http://127.0.0.1:1'}}]\n\
                contexts: [{name: chosen, context: {cluster: c}}]\ncurrent-context: absent";
    fs::write(&kubeconfig, text).unwrap();
    let mut server = Command::new(env!("CARGO_BIN_EXE_tollgate"))
        .args(
            "serve --log-format json --log-level info --admin-port 0 --webhook-port 0 --context chosen --kubeconfig"
                .split(' '),
        )
        .arg(kubeconfig.path())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut log = BufReader::new(server.stdout.take().unwrap()).lines();
    let listening = log.by_ref().find_map(|line| line.ok().filter(|line| line.contains("listening")));
    let get = |path: &str| {
        let entry: Value = serde_json::from_str(listening.as_ref()?).ok()?;
        let port = entry["admin"].as_str()?.rsplit_once(':')?.1.parse::<u16>().ok()?;
        let mut stream = TcpStream::connect(("127.0.0.1", port)).ok()?;
        write!(stream, "GET {path} HTTP/1.0\r\n\r\n").ok()?;
        std::io::read_to_string(stream).ok()
    };
    let [alive, ready] = ["/healthz", "/readyz"].map(|path| get(path).unwrap_or_default());
    server.kill().unwrap();
    server.wait().unwrap();
    assert!(alive.starts_with("HTTP/1.0 200"), "{listening:?} {alive}");
    assert!(ready.starts_with("HTTP/1.0 503") && ready.contains("loading tunnels.ktunnels"), "{ready}");
}

#[test]
fn the_releases_smoke_test_passes_and_its_krew_manifest_covers_each_archive() {
    assert!(Command::new(".ci/smoke-test").arg(env!("CARGO_BIN_EXE_tollgate")).status().unwrap().success());

    let directory = tempfile::tempdir().unwrap();
    let archives =
        ["darwin-arm64", "windows-amd64"].map(|name| directory.path().join(format!("tollgate-{name}.tar.gz")));
    archives.iter().for_each(|archive| fs::write(archive, "").unwrap());
    let output = Command::new(".ci/krew-manifest").args(["https://example.com/a", "v1.2.3"]).args(archives).output();
    let manifest: Value = serde_saphyr::from_slice(&output.unwrap().stdout).unwrap();
    assert_eq!([&manifest["spec"]["version"], &manifest["spec"]["platforms"][0]["bin"]], ["v1.2.3", "tollgate"]);
    let windows = json!({
        "selector": {"matchLabels": {"os": "windows", "arch": "amd64"}},
        "uri": "https://example.com/a/releases/download/v1.2.3/tollgate-windows-amd64.tar.gz",
        "sha256": "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855",
        "bin": "tollgate.exe",
    });
    assert_eq!(manifest["spec"]["platforms"][1], windows);
}

#[test]
fn a_message_is_one_write_so_that_no_other_output_splits_it() {
    for (colour, start) in [("NO_COLOR", "error: "), ("CLICOLOR_FORCE", "\x1b[31merror:\x1b[0m ")] {
        // Each write is a datagram.
        let (ours, theirs) = std::os::unix::net::UnixDatagram::pair().unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_tollgate"));
        command.args(["connect", "db", "--kubeconfig", "absent-é"]).env_clear().env(colour, "1");
        assert!(!command.stderr(std::os::fd::OwnedFd::from(theirs)).status().unwrap().success());
        ours.set_nonblocking(true).unwrap();
        let mut buffer = [0; 1000];
        let length = ours.recv(&mut buffer).unwrap();
        let first = str::from_utf8(&buffer[..length]).unwrap();
        assert!(first.starts_with(start) && first.contains("absent-é") && first.ends_with('\n'), "{first:?}");
    }
}
