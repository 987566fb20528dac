//! Kyverno and its pod security policies. They have the same names, release names and namespace as Kurator's, so that
//! Helm upgrades what Kurator installed.

use serde_json::json;

use super::{Component, chart};
use tidegate_api::Kyverno;

/// The name of the plugin, of its first chart and of its namespace in the members.
pub const KYVERNO: &str = "kyverno";
const POLICIES: &str = "kyverno-policies";

const CHART: [&str; 3] = ["https://kyverno.github.io/kyverno/", KYVERNO, "3.0.0"];

pub fn components(settings: &Kyverno) -> Vec<Component> {
    let [url, engine, version] = chart(settings.chart.as_ref(), CHART);
    let mut charts = vec![(KYVERNO, engine, json!(settings.extra_args.clone().unwrap_or_default()))];
    charts.extend(settings.pod_security.as_ref().map(|security| {
        let values = json!({
            "podSecurityStandard": security.standard,
            "podSecuritySeverity": security.severity,
            "validationFailureAction": security.validation_failure_action,
        });
        (POLICIES, POLICIES.into(), values)
    }));
    let component = |(name, chart, mut values): (&'static str, String, serde_json::Value)| {
        if values["fullnameOverride"].is_null() {
            values["fullnameOverride"] = name.into();
        }
        Component {
            plugin: KYVERNO,
            name,
            namespace: Some(KYVERNO),
            after: (name == POLICIES).then_some(KYVERNO),
            chart: [url.clone(), chart, version.clone()],
            spec: json!({"values": values, "install": {"createNamespace": true}}),
        }
    };
    charts.into_iter().map(component).collect()
}
