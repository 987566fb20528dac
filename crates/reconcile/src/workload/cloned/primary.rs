//! Manages the primary: its revision, its size and its annotations.

use serde_json::Value;

use super::{
    LEFT, SERVING, SWITCHED, Snapshot, capacity, clone, drift, history, parking, propagation,
    removal::{HANDING_BACK, RETIRING},
    rerouting, restart,
    rollback_target::{self, BaselineExit},
    services::{self, KnownServices},
    shape, size, status, subsets,
};
use crate::{
    context::{Outcome, Purpose, Role, Write, record},
    workload::{
        change,
        revision::REVISION,
        service::{
            self, Pods,
            ports::{Declared, Targets},
        },
        unavailable,
    },
};
use tidegate_api::{
    Labels,
    object::{Object, Shared},
};

/// The annotation on the primary that records since when the Services have also matched the labels of its next
/// revision.
const WIDENED: &str = "tidegate.dev/widened-since";

#[derive(Clone, Copy)]
pub enum Mode<'a> {
    /// The primary runs beside the source workload, at the same size. With `commit`, it is about to take over.
    Joining { commit: bool },
    Serving {
        /// The primary must not shrink.
        hold: bool,
        /// The Service and its copies select its pods.
        selected: bool,
        /// Every Service and subset reaches the pods of both the current revision and the desired one.
        widened: bool,
        services: &'a KnownServices,
    },
}

/// The primary's current pod template, followed by the desired one.
fn templates<'a>(snapshot: &'a Snapshot) -> impl Iterator<Item = &'a Value> {
    let intended = snapshot.ctx.desired.primary.as_deref().and_then(|hash| snapshot.store.get(hash));
    snapshot.primary.iter().map(|live| live.as_workload().pod_template()).chain(intended.map(|next| next.template()))
}

/// The labels of the primary's current pods, followed by those of the desired revision.
pub fn label_sets(snapshot: &Snapshot) -> Vec<Labels> {
    templates(snapshot).map(|pod| clone::labels(snapshot, snapshot.primary.as_ref(), pod)).collect()
}

/// Whether the desired revision differs from the current one in a label that a Service or a subset selects by.
fn changes_labels(snapshot: &Snapshot) -> bool {
    let [now, next] = &label_sets(snapshot)[..] else { return false };
    if now == next || !snapshot.ctx.has_service() {
        return false;
    }
    let (Ok(services), Ok(subsets)) = (services::selected_keys(snapshot), subsets::selected_keys(snapshot)) else {
        return true;
    };
    services.iter().chain(&subsets).any(|key| now.get(key) != next.get(key))
}

fn changes_ports(snapshot: &Snapshot) -> bool {
    let ports: Vec<Declared> = templates(snapshot).map(Declared::of).collect();
    snapshot.service().is_some() && ports.first() != ports.last()
}

pub fn pods(snapshot: &Snapshot) -> Option<Pods> {
    let labels = label_sets(snapshot).into_iter().reduce(service::common)?;
    let (live, desired) = (snapshot.primary.as_ref(), snapshot.ctx.desired);
    let mixed = live.is_some_and(|live| !status::is_rolled(live));
    // The old pods of a rolling update are the baseline's in a promotion, and the rejected revision's in a rollback.
    let is_rolling = live.is_some_and(|live| !shape::of(live).counts(live).updated);
    let earlier = [&desired.baseline, &desired.rejected].into_iter().flatten().filter(|_| is_rolling);
    let earlier = earlier.filter_map(|hash| snapshot.store.get(hash)).map(|revision| revision.template());
    let is_pending = snapshot.source_hash() != desired.primary.as_ref();
    let ports = Targets {
        serving: templates(snapshot).chain(earlier).map(Declared::of).collect(),
        pending: snapshot.source().filter(|_| is_pending).map(|own| Declared::of(own.as_workload().pod_template())),
        is_unobserved: live.is_some_and(|live| !status::is_observed(live)),
    };
    Some(Pods { ports, labels, selector: clone::selector(snapshot, live), mixed })
}

pub fn plan(snapshot: &Snapshot, mode: Mode, out: &mut Outcome) {
    let (ctx, live) = (snapshot.ctx, snapshot.primary.as_ref());
    let Some(hash) = ctx.desired.primary.as_deref() else { return };
    let Some(mut wanted) = render(snapshot, mode, hash, out) else { return };
    record::write(ctx, &mut wanted);
    rerouting::note(ctx, &mut wanted);
    match mode {
        Mode::Joining { .. } if shape::of(&wanted).has_replicas() => {
            size::follow_original(snapshot, &mut wanted);
            capacity::check(snapshot, &mut wanted, out);
        }
        Mode::Joining { .. } => {}
        Mode::Serving { hold, services, .. } => {
            if shape::of(&wanted).has_replicas() {
                size::resize(snapshot, hold, &mut wanted, out);
            }
            services.note_on(&mut wanted);
            restart::copy_to_primary(snapshot, &mut wanted);
            restart::apply_desired(snapshot, &mut wanted);
            history::tidy(snapshot, &mut wanted, out);
        }
    }
    note_progress(snapshot, mode, &mut wanted, out);
    if let Some(live) = live {
        report(snapshot, live, hash, &mut wanted, out);
    }
    ctx.stamp(live, &mut wanted);
    let purpose = Purpose::RunReplicas { revision: hash.into(), replicas: status::size(&wanted) };
    out.queue(Write::ensure(ctx.kind(), live, wanted, purpose));
}

