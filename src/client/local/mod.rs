//! This machine's end of a Tunnel: its port, and the clients that come to it.

mod connection;
mod listeners;
mod ports;

pub use self::{
    connection::{Client, Connection},
    listeners::{Address, Listeners, is_taken_on_localhost},
    ports::{PortRecord, TunnelId},
};
