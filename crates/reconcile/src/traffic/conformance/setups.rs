//! The ways in which each router can be used. In the users' own routes, `/cart` leads to another Service.

use serde_json::{Value, json};

use super::{cluster::Cluster, proxy::Request};
use crate::traffic::{
    Want, descriptor,
    gateway::{GRPC_ROUTE, HTTP_ROUTE},
    istio::VIRTUAL_SERVICE,
    kuma::{MESH_HTTP_ROUTE, MESH_SERVICE},
    nginx::INGRESS,
};
use tidegate_api::{
    Labels, RoutingProvider, Share,
    object::Kind,
    validate::{self, RouterAbilities},
};

pub const HOST: &str = "shop.example.com";

pub struct Setup {
    pub name: &'static str,
    pub provider: &'static str,
    routing: Value,
    /// The user's objects, each as its kind, name and spec.
    pub objects: Vec<(Kind, &'static str, Value)>,
    /// The annotations of the first of those.
    pub annotations: Labels,
    /// A request that leads to the Service.
    pub request: Request,
}

impl Setup {
    /// A cluster with only the user's objects. `policy` is added to the `rolloutPolicy`.
    pub fn installed(&self, mut policy: Value) -> Cluster {
        println!("{}", self.name);
        for (field, value) in self.routing.as_object().unwrap() {
            policy["trafficRouting"][field] = value.clone();
        }
        let mut cluster = Cluster::new(self.provider, policy);
        self.apply(&mut cluster);
        cluster
    }

    /// Like `installed`, but after adoption, so that the primary serves.
    pub fn adopted(&self, policy: Value) -> Cluster {
        let mut cluster = self.installed(policy);
        cluster.reach(Want::Prepared);
        cluster.reach(Want::Idle);
        cluster
    }

    pub fn apply(&self, cluster: &mut Cluster) {
        self.objects.iter().for_each(|(kind, name, spec)| cluster.apply(*kind, name, spec.clone()));
        for (key, value) in &self.annotations {
            cluster.edit(self.objects[0].0, self.objects[0].1, |object| object.annotate(key, Some(value)));
        }
    }

    /// This weight, and the requests that `match` selects if the router supports that.
    pub fn matched(&self, weight: f64) -> Share {
        if self.abilities().conditions.is_empty() { super::percent(weight) } else { super::matched(weight) }
    }

    /// Whether validation accepts a step with this weight.
    pub fn has_weight(&self, weight: f64) -> bool {
        let policy = json!({"trafficRouting": {"canaryStrategy": {"steps": [{"weight": weight}]}}});
        let block = Cluster::new(self.provider, policy).spec.block;
        validate::blocker(&validate::rollout("spec", &block, &crate::EXTENSIONS)).is_none()
    }

    pub fn abilities(&self) -> &'static RouterAbilities {
        &descriptor(serde_json::from_value(self.provider.into()).unwrap()).abilities
    }

    pub fn has_cart(&self) -> bool {
        self.objects.iter().any(|(.., spec)| spec.to_string().contains("/cart"))
    }

    /// Whether the setup uses gRPC, whose requests can't be matched by path, query or method.
    pub fn is_grpc(&self) -> bool {
        self.name.contains("GRPCRoute")
    }
}

pub fn backend(name: &str, weight: u64) -> Value {
    json!({"group": "", "kind": "Service", "name": name, "port": 8080, "weight": weight})
}

pub fn rule(prefix: &str, backends: Value) -> Value {
    json!({"matches": [{"path": {"type": "PathPrefix", "value": prefix}}], "backendRefs": backends})
}

pub fn at_gateway(rules: Value) -> Value {
    json!({"parentRefs": [{"kind": "Gateway", "name": "public"}], "hostnames": [HOST], "rules": rules})
}

pub fn ingress(hosts: &[(&str, &[(&str, &str)])]) -> Value {
    let path = |(path, service): &(&str, &str)| {
        json!({
            "path": path,
            "pathType": "Prefix",
            "backend": {"service": {"name": service, "port": {"number": 8080}}},
        })
    };
    let rule =
        |(host, paths): &(&str, &[_])| json!({"host": host, "http": {"paths": Vec::from_iter(paths.iter().map(path))}});
    json!({"ingressClassName": "nginx", "rules": Vec::from_iter(hosts.iter().map(rule))})
}

