//! Waits for the proxies to learn of new pods. A pod is ready before its EndpointSlice says so, and proxies are updated
//! later still. So traffic is shifted to new pods only `drainSeconds` after they were seen to be ready.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{SERVING, Snapshot, canary, status};
use crate::{context::Outcome, workload::service::is_narrowed};
use tidegate_api::object::{Object, Shared};

/// The annotation on the canary that stores [`ReadyPods`].
const READY: &str = "tidegate.dev/ready-pods";

/// The annotation on the primary that records, during a promotion, since when all its pods have run the new revision.
const ROLLED: &str = "tidegate.dev/rolled-since";

/// Records that the canary has had at least `pods` ready pods since `since`.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct ReadyPods {
    pods: u32,
    since: Timestamp,
    /// The epoch of the step that they were enough for.
    epoch: u32,
}

impl ReadyPods {
    fn of(canary: &Object) -> Option<ReadyPods> {
        serde_json::from_str(canary.annotation(READY)?).ok()
    }

    /// Whether these pods are enough. A step waits only once, or a primary that keeps growing would block it forever.
    fn suffice(self, snapshot: &Snapshot) -> bool {
        self.epoch == snapshot.ctx.desired.epoch || self.pods >= canary::needed(snapshot, snapshot.ctx.desired.share)
    }
}

/// Without a router, a pod gets traffic by being in the Service's endpoints, so there is nothing to wait for.
fn has_proxies(snapshot: &Snapshot) -> bool {
    snapshot.ctx.has_service() && !snapshot.splits_by_pod_count()
}

/// Whether the user's Service may stop selecting the source workload's pods, and select only the primary's.
pub fn may_leave_original(snapshot: &Snapshot, service: &Object, out: &mut Outcome) -> bool {
    let is_original_serving = status::has_ready_pods(snapshot.source());
    let since = snapshot.primary.as_ref().and_then(|primary| primary.time(SERVING));
    if !has_proxies(snapshot) || !is_original_serving || is_narrowed(service) || snapshot.canary.is_some() {
        return true;
    }
    let is_known = since.is_none_or(|since| snapshot.ctx.has_reached_proxies(since, out));
    if !is_known {
        out.waiting_for_proxies("the primary's pods");
    }
    is_known
}

/// Updates the record of ready pods in `wanted`, the canary that will be written.
pub fn note_ready_pods(snapshot: &Snapshot, live: Option<&Shared>, wanted: &mut Object) {
    let Some(live) = live.filter(|_| has_proxies(snapshot)) else { return };
    let (desired, has) = (snapshot.ctx.desired, status::available(live));
    let known = ReadyPods::of(live).filter(|_| has > 0).map(|known| ReadyPods { pods: known.pods.min(has), ..known });
    let is_due = desired.share.exceeds(snapshot.routes.share) && has >= canary::needed(snapshot, desired.share);
    let record = match known {
        Some(known) if known.suffice(snapshot) => Some(known),
        _ if is_due => Some(ReadyPods { pods: has, since: snapshot.ctx.now, epoch: desired.epoch }),
        _ => known,
    };
    wanted.annotate(READY, record.map(|record| json!(record)));
}

/// Whether the proxies know of enough canary pods for the desired share.
pub fn is_canary_known(snapshot: &Snapshot, live: &Object, out: &mut Outcome) -> bool {
    let record = ReadyPods::of(live).filter(|record| record.suffice(snapshot));
    let is_known =
        !has_proxies(snapshot) || record.is_some_and(|record| snapshot.ctx.has_reached_proxies(record.since, out));
    if !is_known {
        out.waiting_for_proxies(&format!("the pods of {}", status::title(live)));
    }
    is_known
}

/// Whether the canary's traffic may return to a primary that has been promoted. A rollback never waits for this: it
/// returns to pods that have served all along.
pub fn is_primary_known(snapshot: &Snapshot, is_rolled: bool, wanted: &mut Object, out: &mut Outcome) -> bool {
    let desired = snapshot.ctx.desired;
    if !has_proxies(snapshot) || desired.canary != desired.primary || snapshot.routes.share.is_none() {
        wanted.unannotate(ROLLED);
        return true;
    }
    let since = wanted.time(ROLLED).or(is_rolled.then_some(snapshot.ctx.now));
    wanted.annotate(ROLLED, since);
    let is_known = since.is_some_and(|since| snapshot.ctx.has_reached_proxies(since, out));
    if is_rolled && !is_known {
        out.waiting_for_proxies(&format!("the new pods of {}", status::title(wanted)));
    }
    is_known
}
