//! Tests specific to Istio: exported Services, gateway servers, and VirtualServices that share a gateway.

use serde_json::{Value, json};

use super::{cluster::Cluster, percent, proxy::Request, request_matches, setups::HOST};
use crate::traffic::{
    Want,
    istio::{ISTIO_GATEWAY, VIRTUAL_SERVICE},
};
use tidegate_api::{
    Reason,
    object::{Kind, WORKLOAD_LABEL},
};

fn generated(cluster: &mut Cluster) -> Value {
    cluster.reach(Want::Idle);
    cluster.live(VIRTUAL_SERVICE, "shop")["spec"].clone()
}

#[test]
fn the_generated_route_is_exported_no_further_than_the_service() {
    let mesh_default = "defaultServiceExportTo: ['.', istio-system]";
    for (annotation, mesh, expected) in [
        (None, "", Value::Null),
        (Some("."), "", json!(["."])),
        (Some("edge, shop, ."), "", json!([".", "edge"])),
        (None, mesh_default, json!([".", "istio-system"])),
        (Some("*"), mesh_default, Value::Null),
    ] {
        let mut cluster = Cluster::new("istio", json!({}));
        cluster.edit(Kind::Service, "shop", |service| service.annotate("networking.istio.io/exportTo", annotation));
        cluster.edit(Kind::ConfigMap, "istio", |config| config.set(&["data", "mesh"], mesh));
        assert_eq!(generated(&mut cluster)["exportTo"], expected, "{annotation:?} under {mesh:?}");
    }
}

#[test]
fn a_gateways_route_that_outlived_its_rollout_is_not_taken_for_the_users_own() {
    let mut cluster = Cluster::new("istio", json!({"trafficRouting": {"gateways": ["public"], "hosts": [HOST]}}));
    let request = Request::to(Some(HOST));
    cluster.reach(Want::Idle);
    let reach_and_serve = |cluster: &mut Cluster, wants: [Want; 2]| {
        for want in wants {
            while cluster.reconcile(want) {
                assert!(cluster.send(&request).is_served(), "on the way to {want:?}");
            }
            cluster.reach(want);
        }
    };
    reach_and_serve(&mut cluster, [Want::Leaving, Want::Removed]);
    assert_eq!(cluster.send(&request).percent(&["shop"]), 100.0);
    assert_eq!(cluster.live(VIRTUAL_SERVICE, "shop").label(WORKLOAD_LABEL), None);

    reach_and_serve(&mut cluster, [Want::Prepared, Want::Idle]);
    let warnings = cluster.inspect().observed.warnings;
    assert!(warnings.iter().all(|warning| warning.reason != Reason::RoutesNotGenerated), "{warnings:?}");
    assert_eq!(cluster.live(VIRTUAL_SERVICE, "shop").label(WORKLOAD_LABEL), Some("shop"));
}

fn behind_a_gateway(port_name: &str, servers: &[(u32, &str)]) -> Cluster {
    let mut cluster = Cluster::new("istio", json!({"trafficRouting": {"gateways": ["mesh", "public"]}}));
    cluster.apply(Kind::Service, "shop", json!({"ports": [{"name": port_name, "port": 8080}]}));
    let servers = servers.iter().map(|(number, protocol)| json!({"port": {"number": number, "protocol": protocol}}));
    cluster.apply(ISTIO_GATEWAY, "public", json!({"servers": Vec::from_iter(servers)}));
    cluster
}

#[test]
fn tcp_is_routed_on_the_port_of_the_gateways_server() {
    let entry = |port: u32, gateway: &str| json!({"port": port, "gateways": [gateway]});
    let cases = [
        ("tcp", vec![(80, "HTTP"), (31400, "TCP")], json!([entry(8080, "mesh"), entry(31400, "public")])),
        ("tcp", vec![(8080, "TCP"), (31400, "TCP")], json!([entry(8080, "mesh"), entry(8080, "public")])),
        ("search", vec![(31400, "TCP")], json!([entry(31400, "public")])),
        ("search", vec![(80, "HTTP"), (31400, "TCP")], Value::Null),
    ];
    for (port_name, servers, expected) in cases {
        let mut cluster = behind_a_gateway(port_name, &servers);
        assert_eq!(cluster.inspect().observed.problem, None);
        assert_eq!(generated(&mut cluster)["tcp"][0]["match"], expected, "{port_name} behind {servers:?}");
    }
}

#[test]
fn a_gateway_with_no_server_to_choose_is_refused_by_name() {
    let mut taken = behind_a_gateway("tcp", &[(31400, "TCP")]);
    taken.apply(VIRTUAL_SERVICE, "db", json!({"gateways": ["public"], "tcp": [{"match": [{"port": 31400}]}]}));
    let mut taken_by_a_rollout = taken.clone();
    taken_by_a_rollout.edit(VIRTUAL_SERVICE, "db", |other| other.set(&["metadata", "labels", WORKLOAD_LABEL], "db"));
    for (cluster, expected) in [
        (taken_by_a_rollout, "VirtualService shop/db"),
        (behind_a_gateway("tcp", &[(80, "HTTP")]), "Gateway shop/public has no TCP server"),
        (behind_a_gateway("tcp", &[(1, "TCP"), (2, "TCP")]), "on ports 1, 2, and none on 8080"),
        (taken, "VirtualService shop/db"),
    ] {
        let problem = cluster.inspect().observed.problem.expect(expected);
        assert!(problem.reason == Reason::PortUnsupported && problem.message.contains(expected), "{problem:?}");
    }
}

#[test]
fn a_tcp_route_goes_on_working_under_a_role_that_cannot_read_gateways() {
    let mut cluster = behind_a_gateway("tcp", &[(31400, "TCP")]);
    let before = generated(&mut cluster);
    cluster.unreadable = vec![ISTIO_GATEWAY];
    let observed = cluster.inspect().observed;
    assert_eq!(observed.problem, None);
    assert!(observed.warnings.iter().any(|warning| warning.message.contains("tidegate join")), "{observed:?}");
    cluster.step(percent(50.0));
    assert_eq!(cluster.live(VIRTUAL_SERVICE, "shop")["spec"]["tcp"][0]["match"], before["tcp"][0]["match"]);
}

#[test]
fn a_service_of_the_same_name_in_another_namespace_is_no_neighbour() {
    let mut cluster = Cluster::new("istio", request_matches());
    let routes = |host| {
        json!({
            "hosts": ["shop", host],
            "gateways": ["edge/public"],
            "http": [{"route": [{"destination": {"host": "shop"}}]}],
        })
    };
    cluster.apply(VIRTUAL_SERVICE, "site", routes(HOST));
    cluster.apply(VIRTUAL_SERVICE, "older", routes("staging.example.com"));
    cluster.edit(VIRTUAL_SERVICE, "older", |other| other.set(&["metadata", "namespace"], "staging"));
    assert_eq!(cluster.inspect().observed.problem, None);
    cluster.step(super::matched(0.0));
    assert_eq!(cluster.send(&Request::to(Some(HOST)).header("x-tester", "yes")).canary(), 100.0);
}
