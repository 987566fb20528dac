//! Checks that a member's token is being renewed, and that its agent, if it has one, is running.

use jiff::{SignedDuration, Timestamp};

use super::report::{Column, Finding, Grade, Row};
use tidegate_api::{
    access::{Connection, EXPIRES_AT, RENEW_AT},
    object::{Kind, Object, json::count},
};
use tidegate_cluster::Client;
use tidegate_reconcile::fail_safe::heartbeat;

/// Room for clocks that differ.
const SLACK: SignedDuration = SignedDuration::from_mins(5);

pub fn check_token(secret: &Object, now: Timestamp, row: &mut Row) {
    if Connection::of(secret) == Some(Connection::RenewedToken)
        && let (Some(due), Some(end)) = (secret.time(RENEW_AT), secret.time(EXPIRES_AT))
        && now.duration_since(due) > SLACK
    {
        let message = format!("its token was due to be renewed at {due:.0}, and expires at {end:.0}");
        let remedy = "check that the controller and its role are up to date, and read the AttachedCluster's conditions";
        row.fail(Column::Reachable, &message, remedy);
    }
}

/// `takeover_seconds` is the controller's `--lease-seconds`.
pub async fn check_agent(member: &Client, (namespace, takeover_seconds): (&str, u32), row: &mut Row) {
    let Ok(Some(lease)) = member.get(Kind::Lease, namespace, heartbeat::LEASE).await else { return };
    let (limit, least) = (count(&lease["spec"]["leaseDurationSeconds"]), takeover_seconds * 2);
    if (1..least).contains(&limit) {
        let message = format!("its agent acts after {limit} s, so a change of leader may withdraw its canaries");
        row.warn(Column::Reachable, &message, &format!("raise the agent's --fail-safe-seconds to at least {least}"));
    }
    if let Some(fault) = heartbeat::fault(&lease, Timestamp::now()) {
        row.add(Finding::of(Some(Column::Reachable), Grade::Warning, &fault.to_message(), "start the agent"));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use tidegate_api::access::CONNECTION;

    #[test]
    fn a_token_that_is_overdue_fails_long_before_it_expires() {
        let at = |hours| Timestamp::UNIX_EPOCH + SignedDuration::from_hours(hours);
        let mut secret = Object::new(Kind::Secret, "web", "eu-tidegate");
        secret.annotate(CONNECTION, Some("renewed-token"));
        secret.annotate(RENEW_AT, Some(at(24)));
        secret.annotate(EXPIRES_AT, Some(at(168)));
        let fails = |hours| {
            let mut row = Row::new("eu");
            check_token(&secret, at(hours), &mut row);
            row.has_failed(Column::Reachable)
        };
        assert_eq!([24, 25].map(fails), [false, true]);
    }
}
