//! Repeats a step during which a cluster's agent withdrew the canary.

use super::{inputs::Inputs, outcome, plan::Plan};
use tidegate_api::{ClusterState, Reason, Stage, some_of};

/// Failed checks still count, and an approval that was given still holds.
pub fn follow(inputs: &Inputs, plan: &mut Plan) {
    let Some((release, clusters)) = plan.open_release_mut() else { return };
    let mut names = Vec::new();
    for cluster in clusters.iter_mut().filter(|cluster| cluster.state == ClusterState::Canary) {
        if inputs.confirmed(cluster).is_some_and(|observed| observed.withdrawn) {
            // The new epoch tells the cluster that the withdrawal is saved, and that traffic may return.
            outcome::fence(cluster);
            names.push(cluster.name.clone());
        }
    }
    if names.is_empty() {
        return;
    }
    let progress = &mut release.progress;
    progress.waited_millis = 0;
    progress.stepped_millis = 0;
    progress.baked_millis = 0;
    progress.passes = 0;
    progress.steady_since = None;
    progress.passed = false;
    progress.complete = false;
    let stage = if release.stage == Stage::Bake { "bake" } else { "step" };
    let message = format!(
        "the agent in {} withdrew the canary while the hub was lost, so the {stage} at {} starts again",
        some_of(names),
        release.share()
    );
    plan.warn(Reason::FailSafe, message);
}
