//! The record of a Function's builds, and whether its source needs another.

use serde_json::{Map, Value};

use super::{BuildSource, is_commit, revision};
use crate::{
    api::{Object, function::FunctionStatus, keys},
    model::{fault::Faults, input::decode::decode, pod::image::Image},
};

/// The fields of the status that the annotation repeats.
const RECORD: [&str; 5] = ["builtImage", "builtCommit", "builtSource", "builtFrom", "fetched"];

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

/// What the annotation `keys::BUILT` should hold. Only a Function without an image in its status keeps its own.
pub fn annotation(function: &Object) -> Option<String> {
    let own = function.metadata.annotation(keys::BUILT).filter(|_| function.status["builtImage"].is_null());
    let mut record: Map<String, Value> = own.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
    record.extend(RECORD.iter().filter_map(|field| Some((field.to_string(), function.status.get(field)?.clone()))));
    (!record.is_empty()).then(|| Value::Object(record).to_string())
}

impl BuildSource {
    /// `function` is the stored object that this is the source of.
    pub fn needed(&self, function: &Object) -> Needed {
        let read = |status: &Value| decode::<FunctionStatus>("status", status, &mut Faults::default());
        let last = read(&annotation(function).and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default());
        let wanted = self.fingerprints();
        let of_format_2 =
            || (last.built_source == Some(self.fingerprint()) && self.request.is_empty()).then(|| wanted.clone());
        let from = last.built_from.or_else(of_format_2).unwrap_or_default();
        let is_same_ref = from.commit == wanted.commit;
        let recorded = last.built_commit.filter(|commit| is_commit(commit));
        let named = is_commit(&self.reference).then(|| self.reference.to_ascii_lowercase());
        let fetched = last.fetched.filter(|fetched| fetched.from == wanted.commit && is_commit(&fetched.commit));
        let commit = recorded.clone().filter(|_| is_same_ref).or(named);

        let mut revisions = read(&function.status).revisions.unwrap_or_default();
        revisions
            .retain(|old| commit.is_some() && old.commit == commit && old.built_from.as_ref() == Some(&wanted.image));
        // A commit can have been built twice, and an undo means the image of the revision that it returns to.
        let own_name = revision::name(function.metadata.name().unwrap_or_default(), &function.spec);
        let returned_to =
            revisions.iter().find(|old| !is_same_ref && old.name == own_name).map(|old| old.image.clone());
        let is_same_commit = is_same_ref || (commit.is_some() && commit == recorded);
        let of_last = last.built_image.filter(|_| is_same_commit && from.image == wanted.image);
        let images = returned_to.into_iter().chain(of_last).chain(revisions.into_iter().rev().map(|old| old.image));
        // The policy has judged `pushTo`, and whoever creates a Function can write its annotation.
        let is_pushed = |image: &Image| image.repository() == self.push_to.repository();
        match images.filter_map(|image| Image::try_from(image).ok()).find(is_pushed) {
            Some(image) => Needed::Nothing(Built { image, commit }),
            None if is_same_ref && commit.is_none() => Needed::UnknownCommit,
            None => Needed::Build(commit.or(fetched.map(|fetched| fetched.commit))),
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
    fn a_failed_build_is_tried_again_on_the_commit_that_it_fetched() {
        let commit = "a".repeat(40);
        let status = json!({"fetched": {"commit": commit, "from": source("").fingerprints().commit}});
        let mut restored = Object::default();
        restored.metadata.set_annotation(keys::BUILT, annotation(&Object { status, ..Object::default() }));
        let needed = ["resources: {}", "buildRequest: again"].map(|change| source(change).needed(&restored));
        assert_eq!(needed, [Needed::Build(Some(commit)), Needed::Build(None)]);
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
