//! Reads a Rollout's inputs from the hub: its Fleet and clusters, conflicting Rollouts, commands and alerts.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::sources::{Allowances, Sources};
use crate::controller::{
    membership::{self, Member, Membership},
    plugins, settings,
    supervisor::{Task, parse},
};
use tidegate_api::{
    Alert, Allowance, ClusterPrometheus, Command, Cordon, HUB, Labels, Note, Reason, RolloutName, RolloutSpec,
    RolloutStatus, StoredStatus, WorkloadKind,
    object::{Kind, Object, json},
    validate,
};
use tidegate_reconcile::{
    EXTENSIONS,
    context::{CacheMiss, CacheResult, ClusterReader},
    delivery::arrival::Arrivals,
    on_hub,
};
use tidegate_release::{
    Observation,
    selection::{self, FleetMember},
};

pub struct HubInputs {
    /// The observation, without the data from the members and from Prometheus.
    pub observation: Observation,
    pub sources: Sources,
    /// By cluster, the warnings that the hub adds to its report.
    pub warnings: BTreeMap<String, Note>,
}

pub fn read(task: &Task, object: &Object, spec: &RolloutSpec, status: &RolloutStatus) -> CacheResult<HubInputs> {
    let (annotations, findings) = (object.annotations(), validate::rollout("spec", &spec.block, &EXTENSIONS));
    let observation = Observation {
        rollout: RolloutName { namespace: task.namespace.clone(), name: task.name.clone() },
        workload_namespace: spec.block.workload.namespace_or(&task.namespace).into(),
        generation: object.generation(),
        deleting: object.is_deleting(),
        blocker: validate::blocker(&findings),
        not_acted_on: validate::not_acted_on(&findings),
        workload_kind: spec.block.workload.workload_kind(),
        commands: Command::stored(&annotations),
        alerts: Alert::stored(&annotations).map(|(_, alert)| alert).collect(),
        leading_since: task.context.leadership.since(),
        ..Observation::default()
    };
    let (default, allowances) = (task.context.options.prometheus.to_string(), Some(Allowances::default()));
    let sources = Sources { default, allowances, ..Sources::default() };
    let mut inputs = HubInputs { observation, sources, warnings: BTreeMap::new() };
    let fault = match spec.fleet() {
        Some(name) => match read_fleet(task, object, name, spec, status, &mut inputs) {
            // An abort must not wait for the Fleet.
            Err(CacheMiss::Failed(error)) => {
                inputs.sources.allowances = None;
                Some(Note::new(Reason::ReadFailed, error.to_message().after(format!("Fleet {name} can't be read: "))))
            }
            read => read?,
        },
        None => read_hub(task, spec, &mut inputs),
    };
    inputs.observation.blocker = inputs.observation.blocker.take().or(fault);
    if status.clusters.iter().any(|cluster| cluster.primary.is_none()) {
        inputs.observation.conflicts = conflicts(task, object, spec, status)?;
    }
    Ok(inputs)
}

/// For each cluster, the time from which a release need not wait for it, based on what Flux has applied there.
pub fn unaffected_from(
    task: &Task,
    object: &Object,
    status: &RolloutStatus,
    arrivals: &mut Arrivals,
) -> BTreeMap<String, Timestamp> {
    if !task.context.options.rollouts_only {
        arrivals.observe(&task.reader(), object, status, Timestamp::now());
    }
    arrivals.unaffected_from(status)
}

fn read_hub(task: &Task, spec: &RolloutSpec, inputs: &mut HubInputs) -> Option<Note> {
    let allowance = task.context.options.allowance_on_hub(&task.namespace);
    let refusal = allowance.admit(&spec.block.workload, &task.namespace).err();
    inputs.sources.allowances = Some(Allowances::new(allowance, [HUB.into()]));
    inputs.observation.selection = refusal.is_none().then(|| BTreeMap::from([(HUB.into(), Some(Labels::new()))]));
    refusal
}

