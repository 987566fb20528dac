//! Decides which hook calls should be running, and acts on their responses. Only `rollback` hooks and failures end a
//! release. Other responses can only hold it, so no hook can delay a rollback.

mod answers;
mod endings;
mod gates;
#[cfg(test)]
mod tests;

use answers::Calls;

use super::{
    inputs::Inputs,
    outcome,
    plan::{Event, Plan},
    time::millis,
};
pub use gates::{any_before_first_step, before_first_step, before_move, before_wave};
use tidegate_api::{
    ClusterState, ClusterStatus, Hook, HookProgress, HookType, Note, Reason, Release, RolloutStatus, Verdict,
};

/// The hook whose failure or error holds the release. That hook's timeout is running.
pub fn stuck(release: &Release) -> Option<&String> {
    match release.hold.as_ref()?.reason {
        Reason::HookFailed | Reason::HookError => release.progress.hooks.waiting_for.as_ref(),
        _ => None,
    }
}

/// Acts on the answers that end a release, whatever else holds it.
pub fn take_answers(inputs: &Inputs, plan: &mut Plan) {
    if inputs.hooks.is_empty() {
        return;
    }
    watch_for_rollback(inputs, plan);
    for hook in inputs.hooks_of(plan.open_release(), &[HookType::Rollout]) {
        if let Some(calls) = rollout_calls(inputs, &plan.status, hook)
            && is_at_its_step(plan)
        {
            answers::count_failures(inputs, plan, &calls);
        }
    }
    if let Some(cause) = timeout_cause(inputs, plan) {
        outcome::fail(inputs, plan, cause);
    }
}

/// Why the release fails, if a failing or unreachable hook has held it for `rolloutTimeoutSeconds`.
fn timeout_cause(inputs: &Inputs, plan: &Plan) -> Option<Note> {
    let release = plan.open_release()?;
    let timeout = inputs.policy.timeout();
    let name = stuck(release)?;
    if *release.progress.hooks.stuck_millis.get(name)? < millis(timeout) {
        return None;
    }
    let reason = release.hold.as_ref()?.reason.clone();
    let verdict = if reason == Reason::HookFailed { Verdict::Fail } else { Verdict::Error };
    let hook = inputs.hooks.iter().find(|hook| hook.name == *name);
    // Just after a restart, the hook's last answer is not known.
    let fault = hook.and_then(|hook| Calls::answered(inputs, hook).describe(verdict));
    let fault = fault.unwrap_or_else(|| format!("hook {name} did not pass"));
    Some(Note::new(reason, format!("no progress in {timeout:#} (rolloutTimeoutSeconds); {fault}")))
}

/// Rolls back if a `rollback` hook passes in any cluster. An error is published at once, and holds the next transition
/// in [`gates`].
fn watch_for_rollback(inputs: &Inputs, plan: &mut Plan) {
    for hook in inputs.hooks_of(plan.open_release(), &[HookType::Rollback]) {
        let Some(calls) = rollback_calls(inputs, &plan.status, hook) else { return };
        if let Some(yes) = calls.describe(Verdict::Pass) {
            return outcome::roll_back(inputs, plan, Note::new(Reason::RollbackHook, yes), outcome::Blame::Change);
        }
        let Some(known) = plan.status.hooks.as_mut().map(|own| &mut own.unreachable) else { return };
        match calls.describe(Verdict::Error) {
            Some(error) if !known.contains(&hook.name) => {
                known.push(hook.name.clone());
                plan.warn(Reason::HookError, format!("{error}; until it answers, the release makes no further step"));
            }
            None if calls.are_answered() => known.retain(|name| *name != hook.name),
            _ => {}
        }
    }
}

/// Whether the wave has reached its current step's weight. Until then the previous step's calls continue, and their
/// results are ignored.
fn is_at_its_step(plan: &Plan) -> bool {
    plan.open_release().is_some_and(|release| release.progress.reached_at.is_some())
}

fn has_canary(cluster: &ClusterStatus) -> bool {
    cluster.state == ClusterState::Canary
}

