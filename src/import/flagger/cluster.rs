//! Reads Flagger's objects from a cluster.

use std::collections::BTreeSet;

use anyhow::{Result, anyhow};
use kube::CustomResource;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    hub::{Closed, Failure, Hub, connection::is_namespace},
    lint::Document,
};
use tidegate_api::object::json::{items, text};

// These only name the kinds. The objects stay JSON, so that a field unknown here is still seen.
#[derive(CustomResource, Clone, Debug, Serialize, Deserialize)]
#[kube(group = "flagger.app", version = "v1beta1", kind = "Canary", namespaced, schema = "disabled")]
struct CanarySpec {}

#[derive(CustomResource, Clone, Debug, Serialize, Deserialize)]
#[kube(group = "flagger.app", version = "v1beta1", kind = "MetricTemplate", namespaced, schema = "disabled")]
struct MetricTemplateSpec {}

/// The Canaries and MetricTemplates in the chosen namespaces, and the templates elsewhere that those Canaries name.
pub async fn read(hub: &Hub, everywhere: bool) -> Result<Vec<Result<Document, String>>> {
    let namespace = (!everywhere).then_some(hub.namespace.as_str());
    let canaries = hub.list::<Canary>(namespace, None).await.map_err(explain)?;
    let templates = hub.list::<MetricTemplate>(namespace, None).await.map_err(explain)?;
    let mut found: Vec<_> = canaries.iter().cloned().chain(templates).map(|one| Ok(one.into())).collect();

    let named: BTreeSet<(&str, &str)> = canaries.iter().flat_map(references).collect();
    for (namespace, name) in named {
        if everywhere || namespace == hub.namespace || !is_namespace(namespace) {
            continue;
        }
        match hub.in_namespace(namespace).get::<MetricTemplate>(name).await {
            Ok(template) => found.push(Ok(template.into())),
            // A missing template is reported at the Canary's field that names it.
            Err(Failure::Absent(_)) => {}
            Err(why) => found.push(Err(format!("error: MetricTemplate/{namespace}/{name}: can't be read: {why}"))),
        }
    }
    Ok(found)
}

fn references(canary: &Value) -> impl Iterator<Item = (&str, &str)> {
    let spec = &canary["spec"];
    let analysis = if spec["analysis"].is_null() { &spec["canaryAnalysis"] } else { &spec["analysis"] };
    let all = items(&analysis["metrics"]).iter().map(|metric| &metric["templateRef"]);
    all.map(|reference| (text(&reference["namespace"]), text(&reference["name"])))
}

fn explain(failure: Failure) -> anyhow::Error {
    match failure {
        Failure::Closed(Closed::NotServed { address, kind }) => {
            anyhow!("{address} does not serve the kind {kind}; choose a cluster that runs Flagger with --context")
        }
        failure => failure.into(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn templates_are_found_under_either_name_of_the_analysis() {
        for field in ["analysis", "canaryAnalysis"] {
            let canary = json!({"spec": {field: {"metrics": [{"templateRef": {"namespace": "a", "name": "b"}}]}}});
            assert_eq!(Vec::from_iter(super::references(&canary)), [("a", "b")], "{field}");
        }
    }
}
