//! Calls `post-rollout` hooks. They are called after a release has ended, and the next release doesn't wait for them.

use super::answers::Calls;
use crate::decide::{hook_calls::HookCall, inputs::Inputs, outcome, plan::Plan};
use tidegate_api::{ClusterStatus, Ending, HookType, Reason, RolloutStatus, State, Verdict};

/// The most ended releases that can wait for their hooks. Beyond that, the oldest one's hooks are never called.
const MAX_ENDINGS: usize = 4;

/// Records a release that has just ended, handles the responses, and returns the calls that are still needed.
pub fn follow(inputs: &Inputs, before: &RolloutStatus, plan: &mut Plan) -> Vec<HookCall> {
    let Some(mut own) = plan.status.hooks.take() else { return Vec::new() };
    let number = before.release_number();
    let end = |status: &RolloutStatus| status.record(number).map(|one| one.state);
    if let Some(state @ (State::Succeeded | State::RolledBack)) =
        end(&plan.status).filter(|&now| Some(now) != end(before))
    {
        own.endings.retain(|ending| ending.release != number);
        own.endings.push(Ending {
            release: number,
            succeeded: state == State::Succeeded,
            checksum: own.checksum.clone(),
            clusters: before.clusters.iter().filter(|one| one.change.is_some()).map(|one| one.name.clone()).collect(),
            hooks: inputs.hooks_of(None, &[HookType::PostRollout]).map(|hook| hook.name.clone()).collect(),
        });
        own.endings.drain(..own.endings.len().saturating_sub(MAX_ENDINGS));
    }
    // Handle one release at a time, so that hooks are called in order.
    let mut wanted = Vec::new();
    while let Some(ending) = own.endings.first_mut().filter(|ending| !is_rolling_back(&plan.status, ending)) {
        wanted = next_calls(inputs, plan, ending);
        if !ending.hooks.is_empty() {
            break;
        }
        own.endings.remove(0);
    }
    own.endings.retain(|ending| !ending.hooks.is_empty());
    plan.status.hooks = Some(own);
    wanted
}

/// A cluster that doesn't answer may never confirm its rollback, so it is not waited for.
fn is_rolling_back(status: &RolloutStatus, ending: &Ending) -> bool {
    let release = status.release.as_ref().filter(|release| release.number == ending.release);
    let is_awaited = |one: &ClusterStatus| outcome::is_rolling_back(one) && !one.cannot_report();
    release.is_some_and(|release| release.state == State::RollingBack) && status.clusters.iter().any(is_awaited)
}

/// The calls of the first hook that has not responded yet. Any response, even a failure, finishes a hook.
fn next_calls(inputs: &Inputs, plan: &mut Plan, ending: &mut Ending) -> Vec<HookCall> {
    while let Some(name) = ending.hooks.first() {
        if let Some(hook) = inputs.hooks_of(None, &[HookType::PostRollout]).find(|hook| hook.name == *name) {
            let calls = Calls::at_end(inputs, ending, hook);
            if !calls.are_answered() {
                return calls.wanted().collect();
            }
            for (verdict, reason) in [(Verdict::Fail, Reason::HookFailed), (Verdict::Error, Reason::HookError)] {
                if let Some(fault) = calls.describe(verdict) {
                    plan.warn(reason, format!("after release {}, {fault}", ending.release));
                }
            }
        }
        ending.hooks.remove(0);
    }
    Vec::new()
}
