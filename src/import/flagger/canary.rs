//! Converts a Canary to the spec of a Rollout.

use serde_json::{Value, json};

use super::{Templates, hooks, metrics, service, strategy};
use crate::import::{
    settings::{Id, Settings},
    source::{Level, Source, tidy},
};
use tidegate_api::{
    RoutingProvider,
    object::json::{count, fields, set},
    one_line,
};

/// The facts about a Canary that every part of its conversion needs.
pub struct Canary<'a> {
    pub id: &'a Id,
    pub settings: &'a Settings,
    pub provider: RoutingProvider,
    pub target: String,
    pub service: String,
    /// `spec.analysis`, or its old spelling.
    pub analysis: &'static str,
}

impl Canary<'_> {
    /// The path of a field of the analysis.
    pub fn at(&self, field: &str) -> String {
        format!("{}.{field}", self.analysis)
    }
}

pub fn convert(source: &mut Source, id: &Id, settings: &Settings, templates: &Templates) -> Option<Value> {
    let provider = provider(source, settings)?;
    let (kind, target) = target(source);
    let service = source.text("spec.service.name").unwrap_or(target.clone());
    let analysis = ["spec.analysis", "spec.canaryAnalysis"].into_iter().find(|at| !source.peek(at).is_null());
    let skips = source.flag("spec.skipAnalysis");
    if analysis.is_none() && skips.is_none() {
        let message = "is missing, so as with Flagger every change is promoted unchecked; add checks, and remove \
                       skipTrafficAnalysis";
        source.remark(Level::Warning, "spec.analysis", message);
    }
    let skips = skips.or(analysis.is_none().then_some(true));
    let canary = Canary { id, settings, provider, target, service, analysis: analysis.unwrap_or("spec.analysis") };

    let mut routing = strategy::steps(source, &canary, skips.is_some());
    let is_unrouted = !routing["analysisTimes"].is_null() && routing["match"].is_null();
    for (field, value) in fields(&service::route(source, provider)) {
        set(&mut routing, &[field], value.clone());
    }
    let (metrics, references) = metrics::convert(source, &canary, templates, is_unrouted);
    let hooks = hooks::convert(source, &canary);
    let (interval, threshold) = (interval(source, &canary), source.count(&canary.at("threshold")));
    let checking = skips.is_none().then(|| longest_step(interval.unwrap_or(60), threshold.unwrap_or(1), &hooks));
    let reverts = source.flag("spec.revertOnDeletion").is_some();
    let spec = tidy(json!({
        "destination": settings.destination(),
        "trafficRoutingProvider": provider,
        "workload": settings.workload(id, &kind, &canary.target),
        "serviceName": canary.service,
        "port": service::port(source),
        "primary": service::metadata(source, "spec.service.primary", &format!("{}-primary", canary.service)),
        "preview": service::metadata(source, "spec.service.canary", &format!("{}-canary", canary.service)),
        // This and `revertOnDeletion` are written out, as Flagger's defaults are the opposite of ours.
        "trackSecrets": true,
        "rolloutPolicy": {
            "revertOnDeletion": source.written("spec.revertOnDeletion", reverts),
            "rolloutTimeoutSeconds": timeout(source, checking.unwrap_or(0)),
            "skipTrafficAnalysis": source.written("spec.skipAnalysis", skips),
            "suspend": source.same_flag("spec.suspend"),
            "trafficRouting": routing,
            "trafficAnalysis": {
                "checkIntervalSeconds": source.written(&canary.at("interval"), interval),
                "checkFailedTimes": source.written(&canary.at("threshold"), threshold),
                "metrics": metrics,
                "templates": references,
                "hooks": hooks,
                "sessionAffinity": strategy::affinity(source, &canary),
            },
        },
    }));
    settings.check_namespace(source, id);
    without_counterpart(source, &canary);
    Some(spec)
}

fn provider(source: &mut Source, settings: &Settings) -> Option<RoutingProvider> {
    let name = source.text("spec.provider").or(settings.provider.clone()).unwrap_or_else(|| guess(source).into());
    match name.split(':').next() {
        Some("istio") => Some(RoutingProvider::Istio),
        Some("gatewayapi") => Some(RoutingProvider::GatewayApi),
        Some("nginx") => Some(RoutingProvider::Nginx),
        Some("kuma") => Some(RoutingProvider::Kuma),
        Some("kubernetes") => Some(RoutingProvider::None),
        _ => {
            let message = format!(
                "is {}, for which tidegate has no router; set it to gatewayapi:v1 if that proxy serves the Gateway \
                 API, or else to istio, nginx, kuma or kubernetes, and import it again",
                one_line(&name, 60)
            );
            source.remark(Level::Error, "spec.provider", message);
            None
        }
    }
}

