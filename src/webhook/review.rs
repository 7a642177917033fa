//! The AdmissionReview envelope. Only what the rules need is parsed: `managedFields` is most of a review.

use std::borrow::Cow;

use k8s_openapi::ByteString;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json, value::RawValue};

use crate::{
    admission::patch::Operation,
    api::{Kind, Metadata, Object},
    model::fault::{Cause, Fault, Faults},
};

/// Parsed JSON can take 90 times its size, so these keep one review to a few tens of MiB.
const MAX_SPEC_BYTES: usize = 128 << 10;
/// Kubernetes allows 256 KiB of annotations, and escaping can multiply that.
const MAX_MAP_BYTES: usize = 1 << 20;

#[derive(Deserialize)]
struct Envelope<R> {
    request: R,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Review<'a> {
    #[serde(borrow)]
    pub uid: Cow<'a, str>,
    #[serde(borrow)]
    pub kind: GroupKind<'a>,
    #[serde(borrow)]
    pub operation: Cow<'a, str>,
    #[serde(borrow, default)]
    pub namespace: Cow<'a, str>,
    #[serde(borrow, default)]
    pub sub_resource: Cow<'a, str>,
    #[serde(borrow, default)]
    pub user_info: User<'a>,
    #[serde(borrow)]
    pub object: Option<RawObject<'a>>,
    #[serde(borrow)]
    pub old_object: Option<RawObject<'a>>,
}

#[derive(Deserialize)]
pub struct GroupKind<'a> {
    #[serde(borrow, default)]
    pub group: Cow<'a, str>,
    #[serde(borrow)]
    pub kind: Cow<'a, str>,
}

#[derive(Default, Deserialize)]
pub struct User<'a> {
    #[serde(borrow, default)]
    pub username: Cow<'a, str>,
    #[serde(borrow)]
    pub uid: Option<&'a RawValue>,
    #[serde(borrow)]
    pub groups: Option<&'a RawValue>,
    #[serde(borrow)]
    pub extra: Option<&'a RawValue>,
}

#[derive(Deserialize)]
pub struct RawObject<'a> {
    #[serde(borrow)]
    metadata: RawMetadata<'a>,
    #[serde(borrow)]
    spec: Option<&'a RawValue>,
    #[serde(borrow)]
    status: Option<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RawMetadata<'a> {
    name: Option<String>,
    generate_name: Option<String>,
    #[serde(borrow)]
    labels: Option<&'a RawValue>,
    #[serde(borrow)]
    annotations: Option<&'a RawValue>,
}

pub enum Unreadable {
    NotAReview,
    /// A review with this uid, whose request has the wrong shape.
    Request(String),
}

impl<'a> Review<'a> {
    pub fn parse(body: &'a [u8]) -> Result<Self, Unreadable> {
        #[derive(Deserialize)]
        struct Uid {
            uid: String,
        }
        serde_json::from_slice(body).map(|Envelope { request }| request).map_err(|_| {
            let envelope = serde_json::from_slice(body);
            envelope.map_or(Unreadable::NotAReview, |Envelope { request: Uid { uid } }| Unreadable::Request(uid))
        })
    }

    /// The object, and on an update the stored one.
    pub fn objects(&self) -> Result<(Object, Option<Object>), Fault> {
        let new =
            self.object.as_ref().ok_or_else(|| Fault::new(Cause::Required, "object", "is missing from the review"))?;
        let Some(old) = self.old_object.as_ref().filter(|_| self.operation == "UPDATE") else {
            return Ok((Object { metadata: new.metadata()?, spec: new.spec()?, status: Value::Null }, None));
        };
        let (spec, old_spec) = match new.spec() {
            Ok(spec) => (spec, old.spec().unwrap_or_default()),
            // An update that leaves the spec alone is never refused. A stand-in that no default can go into says so.
            Err(_) if old.spec.map(RawValue::get) == new.spec.map(RawValue::get) => (false.into(), false.into()),
            Err(fault) => return Err(fault),
        };
        let status = parse("status", old.status, MAX_SPEC_BYTES).unwrap_or_default();
        let old = Object { metadata: old.metadata().unwrap_or_default(), spec: old_spec, status };
        Ok((Object { metadata: new.metadata()?, spec, status: Value::Null }, Some(old)))
    }

    pub fn name(&self) -> &str {
        let metadata = self.object.as_ref().map(|object| &object.metadata);
        metadata.and_then(|metadata| metadata.name.as_deref().or(metadata.generate_name.as_deref())).unwrap_or_default()
    }
}

impl RawObject<'_> {
    pub fn metadata(&self) -> Result<Metadata, Fault> {
        Ok(Metadata {
            name: self.metadata.name.clone(),
            generate_name: self.metadata.generate_name.clone(),
            labels: parse("metadata.labels", self.metadata.labels, MAX_MAP_BYTES)?,
            annotations: parse("metadata.annotations", self.metadata.annotations, MAX_MAP_BYTES)?,
        })
    }

    fn spec(&self) -> Result<Value, Fault> {
        parse("spec", self.spec, MAX_SPEC_BYTES)
    }
}

pub fn parse<T: DeserializeOwned + Default>(field: &str, raw: Option<&RawValue>, max_bytes: usize) -> Result<T, Fault> {
    let Some(text) = raw.map(RawValue::get) else { return Ok(T::default()) };
    if text.len() > max_bytes {
        return Err(Fault::new(Cause::Invalid, field, format!("is larger than {} KiB; shorten it", max_bytes >> 10)));
    }
    serde_json::from_str(text)
        .map_err(|_| Fault::new(Cause::Invalid, field, "has the wrong shape; see `kubectl explain`"))
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Answer<'a> {
    uid: &'a str,
    allowed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch: Option<ByteString>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch_type: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

impl<'a> Answer<'a> {
    pub fn allow(uid: &'a str, patch: &[Operation]) -> Self {
        let patch = serde_json::to_vec(patch).ok().filter(|_| !patch.is_empty()).map(ByteString);
        Self { uid, allowed: true, patch_type: patch.as_ref().map(|_| "JSONPatch"), patch, ..Self::default() }
    }

    /// Always as `Invalid`: for other reasons `kubectl apply` prints the whole patch, passwords and all.
    /// kubectl then shows only the causes, and other clients only the message, so both are filled.
    pub fn refuse(uid: &'a str, kind: Kind, name: &str, faults: &Faults) -> Self {
        let causes = faults.iter().map(|Fault { field, cause, message }| {
            json!({"field": field, "reason": format!("FieldValue{cause:?}"), "message": message})
        });
        let status = json!({
            "code": 422,
            "reason": "Invalid",
            "message": faults.to_string(),
            "details": {"group": kind.group(), "kind": kind, "name": name, "causes": causes.collect::<Vec<_>>()},
        });
        Self { uid, status: Some(status), ..Self::default() }
    }

    pub fn fail(uid: &'a str, code: u16, message: &str) -> Self {
        Self { uid, status: Some(json!({"code": code, "message": message})), ..Self::default() }
    }

    pub fn result(&self) -> &'static str {
        match &self.status {
            None => "allowed",
            Some(status) if status["code"] == 422 => "refused",
            Some(_) => "error",
        }
    }

    pub fn into_json(self) -> Vec<u8> {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Envelope<'a> {
            api_version: &'static str,
            kind: &'static str,
            response: Answer<'a>,
        }
        let envelope = Envelope { api_version: "admission.k8s.io/v1", kind: "AdmissionReview", response: self };
        serde_json::to_vec(&envelope).unwrap_or_default()
    }
}
