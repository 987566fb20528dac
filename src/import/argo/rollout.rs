//! Converts a Rollout of Argo Rollouts to the spec of one of ours.

use serde_json::{Value, json};

use super::{
    Input,
    analysis::{Checks, Weights},
    routing::{self, BLUE_GREEN, CANARY},
    steps, workload,
};
use crate::import::source::{Level, Source, tidy};
use tidegate_api::{
    MetricProvider,
    object::json::{count, fields, items},
};

/// Returns the spec, and the Deployment to print with it. `printed` has the AnalysisTemplates that it may refer to.
pub fn convert(
    source: &mut Source,
    rollout: &Value,
    input: &Input,
    printed: &[Value],
) -> Option<(Value, Option<Value>)> {
    let (id, settings) = (input.id(rollout), input.settings);
    let strategy = match [CANARY, BLUE_GREEN].map(|at| !source.peek(at).is_null()) {
        [true, false] => CANARY,
        [false, true] => BLUE_GREEN,
        _ => {
            source.remark(Level::Error, "spec.strategy", "must have either canary or blueGreen; set one");
            return None;
        }
    };
    let workload = workload::convert(source, rollout, &id, input);
    let routing = routing::read(source, &id, &workload.pod_labels, input)?;
    let mut checks = Checks::new(input, printed, rollout, &routing, &workload.name);
    let (traffic, bake) = match strategy {
        CANARY => (steps::convert(source, &routing, &mut checks), None),
        _ => blue_green(source, &mut checks),
    };
    let has_steps = strategy == BLUE_GREEN || !traffic["canaryStrategy"].is_null();
    let has_checks = !checks.metrics.is_empty() || !checks.references.is_empty() || !source.lost.is_empty();
    if !has_steps {
        let message = match has_checks {
            true => "sets no weights, so the checks run at the default steps of 5, 25 and 50 percent",
            false => "sets no weights and has no checks, so skipTrafficAnalysis promotes every change",
        };
        source.remark(Level::Note, CANARY, message);
    }
    let (interval, failures) = (interval(&checks, &traffic), failures(source, strategy, &checks));
    let spec = tidy(json!({
        "destination": settings.destination(),
        "trafficRoutingProvider": routing.provider,
        "workload": settings.workload(&id, "Deployment", &workload.name),
        "serviceName": routing.service,
        "port": routing.port,
        "rolloutPolicy": {
            "rolloutTimeoutSeconds": timeout(source, &checks, interval.unwrap_or(60), failures),
            "drainSeconds": drain(source, strategy, routing.provider),
            "skipTrafficAnalysis": (!has_steps && !has_checks).then_some(true),
            "suspend": source.same_flag("spec.paused"),
            "waves": bake.map(|seconds| json!([{"name": "all", "bakeSeconds": seconds}])),
            "trafficRouting": traffic,
            "trafficAnalysis": {
                "checkIntervalSeconds": interval,
                "checkFailedTimes": Some(failures).filter(|&failures| failures > 1),
                "metrics": checks.metrics,
                "templates": checks.references,
            },
        },
    }));
    settings.check_namespace(source, &id);
    without_counterpart(source, rollout, strategy);
    source.finish();
    Some((spec, workload.deployment))
}

/// Returns `trafficRouting`, and the seconds to bake after the switch.
fn blue_green(source: &mut Source, checks: &mut Checks) -> (Value, Option<u32>) {
    let at = |field: &str| format!("{BLUE_GREEN}.{field}");
    let before = checks.add(source, &at("prePromotionAnalysis"), &Weights { from: Value::Null, to: 0.into() });
    let after = checks.add(source, &at("postPromotionAnalysis"), &Weights { from: 100.into(), to: Value::Null });
    let is_manual = source.boolean(&at("autoPromotionEnabled")) == Some(false);
    if is_manual {
        source.omit(
            Level::Note,
            &at("autoPromotionSeconds"),
            "is left out, as it has no effect without autoPromotionEnabled",
        );
    }
    let wait = source.count(&at("autoPromotionSeconds")).unwrap_or(0);
    let interval = interval(checks, &Value::Null).unwrap_or(60);
    let rounds = steps::duration(&before).max(wait).div_ceil(interval).max(1);
    // The switch is followed by one round, and a bake gives the rest of the time.
    let bake = Some(steps::duration(&after).saturating_sub(interval)).filter(|&seconds| seconds > 0);
    (json!({"analysisTimes": rounds, "switchApproval": is_manual.then_some(true)}), bake)
}

/// The shortest interval of any metric. Without one, a step must still be able to end when its pause does.
fn interval(checks: &Checks, traffic: &Value) -> Option<u32> {
    let pauses = items(&traffic["canaryStrategy"]["steps"]).iter().map(|step| count(&step["durationSeconds"]));
    let shortest_pause = pauses.filter(|seconds| (1..60).contains(seconds)).min();
    checks.schedules.iter().filter_map(|one| one.interval).min().or(shortest_pause)
}

