//! Routers: what splits a Service's traffic between its primary and canary copies.

#[cfg(test)]
mod conformance;
mod gateway;
mod istio;
mod kuma;
mod nginx;
pub mod none;
mod own;
mod rules;
pub mod sticky;

use jiff::SignedDuration;
use serde_json::Value;

use crate::{
    api::{
        RequestMatch, RoutingProvider, Share, TrafficRouting,
        validate::{self, Abilities},
    },
    object::{Kind, Object, Shared, name},
    site::{Outcome, Read, Site},
};

pub use nginx::backends as ingress_backends;

/// A pod is ready a moment before the proxies hear of it, and until then they fail its share of requests.
const ENDPOINT_LAG: SignedDuration = SignedDuration::from_secs(2);

/// The routes as they are.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Routes {
    /// All that any route gives the canary.
    pub share: Share,
    /// The highest epoch stamped on a route.
    pub epoch: u32,
}

/// The routes as they should be.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Want {
    /// Traffic goes to the user's Service, and what routes to the copies will need is in place.
    Prepared,
    /// The primary serves, and there is no canary.
    Idle,
    /// The canary has this share.
    Split(Share),
    /// Nothing of ours is left.
    Removed,
}

pub trait Router: Sync {
    fn observe(&self, site: &Site) -> Read<Routes>;

    /// Queues the writes that lead toward `want`, and says whether the routes are as wanted already. `service` gives
    /// the ports; without it no route may begin to use the copies, and none that does may be removed. Lowering a weight
    /// must work whatever else is wrong.
    fn plan(&self, site: &Site, service: Option<&Object>, want: Want, out: &mut Outcome) -> Read<bool>;

    /// Reports what would keep the routes from working for the pods of `workload`.
    fn inspect(&self, site: &Site, workload: &Object, out: &mut Outcome) -> Read<()>;
}

pub fn router(provider: RoutingProvider) -> &'static dyn Router {
    match provider {
        RoutingProvider::Istio => &istio::Istio,
        RoutingProvider::GatewayApi => &rules::Ruled(gateway::Gateway),
        RoutingProvider::Nginx => &nginx::Nginx,
        RoutingProvider::Kuma => &rules::Ruled(kuma::Kuma),
        RoutingProvider::None => &none::Pods,
    }
}

/// The `appProtocol` for the copies of one of `service`'s ports.
pub fn app_protocol(site: &Site, service: &Object, port: &Value) -> Value {
    match (site.spec.block.traffic_routing_provider, &port["appProtocol"]) {
        (RoutingProvider::Kuma, Value::Null) => kuma::protocol(site, service, port).into(),
        (_, own) => own.clone(),
    }
}

fn can(site: &Site) -> Abilities {
    validate::abilities(site.spec.block.traffic_routing_provider)
}

fn routing(site: &Site) -> TrafficRouting {
    site.spec.policy().traffic_routing.clone().unwrap_or_default()
}

/// `trafficRouting.match`. A spec that is edited into a mistake is still rendered, and leaving out a condition would
/// send the canary more than was asked for.
fn testers(site: &Site) -> Vec<RequestMatch> {
    let mut all = routing(site).matches.unwrap_or_default();
    let is_sound = validate::requests::match_faults(&all).is_empty();
    all.retain(|one| is_sound && can(site).lacks(one).is_none());
    all
}

fn purpose(share: Share) -> String {
    format!("give the canary {share}")
}

/// Edits a route, and says whether it was as wanted already.
fn shift(kind: Kind, live: &Shared, wanted: Object, purpose: &str, out: &mut Outcome) -> bool {
    let moves = live["spec"] != wanted["spec"];
    let done = out.edit(kind, live, wanted, purpose);
    if let Some(write) = out.writes.last_mut().filter(|_| !done) {
        write.moves_traffic = moves;
    }
    done
}

/// One route can lead to several managed Services, so each has an annotation of its own under this.
const SPLIT_PREFIX: &str = "split.tidegate.dev/";

fn split_key(namespace: &str, service: &str) -> String {
    format!("{SPLIT_PREFIX}{}", name::bounded(&format!("{service}.{namespace}"), "", name::LABEL))
}
