//! The request in an AdmissionReview. Only what the rules need is parsed: `managedFields` is most of a review.

use std::borrow::Cow;

use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::{Value, value::RawValue};

use crate::{
    api::{Map, Metadata, Object, session},
    model::{
        fault::{Cause, Fault},
        input::limits::MAX_SPEC_BYTES,
    },
};

/// Parsed JSON can take 90 times its size, so this and `MAX_SPEC_BYTES` keep one review to a few tens of MiB.
/// Kubernetes allows 256 KiB of annotations, and escaping can multiply that.
const MAX_MAP_BYTES: usize = 1 << 20;

/// The API server's limit on request headers, from which identities come.
const MAX_IDENTITY_BYTES: usize = 1 << 20;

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
    #[serde(borrow, default, rename = "name")]
    pub requested_name: Cow<'a, str>,
    #[serde(default)]
    pub dry_run: bool,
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
    uid: Option<&'a RawValue>,
    #[serde(borrow)]
    groups: Option<&'a RawValue>,
    #[serde(borrow)]
    extra: Option<&'a RawValue>,
}

impl User<'_> {
    pub fn whole(&self) -> session::User {
        session::User {
            username: self.username.to_string(),
            uid: parse("uid", self.uid, MAX_IDENTITY_BYTES).unwrap_or_default(),
            groups: parse("groups", self.groups, MAX_IDENTITY_BYTES).unwrap_or_default(),
            extra: parse("extra", self.extra, MAX_IDENTITY_BYTES).unwrap_or_default(),
        }
    }
}

#[derive(Deserialize)]
pub struct RawObject<'a> {
    #[serde(borrow)]
    metadata: RawMetadata<'a>,
    #[serde(borrow)]
    spec: Option<&'a RawValue>,
    #[serde(borrow)]
    status: Option<&'a RawValue>,
    #[serde(borrow)]
    data: Option<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RawMetadata<'a> {
    name: Option<String>,
    generate_name: Option<String>,
    #[serde(borrow)]
    uid: Option<Cow<'a, str>>,
    deletion_timestamp: Option<IgnoredAny>,
    owner_references: Option<Vec<IgnoredAny>>,
    finalizers: Option<Vec<IgnoredAny>>,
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
        // Checked once, and not for each string.
        let body = str::from_utf8(body).map_err(|_| Unreadable::NotAReview)?;
        serde_json::from_str(body).map(|Envelope { request }| request).map_err(|_| {
            let envelope = serde_json::from_str(body);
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
            // An update that leaves the spec alone is never refused. Both specs become `false`, which
            // compares as unchanged and takes no defaults.
            Err(_) if old.spec.map(RawValue::get) == new.spec.map(RawValue::get) => (false.into(), false.into()),
            Err(fault) => return Err(fault),
        };
        let status = parse("status", old.status, MAX_SPEC_BYTES).unwrap_or_default();
        let old = Object { metadata: old.metadata().unwrap_or_default(), spec: old_spec, status };
        Ok((Object { metadata: new.metadata()?, spec, status: Value::Null }, Some(old)))
    }

    pub fn is_terminating(&self) -> bool {
        self.old_object.as_ref().is_some_and(|old| old.metadata.deletion_timestamp.is_some())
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
            owner_references: self.metadata.owner_references.clone(),
            finalizers: self.metadata.finalizers.clone(),
        })
    }

    /// The settings file, if this is Tollgate's ConfigMap.
    pub fn settings_text(&self) -> Option<String> {
        parse::<Map>("data", self.data, MAX_SPEC_BYTES).ok()?.remove("config.yaml")
    }

    pub fn uid(&self) -> Option<&str> {
        self.metadata.uid.as_deref()
    }

    pub fn spec(&self) -> Result<Value, Fault> {
        parse("spec", self.spec, MAX_SPEC_BYTES)
    }
}

fn parse<T: DeserializeOwned + Default>(field: &str, raw: Option<&RawValue>, max_bytes: usize) -> Result<T, Fault> {
    let Some(text) = raw.map(RawValue::get) else { return Ok(T::default()) };
    if text.len() > max_bytes {
        return Err(Fault::new(Cause::Invalid, field, format!("is larger than {} KiB; shorten it", max_bytes >> 10)));
    }
    serde_json::from_str(text)
        .map_err(|_| Fault::new(Cause::Invalid, field, "has the wrong shape; see `kubectl explain`"))
}
