//! PostgreSQL's wire protocol, for a proxy that signs in for its clients and logs their statements. It knows nothing
//! of Kubernetes, and imports nothing from the rest of the crate.

pub mod client;
pub mod messages;
pub mod relay;
pub mod roles;
pub mod server;
pub mod startup;
pub mod statements;

pub use self::messages::Error;

pub trait Io: tokio::io::AsyncRead + tokio::io::AsyncWrite + Unpin + Send {}

impl<T: tokio::io::AsyncRead + tokio::io::AsyncWrite + Unpin + Send> Io for T {}

/// A connection, with or without TLS.
pub type Stream = Box<dyn Io>;
