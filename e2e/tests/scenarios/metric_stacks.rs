//! Counts and verdicts behind real pairs of Prometheus, VictoriaMetrics and federation. The callers are a stand-in.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::task::JoinSet;

use crate::{common::*, drill::*, probes::skip};

/// Prometheus sums the series of this many callers. Those of a few are fetched raw.
const MANY: usize = 150;

/// A sum costs the server a step for each scrape. With one a second, it can miss its deadline on a busy machine.
fn scrape_seconds(callers: usize) -> u32 {
    if callers >= MANY { 3 } else { 1 }
}

pub struct Setup {
    pub stage: Stage,
    pub callers: Arc<Callers>,
    pub stack: Stack,
    size: usize,
}

impl Setup {
    /// Each of `size` callers has had a million successes from the primary. All but one in fifty have had as many from an
    /// earlier canary.
    pub async fn start(namespace: &str, layout: Layout, size: usize) -> Result<Setup> {
        let stage = Stage::new(namespace, &["ap-1"]).await?;
        let callers = Arc::new(Callers::start(namespace)?);
        callers.send(0..size, "primary", 200, 1_000_000);
        callers.send(0..size - size / 50, "canary", 200, 1_000_000);
        let stack = Stack::start(stage.lab, namespace, layout, callers.address, scrape_seconds(size)).await?;
        let setup = Setup { stage, callers, stack, size };
        setup.ask(&setup.stack.url).await?;
        setup.stage.deploy(&workload(V1)).await?;
        Ok(setup)
    }

    /// [`policy`], checked no more often than there is a new scrape.
    fn policy(&self, more: &[Value]) -> Value {
        merged(policy(more), json!({"trafficAnalysis": {"checkIntervalSeconds": scrape_seconds(self.size)}}))
    }

    pub async fn ask(&self, address: &str) -> Result<()> {
        let patch = json!({"spec": {"prometheus": {"address": address}}});
        self.stage.hub().patch("AttachedCluster", &self.stage.namespace, "ap-1", patch).await.map(drop)
    }

    /// Until it is dropped, each caller gets this status from `role` five times a second.
    pub fn steady(&self, role: &'static str, status: u16) -> JoinSet<()> {
        let (callers, size, mut sending) = (self.callers.clone(), self.size, JoinSet::new());
        sending.spawn(async move {
            let mut beat = tokio::time::interval(Duration::from_millis(200));
            loop {
                beat.tick().await;
                callers.send(0..size, role, status, 1);
            }
        });
        sending
    }

    /// Waits until this many replicas have scraped every caller a few times.
    pub async fn until_scraped(&self, series: usize) -> Result<()> {
        eventually("the first scrapes", PATIENCE, || async {
            let query = "count(count_over_time(istio_requests_total{destination_service_name='shop-primary'}[1m]) > 3)";
            let scraped = self.stack.value(query).await?;
            ensure!(scraped >= Some(series as f64), "{scraped:?}");
            Ok(())
        })
        .await
    }

    async fn until_compared(&self, requests: usize) -> Result<()> {
        let counted = |status: &Value| status["release"]["comparison"]["requests"].as_f64().unwrap_or(0.0);
        let status = self
            .stage
            .until_status(&format!("{requests} requests"), |status| counted(status) >= requests as f64)
            .await?;
        // Whatever is counted twice would show by the time that the judge has moved on three seconds.
        let cursor = |status: &Value| text(&status["clusters"][0]["evidence"]["cursor"]).parse::<Timestamp>().ok();
        let later = cursor(&status).map(|time| time + Duration::from_secs(3));
        let status = self.stage.until_status("more windows", |status| cursor(status) >= later).await?;
        ensure!(counted(&status) == requests as f64, "{} requests were counted, not {requests}", counted(&status));
        Ok(())
    }

    /// Releases `image`, and waits until the judge has found the canary's series.
    async fn release(&self, image: &str, number: u64) -> Result<()> {
        self.stage.set_image(image).await?;
        let is_judging = |status: &Value| {
            let evidence = &status["clusters"][0]["evidence"];
            status["release"]["number"] == number && evidence["stepSeconds"].as_f64() > Some(2.0)
        };
        self.stage.until_status("the judge to start", is_judging).await.map(drop)
    }

    async fn until_passing(&self, number: u64) -> Result<Value> {
        let passes =
            |status: &Value| status["release"]["number"] == number && status["release"]["progress"]["passed"] == true;
        self.stage.until_status("the checks to pass", passes).await
    }
}

/// Both built-in metrics with their defaults, and the comparison. Only a failure ends a release.
pub fn policy(more: &[Value]) -> Value {
    let built_in =
        [json!({"name": "request-success-rate"}), json!({"name": "request-duration", "thresholdRange": {"max": 50}})];
    let analysis = json!({"metrics": ([&built_in, more].concat()), "compare": {"confirmSeconds": 600}});
    merged(endless_bake(), json!({"trafficAnalysis": analysis}))
}

