//! Rolls a group back when one of its Rollouts does: every canary at once, and then the primaries, dependents first.

use std::collections::{BTreeMap, BTreeSet};

use super::{Directives, GroupPlan, Inputs, releases};
use tidegate_api::{
    ClusterStatus, Directive, GroupAction, GroupRelease, GroupStatus, Note, Reason, Record, ReleasePart, RolloutStatus,
    State, some_of,
};

/// A rollback that a Rollout has begun by itself.
struct Failure {
    part: ReleasePart,
    cause: Note,
    forced: bool,
}

/// Begins a rollback, or widens the one that is running. `removed` are the parts of Rollouts that have gone.
pub fn begin(inputs: &Inputs, plan: &mut GroupPlan, removed: &[ReleasePart]) {
    let status = &mut plan.status;
    let failures = Vec::from_iter(inputs.members().filter_map(|(name, own)| new_failure(status, name, own)));
    let first = failures.iter().min_by_key(|failure| failure.cause.reason == Reason::GroupRolledBack);
    let (rollout, cause) = match (first, removed.first()) {
        (Some(Failure { part, cause, .. }), _) => (&part.rollout, releases::about(&part.rollout, cause)),
        (None, Some(part)) => (&part.rollout, Note::new(Reason::Removed, format!("{} was deleted", part.rollout))),
        (None, None) => return,
    };
    let state = status.release.as_ref().map(|release| release.state);
    if !state.is_some_and(State::is_under_way) {
        releases::start(inputs, status);
    }
    let Some(release) = &mut status.release else { return };
    for failure in &failures {
        release.forced |= failure.forced;
        include(release, &failure.part);
    }
    include_earlier(inputs, release, &mut status.history, &failures);
    if state != Some(State::RollingBack) {
        let is_by_a_person = matches!(cause.reason, Reason::Aborted | Reason::Undone);
        release.failed_rollout = (!is_by_a_person).then(|| rollout.clone());
        let message = format!("rolling back {}: {}", some_of(release.changes()), cause.message);
        releases::close(inputs, release, State::RollingBack, Some(cause));
        plan.event(true, Reason::RollingBack, message);
    }
}

/// The Rollout's rollbacks that the group has not followed yet, as one. They count as followed afterwards.
fn new_failure(group: &mut GroupStatus, name: &str, status: &RolloutStatus) -> Option<Failure> {
    // An alert can fail a release long after its success.
    let standing = group.releases().filter(|one| one.state == State::Succeeded && one.undone_by.is_none());
    let standing = Vec::from_iter(standing.filter_map(|release| Some(release.part(name)?.last)));
    let followed = &mut group.rollouts.iter_mut().find(|rollout| rollout.name == name)?.followed_rollback;
    let is_new = |record: &&Record| record.number > *followed || standing.contains(&record.number);
    let records = Vec::from_iter(status.history.iter().filter(|one| one.state == State::RolledBack).filter(is_new));
    let latest = records.last()?;
    *followed = latest.number.max(*followed);

    let undos = || records.iter().flat_map(|record| &record.undo);
    let kept = status.clusters.iter().flat_map(|cluster| &cluster.kept).map(|kept| kept.since);
    let undone = undos().flat_map(|undo| undo.releases.iter().copied());
    let first = records.iter().map(|record| record.number).chain(undone).chain(kept).min()?;
    let change = some_of(if latest.images.is_empty() { &latest.paths } else { &latest.images });
    Some(Failure {
        part: ReleasePart { first, change, ..releases::part(name, latest.number) },
        cause: latest.cause.clone().unwrap_or(Note::new(Reason::RolledBack, "no cause was recorded")),
        forced: undos().any(|undo| undo.forced),
    })
}

fn include(release: &mut GroupRelease, new: &ReleasePart) {
    let Some(part) = release.parts.iter_mut().find(|part| part.rollout == new.rollout) else {
        return release.parts.push(new.clone());
    };
    part.first = part.first.min(new.first);
    part.last = part.last.max(new.last);
    if part.change.is_empty() {
        part.change.clone_from(&new.change);
    }
}

