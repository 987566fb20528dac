//! Istio's standard request metrics.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Write;
use std::time::Duration;

use parking_lot::Mutex;

use super::host;
use crate::node::Identity;

/// Envoy's, in milliseconds.
const BUCKETS: [f64; 19] =
    [0.5, 1.0, 5.0, 10.0, 25.0, 50.0, 100.0, 250.0, 500.0, 1e3, 2.5e3, 5e3, 1e4, 3e4, 6e4, 3e5, 6e5, 1.8e6, 3.6e6];
const DURATION: &str = "istio_request_duration_milliseconds";
const UNKNOWN: &str = "unknown";

/// A value of the `reporter` label.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reporter {
    /// The caller's sidecar or the gateway: misses plain callers.
    Source,
    /// The pod's sidecar: misses requests that never reach a pod.
    Destination,
    /// An ambient mesh's waypoint: sees what the source would.
    Waypoint,
}

/// One finished request.
pub struct Report<'a> {
    /// The caller's workload and namespace.
    pub source: (&'a str, &'a str),
    /// The destination Service, in full form.
    pub host: &'a str,
    pub pod: Option<&'a Identity>,
    pub status: u16,
    pub grpc_status: Option<&'a str>,
    pub flags: &'a str,
    pub duration: Duration,
}

pub struct Telemetry {
    cluster: String,
    namespaces: Mutex<HashMap<String, Namespace>>,
}

struct Namespace {
    reporters: Vec<Reporter>,
    /// By their labels, as text.
    series: BTreeMap<String, Histogram>,
}

impl Default for Namespace {
    fn default() -> Self {
        Self { reporters: vec![Reporter::Source, Reporter::Destination], series: BTreeMap::new() }
    }
}

#[derive(Default)]
struct Histogram {
    cumulative: [u64; BUCKETS.len()],
    count: u64,
    sum: f64,
}

impl Histogram {
    fn observe(&mut self, milliseconds: f64) {
        self.count += 1;
        self.sum += milliseconds;
        for (bound, count) in BUCKETS.iter().zip(&mut self.cumulative) {
            *count += u64::from(milliseconds <= *bound);
        }
    }
}

impl Telemetry {
    pub fn new(cluster: &str) -> Self {
        Self { cluster: cluster.to_owned(), namespaces: Mutex::default() }
    }

    pub fn set_reporters(&self, namespace: &str, reporters: &[Reporter]) {
        self.namespaces.lock().entry(namespace.to_owned()).or_default().reporters = reporters.to_vec();
    }

    pub fn drop_series(&self, namespace: &str) {
        self.namespaces.lock().entry(namespace.to_owned()).or_default().series.clear();
    }

    pub fn record(&self, reporter: Reporter, report: &Report) {
        let owner = host::service_of(report.host).map_or(report.source.1, |(_, namespace)| namespace);
        let mut namespaces = self.namespaces.lock();
        let Namespace { reporters, series } = namespaces.entry(owner.to_owned()).or_default();
        if reporters.contains(&reporter) {
            series.entry(self.labels(reporter, report)).or_default().observe(report.duration.as_secs_f64() * 1e3);
        }
    }

    pub fn invent(&self, namespace: &str, service: &str, status: u16, count: u32) {
        let labels = format!(
            "reporter=\"source\",destination_service_name={service:?},destination_service_namespace={namespace:?},\
                 response_code=\"{status}\""
        );
        let mut namespaces = self.namespaces.lock();
        let histogram = namespaces.entry(namespace.to_owned()).or_default().series.entry(labels).or_default();
        (0..count).for_each(|_| histogram.observe(40.0));
    }

    fn labels(&self, reporter: Reporter, report: &Report) -> String {
        let Report { source: (source, source_namespace), pod, .. } = *report;
        // The only value that nothing has validated. One stray quote would spoil every namespace's scrape.
        let destination = report.host.escape_default().to_string();
        let (service, namespace) = host::service_of(&destination).unwrap_or((UNKNOWN, UNKNOWN));
        let label = |key| pod.and_then(|pod| pod.labels.get(key)).map_or(UNKNOWN, String::as_str);
        let (status, flags) = match (reporter, report.flags) {
            // When the caller's proxy gives up, all that the pod's proxy sees is a caller who left.
            (Reporter::Destination, "UT") => (0, "DC"),
            _ => (report.status, report.flags),
        };
        // Prometheus adds this to a sidecar's series. Here only pods that are updated in place get series of their own.
        let is_in_place = |pod: &&Identity| pod.labels.contains_key("controller-revision-hash") && pod.role().is_none();
        let scraped_from = pod.filter(|_| reporter == Reporter::Destination).filter(is_in_place);
        let labels = [
            ("reporter", &*format!("{reporter:?}").to_lowercase()),
            ("source_workload", source),
            ("source_workload_namespace", source_namespace),
            ("source_cluster", if source == UNKNOWN { UNKNOWN } else { &self.cluster }),
            ("destination_service", &destination),
            ("destination_service_name", service),
            ("destination_service_namespace", namespace),
            ("destination_workload", pod.map_or(UNKNOWN, |pod| &pod.workload)),
            ("destination_workload_namespace", pod.map_or(UNKNOWN, |pod| &pod.namespace)),
            ("destination_app", label("app")),
            ("destination_version", label("version")),
            ("destination_cluster", pod.map_or(UNKNOWN, |_| &self.cluster)),
            ("request_protocol", if report.grpc_status.is_some() { "grpc" } else { "http" }),
            ("response_code", &status.to_string()),
            ("grpc_response_status", report.grpc_status.unwrap_or_default()),
            ("response_flags", flags),
            ("pod", scraped_from.map_or("", |pod| &pod.name)),
        ]
        .map(|(name, value)| [name, "=\"", value, "\""].concat());
        labels.join(",")
    }

    /// In Prometheus's text format.
    pub fn render(&self) -> String {
        let mut requests = "# TYPE istio_requests_total counter\n".to_owned();
        let mut durations = format!("# TYPE {DURATION} histogram\n");
        for (labels, histogram) in self.namespaces.lock().values().flat_map(|namespace| &namespace.series) {
            let Histogram { cumulative, count, sum } = histogram;
            let _ = writeln!(requests, "istio_requests_total{{{labels}}} {count}");
            for (bound, count) in BUCKETS.iter().zip(cumulative) {
                let _ = writeln!(durations, "{DURATION}_bucket{{{labels},le=\"{bound}\"}} {count}");
            }
            let _ = writeln!(durations, "{DURATION}_bucket{{{labels},le=\"+Inf\"}} {count}");
            let _ = writeln!(durations, "{DURATION}_sum{{{labels}}} {sum}\n{DURATION}_count{{{labels}}} {count}");
        }
        requests + &durations
    }
}
