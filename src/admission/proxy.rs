use super::{Request, Verdict};
use crate::{
    api::Object,
    model::{
        fault::Faults,
        proxy::{IMAGE_FIELD, Proxy},
    },
};

pub fn validate(request: &Request<'_>, name: &str, object: &Object, verdict: &mut Verdict) {
    let proxy = Proxy::check(name, &object.spec, &mut verdict.faults);
    let old = request.old.map(|old| Proxy::check(name, &old.spec, &mut Faults::default()));
    if let Some(image) = &proxy.image {
        verdict.apply(request.settings.policy.judge_image(IMAGE_FIELD, image));
        if old.as_ref().is_none_or(|old| old.image != proxy.image) {
            verdict.privileged.push(IMAGE_FIELD);
        }
    }
}
