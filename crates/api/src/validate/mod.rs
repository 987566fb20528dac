//! Validates specs, for both the controller and `lint`. The schema checks types, ranges and patterns. Its CEL rules are
//! repeated here so that they can be checked without an API server.

mod abilities;
mod application;
mod compare;
mod group;
mod hook;
mod metric;
mod provider;
mod request_metrics;
pub mod requests;
mod routing;
mod step_checks;
mod without_pods;
mod workload;

use std::{collections::BTreeSet, fmt};

use crate::{
    kinds::{ClusterSelector, Message, Note, RolloutBlock, RolloutPolicy, Wave, Window},
    reason::Reason,
};
pub use abilities::{ANY_CONDITION, Extensions, RouterAbilities, WorkloadAbilities};
pub use application::{application, delivery, fleet};
pub use group::{Placement, group, group_placements, in_other_group};

/// What a finding means for the rollout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    /// A mistake. Nothing moves forward until it is fixed.
    Invalid,
    /// A feature that tidegate lacks, and without which a release would be unsafe. Nothing moves forward.
    Unsupported,
    /// A metric that every value would pass. Nothing moves forward, and an open release waits without a timeout.
    ThresholdMissing,
    /// A field that is accepted and has no effect.
    NotActedOn,
    /// Legal, but probably not what was meant.
    Advice,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    pub severity: Severity,
    /// The path from the object's root, such as `spec.syncPolicies[0].name`.
    pub field: String,
    /// The text that follows the field's name. It ends with the remedy.
    pub message: Message,
}

impl Finding {
    /// The field's name and the text that follows it.
    pub fn to_message(&self) -> Message {
        self.message.after(format!("{} ", self.field))
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} {}", self.field, self.message)
    }
}

/// The first finding that stops releases.
pub fn blocker(findings: &[Finding]) -> Option<Note> {
    findings.iter().find_map(|finding| match finding.severity {
        Severity::Invalid => Some(Note::new(Reason::InvalidSpec, finding.to_message())),
        Severity::Unsupported => Some(Note::new(Reason::Unsupported, finding.to_message())),
        Severity::ThresholdMissing => Some(Note::new(Reason::ThresholdMissing, finding.to_message())),
        Severity::NotActedOn | Severity::Advice => None,
    })
}

/// The fields that are accepted and have no effect.
pub fn not_acted_on(findings: &[Finding]) -> Option<Note> {
    let idle = findings.iter().filter(|finding| finding.severity == Severity::NotActedOn);
    let fields: Vec<&str> = idle.map(|finding| finding.field.as_str()).collect();
    (!fields.is_empty())
        .then(|| Note::new(Reason::NotActedOn, format!("accepted, but not acted on: {}", fields.join(", "))))
}

/// The findings so far.
#[derive(Default)]
pub struct Findings(Vec<Finding>);

impl Findings {
    pub fn add(&mut self, severity: Severity, field: String, message: impl Into<Message>) {
        self.0.push(Finding { severity, field, message: message.into() });
    }

    fn not_acted_on(&mut self, at: &str, fields: &[(&str, bool)]) {
        for (field, _) in fields.iter().filter(|(_, set)| *set) {
            self.add(Severity::NotActedOn, format!("{at}.{field}"), "is accepted, but not acted on");
        }
    }
}

/// Checks the rollout block found at the path `at`.
pub fn rollout(at: &str, block: &RolloutBlock, extensions: &Extensions) -> Vec<Finding> {
    // A policy that names templates is incomplete, and is checked once it has been expanded.
    if block.rollout_policy.uses_templates() {
        return Vec::new();
    }
    let (mut found, implied) = (Findings::default(), block.with_implicit_settings());
    let block = implied.as_ref().unwrap_or(block);
    hook::check(&mut found, at, block, extensions);
    workload::check(&mut found, at, block, extensions);

    let (at, policy) = (format!("{at}.rolloutPolicy"), &block.rollout_policy);
    let is_unchecked = policy.compare().is_none() && policy.metrics().is_empty() && !policy.skips_analysis();
    // Flux and Cluster API check the health of what they change.
    if is_unchecked && !block.workload.is_on_hub() {
        let message = Message::new("is empty, so steps pass on time alone", "add a metric, or `compare: {}`");
        found.add(Severity::Advice, format!("{at}.trafficAnalysis.metrics"), message);
    }
    let router = (extensions.router)(block.traffic_routing_provider);
    routing::check(&mut found, &at, block, router);
    request_metrics::check(&mut found, &format!("{at}.trafficAnalysis"), policy, router);
    requests::check(&mut found, &at, policy);
    analysis(&mut found, &format!("{at}.trafficAnalysis"), policy);
    step_checks::check(&mut found, &at, policy);
    windows(&mut found, &at, &policy.windows);
    waves(&mut found, &at, &policy.waves);
    found.0
}

/// Corrects the path of a finding about a delivery's Rollout. `inWaves` is that Rollout's `rolloutPolicy`.
pub fn at_written_field(finding: Finding) -> Finding {
    Finding { field: finding.field.replace(".inWaves.rolloutPolicy", ".inWaves"), ..finding }
}

/// The part of [`rollout`] that checks whether the workload, its Service and its router suit each other.
pub fn workload(at: &str, block: &RolloutBlock, extensions: &Extensions) -> Vec<Finding> {
    let mut found = Findings::default();
    workload::check(&mut found, at, block, extensions);
    found.0
}

