//! Adopts a workload. The user's objects are not changed until the primary is ready and marked as serving, so the
//! source workload keeps serving whatever goes wrong.

use super::{
    Snapshot, budgets, canary, parking, primary,
    services::{self, KnownServices},
    shape, status, subsets,
};
use crate::{
    context::{CacheResult, ClusterContext, Outcome, has_labels},
    traffic::Want,
    workload::{
        autoscaler::{ScaleTarget, vertical},
        revision::REVISION,
        service,
    },
};
use tidegate_api::{
    Labels, Message, Note, Reason,
    object::{
        Kind, Object,
        json::{items, text},
    },
};

pub fn adopt(snapshot: &Snapshot, out: &mut Outcome) -> CacheResult<()> {
    let ctx = snapshot.ctx;
    let Some(source) = snapshot.source().filter(|_| ctx.desired.primary.is_some()) else {
        // If both the primary and the scheduling gate were deleted, routes and selectors still point at the primary.
        if snapshot.source().is_some_and(|source| !parking::is_gated(source)) && is_pointed_at(snapshot)? {
            restore_user_objects(snapshot, Want::Removed, out)?;
        }
        return Ok(());
    };
    if snapshot.primary.is_none() && !is_pointed_at(snapshot)? && !snapshot.are_routes_accepted(out) {
        return Ok(());
    }
    let held = snapshot.service().map_or(Ok(true), |live| service::hold_original(ctx, live, out));
    let copied = snapshot.copy_services(&KnownServices::read(snapshot), out) & (out.known(held) == Some(true));
    let prepared = restore_user_objects(snapshot, Want::Prepared, out)?;
    let needed = status::available(source).clamp(status::size(source).min(1), status::size(source));
    let is_current = snapshot.source_hash() == ctx.desired.primary.as_ref();
    let ready = snapshot.primary.as_ref().filter(|live| {
        let runs_it = live.annotation(REVISION) == ctx.desired.primary.as_deref();
        runs_it && status::is_rolled(live) && status::available(live) >= needed
    });
    let unhindered = snapshot.service.is_known()
        && service::problem(ctx, snapshot.service()).is_none()
        && out.observed.problem.is_none()
        && is_adoptable(snapshot, source, out);
    let commit = ready.is_some() && is_current && copied && prepared && unhindered && snapshot.are_routes_accepted(out);
    if ready.is_none()
        && let Some(live) = &snapshot.primary
    {
        status::wait_for(ctx, live, needed, out);
    }
    primary::plan(snapshot, primary::Mode::Joining { commit }, out);
    Ok(())
}

fn is_pointed_at(snapshot: &Snapshot) -> CacheResult<bool> {
    Ok(snapshot.canary.is_some()
        || snapshot.service().is_some_and(|service| service::is_narrowed(service))
        || (snapshot.primary.is_none() && !snapshot.ctx.ours(Kind::Service)?.is_empty()))
}

/// Points the Service, the autoscalers and the routes at the user's workload, and returns whether they all do already.
pub fn restore_user_objects(snapshot: &Snapshot, routes: Want, out: &mut Outcome) -> CacheResult<bool> {
    let routed = snapshot.router.plan(snapshot.ctx, None, routes, out)?;
    if let Some(live) = &snapshot.canary {
        // Remove the canary first, because the user's own selector would also match its pods.
        canary::retire(snapshot, live, routed, out);
        return Ok(false);
    }
    let selected = snapshot.service.is_known() && snapshot.service().is_none_or(|live| service::restore(live, out));
    let are_autoscalers_done =
        snapshot.autoscalers.as_ref().is_some_and(|all| all.plan(snapshot.ctx, ScaleTarget::Original, out));
    let edits = [services::restore_others(snapshot, out), subsets::restore(snapshot, out)];
    let restored = edits.map(|done| out.known(done)) == [Some(true); 2];
    let rest = budgets::plan(snapshot, false, out) & vertical::plan(snapshot.ctx, ScaleTarget::Original, out);
    Ok(routed && selected && are_autoscalers_done && restored && rest)
}

