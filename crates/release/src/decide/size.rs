//! Keeps the status of a large fleet small enough to store. It never drops anything that a decision depends on.

use super::{inputs::Inputs, plan::Hold};
use tidegate_api::{ClusterState, ClusterStatus, Reason, RolloutStatus, Verdict};

/// The most clusters that keep their messages. Fleets of this size and smaller lose nothing.
const IN_DETAIL: usize = 50;

/// The most clusters that are compared at once, as each has about a kilobyte of evidence.
const COMPARED: usize = 100;

/// The limit for the names of all clusters' running and changed images. etcd accepts objects of up to 1.5 MiB.
const IMAGES_KIB: usize = 512;

pub fn wave_too_large(inputs: &Inputs, wave: &str, clusters: &[ClusterStatus]) -> Option<Hold> {
    let size = clusters.iter().filter(|one| one.wave == wave && one.state == ClusterState::Waiting).count();
    (inputs.policy.compare().is_some() && size > COMPARED).then(|| {
        let remedy = "divide it into waves that set a percent";
        Hold::new(
            Reason::WaveTooLarge,
            format!("wave {wave} has {size} clusters, and compare supports at most {COMPARED}; {remedy}"),
        )
    })
}

/// No traffic goes to a release whose rollback might be too large for the hub to store.
pub fn status_too_large(clusters: &[ClusterStatus]) -> Option<Hold> {
    let changed = clusters.iter().flat_map(|one| &one.change).flat_map(|change| &change.images);
    let bytes: usize = clusters.iter().flat_map(|one| &one.images).chain(changed).map(String::len).sum();
    (bytes > IMAGES_KIB * 1024).then(|| {
        let remedy = "divide the clusters among several Rollouts";
        Hold::new(
            Reason::StatusTooLarge,
            format!("the names of all clusters' images come to over {IMAGES_KIB} KiB; {remedy}"),
        )
    })
}

/// Shortens the status of a large fleet. The clusters with the worst problems keep their details. The others keep only
/// their reasons, and their worst check if that did not pass.
pub fn fit(status: &mut RolloutStatus) {
    if status.clusters.len() <= IN_DETAIL {
        return;
    }
    let mut all = Vec::from_iter(&mut status.clusters);
    all.sort_by_cached_key(|one| {
        let unpassed = one.checks.iter().any(|check| check.result != Verdict::Pass);
        [one.is_failing(), one.problem.is_some(), one.unreachable.is_some(), unpassed, one.is_active()].map(|has| !has)
    });
    for cluster in all.into_iter().skip(IN_DETAIL) {
        cluster.checks.retain(|check| check.holds_step());
        cluster.checks.sort_by_key(|check| [Verdict::Fail, Verdict::Error].map(|worst| check.result != worst));
        cluster.checks.truncate(1);
        cluster.warnings.truncate(1);
        let notes = cluster.problem.iter_mut().chain(&mut cluster.waiting).chain(&mut cluster.warnings);
        let outages = cluster.unreachable.iter_mut().map(|outage| &mut outage.message);
        let checks = cluster.checks.iter_mut().map(|check| &mut check.message);
        notes.map(|note| &mut note.message).chain(outages).chain(checks).for_each(String::clear);
        cluster.pod_failure = None;
    }
}
