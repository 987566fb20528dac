//! Finds the milestones of a release that cause a notification. Each causes one, however many clusters it concerns.

use jiff::Timestamp;

use crate::decide::{Event, messages};
use tidegate_api::{
    ClusterStatus, Milestone, Note, PendingNotification, Reason, Record, Release, RolloutName, RolloutStatus, State,
    some_of,
};

/// The Rollout that a notification is about.
#[derive(Clone, Debug)]
pub struct Origin {
    pub namespace: String,
    pub name: String,
    pub fleet: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Notice {
    pub origin: Origin,
    pub milestone: Milestone,
    pub at: Timestamp,
    pub release: u32,
    pub wave: Option<String>,
    pub clusters: Vec<String>,
    pub images: Vec<String>,
    pub paths: Vec<String>,
    /// For a commit status, the commit, if it is known.
    pub commit: Option<String>,
    pub cause: Note,
}

impl Notice {
    /// One with no wave, clusters, images, paths or commit.
    pub(super) fn new(origin: &Origin, milestone: Milestone, at: Timestamp, release: u32, cause: Note) -> Notice {
        let (wave, clusters, images, paths, commit) = Default::default();
        Notice { origin: origin.clone(), milestone, at, release, wave, clusters, images, paths, commit, cause }
    }

    /// The form in which the status keeps this until `receivers` have it.
    pub fn pending(self, receivers: Vec<String>) -> PendingNotification {
        let Notice { milestone, at, release, wave, clusters, images, paths, commit, cause, .. } = self;
        PendingNotification { receivers, event: milestone, at, release, wave, clusters, images, paths, commit, cause }
    }

    pub fn from_pending(origin: Origin, pending: PendingNotification) -> Notice {
        let PendingNotification { event, at, release, wave, clusters, images, paths, commit, cause, .. } = pending;
        Notice { origin, milestone: event, at, release, wave, clusters, images, paths, commit, cause }
    }

    /// The title contains no user text except names that Kubernetes has validated.
    pub fn title(&self) -> String {
        let what = match self.milestone {
            Milestone::Started => "has started",
            Milestone::WaitingForApproval => "is waiting for approval",
            Milestone::Promoted => "is promoted",
            Milestone::RolledBack => "is being rolled back",
        };
        format!("Release {} {what}: {}/{}", self.release, self.origin.namespace, self.origin.name)
    }
}

/// The notifications for one decision, which turned `before` into `after` and produced `events`.
pub fn notices(
    origin: &Origin,
    before: &RolloutStatus,
    after: &RolloutStatus,
    events: &[Event],
    now: Timestamp,
) -> Vec<Notice> {
    let decision = Decision { origin, before, after, now };
    let open = after.open_release();
    // An alert on an earlier release also rolls back the latest one. That is a single notification.
    // A record is also edited when its release is undone, or when the user of its abort is named. Neither is news.
    let outcome =
        |record: &Record| (record.number, record.state, record.cause.as_ref().map(|cause| cause.reason.clone()));
    let is_new = |record: &&Record| before.history.iter().all(|old| outcome(old) != outcome(record));
    let mut ended = after.history.iter().rev().filter(is_new);
    let ending = ended.find_map(|record| decision.ending(record));
    let all = ending.into_iter().chain(events.iter().filter_map(|event| decision.progress(open?, event)));
    // A group notifies for its Rollouts, except of a closed gate, and of an alert that leaves a release succeeded.
    let is_own = |notice: &Notice| {
        let is_after_success = open.is_none_or(|open| open.number != notice.release);
        after.group.is_none()
            || notice.cause.reason == Reason::GateClosed
            || (notice.cause.reason == Reason::Failed && is_after_success)
    };
    all.filter(is_own).collect()
}

struct Decision<'a> {
    origin: &'a Origin,
    before: &'a RolloutStatus,
    after: &'a RolloutStatus,
    now: Timestamp,
}

