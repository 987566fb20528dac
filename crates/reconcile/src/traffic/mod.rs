//! Routers, which split a Service's traffic between the primary and the canary.

pub mod alb;
#[cfg(test)]
mod conformance;
mod descriptor;
pub mod detection;
pub mod dialect;
mod edits;
pub mod gateway;
pub mod istio;
pub mod kuma;
pub mod nginx;
pub mod none;
mod own;
mod rules;
mod shared_mesh;
mod staging;
mod sticky;
mod unsplit;

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use crate::{
    context::{CacheResult, ClusterContext, Outcome, Purpose},
    traffic::istio::VIRTUAL_SERVICE,
};
use tidegate_api::{
    Message, Note, Reason, RequestMatch, RoutingProvider, Share, TrafficRouting, Weight,
    object::{Kind, Object, Shared, name},
    validate::{self, RouterAbilities},
};

pub use descriptor::{
    Descriptor, Installation, InstalledIf, RouteVariable, Sidecars, Subsets, descriptor, descriptors,
};
pub use unsplit::recorded_fields;

const RETRY_DRY_RUN: SignedDuration = SignedDuration::from_secs(30);

/// The observed state of the routes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Routes {
    /// The largest share that any route gives the canary.
    pub share: Share,
    /// The highest epoch stamped on a route.
    pub epoch: u32,
}

/// The desired state of the routes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Want {
    /// Traffic goes to the user's Service, and the objects that routes to its copies will need exist.
    Prepared,
    /// Like `Prepared`, while the primary can still serve. Traffic leaves the primary's Service only once the proxies
    /// know the user's Service.
    Leaving,
    /// The primary serves, and there is no canary.
    Idle,
    /// The canary has this share.
    Split(Share),
    /// None of tidegate's objects or edits are left.
    Removed,
}

pub trait Router: Sync {
    fn observe(&self, ctx: &ClusterContext) -> CacheResult<Routes>;

    /// Queues the writes that lead toward `want`, and returns whether the routes already match it. `service` provides
    /// the ports. Without it, no route may begin to use the Service's copies, and no route that uses them may be
    /// removed. Lowering a weight must work whatever else is wrong.
    fn plan(&self, ctx: &ClusterContext, service: Option<&Object>, want: Want, out: &mut Outcome) -> CacheResult<bool>;

    /// Called while a canary has no pods yet. Returns whether they may start. `service` is as for `plan`.
    fn prepare_canary(&self, _: &ClusterContext, _service: Option<&Object>, _: &mut Outcome) -> CacheResult<bool> {
        Ok(true)
    }

    /// Called once traffic has drained from a canary. Returns whether its pods may stop.
    fn release_canary(&self, _: &ClusterContext, _: &mut Outcome) -> CacheResult<bool> {
        Ok(true)
    }

    /// Reports what would keep the routes from working for the pods of `workload`.
    fn inspect(&self, ctx: &ClusterContext, workload: &Object, out: &mut Outcome) -> CacheResult<()>;

    /// Each version of each route that a release would write, for dry runs.
    fn proposals(&self, ctx: &ClusterContext, service: &Object) -> CacheResult<Vec<Proposal>>;
}

/// A route as a release would write it.
pub struct Proposal {
    kind: Kind,
    live: Option<Shared>,
    wanted: Object,
}

/// Dry-runs the routes, and returns whether the cluster would accept them all. If not, reports why.
pub fn are_accepted(ctx: &ClusterContext, router: &dyn Router, service: &Object, out: &mut Outcome) -> bool {
    // The result of a dry run is cached by its request, so the request must not depend on the time.
    let desired = ctx.desired.with_any_session();
    let dry_run_ctx = ClusterContext { desired: &desired, now: Timestamp::UNIX_EPOCH, ..*ctx };
    let Some(mut proposals) = out.known(router.proposals(&dry_run_ctx, service)) else { return false };
    proposals.retain(|one| one.live.as_deref() != Some(&one.wanted));
    let mut accepted = true;
    for Proposal { kind, live, wanted } in &proposals {
        let refusal = out.known(ctx.reader.dry_run(*kind, live.as_deref(), wanted));
        accepted &= refusal == Some(None);
        if let Some(why) = refusal.flatten() {
            let (namespace, name) = (wanted.namespace(), wanted.name());
            let message = Message::new(
                format!("the cluster would refuse {kind} {namespace}/{name}"),
                format!("correct trafficRouting: {why}"),
            );
            out.problem(Note::new(Reason::RouteRefused, message));
            // No watch reports that an admission webhook has changed, so retry on a timer.
            out.wake_at(ctx.now + RETRY_DRY_RUN);
        }
    }
    accepted
}

