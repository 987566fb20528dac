//! Keeps the list of clusters in the status up to date, with each one's observed state.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    inputs::{DEBOUNCE, Inputs, serving_fields},
    outcome,
    plan::Plan,
    time::after,
};
use tidegate_api::{
    ClusterState, ClusterStatus, Note, Outage, Reason, RolloutStatus, SeenRevision, State, one_line, some_of,
    state::ClusterReport,
};

/// How much a cluster's epoch rises with a new baseline. A hub that is restored from an older backup also raises the
/// epoch if it rolls back before the cluster has reported. The gap keeps that epoch below the cluster's.
const BASELINE_EPOCH_GAP: u32 = 100;

/// Adds newly selected clusters, and starts handing the workload back in those that are no longer selected.
pub fn select(inputs: &Inputs, plan: &mut Plan) {
    if inputs.observation.deleting && plan.open_release().is_some() {
        outcome::roll_back(
            inputs,
            plan,
            Note::new(Reason::Removed, "the Rollout is being deleted"),
            outcome::Blame::Change,
        );
    }
    let nothing = Default::default();
    let selection = if inputs.observation.deleting { Some(&nothing) } else { inputs.observation.selection.as_ref() };
    let Some(selection) = selection else { return };
    let clusters = &mut plan.status.clusters;
    for cluster in clusters.iter_mut().filter(|one| !selection.contains_key(&one.name) && !one.is_leaving()) {
        // A cluster with a kept revision stays until it is known which revision to hand back.
        let state = match (&cluster.kept, cluster.state) {
            (None, _) => ClusterState::Leaving,
            (Some(_), ClusterState::Waiting | ClusterState::Canary | ClusterState::Promoting) => ClusterState::Skipped,
            (Some(_), _) => continue,
        };
        outcome::withdraw(cluster, cluster.fallback());
        cluster.state = state;
        cluster.change = None;
    }
    let known: BTreeSet<String> = clusters.iter().map(|cluster| cluster.name.clone()).collect();
    let new = selection.keys().filter(|name| !known.contains(*name));
    clusters.extend(new.map(|name| ClusterStatus { name: name.clone(), ..ClusterStatus::default() }));
}

/// Copies each cluster's observed state into its status.
pub fn take_reports(inputs: &Inputs, plan: &mut Plan) {
    let mut clusters = std::mem::take(&mut plan.status.clusters);
    let mut lost = Vec::new();
    for cluster in &mut clusters {
        match inputs.observation.reports.get(&cluster.name) {
            None | Some(ClusterReport::Pending) => {}
            Some(ClusterReport::Unreachable(error)) => {
                lost.extend((cluster.unreachable.is_none() && !cluster.is_cordoned()).then(|| cluster.name.clone()));
                let since = cluster.unreachable.as_ref().map_or(inputs.now, |outage| outage.since);
                cluster.unreachable = Some(Outage { since, message: one_line(error, 400) });
                cluster.waiting = None;
                cluster.problem = None;
            }
            Some(ClusterReport::Unreadable(error)) => {
                cluster.unreachable = None;
                cluster.waiting = None;
                cluster.problem = Some(Note::new(Reason::KindUnreadable, error));
            }
            Some(ClusterReport::Reconciled(_)) => take_report(inputs, cluster),
        }
    }
    if !lost.is_empty() {
        plan.warn(Reason::Unreachable, format!("no answer from {}", some_of(lost)));
    }
    clusters.retain(|cluster| !has_left(inputs, cluster, plan));
    plan.status.clusters = clusters;
}

