//! Reconciles Fleets: reports whether their clusters are reachable, and installs their plugins.

use jiff::Timestamp;

use super::{
    clusters, fleet_log, flux, karmada,
    membership::{self, Member, Membership},
    plugins, settings,
    supervisor::{AT_ONCE, Next, Reconciler, Task, parse},
};
use tidegate_api::{
    ClusterPrometheus, FleetPrometheus, FleetStatus, Note, Reason, conditions,
    object::{Kind, Shared},
    some_of, validate,
};
use tidegate_cluster::Error;
use tidegate_reconcile::{EXTENSIONS, context::CacheMiss, delivery};
use tidegate_release::Event;

pub struct FleetReconciler(Task);

impl Reconciler for FleetReconciler {
    const KIND: Kind = Kind::Fleet;

    fn new(task: Task) -> Self {
        FleetReconciler(task)
    }

    async fn reconcile(&mut self, object: &Shared) -> Result<Next, Error> {
        let task = &self.0;
        let membership = match membership::read(task, &task.name) {
            Ok(membership) => membership,
            Err(CacheMiss::Failed(error)) => {
                Err(Note::new(Reason::ReadFailed, format!("spec.clusters can't be read: {error}")))
            }
            Err(CacheMiss::Loading) => return Ok(None),
        };
        let mut more = Vec::new();
        let mut outcome = Ok(None);
        let before: FleetStatus = parse(object, "status").unwrap_or_default();
        let mut plugin_endpoints = before.plugin_endpoints.clone();
        match plugins::plan(task, object, membership.as_ref().ok()) {
            Ok(mut plan) => {
                let is_known = membership.is_ok() || object.is_deleting();
                let is_needed = plan.has_objects() || karmada::is_needed(task, object) != Ok(false);
                if is_known && task.set_finalizer(object, is_needed).await? {
                    return Ok(AT_ONCE);
                }
                let written = plan.write_rollouts(task, object).await;
                outcome = written.clone().and(flux::apply_plan(task, object, &mut plan.flux).await);
                let fault = written.unwrap_or_else(|error| {
                    Some(Note::new(Reason::WriteFailed, format!("a plugin's Rollout can't be written: {error}")))
                        .filter(|_| !error.is_stale())
                });
                more.extend(plan.readiness(fault).map(|(is_ready, note)| ("PluginsReady", is_ready, note)));
                more.extend(plan.flux.leftovers.map(|note| ("Leftovers", true, note)));
                if is_known {
                    plugin_endpoints = plan.endpoints;
                }
            }
            Err(CacheMiss::Failed(error)) => {
                more.push(("PluginsReady", false, Note::new(Reason::ReadFailed, error.message)))
            }
            Err(CacheMiss::Loading) => return Ok(None),
        }
        if let Ok(Membership { spec, .. }) = &membership {
            let flagger = spec.plugin.as_ref().and_then(|plugins| plugins.flagger.as_ref());
            more.extend(flagger.map(|settings| ("BuiltIn", true, delivery::plugins::flagger(settings))));
            let idle = validate::not_acted_on(&validate::fleet(&task.namespace, spec, &EXTENSIONS));
            more.extend(idle.map(|note| ("NotActedOn", true, note)));
        }

        let (up, down, fault) =
            membership.map_or_else(|fault| (0, 0, Some(fault)), |membership| self.health(&membership));
        let ready =
            ("Ready", fault.is_none(), fault.clone().unwrap_or(Note::new(Reason::Ready, "every cluster answers")));
        let now = Timestamp::now();
        let commands = fleet_log::follow(object, &before, now);
        let held = commands.conditions.iter().map(|note| (note.reason.as_str(), true, note.clone()));
        let wanted = [ready].into_iter().chain(held).chain(more);
        let status = FleetStatus {
            phase: Some(if fault.is_none() { "Ready" } else { "Running" }.into()),
            reason: fault.map(|fault| fault.message),
            ready_clusters: up.try_into().ok(),
            un_ready_clusters: down.try_into().ok(),
            conditions: conditions(&before.conditions, wanted, object.generation(), now),
            log: commands.log,
            plugin_endpoints,
            lease: Some(task.context.lease.clone()),
            ..before
        };
        task.save(object, status).await?;
        for note in commands.events {
            task.context.events.publish(object, &Event { warning: false, note });
        }
        let cordon_ends = commands.wake.map(|time| time.duration_since(now).unsigned_abs());
        Ok(outcome?.into_iter().chain(cordon_ends).min())
    }
}

impl FleetReconciler {
    /// Returns the numbers of ready and unready clusters, and the most serious problem.
    fn health(&self, membership: &Membership) -> (usize, usize, Option<Note>) {
        let task = &self.0;
        let missing = Vec::from_iter(membership.unknown.values().filter(|why| why.reason != Reason::NotActedOn));
        let mut unready = Vec::new();
        for Member { kind, object, clash } in &membership.members {
            // We don't write the status of a Cluster, so the Fleet's status gives the reason.
            let why = if *kind == Kind::AttachedCluster {
                (object["status"]["ready"] != true).then(String::new)
            } else {
                let connection = match kind {
                    Kind::KarmadaCluster => karmada::reach(task, object.name(), &task.signal).unwrap_or_default().0,
                    _ => task.context.members.get(*kind, &task.namespace, object.name(), &task.signal),
                };
                clusters::fault(&connection, task)
                    .map_or(Some(String::new()), |fault| Some(format!(" ({})", fault?.message)))
            };
            unready.extend(why.or(clash.as_ref().map(|_| String::new())).map(|why| format!("{}{why}", object.name())));
        }
        let fault = missing.first().map(|first| match missing.len() - 1 {
            0 => Note::clone(first),
            more => Note::new(first.reason.clone(), format!("{} (and {more} more)", first.message)),
        });
        let objects = membership.members.iter().map(|member| &member.object);
        let fault = fault
            .or_else(|| membership.members.iter().find_map(|member| member.clash.clone()))
            .or_else(|| settings::prometheus::<FleetPrometheus>(&membership.fleet).err())
            .or_else(|| settings::shared_mesh(&membership.fleet).err())
            .or_else(|| settings::allowance(&membership.fleet).err())
            .or_else(|| settings::receivers(&membership.fleet).err())
            .or_else(|| objects.filter_map(|one| settings::prometheus::<ClusterPrometheus>(one).err()).next())
            .or((!unready.is_empty())
                .then(|| Note::new(Reason::Unreachable, format!("not ready: {}", some_of(&unready)))));
        (membership.members.len() - unready.len(), missing.len() + unready.len(), fault)
    }
}