/// Takes back the earlier releases that the failures reach into, and the later ones that were built on those.
fn include_earlier(inputs: &Inputs, release: &mut GroupRelease, history: &mut [GroupRelease], failures: &[Failure]) {
    let mut taken_back: BTreeSet<String> = BTreeSet::new();
    for earlier in history.iter_mut().filter(|one| one.state != State::Superseded && one.undone_by.is_none()) {
        let is_affected = |part: &ReleasePart| {
            let name = &part.rollout;
            let is_reached = |failure: &Failure| failure.part.rollout == *name && failure.part.first <= part.last;
            failures.iter().any(is_reached)
                || taken_back.contains(name)
                || inputs.spec.dependencies(name).into_iter().any(|dependency| taken_back.contains(dependency))
        };
        // A release that was rolled back counts only if a forward-only change has left some of it running.
        let still_runs = |part: &ReleasePart| {
            inputs.status_of(&part.rollout).is_some_and(|status| {
                has_succeeded_part(status, part)
                    || status.history.iter().any(|one| part.covers(one.number) && one.undone_by > Some(part.last))
            })
        };
        let stands = earlier.state == State::Succeeded || earlier.parts.iter().any(still_runs);
        if stands && earlier.parts.iter().any(is_affected) {
            for part in earlier.parts.iter().filter(|part| inputs.spec.entry(&part.rollout).is_some()) {
                taken_back.insert(part.rollout.clone());
                include(release, part);
            }
            earlier.undone_by = Some(release.number);
            release.undoes.push(earlier.number);
        }
    }
}

/// Whether one of the part's releases is still in some cluster's baseline.
fn has_succeeded_part(status: &RolloutStatus, part: &ReleasePart) -> bool {
    status.clusters.iter().flat_map(|cluster| &cluster.past).any(|past| part.covers(past.until))
}

/// How far a rollback has come.
pub struct Progress<'a> {
    inputs: &'a Inputs<'a>,
    release: &'a GroupRelease,
    /// The Rollouts whose promoted primaries stay as they are, and why.
    staying: BTreeMap<&'a str, Note>,
    /// The Rollouts that have yet to save the end of their part.
    unaware: BTreeSet<&'a str>,
}

fn is_back(cluster: &ClusterStatus) -> bool {
    !crate::decide::outcome::is_rolling_back(cluster) && (cluster.abandoned || cluster.primary == cluster.baseline)
}

impl<'a> Progress<'a> {
    pub fn of(inputs: &'a Inputs<'a>, release: &'a GroupRelease) -> Progress<'a> {
        let mut progress = Progress { inputs, release, staying: BTreeMap::new(), unaware: BTreeSet::new() };
        let parts = Vec::from_iter(progress.parts());
        let mut forward_only = BTreeSet::new();
        for &(part, status) in &parts {
            let why = if !release.forced && status.crosses_forward_only(part.first) {
                "is forward-only"
            } else if status.earliest_kept >= part.first {
                "is too old to be undone"
            } else {
                continue;
            };
            forward_only.insert(&*part.rollout);
            let note = Note::new(Reason::ForwardOnly, format!("{} comes after it, and {why}", part.rollout));
            progress.staying.extend(inputs.spec.dependencies(&part.rollout).into_iter().map(|one| (one, note.clone())));
        }
        let is_given_up = inputs.is_cleared(Reason::WaitingForRollback, release, "");
        for (part, status) in parts {
            let name = &*part.rollout;
            if is_given_up {
                progress.staying.entry(name).or_insert(Note::new(Reason::Command, "`promote` has ended the rollback"));
            }
            let stays = progress.staying.contains_key(name) || forward_only.contains(name);
            if status.release_number() < part.last
                || status.open_release().is_some_and(|own| own.number <= part.last)
                || (!stays && has_succeeded_part(status, part))
            {
                progress.unaware.insert(name);
            }
        }
        progress
    }

    fn parts(&self) -> impl Iterator<Item = (&'a ReleasePart, &'a RolloutStatus)> + use<'a> {
        let inputs = self.inputs;
        self.release.parts.iter().filter_map(move |part| Some((part, inputs.status_of(&part.rollout)?)))
    }

