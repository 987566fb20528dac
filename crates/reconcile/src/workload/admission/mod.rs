//! Releases admission policies. The user's object stays in audit mode and acts as the canary, and a `-primary` copy
//! enforces the last revision that passed. Until one has passed, the revision is [`NOTHING`] and there is no copy.

mod copies;
mod inspection;
mod lockout;
mod original;
mod removal;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    Workload, change,
    revision::{REVISION, Revision, Store},
};
use crate::{
    admission::{Engine, Mode, copy_name, engine},
    context::{BASELINE, CacheResult, ClusterContext, EPOCH, LEFT, OWNER, Outcome, REJECTED, Role},
    traffic::Router,
};
use tidegate_api::{
    Change, Message, Note, Reason,
    object::{Kind, Object, Shared, json},
    state::SourceWorkload,
};

/// The revision in which nothing is enforced.
const NOTHING: &str = "none";

pub struct Admission;

/// What one reconcile has read.
struct Snapshot<'a> {
    /// The context for cluster-scoped objects. In both contexts, the workload's name includes its kind.
    ctx: &'a ClusterContext<'a>,
    /// The context for the namespace that stores the revisions.
    revisions_ctx: &'a ClusterContext<'a>,
    kind: Kind,
    name: &'a str,
    engine: &'static dyn Engine,
    store: Store,
    /// The user's object. `revision` is its revision, unless it binds a policy that is missing.
    original: Option<Shared>,
    revision: Option<Revision>,
    primary: Option<Shared>,
}

impl Workload for Admission {
    /// A policy's canary only audits, so there is nothing to withdraw.
    fn withdraw(&self, _: &ClusterContext, _: &dyn Router, _: &mut Outcome) -> CacheResult<()> {
        Ok(())
    }

    fn plan(&self, ctx: &ClusterContext, _: &dyn Router, out: &mut Outcome) -> CacheResult<()> {
        // Policies of different kinds may share a name, and their revisions a namespace.
        let mut spec = ctx.spec.clone();
        spec.block.workload.name = format!("{}.{}", ctx.kind().name().to_lowercase(), ctx.workload());
        let (revisions_ctx, cluster_ctx) =
            (ClusterContext { spec: &spec, ..*ctx }, ClusterContext { spec: &spec, namespace: "", ..*ctx });
        let (snapshot, desired) = (Snapshot::read(&cluster_ctx, &revisions_ctx, ctx.workload())?, ctx.desired);
        if let Some(problem) = snapshot.conflict() {
            out.conflict(problem);
            return Ok(());
        }
        let stamps = [&snapshot.original, &snapshot.primary].into_iter().flatten().filter_map(|one| one.number(EPOCH));
        out.observed.epoch = stamps.max().unwrap_or(0);
        if out.observed.epoch > desired.epoch {
            return Ok(());
        }
        let is_managed = desired.primary.is_some() && !desired.adopting && !desired.leave;
        let committed = is_managed || snapshot.enforced().is_some() || snapshot.is_claimed();
        if committed {
            let noted = |object: &Option<Shared>, key| object.as_ref()?.annotation(key).map(str::to_owned);
            out.observed.serving = Some(snapshot.enforced().unwrap_or(NOTHING).into());
            out.observed.baseline = snapshot.enforced().and_then(|_| noted(&snapshot.primary, BASELINE));
            out.observed.rejected = noted(&snapshot.original, REJECTED);
        }
        if desired.leave {
            // If a policy is enforced but the desired state has no primary, the hub was restored from an older backup.
            // Wait for the hub to set a primary.
            return if committed && desired.primary.is_none() { Ok(()) } else { removal::leave(&snapshot, out) };
        }
        let is_usable = inspection::inspect(&snapshot, committed, out);
        // Until the policy is adopted, check that it has not changed since the desired state was computed.
        if desired.primary.is_some() && (committed || (is_usable && desired.primary.as_deref() == snapshot.start())) {
            snapshot.manage(is_usable, out)?;
        }
        snapshot.report_source(committed, is_usable, out);
        Ok(())
    }
}