/// A Fleet that is missing or broken leaves the selection unknown, so that no cluster is handed back because of it.
fn read_fleet(
    task: &Task,
    rollout: &Object,
    name: &str,
    spec: &RolloutSpec,
    status: &RolloutStatus,
    inputs: &mut HubInputs,
) -> CacheResult<Option<Note>> {
    let Membership { fleet: object, spec: fleet, members, unknown } = match membership::read_for(task, name, spec)? {
        Ok(membership) => membership,
        Err(fault) => {
            inputs.sources.allowances = None;
            return Ok(Some(fault));
        }
    };
    let mut fault = None;
    let mut known = Vec::from_iter(unknown.keys().map(|name| (name.as_str(), FleetMember::Missing)));
    let is_upgrade = spec.block.workload.workload_kind() == Some(WorkloadKind::Cluster);
    for Member { kind, object: cluster, clash } in &members {
        if *kind == Kind::CapiCluster && !is_upgrade {
            inputs.warnings.extend(on_hub::upgrade_warning(cluster).map(|warning| (cluster.name().into(), warning)));
        }
        let member = match clash {
            Some(_) => FleetMember::Shadowed(cluster.labels()),
            None if cluster.is_deleting() => FleetMember::Deleting,
            None => FleetMember::Usable(cluster.labels()),
        };
        if matches!(&member, FleetMember::Usable(labels) if spec.selects(labels)) {
            match settings::prometheus::<ClusterPrometheus>(cluster) {
                Ok(own) => inputs.sources.own.extend(own.map(|own| (cluster.name().to_owned(), own))),
                Err(invalid) => fault = Some(invalid),
            }
        }
        known.push((cluster.name(), member));
    }
    let allowance = settings::allowance(&object);
    // The Fleet's limits are for its tenants, and not for its own plugins.
    let is_plugin = || {
        let stored = parse::<RolloutSpec>(rollout, "spec").ok();
        fleet.plugin.zip(stored).is_some_and(|(all, stored)| plugins::asks_for(name, &all, &task.name, &stored))
    };
    let refusal = allowance.clone().and_then(|one| one.admit(&spec.block.workload, &task.namespace)).err();
    let refusal = refusal.filter(|_| !is_plugin());
    inputs.observation.selection = Some(selection::select(spec, status, &known, refusal.is_none()));
    let names = members.iter().filter(|member| member.clash.is_none()).map(|member| member.object.name().to_owned());
    inputs.sources.allowances = Some(Allowances::new(allowance.unwrap_or(Allowance::Unknown), names));
    match settings::receivers(&object) {
        Ok(receivers) => inputs.sources.receivers = receivers,
        Err(fault) => inputs.sources.receivers_fault = Some(fault),
    }
    inputs.observation.frozen = settings::freeze(&object).map(|reason| (name.to_owned(), reason));
    inputs.observation.cordons = Cordon::stored(&object.annotations());
    let mut shared_mesh = None;
    match settings::shared_mesh(&object) {
        Ok(true) => shared_mesh = selection::shared_mesh_problem(name, spec),
        Ok(false) => {}
        Err(invalid) => fault = Some(invalid),
    }
    match settings::prometheus(&object) {
        Ok(prometheus) => inputs.sources.fleet = prometheus.or_else(|| plugins::prometheus(&object)),
        Err(invalid) => fault = Some(invalid),
    }
    Ok(refusal.or(fault).or(shared_mesh))
}

/// The clusters in which an older Rollout names the same workload.
fn conflicts(
    task: &Task,
    object: &Object,
    spec: &RolloutSpec,
    status: &RolloutStatus,
) -> CacheResult<BTreeMap<String, Note>> {
    let reader = task.reader();
    let age = |rollout: &Object| {
        (json::text(&rollout["metadata"]["creationTimestamp"]).to_owned(), rollout.name().to_owned())
    };
    let target = |spec: &RolloutSpec| {
        let workload = &spec.block.workload;
        let kind = workload.workload_kind().filter(|kind| !WorkloadKind::WITH_PODS.contains(kind));
        (workload.namespace_or(&task.namespace).to_owned(), workload.name.clone(), kind)
    };
    let mut conflicts = BTreeMap::new();
    for other in reader.mentioning(Kind::Rollout, &spec.block.workload.name)? {
        let is_same = || parse::<RolloutSpec>(&other, "spec").is_ok_and(|theirs| target(&theirs) == target(spec));
        if other.namespace() != task.namespace || age(&other) >= age(object) || !is_same() {
            continue;
        }
        // Reading it by name also asks to hear of changes to its status.
        reader.exists(Kind::Rollout, &task.namespace, other.name())?;
        let older = format!("{}/{}", task.namespace, other.name());
        conflicts.extend(selection::conflicts(status, &older, StoredStatus(&other).clusters()));
    }
    Ok(conflicts)
}
