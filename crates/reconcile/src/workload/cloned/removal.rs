//! Hands a workload back: unparks it, waits for its pods, switches the traffic, and drains and deletes the primary.

use super::{
    LEFT, SWITCHED, Snapshot,
    adoption::{leaving_routes, restore_user_objects},
    history, parking, size, status,
};
use crate::{
    context::{CacheResult, FENCE, Lookup, Outcome, Purpose, Write},
    workload::{revision::REVISION, service},
};
use tidegate_api::{
    Message, Note, Reason,
    object::{Kind, Object, Shared},
    some_of,
};

/// The annotation on the primary that records since when nothing has pointed at it.
pub const RETIRING: &str = "tidegate.dev/retiring-since";

/// The annotation on the primary while the source workload is being unparked. It tells the admission guards to allow
/// that workload to start pods.
pub const HANDING_BACK: &str = "tidegate.dev/handing-back";

/// Whether the primary must go on serving after the Rollout has gone. `None` if that is not known yet.
pub fn keeps_primary(snapshot: &Snapshot) -> Option<bool> {
    if snapshot.ctx.spec.policy().revert_on_deletion == Some(false) {
        return Some(true);
    }
    match (&snapshot.source, &snapshot.revision) {
        (Lookup::Unknown, _) => None,
        (Lookup::Absent, _) => Some(false),
        (Lookup::Found(_), Some(revision)) => Some(Some(&revision.hash) != snapshot.ctx.desired.primary.as_ref()),
        (Lookup::Found(_), None) => snapshot.incomplete.then_some(true),
    }
}

pub fn leave(snapshot: &Snapshot, committed: bool, out: &mut Outcome) -> CacheResult<()> {
    if !committed {
        return if snapshot.source.is_known() { clear(snapshot, out) } else { Ok(()) };
    }
    if snapshot.ctx.desired.primary.is_none() {
        // An earlier Rollout parked the workload and no primary is left, so nothing shows that it is safe to run.
        out.observed.left = true;
        return Ok(());
    }
    let runs_baseline = snapshot.primary.as_ref().is_none_or(|live| {
        live.annotation(REVISION) == snapshot.ctx.desired.primary.as_deref() || snapshot.source().is_none()
    });
    match (keeps_primary(snapshot), snapshot.source()) {
        (Some(false), None) if snapshot.canary.is_none() => clear(snapshot, out),
        (Some(false), Some(source)) if snapshot.canary.is_none() && runs_baseline => hand_back(snapshot, source, out),
        (Some(true), _) => keep_primary(snapshot, out),
        // A failed read in the middle of a hand-back must not reverse it.
        (None, _) if snapshot.canary.is_none() && runs_baseline => Ok(()),
        _ => snapshot.manage(out),
    }
}

pub fn hand_back(snapshot: &Snapshot, source: &Shared, out: &mut Outcome) -> CacheResult<()> {
    let (size, serving) = snapshot.primary.as_ref().map_or((size::initial(snapshot), 0), |primary| {
        (status::size(primary), status::available(primary).min(status::size(primary)))
    });
    if let Some(primary) = snapshot.primary.as_ref().filter(|primary| primary.annotation(HANDING_BACK).is_none()) {
        if !fence_unedited(snapshot, source, out) {
            return Ok(());
        }
        let mut marked = Object::clone(primary);
        marked.annotate(HANDING_BACK, Some(true));
        out.queue(Write::ensure(snapshot.ctx.kind(), Some(primary), marked, Purpose::BeginHandBack));
        return Ok(());
    }
    // Once traffic has switched, the user and the autoscaler control the size again.
    let switched = snapshot.primary.as_ref().is_some_and(|primary| primary.annotation(RETIRING).is_some());
    let unparked =
        parking::unpark(snapshot.ctx, source, if switched && !parking::is_gated(source) { 0 } else { size }, out);
    let needed = serving.min(status::size(source));
    if !unparked {
        return Ok(());
    }
    if !status::is_rolled(source) || status::available(source) < needed {
        status::wait_for(snapshot.ctx, source, needed, out);
        return Ok(());
    }
    // The primary must still be serving for as long as `kubectl rollout undo` can bring the gate back.
    let unparked = history::unpark(snapshot.ctx, source, out);
    if out.known(unparked) == Some(true) { clear(snapshot, out) } else { Ok(()) }
}

