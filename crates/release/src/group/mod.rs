//! [`decide`] turns a RolloutGroup's status and its Rollouts' statuses into its next status.
//!
//! The group and each Rollout save their statuses separately, and may read each other's late. That is safe because of
//! three rules:
//!
//! - A Rollout gives a cluster a canary, and succeeds, only when the group's saved status says so for that release.
//! - A Rollout that others come after marks each revision that it promotes as `kept`. Whatever happens to its release,
//!   that revision runs until the group lets it go.
//! - The group lets it go only once every dependent has saved the end of its release, and is confirmed to be back in
//!   that cluster. A release that has ended never opens again, so an old status can't make this untrue.

mod acceptance;
mod order;
mod releases;
mod rollback;
mod summary;

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;

use crate::decide::{
    Event,
    group_view::{cleared_key, membership},
};
pub use acceptance::rivals;
use tidegate_api::{
    Directive, GROUP_PREFIX, GroupRelease, GroupStatus, Note, Reason, RolloutGroupSpec, RolloutName, RolloutStatus,
    STATUS_FORMAT, State, validate::Placement,
};

/// One Rollout, as the hub has it.
#[derive(Clone, Debug, Default)]
pub struct Member {
    pub uid: String,
    pub status: RolloutStatus,
    pub placement: Placement,
    pub is_suspended: bool,
}

/// Everything outside the group's status that a decision depends on.
#[derive(Clone, Debug)]
pub struct GroupObservation {
    pub namespace: String,
    pub name: String,
    pub generation: i64,
    pub deleting: bool,
    /// The spec as written, or why it can't be read.
    pub spec: Result<RolloutGroupSpec, Note>,
    /// Those that exist of the Rollouts that the written or the accepted spec names.
    pub members: BTreeMap<String, Arc<Member>>,
    /// The Rollouts that belong to another group, with that group's name. See [`rivals`].
    pub rivals: BTreeMap<String, String>,
    /// Since when this controller has been the leader.
    pub leading_since: Timestamp,
}

#[derive(Clone, Debug, Default)]
pub struct GroupPlan {
    pub status: GroupStatus,
    /// To publish once the status is saved.
    pub events: Vec<Event>,
    /// When to decide again even if nothing changes.
    pub wake: Option<Timestamp>,
}

struct Inputs<'a> {
    observation: &'a GroupObservation,
    /// The accepted spec.
    spec: &'a RolloutGroupSpec,
    now: Timestamp,
}

pub fn decide(saved: &GroupStatus, observation: &GroupObservation, now: Timestamp) -> GroupPlan {
    let mut plan = GroupPlan { status: saved.clone(), ..GroupPlan::default() };
    let unaccepted = acceptance::follow(observation, &mut plan.status);
    let spec = plan.status.accepted.clone().unwrap_or_default();
    let inputs = Inputs { observation, spec: &spec, now };

    let removed = acceptance::list_rollouts(&inputs, &mut plan.status);
    rollback::begin(&inputs, &mut plan, &removed);
    rollback::finish(&inputs, &mut plan);
    releases::advance(&inputs, &mut plan);

    let mut directives = match &plan.status.release {
        Some(release) if release.state == State::Open => order::directives(&inputs, &plan.status, release),
        Some(release) if release.state == State::RollingBack => rollback::directives(&inputs, release),
        Some(release) if release.state == State::Succeeded => releases::directives_to_succeed(&inputs, release),
        _ => Directives::new(),
    };
    for rollout in &mut plan.status.rollouts {
        rollout.directive = directives.remove(&rollout.name).unwrap_or_default();
    }
    summary::write(&inputs, unaccepted, &mut plan);
    plan.status.format = STATUS_FORMAT;
    plan
}

/// By the Rollout's name.
type Directives = BTreeMap<String, Directive>;

impl<'a> Inputs<'a> {
    fn status_of(&self, rollout: &str) -> Option<&'a RolloutStatus> {
        self.observation.members.get(rollout).map(|member| &member.status)
    }

    /// The Rollouts that exist and have saved that they are in this group.
    fn members(&self) -> impl Iterator<Item = (&'a String, &'a RolloutStatus)> {
        let each = self.spec.rollouts.iter().filter_map(|entry| Some((&entry.name, self.status_of(&entry.name)?)));
        each.filter(|(name, status)| status.group == Some(membership(&self.observation.name, self.spec, name)))
    }

    /// Whether `promote` has cleared this hold of the group's `release` on any of the Rollouts.
    fn is_cleared(&self, reason: Reason, release: &GroupRelease, wave: &str) -> bool {
        let key = cleared_key(&reason, release.number, wave);
        let mut open = self.members().filter_map(|(_, status)| status.open_release());
        key.is_some_and(|key| open.any(|own| own.cleared.contains(&key)))
    }

    /// A `tidegate` command for this group, to suggest in a message.
    fn command(&self, words: &str) -> String {
        self.command_for(&format!("{GROUP_PREFIX}{}", self.observation.name), words)
    }

    /// Likewise, for one of its Rollouts.
    fn command_for(&self, name: &str, words: &str) -> String {
        RolloutName { namespace: self.observation.namespace.clone(), name: name.into() }.command(words)
    }
}

impl GroupPlan {
    fn event(&mut self, warning: bool, reason: Reason, message: String) {
        self.events.push(Event { warning, note: Note::new(reason, message) });
    }
}
