//! Decides what to write in one cluster, so that it moves safely toward its desired state.
//!
//! This crate does no I/O and never reads the clock. It reads objects through a trait and returns writes as data. Start
//! at [`workload::plan`].

pub mod admission;
pub mod context;
pub mod delivery;
pub mod extensions;
pub mod fail_safe;
pub mod karmada;
pub mod on_hub;
pub mod traffic;
pub mod workload;
pub mod writes;

pub use extensions::EXTENSIONS;