/// `checkFailedTimes`, which follows the strictest metric.
fn failures(source: &mut Source, strategy: &str, checks: &Checks) -> u32 {
    let limits = Vec::from_iter(checks.schedules.iter().filter_map(|one| one.failure_limit));
    let lowest = limits.iter().copied().min().unwrap_or(0);
    let mut intervals = Vec::from_iter(checks.schedules.iter().filter_map(|one| one.interval));
    intervals.dedup();
    if limits.iter().any(|&limit| limit != lowest) || intervals.len() > 1 {
        let message = "has metrics with different failureLimits or intervals, and now all share the lowest of each";
        source.remark(Level::Warning, strategy, message);
    }
    lowest.saturating_add(1)
}

/// Converts the deadline. Argo Rollouts' covers only pods becoming ready, while ours also covers the checks.
fn timeout(source: &mut Source, checks: &Checks, interval: u32, failures: u32) -> Value {
    const FIELD: &str = "spec.progressDeadlineSeconds";
    let waits = checks.all.iter().map(|(metric, _)| {
        let custom = &metric["customMetric"];
        let provider: MetricProvider = serde_json::from_value(custom["provider"].clone()).unwrap_or_default();
        let job = custom
            .get("job")
            .map_or(0, |job| Some(count(&job["spec"]["activeDeadlineSeconds"])).filter(|&own| own > 0).unwrap_or(300));
        let delay = u32::try_from(provider.delay().as_secs()).unwrap_or(0);
        count(&metric["initialDelaySeconds"]).saturating_add(delay).saturating_add(job)
    });
    let needed = interval.saturating_mul(failures.saturating_add(1)).saturating_add(waits.max().unwrap_or(0));
    let written = source.count(FIELD);
    if source.flag("spec.progressDeadlineAbort").is_none() && written.is_some() {
        source.remark(Level::Note, FIELD, "now rolls the release back, as if progressDeadlineAbort were set");
    }
    if written.unwrap_or(600) >= needed || source.has_variable(FIELD) {
        return source.written(FIELD, written);
    }
    let message = format!("becomes a rolloutTimeoutSeconds of {needed}, as that also covers a step's checks");
    source.remark(Level::Note, FIELD, message);
    needed.into()
}

/// A delay shorter than our default is not carried over, because ours must also cover the discovery of new pods.
fn drain(source: &mut Source, strategy: &str, provider: &str) -> Value {
    let field = format!("{strategy}.scaleDownDelaySeconds");
    let default = if provider == "alb" { 90 } else { 30 };
    if source.peek(&field).as_u64().is_some_and(|seconds| seconds < default) {
        source.take(&field);
        source.remark(Level::Note, &field, format!("is left out, so drainSeconds has its default of {default}"));
    }
    let seconds = source.count(&field);
    if seconds.is_some_and(|seconds| u64::from(seconds) > 2 * default) {
        let message = "becomes drainSeconds, which also delays traffic to new pods; to keep the old pods as a way \
                       back, lower it and set a wave's bakeSeconds";
        source.remark(Level::Warning, &field, message);
    }
    source.written(&field, seconds)
}

fn without_counterpart(source: &mut Source, rollout: &Value, strategy: &str) {
    let sized = "is not carried over: tidegate sizes the canary by itself, and keeps the primary at full size";
    let labelled = "is not carried over; select the pods by their label tidegate.dev/role";
    let drained = "is not carried over: old pods stay for drainSeconds";
    let of_strategy = [
        ("dynamicStableScale", sized),
        ("minPodsPerReplicaSet", sized),
        ("previewReplicaCount", sized),
        ("maxUnavailable", "is not carried over: tidegate waits for all the pods that a step needs"),
        ("replicaProgressThreshold", "is not carried over: tidegate waits for all the pods that a step needs"),
        ("canaryMetadata", labelled),
        ("stableMetadata", labelled),
        ("previewMetadata", labelled),
        ("activeMetadata", labelled),
        ("abortScaleDownDelaySeconds", drained),
        ("scaleDownDelayRevisionLimit", drained),
        ("antiAffinity", "is not carried over, so both versions may share a node"),
    ];
    for (field, message) in of_strategy {
        let field = format!("{strategy}.{field}");
        // Some of these have a meaning when they are 0.
        if !matches!(source.take(&field), Value::Null | Value::Bool(false)) {
            source.remark(Level::Warning, &field, message);
        }
    }
    source.omit(Level::Warning, "spec.rollbackWindow", "is not carried over; to go back quickly, run tidegate undo");
    source.omit(Level::Note, "spec.restartAt", "is left out; to restart the pods, run tidegate restart");
    source.omit(Level::Note, "spec.analysis", "is left out, as there are no AnalysisRuns to keep");
    if fields(&rollout["metadata"]["annotations"]).any(|(key, _)| key.starts_with("notifications.argoproj.io/")) {
        let message = "subscribe to notifications, which are not carried over; add rolloutPolicy.notifications";
        source.remark(Level::Warning, "metadata.annotations", message);
    }
}
