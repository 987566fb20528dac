//! A Cluster with two worker pools, and a model of Cluster API's topology controller.

use super::*;
use tidegate_api::object::json::{items, text};

const OLD: &str = "v1.33.0";
const NEW: &str = "v1.34.0";
const POOLS: [&str; 2] = ["a", "b"];
const PENDING_HOOKS: [&str; 3] = ["metadata", "annotations", "runtime.cluster.x-k8s.io/pending-hooks"];

fn object(api_version: &str, kind: &str, name: &str, rest: Value) -> Value {
    let mut object = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "generation": 0}});
    json_patch::merge(&mut object, &rest);
    object
}

fn node(name: &str, ready: &str) -> Value {
    object("v1", "Node", name, json!({"status": {"conditions": [condition("Ready", ready, "Kubelet")]}}))
}

fn primary(available: u32) -> Value {
    object(
        "apps/v1",
        "Deployment",
        "shop-primary",
        json!({"spec": {"replicas": 2}, "status": {"availableReplicas": available}}),
    )
}

/// The Rollout of an application, with these clusters in its status.
fn neighbour(clusters: Value) -> Value {
    let status = json!({"format": 1, "phase": "Ready", "clusters": clusters});
    object(
        "tidegate.dev/v1alpha1",
        "Rollout",
        "shop",
        json!({"spec": tidegate_api::testing::spec(json!({})), "status": status}),
    )
}

fn cluster(name: &str) -> Value {
    let topology = json!({"version": OLD, "workers": {"machineDeployments": POOLS.map(|name| json!({"name": name}))}});
    let status =
        json!({"controlPlane": {"versions": [{"version": OLD}]}, "conditions": [condition("Available", "True", "")]});
    object("cluster.x-k8s.io/v1beta2", "Cluster", name, json!({"spec": {"topology": topology}, "status": status}))
}

impl Hub {
    fn with_cluster(gates: &str) -> Hub {
        let containers = json!([{"args": [format!("--feature-gates={gates}")]}]);
        let controller = object(
            "apps/v1",
            "Deployment",
            "capi",
            json!({"spec": {"template": {"spec": {"containers": containers}}}}),
        );
        let pools = POOLS.map(|name| {
            let rest = json!({
                "metadata": {"labels": {"topology.cluster.x-k8s.io/deployment-name": name}},
                "spec": {"clusterName": "eu", "template": {"spec": {"version": OLD}}},
                "status": {"observedGeneration": 0, "versions": [{"version": OLD}]},
            });
            object("cluster.x-k8s.io/v1beta2", "MachineDeployment", name, rest)
        });
        Hub { objects: [controller, cluster("eu")].into_iter().chain(pools).collect(), ..Hub::default() }
    }

    /// Adopted, and then asked for the new version.
    fn pending() -> Hub {
        let mut hub = Hub::with_cluster("RuntimeSDK=true");
        assert!(hub.upgrade(&idle(OLD)).adopted);
        hub.edit(Kind::CapiCluster, "eu", &["spec", "topology", "version"], NEW.into());
        hub
    }

    fn upgrade(&mut self, desired: &DesiredState) -> ObservedState {
        self.reconcile(Kind::CapiCluster, "eu", desired)
    }

    /// Lets tidegate and Cluster API both finish, and returns the parts that run the new version.
    fn run(&mut self, desired: &DesiredState) -> String {
        let mut upgraded = Vec::new();
        self.upgrade(desired);
        let cluster = self.find(Kind::CapiCluster, "eu").unwrap();
        let version = text(&cluster["spec"]["topology"]["version"]);
        let is_held = cluster.annotations().keys().any(|key| key.starts_with("before-upgrade.hook"));
        if version == OLD || (is_held && cluster.annotation(PENDING_HOOKS[2]).is_none()) {
            return String::new();
        }
        self.edit(Kind::CapiCluster, "eu", &PENDING_HOOKS, "AfterClusterUpgrade".into());
        self.edit(Kind::CapiCluster, "eu", &["status", "controlPlane", "versions"], json!([{"version": version}]));
        upgraded.push("control-plane");
        for pool in items(&cluster["spec"]["topology"]["workers"]["machineDeployments"]) {
            let live = self.objects.iter_mut().find(|one| one["metadata"]["name"] == pool["name"]).unwrap();
            if pool["metadata"].is_null() {
                live["spec"]["template"]["spec"]["version"] = version.into();
                live["status"]["versions"] = json!([{"version": version}]);
            }
            upgraded.extend((live["status"]["versions"][0]["version"] == NEW).then(|| text(&pool["name"])));
        }
        upgraded.join(" ")
    }
}

