//! Prometheus gates: what passes, what fails, and what is neither.

use std::time::Duration;

use crate::{common::*, probes::*};

pub fn with_metrics(metrics: Value) -> Value {
    json!({"trafficAnalysis": {"metrics": metrics}})
}

pub fn custom(name: &str, query: &str) -> Value {
    json!({"name": name, "thresholdRange": {"max": 1}, "customMetric": {"query": query}})
}

pub fn success_rate(min: u32) -> Value {
    json!({"name": "request-success-rate", "minRequests": 1, "thresholdRange": {"min": min}})
}

/// Sets the address of a member's Prometheus, or with null removes it.
pub async fn point_at(stage: &Stage, member: &str, address: Value) -> Result<()> {
    let patch = json!({"spec": {"prometheus": {"address": address}}});
    stage.hub().patch("AttachedCluster", &stage.namespace, member, patch).await.map(drop)
}

/// Waits for a check of the first cluster in release `number` to have this result and these words.
pub async fn until_check(stage: &Stage, number: u64, result: &str, words: &[&str]) -> Result<()> {
    let is_it = |check: &Value| check["result"] == result && expect_words(text(&check["message"]), words).is_ok();
    let has_it = |status: &Value| {
        status["release"]["number"] == number && items(&status["clusters"][0]["checks"]).iter().any(is_it)
    };
    stage.until_status(&format!("{result} with {words:?}"), has_it).await.map(drop)
}

