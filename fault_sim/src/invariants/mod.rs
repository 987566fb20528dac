//! The invariants that must hold after every event. They are checked against the model's own state, not against what
//! the controller believes.

mod decisions;
mod gates;
mod idle;
mod writes;

use super::{
    member::{Member, unmirrored},
    user::Manifests,
};
pub use gates::Requirements;
use gates::StepHistory;
use tidegate_api::{
    object::{
        Kind,
        json::{digest, text},
    },
    state::DesiredState,
};

pub const READY_CAPACITY: &str = "traffic goes only to ready capacity";
pub const ABORT_FIRST: &str = "aborts and alerts come first";
pub const REAL_EVIDENCE: &str = "only a check that really passed advances a step";
const NO_GATE_SKIPPED: &str = "no duration, bake, approval or wave is skipped";
pub const SAVED_STATE: &str = "only saved desired state is acted on, and no delayed write undoes a rollback";
const UNKNOWN_IS_NOT_CHANGED: &str = "an error is never taken for a change or an absence";
const TRUE_STATUS: &str = "the status is true";
const ASKED_SIZE: &str = "the primary never has fewer pods than the user asked for";
const RESTORE_MOVES_NOTHING: &str = "a restore of the hub moves nothing";
pub const USERS_FIELDS: &str = "the user's objects are given back whole, and idle means no writes";
pub const NO_FIGHT: &str = "the hub and an agent never undo each other's writes";
pub const FAIL_SAFE: &str = "an agent withdraws a canary that nothing judges";
pub const GROUP_ORDER: &str = "no service serves beside an older version of one that it comes after";
pub const ALL_OR_NONE: &str = "a group's release succeeds for all its Rollouts or for none";
pub const FORWARD_ONLY: &str = "no primary goes back past a forward-only change";
pub const CONVERGES: &str = "the fleet converges";

/// For how many milliseconds a write may still use a replica count that the user has since changed.
const LATEST_WRITE: i64 = 16_000;

/// The sizes that the user has asked for.
#[derive(Default)]
pub struct Sizes {
    last: u32,
    /// Earlier ones, and when each was replaced.
    earlier: Vec<(u32, i64)>,
}

impl Sizes {
    pub fn ask(&mut self, size: u32, now: i64) {
        self.earlier.retain(|(_, replaced)| *replaced > now - LATEST_WRITE);
        self.earlier.push((std::mem::replace(&mut self.last, size), now));
    }

    /// Someone has scaled the primary directly. That size is allowed until the user next asks for one.
    pub fn allow(&mut self, size: u32) {
        self.last = self.last.min(size);
    }

    fn least(&self, now: i64) -> u32 {
        let recent = self.earlier.iter().filter(|(_, replaced)| *replaced > now - LATEST_WRITE);
        recent.map(|(size, _)| *size).fold(self.last, u32::min)
    }
}

/// What the invariant checks remember about one cluster. The controller never sees it.
#[derive(Default)]
pub struct ClusterHistory {
    /// Every desired state that was saved for the cluster.
    pub desired_states: Vec<DesiredState>,
    /// The index of the last of them that the member has fully reached.
    arrived: Option<usize>,
    /// While a restored hub is behind the member, the desired states that the member may be following.
    before_restore: Option<Vec<DesiredState>>,
    /// The epoch that the status has confirmed. Earlier desired states must have no further effect.
    confirmed_epoch: u32,
    /// It was dropped while unreachable, or before a restored hub had listed it, so any objects may be left in it.
    pub may_have_leftovers: bool,
    pub step_history: StepHistory,
    /// The images that the user has ever asked for.
    asked: Vec<String>,
    pub sizes: Sizes,
    /// Its workload may differ from the manifest.
    pub was_edited_by_hand: bool,
    /// Someone has started pods there without tidegate, so its observed state can be wrong about what serves.
    pub has_unchecked_pods: bool,
    /// Someone has deleted its workload, so an outage is not tidegate's fault.
    pub was_deleted: bool,
    /// It or the hub has been restored.
    pub has_seen_restore: bool,
}

impl ClusterHistory {
    pub fn new(manifests: &Manifests) -> ClusterHistory {
        let sizes = Sizes { last: manifests.replicas, earlier: Vec::new() };
        ClusterHistory { asked: vec![manifests.image.clone()], sizes, ..ClusterHistory::default() }
    }

    pub fn ask_for(&mut self, image: &str) {
        if self.asked.iter().all(|known| known != image) {
            self.asked.push(image.into());
        }
    }

    pub fn note_arrival(&mut self, desired: &DesiredState) {
        self.arrived = self.desired_states.iter().rposition(|own| own == desired);
    }

    /// Whether the last desired state that the member has fully reached had a canary under judgement.
    pub fn has_arrived_in_step(&self) -> bool {
        self.arrived
            .map(|at| &self.desired_states[at])
            .is_some_and(|one| one.canary.is_some() && one.canary != one.primary)
    }

    /// Records that the hub is restored to when it had saved `known` desired states.
    pub fn note_hub_restore(&mut self, known: usize) {
        let record =
            |one: &'_ DesiredState| (one.primary.clone(), one.share, one.baseline.clone(), one.rejected.clone());
        let restored = known.checked_sub(1).map(|last| record(&self.desired_states[last]));
        // A member that was handed back or restored since then has no newer record for the hub to read.
        let has_record =
            self.desired_states[known.saturating_sub(1)..].iter().all(|one| one.primary.is_some() && !one.leave)
                && !self.has_unchecked_pods
                && !self.has_seen_restore;
        let arrived =
            self.arrived.filter(|&at| has_record && at >= known && Some(record(&self.desired_states[at])) != restored);
        self.before_restore = arrived.map(|at| self.desired_states[at..].to_vec());
        self.has_seen_restore = true;
    }

    /// The new hub's epochs start again, unless the member has higher ones.
    pub fn note_new_hub(&mut self) {
        self.confirmed_epoch = 0;
        self.may_have_leftovers = true;
    }

    pub fn note_member_restore(&mut self, smallest_size: u32) {
        self.before_restore = None;
        self.has_seen_restore = true;
        self.has_unchecked_pods = true;
        self.sizes.allow(smallest_size);
    }
}

/// The image of a stored revision, and the digest of its setting if it has one.
fn content<'a>(member: &'a Member, hash: &str) -> Option<(&'a str, Option<&'a str>)> {
    let mut stored = member.objects.of_kind(Kind::ControllerRevision);
    let revision = &stored.find(|one| one["data"]["hash"] == hash)?["data"];
    let image = unmirrored(text(&revision["template"]["spec"]["containers"][0]["image"]));
    Some((image, revision["configs"]["ConfigMap/settings"]["keys"]["A"].as_str()))
}

/// Whether every pod that requests reach is of this revision.
fn serves_only(member: &Member, hash: Option<&String>) -> bool {
    let expected = hash.and_then(|hash| content(member, hash));
    member.serving().all(|pod| {
        let own = pod.setting.as_deref().map(|setting| digest(&setting.into()));
        expected.is_some_and(|(image, setting)| image == pod.image && (setting.is_none() || setting == own.as_deref()))
    })
}
