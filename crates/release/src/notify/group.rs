//! Finds the milestones of a group's release. The group is notified of in place of its Rollouts.

use jiff::Timestamp;

use super::{Notice, Origin};
use tidegate_api::{GroupRelease, GroupStatus, Milestone, Note, Reason, State, some_of};

/// The notifications for one decision, which turned `before` into `after`. `clusters` are those of its Rollouts.
pub fn group_notices(
    origin: &Origin,
    before: &GroupStatus,
    after: &GroupStatus,
    clusters: &[String],
    now: Timestamp,
) -> Vec<Notice> {
    let mut notices = Vec::new();
    for release in after.releases().filter(|release| release.number >= before.release_number()) {
        let old = before.release.as_ref().filter(|old| old.number == release.number);
        notices.extend(milestones(old, release).into_iter().map(|(milestone, cause)| Notice {
            wave: release.wave.clone().filter(|_| !matches!(milestone, Milestone::Started | Milestone::Promoted)),
            clusters: clusters.to_vec(),
            images: release.changes(),
            ..Notice::new(origin, milestone, now, release.number, cause)
        }));
    }
    notices
}

fn milestones(old: Option<&GroupRelease>, release: &GroupRelease) -> Vec<(Milestone, Note)> {
    let mut found = Vec::new();
    if release.announced && old.is_none_or(|old| !old.announced) {
        let changed = some_of(release.parts.iter().map(|part| &part.rollout));
        found.push((Milestone::Started, Note::new(Reason::Changed, format!("{changed} changed"))));
    }
    let old_hold = old.and_then(|old| old.hold.as_ref());
    let new_hold = release.hold.clone().filter(|hold| old_hold.is_none_or(|old| old.reason != hold.reason));
    found.extend(new_hold.map(|hold| (Milestone::WaitingForApproval, hold)));
    if old.is_none_or(|old| old.state == State::Open) {
        found.extend(match (release.state, release.cause.clone()) {
            (State::Succeeded, _) => Some((Milestone::Promoted, Note::new(Reason::Succeeded, "every wave has passed"))),
            (State::RollingBack | State::RolledBack, Some(cause)) => Some((Milestone::RolledBack, cause)),
            _ => None,
        });
    }
    found
}
