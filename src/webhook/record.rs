//! Logs the two events that only admission sees: a Session that is refused, and who deletes one.

use k8s_openapi::jiff::Timestamp;

use super::{
    Webhook,
    review::{RawObject, Review},
};
use crate::{
    api::{Kind, session::SessionStatus},
    model::{
        fault::{Faults, clip},
        input::decode::decode,
        session::{MAX_REASON, time_text},
    },
    record::{Entry, Event, Summary},
    runtime::record,
};

impl Webhook {
    pub(super) fn record_refusal(review: &Review<'_>, why: &str) {
        let Some(asked) = Self::summary(review, review.object.as_ref()) else { return };
        // Nothing in it has passed admission, so its stamp is left out, and its text is bounded.
        let [name, tunnel, duration, reason] =
            [&asked.name, &asked.tunnel, &asked.requested_duration, &asked.reason].map(|text| clip(text, MAX_REASON));
        let (uid, user) = (review.uid.to_string(), review.user_info.username.to_string());
        let session =
            Summary { namespace: asked.namespace, name, uid, user, tunnel, duration, reason, ..Summary::default() };
        record::log(&Entry { note: Some(why.into()), ..entry(review, &session, Event::Refused) });
    }

    pub(super) fn record_deletion(&self, review: &Review<'_>) {
        // Several installs can share a cluster.
        let is_ours = self.settings.borrow().runtime.scope(Kind::Session).covers_namespace(&review.namespace);
        if let Some(session) = Self::summary(review, review.old_object.as_ref()).filter(|_| is_ours) {
            record::log(&entry(review, &session, Event::Deleted));
        }
    }

    /// `None` for a dry run.
    fn summary(review: &Review<'_>, object: Option<&RawObject<'_>>) -> Option<Summary> {
        let object = object.filter(|_| !review.dry_run)?;
        let spec = decode("spec", &object.spec().unwrap_or_default(), &mut Faults::default());
        let name = object.metadata().ok().and_then(|metadata| metadata.name.or(metadata.generate_name));
        let uid = object.uid().unwrap_or_default();
        Some(Summary::new(&review.namespace, &name.unwrap_or_default(), uid, spec, SessionStatus::default()))
    }
}

fn entry(review: &Review<'_>, session: &Summary, event: Event) -> Entry {
    Entry::new(session, event, &time_text(Timestamp::now().as_second()), Some(&review.user_info.username))
}
