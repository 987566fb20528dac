//! Finds what would go wrong once Argo's Rollout is deleted, while that can still be corrected.

use serde_json::Value;

use super::{HASH, MANAGED_BY, leftovers, rollout};
use crate::{
    context::{CacheResult, Outcome, Role},
    traffic,
    workload::{
        autoscaler::Autoscalers,
        cloned::{Snapshot, adoption, parking, status},
        service,
    },
};
use tidegate_api::{
    Note,
    object::{Kind, Object, Shared, json::fields},
};

/// `stable` is the ReplicaSet of Argo's stable revision, and `baseline` is its pod template as the user wrote it.
pub fn find(
    snapshot: &Snapshot,
    argo: &Object,
    stable: &Object,
    baseline: &Value,
    source: &Object,
) -> CacheResult<Option<Note>> {
    let found = [
        of_deployment(snapshot, argo, baseline, source)?,
        lost_label(argo, stable, source),
        of_service(snapshot, stable, source)?,
        taken_name(snapshot, argo)?,
        of_routes(snapshot, argo, stable)?,
        adoption::cannot_run_twice(snapshot, source)?,
    ];
    Ok(found.into_iter().flatten().next())
}

/// Without Argo's hash the Services select the Deployment's pods too, and its size becomes the primary's.
fn of_deployment(snapshot: &Snapshot, argo: &Object, baseline: &Value, source: &Object) -> CacheResult<Option<Note>> {
    let (title, size, needed) = (status::title(source), status::size(source), rollout::size(argo));
    let scale = |replicas: u32| {
        let (name, namespace) = (source.name(), source.namespace());
        format!("keep it, and run `kubectl scale deployment {name} -n {namespace} --replicas={replicas}`")
    };
    if size == 0 {
        return Ok(None);
    }
    // The advice to scale the Deployment down would remove the only pods.
    if !rollout::has_pods(argo) {
        let state = format!("has no pods, and {title} has replicas");
        return Ok(Some(rollout::hold(argo, &state, "delete it if the Deployment serves; otherwise scale it up")));
    }
    if parking::own_pod_template(source) != *baseline {
        let state = format!("has another stable revision than {title}, whose pods would serve unchecked without it");
        return Ok(Some(rollout::hold(argo, &state, scale(0))));
    }
    let is_autoscaled = !Autoscalers::find(snapshot.ctx)?.is_empty()
        || leftovers::autoscalers(snapshot.ctx, argo.name())?.iter().any(|(kind, _)| *kind != Kind::VerticalAutoscaler);
    let state = format!("has {needed} replicas, and would leave the workload with the {size} of {title}");
    Ok((size < needed && !is_autoscaled).then(|| rollout::hold(argo, &state, scale(needed))))
}

/// A Service, a subset or a NetworkPolicy may select by a label that only Argo gives the pods.
fn lost_label(argo: &Object, stable: &Object, source: &Object) -> Option<Note> {
    let (added, own) = (rollout::added_metadata(stable), &source.as_workload().pod_template()["metadata"]["labels"]);
    let (key, _) = fields(&added["labels"]).find(|(key, value)| own[*key] != **value)?;
    let field = if argo["spec"]["strategy"]["canary"].is_object() {
        "canary/stableMetadata"
    } else {
        "blueGreen/activeMetadata"
    };
    let remedy = format!(
        "if anything selects by it, add it to the pod template of {}; otherwise run `kubectl patch {} --type=json -p \
         '[{{\"op\":\"remove\",\"path\":\"/spec/strategy/{field}\"}}]'`",
        status::title(source),
        rollout::reference(argo)
    );
    Some(rollout::hold(argo, &format!("gives its pods the label {key}, which tidegate's would lack"), remedy))
}

/// Checks the Service in `spec.serviceName` as Argo will leave it.
fn of_service(snapshot: &Snapshot, stable: &Object, source: &Object) -> CacheResult<Option<Note>> {
    let freed: Option<Shared> = snapshot.service().map(|live| leftovers::freed_service(live).into());
    let problem = service::problem(snapshot.ctx, freed.as_ref());
    let Some(freed) = freed.filter(|_| problem.is_none()) else { return Ok(problem) };
    let mut selector = service::own_selector(&freed);
    if let Some(problem) = adoption::misses_pods(snapshot.ctx, &selector, source) {
        return Ok(Some(problem));
    }
    selector.insert(format!("{HASH}!"), stable.label(HASH).unwrap_or_default().into());
    adoption::shares_service(snapshot, &selector, source)
}

/// Argo's canary or preview Service often has the name of tidegate's, and then becomes it. No other Service may.
fn taken_name(snapshot: &Snapshot, argo: &Object) -> CacheResult<Option<Note>> {
    let ctx = snapshot.ctx;
    if let Some(live) = snapshot.canary.as_ref().filter(|live| !ctx.owns(live)) {
        return Ok(Some(ctx.name_taken(ctx.kind(), live)));
    }
    for name in service::own_names(ctx).filter(|_| ctx.has_service()) {
        let is_argos = |live: &Object| {
            name == Role::Canary.service(ctx.service()) && live.annotation(MANAGED_BY) == Some(argo.name())
        };
        if let Some(live) = ctx.get(Kind::Service, &name)?.filter(|live| !ctx.owns(live) && !is_argos(live)) {
            return Ok(Some(ctx.name_taken(Kind::Service, &live)));
        }
    }
    Ok(None)
}

fn of_routes(snapshot: &Snapshot, argo: &Object, stable: &Object) -> CacheResult<Option<Note>> {
    // The router would object to Argo's canary Ingress, which goes with its Rollout.
    if !rollout::canary_ingresses(argo).is_empty() {
        return Ok(None);
    }
    let mut inspected = Outcome::default();
    traffic::router(snapshot.ctx.spec.block.traffic_routing_provider).inspect(snapshot.ctx, stable, &mut inspected)?;
    Ok(inspected.observed.problem)
}
