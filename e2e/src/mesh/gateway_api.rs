//! HTTPRoutes as istiod takes them: each becomes a VirtualService, **without its backends of weight 0**, and is accepted.

use std::cmp::Reverse;

use serde_json::{Value, json};

use crate::json::{self, items, text};

const CONTROLLER: &str = "istio.io/gateway-controller";

/// One for each parent.
pub fn virtual_services(route: &Value) -> Vec<Value> {
    let convert = |parent: &Value| {
        let name = format!("{}/{}", parent["namespace"].as_str().unwrap_or("."), text(&parent["name"]));
        let (hosts, gateway) = match (text(&parent["kind"]), items(&route["spec"]["hostnames"])) {
            ("Service", _) => (json!([parent["name"]]), "mesh"),
            (_, []) => (json!(["*"]), &*name),
            (_, hostnames) => (json!(hostnames), &*name),
        };
        let spec = json!({"hosts": hosts, "gateways": [gateway], "http": rules(route, parent)});
        json!({"metadata": route["metadata"], "spec": spec})
    };
    items(&route["spec"]["parentRefs"]).iter().map(convert).collect()
}

/// One for each match, the most specific first.
fn rules(route: &Value, parent: &Value) -> Vec<Value> {
    let everything = [json!({})];
    let mut all = Vec::new();
    for rule in items(&route["spec"]["rules"]) {
        let backends = items(&rule["backendRefs"]).iter().filter(|backend| backend["weight"] != 0);
        let destinations = Vec::from_iter(backends.map(|backend| {
            let namespace = backend["namespace"].as_str().unwrap_or(json::namespace(route));
            let host = format!("{}.{namespace}.svc", text(&backend["name"]));
            let destination = json!({"host": host, "port": {"number": backend["port"]}});
            json!({"destination": destination, "weight": backend["weight"].as_u64().unwrap_or(1)})
        }));
        for one in Some(items(&rule["matches"])).filter(|all| !all.is_empty()).unwrap_or(&everything) {
            let path = one["path"]["value"].as_str().unwrap_or("/");
            let headers: Value = (items(&one["headers"]).iter())
                .map(|header| {
                    let form = if header["type"] == "RegularExpression" { "regex" } else { "exact" };
                    (text(&header["name"]), json!({form: header["value"]}))
                })
                .collect();
            let entry = json!({"uri": {"prefix": path}, "headers": headers, "port": parent["port"]});
            all.push(((path.len(), items(&one["headers"]).len()), json!({"match": [entry], "route": destinations})));
        }
    }
    all.sort_by_key(|(rank, _)| Reverse(*rank));
    all.into_iter().map(|(_, rule)| rule).collect()
}

/// The path and the patch that accept the route's current generation, unless it is accepted already.
pub fn acceptance(route: &Value) -> Option<(String, Value)> {
    let metadata = &route["metadata"];
    if route["status"]["parents"][0]["conditions"][0]["observedGeneration"] == metadata["generation"] {
        return None;
    }
    let accepted = json!({
        "type": "Accepted",
        "status": "True",
        "reason": "Accepted",
        "message": "",
        "observedGeneration": metadata["generation"],
        "lastTransitionTime": metadata["creationTimestamp"],
    });
    let report = |parent| json!({"parentRef": parent, "controllerName": CONTROLLER, "conditions": [accepted]});
    let parents = Vec::from_iter(items(&route["spec"]["parentRefs"]).iter().map(report));
    let path = format!("{}/{}/status", collection(json::namespace(route)), json::name(route));
    Some((path, json!({"metadata": {"resourceVersion": metadata["resourceVersion"]}, "status": {"parents": parents}})))
}

pub fn collection(namespace: &str) -> String {
    format!("/apis/gateway.networking.k8s.io/v1/namespaces/{namespace}/httproutes")
}
