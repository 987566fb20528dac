//! Handles changes to the users' workloads. A change can open, join, supersede or cancel a release, or be rejected.

use super::{
    inputs::{DEBOUNCE, Inputs},
    messages, outcome,
    plan::Plan,
    rejections,
    time::after,
};
use tidegate_api::{Change, ClusterState, ClusterStatus, Note, Reason, some_of, state::SourceWorkload};

/// The most images and superseded identities that a release lists.
const MAX_LISTED: usize = 32;

pub fn follow(inputs: &Inputs, plan: &mut Plan) {
    rejections::mark(inputs, plan);
    let sources = plan.status.clusters.iter().filter_map(|cluster| cluster.template.as_ref());
    if let Some(quiet_at) = sources.map(|seen| after(seen.since, DEBOUNCE)).filter(|&at| at > inputs.now).min() {
        plan.wake_at(quiet_at);
    }
    if plan.open_release().is_some() {
        follow_joined(inputs, plan);
    }
    let may_open = inputs.policy.suspend != Some(true) && inputs.observation.blocker.is_none();
    if plan.open_release().is_none()
        && may_open
        && plan.status.clusters.iter().any(|one| joinable_change(inputs, one).is_some())
    {
        outcome::start_release(inputs, plan, Vec::new());
    }
    join(inputs, plan);
    plan.status.clusters.iter_mut().for_each(|cluster| withdraw_unverified(inputs, cluster));
}

/// A primary that a superseded release promoted keeps its revision only while a later release can still verify it.
fn withdraw_unverified(inputs: &Inputs, cluster: &mut ClusterStatus) {
    let has_no_next_release =
        inputs.source(cluster).is_some_and(|source| source.change.is_none() || cluster.rejected.is_some());
    if has_no_next_release && cluster.is_managed() && !cluster.has_joined() {
        outcome::withdraw(cluster, cluster.fallback());
    }
}

/// The change with which a cluster could join a release.
fn joinable_change<'a>(inputs: &Inputs<'a>, cluster: &ClusterStatus) -> Option<(&'a Change, &'a SourceWorkload)> {
    if !cluster.is_managed() || cluster.rejected.is_some() || cluster.is_cordoned() || !inputs.is_selected(cluster) {
        return None;
    }
    let source = inputs.debounced_source(cluster)?;
    Some((source.change.as_ref()?, source))
}

/// Adds the changes that are about to supersede the open release to it, so that its rollback rejects them too.
pub fn include_arriving(inputs: &Inputs, plan: &mut Plan) {
    let Some((release, clusters)) = plan.open_release_mut() else { return };
    for cluster in clusters.iter().filter(|cluster| cluster.has_joined() && cluster.has_changed_again()) {
        let arriving = inputs.source(cluster).and_then(|source| source.change.as_ref());
        let identity = arriving.map(|change| change.identity.clone());
        release.superseded.extend(identity.filter(|identity| !release.superseded.contains(identity)));
    }
}

/// Supersedes or cancels the release if the workload changes again in a cluster that has joined it.
fn follow_joined(inputs: &Inputs, plan: &mut Plan) {
    let moved_on = plan.status.clusters.iter().filter(|cluster| cluster.has_joined()).find_map(|cluster| {
        let source = inputs.debounced_source(cluster)?;
        (cluster.change.as_ref()?.revision != source.revision).then_some((cluster, source))
    });
    let Some((cluster, source)) = moved_on else { return };
    let name = &cluster.name;
    match &source.change {
        Some(change) if cluster.rejected.is_none() => {
            let cause = Note::new(Reason::Superseded, format!("the workload changed again in {name}"));
            let joined = plan.status.clusters.iter().filter_map(|cluster| cluster.change.as_ref());
            let mut superseded: Vec<String> = joined.map(|change| change.identity.clone()).collect();
            superseded.extend(plan.open_release().into_iter().flat_map(|release| release.superseded.clone()));
            superseded.sort();
            superseded.dedup();
            superseded.retain(|identity| *identity != change.identity);
            superseded.truncate(MAX_LISTED);
            outcome::supersede(inputs, plan, cause, superseded);
        }
        change => {
            let to = if change.is_some() { "a rejected change" } else { "its baseline" };
            let cause = Note::new(Reason::Cancelled, format!("the workload in {name} went back to {to}"));
            outcome::roll_back(inputs, plan, cause, outcome::Blame::Nothing);
        }
    }
}

fn join(inputs: &Inputs, plan: &mut Plan) {
    let Some((release, clusters)) = plan.open_release_mut() else { return };
    let was_empty = !clusters.iter().any(ClusterStatus::has_joined) && release.paths.is_empty();
    let mut joined = Vec::new();
    for cluster in clusters.iter_mut().filter(|cluster| !cluster.has_joined()) {
        let Some((change, source)) = joinable_change(inputs, cluster) else { continue };
        // A cluster that still has the superseded change is probably about to get its successor.
        if release.superseded.contains(&change.identity) && !inputs.has_arrival_ended(release) {
            continue;
        }
        cluster.state = ClusterState::Waiting;
        cluster.change = Some(change.clone());
        for image in &change.images {
            if !release.images.contains(image) && release.images.len() < MAX_LISTED {
                release.images.push(image.clone());
            }
        }
        // A primary that a superseded release has promoted doesn't run the baseline's images.
        let replaced =
            cluster.images.iter().filter(|old| cluster.primary == cluster.baseline && !source.images.contains(old));
        for image in replaced {
            if !release.replaces.contains(image) && release.replaces.len() < MAX_LISTED {
                release.replaces.push(image.clone());
            }
        }
        if release.paths.is_empty() {
            release.paths.clone_from(&source.paths);
        }
        joined.push(cluster.name.clone());
    }
    // Once any workload has changed again, a new annotation is about that change.
    let in_release = || clusters.iter().filter(|cluster| cluster.has_joined());
    if release.source_revision.is_none() && !in_release().any(ClusterStatus::has_changed_again) {
        let annotated = in_release().filter_map(|cluster| cluster.template.as_ref()?.source_revision.as_ref());
        release.source_revision = annotated.chain(&inputs.observation.delivered_by).next().cloned();
    }
    if was_empty && !joined.is_empty() {
        let message =
            format!("release {} opened in {}: {}", release.number, some_of(joined), messages::subject(release));
        plan.inform(Reason::ReleaseOpened, message);
    }
}