impl Decision<'_> {
    fn clusters(&self, pick: impl Fn(&ClusterStatus) -> bool) -> Vec<String> {
        self.after.clusters.iter().filter(|one| pick(one)).map(|one| one.name.clone()).collect()
    }

    fn progress(&self, release: &Release, Event { warning, note }: &Event) -> Option<Notice> {
        let in_wave = |one: &ClusterStatus| one.change.is_some() && release.wave.as_ref() == Some(&one.wave);
        let (milestone, wave, clusters, cause) = match (&note.reason, warning) {
            (Reason::ReleaseOpened, _) => {
                let changed = some_of(self.clusters(|one| one.change.is_some()));
                let cause = Note::new(Reason::Changed, format!("{} changed in {changed}", some_of(&release.paths)));
                (Milestone::Started, None, self.clusters(ClusterStatus::is_managed), cause)
            }
            // A gate with `muteAlert` publishes no warning. A failure that pauses publishes a warning and then a hold.
            (Reason::Approval | Reason::VersionSkew | Reason::AlertFiring, _)
            | (Reason::GateClosed, true)
            | (Reason::Failed, false) => {
                (Milestone::WaitingForApproval, release.wave.clone(), self.clusters(in_wave), note.clone())
            }
            _ => return None,
        };
        let images = release.images.clone();
        let paths = release.paths.clone();
        Some(Notice {
            wave,
            clusters,
            images,
            paths,
            ..Notice::new(self.origin, milestone, self.now, release.number, cause)
        })
    }

    fn ending(&self, record: &Record) -> Option<Notice> {
        let promoted = || self.clusters(|one| one.has_baseline_from(record.number));
        let (milestone, clusters, cause) = match (record.state, record.cause.clone()) {
            (State::Succeeded, None) => (Milestone::Promoted, promoted(), self.success(record)),
            // An alert has failed the release, and `onFailure: pause` leaves the rollback to a person.
            (State::Succeeded, Some(cause)) => {
                let rollout = RolloutName { namespace: self.origin.namespace.clone(), name: self.origin.name.clone() };
                let undo = if self.after.crosses_forward_only(record.number) { "undo --force" } else { "undo" };
                let remedy = format!("run {} to go back", rollout.command(undo));
                (
                    Milestone::WaitingForApproval,
                    promoted(),
                    Note::new(Reason::Failed, format!("{}; {remedy}", cause.message)),
                )
            }
            (State::RolledBack, Some(cause)) => {
                let had_it = |one: &ClusterStatus| {
                    let was = self.before.cluster(&one.name);
                    was.is_some_and(|was| was.change.is_some() || was.primary != one.primary)
                };
                (Milestone::RolledBack, self.clusters(had_it), cause)
            }
            _ => return None,
        };
        let mut images = record.images.clone();
        // `undo` does not change the user's workload, so name the images that were running.
        if images.is_empty() && record.paths.is_empty() {
            let concerned = self.before.clusters.iter().filter(|one| clusters.contains(&one.name));
            images.extend(concerned.flat_map(|one| one.images.iter().cloned()));
            images.sort();
            images.dedup();
        }
        let open = self.before.open_release().filter(|was| was.number == record.number);
        let wave = if milestone == Milestone::RolledBack { open.and_then(|open| open.wave.clone()) } else { None };
        let paths = record.paths.clone();
        Some(Notice {
            wave,
            clusters,
            images,
            paths,
            ..Notice::new(self.origin, milestone, self.now, record.number, cause)
        })
    }

    fn success(&self, record: &Record) -> Note {
        let how = if record.full { "promoted with --full" } else { "every wave has passed" };
        let message = format!("{how}{}{}", messages::skipped(self.after), messages::unproven(record.unproven));
        Note::new(Reason::Succeeded, message)
    }
}

