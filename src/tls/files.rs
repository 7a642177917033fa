//! A certificate that something else, such as cert-manager, keeps in two files.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use super::{Pair, Served};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {0}: {1}")]
    Read(PathBuf, std::io::Error),
    #[error("cannot use --tls-cert and --tls-key: {0}")]
    Parse(#[from] super::Error),
}

pub struct Files {
    pub certificate: PathBuf,
    pub key: PathBuf,
    pub served: Arc<Served>,
}

impl Files {
    /// On an error the pair that was being served stays.
    pub fn load(&self) -> Result<(), Error> {
        let read = |path: &Path| std::fs::read(path).map_err(|error| Error::Read(path.into(), error));
        self.served.set(&Pair::parse(&read(&self.certificate)?, &read(&self.key)?)?);
        Ok(())
    }

    pub async fn run(self) {
        let mut reported = None;
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            let problem = self.load().err().map(|error| error.to_string());
            if let Some(error) = problem.as_ref().filter(|_| problem != reported) {
                tracing::warn!(error, "keeping the old certificate");
            }
            reported = problem;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{super::issue::issue, *};
    use crate::runtime::metrics::Metrics;

    #[test]
    fn a_half_written_pair_leaves_the_old_one_serving() {
        let directory = tempfile::tempdir().unwrap();
        let served = Served::new(&Metrics::default()).unwrap();
        let files = Files { certificate: directory.path().join("crt"), key: directory.path().join("key"), served };
        let load = |certificate: &str, key: &str| {
            std::fs::write(&files.certificate, certificate).unwrap();
            std::fs::write(&files.key, key).unwrap();
            (files.load().err().map(|error| error.to_string()).unwrap_or_default(), files.served.expiry.get())
        };
        let old = issue("a", 1000, 1).unwrap();
        let new = issue("a", 1000, 2).unwrap();
        assert_eq!(load(&old.certificate, &old.key), (String::new(), 1001.0));
        for (certificate, key, problem) in [
            (&*new.certificate, &*old.key, "does not fit"),
            (&new.certificate[..200], &new.key, "certificate is not complete"),
            (&new.certificate, "", "key is not complete"),
        ] {
            let (error, expiry) = load(certificate, key);
            assert!(error.contains(problem) && expiry == 1001.0, "{error}");
        }
        assert_eq!(load(&new.certificate, &new.key), (String::new(), 1002.0));
    }
}
