//! Promoted revisions that a rollback leaves running.
//!
//! A forward-only revision stays for good, and becomes the cluster's baseline when its release ends. A revision that
//! other Rollouts of a group depend on stays until the group lets it go, in `group.rs`.

use super::{inputs::Inputs, outcome, plan::Plan};
use tidegate_api::{ClusterState, ClusterStatus, Kept, Past};

fn is_forward_only(cluster: &ClusterStatus) -> bool {
    cluster.change.as_ref().is_some_and(|change| change.forward_only)
}

/// Marks what this decision has promoted, so that the mark is saved with the promotion.
pub fn follow(inputs: &Inputs, plan: &mut Plan) {
    if let Some((release, clusters)) = plan.open_release_mut() {
        release.forward_only |= clusters.iter().any(|cluster| cluster.is_active() && is_forward_only(cluster));
    }
    let (number, has_dependents) = (plan.status.release_number(), has_dependents(plan));
    for cluster in &mut plan.status.clusters {
        let forward_only = is_forward_only(cluster);
        let is_needed = has_dependents && cluster.state == ClusterState::Promoted;
        let runs_change = cluster.change.as_ref().is_some_and(|own| cluster.primary.as_ref() == Some(&own.revision));
        if (forward_only || is_needed) && cluster.has_joined() && runs_change && cluster.primary != cluster.baseline {
            keep(cluster, cluster.primary.clone(), number, forward_only);
        }
        if let Some(Kept { since, forward_only: true, .. }) = cluster.kept
            && !(cluster.has_joined() && inputs.is_selected(cluster))
        {
            make_baseline(cluster, since, true);
        }
    }
}

pub fn has_dependents(plan: &Plan) -> bool {
    plan.status.group.as_ref().is_some_and(|group| group.has_dependents)
}

pub fn keep(cluster: &mut ClusterStatus, revision: Option<String>, since: u32, forward_only: bool) {
    let (since, forward_only) = match &cluster.kept {
        Some(earlier) => (since.min(earlier.since), forward_only || earlier.forward_only),
        None => (since, forward_only),
    };
    cluster.kept = revision.map(|revision| Kept { revision, since, forward_only });
}

/// Makes the primary's revision the baseline, and records the old one as replaced by the release `until`.
pub fn make_baseline(cluster: &mut ClusterStatus, until: u32, forward_only: bool) {
    let forward_only = cluster.kept.take().is_some_and(|kept| kept.forward_only) || forward_only;
    if cluster.primary != cluster.baseline {
        let before = std::mem::replace(&mut cluster.baseline, cluster.primary.clone());
        cluster.past.extend(before.map(|revision| Past { until, revision, forward_only }));
        cluster.rejected.take_if(|rejected| Some(&*rejected) == cluster.baseline.as_ref());
    }
}

/// Returns the primary to its baseline.
pub fn restore(cluster: &mut ClusterStatus) {
    cluster.kept = None;
    outcome::withdraw(cluster, cluster.baseline.clone());
}
