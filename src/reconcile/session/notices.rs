//! Posts one Session's notices to one endpoint, in order. Its keys are the endpoint's name and the Session's uid, so that
//! the queue serves the endpoints in turn, and backs off for each Session by itself.

use std::sync::Arc;

use anyhow::{Result, ensure};
use futures::FutureExt;
use hyper::{Request, header::CONTENT_TYPE};
use k8s_openapi::jiff::Timestamp;

use super::outbox::Queued;
use crate::{
    caches::notices::Credentials,
    model::settings::notices::Endpoint,
    reconcile::Context,
    record::notice,
    runtime::{
        Key,
        controller::{Failure, Flow, Outcome, Reconciler, Requeue, Step, Why},
        web, write,
    },
};

pub struct NoticeController {
    pub(in crate::reconcile) context: Arc<Context>,
}

impl Reconciler for NoticeController {
    const NAME: &str = "notices";
    const STEPS: &[Step<Self>] = &[("post", |this, queue| this.post_all(queue).boxed())];
    type Pass = Key;

    fn read(&self, queue: &Key) -> Result<Key, Why> {
        Ok(queue.clone())
    }

    async fn report(&self, _: Key, _: Option<&Failure>) -> Result<Option<Requeue>, write::Error> {
        Ok(None)
    }
}

impl NoticeController {
    async fn post_all(&self, queue: &Key) -> Outcome {
        let Context { outbox, wake, caches, .. } = &*self.context;
        if caches.notice_secrets.is_loading() {
            return Err(write::Retry::CacheLoading(caches.notice_secrets.name()).into());
        }
        while let Some(queued) = outbox.next(queue) {
            let settings = self.context.settings();
            match settings.notices.iter().find(|endpoint| *endpoint.name == *queue.namespace) {
                Some(endpoint) if !queued.is_too_old() => {
                    if let Err(cause) = self.post(endpoint, &queued).await {
                        outbox.note_failure(queue);
                        let (kind, name) = ("endpoint".into(), endpoint.name.clone());
                        return Err(write::Error::Call { action: "post a notice to", kind, name, cause: cause.into() });
                    }
                    outbox.settle(queue, "delivered");
                }
                _ => {
                    tracing::warn!(id = queued.entry.id, "dropped a notice that is too old, or whose endpoint is gone");
                    outbox.settle(queue, "dropped");
                }
            }
            wake.notice_settled(Key::new(&queued.entry.namespace, &queued.entry.session));
        }
        Ok(Flow::Continue)
    }

    async fn post(&self, endpoint: &Endpoint, Queued { event, entry, .. }: &Queued) -> Result<()> {
        let Credentials { url, key, authority } =
            self.context.caches.notice_credentials(endpoint).map_err(anyhow::Error::msg)?;
        let body = notice::body(endpoint.format, *event, entry).to_string();
        let mut request = Request::post("/").header(CONTENT_TYPE, "application/json").header("webhook-id", &entry.id);
        if let Some(key) = key {
            let now = Timestamp::now().as_second();
            request =
                request.header("webhook-timestamp", now).header("webhook-signature", key.sign(&entry.id, now, &body));
        }
        let (status, _) = web::send(&url, authority.as_deref().map(str::as_bytes), request, body).await?;
        ensure!(status.is_success(), "it answers {status}");
        Ok(())
    }
}
