use serde_json::{Value, json};

use super::*;
use crate::testing::spec;

fn template(kind: &str, namespace: &str, name: &str, spec: Value) -> Value {
    let metadata = json!({"name": name, "namespace": namespace});
    json!({"apiVersion": "tidegate.dev/v1alpha1", "kind": kind, "metadata": metadata, "spec": spec})
}

fn metric(name: &str, query: &str) -> Value {
    json!({"name": name, "thresholdRange": {"max": 1.0}, "customMetric": {"query": query}})
}

fn expanded(policy: Value, documents: &[Value]) -> Result<Value, Note> {
    let mut written = spec(json!({}));
    written.block.rollout_policy = serde_json::from_value(policy).unwrap();
    expand(&written, "shop", documents, &crate::testing::EXTENSIONS).map(|spec| json!(spec.policy()))
}

/// Expands a RolloutTemplate with the one parameter `x`.
fn filled(policy: Value, x: Value) -> Result<Value, Note> {
    let only =
        template("RolloutTemplate", "shop", "t", json!({"parameters": [{"name": "x"}], "rolloutPolicy": policy}));
    expanded(json!({"template": {"name": "t", "parameters": {"x": x}}}), &[only])
}

fn refusal(outcome: Result<Value, Note>) -> String {
    let note = outcome.unwrap_err();
    format!("{}: {}", note.reason, note.message)
}

const X: &str = "{{ parameters.x }}";

#[test]
fn a_parameter_takes_the_type_of_its_field() {
    let steps = |weights| json!({"trafficRouting": {"canaryStrategy": {"stepWeights": weights}}});
    let cases = [
        (json!({"drainSeconds": X}), json!(7), json!({"drainSeconds": 7})),
        (json!({"drainSeconds": X}), json!("7"), json!({"drainSeconds": 7})),
        (json!({"suspend": "{{parameters.x}}"}), json!(false), json!({"suspend": false})),
        (json!({"onFailure": X}), json!("pause"), json!({"onFailure": "pause"})),
        (json!({"waves": [{"name": X}]}), json!(7), json!({"waves": [{"name": "7"}]})),
        (json!({"waves": [{"name": format!("{X}-{X}")}]}), json!(7), json!({"waves": [{"name": "7-7"}]})),
        (json!({"waves": [{"name": format!("a{X}")}]}), json!(X), json!({"waves": [{"name": format!("a{X}")}]})),
        (steps(json!(X)), json!([5, "10"]), steps(json!([5, 10]))),
    ];
    for (policy, x, expected) in cases {
        assert_eq!(filled(policy, x).unwrap(), expected);
    }
}

