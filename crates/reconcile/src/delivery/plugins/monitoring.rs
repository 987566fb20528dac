//! The plugins `metric` and `grafana`: a Prometheus in each member, and on the hub Thanos Query, Grafana, and a
//! Prometheus for tidegate's own metrics.
//!
//! Nothing has the name that Kurator gives it, because Kurator installs other charts.

use serde_json::{Value, json};

use super::{Component, Inputs, chart};
use tidegate_api::{
    ChartSettings, Plugins,
    object::{
        Object,
        json::{at, fields, items, set, text},
        name,
    },
};

pub const METRIC: &str = "metric";
pub const GRAFANA: &str = "grafana";
pub const PROMETHEUS: &str = "prometheus";
const HUB_PROMETHEUS: &str = "hub-prometheus";
const THANOS: &str = "thanos";

pub const NAMESPACE: &str = "monitoring";

/// The name of the Helm release and of the Service in each member.
const RELEASE: &str = "tidegate-prometheus";

/// The load balancer through which the hub reaches a member's Thanos sidecar.
pub const SIDECAR_SERVICE: &str = "tidegate-prometheus-thanos";
const SIDECAR_PORT: u16 = 10901;

pub(super) const CLUSTER_LABEL: &[&str] = &["values", "server", "global", "external_labels", "cluster"];
pub(super) const ENDPOINTS: &[&str] = &["values", "query", "endpoints", "static"];

const PROMETHEUS_CHART: [&str; 3] = ["https://prometheus-community.github.io/helm-charts", "prometheus", "29.27.0"];
const THANOS_CHART: [&str; 3] = ["https://thanos-community.github.io/helm-charts", "thanos", "0.38.0"];
const GRAFANA_CHART: [&str; 3] = ["https://grafana-community.github.io/helm-charts", "grafana", "12.11.1"];
const THANOS_IMAGE: &str = "thanosio/thanos:v0.42.4";

/// The jobs that the Prometheus chart has by default. They need rights that the one on the hub doesn't get.
const DEFAULT_JOBS: [&str; 10] = [
    "prometheus",
    "kubernetes-api-servers",
    "kubernetes-nodes",
    "kubernetes-nodes-cadvisor",
    "kubernetes-service-endpoints",
    "kubernetes-service-endpoints-slow",
    "prometheus-pushgateway",
    "kubernetes-services",
    "kubernetes-pods",
    "kubernetes-pods-slow",
];

/// The address of each member's Prometheus, within that member.
pub fn member_address() -> String {
    format!("http://{RELEASE}.{NAMESPACE}.svc:80")
}

/// The address on the hub of a component that serves HTTP there.
pub fn hub_address(fleet: &Object, component: &Component) -> Option<String> {
    let host =
        |suffix: &str| format!("{}{suffix}.{}.svc", release_name(fleet.name(), component.name), fleet.namespace());
    match component.name {
        THANOS => Some(format!("http://{}:9090", host("-query"))),
        GRAFANA => Some(format!("http://{}:80", host(""))),
        _ => None,
    }
}

/// The `host:port` that a member's [`SIDECAR_SERVICE`] has been given, if it has one.
pub fn sidecar_address(service: &Object) -> Option<String> {
    let ingress = items(&service["status"]["loadBalancer"]["ingress"]).first()?;
    match text(&ingress["ip"]).parse() {
        Ok(ip) => Some(std::net::SocketAddr::new(ip, SIDECAR_PORT).to_string()),
        Err(_) => Some(text(&ingress["hostname"]))
            .filter(|host| tidegate_api::validate::is_object_name(host))
            .map(|host| format!("{host}:{SIDECAR_PORT}")),
    }
}

/// The name of a Helm release on the hub, which is also the start of its objects' names. Helm allows 53 characters, and
/// a Service's name may have no dot and no leading digit.
fn release_name(fleet: &str, component: &str) -> String {
    name::bounded(&format!("fleet-{}", fleet.replace('.', "-")), &format!("-{component}"), 48)
}

