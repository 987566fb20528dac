//! Releases Deployments and DaemonSets. The source workload is parked, and a primary and a canary are cloned from its
//! revisions.

pub mod adoption;
mod budgets;
mod canary;
mod capacity;
pub mod clone;
mod digests;
mod drift;
pub mod eject;
mod history;
pub mod parking;
pub mod primary;
mod propagation;
mod removal;
pub mod rerouting;
mod restart;
mod rollback_target;
mod services;
mod serving;
pub mod shape;
pub mod size;
pub mod status;
mod subsets;
#[cfg(test)]
mod tests;
mod withdrawal;
mod worker;

use super::{
    Workload,
    autoscaler::Autoscalers,
    change,
    revision::{REVISION, Revision, Store},
    service,
    takeover::{self, Progress},
};
use crate::{
    context::{CacheResult, ClusterContext, EPOCH, LEFT, Lookup, OWNER, Outcome, Role, record},
    traffic::{self, Router, Routes},
};
use tidegate_api::{
    Labels, Message, Note, Reason, RoutingProvider,
    object::{Kind, Object, Shared},
};

/// The annotation on the primary that records since when traffic may depend on it.
pub const SERVING: &str = "tidegate.dev/serving-since";

/// The annotation on the primary that records since when the Service and the routes have pointed at it. It is removed
/// once the source workload is parked.
pub const SWITCHED: &str = "tidegate.dev/switched-since";

pub struct Cloned;

/// What one reconcile has read.
pub struct Snapshot<'a> {
    pub ctx: &'a ClusterContext<'a>,
    router: &'a dyn Router,
    routes: Routes,
    pub store: Store,
    pub primary: Option<Shared>,
    pub canary: Option<Shared>,
    /// The user's workload, from which the clones are made.
    pub source: Lookup,
    pub service: Lookup,
    autoscalers: Option<Autoscalers>,
    /// The source workload's revision, if it could be read and none of its configuration is missing.
    revision: Option<Revision>,
    /// Whether a ConfigMap or Secret that the source workload needs is known to be missing.
    incomplete: bool,
}

impl Workload for Cloned {
    fn plan(&self, ctx: &ClusterContext, router: &dyn Router, out: &mut Outcome) -> CacheResult<()> {
        let mut snapshot = Snapshot::read(ctx, router, out)?;
        if takeover::plan(&snapshot, out)? == Progress::Unfinished {
            return Ok(());
        }
        if let Some(problem) = snapshot.conflict()? {
            out.conflict(problem);
            return Ok(());
        }
        out.observed.share = snapshot.routes.share;
        out.observed.epoch = snapshot.epoch();
        if out.observed.epoch > ctx.desired.epoch {
            return Ok(());
        }
        snapshot.capture(out);
        let committed = snapshot.is_committed();
        if committed && let Some(primary) = &snapshot.primary {
            out.observed.serving = primary.annotation(REVISION).map(str::to_owned);
            record::read(primary, |hash| snapshot.store.get(hash).is_some(), &mut out.observed);
        }
        out.observed.paused = snapshot.paused();
        out.observed.unmanaged = !committed && snapshot.source.is_known();

        match (ctx.desired.leave, committed, &ctx.desired.primary) {
            // If a primary serves but the desired state has none, the hub was restored from an older backup. Wait for
            // the hub to set a primary.
            (_, true, None) if snapshot.primary.is_some() => {}
            _ if committed && !rerouting::clear(&snapshot, out)? => {}
            (true, ..) => removal::leave(&snapshot, committed, out)?,
            _ if ctx.has_service() && snapshot.source.is_absent() && snapshot.service.is_absent() => {
                removal::clear(&snapshot, out)?
            }
            (false, true, Some(_)) => snapshot.manage(out)?,
            _ if snapshot.source.is_known() => adoption::adopt(&snapshot, out)?,
            _ => {}
        }
        if !ctx.desired.leave {
            snapshot.report_source(out);
        }
        Ok(())
    }

