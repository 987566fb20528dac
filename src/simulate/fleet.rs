//! A simulated fleet whose clusters reach their desired state at once.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use super::SCRAPE;
use tidegate_api::{
    Change, ClusterSelector, ClusterState, ClusterStatus, Labels, RolloutPolicy, RolloutStatus,
    state::{ClusterReport, DesiredState, SourceWorkload},
};
use tidegate_release::{Observation, decide};

/// Reduces `policy` to what the simulation can model, and lists what was left out.
pub fn adapt(policy: &RolloutPolicy) -> (RolloutPolicy, Vec<String>) {
    let mut left_out = Vec::new();
    let mut analysis = policy.traffic_analysis.clone().unwrap_or_default();
    let custom = analysis.metrics.extract_if(.., |metric| metric.custom_metric.is_some());
    left_out.extend(custom.map(|metric| format!("the metric {}", metric.name)));
    let counters = analysis.compare.iter_mut().flat_map(|compare| compare.counters.drain(..));
    left_out.extend(counters.map(|counter| format!("the counter {}", counter.name)));
    analysis.compare.take_if(|compare| !compare.judges_requests());
    left_out.extend(policy.hooks().iter().map(|hook| format!("the hook {}", hook.name)));
    analysis.hooks = Vec::new();
    analysis.webhooks = None;
    // Between two scrapes there is nothing new to check.
    let scrapes = (policy.check_interval().as_secs_f64() / SCRAPE).ceil().max(1.0);
    analysis.check_interval_seconds = Some((scrapes * SCRAPE) as u32);
    let mut adapted = RolloutPolicy {
        traffic_analysis: Some(analysis),
        windows: Vec::new(),
        on_failure: None,
        suspend: None,
        ..policy.clone()
    };
    for (at, wave) in adapted.waves.iter_mut().enumerate() {
        wave.windows.clear();
        if let Some(selector) = &mut wave.cluster_selector {
            *selector = ClusterSelector::default();
            selector.match_labels = label(at);
        }
    }
    (adapted, left_out)
}

fn label(wave: usize) -> Labels {
    Labels::from([("wave".into(), wave.to_string())])
}

/// Clusters are named by their position, so that the order of names is that of the scenario.
pub fn position(cluster: &str) -> usize {
    cluster.parse().unwrap_or(0)
}

/// Labels the clusters so that each wave with a selector gets the next cluster.
fn selection(policy: &RolloutPolicy, size: usize) -> BTreeMap<String, Option<Labels>> {
    let mut labels = vec![Labels::new(); size];
    let mut next = 0;
    for (at, wave) in policy.waves.iter().enumerate() {
        if let Some(own) = labels.get_mut(next)
            && wave.cluster_selector.is_some()
        {
            *own = label(at);
            next += 1;
        } else {
            next += (size * wave.percent.unwrap_or(100) as usize).div_ceil(100);
        }
    }
    labels.into_iter().enumerate().map(|(at, labels)| (format!("{at:03}"), Some(labels))).collect()
}

/// What a cluster reports once it has reached its desired state. `changed` says that its workload has the new revision.
pub fn answer(cluster: &ClusterStatus, changed: bool) -> ClusterReport {
    let desired = DesiredState::of(cluster);
    let revision = if changed { "new" } else { "old" };
    let change = changed.then(|| Change { revision: revision.into(), identity: revision.into(), ..Change::default() });
    let source = SourceWorkload {
        revision: revision.into(),
        images: Vec::new(),
        adoptable: true,
        change,
        ..SourceWorkload::default()
    };
    ClusterReport::converged(desired, source)
}

/// Adopts a fleet and opens a release shortly before `start`. The first wave begins with the next decision.
pub fn open(policy: &RolloutPolicy, size: usize, start: Timestamp) -> (RolloutStatus, Observation) {
    let mut status = RolloutStatus::default();
    let mut seen =
        Observation { selection: Some(selection(policy, size)), queries_untried: true, ..Default::default() };
    for before in (1..=10).rev() {
        let changed = status.clusters.iter().all(|cluster| cluster.state != ClusterState::Adopting);
        seen.reports = status.clusters.iter().map(|one| (one.name.clone(), answer(one, changed))).collect();
        status = decide(policy, &status, &seen, start - SignedDuration::from_secs(before * 3)).status;
    }
    // The fleet never changes from here on.
    seen.selection = None;
    seen.queries_untried = false;
    (status, seen)
}
