//! Which Tunnel each local port is kept for, so that a connection saved in a GUI never reaches another database.

use std::{
    collections::BTreeMap,
    fmt,
    fs::{self, File},
    io::{ErrorKind, Read, Write},
    path::PathBuf,
};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use super::{Address, Listeners};
use crate::{
    client::api_server::ApiServer,
    model::{input::yaml, names::digest},
};

/// Below the ports that systems give to outgoing connections.
const FIRST_FALLBACK: u64 = 20_000;
const FALLBACKS: u64 = 10_000;

/// One cluster's Tunnel. Neither a context's name nor a server's address is enough: every k3s cluster has the same of
/// both, and behind an access proxy only the name differs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TunnelId {
    context: String,
    namespace: String,
    pub name: String,
    cluster: String,
}

impl TunnelId {
    pub fn new(server: &ApiServer, name: &str) -> Self {
        Self {
            context: server.context.clone(),
            namespace: server.namespace.clone(),
            name: name.into(),
            cluster: server.cluster_digest.clone(),
        }
    }
}

impl fmt::Display for TunnelId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{} in context {}", self.namespace, self.name, self.context)
    }
}

#[derive(Serialize, Deserialize)]
struct Line {
    port: u16,
    #[serde(flatten)]
    tunnel: TunnelId,
}

/// A file that is only appended to, and is locked for as long as this lives.
pub struct PortRecord {
    pub path: PathBuf,
    file: File,
    ends_in_line: bool,
    holders: BTreeMap<u16, TunnelId>,
}

impl PortRecord {
    pub fn open() -> Result<Self> {
        let directory = dirs::state_dir().or_else(dirs::data_local_dir).context("there is no home directory")?;
        let path = directory.join("tollgate").join("ports.jsonl");
        Self::at(path.clone()).with_context(|| format!("cannot use {}", path.display()))
    }

    fn at(path: PathBuf) -> Result<Self> {
        path.parent().map(fs::create_dir_all).transpose()?;
        let mut file = File::options().read(true).append(true).create(true).open(&path)?;
        file.lock()?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        let mut holders = BTreeMap::new();
        for document in yaml::read(&bytes)? {
            let line = Line::deserialize(&document.value).with_context(|| format!("line {}", document.line("")))?;
            holders.entry(line.port).or_insert(line.tunnel);
        }
        Ok(Self { path, file, ends_in_line: bytes.last().is_some_and(|last| *last != b'\n'), holders })
    }

    pub fn other_holder(&self, port: u16, tunnel: &TunnelId) -> Option<&TunnelId> {
        self.holders.get(&port).filter(|holder| *holder != tunnel)
    }

    /// Keeps the port for `tunnel` from now on, or gives the other Tunnel that it is kept for.
    pub fn keep(&mut self, port: u16, tunnel: &TunnelId) -> Result<Option<TunnelId>> {
        if !self.holders.contains_key(&port) {
            let start = if std::mem::take(&mut self.ends_in_line) { "\n" } else { "" };
            let line = serde_json::to_string(&Line { port, tunnel: tunnel.clone() })?;
            self.file.write_all(format!("{start}{line}\n").as_bytes())?;
            self.holders.insert(port, tunnel.clone());
        }
        Ok(self.other_holder(port, tunnel).cloned())
    }

    /// The ports that `tunnel` may take, in an order that is the same in every run.
    fn candidates(&self, usual: u16, tunnel: &TunnelId) -> impl Iterator<Item = u16> {
        let start = digest(format!("{}/{}", tunnel.namespace, tunnel.name)) % FALLBACKS;
        let fallbacks = (start..start + FALLBACKS).map(|offset| (FIRST_FALLBACK + offset % FALLBACKS) as u16);
        [usual].into_iter().chain(fallbacks).filter(|port| self.other_holder(*port, tunnel).is_none())
    }

    /// Listens on the first candidate that is free, and keeps it.
    pub async fn choose(&mut self, addresses: &[Address], usual: u16, tunnel: &TunnelId) -> Result<Listeners> {
        for port in Vec::from_iter(self.candidates(usual, tunnel)) {
            match Listeners::on(addresses, port).await {
                Ok(listeners) if !listeners.is_shared => return self.keep(port, tunnel).map(|_| listeners),
                Err(error) if !matches!(error.kind(), ErrorKind::AddrInUse | ErrorKind::PermissionDenied) => {
                    bail!(error)
                }
                _ => {}
            }
        }
        bail!("every port is taken")
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use proptest::prelude::*;

    use super::*;

    fn tunnel(index: u8) -> TunnelId {
        let part = |bit: u8| (index >> bit & 1).to_string();
        TunnelId { context: part(0), cluster: part(1), namespace: part(2), name: part(3) }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn in_any_order_of_starts_a_port_goes_to_one_tunnel_and_a_tunnel_keeps_its_port(
            starts in prop::collection::vec((0..16_u8, 0..3_usize), 1..20),
        ) {
            let directory = tempfile::tempdir().unwrap();
            let (mut by_port, mut by_start) = (HashMap::new(), HashMap::new());
            for (index, ports_in_use) in starts {
                let mut record = PortRecord::at(directory.path().join("ports")).unwrap();
                let port = record.candidates(5432, &tunnel(index)).nth(ports_in_use).unwrap();
                prop_assert_eq!(record.keep(port, &tunnel(index)).unwrap(), None);
                prop_assert_eq!(*by_port.entry(port).or_insert(index), index);
                if ports_in_use == 0 {
                    prop_assert_eq!(*by_start.entry(index).or_insert(port), port);
                }
            }
        }
    }

    #[test]
    fn a_record_that_an_editor_saved_is_read_and_a_broken_one_is_refused() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("ports");
        let line = |port| serde_json::to_string(&Line { port, tunnel: tunnel(0) }).unwrap();
        fs::write(&path, format!("\u{feff}{}\r\n\r\n{}", line(1), line(2))).unwrap();
        assert_eq!(PortRecord::at(path.clone()).unwrap().keep(3, &tunnel(1)).unwrap(), None);
        assert_eq!(Vec::from_iter(PortRecord::at(path.clone()).unwrap().holders.into_keys()), [1, 2, 3]);
        fs::write(&path, format!("{}\n{{\"port\": 2}}\n", line(1))).unwrap();
        assert_eq!(format!("{:#}", PortRecord::at(path).err().unwrap()), "line 2: missing field `context`");
    }
}
