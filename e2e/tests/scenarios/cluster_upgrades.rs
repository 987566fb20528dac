//! Kubernetes upgrades in waves. Cluster API's Cluster CRD is real where it can be had, and its controller is a stand-in.

use std::time::Duration;

use crate::{common::*, probes::*};

const OLD: &str = "v1.33.0";
const NEW: &str = "v1.34.0";
const POOLS: [&str; 2] = ["a", "b"];
const PENDING_HOOKS: &str = "runtime.cluster.x-k8s.io/pending-hooks";
const CLUSTERS: &str = "Cluster.cluster.x-k8s.io";

fn cluster(name: &str, version: &str) -> Value {
    let pools = POOLS.map(|name| json!({"name": name, "class": "worker"}));
    json!({
        "apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "Cluster", "metadata": {"name": name, "labels": {"site": name}},
        "spec": {"topology": {"classRef": {"name": "lab"}, "version": version, "workers": {"machineDeployments": pools}}},
    })
}

fn pool(cluster: &str, name: &str, version: &str) -> Value {
    json!({
        "apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "MachineDeployment",
        "metadata": {"name": format!("{cluster}-{name}"), "labels": {"topology.cluster.x-k8s.io/deployment-name": name}},
        "spec": {"clusterName": cluster, "template": {"spec": {"version": version}}},
    })
}

fn versions(status: &Value) -> Vec<&str> {
    items(&status["versions"]).iter().map(|entry| text(&entry["version"])).collect()
}

/// The next `versions` on the way to `target`. Old and new machines first run side by side.
fn next_versions(status: &Value, target: &str) -> Value {
    let next = match &*versions(status) {
        [old] if *old != target => vec![*old, target],
        _ => vec![target],
    };
    next.into_iter().map(|version| json!({"version": version, "replicas": 1})).collect()
}

/// Does as the real topology controller: the hold counts only until an upgrade has begun, workers follow the control
/// plane, and a deferred pool keeps its version.
async fn run_cluster_api(stage: &Stage) -> Result<()> {
    let (hub, namespace) = (stage.hub(), &stage.namespace);
    loop {
        for live in hub.list(CLUSTERS, namespace, "").await? {
            let (name, topology, annotations) =
                (name(&live), &live["spec"]["topology"], &live["metadata"]["annotations"]);
            let (target, control_plane) = (text(&topology["version"]), &live["status"]["controlPlane"]);
            let is_held = annotations.to_string().contains("\"before-upgrade.hook.cluster.cluster.x-k8s.io");
            if versions(control_plane) == [target] {
                for entry in items(&topology["workers"]["machineDeployments"]) {
                    let object =
                        hub.get("MachineDeployment", namespace, &format!("{name}-{}", text(&entry["name"]))).await?;
                    let is_deferred =
                        entry["metadata"]["annotations"]["topology.cluster.x-k8s.io/defer-upgrade"].is_string();
                    let has_begun = object["spec"]["template"]["spec"]["version"] == target;
                    if has_begun && versions(&object["status"]) != [target] {
                        let generation = &object["metadata"]["generation"];
                        let status = json!({"observedGeneration": generation, "versions": next_versions(&object["status"], target)});
                        let path = format!("{}/status", tidegate_e2e::name(&object));
                        hub.patch("MachineDeployment", namespace, &path, json!({"status": status})).await?;
                    } else if !has_begun && !is_deferred {
                        stage.apply(hub, &[pool(name, text(&entry["name"]), target)]).await?;
                    }
                }
            } else if annotations[PENDING_HOOKS].is_string() || versions(control_plane).is_empty() {
                let available = json!({
                    "type": "Available", "status": "True", "reason": "Available", "message": "",
                    "lastTransitionTime": "2026-01-01T00:00:00Z",
                });
                let status = json!({"controlPlane": {"versions": next_versions(control_plane, target)}, "conditions": [available]});
                hub.patch(CLUSTERS, namespace, &format!("{name}/status"), json!({"status": status})).await?;
            } else if !is_held {
                let begun = json!({"metadata": {"annotations": {PENDING_HOOKS: "AfterClusterUpgrade"}}});
                hub.patch(CLUSTERS, namespace, name, begun).await?;
            }
        }
        tokio::time::sleep(Duration::from_millis(300)).await;
    }
}

/// The versions of the control plane and of each pool.
async fn running(stage: &Stage, cluster: &str) -> Result<String> {
    let live = stage.hub().get(CLUSTERS, &stage.namespace, cluster).await?;
    let mut all = vec![versions(&live["status"]["controlPlane"]).join("+")];
    for pool in POOLS {
        let live = stage.hub().get("MachineDeployment", &stage.namespace, &format!("{cluster}-{pool}")).await?;
        all.push(text(&live["spec"]["template"]["spec"]["version"]).into());
    }
    Ok(all.join(" "))
}

async fn until_upgrade(stage: &Stage, reason: &str, wave: &str) -> Result<String> {
    let is_there = |live: &Value| {
        let status = &live["status"];
        status["phase"] == reason
            || (status["release"]["hold"]["reason"] == reason && status["release"]["wave"] == wave)
    };
    let live = stage.until(stage.hub(), "Rollout", "kubernetes", reason, is_there).await?;
    Ok(text(&live["status"]["message"]).into())
}

