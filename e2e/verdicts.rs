//! One table of cases, through `tollgate check` and through the API server.

use crate::support::*;

/// A kind, a name and a spec; and each refused field with a part of its reason.
type Case = (&'static str, &'static str, &'static str, &'static [(&'static str, &'static str)]);

const LONG: &str = "a123456789b123456789c123456789d123456789e123456789f123456789abcd";

#[rustfmt::skip]
const CASES: &[Case] = &[
    ("Tunnel", "db", "{host: db.allowed.test, port: 5432}", &[]),
    ("Tunnel", "db", "{host: ' DB_1.Allowed.Test. ', port: 5432.0, proxy: {}}", &[]),
    ("Tunnel", "db", "{host: bücher.allowed.test, port: 0x1538, proxy: null}", &[]),
    ("Tunnel", "db", "{host: '[::ffff:10.244.0.7]', port: 1}", &[]),
    ("Tunnel", "db", "null", &[("spec.host", "is required"), ("spec.port", "is required")]),
    ("Tunnel", "db", "[db, 5432]", &[("spec", "must be a map")]),
    ("Tunnel", "1.db", "{host: 'a b', port: 70000, proxy: {name: Edge}}", &[
        ("metadata.name", "cannot name a Service"), ("spec.host", "must be a DNS name"),
        ("spec.port", "use 1 to 65535"), ("spec.proxy.name", "lower-case"),
    ]),
    ("Tunnel", LONG, "{host: db.allowed.test, port: 1}", &[("metadata.name", "at most 63")]),
    ("Tunnel", "db", "{host: 'db:5432'}", &[("spec.host", "write host: \"db\" and port: 5432"), ("spec.port", "is required")]),
    ("Tunnel", "db", "{host: 'postgres://user:hunter2@db/app', port: '5432'}", &[
        ("spec.host", "write host: \"db\" and port: 5432"), ("spec.port", "remove the quotes"),
    ]),
    ("Tunnel", "db", "{host: no, port: 99999999999, proxy: edge}", &[
        ("spec.host", "put it in quotes"), ("spec.port", "out of range"), ("spec.proxy", "must be a map"),
    ]),
    ("Tunnel", "db", "{host: db.allowed.test, port: 1, prot: 2}", &[("spec.prot", "unknown field")]),
    ("Tunnel", "db", "{host: LOCALHOST., port: 1}", &[("spec.host", "a loopback name")]),
    ("Tunnel", "db", "{host: '0xA9FEA9FE', port: 80}", &[("spec.host", "a link-local address")]),
    ("Tunnel", "db", "{host: vault.allowed.test, port: 1}", &[("spec.host", "rule \"vault\" denies")]),
    ("Tunnel", "db", "{host: db.allowed.test, port: 22}", &[("spec.port", "rule policy.deny[1] denies")]),
    ("Tunnel", "db", "{host: 192.0.2.1, port: 1}", &[("spec.host", "no allow rule (\"test-network\")")]),
    ("Proxy", "a.b", "null", &[]),
    ("Proxy", "edge", "{replicas: 0, template: {spec: {imagePullSecrets: [{}], envoy: {image: envoyproxy/envoy:v1, resources: {limits: {cpu: 1}}}}}}", &[]),
    ("Proxy", LONG, "{replicas: -1}", &[("metadata.name", "cannot go in a label"), ("spec.replicas", "use 0 to 100")]),
    ("Proxy", "edge", "{template: {spec: {nodeSelector: {a: b c}, envoy: {image: Envoy}}}}", &[
        ("spec.template.spec.nodeSelector.a", "not a valid label value"), ("spec.template.spec.envoy.image", "not an image reference"),
    ]),
    ("Proxy", "edge", "{template: {spec: {envoy: {image: example.com/envoy}}}}", &[("spec.template.spec.envoy.image", "policy.imagePrefixes")]),
    ("Proxy", "edge", "{template: {spec: {envoy: {resources: {requests: {cpu: 2, memory: 64MB}, limits: {cpu: 500m, gpu: 1, memory: 0.5}}}}}}", &[
        ("spec.template.spec.envoy.resources.requests.cpu", "more than the limit of 500m"),
        ("spec.template.spec.envoy.resources.requests.memory", "not a quantity"),
        ("spec.template.spec.envoy.resources.limits.gpu", "not a resource"),
        ("spec.template.spec.envoy.resources.limits.memory", "less than a byte"),
    ]),
    ("Proxy", "edge", "{allowedDestinations: [{}, {cidrs: [10/8], ports: [0]}]}", &[
        ("spec.allowedDestinations[0]", "would allow everything"),
        ("spec.allowedDestinations[1].cidrs[0]", "not an address range"),
        ("spec.allowedDestinations[1].ports[0]", "not a port"),
    ]),
    ("Proxy", "edge", "{allowedDestinations: null, allowFrom: [{namespaceSelector: {}, podSelector: null}]}", &[
        ("spec.allowedDestinations", "would allow every destination"), ("spec.allowFrom[0].podSelector", "could select everything"),
    ]),
    ("Proxy", "edge", "{allowedDestinations: [{hosts: [a], ports: null}, {hosts: [], ports: [1]}]}", &[
        ("spec.allowedDestinations[0].ports", "would allow every port"), ("spec.allowedDestinations[1].hosts", "would allow every host"),
    ]),
    ("Proxy", "edge", "{template: {spec: {envoy: {image: envoyproxy/envoy:v1.38.2}}}}", &[("spec.template.spec.envoy.image", "use v1.39 or later")]),
    ("Tunnel", "db", "{host: db.allowed.test, port: 1, sessions: null}", &[("spec.sessions", "would leave the Tunnel open")]),
    ("Tunnel", "db", "{host: db.allowed.test, port: 1, expose: {sourceRanges: []}}", &[("spec.expose.sourceRanges", "would admit every client")]),
    ("Proxy", "edge", "{allowedDestinations: []}", &[("spec.allowedDestinations", "is empty")]),
    ("Tunnel", "db", "{host: db.allowed.test, port: 1, idleTimeout: 5, connectTimeout: 0s, maxConnections: 0, healthCheck: {interval: soon}}", &[
        ("spec.idleTimeout", "write 5s"), ("spec.connectTimeout", "use 1ms or more"),
        ("spec.maxConnections", "use 1 or more"), ("spec.healthCheck.interval", "not a duration"),
    ]),
    ("Tunnel", "db", "{host: db.allowed.test, port: 1, idleTimeout: 30M, connectTimeout: 5S, sessions: {required: true, maxDuration: 30M}}", &[
        ("spec.idleTimeout", "write 30m for minutes"), ("spec.sessions.maxDuration", "could mean minutes or months"),
    ]),
    ("Proxy", "edge", "{drainTimeout: 30}", &[("spec.drainTimeout", "write 30s")]),
    ("Function", "hello", "{image: localhost/a, drainTimeout: '30', health: {startupTimeout: 5M}}", &[
        ("spec.drainTimeout", "write 30s"), ("spec.health.startupTimeout", "write 5m for minutes"),
    ]),
    ("Proxy", "edge", "{allowFrom: [{}, {podSelector: {app: a}}], template: {metadata: {labels: {tollgate.dev/a: b}}, spec: {tolerations: [{key: 1}]}}}", &[
        ("spec.allowFrom[0]", "needs either an ipBlock"), ("spec.allowFrom[1].podSelector.app", "not a field here"),
        ("spec.template.metadata.labels.tollgate.dev/a", "is reserved"), ("spec.template.spec.tolerations[0].key", "must be text"),
    ]),
    ("Tunnel", "db", "{host: db.allowed.test, port: 1, expose: {public: true, hostname: db.example.test}}", &[
        ("spec.expose.sourceRanges", "required for a public address"), ("spec.expose.public", "set expose.public"),
        ("spec.expose.hostname", "outside expose.domains"),
    ]),
    ("Tunnel", "db", "{host: prod.allowed.test, port: 1, sessions: {required: true, maxDuration: 1h}}", &[]),
    ("Tunnel", "db", "{host: prod.allowed.test, port: 1, sessions: {required: false}}", &[("spec.sessions.required", "rule \"production\" requires Sessions")]),
    ("Tunnel", "db", "{host: db.allowed.test, port: 1, sessions: {maxDuration: 1s}}", &[("spec.sessions.required", "is required"), ("spec.sessions.maxDuration", "use 5s or more")]),
    ("Tunnel", "db", "{host: db.allowed.test, port: 1, sessions: {required: true}, expose: {}}", &[("spec.expose", "cannot be used with spec.sessions")]),
    ("Session", "a", "{publicKey: 'PRIVATE KEY hunter2', duration: 0s}", &[
        ("spec.tunnel", "is required"), ("spec.publicKey", "holds a private key"), ("spec.duration", "use 5s or more"),
    ]),
    ("NodePool", "pool", "{instanceType: m7i.large, size: 0}", &[]),
    ("NodePool", "pool", "{size: -1}", &[("spec.instanceType", "is required"), ("spec.size", "is negative")]),
    ("Function", "hello", "{image: localhost/a, source: {git: {url: 'https://u:hunter2@a.allowed.test/a', ref: --upload-pack=x}, contextDir: ../x}}", &[
        ("spec.image", "cannot go with source"), ("spec.source.git.url", "must not hold credentials"), ("spec.source.git.ref", "must be like main"),
        ("spec.source.contextDir", "without '..'"), ("spec.source.pushTo", "is required"),
    ]),
    ("Function", "hello", "{source: {git: {url: 'git://0x7f.1/a'}, pushTo: localhost/a}}", &[("spec.source.git.url", "a loopback address")]),
    ("Function", "hello", "{source: {git: {url: 'ext::sh -c id'}, pushTo: localhost/a}}", &[("spec.source.git.url", "must be an https, http or git URL")]),
    ("Function", "hello", "{image: localhost/a}", &[]),
    ("Function", LONG.split_at(55).0, "{image: localhost/a, deployer: keda}", &[("metadata.name", "too long for KEDA")]),
    ("Function", LONG.split_at(59).0, "{image: localhost/a}", &[("metadata.name", "too long for Dapr")]),
    ("Function", LONG.split_at(59).0, "{image: localhost/a, annotations: {dapr.io/app-id: a}}", &[]),
    ("Function", "hello", "{image: localhost/a, command: run, drainTimeout: 2h, health: {tcp: true, liveness: /, startupTimeout: 0s}}", &[
        ("spec.command", "must be a list"), ("spec.drainTimeout", "is too long"),
        ("spec.health.liveness", "cannot go with tcp"), ("spec.health.startupTimeout", "is too short"),
    ]),
    ("Function", "hello", "{image: localhost/a, deployer: keda, volumes: [{secret: tls.example.com, path: /tls}], expose: {type: Route, host: A.Example.Test.}}", &[]),
    ("Function", "Hello", "null", &[("metadata.name", "cannot name a Service"), ("spec.image", "is required")]),
    ("Function", "hello", "{image: example.com/a, deployer: knative, port: 0}", &[
        ("spec.image", "policy.imagePrefixes"), ("spec.deployer", "must be `raw` or `keda`"), ("spec.port", "use 1 to 65535"),
    ]),
    ("Function", "hello", "{image: localhost/a, env: [{name: A}, {name: A}, {name: B=hunter2}, {name: C, value: 1}, {name: D, valueFrom: {}}]}", &[
        ("spec.env[1].name", "A is set twice"), ("spec.env[2].name", "not a variable's name"),
        ("spec.env[3].value", "put it in quotes"), ("spec.env[4].valueFrom", "exactly one"),
    ]),
    ("Function", "hello", "{image: localhost/a, runAsUser: -1, env: [{name: A, valueFrom: {fieldRef: {fieldPath: spec.host}}}, {name: B, valueFrom: {resourceFieldRef: {resource: limits.cpu, divisor: 1Mi}}}]}", &[
        ("spec.runAsUser", "use 0 or more"), ("spec.env[0].valueFrom.fieldRef.fieldPath", "cannot go in a variable"),
        ("spec.env[1].valueFrom.resourceFieldRef.divisor", "one of 1, 1m"),
    ]),
    ("Function", "hello", "{image: localhost/a, schedules: [{name: a, cron: '0 24 * * *', timeZone: Europe/Pariss, path: hunter2, timeout: 2d}, {name: a}]}", &[
        ("spec.schedules[0].cron", "as its hour; use 0 to 23"), ("spec.schedules[0].timeZone", "write one like Europe/Paris"),
        ("spec.schedules[0].path", "must be a URL's path"), ("spec.schedules[0].timeout", "is too long"),
        ("spec.schedules[1].name", "is used twice"), ("spec.schedules[1].cron", "is required"),
    ]),
    ("Function", "hello", "{image: localhost/a, volumes: [{secret: a}, {configMap: b, path: /b}, {emptyDir: {}, path: //b/}, {path: /c}]}", &[
        ("spec.volumes[0].path", "is required"), ("spec.volumes[2].path", "mounted twice"), ("spec.volumes[3]", "exactly one"),
    ]),
    ("Function", "hello", "{image: localhost/a, scale: {min: 3, max: 2}, resources: {requests: {memory: 1Gi}, limits: {memory: 1G}}}", &[
        ("spec.scale.max", "less than the min"), ("spec.resources.requests.memory", "more than the limit"),
    ]),
    ("Function", "hello", "{image: localhost/a, scale: {min: 0, max: 2}, labels: {a: b c, function.knative.dev/name: x}, annotations: {tollgate.dev/x: z}}", &[
        ("spec.scale.min", "deployer: keda"), ("spec.labels.a", "not a valid label value"),
        ("spec.labels.function.knative.dev/name", "is reserved"), ("spec.annotations.tollgate.dev/x", "is reserved"),
    ]),
    ("Function", "hello", "{image: localhost/a, expose: {host: a.fn.test}}", &[("spec.expose.type", "is required")]),
    ("Function", "hello", "{image: localhost/a, expose: {type: Ingress, host: evilfn.test, gateway: {name: a}}}", &[
        ("spec.expose.host", "outside functions.allowedDomains"), ("spec.expose.gateway", "applies only to type HTTPRoute"),
    ]),
];

