//! The hooks that must allow each transition of a wave. They are called last, when nothing else holds the release, so
//! that a response is acted on while it is fresh.

use super::{
    answers::{self, Calls},
    has_canary, rollback_calls, rollout_calls,
};
use crate::decide::{
    inputs::Inputs,
    plan::{Hold, Plan},
    waves,
};
use tidegate_api::{ClusterStatus, Hook, HookType, Reason, Release, Step, Verdict, Weight};

/// What keeps the `chosen` clusters from getting a canary.
pub fn before_wave(inputs: &Inputs, plan: &mut Plan, chosen: impl Fn(&ClusterStatus) -> bool) -> Option<Hold> {
    ask(inputs, plan, &[HookType::ConfirmRollout], chosen)
}

/// Whether any hook comes before a wave's first step.
pub fn any_before_first_step(inputs: &Inputs, release: &Release) -> bool {
    [&[HookType::PreRollout], first_gates(inputs)].iter().any(|kinds| inputs.hooks_of(Some(release), kinds).count() > 0)
}

/// What keeps the wave's new canaries from their first traffic.
pub fn before_first_step(inputs: &Inputs, plan: &mut Plan) -> Option<Hold> {
    ask(inputs, plan, &[HookType::PreRollout], has_canary)
        .or_else(|| ask(inputs, plan, first_gates(inputs), has_canary))
}

fn first_gates(inputs: &Inputs) -> &'static [HookType] {
    let weighted = || inputs.policy.steps().first().is_some_and(|first| !first.share.weight.is_zero());
    if !inputs.hooks.is_empty() && weighted() { &[HookType::ConfirmTrafficIncrease] } else { &[] }
}

/// What keeps the wave at its step. `passed` says that its checks would let it go on, to `next` if there is one.
pub fn before_move(inputs: &Inputs, plan: &mut Plan, passed: bool, next: Option<Step>) -> Option<Hold> {
    if inputs.hooks.is_empty() {
        return None;
    }
    let release = plan.open_release()?;
    // If the wave has lost its weight or a cluster, report that as the cause, and not the hooks that fail because of
    // it.
    let counts_rollout_hooks = release.progress.steady_since.is_some() && !release.progress.waived;
    let bakes = waves::will_bake(inputs.policy, release);
    let mut holding = Vec::new();
    if counts_rollout_hooks {
        for hook in inputs.hooks_of(plan.open_release(), &[HookType::Rollout]) {
            let Some(calls) = rollout_calls(inputs, &plan.status, hook) else { continue };
            let hold =
                hold_for(inputs, plan, &calls).filter(|hold| passed || hold.note.reason != Reason::WaitingForHook);
            holding.extend(hold.map(|hold| (hook, hold)));
        }
    }
    if let Some(hold) = first_hold(plan, holding) {
        return Some(hold);
    }
    // In blue/green the switch is the point of no return for users, so Flagger asks about promotion before it.
    let is_blue_green = inputs.policy.iterations().is_some();
    let gates: &[HookType] = match next {
        _ if !passed => return None,
        Some(next) if is_blue_green && next.share.weight == Weight::FULL => {
            &[HookType::ConfirmTrafficIncrease, HookType::ConfirmPromotion]
        }
        Some(_) => &[HookType::ConfirmTrafficIncrease],
        None if bakes => &[],
        None => &[HookType::ConfirmPromotion],
    };
    ask(inputs, plan, gates, has_canary)
}

/// Calls the hooks of these types in order, each once the earlier ones pass in every cluster. A gate must keep passing,
/// while a `pre-rollout` hook that has passed is not run again. Finally, each `rollback` hook must have responded.
fn ask(inputs: &Inputs, plan: &mut Plan, kinds: &[HookType], chosen: impl Fn(&ClusterStatus) -> bool) -> Option<Hold> {
    let mut passed = Vec::new();
    for hook in inputs.hooks_of(plan.open_release(), kinds) {
        let (release, clusters) = plan.open_release_mut()?;
        if release.progress.hooks.waived.contains(&hook.name) {
            continue;
        }
        let done = release.progress.hooks.passed.get(&hook.name);
        let left = clusters.iter().filter(|one| chosen(one) && done.is_none_or(|done| !done.contains(&one.name)));
        let calls = Calls::at_step(inputs, release, hook, release.weight, left);
        if hook.kind() == HookType::PreRollout {
            record_test(inputs, plan, &calls);
            plan.open_release().filter(|release| release.progress.hooks.preparing)?;
        } else {
            passed.extend(calls.describe(Verdict::Pass));
        }
        let hold = hold_for(inputs, plan, &calls);
        plan.calls.extend(calls.wanted());
        if hold.is_some() {
            let progress = &mut plan.open_release_mut()?.0.progress;
            progress.hooks.waiting_for = Some(hook.name.clone());
            // A step that has reached a gate has done its work in time, so its timeout starts again.
            if hook.kind().is_gate() {
                progress.waited_millis = 0;
            }
            return hold;
        }
    }
    let hold = unanswered_rollback(inputs, plan);
    if hold.is_none() {
        for message in passed {
            plan.inform(Reason::GateOpen, message);
        }
    }
    hold
}

