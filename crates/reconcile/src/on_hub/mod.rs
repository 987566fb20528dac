//! Workloads that are objects on the hub, with one object for each member: Flux's syncs, and Cluster API's Clusters.
//!
//! They have no canary beside a primary. The one object is given the canary's revision while the desired state has one
//! with a weight, and otherwise the primary's. Every write goes to the hub.

mod delivery;
#[cfg(test)]
mod tests;
mod upgrade;

use std::ops::Deref;

pub use upgrade::upgrade_warning;

use crate::{
    context::{BASELINE, CacheResult, ClusterContext, ClusterReader, EPOCH, OWNER, Outcome, REJECTED},
    delivery::pinning::PRIMARY,
};
use tidegate_api::{WorkloadKind, object::Object};

pub struct HubContext<'a> {
    /// Its reader is the hub's, and its namespace is the Rollout's.
    pub hub: ClusterContext<'a>,
    /// The member's name.
    pub cluster: &'a str,
    /// The UID that identifies the member, once that is known.
    pub uid: Option<&'a str>,
    /// Reads the member, if there is a connection to it. No write may wait for such a read, unless it goes forward.
    pub member: Option<&'a dyn ClusterReader>,
}

impl<'a> Deref for HubContext<'a> {
    type Target = ClusterContext<'a>;

    fn deref(&self) -> &ClusterContext<'a> {
        &self.hub
    }
}

impl HubContext<'_> {
    /// The revision that the member should get now.
    fn target(&self) -> Option<&str> {
        let canary = self.desired.canary.as_deref().filter(|_| !self.desired.share.is_none());
        canary.or(self.desired.primary.as_deref())
    }

    fn has_claimed(&self, object: &Object) -> bool {
        object.annotation(OWNER) == Some(self.owner)
    }

    /// `object` with the desired state recorded on it, in case the hub loses the Rollout's status.
    fn recorded_on(&self, object: &Object) -> Object {
        let (mut wanted, desired) = (object.clone(), self.desired);
        wanted.annotate(OWNER, Some(self.owner));
        wanted.annotate(EPOCH, Some(desired.epoch));
        wanted.annotate(PRIMARY, desired.primary.as_ref());
        wanted.annotate(BASELINE, desired.baseline.as_ref());
        wanted.annotate(REJECTED, desired.rejected.as_ref());
        wanted
    }

    /// Reports the record on `object`. Returns false if that is newer than the desired state, so that nothing may be
    /// written.
    fn read_record(&self, object: &Object, out: &mut Outcome) -> bool {
        out.observed.epoch = object.number(EPOCH).unwrap_or(0);
        if out.observed.epoch > self.desired.epoch {
            return false;
        }
        let noted = |key| object.annotation(OWNER).and(object.annotation(key)).map(str::to_owned);
        out.observed.serving = noted(PRIMARY);
        out.observed.baseline = noted(BASELINE);
        out.observed.rejected = noted(REJECTED);
        true
    }
}

/// Like [`crate::workload::plan`], for a workload on the hub.
pub fn plan(ctx: &HubContext) -> CacheResult<Outcome> {
    let mut out = Outcome::default();
    match ctx.spec.block.workload.workload_kind() {
        Some(WorkloadKind::Cluster) => upgrade::plan(ctx, &mut out)?,
        _ => delivery::plan(ctx, &mut out)?,
    }
    Ok(out)
}
