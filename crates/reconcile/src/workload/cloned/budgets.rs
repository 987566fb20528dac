//! Adjusts the user's PodDisruptionBudgets during a release. If they counted the canary's pods, they would allow more
//! of the primary's to be evicted, and the primary must be able to take all the traffic. So they are edited to exclude
//! the canary, which gets a budget of its own.

use serde_json::{Value, json};

use super::{Snapshot, canary, primary, status};
use crate::context::{
    CacheResult, ClusterContext, Outcome, Purpose, ROLE_LABEL, Reach, Role, Write, selector_matches, unreadable,
};
use tidegate_api::{
    Labels,
    object::{
        Kind, Object, Shared,
        json::{items, strings, text},
    },
};

/// The annotation on a user's budget that lists the workloads whose canaries it excludes. Several workloads can share a
/// budget.
const LEFT_OUT: &str = "tidegate.dev/leaves-out-canary";

const EXPRESSIONS: [&str; 3] = ["spec", "selector", "matchExpressions"];

fn not_a_canary() -> Value {
    json!({"key": ROLE_LABEL, "operator": "NotIn", "values": [Role::Canary.name()]})
}

/// Excludes the canary from the user's budgets if `releasing`, and otherwise restores them. Returns whether they are up
/// to date already.
pub fn plan(snapshot: &Snapshot, releasing: bool, out: &mut Outcome) -> bool {
    match edit(snapshot, releasing, out) {
        Err(unknown) if unknown.is_forbidden() => {
            let lost = "disruption budgets count the canary's pods, so a drain may evict too many of the primary's";
            out.observed.warnings.extend(releasing.then(|| unreadable(&unknown, lost)));
            true
        }
        done => out.known(done) == Some(true),
    }
}

fn edit(snapshot: &Snapshot, releasing: bool, out: &mut Outcome) -> CacheResult<bool> {
    let ctx = snapshot.ctx;
    let with_role = |role, mut labels: Labels| {
        Reach::Only(role).add(ctx, &mut labels);
        labels
    };
    let serving: Vec<Labels> =
        primary::label_sets(snapshot).into_iter().map(|one| with_role(Role::Primary, one)).collect();
    let canary_labels = canary::pods(snapshot).map(|pods| with_role(Role::Canary, pods.labels)).filter(|_| releasing);
    let ours = ctx.ours(Kind::Budget);
    let budgets = ctx.selecting(Kind::Budget, serving.iter().cloned().chain(snapshot.own_labels()))?;

    let (mut done, mut covering) = (true, Vec::new());
    for live in &budgets {
        let own = leaving_out(ctx, live, false);
        let selector = without_ours(&own["spec"]["selector"]);
        let selects = |labels: &Labels| selector_matches(&selector, labels);
        let has_canary = canary_labels.as_ref().is_some_and(selects);
        let has_both = has_canary && serving.iter().any(selects);
        let wanted = if has_both { leaving_out(ctx, live, true) } else { own.clone() };
        let purpose = if has_both { Purpose::LeaveCanaryOut } else { Purpose::Restore };
        done &= out.edit(Kind::Budget, live, wanted, purpose);
        covering.extend(has_canary.then_some((live, has_both)));
    }

    // A pod that is under two budgets can't be evicted at all.
    let has_traffic = !snapshot.routes.share.union(ctx.desired.share).is_none();
    let model = covering.first().filter(|_| done && has_traffic && covering.iter().all(|(_, has_both)| *has_both));
    let (name, ours) = (Role::Canary.workload(ctx.workload()), ours?);
    match (model, &snapshot.canary) {
        (Some((model, _)), Some(canary))
            if !ours.is_empty() || !ctx.reader.exists(Kind::Budget, ctx.namespace, &name)? =>
        {
            let mut budget = ctx.draft(Kind::Budget, &name, ours.first());
            budget.set(&["spec"], canary_spec(snapshot, model, canary));
            out.queue(Write::ensure(Kind::Budget, ours.first(), budget, Purpose::ProtectCanary));
        }
        _ => {
            out.delete_all(Kind::Budget, &ours);
            done &= releasing || ours.is_empty();
        }
    }
    Ok(done)
}

/// A budget for `canary` that is as strict as `model` is for the primary.
fn canary_spec(snapshot: &Snapshot, model: &Object, canary: &Shared) -> Value {
    let mut spec = Object(model["spec"].clone());
    spec.set(&["selector"], canary["spec"]["selector"].clone());
    // A canary that crashes must not keep a node from being drained.
    spec.set(&["unhealthyPodEvictionPolicy"], "AlwaysAllow");
    let (whole, size) =
        (snapshot.primary.as_ref().map_or(1, |primary| status::size(primary)).max(1), status::size(canary));
    let least = &model["spec"]["minAvailable"];
    let percent = text(least).strip_suffix('%').and_then(|percent| percent.parse::<u64>().ok());
    if let Some((part, of)) = least.as_u64().map(|pods| (pods, whole.into())).or(percent.map(|percent| (percent, 100)))
    {
        let needed = |pods: u32| part.saturating_mul(pods.into()).div_ceil(of).min(pods.into());
        // Rounding up must not block a drain that the user's budget allows, unless that would take the only pod.
        let spare = u64::from(size > 1 && needed(whole) < whole.into());
        spec.set(&["minAvailable"], needed(size).min(u64::from(size) - spare));
    }
    spec.0
}

/// Returns `budget` with this workload's canary excluded or included.
fn leaving_out(ctx: &ClusterContext, budget: &Object, is_left_out: bool) -> Object {
    let mut workloads: Vec<&str> = budget.annotation(LEFT_OUT).unwrap_or("").split_whitespace().collect();
    if !is_left_out && !workloads.contains(&ctx.workload()) {
        return budget.clone();
    }
    workloads.retain(|name| *name != ctx.workload());
    workloads.extend(is_left_out.then(|| ctx.workload()));
    workloads.sort_unstable();
    let mut wanted = budget.clone();
    let mut expressions = items(&without_ours(&budget["spec"]["selector"])["matchExpressions"]).to_vec();
    expressions.extend((!workloads.is_empty()).then(not_a_canary));
    wanted.set(&EXPRESSIONS, if expressions.is_empty() { Value::Null } else { expressions.into() });
    wanted.annotate(LEFT_OUT, (!workloads.is_empty()).then(|| workloads.join(" ")));
    wanted
}

fn without_ours(selector: &Value) -> Value {
    let own = Vec::from_iter(items(&selector["matchExpressions"]).iter().filter(|one| **one != not_a_canary()));
    json!({"matchLabels": strings(&selector["matchLabels"]), "matchExpressions": own})
}