#[test]
fn check_and_the_api_server_give_the_same_verdicts() {
    let sandbox = Sandbox::new("policy-verdicts");
    for (kind, name, spec, expected) in CASES {
        let manifest = manifest(kind, &format!("\"{name}\""), spec);
        let checked =
            pipe(&format!("{TOLLGATE} check --config e2e/settings.yaml -n {} -o json -", sandbox.name), &manifest);
        let applied = sandbox.dry_run(&manifest);
        let context = format!("{manifest}{}{}", checked.stdout, applied.stderr);
        assert_eq!([checked.code, applied.code], [i32::from(!expected.is_empty()); 2], "{context}");
        assert!(!(checked.stdout.clone() + &applied.stderr).contains("hunter2"), "{context}");

        let mut errors = items(&serde_json::from_str::<Value>(&checked.stdout).unwrap()["findings"]);
        errors.retain(|finding| finding["severity"] == "error");
        assert_eq!(errors.len(), expected.len(), "{context}");
        for (field, reason) in *expected {
            let message = text(&errors.iter().find(|error| error["field"] == *field).expect(&context)["message"]);
            assert_contains(&message, &[reason]);
            // Unknown fields are the API server's own refusal, in its own words.
            let printed = if *reason == "unknown field" {
                format!("unknown field \"{field}\"")
            } else {
                format!("{field}: {message}")
            };
            assert_contains(&applied.stderr, &[&printed]);
        }
    }
    assert!(tollgate::replicas().iter().all(|replica| !replica.log().contains("hunter2")));
}
