//! Reconciles Applications: one Rollout for each `rollout` block, and the Flux objects that deliver the workloads.

mod delivery;
mod desired;
mod sidecars;
mod status;
mod tenancy;

use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;
use tokio::time::Instant;

use super::{
    membership, owned,
    supervisor::{AT_ONCE, Next, Reconciler, Task, has_finalizer, parse},
};
use delivery::{Delivery, DeliveryReconciler};
use status::Part;
use tidegate_api::{
    ApplicationSpec, ApplicationStatus, HUB, Note, Reason, RolloutSpec, WorkloadReference,
    object::{Kind, Object, Shared},
    validate,
};
use tidegate_api::{ListedCluster, StoredStatus};
use tidegate_cluster::Error;
use tidegate_reconcile::context::Purpose;
use tidegate_reconcile::{
    EXTENSIONS,
    context::{ClusterReader, Write},
};

/// How often the status is saved while it only follows a release's progress, which may change with every check.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);

pub struct ApplicationReconciler {
    task: Task,
    delivery: DeliveryReconciler,
    /// When the status was last changed.
    saved_at: Option<Instant>,
}

impl Reconciler for ApplicationReconciler {
    const KIND: Kind = Kind::Application;

    fn new(task: Task) -> Self {
        ApplicationReconciler { task, delivery: DeliveryReconciler::default(), saved_at: None }
    }

    async fn reconcile(&mut self, object: &Shared) -> Result<Next, Error> {
        let task = &self.task;
        let Ok(owned) = owned::list(task, Kind::Rollout) else { return Ok(None) };
        // `kubectl delete --cascade=orphan` asks for the Rollouts and the Flux objects to stay.
        if object.is_deleting() && has_finalizer(object, "orphan") {
            return task.set_finalizer(object, false).await.map(|_| None);
        }
        for live in &owned {
            let mut wanted = Object::clone(live);
            task.context.options.shard.copy_labels(object, &mut wanted);
            task.write(Write::ensure(Kind::Rollout, Some(live), wanted, Purpose::KeepInShard)).await?;
        }
        let before: ApplicationStatus = parse(object, "status").unwrap_or_default();
        let spec = match parse::<ApplicationSpec>(object, "spec") {
            Err(fault) if !object.is_deleting() => {
                let status =
                    status::of(object, &before, &[], &Delivery::unknown(None), Some(fault), None, Timestamp::now());
                return task.save(object, status).await.map(|()| None);
            }
            parsed => parsed.ok().filter(|_| !object.is_deleting()),
        };
        let findings =
            spec.as_ref().map(|spec| validate::application(&task.name, spec, &EXTENSIONS)).unwrap_or_default();
        let mut wanted: Vec<(String, RolloutSpec)> = Vec::new();
        let mut misnamed = false;
        for (_, name, rollout) in spec.iter().flat_map(|spec| spec.rollouts(&task.name)) {
            if validate::is_object_name(&name) && wanted.iter().all(|(taken, _)| *taken != name) {
                wanted.push((name, rollout));
            } else {
                misnamed = true;
            }
        }
        let has_source = spec.as_ref().is_some_and(|spec| spec.source.is_some());
        if (has_source || !wanted.is_empty()) && task.set_finalizer(object, true).await? {
            return Ok(AT_ONCE);
        }

        let mut parts = Vec::new();
        let mut failure = None;
        // A typo in a name must not hand back the workload that the name was meant for.
        let unwanted = owned.iter().filter(|live| wanted.iter().all(|(name, _)| name != live.name()));
        for live in unwanted {
            if !misnamed {
                failure = failure.or(task.write(Write::delete(Kind::Rollout, live)).await.err());
            }
            parts.push(self.part(live.name(), None));
        }
        for (name, spec) in &wanted {
            let result = owned::ensure_rollout(task, object, name, spec).await;
            let fault = result.clone().unwrap_or_else(|error| {
                (!error.is_stale()).then(|| Note::new(Reason::WriteFailed, format!("it can't be written: {error}")))
            });
            failure = failure.or(result.err());
            parts.push(self.part(name, fault));
        }
        let mut group_fault = None;
        if !misnamed {
            let groups = Vec::from_iter(spec.iter().flat_map(|spec| spec.groups(&task.name)));
            let result = owned::ensure_groups(task, object, &groups).await;
            group_fault = result.clone().unwrap_or_else(|error| {
                let message = format!("its RolloutGroup can't be written: {error}");
                (!error.is_stale()).then(|| Note::new(Reason::WriteFailed, message))
            });
            failure = failure.or(result.err());
        }

        let delivered = self.delivery.deliver(task, object, spec.as_ref(), &before, &owned).await;
        let Some((delivery, next)) = delivered else { return failure.map_or(Ok(None), Err) };
        if object.is_deleting() && owned.is_empty() && delivery.items.is_empty() && !delivery.unknown {
            return task.set_finalizer(object, false).await.map(|_| None);
        }
        // After a write, leave the status to the next reconcile, which runs at once with newer data. After a conflict, the
        // status must not say that the spec was observed, because the Rollout still has the old one.
        if matches!(next, Ok(AT_ONCE)) || failure.as_ref().is_some_and(|error| error.code() == Some(409)) {
            return failure.map_or(next, Err);
        }
        let (blocker, idle) = (validate::blocker(&findings).or(group_fault), validate::not_acted_on(&findings));
        let status = status::of(object, &before, &parts, &delivery, blocker, idle, Timestamp::now());
        let due_in = self.save(object, &before, status).await?;
        failure.map_or(next, Err).map(|next| next.into_iter().chain(due_in).min())
    }
}

impl ApplicationReconciler {
    /// Saves `status`, or returns how long that is put off.
    async fn save(
        &mut self,
        object: &Object,
        before: &ApplicationStatus,
        status: ApplicationStatus,
    ) -> Result<Next, Error> {
        if status != *before {
            let due_in = self.saved_at.and_then(|time| PROGRESS_INTERVAL.checked_sub(time.elapsed()));
            if due_in.is_some() && status::differ_only_in_progress(before, &status) {
                return Ok(due_in);
            }
            self.saved_at = Some(Instant::now());
        }
        self.task.save(object, status).await.map(|()| None)
    }

    fn part(&self, name: &str, fault: Option<Note>) -> Part {
        let live = self
            .task
            .reader()
            .get(Kind::Rollout, &self.task.namespace, name)
            .ok()
            .flatten()
            .filter(|live| owned::owns(&self.task, live));
        let kind_of = |ListedCluster { name, .. }| {
            let name = Some(&*name).filter(|name| *name != HUB)?;
            Some((name.to_owned(), membership::kind_of(&self.task.reader(), &self.task.namespace, name).ok()??))
        };
        let workload = live.as_ref().and_then(|live| WorkloadReference::deserialize(&live["spec"]["workload"]).ok());
        Part {
            name: name.into(),
            kinds: live.iter().flat_map(|live| StoredStatus(live).clusters()).filter_map(kind_of).collect(),
            fault,
            workload: workload.filter(|workload| !workload.is_on_hub()).map(|workload| workload.name),
            generation: live.as_ref().map_or(1, |live| live.generation()),
            status: live.and_then(|live| parse(&live, "status").ok()).unwrap_or_default(),
        }
    }
}
