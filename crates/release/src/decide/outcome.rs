//! How releases begin and end.
//!
//! ```text
//! Open ─┬─▶ Succeeded ─── an alert within watchSeconds ───┐
//!       ├─▶ Superseded, by a newer change or by `retry`   │
//!       └─▶ RollingBack ◀─────────────────────────────────┘
//!                └─▶ RolledBack, once every cluster has confirmed it
//! ```
//!
//! Every rollback goes through [`roll_back`].
//!
//! - [`fail`] calls it, unless the release is forward-only, or `onFailure` is `pause` and a cluster is already
//!   promoted. The release then stays open, with a `cause`.
//!   It is called for a failed check (`checks.rs`), a worse comparison (`comparing.rs`), an alert
//!   (`alerts.rs`), a hook (`hooks/`), a cluster's report or unready promoted pods (here), a timeout
//!   (`transitions/timeout.rs`) and a refused dry run (`transitions/between.rs`).
//! - It is called directly for `abort` (`commands.rs`), `undo` (here), a deleted Rollout (`clusters.rs`), a `rollback`
//!   hook (`hooks/mod.rs`), an alert after success (`alerts.rs`), a reverted workload (`changes.rs`), and a change that
//!   is rejected already or that no cluster has any more (`transitions/between.rs`), and the rollback of the Rollout's
//!   group (`group.rs`).

use std::collections::BTreeSet;

use super::{inputs::Inputs, kept, messages, plan::Plan, rejections, time::millis};
use tidegate_api::{
    ClusterState, ClusterStatus, Note, OnFailure, Reason, Record, Rejection, Release, RolloutStatus, Share, State, Undo,
};

const HISTORY: usize = 10;
const EARLIER_IMAGES: usize = 32;
const RECORDED_IDENTITIES: usize = 8;

/// How many releases back `undo` reaches.
const UNDO_DEPTH: usize = 5;

/// Takes traffic off the cluster's canary, and sets its primary's revision to `primary`.
pub fn withdraw(cluster: &mut ClusterStatus, primary: Option<String>) {
    if cluster.canary.is_some() || cluster.primary != primary {
        fence(cluster);
    }
    cluster.primary = primary;
    cluster.canary = None;
    cluster.session = None;
    cluster.set_target(Share::NONE);
}

/// Raises the epoch, so that every write that is still in flight to the cluster fails.
pub fn fence(cluster: &mut ClusterStatus) {
    cluster.epoch = cluster.epoch.saturating_add(1);
    cluster.withdrawn_epoch = cluster.epoch;
}

pub fn start_release(inputs: &Inputs, plan: &mut Plan, superseded: Vec<String>) {
    let number = plan.status.release_number().saturating_add(1);
    // A pause carries over to the release that supersedes the paused one, and so does a migration that may have run.
    let replaced = plan.status.release.take().filter(|release| release.state == State::Superseded);
    let Release { paused_by, forward_only, .. } = replaced.unwrap_or_default();
    plan.status.release =
        Some(Release { number, opened_at: inputs.now, superseded, paused_by, forward_only, ..Release::default() });
    for cluster in &mut plan.status.clusters {
        reset_cluster(cluster);
        cluster.change = None;
        cluster.failed_checks = 0;
        cluster.checks = Vec::new();
    }
}

/// Ends the cluster's part in a release.
fn reset_cluster(cluster: &mut ClusterStatus) {
    if cluster.is_managed() {
        cluster.state = ClusterState::Idle;
    }
    cluster.preflighted = false;
    cluster.unready_millis = 0;
    cluster.iterations = 0;
    cluster.pod_failure = None;
}

