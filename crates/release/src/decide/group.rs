//! Carries out what a Rollout's group asks of it. The group's own decision is in the module `group` of this crate.

use super::{
    group_view::{self, Group, GroupView},
    inputs::Inputs,
    kept,
    outcome::{self, Blame},
    plan::{Hold, Plan},
};
use tidegate_api::{ClusterState, ClusterStatus, Directive, GroupAction, Note, Reason, Release, Stage, State};

/// Records the group that the Rollout is in. While the groups can't be read, it stays in the one that it was in.
pub fn join_or_leave(inputs: &Inputs, plan: &mut Plan) {
    match &inputs.observation.group {
        Group::None => plan.status.group = None,
        Group::Unknown(_) => return,
        Group::In(view) => plan.status.group = Some(view.membership.clone()),
    }
    if kept::has_dependents(plan) {
        return;
    }
    for cluster in plan.status.clusters.iter_mut().filter(|one| one.kept.as_ref().is_some_and(|one| !one.forward_only))
    {
        if cluster.has_joined() {
            cluster.kept = None;
        } else {
            kept::restore(cluster);
        }
    }
}

pub fn follow(inputs: &Inputs, plan: &mut Plan) {
    let Group::In(view) = &inputs.observation.group else { return };
    let is_latest = plan.status.release_number() == view.directive.last;
    match view.directive.action {
        GroupAction::Stop if is_latest => stop_running_wave(plan),
        GroupAction::Retry if is_latest && plan.open_release().is_none() => outcome::forget_rejections(plan),
        GroupAction::Succeed => succeed(inputs, plan, view.directive.last),
        GroupAction::RollBack => roll_back(inputs, plan, view),
        GroupAction::Wait | GroupAction::Release | GroupAction::Stop | GroupAction::Retry => {}
    }
}

fn stop_running_wave(plan: &mut Plan) {
    if let Some((release, clusters)) = plan.open_release_mut().filter(|(one, _)| one.stage != Stage::Between) {
        outcome::interrupt_wave(release, clusters);
    }
}

/// Whether an open release is using the cluster's primary or canary.
fn is_in_use(cluster: &ClusterStatus) -> bool {
    cluster.is_active() || cluster.state == ClusterState::Promoted
}

fn succeed(inputs: &Inputs, plan: &mut Plan, number: u32) {
    if plan.open_release().is_some_and(|release| release.number == number && release.cause.is_none()) {
        // A cluster that answered at the last moment gets the change in a release of its own.
        stop_running_wave(plan);
        return outcome::succeed(inputs, plan);
    }
    // A newer change arrived as the group succeeded. The others now depend on what this release had promoted.
    let status = &mut plan.status;
    if let Some(record) = status.history.iter_mut().find(|one| one.number == number && one.state == State::Superseded) {
        record.state = State::Succeeded;
        record.cause = None;
        for cluster in status.clusters.iter_mut().filter(|cluster| cluster.is_managed() && !is_in_use(cluster)) {
            kept::make_baseline(cluster, number, false);
        }
    }
}

/// Takes traffic off the canaries at once, and restores each kept primary when the group allows it.
fn roll_back(inputs: &Inputs, plan: &mut Plan, view: &GroupView) {
    let Directive { first, last, clusters: allowed, stay, .. } = &view.directive;
    let why = view.cause.as_ref().map_or("no cause was recorded", |cause| &cause.message);
    let cause = Note::new(Reason::GroupRolledBack, format!("in the group {}, {why}", view.membership.name));
    let scope = *first..=*last;
    let succeeded = plan.status.clusters.iter().flat_map(|cluster| &cluster.past).map(|past| past.until);
    let may_undo = stay.is_none() && (view.forced || !plan.status.crosses_forward_only(*first));
    let to_undo = succeeded.filter(|number| may_undo && scope.contains(number)).min();

    if plan.open_release().is_some_and(|release| release.number <= *last || to_undo.is_some()) {
        outcome::roll_back(inputs, plan, cause.clone(), Blame::Nothing);
    }
    if let Some(first) = to_undo {
        let is_undo = view.cause.as_ref().is_some_and(|cause| cause.reason == Reason::Undone);
        let reason = if is_undo { Reason::Undone } else { Reason::GroupRolledBack };
        outcome::undo(inputs, plan, first, view.forced, reason, &format!("as {}", cause.message));
    }
    for cluster in plan.status.clusters.iter_mut().filter(|cluster| cluster.is_managed() && !is_in_use(cluster)) {
        match (&cluster.kept, stay) {
            (None, _) => kept::restore(cluster),
            (Some(own), _) if !scope.contains(&own.since) => {}
            (Some(own), _) if own.forward_only => kept::make_baseline(cluster, own.since, true),
            (Some(own), Some(stay)) => kept::make_baseline(cluster, own.since, stay.reason == Reason::ForwardOnly),
            (Some(_), None) if allowed.contains(&cluster.name) => kept::restore(cluster),
            (Some(_), None) => {}
        }
    }
}

/// Whether the group lets `cluster` get a canary in the release with this number.
pub fn may_start(inputs: &Inputs, release: u32, cluster: &ClusterStatus) -> bool {
    match &inputs.observation.group {
        Group::None => true,
        Group::Unknown(_) => false,
        Group::In(view) => {
            let directive = &view.directive;
            directive.action == GroupAction::Release
                && directive.last == release
                && directive.clusters.contains(&cluster.name)
        }
    }
}

/// Why the group lets the release neither start a wave nor succeed. `None` if the Rollout is in no group.
pub fn hold(inputs: &Inputs) -> Option<Hold> {
    match &inputs.observation.group {
        Group::None => None,
        Group::Unknown(why) => Some(why.clone().into()),
        Group::In(view) => Some(view.directive.hold.clone().map_or_else(
            || Hold::new(Reason::WaitingForGroup, format!("waiting for the group {}", view.membership.name)),
            Hold::from,
        )),
    }
}

/// Whether someone has approved the wave for another Rollout of the group.
pub fn is_approved(inputs: &Inputs, release: &Release, wave: &str) -> bool {
    let Group::In(view) = &inputs.observation.group else { return false };
    view.directive.last == release.number && view.approved.iter().any(|approved| approved == wave)
}

/// What `promote` records for a hold that counts for the whole group, in the group's latest release.
pub fn cleared_key(inputs: &Inputs, reason: &Reason, wave: &str) -> Option<String> {
    let Group::In(view) = &inputs.observation.group else { return None };
    group_view::cleared_key(reason, view.release, wave)
}
