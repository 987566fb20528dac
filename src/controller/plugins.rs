//! Reconciles a Fleet's plugins: their Flux objects, their Rollouts, and the addresses that they serve at.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde_json::json;

use super::{
    flux, membership,
    membership::Membership,
    owned,
    supervisor::{Task, has_finalizer, parse},
};
use tidegate_api::{
    Allowance, FINALIZER, FleetPrometheus, HUB, Message, Note, Opaque, Plugins, Reason, RolloutGroupSpec, RolloutSpec,
    RolloutStatus, Via,
    object::{Kind, Object, Shared},
};
use tidegate_cluster::{Connection, Error, Reader};
use tidegate_reconcile::{
    context::{CacheResult, ClusterReader, Write},
    delivery::{
        self, Guards, Owner, Plan, Request, Target,
        pinning::InWaves,
        plugins::{self, Component, FLEET_LABEL, Inputs, PLUGIN_LABEL, monitoring},
        progress::{self, DeliveryState},
    },
};

const DASHBOARD: &str = include_str!("../../deploy/grafana/tidegate.json");

/// The start of the keys of `status.pluginEndpoints` that have a member's Thanos sidecar. The member's name follows.
const SIDECAR_KEY: &str = "thanos-sidecar/";

#[derive(Default)]
pub struct PluginPlan {
    pub flux: Plan,
    rollouts: Vec<(String, RolloutSpec)>,
    groups: Vec<(String, RolloutGroupSpec)>,
    /// The Rollouts that the Fleet has now.
    owned: Vec<Shared>,
    /// Whether the Fleet's spec could be read, so that what it lacks may be removed.
    is_known: bool,
    /// Why a part of a plugin is not installed.
    refusal: Option<Note>,
    /// For `status.pluginEndpoints`.
    pub endpoints: Option<Opaque>,
}

/// The Prometheus that `plugin.metric` has installed in each member, once it has been ready in all.
pub fn prometheus(fleet: &Object) -> Option<FleetPrometheus> {
    let is_installed = fleet["status"]["pluginEndpoints"][monitoring::PROMETHEUS][0] == *monitoring::member_address();
    let address = is_installed.then(monitoring::member_address)?;
    Some(FleetPrometheus { address, cluster_label: None, via: Some(Via::Member), secret_ref: None })
}

/// Whether the Rollout `name` with this spec is one that `plugins` asks for.
pub fn asks_for(fleet: &str, plugins: &Plugins, name: &str, spec: &RolloutSpec) -> bool {
    let components = plugins::components(fleet, plugins, &Inputs::default());
    components.iter().map(|one| one.rollout(fleet, plugins)).any(|own| own.0 == name && own.1 == *spec)
}

