//! What is told of Sessions: in `session list`, in the log, and in notices.

pub mod csv;
mod entry;
pub mod notice;
mod summary;
#[cfg(test)]
mod tests;

pub use self::{
    entry::{Entry, Event},
    summary::Summary,
};
