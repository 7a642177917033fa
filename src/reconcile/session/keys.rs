//! Makes the Secret with the keys for Sessions. It is never changed: deleting it ends every Session.

use std::sync::Arc;

use futures::FutureExt;
use ring::rand::{SystemRandom, generate};
use serde_json::{Value, json};

use crate::{
    caches::sessions::KeysRecord,
    model::session::keys::SigningKey,
    reconcile::Context,
    runtime::{
        Key,
        cache::State,
        controller::{Failure, Flow, Outcome, Reconciler, Requeue, Step, Why},
        write::{self, ApiObject},
    },
    tls::pinned::new_identity,
};

pub struct KeysController {
    pub(in crate::reconcile) context: Arc<Context>,
}

impl Reconciler for KeysController {
    const NAME: &str = "keys";
    const STEPS: &[Step<Self>] = &[("create", |this, secret| this.create(secret).boxed())];
    type Pass = Key;

    fn read(&self, secret: &Key) -> Result<Key, Why> {
        let keys = &self.context.caches.keys;
        if keys.state(&secret.namespace) != State::Loaded {
            return Err("the Secret cannot be watched yet");
        }
        keys.get(secret).is_none_or(|record| record.0.is_none()).then(|| secret.clone()).ok_or("the keys exist")
    }

    async fn report(&self, _: Key, _: Option<&Failure>) -> Result<Option<Requeue>, write::Error> {
        Ok(None)
    }
}

impl KeysController {
    async fn create(&self, secret: &Key) -> Outcome {
        let Context { client, caches, .. } = &*self.context;
        let fail = |cause: &str| write::Error::Call {
            action: "create",
            kind: "Secret".into(),
            name: secret.name.to_string(),
            cause: cause.into(),
        };
        if caches.keys.get(secret).is_some() {
            return Err(fail("it exists without valid keys; delete it"));
        }
        let data = new_keys().ok_or_else(|| fail("the system gives no random numbers"))?;
        let manifest = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": secret.name}, "immutable": true, "data": data});
        let version = ApiObject::new(client, &caches.keys.resource, secret).create(manifest).await?;
        caches.keys.caught_up(secret, version).await;
        tracing::info!(%secret, "made the keys for Sessions");
        Ok(Flow::Continue)
    }
}

fn new_keys() -> Option<Value> {
    let signing: [u8; SigningKey::BYTES] = generate(&SystemRandom::new()).ok()?.expose();
    Some(KeysRecord::data(&signing, new_identity().ok()?, new_identity().ok()?))
}
