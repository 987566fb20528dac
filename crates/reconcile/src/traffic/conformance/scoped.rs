//! Tests with a scoped proxy, which knows only the Services that its routes name, and may be up to `drainSeconds`
//! behind.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde_json::json;

use super::{
    cluster::{Cluster, ISTIOD, accepted},
    matched, percent,
    proxy::{self, Request},
    request_matches,
    setups::{self, Setup},
};
use crate::traffic::{Want, gateway::HTTP_ROUTE, istio::VIRTUAL_SERVICE};
use tidegate_api::Share;

/// One version of the routes, and since when it has been in force.
struct Version {
    since: Timestamp,
    named: BTreeSet<String>,
    used: BTreeSet<String>,
}

struct History<'a> {
    setup: &'a Setup,
    versions: Vec<Version>,
}

impl History<'_> {
    fn note(&mut self, cluster: &Cluster, since: Timestamp) {
        let requests: [Request; 2] = [self.setup.request.clone(), self.setup.request.header("x-tester", "yes")];
        let backends = requests.iter().flat_map(|request| cluster.send(request).backends);
        let used = backends.filter(|backend| backend.weight > 0).map(|backend| backend.service).collect();
        let mut named = proxy::named(cluster);
        named.extend(self.setup.request.host.is_none().then(|| "shop".to_owned()));
        self.versions.push(Version { since, named, used });
    }

    fn reach(&mut self, cluster: &mut Cluster, want: Want) {
        cluster.desired.epoch += 1;
        for _ in 0..12 {
            let now = cluster.now;
            let goes_on = cluster.reconcile(want);
            self.note(cluster, now);
            if !goes_on {
                break;
            }
        }
        assert!(cluster.plan(want).0, "{want:?} was not reached");
    }

    /// Each Service that a version uses must be named by every version that is in force within `drainSeconds` of it.
    fn check(&self, cluster: &Cluster) {
        let drain = cluster.spec.policy().drain();
        let until = |at: usize| self.versions.get(at + 1).map_or(Timestamp::MAX - drain, |next| next.since);
        for (at, version) in self.versions.iter().enumerate() {
            let is_near =
                |other: usize| self.versions[other].since < until(at) + drain && version.since < until(other) + drain;
            // A gateway that has no route yet serves nobody.
            let near =
                (0..self.versions.len()).filter(|&other| is_near(other) && !self.versions[other].used.is_empty());
            for other in near {
                let unknown = Vec::from_iter(version.used.difference(&self.versions[other].named));
                assert!(unknown.is_empty(), "version {at} uses {unknown:?}, which version {other} doesn't name");
            }
        }
    }
}

#[test]
fn no_service_gets_traffic_within_a_drain_of_a_route_that_does_not_name_it() {
    for setup in setups::all().iter().filter(|setup| ["istio", "gatewayapi"].contains(&setup.provider)) {
        let mut cluster = setup.installed(request_matches());
        cluster.controller = Some((ISTIOD, accepted()));
        let mut history = History { setup, versions: Vec::new() };
        history.note(&cluster, Timestamp::MIN);
        let drain = cluster.spec.policy().drain();
        history.reach(&mut cluster, Want::Idle);
        for share in [matched(0.0), matched(50.0), percent(100.0), Share::NONE] {
            history.reach(&mut cluster, Want::Split(share));
        }
        // The workload waits this long before it deletes the canary, and likewise the primary.
        cluster.now += drain;
        history.reach(&mut cluster, Want::Idle);
        history.reach(&mut cluster, Want::Leaving);
        cluster.now += drain;
        history.reach(&mut cluster, Want::Removed);
        history.check(&cluster);
    }
}

#[test]
fn a_generated_route_waits_for_its_standby_rule_however_late_istiod_reports() {
    let setup = &setups::all().into_iter().find(|setup| setup.name == "HTTPRoute, generated for a gateway").unwrap();
    let mut cluster = setup.installed(json!({}));
    cluster.controller = None;
    let mut history = History { setup, versions: Vec::new() };
    let created = cluster.now;
    cluster.reconcile(Want::Idle);
    history.note(&cluster, created);
    cluster.now += cluster.spec.policy().drain() * 2;
    cluster.controller = Some((ISTIOD, accepted()));
    cluster.report();
    history.reach(&mut cluster, Want::Idle);
    history.check(&cluster);
}

#[test]
fn a_gateways_route_that_gains_the_mesh_first_sends_its_callers_where_they_went_before() {
    let parents = json!([{"name": "public"}, {"kind": "Service", "name": "shop"}]);
    for (name, field, value) in [
        ("Istio, generated for a gateway", "gateways", json!(["public", "mesh"])),
        ("HTTPRoute, generated for a gateway", "gatewayRefs", parents),
    ] {
        let setup = setups::all().into_iter().find(|setup| setup.name == name).unwrap();
        let mut cluster = setup.adopted(json!({}));
        let mut routing = json!(cluster.spec.policy().traffic_routing);
        routing[field] = value;
        cluster.spec.block.rollout_policy.traffic_routing = serde_json::from_value(routing).unwrap();
        let in_mesh = |cluster: &Cluster| {
            let routes = cluster.all(VIRTUAL_SERVICE).chain(cluster.all(HTTP_ROUTE)).next().unwrap();
            routes["spec"]["gateways"][1] == "mesh" || routes["spec"]["parentRefs"][1]["kind"] == "Service"
        };
        let mut gained = cluster.now;
        while !in_mesh(&cluster) {
            gained = cluster.now;
            assert!(cluster.reconcile(Want::Idle), "it never gains the mesh");
        }
        let mut moved = gained;
        while cluster.send(&Request::to(None)).percent(&["shop"]) == 100.0 {
            moved = cluster.now;
            assert!(cluster.reconcile(Want::Idle), "it never moves to the primary");
        }
        assert!(moved >= gained + cluster.spec.policy().drain());
    }
}

#[test]
fn a_route_with_no_room_for_the_standby_rule_is_named_before_any_release() {
    let mut cluster = Cluster::new("gatewayapi", json!({}));
    cluster.controller = Some((ISTIOD, accepted()));
    let rules = Vec::from_iter((0..16).map(|at| setups::rule(&format!("/{at}"), json!([setups::backend("shop", 1)]))));
    cluster.apply(HTTP_ROUTE, "site", setups::at_gateway(rules.into()));
    cluster.reach(Want::Idle);
    assert!(cluster.inspect().observed.problem.unwrap().message.contains("more than 16 rules"));
}