/// Moves a route that another controller pointed at the primary's copy of the Service to the Service itself, and
/// returns whether that is complete. The route's rules must have the two copies as a pair.
pub fn move_to_service(ctx: &ClusterContext, kind: Kind, route: &mut Object, out: &mut Outcome) -> bool {
    match kind {
        VIRTUAL_SERVICE => istio::move_to_service(ctx, route, out),
        _ => rules::move_to_service(ctx, kind, route, out),
    }
}

/// The shares of a release's first three steps, which between them use every kind of rule.
fn first_shares(ctx: &ClusterContext) -> Vec<Share> {
    ctx.spec.policy().steps().iter().take(3).map(|step| step.share).collect()
}

/// One share for each form that the routes take in a release.
fn distinct_shares(ctx: &ClusterContext) -> Vec<Share> {
    let mut shares = first_shares(ctx);
    shares.dedup_by_key(|share| (share.extra, share.weight.is_zero(), share.weight == Weight::FULL));
    shares
}

pub fn router(provider: RoutingProvider) -> &'static dyn Router {
    descriptor(provider).router
}

/// The `appProtocol` for the copies of one of `service`'s ports.
pub fn app_protocol(ctx: &ClusterContext, service: &Object, port: &Value) -> Value {
    match (descriptor(ctx.spec.block.traffic_routing_provider).default_app_protocol, &port["appProtocol"]) {
        (Some(default), Value::Null) => default(ctx, service, port).into(),
        (_, own) => own.clone(),
    }
}

fn abilities(ctx: &ClusterContext) -> &'static RouterAbilities {
    &descriptor(ctx.spec.block.traffic_routing_provider).abilities
}

fn routing(ctx: &ClusterContext) -> TrafficRouting {
    ctx.spec.policy().traffic_routing.clone().unwrap_or_default()
}

/// The entries of `trafficRouting.match` that are safe to use. An invalid spec is still rendered, and ignoring one
/// condition of an entry would send the canary more than was asked for, so whole entries are dropped.
fn request_matches(ctx: &ClusterContext) -> Vec<RequestMatch> {
    let mut all = routing(ctx).matches.unwrap_or_default();
    let is_sound = validate::requests::match_faults(&all).is_empty();
    all.retain(|one| is_sound && abilities(ctx).lacks(one).is_none());
    all
}

/// Whether some hostname matches both patterns. Each may begin with a wildcard.
fn hosts_overlap(one: &str, other: &str) -> bool {
    let covers = |wide: &str, host: &str| wide.strip_prefix('*').map_or(wide == host, |end| host.ends_with(end));
    covers(one, other) || covers(other, one)
}

fn purpose(share: Share) -> Purpose {
    if share.is_none() { Purpose::RouteAllToPrimary } else { Purpose::GiveCanary(share) }
}

/// Queues an edit of a route. Returns true if the route already equals `wanted`.
fn edit_route(kind: Kind, live: &Shared, mut wanted: Object, purpose: Purpose, out: &mut Outcome) -> bool {
    unsplit::record(live, &mut wanted);
    let moves = live["spec"] != wanted["spec"];
    let done = out.edit(kind, live, wanted, purpose);
    if let Some(write) = out.writes.last_mut()
        && !done
    {
        write.moves_traffic = moves;
    }
    done
}

/// The prefix of the annotations that record a split. One route can lead to several managed Services, so each has its
/// own annotation.
const SPLIT_PREFIX: &str = "split.tidegate.dev/";

fn split_key(namespace: &str, service: &str) -> String {
    service_key(SPLIT_PREFIX, namespace, service)
}

fn service_key(prefix: &str, namespace: &str, service: &str) -> String {
    format!("{prefix}{}", name::bounded(&format!("{service}.{namespace}"), "", name::LABEL))
}