/// Closes the latest release, and records it.
fn close(inputs: &Inputs, status: &mut RolloutStatus, state: State, cause: Option<Note>) {
    let Some(release) = &mut status.release else { return };
    release.state = state;
    release.cause = cause;
    release.ended_at = Some(inputs.now);
    release.end_wave();
    release.hold = None;
    if state != State::Superseded {
        release.paused_by = None;
    }
    release.gates = None;
    release.finished = false;
    release.overrides_freeze = false;
    release.deferred_edits.clear();
    release.lost_waves.clear();
    status.history.retain(|record| record.number != release.number);
    let identities: BTreeSet<&String> =
        status.clusters.iter().filter_map(|one| Some(&one.change.as_ref()?.identity)).collect();
    let promoted =
        status.clusters.iter().filter(|one| state == State::Superseded && one.state == ClusterState::Promoted);
    let promoted = BTreeSet::from_iter(promoted.flat_map(|one| &one.change).flat_map(|change| &change.images));
    status.history.push(Record {
        promoted: release.images.iter().filter(|image| promoted.contains(image)).cloned().collect(),
        source_revision: release.source_revision.clone(),
        forward_only: release.forward_only,
        identities: identities.into_iter().take(RECORDED_IDENTITIES).cloned().collect(),
        number: release.number,
        state: if state == State::RollingBack { State::RolledBack } else { state },
        opened_at: release.opened_at,
        first_traffic_at: release.first_traffic_at,
        ended_at: inputs.now,
        images: release.images.clone(),
        replaces: release.replaces.clone(),
        undo: release.undo.clone(),
        undone_by: None,
        paths: release.paths.clone(),
        cause: release.cause.clone(),
        full: release.full,
        unproven: release.unproven,
    });
    for dropped in status.history.drain(..status.history.len().saturating_sub(HISTORY)) {
        status.earlier_images.extend(dropped.passed_images());
    }
    status.earlier_images.drain(..status.earlier_images.len().saturating_sub(EARLIER_IMAGES));
}

/// Stops the running wave in one cluster. A primary that is being updated goes back to the baseline, while one that is
/// already promoted keeps its revision.
pub fn stop_wave(cluster: &mut ClusterStatus) {
    let primary = if cluster.state == ClusterState::Promoting { cluster.fallback() } else { cluster.primary.clone() };
    withdraw(cluster, primary);
}

/// Stops the running wave in all its clusters, which then wait for it to start again.
pub fn interrupt_wave(release: &mut Release, clusters: &mut [ClusterStatus]) {
    for cluster in clusters.iter_mut().filter(|cluster| cluster.is_active()) {
        stop_wave(cluster);
        cluster.state = ClusterState::Waiting;
    }
    release.end_wave();
}

/// Lets every rejected change open a release again.
pub fn forget_rejections(plan: &mut Plan) {
    plan.status.rejected.clear();
    plan.status.clusters.iter_mut().for_each(|cluster| cluster.rejected = None);
}

/// Starts again at the first wave, with no evidence or approval carried over.
pub fn supersede(inputs: &Inputs, plan: &mut Plan, cause: Note, superseded: Vec<String>) {
    plan.inform(
        cause.reason.clone(),
        format!("release {} is superseded: {}", plan.status.release_number(), cause.message),
    );
    let cause = plan.open_release().and_then(|release| release.cause.clone()).unwrap_or(cause);
    plan.status.clusters.iter_mut().for_each(stop_wave);
    close(inputs, &mut plan.status, State::Superseded, Some(cause));
    start_release(inputs, plan, superseded);
}

/// Ends the latest release with no verdict and no effect on the clusters. If it had already ended, an empty release is
/// recorded after it, so that the status message no longer describes the old one.
pub fn discard(inputs: &Inputs, plan: &mut Plan, cause: Note) {
    if plan.open_release().is_none() {
        start_release(inputs, plan, Vec::new());
    }
    close(inputs, &mut plan.status, State::Superseded, Some(cause));
}