fn take_report(inputs: &Inputs, cluster: &mut ClusterStatus) {
    let Some(observed) = inputs.latest(cluster).map(|latest| &latest.observed) else { return };
    cluster.unreachable = None;
    cluster.abandoned = false;
    cluster.weight = observed.share.weight;
    cluster.extra = observed.share.extra;
    cluster.stopped = observed.stopped;
    cluster.paused.clone_from(&observed.paused);
    cluster.problem.clone_from(&observed.problem);
    cluster.warnings.clone_from(&observed.warnings);
    cluster.waiting = inputs.confirmed(cluster).and_then(|observed| observed.waiting.clone());
    if cluster.is_active()
        && let Some(failure) = inputs.confirmed(cluster).and_then(|observed| observed.pod_failure.as_ref())
    {
        cluster.pod_failure = Some(one_line(failure, 300));
    }
    if observed.stopped {
        cluster.images.clear();
    } else if let Some(images) = &observed.images
        && observed.serving.is_some()
    {
        cluster.images.clone_from(images);
    }
    if let Some(source) = &observed.source {
        take_source(inputs, cluster, &source.revision, &observed.source_revision);
    }

    if observed.unmanaged && cluster.is_managed() {
        // The workload was deleted, or another owner took it over. A new workload with that name is adopted from
        // scratch.
        let ClusterStatus { name, wave, epoch, template, problem, cordon, .. } = std::mem::take(cluster);
        *cluster = ClusterStatus { name, wave, epoch, template, problem, cordon, ..ClusterStatus::default() };
        outcome::fence(cluster);
    }
}

/// Records the revision of the user's workload, and the source revision that it was annotated with.
fn take_source(inputs: &Inputs, cluster: &mut ClusterStatus, revision: &str, annotation: &Option<String>) {
    if cluster.template.as_ref().is_none_or(|known| known.revision != revision) {
        // An annotation from before this change belongs to an earlier commit.
        let part_of_this_change = cluster.template.take().filter(|known| inputs.now < after(known.since, DEBOUNCE));
        let source_revision = part_of_this_change.and_then(|known| known.source_revision);
        cluster.template = Some(SeenRevision { revision: revision.into(), since: inputs.now, source_revision });
    }
    if cluster.source_revision != *annotation {
        cluster.source_revision.clone_from(annotation);
        let is_changed = cluster.has_unreleased_change();
        if let Some(seen) = cluster.template.as_mut().filter(|seen| is_changed && seen.source_revision.is_none()) {
            seen.source_revision.clone_from(annotation);
        }
    }
}

fn has_left(inputs: &Inputs, cluster: &ClusterStatus, plan: &mut Plan) -> bool {
    if !cluster.is_leaving() {
        return false;
    }
    let Some(observed) = inputs.confirmed(cluster).filter(|observed| observed.left) else {
        return cluster.abandoned || (cluster.primary.is_none() && cluster.cannot_report());
    };
    match observed.warnings.iter().find(|warning| warning.reason == Reason::PrimaryKept) {
        Some(kept) => plan.warn(kept.reason.clone(), format!("{}: {}", cluster.name, kept.message)),
        None => plan.inform(Reason::Left, format!("tidegate no longer manages the workload in {}", cluster.name)),
    }
    true
}

/// Gives each new cluster a revision to start from.
pub fn adopt(inputs: &Inputs, plan: &mut Plan) {
    let status = &mut plan.status;
    let in_release = status.release.iter().filter(|release| release.state == State::Open).flat_map(|open| &open.images);
    let in_release: Vec<&String> = in_release.collect();
    let mut adopted = Vec::new();
    for cluster in status.clusters.iter_mut().filter(|cluster| cluster.state == ClusterState::Adopting) {
        let Some(observed) = inputs.confirmed(cluster) else { continue };
        if observed.adopted && observed.serving == cluster.primary {
            cluster.state = ClusterState::Idle;
            adopted.push(cluster.name.clone());
        }
        if observed.serving.is_some() {
            continue;
        }
        if let Some(rival) = inputs.observation.conflicts.get(&cluster.name)
            && cluster.primary.is_none()
        {
            cluster.problem = Some(rival.clone());
            continue;
        }
        let Some(source) = observed.source.as_ref().filter(|source| source.adoptable) else { continue };
        let has = |image: &&String| source.images.contains(image);
        let rejected = status.rejected.iter().filter(|one| one.images.iter().all(|image| has(&image)));
        if let Some(image) = rejected.flat_map(|one| &one.images).chain(in_release.iter().copied()).find(has) {
            let message = format!(
                "the workload runs {image}, which is rejected or still being released, so it is left as it is; it will \
                 be adopted once that image has passed or been replaced"
            );
            cluster.problem = Some(Note::new(Reason::UnvettedRevision, message));
        } else if inputs.observation.blocker.is_none() && (!cluster.is_cordoned() || cluster.primary.is_some()) {
            outcome::withdraw(cluster, Some(source.revision.clone()));
            cluster.baseline = cluster.primary.clone();
        }
    }
    if !adopted.is_empty() {
        plan.inform(
            Reason::Adopted,
            format!("adopted the workload in {}, without checking the revision that it runs", some_of(&adopted)),
        );
        warn_of_unchecked_images(plan, &adopted);
    }
}

