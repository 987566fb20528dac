//! Gives a workload a primary and a canary in one cluster, and moves them safely toward the desired state.

mod admission;
mod autoscaler;
mod batches;
mod change;
mod cloned;
mod digests;
mod dry_run;
pub mod eject;
mod kinds;
mod loader;
mod references;
mod revision;
mod secrets;
mod service;
pub mod takeover;
pub mod verdict;

pub use batches::{is_pod_of, is_updated, partition};
pub use change::without_registry;
pub use kinds::{Descriptor, Strategy, descriptor, descriptor_of};

pub use service::own_selector;

use crate::{
    context::{CacheResult, ClusterContext, ClusterReader, Outcome, Role},
    traffic::{self, Router},
};
use tidegate_api::{Message, Note, Reason, RolloutSpec};

pub trait Workload: Sync {
    /// Reports the observed state and queues the next writes toward the desired state. Traffic goes only to ready pods,
    /// so the order is: scale up, wait, shift, drain, scale down. An error means that too little could be read to
    /// report anything.
    fn plan(&self, ctx: &ClusterContext, router: &dyn Router, out: &mut Outcome) -> CacheResult<()>;

    /// Queues the writes that keep the canary from getting traffic or further pods, unless the cluster has seen a
    /// higher epoch than the desired state's. If that is not safe, reports a problem instead.
    fn withdraw(&self, ctx: &ClusterContext, router: &dyn Router, out: &mut Outcome) -> CacheResult<()>;
}

fn workload(spec: &RolloutSpec) -> Option<&'static dyn Workload> {
    Some(match descriptor(spec.block.workload.workload_kind()?).strategy {
        Strategy::Cloned(_) => &cloned::Cloned,
        Strategy::InPlace(_) => &batches::Batches,
        Strategy::Audited => &admission::Admission,
        Strategy::OnHub => return None,
    })
}

/// Reconciles one workload in one cluster. The caller performs the writes and calls it again until there are none.
pub fn plan(ctx: &ClusterContext) -> CacheResult<Outcome> {
    let mut out = Outcome::default();
    if let Some((kind, holder)) = ctx.other_owner()? {
        out.conflict(ctx.name_taken(kind, &holder));
        return Ok(out);
    }
    match workload(ctx.spec) {
        Some(workload) => workload.plan(ctx, traffic::router(ctx.spec.block.traffic_routing_provider), &mut out)?,
        None => {
            out.problem(Note::new(Reason::Unsupported, "this kind of workload is not supported"));
            out.observed.left = true;
        }
    }
    loader::plan(ctx, &mut out);
    verdict::plan(ctx, &mut out);
    out.writes.sort_by_key(|write| !write.moves_traffic);
    Ok(out)
}

/// Reads the workload's configuration, which is fetched only when it is first read. After a restart, loading that
/// first saves a whole [`plan`].
pub fn read_ahead(ctx: &ClusterContext) {
    let is_cloned = |kind| matches!(descriptor(kind).strategy, Strategy::Cloned(_));
    if ctx.spec.block.workload.workload_kind().is_some_and(is_cloned)
        && let Ok(Some(source)) = ctx.get(ctx.kind(), ctx.workload())
    {
        for reference in revision::tracked(ctx, &source["spec"]["template"]) {
            ctx.get(reference.kind, &reference.name).ok();
        }
    }
}

/// See [`Workload::withdraw`]. The writes keep the epochs that the objects have, so that [`plan`] can go on from there.
pub fn withdraw(ctx: &ClusterContext) -> CacheResult<Outcome> {
    let mut out = Outcome::default();
    if let Some(workload) = workload(ctx.spec) {
        workload.withdraw(ctx, traffic::router(ctx.spec.block.traffic_routing_provider), &mut out)?;
    }
    out.writes.retain(|write| write.moves_traffic);
    Ok(out)
}

/// Whether fewer of the pods that serve for a workload in `namespace` are available than should be.
pub fn lacks_pods(reader: &dyn ClusterReader, spec: &RolloutSpec, namespace: &str) -> CacheResult<bool> {
    let (name, Some(kind)) = (&spec.block.workload.name, spec.block.workload.workload_kind()) else { return Ok(false) };
    Ok(match descriptor(kind).strategy {
        Strategy::Cloned(shape) => {
            let primary = reader.get(kind.kind(), namespace, &Role::Primary.workload(name))?;
            primary.map(|one| shape.counts(&one)).is_some_and(|counts| counts.available < counts.size)
        }
        Strategy::InPlace(_) => {
            let workload = reader.get(kind.kind(), namespace, name)?;
            workload.is_some_and(|one| one.as_workload().available_replicas() < one.as_workload().replicas())
        }
        Strategy::Audited | Strategy::OnHub => false,
    })
}

/// The warning for a workload that should serve and has no ready pod.
fn unavailable(title: &str) -> tidegate_api::Note {
    tidegate_api::Note::new(
        Reason::PrimaryUnavailable,
        Message::new(format!("{title} has no ready pod"), "run `kubectl describe` on its pods"),
    )
}
