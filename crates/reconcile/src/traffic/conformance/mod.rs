//! Conformance tests that every router must pass in every setup. A failing test prints the setup's name last.

mod alb;
mod cluster;
mod edits;
mod gateway;
mod istio;
mod nginx;
mod policies;
mod proxy;
mod scoped;
mod setups;
mod uncounted;

use serde_json::{Value, json};

use super::Want;
use crate::{
    context::Write,
    traffic::{
        alb::TARGET_GROUP_BINDING,
        istio::DESTINATION_RULE,
        kuma::MESH_SERVICE,
        nginx::{INGRESS, INGRESS_CLASS},
    },
};
use cluster::Cluster;
use proxy::Request;
use setups::Setup;
use tidegate_api::{Extra, RequestMatch, Share, Weight, object::Kind, state::DesiredState};

const STABLE: [&str; 2] = ["shop", "shop-primary"];

fn percent(percent: f64) -> Share {
    serde_json::from_value::<Weight>(percent.into()).unwrap().into()
}

fn matched(weight: f64) -> Share {
    Share { extra: Some(Extra::Matched), ..percent(weight) }
}

fn request_matches() -> Value {
    json!({"trafficRouting": {"match": [{"headers": {"x-tester": {"exact": "yes"}}}]}})
}

/// Checks that all of the Service's requests are served, that the canary gets `weight`, and that other Services'
/// requests are unaffected.
fn expect(setup: &Setup, cluster: &Cluster, request: &Request, weight: f64) {
    let answer = cluster.send(request);
    let is_split = answer.canary() == weight && (answer.percent(&STABLE) + weight - 100.0).abs() < 1e-9;
    assert!(is_split, "{request:?} is not at {weight}%: {answer:?}");
    if setup.has_cart() {
        assert_eq!(cluster.send(&request.path("/cart/1")).percent(&["cart"]), 100.0, "{request:?}");
    }
}

fn expect_as_written(setup: &Setup, cluster: &Cluster) {
    for (index, (kind, name, spec)) in setup.objects.iter().enumerate() {
        let live = cluster.live(*kind, name);
        let annotations = if index == 0 { setup.annotations.clone() } else { [].into() };
        assert_eq!((&live["spec"], live.annotations(), live.labels()), (spec, annotations, [].into()));
    }
}

fn roll_back(cluster: &mut Cluster) {
    cluster.begin_rollback();
    cluster.reach(Want::Split(Share::NONE));
    assert_eq!(cluster.share(), Share::NONE);
}

#[test]
fn every_weight_is_exact_and_the_users_routes_are_as_written_before_and_after() {
    for setup in setups::all() {
        let mut cluster = setup.adopted(json!({}));
        assert_eq!(cluster.inspect().observed.problem, None);
        expect_as_written(&setup, &cluster);
        for weight in
            [0.0, 0.01, 0.1, 0.5, 5.0, 33.3, 33.33, 50.0, 100.0, 40.0].into_iter().filter(|&one| setup.has_weight(one))
        {
            cluster.step(percent(weight));
            expect(&setup, &cluster, &setup.request, weight);
        }
        assert_eq!(cluster.epoch(), cluster.desired.epoch);
        roll_back(&mut cluster);
        cluster.reach(Want::Idle);
        expect(&setup, &cluster, &setup.request, 0.0);
        expect_as_written(&setup, &cluster);
    }
}

#[test]
fn a_call_in_the_mesh_stays_on_its_port() {
    for setup in setups::all().iter().filter(|setup| setup.request.host.is_none()) {
        let mut cluster = setup.adopted(json!({}));
        cluster.step(percent(50.0));
        for port in [8080, 9090] {
            let answer = cluster.send(&Request { port, ..setup.request.clone() });
            assert!(answer.is_served() && answer.backends.iter().all(|one| one.port == port), "{answer:?}");
        }
    }
}

#[test]
fn a_delayed_write_after_a_rollback_gives_the_canary_nothing() {
    for (setup, recreates) in setups::all().iter().flat_map(|setup| [(setup, false), (setup, true)]) {
        let (mut cluster, want) = (setup.adopted(request_matches()), Want::Split(setup.matched(20.0)));
        // With our routes deleted, the step has to make them again.
        cluster.objects.retain(|_, object| !recreates || !object.is_ours());
        loop {
            let late = cluster.plan(want).1.writes;
            let mut rolled_back = cluster.clone();
            roll_back(&mut rolled_back);
            for mut cluster in [rolled_back.clone(), {
                rolled_back.reach(Want::Idle);
                rolled_back
            }] {
                late.iter().for_each(|write| cluster.execute(write));
                expect(setup, &cluster, &setup.request.header("x-tester", "yes"), 0.0);
            }
            let mut created = cluster.clone();
            late.iter().filter(|write| write.is_create()).for_each(|write| created.execute(write));
            assert_eq!(created.share(), cluster.share(), "a create carries traffic");
            if !cluster.reconcile(want) {
                break;
            }
        }
        expect(setup, &cluster, &setup.request, 20.0);
    }
}