#[tokio::test]
async fn an_upgrade_goes_part_by_part_keeps_releases_out_and_halts_when_a_workload_suffers() -> Result<()> {
    let mut stage = Stage::with_own_hub("upgrades", &[], &[Crds::Clusters, Crds::Machines]).await?;
    stage.members = vec![stage.lab.cluster("eu-1"), stage.lab.cluster("us-1")];
    let (hub, namespace, eu) = (stage.hub(), &stage.namespace, stage.members[0]);
    stage.add_hub_role("upgrades").await?;
    for member in &stage.members {
        stage.prepare(member).await?;
        stage.store_kubeconfig(&format!("{}-kubeconfig", member.name()), &member.kubeconfig().text()).await?;
        stage.apply(hub, &[cluster(member.name(), OLD)]).await?;
        stage.apply(hub, &POOLS.map(|name| pool(member.name(), name, OLD))).await?;
    }
    let clusters =
        ["eu-1", "us-1"].map(|name| json!({"apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "Cluster", "name": name}));
    hub.patch("Fleet", namespace, "prod", json!({"spec": {"clusters": clusters}})).await?;
    // Other scenarios have such budgets in these members now and then, so this one has one in both.
    let budget = json!({
        "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "db"},
        "spec": {"maxUnavailable": 0, "selector": {"matchLabels": {"app": "db"}}},
    });
    stage.deploy(&[renamed(deployment(V1, json!({})), "db"), budget, deployment(V1, json!({})), service()]).await?;
    for member in &stage.members {
        stage
            .until(member, "PodDisruptionBudget", "db", "its pods", |live| number(&live["status"]["expectedPods"]) > 0)
            .await?;
    }
    let steps = json!([{"weight": 10}, {"weight": 50, "approval": true}, {"weight": 100}]);
    let policy = json!({
        "waves": [wave("eu-1", json!({})), {"name": "rest"}],
        "trafficRouting": {"canaryStrategy": {"steps": steps}},
        "trafficAnalysis": {"checkIntervalSeconds": 1},
    });
    let upgrade = |policy: Value| {
        let workload = json!({"apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "Cluster", "name": "kubernetes"});
        let spec = json!({"destination": {"fleet": "prod"}, "trafficRoutingProvider": "none", "workload": workload, "rolloutPolicy": policy});
        [
            json!({"apiVersion": "tidegate.dev/v1alpha1", "kind": "Rollout", "metadata": {"name": "kubernetes"}, "spec": spec}),
        ]
    };
    let _controller = stage.controller(&[]).await?;
    stage.apply(hub, &upgrade(policy.clone())).await?;
    stage.apply(hub, &[rollout(json!({"skipTrafficAnalysis": true, "trafficAnalysis": null}))]).await?;

    let scenario = async {
        until_upgrade(&stage, "Ready", "").await?;
        stage.until_phase(0, "Ready").await?;
        stage.apply(hub, &[cluster("eu-1", NEW), cluster("us-1", NEW)]).await?;
        until_upgrade(&stage, "DrainBlocked", "eu-1").await?;
        assert_eq!(running(&stage, "eu-1").await?, [OLD; 3].join(" "));
        stage.tidegate(&["promote", "kubernetes"]).await?;
        until_upgrade(&stage, "Approval", "eu-1").await?;
        assert_eq!(running(&stage, "eu-1").await?, [NEW, OLD, OLD].join(" "));

        let as_written = json!({"spec": cluster("eu-1", NEW)["spec"]});
        let refusal = hub.patch(CLUSTERS, namespace, "eu-1", as_written).await.map(drop);
        expect_words(&format!("{refusal:?}"), &["a worker pool that tidegate holds"])?;
        stage.apply(hub, &[cluster("eu-1", NEW)]).await?;

        stage.set_image(V2).await?;
        expect_words(&until_hold(&stage, 1, "ClusterUpgrading").await?, &["eu-1", NEW])?;
        stage.tidegate(&["abort", "shop"]).await?;
        stage.until_phase(1, "RolledBack").await?;

        // The first pool's new machines can't run the workload.
        misbehave(&stage, "eu-1", V1, Behaviour::default().unschedulable(true));
        eu.kubectl(&["-n", namespace, "delete", "pods", "-l", "app=shop", "--wait=false"]).await?;
        let is_noticed =
            |live: &Value| cluster_status(&live["status"], "eu-1")["waiting"]["reason"] == "ClusterUnhealthy";
        stage.until(hub, "Rollout", "kubernetes", "the workload to be missed", is_noticed).await?;
        stage.apply(hub, &upgrade(merged(policy.clone(), json!({"rolloutTimeoutSeconds": 1})))).await?;
        expect_words(&until_upgrade(&stage, "Failed", "eu-1").await?, &["Rollout upgrades/shop"])?;
        assert_eq!(running(&stage, "eu-1").await?, [NEW, OLD, OLD].join(" "));
        assert_eq!(running(&stage, "us-1").await?, [OLD; 3].join(" "));

        eu.clear_behaviour(namespace);
        stage.apply(hub, &upgrade(merged(policy.clone(), json!({"trafficRouting": null})))).await?;
        stage.tidegate(&["retry", "kubernetes"]).await?;
        for wave in ["eu-1", "rest"] {
            until_upgrade(&stage, "DrainBlocked", wave).await?;
            stage.tidegate(&["promote", "kubernetes"]).await?;
        }
        until_upgrade(&stage, "Succeeded", "").await?;
        assert_eq!(
            [running(&stage, "eu-1").await?, running(&stage, "us-1").await?],
            [[NEW; 3].join(" "), [NEW; 3].join(" ")]
        );
        anyhow::Ok(())
    };
    tokio::select! {
        failed = run_cluster_api(&stage) => failed,
        done = scenario => done,
    }
}