/// A Fleet has the finalizer as long as it has Flux objects or Rollouts, so none are read for a Fleet with no finalizer
/// and no plugins.
pub fn plan(task: &Task, fleet: &Shared, membership: Option<&Membership>) -> CacheResult<PluginPlan> {
    let plugins = membership.and_then(|membership| membership.spec.plugin.as_ref());
    let has_objects = has_finalizer(fleet, FINALIZER);
    if (plugins.is_none() && !has_objects) || has_finalizer(fleet, "orphan") {
        return Ok(PluginPlan::default());
    }
    let is_known = membership.is_some() || fleet.is_deleting();
    let mut plan = PluginPlan { owned: owned::list(task, Kind::Rollout)?, is_known, ..PluginPlan::default() };
    let (mut wanted, mut guards, mut targets) = (Vec::new(), Guards::default(), Vec::new());
    match membership {
        _ if fleet.is_deleting() => {}
        None => guards.blocker = Some(Note::new(Reason::ReadFailed, "the Fleet's clusters can't be read")),
        Some(membership) => {
            guards.unknown.clone_from(&membership.unknown);
            for member in membership.members.iter().filter(|member| !member.object.is_deleting()) {
                match member.clash.clone().map_or_else(|| member.target(), Err) {
                    Ok(target) => targets.push(target),
                    Err(why) => guards.unknown.extend([(member.object.name().to_owned(), why)]),
                }
            }
        }
    }
    let mut endpoints = BTreeMap::new();
    if let Some(plugins) = plugins.filter(|_| !fleet.is_deleting()) {
        let sidecars = if plugins.metric.is_some() { sidecars(task, fleet, &targets) } else { BTreeMap::new() };
        let controller = task.context.lease.split_once('/').map_or("", |(namespace, _)| namespace);
        let inputs = Inputs {
            sidecars: sidecars.values().map(String::as_str).collect(),
            controller: format!("{}.{controller}.svc", task.context.options.replicas_service),
            dashboard: DASHBOARD,
        };
        for component in plugins::components(fleet.name(), plugins, &inputs) {
            if let Some(refusal) = refusal(task, fleet, plugins, &component)? {
                // What is installed already stays.
                guards.unknown.extend(component.namespace.is_none().then(|| (HUB.to_owned(), refusal.clone())));
                plan.refusal.get_or_insert(refusal);
                continue;
            }
            let (name, spec) = component.rollout(fleet.name(), plugins);
            let status = status_of(task, &name)?;
            let hub = [Target::hub()];
            let targets = if component.namespace.is_some() { &targets[..] } else { &hub };
            wanted.extend(component.wanted(fleet, targets, InWaves::new(&name, &status)));
            endpoints
                .extend(monitoring::hub_address(fleet, &component).map(|address| (component.name.into(), address)));
            guards.rolling.extend(targets.iter().map(|target| (name.clone(), target.name.clone())));
            plan.groups.extend(component.group(fleet.name()));
            plan.rollouts.push((name, spec));
        }
        endpoints.extend(sidecars.into_iter().map(|(cluster, address)| (format!("{SIDECAR_KEY}{cluster}"), address)));
    }
    for rollout in &plan.owned {
        // Reading the Rollout by name subscribes to changes of its status.
        task.reader().exists(Kind::Rollout, &task.namespace, rollout.name())?;
        guards.wait_for(rollout, "has left it");
    }
    let request = Request {
        owner: Owner { object: fleet, anchor: None },
        wanted,
        guards,
        in_use: BTreeSet::from_iter([Kind::HelmRepository, Kind::HelmRelease].into_iter().filter(|_| has_objects)),
        known: None,
        cluster_uid: &|name| flux::cluster_uid(task, name),
        now: Timestamp::now(),
        watching_since: task.context.leadership.since(),
    };
    plan.flux = delivery::plan(&task.reader(), &request)?;

    // Gates move to the plugin's Prometheus once it runs in every member, and stay there when a member is added.
    let is_prometheus = |part: &str, kind| part == monitoring::PROMETHEUS && kind == Kind::HelmRelease;
    let is_wanted = request.wanted.iter().any(|one| is_prometheus(&one.part, one.kind));
    let mut releases = plan.flux.items.iter().filter(|item| is_prometheus(&item.part, item.kind));
    let are_ready = releases.all(|item| item.live.as_deref().is_some_and(progress::has_applied));
    if is_wanted && (are_ready || prometheus(fleet).is_some()) {
        endpoints.insert(monitoring::PROMETHEUS.into(), monitoring::member_address());
    }
    let endpoints = endpoints.into_iter().map(|(key, address)| (key, json!([address])));
    plan.endpoints = Some(Opaque(endpoints.collect())).filter(|all| !all.0.is_empty());
    Ok(plan)
}

fn status_of(task: &Task, rollout: &str) -> CacheResult<RolloutStatus> {
    let live = task.reader().get(Kind::Rollout, &task.namespace, rollout)?.filter(|live| owned::owns(task, live));
    Ok(live.and_then(|live| parse(&live, "status").ok()).unwrap_or_default())
}

/// The address of each member's Thanos sidecar. A member that can't be read keeps the one that it last had.
fn sidecars(task: &Task, fleet: &Object, targets: &[Target]) -> BTreeMap<String, String> {
    let address = |cluster: &str| {
        let read = match membership::connection(task, cluster, &task.signal) {
            Connection::Open(member) => Reader::new(&member, &task.signal)
                .get(Kind::Service, monitoring::NAMESPACE, monitoring::SIDECAR_SERVICE)
                .ok(),
            Connection::Pending | Connection::Broken(_) => None,
        };
        match read {
            Some(service) => monitoring::sidecar_address(&*service?),
            None => fleet["status"]["pluginEndpoints"][format!("{SIDECAR_KEY}{cluster}")][0].as_str().map(Into::into),
        }
    };
    targets.iter().filter_map(|target| Some((target.name.clone(), address(&target.name)?))).collect()
}

