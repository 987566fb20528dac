//! Turns one reconcile's edits of propagated objects into overrides, and delays the writes that must wait for Karmada.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::{
    Id, STAMP,
    edits::{self, Edit, Path, TEMPLATE, value_at},
    is_propagated, policy,
    simulated_apply::SimulatedApply,
    source::Source,
};
use crate::{
    context::{Action, CacheMiss, CacheResult, ClusterContext, ClusterReader, Outcome, Write},
    traffic,
};
use tidegate_api::{
    Note, Reason,
    object::{
        Kind, Object, Shared,
        json::{covers, digest},
    },
    some_of,
};

/// The kinds that a reconcile may edit, besides the workload's and the routers'.
const EDITED: [Kind; 5] = [Kind::Autoscaler, Kind::Budget, Kind::ScaledObject, Kind::Service, Kind::VerticalAutoscaler];

/// On a member's object, the generation of the user's object that it was made from.
const GENERATION: &str = "resourcetemplate.karmada.io/generation";

pub struct Translator<'a> {
    pub ctx: &'a ClusterContext<'a>,
    /// Karmada's own API server.
    pub karmada_api: &'a dyn ClusterReader,
    pub cluster: &'a str,
    /// Runs a reconcile.
    pub plan: &'a dyn Fn(&ClusterContext) -> CacheResult<Outcome>,
    /// Whether Karmada has been behind for so long that a withdrawal of traffic is also written directly to the member.
    pub overdue: bool,
    /// Whether the canary may still be draining. Karmada may have restored an old weight too briefly for a watch to see
    /// it.
    pub draining: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum OverrideState {
    /// The member has the current version of all of tidegate's overrides.
    Confirmed,
    Behind,
    /// A read is still loading, so the observed state is not reliable.
    Loading,
}

/// An object that Karmada currently propagates to this cluster.
struct PropagatedObject<'a> {
    id: &'a Id,
    live: Shared,
    source: Source,
    held: Vec<Edit>,
    /// Whether the member has the current version of tidegate's policy, or there is no policy.
    is_confirmed: bool,
}

impl PropagatedObject<'_> {
    /// Whether the member's object was made from the current generation of the user's. `None` if it has no annotation
    /// that shows this.
    fn is_current(&self) -> Option<bool> {
        Some(self.live.annotation(GENERATION)? == self.source.object.generation().to_string())
    }
}

fn after(write: &Write) -> Option<&Object> {
    let Action::Update { before, after } = &write.action else { return None };
    (is_propagated(before) && !edits::changed(before, after).is_empty()).then_some(after)
}

/// The paths that tidegate wrote directly to the member, if Karmada has not overwritten the object since.
fn directly_written(live: &Object) -> Option<BTreeSet<Path>> {
    serde_json::from_str(live.annotation(STAMP)?).ok()
}

/// A copy of `write` to make directly in the member, annotated so that the override is later updated to match. The
/// change stays in effect for as long as Karmada is stuck. Returns `None` if the object has no override.
pub fn direct_write(write: &Write) -> Option<Write> {
    let Action::Update { before, after } = &write.action else { return None };
    before.annotation(STAMP)?;
    let (mut after, mut paths) = (after.clone(), edits::changed(before, after));
    paths.extend(directly_written(before).into_iter().flatten());
    after.annotate(STAMP, Some(json!(paths)));
    Some(Write { action: Action::Update { before: before.clone(), after }, ..write.clone() })
}