pub fn components(fleet: &str, plugins: &Plugins, inputs: &Inputs) -> Vec<Component> {
    let mut all = Vec::new();
    let has_query = plugins.grafana.is_some() || plugins.metric.as_ref().is_some_and(|metric| metric.thanos.is_some());
    let component = |plugin, name, settings: Option<&ChartSettings>, default_chart, values| {
        let settings = settings.filter(|settings| !settings.is_for_bitnami());
        let mut values = values;
        if let Some(extra) = settings.and_then(|settings| settings.extra_args.as_ref()) {
            overlay(&mut values, &json!(extra));
        }
        let takes_over = if plugin == GRAFANA { plugins.grafana_takes_over() } else { plugins.metric_takes_over() };
        let mut spec = json!({
            "releaseName": release_name(fleet, name),
            "values": values,
            "install": {"disableTakeOwnership": !takes_over},
            "upgrade": {"disableTakeOwnership": !takes_over},
        });
        if name == PROMETHEUS {
            set(&mut spec, &["releaseName"], RELEASE.into());
            set(&mut spec, &["install", "createNamespace"], true.into());
        } else {
            set(&mut spec, &["serviceAccountName"], plugins.service_account_name.clone().into());
        }
        let chart = chart(settings.and_then(|settings| settings.chart.as_ref()), default_chart);
        Component { plugin, name, namespace: (name == PROMETHEUS).then_some(NAMESPACE), after: None, chart, spec }
    };
    let metric = plugins.metric.clone().unwrap_or_default();
    let prometheus = metric.prometheus.unwrap_or_default();
    if plugins.metric.is_some() {
        let mut values = prometheus_values("1d", has_query);
        set(&mut values, &["server", "fullnameOverride"], RELEASE.into());
        let exporters = [
            ("kube-state-metrics", &prometheus.kube_state_metrics),
            ("prometheus-node-exporter", &prometheus.node_exporter),
        ];
        for (key, switch) in exporters {
            set(&mut values, &[key, "enabled"], switch.as_ref().is_some_and(|one| one.enabled == Some(true)).into());
        }
        if has_query {
            overlay(&mut values, &sidecar_service());
        }
        all.push(component(METRIC, PROMETHEUS, Some(&prometheus.settings), PROMETHEUS_CHART, values));
    }
    let mut endpoints = Vec::from_iter(inputs.sidecars.iter().map(|address| json!(address)));
    if plugins.grafana.is_some() {
        // It comes from the same repository as the members' Prometheus, and has values of its own.
        let settings = ChartSettings { extra_args: None, ..prometheus.settings };
        let values = hub_prometheus_values(&inputs.controller);
        all.push(component(GRAFANA, HUB_PROMETHEUS, Some(&settings), PROMETHEUS_CHART, values));
        endpoints.push(format!("{}-server:{SIDECAR_PORT}", release_name(fleet, HUB_PROMETHEUS)).into());
    }
    if has_query {
        let (settings, off) = (metric.thanos.map(|thanos| thanos.settings), json!({"enabled": false}));
        let values = json!({
            "global": {"thanosRules": off}, "compactor": off, "storegateway": off, "receive": off,
            "query": {"replicaCount": 1},
        });
        let plugin = if plugins.metric.is_some() { METRIC } else { GRAFANA };
        let mut query = component(plugin, THANOS, settings.as_ref(), THANOS_CHART, values);
        endpoints.extend_from_slice(items(at(&query.spec, ENDPOINTS)));
        set(&mut query.spec, ENDPOINTS, endpoints.into());
        all.push(query);
    }
    if let Some(grafana) = &plugins.grafana {
        let values = grafana_values(&format!("http://{}-query:9090", release_name(fleet, THANOS)), inputs.dashboard);
        all.push(component(GRAFANA, GRAFANA, Some(&grafana.settings), GRAFANA_CHART, values));
    }
    all
}

/// Merges `extra` into `values` as Helm does, except that a null is kept, so that Helm removes the chart's default too.
fn overlay(values: &mut Value, extra: &Value) {
    if !values.is_object() || !extra.is_object() {
        return values.clone_from(extra);
    }
    fields(extra).for_each(|(key, value)| overlay(&mut values[key], value));
}

/// A Prometheus with nothing beside it. It has no volume, so that it starts in a cluster with no StorageClass.
fn prometheus_values(retention: &str, has_sidecar: bool) -> Value {
    let off = json!({"enabled": false});
    let mut values = json!({
        "alertmanager": off, "prometheus-pushgateway": off, "kube-state-metrics": off, "prometheus-node-exporter": off,
        "server": {
            "global": {"scrape_interval": "15s"},
            "persistentVolume": off,
            "emptyDir": {"sizeLimit": "4Gi"},
            "retention": retention,
            "retentionSize": "2GB",
        },
    });
    let sidecar =
        json!({"image": THANOS_IMAGE, "args": ["sidecar"], "ports": [{"name": "grpc", "containerPort": SIDECAR_PORT}]});
    set(&mut values, &["server", "sidecarContainers", "thanos"], has_sidecar.then_some(sidecar).into());
    values
}

