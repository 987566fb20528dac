//! A stand-in for the exporters that `analysis-templates/` reads, with their names and labels, and a real Prometheus
//! that scrapes it.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;

use crate::common::*;

/// What the canary of `shop` does. All the other workloads do badly, unless the canary does.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Canary {
    #[default]
    Absent,
    /// It has never failed, so there is no series of errors.
    Healthy,
    /// Its series of errors is born with a high count, and then stays level.
    Burst,
    /// Where an exporter has several ways to name it, it fails 10% of requests under the first, 20% under the second
    /// and 60% under the third, so that the total shows which were counted.
    Bad,
    Idle,
}

/// A counter of requests and its histogram. In labels, `$` is a Service and `%` its namespace.
struct Family {
    counter: &'static str,
    histogram: &'static str,
    /// The edges of the buckets for fast and for slow answers.
    edges: [&'static str; 2],
    /// The labels of a success and of a failure.
    outcomes: [&'static str; 2],
    /// Each way to name a Service.
    names: &'static [&'static str],
}

const ISTIO: Family = Family {
    counter: "istio_requests_total",
    histogram: "istio_request_duration_milliseconds",
    edges: ["100", "2500"],
    outcomes: [r#"response_code="200",grpc_response_status="0""#, r#"response_code="503",grpc_response_status="14""#],
    names: &[
        r#"reporter="source",request_protocol="http",destination_service_namespace="%",destination_service_name="$""#,
    ],
};

const ENVOY: Family = Family {
    counter: "envoy_cluster_upstream_rq_xx",
    histogram: "envoy_cluster_upstream_rq_time",
    edges: ["100", "2500"],
    outcomes: [r#"envoy_response_code_class="2""#, r#"envoy_response_code_class="5""#],
    names: &[r#"envoy_cluster_name="service/%/$/8080/http""#, r#"envoy_cluster_name="httproute/%/$BACKEND""#],
};

const FAMILIES: [Family; 7] = [
    ISTIO,
    Family {
        outcomes: [r#"response_code="200""#, r#"response_code="0""#],
        names: &[r#"reporter="waypoint",destination_service_namespace="%",destination_service_name="$""#],
        ..ISTIO
    },
    Family {
        outcomes: [
            r#"response_code="200",grpc_response_status="5""#,
            r#"response_code="200",grpc_response_status="14""#,
        ],
        names: &[
            r#"reporter="source",request_protocol="grpc",destination_service_namespace="%",destination_service_name="$""#,
            r#"reporter="destination",request_protocol="grpc",destination_service_namespace="%",destination_service_name="older",destination_workload="$""#,
        ],
        ..ISTIO
    },
    Family {
        counter: "traefik_service_requests_total",
        histogram: "traefik_service_request_duration_seconds",
        edges: ["0.1", "5"],
        // Traefik gives gRPC's code 2 to most calls that succeed.
        outcomes: [r#"protocol="grpc",code="2""#, r#"protocol="http",code="502""#],
        names: &[
            r#"service="%-$-8080@kubernetesgateway""#,
            r#"service="%-$-http-8080@kubernetesgateway""#,
            r#"service="httproute-%-shop-gw-%-public-ep-web-0-0123456789abcdef0123-svc-%-$-1@kubernetesgateway""#,
        ],
    },
    Family {
        counter: "nginx_ingress_controller_requests",
        histogram: "nginx_ingress_controller_request_duration_seconds",
        edges: ["0.1", "2.5"],
        outcomes: [r#"status="404""#, r#"status="499""#],
        names: &[r#"namespace="%",ingress="shop",service="shop",canary="%-$-8080""#],
    },
    ENVOY,
    Family {
        names: &[
            r#"envoy_cluster_name="$_%_svc_8080""#,
            r#"envoy_cluster_name="default_$_%_zone-1_msvc_8080""#,
            r#"envoy_cluster_name="kri_msvc_default_zone-1_%_$_8080""#,
        ],
        ..ENVOY
    },
];

#[derive(Default)]
struct Exporter {
    namespace: String,
    canary: Canary,
    series: BTreeMap<String, f64>,
}

impl Exporter {
    /// Time moves by one step at each scrape, so that every ratio is exact.
    fn scrape(&mut self) -> String {
        let (own, elsewhere) = (self.namespace.clone(), format!("{}-2", self.namespace));
        let others = if self.canary == Canary::Bad { Canary::Healthy } else { Canary::Bad };
        for name in ["shop", "shop-primary", "my-shop-canary", "shop-canary-api", "shop-canary-api-canary"] {
            self.workload(&own, name, "", others);
        }
        self.workload(&elsewhere, "shop-canary", "", others);
        self.workload(&own, "shop-canary", r#",cluster="us-1""#, others);
        self.workload(&own, "shop-canary", "", self.canary);
        self.series.iter().map(|(series, value)| format!("{series} {value}\n")).collect()
    }

    fn workload(&mut self, namespace: &str, name: &str, more: &str, state: Canary) {
        if matches!(state, Canary::Absent | Canary::Idle) {
            return;
        }
        let backend = match name.strip_suffix("-canary") {
            Some(route) => format!("{route}/rule/0/backend/1"),
            None => format!("shop/rule/{}/backend/0", name.len()),
        };
        for family in &FAMILIES {
            for (labels, failures) in family.names.iter().zip([10.0, 20.0, 60.0]) {
                let labels = labels.replace("$BACKEND", &backend).replace('$', name).replace('%', namespace);
                self.requests(family, &(labels + more), state, failures);
            }
        }
        let pod = format!(r#"namespace="{namespace}",pod="{name}-5d4f8b7c9-x2k7p",container="app"{more}"#);
        let bad = f64::from(state == Canary::Bad);
        *self.at("kube_pod_container_status_restarts_total", &pod) = 2.0 * bad;
        *self.at("kube_pod_container_resource_limits", &format!(r#"{pod},resource="cpu",unit="core""#)) = 1.0;
        *self.at("kube_pod_container_resource_limits", &format!(r#"{pod},resource="memory",unit="byte""#)) = 1e9;
        *self.at("container_memory_working_set_bytes", &pod) = 2e8 + 7.5e8 * bad;
        *self.at("container_cpu_usage_seconds_total", &pod) += 0.01 + 100.0 * bad;
    }

    fn requests(&mut self, family: &Family, labels: &str, state: Canary, failures: f64) {
        let failures = if state == Canary::Bad { failures } else { 0.0 };
        let [good, failed] = family.outcomes.map(|outcome| format!("{labels},{outcome}"));
        *self.at(family.counter, &good) += 100.0 - failures;
        match state {
            Canary::Bad => *self.at(family.counter, &failed) += failures,
            Canary::Burst => *self.at(family.counter, &failed) = 1e6,
            _ => {}
        }
        let [fast, slow] = family.edges;
        // The edge 500 is spelt as Prometheus 3 stores it.
        let objective = (fast == "100").then_some(("500.0", 100.0 - 2.0 * failures.min(50.0)));
        let buckets = [(fast, 100.0 - 2.0 * failures.min(50.0)), (slow, 100.0), ("+Inf", 100.0)];
        for (edge, count) in buckets.into_iter().chain(objective) {
            *self.at(&format!("{}_bucket", family.histogram), &format!(r#"{labels},le="{edge}""#)) += count;
        }
    }

    fn at(&mut self, name: &str, labels: &str) -> &mut f64 {
        self.series.entry(format!("{name}{{{labels}}}")).or_default()
    }
}

/// Stops with the test.
pub struct StandIn {
    exporter: Arc<Mutex<Exporter>>,
    pub prometheus_url: String,
    _prometheus: Process,
}

impl StandIn {
    pub async fn start(stage: &Stage) -> Result<StandIn> {
        let exporter = Arc::new(Mutex::new(Exporter { namespace: stage.namespace.clone(), ..Exporter::default() }));
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        let job = json!({"job_name": "stand-in", "static_configs": [{"targets": [listener.local_addr()?]}]});
        let served = exporter.clone();
        let app = axum::Router::new().fallback(move || std::future::ready(served.lock().scrape()));
        tokio::spawn(axum::serve(listener, app).into_future());

        let config = json!({"global": {"scrape_interval": "500ms"}, "scrape_configs": [job]});
        std::fs::write(stage.dir.join("prometheus.yml"), config.to_string())?;
        let address = format!("127.0.0.1:{}", free_port()?);
        let mut command = server_command(&stage.lab.programs().path("prometheus"), &stage.dir);
        command.arg(format!("--web.listen-address={address}"));
        let process = stage.lab.spawn(&format!("{}-prometheus", stage.namespace), command)?;
        Ok(StandIn { exporter, prometheus_url: format!("http://{address}"), _prometheus: process })
    }

    pub fn set(&self, canary: Canary) {
        self.exporter.lock().canary = canary;
    }
}