    fn withdraw(&self, ctx: &ClusterContext, router: &dyn Router, out: &mut Outcome) -> CacheResult<()> {
        withdrawal::plan(ctx, router, out)
    }
}

impl<'a> Snapshot<'a> {
    /// Reads the cluster. A rollback needs only the clones, the routes and the revisions, so other reads may fail.
    fn read(ctx: &'a ClusterContext<'a>, router: &'a dyn Router, out: &mut Outcome) -> CacheResult<Snapshot<'a>> {
        let [primary, canary] = Role::BOTH.map(|role| ctx.get(ctx.kind(), &role.workload(ctx.workload())));
        let (routes, store) = (router.observe(ctx), Store::read(ctx));
        Ok(Snapshot {
            source: out.lookup(ctx.get(ctx.kind(), ctx.workload())),
            service: out.lookup(if ctx.has_service() { ctx.get(Kind::Service, ctx.service()) } else { Ok(None) }),
            autoscalers: out.known(Autoscalers::find(ctx)),
            ctx,
            router,
            routes: routes?,
            store: store?,
            primary: primary?,
            canary: canary?,
            revision: None,
            incomplete: false,
        })
    }

    pub fn source(&self) -> Option<&Shared> {
        self.source.found()
    }

    pub fn service(&self) -> Option<&Shared> {
        self.service.found()
    }

    /// The hash of the source workload's revision, if that is known.
    fn source_hash(&self) -> Option<&String> {
        self.revision.as_ref().map(|revision| &revision.hash)
    }

    /// The highest epoch on the routes and the clones.
    fn epoch(&self) -> u32 {
        let stamps = [&self.primary, &self.canary].into_iter().flatten().filter_map(|own| own.number(EPOCH));
        stamps.fold(self.routes.epoch, u32::max)
    }

    /// The labels in the user's pod template.
    fn own_labels(&self) -> Option<Labels> {
        self.source().map(|source| source.as_workload().pod_labels())
    }

    /// The workload on which someone has run `kubectl rollout pause`.
    fn paused(&self) -> Option<String> {
        let workloads = [self.source(), self.primary.as_ref()];
        let paused = workloads.into_iter().flatten().find(|one| one.as_workload().is_paused())?;
        Some(format!("{}/{}", self.ctx.kind().name().to_lowercase(), paused.name()))
    }

    /// Whether there is no router, so that the canary's share follows from its number of pods.
    fn splits_by_pod_count(&self) -> bool {
        self.ctx.spec.block.traffic_routing_provider == RoutingProvider::None
    }

    /// Whether the cluster would accept the routes that a release needs. If not, reports why.
    fn are_routes_accepted(&self, out: &mut Outcome) -> bool {
        let usable = self.service().filter(|service| service::problem(self.ctx, Some(service)).is_none());
        usable.is_none_or(|service| traffic::are_accepted(self.ctx, self.router, service, out))
    }

    /// Returns a problem if someone else's object has a name that tidegate needs.
    fn conflict(&self) -> CacheResult<Option<Note>> {
        let ctx = self.ctx;
        if let Some(primary) = &self.primary
            && primary.annotation(OWNER) != Some(ctx.owner)
            && primary.annotation(LEFT).is_none()
        {
            return Ok(Some(ctx.name_taken(ctx.kind(), primary)));
        }
        if let Some(foreign) = [&self.primary, &self.canary].into_iter().flatten().find(|one| !ctx.owns(one)) {
            return Ok(Some(ctx.name_taken(ctx.kind(), foreign)));
        }
        if self.is_committed() { Ok(None) } else { self.service_name_taken() }
    }

    fn service_name_taken(&self) -> CacheResult<Option<Note>> {
        let ctx = self.ctx;
        if !ctx.has_service() {
            return Ok(None);
        }
        let found =
            service::own_names(ctx).map(|name| ctx.get(Kind::Service, &name)).collect::<CacheResult<Vec<_>>>()?;
        Ok(found.iter().flatten().find(|one| !ctx.owns(one)).map(|one| ctx.name_taken(Kind::Service, one)))
    }

    /// Whether traffic may depend on the primary.
    pub fn is_committed(&self) -> bool {
        // If the primary fails before the source workload is parked, traffic returns to the source workload.
        let original_serves = self.ctx.desired.adopting && status::has_ready_pods(self.source());
        let serves = |primary: &Shared| {
            primary.annotation(SERVING).is_some() && (status::available(primary) > 0 || !original_serves)
        };
        self.primary.as_ref().is_some_and(serves) || self.source().is_some_and(|source| parking::is_gated(source))
    }

    fn capture(&mut self, out: &mut Outcome) {
        let Some(source) = self.source() else { return };
        match out.known(Revision::capture(self.ctx, &self.store, parking::own_pod_template(source))) {
            Some(Ok(revision)) => self.revision = Some(revision),
            Some(Err(problem)) => {
                out.problem(problem);
                self.incomplete = true;
            }
            None => {}
        }
    }

    /// Stores the source workload's revision, and reports it once it is stored.
    pub fn report_source(&self, out: &mut Outcome) {
        let ctx = self.ctx;
        if self.source.is_absent() {
            let serving = if self.primary.is_some() { ", and the primary goes on serving" } else { "" };
            let message = Message::new(
                format!("{} {}/{} does not exist{serving}", ctx.kind(), ctx.namespace, ctx.workload()),
                "create it, or correct spec.workload",
            );
            out.problem(Note::new(Reason::WorkloadMissing, message));
        }
        let Some(source) = self.source() else { return };
        if self.service.is_known()
            && let Some(problem) = service::problem(ctx, self.service())
        {
            out.problem(problem);
        }
        let inspected = self.router.inspect(ctx, source, out);
        let inspected = out.known(inspected).is_some();
        let Some(revision) = &self.revision else { return };
        let adoptable = inspected && out.observed.problem.is_none() && adoption::is_adoptable(self, source, out);
        if !adoptable && ctx.desired.primary.is_none() {
            return;
        }
        let stored = self.store.keep(ctx, revision, out);
        if out.known(stored) != Some(true) || restart::pending(self).is_some() {
            return;
        }
        out.observed.source = Some(change::describe(ctx, &self.store, revision, adoptable));
    }

    /// The stored revision with this hash. If that was deleted, the source workload's revision is used if it matches.
    fn find_revision(&self, hash: &str) -> Option<&Revision> {
        self.store.get(hash).or(self.revision.as_ref().filter(|current| current.hash == hash))
    }

    /// As `find_revision`, with a warning if there is none.
    fn revision(&self, hash: &str, out: &mut Outcome) -> Option<&Revision> {
        let found = self.find_revision(hash);
        if found.is_none() {
            let message = Message::new(
                format!("the ControllerRevision of revision {hash} in namespace {} was deleted", self.ctx.namespace),
                "restore it, or release a new revision",
            );
            out.observed.warnings.push(Note::new(Reason::RevisionMissing, message));
            out.observed.lacks_revision |= self.ctx.desired.primary.as_deref() == Some(hash);
        }
        found
    }

    /// Whether traffic has drained since the time in `object`'s annotation `key`. Without a Service there is no wait.
    pub fn has_drained(&self, object: &Object, key: &str, out: &mut Outcome) -> bool {
        if self.ctx.has_service() { self.has_waited(object, key, out) } else { object.time(key).is_some() }
    }

    /// Whether `drainSeconds` have passed since the time in `object`'s annotation `key`.
    fn has_waited(&self, object: &Object, key: &str, out: &mut Outcome) -> bool {
        self.ctx.has_passed(self.ctx.spec.policy().drain(), object.time(key), out)
    }
}
