//! Checks a rollout block that names templates, which may or may not be among the files.

use serde_json::{Value, json};

use super::promql;
use tidegate_api::{
    Inheritance, Reason, RolloutSpec,
    expansion::{self, Fault, is_written},
    validate::{self, Finding, Severity},
};
use tidegate_reconcile::EXTENSIONS;

/// Checks the rollout block at the path `at`, as it will be once it is expanded.
pub fn user(at: &str, spec: &RolloutSpec, namespace: &str, templates: &[Value]) -> Vec<Finding> {
    let (inheritance, fault) = match expansion::inherit(spec.policy(), namespace, &mut expansion::among(templates)) {
        Ok(inheritance) => (inheritance, None),
        Err(fault) => (Inheritance::default(), Some(fault)),
    };
    let within = |finding: Finding| Finding { field: format!("{at}.{}", finding.field), ..finding };
    let expanded = match expansion::apply(spec, &inheritance) {
        Ok(expanded) => expanded,
        Err(finding) => return vec![within(finding)],
    };
    let policy = expanded.policy();
    let all = [
        expansion::over_limits(at, policy),
        validate::rollout(at, &expanded.block, &EXTENSIONS),
        promql::check(at, policy),
    ];
    let written = json!(spec);
    let is_own = |finding: &Finding| is_written(&written, finding.field.get(at.len() + 1..).unwrap_or_default());
    let (mut found, inherited): (Vec<_>, Vec<_>) = all.concat().into_iter().partition(is_own);
    match fault {
        // It is usual for a template to be kept elsewhere.
        Some(Fault { reason: Reason::TemplateMissing, finding }) => {
            let message = format!("{} to have the whole policy checked", finding.message);
            found.push(within(Finding { severity: Severity::Advice, message: message.into(), ..finding }));
        }
        Some(fault) => found.push(within(fault.finding)),
        None => {
            found.extend(inherited.into_iter().map(|finding| Finding {
                message: finding.message.after("(with the templates filled in) "),
                ..finding
            }))
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::super::tests::{ROLLOUT, lint};

    const TEMPLATES: &str = "\
apiVersion: tidegate.dev/v1alpha1
kind: AnalysisTemplate
metadata: {name: queue}
spec:
  parameters: [{name: queue}, {name: limit, default: 5}]
  metrics:
    - name: depth
      thresholdRange: {min: 1, max: '{{ parameters.limit }}'}
      customMetric: {query: 'sum(depth{queue=\"{{ parameters.queue }}\"})'}
---
apiVersion: tidegate.dev/v1alpha1
kind: RolloutTemplate
metadata: {name: standard}
spec:
  parameters: [{name: first}]
  rolloutPolicy:
    trafficRouting: {canaryStrategy: {stepWeights: ['{{ parameters.first }}', 50]}}
    trafficAnalysis: {templates: [{name: queue, parameters: {queue: orders}}]}
    drainSeconds: 5
";

    fn user(reference: &str) -> String {
        ROLLOUT.replace("  rolloutPolicy:\n", &format!("  rolloutPolicy:\n    template: {reference}\n"))
    }

    fn expect_one(found: &[String], start: &str, expected: &str) {
        let is_right = found.len() == 1 && found[0].starts_with(start) && found[0].contains(expected);
        assert!(is_right, "{found:?} is not {start} {expected:?}");
    }

    #[test]
    fn each_mistake_in_a_template_is_reported_once_at_its_line() {
        assert_eq!(lint(TEMPLATES), [""; 0]);
        let cases = [
            ("default: 5", "default: lots", "f:8: error", "spec.metrics[0].thresholdRange.max must be a number"),
            ("default: 5", "default: 0", "f:8: error", "min above max"),
            ("{name: queue}, ", "", "f:9: error", "undeclared parameter \"queue\""),
            ("{name: queue}, ", "{name: queue}, {name: queue}, ", "f:5: error", "repeats"),
            ("{name: queue}, ", "{name: queue}, {name: idle}, ", "f:5: warning", "never used"),
            ("sum(", "sum((", "f:9: error", "not valid PromQL"),
            ("sum(", "sum({{ tagret }}", "f:9: error", "tagret"),
            ("drainSeconds: 5", "drainSecond: 5", "f:19: error", "did you mean drainSeconds?"),
            ("drainSeconds: 5", "drainSeconds: soon", "f:19: error", "must be a whole number"),
            ("drainSeconds: 5", "onFailure: stop", "f:19: error", "rollback"),
            ("drainSeconds: 5", "template: {name: other}", "f:19: error", "rolloutPolicy.template"),
        ];
        for (old, new, start, expected) in cases {
            expect_one(&lint(&TEMPLATES.replace(old, new)), start, expected);
        }
    }

    #[test]
    fn a_rollout_is_checked_with_its_templates_filled_in() {
        let with = |parameters| {
            lint(&format!("{}---\n{TEMPLATES}", user(&format!("{{name: standard, parameters: {parameters}}}"))))
        };
        assert_eq!(with("{first: 5}"), [""; 0]);
        expect_one(&with("{}"), "f:10: error", "parameters.first is required by RolloutTemplate default/standard");
        expect_one(&with("{frist: 5}"), "f:10: error", "did you mean first?");
        expect_one(&with("{first: 500}"), "f:10: error", "at most 100");
        expect_one(&with("{first: 60}"), "f:9: error", "(with the templates filled in) must rise");
    }

    #[test]
    fn without_its_template_a_rollouts_own_fields_are_still_checked() {
        expect_one(&lint(&user("{name: elsewhere}")), "f:10: warning", "is not among the files");
        let found = lint(&user("{name: elsewhere}").replace("sum(", "sum(("));
        expect_one(&found[1..], "f:15: error", "not valid PromQL");
    }
}
