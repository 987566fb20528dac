//! The Services that tidegate makes: the primary's and the canary's copies of the user's, and one for the original
//! pods.

use serde_json::{Value, json};

use super::{Pods, has_port, own_selector, ports, selector};
use crate::context::{CacheResult, ClusterContext, Outcome, Purpose, Reach, Role, Write, copy_metadata, for_monitors};
use tidegate_api::{
    Labels, RoutingProvider,
    object::{
        Kind, Object,
        json::{set, text},
        name,
    },
};

/// Fields of the spec that a copy shares with the original. The rest would make it a second load balancer.
const SHARED: [&str; 6] = [
    "internalTrafficPolicy",
    "ipFamilyPolicy",
    "publishNotReadyAddresses",
    "sessionAffinity",
    "sessionAffinityConfig",
    "trafficDistribution",
];

/// Makes `role`'s copy of the Service, and returns whether it is there and selects the right pods.
pub fn copy(
    ctx: &ClusterContext,
    original: &Object,
    role: Role,
    pods: &Pods,
    reached: &ports::Reached,
    out: &mut Outcome,
) -> CacheResult<bool> {
    let name = role.service(ctx.service());
    let live = ctx.get(Kind::Service, &name)?;
    let mut copy = ctx.draft(Kind::Service, &name, live.as_ref());
    let has_node_ports = |service: &Object| ["NodePort", "LoadBalancer"].contains(&text(&service["spec"]["type"]));
    let router = crate::traffic::descriptor(ctx.spec.block.traffic_routing_provider);
    if role == Role::Canary && router.uses_node_ports && has_node_ports(original) {
        copy.set(&["spec", "type"], "NodePort");
    }
    // Routes still name the port in the spec, so a copy keeps it until the spec is corrected.
    if live.is_none() || has_port(ctx, original) {
        let mut ports = ports::fit(original, &copy, &pods.ports, reached, ctx.now).ports;
        for port in &mut ports {
            // The API server has chosen the copy's own node ports, if it has any.
            let own = copy.as_service().ports().iter().find(|own| own["name"] == port["name"]);
            set(port, &["nodePort"], own.map_or(Value::Null, |own| own["nodePort"].clone()));
            set(port, &["appProtocol"], crate::traffic::app_protocol(ctx, original, port));
        }
        copy.set(&["spec", "ports"], ports);
    }
    copy.set(
        &["spec", "selector"],
        json!(selector(ctx, &own_selector(original), live.as_ref(), Reach::Only(role), pods)),
    );
    SHARED.into_iter().for_each(|field| copy.set(&["spec", field], original["spec"][field].clone()));
    if live.is_none() {
        copy.set(&["spec", "ipFamilies"], original["spec"]["ipFamilies"].clone());
        copy.set(&["spec", "clusterIP"], original.as_service().is_headless().then_some("None"));
    }

    let (mut labels, mut annotations) = (for_routing(ctx, original.labels()), for_routing(ctx, original.annotations()));
    // With a router, the user's Service leaves the canary out, so a monitor that selects it must find this copy too.
    if role == Role::Canary && ctx.spec.block.traffic_routing_provider != RoutingProvider::None {
        let (selected_by, scraped_by) = for_monitors(original);
        labels.extend(selected_by);
        annotations.extend(scraped_by);
        // Flagger labels each Service with its own name, and monitors that were written for it select by that.
        labels.extend(
            copy.labels().into_iter().filter(|(key, value)| *value == name && original.labels().contains_key(key)),
        );
    }
    if let Some(extra) = if role == Role::Primary { &ctx.spec.block.primary } else { &ctx.spec.block.preview } {
        labels.extend(extra.labels.clone());
        annotations.extend(extra.annotations.clone());
    }
    copy_metadata(&mut copy, &labels, &annotations);

    let selects = live.as_ref().is_some_and(|live| live["spec"]["selector"] == copy["spec"]["selector"]);
    out.queue(Write::ensure(Kind::Service, live.as_ref(), copy, Purpose::CopyService));
    Ok(selects)
}

/// The names of the two copies, and then [`holder_name`].
pub fn own_names(ctx: &ClusterContext) -> impl Iterator<Item = String> {
    Role::BOTH.map(|role| role.service(ctx.service())).into_iter().chain([holder_name(ctx)])
}

/// The name of the Service that keeps selecting the source workload's pods while traffic drains from them.
fn holder_name(ctx: &ClusterContext) -> String {
    name::bounded(ctx.service(), "-original", name::LABEL)
}

/// Creates the Service named by [`holder_name`], and returns whether it exists. Nothing is routed to it. A mesh removes
/// a sidecar's route to its own application as soon as no Service selects the pod, and callers with stale endpoints
/// would then get errors.
pub fn hold_original(ctx: &ClusterContext, original: &Object, out: &mut Outcome) -> CacheResult<bool> {
    if ctx.reader.exists(Kind::Service, ctx.namespace, &holder_name(ctx))? {
        return Ok(true);
    }
    let mut holder = ctx.draft(Kind::Service, &holder_name(ctx), None);
    let mut ports = ports::own(original);
    for port in &mut ports {
        set(port, &["nodePort"], Value::Null);
    }
    holder.set(&["spec"], json!({"selector": own_selector(original), "ports": ports}));
    copy_metadata(&mut holder, &for_routing(ctx, original.labels()), &for_routing(ctx, original.annotations()));
    Ok(out.is_done_else_queue(Write::ensure(Kind::Service, None, holder, Purpose::KeepOriginalSelected)))
}

/// Deletes the Service named by [`holder_name`], and returns whether it is gone.
pub fn release_original(ctx: &ClusterContext, out: &mut Outcome) -> CacheResult<bool> {
    let holder = ctx.ours(Kind::Service)?.into_iter().find(|service| service.name() == holder_name(ctx));
    Ok(out.is_done_else_queue(holder.and_then(|holder| Write::delete(Kind::Service, &holder))))
}

/// The labels or annotations that decide how a mesh routes to a Service. Others would get the primary scraped twice, or
/// a copy published in DNS.
fn for_routing(ctx: &ClusterContext, mut marks: Labels) -> Labels {
    // A mesh carries the Service's requests whichever router splits them.
    let meshes = crate::traffic::descriptors().filter(|router| router.sidecars.is_some());
    let own = crate::traffic::descriptor(ctx.spec.block.traffic_routing_provider);
    let of_routers = meshes.chain([own]).flat_map(|router| router.service_metadata).copied();
    let kept = Vec::from_iter(of_routers.chain(["service.kubernetes.io/topology"]));
    marks.retain(|key, _| kept.iter().any(|own| key.contains(own)));
    marks
}
