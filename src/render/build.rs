//! The Job that builds a Function's image. Each step is one program with its arguments, and no user's text becomes shell code.

use serde_json::{Value, json};

use super::{Parent, cloud};
use crate::{
    api::keys,
    model::{
        decode::drop_nulls,
        function::BuildSource,
        image::Image,
        names::{MAX_LABEL, hex_digest, shorten},
        settings::Settings,
    },
};

const DEFAULT_GIT_IMAGE: &str = "docker.io/alpine/git:latest";
const DEFAULT_BUILDAH_IMAGE: &str = "quay.io/buildah/stable:latest";
const DEADLINE_SECONDS: u32 = 3600;

/// The provider supplies this volume.
pub const WORK_VOLUME: &str = "work";
pub const WORK: &str = "/work";
const CHECKOUT: &str = "/work/source";
/// What a build's pods give as their owner's kind. With the Function's own, its Service would select them.
pub const POD_OWNER: &str = "Build";

/// The service account that a provider can give builds.
pub const ACCOUNT: &str = "tollgate-build";

pub fn job_name(function: &str, source: &BuildSource) -> String {
    job_name_with(function, &source.fingerprint())
}

/// Whether some source would give the Function's Job this name.
pub fn is_job_name(function: &str, name: &str) -> bool {
    let fingerprint = name.rsplit('-').next().unwrap_or_default();
    fingerprint.len() == hex_digest("").len() && name == job_name_with(function, fingerprint)
}

fn job_name_with(function: &str, fingerprint: &str) -> String {
    let suffix = format!("-build-{fingerprint}");
    shorten(function, MAX_LABEL - suffix.len()) + &suffix
}

pub fn job(parent: &Parent<'_>, source: &BuildSource, settings: &Settings) -> Value {
    let images = &settings.builds;
    let git = |name, arguments: &[&str]| {
        step(name, images.git_image.as_ref().map_or(DEFAULT_GIT_IMAGE, Image::as_str), "git", arguments)
    };
    let buildah = |name, arguments: &[&str]| {
        let mut step = step(
            name,
            images.buildah_image.as_ref().map_or(DEFAULT_BUILDAH_IMAGE, Image::as_str),
            "buildah",
            arguments,
        );
        step["command"] = json!(["buildah", "--storage-driver=vfs", "--root=/work/storage", "--runroot=/work/run"]);
        mount_secret(step, source, "registry", "/work/.docker")
    };
    let fetch = git(
        "fetch",
        &[
            // A redirect could lead to a host that the policy denies.
            "-c",
            "http.followRedirects=false",
            "-c",
            "credential.helper=store --file=/credentials/git-credentials",
            "-C",
            CHECKOUT,
            "fetch",
            "--depth=1",
            "--",
            &source.url,
            &source.reference,
        ],
    );
    let image = source.push_to.as_str();
    let context = format!("{CHECKOUT}/{}", source.context_dir);
    let volumes = source.secret.as_ref().map(|secret| {
        let registry = json!({"secretName": secret, "optional": true, "items": [{"key": ".dockerconfigjson", "path": "config.json"}]});
        json!([{"name": "git", "secret": {"secretName": secret}}, {"name": "registry", "secret": registry}])
    });
    let mut template = json!({
        "metadata": {"labels": {keys::OWNER_KIND: POD_OWNER, keys::OWNER_NAME: parent.name}},
        "spec": {
            "restartPolicy": "Never",
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            // Root in the container, with no added capability: Pod Security `baseline`.
            "securityContext": {"runAsUser": 0, "runAsGroup": 0},
            "initContainers": [
                git("init", &["init", "--quiet", CHECKOUT]),
                mount_secret(fetch, source, "git", "/credentials"),
                git("checkout", &["-C", CHECKOUT, "checkout", "--quiet", "FETCH_HEAD"]),
                buildah("build", &["build", "--isolation=chroot", "--tag", image, &context]),
            ],
            // The digest comes back as the container's termination message.
            "containers": [buildah("push", &["push", "--digestfile=/dev/termination-log", image, &format!("docker://{image}")])],
            "volumes": volumes,
        },
    });
    drop_nulls(&mut template);
    let provider = cloud::provider(settings);
    provider.transform_pod(&mut template["spec"], None);
    provider.transform_build(&mut template, source);
    let spec = json!({"backoffLimit": 0, "activeDeadlineSeconds": DEADLINE_SECONDS, "template": template});
    parent.child(&job_name(parent.name, source), json!({"apiVersion": "batch/v1", "kind": "Job", "spec": spec}))
}

pub(super) fn step(name: &str, image: &str, program: &str, arguments: &[&str]) -> Value {
    json!({
        "name": name,
        "image": image,
        "command": [program],
        "args": arguments,
        "env": [{"name": "HOME", "value": WORK}],
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [{"name": WORK_VOLUME, "mountPath": WORK}],
    })
}

fn mount_secret(mut step: Value, source: &BuildSource, volume: &str, path: &str) -> Value {
    if let (Some(mounts), Some(_)) = (step["volumeMounts"].as_array_mut(), &source.secret) {
        mounts.push(json!({"name": volume, "mountPath": path, "readOnly": true}));
    }
    step
}
