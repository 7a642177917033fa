//! Container image references.

use schemars::JsonSchema;
use serde::Deserialize;

/// A well-formed reference, as the user spelled it.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Image(String);

impl Image {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn registry(&self) -> &str {
        split_registry(&self.0).0
    }

    pub fn tag(&self) -> Option<&str> {
        Some(split_registry(self.0.split('@').next()?).1.split_once(':')?.1)
    }

    /// What Kubernetes gives a new container. It would keep an old one's when the image changes.
    pub fn pull_policy(&self) -> &'static str {
        let is_latest = self.tag().map_or(!self.0.contains('@'), |tag| tag == "latest");
        if is_latest { "Always" } else { "IfNotPresent" }
    }

    /// Envoy's major and minor version in a tag such as `distroless-v1.39.3`.
    fn envoy_version(&self) -> Option<(u32, u32)> {
        self.tag()?.split(['-', '_']).find_map(|word| {
            let mut numbers = word.trim_start_matches('v').split('.').map(|number| number.parse().ok());
            // Every Envoy release is 1.x, so another number is someone's own.
            numbers.next()?.zip(numbers.next()?).filter(|(major, _)| *major == 1)
        })
    }

    /// Fails if the tag says that this Envoy lacks a field that Tollgate writes. One that says no version passes,
    /// as Envoy itself then refuses what it does not know.
    pub fn check_envoy_version(&self) -> Result<(), String> {
        const OLDEST: u32 = 39;
        match self.envoy_version() {
            Some((_, minor)) if minor < OLDEST => {
                Err(format!("is Envoy 1.{minor}, which cannot enforce the policy; use v1.{OLDEST} or later"))
            }
            _ => Ok(()),
        }
    }

    /// Without its tag and its digest.
    pub fn repository(&self) -> &str {
        let named = self.0.split('@').next().unwrap_or_default();
        named.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(named, |(name, _)| name)
    }

    /// This repository at `digest`, in place of any tag.
    pub fn at_digest(&self, digest: &str) -> Option<Self> {
        format!("{}@{digest}", self.repository()).try_into().ok()
    }
}

impl TryFrom<String> for Image {
    type Error = String;

    fn try_from(typed: String) -> Result<Self, String> {
        let text = typed.trim();
        let (named, digest) = text.split_once('@').map_or((text, None), |(named, digest)| (named, Some(digest)));
        let (registry, path) = split_registry(named);
        let (repository, tag) = path.split_once(':').map_or((path, None), |(repository, tag)| (repository, Some(tag)));
        let valid = registry.len() + repository.len() <= 255
            && is_registry(registry)
            && repository.split('/').all(is_path_part)
            && tag.is_none_or(is_tag)
            && digest.is_none_or(is_digest);
        if valid {
            return Ok(Self(text.into()));
        }
        // The text is not repeated, as it may be a URL with credentials.
        Err("is not an image reference; write REGISTRY/REPOSITORY:TAG, with the repository in lower case \
             and without a scheme or spaces"
            .into())
    }
}

/// The registry, as container runtimes read it: the first part is a registry only if it looks like a host.
fn split_registry(reference: &str) -> (&str, &str) {
    match reference.split_once('/') {
        Some((first, path)) if is_host_like(first) => (first, path),
        _ => ("docker.io", reference),
    }
}

fn is_host_like(text: &str) -> bool {
    text.contains(['.', ':']) || text == "localhost"
}

fn is_registry(registry: &str) -> bool {
    let (host, port) = registry.rsplit_once(':').filter(|_| !registry.ends_with(']')).unwrap_or((registry, "443"));
    port.parse::<u16>().is_ok()
        && host.bytes().all(|b| b.is_ascii_graphic())
        && crate::model::destination::Host::parse(host).is_ok()
}

fn is_path_part(part: &str) -> bool {
    let is_plain = |character: char| character.is_ascii_lowercase() || character.is_ascii_digit();
    part.starts_with(is_plain)
        && part.ends_with(is_plain)
        && part.split(is_plain).all(|gap| matches!(gap, "." | "_" | "__") || gap.bytes().all(|byte| byte == b'-'))
}

fn is_tag(tag: &str) -> bool {
    (1..=128).contains(&tag.len())
        && !tag.starts_with(['.', '-'])
        && tag.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte))
}

