//! Connections to clusters. Each has its own client, watches and health, so that none can hold up another.

mod backoff;
mod blocked;
mod cache;
mod client;
mod cluster;
mod compressed;
mod direct;
mod error;
mod history;
mod item;
mod key;
pub mod kubeconfig;
mod limiter;
mod members;
mod reader;
mod renewal;
mod restart;
mod signal;
mod stream;
mod supervisor;
mod token;
pub mod turns;
mod watch;
mod withdrawals;

pub use backoff::Backoff;
pub use client::{Client, DEADLINE, WriteLease, encode, selector, with_deadline};
pub use cluster::{Cluster, Health};
pub use error::{Category, Error};
pub use members::{Connection, Members};
pub use reader::Reader;
pub use renewal::{Judge, Renewal};
pub use restart::Restarts;
pub use signal::Signal;
pub use stream::{Collection, StreamState, WatchStream};
pub use token::Token;
