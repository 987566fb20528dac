//! Tells the two versions apart when a workload is updated in place. They share its name and its Service, so they are
//! identified by the names of their pods, which are looked up for each round.

use std::collections::BTreeMap;

use http::Method;
use jiff::Timestamp;
use serde_json::Value;

use super::Subject;
use crate::connection::{Client, encode, selector};
use tidegate_api::object::{
    Kind, Object,
    json::{items, strings, text},
};
use tidegate_reconcile::workload::{is_pod_of, is_updated};
use tidegate_release::{AnalysisRequest, analysis::counts::Series};

/// The maximum number of pages in a list of pods, and the size of a page.
const PAGES: usize = 25;
const PAGE: usize = 200;

#[derive(Debug, Default)]
pub struct Sides {
    /// Each updated pod, with the time of its update.
    updated: BTreeMap<String, Timestamp>,
    old: Vec<String>,
}

/// Returns `subject` with each version's pods in its variables. It is unchanged unless the workload is updated in
/// place.
pub async fn resolve(subject: &Subject) -> Result<(Subject, Sides), String> {
    let mut resolved = subject.clone();
    let Some(kind) = subject.in_place() else { return Ok((resolved, Sides::default())) };
    let member = subject.member()?;
    let (namespace, name) = (&subject.variables.namespace, &subject.variables.name);
    let sides = list(member, kind, namespace, name).await;
    let sides = sides.map_err(|error| format!("can't tell the updated pods of {kind} {namespace}/{name}: {error}"))?;
    resolved.variables.pods = Some([pattern(name, sides.updated.keys()), pattern(name, &sides.old)]);
    Ok((resolved, sides))
}

/// Limits the query window to the current step. A pod keeps its name when it is updated, so a longer window would
/// include the old version.
pub fn window(subject: &Subject, round: &AnalysisRequest) -> AnalysisRequest {
    if subject.in_place().is_none() {
        return round.clone();
    }
    let since = round.step_since.max(round.wave_since);
    AnalysisRequest { traffic_since: since, earlier_until: Some(since), ..round.clone() }
}

/// When `object` was created, or last updated in place by Kruise.
pub fn begun_at(object: &Value) -> Timestamp {
    let metadata = &object["metadata"];
    let in_place = text(&metadata["annotations"]["apps.kruise.io/inplace-update-state"]);
    let in_place: Value = serde_json::from_str(in_place).unwrap_or_default();
    let times = [&metadata["creationTimestamp"], &in_place["updateTimestamp"]];
    times.into_iter().filter_map(|time| text(time).parse().ok()).max().unwrap_or_default()
}

async fn list(member: &Client, kind: Kind, namespace: &str, name: &str) -> Result<Sides, String> {
    let workload = member.get(kind, namespace, name).await.map_err(|error| error.to_string())?;
    let workload = workload.ok_or("it does not exist")?;
    let selector = selector(&strings(&workload["spec"]["selector"]["matchLabels"]));
    let (mut sides, mut next) = (Sides::default(), String::new());
    for _ in 0..PAGES {
        let query = encode(&[("labelSelector", &selector), ("limit", &PAGE.to_string()), ("continue", &next)]);
        let page = member.call(Method::GET, &format!("{}?{query}", Kind::Pod.path(namespace)), &Value::Null).await;
        let page = page.map_err(|error| error.to_string())?;
        items(&page["items"]).iter().for_each(|pod| sides.add(&workload, pod));
        next = text(&page["metadata"]["continue"]).into();
        if next.is_empty() {
            return Ok(sides);
        }
    }
    Err(format!("its selector matches over {} pods", PAGES * PAGE))
}

