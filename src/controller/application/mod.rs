//! Reconciles Applications: one Rollout for each `rollout` block, and the Flux objects that deliver the workloads.

mod delivery;
mod desired;
mod sidecars;
mod status;
mod tenancy;

use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use tokio::time::Instant;

use super::{
    membership,
    supervisor::{AT_ONCE, Next, Reconciler, Task, has_finalizer, parse},
};
use delivery::{Delivery, DeliveryReconciler};
use status::Part;
use tidegate_api::{
    APPLICATION_LABEL, ApplicationSpec, ApplicationStatus, HUB, Note, Reason, RolloutSpec,
    object::{Kind, Object, Shared, json::items, name},
    validate,
};
use tidegate_api::{ListedCluster, StoredStatus};
use tidegate_cluster::Error;
use tidegate_reconcile::context::Purpose;
use tidegate_reconcile::{
    EXTENSIONS,
    context::{ClusterReader, Write},
};
use tidegate_release::Event;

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
        let Ok(mut owned) = task.reader().mentioning(Kind::Rollout, &task.name) else { return Ok(None) };
        owned.retain(|rollout| self.owns(rollout));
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
            let result = self.ensure(object, name, spec).await;
            let fault = result.clone().unwrap_or_else(|error| {
                (!error.is_stale()).then(|| Note::new(Reason::WriteFailed, format!("it can't be written: {error}")))
            });
            failure = failure.or(result.err());
            parts.push(self.part(name, fault));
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
        let (blocker, idle) = (validate::blocker(&findings), validate::not_acted_on(&findings));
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

    /// Compares owners by name, because restoring the hub from a backup changes every UID.
    fn owns(&self, rollout: &Object) -> bool {
        let is_us =
            |owner: &serde_json::Value| owner["kind"] == Kind::Application.name() && owner["name"] == *self.task.name;
        rollout.namespace() == self.task.namespace && items(&rollout["metadata"]["ownerReferences"]).iter().any(is_us)
    }

    fn part(&self, name: &str, fault: Option<Note>) -> Part {
        let live = self
            .task
            .reader()
            .get(Kind::Rollout, &self.task.namespace, name)
            .ok()
            .flatten()
            .filter(|live| self.owns(live));
        let kind_of = |ListedCluster { name, .. }| {
            let name = Some(&*name).filter(|name| *name != HUB)?;
            Some((name.to_owned(), membership::kind_of(&self.task.reader(), &self.task.namespace, name).ok()??))
        };
        Part {
            name: name.into(),
            kinds: live.iter().flat_map(|live| StoredStatus(live).clusters()).filter_map(kind_of).collect(),
            fault,
            workload: live.as_ref().and_then(|live| live["spec"]["workload"]["name"].as_str().map(str::to_owned)),
            generation: live.as_ref().map_or(1, |live| live.generation()),
            status: live.and_then(|live| parse(&live, "status").ok()).unwrap_or_default(),
        }
    }

    /// Makes the Rollout match its block, or says why it can't.
    async fn ensure(&self, application: &Object, name: &str, spec: &RolloutSpec) -> Result<Option<Note>, Error> {
        let task = &self.task;
        let Ok(live) = task.reader().get(Kind::Rollout, &task.namespace, name) else { return Ok(None) };
        let current = live.as_ref().and_then(|live| parse::<RolloutSpec>(live, "spec").ok());
        if let Some(live) = &live {
            if !self.owns(live) {
                let message =
                    "it exists and is not this Application's; give the entry in spec.syncPolicies another name";
                return Ok(Some(Note::new(Reason::NameTaken, message)));
            }
            let target = |RolloutSpec { block, .. }: &RolloutSpec| {
                (block.workload.clone(), block.service_name.clone(), block.traffic_routing_provider)
            };
            // The old workload is handed back before the new one is adopted.
            if live.is_deleting() || current.as_ref().is_some_and(|current| target(current) != target(spec)) {
                return task.write(Write::delete(Kind::Rollout, live)).await.map(|()| None);
            }
        }
        let mut wanted = live.as_deref().cloned().unwrap_or_else(|| Object::new(Kind::Rollout, &task.namespace, name));
        wanted.set(&["metadata", "labels", APPLICATION_LABEL], name::bounded(&task.name, "", name::LABEL));
        task.context.options.shard.copy_labels(application, &mut wanted);
        let owner = json!({
            "apiVersion": Kind::Application.api_version(),
            "kind": Kind::Application.name(),
            "name": task.name,
            "uid": application.uid(),
            "controller": true,
        });
        wanted.set(&["metadata", "ownerReferences"], json!([owner]));
        if current.as_ref() != Some(spec) {
            wanted.set(&["spec"], json!(spec));
        }
        task.write(Write::ensure(Kind::Rollout, live.as_ref(), wanted, Purpose::FollowApplication)).await?;
        let is_unchanged = application["status"]["observedGeneration"] == application.generation();
        if let Some(live) = live
            && is_unchanged
            && current.as_ref() != Some(spec)
        {
            let message = format!("an edit of this Rollout's spec was undone; make it in Application {}", task.name);
            task.context
                .events
                .publish(&live, &Event { warning: true, note: Note::new(Reason::EditReverted, message) });
        }
        Ok(None)
    }
}