#[test]
fn one_reconcile_lowers_the_share_whatever_else_is_wrong() {
    for (setup, lower) in setups::all().iter().flat_map(|setup| [(setup, setup.matched(10.0)), (setup, Share::NONE)]) {
        let mut cluster = setup.adopted(request_matches());
        cluster.step(setup.matched(50.0));
        cluster.has_service = false;
        cluster.controller = None;
        cluster.unreadable =
            vec![Kind::Service, Kind::Namespace, DESTINATION_RULE, INGRESS_CLASS, MESH_SERVICE, TARGET_GROUP_BINDING];
        cluster.begin_rollback();
        let writes = cluster.plan(Want::Split(lower)).1.writes;
        assert!(writes.iter().all(|write| write.moves_traffic));
        writes.iter().for_each(|write| cluster.execute(write));
        expect(setup, &cluster, &setup.request, lower.weight.as_percent());
        assert_eq!(cluster.share(), lower);
        assert!(!lower.is_none() || cluster.plan(Want::Split(lower)).0, "a rollback waits for something");
    }
}

#[test]
fn an_agent_withdraws_in_one_reconcile_with_only_its_record_and_the_hub_can_step_again() {
    for setup in setups::all() {
        let mut cluster = setup.adopted(request_matches());
        cluster.step(setup.matched(50.0));
        let mut agent = cluster.clone();
        (agent.spec, agent.has_service) = (cluster.recorded_spec(), false);
        agent.desired = DesiredState { epoch: cluster.epoch(), ..DesiredState::default() };
        let writes = agent.plan(Want::Split(Share::NONE)).1.writes;
        writes.iter().filter(|write| write.moves_traffic).for_each(|write| cluster.execute(write));
        expect(&setup, &cluster, &setup.request.header("x-tester", "yes"), 0.0);
        assert!(cluster.share().is_none() && cluster.epoch() <= cluster.desired.epoch);

        cluster.begin_rollback();
        cluster.step(setup.matched(50.0));
        expect(&setup, &cluster, &setup.request, 50.0);
        roll_back(&mut cluster);
        cluster.reach(Want::Idle);
        expect_as_written(&setup, &cluster);
    }
}

#[test]
fn a_re_apply_fails_no_request_and_is_repaired_in_a_few_writes() {
    for setup in setups::all() {
        let (mut cluster, want) = (setup.adopted(request_matches()), Want::Split(setup.matched(25.0)));
        cluster.step(setup.matched(25.0));
        setup.apply(&mut cluster);
        let mut writes: Vec<Write> = Vec::new();
        // Each Ingress of an ALB names the canary again before it gives it a weight.
        let most = if setup.name.starts_with("ALB") { 2 * setup.objects.len() } else { 2 };
        while {
            writes.extend(cluster.plan(want).1.writes);
            let answer = cluster.send(&setup.request);
            assert!(answer.canary() <= 25.0 && answer.canary() + answer.percent(&STABLE) == 100.0);
            assert!(writes.len() <= most);
            cluster.reconcile(want)
        } {}
        expect(&setup, &cluster, &setup.request, 25.0);
        roll_back(&mut cluster);
        cluster.reach(Want::Idle);
        expect_as_written(&setup, &cluster);
    }
}

#[test]
fn removal_keeps_a_gateways_route_and_nothing_else_and_the_next_rollout_takes_that_up() {
    for setup in setups::all() {
        let mut cluster = setup.adopted(request_matches());
        cluster.step(setup.matched(50.0));
        cluster.begin_rollback();
        for want in [Want::Prepared, Want::Removed] {
            while cluster.reconcile(want) {
                assert!(cluster.send(&setup.request).is_served());
            }
            cluster.reach(want);
        }
        assert_eq!(cluster.send(&setup.request.header("x-tester", "yes")).percent(&["shop"]), 100.0);
        expect_as_written(&setup, &cluster);
        let routes =
            cluster.objects.iter().filter(|((kind, _), _)| ![Kind::Service, TARGET_GROUP_BINDING].contains(kind));
        let kept = usize::from(setup.request.host.is_some() && setup.objects.is_empty());
        assert_eq!(routes.count(), setup.objects.len() + kept);
        assert!(cluster.objects.values().all(|object| !object.is_ours()));

        cluster.reach(Want::Idle);
        assert_eq!(cluster.inspect().observed.problem, None);
        cluster.step(percent(5.0));
        expect(&setup, &cluster, &setup.request, 5.0);
    }
}

