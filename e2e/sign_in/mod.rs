//! Tunnels that sign in to PostgreSQL.

mod bad_input;
mod clients;
pub mod ending;
mod logins;
mod roles;
mod statements;
