//! Manages the canary and its share of the traffic.

use serde_json::{Value, json};

use super::{Snapshot, clone, propagation, shape, status, worker};
use crate::{
    context::{CacheResult, Outcome, Purpose, Role, Write},
    traffic::{Want, none},
    workload::{
        revision::REVISION,
        service::{
            self, Pods,
            ports::{Declared, Targets},
        },
    },
};
use tidegate_api::{
    Extra, Reason, Share, TrafficRouting,
    object::{Kind, Object, Shared},
};

/// The annotation on the canary that records since when no route has sent it traffic. Removing the annotation changes
/// the resourceVersion, so a delayed delete fails.
const IDLE: &str = "tidegate.dev/idle-since";

/// The preconditions that the rest of the reconcile has checked.
pub struct Ready {
    /// The copies of the Service are in place.
    pub copied: bool,
    /// The user's Service leaves the canary's pods out.
    pub selected: bool,
    /// Routes may point at the primary.
    pub can_serve: bool,
    /// No other Service would reach a new canary, and no disruption budget would count it.
    pub isolated: bool,
}

pub fn pods(snapshot: &Snapshot) -> Option<Pods> {
    let live = snapshot.canary.as_ref();
    let intended = || Some(snapshot.store.get(snapshot.ctx.desired.canary.as_deref()?)?.template());
    let pod = live.map(|live| live.as_workload().pod_template()).or_else(intended)?;
    Some(Pods {
        ports: Targets { serving: vec![Declared::of(pod)], ..Targets::default() },
        labels: clone::labels(snapshot, live, pod),
        selector: clone::selector(snapshot, live),
        mixed: false,
    })
}

/// The canary's size for `share`, beside a primary of `pods`.
fn size_beside(snapshot: &Snapshot, pods: u32, share: Share) -> u32 {
    let full = snapshot.ctx.spec.policy().traffic_routing.as_ref().is_some_and(TrafficRouting::needs_full_size);
    if full { pods } else { share.weight.of(pods) }.max(1)
}

pub fn size(snapshot: &Snapshot, share: Share) -> u32 {
    size_beside(snapshot, snapshot.primary.as_ref().map_or(0, |primary| status::size(primary)), share)
}

/// The ready pods that the canary needs for `share`, in proportion to the primary's ready pods. A primary that keeps
/// growing or is crashing therefore does not block a step.
pub fn needed(snapshot: &Snapshot, share: Share) -> u32 {
    let serving = snapshot.primary.as_ref().map_or(0, |primary| status::size(primary).min(status::available(primary)));
    match snapshot.canary.as_ref().filter(|live| !shape::of(live).has_replicas()) {
        // Callers may use only the pod on their own node, so every eligible node needs a canary pod.
        Some(live) if status::is_observed(live) => serving.min(status::size(live)).max(1),
        Some(_) => serving.max(1),
        None => size_beside(snapshot, serving, share),
    }
}

/// The canary, if it exists and runs the desired revision.
pub fn wanted<'a>(snapshot: &'a Snapshot) -> Option<&'a Shared> {
    let hash = snapshot.ctx.desired.canary.as_deref()?;
    snapshot.canary.as_ref().filter(|live| live.annotation(REVISION) == Some(hash) && !live.is_deleting())
}

/// The share closest to the desired one that is safe now.
fn safe_share(snapshot: &Snapshot, ready: &Ready, out: &mut Outcome) -> Share {
    let (current, intended) = (snapshot.routes.share, snapshot.ctx.desired.share);
    let has = snapshot.canary.as_ref().map_or(0, |live| status::available(live));
    let share = match wanted(snapshot) {
        Some(_) if has == 0 => Share::NONE,
        Some(_) if !intended.exceeds(current) => intended,
        Some(live) if has >= needed(snapshot, intended) && ready.copied && live.annotation(IDLE).is_none() => {
            if propagation::is_canary_known(snapshot, live, out) {
                intended
            } else {
                current
            }
        }
        Some(_) => current,
        None => Share::NONE,
    };
    let both = snapshot.primary.as_ref().zip(snapshot.canary.as_ref());
    let primary_can_take = has == 0 || both.is_some_and(|(primary, canary)| status::can_take_over(primary, canary));
    // Mirrored requests take no load off the primary.
    let offloaded = Share { extra: current.extra.filter(|&extra| extra == Extra::Matched), ..current };
    if offloaded.exceeds(share) && !primary_can_take { current } else { share }
}