    /// Whether the Rollout's change may still serve in `cluster`.
    pub fn is_pending(&self, name: &str, cluster: &ClusterStatus) -> bool {
        self.unaware.contains(name) || !is_back(cluster)
    }

    /// Names the Rollouts that are going back now, and where. Those that wait for them are left out.
    pub fn describe(&self) -> String {
        let pending = |(part, status): (&'a ReleasePart, &'a RolloutStatus)| {
            let clusters =
                status.clusters.iter().filter(|one| one.kept.is_none() && self.is_pending(&part.rollout, one));
            let clusters = Vec::from_iter(clusters);
            let silent = clusters.iter().find(|cluster| cluster.cannot_report());
            let remedy = silent.map(|cluster| {
                let abandon = self.inputs.command(&format!("abandon --cluster {}", cluster.name));
                format!(" ({} does not answer; if it is gone for good, run {abandon})", cluster.name)
            });
            let names = some_of(clusters.iter().map(|cluster| &cluster.name));
            (!names.is_empty()).then(|| format!("{} in {names}{}", part.rollout, remedy.unwrap_or_default()))
        };
        let pending = some_of(self.parts().filter_map(pending));
        if pending.is_empty() { "the promoted primaries".into() } else { pending }
    }

    /// The clusters in which the Rollout's kept primary may go back, as nothing there depends on it any more.
    fn restorable(&self, name: &str, status: &RolloutStatus) -> Vec<String> {
        let depends = |part: &ReleasePart| self.inputs.spec.dependencies(&part.rollout).contains(name);
        let dependents = Vec::from_iter(self.parts().filter(|(part, _)| depends(part)));
        if dependents.iter().any(|(part, _)| self.unaware.contains(&*part.rollout)) {
            return Vec::new();
        }
        let is_free = |own: &&ClusterStatus| {
            own.abandoned || dependents.iter().all(|(_, theirs)| theirs.cluster(&own.name).is_none_or(is_back))
        };
        status.clusters.iter().filter(|one| one.kept.is_some()).filter(is_free).map(|one| one.name.clone()).collect()
    }
}

pub fn directives(inputs: &Inputs, release: &GroupRelease) -> Directives {
    let progress = Progress::of(inputs, release);
    let hold = |name: &str| {
        let remedy =
            format!("if that is stuck, run {} to leave the rest as it is", inputs.command_for(name, "promote"));
        Note::new(Reason::WaitingForRollback, format!("the group is rolling back {}; {remedy}", progress.describe()))
    };
    let mut directives = Directives::new();
    for (name, status) in inputs.members() {
        let mut directive = Directive::default();
        if let Some(part) = release.part(name) {
            directive = releases::directive(GroupAction::RollBack, part);
            directive.stay = progress.staying.get(&**name).cloned();
            directive.clusters = progress.restorable(name, status);
        }
        directive.hold = has_new_change(release, name, status).then(|| hold(name));
        directives.insert(name.clone(), directive);
    }
    directives
}

fn has_new_change(release: &GroupRelease, name: &str, status: &RolloutStatus) -> bool {
    status.open_release().is_some_and(|own| release.part(name).is_none_or(|part| part.last < own.number))
}

/// Ends the rollback once every cluster has confirmed it. A new change, which may be the fix, waits only until no
/// primary is kept, as the order then no longer matters.
pub fn finish(inputs: &Inputs, plan: &mut GroupPlan) {
    let Some(release) = plan.status.release.as_mut().filter(|one| one.state == State::RollingBack) else { return };
    let is_finished = {
        let progress = Progress::of(inputs, release);
        let is_awaited = inputs.members().any(|(name, status)| has_new_change(release, name, status));
        let is_done = |one: &ClusterStatus| if is_awaited { one.primary == one.baseline } else { is_back(one) };
        progress.unaware.is_empty()
            && progress.parts().flat_map(|(_, status)| &status.clusters).all(|one| one.kept.is_none() && is_done(one))
    };
    if is_finished {
        release.state = State::RolledBack;
        let message = format!("release {} is rolled back", release.number);
        plan.event(false, Reason::RolledBack, message);
    }
}
