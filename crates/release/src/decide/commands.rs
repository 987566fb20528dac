//! Applies users' commands, such as `abort` and `promote`. Each is applied once.

use super::{alerts, changes, holds, inputs::Inputs, outcome, plan::Plan, restarts};
use tidegate_api::{
    Acknowledgement, ClusterState, Command, Metric, Note, Reason, UNNAMED_USER, Verb, one_line, recorded_user, some_of,
};

/// How many accepted commands the status keeps.
const LOGGED: usize = 50;

pub fn take(inputs: &Inputs, plan: &mut Plan) {
    let mut aborted = false;
    for (verb, command) in &inputs.observation.commands {
        let id = command.as_ref().map_or("unreadable".into(), |command| one_line(&command.id, 64));
        let user = recorded_user(command.as_ref().map_or("", |command| &command.user));
        if plan.status.commands.iter().any(|done| done.verb == *verb && done.id == id) {
            name_user_of_abort(plan, &id, user);
            continue;
        }
        // `promote` overrides alerts that hold the release, but not a new alert that fails it.
        if *verb == Verb::Promote {
            alerts::take(inputs, plan);
        }
        let taken = match command {
            Err(error) => Err(format!("its annotation can't be read: {error}")),
            Ok(_) if aborted && *verb != Verb::Abandon => Err("an abort was requested at the same time".into()),
            Ok(command) if *verb == Verb::Promote && command.override_freeze && inputs.observation.frozen.is_none() => {
                Err("the fleet is not frozen".into())
            }
            Ok(command)
                if let Some(why) =
                    inputs.observation.workload_kind.and_then(|kind| command.refusal_for(*verb, kind)) =>
            {
                Err(why)
            }
            Ok(command) => command.refusal(*verb, &plan.status, &inputs.observation.rollout).map_or(Ok(command), Err),
        };
        let hold = plan.open_release().and_then(|release| release.hold.as_ref()).filter(|_| *verb == Verb::Promote);
        let mut answer = Acknowledgement {
            verb: *verb,
            flags: command.iter().flat_map(Command::flags).map(|flag| one_line(&flag, 200)).collect(),
            id,
            user,
            release: Some(plan.status.release_number()),
            hold: hold.map(|hold| hold.reason.clone()),
            accepted: taken.is_ok(),
            message: one_line(taken.as_ref().map_or_else(|refusal| refusal, |command| &command.reason), 400),
            at: inputs.now,
        };
        match taken {
            Ok(command) => {
                plan.inform(Reason::Command, answer.describe());
                apply(inputs, plan, *verb, command, answer.attribution());
                aborted |= *verb == Verb::Abort;
                // An undo has a number of its own.
                if *verb == Verb::Undo {
                    answer.release = Some(plan.status.release_number());
                }
                plan.status.log.push(answer.clone());
                plan.status.log.drain(..plan.status.log.len().saturating_sub(LOGGED));
            }
            Err(_) => plan.warn(Reason::CommandRefused, answer.describe()),
        }
        plan.status.commands.retain(|done| done.verb != *verb);
        plan.status.commands.push(answer);
    }
}

/// An abort doesn't wait for a slow hub to say who the user is. The same command is then stored again with the name.
fn name_user_of_abort(plan: &mut Plan, id: &str, user: String) {
    let status = &mut plan.status;
    let mut named = None;
    for answer in status.commands.iter_mut().chain(&mut status.log) {
        if answer.verb == Verb::Abort && answer.id == id && answer.user == UNNAMED_USER && user != UNNAMED_USER {
            answer.user.clone_from(&user);
            named = Some(answer.clone());
        }
    }
    let Some(answer) = named.filter(|answer| answer.accepted) else { return };
    // Only a release that ended with this very command was aborted by it.
    let recorded = status.history.iter_mut().filter(|record| record.ended_at == answer.at).map(|one| &mut one.cause);
    let latest = status.release.iter_mut().filter(|one| one.ended_at == Some(answer.at)).map(|one| &mut one.cause);
    for cause in recorded.chain(latest).flatten().filter(|cause| cause.reason == Reason::Aborted) {
        *cause = aborted(&answer.attribution());
    }
    plan.inform(Reason::Command, answer.describe());
}

fn aborted(by: &str) -> Note {
    Note::new(Reason::Aborted, format!("aborted {by}"))
}

fn apply(inputs: &Inputs, plan: &mut Plan, verb: Verb, command: &Command, by: String) {
    let failed = plan.open_release().is_some_and(|release| release.cause.is_some());
    match verb {
        Verb::Abort => {
            restarts::stop(plan, &aborted(&by).message);
            if plan.open_release().is_some() {
                changes::include_arriving(inputs, plan);
                outcome::roll_back(inputs, plan, aborted(&by), outcome::Blame::Change);
            }
        }
        Verb::Undo => {
            let Ok(first) = plan.status.undo_target(command.to) else { return };
            outcome::undo(inputs, plan, first, command.force, Reason::Undone, &by);
        }
        Verb::Restart => restarts::start(inputs, plan, by),
        Verb::Abandon => {
            for cluster in plan.status.clusters.iter_mut().filter(|cluster| command.clusters.contains(&cluster.name)) {
                outcome::withdraw(cluster, cluster.fallback());
                cluster.abandoned = true;
                cluster.change = None;
                if cluster.is_managed() {
                    cluster.state = ClusterState::Skipped;
                }
            }
            plan.status.clusters.retain(|cluster| !(cluster.abandoned && cluster.is_leaving()));
            plan.warn(
                Reason::Abandoned,
                format!("gave up on {}; what runs there is unknown", some_of(&command.clusters)),
            );
        }
        Verb::Resume | Verb::Retry if failed => {
            if let Some((release, _)) = plan.open_release_mut() {
                release.paused_by = None;
            }
            outcome::supersede(inputs, plan, Note::new(Reason::Retried, format!("retried {by}")), Vec::new());
        }
        Verb::Retry => outcome::forget_rejections(plan),
        Verb::Resume | Verb::Pause | Verb::Promote => {
            let Some((release, _)) = plan.open_release_mut() else { return };
            release.overrides_freeze |= verb == Verb::Promote && command.override_freeze;
            match verb {
                Verb::Pause => release.paused_by = Some(by),
                Verb::Promote if command.full => {
                    release.full = true;
                    release.paused_by = None;
                }
                // The release still has to pass every check and approval.
                Verb::Promote if command.override_freeze => {}
                Verb::Promote if release.hold.is_some() => holds::clear(inputs, release),
                // While a route is being repaired, a step that awaits approval has no hold in the status.
                Verb::Promote if release.progress.complete && !release.progress.approved => {
                    release.progress.approved = true
                }
                Verb::Promote => pass_stage(inputs, plan),
                _ => release.paused_by = None,
            }
        }
    }
}

/// Passes the current step or bake. Metrics that run only up to this step get no later chance, so an event names them.
fn pass_stage(inputs: &Inputs, plan: &mut Plan) {
    let Some((release, _)) = plan.open_release_mut() else { return };
    release.progress.waived = true;
    let weight = release.weight;
    let next = inputs.policy.step_after(weight).map(|step| step.share.weight);
    let ends_here = |metric: &&Metric| {
        !metric.is_dry_run() && metric.weights().contains(weight) && next.is_some_and(|next| metric.weights().to < next)
    };
    let skipped = some_of(inputs.policy.metrics().iter().filter(ends_here).map(|metric| &metric.name));
    if !skipped.is_empty() {
        plan.warn(Reason::Command, format!("promote passes the step at {weight}% without {skipped}, which ends there"));
    }
}
