//! What each replica does about the others.

mod settings;
mod silence;

pub use self::{settings::nudge_older, silence::SilentReplicas};
