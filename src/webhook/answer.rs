//! The response in an AdmissionReview.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    admission::patch::Operation,
    api::Kind,
    model::fault::{Cause, Fault, Faults},
};

#[derive(Default, Serialize)]
pub struct Answer<'a> {
    uid: &'a str,
    allowed: bool,
    #[serde(skip)]
    patch: Vec<Operation>,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

impl<'a> Answer<'a> {
    pub fn allow(uid: &'a str, patch: Vec<Operation>) -> Self {
        Self { uid, allowed: true, patch, ..Self::default() }
    }

    /// Always as `Invalid`: for other reasons `kubectl apply` prints the whole patch, passwords and all.
    /// kubectl then shows only the causes, and other clients only the message, so both are filled.
    pub fn refuse(uid: &'a str, kind: Kind, name: &str, faults: &Faults) -> Self {
        let causes = faults.iter().map(|Fault { field, cause, message }| {
            let cause = if *cause == Cause::Ambiguous { Cause::Invalid } else { *cause };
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

    pub fn refusal(&self) -> Option<&str> {
        self.status.as_ref()?["message"].as_str()
    }

    pub fn result(&self) -> &'static str {
        match &self.status {
            None => "allowed",
            Some(status) if status["code"] == 422 => "refused",
            Some(_) => "error",
        }
    }

    /// The patch is spliced in, as serde would search its base64 for characters to escape: a tenth of a review's time.
    pub fn into_json(self) -> String {
        let mut review = String::with_capacity(2 << 10);
        review.push_str(r#"{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","response":"#);
        review.push_str(&serde_json::to_string(&self).unwrap_or_default());
        if !self.patch.is_empty() {
            review.pop();
            review.push_str(r#","patchType":"JSONPatch","patch":""#);
            BASE64_STANDARD.encode_string(serde_json::to_vec(&self.patch).unwrap_or_default(), &mut review);
            review.push_str(r#""}"#);
        }
        review + "}"
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_is_json_with_or_without_a_patch() {
        let response =
            |patch| serde_json::from_str::<Value>(&Answer::allow("\"", patch).into_json()).unwrap()["response"].take();
        assert_eq!(response(Vec::new()), json!({"uid": "\"", "allowed": true}));
        let patch = BASE64_STANDARD.encode(r#"[{"op":"remove","path":"/a"}]"#);
        assert_eq!(
            response(vec![Operation::Remove { path: "/a".into() }]),
            json!({"uid": "\"", "allowed": true, "patchType": "JSONPatch", "patch": patch})
        );
    }
}
