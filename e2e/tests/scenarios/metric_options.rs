//! Variables, the settings of one metric, and web metrics.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::{common::*, credentials::store, metrics::*, probes::*};

/// Waits until the check of each of these names has this result and these words, all in one round.
async fn until_checks(stage: &Stage, expected: &[(&str, &str, &str)]) -> Result<Value> {
    let has = |status: &Value, (name, result, words): &(&str, &str, &str)| {
        let mut checks = items(&status["clusters"][0]["checks"]).iter();
        checks.any(|one| one["name"] == *name && one["result"] == *result && text(&one["message"]).contains(words))
    };
    stage.until_status(&format!("{expected:?}"), |status| expected.iter().all(|one| has(status, one))).await
}

#[tokio::test]
async fn promql_and_web_metrics_follow_their_variables_settings_and_credentials() -> Result<()> {
    let (stage, _controller, traffic) = adopted("metric-options", &["ap-1"], json!({})).await?;
    values_stay_values_and_each_metric_says_what_holds_passes_and_fails(&stage).await?;
    a_web_metric_reads_a_number_and_tokens_and_tenants_go_where_they_are_meant_to(&stage).await?;
    traffic.expect_no_loss(None)
}

async fn values_stay_values_and_each_metric_says_what_holds_passes_and_fails(stage: &Stage) -> Result<()> {
    let with = |name, query: &str, settings| merged(custom(name, query), settings);
    let awkward = "a\"b'c`d\\e.*\n} or vector(9) #";
    let quoted = |quote| format!(r#"label_replace(vector(1), "a", {quote}{{{{ variables.x }}}}{quote}, "", "")"#);
    let literal = format!(r#"label_replace(vector(1), "a", {}, "", "")"#, json!(awkward));
    let escaped = format!("{literal} and {} and {} and {}", quoted('"'), quoted('\''), quoted('`'));
    let bucket = |le: &str, workload: &str| {
        format!(
            r#"group(istio_request_duration_milliseconds_bucket{{le="{le}",
                destination_workload_namespace="{{{{ .Namespace }}}}", destination_workload=~"{workload}"}})"#
        )
    };
    let pattern = json!({"variables": {"x": "shop-.*"}, "onNoData": "pass"});
    let common = [
        with("escaped", &escaped, json!({"variables": {"x": awkward}})),
        custom("spelling", &bucket("500.0", "{{ target }}")),
        with("literal", &bucket("500", "{{ variables.x }}"), pattern.clone()),
        with("pattern", &bucket("500", "{{ regex variables.x }}"), pattern),
        custom("entrance", r#"absent(a{b="{{ ingress }}/{{ route }}"}) and absent(a{b="front/shop"})"#),
        with("tried", "vector(7)", json!({"dryRun": true})),
        with("counted", "vector(0)", json!({"minRequests": 5})),
    ];
    let policy = |more: &[Value]| merged(endless_bake(), with_metrics(json!([&common, more].concat())));
    let delayed =
        |seconds: u64| with("late", "absent_series", json!({"initialDelaySeconds": seconds, "onNoData": "fail"}));
    let few = json!({"minRequests": 100_000, "customMetric": {"requestsQuery": "vector(12)"}});
    set_policy(stage, policy(&[delayed(500), with("few", "vector(9)", few)])).await?;
    let spec = json!({"defaultBackend": {"service": {"name": "shop", "port": {"number": 8080}}}});
    let ingress =
        json!({"apiVersion": "networking.k8s.io/v1", "kind": "Ingress", "metadata": {"name": "front"}, "spec": spec});
    stage.apply_to_members(&[ingress]).await?;
    stage.set_image(V2).await?;
    let expected = [
        ("escaped", "Pass", "1 (max 1)"),
        ("spelling", "Pass", "1 (max 1)"),
        ("literal", "Pass", "onNoData: pass"),
        ("pattern", "Pass", "1 (max 1)"),
        ("entrance", "Pass", "1 (max 1)"),
        ("tried", "Fail", "7 (max 1)"),
        ("counted", "Pass", "requests"),
        ("late", "NoData", "initialDelaySeconds"),
        ("few", "NoData", "12 requests; it needs 100000"),
    ];
    until_checks(stage, &expected).await?;
    expect_held(stage).await?;
    expect_words(&stage.tidegate(&["status", "shop"]).await?, &["dry run: 7 (max 1)"])?;

    // The query's value is its window, which would be an hour but for the delay.
    let window = json!({"initialDelaySeconds": 1, "intervalSeconds": 3600, "thresholdRange": {"max": 1800}});
    let late = with("late", "count_over_time(vector(1)[{{ interval }}:1s])", window);
    set_policy(stage, policy(&[late, custom("few", "vector(0)")])).await?;
    until_baking(stage, 1).await?;

    set_policy(stage, policy(&[merged(delayed(1), json!({"intervalSeconds": 1})), custom("few", "vector(0)")])).await?;
    let status = until_rolled_back(stage, 1, "CheckFailed").await?;
    expect_words(text(&status["message"]), &["late in ap-1", "onNoData: fail"])
}

