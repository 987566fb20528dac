//! Blue/green, A/B, testers first, mirroring and explicit steps, on Istio's routes.

use crate::{common::*, member::*, probes::*};

const V4: &str = "shop:v4";
const V5: &str = "shop:v5";
const V6: &str = "shop:v6";

/// A policy with this `trafficRouting`, in place of the usual step of 50%.
pub fn routed(routing: Value) -> Value {
    let mut policy = json!({"trafficRouting": routing});
    policy["trafficRouting"].as_object_mut().map(|routing| routing.entry("canaryStrategy").or_insert(Value::Null));
    policy
}

/// Steps that each wait for `promote`, but for the first.
pub fn gated_steps(weights: &[f64]) -> Value {
    let step = |(at, weight): (usize, &f64)| json!({"weight": weight, "approval": at > 0});
    json!({"stepWeights": null, "steps": weights.iter().enumerate().map(step).collect::<Vec<_>>()})
}

/// Waits until the step at `weight` has passed, and the next waits for approval.
pub async fn until_gate(stage: &Stage, release: u64, weight: f64) -> Result<Value> {
    let is_there = |status: &Value| {
        let at = &status["release"];
        at["number"] == release && at["weight"].as_f64() == Some(weight) && at["hold"]["reason"] == "Approval"
    };
    stage.until_status(&format!("the approval after {weight}%"), is_there).await
}

pub fn shop(stage: &Stage) -> Target {
    Target::new(&stage.namespace, "shop", 8080)
}

/// How many of `count` requests in a row the canary answers. None may fail.
pub async fn to_canary(stage: &Stage, target: &Target, count: usize) -> Result<usize> {
    let mut answered = 0;
    for _ in 0..count {
        let sample = stage.members[0].request(target).await?;
        ensure!(sample.is_served(), "{sample:?}");
        answered += usize::from(sample.role == "canary");
    }
    Ok(answered)
}

