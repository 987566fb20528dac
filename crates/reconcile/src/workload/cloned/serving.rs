//! Reconciles a workload that has been adopted.

use std::collections::BTreeSet;

use super::{
    Snapshot, budgets, canary, history, parking, primary, restart, rollback_target,
    services::{self, KnownServices},
    status::has_ready_pods,
    subsets,
};
use crate::{
    context::{CacheResult, Outcome, Role},
    workload::{
        autoscaler::{ScaleTarget, vertical},
        revision::{REVISION, Revision},
        secrets, service,
    },
};
use tidegate_api::object::Kind;

impl Snapshot<'_> {
    /// Keeps the user's objects pointing at the serving primary, and runs the desired canary.
    pub fn manage(&self, out: &mut Outcome) -> CacheResult<()> {
        let desired = self.ctx.desired;
        // Pointing traffic at a primary with no ready pod is wrong only if something else has one.
        let can_serve = has_ready_pods(self.primary.as_ref()) || !has_ready_pods(self.source());
        let hold = desired.hold_size || self.canary.is_some();
        let mut known = KnownServices::read(self);
        let copied = self.copy_services(&known, out);
        let selected = services::narrow_main(self, &mut known, can_serve, out);
        let others = services::narrow_others(self, &mut known, hold, out);
        let (others, subsets) = (out.known(others), subsets::widen(self, out));
        let are_subsets_done = out.known(subsets);
        let is_unbudgeted = budgets::plan(self, desired.canary.is_some() || self.canary.is_some(), out);
        let isolated = is_unbudgeted && others.is_some_and(|others| others.done && !others.shared);
        canary::plan(self, canary::Ready { copied, selected, can_serve, isolated }, out)?;

        // A rollback doesn't wait for what can't be read.
        let is_wide =
            |done: Option<bool>| done.unwrap_or(out.observed.problem.is_some() && desired.primary == desired.baseline);
        let widened = copied && selected && is_wide(others.map(|others| others.done)) && is_wide(are_subsets_done);
        let restored = rollback_target::restore_baseline(self, out);
        out.known(restored);
        primary::plan(
            self,
            primary::Mode::Serving { hold, selected: copied && selected, widened, services: &known },
            out,
        );
        let scale_target = if hold { ScaleTarget::HeldPrimary } else { ScaleTarget::Primary };
        let are_autoscalers_done = self.primary.is_some()
            && (self.autoscalers.as_ref().is_some_and(|all| all.plan(self.ctx, scale_target, out))
                & vertical::plan(self.ctx, scale_target, out));
        let parked = parking::park(self, selected && can_serve, out);
        let released = !parked || !self.ctx.has_service() || service::release_original(self.ctx, out) == Ok(true);
        // Parking waits for the primary's pods, but a new change must not wait, because it may be the fix.
        let changed = self.revision.as_ref().is_some_and(|revision| Some(&revision.hash) != desired.primary.as_ref());
        // A re-applied selector would reach the source workload's pods for as long as it has any.
        out.observed.rolled &= !has_ready_pods(self.source());
        out.observed.restarted = restart::is_applied(self) && out.observed.rolled && out.observed.healthy;
        out.observed.adopted = ((parked && history::is_tidy(self)) || (changed && parking::shortfall(self).is_some()))
            && are_autoscalers_done
            && selected
            && copied
            && released;

        let kept = self.keep_revisions(out);
        out.known(kept);
        canary::preflight(self, out);
        Ok(())
    }

    /// Creates or updates both copies of the Service, and returns whether they are in place.
    pub fn copy_services(&self, known: &KnownServices, out: &mut Outcome) -> bool {
        if !self.ctx.has_service() {
            return true;
        }
        let pods = self.service().and_then(|original| Some((original, known.primary_pods(self, original)?)));
        let Some((original, primary)) = pods else {
            let exists = |role: Role| self.ctx.get(Kind::Service, &role.service(self.ctx.service()));
            return Role::BOTH.into_iter().all(|role| matches!(exists(role), Ok(Some(_))));
        };
        if service::own_selector(original).is_empty() {
            return false;
        }
        let canary = canary::pods(self);
        let mut copied = true;
        for (role, pods) in [(Role::Primary, &primary), (Role::Canary, canary.as_ref().unwrap_or(&primary))] {
            let copy = service::copy(self.ctx, original, role, pods, &known.reached(original.name()), out);
            copied &= out.known(copy) == Some(true);
        }
        copied
    }

    /// Keeps the revisions that may still be needed fully stored, and prunes the rest.
    fn keep_revisions(&self, out: &mut Outcome) -> CacheResult<()> {
        let (ctx, desired) = (self.ctx, self.ctx.desired);
        for revision in
            BTreeSet::from_iter([&desired.baseline, &desired.primary, &desired.canary].into_iter().flatten())
        {
            // The source workload's revision is stored when it is reported.
            let is_current = self.revision.as_ref().is_some_and(|current| current.hash == *revision);
            if !is_current && let Some(revision) = self.store.get(revision) {
                self.store.keep(ctx, revision, out)?;
            }
        }
        let running = [&self.primary, &self.canary].into_iter().flatten().filter_map(|one| one.annotation(REVISION));
        let needed: Vec<&str> = desired.keep.iter().map(String::as_str).chain(running).collect();
        // A baseline that is being stored again still needs its copies.
        let has_baseline = desired.baseline.as_deref().is_none_or(|hash| self.store.get(hash).is_some());
        // Don't prune during a rolling update, when the old pods run a revision that nothing else refers to.
        let prunable = self.revision.as_ref().filter(|_| out.observed.rolled && has_baseline);
        if let Some(current) = prunable {
            self.store.prune(ctx, &needed, current, out)?;
        }
        let mut revisions: Vec<&Revision> = needed.iter().filter_map(|hash| self.store.get(hash)).collect();
        revisions.extend(&self.revision);
        revisions.sort_by_key(|revision| &revision.hash);
        revisions.dedup_by_key(|revision| &revision.hash);
        secrets::back_up(ctx, &revisions, prunable.is_some(), out)
    }
}
