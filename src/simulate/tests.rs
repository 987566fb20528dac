//! Statistical tests of how often the analysis is wrong. They need many runs, so `make test` runs them optimised.

use serde_json::{Value, json};

use super::*;

fn policy(policy: Value) -> RolloutPolicy {
    let base = json!({"trafficRouting": {"canaryStrategy": {"stepWeight": 10, "maxWeight": 50}}, "trafficAnalysis": {"compare": {}}});
    let mut merged = base.as_object().unwrap().clone();
    merged.extend(policy.as_object().unwrap().clone());
    adapt(&serde_json::from_value(merged.into()).unwrap()).0
}

fn run(changes: Value, scenarios: &str, runs: u32) -> Vec<Outcome> {
    let policy = policy(changes);
    scenario::parse(scenarios).unwrap().iter().map(|one| run_scenario(&policy, one, runs, 0, &|| ()).unwrap()).collect()
}

fn one(rps: u32, rest: &str) -> String {
    format!(
        "scenarios: [{{name: s, clusters: [{{name: c, rps: {rps}, errorPercent: 1, medianMs: 40, p99Ms: 160}}], {rest}}}]"
    )
}

#[test]
fn the_built_in_scenarios_stay_within_their_error_rates() {
    let outcomes = run(json!({}), scenario::BUILT_IN, 100);
    let beyond_the_method = ["inside-a-bucket", "trickle-3pc", "trickle-10pc", "near-the-margin", "rare-relapses"];
    for outcome in outcomes.iter().filter(|outcome| !beyond_the_method.contains(&&*outcome.name)) {
        assert!(outcome.own.wrong_percent <= 4.0, "{outcome:?}");
    }
    let seconds = |name: &str| outcomes.iter().find(|one| one.name == name).unwrap().own.median_seconds.unwrap();
    assert!(seconds("outage") <= 60.0 && seconds("errors-3pc") <= 150.0, "{outcomes:#?}");
    assert!(gain(&outcomes[..16]).unwrap().0 >= 2.5, "{outcomes:#?}");
}

#[test]
fn waves_hurt_twenty_times_fewer_requests_than_the_baseline() {
    let pilot = json!({"clusterSelector": {"matchLabels": {"ring": "pilot"}}});
    let policy = policy(json!({"waves": [pilot, {"percent": 25}]}));
    let bad = &scenario::parse(scenario::BUILT_IN).unwrap()[8..16];
    let outcomes: Vec<Outcome> = bad.iter().map(|one| run_scenario(&policy, one, 40, 0, &|| ()).unwrap()).collect();
    assert!(gain(&outcomes).is_some_and(|(gain, count)| gain >= 20.0 && count == 5), "{outcomes:#?}");
}

#[test]
fn a_version_that_fails_a_third_of_the_time_in_short_bursts_is_rolled_back() {
    let scenarios = scenario::parse(scenario::BUILT_IN).unwrap();
    let relapses = scenarios.iter().find(|one| one.name == "relapses").unwrap();
    let outcome = run_scenario(&policy(json!({})), relapses, 30, 0, &|| ()).unwrap();
    assert!(outcome.own.wrong_percent <= 4.0, "{outcome:?}");
}

#[test]
fn a_pilot_cluster_is_not_blamed_for_bursts_that_its_primary_had_within_the_hour() {
    let policy = policy(json!({"waves": [{"clusterSelector": {"matchLabels": {"ring": "pilot"}}}, {"percent": 25}]}));
    let scenarios = scenario::parse(scenario::BUILT_IN).unwrap();
    let bursts = scenarios.iter().find(|one| one.name == "bursts-60s").unwrap();
    let outcome = run_scenario(&policy, bursts, 150, 0, &|| ()).unwrap();
    assert!(outcome.own.wrong_percent <= 4.0, "{outcome:?}");
}

#[test]
fn the_wait_after_a_burst_may_last_longer_than_the_timeout_and_a_bake_still_follows() {
    let policy = json!({"trafficRouting": {"canaryStrategy": {"stepWeights": [50]}}, "waves": [{"bakeSeconds": 1800}]});
    let own = run(policy, &one(200, "expect: promote, warmup: {seconds: 40, extraErrorPercent: 12}"), 10).remove(0).own;
    assert!(own.wrong_percent == 0.0 && own.median_seconds > Some(2900.0), "{own:?}");
}

#[test]
fn a_slow_version_is_stopped_in_one_step_although_its_primary_often_has_long_bursts() {
    let policy = json!({"trafficRouting": {"canaryStrategy": {"stepWeights": [50]}}});
    let bursts = "{hits: oneVersion, everySeconds: 300, lastsSeconds: 60, extraErrorPercent: 10}";
    let slow = one(200, &format!("expect: rollback, release: {{latencyFactor: 3}}, disturbances: [{bursts}]"));
    assert_eq!(run(policy, &slow, 30)[0].own.wrong_percent, 0.0);
}

#[test]
fn short_outages_that_either_version_has_are_tolerated_and_a_lasting_one_is_not() {
    let bursts = "disturbances: [{hits: oneVersion, everySeconds: 180, lastsSeconds: 20, extraErrorPercent: 30}]";
    let healthy = run(json!({}), &one(100, &format!("expect: promote, {bursts}")), 30).remove(0).own;
    let broken = format!("expect: rollback, release: {{extraErrorPercent: 50}}, {bursts}");
    let broken = run(json!({}), &one(100, &broken), 10).remove(0).own;
    assert!(healthy.wrong_percent < 4.0 && broken.median_seconds <= Some(150.0), "{healthy:?} {broken:?}");
}

