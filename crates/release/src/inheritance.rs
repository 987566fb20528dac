//! Which templates a Rollout goes by: the live ones while it is idle, and the copies in its status during a release.
//!
//! The copies are saved in the same write as the decision that used them, so a release has them from its start.

use std::sync::Arc;

use serde_json::json;

use tidegate_api::{ClusterStatus, Inheritance, Note, Opaque, RolloutSpec, RolloutStatus, TemplateCopy, expansion};

/// A spec with its templates filled in.
pub struct Expanded {
    pub spec: Arc<RolloutSpec>,
    /// Why the templates can't be used. `spec` then has the last policy that worked, for routes and rollbacks.
    pub fault: Option<Note>,
    pub inherited: Option<Inheritance>,
}

/// The copies that are used in place of the live templates.
pub fn kept_copies(status: &RolloutStatus) -> &[TemplateCopy] {
    match &status.inherited {
        Some(inherited) if status.has_release_under_way() => &inherited.copies,
        _ => &[],
    }
}

impl Expanded {
    /// Falls back on the last policy that worked. All of that policy is used where it is known, as the edit that broke
    /// a reference may also have removed fields that the template was meant to supply.
    pub fn after_fault(
        fault: Note,
        written: &RolloutSpec,
        last: Option<&Expanded>,
        status: &RolloutStatus,
    ) -> Expanded {
        let policy = match last {
            Some(last) if last.fault.is_none() => json!(last.spec.policy()).as_object().cloned().map(Opaque),
            Some(last) => last.inherited.as_ref().map(|inherited| inherited.policy.clone()),
            None => status.inherited.as_ref().map(|inherited| inherited.policy.clone()),
        };
        let inherited = policy.map(|policy| Inheritance { policy, copies: kept_copies(status).to_vec() });
        let spec =
            expansion::apply(written, &inherited.clone().unwrap_or_default()).unwrap_or_else(|_| written.clone());
        Expanded { spec: Arc::new(spec), fault: Some(fault), inherited }
    }

    /// If no policy ever worked, a reconcile would write routes that lack the template's hosts and gateways. The members
    /// are then left as they are, unless there is a release to roll back or a workload to hand back.
    pub fn may_act(&self, status: &RolloutStatus) -> bool {
        let has_policy = self.fault.is_none() || self.inherited.is_some();
        has_policy || status.has_release_under_way() || status.clusters.iter().any(ClusterStatus::is_leaving)
    }

    /// Adds what was inherited to the status that is about to be saved.
    pub fn record(&self, before: &RolloutStatus, after: &mut RolloutStatus) {
        after.inherited.clone_from(&self.inherited);
        // A release that supersedes another takes the templates as they are now. Its first wave needs a dry run in the
        // members, so it can't start before the next reconcile has read them.
        if before.has_release_under_way()
            && after.release_number() != before.release_number()
            && let Some(inherited) = &mut after.inherited
        {
            inherited.copies.clear();
        }
    }
}
