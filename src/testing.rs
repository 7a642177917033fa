//! What the unit tests share.

use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};
use serde_json::Value;

use crate::{
    api::Object,
    model::{
        input::yaml,
        session::keys::{Identity, Pin, SessionKeys, SigningKey},
        settings::Settings,
    },
};

/// The same cases on every run. `PROPTEST_CASES` asks for more.
pub fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(9443), failure_persistence: None, ..Config::default() }
}

pub fn value(text: &str) -> Value {
    yaml::read(text.as_bytes()).unwrap().remove(0).value
}

pub fn object(text: &str) -> Object {
    serde_json::from_value(value(text)).unwrap()
}

pub fn settings(text: &str) -> Settings {
    Settings::parse(text.as_bytes()).unwrap()
}

/// Its private key was thrown away.
pub const PUBLIC_KEY: &str = "-----BEGIN PUBLIC KEY-----
MFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAEk3HKd9ImfvhefiOQKgZ1zbEehezb
cKBdZW/+FMqFYhRyxajFNcpUVvJ5wir6Ewfqa8QXqAf2yQMSqhvMmTlDNQ==
-----END PUBLIC KEY-----
";

/// Keys that are the same in every run. Envoy's is only a stand-in, so that the repository holds no private key.
pub fn session_keys() -> SessionKeys {
    let identity =
        Identity { certificate: "CERTIFICATE".into(), private_key: "KEY".into(), public_key: PUBLIC_KEY.into() };
    SessionKeys {
        signing: SigningKey::new(&[7; 32]).unwrap(),
        envoy: identity.clone(),
        control: identity,
        control_pin: Pin::of_public_key(PUBLIC_KEY).unwrap(),
    }
}

/// JSON of any shape, with our own field names mixed in so that it gets past the first level.
pub fn any_json() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        "[ -~é\n]{0,8}".prop_map(Value::from),
    ];
    let key = "host|port|proxy|name|replicas|template|spec|envoy|image|resources|limits|allowedDestinations|env|volumes|path|expose|scale|min|[a/~é]{0,3}";
    leaf.prop_recursive(4, 24, 4, move |inner| {
        prop_oneof![
            1 => prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            3 => prop::collection::btree_map(key, inner, 0..4).prop_map(|map| Value::Object(map.into_iter().collect())),
        ]
    })
}

/// Fails if a generated file has drifted from the code. `make generate` writes it instead.
pub fn assert_generated(path: &str, expected: &str) {
    let path = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join(path);
    if std::env::var_os("TOLLGATE_GENERATE").is_some() {
        std::fs::write(&path, expected).unwrap();
    }
    assert!(
        std::fs::read_to_string(&path).unwrap() == expected,
        "{} is out of date; run `make generate`",
        path.display()
    );
}
