//! Checks on metrics.

use serde_json::json;

use super::{Findings, Severity, provider};
use crate::{
    backends::{self, ProviderKind},
    kinds::{
        CustomMetric, DURATION, JobMetric, Message, Metric, MetricProvider, RolloutPolicy, SUCCESS_RATE, VIOLATIONS,
        one_line,
    },
    query::{Fault, Variables, WebRequest},
    syntax::promql,
};

/// Checks one metric by itself.
pub fn check(found: &mut Findings, at: &str, metric: &Metric) {
    threshold(found, at, metric);
    if metric.variables.len() > 32 || metric.variables.values().any(|value| value.len() > 1024) {
        let message = Message::new("has over 32 values, or one of over 1,024 bytes", "remove or shorten some");
        found.add(Severity::Invalid, format!("{at}.variables"), message);
    }
    built_in(found, &format!("{at}.builtIn"), metric);
    if let Some((field, message)) = lets_faults_pass(metric) {
        found.add(Severity::Advice, format!("{at}.{field}"), message);
    }
    let Some(custom) = &metric.custom_metric else {
        if metric.built_in.is_none() && ![SUCCESS_RATE, DURATION, VIOLATIONS].contains(&metric.name.as_str()) {
            let message = Message::new(
                "has no query",
                format!("add customMetric.query, or name it {SUCCESS_RATE}, {DURATION} or {VIOLATIONS}"),
            );
            found.add(Severity::Invalid, at.into(), message);
        }
        return;
    };
    let (at, variables) = (format!("{at}.customMetric"), Variables::example().of(metric));
    let backend = metric.provider().and_then(MetricProvider::backend);
    let given = [
        (backend.map_or(ProviderKind::Prometheus, ProviderKind::Backend), !custom.query.is_empty()),
        (ProviderKind::Web, custom.web.is_some()),
        (ProviderKind::Job, custom.job.is_some()),
    ];
    let given: Vec<ProviderKind> = given.into_iter().filter_map(|(kind, is_set)| is_set.then_some(kind)).collect();
    let type_field = format!("{at}.provider.type");
    match (metric.provider_kind(), &given[..]) {
        (None, _) => {
            let others = backends::ALL.map(|backend| backend.name).join(", ");
            return found.add(
                Severity::Unsupported,
                type_field,
                Message::new("is not supported", format!("use prometheus, {others}, web or job")),
            );
        }
        (Some(kind), [one]) if kind == *one => {}
        (_, [_]) => found.add(
            Severity::Invalid,
            type_field,
            Message::new("does not go with the query, web or job given", "remove it"),
        ),
        _ => found.add(
            Severity::Invalid,
            at.clone(),
            Message::new("must have exactly one of query, web and job", "set one"),
        ),
    }
    queries(found, &at, metric, custom, &variables);
    let faults = [
        custom.web.as_ref().and_then(|web| WebRequest::new(web, &variables).err()),
        custom.job.as_ref().and_then(|one| job(one, &variables).err()),
    ];
    for Fault { field, message } in faults.into_iter().flatten() {
        found.add(Severity::Invalid, format!("{at}.{field}"), message);
    }
    if let Some(server) = &custom.provider {
        provider::check(found, &at, server, &variables);
    }
    let (server, is_job) = (custom.provider.clone().unwrap_or_default(), custom.job.is_some());
    found.not_acted_on(
        &at,
        &[
            ("provider", is_job && MetricProvider { kind: None, ..server.clone() } != MetricProvider::default()),
            ("provider.address", custom.web.is_some() && server.address.is_some()),
            ("provider.region", server.region.is_some() && !backend.is_some_and(|backend| backend.has_regions)),
            ("provider.aggregate", server.aggregate.is_some() && backend.is_none()),
            ("requestsQuery", custom.requests_query.is_some() && metric.min_requests.is_none()),
        ],
    );
}

