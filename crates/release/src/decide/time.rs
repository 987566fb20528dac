//! Arithmetic on times, which must not overflow even on a status that was edited by hand.

use jiff::{SignedDuration, Timestamp};

/// The smallest change of the system clock that counts as a step. Smaller differences are usual between two replicas.
pub const LEAST_STEP: SignedDuration = SignedDuration::from_secs(1);

pub fn after(time: Timestamp, span: SignedDuration) -> Timestamp {
    time.checked_add(span).unwrap_or(Timestamp::MAX)
}

/// `start`, or when this controller began to lead if that is later. After the clock has been set back, the controller
/// seems to have begun in the future, which is ignored.
pub fn watched_since(start: Timestamp, leading_since: Timestamp, now: Timestamp) -> Timestamp {
    if leading_since <= now { start.max(leading_since) } else { start }
}

pub fn millis(span: SignedDuration) -> i64 {
    span.as_millis().try_into().unwrap_or(i64::MAX)
}
