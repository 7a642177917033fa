//! The variables that lead PostgreSQL's clients to a Tunnel that signs in.

use std::{ffi::OsString, net::SocketAddr, path::Path};

use tokio::process::Command;
use url::Url;

use super::{Args, local::Local};

/// Any name would do.
const USER: &str = "tollgate";
/// These would lead elsewhere, or ask for what the sidecar does not have.
const CONFLICTING: [&str; 7] = [
    "PGHOSTADDR",
    "PGSERVICE",
    "PGCHANNELBINDING",
    "PGREQUIREAUTH",
    "PGREQUIRESSL",
    "PGSSLNEGOTIATION",
    "PGSSLROOTCERT",
];
/// Programs that are known to read PGPORT.
const CLIENTS: [&str; 12] = [
    "psql",
    "pg_dump",
    "pg_dumpall",
    "pg_restore",
    "pgbench",
    "pg_isready",
    "pgcli",
    "createdb",
    "dropdb",
    "vacuumdb",
    "reindexdb",
    "clusterdb",
];

/// The Tunnel that the variables describe. It must be named, as `--all` could leave out the one that was meant.
pub fn chosen<'a>(args: &Args, locals: &'a [Local]) -> Option<&'a Local> {
    let mut signing_in = locals.iter().filter(|local| local.signs_in && !args.tunnels.is_empty());
    signing_in.next().filter(|_| signing_in.next().is_none())
}

pub fn url(address: SocketAddr, database: Option<&str>) -> Option<String> {
    // The way to the pod is already encrypted.
    let mut url = Url::parse(&format!("postgresql://{USER}@{address}?sslmode=disable")).ok()?;
    url.path_segments_mut().ok()?.push(database.unwrap_or("postgres"));
    Some(url.into())
}

pub fn set_variables(command: &mut Command, locals: &[Local], chosen: Option<&Local>) {
    if !locals.iter().any(|local| local.signs_in) {
        return;
    }
    for name in CONFLICTING {
        command.env_remove(name);
    }
    let Some(local) = chosen else {
        // A client that is given no server then fails, and does not find another.
        command.env("PGHOST", "/name-one-tunnel-that-signs-in").env_remove("DATABASE_URL");
        return;
    };
    let address = local.reachable_address();
    let database = std::env::var("PGDATABASE").ok().filter(|name| !name.is_empty()).or(local.database.clone());
    command.env("PGHOST", address.ip().to_string()).env("PGPORT", address.port().to_string());
    command.envs([
        ("PGUSER", USER),
        ("PGDATABASE", database.as_deref().unwrap_or("postgres")),
        ("PGSSLMODE", "disable"),
        ("PGGSSENCMODE", "disable"),
    ]);
    command.envs(url(address, database.as_deref()).map(|url| ("DATABASE_URL", url)));
}

/// Whether the command is sure to take the Tunnel's port from the variables, and not to dial `usual`.
pub fn follows_variables(args: &Args, local: &Local, locals: &[Local], usual: u16) -> bool {
    let command = &args.command;
    let is_client = command
        .first()
        .and_then(|program| Path::new(program).file_stem())
        .is_some_and(|name| CLIENTS.iter().any(|client| name == *client));
    let names_a_server = |argument: &OsString| {
        [&usual.to_string(), "service="].iter().any(|text| argument.to_string_lossy().contains(text))
    };
    chosen(args, locals).is_some_and(|chosen| chosen.name == local.name)
        && local.reachable_address().port() != usual
        && is_client
        && !command.iter().any(names_a_server)
}