/// Checks the metrics of the analysis at `at` against each other and against the policy's timeouts.
pub fn together(found: &mut Findings, at: &str, policy: &RolloutPolicy) {
    let is_job = |metric: &Metric| metric.provider_kind() == Some(ProviderKind::Job);
    for (index, metric) in policy.metrics().iter().enumerate() {
        let at = format!("{at}.metrics[{index}]");
        let clashes = |other: &Metric| other.name == metric.name && other.weights().overlaps(metric.weights());
        if is_job(metric) && policy.metrics()[..index].iter().any(|other| is_job(other) && clashes(other)) {
            found.add(
                Severity::Invalid,
                format!("{at}.name"),
                Message::new("repeats another job metric's", "give each its own"),
            );
        }
        if metric.is_dry_run() || policy.skips_analysis() {
            continue;
        }
        if metric.limits() == [None, None] && !is_job(metric) {
            let message = Message::new(
                "has no min or max, so any value would pass",
                "set one, or set dryRun: true to only report it",
            );
            found.add(Severity::ThresholdMissing, format!("{at}.thresholdRange"), message);
        }
        if let Some(server) = metric.provider().filter(|_| metric.custom_metric.is_some()) {
            provider::delay(found, &format!("{at}.customMetric"), server, metric.interval(), policy);
        }
        let (delay, timeout) = (metric.initial_delay(), policy.timeout());
        if delay.is_zero() {
            continue;
        }
        let (severity, problem) = match delay {
            _ if delay >= timeout => (Severity::Invalid, "every release would time out"),
            _ if delay + policy.check_interval() > timeout => (Severity::Advice, "no check may fit in between"),
            _ => continue,
        };
        let (delay, timeout) = (delay.as_secs(), timeout.as_secs());
        let message =
            Message::new(format!("is {delay} and rolloutTimeoutSeconds {timeout}, so {problem}"), "raise the timeout");
        found.add(severity, format!("{at}.initialDelaySeconds"), message);
    }
    if !policy.metrics().is_empty() && policy.metrics().iter().all(Metric::is_dry_run) {
        let message = Message::new("are all dry runs, so none can stop a release", "remove dryRun from one");
        found.add(Severity::Advice, format!("{at}.metrics"), message);
    }
}

/// Finds a setting of a built-in metric that is valid but probably a mistake, because a broken version would pass with
/// it.
fn lets_faults_pass(metric: &Metric) -> Option<(&'static str, Message)> {
    let (is_rate, range) = (metric.request_metric()? == SUCCESS_RATE, metric.range());
    let built_in = metric.built_in.clone().unwrap_or_default();
    let mut labels = built_in.matchers.iter().flat_map(|written| promql::matchers(written)).map(|one| one.label.text);
    let is_status = |name: &str| name.ends_with("code") || name.ends_with("code_class") || name.ends_with("status");
    if is_rate && range.min.is_some_and(|min| min > 0.0 && min < 1.0) {
        Some((
            "thresholdRange.min",
            Message::new("is in percent, so nearly every request may fail", "for 99% write 99"),
        ))
    } else if !is_rate && range.min.is_some() && range.max.is_none() {
        Some(("thresholdRange", Message::new("has no max, so any slowness passes", "set one")))
    } else if !is_rate && metric.quantile() == 0.0 {
        Some(("builtIn.quantile", Message::new("is 0, so only the fastest request is judged", "write it like 0.99")))
    } else if is_rate && built_in.grpc_failures().is_ok_and(|codes| codes.is_some_and(|codes| codes.is_empty())) {
        Some((
            "builtIn.grpcFailureCodes",
            Message::new("matches no code from 0 to 16, so none fails", "write it like 13|14"),
        ))
    } else if is_rate && labels.any(is_status) {
        Some(("builtIn.matchers", "picks requests by their status, so failures that it leaves out are not seen".into()))
    } else {
        None
    }
}

fn built_in(found: &mut Findings, at: &str, metric: &Metric) {
    let Some(built_in) = &metric.built_in else { return };
    if metric.custom_metric.is_some() {
        found.add(Severity::Invalid, at.into(), Message::new("is set beside customMetric", "remove one"));
    }
    for (field, matchers) in built_in.matchers() {
        if let Err(message) = Variables::example().of(metric).fill(matchers) {
            found.add(Severity::Invalid, format!("{at}.{field}"), message);
        }
    }
    if let Err(message) = built_in.grpc_failures() {
        found.add(Severity::Invalid, format!("{at}.grpcFailureCodes"), message);
    }
    let is_rate = built_in.metric == SUCCESS_RATE;
    found.not_acted_on(
        at,
        &[
            ("quantile", is_rate && built_in.quantile.is_some()),
            ("grpcFailureCodes", !is_rate && built_in.grpc_failure_codes.is_some()),
        ],
    );
}

