//! Tracks the size that the user asks for, and sizes the primary.
//!
//! The request is recorded on both the source workload and the primary, because `kubectl rollout undo` can restore old
//! annotations on either. The record with the higher generation wins.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Snapshot, status};
use crate::{
    context::{ASKED_GENERATION, ASKED_SIZE, Action, Outcome},
    workload::revision::Revision,
};
use tidegate_api::{
    Message, Note, Reason,
    object::{Object, Shared},
};

/// The annotation on the primary that stores a [`Request`].
const REQUEST: &str = "tidegate.dev/size-request";

/// The annotation on the primary that records the last requested size that was applied. If someone scales the primary
/// by hand, that size stays until the user requests a size again.
pub const SIZED_FOR: &str = "tidegate.dev/sized-for";

/// The annotation on the primary that records its largest size during a release.
const FLOOR: &str = "tidegate.dev/floor";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Request {
    pub replicas: u32,
    /// The generation and the UID of the source workload at the time of the request.
    generation: i64,
    uid: String,
    /// The revision that was applied with this size, because a smaller size may be meant only for that revision. It is
    /// empty while the revision is unknown.
    came_with: Option<String>,
}

impl Request {
    pub fn new(source: &Object, replicas: u32) -> Request {
        Request { replicas, generation: source.generation(), uid: source.uid().into(), came_with: Some(String::new()) }
    }

    fn is_for(&self, source: &Object, replicas: u32) -> bool {
        self.replicas == replicas && self.uid == source.uid()
    }

    fn on_source(source: &Object) -> Option<Request> {
        let generation = source.annotation(ASKED_GENERATION).and_then(|text| text.parse().ok()).unwrap_or(0);
        // A workload that is restored from a backup keeps its annotations, and counts its generations afresh.
        let generation = source.generation().min(generation);
        Some(Request { generation, ..Request::new(source, source.number(ASKED_SIZE)?) })
    }

    fn on_primary(primary: &Object) -> Option<Request> {
        serde_json::from_str(primary.annotation(REQUEST)?).ok()
    }

    pub fn note_on_source(&self, source: &mut Object) {
        source.annotate(ASKED_SIZE, Some(self.replicas));
        source.annotate(ASKED_GENERATION, (self.generation > 0).then_some(self.generation));
    }
}

/// What the user last asked for. `None` if their workload can't be read, or if every record of it is lost.
pub fn requested(snapshot: &Snapshot) -> Option<Request> {
    let (source, primary) = (snapshot.source()?, snapshot.primary.as_deref());
    let known = primary.and_then(Request::on_primary);
    let is_newer = |request: &Request| {
        known.as_ref().is_none_or(|known| known.uid != request.uid || known.generation < request.generation)
    };
    let recorded = Request::on_source(source).filter(is_newer);
    let latest = match status::size(source) {
        // A parked workload always has size 0, so that is not a request.
        0 if snapshot.is_committed() => recorded,
        // A GitOps tool applies the same size repeatedly.
        replicas if recorded.is_none() && known.as_ref().is_some_and(|known| known.is_for(source, replicas)) => None,
        replicas => Some(Request::new(source, replicas)),
    };
    let is_first = known.is_none();
    let request = latest.or(known).or_else(|| Some(Request::new(source, primary?.number(SIZED_FOR)?)))?;
    Some(Request { came_with: came_with(snapshot, request.came_with.clone(), is_first), ..request })
}

/// Updates [`Request::came_with`]. `is_first` means that the primary has no record, so the request may be of any age.
fn came_with(snapshot: &Snapshot, before: Option<String>, is_first: bool) -> Option<String> {
    let (desired, before) = (snapshot.ctx.desired, before?);
    let Some(Revision { hash, .. }) = &snapshot.revision else { return Some(before) };
    let serves = desired.primary.as_ref() == Some(hash);
    let was_there = desired.rejected.as_ref() == Some(hash) || (desired.hold_size && desired.keep.contains(hash));
    if before.is_empty() && (serves || (was_there && !is_first)) {
        None
    } else if serves {
        Some(before)
    } else {
        Some(hash.clone())
    }
}

/// The size for a new primary. One that replaces a deleted primary starts at its autoscaler's desired size.
pub fn initial(snapshot: &Snapshot) -> u32 {
    let scaled =
        snapshot.autoscalers.as_ref().and_then(|all| all.desired_replicas()).filter(|_| snapshot.is_committed());
    scaled.max(requested(snapshot).map(|request| request.replicas)).unwrap_or(1)
}