pub fn plan(snapshot: &Snapshot, ready: Ready, out: &mut Outcome) -> CacheResult<()> {
    let (ctx, desired) = (snapshot.ctx, snapshot.ctx.desired);
    if let (true, Some(canary), Some(primary)) = (snapshot.splits_by_pod_count(), wanted(snapshot), &snapshot.primary) {
        let (canary, primary) = (status::available(canary), status::available(primary));
        out.observed.warnings.extend(none::real_share(ctx, snapshot.routes.share.weight, canary, primary));
    }
    if !ctx.has_service() {
        worker::plan(snapshot, ready.isolated, out);
        return Ok(());
    }
    let share = safe_share(snapshot, &ready, out);
    let want = if snapshot.canary.is_some() { Want::Split(share) } else { Want::Idle };
    let usable = snapshot.service().filter(|service| service::problem(ctx, Some(service)).is_none());
    let routable =
        usable.filter(|_| ready.copied && ready.can_serve && (ready.selected || !snapshot.splits_by_pod_count()));
    let routable = routable.map(|service| &**service);
    let routed = snapshot.router.plan(ctx, routable, want, out)?;

    match (wanted(snapshot), &snapshot.canary, desired.canary.as_deref()) {
        (Some(live), _, Some(hash)) => {
            let may_run =
                if status::size(live) > 0 { Ok(true) } else { snapshot.router.prepare_canary(ctx, routable, out) };
            if out.known(may_run) == Some(true) {
                run(snapshot, Some(live), hash, out);
            }
            let needed = needed(snapshot, desired.share);
            // Once the weight has been reached, the checks decide whether losing a few pods matters.
            let enough = status::available(live) >= if desired.share.is_none() { needed } else { needed.div_ceil(2) };
            out.observed.routed = routed && enough && snapshot.routes.share == desired.share;
            if status::available(live) < needed && !out.observed.routed {
                status::wait_for(ctx, live, needed, out);
            }
        }
        (_, Some(live), _) => retire(snapshot, live, routed, out),
        (_, None, Some(hash))
            if ready.selected && ready.copied && ready.isolated && snapshot.routes.share.is_none() =>
        {
            run(snapshot, None, hash, out)
        }
        (_, None, Some(_)) => {}
        // With the Service gone there is no route to make, and none that could reach a canary.
        (_, None, None) => out.observed.routed = snapshot.routes.share.is_none() && (routed || usable.is_none()),
    }
    let held_back = share.exceeds(desired.share) || (!share.is_none() && wanted(snapshot).is_none());
    if held_back && let Some(primary) = &snapshot.primary {
        out.observed.waiting = None;
        status::wait_for(ctx, primary, status::size(primary).div_ceil(2), out);
    }
    Ok(())
}

pub fn render(snapshot: &Snapshot, live: Option<&Shared>, hash: &str, out: &mut Outcome) -> Option<Object> {
    clone::render(snapshot, Role::Canary, live, snapshot.revision(hash, out))
}

pub fn run(snapshot: &Snapshot, live: Option<&Shared>, hash: &str, out: &mut Outcome) {
    let Some(mut canary) = render(snapshot, live, hash, out) else { return };
    // Without a router, the pod count is the weight, so the canary shrinks with it. With a router, the canary keeps its
    // pods for proxies that still have the old weight.
    let floor = if snapshot.splits_by_pod_count() {
        size(snapshot, snapshot.routes.share)
    } else {
        live.map_or(0, |live| status::size(live))
    };
    // A create has no resourceVersion to make it fail if it arrives late, so the canary is created with no pods.
    let size = live.map_or(0, |_| size(snapshot, snapshot.ctx.desired.share).max(floor));
    match size {
        0 => shape::of(&canary).stop(&mut canary),
        _ => shape::of(&canary).start(&mut canary, size),
    }
    canary.unannotate(IDLE);
    propagation::note_ready_pods(snapshot, live, &mut canary);
    snapshot.ctx.stamp(live, &mut canary);
    let purpose = Purpose::RunReplicas { revision: hash.into(), replicas: size };
    out.queue(Write::ensure(snapshot.ctx.kind(), live, canary, purpose));
}

