//! The comparison of canary and primary, on real Prometheus.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use crate::{common::*, drill::*, probes::until_rolled_back};

/// Pods that take some time, so that the machine's own delays don't make up their latency.
fn paced() -> Behaviour {
    Behaviour::new().latency(Duration::from_millis(40))
}

fn comparing(compare: Value) -> Value {
    json!({"trafficAnalysis": {"compare": compare, "metrics": null}})
}

fn comparison(status: &Value) -> &Value {
    &status["release"]["comparison"]
}

/// A policy that compares only the share of `total` that failed.
fn own_counter(total: &str) -> Value {
    let own = r#"reporter="source",destination_service_namespace="{{ namespace }}",destination_service_name="shop-{{ role }}""#;
    let bad = format!(r#"istio_requests_total{{{own},response_code="500"}}"#);
    let counter = json!({"name": "failed-checkouts", "bad": bad, "total": format!("{total}{{{own}}}")});
    comparing(json!({"errors": {"enabled": false}, "latency": {"enabled": false}, "counters": [counter]}))
}

#[tokio::test]
async fn own_counters_are_compared_and_errors_that_a_threshold_passes_are_rolled_back_across_a_restart() -> Result<()> {
    let (stage, controller, traffic) = adopted("compare", &["eu-1"], own_counter("checkouts_total")).await?;
    expect_own_counters_to_be_compared_and_missing_ones_never_to_pass(&stage).await?;
    expect_a_few_more_errors_to_be_found_across_a_restart(&stage, controller, &traffic).await
}

/// Release 1, of `V2`, is rolled back.
async fn expect_own_counters_to_be_compared_and_missing_ones_never_to_pass(stage: &Stage) -> Result<()> {
    set_policy(stage, own_counter("9")).await?;
    until_message(stage, &["compare.counters[0] is refused by Prometheus"]).await?;
    set_policy(stage, own_counter("checkouts_total")).await?;
    misbehave(stage, "eu-1", V2, Behaviour::new().errors(50));
    stage.set_image(V2).await?;
    let status = until_message(stage, &["waiting for", "events of failed-checkouts on both versions"]).await?;
    assert_eq!(comparison(&status)["verdict"], "NoData");

    set_policy(stage, own_counter("istio_requests_total")).await?;
    let status = until_rolled_back(stage, 1, "Worse").await?;
    expect_words(text(&status["message"]), &["failed-checkouts ", "% against 0% on the primary", " events, eu-1)"])
}

/// Release 2, of `V3`, is rolled back.
async fn expect_a_few_more_errors_to_be_found_across_a_restart(
    stage: &Stage,
    controller: Controller,
    traffic: &Traffic,
) -> Result<()> {
    let success = json!({"name": "request-success-rate", "thresholdRange": {"min": 99}});
    let analysis = json!({"compare": {}, "checkFailedTimes": 1000, "metrics": [success]});
    set_policy(stage, json!({"trafficAnalysis": analysis})).await?;
    // Such small rates take thousands of requests to show, so the mesh reports more than it carries.
    let (member, namespace, invented) = (stage.members[0], stage.namespace.clone(), Arc::new(AtomicUsize::new(0)));
    let (has_canary, count) = (Arc::new(AtomicBool::new(false)), invented.clone());
    let serving = has_canary.clone();
    let inventor = tokio::spawn(async move {
        let mut beat = tokio::time::interval(Duration::from_millis(250));
        loop {
            beat.tick().await;
            let versions = if serving.load(Relaxed) { 2 } else { 1 };
            for (service, failed) in [("shop-primary", 1), ("shop-canary", 8)].into_iter().take(versions) {
                member.invent_requests(&namespace, service, 200, 1000 - failed);
                member.invent_requests(&namespace, service, 500, failed);
            }
            count.fetch_add(1000 * (versions - 1), Relaxed);
        }
    });
    stage.set_image(V3).await?;
    until_weight(stage, "eu-1", 50).await?;
    has_canary.store(true, Relaxed);

    let requests = |status: &Value| comparison(status)["requests"].as_f64().unwrap_or(0.0) as usize;
    let before = stage.until_status("the judge to count", |status| requests(status) >= 1000).await?;
    drop(controller);
    let _controller = stage.controller(&[]).await?;
    let status = until_rolled_back(stage, 2, "Worse").await?;
    inventor.abort();

    let words =
        ["errors 0.", "% against 0.", "% on the primary (", " requests, eu-1); 95% interval ", "istio_requests_total{"];
    expect_words(text(&status["message"]), &words)?;
    assert_eq!(status["clusters"][0]["checks"][0]["result"], "Pass", "{status:#}");
    until_warning(stage, "RollingBack", &words).await?;
    expect_words(&stage.tidegate(&["status", "shop"]).await?, &["Canary against primary: worse", "query"])?;
    // The restart neither dropped the evidence nor counted anything twice.
    let reported = invented.load(Relaxed) + traffic.all().to_image(V3);
    ensure!((requests(&before)..=reported).contains(&requests(&status)), "of {reported} requests: {status:#}");
    Ok(())
}

#[tokio::test]
async fn an_incident_that_hits_both_versions_is_not_blamed_but_a_slower_canary_is() -> Result<()> {
    let (stage, _controller, traffic) = adopted("compare-shared", &["eu-1", "us-1"], comparing(json!({}))).await?;
    let everywhere = |image, behaviour: Behaviour| {
        stage.members.iter().for_each(|member| misbehave(&stage, member.name(), image, behaviour.clone()))
    };
    let mark = Mark::now();
    [V1, V2].into_iter().for_each(|image| everywhere(image, paced().errors(20)));
    stage.set_image(V2).await?;
    let status = stage.until_phase(1, "Succeeded").await?;
    let suffered = traffic.since(mark).filter(|one| one.role == "canary");
    ensure!(suffered.failed() * 10 > suffered.total(), "the canary had no incident: {suffered}");
    expect_words(text(&comparison(&status)["checks"][0]["message"]), &["errors ", "on the primary"])?;

    everywhere(V2, paced().errors(0));
    everywhere(V3, paced());
    misbehave(&stage, "us-1", V3, Behaviour::new().latency(Duration::from_millis(900)));
    stage.set_image(V3).await?;
    let status = until_rolled_back(&stage, 2, "Worse").await?;
    // The pooled evidence and the slow cluster's own grow together, and either can be first to suffice.
    let message = text(&status["message"]);
    ensure!(["us-1)", "2 clusters)"].iter().any(|place| message.contains(place)), "{message}");
    expect_words(message, &["on the primary", "istio_request_duration_milliseconds"])
}
