//! Clusters that are known by their UID, and members that are restored.

use crate::{common::*, drill::*, member::*};

/// Copies the workload's objects to `to`, as a backup of them would bring them there.
async fn back_up(stage: &Stage, from: &Cluster, to: &Cluster) -> Result<()> {
    for kind in ["ControllerRevision", "Deployment", "Service", "DestinationRule", "VirtualService"] {
        for mut object in from.list(kind, &stage.namespace, "").await? {
            let Value::Object(metadata) = &mut object["metadata"] else { continue };
            metadata.retain(|key, _| ["name", "namespace", "labels", "annotations"].contains(&key.as_str()));
            if let Some(spec) = object.get_mut("spec").and_then(Value::as_object_mut) {
                spec.retain(|key, _| !key.starts_with("clusterIP"));
            }
            to.create(&object).await?;
        }
    }
    Ok(())
}

/// The lab's clusters share one etcd, so the backup's versions are older than the rollback's, while its cluster has
/// long passed them. A watch that is resumed there works, and never tells of what was lost.
#[tokio::test]
async fn a_member_restored_to_the_middle_of_a_release_is_rolled_back_again() -> Result<()> {
    let stage = stage("member-restore", &["eu-1"]).await?;
    let (member, backup) = (stage.members[0], stage.lab.cluster("ap-1"));
    let (link, restored) = (stage.link(member).await?, stage.prepare(backup).await?);
    // A restored cluster has the same UID, which these two don't.
    link.fail("GET", "/namespaces/kube-system", 403, None);
    stage.deploy(&workload(V1)).await?;
    let _controller = adopt(&stage, endless_bake()).await?;
    stage.set_image(V2).await?;
    until_step(&stage, 1, 50).await?;
    back_up(&stage, member, backup).await?;
    stage
        .until(backup, "Deployment", "shop-primary", "pods", |live| {
            live["status"]["availableReplicas"] == live["spec"]["replicas"]
        })
        .await?;
    let status = abort(&stage, 1).await?;
    assert!(condition(&status, "Contested").is_null(), "{status:#}");
    stage.until_gone(member, "Deployment", "shop-canary").await?;
    assert_eq!(weight(&stage, "ap-1").await?, 50);

    link.fail_over(&restored);
    until_weight(&stage, "ap-1", 0).await?;
    stage.until_gone(backup, "Deployment", "shop-canary").await?;
    backup.delete("Namespace", "", &stage.namespace).await
}

#[tokio::test]
async fn a_cluster_is_followed_through_a_second_name_and_never_taken_for_another() -> Result<()> {
    let (stage, _controller, traffic) = adopted("two-names", &["eu-1"], endless_bake()).await?;
    let (member, other) = (stage.members[0], stage.lab.cluster("us-1"));
    let weights = Weights::watch(&stage, "eu-1").await?;
    let primary = live(&stage, "Deployment", "shop-primary").await?;
    let kubeconfig = stage.prepare(member).await?.text();
    let spec = json!({"kubeconfig": {"name": "alias"}, "prometheus": {"address": member.prometheus().url()}});
    let alias = object("cluster.kurator.dev/v1alpha1", "AttachedCluster", "alias", json!({"spec": spec}));
    stage.store_kubeconfig("alias", &kubeconfig).await?;
    stage.apply(stage.hub(), &[alias]).await?;
    stage.set_fleet(&["alias", "eu-1"]).await?;
    until_condition(&stage, "DuplicateCluster", &["eu-1", "alias"]).await?;
    stage.set_image(V2).await?;
    assert_eq!(items(&until_baking(&stage, 1).await?["clusters"]).len(), 1);

    stage.set_fleet(&["alias"]).await?;
    let has_moved = |status: &Value| {
        cluster_status(status, "alias")["state"] == "Canary" && condition(status, "DuplicateCluster").is_null()
    };
    assert_eq!(items(&stage.until_status("the other name to take over", has_moved).await?["clusters"]).len(), 1);

    // The canary still has traffic in the first cluster, so that must not be forgotten.
    stage.store_kubeconfig("alias", &stage.prepare(other).await?.text()).await?;
    until_condition(&stage, "Unreachable", &["alias", "different cluster", "tidegate abandon"]).await?;
    give(&stage, "abort", &[]).await?;
    stage.until_phase(1, "RollingBack").await?;
    stage.store_kubeconfig("alias", &kubeconfig).await?;
    stage.until_phase(1, "RolledBack").await?;

    assert!(writes(&stage, other).await?.is_empty());
    assert_eq!(live(&stage, "Deployment", "shop-primary").await?["metadata"]["uid"], primary["metadata"]["uid"]);
    weights.expect(&[0, 50, 0]).await?;
    traffic.expect_no_loss(None)
}
