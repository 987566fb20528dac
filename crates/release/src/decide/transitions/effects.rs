//! What each transition does to the status.

use jiff::SignedDuration;

use super::{readiness, timeout, types::Transition};
use crate::decide::{comparing, group, hooks, inputs::Inputs, outcome, plan::Plan};
use tidegate_api::{ClusterState, ClusterStatus, Progress, Reason, Release, Share, Stage, some_of};

pub fn apply(inputs: &Inputs, plan: &mut Plan, transition: &Transition) {
    match transition {
        Transition::Stay => {}
        Transition::StartWave(wave) => start_wave(inputs, plan, wave),
        Transition::Step(share) => start_step(plan, *share),
        Transition::Bake(duration) => start_bake(plan, *duration),
        Transition::Promote => start_promotion(inputs, plan),
        Transition::EndWave => end_wave(plan),
        Transition::TimeOut => timeout::fail(inputs, plan),
        Transition::Fail(cause) => outcome::fail(inputs, plan, cause.clone()),
        Transition::Cancel { cause, blame } => outcome::roll_back(inputs, plan, cause.clone(), *blame),
        Transition::Succeed => outcome::succeed(inputs, plan),
    }
}

/// The share that a wave's canaries get first.
pub fn first_share(inputs: &Inputs) -> Share {
    match inputs.policy.steps().first() {
        Some(step) if !inputs.policy.skips_analysis() => step.share,
        _ => Share::NONE,
    }
}

fn new_revision(cluster: &ClusterStatus) -> Option<String> {
    cluster.change.as_ref().map(|change| change.revision.clone())
}

/// Checks go on from one stage to the next, so the next round keeps its time.
fn enter(release: &mut Release, stage: Stage) {
    release.stage = stage;
    release.progress = Progress { check_at: release.progress.check_at, ..Progress::default() };
}

fn start_wave(inputs: &Inputs, plan: &mut Plan, wave: &str) {
    let Some((release, clusters)) = plan.open_release_mut() else { return };
    let starts = |one: &ClusterStatus| {
        one.wave == wave && readiness::is_waiting_for_wave(inputs, one) && group::may_start(inputs, release.number, one)
    };
    for cluster in clusters.iter_mut().filter(|cluster| starts(cluster)) {
        cluster.state = ClusterState::Canary;
        cluster.canary = new_revision(cluster);
        // The session ID is the same in every cluster, for clients that move between them. The release number alone
        // could repeat if the hub lost its status.
        cluster.session = Some(format!("{}.{:x}", release.number, release.opened_at.as_second()));
    }
    comparing::begin(release, clusters);
    let names = some_of(clusters.iter().filter(|cluster| cluster.is_active()).map(|cluster| &cluster.name));
    let message = format!("wave {} started in {names}", release.wave_name());
    let must_prepare = hooks::any_before_first_step(inputs, release);
    if must_prepare {
        release.stage = Stage::Step;
        release.progress = Progress::default();
        release.progress.hooks.preparing = true;
    }
    plan.inform(Reason::WaveStarted, message);
    if !must_prepare {
        start_step(plan, first_share(inputs));
    }
}

fn start_step(plan: &mut Plan, share: Share) {
    let Some((release, clusters)) = plan.open_release_mut() else { return };
    enter(release, Stage::Step);
    release.set_share(share);
    for cluster in clusters.iter_mut().filter(|cluster| cluster.is_active()) {
        cluster.set_target(share);
    }
    let message = format!("wave {} goes to {share}", release.wave_name());
    plan.inform(Reason::Step, message);
}

fn start_bake(plan: &mut Plan, duration: SignedDuration) {
    let Some((release, _)) = plan.open_release_mut() else { return };
    release.stage = Stage::Bake;
    release.progress.waited_millis = 0;
    release.progress.waived = false;
    release.progress.complete = false;
    release.progress.approved = false;
    let message = format!("wave {} bakes for {duration:#} at {}", release.wave_name(), release.share());
    plan.inform(Reason::Baking, message);
}

fn start_promotion(inputs: &Inputs, plan: &mut Plan) {
    let Some((release, clusters)) = plan.open_release_mut() else { return };
    enter(release, Stage::Promotion);
    release.first_traffic_at.get_or_insert(inputs.now);
    let mut names = Vec::new();
    for cluster in clusters.iter_mut().filter(|cluster| cluster.state == ClusterState::Canary) {
        cluster.state = ClusterState::Promoting;
        cluster.primary = new_revision(cluster);
        names.push(cluster.name.clone());
    }
    plan.inform(Reason::Promoting, format!("updating the primary in {}", some_of(names)));
}

fn end_wave(plan: &mut Plan) {
    if let Some((release, _)) = plan.open_release_mut() {
        release.end_wave();
    }
}
