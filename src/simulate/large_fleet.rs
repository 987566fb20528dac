//! Tests of the status size and write rate with the largest supported fleet, over enough releases to fill the history.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::fleet;
use tidegate_api::{
    Change, Check, ClusterState, Edge, Evidence, Labels, MAX_CLUSTERS, Note, Reason, RolloutPolicy, RolloutStatus,
    Spells, State, Track, Usual, Verdict, state::ClusterReport,
};
use tidegate_release::{AnalysisRun, Observation, decide};

struct Fleet {
    policy: RolloutPolicy,
    status: RolloutStatus,
    now: Timestamp,
    /// The largest size of the status so far, in bytes.
    largest: usize,
    /// The workload's image, without its tag.
    image: String,
}

fn hash(version: u32) -> String {
    format!("h1-{version:012x}")
}

/// The comparison's state for one cluster, with every number at its longest.
fn evidence() -> Evidence {
    let long = -1.0 / 3.0;
    let usual = Usual {
        errors: long,
        calm_errors: 0.333333,
        dispersion: 3.333333,
        cancelled: 0.333333,
        millis: long,
        spread: long,
        edges: [Edge { millis: 250.0, above: long, allowed: long }; 2],
    };
    let track = Track { worse: [long; 3], fine: [long; 3], counts: [123_456.0; 4], ..Track::default() };
    let counted = Track { spells: Spells { count: 1, calm: [1_234_567.0; 4], ..Spells::default() }, ..track.clone() };
    Evidence { usual: Some(usual), tracks: vec![track.clone(), counted, track.clone(), track], ..Evidence::default() }
}

impl Fleet {
    fn new(policy: Value) -> Fleet {
        let policy = serde_json::from_value(policy).unwrap();
        Fleet {
            policy,
            status: RolloutStatus::default(),
            now: Timestamp::constant(1_800_000_000, 123_456_789),
            largest: 0,
            image: "payments/checkout-service".into(),
        }
    }

    /// Makes one decision, a check interval later, with every workload at `version` and every check giving `result`.
    fn step(&mut self, version: u32, result: Verdict) {
        self.now += SignedDuration::from_secs(20);
        let images = vec![format!("{}:2026.12.{version}", self.image)];
        let reports = self.status.clusters.iter().map(|cluster| {
            let ClusterReport::Reconciled(mut seen) = fleet::answer(cluster, false) else { unreachable!() };
            let source = seen.observed.source.as_mut().unwrap();
            let change = Change {
                revision: hash(version),
                identity: hash(version),
                images: images.clone(),
                forward_only: false,
            };
            source.change = cluster.baseline.as_ref().filter(|own| **own != hash(version)).map(|_| change);
            source.revision = hash(version);
            seen.observed.images = Some(images.clone());
            seen.observed.warnings = vec![Note::new(Reason::NoWaypoint, "a message of an ordinary length ".repeat(6))];
            (cluster.name.clone(), ClusterReport::Reconciled(seen))
        });
        let round = tidegate_release::due_analysis(&self.policy, &self.status, self.now).map(|request| {
            let check = |name: &str| {
                let message = "97.53 is below the minimum of 99, over 4,112 requests".into();
                Check {
                    name: name.into(),
                    result,
                    value: Some(1.0 / 3.0),
                    message,
                    dry_run: false,
                    requests_so_far: 0,
                    rate_limited: false,
                }
            };
            let checks = Vec::from_iter(self.policy.metrics().iter().map(|metric| check(&metric.name)));
            let results = request.clusters.iter().map(|name| (name.clone(), checks.clone())).collect();
            AnalysisRun { request, started_at: self.now, results }
        });
        let names = (0..MAX_CLUSTERS).map(|number| (format!("prod-eu-west-1-{number:03}"), Some(Labels::new())));
        let seen =
            Observation { selection: Some(names.collect()), reports: reports.collect(), round, ..Default::default() };
        self.status = decide(&self.policy, &self.status, &seen, self.now).status;
        self.largest = self.largest.max(serde_json::to_vec(&self.status).unwrap().len());
    }

    fn release(&mut self, version: u32, result: Verdict) -> State {
        for _ in 0..100 {
            self.step(version, result);
            match self.status.release.as_ref().filter(|release| release.number == version) {
                Some(release) if matches!(release.state, State::Succeeded | State::RolledBack) => return release.state,
                _ => {}
            }
        }
        State::Open
    }

