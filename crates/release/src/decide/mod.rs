//! [`decide`] turns a Rollout's status and what has been observed into its next status.
//!
//! The controller saves that status with a conditional write, and only then reads each cluster's desired state from it.
//! So after a crash at any moment, the same decisions follow from the saved status.

mod alerts;
mod changes;
pub mod charts;
mod checks;
mod clock_steps;
mod clusters;
mod commands;
mod comparing;
mod cordons;
mod edits;
mod fail_safe;
mod group;
pub(crate) mod group_view;
pub(crate) mod holds;
mod hook_calls;
mod hooks;
mod inputs;
mod kept;
mod lost_waves;
pub(crate) mod messages;
mod observation;
pub(crate) mod outcome;
mod plan;
mod pods;
mod rejections;
mod requests;
mod requirements;
mod restarts;
mod restores;
mod saves;
mod size;
mod summary;
#[cfg(test)]
mod tests;
pub(crate) mod time;
mod timers;
mod transitions;
pub(crate) mod waves;

use jiff::Timestamp;

pub use checks::request as due_analysis;
pub use comparing::request as due_samples;
use edits::InForce;
pub use edits::{in_force, spec_in_force};
pub use group_view::{Group, GroupView};
pub use hook_calls::{Answer, HookCall, Point, hook_phase};
use inputs::Inputs;
pub use observation::Observation;
pub use plan::{Event, Plan};
pub use requests::{AnalysisRequest, AnalysisRun, Cursor, SampleRequest, Samples};
use tidegate_api::{RolloutPolicy, RolloutStatus, STATUS_FORMAT};
pub use time::LEAST_STEP;

/// Makes one decision. `written` is the policy in the Rollout's spec, and `saved` is its stored status.
pub fn decide(written: &RolloutPolicy, saved: &RolloutStatus, observation: &Observation, now: Timestamp) -> Plan {
    let in_force = edits::in_force(written, saved);
    let inputs = Inputs { policy: &in_force.policy, hooks: &in_force.policy.hooks(), observation, now };
    let mut plan = Plan { status: saved.clone(), ..Plan::default() };

    let has_clock_stepped = clock_steps::follow(&inputs, &mut plan.status);
    let is_heartbeat_due = timers::advance(&inputs, &mut plan.status);
    // If nothing but the timers changes below, the decision need not be saved before the next heartbeat.
    let with_timers_only = (!has_clock_stepped && !is_heartbeat_due).then(|| plan.status.clone());

    ingest(&inputs, written, &in_force, saved, &mut plan);
    transitions::advance(&inputs, saved, &mut plan);
    kept::follow(&inputs, &mut plan);
    restarts::advance(&inputs, &mut plan);
    schedule(&inputs, saved, &mut plan);
    summarise(&inputs, saved, &mut plan);

    if let Some(with_timers_only) = with_timers_only {
        saves::skip_if_possible(saved, &with_timers_only, &mut plan, now);
    }
    plan
}

/// Takes in everything that has happened. Aborts, alerts and failed checks end a release here, before
/// [`transitions::advance`] could move it forward.
fn ingest(inputs: &Inputs, written: &RolloutPolicy, in_force: &InForce, saved: &RolloutStatus, plan: &mut Plan) {
    // The clusters, and the policy.
    group::join_or_leave(inputs, plan);
    restores::follow(inputs, plan);
    clusters::select(inputs, plan);
    clusters::take_reports(inputs, plan);
    fail_safe::follow(inputs, plan);
    cordons::follow(inputs, plan);
    holds::forget_ended_freeze(inputs, plan);
    // A wave that has just lost its clusters must keep its position, even if the policy is edited at the same time.
    lost_waves::track(saved, plan);
    edits::follow(inputs, written, in_force, plan);

    // Commands and evidence, any of which can end the release.
    commands::take(inputs, plan);
    alerts::take(inputs, plan);
    checks::take_round(inputs, plan);
    comparing::take_samples(inputs, plan);
    hooks::take_answers(inputs, plan);
    outcome::fail_if_reported(inputs, plan);
    outcome::fail_if_promoted_stays_unready(inputs, plan);
    group::follow(inputs, plan);

    // The users' workloads: changes open, join or supersede a release, and new clusters are adopted.
    changes::follow(inputs, plan);
    clusters::adopt(inputs, plan);
}

/// Works out what should happen next: measurements, writes in the clusters, calls to hooks, and the next decision.
fn schedule(inputs: &Inputs, saved: &RolloutStatus, plan: &mut Plan) {
    checks::schedule(inputs, plan);
    comparing::schedule(inputs, plan);
    clusters::settle(inputs, saved, plan);
    // `post-rollout` hooks are called once a rollback has finished.
    outcome::finish_rollback(plan);
    hooks::schedule(inputs, saved, plan);
    timers::schedule(inputs, plan);
}

/// Fills in the parts of the status that only describe the rest of it.
fn summarise(inputs: &Inputs, saved: &RolloutStatus, plan: &mut Plan) {
    pods::count(inputs, &mut plan.status);
    summary::write(inputs, &mut plan.status);
    summary::announce_faults(saved, plan);
    size::fit(&mut plan.status);
    plan.status.format = STATUS_FORMAT;
}