/// The chart has no second Service of its own, and its first would expose Prometheus's whole API.
fn sidecar_service() -> Value {
    let manifest = format!(
        "apiVersion: v1\n\
         kind: Service\n\
         metadata:\n  \
           name: {SIDECAR_SERVICE}\n  \
           namespace: {NAMESPACE}\n  \
           annotations: {{{{ toJson .Values.thanosService.annotations }}}}\n\
         spec:\n  \
           type: LoadBalancer\n  \
           selector: {{{{ include \"prometheus.server.matchLabels\" . | fromYaml | toJson }}}}\n  \
           ports: [{{name: grpc, port: {SIDECAR_PORT}}}]\n  \
           loadBalancerSourceRanges: {{{{ toJson .Values.thanosService.sourceRanges }}}}\n"
    );
    let internal = json!({
        "service.beta.kubernetes.io/aws-load-balancer-internal": "true",
        "service.beta.kubernetes.io/aws-load-balancer-scheme": "internal",
        "networking.gke.io/load-balancer-type": "Internal",
        "service.beta.kubernetes.io/azure-load-balancer-internal": "true",
    });
    // The sidecar has no authentication, and other clouds ignore those annotations.
    let private = ["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16"];
    json!({"thanosService": {"annotations": internal, "sourceRanges": private}, "extraManifests": [manifest]})
}

fn hub_prometheus_values(controller: &str) -> Value {
    let mut values = prometheus_values("15d", true);
    let job = json!({"honor_labels": true, "dns_sd_configs": [{"names": [controller], "type": "A", "port": 8080}]});
    let server = json!({"global": {"external_labels": {"cluster": "hub"}}, "service": {"gRPC": {"enabled": true}}});
    overlay(&mut values, &json!({"rbac": {"create": false}, "server": server, "scrapeConfigs": {"tidegate": job}}));
    DEFAULT_JOBS.iter().for_each(|job| set(&mut values, &["scrapeConfigs", job, "enabled"], false.into()));
    values
}

/// With no `adminPassword`, the chart generates one and keeps it in a Secret.
fn grafana_values(query: &str, dashboard: &str) -> Value {
    let source =
        json!({"name": "Prometheus", "type": "prometheus", "access": "proxy", "url": query, "isDefault": true});
    let provider = json!({"name": "tidegate", "options": {"path": "/var/lib/grafana/dashboards/tidegate"}});
    json!({
        "rbac": {"create": false},
        "testFramework": {"enabled": false},
        "datasources": {"datasources.yaml": {"apiVersion": 1, "datasources": [source]}},
        "dashboardProviders": {"dashboardproviders.yaml": {"apiVersion": 1, "providers": [provider]}},
        "dashboards": {"tidegate": {"tidegate": {"json": dashboard}}},
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rendered(plugins: Value) -> Vec<Component> {
        let inputs = Inputs { sidecars: vec!["10.0.0.1:10901"], ..Inputs::default() };
        components("prod", &serde_json::from_value(plugins).unwrap(), &inputs)
    }

    #[test]
    fn a_member_is_exposed_only_if_the_hub_is_to_query_it() {
        let cases = [
            (json!({"metric": {}}), "prometheus", false),
            (json!({"metric": {"thanos": {}}}), "prometheus thanos", true),
            (json!({"metric": {}, "grafana": {}}), "prometheus hub-prometheus thanos grafana", true),
            (json!({"grafana": {}}), "hub-prometheus thanos grafana", false),
        ];
        for (plugins, names, is_exposed) in cases {
            let all = rendered(plugins);
            assert_eq!(Vec::from_iter(all.iter().map(|one| one.name)).join(" "), names);
            assert_eq!(all[0].spec.to_string().contains("LoadBalancer"), is_exposed, "{names}");
            assert!(all.iter().all(|one| one.spec["install"]["disableTakeOwnership"] == true));
        }
    }

    #[test]
    fn extra_values_are_merged_unless_they_are_for_bitnamis_chart() {
        let extra = json!({"query": {"replicaCount": null, "endpoints": {"static": ["other:1"]}}});
        let own = &rendered(json!({"metric": {"thanos": {"extraArgs": extra}}}))[1].spec["values"]["query"];
        assert_eq!(*own, json!({"replicaCount": null, "endpoints": {"static": ["10.0.0.1:10901", "other:1"]}}));
        let chart = json!({"repository": "oci://charts.example/bitnamicharts", "version": "12.5.1"});
        let replaced = &rendered(json!({"metric": {"thanos": {"chart": chart, "extraArgs": extra}}}))[1];
        assert_eq!((&replaced.spec["values"]["query"]["replicaCount"], &*replaced.chart[2]), (&json!(1), "0.38.0"));
    }

    #[test]
    fn a_load_balancers_address_is_an_ip_or_a_host_name_and_nothing_else() {
        let address = |ingress| sidecar_address(&Object(json!({"status": {"loadBalancer": {"ingress": [ingress]}}})));
        assert_eq!(address(json!({"ip": "fd00::1"})).unwrap(), "[fd00::1]:10901");
        assert_eq!(address(json!({"hostname": "lb.example"})).unwrap(), "lb.example:10901");
        assert_eq!(address(json!({"hostname": "a\n- --flag"})), None);
    }
}
