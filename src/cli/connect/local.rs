//! The local port of each Tunnel, and what the user is told of it.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
};

use anyhow::{Context, Result};

use crate::{
    cli::terminal,
    client::{
        api_server::ApiServer,
        local::{Address, Listeners, PortRecord, TunnelId, is_taken_on_localhost},
        session::Held,
        tunnel::{Binding, Dialer, ServedTunnel},
    },
    model::destination::Destination,
};

#[derive(clap::Args)]
pub struct Flags {
    /// The addresses to listen on: localhost, or IP addresses. On any but loopback, every container and machine that
    /// can reach the address is admitted.
    #[arg(long = "address", value_name = "ADDRESS", value_delimiter = ',', default_value = "localhost")]
    addresses: Vec<Address>,
    /// Admit every user of this machine, and not only you and root.
    #[arg(long)]
    allow_other_users: bool,
}

pub struct Local {
    pub name: String,
    address: SocketAddr,
    destination: Destination,
    /// A port that the user expects to lead to the Tunnel, and that may lead elsewhere.
    pub misleading_port: Option<u16>,
    pub has_session: bool,
    pub signs_in: bool,
    pub database: Option<String>,
}

impl Local {
    /// No client can dial "every address".
    pub fn reachable_address(&self) -> SocketAddr {
        match self.address.ip() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => (Ipv4Addr::LOCALHOST, self.address.port()).into(),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => (Ipv6Addr::LOCALHOST, self.address.port()).into(),
            _ => self.address,
        }
    }
}

impl Flags {
    pub fn warn_if_exposed(&self) {
        for address in &self.addresses {
            if let Address::Ip(address) = address
                && !address.is_loopback()
            {
                terminal::warn(&format!("every container and machine that can reach {address} here gets your access"));
            }
        }
    }

    /// Listens on a port that the user has named, whichever Tunnel it is kept for.
    pub async fn listen_on(&self, port: u16, tunnel: &TunnelId) -> Result<Listeners> {
        let listeners = Listeners::on(&self.addresses, port).await;
        let listeners =
            listeners.with_context(|| format!("cannot listen on port {port} for {}; choose another", tunnel.name))?;
        // A named port is the way to connect where no record can be kept.
        if port != 0
            && let Ok(Some(other)) = PortRecord::open().and_then(|mut record| record.keep(port, tunnel))
        {
            terminal::warn(&format!("port {port} now leads to {}, although it is kept for {other}", tunnel.name));
        }
        Ok(listeners)
    }

    async fn listen_near(&self, usual: u16, tunnel: &TunnelId) -> Result<Listeners> {
        let name = &tunnel.name;
        let remedy = || format!("cannot choose a port for {name}, so name one, as in {name}:{usual} or {name}:0");
        let mut record = PortRecord::open().with_context(remedy)?;
        let listeners = record.choose(&self.addresses, usual, tunnel).await.with_context(remedy)?;
        let port = listeners.address.port();
        if let Some(other) = record.other_holder(usual, tunnel) {
            let path = record.path.display();
            terminal::warn(&format!("port {usual} is kept for {other}, so {name} is on port {port}; see {path}"));
        } else if port != usual {
            terminal::warn(&format!("port {usual} is not available, so {name} is on port {port}"));
        }
        Ok(listeners)
    }

    /// Serves a Tunnel on the port that was `named`, or on one of its own.
    pub async fn serve(
        &self,
        server: &ApiServer,
        dialer: &Arc<Dialer>,
        ServedTunnel { route, database, .. }: ServedTunnel,
        named: Option<Listeners>,
        session: Option<Arc<Held>>,
    ) -> Result<Local> {
        let name = route.name.to_string();
        let destination = route.tunnel.destination.clone();
        let expected = named.as_ref().map_or(destination.port, |listeners| listeners.address.port());
        let Listeners { address, sockets, is_shared } = match named {
            Some(listeners) => listeners,
            None => self.listen_near(expected, &TunnelId::new(server, &name)).await?,
        };
        if is_shared {
            terminal::warn(&format!(
                "another program has port {expected} on ::1; write 127.0.0.1 for {name}, not localhost"
            ));
        }
        let has_session = session.is_some();
        let allows_other_users = self.allow_other_users;
        let binding =
            Arc::new(Binding { name: name.clone(), destination: destination.clone(), session, allows_other_users });
        sockets.into_iter().for_each(|socket| drop(tokio::spawn(dialer.clone().serve(binding.clone(), socket))));
        let is_misleading =
            address.port() != expected || is_shared || is_taken_on_localhost(&self.addresses, expected).await;
        let misleading_port = is_misleading.then_some(expected);
        Ok(Local {
            name,
            address,
            destination,
            misleading_port,
            has_session,
            signs_in: route.tunnel.postgres.is_some(),
            database,
        })
    }
}

pub fn table(locals: &[Local], context: &str) -> String {
    let head = ["TUNNEL", "LOCAL", "DESTINATION", "CONTEXT"].map(String::from).to_vec();
    let row = |local: &Local| {
        vec![local.name.clone(), local.address.to_string(), local.destination.to_string(), terminal::plain(context)]
    };
    terminal::table(&Vec::from_iter([head].into_iter().chain(locals.iter().map(row))))
}
