//! Reads an Ingress as the AWS Load Balancer Controller does.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{
    PREFIX,
    action::{Action, name_or_number, port_text},
};
use crate::traffic::nginx::{backends, find_class};
use tidegate_api::object::{
    Object, Shared,
    json::{list_mut, text},
};

/// The `spec.controller` of its IngressClasses.
pub const CONTROLLER: &str = "ingress.k8s.aws/alb";

/// The port's name in a backend that names an action and not a Service.
pub const USE_ANNOTATION: &str = "use-annotation";

pub fn is_alb(ingress: &Object, classes: &[Shared]) -> bool {
    let named = ingress.annotation("kubernetes.io/ingress.class").or(ingress["spec"]["ingressClassName"].as_str());
    find_class(classes, named).map_or(named == Some("alb"), |class| class["spec"]["controller"] == CONTROLLER)
}

/// The `service` of each backend.
fn services(ingress: &Object) -> impl Iterator<Item = &Value> {
    backends(ingress).map(|(.., backend)| &backend["service"])
}

/// Calls `edit` with the `service` of each backend.
pub fn edit_backends(ingress: &mut Object, mut edit: impl FnMut(&mut Value)) {
    let Some(spec) = ingress.0.get_mut("spec") else { return };
    let paths =
        list_mut(spec, "rules").filter_map(|rule| rule.get_mut("http")).flat_map(|http| list_mut(http, "paths"));
    paths.filter_map(|path| path.pointer_mut("/backend/service")).for_each(&mut edit);
    spec.pointer_mut("/defaultBackend/service").into_iter().for_each(edit);
}

pub fn names_action(backend: &Value) -> bool {
    backend["port"]["name"] == USE_ANNOTATION
}

/// The `port` of each backend that is the Service itself, without duplicates.
pub fn plain_ports(ingress: &Object, service: &str) -> Vec<Value> {
    let mut all = Vec::new();
    for backend in services(ingress).filter(|backend| backend["name"] == service && !names_action(backend)) {
        if !all.contains(&backend["port"]) {
            all.push(backend["port"].clone());
        }
    }
    all
}

/// The forward actions that a backend uses, by name.
pub fn actions(ingress: &Object) -> BTreeMap<String, Action> {
    let names = services(ingress).filter(|backend| names_action(backend)).map(|backend| text(&backend["name"]));
    let read = |name: &str| Action::parse(ingress.annotation(&format!("{PREFIX}actions.{name}"))?);
    names.filter_map(|name| Some((name.to_owned(), read(name)?))).collect()
}

pub fn leads_to(ingress: &Object, service: &str) -> bool {
    !plain_ports(ingress, service).is_empty() || actions(ingress).values().any(|action| action.weight_of(service) > 0)
}

/// The ports of the Service for which the Ingress has a target group, whatever their weights are.
pub fn target_ports(ingress: &Object, service: &str) -> BTreeSet<String> {
    let written = |port: &Value| port_text(name_or_number(port));
    let in_actions = actions(ingress).into_values().flat_map(|action| action.ports(service));
    plain_ports(ingress, service).iter().map(written).chain(in_actions).collect()
}

/// For how many seconds the Service's target groups keep a client on one target, if they do.
pub fn target_stickiness(ingress: &Object, service: &Object) -> Option<u32> {
    let key = format!("{PREFIX}target-group-attributes");
    let attributes = service.annotation(&key).or(ingress.annotation(&key))?;
    let attributes = BTreeMap::from_iter(attributes.split(',').filter_map(|pair| pair.trim().split_once('=')));
    let cookie = attributes.get("stickiness.type").unwrap_or(&"lb_cookie");
    let seconds = attributes.get(&*format!("stickiness.{cookie}.duration_seconds")).and_then(|one| one.parse().ok());
    (attributes.get("stickiness.enabled") == Some(&"true")).then(|| seconds.unwrap_or(86_400))
}
