//! Reads the status of a Deployment or DaemonSet.

use jiff::SignedDuration;

use super::shape;
use crate::context::{ClusterContext, Outcome, POD_SAMPLE};
use tidegate_api::{
    Reason,
    object::{
        Object, Shared,
        json::{condition, text},
    },
};

/// Pods are not watched, and the reason why one isn't ready can change without its workload changing.
const RECHECK: SignedDuration = SignedDuration::from_secs(3);

/// The workload's kind and name, for messages.
pub fn title(workload: &Object) -> String {
    format!("{} {}", text(&workload["kind"]), workload.name())
}

pub fn resume_command(workload: &Object) -> String {
    let kind = text(&workload["kind"]).to_lowercase();
    format!("`kubectl rollout resume {kind}/{} -n {}`", workload.name(), workload.namespace())
}

pub fn size(workload: &Object) -> u32 {
    shape::of(workload).counts(workload).size
}

pub fn available(workload: &Object) -> u32 {
    shape::of(workload).counts(workload).available
}

/// Whether the workload exists and has an available pod.
pub fn has_ready_pods(workload: Option<&Shared>) -> bool {
    workload.is_some_and(|one| available(one) > 0)
}

/// Whether its status is that of its current spec.
pub fn is_observed(workload: &Object) -> bool {
    workload.as_workload().observed_generation().unwrap_or(0) >= workload.generation()
}

/// Whether all its pods are of its current template.
pub fn is_rolled(workload: &Object) -> bool {
    is_observed(workload) && shape::of(workload).counts(workload).updated
}

/// Whether every ready pod of a clone is of its current template. Kubernetes never finishes a DaemonSet's rolling
/// update while one of its nodes is down, and the old pod there serves nobody.
pub fn serves_only_current(ctx: &ClusterContext, clone: &Object) -> bool {
    let counts = shape::of(clone).counts(clone);
    let generation = clone.annotation("deprecated.daemonset.template.generation");
    let Some(generation) =
        generation.filter(|_| is_observed(clone) && !counts.updated && counts.available < counts.size)
    else {
        return is_rolled(clone);
    };
    let mut labels = clone.as_workload().match_labels();
    labels.insert("pod-template-generation!".into(), generation.into());
    let is_ready = |pod: &Shared| pod.condition("Ready").is_true();
    ctx.reader
        .pods(ctx.namespace, &labels)
        .is_ok_and(|old| !old.is_empty() && old.len() < POD_SAMPLE && !old.iter().any(is_ready))
}

pub fn is_empty(workload: &Object) -> bool {
    is_observed(workload) && shape::of(workload).counts(workload).existing == 0
}

/// Whether at least half its pods are ready. A workload that keeps growing would never have all of them ready.
pub fn is_healthy(workload: &Object) -> bool {
    available(workload) >= size(workload).div_ceil(2)
}

/// Whether `primary` has enough ready pods for the traffic that `canary` has.
pub fn can_take_over(primary: &Object, canary: &Object) -> bool {
    is_healthy(primary) || available(primary) >= available(canary)
}

/// Reports that `workload` is being waited for, and why its pods are not ready if their status says.
pub fn wait_for(ctx: &ClusterContext, workload: &Object, needed: u32, out: &mut Outcome) {
    let progress = match available(workload) {
        ready if ready < needed => format!("has {ready} of the {needed} ready pods that it needs"),
        _ => "is replacing its pods".into(),
    };
    let failure = failure_reason(ctx, workload);
    let cause = failure.as_ref().map(|failure| format!(": {failure}")).unwrap_or_default();
    out.observed.pod_failure = out.observed.pod_failure.take().or(failure);
    out.waiting(Reason::PodsNotReady, format!("{} {progress}{cause}", title(workload)));
    out.wake_at(ctx.now + RECHECK);
}

fn failure_reason(ctx: &ClusterContext, workload: &Object) -> Option<String> {
    if workload.as_workload().is_paused() {
        return Some(format!("it is paused; run {}", resume_command(workload)));
    }
    let failure = workload.condition("ReplicaFailure");
    if failure.is_true() {
        return Some(failure.message().into());
    }
    let pods = ctx.reader.pods(ctx.namespace, &workload.as_workload().pod_labels()).ok()?;
    let starting = ["", "ContainerCreating", "PodInitializing", "SchedulingGated"];
    pods.iter().filter(|pod| !pod.is_deleting()).find_map(|pod| {
        let states = pod
            .as_pod()
            .container_statuses()
            .flat_map(|one| [&one["state"]["waiting"], &one["lastState"]["terminated"]]);
        let unscheduled = [condition(&pod["status"], "PodScheduled")];
        // A load balancer's gate says why it doesn't use a pod. While it is still registering, that is no failure.
        let gate = pod.as_pod().closed_readiness_gate().map(|gate| condition(&pod["status"], gate));
        let gate = gate.filter(|gate| text(&gate["reason"]).starts_with("Target."));
        let cause = states.chain(unscheduled).chain(gate).find(|state| !starting.contains(&text(&state["reason"])))?;
        Some(format!("{} {}", text(&cause["reason"]), text(&cause["message"])).trim_end().to_owned())
    })
}