/// Fails the open release. It is rolled back, unless it is forward-only, or `onFailure` is `pause` and some cluster is
/// already promoted.
pub fn fail(inputs: &Inputs, plan: &mut Plan, mut cause: Note) {
    let Some((release, clusters)) = plan.open_release_mut() else { return };
    // A pod in a crash loop may be ready at this moment, so mention its earlier failure.
    if let Some((name, failure)) = clusters.iter().find_map(|one| Some((&one.name, one.pod_failure.as_ref()?)))
        && !cause.message.contains(failure)
    {
        cause =
            Note::new(cause.reason.clone(), format!("{}; earlier, a pod in {name} reported {failure}", cause.message));
    }
    // Clusters that a superseded release promoted count too.
    let promoted = clusters.iter().any(|one| one.primary != one.baseline && one.state != ClusterState::Promoting);
    let pauses = release.forward_only || (promoted && inputs.policy.on_failure == Some(OnFailure::Pause));
    if !pauses {
        return roll_back(inputs, plan, cause, Blame::Change);
    }
    if release.cause.is_some() {
        return;
    }
    interrupt_wave(release, clusters);
    let message = format!("release {} ({}) is paused: {}", release.number, messages::subject(release), cause.message);
    release.cause = Some(cause);
    plan.warn(Reason::Failed, message);
}

/// Whether a change that is rolled back counts as bad.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Blame {
    /// It stays rejected until it is retried or replaced.
    Change,
    /// Nothing was found wrong with it, so its rejection ends once no cluster has it.
    Nothing,
}

/// Returns every cluster to its baseline, and rejects the change. `kept.rs` has the exceptions.
pub fn roll_back(inputs: &Inputs, plan: &mut Plan, cause: Note, blame: Blame) {
    let status = &mut plan.status;
    let Some(release) = &status.release else { return };
    let number = release.number;
    let subject = messages::subject(release);
    let is_undo = release.undo.is_some();
    for identity in release.superseded.iter().cloned() {
        let rejection = Rejection { release: number, identity, images: Vec::new(), withdrawn: true, parts: Vec::new() };
        rejections::reject(&mut status.rejected, rejection);
    }
    for cluster in &mut status.clusters {
        if let Some(change) = &cluster.change {
            let identity = change.identity.clone();
            let images = change.images.clone();
            rejections::reject(
                &mut status.rejected,
                Rejection { release: number, identity, images, withdrawn: blame == Blame::Nothing, parts: Vec::new() },
            );
            cluster.rejected = Some(change.revision.clone());
        } else if let Some(change) = inputs.source(cluster).and_then(|source| source.change.as_ref())
            && release.superseded.contains(&change.identity)
        {
            cluster.rejected = Some(change.revision.clone());
        }
        withdraw(cluster, cluster.fallback());
        reset_cluster(cluster);
    }
    let what = if subject.is_empty() { String::new() } else { format!(" ({subject})") };
    let message =
        if is_undo { cause.message.clone() } else { format!("rolling back release {number}{what}: {}", cause.message) };
    close(inputs, status, State::RollingBack, Some(cause));
    plan.warn(Reason::RollingBack, message);
}

/// Marks the release `RolledBack` once every cluster has confirmed that only old pods serve.
pub fn finish_rollback(plan: &mut Plan) {
    let status = &mut plan.status;
    let Some(release) = status.release.as_mut().filter(|release| release.state == State::RollingBack) else { return };
    if status.clusters.iter().all(|cluster| !is_rolling_back(cluster)) {
        release.state = State::RolledBack;
        let message = match &release.undo {
            Some(undo) => format!("the undo of {} is complete in every cluster", undo.subject()),
            None => format!("release {} is rolled back in every cluster", release.number),
        };
        plan.inform(Reason::RolledBack, message);
    }
}

pub fn is_rolling_back(cluster: &ClusterStatus) -> bool {
    (!cluster.settled || cluster.kept.is_some()) && !cluster.abandoned && cluster.state != ClusterState::Adopting
}

