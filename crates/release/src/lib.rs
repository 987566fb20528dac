//! Every decision about a release: when to take the next step, when to hold, and when to roll back.
//!
//! This crate does no I/O and never reads the clock. Start at [`decide()`].

pub mod analysis;
mod decide;
pub mod group;
pub mod hook_requests;
pub mod identity;
pub mod inheritance;
pub mod notify;
pub mod performance;
pub mod priority;
pub mod selection;

pub use decide::*;
