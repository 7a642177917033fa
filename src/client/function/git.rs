//! Resolves a ref to a commit with the user's own git, which has their credentials.

use std::process::Stdio;

use anyhow::{Context, Result, bail, ensure};
use tokio::process::Command;

use crate::model::function::{BuildSource, is_commit};

pub async fn resolve(BuildSource { url, reference, .. }: &BuildSource) -> Result<String> {
    if is_commit(reference) {
        return Ok(reference.to_ascii_lowercase());
    }
    let mut git = Command::new("git");
    git.args(["ls-remote", "--", url, reference, &format!("{reference}^{{}}")]).stdin(Stdio::null()).kill_on_drop(true);
    let output = git.output().await.context("cannot run git; install it, or give --ref a full commit id")?;
    ensure!(
        output.status.success(),
        "git cannot read {url}, so give --ref a full commit id: {}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    commit_of(reference, &String::from_utf8_lossy(&output.stdout)).with_context(|| format!("--ref, in {url}"))
}

fn commit_of(reference: &str, listing: &str) -> Result<String> {
    let id = |name: &str| listing.lines().find_map(|line| line.strip_suffix(name)?.strip_suffix('\t'));
    // An annotated tag has an id of its own, and its commit is listed after it.
    let commit = |prefix| id(&format!("{prefix}{reference}^{{}}")).or_else(|| id(&format!("{prefix}{reference}")));
    let mut commits = Vec::from_iter(["", "refs/", "refs/tags/", "refs/heads/"].into_iter().filter_map(commit));
    commits.dedup();
    match commits[..] {
        [commit] if is_commit(commit) => Ok(commit.into()),
        [_, _, ..] => {
            bail!("{reference} is both a tag and a branch; write refs/tags/{reference} or refs/heads/{reference}")
        }
        _ => bail!("there is no branch or tag {reference}; push it, or give a commit's full id"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ref_is_matched_whole_and_a_tag_gives_its_commit() {
        let names = [
            "HEAD",
            "refs/heads/old/main",
            "refs/heads/main",
            "refs/tags/v1",
            "refs/tags/v1^{}",
            "refs/heads/x",
            "refs/tags/x",
        ];
        let id = |index: usize| index.to_string().repeat(40);
        let listing =
            String::from_iter(names.iter().enumerate().map(|(index, name)| format!("{}\t{name}\r\n", id(index))));
        for (reference, index) in [("HEAD", 0), ("main", 2), ("v1", 4), ("refs/heads/x", 5)] {
            assert_eq!(commit_of(reference, &listing).unwrap(), id(index));
        }
        for (reference, refusal) in [("x", "both a tag and a branch"), ("2222222", "no branch or tag 2222222")] {
            assert!(commit_of(reference, &listing).unwrap_err().to_string().contains(refusal));
        }
    }
}
