//! What one decision adds to lead time, change failure rate and time to restore. Nothing here does I/O.

use jiff::{SignedDuration, Timestamp};

use tidegate_api::{Category, Reason, Record, Release, RolloutStatus, State};

#[derive(Debug, Default, PartialEq)]
pub struct Figures {
    /// Releases that had traffic, and have just ended.
    pub changes: u64,
    pub failures: u64,
    pub lead_time: Option<SignedDuration>,
    pub restore_time: Option<SignedDuration>,
}

pub fn between(before: &RolloutStatus, after: &RolloutStatus, now: Timestamp) -> Figures {
    let mut figures = Figures::default();
    for record in after.history.iter().filter(|record| !before.history.contains(record)) {
        // A release that an alert rolls back later was already counted when it succeeded.
        let earlier = before.record(record.number);
        figures.changes += u64::from(earlier.is_none() && record.first_traffic_at.is_some());
        figures.failures += u64::from(has_failed(record) && !earlier.is_some_and(has_failed));
        if earlier.is_none() && record.state == State::Succeeded {
            figures.lead_time = Some(record.ended_at.duration_since(record.opened_at));
        }
    }
    let restored = |status: &RolloutStatus| {
        let release = status.release.as_ref().filter(|release| release.state == State::RolledBack);
        release.map(|Release { number, ended_at, .. }| (*number, *ended_at))
    };
    if let Some((number, _)) = restored(after).filter(|latest| restored(before) != Some(*latest))
        && let Some(record) = after.history.iter().find(|record| record.number == number && has_failed(record))
    {
        figures.restore_time = Some(now.duration_since(record.first_traffic_at.unwrap_or(record.ended_at)));
    }
    figures
}

/// An `undo` has its own record, with no traffic, which counts as the failure of the release that it reverts.
fn has_failed(record: &Record) -> bool {
    if record.state == State::Succeeded {
        return false;
    }
    let Some(cause) = &record.cause else { return false };
    cause.reason == Reason::Undone
        || (record.first_traffic_at.is_some() && cause.reason.category() != Category::Withdrawal)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use tidegate_api::Note;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    /// A release that opened at 0 s, had traffic from 10 s if at all, and ended at 60 s.
    fn ended(state: State, reason: &str, had_traffic: bool) -> RolloutStatus {
        let mut record = json!({
            "number": 1, "state": state, "stage": "Between", "openedAt": at(0), "endedAt": at(60),
            "firstTrafficAt": had_traffic.then_some(at(10)), "cause": (!reason.is_empty()).then(|| Note::new(Reason::parse(reason), "")),
        });
        let release = record.clone();
        if state == State::RollingBack {
            record["state"] = json!(State::RolledBack);
        }
        serde_json::from_value(json!({"release": release, "history": [record]})).unwrap()
    }

    #[test]
    fn each_change_and_each_failure_counts_once() {
        use State::*;
        let (none, good) = (RolloutStatus::default(), ended(Succeeded, "", true));
        let [failing, failed] = [RollingBack, RolledBack].map(|state| ended(state, "CheckFailed", true));
        let cases = [
            (&none, good.clone(), (1, 0, Some(60), None)),
            (&none, failing.clone(), (1, 1, None, None)),
            (&failing, failed.clone(), (0, 0, None, Some(80))),
            (&failed, failed.clone(), (0, 0, None, None)),
            (&good, ended(RollingBack, "Alert", true), (0, 1, None, None)),
            (&good, ended(Succeeded, "Alert", true), (0, 0, None, None)),
            (&none, ended(RolledBack, "Undone", false), (0, 1, None, Some(30))),
            (&none, ended(RolledBack, "PreflightFailed", false), (0, 0, None, None)),
            (&none, ended(RolledBack, "Cancelled", true), (1, 0, None, None)),
            (&none, ended(Superseded, "Superseded", true), (1, 0, None, None)),
            (&none, ended(Superseded, "CheckFailed", true), (1, 1, None, None)),
        ];
        for (before, after, (changes, failures, lead, restore)) in cases {
            let [lead_time, restore_time] = [lead, restore].map(|seconds| seconds.map(SignedDuration::from_secs));
            let expected = Figures { changes, failures, lead_time, restore_time };
            assert_eq!(between(before, &after, at(90)), expected, "{:?}", after.history);
        }
    }
}
