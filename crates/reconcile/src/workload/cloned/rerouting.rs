//! Takes over a primary that an earlier Rollout left with a different router or Service. That Rollout's routing objects
//! are removed first, as in a hand-back, while the primary keeps serving.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Snapshot, adoption};
use crate::{
    context::{CacheResult, ClusterContext, LEFT, Outcome, Purpose, Role, Write},
    traffic::{self, Want},
    workload::service,
};
use tidegate_api::{
    Reason, RoutingProvider,
    object::{Kind, Object},
};

/// The annotation on the primary that stores its [`Routing`].
const ROUTING: &str = "tidegate.dev/routing";

/// The annotation on the primary that records since when the earlier routes have led to the user's Service.
const UNROUTED: &str = "tidegate.dev/unrouted-since";

#[derive(PartialEq, Serialize, Deserialize)]
pub struct Routing {
    pub provider: RoutingProvider,
    pub service: String,
}

fn current(ctx: &ClusterContext) -> Routing {
    Routing { provider: ctx.spec.block.traffic_routing_provider, service: ctx.service().into() }
}

pub fn note(ctx: &ClusterContext, primary: &mut Object) {
    primary.annotate(ROUTING, Some(json!(current(ctx))));
    primary.unannotate(UNROUTED);
}

/// The primary's routing. If a removed Rollout left no annotation, it is inferred from the objects that it created.
fn earlier(ctx: &ClusterContext, primary: &Object) -> CacheResult<Option<Routing>> {
    let noted = noted(primary);
    if noted.is_some() || primary.annotation(LEFT).is_none() || ctx.desired.leave {
        return Ok(noted);
    }
    inferred(ctx).map(Some)
}

fn noted(primary: &Object) -> Option<Routing> {
    serde_json::from_str(primary.annotation(ROUTING)?).ok()
}

/// The routing that the workload has, for a caller that has no Rollout to ask.
pub fn in_use(ctx: &ClusterContext, primary: Option<&Object>) -> CacheResult<Routing> {
    if let Some(noted) = primary.and_then(noted) {
        return Ok(noted);
    }
    let mut found = inferred(ctx)?;
    if found.provider != RoutingProvider::None || found.service.is_empty() {
        return Ok(found);
    }
    // The routes may all be the user's own, edited to lead to the primary's Service.
    let copy = Role::Primary.service(&found.service);
    for &provider in RoutingProvider::ALL {
        let router = traffic::descriptor(provider);
        for &kind in router.routes.iter().filter(|&&kind| router.creates(kind)) {
            if ctx.reader.mentioning(kind, &copy)?.iter().any(|route| route["spec"].to_string().contains(&copy)) {
                found.provider = provider;
            }
        }
    }
    Ok(found)
}

/// The routing that tidegate's own objects show.
fn inferred(ctx: &ClusterContext) -> CacheResult<Routing> {
    let mut found = current(ctx);
    let copies = ctx.ours(Kind::Service)?;
    if copies.iter().all(|copy| copy.name() != Role::Primary.service(ctx.service())) {
        found.service = copies.iter().find_map(|copy| copy.name().strip_suffix("-primary")).unwrap_or("").into();
    }
    for &provider in RoutingProvider::ALL {
        // A removal that was interrupted may have left only what goes with the routes, such as DestinationRules.
        let router = traffic::descriptor(provider);
        for kind in router.permissions.iter().map(|permission| permission.kind).filter(|&kind| router.creates(kind)) {
            if !ctx.ours(kind)?.is_empty() {
                found.provider = provider;
            }
        }
    }
    Ok(found)
}

/// Whether the new Service passes the checks of an adoption. If not, reports why.
fn is_service_usable(snapshot: &Snapshot, out: &mut Outcome) -> CacheResult<bool> {
    let (Some(source), true) = (snapshot.source(), snapshot.service.is_known()) else { return Ok(false) };
    let problem = match service::problem(snapshot.ctx, snapshot.service()) {
        None => snapshot.service_name_taken()?.or(adoption::service_refusal(snapshot, source)?),
        problem => problem,
    };
    Ok(problem.map(|problem| out.problem(problem)).is_none())
}

/// Removes the earlier routing, and returns whether none is left.
pub fn clear(snapshot: &Snapshot, out: &mut Outcome) -> CacheResult<bool> {
    let (ctx, Some(primary)) = (snapshot.ctx, &snapshot.primary) else { return Ok(true) };
    let Some(old) = earlier(ctx, primary)?.filter(|old| *old != current(ctx)) else { return Ok(true) };
    if old.service != ctx.service() && !is_service_usable(snapshot, out)? {
        // Nothing has been taken over, so there is nothing to hand back.
        out.observed.left = true;
        return Ok(false);
    }
    let mut spec = ctx.spec.clone();
    spec.block.traffic_routing_provider = old.provider;
    spec.block.service_name = old.service;
    let (earlier, router) = (ClusterContext { spec: &spec, ..*ctx }, traffic::router(old.provider));

    let mut wanted = Object::clone(primary);
    if !snapshot.has_waited(primary, UNROUTED, out) {
        let has_left = router.plan(&earlier, None, adoption::leaving_routes(snapshot), out)?;
        wanted.annotate(UNROUTED, has_left.then(|| primary.time(UNROUTED).unwrap_or(ctx.now)));
        out.waiting(Reason::Draining, "traffic is draining from the routes that an earlier Rollout made");
    } else if router.plan(&earlier, None, Want::Removed, out)? {
        let names = Role::BOTH.map(|role| role.service(earlier.service()));
        let mut copies = ctx.ours(Kind::Service)?;
        copies.retain(|copy| earlier.service() != ctx.service() && names.iter().any(|name| name == copy.name()));
        out.delete_all(Kind::Service, &copies);
        if copies.is_empty() {
            note(ctx, &mut wanted);
        }
    }
    out.queue(Write::ensure(ctx.kind(), Some(primary), wanted, Purpose::RemoveEarlierRoutes));
    Ok(false)
}
