//! Computes an Application's desired Flux objects from its Fleets, and from the clusters that its Rollouts still
//! manage.

use std::collections::{BTreeMap, BTreeSet, btree_map::Entry};

use super::sidecars::Need;
use crate::controller::{
    membership::{self, Membership},
    supervisor::{Task, parse},
};
use tidegate_api::{
    ApplicationSpec, Destination, Note, Reason, delivery_name,
    object::{Kind, Object, Shared},
    validate,
};
use tidegate_reconcile::{
    context::{CacheMiss, CacheResult, ClusterReader},
    delivery::{
        Guards, Target, Wanted,
        application::{self, Renderer},
        injection,
        pinning::InWaves,
    },
};

#[derive(Default)]
pub struct DesiredObjects {
    pub wanted: Vec<Wanted>,
    pub guards: Guards,
    pub sidecars: BTreeSet<Need>,
    /// Why nothing is delivered to a cluster that may be selected.
    pub gap: Option<Note>,
}

/// `spec` is `None` while the Application is being deleted.
pub async fn read(
    task: &Task,
    object: &Object,
    spec: Option<&ApplicationSpec>,
    rollouts: &[Shared],
) -> CacheResult<DesiredObjects> {
    let mut desired = DesiredObjects::default();
    if let Some(spec) = spec {
        desired.guards.blocker = validate::blocker(&validate::delivery(&task.name, spec));
        if desired.guards.blocker.is_none() {
            desired.guards.blocker = super::tenancy::refusal(task, object, spec).await?;
        }
        if desired.guards.blocker.is_none() {
            let needs_rules = spec.sync_policies.iter().any(|one| one.rollout.is_some() && one.kustomization.is_some());
            desired.gather(task, object, spec, rollouts, needs_rules && can_ignore(task).await?)?;
        }
    }
    // One policy's sync may deliver what another policy's rollout needs, so a hand-back delays every removal in its
    // cluster.
    for rollout in rollouts {
        // Reading the Rollout by name subscribes to changes of its status.
        task.reader().exists(Kind::Rollout, &task.namespace, rollout.name())?;
        desired.guards.wait_for(rollout, "has handed its workload back");
    }
    Ok(desired)
}

async fn can_ignore(task: &Task) -> CacheResult<bool> {
    let crd = task.reader().fetch(Kind::Crd, "", &Kind::Kustomization.crd_name()).await?;
    Ok(crd.is_some_and(|crd| application::can_ignore(&crd)))
}

impl DesiredObjects {
    fn gather(
        &mut self,
        task: &Task,
        object: &Object,
        spec: &ApplicationSpec,
        rollouts: &[Shared],
        can_ignore: bool,
    ) -> CacheResult<()> {
        let renderer = spec.source.as_ref().and_then(|source| Renderer::new(object, source));
        self.wanted.extend(renderer.iter().map(Renderer::source));
        let mut memberships = BTreeMap::new();
        for (index, policy) in spec.sync_policies.iter().enumerate() {
            let name = policy.name_at(&task.name, index);
            let destination = spec.destination_of(policy).filter(|destination| !destination.fleet.is_empty());
            let targets = match &destination {
                _ if !policy.delivers() && policy.rollout.is_none() => continue,
                None => vec![Target::hub()],
                Some(destination) => match membership_of(task, &destination.fleet, &mut memberships)? {
                    Ok(membership) => {
                        self.select(membership, destination, policy.rollout.is_some() || policy.in_waves.is_some())
                    }
                    Err(fault) => {
                        self.guards.blocker = Some(fault.clone());
                        continue;
                    }
                },
            };
            if targets.is_empty() && policy.delivers() {
                let message =
                    format!("policy {name} selects no cluster; add one to the Fleet, or correct the selector");
                self.gap.get_or_insert(Note::new(Reason::NoClusters, message));
            }
            let in_waves = policy.in_waves.as_ref().map(|_| {
                let name = delivery_name(&name);
                let status = rollouts.iter().find(|one| one.name() == name).and_then(|one| parse(one, "status").ok());
                InWaves::new(&name, &status.unwrap_or_default())
            });
            for target in targets {
                if let Some(mut sync) = renderer.as_ref().and_then(|one| one.sync(&name, policy, &target, can_ignore)) {
                    sync.in_waves.clone_from(&in_waves);
                    self.wanted.push(sync);
                }
                self.guards.rolling.extend(in_waves.as_ref().map(|waves| (waves.rollout.clone(), target.name.clone())));
                let Some(block) = &policy.rollout else { continue };
                let (provider, namespace) =
                    (block.traffic_routing_provider, block.workload.namespace_or(&task.namespace));
                if renderer.is_some() && injection::has_sidecars(provider) {
                    self.sidecars.insert(Need::new(&target.name, namespace, provider));
                }
                self.guards.rolling.insert((name.clone(), target.name));
            }
        }
        Ok(())
    }

    fn select(&mut self, membership: &Membership, destination: &Destination, has_rollout: bool) -> Vec<Target> {
        let mut hold = |name: &str, why: &Note| {
            self.guards.unknown.insert(name.into(), why.clone());
            if why.reason != Reason::NotActedOn {
                self.gap.get_or_insert(Note::new(
                    why.reason.clone(),
                    format!("Fleet {}: {}", destination.fleet, why.message),
                ));
            }
        };
        membership.unknown.iter().for_each(|(name, why)| hold(name, why));
        let selected = membership.members.iter().filter(|member| {
            let selector = destination.cluster_selector.as_ref();
            !member.object.is_deleting() && selector.is_none_or(|selector| selector.matches(&member.object.labels()))
        });
        // Skip clusters that the rollout can't reach, because a change would be deployed there without analysis.
        let targets = selected.filter_map(|member| {
            let target = match &member.clash {
                Some(clash) if has_rollout => Err(clash.clone()),
                _ => member.target(),
            };
            target.inspect_err(|why| hold(member.object.name(), why)).ok()
        });
        targets.collect()
    }
}

type Memberships = BTreeMap<String, Result<Membership, Note>>;

fn membership_of<'a>(
    task: &Task,
    fleet: &str,
    known: &'a mut Memberships,
) -> CacheResult<&'a Result<Membership, Note>> {
    Ok(match known.entry(fleet.into()) {
        Entry::Occupied(entry) => entry.into_mut(),
        Entry::Vacant(entry) => entry.insert(match membership::read(task, fleet) {
            Err(CacheMiss::Failed(error)) => {
                Err(Note::new(Reason::ReadFailed, format!("Fleet {fleet} can't be read: {error}")))
            }
            read => read?,
        }),
    })
}