/// Why a component may not be installed.
fn refusal(task: &Task, fleet: &Object, plugins: &Plugins, component: &Component) -> CacheResult<Option<Note>> {
    let (plugin, options) = (component.plugin, &task.context.options);
    let is_confined = options.allowance_on_hub(&task.namespace) != Allowance::Any;
    if component.namespace.is_none() && is_confined && plugins.service_account_name.is_none() {
        let message = Message::new(
            format!("spec.plugin.{plugin} installs {} on the hub, where Flux would use its own rights", component.name),
            "set spec.plugin.serviceAccountName, or start the controller with --allow-cross-namespace",
        );
        return Ok(Some(Note::new(Reason::NamespaceNotAllowed, message)));
    }
    let may_replace = match plugin {
        monitoring::METRIC => plugins.metric_takes_over(),
        monitoring::GRAFANA => plugins.grafana_takes_over(),
        _ => true,
    };
    if may_replace {
        return Ok(None);
    }
    let mut releases = task.reader().mentioning(Kind::HelmRelease, PLUGIN_LABEL)?;
    releases.retain(|one| {
        let labels = (one.label(FLEET_LABEL), one.label(PLUGIN_LABEL));
        one.namespace() == fleet.namespace() && labels == (Some(fleet.name()), Some(plugin))
    });
    let is_only_kurators = releases.iter().all(|one| delivery::owner_of(one).is_none());
    Ok(releases.first().filter(|_| is_only_kurators).map(|release| {
        let message = Message::new(
            format!("spec.plugin.{plugin} installs nothing, as Kurator's HelmRelease {} is there", release.name()),
            format!("delete Kurator's, or set spec.plugin.{plugin}.takeOver to install beside it"),
        );
        Note::new(Reason::NameTaken, message)
    }))
}

impl PluginPlan {
    pub fn has_objects(&self) -> bool {
        self.flux.items.iter().any(|item| item.live.is_some())
            || !self.flux.writes.is_empty()
            || !self.owned.is_empty()
            || !self.rollouts.is_empty()
    }

    /// Writes the Rollouts and their groups, and returns what is wrong with one of them.
    pub async fn write_rollouts(&self, task: &Task, fleet: &Object) -> Result<Option<Note>, Error> {
        if !self.is_known {
            return Ok(None);
        }
        for live in self.owned.iter().filter(|live| self.rollouts.iter().all(|(name, _)| name != live.name())) {
            task.write(Write::delete(Kind::Rollout, live)).await?;
        }
        let mut fault = None;
        for (name, spec) in &self.rollouts {
            let taken = owned::ensure_rollout(task, fleet, name, spec).await?;
            fault = fault.or(taken.map(|note| Note::new(note.reason, format!("Rollout {name}: {}", note.message))));
        }
        Ok(fault.or(owned::ensure_groups(task, fleet, &self.groups).await?))
    }

    /// The status and the reason of the condition `PluginsReady`, if the Fleet has plugins. `fault` is the result of
    /// [`PluginPlan::write_rollouts`].
    pub fn readiness(&self, fault: Option<Note>) -> Option<(bool, Note)> {
        let flux = self.flux.progress();
        let flux_at = |least| flux.as_ref().filter(|flux| flux.state >= least).map(|flux| flux.note.clone());
        // The Fleet's status is not saved for every step of a release, so it only says where to look.
        let unready = self.owned.iter().find_map(|rollout| {
            let (ready, name) = (rollout.condition("Ready"), rollout.name());
            let command = format!("`tidegate status {name} -n {}`", rollout.namespace());
            let reason = if ready.exists() { Reason::parse(ready.reason()) } else { Reason::Adopting };
            (!ready.is_true()).then(|| Note::new(reason, format!("Rollout {name} is not ready; run {command}")))
        });
        let trouble = flux_at(DeliveryState::Stalled)
            .or(self.refusal.clone())
            .or(fault)
            .or(flux_at(DeliveryState::Waiting))
            .or(unready);
        trouble.map(|note| (false, note)).or(flux.map(|flux| (true, flux.note)))
    }
}
