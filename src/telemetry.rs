//! The controller's own metrics. An object's series are removed when the object is deleted.

use std::{collections::BTreeSet, sync::atomic::AtomicU64};

use jiff::Timestamp;
use parking_lot::Mutex;
use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram},
    registry::Registry,
};

use tidegate_api::{Phase, ReceiverType, RolloutStatus, State};
use tidegate_release::performance;

type Labels = Vec<(&'static str, String)>;

const PHASES: [Phase; 7] = {
    use Phase::*;
    [Initializing, Ready, Progressing, Paused, RollingBack, RolledBack, Succeeded]
};

#[derive(Default)]
pub struct Telemetry {
    registry: Registry,
    pub leader: Gauge,
    pub unchecked_pairs: Gauge,
    phase: Family<Labels, Gauge>,
    weight: Family<Labels, Gauge<f64, AtomicU64>>,
    stalled: Family<Labels, Gauge>,
    cluster_ready: Family<Labels, Gauge>,
    agent_stopped: Family<Labels, Gauge>,
    token_expiring: Family<Labels, Gauge>,
    /// These four are by namespace, as a histogram for each of a thousand rollouts would be too much to scrape.
    changes: Family<Labels, Counter>,
    change_failures: Family<Labels, Counter>,
    lead_time: Durations,
    restore_time: Durations,
    /// The namespace and name of each Rollout that has series.
    rollouts: Mutex<BTreeSet<(String, String)>>,
    notifications: Family<Labels, Counter>,
    releases: ResultCounter,
    pub checks: ResultCounter,
    pub member_writes: ResultCounter,
    pub alert_requests: ResultCounter,
}

#[derive(Clone, Copy)]
pub struct ClusterHealth {
    pub ready: bool,
    pub agent_stopped: bool,
    pub token_expiring: bool,
}

/// A counter by `result`.
#[derive(Default)]
pub struct ResultCounter(Family<Labels, Counter>);

impl ResultCounter {
    pub fn count(&self, result: impl Into<String>) {
        self.0.get_or_create(&vec![("result", result.into())]).inc();
    }
}

/// Histograms from 10 seconds to a week.
struct Durations(Family<Labels, Histogram>);

impl Default for Durations {
    fn default() -> Durations {
        const SECONDS: [u32; 14] = [10, 30, 60, 120, 300, 600, 1200, 1800, 3600, 7200, 14_400, 28_800, 86_400, 604_800];
        Durations(Family::new_with_constructor(|| Histogram::new(SECONDS.map(f64::from))))
    }
}

fn notification(kind: ReceiverType, result: &str) -> Labels {
    vec![("type", kind.name().into()), ("result", result.into())]
}

fn object(namespace: &str, name: &str) -> Labels {
    vec![("namespace", namespace.into()), ("name", name.into())]
}

fn set(family: &Family<Labels, Gauge>, labels: &Labels, value: Option<i64>) {
    match value {
        Some(value) => drop(family.get_or_create(labels).set(value)),
        None => drop(family.remove(labels)),
    }
}

impl Telemetry {
    pub fn new() -> Telemetry {
        let mut all = Telemetry { registry: Registry::with_prefix("tidegate"), ..Telemetry::default() };
        let registry = &mut all.registry;
        registry.register("leader", "1 if this replica is the one that acts", all.leader.clone());
        let unchecked = "Pairs of a Rollout and a cluster that have not been looked at yet";
        registry.register("unchecked_pairs", unchecked, all.unchecked_pairs.clone());
        registry.register("rollout_phase", "1 for the phase that a Rollout is in", all.phase.clone());
        registry.register("rollout_weight", "A Rollout's highest canary weight, in percent", all.weight.clone());
        registry.register("rollout_stalled", "1 if a Rollout needs someone to act", all.stalled.clone());
        registry.register("cluster_ready", "1 if an AttachedCluster answers", all.cluster_ready.clone());
        registry.register("cluster_agent_stopped", "1 if a member's agent has stopped", all.agent_stopped.clone());
        registry.register(
            "cluster_token_expiring",
            "1 if a member's token can't be renewed",
            all.token_expiring.clone(),
        );
        registry.register("releases", "Releases that have ended", all.releases.0.clone());
        registry.register("checks", "Measurements of one metric in one cluster", all.checks.0.clone());
        registry.register("member_writes", "Writes to member clusters", all.member_writes.0.clone());
        registry.register("alert_requests", "Requests to /alerts, by HTTP status", all.alert_requests.0.clone());
        registry.register("notifications", "Messages to receivers, however many tries", all.notifications.clone());
        registry.register("changes", "Releases that had traffic, and have ended", all.changes.clone());
        registry.register("change_failures", "Releases that had traffic, and failed", all.change_failures.clone());
        registry.register("lead_time_seconds", "From a change's arrival to its promotion", all.lead_time.0.clone());
        let restore = "From a failed release's first traffic to the end of its rollback";
        registry.register("time_to_restore_seconds", restore, all.restore_time.0.clone());
        // Start the counters at 0, because Prometheus misses the first increase of a series that it has not seen
        // before.
        for state in [State::Succeeded, State::RolledBack, State::Superseded] {
            drop(all.releases.0.get_or_create(&vec![("result", format!("{state:?}"))]));
        }
        for kind in ReceiverType::ALL {
            for result in ["delivered", "failed", "dropped"] {
                drop(all.notifications.get_or_create(&notification(kind, result)));
            }
        }
        all
    }

    pub fn notified(&self, kind: ReceiverType, result: &str) {
        self.notifications.get_or_create(&notification(kind, result)).inc();
    }

    /// Counts the releases that a saved decision has ended.
    pub fn decided(&self, namespace: &str, before: &RolloutStatus, after: &RolloutStatus) {
        for record in after.history.iter().filter(|record| !before.history.contains(record)) {
            self.releases.count(format!("{:?}", record.state));
        }
        self.add(namespace, performance::between(before, after, Timestamp::now()));
    }

    /// Adds `figures`. This creates all of the namespace's series, even if the figures are zero.
    fn add(&self, namespace: &str, figures: performance::Figures) {
        let labels = vec![("namespace", namespace.to_owned())];
        self.changes.get_or_create(&labels).inc_by(figures.changes);
        self.change_failures.get_or_create(&labels).inc_by(figures.failures);
        for (family, time) in [(&self.lead_time, figures.lead_time), (&self.restore_time, figures.restore_time)] {
            let histogram = family.0.get_or_create(&labels);
            if let Some(time) = time {
                histogram.observe(time.as_secs_f64().max(0.0));
            }
        }
    }

    /// Creates a namespace's series with its first Rollout, and removes them with its last.
    fn track_rollout(&self, namespace: &str, name: &str, exists: bool) {
        let (mut rollouts, key) = (self.rollouts.lock(), (namespace.to_owned(), name.to_owned()));
        if exists {
            if rollouts.insert(key) {
                self.add(namespace, performance::Figures::default());
            }
            return;
        }
        rollouts.remove(&key);
        if rollouts.iter().all(|(own, _)| own != namespace) {
            let labels = vec![("namespace", key.0)];
            self.changes.remove(&labels);
            self.change_failures.remove(&labels);
            self.lead_time.0.remove(&labels);
            self.restore_time.0.remove(&labels);
        }
    }

    pub fn rollout(&self, namespace: &str, name: &str, status: Option<&RolloutStatus>) {
        self.track_rollout(namespace, name, status.is_some());
        let labels = object(namespace, name);
        match status {
            Some(status) => drop(self.weight.get_or_create(&labels).set(status.weight.as_percent())),
            None => drop(self.weight.remove(&labels)),
        }
        let stalled = |status: &RolloutStatus| status.condition("Stalled").is_some_and(|stalled| stalled.holds());
        set(&self.stalled, &labels, status.map(|status| stalled(status).into()));
        for phase in PHASES {
            let labels = [labels.clone(), vec![("phase", format!("{phase:?}"))]].concat();
            set(&self.phase, &labels, status.filter(|status| status.phase == phase).map(|_| 1));
        }
    }

    pub fn cluster(&self, namespace: &str, name: &str, health: Option<ClusterHealth>) {
        let labels = object(namespace, name);
        set(&self.cluster_ready, &labels, health.map(|health| health.ready.into()));
        set(&self.agent_stopped, &labels, health.map(|health| health.agent_stopped.into()));
        set(&self.token_expiring, &labels, health.map(|health| health.token_expiring.into()));
    }

    pub fn encode(&self) -> String {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry).ok();
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_namespaces_series_start_at_zero_and_go_with_its_last_rollout() {
        let (telemetry, status) = (Telemetry::new(), RolloutStatus::default());
        ["cart", "shop"].iter().for_each(|name| telemetry.rollout("team", name, Some(&status)));
        telemetry.rollout("team", "cart", None);
        for series in
            ["changes_total", "change_failures_total", "lead_time_seconds_count", "time_to_restore_seconds_count"]
        {
            assert!(telemetry.encode().contains(&format!("tidegate_{series}{{namespace=\"team\"}} 0")), "{series}");
        }
        telemetry.rollout("team", "shop", None);
        assert!(!telemetry.encode().contains("namespace="));
    }
}
