//! kubectl is the specification: each kubeconfig goes through it and through Tollgate.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use base64::{Engine, prelude::*};

use crate::support::{laptop::*, relay::*, servers::*, *};

struct Comparison {
    laptop: Laptop,
    proxy_uses: Arc<AtomicUsize>,
    refreshes: Arc<AtomicUsize>,
    failures: Vec<String>,
    sandbox: Sandbox,
}

impl Comparison {
    fn new(name: &str) -> Self {
        let sandbox = Sandbox::new(name);
        sandbox.kubectl("create deployment marker --image localhost/hello:1 --replicas 0").ok();
        let laptop = Laptop::new(&sandbox, "--clusterrole view");
        Self { laptop, proxy_uses: Arc::default(), refreshes: Arc::default(), failures: Vec::new(), sandbox }
    }

    /// With `config` in the file `config`. `fault` is what Tollgate's one line must hold, if both must fail.
    fn compare(&mut self, config: &dyn ToString, env: &str, flags: &str, fault: &[&str]) {
        let home = self.laptop.path("");
        let [theirs, ours] = ["kubectl get", &format!("{TOLLGATE} rollout status")].map(|program| {
            // Each rewrites the file when it refreshes a token.
            self.refreshes.store(0, SeqCst);
            self.laptop.write("config", config.to_string());
            let output =
                run(&format!("env -C / HOME={home} KUBECONFIG={home}config {env} {program} deployment/marker {flags}"));
            (output, self.proxy_uses.swap(0, SeqCst) > 0)
        });
        let said = &ours.0.stderr;
        let is_right = match fault {
            [] => (theirs.0.code, ours.0.code, theirs.1) == (0, 0, ours.1),
            _ => {
                (theirs.0.code, ours.0.code, said.lines().count()) == (1, 1, 1)
                    && fault.iter().all(|part| said.contains(part))
            }
        };
        if !is_right || said.contains(&self.laptop.token) {
            self.failures
                .push(format!("{} {env} {flags}\nkubectl: {theirs:?}\ntollgate: {ours:?}", config.to_string()));
        }
    }

    fn patched(&mut self, cluster: Value, user: Value, env: &str, fault: &[&str]) {
        self.compare(&self.laptop.kubeconfig(cluster, user), env, "", fault);
    }

    fn cluster(&mut self, patch: Value, fault: &[&str]) {
        self.patched(patch, json!({}), "", fault);
    }

    fn user(&mut self, patch: Value, fault: &[&str]) {
        self.patched(json!({}), patch, "", fault);
    }

    fn finish(self) {
        assert!(self.failures.is_empty(), "{}", self.failures.join("\n\n").replace(&self.laptop.token, "TOKEN"));
    }
}