/// Every request is counted once, a canary that fails them all is rolled back, and the healthy one after it passes.
async fn expect_right_verdicts(setup: &Setup) -> Result<()> {
    let Setup { stage, callers, size, .. } = setup;
    let _primary = setup.steady("primary", 200);
    setup.release(V2, 1).await?;
    callers.send(0..*size, "canary", 200, 40);
    setup.until_compared(40 * size).await?;
    let status = setup.until_passing(1).await?;
    expect_words(
        text(&status["clusters"][0]["checks"][0]["message"]),
        &[&format!("100% (min 99), {} requests", 40 * size)],
    )?;

    // A restart, and a status that is new to each caller.
    callers.restart(0..size / 2);
    callers.send(0..*size, "canary", 200, 3);
    callers.send(0..*size, "canary", 404, 2);
    setup.until_compared(45 * size).await?;

    let failing = setup.steady("canary", 500);
    let status = crate::probes::until_rolled_back(stage, 1, "CheckFailed").await?;
    expect_words(text(&status["message"]), &["request-success-rate in ap-1"])?;
    drop(failing);

    setup.release(V3, 2).await?;
    callers.send(0..*size, "canary", 200, 40);
    let status = setup.until_passing(2).await?;
    assert_eq!(status["clusters"][0]["checks"][0]["value"], 100.0);
    Ok(())
}

async fn behind_a_pair(namespace: &str, label: &'static str, size: usize) -> Result<()> {
    let setup = Setup::start(namespace, Layout::Pair(label), size).await?;
    let _controller = adopt(&setup.stage, setup.policy(&[])).await?;
    setup.until_scraped(2 * size).await?;
    expect_right_verdicts(&setup).await
}

#[tokio::test]
async fn a_pair_of_replicas_counts_each_request_once() -> Result<()> {
    behind_a_pair("stack-pair", "prometheus_replica", 4).await
}

#[tokio::test]
async fn so_does_a_pair_with_a_label_of_its_own_and_many_callers() -> Result<()> {
    behind_a_pair("stack-many", "ha", MANY).await
}

#[tokio::test]
async fn victoria_metrics_is_asked_about_the_present_and_a_query_that_it_refuses_holds_the_release() -> Result<()> {
    if let Err(why) = victoria_metrics().await {
        return skip(&format!("{why:#}"));
    }
    let setup = Setup::start("stack-victoria", Layout::PairWithVictoriaMetrics, MANY).await?;
    let custom =
        |query: &str| [json!({"name": "clock", "thresholdRange": {"min": 0}, "customMetric": {"query": query}})];
    let _controller = adopt(&setup.stage, setup.policy(&[])).await?;
    set_policy(&setup.stage, setup.policy(&custom("sum(rate(a[1m]) 2)"))).await?;
    until_message(&setup.stage, &["metrics[2].customMetric.query is refused"]).await?;
    set_policy(&setup.stage, setup.policy(&custom("vector(time())"))).await?;
    setup.until_scraped(2 * MANY).await?;

    let _primary = setup.steady("primary", 200);
    setup.release(V2, 1).await?;
    setup.callers.send(0..MANY, "canary", 200, 40);
    setup.until_compared(40 * MANY).await?;
    let status = setup.until_passing(1).await?;
    let checked_at: Timestamp = text(&status["release"]["progress"]["checkedAt"]).parse()?;
    let lag = checked_at.as_second() as f64 - status["clusters"][0]["checks"][2]["value"].as_f64().unwrap_or(0.0);
    ensure!(lag < 25.0, "the query was worked out for {lag} s ago");

    let _failing = setup.steady("canary", 500);
    crate::probes::until_rolled_back(&setup.stage, 1, "CheckFailed").await.map(drop)
}

#[tokio::test]
async fn a_federated_sum_that_falls_when_a_caller_goes_is_not_counted_as_new() -> Result<()> {
    let setup = Setup::start("stack-federated", Layout::Federation, 4).await?;
    setup.callers.send(0..4, "canary", 500, 500_000);
    let _controller = adopt(&setup.stage, setup.policy(&[])).await?;
    setup.until_scraped(1).await?;
    let _primary = setup.steady("primary", 200);
    setup.release(V2, 1).await?;
    setup.callers.send(0..4, "canary", 200, 40);
    setup.until_compared(160).await?;

    setup.callers.remove(3..4);
    eventually("the sum to fall", PATIENCE, || async {
        ensure!(setup.stack.value("sum(istio_requests_total{response_code='500'})").await? == Some(1.5e6), "not yet");
        Ok(())
    })
    .await?;
    setup.callers.send(0..3, "canary", 200, 10);
    setup.until_compared(190).await?;
    assert_eq!(setup.until_passing(1).await?["clusters"][0]["checks"][0]["value"], 100.0);
    expect_words(&setup.stage.tidegate(&["doctor", "shop"]).await?, &["is a sum over pods"])?;

    setup.callers.send(0..3, "canary", 500, 10);
    crate::probes::until_rolled_back(&setup.stage, 1, "CheckFailed").await.map(drop)
}