/// What the routes should be while the primary is being taken out of them.
pub fn leaving_routes(snapshot: &Snapshot) -> Want {
    match &snapshot.primary {
        // If there is a canary or the primary is failing, waiting for the proxies would only prolong the harm.
        Some(primary) if status::available(primary) > 0 && snapshot.canary.is_none() => Want::Leaving,
        Some(_) => Want::Prepared,
        None => Want::Removed,
    }
}

/// Whether the source workload can be adopted now. If not, reports why.
pub fn is_adoptable(snapshot: &Snapshot, source: &Object, out: &mut Outcome) -> bool {
    if snapshot.is_committed() {
        return true;
    }
    if snapshot.ctx.has_service() && snapshot.service().is_none() {
        return false;
    }
    if !status::is_rolled(source) {
        let message = format!("{} must finish its own rolling update first", status::title(source));
        out.waiting(Reason::RollingUpdate, message);
        return false;
    }
    match out.known(refusal(snapshot, source)) {
        Some(Some(refusal)) => {
            out.problem(refusal);
            false
        }
        known => known.is_some(),
    }
}

fn title(ctx: &ClusterContext) -> String {
    format!("{} {}/{}", ctx.kind(), ctx.namespace, ctx.workload())
}

pub fn cannot_run_twice(snapshot: &Snapshot, source: &Object) -> CacheResult<Option<Note>> {
    let why = if snapshot.ctx.spec.block.allow_concurrent == Some(true) { None } else { exclusive(snapshot, source)? };
    Ok(why.map(|why| {
        let name = title(snapshot.ctx);
        let message = Message::new(
            format!("{name} {why}, so it may not be able to run twice"),
            "if it can, set spec.allowConcurrent",
        );
        Note::new(Reason::CannotRunTwice, message)
    }))
}

/// Returns a problem if the Service's `selector` does not match the source workload's pods.
pub fn misses_pods(ctx: &ClusterContext, selector: &Labels, source: &Object) -> Option<Note> {
    (!has_labels(&source.as_workload().pod_labels(), selector)).then(|| {
        let (service, name) = (ctx.service(), title(ctx));
        Note::new(
            Reason::ServiceUnusable,
            Message::new(format!("Service {service} does not select the pods of {name}"), "correct spec.serviceName"),
        )
    })
}

fn refusal(snapshot: &Snapshot, source: &Object) -> CacheResult<Option<Note>> {
    cannot_run_twice(snapshot, source)?.map_or_else(|| service_refusal(snapshot, source), |refusal| Ok(Some(refusal)))
}

/// Returns a problem if the Service does not select this workload's pods, or also selects other pods.
pub fn service_refusal(snapshot: &Snapshot, source: &Object) -> CacheResult<Option<Note>> {
    let Some(service) = snapshot.service() else { return Ok(None) };
    let selector = service::own_selector(service);
    if let Some(problem) = misses_pods(snapshot.ctx, &selector, source) {
        return Ok(Some(problem));
    }
    shares_service(snapshot, &selector, source)
}

/// Returns a problem if the Service's `selector` matches a pod of another workload, which narrowing would cut off.
pub fn shares_service(snapshot: &Snapshot, selector: &Labels, source: &Object) -> CacheResult<Option<Note>> {
    let (service, name) = (snapshot.ctx.service(), title(snapshot.ctx));
    Ok(services::foreign_pod(snapshot, selector, source)?.map(|pod| {
        let message = Message::new(
            format!("Service {service}, in spec.serviceName, also selects pod {pod}, which is not of {name}"),
            "give the workload a Service of its own",
        );
        Note::new(Reason::ServiceShared, message)
    }))
}

/// Returns the reason to believe that only one copy of the workload may run, if there is one.
fn exclusive(snapshot: &Snapshot, source: &Object) -> CacheResult<Option<String>> {
    if let Some(why) = shape::of(source).exclusive(source) {
        return Ok(Some(why));
    }
    let volumes = items(&source.as_workload().pod_template()["spec"]["volumes"]);
    for name in volumes.iter().filter_map(|volume| volume["persistentVolumeClaim"]["claimName"].as_str()) {
        let Some(claim) = snapshot.ctx.get(Kind::Claim, name)? else { continue };
        if !items(&claim["spec"]["accessModes"]).iter().any(|mode| text(mode).ends_with("Many")) {
            return Ok(Some(format!("uses the ReadWriteOnce claim {name}")));
        }
    }
    Ok(None)
}