pub fn succeed(inputs: &Inputs, plan: &mut Plan) {
    let status = &mut plan.status;
    let number = status.release_number();
    for cluster in &mut status.clusters {
        if cluster.state == ClusterState::Promoted || cluster.kept.is_some() {
            kept::make_baseline(cluster, number, false);
        }
        if cluster.state == ClusterState::Promoted {
            reset_cluster(cluster);
        } else if cluster.state == ClusterState::Waiting {
            cluster.state = ClusterState::Skipped;
            cluster.change = None;
        }
    }
    let mut kept: Vec<u32> = status.clusters.iter().flat_map(|one| &one.past).map(|past| past.until).collect();
    kept.sort_unstable();
    kept.dedup();
    if let Some(&dropped) = kept.iter().rev().nth(UNDO_DEPTH) {
        status.clusters.iter_mut().for_each(|cluster| cluster.past.retain(|past| past.until > dropped));
        status.earliest_kept = dropped;
    }
    // Rejected changes have now been replaced. Forget them, except those that some cluster's workload still has.
    let held = status.clusters.iter().filter(|cluster| cluster.rejected.is_some());
    let held: Vec<_> = held.filter_map(|cluster| inputs.source(cluster)?.change.as_ref()).collect();
    status.rejected.retain(|rejection| held.iter().any(|change| rejections::matches(rejection, change)));

    let subject = status.release.as_ref().map(messages::subject).unwrap_or_default();
    close(inputs, status, State::Succeeded, None);
    // The release has replaced the pods that a stopped restart had left.
    status.restart.take_if(|restart| restart.failure.is_some());
    let stopped = messages::not_running(&status.clusters);
    plan.inform(Reason::Succeeded, format!("release {number} ({subject}) is promoted{stopped}"));
}

/// Takes back every release from `first` on. The undo is recorded as a release of its own, which is rolled back at
/// once. `why` ends the message of its cause.
pub fn undo(inputs: &Inputs, plan: &mut Plan, first: u32, forced: bool, reason: Reason, why: &str) {
    let undo = Undo { forced, ..plan.status.undo_from(first) };
    start_release(inputs, plan, Vec::new());
    let number = plan.status.release_number();
    for record in plan.status.history.iter_mut().filter(|record| undo.releases.contains(&record.number)) {
        record.undone_by = Some(number);
    }
    let cause = Note::new(reason, format!("undo of {}, {why}", undo.describe()));
    if let Some(release) = &mut plan.status.release {
        release.undo = Some(undo);
    }
    rewind(plan, first);
    roll_back(inputs, plan, cause, Blame::Change);
}

/// Moves each baseline back to what it was before release `first`, and rejects the revision of the user's workload.
pub fn rewind(plan: &mut Plan, first: u32) {
    let has_dependents = kept::has_dependents(plan);
    plan.status.earlier_images.retain(|image| image.release < first);
    // A cluster that is being handed back can't wait for the dependents, so it keeps its baseline.
    for cluster in plan.status.clusters.iter_mut().filter(|cluster| !has_dependents || !cluster.is_leaving()) {
        let Some(at) = cluster.past.iter().position(|past| past.until >= first) else { continue };
        if has_dependents && cluster.is_managed() {
            kept::keep(cluster, cluster.fallback(), first, false);
        }
        let undone = cluster.baseline.replace(cluster.past[at].revision.clone());
        cluster.past.truncate(at);
        let source = cluster.template.as_ref().map(|seen| seen.revision.clone());
        cluster.rejected = source.or(undone).filter(|revision| Some(revision) != cluster.baseline.as_ref());
    }
}

/// Fails the release if a cluster of the running wave reports that the new revision doesn't work.
pub fn fail_if_reported(inputs: &Inputs, plan: &mut Plan) {
    let mut wave = plan.status.clusters.iter().filter(|cluster| cluster.is_active());
    let reported = wave.find_map(|cluster| Some((&cluster.name, inputs.confirmed(cluster)?.failure.as_ref()?)));
    if let Some((name, failure)) = reported {
        let cause = Note::new(failure.reason.clone(), format!("{name}: {}", failure.message));
        fail(inputs, plan, cause);
    }
}

/// A promoted primary has no canary to measure, so its readiness is watched instead.
pub fn fail_if_promoted_stays_unready(inputs: &Inputs, plan: &mut Plan) {
    let limit = millis(inputs.policy.timeout());
    let mut unready = plan.status.clusters.iter().filter(|cluster| inputs.is_promoted_and_unready(cluster));
    if let Some(cluster) = unready.find(|cluster| cluster.unready_millis >= limit) {
        let why = cluster.waiting.as_ref().map_or("its pods are not ready", |waiting| &waiting.message);
        fail(inputs, plan, Note::new(Reason::PodsNotReady, format!("{}, after promotion: {why}", cluster.name)));
    }
}
