use serde_json::Value;

use super::{Request, Verdict, privileged};
use crate::{
    api::Object,
    model::proxy::{IMAGE_FIELD, Proxy},
};

pub fn validate(request: &Request<'_>, name: &str, object: &Object, verdict: &mut Verdict) {
    let proxy = Proxy::check(name, &object.spec, &mut verdict.faults);
    if let Some(image) = &proxy.image {
        verdict.apply(request.settings.policy.judge_image(IMAGE_FIELD, image));
    }
    verdict.privileged = privileged::proxy_fields(request.old.map_or(&Value::Null, |old| &old.spec), &object.spec);
}
