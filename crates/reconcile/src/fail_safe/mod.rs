//! The fail-safe, by which an agent in a member takes a canary's traffic away when the hub is lost.
//!
//! ```text
//! hub                                           agent
//! renews a Lease in the member
//! stores a Record beside the workload     ───▶  starts to watch that Lease
//! gives the canary traffic
//! is lost                                       waits for N seconds with no renewal
//!                                               withdraws the traffic, and marks the Record
//! returns, and finds the mark             ◀───
//! starts the step again, with a new Record
//! ```
//!
//! The two never undo each other's writes. The hub gives a canary traffic only within N/2 seconds of a renewal, and the
//! agent takes it away only after N seconds without one. Each measures that on its own clock.

mod agent;
pub mod heartbeat;
mod hub;
mod record;

use std::time::Duration;

pub use agent::{Withdrawal, withdraw};
pub use hub::{Agent, plan};
pub use record::{LABEL, LeaseName, Record, withdrawn_at};

/// How long the hub waits between two renewals, for an agent that acts after `limit`.
pub fn renewal_interval(limit: Duration) -> Duration {
    (limit / 6).clamp(Duration::from_millis(500), Duration::from_secs(10))
}

/// Whether the hub may give a canary traffic, this long after it sent its last successful renewal.
pub fn is_recent(since_renewal: Duration, limit: Duration) -> bool {
    since_renewal < limit / 2
}