#[test]
fn matching_requests_go_to_the_canary_and_the_rest_by_the_weight() {
    type Change = fn(&Request) -> Request;
    let header = |name: &str, pattern| json!({"headers": {name: pattern}});
    let cases: [(Value, Change, Change); 10] = [
        (
            header("X-Tester", json!({"exact": "yes"})),
            |to| to.header("x-tester", "yes"),
            |to| to.header("x-tester", "yes!"),
        ),
        (header("a", json!({"exact": "b, c"})), |to| to.header("a", "b, c"), |to| to.header("a", "b, cd")),
        (header("a", json!({"prefix": "b."})), |to| to.header("a", "b.c"), |to| to.header("a", "bxb.")),
        (header("a", json!({"suffix": ".b"})), |to| to.header("a", "a.b"), |to| to.header("a", "a.bxb")),
        (header("a", json!({"regex": "b|c"})), |to| to.header("a", "c"), |to| to.header("a", "bc")),
        (
            header("cookie", json!({"regex": "^(.*?; )?(type=insider)(;.*)?$"})),
            |to| to.header("cookie", "a=b; type=insider"),
            |to| to.header("cookie", "type=insiders"),
        ),
        (json!({"queryParams": {"v": {"exact": "2"}}}), |to| to.query("v", "2"), |to| to.query("v", "1")),
        (json!({"uri": {"prefix": "/new"}}), |to| to.path("/new/1"), |to| to.path("/old")),
        (json!({"method": {"exact": "PUT"}}), |to| Request { method: "PUT", ..to.clone() }, Request::clone),
        (
            json!({"uri": {"exact": "/a"}, "headers": {"b": {"exact": "c"}}}),
            |to| to.path("/a").header("b", "c"),
            |to| to.path("/a/b").header("b", "c"),
        ),
    ];
    for (setup, (condition, hit, miss)) in
        setups::all().iter().flat_map(|one| cases.iter().map(move |case| (one, case)))
    {
        let parsed: RequestMatch = serde_json::from_value(condition.clone()).unwrap();
        let is_on_headers = parsed.headers.is_some() && parsed.uri.is_none();
        if setup.abilities().lacks(&parsed).is_some() || (setup.is_grpc() && !is_on_headers) {
            continue;
        }
        let mut cluster = setup.adopted(json!({"trafficRouting": {"match": [condition]}}));
        assert_eq!(cluster.inspect().observed.problem, None);
        for weight in [0.0, 10.0] {
            cluster.step(setup.matched(weight));
            expect(setup, &cluster, &hit(&setup.request), 100.0);
            expect(setup, &cluster, &miss(&setup.request), weight);
        }
        roll_back(&mut cluster);
        expect(setup, &cluster, &hit(&setup.request), 0.0);
        cluster.reach(Want::Idle);
        expect_as_written(setup, &cluster);
    }
}

#[test]
fn the_canary_gets_copies_until_it_gets_a_weight() {
    for setup in setups::all().iter().filter(|setup| setup.abilities().mirrors) {
        let mut cluster = setup.adopted(json!({"trafficRouting": {"mirror": true, "mirrorWeight": 30}}));
        cluster.step(Share { extra: Some(Extra::Mirrored), ..Share::NONE });
        expect(setup, &cluster, &setup.request, 0.0);
        assert_eq!(cluster.send(&setup.request).mirror, Some(("shop-canary".into(), 30.0)));
        assert!(!setup.has_cart() || cluster.send(&setup.request.path("/cart")).mirror.is_none());
        cluster.step(percent(5.0));
        assert_eq!(cluster.send(&setup.request).mirror, None);
        cluster.reach(Want::Idle);
        expect_as_written(setup, &cluster);
    }
}

#[test]
fn a_cookie_keeps_a_client_on_its_version_until_the_rollback() {
    for setup in setups::all().iter().filter(|setup| setup.abilities().session_affinity) {
        let mut cluster = setup.adopted(json!({"trafficAnalysis": {"sessionAffinity": {"cookieName": "side"}}}));
        let own_ingresses: Vec<_> = setup.objects.iter().filter(|(kind, ..)| *kind == INGRESS).collect();
        for (kind, name, _) in &own_ingresses {
            assert!(cluster.inspect().observed.problem.unwrap().message.contains("affinity=cookie"));
            cluster.edit(*kind, name, |own| own.annotate("nginx.ingress.kubernetes.io/affinity", Some("cookie")));
        }
        assert_eq!(cluster.inspect().observed.problem, None);
        cluster.step(percent(25.0));
        expect(setup, &cluster, &setup.request, 25.0);
        let back = |backend: &proxy::Backend| {
            setup.request.header("cookie", &format!("a=b; {}", backend.cookie.as_ref().unwrap()))
        };
        let [primary, canary] = &cluster.send(&setup.request).backends[..] else { panic!("not two sides") };
        expect(setup, &cluster, &back(primary), 0.0);
        expect(setup, &cluster, &back(canary), 100.0);
        roll_back(&mut cluster);
        expect(setup, &cluster, &back(canary), 0.0);
        cluster.reach(Want::Idle);
        if own_ingresses.is_empty() {
            expect_as_written(setup, &cluster);
        }
    }
}