fn threshold(found: &mut Findings, at: &str, metric: &Metric) {
    if metric.provider_kind() == Some(ProviderKind::Job) {
        let Metric { threshold_range, min_requests, on_no_data, .. } = metric;
        return found.not_acted_on(
            at,
            &[
                ("thresholdRange", threshold_range.is_some()),
                ("minRequests", min_requests.is_some()),
                ("onNoData", on_no_data.is_some()),
            ],
        );
    }
    found.not_acted_on(at, &[("minRequests", metric.is_audit() && metric.min_requests.is_some())]);
    let range = metric.range();
    let field = format!("{at}.thresholdRange");
    match (range.min, range.max) {
        (Some(min), Some(max)) if min > max && metric.threshold_range.is_some_and(|own| own.min.is_none()) => {
            found.add(
                Severity::Invalid,
                field,
                Message::new(format!("has max under {min}, the default min"), "set min"),
            );
        }
        (Some(min), Some(max)) if min > max => {
            found.add(Severity::Invalid, field, Message::new("has min above max", "swap them"))
        }
        _ => {}
    }
}

fn queries(found: &mut Findings, at: &str, metric: &Metric, custom: &CustomMetric, variables: &Variables) {
    for (field, query) in custom.queries() {
        let field = format!("{at}.{field}");
        if let Some(backend) = metric.provider().and_then(MetricProvider::backend) {
            if let Err(message) = variables.fill_for(backend, query).and_then(|filled| (backend.check)(&filled)) {
                found.add(Severity::Invalid, field, message);
            } else if backend.lacks_window(query) {
                let message = Message::new(
                    "has a fixed range, which reaches into earlier steps and releases",
                    "start it at {{ windowStart }}",
                );
                found.add(Severity::Advice, field, message);
            }
            continue;
        }
        if let Err(message) = variables.fill(query) {
            found.add(Severity::Invalid, field.clone(), message);
        }
        if let Some(value) = variables.escaped_regex(query) {
            let message = Message::new(
                format!("matches the value {:?} letter for letter", one_line(&value, 60)),
                "if it is a pattern, write {{ regex variables.NAME }}",
            );
            found.add(Severity::Advice, field.clone(), message);
        }
        if !metric.initial_delay().is_zero() && has_fixed_range(query) {
            let message =
                Message::new("has a fixed range, which can reach into initialDelaySeconds", "write [{{ interval }}]");
            found.add(Severity::Advice, field, message);
        }
    }
}

/// Whether it has a range such as `[5m]`, outside strings and comments.
fn has_fixed_range(query: &str) -> bool {
    promql::tokens(query).windows(2).any(|pair| {
        let unit = pair[1].text.trim_start_matches(|letter: char| letter.is_ascii_digit());
        pair[0].text == "[" && unit.len() < pair[1].text.len() && unit.starts_with(['s', 'm', 'h', 'd', 'w', 'y'])
    })
}

