//! The record of a Function's builds, and whether its source needs another.

use serde_json::{Map, Value};

use super::{BuildSource, is_commit};
use crate::{
    api::{Object, function::FunctionStatus, keys},
    model::{fault::Faults, input::decode::decode, pod::image::Image},
};

/// The fields of the status that the annotation repeats.
const RECORD: [&str; 4] = ["builtImage", "builtCommit", "builtSource", "builtFrom"];

#[derive(Clone, Debug, PartialEq)]
pub struct Built {
    pub image: Image,
    /// Format 2 did not record it.
    pub commit: Option<String>,
}

#[derive(Debug, PartialEq)]
pub enum Needed {
    Nothing(Built),
    /// A build of this commit, or else of the one that the ref now points to.
    Build(Option<String>),
    /// A build of the same commit as before, which is not known.
    UnknownCommit,
}

/// What the annotation `keys::BUILT` should hold. Only a Function without a record in its status keeps its own.
pub fn annotation(function: &Object) -> Option<String> {
    if function.status["builtImage"].is_null() {
        return function.metadata.annotation(keys::BUILT).map(String::from);
    }
    let fields = RECORD.iter().filter_map(|field| Some((field.to_string(), function.status.get(field)?.clone())));
    Some(Value::Object(Map::from_iter(fields)).to_string())
}

impl BuildSource {
    /// `function` is the stored object that this is the source of.
    pub fn needed(&self, function: &Object) -> Needed {
        let read = |status: &Value| decode::<FunctionStatus>("status", status, &mut Faults::default());
        let last = read(&annotation(function).and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default());
        let wanted = self.fingerprints();
        let from = if last.built_source == Some(self.fingerprint()) { Some(wanted.clone()) } else { last.built_from };
        let from = from.unwrap_or_default();
        let is_same_ref = from.commit == wanted.commit;
        let recorded = last.built_commit.filter(|commit| is_commit(commit));
        let named = is_commit(&self.reference).then(|| self.reference.to_ascii_lowercase());
        let commit = recorded.clone().filter(|_| is_same_ref).or(named);

        let is_same_commit = is_same_ref || (commit.is_some() && commit == recorded);
        let of_last = last.built_image.filter(|_| is_same_commit && from.image == wanted.image);
        let revisions = read(&function.status).revisions.unwrap_or_default().into_iter().rev();
        let earlier = revisions.filter(|revision| {
            commit.is_some() && revision.commit == commit && revision.built_from.as_ref() == Some(&wanted.image)
        });
        let images = of_last.into_iter().chain(earlier.map(|revision| revision.image));
        // The policy has judged `pushTo`, and whoever creates a Function can write its annotation.
        let is_pushed = |image: &Image| image.repository() == self.push_to.repository();
        match images.filter_map(|image| Image::try_from(image).ok()).find(is_pushed) {
            Some(image) => Needed::Nothing(Built { image, commit }),
            None if is_same_ref && commit.is_none() => Needed::UnknownCommit,
            None => Needed::Build(commit),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{model::function::Function, testing::value};

    const SPEC: &str = "source: {git: {url: 'https://a.test/a', ref: main}, pushTo: r.test/a}";

    fn source(change: &str) -> BuildSource {
        let mut spec = value(SPEC);
        json_patch::merge(&mut spec["source"], &value(&format!("{{{change}}}")));
        Function::check("a", &spec, &mut Faults::default()).pod.source.unwrap()
    }

    fn image(digit: &str) -> String {
        format!("r.test/a@sha256:{}", digit.repeat(64))
    }

    fn built(digit: &str, commit: Option<&String>) -> Needed {
        Needed::Nothing(Built { image: image(digit).try_into().unwrap(), commit: commit.cloned() })
    }

    #[test]
    fn only_the_git_source_or_a_request_moves_the_commit_with_or_without_the_status() {
        let [earlier, last, other] = ["a", "b", "c"].map(|digit| digit.repeat(40));
        let from = source("").fingerprints();
        let status = json!({
            "builtImage": image("2"), "builtCommit": last, "builtSource": source("").fingerprint(), "builtFrom": from,
            "revisions": [{"image": image("1"), "commit": earlier, "builtFrom": from.image}],
        });
        let stored = Object { status, ..Object::default() };
        let mut restored = Object::default();
        restored.metadata.set_annotation(keys::BUILT, annotation(&stored));
        for (change, expected) in [
            ("", built("2", Some(&last))),
            ("secret: a, resources: {limits: {cpu: 1}}", built("2", Some(&last))),
            (&format!("git: {{ref: {}}}", last.to_uppercase()), built("2", Some(&last))),
            ("contextDir: b", Needed::Build(Some(last.clone()))),
            ("pushTo: r.test/b", Needed::Build(Some(last.clone()))),
            (&format!("git: {{ref: {other}}}"), Needed::Build(Some(other.clone()))),
            ("git: {ref: next}", Needed::Build(None)),
            ("git: {url: 'https://a.test/b'}", Needed::Build(None)),
            ("buildRequest: again", Needed::Build(None)),
        ] {
            assert_eq!(
                [&source(change).needed(&stored), &source(change).needed(&restored)],
                [&expected; 2],
                "{change}"
            );
        }
        assert_eq!(source(&format!("git: {{ref: {earlier}}}")).needed(&stored), built("1", Some(&earlier)));
    }

    #[test]
    fn a_build_of_format_2_stays_and_is_not_repeated_from_another_commit() {
        let mut status = json!({"builtImage": image("1"), "builtSource": "ed3ce4a01da8"});
        let needed =
            |change, status: &Value| source(change).needed(&Object { status: status.clone(), ..Object::default() });
        assert_eq!(needed("", &status), built("1", None));
        status["builtFrom"] = json!(source("").fingerprints());
        assert_eq!(
            [needed("secret: a", &status), needed("contextDir: b", &status)],
            [built("1", None), Needed::UnknownCommit]
        );
    }

    #[test]
    fn an_annotation_cannot_name_an_image_outside_the_repository() {
        let mut function = Object::default();
        let forged = json!({"builtImage": "other.test/a", "builtCommit": "--upload-pack=a", "builtSource": source("").fingerprint()});
        function.metadata.set_annotation(keys::BUILT, Some(forged.to_string()));
        assert_eq!(source("").needed(&function), Needed::UnknownCommit);
    }
}