impl Translator<'_> {
    pub fn translate(&self, out: &mut Outcome) -> OverrideState {
        // As in a member, only the first of several writes that are based on the same version can be made.
        let mut asked: BTreeMap<Id, Option<Write>> = BTreeMap::new();
        for write in out.writes.extract_if(.., |write| after(write).is_some()) {
            asked.entry(Id::of(write.kind, write.object())).or_insert(Some(write));
        }
        let mut states = Vec::new();
        match self.overridden() {
            Ok(ids) => ids.into_iter().for_each(|id| _ = asked.entry(id).or_default()),
            Err(unknown) => states.push(report_cache_miss(unknown, out)),
        }
        let has_left = self.ctx.desired.leave && out.observed.left;
        for (id, write) in &asked {
            let state = self
                .follow(id, write.as_ref(), has_left, out)
                .unwrap_or_else(|unknown| report_cache_miss(unknown, out));
            if state != OverrideState::Confirmed {
                let is_urgent = |write: &&Write| {
                    self.overdue && self.is_withdrawal() && (write.moves_traffic || !self.ctx.desired.leave)
                };
                out.writes.extend(write.as_ref().filter(is_urgent).and_then(direct_write));
                out.waiting(Reason::Propagating, format!("Karmada has not yet applied tidegate's override of {id}"));
            }
            states.push(state);
        }
        let state = states.into_iter().max().unwrap_or(OverrideState::Confirmed);
        // Karmada may yet deliver an earlier override, which may send traffic to what would be removed.
        if state != OverrideState::Confirmed || self.draining {
            let is_harmless = |write: &Write| matches!(write.kind, Kind::OverridePolicy | Kind::Pod);
            out.writes.retain(|write| is_harmless(write) || !write.is_removal());
        }
        if state != OverrideState::Confirmed {
            let observed = &mut out.observed;
            observed.routed = false;
            observed.adopted = false;
            observed.left = false;
        } else if has_left {
            self.report_remaining_overrides(out);
        }
        state
    }

    /// Rewrites the `PrimaryKept` warning. Its usual advice is to edit fields, which the overrides would keep hiding.
    fn report_remaining_overrides(&self, out: &mut Outcome) {
        let ids = self.overridden().unwrap_or_default();
        let serving = out.observed.images.as_ref().map_or("the running pods".into(), some_of);
        let Some(kept) =
            out.observed.warnings.iter_mut().find(|one| one.reason == Reason::PrimaryKept && !ids.is_empty())
        else {
            return;
        };
        let (kind, namespace, name) = (self.ctx.kind(), self.ctx.namespace, self.ctx.workload());
        let message = format!(
            "Karmada's {kind} {namespace}/{name} is not the revision that serves, so overrides stay to keep it from \
             running; to remove them, give it the pod template of {serving}, then add the rollout and remove it again. \
             They are {}",
            some_of(ids.iter().map(|id| policy::name(id, self.cluster)))
        );
        *kept = Note::new(kept.reason.clone(), message);
    }

    /// Whether there is no canary and no adoption in progress, so that the writes only return to a safe state.
    pub fn is_withdrawal(&self) -> bool {
        self.ctx.desired.canary.is_none() && !self.ctx.desired.adopting
    }

    fn user(&self) -> String {
        format!("{}/{}/{}", self.cluster, self.ctx.namespace, self.ctx.workload())
    }

    /// The objects that have an override that this workload needs.
    fn overridden(&self) -> CacheResult<Vec<Id>> {
        let user = self.user();
        let id = |policy: &Shared| {
            let record = policy::record(policy).filter(|record| record.users.contains(&user))?;
            let routes = traffic::descriptors().flat_map(traffic::Descriptor::written_kinds);
            let kind = EDITED
                .into_iter()
                .chain(routes)
                .chain([self.ctx.kind()])
                .find(|kind| kind.crd_name() == record.resource)?;
            Some(Id { kind, namespace: policy.namespace().into(), name: record.name })
        };
        Ok(self.karmada_api.mentioning(Kind::OverridePolicy, &user)?.iter().filter_map(id).collect())
    }

    /// Brings one object's override up to date.
    fn follow(&self, id: &Id, write: Option<&Write>, has_left: bool, out: &mut Outcome) -> CacheResult<OverrideState> {
        let policy = self.karmada_api.get(Kind::OverridePolicy, &id.namespace, &policy::name(id, self.cluster));
        let source = Source::read(self.karmada_api, self.cluster, id);
        let live = self.ctx.reader.get(id.kind, &id.namespace, &id.name)?;
        // Prefer the version that the reconcile read, so that a later change is not mistaken for one of its edits.
        let live = write.map(|write| write.object().clone().into()).or(live).filter(|live| is_propagated(live));
        let policy = policy?;
        let delete = || policy.as_ref().and_then(|policy| Write::delete(Kind::OverridePolicy, policy));
        let (live, source) = match (live, source?) {
            (Some(live), Some(source)) => (live, source),
            // Karmada no longer propagates the object. Keep the override while the object exists, in case Karmada
            // resumes.
            (Some(_), None) if !has_left => {
                out.writes.extend(write.cloned());
                return Ok(OverrideState::Confirmed);
            }
            // Delete the override, so that it doesn't apply to a later object with the same name.
            (_, None) => {
                return Ok(if out.is_done_else_queue(delete()) {
                    OverrideState::Confirmed
                } else {
                    OverrideState::Behind
                });
            }
            (None, Some(_)) => return Ok(OverrideState::Behind),
        };
        let mut record = policy.as_deref().and_then(policy::record).unwrap_or_default();
        let is_confirmed = policy.as_ref().is_none_or(|own| live.annotation(STAMP) == Some(policy::stamp(own)));
        let propagated = PropagatedObject { id, live, source, held: record.edits, is_confirmed };
        record.edits = self.edits(&propagated, write, out)?;
        record.resource = id.kind.crd_name();
        record.name = id.name.clone();
        record.users.insert(self.user());
        if has_left && record.users.len() > 1 {
            record.users.remove(&self.user());
        } else if has_left && !record.edits.iter().any(Edit::is_mark) {
            // Edits that still have a marker are kept, because they stop a revision that must not serve from running.
            record.edits.clear();
        }

        if let Some(name) = policy::overruled_by(&record.edits, &propagated.source) {
            let message = format!(
                "Karmada applies OverridePolicy {name} after tidegate's, and it overwrites what tidegate must change \
                 in {id}; give it a name that sorts before zz-tidegate"
            );
            out.problem(Note::new(Reason::Overruled, message));
            // The overlap may be only partial, and a withdrawal of traffic can't make things worse, so it continues.
            if !self.is_withdrawal() {
                return Ok(OverrideState::Behind);
            }
        }
        if propagated.source.is_evicted && !is_confirmed {
            let message = format!(
                "Karmada is evicting {id} from this cluster, and applies no override there until that ends; end the \
                 eviction, or let it finish"
            );
            out.problem(Note::new(Reason::Evicting, message));
        }
        // An empty override stays until its stamp shows that the edits have been removed from the member.
        let is_obsolete = record.edits.is_empty() && propagated.held.is_empty() && is_confirmed;
        let ensure = || policy::ensure(id, self.cluster, policy.as_ref(), &record, &propagated.source);
        if !out.is_done_else_queue(if is_obsolete { delete() } else { ensure() }) || !is_confirmed {
            return Ok(OverrideState::Behind);
        }
        // The user may have restored the template already, and then no override needs to stay.
        if has_left
            && id.kind == self.ctx.kind()
            && !propagated.source.is_evicted
            && propagated.is_current() == Some(false)
        {
            out.waiting(Reason::Propagating, format!("Karmada has not yet delivered the latest version of {id}"));
            return Ok(OverrideState::Behind);
        }
        // If a write is still needed, it is for a field that Karmada retains, or that someone has changed in the
        // member.
        out.writes.extend(write.cloned());
        Ok(OverrideState::Confirmed)
    }

    fn edits(&self, propagated: &PropagatedObject, write: Option<&Write>, out: &Outcome) -> CacheResult<Vec<Edit>> {
        let PropagatedObject { live, source, held, is_confirmed, .. } = propagated;
        let (desired, directly_written) = (self.ctx.desired, directly_written(live));
        // Only a withdrawal of traffic may replace an override that Karmada has not yet applied.
        let wanted = write.and_then(after).filter(|_| *is_confirmed || self.is_withdrawal());
        let is_in_charge = desired.primary.is_some() && out.observed.epoch <= desired.epoch;
        let is_urgent = wanted.is_some() && self.is_withdrawal() && desired.epoch == desired.withdrawn_epoch;
        if *is_confirmed && is_in_charge && held.iter().any(|edit| edit.is_outdated(source)) {
            match self.simulate_apply(propagated) {
                Err(_) if is_urgent => {}
                simulated => return simulated,
            }
        }
        let Some(wanted) = wanted.or(directly_written.as_ref().map(|_| &**live)) else { return Ok(held.clone()) };
        let mut paths = edits::changed(live, wanted);
        paths.extend(directly_written.into_iter().flatten());
        // The user may have changed a field already, in a version that has not reached the member.
        let is_current = propagated.is_current() == Some(true);
        Ok(edits::toward(wanted, held, paths, source, |path| {
            let theirs = value_at(&source.object, path);
            let was_seen = covers(value_at(live, path), theirs) || (*path == TEMPLATE && is_current);
            if was_seen { digest(theirs) } else { String::new() }
        }))
    }

    fn simulate_apply(
        &self,
        PropagatedObject { id, live, source, held, .. }: &PropagatedObject,
    ) -> CacheResult<Vec<Edit>> {
        let reader = SimulatedApply::new(self.ctx.reader, id, live, held, source);
        let out = (self.plan)(&ClusterContext { reader: &reader, ..*self.ctx })?;
        let mut writes = out.writes.iter().filter(|write| Id::of(write.kind, write.object()) == **id);
        let wanted = writes.find_map(after).unwrap_or(&reader.object);
        let mut paths = edits::changed(&reader.object, wanted);
        paths.extend(held.iter().map(|edit| edit.path.clone()));
        Ok(edits::toward(wanted, &[], paths, source, |path| digest(value_at(&source.object, path))))
    }
}

fn report_cache_miss(unknown: CacheMiss, out: &mut Outcome) -> OverrideState {
    let CacheMiss::Failed(error) = unknown else { return OverrideState::Loading };
    out.problem(Note::new(Reason::ReadFailed, format!("in Karmada: {error}")));
    OverrideState::Behind
}