#[test]
fn each_step_lets_one_more_part_upgrade_and_passes_only_once_that_has() {
    let mut hub = Hub::pending();
    assert_eq!(hub.run(&idle(OLD)), "");
    assert!(hub.upgrade(&idle(OLD)).source.unwrap().change.unwrap().forward_only);
    for (weight, upgraded) in [(10, "control-plane"), (50, "control-plane a"), (100, "control-plane a b")] {
        let step = testing(OLD, NEW, weight);
        expect_note(hub.upgrade(&step).waiting.as_ref(), Reason::Upgrading, NEW);
        assert_eq!(hub.run(&step), upgraded);
        assert!(hub.upgrade(&step).routed);
        assert!(crate::on_hub::upgrade_warning(&hub.find(Kind::CapiCluster, "eu").unwrap()).is_some());
    }
    assert!(hub.upgrade(&idle(NEW)).rolled);
    assert_eq!(crate::on_hub::upgrade_warning(&hub.find(Kind::CapiCluster, "eu").unwrap()), None);
    hub.edit(Kind::CapiCluster, "eu", &PENDING_HOOKS, Value::Null);
    hub.edit(Kind::CapiCluster, "eu", &["spec", "topology", "version"], "v1.35.0".into());
    assert_eq!(hub.run(&idle(NEW)), "", "the next version is held too");
}

#[test]
fn a_halt_or_the_rollouts_deletion_upgrades_nothing_more() {
    for leave in [false, true] {
        let stopped = DesiredState { leave, ..idle(OLD) };
        assert_eq!(Hub::pending().run(&stopped), "");
        let mut hub = Hub::pending();
        hub.run(&testing(OLD, NEW, 50));
        assert_eq!(hub.run(&stopped), "control-plane a");
        let reason = if leave { Reason::PrimaryKept } else { Reason::UpgradeHalted };
        expect_note(hub.upgrade(&stopped).warnings.first(), reason, NEW);
    }
}

#[test]
fn a_cluster_with_nothing_pending_is_given_back_as_it_was() {
    let mut hub = Hub::with_cluster("RuntimeSDK=true");
    hub.upgrade(&idle(OLD));
    assert!(hub.upgrade(&DesiredState { leave: true, ..idle(OLD) }).left);
    let left = hub.find(Kind::CapiCluster, "eu").unwrap();
    assert_eq!((left.annotations().len(), &left["spec"]), (0, &cluster("eu")["spec"]));
}

#[test]
fn a_cluster_whose_upgrade_could_not_be_held_is_not_adopted() {
    type Edit = fn(&mut Hub);
    let cases: [(Edit, &str); 4] = [
        (|hub| *hub = Hub::with_cluster("RuntimeSDK=false"), "RuntimeSDK"),
        (|hub| hub.edit(Kind::CapiCluster, "eu", &["spec", "topology"], Value::Null), "spec.topology"),
        (|hub| hub.edit(Kind::CapiCluster, "eu", &["status", "controlPlane"], Value::Null), "1.14"),
        (|hub| hub.objects.push(object("cluster.kurator.dev/v1alpha1", "Cluster", "eu", json!({}))), "Kurator"),
    ];
    for (edit, words) in cases {
        let mut hub = Hub::with_cluster("RuntimeSDK=true");
        edit(&mut hub);
        let seen = hub.upgrade(&idle(OLD));
        expect_note(seen.problem.as_ref(), Reason::UpgradeNotHeld, words);
        assert!(!seen.adopted && seen.source.is_none_or(|source| !source.adoptable));
    }
}

#[test]
fn removed_apis_and_blocking_budgets_are_reported_before_it_begins() {
    let mut hub = Hub::pending();
    let series = |resource: &str, removed: &str| {
        format!(
            r#"x{{group="flowcontrol",removed_release="{removed}",resource="{resource}",subresource="",version="v1beta3"}} 1"#
        )
    };
    hub.metrics = vec![series("gone", "1.34"), series("later", "1.100"), series("never", "")];
    let budget = |name, allowed| {
        object(
            "policy/v1",
            "PodDisruptionBudget",
            name,
            json!({"status": {"expectedPods": 1, "disruptionsAllowed": allowed}}),
        )
    };
    hub.member = vec![budget("db", 0), budget("web", 1)];
    let seen = hub.upgrade(&DesiredState { preflight: Some(NEW.into()), ..idle(OLD) });
    let found =
        Vec::from_iter(seen.warnings.iter().map(|one| (one.reason.as_str(), one.message.rsplit(": ").next().unwrap())));
    let deprecated = "flowcontrol/v1beta3 later, flowcontrol/v1beta3 never";
    assert_eq!(
        found,
        [
            ("RemovedApiInUse", "flowcontrol/v1beta3 gone"),
            ("DrainBlocked", "shop/db"),
            ("DeprecatedApiInUse", deprecated)
        ]
    );
    assert_eq!(seen.preflight, Some(Ok(())));
}