#[test]
fn files_and_contexts_are_found_as_kubectl_finds_them() {
    let mut it = Comparison::new("files");
    let good = it.laptop.kubeconfig(json!({}), json!({}));
    let config = it.laptop.path("config");
    let empty = it.laptop.write("empty", "");
    let blank = it
        .laptop
        .write("blank", "{apiVersion: v1, kind: Config, current-context: \"\", clusters: null, preferences: {}}");
    let broken = it.laptop.write("broken", format!("users: [{{user: {{token: {}\n", it.laptop.token));
    for list in [format!("/absent:{config}"), format!(":{empty}:{config}:"), format!("{blank}:{config}")] {
        it.compare(&good, &format!("KUBECONFIG={list}"), "", &[]);
    }
    it.compare(&good, &format!("KUBECONFIG={config}:{broken}"), "", &[&broken, "line ", "correct the YAML"]);
    it.compare(&good, "", "--kubeconfig /absent", &["/absent: No such file"]);
    it.compare(&good, "", "--context deb", &["no context deb in", "did you mean dev?"]);
    it.compare(&good, "", "--context= --request-timeout 20", &[]);
    it.compare(&good, "", "--request-timeout 0", &[]);
    it.compare(&format!("\u{feff}{}", serde_saphyr::to_string(&good).unwrap().replace('\n', "\r\n")), "", "", &[]);
    it.compare(&good.to_string().replace(r#""cluster":"c""#, r#""cluster":"x""#), "", "", &["no cluster x"]);
    let mut unused = good.clone();
    let contexts = [json!({"name": "none", "context": {"user": "u"}}), json!({"name": "null", "context": null})];
    unused["contexts"].as_array_mut().unwrap().extend(contexts);
    it.compare(&unused, "", "", &[]);
    it.compare(&unused, "", "--context none", &["context none in", "it names no cluster"]);
    let utf16 = Vec::from_iter(format!("\u{feff}{good}").encode_utf16().flat_map(u16::to_le_bytes));
    it.compare(&"", "", &format!("--kubeconfig {}", it.laptop.write("utf16", utf16)), &[]);
    it.laptop.write(".kube/config", good.to_string());
    it.compare(&"", "KUBECONFIG=", "", &[]);
    it.compare(&"", "KUBECONFIG=/absent", "", &["cannot find a cluster in /absent"]);

    let admin = format!("--kubeconfig {}/admin.conf -n {}", cluster_dir().display(), it.sandbox.name);
    it.compare(&"", "", &format!("{admin} --as nobody"), &["User \"nobody\" cannot get"]);
    it.compare(&"", "", &format!("{admin} --as nobody --as-group a --as-group system:masters"), &[]);
    it.compare(&"", "", &format!("{admin} --as-group a"), &["--as-group needs a user"]);
    it.finish();
}

#[test]
fn a_pod_does_not_fall_back_to_its_own_cluster() {
    let sandbox = Sandbox::new("in-pod");
    run(&format!("kubectl label namespace {} pod-security.kubernetes.io/enforce-", sandbox.name)).ok();
    for (name, flags, first_line) in [
        ("plain", "--", "ok       kubeconfig    this pod's service account"),
        ("listed", "--env KUBECONFIG=/absent --", "FAULT    kubeconfig    cannot find a cluster in /absent"),
        ("context", "-- --context other", "FAULT    kubeconfig    cannot find a cluster"),
    ] {
        let pod = format!("run {name} --image localhost/tollgate:dev --restart Never {flags} doctor db");
        eventually("a service account", || sandbox.kubectl(&pod).result());
        sandbox.until(&format!("pod/{name}"), |pod| pod["status"]["phase"] == "Failed");
        assert_contains(&sandbox.kubectl(&format!("logs {name}")).ok(), &[first_line]);
    }
}

#[test]
fn servers_and_proxies_are_reached_as_kubectl_reaches_them() {
    let mut it = Comparison::new("servers");
    let authority = std::fs::read(cluster_dir().join("pki/ca.crt")).unwrap();
    let wrapped: Vec<_> =
        BASE64_STANDARD.encode(&authority).as_bytes().chunks(76).map(|line| [line, b"\n"].concat()).collect();
    let wrapped = String::from_utf8(wrapped.concat()).unwrap();
    it.laptop.write("certs/ca.crt", authority);
    it.cluster(json!({"certificate-authority": "", "certificate-authority-data": wrapped}), &[]);
    it.cluster(
        json!({"certificate-authority": "certs/ca.crt", "certificate-authority-data": "", "proxy-url": ""}),
        &[],
    );
    it.cluster(json!({"certificate-authority": null, "insecure-skip-tls-verify": true, "tls-server-name": ""}), &[]);
    it.cluster(json!({"server": format!("https://{}/", api_server())}), &[]);
    it.cluster(json!({"server": api_server()}), &["is not a URL", "https://HOST:PORT"]);
    it.cluster(
        json!({"server": "https://127.0.0.1:1"}),
        &["cannot reach the API server https://127.0.0.1:1", "refused"],
    );
    it.cluster(json!({"certificate-authority": "absent.crt"}), &["absent.crt", "No such file"]);
    it.cluster(json!({"tls-server-name": "other.test"}), &["cannot trust", "set tls-server-name"]);

    let proxy = forward_proxy(it.proxy_uses.clone());
    for env in [
        format!("HTTPS_PROXY={proxy}"),
        format!("HTTPS_PROXY={proxy}/"),
        format!("https_proxy=http://user:p%40ss@{proxy}"),
        format!("HTTPS_PROXY=socks5://{proxy}"),
        format!("HTTPS_PROXY=http://{proxy} NO_PROXY=localhost,10.244.0.0/16"),
        format!("HTTPS_PROXY=http://{proxy} NO_PROXY=.example.test,,{},", api_server()),
        format!("HTTPS_PROXY=http://{proxy} NO_PROXY=10.244.0.1:1,<local>"),
        format!("HTTPS_PROXY=http://{proxy} NO_PROXY=*"),
        format!("HTTP_PROXY=http://{proxy}"),
    ] {
        it.patched(json!({}), json!({}), &env, &[]);
    }
    it.patched(json!({"proxy-url": format!("http://{proxy}")}), json!({}), "NO_PROXY=*", &[]);
    let loopback = Relay::to(&api_server(), Link::default()).address;
    let cluster = json!({"server": format!("https://{loopback}"), "tls-server-name": "kubernetes"});
    it.patched(cluster, json!({}), &format!("HTTPS_PROXY=http://{proxy}"), &[]);

    // Its own certificate is the CA, it has a path as Rancher's has, and it is busy once for each program.
    let mut api = Background::start("kubectl proxy --port 0");
    let upstream = api.line_with("Starting to serve").rsplit(' ').next().unwrap().to_string();
    let seen = parking_lot::Mutex::new(std::collections::HashSet::new());
    let (url, certificate) =
        https("127.0.0.1", true, move |_, head| match seen.lock().insert(head.contains("tollgate/")) {
            true => Ok(response("429 Too Many Requests\r\nRetry-After: 1", &json!({}))),
            false => pass_on(&upstream, &head.replacen("/k8s/c-1", "", 1)),
        });
    let own = it.laptop.write("own.crt", certificate);
    it.cluster(json!({"server": format!("{url}/k8s/c-1"), "certificate-authority": own}), &[]);
    it.cluster(
        json!({"server": url, "certificate-authority": own, "tls-server-name": "other.test"}),
        &["cannot trust"],
    );
    it.cluster(json!({"certificate-authority": own}), &["cannot trust", "unknown authority"]);

    let silent = serve(|mut client| std::io::copy(&mut client, &mut std::io::sink()).map(drop));
    let config = it.laptop.kubeconfig(json!({"server": format!("http://{silent}")}), json!({}));
    it.compare(&config, "", "--request-timeout 300ms", &["does not answer within 300ms"]);
    it.finish();
}

#[test]
fn users_sign_in_as_they_do_with_kubectl() {
    let mut it = Comparison::new("users");
    let token = it.laptop.token.clone();
    it.laptop.write("token", format!("{token}\n"));
    it.user(json!({"token": null, "tokenFile": "token"}), &[]);
    it.user(json!({"token": "stale", "tokenFile": "token"}), &[]);
    it.user(json!({"tokenFile": "", "client-certificate": "", "client-key-data": "", "username": ""}), &[]);
    it.user(json!({"token": "wrong"}), &["does not accept your credentials; sign in again"]);
    it.user(json!({"token": null, "tokenFile": "absent"}), &["tokenFile", "No such file"]);
    it.user(json!({"as": "admin"}), &["cannot impersonate"]);

    // Without extensions, OpenSSL 3.0 issues version 1.
    let home = it.laptop.path("");
    let pki = cluster_dir().join("pki").display().to_string();
    for arguments in [
        "ecparam -name prime256v1 -genkey -out key".to_string(),
        "req -new -key key -subj /O=system:masters/CN=old -out request".into(),
        format!("x509 -req -in request -CA {pki}/ca.crt -CAkey {pki}/ca.key -set_serial 1 -out certificate"),
    ] {
        run(&format!("env -C {home} /usr/bin/openssl {arguments}")).ok();
    }
    assert_contains(&run(&format!("/usr/bin/openssl x509 -text -in {home}certificate")).ok(), &["Version: 1"]);
    it.user(json!({"token": null, "client-certificate": "certificate", "client-key": "key"}), &[]);
    it.user(json!({"token": null, "client-certificate": "certificate"}), &["has no client-key"]);

    let identity =
        json!({"clientCertificateData": it.laptop.read("certificate"), "clientKeyData": it.laptop.read("key")});
    let expired = json!({"token": token, "expirationTimestamp": "2001-01-01T00:00:00Z"});
    for status in [identity, expired, json!({"token": token})] {
        it.laptop.write("status", status.to_string());
        it.user(it.laptop.plugin(""), &[]);
    }
    let mut user = it.laptop.plugin(r#"test "$A,${B-unset}" = a,; echo "$KUBERNETES_EXEC_INFO" | grep -q 6443"#);
    user["exec"]["env"] = json!([{"name": "A", "value": "a"}, {"name": "B", "value": ""}]);
    user["exec"]["provideClusterInfo"] = true.into();
    it.user(user, &[]);
    let mut user = it.laptop.plugin("exit 3");
    it.user(user.clone(), &["the sign-in plugin bash failed", "3"]);
    user["exec"]["interactiveMode"] = "Always".into();
    it.user(user.clone(), &["needs a terminal"]);
    user["exec"] = json!({"apiVersion": user["exec"]["apiVersion"], "interactiveMode": "Never", "command": "absent-plugin", "installHint": "Get it\nfrom IT."});
    it.user(user.clone(), &["absent-plugin is not installed", "Get it from IT."]);
    user["token"] = token.clone().into();
    it.user(user, &[]);
    it.user(it.laptop.plugin("cat token; exit"), &["printed no ExecCredential"]);

    let (url, certificate) = issuer(token, it.refreshes.clone());
    let trust = format!("SSL_CERT_FILE={}", it.laptop.write("issuer.crt", certificate));
    let expired = format!("e30.{}.e30", BASE64_URL_SAFE_NO_PAD.encode(r#"{"exp": 1}"#));
    let config = json!({"idp-issuer-url": url, "client-id": "a", "id-token": expired, "refresh-token": "r0"});
    let mut user = json!({"token": null, "auth-provider": {"name": "oidc", "config": config}});
    it.patched(json!({}), user.clone(), &trust, &[]);
    user["auth-provider"]["config"]["refresh-token"] = Value::Null;
    it.patched(json!({}), user, &trust, &["auth-provider gives no token", "sign in again"]);
    it.finish();
}

#[test]
fn the_curve_p521_is_named() {
    let laptop = Laptop::new(&Sandbox::new("curve"), "--clusterrole view");
    let openssl = format!("env -C {} /usr/bin/openssl", laptop.path(""));
    for (name, curve, signer) in [("ca", "P-521", ""), ("leaf", "P-256", "-CA ca.crt -CAkey ca.key")] {
        let key = format!("-newkey ec -pkeyopt ec_paramgen_curve:{curve} -nodes -keyout {name}.key");
        let extensions = "-addext subjectAltName=IP:127.0.0.1";
        let basic = if signer.is_empty() { "" } else { "-addext basicConstraints=CA:false" };
        run(&format!("{openssl} req -x509 {key} -subj /CN={name} {extensions} {basic} {signer} -out {name}.crt")).ok();
    }
    let refusal = |cluster, user| {
        let config = laptop.write("config", laptop.kubeconfig(cluster, user).to_string());
        run(&format!("{TOLLGATE} connect db --kubeconfig {config}")).refusal()
    };
    let user = json!({"token": null, "client-certificate": "ca.crt", "client-key": "ca.key"});
    assert_contains(&refusal(json!({}), user), &["client-key has the curve P-521", "ask for one with RSA"]);
    for served in ["leaf", "ca"] {
        let mut server = Background::start(&format!(
            "{openssl} s_server -www -accept 127.0.0.1:0 -cert {served}.crt -key {served}.key"
        ));
        let url = server.line_with("ACCEPT ").replace("ACCEPT ", "https://");
        let cluster = json!({"server": url, "certificate-authority": "ca.crt"});
        assert_contains(&refusal(cluster, json!({})), &["as with the curve P-521; ask for one with RSA"]);
    }
}