/// Gives a primary that is being adopted the size of the source workload.
pub fn follow_original(snapshot: &Snapshot, primary: &mut Object) {
    let request = requested(snapshot);
    let current = snapshot.primary.as_ref().map_or(1, |live| status::size(live));
    primary.set(&["spec", "replicas"], request.as_ref().map_or(current, |request| request.replicas));
    primary.annotate(SIZED_FOR, request.as_ref().map(|request| request.replicas));
    primary.annotate(REQUEST, request.map(|request| json!(request)));
}

/// Sizes a primary that serves. With `hold` it doesn't shrink.
pub fn resize(snapshot: &Snapshot, hold: bool, primary: &mut Object, out: &mut Outcome) {
    let mut size = snapshot.primary.as_ref().map_or_else(|| initial(snapshot), |live| status::size(live));
    if let Some(mut request) = requested(snapshot) {
        size = grant(snapshot, &request, size, hold, primary, out);
        request.came_with.take_if(|_| size <= request.replicas);
        if snapshot.revision.is_some() || primary.annotation(REQUEST).is_some() {
            primary.annotate(REQUEST, Some(json!(request)));
        }
    }
    if let Some(autoscalers) = &snapshot.autoscalers {
        let weight =
            if hold && !snapshot.splits_by_pod_count() { snapshot.routes.share.weight } else { Default::default() };
        size = autoscalers.size_for_whole_demand(snapshot.ctx, weight, size, primary, out);
    }
    if hold {
        // A promotion with no pod would prove nothing, and KEDA may be slow to start one.
        let least = snapshot.autoscalers.as_ref().is_some_and(|autoscalers| autoscalers.wake_on_demand());
        size = size.max(primary.number(FLOOR).unwrap_or(0)).max(least.into());
    }
    primary.annotate(FLOOR, hold.then_some(size));
    primary.set(&["spec", "replicas"], size);
    if size == 0 && snapshot.autoscalers.as_ref().is_some_and(|all| !all.wake_on_demand()) {
        let message = Message::new(
            format!("{} is scaled to 0, and stays so through a release", status::title(primary)),
            "scale it up, or unpause its autoscaler",
        );
        out.observed.warnings.push(Note::new(Reason::PrimaryStopped, message));
        out.observed.stopped = true;
    }
}

/// Whether `out` has a write that gives the primary more pods.
pub fn is_growing(snapshot: &Snapshot, out: &Outcome) -> bool {
    out.writes.iter().any(|write| match (&write.action, &snapshot.primary) {
        (Action::Update { before, after }, Some(primary)) => {
            Shared::ptr_eq(before, primary) && status::size(after) > status::size(before)
        }
        _ => false,
    })
}

/// The size that follows from `request` for a primary that now has `size`.
fn grant(
    snapshot: &Snapshot,
    request: &Request,
    size: u32,
    hold: bool,
    primary: &mut Object,
    out: &mut Outcome,
) -> u32 {
    let (asked, Some(autoscalers)) = (request.replicas, &snapshot.autoscalers) else { return size };
    if !autoscalers.is_empty() {
        // A manifest without `replicas` defaults to 1. That must not take effect when the autoscaler is deleted.
        if asked == 1 {
            primary.annotate(SIZED_FOR, Some(asked));
        }
        // As without tidegate, a larger size lasts until the autoscaler scales down again.
        let is_new = Request::on_primary(primary).is_some_and(|known| known.replicas != asked);
        return if is_new && size > 0 { size.max(asked) } else { size };
    }
    // Someone who stops a workload and applies its fix doesn't want the old version started again.
    let brings_change = snapshot.source_hash() != snapshot.ctx.desired.baseline.as_ref();
    let is_reapplied = snapshot.source().is_some_and(|live| status::size(live) > 0) && !(size == 0 && brings_change);
    if !is_reapplied && primary.number(SIZED_FOR) == Some(asked) {
        return size;
    }
    let awaits_change = request.came_with.is_some() && request.came_with != snapshot.ctx.desired.primary;
    let until = if asked < size && hold {
        "the release has ended".to_owned()
    } else if asked < size && awaits_change {
        format!("it runs the change that came with that size; scale {} to shrink it now", primary.name())
    } else {
        primary.annotate(SIZED_FOR, Some(asked));
        return asked;
    };
    let message = format!("{} keeps {size} replicas, and not {asked}, until {until}", status::title(primary));
    out.observed.warnings.push(Note::new(Reason::ScaleDownWaits, message));
    size
}
