//! Judges a cluster after a step of its upgrade: by Cluster API's conditions, its Nodes, and the workloads of the other
//! Rollouts in it.

use std::collections::BTreeSet;

use jiff::SignedDuration;
use serde::Deserialize;
use serde_json::json;

use super::{HubContext, Machines, progress};
use crate::{
    context::{CacheMiss, CacheResult, ClusterReader, Outcome, ReadError},
    workload,
};
use tidegate_api::{
    ClusterStatus, Note, Reason, RolloutSpec, RolloutStatus,
    object::{Kind, KindInfo, Object},
    some_of,
};

const NODE: Kind = Kind::Extension(&KindInfo::built_in("v1", "Node", "nodes").cluster_scoped());

/// On a Cluster, during its upgrade: the Nodes and workloads that were not ready before it, as a JSON list.
pub const UNREADY_BEFORE: &str = "tidegate.dev/unready-before";

/// The most entries of that list.
const MAX_UNREADY: usize = 500;

/// A search of the cache doesn't subscribe to changes of status, so it is repeated.
const POLL: SignedDuration = SignedDuration::from_secs(2);

/// Another Rollout that has the cluster.
struct Neighbour {
    namespace: String,
    name: String,
    spec: RolloutSpec,
    here: ClusterStatus,
    elsewhere: Vec<ClusterStatus>,
}

fn neighbours(ctx: &HubContext) -> CacheResult<Vec<Neighbour>> {
    let is_here = |own_namespace: &str, one: &ClusterStatus| match ctx.uid {
        Some(uid) => one.uid.as_deref() == Some(uid),
        None => own_namespace == ctx.namespace && one.name == ctx.cluster,
    };
    let rollouts = ctx.reader.mentioning(Kind::Rollout, &json!(ctx.uid.unwrap_or(ctx.cluster)).to_string())?;
    let others = rollouts.iter().filter(|one| format!("{}/{}", one.namespace(), one.name()) != ctx.owner);
    let read = others.filter_map(|one| {
        let mut elsewhere = RolloutStatus::deserialize(&one["status"]).ok()?.clusters;
        let here = elsewhere.remove(elsewhere.iter().position(|cluster| is_here(one.namespace(), cluster))?);
        let spec = RolloutSpec::deserialize(&one["spec"]).ok()?;
        Some(Neighbour { namespace: one.namespace().into(), name: one.name().into(), spec, here, elsewhere })
    });
    Ok(read.filter(|one| one.here.is_managed()).collect())
}

pub(super) fn member<'a>(ctx: &HubContext<'a>) -> CacheResult<&'a dyn ClusterReader> {
    ctx.member.ok_or_else(|| CacheMiss::Failed(ReadError::other("there is no connection to the cluster")))
}

impl Neighbour {
    fn title(&self) -> String {
        format!("the workload of Rollout {}/{}", self.namespace, self.name)
    }

    /// Whether its workload is also down in a cluster that has not been upgraded, so that the upgrade isn't the cause.
    fn is_down_without_upgrade(&self, ctx: &HubContext, version: &str) -> CacheResult<bool> {
        let is_down = |one: &&ClusterStatus| one.warnings.iter().any(|note| note.reason == Reason::PrimaryUnavailable);
        for other in self.elsewhere.iter().filter(is_down) {
            let cluster = ctx.reader.get(Kind::CapiCluster, &self.namespace, &other.name)?;
            if cluster.is_some_and(|one| !progress::control_plane_has(&one, version)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn is_unready(&self, member: &dyn ClusterReader) -> CacheResult<bool> {
        if self.spec.block.workload.is_on_hub() {
            return Ok(!self.here.settled);
        }
        workload::lacks_pods(member, &self.spec, self.spec.block.workload.namespace_or(&self.namespace))
    }
}

fn unready_nodes(member: &dyn ClusterReader) -> CacheResult<Vec<String>> {
    let nodes = member.every(NODE)?;
    let unready = nodes.iter().filter(|node| !node.condition("Ready").is_true());
    Ok(unready.map(|node| format!("Node {}", node.name())).collect())
}

/// Returns whether no other Rollout has a wave running in the cluster. Reports those that have.
pub fn has_no_running_release(ctx: &HubContext, out: &mut Outcome) -> bool {
    out.wake_at(ctx.now + POLL);
    let Some(neighbours) = out.known(neighbours(ctx)) else { return false };
    let running = some_of(neighbours.iter().filter(|one| one.here.is_active()).map(|one| &one.name));
    if !running.is_empty() {
        out.waiting(Reason::Upgrading, format!("the upgrade goes on once the release of {running} has ended here"));
    }
    running.is_empty()
}

/// Notes on `cluster` what is not ready now, so that it isn't blamed on the upgrade. Returns whether that is known.
pub fn note_unready(ctx: &HubContext, cluster: &mut Object, out: &mut Outcome) -> bool {
    let unready = member(ctx).and_then(|member| {
        let mut unready = unready_nodes(member)?;
        for neighbour in neighbours(ctx)? {
            unready.extend(neighbour.is_unready(member)?.then(|| neighbour.title()));
        }
        Ok(unready)
    });
    let Some(mut unready) = out.known(unready) else { return false };
    unready.truncate(MAX_UNREADY);
    cluster.annotate(UNREADY_BEFORE, Some(json!(unready)));
    true
}

/// Returns whether the cluster is as healthy as it was before its upgrade. Reports why not.
pub fn check(ctx: &HubContext, cluster: &Object, machines: &Machines, out: &mut Outcome) -> bool {
    out.wake_at(ctx.now + POLL);
    let Some(fault) = out.known(fault(ctx, cluster, machines)) else { return false };
    out.observed.waiting = fault.map(|fault| Note::new(Reason::ClusterUnhealthy, fault));
    out.observed.waiting.is_none()
}

fn fault(ctx: &HubContext, cluster: &Object, machines: &Machines) -> CacheResult<Option<String>> {
    let (available, remediating) = (cluster.condition("Available"), cluster.condition("Remediating"));
    if !available.is_true() {
        return Ok(Some(format!("the Cluster is not Available: {}", available.message())));
    }
    if remediating.is_true() {
        return Ok(Some(format!("Cluster API is replacing a broken machine: {}", remediating.message())));
    }
    let before: BTreeSet<String> =
        cluster.annotation(UNREADY_BEFORE).and_then(|list| serde_json::from_str(list).ok()).unwrap_or_default();
    let member = member(ctx)?;
    let mut unready = unready_nodes(member)?;
    // A machine whose Node was not ready before would always be missing from the count.
    let had_ready_nodes = !before.iter().any(|name| name.starts_with("Node "));
    if let Some(short) = machines.short_of_machines().filter(|_| had_ready_nodes && unready.is_empty()) {
        return Ok(Some(short));
    }
    // A release that someone has let in has its own checks.
    for neighbour in neighbours(ctx)?.iter().filter(|one| !one.here.is_active()) {
        if neighbour.is_unready(member)? && !neighbour.is_down_without_upgrade(ctx, super::asked_version(cluster))? {
            unready.push(neighbour.title());
        }
    }
    unready.retain(|name| !before.contains(name));
    Ok((!unready.is_empty()).then(|| format!("not ready since the upgrade began: {}", some_of(unready))))
}