fn is_digest(digest: &str) -> bool {
    let Some((algorithm, hex)) = digest.split_once(':') else { return false };
    matches!((algorithm, hex.len()), ("sha256", 64) | ("sha384", 96) | ("sha512", 128))
        && hex.bytes().all(|byte| byte.is_ascii_hexdigit() && !byte.is_ascii_uppercase())
}

/// A registry, a folder in one, or a repository.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct ImagePrefix(String);

impl ImagePrefix {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Matches whole parts, so `example.com` does not cover `example.com.evil.test`.
    pub fn covers(&self, image: &Image) -> bool {
        let (registry, path) = split_registry(&image.0);
        let library = if registry == "docker.io" && !path.contains('/') { "library/" } else { "" };
        let ends: &[char] = if self.0.contains('/') { &['/', ':', '@'] } else { &['/'] };
        let full = format!("{}/{library}{path}", registry.to_ascii_lowercase());
        full.strip_prefix(&self.0).is_some_and(|rest| rest.is_empty() || rest.starts_with(ends))
    }
}

impl TryFrom<String> for ImagePrefix {
    type Error = String;

    fn try_from(typed: String) -> Result<Self, String> {
        let prefix = typed.trim().trim_end_matches('/').to_ascii_lowercase();
        if prefix.split('/').next().is_some_and(is_host_like) && Image::try_from(format!("{prefix}/image")).is_ok() {
            return Ok(Self(prefix));
        }
        Err("must start with a registry and have no tag; write one like docker.io/envoyproxy".into())
    }
}

/// A registry's host, with an optional port.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Registry(String);

impl Registry {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for Registry {
    type Error = &'static str;

    fn try_from(typed: String) -> Result<Self, Self::Error> {
        let host = ImagePrefix::try_from(typed).ok().filter(|prefix| !prefix.0.contains('/'));
        host.map(|host| Self(host.0)).ok_or("must be a registry with no path; write one like mirror.example.com:5000")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_registry_has_no_path() {
        assert_eq!(Registry::try_from("a.test:5000/".to_string()).unwrap().as_str(), "a.test:5000");
        assert!(Registry::try_from("a.test/library".to_string()).unwrap_err().contains("no path"));
    }

    fn image(text: &str) -> Result<Image, String> {
        text.to_string().try_into()
    }

    #[test]
    fn the_version_is_read_from_the_tag_alone() {
        let version = |text: &str| Image::try_from(text.to_string()).unwrap().envoy_version();
        assert_eq!(
            ["envoy:distroless-v1.39.3", "a.io:5000/envoy:2024.10-1.40"].map(version),
            [Some((1, 39)), Some((1, 40))]
        );
        assert_eq!(["10.1.0.1:5000/envoy", "envoy:latest", "envoy:2.1"].map(version), [None; 3]);
    }

    #[test]
    fn references_are_read_as_runtimes_read_them() {
        let digest = format!("a/b:v1@sha256:{}", "0f".repeat(32));
        for good in ["busybox", "envoyproxy/envoy:v1.39", "localhost:5000/a__b/c--d", "[fd00::1]:5000/a", &digest] {
            assert_eq!(image(good).unwrap().as_str(), good);
        }
        for bad in ["", "Envoy", "a b", "a:", "a//b", "https://a.io/b", "a.io/../b", "a@sha256:0f", "u:p@a.io/b"] {
            assert!(image(bad).unwrap_err().starts_with("is not an image reference"), "{bad}");
        }
    }

    #[test]
    fn a_prefix_covers_whole_parts_only() {
        for (prefix, reference, covered) in [
            ("example.com", "example.com/a:1", true),
            ("example.com", "example.com.evil.test/a", false),
            ("example.com", "example.com:5000/a", false),
            ("example.com/team/", "example.com/team/a", true),
            ("example.com/team", "example.com/team-b/a", false),
            ("docker.io/envoyproxy/envoy", "envoyproxy/envoy:v1", true),
            ("docker.io/library", "busybox", true),
        ] {
            let prefix = ImagePrefix::try_from(prefix.to_string()).unwrap();
            assert_eq!(prefix.covers(&image(reference).unwrap()), covered, "{prefix:?} {reference}");
        }
    }
}