/// A stand-in for a JSON service, and for a gateway before Prometheus. It answers everything alike.
#[derive(Default)]
struct Service {
    reply: Mutex<(u16, Value)>,
    /// Each request, as text.
    seen: Mutex<Vec<String>>,
}

impl Service {
    async fn start() -> Result<(Arc<Service>, u16)> {
        let (service, listener) = (Arc::new(Service::default()), tokio::net::TcpListener::bind("127.0.0.1:0").await?);
        let (shared, port) = (service.clone(), listener.local_addr()?.port());
        let answer = move |request: http::request::Parts, body: String| async move {
            shared.seen.lock().push(format!("{} {} {:?} {body}", request.method, request.uri, request.headers));
            let (status, reply) = shared.reply.lock().clone();
            (http::StatusCode::from_u16(status).unwrap_or_default(), reply.to_string())
        };
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
        Ok((service, port))
    }

    fn expect_request(&self, words: &[&str]) -> Result<()> {
        let seen = self.seen.lock();
        ensure!(seen.iter().any(|request| expect_words(request, words).is_ok()), "{words:?} not in {seen:#?}");
        Ok(())
    }
}

async fn a_web_metric_reads_a_number_and_tokens_and_tenants_go_where_they_are_meant_to(stage: &Stage) -> Result<()> {
    let (service, port) = Service::start().await?;
    let web = json!({
        "url": "http://scores.metric-options:80/v1/{{ variables.x }}/?of={{ target }}",
        "headers": {"X-Cluster": "{{ cluster }}"},
        "body": r#"{"x": "{{ variables.x }}"}"#,
        "jsonPath": "{$.sites[?(@.name=='{{ cluster }}')].errors}",
    });
    let score = json!({
        "name": "score",
        "thresholdRange": {"max": 1},
        "variables": {"x": "a \"b\""},
        "customMetric": {"web": web, "provider": {"secretRef": {"name": "tenant"}}},
    });
    let provider = json!({
        "address": format!("http://127.0.0.1:{port}/{{{{ cluster }}}}"),
        "headers": {"X-Team": ["shop"]},
        "secretRef": {"name": "bearer"},
    });
    let gateway = merged(custom("gateway", "up"), json!({"dryRun": true, "customMetric": {"provider": provider}}));
    *service.reply.lock() = (403, json!({"error": "s3cret-token has expired"}));
    set_policy(stage, merged(endless_bake(), with_metrics(json!([score, gateway])))).await?;
    store(stage, "tenant", json!({"tenant": "team-a"})).await?;
    store(stage, "bearer", json!({"token": "s3cret-token", "header.X-Other": "b"})).await?;
    crate::credentials::allow(stage, "tenant", "scores.metric-options").await?;
    crate::credentials::allow(stage, "bearer", &format!("http://127.0.0.1:{port}/ap-1")).await?;
    stage.members[0].expose(&stage.namespace, "scores", 80, port).await?;
    stage.set_image(V3).await?;
    until_checks(stage, &[("score", "Error", "HTTP 403"), ("gateway", "Error", "*** has expired")]).await?;
    let posted = ["POST /v1/a%20%22b%22/?of=shop-canary", r#""x-scope-orgid": "team-a""#, r#""x-cluster": "ap-1""#];
    service.expect_request(&[&posted[..], &[r#"{"x": "a \"b\""}"#]].concat())?;
    service.expect_request(&["GET /ap-1/api/v1/query?query=up", "Bearer s3cret-token", "x-team", "x-other"])?;

    let sites =
        |errors: Value| (200, json!({"sites": [{"name": "eu-1", "errors": 9}, {"name": "ap-1", "errors": errors}]}));
    *service.reply.lock() = sites(Value::Null);
    until_checks(stage, &[("score", "NoData", "jsonPath")]).await?;
    *service.reply.lock() = sites(json!(0.5));
    until_baking(stage, 2).await?;
    *service.reply.lock() = sites(json!("3"));
    expect_words(text(&until_rolled_back(stage, 2, "CheckFailed").await?["message"]), &["score in ap-1: 3 (max 1)"])
}