/// Guards against a delayed write that parks the workload or narrows its Service. Undoing such an edit changes the
/// resourceVersion, so the delayed write fails. An object with nothing to undo is marked instead, for the same effect.
/// Returns whether both objects are safe.
fn fence_unedited(snapshot: &Snapshot, source: &Shared, out: &mut Outcome) -> bool {
    let workload = (!parking::is_gated(source)).then_some((snapshot.ctx.kind(), source));
    let service = snapshot.service().filter(|live| !service::is_narrowed(live)).map(|live| (Kind::Service, live));
    let mut is_done = snapshot.service.is_known();
    for (kind, live) in workload.into_iter().chain(service) {
        let mut marked = Object::clone(live);
        marked.set(&FENCE, "true");
        is_done &= out.is_done_else_queue(Write::ensure(kind, Some(live), marked, Purpose::Fence));
    }
    is_done
}

fn keep_primary(snapshot: &Snapshot, out: &mut Outcome) -> CacheResult<()> {
    snapshot.manage(out)?;
    let Some(primary) = &snapshot.primary else { return Ok(()) };
    // The wait lets the rest of a `kubectl delete -f` arrive, after which there is nothing to keep the primary for.
    out.observed.left = snapshot.has_waited(primary, LEFT, out)
        && out.observed.routed
        && out.observed.rolled
        && snapshot.source().is_none_or(|live| parking::is_gated(live))
        && out.writes.is_empty();
    if snapshot.ctx.spec.policy().revert_on_deletion != Some(false) {
        let message = Message::new(
            format!(
                "{} {}/{} is not the revision that serves, so it stays parked and {} goes on serving{}",
                snapshot.ctx.kind(),
                snapshot.ctx.namespace,
                snapshot.ctx.workload(),
                primary.name(),
                out.observed.images.as_ref().map(|images| format!(" {}", some_of(images))).unwrap_or_default()
            ),
            snapshot.ctx.eject_advice(),
        );
        out.observed.warnings.insert(0, Note::new(Reason::PrimaryKept, message));
    }
    Ok(())
}

/// Restores the user's objects, and deletes tidegate's once traffic has drained from them.
pub fn clear(snapshot: &Snapshot, out: &mut Outcome) -> CacheResult<()> {
    let ctx = snapshot.ctx;
    if !restore_user_objects(snapshot, leaving_routes(snapshot), out)? {
        return Ok(());
    }
    if let Some(primary) = &snapshot.primary {
        if snapshot.has_drained(primary, RETIRING, out) {
            out.queue(Write::delete(ctx.kind(), primary));
        } else {
            let mut marked = Object::clone(primary);
            marked.unannotate(SWITCHED);
            marked.annotate(RETIRING, Some(primary.time(RETIRING).unwrap_or(ctx.now)));
            out.queue(Write::ensure(ctx.kind(), Some(primary), marked, Purpose::Drain));
            out.waiting(Reason::Draining, format!("traffic is draining from {}", status::title(primary)));
        }
        return Ok(());
    }
    let mut is_known = true;
    if let Some(source) = snapshot.source() {
        out.queue(Write::disown(ctx.kind(), source));
        let unparked = history::unpark(ctx, source, out);
        is_known = out.known(unparked).is_some();
    }
    for kind in [Kind::Service, Kind::ControllerRevision, Kind::ConfigMap, Kind::Secret] {
        out.delete_all(kind, &ctx.ours(kind)?);
    }
    out.observed.left = is_known && out.writes.is_empty();
    Ok(())
}
