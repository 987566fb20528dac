//! Reconciles one RolloutGroup: reads its Rollouts, decides, and saves the status that they then read.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;

use super::{
    notifier::Notifier,
    rollout::{SAVE_INTERVAL, read_status, until},
    settings,
    supervisor::{AT_ONCE, Next, Reconciler, Task, parse},
};
use tidegate_api::{
    GROUP_PREFIX, GroupStatus, Receiver, RolloutGroupSpec, RolloutPolicy,
    expansion::policy_in_force,
    object::{Kind, Object, Shared},
    validate::Placement,
};
use tidegate_cluster::Error;
use tidegate_reconcile::context::{CacheResult, ClusterReader};
use tidegate_release::{
    group::{self, GroupObservation, Member},
    notify::{self, Origin},
};

pub struct GroupReconciler {
    task: Task,
    /// Each Rollout as it was last parsed. Usually only one has changed since the last decision.
    rollouts: BTreeMap<String, ParsedRollout>,
    notifier: Notifier,
}

struct ParsedRollout {
    version: u64,
    member: Arc<Member>,
    receivers: Vec<Receiver>,
}

impl ParsedRollout {
    /// A status that can't be read counts as empty. The group then waits for that Rollout.
    fn of(object: &Shared, version: u64) -> ParsedRollout {
        let policy = RolloutPolicy::deserialize(policy_in_force(object)).unwrap_or_default();
        let destination = Deserialize::deserialize(&object["spec"]["destination"]).unwrap_or_default();
        let member = Member {
            uid: object.uid().into(),
            status: read_status(object).unwrap_or_default(),
            placement: Placement::new(object.namespace(), destination, &policy),
            is_suspended: policy.suspend == Some(true),
        };
        ParsedRollout { version, member: member.into(), receivers: policy.notifications }
    }
}

impl Reconciler for GroupReconciler {
    const KIND: Kind = Kind::RolloutGroup;

    fn new(task: Task) -> Self {
        GroupReconciler { notifier: Notifier::new(task.clone()), rollouts: BTreeMap::new(), task }
    }

    async fn reconcile(&mut self, object: &Shared) -> Result<Next, Error> {
        let saved: GroupStatus = match read_status(object) {
            Ok(saved) => saved,
            Err(fault) => return self.task.report_stalled(object, fault).await.map(|()| None),
        };
        let Ok(observation) = self.observe(object, &saved) else { return Ok(None) };
        let now = Timestamp::now();
        let mut plan = group::decide(&saved, &observation, now);
        // The order of a release and of its rollback depends on this status, so a deletion waits for their end.
        if self.task.set_finalizer(object, saved.is_under_way() || plan.status.is_under_way()).await? {
            return Ok(AT_ONCE);
        }

        let origin = self.origin();
        let clusters = observation.members.values().flat_map(|member| &member.status.clusters);
        let clusters = Vec::from_iter(BTreeSet::from_iter(clusters.map(|one| &one.name)).into_iter().cloned());
        let notices = notify::group_notices(&origin, &saved, &plan.status, &clusters, now);
        let receivers = if notices.is_empty() { Vec::new() } else { self.receivers(object, &origin, &plan.status) };
        self.notifier.record(&mut plan.status.notifications, notices, &receivers);

        if plan.status == saved {
            self.notifier.send(object, &origin, &saved.notifications);
            return Ok(plan.wake.map(until));
        }
        self.task.save(object, &plan.status).await?;
        plan.events.iter().for_each(|event| self.task.context.events.publish(object, event));
        self.notifier.send(object, &origin, &plan.status.notifications);
        tokio::time::sleep(SAVE_INTERVAL).await;
        Ok(AT_ONCE)
    }
}

impl GroupReconciler {
    fn observe(&mut self, object: &Object, saved: &GroupStatus) -> CacheResult<GroupObservation> {
        let (task, reader) = (&self.task, self.task.reader());
        let spec = parse::<RolloutGroupSpec>(object, "spec");
        let entries = spec.iter().chain(&saved.accepted).flat_map(|spec| &spec.rollouts);
        let names = BTreeSet::from_iter(entries.map(|entry| entry.name.clone()));
        let (mut before, mut others) = (std::mem::take(&mut self.rollouts), BTreeMap::new());
        for name in names {
            for other in reader.mentioning(Kind::RolloutGroup, &json!(name).to_string())? {
                // Reading it by name also asks to hear of changes to its status.
                if other.namespace() == task.namespace
                    && reader.exists(Kind::RolloutGroup, &task.namespace, other.name())?
                {
                    others.insert(other.name().to_owned(), other);
                }
            }
            let Some(version) = reader.version(Kind::Rollout, &task.namespace, &name)? else { continue };
            let parsed = match before.remove(&name).filter(|known| known.version == version) {
                Some(known) => Some(known),
                None => {
                    reader.get(Kind::Rollout, &task.namespace, &name)?.map(|live| ParsedRollout::of(&live, version))
                }
            };
            self.rollouts.extend(parsed.map(|parsed| (name, parsed)));
        }
        Ok(GroupObservation {
            namespace: task.namespace.clone(),
            name: task.name.clone(),
            generation: object.generation(),
            deleting: object.is_deleting(),
            spec,
            members: self.rollouts.iter().map(|(name, parsed)| (name.clone(), parsed.member.clone())).collect(),
            rivals: group::rivals(object, others.values().map(|other| &**other)),
            leading_since: task.context.leadership.since(),
        })
    }

    fn origin(&self) -> Origin {
        let destination = self.rollouts.values().find_map(|one| one.member.placement.destination.as_ref());
        let fleet = destination.map(|destination| destination.fleet.clone()).filter(|fleet| !fleet.is_empty());
        Origin { namespace: self.task.namespace.clone(), name: format!("{GROUP_PREFIX}{}", self.task.name), fleet }
    }

    /// The group's own receivers, its Rollouts' and their Fleet's. Each Rollout sets its commit's status itself.
    fn receivers(&self, object: &Shared, origin: &Origin, status: &GroupStatus) -> Vec<Receiver> {
        let read = |name: &String| self.task.reader().get(Kind::Fleet, &self.task.namespace, name).ok().flatten();
        let of_fleet = origin.fleet.as_ref().and_then(read).map(|fleet| settings::receivers(&fleet));
        let mut all = of_fleet.unwrap_or(Ok(Vec::new())).unwrap_or_else(|fault| {
            self.notifier.warn(object, &fault.message);
            Vec::new()
        });
        all.extend(status.accepted.iter().flat_map(|spec| spec.notifications.clone()));
        let rollouts = status.rollouts.iter().filter_map(|rollout| self.rollouts.get(&rollout.name));
        all.extend(rollouts.flat_map(|parsed| parsed.receivers.clone()));
        all.retain(|receiver| !receiver.kind.sets_commit_status());
        all
    }
}