    fn adopted(mut self) -> Fleet {
        (0..4).for_each(|_| self.step(0, Verdict::Pass));
        assert!(self.status.clusters.iter().all(|cluster| cluster.state == ClusterState::Idle));
        self
    }
}

fn policy(waves: Value) -> Value {
    let metrics = ["request-success-rate", "request-duration"].map(|name| json!({"name": name}));
    json!({
        "trafficRouting": {"canaryStrategy": {"stepWeights": [25]}},
        "trafficAnalysis": {"metrics": metrics, "checkFailedTimes": 2, "checkIntervalSeconds": 20},
        "waves": waves,
    })
}

#[test]
fn the_status_of_500_clusters_stays_under_512_kib() {
    let fifths = Value::from(vec![json!({"percent": 20}); 4]);
    for (waves, compared) in [(json!([]), 0), (fifths, 100)] {
        let mut fleet = Fleet::new(policy(waves)).adopted();
        (1..=6).for_each(|version| assert_eq!(fleet.release(version, Verdict::Pass), State::Succeeded));
        assert_eq!(fleet.release(7, Verdict::Fail), State::RolledBack);
        let kib = (fleet.largest + compared * json!(evidence()).to_string().len()) / 1024;
        println!("with the evidence of {compared} clusters: {kib} KiB");
        assert!(kib < 512, "{kib} KiB");
        assert!(fleet.status.message.contains("97.53 is below"), "{}", fleet.status.message);
    }
}

#[test]
fn a_wave_that_is_too_large_to_compare_does_not_start_and_says_so() {
    let mut policy = policy(json!([]));
    policy["trafficAnalysis"]["compare"] = json!({});
    let mut fleet = Fleet::new(policy).adopted();
    (0..5).for_each(|_| fleet.step(1, Verdict::Pass));
    assert!(
        fleet.status.message.contains("has 500 clusters, and compare supports at most 100"),
        "{}",
        fleet.status.message
    );
    assert!(fleet.status.clusters.iter().all(|cluster| cluster.canary.is_none()));
}

#[test]
fn images_that_could_fill_the_status_get_no_traffic_and_the_longest_allowed_fit() {
    let fleet = |length| Fleet { image: "x".repeat(length), ..Fleet::new(policy(json!([]))) }.adopted();
    let mut allowed = fleet(510);
    assert_eq!(allowed.release(1, Verdict::Fail), State::RolledBack);
    assert!(allowed.largest < 1024 * 1024, "{} bytes", allowed.largest);

    let mut refused = fleet(520);
    (0..5).for_each(|_| refused.step(1, Verdict::Pass));
    assert!(refused.status.message.contains("images come to over 512 KiB"), "{}", refused.status.message);
    assert!(refused.status.clusters.iter().all(|cluster| cluster.canary.is_none()));
}

/// Lets clusters reach the first step one by one, evenly over `millis`. Returns how many had reached it at each save.
fn saves_while_arriving(size: usize, millis: i64) -> Vec<usize> {
    let policy = Fleet::new(policy(json!([]))).policy;
    let start = Timestamp::constant(1_800_000_000, 0);
    let (mut status, mut seen) = fleet::open(&policy, size, start);
    status = decide(&policy, &status, &seen, start).status;
    let mut saves = Vec::new();
    for at in 0..size {
        let now = start + SignedDuration::from_millis(millis * (at as i64 + 1) / size as i64);
        seen.reports.insert(status.clusters[at].name.clone(), fleet::answer(&status.clusters[at], true));
        let plan = decide(&policy, &status, &seen, now);
        if plan.status == status {
            assert!(plan.wake.unwrap() <= now + SignedDuration::from_secs(1));
        } else {
            status = plan.status;
            saves.push(status.clusters.iter().filter(|cluster| cluster.weight == cluster.target_weight).count());
        }
    }
    assert!(status.release.unwrap().progress.reached_at.is_some());
    saves
}

#[test]
fn the_saves_of_a_step_grow_with_its_time_and_not_with_its_clusters() {
    // The first traffic of a release is saved at once.
    assert_eq!(saves_while_arriving(4, 800), [1, 4]);
    assert_eq!(saves_while_arriving(100, 800), [1, 100]);
    assert_eq!(saves_while_arriving(100, 2500), [1, 41, 81, 100]);
}
