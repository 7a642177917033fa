//! The Job that builds a Function's image. Each step is one program with its arguments, so no user's text becomes shell code.

use k8s_openapi::{
    api::{
        batch::v1::{Job, JobSpec},
        core::v1::{
            AppArmorProfile, Capabilities, Container, DownwardAPIVolumeFile, DownwardAPIVolumeSource,
            EmptyDirVolumeSource, EnvVar, KeyToPath, ObjectFieldSelector, PodSecurityContext, PodSpec, PodTemplateSpec,
            SeccompProfile, SecretVolumeSource, SecurityContext, ServiceAccount, Volume, VolumeMount,
        },
    },
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use serde_json::json;

use super::{Parent, map, pod};
use crate::{
    api::{Map, keys},
    cloud::{BuildPod, RegistryLogin},
    model::{
        function::{BuildSource, COMMIT_STEP},
        names::{MAX_LABEL, hex_digest, shorten},
        node_pool::EpochId,
        pod::{
            image::{Image, Registry},
            placement::Placement,
            quantity,
            resources::Resources,
        },
        settings::{
            Settings,
            cloud::{Builds, Confinement},
        },
    },
};

const DEFAULT_GIT_IMAGE: &str = "docker.io/alpine/git:v2.49.1";
const DEFAULT_BUILDAH_IMAGE: &str = "quay.io/buildah/stable:v1.43.5";
const DEADLINE_SECONDS: i64 = 3600;
/// Each resource with its request and its limit.
const DEFAULT_AMOUNTS: [(&str, &str, &str); 2] = [("memory", "128Mi", "4Gi"), ("ephemeral-storage", "128Mi", "20Gi")];

const WORK_VOLUME: &str = "work";
const REGISTRIES_VOLUME: &str = "registries";
/// The pod reads it as a file, which needs neither a shell nor a ConfigMap.
const REGISTRIES_ANNOTATION: &str = "tollgate.dev/registries";
const WORK: &str = "/work";
const CHECKOUT: &str = "/work/source";
const BUILDAH: [&str; 4] = ["buildah", "--storage-driver=vfs", "--root=/work/storage", "--runroot=/work/run"];

/// The owner kind in the labels of a build's pods. With `Function` there, the Function's Service would select them.
pub const POD_OWNER: &str = "Build";
/// The service account of builds, where the cloud provider needs one.
pub const ACCOUNT: &str = "tollgate-build";
/// The owner kind of that service account, which all Functions of a namespace share.
pub const ACCOUNT_OWNER: &str = "Namespace";

/// What one build depends on, apart from the source.
#[derive(Clone)]
pub struct Request {
    /// `None` for the one that the ref points to.
    pub commit: Option<String>,
    /// One that no other build has.
    pub tag: String,
}

pub fn job_name(function: &str, source: &BuildSource) -> String {
    job_name_with(function, &source.job_fingerprint())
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

pub fn service_account(namespace: &str, annotations: Map) -> ServiceAccount {
    let metadata = ObjectMeta {
        name: Some(ACCOUNT.into()),
        namespace: Some(namespace.into()),
        labels: Some(map([(keys::OWNER_KIND, ACCOUNT_OWNER), (keys::OWNER_NAME, namespace)])),
        annotations: Some(annotations),
        ..ObjectMeta::default()
    };
    ServiceAccount { metadata, ..ServiceAccount::default() }
}

pub fn job(
    parent: &Parent<'_>,
    source: &BuildSource,
    request: &Request,
    cloud: &BuildPod,
    epoch: Option<EpochId<'_>>,
    settings: &Settings,
) -> Job {
    let steps = Steps { source, request, cloud, settings };
    let resources = resources(source);
    let own_tag = steps.own_tag();
    let given_tag = source.push_to.tag().map(|_| steps.push("tag", source.push_to.as_str()));
    // The steps run one at a time, so the pod takes these once. A quota may ask for them on each.
    let sized = |step| Container { resources: Some(pod::requirements(&resources)), ..step };
    let mut annotations = cloud.annotations.clone();
    annotations.insert(REGISTRIES_ANNOTATION.into(), registries(cloud, settings));
    let pod = PodSpec {
        restart_policy: Some("Never".into()),
        automount_service_account_token: Some(false),
        service_account_name: cloud.service_account.as_ref().map(|_| ACCOUNT.into()),
        // Root in the container passes Pod Security `baseline`.
        security_context: Some(PodSecurityContext {
            run_as_user: Some(0),
            run_as_group: Some(0),
            ..Default::default()
        }),
        init_containers: Some(
            cloud
                .login
                .iter()
                .map(login)
                .chain(steps.check_out())
                .chain([steps.build()])
                .chain(given_tag)
                .map(sized)
                .collect(),
        ),
        containers: vec![sized(steps.push("push", &own_tag))],
        volumes: Some(volumes(source)),
        ..pod::base_spec(&Placement::default(), epoch, settings)
    };
    let metadata = ObjectMeta {
        labels: Some(map([(keys::OWNER_KIND, POD_OWNER), (keys::OWNER_NAME, parent.name)])),
        annotations: Some(annotations),
        ..ObjectMeta::default()
    };
    let spec = JobSpec {
        backoff_limit: Some(0),
        active_deadline_seconds: Some(DEADLINE_SECONDS),
        template: PodTemplateSpec { metadata: Some(metadata), spec: Some(pod) },
        ..JobSpec::default()
    };
    Job { metadata: parent.metadata(&job_name(parent.name, source)), spec: Some(spec), status: None }
}

fn resources(source: &BuildSource) -> Resources {
    let without_any = || Resources { requests: map([("cpu", "100m")]), limits: Map::new() };
    let mut resources = source.resources.clone().unwrap_or_else(without_any);
    for (name, request, limit) in DEFAULT_AMOUNTS {
        if !resources.limits.contains_key(name) {
            // Without a request, the scheduler would set the whole limit aside.
            let request = resources.requests.entry(name.into()).or_insert(request.into());
            let limit = if quantity::parse(request) > quantity::parse(limit) { request.clone() } else { limit.into() };
            resources.limits.insert(name.into(), limit);
        }
    }
    resources
}

/// An addition to the image's `registries.conf`. With more than one search registry, buildah refuses a short name.
fn registries(cloud: &BuildPod, settings: &Settings) -> String {
    let search = settings.builds.search_registry.as_ref().map_or("docker.io", Registry::as_str);
    let insecure = cloud
        .insecure_registries
        .iter()
        .map(|registry| format!("[[registry]]\nlocation = {}\ninsecure = true\n", json!(registry)));
    format!("unqualified-search-registries = {}\n{}", json!([search]), insecure.collect::<String>())
}

fn buildah_security(settings: &Builds) -> SecurityContext {
    let is_unconfined = settings.confinement != Confinement::Baseline;
    // Pod Security `baseline` allows these two, which CRI-O does not give by default.
    let capabilities = ["SETFCAP", "SYS_CHROOT"]
        .into_iter()
        .chain((settings.confinement == Confinement::SysAdmin).then_some("SYS_ADMIN"));
    let app_armor_profile = match &settings.app_armor_profile {
        Some(name) => Some(AppArmorProfile { type_: "Localhost".into(), localhost_profile: Some(name.clone()) }),
        None => is_unconfined.then(|| AppArmorProfile { type_: "Unconfined".into(), localhost_profile: None }),
    };
    SecurityContext {
        capabilities: Some(Capabilities { add: Some(capabilities.map(String::from).collect()), drop: None }),
        app_armor_profile,
        seccomp_profile: is_unconfined.then(|| SeccompProfile { type_: "Unconfined".into(), localhost_profile: None }),
        ..SecurityContext::default()
    }
}

fn volumes(source: &BuildSource) -> Vec<Volume> {
    let named = |name: &str| Volume { name: name.into(), ..Volume::default() };
    let mut volumes = Vec::new();
    if source.secret.is_some() {
        let whole = SecretVolumeSource { secret_name: source.secret.clone(), ..SecretVolumeSource::default() };
        let config = KeyToPath { key: ".dockerconfigjson".into(), path: "config.json".into(), mode: None };
        let registry = SecretVolumeSource { optional: Some(true), items: Some(vec![config]), ..whole.clone() };
        volumes.push(Volume { secret: Some(whole), ..named("git") });
        volumes.push(Volume { secret: Some(registry), ..named("registry") });
    }
    let annotation = ObjectFieldSelector {
        field_path: format!("metadata.annotations['{REGISTRIES_ANNOTATION}']"),
        api_version: None,
    };
    let file =
        DownwardAPIVolumeFile { path: "tollgate.conf".into(), field_ref: Some(annotation), ..Default::default() };
    let files = DownwardAPIVolumeSource { items: Some(vec![file]), default_mode: None };
    volumes.push(Volume { downward_api: Some(files), ..named(REGISTRIES_VOLUME) });
    volumes.push(Volume { empty_dir: Some(EmptyDirVolumeSource::default()), ..named(WORK_VOLUME) });
    volumes
}

struct Steps<'a> {
    source: &'a BuildSource,
    request: &'a Request,
    cloud: &'a BuildPod,
    settings: &'a Settings,
}

impl Steps<'_> {
    fn check_out(&self) -> [Container; 4] {
        let image = self.settings.builds.git_image.as_ref().map_or(DEFAULT_GIT_IMAGE, Image::as_str);
        let git = |name, arguments: &[&str]| step(name, image, &["git"], arguments);
        // A redirect could lead to a host that the policy denies.
        let options =
            ["-c", "http.followRedirects=false", "-c", "credential.helper=store --file=/credentials/git-credentials"];
        let reference = self.request.commit.as_ref().unwrap_or(&self.source.reference);
        let fetch = ["-C", CHECKOUT, "fetch", "--depth=1", "--", &self.source.url, reference];
        [
            git("init", &["init", "--quiet", CHECKOUT]),
            Container {
                volume_mounts: self.mounts("git", "/credentials"),
                ..git("fetch", &[&options[..], &fetch].concat())
            },
            git("checkout", &["-C", CHECKOUT, "checkout", "--quiet", "FETCH_HEAD"]),
            git(COMMIT_STEP, &["-C", CHECKOUT, "log", "-1", "--format=%H", "--output=/dev/termination-log"]),
        ]
    }

    fn build(&self) -> Container {
        let context = format!("{CHECKOUT}/{}", self.source.context_dir);
        self.buildah("build", &["build", "--isolation=chroot", "--tag", &self.own_tag(), &context])
    }

    /// A registry may delete an image that has lost its tag to a later one.
    fn own_tag(&self) -> String {
        format!("{}:{}", self.source.push_to.repository(), self.request.tag)
    }

    /// The digest comes back as the container's termination message.
    fn push(&self, step: &str, image: &str) -> Container {
        let push: &[&str] = if self.cloud.pushes_without_tls { &["push", "--tls-verify=false"] } else { &["push"] };
        self.buildah(
            step,
            &[push, &["--digestfile=/dev/termination-log", &self.own_tag(), &format!("docker://{image}")]].concat(),
        )
    }

    fn buildah(&self, name: &str, arguments: &[&str]) -> Container {
        let image = self.settings.builds.buildah_image.as_ref().map_or(DEFAULT_BUILDAH_IMAGE, Image::as_str);
        let auth_file = self.cloud.login.iter().map(|login| variable("REGISTRY_AUTH_FILE", &auth_file(login)));
        let registries = pod::read_only_mount(REGISTRIES_VOLUME, "/work/.config/containers/registries.conf.d");
        Container {
            env: Some([variable("HOME", WORK)].into_iter().chain(auth_file).collect()),
            security_context: Some(buildah_security(&self.settings.builds)),
            volume_mounts: self.mounts("registry", "/work/.docker").map(|mounts| [mounts, vec![registries]].concat()),
            ..step(name, image, &BUILDAH, arguments)
        }
    }

    /// The work volume, and one of the Secret's volumes if there is a Secret.
    fn mounts(&self, secret_volume: &str, path: &str) -> Option<Vec<VolumeMount>> {
        let secret = self.source.secret.as_ref().map(|_| pod::read_only_mount(secret_volume, path));
        Some([pod::mount(WORK_VOLUME, WORK)].into_iter().chain(secret).collect())
    }
}

fn login(login: &RegistryLogin) -> Container {
    let file = auth_file(login);
    let mut arguments = vec!["-c", login.script, login.name];
    arguments.extend(login.arguments.iter().chain([&file]).map(String::as_str));
    step(login.name, &login.image, &["sh"], &arguments)
}

fn auth_file(login: &RegistryLogin) -> String {
    format!("{WORK}/{}", login.file_name)
}

fn step(name: &str, image: &str, command: &[&str], arguments: &[&str]) -> Container {
    let strings = |words: &[&str]| Some(words.iter().map(ToString::to_string).collect());
    Container {
        name: name.into(),
        image: Some(image.into()),
        command: strings(command),
        args: strings(arguments),
        env: Some(vec![variable("HOME", WORK)]),
        termination_message_policy: Some(pod::LOG_ON_ERROR.into()),
        volume_mounts: Some(vec![pod::mount(WORK_VOLUME, WORK)]),
        ..Container::default()
    }
}

fn variable(name: &str, value: &str) -> EnvVar {
    EnvVar { name: name.into(), value: Some(value.into()), value_from: None }
}