#[cfg(test)]
pub(super) fn example(text: &str) -> Notice {
    Notice {
        origin: Origin { namespace: "team".into(), name: "shop".into(), fleet: Some("prod".into()) },
        milestone: Milestone::RolledBack,
        at: Timestamp::UNIX_EPOCH,
        release: 7,
        wave: Some(text.into()),
        clusters: vec!["eu-1".into(), "us-1".into()],
        images: vec![text.into()],
        paths: Vec::new(),
        commit: None,
        cause: Note { reason: Reason::Aborted, message: text.into(), division: Default::default() },
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const THEN: &str = "2026-01-01T00:00:00Z";

    /// A status with these history records, in which release `open` has a change in eu-1 and release `promoted`
    /// succeeded there.
    fn status(open: Option<u32>, promoted: u32, history: &[(u32, &str, Option<&str>)]) -> RolloutStatus {
        let records = history.iter().map(|(number, state, reason)| {
            let cause = reason.map(|reason| Note::new(Reason::parse(reason), "why"));
            json!({"number": number, "state": state, "openedAt": THEN, "endedAt": THEN, "cause": cause})
        });
        let release = open.map(
            |number| json!({"number": number, "state": "Open", "openedAt": THEN, "stage": "Between", "wave": "pilot"}),
        );
        let eu = json!({
            "name": "eu-1", "state": "Idle", "wave": "pilot", "images": ["shop:v2"],
            "change": {"revision": "b", "identity": "i"}, "past": [{"until": promoted, "revision": "a"}],
        });
        let clusters = json!([eu, {"name": "us-1", "state": "Skipped", "wave": "rest"}]);
        serde_json::from_value(json!({"release": release, "clusters": clusters, "history": Value::from_iter(records)}))
            .unwrap()
    }

    fn notified(before: &RolloutStatus, after: &RolloutStatus, events: &[(&str, bool)]) -> Vec<String> {
        let event =
            |&(reason, warning): &(&str, bool)| Event { warning, note: Note::new(Reason::parse(reason), "why") };
        let events = Vec::from_iter(events.iter().map(event));
        let all = notices(&example("").origin, before, after, &events, Timestamp::UNIX_EPOCH);
        all.iter().map(|one| format!("{} {:?} {}", one.release, one.milestone, one.clusters.join("+"))).collect()
    }

    #[test]
    fn only_holds_that_wait_for_a_person_are_notified_and_each_once() {
        let open = status(Some(2), 1, &[]);
        let waiting: &[&str] = &["2 WaitingForApproval eu-1"];
        let cases: [(&[_], &[&str]); 5] = [
            (&[("ReleaseOpened", false), ("Approval", false)], &["2 Started eu-1+us-1", waiting[0]]),
            (&[("Failed", true), ("Failed", false)], waiting),
            (&[("GateClosed", true)], waiting),
            (&[("GateClosed", false)], &[]),
            (&[("Step", false), ("Paused", false), ("OutsideWindow", false)], &[]),
        ];
        for (events, expected) in cases {
            assert_eq!(notified(&open, &open, events), expected);
        }
    }

    #[test]
    fn each_end_is_one_notice() {
        let open = status(Some(1), 0, &[]);
        let good = (1, "Succeeded", None);
        let bad = (1, "RolledBack", Some("Alert"));
        let promoted = status(None, 1, &[good]);
        assert_eq!(notified(&open, &promoted, &[]), ["1 Promoted eu-1"]);
        assert!(notified(&promoted, &promoted, &[]).is_empty());
        assert!(notified(&open, &status(Some(2), 0, &[(1, "Superseded", Some("Superseded"))]), &[]).is_empty());
        assert_eq!(notified(&promoted, &status(None, 0, &[bad]), &[]), ["1 RolledBack eu-1"]);
        let both = status(None, 0, &[bad, (2, "RolledBack", Some("Alert"))]);
        assert_eq!(notified(&promoted, &both, &[]), ["2 RolledBack eu-1"]);
        let blamed = status(None, 1, &[(1, "Succeeded", Some("Alert"))]);
        assert_eq!(notified(&promoted, &blamed, &[]), ["1 WaitingForApproval eu-1"]);
        let next = notified(&open, &status(Some(2), 0, &[bad]), &[("ReleaseOpened", false)]);
        assert_eq!(next, ["1 RolledBack eu-1", "2 Started eu-1+us-1"]);
    }

    #[test]
    fn an_undo_names_the_images_that_it_takes_back() {
        let (before, after) = (status(None, 1, &[]), status(None, 0, &[(2, "RolledBack", Some("Undone"))]));
        assert_eq!(notices(&example("").origin, &before, &after, &[], Timestamp::UNIX_EPOCH)[0].images, ["shop:v2"]);
    }
}
