//! This machine's end of a Tunnel: its port, and the clients that come to it.

mod connection;
mod listeners;
mod ports;

pub use self::{
    connection::Connection,
    listeners::{Address, Listeners},
    ports::{PortRecord, TunnelId},
};
