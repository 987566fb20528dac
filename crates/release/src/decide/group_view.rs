//! What a Rollout reads from its group's status.

use tidegate_api::{Directive, GroupMembership, GroupStatus, Note, Reason, RolloutGroupSpec, Wave};

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Group {
    #[default]
    None,
    /// The Rollout was in a group, and the groups can't be read.
    Unknown(Note),
    In(Box<GroupView>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct GroupView {
    pub membership: GroupMembership,
    /// The group's own waves, if it has any.
    pub waves: Vec<Wave>,
    pub directive: Directive,
    /// The number of the group's latest release. The other fields are from that release too.
    pub release: u32,
    pub approved: Vec<String>,
    pub cause: Option<Note>,
    pub forced: bool,
}

/// What a Rollout's `promote` records for a hold that counts for the whole group, in its release with this number.
pub fn cleared_key(reason: &Reason, release: u32, wave: &str) -> Option<String> {
    match reason {
        Reason::WaitingForRollouts | Reason::WaitingForRollback => Some(format!("{reason}/{release}/")),
        Reason::Approval => Some(format!("{reason}/{release}/{wave}")),
        _ => None,
    }
}

pub fn membership(group: &str, spec: &RolloutGroupSpec, rollout: &str) -> GroupMembership {
    GroupMembership { name: group.into(), has_dependents: spec.has_dependents(rollout) }
}

impl Group {
    /// What the group called `group` means for the Rollout with this name and UID.
    pub fn of(group: &str, status: &GroupStatus, rollout: &str, uid: &str) -> Group {
        let Some((spec, own)) = status.accepted.as_ref().zip(status.rollout(rollout)) else { return Group::None };
        let release = status.release.clone().unwrap_or_default();
        Group::In(Box::new(GroupView {
            membership: membership(group, spec, rollout),
            waves: spec.waves.clone(),
            // A Rollout that was created again numbers its releases from the start.
            directive: if own.uid.as_deref() == Some(uid) { own.directive.clone() } else { Directive::default() },
            release: release.number,
            approved: release.approved,
            cause: release.cause,
            forced: release.forced,
        }))
    }
}
