//! The descriptor of the ingress-nginx router.

use serde_json::Value;

use super::{Nginx, backends, metrics, selection::NginxSelection};
use crate::{
    context::Permission,
    traffic::{
        Descriptor, Installation, InstalledIf, RouteVariable,
        detection::{self, Detector, Evidence},
        dialect::traefik,
    },
};
use tidegate_api::{
    Message, ProviderKind, RequestMatch, TrafficRouting,
    object::{Kind, KindInfo},
    validate::{Findings, RouterAbilities, Severity, is_host},
};

pub const INGRESS: Kind = Kind::Extension(&KindInfo::built_in(VERSION, "Ingress", "ingresses").created());
/// Read to learn which Ingresses are served by NGINX.
pub const INGRESS_CLASS: Kind =
    Kind::Extension(&KindInfo::built_in(VERSION, "IngressClass", "ingressclasses").cluster_scoped());

const VERSION: &str = "networking.k8s.io/v1";

pub static DESCRIPTOR: Descriptor = Descriptor {
    router: &Nginx,
    abilities: RouterAbilities {
        name: "nginx",
        conditions: &["headers"],
        mirrors: false,
        session_affinity: true,
        settings: &["host", "ingressClassName", "timeoutSeconds"],
        counts_at_gateway: true,
        request_metrics: ProviderKind::Prometheus,
        drain_seconds: None,
        allows_in_place: false,
        shared_loader_namespace: Some("ingress-nginx"),
        check_matches,
        check_settings,
    },
    routes: &[INGRESS],
    permissions: &[Permission::manage(INGRESS), Permission::watch(INGRESS_CLASS)],
    edited_fields: &[],
    edits_annotations: false,
    route_variable: Some(RouteVariable { name: "ingress", backends: backend_names }),
    subsets: None,
    rule_format: None,
    dialects: &[
        &metrics::NGINX,
        &metrics::RENAMED,
        &metrics::NAMESPACE_RENAMED,
        &traefik::INGRESS,
        &traefik::INGRESS_RENAMED,
    ],
    installation: Some(Installation { product: "NGINX", sign: InstalledIf::Mentions(INGRESS_CLASS, "nginx") }),
    detectors: &[Detector {
        evidence: Evidence::Ingress,
        find: |ctx, workload| detection::by_inspection(ctx, workload, "an Ingress of NGINX leads to the Service"),
    }],
    sidecars: None,
    service_metadata: &[],
    uses_node_ports: false,
    default_app_protocol: None,
};

fn backend_names(ingress: &Value) -> Vec<&str> {
    backends(ingress).filter_map(|(.., backend)| backend["service"]["name"].as_str()).collect()
}

fn check_matches(found: &mut Findings, at: &str, all: &[RequestMatch]) {
    if let Err((index, message)) = NginxSelection::of(all) {
        found.add(Severity::Unsupported, format!("{at}.match[{index}].headers"), message);
    }
}

fn check_settings(found: &mut Findings, at: &str, routing: &TrafficRouting) {
    if routing.host.as_deref().is_some_and(|host| !host.is_empty() && !is_host(host)) {
        found.add(
            Severity::Invalid,
            format!("{at}.host"),
            Message::new("is not a host", "write it as in shop.example.com"),
        );
    }
}