/// Lists alternatives for a message, as in "a, b or c".
pub fn one_of(names: &[impl AsRef<str>]) -> String {
    let names = Vec::from_iter(names.iter().map(AsRef::as_ref));
    match names.split_last() {
        Some((last, others)) if !others.is_empty() => format!("{} or {last}", others.join(", ")),
        _ => names.concat(),
    }
}

fn analysis(found: &mut Findings, at: &str, policy: &RolloutPolicy) {
    if let Some(settings) = policy.compare() {
        compare::check(found, &format!("{at}.compare"), settings, policy);
    }
    for (index, one) in policy.metrics().iter().enumerate() {
        metric::check(found, &format!("{at}.metrics[{index}]"), one);
    }
    metric::together(found, at, policy);
}

fn waves(found: &mut Findings, at: &str, waves: &[Wave]) {
    let mut names = BTreeSet::new();
    let mut all_taken = false;
    for (index, wave) in waves.iter().enumerate() {
        let at = format!("{at}.waves[{index}]");
        if !names.insert(wave.name_at(index)) {
            found.add(
                Severity::Invalid,
                format!("{at}.name"),
                Message::new("repeats an earlier wave's", "give each wave its own"),
            );
        }
        if all_taken {
            let message = Message::new(
                "gets no cluster, as an earlier wave takes all that are left",
                "move that wave to the end",
            );
            found.add(Severity::Advice, at.clone(), message);
        }
        all_taken |= wave.cluster_selector.is_none() && wave.percent.is_none();
        application::selector(found, &at, wave.cluster_selector.as_ref());
        windows(found, &at, &wave.windows);
    }
}

/// The parts of the waves that decide which clusters are in each.
fn wave_clusters(waves: &[Wave]) -> Vec<(String, Option<&ClusterSelector>, Option<u32>)> {
    let waves = waves.iter().enumerate();
    waves.map(|(at, wave)| (wave.name_at(at), wave.cluster_selector.as_ref(), wave.percent)).collect()
}

fn windows(found: &mut Findings, at: &str, windows: &[Window]) {
    for (index, _) in windows.iter().enumerate().filter(|(_, window)| window.zone().is_err()) {
        let message = Message::new("is not a known time zone", "use an IANA name, such as Europe/Berlin");
        found.add(Severity::Invalid, format!("{at}.windows[{index}].timeZone"), message);
    }
}

/// Whether Kubernetes takes `name` for an object: a DNS subdomain.
pub fn is_object_name(name: &str) -> bool {
    let is_part = |part: &str| {
        let inner = part.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-');
        inner && !part.is_empty() && !part.starts_with('-') && !part.ends_with('-')
    };
    name.len() <= 253 && name.split('.').all(is_part)
}

/// Whether `host` is a DNS name, which may begin with a wildcard.
pub fn is_host(host: &str) -> bool {
    is_object_name(host.strip_prefix("*.").unwrap_or(host))
}

/// Whether Kubernetes takes this key and value for a label.
pub fn is_label(key: &str, value: &str) -> bool {
    let is_word = |word: &str| {
        let is_inner = |one: char| "-_.".contains(one);
        let is_legal = word.chars().all(|one| one.is_ascii_alphanumeric() || is_inner(one));
        is_legal && word.len() <= 63 && word.trim_matches(is_inner) == word
    };
    let (prefix, name) = key.split_once('/').map_or((None, key), |(prefix, name)| (Some(prefix), name));
    prefix.is_none_or(is_object_name) && !name.is_empty() && is_word(name) && is_word(value)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_mistake_is_found_at_its_field() {
        let custom = |custom| json!({"trafficAnalysis": {"metrics": [{"name": "m", "customMetric": custom}]}});
        let counter = |bad, total| json!({"trafficAnalysis": {"compare": {"counters": [{"name": "c", "bad": bad, "total": total}]}}});
        let cases = [
            (json!({"trafficRouting": {"canaryStrategy": {"stepWeights": [50, 10]}}}), "stepWeights must rise"),
            (
                json!({"trafficRouting": {"canaryStrategy": {"steps": [{"weight": 5}, {"weight": 5}]}}}),
                "steps must rise",
            ),
            (json!({"trafficAnalysis": {"metrics": [{"name": "errors"}]}}), "metrics[0] has no query"),
            (counter("failed", "all{app=\"{{ target }}\"}"), "counters[0].bad selects the same series for both"),
            (counter("rate(failed{v=\"{{ role }}\"}[1m])", "all"), "counters[0].bad is not a plain selector"),
            (custom(json!({"query": "{{ x }}"})), "customMetric.query has the unknown variable"),
            (custom(json!({"query": "up", "provider": {"address": "prom:9090"}})), "address is not a URL"),
            (json!({"waves": [{"name": "a", "percent": 1}, {"name": "a"}]}), "waves[1].name repeats"),
            (json!({"windows": [{"start": "09:00", "end": "17:00", "timeZone": "Mars"}]}), "windows[0].timeZone is"),
        ];
        for (policy, expected) in cases {
            let blocker = blocker(&rollout("spec", &crate::testing::spec(policy).block, &crate::testing::EXTENSIONS))
                .expect(expected);
            assert!(blocker.message.contains(expected), "{blocker:?} lacks {expected:?}");
        }
    }

    #[test]
    fn fields_without_effect_are_named_and_stop_nothing() {
        let mut spec = crate::testing::spec(json!({}));
        spec.block.test_loader_image = Some("loader".into());
        let findings = rollout("spec", &spec.block, &crate::testing::EXTENSIONS);
        assert_eq!(blocker(&findings), None);
        assert!(not_acted_on(&findings).unwrap().message.ends_with("spec.testLoaderImage"));
    }
}
