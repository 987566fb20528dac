//! Rejected changes: remembering them, and recognising one that is applied again.

use super::{inputs::Inputs, plan::Plan};
use tidegate_api::{Change, ClusterStatus, Reason, Rejection, some_of, state::SourceWorkload};

/// Beyond this many, a rejected change is remembered only in the clusters whose workload has it.
const MAX_REJECTIONS: usize = 32;

/// The most changed fields that are remembered for one rejected change.
const MAX_PARTS: usize = 32;

/// Whether `change` is the rejected one, or includes all its images.
pub fn matches(rejection: &Rejection, change: &Change) -> bool {
    let images = &rejection.images;
    rejection.identity == change.identity
        || (!images.is_empty() && images.iter().all(|image| change.images.contains(image)))
}

pub fn reject(rejected: &mut Vec<Rejection>, rejection: Rejection) {
    rejected.retain(|known| known.identity != rejection.identity);
    rejected.push(rejection);
    rejected.drain(..rejected.len().saturating_sub(MAX_REJECTIONS));
}

/// Marks each cluster whose workload has a rejected change, so that it opens no release.
pub fn mark(inputs: &Inputs, plan: &mut Plan) {
    let release = plan.status.release_number();
    let status = &mut plan.status;
    let mut edited = Vec::new();
    for cluster in status.clusters.iter_mut().filter(|cluster| cluster.is_managed()) {
        let Some(source) = inputs.source(cluster) else { continue };
        let rejected = match &source.change {
            Some(change) => rejected_revision(inputs, &mut status.rejected, release, cluster, source, change),
            None => None,
        };
        if rejected.is_some() && rejected != cluster.rejected {
            edited.push(cluster.name.clone());
        }
        cluster.rejected = rejected;
    }
    if !status.has_rejected_change() {
        status.rejected.retain(|rejection| !rejection.withdrawn);
    }
    if !edited.is_empty() {
        let message = format!(
            "the workload in {} still contains a rejected change, so no release starts; correct or revert that change, \
             or run {}",
            some_of(edited),
            inputs.command("retry")
        );
        plan.warn(Reason::StillRejected, message);
    }
}

/// The revision to mark as rejected in a cluster whose workload has `change`, if any. This also updates `rejections`
/// with the changed fields that the cluster has reported.
fn rejected_revision(
    inputs: &Inputs,
    rejections: &mut Vec<Rejection>,
    release: u32,
    cluster: &ClusterStatus,
    source: &SourceWorkload,
    change: &Change,
) -> Option<String> {
    let changed_fields = || Vec::from_iter(source.parts.essential().iter().take(MAX_PARTS).cloned());
    let revision = Some(change.revision.clone());

    // The change is exactly a rejected one.
    if let Some(same) = rejections.iter_mut().find(|rejection| rejection.identity == change.identity) {
        same.parts = changed_fields();
        return revision;
    }

    // The change contains a rejected one, with other edits on top.
    if rejections.iter().any(|rejection| source.parts.contain(&rejection.parts)) {
        return revision;
    }

    // The user has edited a field of a change that this cluster had rejected.
    let is_marked = cluster.rejected == revision;
    let same_images: Vec<&mut Rejection> = rejections.iter_mut().filter(|one| matches(one, change)).collect();
    if !is_marked && is_correction(cluster, &same_images) {
        return allow_images_again(inputs, cluster, same_images);
    }

    // Two cases have no rejection of their own yet. `undo` marks a revision before its difference from the new baseline
    // is known, and a cluster can get a rejected image with its own settings. Record one to compare the next edit with.
    if !is_marked && same_images.is_empty() {
        return None;
    }
    let withdrawn = !is_marked && same_images.iter().all(|rejection| rejection.withdrawn);
    if rejections.len() < MAX_REJECTIONS {
        rejections.push(Rejection {
            release,
            identity: change.identity.clone(),
            images: change.images.clone(),
            parts: changed_fields(),
            withdrawn,
        });
    }
    revision
}

/// Whether the cluster had a rejected change before, and the fields of the rejections with the `same_images` are known.
/// The caller has found that its workload no longer has all those fields, so the user has edited one.
fn is_correction(cluster: &ClusterStatus, same_images: &[&mut Rejection]) -> bool {
    let released = cluster.change.as_ref().map(|released| &released.identity);
    let had_rejected_change =
        cluster.rejected.is_some() || same_images.iter().any(|one| Some(&one.identity) == released);
    had_rejected_change && same_images.iter().all(|rejection| !rejection.parts.is_empty())
}

/// Gives the images of a corrected change another attempt, in every cluster. The edit may be the first half of a
/// revert, so the cluster's rejected revision is returned, and stays in force, until the edit has outlasted the
/// debounce.
fn allow_images_again(
    inputs: &Inputs,
    cluster: &ClusterStatus,
    mut same_images: Vec<&mut Rejection>,
) -> Option<String> {
    if inputs.debounced_source(cluster).is_some() {
        for rejection in &mut same_images {
            rejection.images.clear();
        }
    }
    let is_still_rejected = same_images.iter().any(|rejection| !rejection.images.is_empty());
    if is_still_rejected { cluster.rejected.clone() } else { None }
}
