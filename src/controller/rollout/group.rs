//! Finds the RolloutGroup that a Rollout is in, and reads what that asks of it.

use std::sync::Arc;

use serde_json::json;

use super::read_status;
use crate::controller::supervisor::Task;
use tidegate_api::{
    GroupStatus, Note, Reason, RolloutSpec, RolloutStatus,
    object::{Kind, Object, Shared},
};
use tidegate_reconcile::context::{CacheMiss, CacheResult, ClusterReader};
use tidegate_release::{Group, GroupView};

#[derive(Default)]
pub struct GroupReader {
    /// What was last read, and the version of the group that it came from.
    last: Option<(Box<GroupView>, u64)>,
}

impl GroupReader {
    /// Whether the group has changed since it was last read. It may be asking for a rollback.
    pub fn has_changed(&self, task: &Task) -> bool {
        self.last.as_ref().is_some_and(|(view, version)| {
            let live = task.reader().version(Kind::RolloutGroup, &task.namespace, &view.membership.name);
            live.is_ok_and(|live| live != Some(*version))
        })
    }

    /// `None` until the hub has listed its groups. What was last read stays in force while they can't be read.
    pub fn read(&mut self, task: &Task, rollout: &Object, status: &RolloutStatus) -> Option<Group> {
        if let Some((view, _)) = self.last.as_ref().filter(|_| !self.has_changed(task)) {
            return Some(Group::In(view.clone()));
        }
        match self.search(task, rollout, status) {
            Ok(group) => Some(group),
            // With the role of an earlier version, a controller can read no group, and runs none either.
            Err(CacheMiss::Failed(_)) if status.group.is_none() => Some(Group::None),
            Err(CacheMiss::Failed(error)) => Some(Group::Unknown(Note::new(
                Reason::ReadFailed,
                error.to_message().after("its group can't be read: "),
            ))),
            Err(CacheMiss::Loading) => None,
        }
    }

    fn search(&mut self, task: &Task, rollout: &Object, status: &RolloutStatus) -> CacheResult<Group> {
        let reader = task.reader();
        self.last = None;
        let is_own = |group: &Shared| status.group.as_ref().is_some_and(|own| own.name == group.name());
        let mut groups = reader.mentioning(Kind::RolloutGroup, &json!(task.name).to_string())?;
        groups.retain(|group| group.namespace() == task.namespace);
        groups.sort_by_key(|group| !is_own(group));
        for group in groups {
            // Reading it by name also asks to hear of changes to its status. One may have come in between.
            let version = group.version().parse().unwrap_or(0);
            if reader.version(Kind::RolloutGroup, &task.namespace, group.name())? != Some(version) {
                task.signal.raise();
            }
            match read_status::<GroupStatus>(&group) {
                Ok(saved) => {
                    if let Group::In(view) = Group::of(group.name(), &saved, &task.name, rollout.uid()) {
                        self.last = Some((view.clone(), version));
                        return Ok(Group::In(view));
                    }
                }
                Err(fault) if is_own(&group) => return Ok(Group::Unknown(fault)),
                Err(_) => {}
            }
        }
        Ok(Group::None)
    }

    /// `spec`, with the group's waves if it has any.
    pub fn with_waves(&self, mut spec: Arc<RolloutSpec>) -> Arc<RolloutSpec> {
        if let Some((view, _)) = self.last.as_ref().filter(|(view, _)| !view.waves.is_empty()) {
            Arc::make_mut(&mut spec).block.rollout_policy.waves.clone_from(&view.waves);
        }
        spec
    }
}