/// The calls of a `rollout` hook, from the moment that the wave's canaries have their first share.
fn rollout_calls<'a>(inputs: &Inputs<'a>, status: &RolloutStatus, hook: &'a Hook) -> Option<Calls<'a>> {
    let release = status.open_release()?;
    if release.wave_traffic_at.is_none() || !release.is_stepping() {
        return None;
    }
    let earlier = || inputs.policy.step_before(release.weight).map(|step| step.share.weight);
    let weight = if release.progress.reached_at.is_some() { release.weight } else { earlier().unwrap_or_default() };
    Some(Calls::at_step(inputs, release, hook, weight, status.clusters.iter().filter(|one| has_canary(one))))
}

/// The calls of a `rollback` hook, which go on from step to step.
fn rollback_calls<'a>(inputs: &Inputs<'a>, status: &RolloutStatus, hook: &'a Hook) -> Option<Calls<'a>> {
    let release = status.open_release()?;
    let joined = status.clusters.iter().filter(|one| one.has_joined());
    Some(Calls::in_release(inputs, release.number, hook, joined.map(|one| one.name.clone()).collect()))
}

/// Completes the plan's calls once everything else is decided. `before` is the status that the decision began with.
pub fn schedule(inputs: &Inputs, before: &RolloutStatus, plan: &mut Plan) {
    if let Some((release, _)) = plan
        .open_release_mut()
        .filter(|(release, _)| !release.hold.as_ref().is_some_and(|hold| hold.reason.hold_kind().is_from_hook()))
    {
        release.progress.hooks.waiting_for = None;
    }
    if inputs.hooks.is_empty() {
        plan.status.hooks = None;
        return;
    }
    let mut wanted = std::mem::take(&mut plan.calls);
    let is_waiting_for_hook = plan.open_release().is_some_and(|release| release.progress.hooks.waiting_for.is_some());
    if !is_waiting_for_hook {
        wanted.clear();
    }
    for hook in inputs.hooks_of(plan.open_release(), &[HookType::Rollout, HookType::Rollback]) {
        let calls = if hook.kind() == HookType::Rollout { rollout_calls } else { rollback_calls };
        wanted.extend(calls(inputs, &plan.status, hook).into_iter().flat_map(Calls::wanted));
    }
    wanted.extend(endings::follow(inputs, before, plan));
    plan.calls = wanted;
    keep_checksum(&mut plan.status);
    announce(inputs, before, plan);
}

/// A release keeps the checksum that it opened with, so that a gate can approve it by that.
fn keep_checksum(status: &mut RolloutStatus) {
    let release = status.release_number();
    let Some(change) = status.clusters.iter().find_map(|cluster| cluster.change.as_ref()) else { return };
    let own = status.hooks.get_or_insert_default();
    if own.release != release {
        own.release = release;
        own.checksum = change.identity.clone();
        own.unreachable = Vec::new();
    }
}

/// Publishes an event when a gate closes or a hook becomes unreachable.
fn announce(inputs: &Inputs, before: &RolloutStatus, plan: &mut Plan) {
    fn held(status: &RolloutStatus) -> Option<(&String, &Note)> {
        let release = status.release.as_ref()?;
        release.progress.hooks.waiting_for.as_ref().zip(release.hold.as_ref())
    }
    let Some((name, hold)) = held(&plan.status) else { return };
    let is_known = held(before).is_some_and(|(old_name, old)| old_name == name && old.reason == hold.reason);
    if !is_known && (hold.reason == Reason::GateClosed || hold.reason == Reason::HookError) {
        let muted = inputs.hooks.iter().any(|hook| hook.name == *name && hook.mute_alert == Some(true));
        let event = Event { warning: hold.reason == Reason::HookError || !muted, note: hold.clone() };
        plan.events.push(event);
    }
}

/// `promote` overrules the hook that holds the release, for this step of this wave.
pub fn overrule(progress: &mut HookProgress) {
    progress.waived.extend(progress.waiting_for.take());
}

impl<'a> Inputs<'a> {
    /// The hooks of these types that apply to `release`, in the order of the spec.
    fn hooks_of<'b>(
        &self,
        release: Option<&Release>,
        kinds: &'b [HookType],
    ) -> impl Iterator<Item = &'a Hook> + use<'a, 'b> {
        let full = release.is_some_and(|release| release.full);
        let skips = self.policy.skips_analysis();
        self.hooks.iter().filter(move |hook| {
            let kind = hook.kind();
            let skipped = (full && (kind.is_analysis() || kind.is_gate())) || (skips && kind.is_analysis());
            kinds.contains(&kind) && !skipped
        })
    }
}
