//! The Lease by which an agent shows that it exists and runs.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use tidegate_api::{
    Message, Note, Reason,
    object::{Object, json::text},
};

/// The Lease's name. Its duration is the agent's `--fail-safe-seconds`.
pub const LEASE: &str = "tidegate-agent";

/// How often the agent renews it.
pub const INTERVAL: Duration = Duration::from_secs(60);

/// This leaves room for a restart of the agent, and for clocks that differ.
const STOPPED_AFTER: SignedDuration = SignedDuration::from_mins(3);

/// A warning if the agent that has this Lease has stopped.
pub fn fault(lease: &Object, now: Timestamp) -> Option<Note> {
    let seen = text(&lease["spec"]["renewTime"]).parse::<Timestamp>().ok()?;
    (now.duration_since(seen) > STOPPED_AFTER).then(|| {
        let message = Message::new(
            format!("its agent was last seen at {seen:.0}, so nothing withdraws a canary if the hub is lost"),
            format!("start the agent, or if you have removed it, delete Lease {}/{LEASE} there", lease.namespace()),
        );
        Note::new(Reason::AgentStopped, message)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use tidegate_api::object::Kind;

    #[test]
    fn an_agent_has_stopped_after_three_minutes_without_a_renewal() {
        let mut lease = Object::new(Kind::Lease, "tidegate-system", LEASE);
        lease.set(&["spec", "renewTime"], "1970-01-01T00:10:00.000000Z");
        let has_stopped = |minutes: i64| fault(&lease, Timestamp::from_second(minutes * 60).unwrap()).is_some();
        assert_eq!([0, 11, 13, 14].map(has_stopped), [false, false, false, true]);
    }
}