#[test]
fn a_file_may_use_an_anchor_in_every_scenario() {
    let first = one(1, "expect: promote").replace("clusters:", "clusters: &all");
    let more = ", {name: s, expect: promote, clusters: *all}".repeat(300);
    assert_eq!(scenario::parse(&first.replace("promote}]", &format!("promote}}{more}]"))).unwrap().len(), 301);
}

#[test]
fn a_canary_that_is_exactly_on_the_margin_is_seldom_stopped() {
    let outcomes = run(json!({}), &one(200, "expect: promote, release: {extraErrorPercent: 0.6}"), 300);
    assert!(outcomes[0].own.wrong_percent <= 10.0, "{outcomes:?}");
}

#[test]
fn a_fault_that_shows_only_with_all_the_traffic_is_judged_against_the_primarys_past() {
    let policy = json!({"trafficRouting": {"canaryStrategy": {"stepWeights": [50, 100]}}});
    let bad = run(policy.clone(), &one(200, "expect: rollback, release: {extraErrorPercent: 5, fromWeight: 100}"), 20);
    let good = run(policy, &one(200, "expect: promote"), 20);
    assert_eq!([bad[0].own.wrong_percent, good[0].own.wrong_percent], [0.0, 0.0]);
}

#[test]
fn a_service_without_requests_is_never_promoted() {
    assert_eq!(run(json!({}), &one(0, "expect: rollback"), 1)[0].own.median_seconds, Some(600.0));
}

#[test]
fn thresholds_waves_and_approvals_keep_their_meaning() {
    let cluster = |name, rps| format!("{{name: {name}, rps: {rps}, errorPercent: 0, medianMs: 40, p99Ms: 160}}");
    let clusters = format!("[{}, {}]", cluster("z", 100), cluster("a", 1000));
    let outage = |only| {
        format!(
            "scenarios: [{{name: s, expect: rollback, clusters: {clusters}, release: {{extraErrorPercent: 50, onlyIn: [{only}]}}}}]"
        )
    };
    let policy = json!({
        "trafficAnalysis": {"checkFailedTimes": 2, "metrics": [{"name": "request-success-rate", "thresholdRange": {"min": 99}}]},
        "waves": [{"clusterSelector": {"matchLabels": {"ring": "pilot"}}}, {"approval": true}],
    });
    let [first, second] = ["z", "a"].map(|only| run(policy.clone(), &outage(only), 3).remove(0));
    assert_eq!(first.own, Score { wrong_percent: 0.0, median_hurt: Some(600.0), median_seconds: Some(120.0) });
    assert_eq!(second.own, Score { wrong_percent: 0.0, median_hurt: Some(6000.0), median_seconds: Some(420.0) });
    assert_eq!(second.baseline, Score { wrong_percent: 0.0, median_hurt: Some(18_000.0), median_seconds: Some(360.0) });
}

#[test]
fn a_mistake_in_a_scenario_is_named() {
    let cases = [
        (one(1, "expect: maybe"), "scenarios[0].expect: unknown variant"),
        (one(1, "expect: promote, noise: {jitter: 1}"), "unknown field `jitter`"),
        (one(1, "expect: promote, release: {onlyIn: [d]}"), "scenarios[0].release.onlyIn: \"d\" is not"),
        (one(1, "expect: rollback, release: {onlyIn: []}"), "scenarios[0].release.onlyIn: must name a cluster"),
        (one(1, "expect: promote").replace("160", "10"), "scenarios[0].clusters[0].p99Ms: must be from 40"),
        ("scenarios: []".into(), "must list 1 to"),
    ];
    for (text, expected) in cases {
        let error = scenario::parse(&text).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn a_wave_that_is_too_large_to_compare_is_named_at_once() {
    let scenario = &scenario::parse(&one(10, "expect: promote").replace("rps", "count: 101, rps")).unwrap()[0];
    let error = run_scenario(&policy(json!({})), scenario, 1, 0, &|| ()).unwrap_err();
    assert!(error.contains("has 101 clusters, and compare supports at most 100"), "{error}");
    assert!(run_scenario(&policy(json!({"waves": [{"percent": 50}]})), scenario, 1, 0, &|| ()).is_ok());
}

#[test]
fn by_default_a_quiet_service_is_released_and_a_broken_version_of_it_is_not() {
    let thresholds = json!({"trafficAnalysis": {"metrics": [{"name": "request-success-rate"}]}});
    let quiet = |rest| one(1, rest).replace("rps: 1, errorPercent: 1", "rps: 0.1, errorPercent: 0");
    let good = run(thresholds.clone(), &quiet("expect: promote"), 5);
    let one_step = json!({"trafficRouting": {"canaryStrategy": {"stepWeights": [50]}}, "trafficAnalysis": thresholds["trafficAnalysis"]});
    let bad = run(one_step, &quiet("expect: rollback, release: {extraErrorPercent: 60}"), 100);
    assert_eq!([good[0].own.wrong_percent, bad[0].own.wrong_percent], [0.0, 0.0]);
}
