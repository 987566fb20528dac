//! Runs a primary beside Argo's stable pods, and says when Argo's Rollout can be deleted.

use super::{HASH, Record, TAKE_OVER, refusals, rollout};
use crate::{
    context::{CacheResult, Outcome, Role, Write, record},
    workload::{
        change,
        cloned::{Snapshot, clone, parking, rerouting, size, status},
        revision::{REVISION, Revision},
    },
};
use tidegate_api::{
    Note,
    object::{Kind, Object},
    state::SourceWorkload,
};

pub fn plan(snapshot: &Snapshot, argo: &Object, out: &mut Outcome) -> CacheResult<()> {
    let ctx = snapshot.ctx;
    out.observed.unmanaged = true;
    let Some(source) = snapshot.source().filter(|_| snapshot.service.is_known()) else {
        if snapshot.source.is_absent() {
            let state = format!("runs the workload, and there is no Deployment {}", ctx.workload());
            out.problem(rollout::hold(argo, &state, "keep it, and apply the Deployment from `tidegate import argo`"));
        }
        return Ok(());
    };
    let stable = if rollout::is_idle(argo) { rollout::stable_replica_set(ctx, argo)? } else { None };
    let Some(stable) = stable else {
        out.problem(releasing(argo));
        return Ok(());
    };
    let pod = rollout::baseline(&stable, &parking::own_pod_template(source));
    let refusal = refusals::find(snapshot, argo, &stable, &pod, source)?;
    let revision = match (refusal, Revision::capture(ctx, &snapshot.store, pod)?) {
        (Some(problem), _) | (_, Err(problem)) => {
            out.problem(problem);
            remove_outdated_primary(snapshot, argo, &stable, out);
            return Ok(());
        }
        (None, Ok(revision)) => revision,
    };
    let mut can_serve_alone = false;
    if snapshot.store.keep(ctx, &revision, out)? {
        let (hash, images) = (revision.hash.clone(), change::images(revision.template()));
        let is_accepted = ctx.desired.primary.as_ref() == Some(&hash);
        out.observed.source = Some(SourceWorkload { revision: hash, images, adoptable: true, ..Default::default() });
        can_serve_alone = is_accepted && run_primary(snapshot, argo, &stable, &revision, out);
    }
    out.problem(if can_serve_alone { replaceable(snapshot, argo) } else { still_needed(snapshot, argo, out) });
    Ok(())
}

/// A primary that can't follow Argo to its new stable revision must not go on serving the old one.
fn remove_outdated_primary(snapshot: &Snapshot, argo: &Object, stable: &Object, out: &mut Outcome) {
    let Some(primary) = snapshot.primary.as_ref().filter(|live| Record::of(live).is_some()) else { return };
    let hash = primary.as_workload().pod_template()["metadata"]["labels"][HASH].as_str();
    if hash != stable.label(HASH) && rollout::has_all_pods(argo) {
        out.queue(Write::delete(snapshot.ctx.kind(), primary));
    }
}

/// Returns whether the primary has as many ready pods as Argo, and the proxies know them.
fn run_primary(snapshot: &Snapshot, argo: &Object, stable: &Object, revision: &Revision, out: &mut Outcome) -> bool {
    let (ctx, live, size) = (snapshot.ctx, snapshot.primary.as_ref(), rollout::size(argo));
    let Some(mut wanted) = clone::render(snapshot, Role::Primary, live, Some(revision)) else { return false };
    // If a read that `render` needs has failed, it leaves the pod template unchanged.
    if wanted.annotation(REVISION) != Some(&revision.hash) {
        return false;
    }
    wanted.set(&["spec", "template", "metadata", "labels", HASH], stable.label(HASH));
    wanted.set(&["spec", "replicas"], size);
    wanted.set(&["spec", "paused"], None::<bool>);
    wanted.annotate(size::SIZED_FOR, Some(size));
    record::write(ctx, &mut wanted);
    rerouting::note(ctx, &mut wanted);

    // Recording the time raises the generation, so the status is then behind for a moment.
    let noted = live.and_then(|live| Record::of(live)?.ready_since);
    let ready = live.filter(|live| {
        live.as_workload().pod_template() == wanted.as_workload().pod_template()
            && (noted.is_some() || status::is_rolled(live))
            && status::available(live) >= size
    });
    if let (Some(live), None) = (live, ready) {
        status::wait_for(ctx, live, size, out);
    }
    let ready_since = ready.map(|_| noted.unwrap_or(ctx.now));
    let (services, ingresses) = (rollout::services(argo), rollout::canary_ingresses(argo));
    Record { rollout: argo.name().into(), services, ingresses, ready_since, gone_since: None }.note_on(&mut wanted);
    out.queue(Write::ensure(ctx.kind(), live, wanted, TAKE_OVER));
    ready_since.is_some_and(|since| ctx.has_reached_proxies(since, out))
}

/// Removes the primary and its revision. A hand-back would also edit the routes, which are still Argo's.
pub fn leave(snapshot: &Snapshot, out: &mut Outcome) -> CacheResult<()> {
    let ctx = snapshot.ctx;
    if let Some(primary) = &snapshot.primary {
        out.queue(Write::delete(ctx.kind(), primary));
        return Ok(());
    }
    for kind in [Kind::ControllerRevision, Kind::ConfigMap, Kind::Secret] {
        out.delete_all(kind, &ctx.ours(kind)?);
    }
    out.observed.left = out.writes.is_empty();
    Ok(())
}

fn releasing(argo: &Object) -> Note {
    let command = |verb: &str| format!("`kubectl argo rollouts {verb} {} -n {}`", argo.name(), argo.namespace());
    let remedy = format!("keep it, and wait with {}, or end the release with {}", command("status"), command("abort"));
    rollout::hold(argo, "has pods of a revision that is not its stable one, so tidegate holds", remedy)
}

fn still_needed(snapshot: &Snapshot, argo: &Object, out: &Outcome) -> Note {
    let primary = Role::Primary.workload(snapshot.ctx.workload());
    let cause = out.observed.pod_failure.as_ref().map(|failure| format!(" ({failure})")).unwrap_or_default();
    let state = format!("runs the workload, and Deployment {primary} can't serve in its place yet{cause}");
    rollout::hold(argo, &state, "keep it until this message says to delete it")
}

fn replaceable(snapshot: &Snapshot, argo: &Object) -> Note {
    let primary = Role::Primary.workload(snapshot.ctx.workload());
    let state = format!("is no longer needed, as Deployment {primary} serves its stable revision too");
    let remedy = format!(
        "once every cluster says this, remove it from Git, and run `kubectl delete {}` in each",
        rollout::reference(argo)
    );
    rollout::hold(argo, &state, remedy)
}
