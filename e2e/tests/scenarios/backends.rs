//! Releases that are judged by other providers than Prometheus. Graphite is real, CloudWatch is moto, and Datadog is a
//! stand-in.

use std::sync::{
    Arc,
    atomic::{AtomicU16, Ordering::Relaxed},
};

use axum::Router;
use http::{StatusCode, Uri};

use crate::{
    common::*,
    credentials::{allow, store},
    drill::*,
    metrics::with_metrics,
};

fn metric(name: &str, provider: &Value, query: &str) -> Value {
    json!({"name": name, "intervalSeconds": 20, "thresholdRange": {"max": 5}, "customMetric": {"provider": provider, "query": query}})
}

/// Waits until each of these checks, by its cluster and name, has this result and these words.
async fn until_checks(stage: &Stage, expected: &[(&str, &str, &str, &str)]) -> Result<Value> {
    let has = |status: &Value, &(cluster, name, result, words): &(&str, &str, &str, &str)| {
        let mut checks = items(&cluster_status(status, cluster)["checks"]).iter();
        checks.any(|one| one["name"] == name && one["result"] == result && text(&one["message"]).contains(words))
    };
    stage.until_status(&format!("{expected:?}"), |status| expected.iter().all(|one| has(status, one))).await
}

/// Answers with the returned status. With 200, each cluster has the value 1.
async fn datadog(status: u16) -> Result<(String, Arc<AtomicU16>)> {
    let status = Arc::new(AtomicU16::new(status));
    let current = status.clone();
    let answer = move |uri: Uri| {
        let mut pairs = form_urlencoded::parse(uri.query().unwrap_or("").as_bytes());
        let end: i64 = pairs.find(|(name, _)| name == "to").and_then(|(_, to)| to.parse().ok()).unwrap_or(1);
        let series =
            |site| json!({"interval": 1, "tag_set": [format!("site:{site}")], "pointlist": [[(end - 1) * 1000, 1]]});
        let body = json!({"status": "ok", "series": (["eu-1", "us-1"].map(series))});
        let status = StatusCode::from_u16(current.load(Relaxed)).unwrap_or_default();
        std::future::ready((status, [("x-ratelimit-reset", "2")], body.to_string()))
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, Router::new().fallback(answer)).into_future());
    Ok((url, status))
}

#[tokio::test]
async fn graphite_cloud_watch_and_datadog_judge_a_release_and_a_rate_limit_only_holds_it() -> Result<()> {
    let stage = stage("backends", &["eu-1", "us-1"]).await?;
    if let Err(why) = tokio::try_join!(tidegate_e2e::graphite(), tidegate_e2e::moto()) {
        return crate::probes::skip(&format!("{why:#}"));
    }
    let (graphite, moto) = tokio::try_join!(Graphite::start(stage.lab), Moto::start(stage.lab))?;
    let (datadog_url, datadog_status) = datadog(403).await?;
    for (cluster, errors) in [("eu-1", 1.0), ("us-1", 3.0)] {
        moto.put("errors", cluster, errors).await?;
        moto.put("requests", cluster, 100.0).await?;
    }
    store(&stage, "aws", json!({"aws_access_key_id": "lab", "aws_secret_access_key": "hush-hush"})).await?;
    store(&stage, "datadog", json!({"datadog_api_key": "hush-1", "datadog_application_key": "hush-2"})).await?;
    tokio::try_join!(allow(&stage, "aws", &moto.url), allow(&stage, "datadog", &datadog_url))?;

    let provider =
        |kind: &str, address: &str, more| merged(json!({"type": kind, "address": address, "delaySeconds": 1}), more);
    let of_graphite = provider("graphite", &graphite.url, json!({}));
    let of_aws = provider("cloudwatch", &moto.url, json!({"region": "eu-west-1", "secretRef": {"name": "aws"}}));
    let of_datadog = provider("datadog", &datadog_url, json!({"secretRef": {"name": "datadog"}}));
    let sum = |id: &str| {
        let metric = json!({"Namespace": "lab", "MetricName": id, "Dimensions": [{"Name": "cluster", "Value": "{{ cluster }}"}]});
        json!({"Id": id, "MetricStat": {"Metric": metric, "Period": 60, "Stat": "Sum"}, "ReturnData": id == "errors"})
    };
    let reported = |metric| merged(metric, json!({"dryRun": true}));
    let mut metrics = json!([
        metric("plain", &of_graphite, "errors.{{ cluster }}"),
        metric("summarized", &of_graphite, "target=summarize(\n  errors.{{ cluster }},\n  {{ interval }},\n  'avg'\n)"),
        reported(metric("absent", &of_graphite, "sumSeries(nothing.*)")),
        reported(metric("several", &of_graphite, "errors.*")),
        reported(metric("broken", &of_graphite, "noSuchFunction(errors.*)")),
        // Its first whole minute may take 90 seconds to come, so the step doesn't wait for it.
        reported(metric("cloudwatch", &of_aws, &json!([sum("errors"), sum("requests")]).to_string())),
        metric("datadog", &of_datadog, "avg:errors{site:{{ cluster }}}"),
    ]);
    // A round makes a dozen calls to servers in Python, and the release stays open for a minute or more.
    let policy = |metrics: Value| {
        merged(merged(endless_bake(), with_metrics(metrics)), json!({"trafficAnalysis": {"checkIntervalSeconds": 4}}))
    };
    let traffic = serving(&stage, &workload(V1)).await?;
    let _controller = stage.controller(&[]).await?;
    stage.apply(stage.hub(), &[application(policy(metrics.clone()))]).await?;
    let is_refused =
        |status: &Value| expect_words(text(&condition(status, "Stalled")["message"]), &["Datadog", "403"]).is_ok();
    stage.until_status("the keys to be refused before any release", is_refused).await?;

    // An edit has the queries tried again at once.
    datadog_status.store(429, Relaxed);
    metrics[6]["intervalSeconds"] = 21.into();
    set_policy(&stage, policy(metrics)).await?;
    stage.until_phase(0, "Ready").await?;
    stage.set_image(V2).await?;

    let in_us = AtomicU16::new(2);
    let feed = async {
        loop {
            graphite.write("errors.eu-1", 1.0).await?;
            graphite.write("errors.us-1", in_us.load(Relaxed).into()).await?;
            tokio::time::sleep(std::time::Duration::from_secs(2)).await;
        }
    };
    let release = async {
        let status = until_hold(&stage, 1, "RateLimited", "all").await?;
        expect_words(text(&status["message"]), &["datadog can't be checked", "rate limit is reached until"])?;
        datadog_status.store(200, Relaxed);
        until_baking(&stage, 1).await?;
        let expected = [
            ("eu-1", "plain", "Pass", "1 (max 5)"),
            ("us-1", "summarized", "Pass", "2 (max 5)"),
            ("eu-1", "absent", "NoData", "no data"),
            ("eu-1", "several", "Error", "2 series"),
            ("eu-1", "broken", "Error", "noSuchFunction"),
            ("eu-1", "cloudwatch", "Pass", "1 (max 5)"),
            ("us-1", "cloudwatch", "Pass", "3 (max 5)"),
            ("us-1", "datadog", "Pass", "1 (max 5)"),
        ];
        until_checks(&stage, &expected).await?;
        in_us.store(9, Relaxed);
        let status = stage.until_phase(1, "RolledBack").await?;
        expect_words(text(&status["release"]["cause"]["message"]), &["in us-1", "(max 5)"])
    };
    tokio::select! {
        outcome = release => outcome?,
        outcome = feed => return outcome,
    }
    traffic.expect_no_loss(None)
}