/// Guesses the provider. Most Canaries leave it to a flag of Flagger's controller, but have fields that only one
/// provider reads.
fn guess(source: &mut Source) -> &'static str {
    let signs = [
        ("spec.service.gatewayRefs", "gatewayapi"),
        ("spec.service.gateways", "istio"),
        ("spec.service.trafficPolicy", "istio"),
        ("spec.service.delegation", "istio"),
        ("spec.service.meshName", "appmesh"),
        ("spec.service.backends", "appmesh"),
        ("spec.ingressRef", "nginx"),
        ("spec.routeRef", "apisix"),
        ("spec.upstreamRef", "gloo"),
    ];
    let is_kumas = fields(source.peek("spec.service.apex.annotations")).any(|(key, _)| key.contains("kuma.io/"));
    let kuma = is_kumas.then_some(("spec.service.apex.annotations", "kuma"));
    let sign = signs.into_iter().find(|(field, _)| source.has(field)).or(kuma);
    let (level, guess, reason) = match sign {
        Some((field, guess)) => (Level::Note, guess, format!("because of {field}")),
        None => (Level::Warning, "istio", "as Flagger's default".into()),
    };
    let message = format!("is not set, and {guess} is assumed {reason}; if Flagger runs with another, pass --provider");
    source.remark(level, "spec.provider", message);
    guess
}

/// The workload's kind and name.
fn target(source: &mut Source) -> (String, String) {
    // Flagger goes by the kind alone.
    source.take("spec.targetRef.apiVersion");
    let kind = source.required("spec.targetRef.kind");
    if !matches!(&*kind, "" | "Deployment" | "DaemonSet") {
        let message =
            format!("is {}, which tidegate can't release; name a Deployment or DaemonSet", one_line(&kind, 60));
        source.remark(Level::Error, "spec.targetRef.kind", message);
    }
    (kind, source.required("spec.targetRef.name"))
}

fn interval(source: &mut Source, canary: &Canary) -> Option<u32> {
    let field = canary.at("interval");
    let seconds = source.seconds(&field)?;
    if seconds < 10 {
        source.remark(Level::Note, &field, "is carried over as 10 seconds, which is the least that Flagger waits");
    }
    Some(seconds.max(10))
}

/// How long a step can take before Flagger would have given up on its checks.
fn longest_step(interval: u32, threshold: u32, hooks: &[Value]) -> u32 {
    let tests = hooks.iter().filter(|hook| matches!(hook["type"].as_str(), None | Some("pre-rollout" | "rollout")));
    let slowest = tests.map(|hook| count(&hook["timeoutSeconds"])).fold(0, u32::saturating_add);
    interval.saturating_mul(threshold.saturating_add(1)).saturating_add(slowest)
}

/// Converts the deadline. Flagger's covers only pods becoming ready, while ours also covers the checks.
fn timeout(source: &mut Source, checking: u32) -> Value {
    const FIELD: &str = "spec.progressDeadlineSeconds";
    let written = source.count(FIELD);
    let deadline = written.unwrap_or(600);
    if deadline >= checking || source.has_variable(FIELD) {
        return source.written(FIELD, written);
    }
    let message = format!(
        "is {deadline}{}, and rolloutTimeoutSeconds is {checking}, as that also covers a step's hooks and failed \
         checks; lower it to give up sooner on pods that never become ready",
        if written.is_none() { " by default" } else { "" }
    );
    source.remark(Level::Note, FIELD, message);
    checking.into()
}

fn without_counterpart(source: &mut Source, canary: &Canary) {
    for field in ["primaryScalerQueries", "primaryScalerReplicas"] {
        let message = "is not carried over, as your own autoscaler will scale the primary; put these values in it";
        source.omit(Level::Warning, &format!("spec.autoscalerRef.{field}"), message);
    }
    let found = "is not needed: tidegate finds the autoscaler by its target, and points it at the primary";
    source.omit(Level::Note, "spec.autoscalerRef", found);
    if canary.provider == RoutingProvider::Nginx {
        let found = "is not needed: tidegate splits every Ingress that leads to the Service";
        source.omit(Level::Note, "spec.ingressRef", found);
    }
    let unused = ["spec.ingressRef", "spec.routeRef", "spec.upstreamRef"];
    unused.into_iter().for_each(|field| source.omit(Level::Note, field, service::UNUSED));
    if canary.analysis == "spec.analysis" {
        source.omit(Level::Note, "spec.canaryAnalysis", "is left out, as Flagger ignores it beside analysis");
    }
    for field in ["primaryReadyThreshold", "canaryReadyThreshold"].map(|field| canary.at(field)) {
        if source.number(&field).is_some_and(|percent| percent != 100) {
            let message = "is not carried over: tidegate waits for all the pods that a step needs; allow for that in \
                           rolloutTimeoutSeconds";
            source.remark(Level::Warning, &field, message);
        }
    }
    let message = "is not carried over, so no notifications are sent; add rolloutPolicy.notifications";
    source.omit(Level::Warning, &canary.at("alerts"), message);
}