/// Renders the primary with the revision `hash`, or with its current pod template if it may not be updated yet.
fn render(snapshot: &Snapshot, mode: Mode, hash: &str, out: &mut Outcome) -> Option<Object> {
    let (revision, live) = (snapshot.revision(hash, out), snapshot.primary.as_ref());
    let (Mode::Serving { widened, .. }, Some(live)) = (mode, live) else {
        return clone::render(snapshot, Role::Primary, live, revision);
    };
    // Every proxy must have the wider selectors before the pods that match the narrower ones are replaced.
    let is_relabelled = changes_labels(snapshot);
    let widened_since = live.time(WIDENED).or(widened.then_some(snapshot.ctx.now)).filter(|_| is_relabelled);
    let is_reached = match is_relabelled {
        true => snapshot.has_drained(live, WIDENED, out),
        false => widened || !changes_ports(snapshot),
    };
    let baseline_exit = match revision {
        Some(next) if is_reached => rollback_target::check(snapshot, live, next, out),
        _ => BaselineExit::Blocked,
    };
    let may_roll = !matches!(baseline_exit, BaselineExit::Blocked);
    let mut wanted = clone::render(snapshot, Role::Primary, Some(live), revision.filter(|_| may_roll))?;
    wanted.annotate(WIDENED, widened_since.filter(|_| !may_roll));
    if let (BaselineExit::Allowed(digests), true) = (baseline_exit, wanted.annotation(REVISION) == Some(hash)) {
        digests.note_on(&mut wanted);
    }
    Some(wanted)
}

/// Records the progress of adoption or removal in annotations.
fn note_progress(snapshot: &Snapshot, mode: Mode, wanted: &mut Object, out: &Outcome) {
    let ctx = snapshot.ctx;
    if matches!(mode, Mode::Joining { commit: false }) {
        [SERVING, SWITCHED].into_iter().for_each(|key| wanted.unannotate(key));
    } else if wanted.annotation(SERVING).is_none() {
        wanted.annotate(SERVING, Some(ctx.now));
    }
    [HANDING_BACK, RETIRING].into_iter().for_each(|key| wanted.unannotate(key));
    match snapshot.source().map(|source| parking::may_serve(source)) {
        Some(true) if matches!(mode, Mode::Serving { selected: true, .. }) && out.observed.routed => {
            wanted.annotate(SWITCHED, Some(wanted.time(SWITCHED).unwrap_or(ctx.now)));
        }
        Some(false) => wanted.unannotate(SWITCHED),
        _ => {}
    }
    match (ctx.desired.leave, wanted.annotation(LEFT)) {
        (false, _) => wanted.unannotate(LEFT),
        (true, None) if snapshot.canary.is_none() && super::removal::keeps_primary(snapshot) == Some(true) => {
            wanted.annotate(LEFT, Some(ctx.now));
        }
        (true, _) => {}
    }
}

fn report(snapshot: &Snapshot, live: &Shared, hash: &str, wanted: &mut Object, out: &mut Outcome) {
    let ctx = snapshot.ctx;
    let runs_it = live.annotation(REVISION) == Some(hash)
        && live.as_workload().pod_template() == wanted.as_workload().pod_template();
    // Until the epoch is stamped, a late write could still roll it to something else.
    out.observed.rolled = runs_it && status::serves_only_current(ctx, live) && ctx.is_fenced(live);
    out.observed.healthy = status::is_healthy(live);
    // Report the images as the revision names them, because admission may have rewritten those of the live object.
    let pod = snapshot.find_revision(hash).map_or(live.as_workload().pod_template(), |revision| revision.template());
    out.observed.images = out.observed.rolled.then(|| change::images(pod));
    if runs_it && !out.observed.rolled {
        status::wait_for(ctx, live, 0, out);
    } else if runs_it && !out.observed.healthy && snapshot.canary.is_none() && ctx.desired.hold_size {
        status::wait_for(ctx, live, status::size(live), out);
    }
    out.observed.rolled &= propagation::is_primary_known(snapshot, out.observed.rolled, wanted, out);
    if snapshot.is_committed() && status::is_observed(live) && status::size(live) > 0 && status::available(live) == 0 {
        out.observed.warnings.push(unavailable(&status::title(live)));
    }
    drift::report_revert(ctx, live, out);
}