fn job(job: &JobMetric, variables: &Variables) -> Result<(), Fault> {
    let mut manifest = json!(job);
    variables.fill_strings(&mut manifest).map_err(Fault::at("job"))?;
    if manifest["spec"]["template"]["spec"]["containers"].as_array().is_none_or(Vec::is_empty) {
        return Err(Fault::at("job.spec.template.spec.containers")(Message::new(
            "is empty",
            "add the container to run",
        )));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::{Severity::*, *};

    fn findings(mut metric: Value) -> Vec<(Severity, String)> {
        (metric["name"], metric["thresholdRange"]) = ("m".into(), json!({"max": 1}));
        let spec = crate::testing::spec(json!({"trafficAnalysis": {"metrics": [metric], "checkIntervalSeconds": 60}}));
        let found = super::super::rollout("spec", &spec.block, &crate::testing::EXTENSIONS);
        found.iter().map(|finding| (finding.severity, finding.to_string())).collect()
    }

    #[test]
    fn a_setting_that_would_let_a_broken_version_pass_is_named() {
        let rate = |field: &str, value: &str| json!({"name": "m", "builtIn": {"metric": SUCCESS_RATE, field: value}});
        let cases = [
            (json!({"name": SUCCESS_RATE, "thresholdRange": {"min": 0.99}}), Some("thresholdRange.min")),
            (json!({"name": DURATION, "thresholdRange": {"min": 500}}), Some("thresholdRange")),
            (rate("grpcFailureCodes", "2,14"), Some("builtIn.grpcFailureCodes")),
            (rate("matchers", "a=\"b\", response_code=\"200\""), Some("builtIn.matchers")),
            (rate("matchers", "source_workload=\"status\""), None),
        ];
        for (metric, expected) in cases {
            let found = lets_faults_pass(&serde_json::from_value(metric.clone()).unwrap());
            assert_eq!(found.map(|(field, _)| field), expected, "{metric}");
        }
    }

    #[test]
    fn a_metric_that_any_value_would_pass_stops_releases() {
        let blocker = |metric: &Value, skip: bool| {
            let spec =
                crate::testing::spec(json!({"trafficAnalysis": {"metrics": [metric]}, "skipTrafficAnalysis": skip}));
            super::super::blocker(&super::super::rollout("spec", &spec.block, &crate::testing::EXTENSIONS))
                .map(|note| note.reason.to_string())
        };
        let (query, unbounded) = (json!({"query": "up"}), crate::kinds::UNBOUNDED);
        for metric in [
            json!({"name": DURATION}),
            json!({"name": DURATION, "thresholdRange": {}}),
            json!({"name": SUCCESS_RATE, "customMetric": query}),
            json!({"name": "m", "customMetric": {"web": {"url": "http://a.b"}}}),
            json!({"name": "m", "customMetric": query, "thresholdRange": {"min": -unbounded, "max": unbounded}}),
        ] {
            assert_eq!(blocker(&metric, false).as_deref(), Some("ThresholdMissing"), "{metric}");
            assert_eq!(blocker(&metric, true), None, "{metric}");
        }
        let job = json!({"job": {"spec": {"template": {"spec": {"containers": [{}]}}}}});
        for metric in [
            json!({"name": SUCCESS_RATE}),
            json!({"name": VIOLATIONS}),
            json!({"name": DURATION, "dryRun": true}),
            json!({"name": "m", "customMetric": job}),
        ] {
            assert_eq!(blocker(&metric, false), None, "{metric}");
        }
    }

    #[test]
    fn each_mistake_is_found_at_its_field() {
        let custom = |custom| json!({"customMetric": custom, "variables": {"x": "5..|429"}});
        let delayed = |seconds, query| json!({"initialDelaySeconds": seconds, "customMetric": {"query": query}});
        let cases = [
            (custom(json!({})), Invalid, "exactly one"),
            (custom(json!({"query": "up", "web": {"url": "http://a"}})), Invalid, "exactly one"),
            (custom(json!({"query": "up", "provider": {"type": "web"}})), Invalid, "provider.type does not go"),
            (custom(json!({"query": "up", "provider": {"type": "keptn"}})), Unsupported, "provider.type"),
            (custom(json!({"query": "up", "provider": {"type": "datadog"}})), Invalid, "secretRef is not set"),
            (custom(json!({"query": "up", "provider": {"type": "graphite"}})), Invalid, "address is not set"),
            (custom(json!({"query": "[]", "provider": {"type": "cloudwatch"}})), Invalid, "region is not"),
            (custom(json!({"query": "[]", "provider": {"type": "cloudwatch"}})), Invalid, "returns 0 results"),
            (
                custom(json!({"query": "{{ variables.x }}", "provider": {"type": "externalmetrics"}})),
                Invalid,
                "5..|429",
            ),
            (custom(json!({"query": "up", "provider": {"delaySeconds": 600}})), Invalid, "delaySeconds is 600"),
            (custom(json!({"query": "up", "provider": {"secretRef": {"name": "../a"}}})), Invalid, "secretRef.name"),
            (custom(json!({"query": "up", "requestsQuery": "{{ variables.y }}"})), Invalid, "requestsQuery uses"),
            (custom(json!({"query": "a{b=~'{{ variables.x }}'}"})), Advice, "letter for letter"),
            (custom(json!({"web": {"url": "a"}})), Invalid, "web.url is not a URL"),
            (custom(json!({"job": {"spec": {}}})), Invalid, "containers is empty"),
            (custom(json!({"job": {"spec": {"a": ["{{ b }}"]}}})), Invalid, "job has the unknown variable"),
            (delayed(600, "up"), Invalid, "initialDelaySeconds is 600"),
            (delayed(550, "up"), Advice, "initialDelaySeconds is 550"),
            (delayed(60, "rate(a[5m])"), Advice, "fixed range"),
            (json!({"dryRun": true, "customMetric": {"query": "up"}}), Advice, "all dry runs"),
        ];
        for (metric, severity, words) in cases {
            let found = findings(metric);
            assert!(found.iter().any(|one| one.0 == severity && one.1.contains(words)), "{words}: {found:?}");
        }
        assert_eq!(findings(delayed(60, "rate(a{b=~'[0-9]'}[{{ interval }}])")), []);
    }
}