/// Waits until the proxies send the canary `expected` of `count` requests.
pub async fn until_canary_gets(stage: &Stage, target: &Target, expected: usize, count: usize) -> Result<()> {
    eventually(&format!("{expected} of {count} for the canary, of {target:?}"), PATIENCE, || async {
        let answered = to_canary(stage, target, count).await?;
        ensure!(answered == expected, "it got {answered}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn one_workload_is_released_by_blue_green_a_mirror_a_b_and_explicit_steps_in_turn() -> Result<()> {
    let (stage, _controller, traffic) = adopted("strategies", &["eu-1"], json!({})).await?;
    blue_green_tests_a_full_size_canary_that_no_user_sees_and_then_switches_at_once(&stage, &traffic).await?;
    a_mirror_finds_a_bad_release_before_any_user_does(&stage, &traffic).await?;
    a_b_sends_the_canary_only_matching_requests_and_their_failures_roll_it_back(&stage, &traffic).await?;
    explicit_steps_keep_a_weight_under_one_percent_and_wait_for_approval(&stage, &traffic).await
}

async fn blue_green_tests_a_full_size_canary_that_no_user_sees_and_then_switches_at_once(
    stage: &Stage,
    traffic: &Traffic,
) -> Result<()> {
    let policy = |rounds: u64| routed(json!({"analysisTimes": rounds}));
    set_policy(stage, policy(FOREVER)).await?;
    let _tester = stage.members[0].load(Target::new(&stage.namespace, "shop-canary", 8080), 20)?;
    stage.set_image(V2).await?;
    let has_rounds = |live: &Value| {
        number(&live["status"]["syncStatus"][0]["rolloutStatus"]["rolloutStatusInCluster"]["iterations"]) >= 2
    };
    stage.until(stage.hub(), "Application", "shop", "two rounds to pass", has_rounds).await?;
    expect_words(text(&stage.status().await?["message"]), &["of 3600 rounds passed"])?;
    until_size(stage, "shop-canary", 2).await?;
    assert_eq!(traffic.all().to_image(V2), 0);

    set_policy(stage, merged(policy(FOREVER), endless_bake())).await?;
    stage.tidegate(&["promote", "shop"]).await?;
    until_baking(stage, 1).await?;
    until_canary_gets(stage, &shop(stage), 20, 20).await?;
    promote(stage, 1).await?;
    traffic.expect_only(V2).await?;
    traffic.expect_no_loss(None)
}

async fn a_mirror_finds_a_bad_release_before_any_user_does(stage: &Stage, traffic: &Traffic) -> Result<()> {
    let routing = json!({"mirror": true, "mirrorWeight": 50, "canaryStrategy": {"stepWeights": [50]}});
    set_policy(stage, routed(routing)).await?;
    misbehave(stage, "eu-1", V3, Behaviour::new().errors(100));
    stage.set_image(V3).await?;
    until_rolled_back(stage, 2, "CheckFailed").await?;
    assert_eq!(traffic.all().to_image(V3), 0);
    let routes = live(stage, "VirtualService", "shop").await?;
    ensure!(!routes["spec"].to_string().contains("mirror"), "the mirror outlived its canary");
    traffic.expect_no_loss(None)
}

async fn a_b_sends_the_canary_only_matching_requests_and_their_failures_roll_it_back(
    stage: &Stage,
    traffic: &Traffic,
) -> Result<()> {
    let matches = json!([
        {"headers": {"user-agent": {"regex": ".*Firefox.*"}}},
        {"headers": {"x-user": {"suffix": "@example.com"}}, "queryParams": {"beta": {}}, "method": {"exact": "GET"}},
        {"sourceNamespace": "qa", "sourceLabels": {"app": "load"}},
    ]);
    let policy = routed(json!({"analysisTimes": 2, "match": matches}));
    set_policy(stage, merged(policy.clone(), endless_bake())).await?;
    let began = Mark::now();
    let firefox = shop(stage).header("user-agent", "Mozilla Firefox/1");
    let testers = stage.members[0].load(firefox.clone(), 20)?;
    stage.set_image(V4).await?;
    until_baking(stage, 3).await?;
    let staff = shop(stage).header("x-user", "a@example.com");
    let cases = [
        (firefox, 5),
        (staff.clone().path("/?beta"), 5),
        (staff.clone().path("/?beta").method("PUT"), 0),
        (staff, 0),
        (shop(stage).header("x-user", "a@example_com").path("/?beta"), 0),
        (Target::new("qa", "shop.strategies", 8080), 5),
    ];
    for (target, expected) in cases {
        assert_eq!(to_canary(stage, &target, 5).await?, expected, "{target:?}");
    }
    misbehave(stage, "eu-1", V4, Behaviour::new().errors(50));
    until_rolled_back(stage, 3, "CheckFailed").await?;
    assert_eq!(traffic.all().to_image(V4), 0);
    assert_eq!(testers.next(5, PATIENCE).await?.to_image(V2), 5);

    set_policy(stage, policy).await?;
    stage.set_image(V5).await?;
    stage.until_phase(4, "Succeeded").await?;
    traffic.expect_only(V5).await?;
    assert_eq!(traffic.since(began).filter(|one| one.role == "canary").total(), 0);
    assert_eq!(testers.summary().filter(|one| !one.is_served() && one.image != V4).total(), 0);
    traffic.expect_no_loss(None)
}

async fn explicit_steps_keep_a_weight_under_one_percent_and_wait_for_approval(
    stage: &Stage,
    traffic: &Traffic,
) -> Result<()> {
    let steps =
        json!([{"weight": 0.5, "durationSeconds": FOREVER}, {"weight": 50, "approval": true, "durationSeconds": 2}]);
    set_policy(stage, routed(json!({"canaryStrategy": {"stepWeights": null, "steps": steps}}))).await?;
    let _tester = stage.members[0].load(Target::new(&stage.namespace, "shop-canary", 8080), 10)?;
    stage.set_image(V6).await?;
    let has_rounds = |it: &Value| it["release"]["number"] == 5 && number(&it["release"]["progress"]["passes"]) >= 2;
    let status = stage.until_status("two rounds to pass", has_rounds).await?;
    ensure!(status["weight"] == 0.5 && status["release"]["hold"].is_null(), "{status:#}");
    until_canary_gets(stage, &shop(stage), 1, 200).await?;
    until_size(stage, "shop-canary", 1).await?;

    stage.tidegate(&["promote", "shop"]).await?;
    expect_words(text(&until_gate(stage, 5, 0.5).await?["message"]), &["50%", "tidegate promote shop"])?;

    let falling = routed(json!({"canaryStrategy": {"stepWeights": [0.5, 0.25]}}));
    expect_words(&format!("{:?}", stage.apply(stage.hub(), &[application(falling)]).await), &["above the one before"])?;
    set_policy(stage, routed(json!({"canaryStrategy": {"stepWeights": [0.25, 5]}}))).await?;
    traffic.expect_no_loss(None)
}

#[tokio::test]
async fn testers_come_before_weights_in_the_users_own_routes_and_take_nothing_from_other_routes() -> Result<()> {
    let to = |host: &str| json!([{"destination": {"host": host}}]);
    let public = |http: Value| json!({"hosts": ["shop.example.com"], "gateways": ["public"], "http": http});
    let own = json!([{"match": [{"uri": {"prefix": "/old"}}], "route": to("old")}, {"route": to("shop")}]);
    let delegating = json!({"match": [{"headers": {"x-team": {"regex": "q.*"}}}], "delegate": {"name": "inner"}});
    let routes = [
        virtual_service("a-front", public(own)),
        virtual_service("b-blog", public(json!([{"match": [{"uri": {"prefix": "/blog"}}], "route": to("old")}]))),
        virtual_service("shop", json!({"hosts": ["shop"], "http": [delegating, {"route": to("shop")}]})),
        virtual_service("inner", json!({"http": [{"route": to("shop")}]})),
        virtual_service("stream", json!({"hosts": ["db"], "gateways": ["public"], "tcp": [{"route": to("shop")}]})),
    ];
    let old: Vec<Value> = serde_json::from_str(&json!(workload(V1)).to_string().replace("shop", "old"))?;
    let policy = |wanted: Value| routed(json!({"match": [wanted], "canaryStrategy": gated_steps(&[0.0, 25.0, 50.0])}));
    let rollout = json!({"rolloutPolicy": policy(json!({"headers": {"x-team": {"exact": "qa"}}}))});
    let objects = [&old, &routes[..], &workload(V1)].concat();
    let (stage, _controller, traffic) = adopted_with("testers-first", &objects, rollout).await?;
    let front = Target::new(&stage.namespace, "shop.example.com", 80).gateway("public");
    let tester = |target: &Target| target.clone().header("x-team", "qa");
    let testers = stage.members[0].load(tester(&front), 20)?;
    stage.set_image(V2).await?;
    until_gate(&stage, 1, 0.0).await?;
    assert_eq!(traffic.all().to_image(V2), 0);
    until_canary_gets(&stage, &tester(&shop(&stage)), 8, 8).await?;
    for path in ["/old", "/blog"] {
        assert_eq!(stage.members[0].request(&tester(&front).path(path)).await?.image, "old:v1");
    }

    // The testers go home, and a sync tool restores a route. Neither undoes the step that has passed.
    assert_eq!(testers.stop().await.failed(), 0);
    let is_silent = |status: &Value| status["clusters"][0]["checks"][0]["result"] == "NoData";
    let quick =
        json!({"name": "request-success-rate", "intervalSeconds": 2, "minRequests": 1, "thresholdRange": {"min": 99}});
    let wanted = policy(json!({"headers": {"x-team": {"exact": "qa"}}}));
    set_policy(&stage, merged(wanted, json!({"trafficAnalysis": {"metrics": [quick]}}))).await?;
    stage.until_status("a round with no requests", is_silent).await?;
    stage.apply_to_members(&routes).await?;
    until_canary_gets(&stage, &tester(&front), 8, 8).await?;
    until_gate(&stage, 1, 0.0).await?;
    stage.tidegate(&["promote", "shop"]).await?;
    until_gate(&stage, 1, 25.0).await?;
    until_canary_gets(&stage, &front, 5, 20).await?;
    assert_eq!(to_canary(&stage, &tester(&front), 8).await?, 8);

    abort(&stage, 1).await?;
    for written in &routes {
        let found = live(&stage, "VirtualService", name(written)).await?;
        ensure!(found["spec"] == written["spec"] && !found.to_string().contains("tidegate"), "{found:#}");
    }
    set_policy(&stage, policy(json!({"gateways": ["private"]}))).await?;
    until_condition(&stage, "NoRouteMatches", &["trafficRouting.match"]).await?;
    traffic.expect_no_loss(None)
}
