//! Calls the API server without the cost of starting kubectl.

use std::collections::HashMap;

use futures::StreamExt;
use kube::{Client, api::WatchEvent};

use crate::support::*;

pub struct Api {
    runtime: tokio::runtime::Runtime,
    client: Client,
}

pub fn tunnels(namespace: &str) -> String {
    format!("/apis/ktunnels.int128.github.io/v1/namespaces/{namespace}/tunnels")
}

pub fn core(namespace: &str, resource: &str) -> String {
    format!("/api/v1/namespaces/{namespace}/{resource}")
}

pub fn tunnel_json(proxy: &str, name: &str, host: &str, port: u16) -> Value {
    serde_saphyr::from_str(&tunnel_on(proxy, name, host, port)).unwrap()
}

impl Api {
    pub fn new() -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        Self { client: runtime.block_on(Client::try_default()).unwrap(), runtime }
    }

    async fn send(&self, method: &str, path: &str, body: &Value) -> Value {
        let content_type = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let request = hyper::Request::builder().method(method).uri(path).header("content-type", content_type);
        self.client.request(request.body(body.to_string().into()).unwrap()).await.unwrap()
    }

    pub fn create(&self, path: &str, object: &Value) -> Value {
        self.runtime.block_on(self.send("POST", path, object))
    }

    pub fn patch(&self, path: &str, patch: &Value) {
        self.runtime.block_on(self.send("PATCH", path, patch));
    }

    /// The first `count` objects for which `holds` is true.
    pub fn watch_until(&self, path: &str, field_selector: &str, count: usize, holds: fn(&Value) -> bool) -> Vec<Value> {
        let request =
            hyper::Request::get(format!("{path}?watch=true&timeoutSeconds=280&fieldSelector={field_selector}"));
        self.runtime.block_on(async {
            let mut events =
                self.client.request_events::<Value>(request.body(Vec::new()).unwrap()).await.unwrap().boxed();
            let mut found = HashMap::new();
            while found.len() < count {
                if let WatchEvent::Added(object) | WatchEvent::Modified(object) = events.next().await.unwrap().unwrap()
                    && holds(&object)
                {
                    found.insert(text(&object["metadata"]["name"]), object);
                }
            }
            found.into_values().collect()
        })
    }

    /// Sixteen at a time.
    pub fn create_all(&self, objects: impl Iterator<Item = (String, Value)>) {
        let create = |(path, object): (String, Value)| async move { drop(self.send("POST", &path, &object).await) };
        self.runtime.block_on(futures::stream::iter(objects).for_each_concurrent(16, create));
    }
}