/// Until a `rollback` hook answers, nobody knows whether it wants the release rolled back.
fn unanswered_rollback(inputs: &Inputs, plan: &mut Plan) -> Option<Hold> {
    plan.open_release().filter(|release| !release.full)?;
    let mut holding = Vec::new();
    for hook in inputs.hooks_of(plan.open_release(), &[HookType::Rollback]) {
        let mut calls = rollback_calls(inputs, &plan.status, hook)?;
        // The rules for lost clusters decide whether a release goes on without one.
        let is_lost =
            |name: &String| plan.status.cluster(name).is_some_and(|one| one.unreachable.is_some() || one.abandoned);
        calls.calls.retain(|call| !call.id.cluster.as_ref().is_some_and(is_lost));
        holding.extend(hold_for(inputs, plan, &calls).map(|hold| (hook, hold)));
    }
    first_hold(plan, holding)
}

/// Chooses among the holds of hooks that run concurrently. A failure or error comes first, because otherwise a slow
/// hook would keep the failing hook's timeout from running.
fn first_hold(plan: &mut Plan, holding: Vec<(&Hook, Hold)>) -> Option<Hold> {
    let (hook, hold) = holding.into_iter().min_by_key(|(_, hold)| hold.note.reason == Reason::WaitingForHook)?;
    plan.open_release_mut()?.0.progress.hooks.waiting_for = Some(hook.name.clone());
    Some(hold)
}

fn record_test(inputs: &Inputs, plan: &mut Plan, calls: &Calls) {
    if let Some(message) = calls.describe(Verdict::Pass) {
        plan.inform(Reason::HookPassed, message);
        let Some((release, _)) = plan.open_release_mut() else { return };
        let passes =
            calls.calls.iter().filter(|call| call.returned(Verdict::Pass)).flat_map(|call| call.clusters.clone());
        release.progress.hooks.passed.entry(calls.hook.name.clone()).or_default().extend(passes);
    }
    answers::count_failures(inputs, plan, calls);
}

/// The hold that results from one hook's responses, if any.
fn hold_for(inputs: &Inputs, plan: &mut Plan, calls: &Calls) -> Option<Hold> {
    let (release, _) = plan.open_release_mut()?;
    let progress = &mut release.progress.hooks;
    let name = &calls.hook.name;
    if progress.waived.contains(name) {
        return None;
    }
    let remedy = format!("run {} to continue without it", inputs.command("promote"));
    // A `rollback` hook that refuses wants no rollback, so the release continues.
    let refusal = if calls.hook.kind() == HookType::Rollback { None } else { calls.describe(Verdict::Fail) };
    if let Some(failure) = &refusal
        && !calls.hook.kind().is_gate()
    {
        return Some(Hold::new(Reason::HookFailed, format!("{failure}; {remedy}")));
    }
    if let Some(error) = calls.describe(Verdict::Error) {
        return Some(Hold::new(Reason::HookError, format!("{error}; fix the hook or its url, or {remedy}")));
    }
    if calls.are_answered() {
        progress.stuck_millis.remove(name);
    }
    if let Some(closed) = refusal {
        return Some(Hold::new(Reason::GateClosed, format!("{closed}; open that gate, or {remedy}")));
    }
    if calls.are_answered() {
        return None;
    }
    // After a restart, a gate that was closed stays closed until it responds again.
    let still_closed = release
        .hold
        .clone()
        .filter(|hold| hold.reason == Reason::GateClosed && progress.waiting_for.as_ref() == Some(name));
    let waiting =
        || Hold::new(Reason::WaitingForHook, format!("waiting for {}", calls.subject(|call| call.answer.is_none())));
    Some(still_closed.map_or_else(waiting, Hold::from))
}