pub fn all() -> Vec<Setup> {
    let setup = |name, provider, routing, objects, host| Setup {
        name,
        provider,
        routing,
        objects,
        annotations: Labels::new(),
        request: Request::to(host),
    };
    let (none, outside) = (|| json!({}), Some(HOST));

    let to = |host| json!([{"destination": {"host": host, "port": {"number": 8080}}}]);
    let http = json!([{"match": [{"uri": {"prefix": "/cart"}}], "route": to("cart")}, {"route": to("shop")}]);
    let virtual_service = (VIRTUAL_SERVICE, "site", json!({"hosts": [HOST], "gateways": ["public"], "http": http}));

    let gateways = || json!({"gatewayRefs": [{"name": "public"}], "hosts": [HOST]});
    let rules = json!([rule("/", json!([backend("shop", 1)])), rule("/cart", json!([backend("cart", 1)]))]);
    let http_route = (HTTP_ROUTE, "site", at_gateway(rules.clone()));
    let grpc_route = (GRPC_ROUTE, "calls", at_gateway(json!([{"backendRefs": [backend("shop", 1)]}])));
    let in_mesh =
        json!({"parentRefs": [{"group": "", "kind": "Service", "name": "shop", "port": 8080}], "rules": rules});
    let grpc = json!({"gatewayRefs": [{"name": "public"}], "hosts": [HOST], "protocol": "grpc"});

    let site_ingress = ingress(&[("www.example.com", &[("/", "shop")]), (HOST, &[("/", "shop"), ("/cart", "cart")])]);
    let ingresses =
        vec![(INGRESS, "site", site_ingress), (INGRESS, "admin", ingress(&[(HOST, &[("/admin", "shop")])]))];

    let mesh_services = ["shop", "shop-primary", "shop-canary"].map(|name| (MESH_SERVICE, name, none())).into();
    let mesh_rule = |prefix, name: &str| {
        let backend = json!({"kind": "MeshService", "name": format!("{name}_shop_svc_8080"), "weight": 1});
        json!({"matches": rule(prefix, none())["matches"], "default": {"backendRefs": [backend]}})
    };
    let target = json!({"kind": "MeshService", "name": "shop_shop_svc_8080"});
    let mesh_route =
        json!({"to": [{"targetRef": target, "rules": [mesh_rule("/", "shop"), mesh_rule("/cart", "cart")]}]});

    let of_alb = |hosts: &[(&str, &[(&str, &str)])]| {
        let mut spec = ingress(hosts);
        spec["ingressClassName"] = "alb".into();
        spec
    };
    let plain = vec![
        (INGRESS, "site", of_alb(&[(HOST, &[("/", "shop"), ("/cart", "cart")])])),
        (INGRESS, "admin", of_alb(&[(HOST, &[("/admin", "shop")])])),
    ];
    let mut by_action = of_alb(&[(HOST, &[("/", "root"), ("/cart", "cart")])]);
    by_action["rules"][0]["http"]["paths"][0]["backend"]["service"]["port"] = json!({"name": "use-annotation"});
    let group = |name, weight| json!({"ServiceName": name, "ServicePort": "8080", "Weight": weight});
    let action =
        json!({"Type": "forward", "ForwardConfig": {"TargetGroups": [group("preview", 0), group("shop", 100)]}});
    let actions = [("alb.ingress.kubernetes.io/actions.root".into(), format!("{action:#}\n"))].into();

    vec![
        setup("HTTPRoute, generated for a gateway", "gatewayapi", gateways(), vec![], outside),
        setup("HTTPRoute, generated for the mesh", "gatewayapi", none(), vec![], None),
        setup("HTTPRoute, the user's own", "gatewayapi", gateways(), vec![http_route], outside),
        setup("HTTPRoute, the user's own in the mesh", "gatewayapi", none(), vec![(HTTP_ROUTE, "shop", in_mesh)], None),
        setup("GRPCRoute, generated", "gatewayapi", grpc, vec![], outside),
        setup("GRPCRoute, the user's own", "gatewayapi", none(), vec![grpc_route], outside),
        setup("NGINX, generated", "nginx", json!({"host": HOST}), vec![], outside),
        setup("NGINX, the user's own", "nginx", none(), ingresses, outside),
        setup("Kuma, generated", "kuma", none(), vec![], None),
        setup("Kuma, generated with MeshServices", "kuma", none(), mesh_services, None),
        setup("Kuma, the user's own", "kuma", none(), vec![(MESH_HTTP_ROUTE, "site", mesh_route)], None),
        setup("Istio, generated for the mesh", "istio", none(), vec![], None),
        setup(
            "Istio, generated for a gateway",
            "istio",
            json!({"gateways": ["public"], "hosts": [HOST]}),
            vec![],
            outside,
        ),
        setup("Istio, the user's own", "istio", none(), vec![virtual_service], outside),
        setup("ALB, plain backends", "alb", none(), plain, outside),
        Setup {
            annotations: actions,
            ..setup("ALB, an action", "alb", none(), vec![(INGRESS, "site", by_action)], outside)
        },
    ]
}

#[test]
fn every_router_has_a_setup() {
    for router in RoutingProvider::ALL.iter().filter(|&&router| router != RoutingProvider::None) {
        assert!(all().iter().any(|setup| json!(router) == setup.provider), "{router:?} has no setup");
    }
}
