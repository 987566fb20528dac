//! Releases StatefulSets, CloneSets and Advanced StatefulSets in place. There are no clones: the primary is the pods
//! that the partition holds back, and the canary is the pods that it allows to update.
//!
//! Raising a partition does not revert any pod. So a rollback stashes the user's template and writes the primary's in
//! its place, until every pod runs that. The user's template is then restored, with the partition holding back every
//! pod, so that a GitOps tool sees no drift.

mod admitted;
mod builds;
mod notes;
mod planning;
mod pods;
mod restart;
mod set;
mod stash;
#[cfg(test)]
mod tests;

use super::{
    Workload, change,
    revision::{Revision, Store},
    verdict,
};
use crate::{
    context::{CacheResult, ClusterContext, EPOCH, OWNER, Outcome, Purpose, Write},
    traffic::Router,
};
pub use builds::pinned;
use notes::Notes;
pub use pods::{is_pod_of, is_updated};
pub use set::Partitioning;
use set::{HELD, Set};
use tidegate_api::{
    Message, Note, Reason,
    object::{Kind, Object, Shared},
};

pub struct Batches;

/// What one reconcile has read.
struct Snapshot<'a> {
    ctx: &'a ClusterContext<'a>,
    set: Set<'a>,
    store: &'a Store,
    /// The template that the workload has now.
    applied: &'a Revision,
    /// The template that the user asks for. It differs from `applied` only while it is stashed.
    asked: &'a Revision,
}

impl Workload for Batches {
    fn plan(&self, ctx: &ClusterContext, _: &dyn Router, out: &mut Outcome) -> CacheResult<()> {
        let (kind, desired) = (ctx.kind(), ctx.desired);
        let (live, store) = (ctx.get(kind, ctx.workload()), Store::read(ctx));
        let (live, store) = (live?, store?);
        let Some(live) = live else { return missing(ctx, out) };
        if live.annotation(OWNER).is_some_and(|owner| owner != ctx.owner) {
            out.conflict(ctx.name_taken(kind, &live));
            return Ok(());
        }
        out.observed.epoch = live.number(EPOCH).unwrap_or(0);
        if out.observed.epoch > desired.epoch {
            return Ok(());
        }
        let applied = Revision::new(live.as_workload().pod_template().clone(), Default::default());
        let applied = match builds::unpinned(&live, &store) {
            Some(pinned) => pinned,
            None => admitted::revision(ctx, &store, &live, &applied.hash)?.unwrap_or(&applied),
        };
        let asked = stash::asked(&live, applied).and_then(|hash| store.get(&hash)).unwrap_or(applied);
        let snapshot = Snapshot { ctx, set: Set { kind, live: &live }, store: &store, applied, asked };
        let notes = match (Notes::read(&live), &desired.primary) {
            (Some(notes), _) => notes,
            (None, _) if desired.leave => {
                out.queue(Write::disown(kind, &live));
                return clear(ctx, out);
            }
            // The workload was replaced, which removed its partition and tidegate's annotation.
            (None, Some(primary)) if !desired.adopting && store.get(primary).is_some() => {
                Notes::new(snapshot.set, primary)
            }
            // A webhook may rewrite the template on our next write, so first store this only copy of the primary.
            (None, Some(primary)) if !desired.adopting && snapshot.has(primary) => {
                snapshot.report_source(out);
                return Ok(());
            }
            (None, _) => {
                snapshot.adopt(out);
                return Ok(());
            }
        };
        out.observed.serving = Some(notes.primary.clone());
        out.observed.baseline = notes.baseline.clone().filter(|hash| store.get(hash).is_some());
        out.observed.rejected.clone_from(&notes.rejected);
        out.observed.healthy = snapshot.set.available() >= snapshot.set.size().div_ceil(2);
        if snapshot.set.size() == 0 {
            out.observed.stopped = true;
            let message = Message::new(
                format!("{} is scaled to 0, and stays so through a release", snapshot.set.title()),
                "scale it up",
            );
            out.observed.warnings.push(Note::new(Reason::PrimaryStopped, message));
        } else if snapshot.set.is_observed() && snapshot.set.available() == 0 {
            out.observed.warnings.push(super::unavailable(&snapshot.set.title()));
        }
        out.observed.lacks_revision = desired.primary.as_deref().is_some_and(|primary| !snapshot.has(primary));
        let stored = snapshot.report_source(out);
        match (&desired.primary, snapshot.set.refusal()) {
            // The hub has lost its status, or this Rollout replaces another. Wait for the hub to set a primary.
            (None, _) => {}
            (Some(_), Some(_)) if desired.leave => snapshot.hand_back(&notes, out),
            (Some(_), Some(refusal)) => out.problem(refusal),
            // The cluster was restored from a backup older than that revision. Leave its annotation unchanged, so that
            // the hub can learn what is running.
            (Some(primary), None)
                if !snapshot.has(primary) && out.observed.baseline.is_some() && notes.primary != *primary =>
            {
                out.problem(Note::new(Reason::RevisionMissing, format!("the cluster no longer has revision {primary}")))
            }
            (Some(primary), None) => planning::plan(&snapshot, notes, primary, stored, out),
        }
        Ok(())
    }

