//! Restarts the serving pods wave by wave, at the revision that they run. There is no canary and no analysis: a wave
//! is done when its new pods are ready.

use super::{
    inputs::Inputs,
    plan::Plan,
    time::{after, watched_since},
};
use tidegate_api::{ClusterStatus, Note, Reason, Restart, RestartState, RolloutStatus, some_of};

pub fn start(inputs: &Inputs, plan: &mut Plan, by: String) {
    plan.status.restart = Some(Restart { at: inputs.now, by, since: inputs.now, failure: None });
    for cluster in plan.status.clusters.iter_mut().filter(|cluster| cluster.can_restart()) {
        cluster.restart = Some(RestartState::Waiting);
    }
}

/// Stops the running restart, if there is one. Pods that are being replaced are left to Kubernetes.
pub fn stop(plan: &mut Plan, why: &str) {
    if plan.status.running_restart().is_none() {
        return;
    }
    let unfinished = plan.status.clusters.iter_mut().filter_map(|one| one.restart.take().map(|_| one.name.clone()));
    let message = format!("the restart did not finish in {}: {why}", some_of(Vec::from_iter(unfinished)));
    let note = Note::new(Reason::RestartStopped, message);
    plan.warn(Reason::RestartStopped, &note.message);
    if let Some(restart) = &mut plan.status.restart {
        restart.failure = Some(note.message);
    }
}

pub fn advance(inputs: &Inputs, plan: &mut Plan) {
    let Some(Restart { at, since, .. }) = plan.status.running_restart().cloned() else { return };
    let clusters = &mut plan.status.clusters;
    for cluster in clusters.iter_mut() {
        let reconciled = inputs.latest(cluster).filter(|latest| latest.desired.restart == Some(at));
        if !cluster.can_restart() || reconciled.is_some_and(|latest| latest.observed.restarted) {
            cluster.restart = None;
        } else if cluster.restart.is_some() && is_in_release(cluster) {
            cluster.restart = Some(RestartState::Waiting);
        }
    }
    // The clusters are in the order of their waves.
    let Some(wave) = clusters.iter().find(|cluster| cluster.restart.is_some()).map(|first| first.wave.clone()) else {
        plan.status.restart = None;
        return plan.inform(Reason::Restarted, "the pods have been restarted in every cluster that is not cordoned");
    };
    let mut started = Vec::new();
    for cluster in clusters.iter_mut().filter(|cluster| cluster.wave == wave && !is_in_release(cluster)) {
        if cluster.restart == Some(RestartState::Waiting) {
            cluster.restart = Some(RestartState::Restarting);
            started.push(cluster.name.clone());
        }
    }
    let since = if started.is_empty() { since } else { inputs.now };
    let slow = clusters.iter().find(|cluster| cluster.restart == Some(RestartState::Restarting));
    let why = slow.map(|cluster| format!("{}: {}", cluster.name, obstacle(cluster)));
    if !started.is_empty() {
        plan.inform(Reason::Restarting, format!("restarting the pods in {}", some_of(started)));
    }
    if let Some(restart) = &mut plan.status.restart {
        restart.since = since;
    }

    // Time in which no controller ran doesn't count.
    let deadline = after(watched_since(since, inputs.observation.leading_since, inputs.now), inputs.policy.timeout());
    match why {
        Some(why) if inputs.now >= deadline => stop(plan, &format!("rolloutTimeoutSeconds passed in {why}")),
        Some(_) => plan.wake_at(deadline),
        None => {}
    }
}

/// Whether a release is changing the cluster's traffic or pods. New pods would then disturb its checks, or its
/// rollback.
fn is_in_release(cluster: &ClusterStatus) -> bool {
    cluster.is_active() || !cluster.share().is_none()
}

fn obstacle(cluster: &ClusterStatus) -> &str {
    match (&cluster.unreachable, cluster.problem.as_ref().or(cluster.waiting.as_ref())) {
        (Some(_), _) => "it does not answer, so cordon it to restart the others",
        (None, Some(note)) => &note.message,
        (None, None) => "its new pods are not ready",
    }
}

/// What the running restart is doing.
pub fn activity(status: &RolloutStatus) -> Option<Note> {
    let restart = status.running_restart()?;
    let named = |state| some_of(status.clusters.iter().filter(|one| one.restart == Some(state)).map(|one| &one.name));
    let message = match (named(RestartState::Restarting), named(RestartState::Waiting)) {
        (now, next) if now.is_empty() => format!("the restart {} waits for the release in {next}", restart.by),
        (now, _) => format!("restarting the pods in {now}, as asked {}", restart.by),
    };
    Some(Note::new(Reason::Restarting, message))
}

/// The condition for a restart that is running, or was stopped.
pub fn note(status: &RolloutStatus) -> Option<Note> {
    let failure = status.restart.as_ref()?.failure.as_ref();
    failure.map(|failure| Note::new(Reason::RestartStopped, failure)).or_else(|| activity(status))
}