/// Deletes the canary `drainSeconds` after its weight was confirmed to be 0. `fenced` says that no late write can
/// still raise that weight.
pub fn retire(snapshot: &Snapshot, live: &Shared, fenced: bool, out: &mut Outcome) {
    if !snapshot.ctx.has_service() {
        return worker::retire(snapshot, live, out);
    }
    // A timestamp from before the last rollback may be older than the canary's last traffic.
    let since = live.time(IDLE).filter(|_| snapshot.ctx.is_fenced(live));
    let idle = snapshot.routes.share.is_none() && (fenced || since.is_some());
    if idle && since.is_some() && snapshot.has_drained(live, IDLE, out) {
        let is_released = snapshot.router.release_canary(snapshot.ctx, out);
        if out.known(is_released) == Some(true) {
            remove(snapshot, live, out);
        }
        return;
    }
    let mut marked = Object::clone(live);
    marked.annotate(IDLE, idle.then(|| since.unwrap_or(snapshot.ctx.now)));
    snapshot.ctx.stamp(Some(live), &mut marked);
    out.queue(Write::ensure(snapshot.ctx.kind(), Some(live), marked, Purpose::Drain));
    if idle {
        out.waiting(Reason::Draining, format!("traffic is draining from {}", status::title(live)));
    }
}

/// Deletes a canary that has drained. Unless it was promoted, its pods are stopped first. The garbage collector would
/// remove them only later, and until then the user's own selector would reach them once it is restored or re-applied.
fn remove(snapshot: &Snapshot, live: &Shared, out: &mut Outcome) {
    let (ctx, shape) = (snapshot.ctx, shape::of(live));
    let is_promoted = live.annotation(REVISION).is_some_and(|hash| ctx.desired.primary.as_deref() == Some(hash));
    let mut stopped = Object::clone(live);
    shape.stop(&mut stopped);
    // A DaemonSet's status counts a pod that is being deleted, which on a node that is down could be forever.
    let has_no_pods = if shape.has_replicas() { status::is_empty(live) } else { status::is_observed(live) };
    if is_promoted || (live["spec"] == stopped["spec"] && has_no_pods) {
        out.queue(Write::delete(ctx.kind(), live));
        return;
    }
    // Without a revision, a retry can't take this canary's stopping pods for ready ones.
    stopped.unannotate(REVISION);
    out.queue(Write::ensure(ctx.kind(), Some(live), stopped, Purpose::StopPods));
    out.waiting(Reason::Draining, format!("{} is stopping its pods", status::title(live)));
}

/// Checks with dry runs whether the cluster would admit the canary and its pods.
pub fn preflight(snapshot: &Snapshot, out: &mut Outcome) {
    let ctx = snapshot.ctx;
    let Some(revision) = ctx.desired.preflight.as_deref().and_then(|hash| snapshot.revision(hash, out)) else { return };
    let Some(mut canary) = clone::render(snapshot, Role::Canary, None, Some(revision)) else { return };
    let shape = shape::of(&canary);
    shape.start(&mut canary, 1);
    if let Some(why) = shape.exclusive(&canary).filter(|_| ctx.spec.block.allow_concurrent != Some(true)) {
        let message =
            format!("the new revision {why}, so it may not be able to run twice; if it can, set spec.allowConcurrent");
        out.observed.preflight = Some(Err(message));
        return;
    }
    let pod_template = canary.as_workload().pod_template();
    let mut pod = Object(
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": pod_template["metadata"], "spec": pod_template["spec"]}),
    );
    pod.set(&["metadata", "namespace"], ctx.namespace);
    pod.set(&["metadata", "name"], Value::Null);
    shape.own_pod(&canary, &mut pod);

    // While an earlier canary drains, its name is taken and it uses quota that this one will have.
    if snapshot.canary.is_some() {
        return;
    }
    let refusals = [(ctx.kind(), &canary), (Kind::Pod, &pod)].map(|(kind, one)| ctx.reader.dry_run(kind, None, one));
    // A rejected route is caused by the rollout policy and not by the revision, so it only holds the release.
    let are_routes_accepted = snapshot.are_routes_accepted(out);
    if let [Some(workload), Some(pod)] = refusals.map(|refusal| out.known(refusal)) {
        out.observed.preflight = workload.or(pod).map(Err).or(are_routes_accepted.then_some(Ok(())));
    }
}
