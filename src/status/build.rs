//! What to do about a build that has failed.

/// Parts of what git and buildah print, each with its remedy. The first match wins.
const REMEDIES: [(&[&str], &str); 8] = [
    (
        &["CLONE_NEWUSER): No space left", "user namespaces are not enabled"],
        "the node has no user namespaces; ask whoever runs Tollgate to set builds.confinement to SysAdmin",
    ),
    (
        &["CLONE_NEWUSER)", "remount /, flags"],
        "seccomp or AppArmor stops buildah; ask whoever runs Tollgate to set builds.appArmorProfile, or \
         builds.confinement to Unconfined",
    ),
    (&["short-name"], "write the base image with its registry, such as docker.io/library/maven:3"),
    (
        &["cannot find Containerfile or Dockerfile", "Dockerfile: no such file", "context must be a directory"],
        "there is no Dockerfile in spec.source.contextDir; add one, as `func create` makes none",
    ),
    (&["couldn't find remote ref", "not our ref"], "correct spec.source.git.ref"),
    (
        &["could not read Username", "Authentication failed"],
        "put git-credentials in the Secret that spec.source.secret names",
    ),
    (
        &["authentication required", "unauthorized", "access to the resource is denied"],
        "put a .dockerconfigjson for the registry in the Secret that spec.source.secret names",
    ),
    (
        &["HTTP response to HTTPS client"],
        "ask whoever runs Tollgate to add the registry to cloud.local.insecureRegistries",
    ),
];

pub fn remedy(log: &str) -> Option<&'static str> {
    REMEDIES.into_iter().find(|(parts, _)| parts.iter().any(|part| log.contains(part))).map(|(_, remedy)| remedy)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_way_in_which_a_node_stops_buildah_has_its_own_remedy() {
        for (log, expected) in [
            ("Error during unshare(CLONE_NEWUSER): No space left on device", "to SysAdmin"),
            ("Error during unshare(CLONE_NEWUSER): Operation not permitted", "to Unconfined"),
            ("ApplyLayer stdout: stderr: remount /, flags: 0x44000: permission denied", "builds.appArmorProfile"),
            ("short-name resolution enforced but cannot prompt without a TTY", "with its registry"),
        ] {
            assert!(remedy(log).unwrap().contains(expected), "{log}");
        }
        assert_eq!(remedy("write /work/storage: No space left on device"), None);
    }
}