impl<'a> Snapshot<'a> {
    fn read(
        ctx: &'a ClusterContext<'a>,
        revisions_ctx: &'a ClusterContext<'a>,
        name: &'a str,
    ) -> CacheResult<Snapshot<'a>> {
        let (kind, store) = (ctx.kind(), Store::read(revisions_ctx));
        let (original, primary) = (ctx.get(kind, name), ctx.get(kind, &copy_name(name, Role::Primary)));
        let (original, primary, store) = (original?, primary?, store?);
        let mut snapshot =
            Snapshot { ctx, revisions_ctx, kind, name, engine: engine(kind), store, original, revision: None, primary };
        snapshot.revision = snapshot.capture()?;
        Ok(snapshot)
    }

    fn capture(&self) -> CacheResult<Option<Revision>> {
        let Some(original) = &self.original else { return Ok(None) };
        let mut content = Object(json!({"spec": {}}));
        for (field, value) in json::fields(&original["spec"]) {
            content.set(&["spec", field], value.clone());
        }
        self.engine.strip_mode(&mut content.0["spec"]);
        if self.kind == Kind::AdmissionBinding {
            let policy = self.ctx.get(Kind::AdmissionPolicy, json::text(&original["spec"]["policyName"]))?;
            let Some(policy) = policy else { return Ok(None) };
            content.set(&["policy"], policy["spec"].clone());
            content.set(&["spec", "policyName"], Value::Null);
        }
        let autogen = "pod-policies.kyverno.io/autogen-controllers";
        content.set(&["annotations", autogen], original.annotation(autogen));
        Ok(Some(Revision::new(content.0, Default::default())))
    }

    fn title(&self) -> String {
        format!("{} {}", self.kind, self.name)
    }

    fn mode(&self) -> Option<Mode> {
        self.original.as_ref().map(|original| self.engine.mode(&original["spec"]))
    }

    /// The revision that the primary enforces.
    fn enforced(&self) -> Option<&str> {
        self.primary.as_ref().filter(|live| self.engine.mode(&live["spec"]) == Mode::Enforce)?.annotation(REVISION)
    }

    fn is_claimed(&self) -> bool {
        self.original.as_ref().is_some_and(|original| original.annotation(OWNER) == Some(self.ctx.owner))
    }

    /// The revision to adopt, which is whatever the user's object already enforces. Only that skips the audit.
    fn start(&self) -> Option<&str> {
        let revision = self.revision.as_ref()?;
        Some(if self.mode()? == Mode::Audit { NOTHING } else { &revision.hash })
    }

    fn conflict(&self) -> Option<Note> {
        let has_other_owner = |live: &&Shared| live.annotation(OWNER).is_some_and(|owner| owner != self.ctx.owner);
        let is_taken =
            |live: &&Shared| !self.ctx.owns(live) || (has_other_owner(live) && live.annotation(LEFT).is_none());
        let taken = self.original.as_ref().filter(has_other_owner).or(self.primary.as_ref().filter(is_taken));
        taken.map(|live| self.ctx.name_taken(self.kind, live))
    }

    fn manage(&self, is_usable: bool, out: &mut Outcome) -> CacheResult<()> {
        let desired = self.ctx.desired;
        let primary = copies::enforce(self, false, out)?;
        let is_loaded = copies::audit(self, out)?;
        // A policy that already enforces keeps doing so until every replica of its engine has loaded the copy.
        let may_switch_to_audit = self.is_claimed()
            || !desired.adopting
            || (out.observed.rolled && primary.is_none_or(|live| self.has_drained(live.time(copies::WRITTEN), out)));
        if may_switch_to_audit {
            original::plan(self, is_usable, is_loaded, out);
        }
        if let Some(revision) = desired.preflight.as_ref().and_then(|hash| self.stored(hash, out)) {
            out.observed.preflight = out.known(inspection::refusal(self, revision)).map(|why| why.map_or(Ok(()), Err));
        }
        if let Some(current) = &self.revision {
            let needed: Vec<&str> = desired.keep.iter().map(String::as_str).collect();
            let pruned = self.store.prune(self.revisions_ctx, &needed, current, out);
            out.known(pruned);
        }
        Ok(())
    }

    /// Stores the revision of the user's object, and reports it once it is stored.
    fn report_source(&self, committed: bool, adoptable: bool, out: &mut Outcome) {
        let Some(revision) = self.revision.as_ref().filter(|_| committed || adoptable) else { return };
        let stored = self.store.keep(self.revisions_ctx, revision, out);
        if out.known(stored) != Some(true) {
            return;
        }
        let hash = self.start().filter(|_| !committed).unwrap_or(&revision.hash);
        let baseline = self.ctx.desired.baseline.as_deref().filter(|baseline| committed && *baseline != hash);
        let paths = baseline.map(|baseline| match self.store.get(baseline) {
            Some(baseline) => change::between(baseline, revision).1,
            None => vec![self.title()],
        });
        // The identity is the hash of the whole content, so that a rejected policy is also recognised in a cluster that
        // joins with no baseline.
        let change = baseline.map(|_| Change { revision: hash.into(), identity: hash.into(), ..Change::default() });
        let paths = paths.unwrap_or_default();
        out.observed.source = Some(SourceWorkload {
            revision: hash.into(),
            images: Vec::new(),
            adoptable,
            change,
            paths,
            parts: Default::default(),
        });
    }

    /// Finds the revision with this hash in the user's object or the store, and warns if it is missing.
    fn stored(&self, hash: &str, out: &mut Outcome) -> Option<&Revision> {
        let found = self.revision.as_ref().filter(|current| current.hash == hash).or(self.store.get(hash));
        if found.is_none() {
            let namespace = self.revisions_ctx.namespace;
            let message = Message::new(
                format!("revision {hash} was deleted from namespace {namespace}"),
                "restore it, or release another",
            );
            out.observed.warnings.push(Note::new(Reason::RevisionMissing, message));
            out.observed.lacks_revision |= self.ctx.desired.primary.as_deref() == Some(hash);
        }
        found
    }

    fn has_drained(&self, since: Option<Timestamp>, out: &mut Outcome) -> bool {
        self.ctx.has_passed(self.ctx.spec.policy().drain().max(copies::LOADING), since, out)
    }
}

#[cfg(test)]
mod tests;
