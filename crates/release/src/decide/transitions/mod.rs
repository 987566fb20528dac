//! The state machine of a wave.
//!
//! ```text
//! Between ─▶ Preparing ─▶ Stepping ─▶ Baking ─▶ Promoting ─▶ Between
//! ```
//!
//! `Stepping` repeats for each step. `Preparing` is left out if no hook comes before the first step, and `Baking` if
//! the wave has no `bakeSeconds`. Failed checks, alerts and aborts don't appear here: they have ended the release
//! before this runs.

mod between;
mod effects;
mod prepare;
mod promotion;
mod readiness;
mod step;
mod timeout;
mod types;

use super::{inputs::Inputs, lost_waves, plan::Plan, waves};
use tidegate_api::{ClusterStatus, Release, RolloutStatus, Stage};
use types::{StepVerdict, Transition, WaveState};

/// Moves the running wave on, and starts the next one if none is running after that.
pub fn advance(inputs: &Inputs, saved: &RolloutStatus, plan: &mut Plan) {
    step::record_first_traffic(inputs, plan);
    // A promotion that has just begun is evaluated in the same decision.
    while advance_running_wave(inputs, plan) == Transition::Promote {}
    lost_waves::track(saved, plan);
    let transition = between::run(inputs, plan);
    effects::apply(inputs, plan, &transition);
}

fn advance_running_wave(inputs: &Inputs, plan: &mut Plan) -> Transition {
    let Some(state) = plan.open_release().map(|release| state_of(inputs, release, &plan.status.clusters)) else {
        return Transition::Stay;
    };
    // Each state's `run` updates its own progress, targets and hold in the plan. Only a transition changes the state.
    let verdict = match state {
        WaveState::Between | WaveState::Empty => StepVerdict::Waiting,
        WaveState::Preparing { .. } => prepare::run(inputs, plan),
        WaveState::Stepping { next, .. } => step::run(inputs, plan, next),
        WaveState::Baking => step::run(inputs, plan, None),
        WaveState::Promoting => promotion::run(inputs, plan),
    };
    let transition = next_transition(state, verdict);
    effects::apply(inputs, plan, &transition);
    transition
}

fn next_transition(state: WaveState, verdict: StepVerdict) -> Transition {
    use StepVerdict::{Passed, Skipped, TimedOut, Waiting};
    match (state, verdict) {
        (WaveState::Between, _) => Transition::Stay,
        (WaveState::Empty, _) => Transition::EndWave,
        (_, Waiting) => Transition::Stay,
        (_, TimedOut) => Transition::TimeOut,
        (WaveState::Preparing { first }, Passed) => Transition::Step(first),
        (WaveState::Stepping { next: Some(next), .. }, Passed) => Transition::Step(next.share),
        (WaveState::Stepping { next: None, bake }, Passed) if !bake.is_zero() => Transition::Bake(bake),
        (WaveState::Stepping { .. } | WaveState::Baking, Passed) => Transition::Promote,
        (WaveState::Preparing { .. } | WaveState::Stepping { .. } | WaveState::Baking, Skipped) => Transition::Promote,
        (WaveState::Promoting, Passed | Skipped) => Transition::EndWave,
    }
}

/// The status stores a wave's state as its `stage` and a few fields of `progress`.
fn state_of(inputs: &Inputs, release: &Release, clusters: &[ClusterStatus]) -> WaveState {
    match release.stage {
        Stage::Between => WaveState::Between,
        _ if !clusters.iter().any(ClusterStatus::is_active) => WaveState::Empty,
        // `promote --full` skips the hooks.
        Stage::Step if release.progress.hooks.preparing && !release.full => {
            WaveState::Preparing { first: effects::first_share(inputs) }
        }
        Stage::Step => WaveState::Stepping {
            next: if inputs.policy.skips_analysis() { None } else { inputs.policy.step_after(release.weight) },
            bake: waves::current(inputs.policy, release).bake(),
        },
        Stage::Bake => WaveState::Baking,
        Stage::Promotion => WaveState::Promoting,
    }
}