#[test]
fn a_value_is_escaped_in_the_language_of_its_own_metrics_provider() {
    let cases = [
        ("datadog", "sum:errors{service:X}", "shop-api", Some("sum:errors{service:shop-api}")),
        ("datadog", "sum:errors{X}", "env:prod", Some("sum:errors{env:prod}")),
        ("datadog", "sum:errors{service:X}", "{{ service }}-jobs", Some("sum:errors{service:{{ service }}-jobs}")),
        ("datadog", "sum:errors{service:X}", "a} / sum:b{*", None),
        ("dynatrace", r#"a:filter(eq(b,"X"))"#, r#"x"~"#, Some(r#"a:filter(eq(b,"x~"~~"))"#)),
        ("dynatrace", r#"a:filter(eq(b,"X"))"#, "x{{ y", None),
        ("graphite", "target=alias(a, 'X')", "x&target=b", None),
    ];
    for (provider, written, x, expected) in cases {
        let mut first = metric("m", &written.replace('X', X));
        first["customMetric"]["provider"] =
            json!({"type": provider, "address": "https://metrics.example", "secretRef": {"name": "keys"}});
        let metrics = [first, metric("n", &format!(r#"a{{b="{X}"}}"#))];
        let policy = filled(json!({"trafficAnalysis": {"metrics": metrics}}), json!(x));
        let query =
            |at: usize| policy.as_ref().ok()?["trafficAnalysis"]["metrics"][at]["customMetric"]["query"].as_str();
        assert_eq!(query(0), expected, "{provider}: {x}: {policy:?}");
        assert!(query(1).is_none_or(|promql| !promql.contains("~\"~")), "the next metric is PromQL again");
    }
}

#[test]
fn a_value_stays_text_in_promql() {
    let query = |written: &str, x: &str| {
        let policy = filled(json!({"trafficAnalysis": {"metrics": [metric("m", &written.replace('X', X))]}}), json!(x));
        policy.map(|policy| text(&policy["trafficAnalysis"]["metrics"][0]["customMetric"]["query"]).to_owned()).ok()
    };
    let cases = [
        (r#"a{b="X"}"#, "\"} or {c=\"\\\n", Some(r#"a{b="\"} or \x7bc=\"\\\n"}"#)),
        ("a{b='X'}", "it's \"so\"", Some(r"a{b='it\'s \x22so\x22'}")),
        (r#"a{b="X"}"#, "{{ service }}", Some(r#"a{b="{{ service }}"}"#)),
        (r#"a{b="X"}"#, "x{{ y", Some(r#"a{b="x\x7b\x7b y"}"#)),
        (r#"a{b="\""} > X"#, "-0.5", Some(r#"a{b="\""} > -0.5"#)),
        (r#"a{b=~"X-.*"}"#, "a.b|c", Some(r#"a{b=~"a\\.b\\|c-.*"}"#)),
        (r#"a{b!~"{{ regex parameters.x }}"}"#, "a.b|c", Some(r#"a{b!~"a.b|c"}"#)),
        ("rate(a[X])", "5m", Some("rate(a[5m])")),
        ("X", "sum(a)", Some("sum(a)")),
        ("a > X", "1 or vector(0)", None),
        ("a # it's\n > X", "1 or vector(0)", None),
        ("a{b=`X`}", "`", None),
    ];
    for (written, x, expected) in cases {
        assert_eq!(query(written, x).as_deref(), expected, "{written}");
    }
}

#[test]
fn a_value_stays_text_in_a_url() {
    let address = |written: &str, x: &str| {
        let mut metric = metric("m", "up");
        metric["customMetric"]["provider"] = json!({"address": written.replace('X', X)});
        let policy = filled(json!({"trafficAnalysis": {"metrics": [metric]}}), json!(x)).ok()?;
        Some(text(&policy["trafficAnalysis"]["metrics"][0]["customMetric"]["provider"]["address"]).to_owned())
    };
    assert_eq!(address("http://X.metrics:9090", "eu-1").unwrap(), "http://eu-1.metrics:9090");
    assert_eq!(address("http://metrics/X", "a b/?c").unwrap(), "http://metrics/a%20b%2F%3Fc");
    assert_eq!(address("http://X.metrics", "other/"), None);
}

#[test]
fn written_fields_override_and_metrics_go_by_name() {
    let library = json!({"metrics": [metric("a", "library"), metric("b", "library"), metric("c", "library")]});
    let policy = json!({
        "drainSeconds": 5,
        "suspend": true,
        "waves": [{"name": "one", "percent": 1}, {"name": "two"}],
        "trafficRouting": {"hosts": ["shop.example"], "canaryStrategy": {"stepWeights": [5], "stepWeightPromotion": 9}},
        "trafficAnalysis": {"checkFailedTimes": 3, "metrics": [metric("b", "policy")], "templates": [{"name": "l"}]},
    });
    let documents = [
        template("AnalysisTemplate", "shop", "l", library),
        template("RolloutTemplate", "shop", "t", json!({"rolloutPolicy": policy})),
    ];
    let own = json!({
        "template": {"name": "t"},
        "suspend": false,
        "waves": [{"name": "all"}],
        "trafficRouting": {"canaryStrategy": {"stepWeight": 20}},
        "trafficAnalysis": {"metrics": [metric("c", "own")]},
    });
    let metrics = [metric("c", "own"), metric("b", "policy"), metric("a", "library")];
    let expected = json!({
        "drainSeconds": 5,
        "suspend": false,
        "waves": [{"name": "all"}],
        "trafficRouting": {"hosts": ["shop.example"], "canaryStrategy": {"stepWeight": 20, "stepWeightPromotion": 9}},
        "trafficAnalysis": {"checkFailedTimes": 3, "metrics": metrics},
    });
    assert_eq!(expanded(own, &documents).unwrap(), expected);
}

#[test]
fn no_rounds_is_no_choice_of_steps() {
    let steps = json!({"stepWeights": [5]});
    let policy = json!({"rolloutPolicy": {"trafficRouting": {"canaryStrategy": steps}}});
    let documents = [template("RolloutTemplate", "shop", "t", policy)];
    for (rounds, expected) in [(0, steps), (2, Value::Null)] {
        let own = json!({"template": {"name": "t"}, "trafficRouting": {"analysisTimes": rounds}});
        assert_eq!(expanded(own, &documents).unwrap()["trafficRouting"]["canaryStrategy"], expected);
    }
}

#[test]
fn another_namespace_needs_shared_with_which_also_covers_nested_templates() {
    let policy = json!({"trafficAnalysis": {"templates": [{"name": "l"}]}});
    let using = |shared: Value, own: Value| {
        let documents = [
            template("RolloutTemplate", "platform", "t", json!({"sharedWith": shared, "rolloutPolicy": policy})),
            template("AnalysisTemplate", "platform", "l", json!({"metrics": [metric("a", "up")]})),
        ];
        expanded(own, &documents)
    };
    let own = json!({"template": {"name": "t", "namespace": "platform"}});
    assert!(using(json!(["*"]), own.clone()).is_ok() && using(json!(["cart", "shop"]), own.clone()).is_ok());
    assert!(refusal(using(json!(["cart"]), own)).starts_with("TemplateNotShared"));
    let direct = json!({"trafficAnalysis": {"templates": [{"name": "l", "namespace": "platform"}]}});
    assert!(refusal(using(json!(["*"]), direct)).starts_with("TemplateNotShared"));
    assert!(refusal(using(json!(["*"]), json!({"template": {"name": "t"}}))).starts_with("TemplateMissing"));
}

#[test]
fn the_result_obeys_the_rules_of_a_written_policy() {
    let some = |name: &str, count: usize| {
        let metrics: Vec<Value> = (0..count).map(|index| metric(&format!("m{count}-{index}"), "up")).collect();
        template("AnalysisTemplate", "shop", name, json!({"metrics": metrics}))
    };
    let both = json!({"trafficAnalysis": {"templates": [{"name": "a"}, {"name": "b"}]}});
    let cases = [
        (expanded(both.clone(), &[some("a", 9), some("b", 8)]), "metrics has 17 items; use at most 16"),
        (expanded(both, &[some("a", 1), some("b", 1)]), "gives the metric \"m1-0\" as AnalysisTemplate shop/a does"),
        (filled(json!({"drainSeconds": X}), json!(-1)), "InvalidParameter: spec.rolloutPolicy.template.parameters.x"),
        (filled(json!({"drainSeconds": X}), json!(null)), "parameters.x is required by RolloutTemplate shop/t"),
        (filled(json!({"drainSeconds": "{{ parameters.z }}"}), json!(1)), "TemplateInvalid"),
        (
            filled(json!({"waves": [{"name": X}, {"name": "a"}]}), json!("a")),
            "shop/t filled in, spec.rolloutPolicy.waves[1]",
        ),
        (filled(json!({"waves": [{"name": X.repeat(200)}]}), json!("a".repeat(1000))), "past 128 KiB"),
    ];
    for (outcome, expected) in cases {
        let refusal = refusal(outcome);
        assert!(refusal.contains(expected), "{refusal:?} lacks {expected:?}");
    }
}

#[test]
fn a_password_in_a_templates_url_is_refused_and_not_repeated() {
    let inherit = |url: &str| {
        let policy = json!({"trafficAnalysis": {"hooks": [{"name": "gate", "url": url}]}});
        let template = json!({"apiVersion": "tidegate.dev/v1alpha1", "kind": "RolloutTemplate",
            "metadata": {"name": "gated"}, "spec": {"rolloutPolicy": policy}});
        let spec = crate::testing::spec(json!({"template": {"name": "gated"}}));
        super::inherit(spec.policy(), "shop", &mut super::among(&[template])).map_err(|fault| fault.finding.to_string())
    };
    assert!(inherit("https://gate.example.com/a@b").is_ok());
    assert!(inherit("HTTPS://ci:hunter2@gate.example.com/").is_err());
    let refusal = inherit("https://ci:hunter2@gate.example.com/").unwrap_err();
    assert!(refusal.contains("use secretRef") && !refusal.contains("hunter2"), "{refusal}");
}
