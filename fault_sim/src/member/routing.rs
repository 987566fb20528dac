//! Where a member's proxies send requests, by its Services, VirtualServices and HTTPRoutes.

use serde_json::{Value, json};

use super::{CANARY, Member, Pod, SOURCE, selects};
use tidegate_api::{
    Labels,
    object::{
        Kind, Object,
        json::{count, items, strings, text},
    },
};
use tidegate_reconcile::traffic::{gateway::HTTP_ROUTE, istio::VIRTUAL_SERVICE};

/// How far behind a proxy can be, in milliseconds. It is under the policy's `drainSeconds`.
const PROXY_LAG: i64 = 1900;

/// The header that the policy's `match` asks for.
pub const TESTER: &str = "x-tester";

/// Which requests a route sends to a destination.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Audience {
    Anyone,
    Testers,
    Pinned,
    Copies,
}

/// A destination that gets requests.
#[derive(Clone, PartialEq)]
pub struct Destination {
    pub service: String,
    pub selector: Option<Labels>,
    pub audience: Audience,
    /// In hundredths of a percent.
    pub share: u32,
}

/// Where requests go.
pub type Routing = Vec<Destination>;

/// One rule of a route, whichever kind that is.
struct Rule<'a> {
    audience: Audience,
    /// Services, with their weights.
    backends: Vec<(&'a str, u32)>,
    mirror: Option<&'a str>,
}

fn audience(asks_for: impl Fn(&str) -> bool) -> Audience {
    let chosen =
        [(TESTER, Audience::Testers), ("cookie", Audience::Pinned)].into_iter().find(|(name, _)| asks_for(name));
    chosen.map_or(Audience::Anyone, |(_, audience)| audience)
}

fn istio_rule(rule: &Value) -> Rule<'_> {
    let list = items(&rule["route"]);
    let weight = |entry: &Value| if list.len() == 1 { 100 } else { count(&entry["weight"]) };
    Rule {
        audience: audience(|header| !rule["match"][0]["headers"][header].is_null()),
        backends: list.iter().map(|entry| (text(&entry["destination"]["host"]), weight(entry))).collect(),
        mirror: rule["mirror"]["host"].as_str(),
    }
}

fn gateway_rule(rule: &Value) -> Rule<'_> {
    let weight = |backend: &Value| backend.get("weight").map_or(1, count);
    Rule {
        audience: audience(|name| items(&rule["matches"][0]["headers"]).iter().any(|header| header["name"] == name)),
        backends: items(&rule["backendRefs"]).iter().map(|one| (text(&one["name"]), weight(one))).collect(),
        mirror: items(&rule["filters"]).iter().find_map(|one| one["requestMirror"]["backendRef"]["name"].as_str()),
    }
}

impl Member {
    pub(super) fn reroute(&mut self, changed: Kind, now: i64) {
        if !matches!(changed, Kind::Service | VIRTUAL_SERVICE | HTTP_ROUTE) {
            return;
        }
        let to = |service: &str, audience, share| {
            let selector = self.get(Kind::Service, service).map(|live| strings(&live["spec"]["selector"]));
            Destination { service: service.into(), selector, audience, share }
        };
        // Callers outside the mesh always use the Service itself.
        let mut routing = vec![to(SOURCE, Audience::Anyone, 10_000)];
        let rules = |kind, field| self.objects.of_kind(kind).flat_map(move |route| items(&route["spec"][field]));
        let istio = rules(VIRTUAL_SERVICE, "http").map(istio_rule);
        for rule in istio.chain(rules(HTTP_ROUTE, "rules").map(gateway_rule)) {
            let ours = || rule.backends.iter().filter(|(service, weight)| service.starts_with(SOURCE) && *weight > 0);
            let total: u64 = ours().map(|&(_, weight)| u64::from(weight)).sum();
            for &(service, weight) in ours() {
                routing.push(to(service, rule.audience, (u64::from(weight) * 10_000 / total) as u32));
            }
            routing.extend(rule.mirror.map(|service| to(service, Audience::Copies, 10_000)));
        }
        if self.routings.back().is_none_or(|(last, _)| *last != routing) {
            if let Some((_, replaced)) = self.routings.back_mut() {
                *replaced = now;
            }
            self.routings.push_back((routing, i64::MAX));
        }
    }

    pub(super) fn forget_old_routings(&mut self, now: i64) {
        while self.routings.front().is_some_and(|(_, replaced)| *replaced < now - PROXY_LAG) {
            self.routings.pop_front();
        }
    }

    /// Gives every proxy the latest routing at once.
    pub fn update_proxies(&mut self) {
        self.routings.drain(..self.routings.len().saturating_sub(1));
    }

    /// The gateway's controller accepts each HTTPRoute as it is now.
    pub(super) fn accept_routes(&mut self) {
        let accepted = |route: &Object| route["status"]["parents"][0]["conditions"][0]["observedGeneration"].as_i64();
        let new = self.objects.of_kind(HTTP_ROUTE).filter(|route| accepted(route) != Some(route.generation()));
        for mut route in new.map(|route| Object::clone(route)).collect::<Vec<_>>() {
            let condition = |kind| json!({"type": kind, "status": "True", "observedGeneration": route.generation()});
            let parent = json!({
                "parentRef": route["spec"]["parentRefs"][0],
                "controllerName": "example.com/gateway",
                "conditions": [condition("Accepted"), condition("ResolvedRefs")],
            });
            route.set(&["status", "parents"], vec![parent]);
            self.store(HTTP_ROUTE, route);
        }
    }

    fn destinations(&self) -> impl Iterator<Item = &Destination> {
        self.routings.back().into_iter().flat_map(|(routing, _)| routing)
    }

    /// The canary's highest share of these requests, in the routes as they are now.
    pub fn share(&self, audience: Audience) -> u32 {
        let destinations =
            self.destinations().filter(|destination| destination.service == CANARY && destination.audience == audience);
        destinations.map(|destination| destination.share).max().unwrap_or(0)
    }

    /// The pods that requests may reach, through any proxy, however far behind.
    pub fn reachable(&self) -> impl Iterator<Item = &Pod> {
        let selectors = || self.routings.iter().flat_map(|(routing, _)| routing).flat_map(|one| &one.selector);
        self.pods.iter().filter(move |pod| pod.ready && selectors().any(|selector| selects(selector, pod)))
    }

    /// The pods that requests reach now.
    pub fn serving(&self) -> impl Iterator<Item = &Pod> {
        let selectors = || self.destinations().filter_map(|destination| destination.selector.as_ref());
        self.pods.iter().filter(move |pod| pod.ready && selectors().any(|selector| selects(selector, pod)))
    }
}