/// A regular expression for exactly these pods of `workload`.
fn pattern<'a>(workload: &str, pods: impl IntoIterator<Item = &'a String>) -> String {
    let prefix = format!("{workload}-");
    let pods: Vec<&str> = pods.into_iter().map(String::as_str).collect();
    let ends: Option<Vec<&str>> = pods.iter().map(|pod| pod.strip_prefix(&prefix)).collect();
    let pattern = match ends {
        // An empty pattern would match every series that has no such label.
        _ if pods.is_empty() => "-".into(),
        Some(ends) => format!("{prefix}({})", ends.join("|")),
        None => format!("({})", pods.join("|")),
    };
    pattern.replace('.', "[.]")
}

impl Sides {
    fn add(&mut self, workload: &Object, pod: &Value) {
        let metadata = &pod["metadata"];
        if !is_pod_of(workload, pod) {
            return;
        }
        if !is_updated(workload, pod) {
            return self.old.push(text(&metadata["name"]).into());
        }
        self.updated.insert(text(&metadata["name"]).into(), begun_at(pod));
    }

    /// Drops the samples from before each pod's update, which belong to the old version.
    pub fn trim(&self, all: &mut Vec<Series>) {
        all.retain_mut(|series| {
            let Some(since) = self.updated.get(series.label("pod")) else { return true };
            // Kubernetes rounds its times down.
            series.samples.retain(|&(time, _)| time >= since.as_second() as f64 + 1.0);
            !series.samples.is_empty()
        });
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use tidegate_api::query::Variables;

    #[test]
    fn a_pattern_takes_its_pods_and_no_others() {
        let takes = |pods: &[&str], name: &str| {
            let pods: Vec<String> = pods.iter().map(|&pod| pod.into()).collect();
            regex::Regex::new(&format!("^(?:{})$", pattern("a.b", &pods))).unwrap().is_match(name)
        };
        let own = ["a.b-1", "a.b-2"];
        assert_eq!(["a.b-2", "a.b-12", "axb-1", "2"].map(|name| takes(&own, name)), [true, false, false, false]);
        assert!(takes(&["a.b-1", "adopted"], "adopted") && !takes(&[], ""));
    }

    #[test]
    fn the_variables_name_each_sides_pods_with_clones_and_without() {
        let (query, mut variables) = ("a{pod=~'{{ pods }}|{{ primaryPods }}'}", Variables::example());
        let random = "(-[^aeiou-]{6,10})?-[^aeiou-]{5}";
        assert_eq!(variables.fill(query).unwrap(), format!("a{{pod=~'canary{random}|primary{random}'}}"));
        variables.pods = Some(["shop-(2)".into(), "shop-(0|1)".into()]);
        assert_eq!(variables.fill(query).unwrap(), "a{pod=~'shop-(2)|shop-(0|1)'}");
    }

    #[test]
    fn what_a_pod_counted_before_its_update_is_not_the_canarys() {
        let workload = Object(json!({"metadata": {"uid": "w"}, "status": {"updateRevision": "shop-new"}}));
        let pod = |name: &str, owner: &str, revision: &str| {
            let state = json!({"updateTimestamp": "1970-01-01T00:00:20Z"}).to_string();
            json!({"metadata": {
                "name": name,
                "creationTimestamp": "1970-01-01T00:00:05Z",
                "ownerReferences": [{"uid": owner}],
                "labels": {"controller-revision-hash": revision},
                "annotations": {"apps.kruise.io/inplace-update-state": state},
            }})
        };
        let mut sides = Sides::default();
        for pod in [pod("shop-a", "w", "new"), pod("shop-b", "w", "shop-old"), pod("other", "x", "shop-new")] {
            sides.add(&workload, &pod);
        }
        assert_eq!((sides.updated.len(), &sides.old[..]), (1, &["shop-b".to_owned()][..]));
        let samples = vec![(10.0, 1.0), (20.5, 2.0), (30.0, 3.0)];
        let series = |pod: &str| Series { labels: [("pod".into(), pod.into())].into(), samples: samples.clone() };
        let mut all = vec![series("shop-a"), series("shop-b")];
        sides.trim(&mut all);
        assert_eq!((&all[0].samples[..], &all[1].samples), (&samples[2..], &samples));
    }
}