    /// Holds back every pod that is not updated yet. Those that are stay as they are, because replacing them is safe
    /// only while something watches the result.
    fn withdraw(&self, ctx: &ClusterContext, _: &dyn Router, out: &mut Outcome) -> CacheResult<()> {
        let is_own =
            |live: &Shared| live.annotation(OWNER) == Some(ctx.owner) && live.number(EPOCH) <= Some(ctx.desired.epoch);
        let Some(live) = ctx.get(ctx.kind(), ctx.workload())?.filter(is_own) else { return Ok(()) };
        let set = Set { kind: ctx.kind(), live: &live };
        if let Some(revision) = Notes::read(&live).and_then(|notes| notes.trial).filter(|_| set.partition() != HELD) {
            let mut wanted = Object::clone(&live);
            set.partition_at(&mut wanted, HELD);
            let write =
                Write::ensure(set.kind, Some(&live), wanted, Purpose::RunPartition { revision, partition: HELD });
            out.queue(write.map(|write| write.moving_traffic(true)));
        }
        Ok(())
    }
}

/// How many pods the partition of `live` holds back.
pub fn partition(kind: Kind, live: &Object) -> u32 {
    Set { kind, live: &live.clone().into() }.partition()
}

/// The revision that the pods of `live` should run, if tidegate holds it.
pub fn held_revision(live: &Object) -> Option<String> {
    Notes::read(live).map(|notes| notes.primary)
}

fn missing(ctx: &ClusterContext, out: &mut Outcome) -> CacheResult<()> {
    out.observed.unmanaged = true;
    if ctx.desired.leave {
        return clear(ctx, out);
    }
    let (kind, namespace, name) = (ctx.kind(), ctx.namespace, ctx.workload());
    let remedy = match super::descriptor_of(kind).and_then(|descriptor| descriptor.installed_with) {
        Some(product) if !ctx.reader.serves(kind)? => format!("install {product}"),
        _ => "create it".into(),
    };
    let message = Message::new(
        format!("{kind} {namespace}/{name} does not exist"),
        format!("{remedy}, or correct spec.workload"),
    );
    out.problem(Note::new(Reason::WorkloadMissing, message));
    Ok(())
}

/// Deletes the stored revisions, which are the only objects that tidegate has created.
fn clear(ctx: &ClusterContext, out: &mut Outcome) -> CacheResult<()> {
    out.delete_all(Kind::ControllerRevision, &ctx.ours(Kind::ControllerRevision)?);
    out.observed.left = out.writes.is_empty();
    Ok(())
}

impl Snapshot<'_> {
    /// Whether the template of this revision is available.
    fn has(&self, hash: &str) -> bool {
        self.applied.hash == hash || self.store.get(hash).is_some()
    }

    /// Adopts the workload, but only if all its pods run its template, because no other revision could be restored.
    fn adopt(&self, out: &mut Outcome) {
        let (ctx, set) = (self.ctx, self.set);
        out.observed.unmanaged = true;
        if let Some(refusal) = set.refusal() {
            return out.problem(refusal);
        }
        if !set.is_uniform() {
            let stalled = set.is_observed() && set.partition() > 0;
            let problem = format!("{} must finish its own update first", set.title());
            let message = if stalled {
                Message::new(problem, "lower its partition to 0, or restore its template")
            } else {
                problem.into()
            };
            return out.waiting(Reason::RollingUpdate, message);
        }
        if !self.report_source(out) || ctx.desired.primary.as_ref() != Some(&self.applied.hash) {
            return;
        }
        let mut notes = Notes::new(set, &self.applied.hash);
        notes.settle(set);
        let mut wanted = self.draft(&mut notes, HELD);
        ctx.stamp(Some(set.live), &mut wanted);
        out.edit(set.kind, set.live, wanted, Purpose::HoldChanges);
    }

    /// Returns the workload with this partition and these notes.
    fn draft(&self, notes: &mut Notes, partition: u32) -> Object {
        let (desired, mut wanted) = (self.ctx.desired, Object::clone(self.set.live));
        notes.baseline.clone_from(&desired.baseline);
        notes.rejected.clone_from(&desired.rejected);
        notes.asked.clone_from(&self.asked.hash);
        notes.partition = partition;
        notes.write(&mut wanted);
        wanted.annotate(OWNER, Some(self.ctx.owner));
        self.set.partition_at(&mut wanted, partition);
        wanted
    }

    /// Restores the user's own partition and template, and removes tidegate's annotations.
    fn hand_back(&self, notes: &Notes, out: &mut Outcome) {
        let mut wanted = Object::clone(self.set.live);
        if self.set.refusal().is_none() {
            wanted.set(self.set.partition_path(), notes.own_partition.clone());
        }
        [notes::KEY, OWNER, EPOCH].into_iter().for_each(|key| wanted.unannotate(key));
        verdict::remove(&mut wanted);
        stash::run(self, self.asked, &mut wanted);
        out.edit(self.set.kind, self.set.live, wanted, Purpose::HandBack);
    }

    /// Stores the revision that the user asks for, and reports it once it is stored. Returns whether it is stored.
    fn report_source(&self, out: &mut Outcome) -> bool {
        let stored = self.store.keep(self.ctx, self.asked, out);
        let stored = out.known(stored) == Some(true);
        if stored && !self.ctx.desired.leave {
            out.observed.source = Some(change::describe(self.ctx, self.store, self.asked, true));
        }
        stored
    }
}
