//! What a Function is built from.

use url::Url;

use crate::{
    api::function::{self, Fingerprints},
    model::{
        destination::{Destination, Host, Resolution},
        fault::{Cause, Faults},
        names,
        pod::{image::Image, resources::Resources},
        policy::{Attempt, Policy, Violation},
    },
};

const URL_FIELD: &str = "spec.source.git.url";
const PUSH_FIELD: &str = "spec.source.pushTo";

#[derive(Clone, Debug, PartialEq)]
pub struct BuildSource {
    /// Rebuilt from its parts, so that git cannot read another host in it than the policy did.
    pub url: String,
    pub server: Destination,
    pub reference: String,
    pub context_dir: String,
    pub push_to: Image,
    pub secret: Option<String>,
    pub resources: Option<Resources>,
    pub request: String,
}

/// Whether `text` is the full id of a commit, by SHA-1 or SHA-256.
pub fn is_commit(text: &str) -> bool {
    [40, 64].contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

impl BuildSource {
    pub(super) fn check(given: function::Source, faults: &mut Faults) -> Option<Self> {
        let git = given.git.unwrap_or_default();
        let url = faults.require(URL_FIELD, git.url, "give the repository, such as https://example.com/team/app.git");
        let url = url.and_then(|url| faults.check(URL_FIELD, repository(&url)));
        let mut plain = |field: &str, text: Option<String>, default: &str, example: &str| {
            let text = text.filter(|text| !text.is_empty()).unwrap_or_else(|| default.into());
            // Neither an option, nor a refspec, nor a way out of the checkout, nor a `$(VARIABLE)`.
            let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-/".contains(&byte));
            if !is_plain || text.starts_with(['-', '/']) || text.contains("..") {
                faults.add(
                    Cause::Invalid,
                    field,
                    format!("must be like {example}: letters, digits, '.', '_', '-' and '/', without '..'"),
                );
            }
            text
        };
        let reference = plain("spec.source.git.ref", git.reference, "HEAD", "main, v1.2 or a full commit id");
        let context_dir = plain("spec.source.contextDir", given.context_dir, ".", "services/api");
        let push_to = faults.require(PUSH_FIELD, given.push_to, "give the repository to push the image to");
        let push_to: Option<Image> = push_to.and_then(|image| faults.check(PUSH_FIELD, image.try_into()));
        if push_to.as_ref().is_some_and(|image| image.as_str().contains('@')) {
            faults.add(Cause::Invalid, PUSH_FIELD, "cannot have a digest, which the build decides; remove it");
        }
        let secret = names::optional("spec.source.secret", given.secret, faults);
        let resources = given.resources.map(|given| Resources::check("spec.source.resources", given, faults));
        let request = given.build_request.unwrap_or_default();
        let (url, server) = url?;
        Some(Self { url, server, reference, context_dir, push_to: push_to?, secret, resources, request })
    }

    /// Changes with any field, so that an edit gives a failed build a new Job.
    pub fn job_fingerprint(&self) -> String {
        match &*self.request {
            "" => self.fingerprint(),
            request => names::hex_digest(self.fingerprint() + request),
        }
    }

    /// For `status.builtSource`, by which format 2 tells that a source is built.
    pub fn fingerprint(&self) -> String {
        let Self { reference, context_dir, push_to, secret, resources, .. } = self;
        let parts =
            [&self.repository(), reference, context_dir, push_to.as_str(), secret.as_deref().unwrap_or_default()];
        // Stored fingerprints of sources without resources must stay the same.
        let resources = resources.as_ref().map(|resources| serde_json::json!(resources).to_string());
        names::hex_digest(parts.join(" ") + &resources.unwrap_or_default())
    }

    pub fn fingerprints(&self) -> Fingerprints {
        let Self { reference, context_dir, push_to, request, .. } = self;
        let url = self.repository();
        Fingerprints {
            commit: names::hex_digest(format!("{url} {reference} {request}")),
            image: names::hex_digest(format!("{url} {context_dir} {} {request}", push_to.as_str())),
        }
    }

    /// A final dot changes how the server is found, and not what is built.
    fn repository(&self) -> String {
        let host = self.server.host.to_string();
        if self.server.is_absolute { self.url.replacen(&format!("{host}."), &host, 1) } else { self.url.clone() }
    }

    /// The first rule that cloning or pushing would break.
    pub fn judge(&self, policy: &Policy, namespace: &str, resolution: Option<&Resolution>) -> Option<Violation> {
        let violation = policy.judge(Attempt { namespace, destination: &self.server, resolution, proxy_allows: None });
        let of_url = violation.map(|mut violation| {
            violation.fault.field = URL_FIELD.into();
            violation
        });
        of_url
            .into_iter()
            .chain(policy.judge_image(PUSH_FIELD, &self.push_to))
            .min_by_key(|violation| !violation.enforced)
    }
}

/// Messages never repeat the input, which may hold a token.
fn repository(typed: &str) -> Result<(String, Destination), String> {
    const FORM: &str = "must be an https, http or git URL, such as https://example.com/team/app.git";
    let url = Url::parse(typed.trim()).map_err(|_| FORM)?;
    let default_port = match url.scheme() {
        "https" => 443,
        "http" => 80,
        "git" => 9418,
        _ => return Err(FORM.into()),
    };
    if !url.username().is_empty() || url.password().is_some() {
        return Err("must not hold credentials; put them in the Secret that spec.source.secret names".into());
    }
    let is_plain = url.path().bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-/~%+".contains(&byte));
    let typed_host = url.host_str().unwrap_or_default();
    let host = Host::parse(typed_host).ok().filter(|_| is_plain && url.query().or(url.fragment()).is_none());
    let server = Destination::new(host.ok_or(FORM)?, typed_host, url.port().unwrap_or(default_port));
    let authority = server.to_string();
    let authority = authority.strip_suffix(&format!(":{default_port}")).unwrap_or(&authority);
    Ok((format!("{}://{authority}{}", url.scheme(), url.path()), server))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn git_is_given_exactly_the_server_that_was_judged(typed in "(https|git)://(a|B|0x7f|1|\\.|:|@|\\\\|/|\\$\\(X\\)|#| ){1,7}") {
            if let Ok((url, server)) = repository(&typed) {
                prop_assert!(!url.contains(['@', '\\', '$', '#', ' ']));
                prop_assert_eq!(repository(&url), Ok((url, server)));
            }
        }
    }
}
