//! Sizes the primary for all the traffic while the canary has a share of it.
//!
//! An autoscaler sees only the primary's pods, and so only their share of the load. But the primary must be able to
//! take all the traffic in a rollback, and the canary's size is derived from the primary's.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Autoscalers;
use crate::context::{ClusterContext, Outcome};
use tidegate_api::{
    Weight,
    object::{
        Kind, Object,
        json::{count, digest, items, text},
        quantity,
    },
};

/// The annotation on the primary that stores a [`Setting`] while the canary has a weight.
const SETTING: &str = "tidegate.dev/load-since";

/// How long an autoscaler's readings can lag behind a change of the weight or of the number of pods.
const METRICS_LAG: SignedDuration = SignedDuration::from_secs(60);

/// A shortfall of less than 10% is ignored, as an HPA ignores it.
const TOLERANCE: f64 = 1.1;

/// Below this share of the traffic, the primary's load is mostly idle overhead.
const LEAST_SHARE: f64 = 0.1;

/// The weight and the primary's size, when either last changed, and a digest of the metric readings at that time.
#[derive(Serialize, Deserialize)]
struct Setting {
    weight: Weight,
    pods: u32,
    since: Timestamp,
    readings: String,
    /// The load, in percent of its target, for which the primary last grew at this weight.
    grown_for: Option<u32>,
}

impl Autoscalers {
    /// The size that a primary of `size` needs for all the traffic, while the canary has `weight`. `primary` is the
    /// object that will be written.
    pub fn size_for_whole_demand(
        &self,
        ctx: &ClusterContext,
        weight: Weight,
        size: u32,
        primary: &mut Object,
        out: &mut Outcome,
    ) -> u32 {
        if weight.is_zero() || self.horizontal.is_empty() {
            primary.unannotate(SETTING);
            return size;
        }
        // Reading the autoscalers by name also subscribes to changes of their status.
        let read = |known: &Object| ctx.get(Kind::Autoscaler, known.name()).ok().flatten();
        let all: Vec<_> = self.horizontal.iter().filter_map(|known| read(known)).collect();
        let readings = digest(&all.iter().map(|one| one["status"]["currentMetrics"].clone()).collect());
        let known = primary.annotation(SETTING).and_then(|text| serde_json::from_str::<Setting>(text).ok());
        let load = all.iter().map(|one| (highest_load(one) * 100.0) as u32).max().unwrap_or(0);
        let (mut needed, mut grown_for) = (size, None);
        if let Some(known) = known.filter(|known| (known.weight, known.pods) == (weight, size)) {
            let wait = if known.readings == readings { METRICS_LAG } else { ctx.spec.policy().check_interval() };
            // If adding pods did not lower the load, it is idle overhead, which is the same for any number of pods.
            let is_flat = known.grown_for.is_some_and(|before| before.abs_diff(load) * 5 <= before);
            if ctx.has_passed(wait.min(METRICS_LAG), Some(known.since), out) && !is_flat {
                needed = all.iter().map(|one| whole_demand(one, weight, size)).fold(size, u32::max);
            }
            if needed == size {
                return size;
            }
            grown_for = Some(load);
        }
        primary.annotate(SETTING, Some(json!(Setting { weight, pods: needed, since: ctx.now, readings, grown_for })));
        needed
    }
}

fn highest_load(autoscaler: &Object) -> f64 {
    let current = items(&autoscaler["status"]["currentMetrics"]);
    items(&autoscaler["spec"]["metrics"]).iter().filter_map(|metric| load(metric, current)).fold(0.0, f64::max)
}

/// The pods that `autoscaler` would want if the primary, which has `size`, had all the traffic.
fn whole_demand(autoscaler: &Object, weight: Weight, size: u32) -> u32 {
    let (spec, status) = (&autoscaler["spec"], &autoscaler["status"]);
    let measured = count(&status["currentReplicas"]).min(size);
    let share = (1.0 - weight.as_percent() / 100.0).max(LEAST_SHARE);
    let pods = f64::from(measured) * highest_load(autoscaler) / share;
    if pods > f64::from(size) * TOLERANCE { (pods.ceil() as u32).min(count(&spec["maxReplicas"])) } else { size }
}

/// The current value of `metric` as a multiple of its target, if the metric depends on each pod's share of the traffic.
/// Memory does not, and external metrics already measure the total demand.
fn load(metric: &Value, current: &[Value]) -> Option<f64> {
    let field = match text(&metric["type"]) {
        "Resource" => "resource",
        "ContainerResource" => "containerResource",
        "Pods" => "pods",
        _ => return None,
    };
    let identity = |one: &Value| [&one["name"], &one["container"], &one["metric"]["name"]].map(Value::clone);
    let source = Some(&metric[field]).filter(|source| source["name"] != "memory")?;
    let current = &current.iter().map(|one| &one[field]).find(|one| identity(one) == identity(source))?["current"];
    let number = |value: &Value| value.as_f64().or_else(|| quantity(value.as_str()?));
    let ratio = |part: &str| Some(number(&current[part])? / number(&source["target"][part])?);
    ratio("averageUtilization").or_else(|| ratio("averageValue")).filter(|ratio| ratio.is_finite())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_whole_demand_follows_from_the_metrics_that_grow_with_traffic() {
        let resource = |name, target, current| {
            let metric =
                json!({"type": "Resource", "resource": {"name": name, "target": {"averageUtilization": target}}});
            (metric, json!({"resource": {"name": name, "current": {"averageUtilization": current}}}))
        };
        let requests = (
            json!({"type": "Pods", "pods": {"metric": {"name": "rps"}, "target": {"averageValue": "2"}}}),
            json!({"pods": {"metric": {"name": "rps"}, "current": {"averageValue": "1500m"}}}),
        );
        let cases = [
            ("three times the load", resource("cpu", 50, 37), 75, 12),
            ("the usual load", resource("cpu", 50, 13), 75, 4),
            ("more than maxReplicas", resource("cpu", 50, 100), 75, 20),
            ("memory", resource("memory", 50, 50), 75, 4),
            ("a metric of the pods", requests, 50, 6),
            ("a target of 0", resource("cpu", 0, 37), 75, 4),
            ("an idle primary", resource("cpu", 50, 2), 100, 4),
        ];
        for (name, (metric, current), percent, expected) in cases {
            let autoscaler = Object(json!({
                "spec": {"maxReplicas": 20, "metrics": [metric]},
                "status": {"currentReplicas": 4, "currentMetrics": [current]},
            }));
            assert_eq!(whole_demand(&autoscaler, Weight::percent(percent), 4), expected, "{name}");
        }
    }
}