#[test]
fn it_waits_for_a_release_that_is_running_in_the_cluster() {
    let mut hub = Hub::pending();
    hub.objects.push(neighbour(json!([{"name": "eu", "state": "Canary"}])));
    assert_eq!(hub.run(&testing(OLD, NEW, 10)), "");
    expect_note(hub.upgrade(&testing(OLD, NEW, 10)).waiting.as_ref(), Reason::Upgrading, "release of shop");
}

#[test]
fn only_what_was_ready_before_and_is_ready_without_the_upgrade_counts_against_it() {
    let down = json!([{"reason": "PrimaryUnavailable", "message": ""}]);
    let cases = [
        (vec![node("n", "True"), primary(2)], vec![node("n", "True"), primary(2)], json!([]), None),
        (vec![node("n", "True")], vec![node("n", "False")], json!([]), Some("Node n")),
        (vec![node("n", "False")], vec![node("n", "False")], json!([]), None),
        (vec![primary(2)], vec![primary(1)], json!([]), Some("Rollout shop/shop")),
        (vec![primary(1)], vec![primary(1)], json!([]), None),
        (vec![primary(2)], vec![primary(0)], down, None),
    ];
    for (before, after, warnings, expected) in cases {
        let (mut hub, step) = (Hub::pending(), testing(OLD, NEW, 10));
        let clusters = json!([{"name": "eu", "state": "Idle"}, {"name": "us", "state": "Idle", "warnings": warnings}]);
        hub.objects.extend([neighbour(clusters), cluster("us")]);
        hub.member = before;
        hub.run(&step);
        hub.member = after;
        let seen = hub.upgrade(&step);
        assert_eq!(seen.routed, expected.is_none(), "{:?}", seen.waiting);
        expected.inspect(|words| expect_note(seen.waiting.as_ref(), Reason::ClusterUnhealthy, words));
    }
}

#[test]
fn a_workload_that_is_down_elsewhere_excuses_the_upgrade_only_if_that_cluster_lacks_the_version() {
    for (version, is_excused) in [(NEW.to_owned(), false), (format!("{NEW}-eks-1"), false), (format!("{NEW}0"), true)] {
        let (mut hub, step) = (Hub::pending(), testing(OLD, NEW, 10));
        let down = json!([{"reason": "PrimaryUnavailable", "message": ""}]);
        let clusters = json!([{"name": "eu", "state": "Idle"}, {"name": "us", "state": "Idle", "warnings": down}]);
        hub.objects.extend([neighbour(clusters), cluster("us")]);
        hub.edit(Kind::CapiCluster, "us", &["status", "controlPlane", "versions"], json!([{"version": version}]));
        hub.member = vec![primary(2)];
        hub.run(&step);
        hub.member = vec![primary(0)];
        assert_eq!(hub.upgrade(&step).routed, is_excused, "{version}");
    }
}

#[test]
fn a_retry_waits_for_a_release_that_began_while_the_upgrade_was_halted() {
    let mut hub = Hub::pending();
    hub.run(&testing(OLD, NEW, 10));
    hub.run(&idle(OLD));
    hub.objects.push(neighbour(json!([{"name": "eu", "state": "Canary"}])));
    assert!(!hub.upgrade(&testing(OLD, NEW, 10)).routed);
    assert_eq!(hub.run(&testing(OLD, NEW, 50)), "control-plane");
}

#[test]
fn a_pool_has_the_new_version_only_if_its_machines_say_so_or_it_has_none() {
    let cases = [
        (1, json!([]), false),
        (0, json!([]), true),
        (1, json!([{"version": "v1.34.0-eks-1"}]), true),
        (1, json!([{"version": "v1.34.01"}]), false),
    ];
    for (replicas, versions, has_it) in cases {
        let (mut hub, step) = (Hub::pending(), testing(OLD, NEW, 50));
        hub.run(&step);
        let pool = hub.objects.iter_mut().find(|one| one["metadata"]["name"] == "a").unwrap();
        pool["spec"]["replicas"] = replicas.into();
        pool["status"]["versions"] = versions.clone();
        assert_eq!(hub.upgrade(&step).routed, has_it, "{replicas} {versions}");
    }
}
