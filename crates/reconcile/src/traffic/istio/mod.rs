//! The router for Istio. It sets weights in the user's own VirtualServices if any route to the Service, and otherwise
//! in a generated one.
//!
//! The user's VirtualServices are split only while there is a canary. The rest of the time they are exactly as written,
//! and reach the primary through the Service's selector, so a sync tool has nothing to correct.

mod descriptor;
mod export;
mod extras;
mod generated;
mod inspection;
pub mod metrics;
pub(super) mod multicluster;
mod narrowing;
mod ours;
mod route_context;
mod rules;
mod servers;
mod split;
#[cfg(test)]
mod tests;
mod theirs;

use super::{Proposal, Router, Routes, Want, edit_route, purpose};
use crate::context::{CacheMiss, CacheResult, ClusterContext, EPOCH, Outcome};
pub use descriptor::{DESCRIPTOR, DESTINATION_RULE, ISTIO_GATEWAY, VIRTUAL_SERVICE};
use extras::Extras;
use route_context::RouteContext;
use split::Splitter;
pub use theirs::move_to_service;
use tidegate_api::{
    Share, Weight,
    object::{Object, Shared},
};

const MESH: &str = "mesh";

pub struct Istio;

/// The VirtualServices that are relevant to one Service.
struct Found {
    /// The generated VirtualService, which has the Service's name.
    ours: Option<Shared>,
    /// A user's VirtualService that has the Service's name, or its host in the mesh, and doesn't route to it.
    conflicting: Option<Shared>,
    /// The user's VirtualServices that route to the Service.
    theirs: Vec<Shared>,
}

impl Found {
    fn read(ctx: &ClusterContext, splitter: &Splitter) -> CacheResult<Found> {
        let mut theirs = ctx.reader.mentioning(VIRTUAL_SERVICE, ctx.service())?;
        let named = ctx.get(VIRTUAL_SERVICE, ctx.service())?;
        let ours = named.clone().filter(|named| ctx.owns(named) || super::own::is_left_behind(named));
        theirs.retain(|routes| ours.as_ref().is_none_or(|ours| ours.uid() != routes.uid()));
        let conflicting = named
            .filter(|_| ours.is_none())
            .or_else(|| theirs.iter().find(|routes| generated::is_for_mesh_host(ctx, routes)).cloned());
        theirs.retain(|routes| splitter.concerns(routes));
        Ok(Found { ours, conflicting: conflicting.filter(|routes| !splitter.concerns(routes)), theirs })
    }
}

impl Router for Istio {
    fn observe(&self, ctx: &ClusterContext) -> CacheResult<Routes> {
        let splitter = Splitter::new(ctx.namespace, ctx.service());
        let found = Found::read(ctx, &splitter)?;
        let all = || found.ours.iter().chain(&found.theirs);
        Ok(Routes {
            share: all().map(|routes| splitter.share(routes)).fold(Share::NONE, Share::union),
            epoch: all().filter_map(|routes| routes.number(EPOCH).max(splitter.epoch(routes))).max().unwrap_or(0),
        })
    }

    fn plan(&self, ctx: &ClusterContext, service: Option<&Object>, want: Want, out: &mut Outcome) -> CacheResult<bool> {
        let has_canary_traffic = matches!(want, Want::Split(share) if !share.is_none());
        if !ctx.reader.serves(VIRTUAL_SERVICE)? {
            return Ok(!has_canary_traffic);
        }
        let splitter = Splitter::new(ctx.namespace, ctx.service());
        let found = Found::read(ctx, &splitter)?;
        let rules = rules::plan(ctx, want != Want::Removed, out);
        let are_rules_ready = out.known(rules).unwrap_or(false);
        let service = service.filter(|_| are_rules_ready);
        let renderable = service.filter(|service| !generated::has_tls_main_port(ctx, service));
        let mut done = ours::plan(ctx, &splitter, &found, renderable, want, out)?;
        for live in &found.theirs {
            done &= theirs::plan(ctx, &splitter, live, want, service.is_some(), out)?;
        }
        // A problem with the DestinationRules must not delay a rollback or a removal.
        Ok(done && (are_rules_ready || matches!(want, Want::Idle | Want::Split(Share::NONE) | Want::Leaving)))
    }

    fn inspect(&self, ctx: &ClusterContext, workload: &Object, out: &mut Outcome) -> CacheResult<()> {
        inspection::inspect(ctx, workload, out)?;
        multicluster::inspect(ctx, out)
    }

    fn proposals(&self, ctx: &ClusterContext, service: &Object) -> CacheResult<Vec<Proposal>> {
        if !ctx.reader.serves(VIRTUAL_SERVICE)? {
            return Ok(Vec::new());
        }
        let splitter = Splitter::new(ctx.namespace, ctx.service());
        let found = Found::read(ctx, &splitter)?;
        let mut routes = Vec::new();
        if ours::is_needed(ctx, &found) && found.conflicting.is_none() && !generated::has_tls_main_port(ctx, service) {
            let wanted = match (ours::render(ctx, found.ours.as_ref(), service, Weight::ZERO), &found.ours) {
                // If a read fails, a reconcile also leaves the spec as it is.
                (Err(CacheMiss::Failed(_)), Some(live)) => Some(Object::clone(live)),
                (rendered, _) => rendered?,
            };
            routes.extend(wanted.map(|wanted| (found.ours.clone(), wanted)));
        }
        for live in &found.theirs {
            let mut wanted = Object::clone(live);
            splitter.split(&mut wanted, ctx.desired.epoch);
            routes.push((Some(live.clone()), wanted));
        }
        let mut all = Vec::new();
        for share in super::distinct_shares(ctx) {
            for (live, mut wanted) in routes.iter().cloned() {
                apply_share(ctx, &splitter, &mut wanted, share)?;
                all.push(Proposal { kind: VIRTUAL_SERVICE, live, wanted });
            }
        }
        Ok(all)
    }
}

/// Whether changing to `share` only takes traffic away from the canary.
fn is_lowering(splitter: &Splitter, routes: &Object, share: Share) -> bool {
    let current = splitter.share(routes);
    current.exceeds(share) && !share.exceeds(current)
}

/// Gives the canary `share` of routes that are split.
fn apply_share(ctx: &ClusterContext, splitter: &Splitter, routes: &mut Object, share: Share) -> CacheResult<()> {
    let (extras, none) = (Extras::of(ctx, share), Extras::default());
    // Lowering the share must not depend on Istio accepting anything new. The next reconcile updates the rest.
    let lowering = is_lowering(splitter, routes, share);
    splitter.withdraw(routes, if lowering { &extras } else { &none });
    splitter.set_weight(routes, share.weight);
    if !lowering && !extras.is_empty() {
        splitter.extend(routes, &extras, &RouteContext::read(ctx.reader, routes)?);
    }
    Ok(())
}

/// The Service that Istio's `host` names from a rule in `namespace`, as name and namespace.
fn resolve<'a>(host: &'a str, namespace: &'a str) -> Option<(&'a str, &'a str)> {
    let mut parts = host.split('.');
    match (parts.next()?, parts.next(), parts.next()) {
        (name, None, _) => Some((name, namespace)),
        (name, Some(namespace), None | Some("svc")) => Some((name, namespace)),
        _ => None,
    }
}

/// `host` with another Service's name, written the same way.
fn rename(host: &str, name: &str) -> String {
    host.split_once('.').map_or_else(|| name.into(), |(_, domain)| format!("{name}.{domain}"))
}
