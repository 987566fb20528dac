//! What istiod tells each proxy about: the Services that are exported to it, and those that its routes name.

use serde_json::Value;

use super::config::{Config, Kind};
use super::{Call, Via, host, route};
use crate::json::{self, items, selects, strings, text};
use crate::node::Identity;

/// Whether an object in `home` with this `exportTo` can be seen from `caller`.
pub fn is_exported<'a>(export_to: impl IntoIterator<Item = &'a str>, home: &str, caller: &str) -> bool {
    let mut all = export_to.into_iter().map(str::trim).filter(|to| !to.is_empty()).peekable();
    all.peek().is_none() || all.any(|to| to == "*" || to == caller || (to == "." && home == caller))
}

/// False only for a Service that exists and is not exported to the caller's namespace.
pub fn sees_service(config: &Config, call: &Call, host: &str) -> bool {
    let Some(((name, home), caller)) = host::service_of(host).zip(call.namespace.as_deref()) else { return true };
    config.get(Kind::Service, home, name).is_none_or(|service| {
        is_exported(text(&service["metadata"]["annotations"]["networking.istio.io/exportTo"]).split(','), home, caller)
    })
}

/// Whether a scoped proxy is given a cluster for `destination`: only if it is the Service that a sidecar was scoped to,
/// or a route for the host names it, with whatever weight.
pub fn has_cluster(config: &Config, call: &Call, destination: &str) -> bool {
    let host = route::called_host(config, call);
    let names_it = |routes: &&Value| {
        let rules = items(&routes["spec"]["http"]).iter();
        let mut named = rules.flat_map(|rule| items(&rule["route"])).map(|one| text(&one["destination"]["host"]));
        named.any(|named| config.qualify(named, json::namespace(routes)) == destination)
    };
    (call.via == Via::Mesh && host == destination) || route::virtual_services(config, call).iter().any(names_it)
}

/// The oldest Service that leads to this port of a pod, in full form. The pod's own sidecar reports every request to the
/// port under that name, and without any such Service it has no cluster for it.
pub fn oldest_service(config: &Config, pod: &Identity, port: u16) -> Option<String> {
    let namespace = &pod.namespace;
    let selects_it = |service: &&Value| {
        let selector = strings(&service["spec"]["selector"]);
        let mut targets = items(&service["spec"]["ports"]).iter().filter_map(|one| pod.port(&one["targetPort"]));
        !selector.is_empty() && selects(&selector, &pod.labels) && targets.any(|target| target == port)
    };
    let services = config.list(Kind::Service, namespace).into_iter().filter(selects_it);
    let oldest = services.min_by_key(|one| (text(&one["metadata"]["creationTimestamp"]), json::name(one)))?;
    Some(config.qualify(json::name(oldest), namespace))
}