/// Lets two more rounds of checks end, and checks that the release has neither moved nor been blamed.
pub async fn expect_held(stage: &Stage) -> Result<()> {
    let checked_at = |status: &Value| status["release"]["progress"]["checkedAt"].clone();
    let mut status = stage.status().await?;
    for _ in 0..2 {
        let last = checked_at(&status);
        status = stage.until_status("another round", |status| checked_at(status) != last).await?;
        let (release, cluster) = (&status["release"], &status["clusters"][0]);
        ensure!(
            release["stage"] == "Step" && cluster["weight"] == 50 && cluster["failedChecks"].is_null(),
            "{status:#}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_step_is_never_passed_without_a_verdict_and_a_service_that_never_failed_passes() -> Result<()> {
    let (stage, _controller, traffic) = adopted("no-data", &["us-1"], json!({})).await?;
    a_prometheus_that_is_silent_down_or_hanging_never_promotes(&stage).await?;
    assert_eq!(Vec::from_iter(traffic.all().filter(|one| one.role == "primary").by_image().into_keys()), [V1]);
    traffic.expect_only(V1).await?;
    traffic.expect_no_loss(None)?;
    drop(traffic);
    nan_errors_and_silence_hold_a_step_until_there_is_data(&stage).await
}

async fn a_prometheus_that_is_silent_down_or_hanging_never_promotes(stage: &Stage) -> Result<()> {
    let member = stage.members[0];
    let link = TcpLink::start(member.prometheus().address())?;
    let address = link.address().to_string();
    point_at(stage, "us-1", link.url().into()).await?;
    member.set_reporters(&stage.namespace, &[]);
    stage.set_image("shop:unjudged").await?;
    until_check(stage, 1, "NoData", &["no requests to shop-canary"]).await?;
    expect_held(stage).await?;

    link.set(TcpMode::Refuse).await?;
    until_check(stage, 1, "Error", &[&address]).await?;
    // From here on the canary would pass, if Prometheus could be asked.
    member.set_reporters(&stage.namespace, &[Reporter::Source, Reporter::Destination]);
    expect_held(stage).await?;

    link.set(TcpMode::Hang).await?;
    until_check(stage, 1, "Error", &[&address, "no answer in"]).await?;
    // Only now, so that slow pods can't be what uses the time up.
    set_policy(stage, json!({"rolloutTimeoutSeconds": 1})).await?;
    let status = until_rolled_back(stage, 1, "ProviderError").await?;
    expect_words(text(&status["message"]), &["rolloutTimeoutSeconds", "us-1", "request-success-rate", &address])?;
    point_at(stage, "us-1", member.prometheus().url().into()).await
}

async fn nan_errors_and_silence_hold_a_step_until_there_is_data(stage: &Stage) -> Result<()> {
    // An open release keeps a metric that is removed, so each policy has these two names.
    let with_ratio = |query: &str, more: &[Value]| {
        with_metrics(json!([&[custom("fine", "vector(0)"), custom("ratio", query)], more].concat()))
    };
    set_policy(stage, with_ratio("vector(0) / vector(0)", &[])).await?;
    // These go round the mesh, so the canary gets none.
    let plain = stage.members[0].load(Target::new(&stage.namespace, "shop", 8080).plain(), 10)?;
    stage.set_image(V2).await?;
    until_check(stage, 2, "NoData", &["NaN"]).await?;
    expect_held(stage).await?;

    let two_series = r#"vector(0) or label_replace(vector(0), "a", "b", "", "")"#;
    let unjudged = [
        (with_ratio("sum(no_such_series)", &[]), "NoData", "no series"),
        (with_ratio(two_series, &[]), "Error", "aggregate"),
        (with_ratio("vector(0)", &[success_rate(99)]), "NoData", "no requests to shop-canary"),
    ];
    for (policy, result, detail) in unjudged {
        set_policy(stage, policy).await?;
        until_check(stage, 2, result, &[detail]).await?;
        expect_held(stage).await?;
    }

    set_policy(stage, with_ratio("vector(0)", &[merged(success_rate(99), json!({"minRequests": 100_000}))])).await?;
    let traffic = stage.traffic()?;
    until_check(stage, 2, "NoData", &["100%", "it needs 100000"]).await?;
    set_policy(stage, json!({})).await?;
    stage.until_phase(2, "Succeeded").await?;
    let errors = r#"istio_requests_total{destination_service_namespace="no-data",response_code!="200"}"#;
    ensure!(stage.members[0].prometheus().query(errors).await?.is_empty(), "there was an error series");
    ensure!(plain.summary().failed() == 0, "{}", plain.summary());
    traffic.expect_no_loss(None)
}

/// The requests and failures behind the success rate in `status`.
fn counted(status: &Value) -> Option<(usize, usize)> {
    let check = &status["clusters"][0]["checks"][0];
    let requests: usize = text(&check["message"]).strip_suffix(" requests")?.rsplit(' ').next()?.parse().ok()?;
    Some((requests, (requests as f64 * (1.0 - check["value"].as_f64()? / 100.0)).round() as usize))
}

#[tokio::test]
async fn grpc_errors_dropped_connections_and_requests_that_reach_no_pod_each_count_once() -> Result<()> {
    const BATCH: usize = 20;
    let policy =
        |min| merged(endless_bake(), with_metrics(json!([merged(success_rate(min), json!({"intervalSeconds": 900}))])));
    let (stage, _controller, traffic) = adopted("counting", &["ap-1"], policy(0)).await?;
    // The server's report would have each retry of a gRPC call too.
    stage.members[0].set_reporters(&stage.namespace, &[Reporter::Source]);
    stage.set_image(V2).await?;
    until_baking(&stage, 1).await?;
    // From here on the canary gets only the requests below.
    traffic.expect_no_loss(None)?;
    drop(traffic);

    let port = |port| Target::new(&stage.namespace, "shop-canary", port);
    let grpc = port(8080).header("content-type", "application/grpc");
    let batches = [
        (Behaviour::new().errors(100), port(8080), (500, None)),
        (Behaviour::new().grpc_errors(100), grpc.clone(), (200, Some(14))),
        (Behaviour::new().resets(100), port(8080), (0, None)),
        (Behaviour::new(), port(9999), (503, None)),
        (Behaviour::new(), grpc, (200, Some(0))),
    ];
    let (mut requests, mut failed) = (None, 0);
    for (behaviour, target, answer) in batches {
        misbehave(&stage, "ap-1", V2, behaviour);
        for _ in 0..BATCH {
            let sample = stage.members[0].request(&target).await?;
            assert_eq!((sample.status, sample.grpc_status), answer);
            failed += usize::from(!sample.is_served());
        }
        let expected = requests.map(|before| before + BATCH);
        let is_exact = |(all, bad)| bad == failed && expected.is_none_or(|expected| all == expected);
        let what = format!("{failed} failures in {expected:?} requests, after {answer:?}");
        let status = stage.until_status(&what, |status| counted(status).is_some_and(is_exact)).await?;
        requests = counted(&status).map(|(all, _)| all);
    }

    let traffic = stage.traffic()?;
    set_policy(&stage, policy(99)).await?;
    until_rolled_back(&stage, 1, "CheckFailed").await?;
    traffic.expect_no_loss(None)
}

/// A custom metric that uses each variable.
fn error_percent() -> Value {
    let canary = r#"reporter="destination", destination_workload="{{ target }}", destination_app="{{ name }}",
        destination_service_name="{{ service }}-canary", destination_workload_namespace="{{ namespace }}",
        destination_cluster="{{ cluster }}""#;
    let rate = |more: &str| format!("sum(rate(istio_requests_total{{{canary}{more}}}[{{{{ interval }}}}]))");
    custom("error-percent", &format!("100 * ({} or vector(0)) / {}", rate(r#", response_code="500""#), rate("")))
}

#[tokio::test]
async fn built_in_and_custom_metrics_catch_bad_canaries_whoever_reports_them_and_do_not_blame_the_fix() -> Result<()> {
    // A limit that a busy machine does not reach by itself.
    let duration = json!({"name": "request-duration", "minRequests": 1, "thresholdRange": {"max": 2500}});
    let metrics = with_metrics(json!([success_rate(99), duration]));
    let (stage, _controller, traffic) = adopted("reporters", &["ap-1"], metrics.clone()).await?;
    let member = stage.members[0];
    let release = async |reporter: Reporter, image: &str, behaviour: Behaviour| {
        member.set_reporters(&stage.namespace, &[reporter]);
        misbehave(&stage, "ap-1", image, behaviour);
        stage.set_image(image).await
    };
    let expect_verdict = async |number: u64, verdict: &str| {
        expect_words(text(&until_rolled_back(&stage, number, "CheckFailed").await?["message"]), &[verdict])
    };
    // The default Prometheus is behind the API server.
    point_at(&stage, "ap-1", Value::Null).await?;
    release(Reporter::Destination, V2, Behaviour::new().errors(100)).await?;
    until_check(&stage, 1, "Error", &["prometheus.istio-system:9090", "not found"]).await?;
    member.create_namespace("istio-system", &[]).await?;
    member.expose("istio-system", "prometheus", 9090, member.prometheus().address().port()).await?;
    expect_verdict(1, "request-success-rate in ap-1: 0% (min 99)").await?;

    set_policy(&stage, json!({"trafficAnalysis": {"checkFailedTimes": 3, "metrics": [error_percent()]}})).await?;
    release(Reporter::Destination, V3, Behaviour::new().errors(100)).await?;
    let status = until_rolled_back(&stage, 2, "CheckFailed").await?;
    expect_words(text(&status["message"]), &["error-percent in ap-1: 100 (max 1)", "failed 3 times"])?;
    assert_eq!(cluster_status(&status, "ap-1")["failedChecks"], 3);

    set_policy(&stage, metrics).await?;
    release(Reporter::Waypoint, "shop:v4", Behaviour::new().latency(Duration::from_millis(2600))).await?;
    expect_verdict(3, "request-duration in ap-1").await?;

    // The bad canaries are still within the metrics' interval, under the same labels.
    let since_the_start = merged(error_percent(), json!({"intervalSeconds": 600}));
    set_policy(&stage, with_metrics(json!([success_rate(99), duration, since_the_start]))).await?;
    member.set_reporters(&stage.namespace, &[Reporter::Waypoint, Reporter::Destination]);
    stage.set_image("shop:v5").await?;
    let status = stage.until_phase(4, "Succeeded").await?;
    ensure!(cluster_status(&status, "ap-1")["failedChecks"].is_null(), "{status:#}");
    traffic.expect_only("shop:v5").await?;
    let proxied = member.audit().await?.service_account(&stage.namespace, "tidegate").resource("services/proxy");
    ensure!(proxied.entries.iter().any(|entry| entry.status == 200), "no query went through the API server");
    let lost = traffic.all().filter(|one| !one.is_served() && ![V2, V3].contains(&&*one.image));
    ensure!(lost.total() == 0, "requests were lost: {lost}");
    Ok(())
}

#[tokio::test]
async fn a_central_prometheus_judges_each_cluster_by_its_own_requests() -> Result<()> {
    // The two clusters together would pass, and they share each query.
    let duration = json!({"name": "request-duration", "minRequests": 1, "thresholdRange": {"max": 60_000}});
    let policy = with_metrics(json!([success_rate(10), duration]));
    let (stage, _controller, traffic) = adopted("central", &["eu-1", "us-1"], policy).await?;
    let central = stage.lab.fleet_prometheus("", None).await?;
    let patch = json!({"spec": {"prometheus": {"address": central.url(), "clusterLabel": "cluster"}}});
    stage.hub().patch("Fleet", &stage.namespace, "prod", patch).await?;
    for member in ["eu-1", "us-1"] {
        point_at(&stage, member, Value::Null).await?;
    }
    misbehave(&stage, "us-1", V2, Behaviour::new().errors(100));
    stage.set_image(V2).await?;
    let status = until_rolled_back(&stage, 1, "CheckFailed").await?;
    expect_words(text(&status["message"]), &["request-success-rate in us-1: 0%"])?;
    ensure!(cluster_status(&status, "eu-1")["failedChecks"].is_null(), "{status:#}");
    stage.set_image(V3).await?;
    stage.until_phase(2, "Succeeded").await?;
    let queries = central.answered()?;
    for series in ["istio_requests_total", "istio_request_duration"] {
        let is_shared = |query: &String| [series, r"eu\\-1|us\\-1"].iter().all(|part| query.contains(part));
        ensure!(queries.iter().any(is_shared), "no query of {series} was for both clusters: {queries:#?}");
    }
    traffic.expect_no_loss(Some(V2))
}
