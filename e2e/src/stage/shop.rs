//! Manifests for a service called `shop`. Each takes a JSON merge patch for what a scenario needs to differ.

use serde_json::{Value, json};

pub fn merged(mut base: Value, patch: Value) -> Value {
    let (Value::Object(fields), Value::Object(changes)) = (&mut base, &patch) else { return patch };
    for (key, change) in changes {
        let old = fields.remove(key).unwrap_or_default();
        if !change.is_null() {
            fields.insert(key.clone(), merged(old, change.clone()));
        }
    }
    base
}

/// Two replicas. `container` patches its only container.
pub fn deployment(image: &str, container: Value) -> Value {
    let container = merged(json!({"name": "app", "image": image, "ports": [{"containerPort": 8080}]}), container);
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "shop"},
        "spec": {
            "replicas": 2,
            "selector": {"matchLabels": {"app": "shop"}},
            "template": {"metadata": {"labels": {"app": "shop"}}, "spec": {"containers": [container]}},
        },
    })
}

pub fn service() -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": "shop"},
        "spec": {"selector": {"app": "shop"}, "ports": [{"name": "http", "port": 8080}]},
    })
}

pub fn workload(image: &str) -> Vec<Value> {
    vec![deployment(image, json!({})), service()]
}

/// A `rollout` block with one step of 50%, checked each second, which one request can pass. `policy` patches its `rolloutPolicy`.
pub fn block(policy: Value) -> Value {
    let base = json!({
        "trafficRouting": {"canaryStrategy": {"stepWeights": [50]}},
        "trafficAnalysis": {
            "checkIntervalSeconds": 1,
            "checkFailedTimes": 1,
            "metrics": [{"name": "request-success-rate", "thresholdRange": {"min": 99}, "minRequests": 1}],
        },
        "drainSeconds": 2,
    });
    json!({
        "trafficRoutingProvider": "istio",
        "workload": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "shop"},
        "serviceName": "shop",
        "port": 8080,
        "rolloutPolicy": merged(base, policy),
    })
}

/// An Application whose one Rollout is called `shop` too.
pub fn application(policy: Value) -> Value {
    json!({
        "apiVersion": "apps.kurator.dev/v1alpha1",
        "kind": "Application",
        "metadata": {"name": "shop"},
        "spec": {"syncPolicies": [{"name": "shop", "destination": {"fleet": "prod"}, "rollout": block(policy)}]},
    })
}

pub fn rollout(policy: Value) -> Value {
    json!({
        "apiVersion": "tidegate.dev/v1alpha1",
        "kind": "Rollout",
        "metadata": {"name": "shop"},
        "spec": merged(block(policy), json!({"destination": {"fleet": "prod"}})),
    })
}

/// A wave of one cluster, named after it.
pub fn wave(cluster: &str, patch: Value) -> Value {
    merged(json!({"name": cluster, "clusterSelector": {"matchLabels": {"site": cluster}}}), patch)
}

/// One of these manifests, for a service with another name.
pub fn renamed(manifest: Value, name: &str) -> Value {
    match manifest {
        Value::String(text) => text.replace("shop", name).into(),
        Value::Array(items) => items.into_iter().map(|item| renamed(item, name)).collect(),
        Value::Object(fields) => {
            Value::Object(fields.into_iter().map(|(key, value)| (key, renamed(value, name))).collect())
        }
        other => other,
    }
}

pub fn group(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "tidegate.dev/v1alpha1", "kind": "RolloutGroup", "metadata": {"name": name}, "spec": spec})
}