/// A workload that is deleted with its Service and then reinstalled gets traffic at once, whatever its version.
fn warn_of_unchecked_images(plan: &mut Plan, adopted: &[String]) {
    let managed = plan.status.clusters.iter().filter(|cluster| cluster.is_managed());
    let (new, known): (Vec<_>, Vec<_>) = managed.partition(|cluster| adopted.contains(&cluster.name));
    let known = Vec::from_iter(known.iter().flat_map(|cluster| &cluster.images));
    let is_unchecked = |image: &&String| !known.is_empty() && !known.contains(image);
    let found = new.iter().find_map(|cluster| Some((&cluster.name, cluster.images.iter().find(is_unchecked)?)));
    if let Some((name, image)) = found
        && plan.status.release.is_some()
    {
        let message = format!(
            "{name} serves {image}, which no other cluster runs and no release has checked; if that is a mistake, \
             apply the earlier manifest there"
        );
        plan.warn(Reason::AdoptedUnchecked, message);
    }
}

/// Raises the epoch of each cluster whose desired state has changed, and marks those that have reached it as settled.
pub fn settle(inputs: &Inputs, before: &RolloutStatus, plan: &mut Plan) {
    let old: BTreeMap<&str, _> = before.clusters.iter().map(|one| (&*one.name, one)).collect();
    for cluster in &mut plan.status.clusters {
        let old = old.get(&*cluster.name);
        let unchanged = old.is_some_and(|old| serving_fields(old) == serving_fields(cluster));
        cluster.settled &= unchanged;
        if let Some(old) = old {
            raise_epoch(old, cluster);
        }
        let Some(observed) = inputs.confirmed(cluster) else {
            if !unchanged {
                cluster.waiting = None;
            }
            continue;
        };
        // While an autoscaler adds pods, the primary briefly looks as if it were updating. That is not worth a write.
        let stays_settled = cluster.settled && cluster.canary.is_none() && observed.serving == cluster.primary;
        cluster.settled =
            observed.routed && (observed.rolled || stays_settled) && cluster.state != ClusterState::Adopting;
        if stays_settled && cluster.settled && cluster.state == ClusterState::Idle {
            cluster.waiting = None;
        }
    }
}

/// The member cluster also stores the baseline and the rejection. The epoch shows whether its copy or the hub's is
/// newer.
fn raise_epoch(old: &ClusterStatus, cluster: &mut ClusterStatus) {
    // A cluster that is only read keeps its epoch, so that a higher epoch in the member can still be detected.
    if cluster.primary.is_none() {
        return;
    }
    let is_withdrawing = cluster.withdrawn_epoch == cluster.epoch && !cluster.settled && cluster.canary.is_none();
    if old.baseline.is_some() && old.baseline != cluster.baseline {
        cluster.epoch = cluster.epoch.saturating_add(BASELINE_EPOCH_GAP);
    } else if old.epoch == cluster.epoch
        && (serving_fields(old) != serving_fields(cluster) || old.rejected != cluster.rejected)
    {
        cluster.epoch = cluster.epoch.saturating_add(1);
    }
    if is_withdrawing {
        cluster.withdrawn_epoch = cluster.epoch;
    }
}
