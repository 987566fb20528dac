//! Applications with a `source`. Flux's CRDs are real where they can be had, and its controllers are a stand-in.

use std::path::{Path, PathBuf};

use crate::{common::*, flux::*, probes::*};

const SHOP: (&str, &str) = ("Application", "shop");

#[tokio::test]
async fn a_commit_skips_a_cluster_that_it_leaves_unchanged_and_removal_follows_the_hand_back() -> Result<()> {
    let stage = stage("delivery", &["eu-1", "us-1"]).await?;
    let (hub, namespace, [eu, us]) = (stage.hub(), &stage.namespace, [stage.members[0], stage.members[1]]);
    eu.patch("Namespace", "", namespace, json!({"metadata": {"labels": {"istio-injection": null}}})).await?;
    let traffic = serving(&stage, &workload(V1)).await?;
    let _controller = stage.controller(&[]).await?;
    let waves = json!([wave("eu-1", json!({})), {"name": "rest"}]);
    stage.apply(hub, &[delivered(json!({"waves": waves, "arrivalSeconds": FOREVER}))]).await?;
    stage
        .until(eu, "Namespace", namespace, "injection", |live| {
            live["metadata"]["labels"]["istio-injection"] == "enabled"
        })
        .await?;

    report(&stage, "GitRepository", "shop", "False", "no such branch", json!({})).await?;
    expect_words(
        &until_reason(&stage, SHOP, "Ready", "DeliveryFailed").await?,
        &["GitRepository shop", "no such branch"],
    )?;
    report(&stage, "GitRepository", "shop", "True", "fetched", json!({})).await?;
    for member in [eu, us] {
        sync(&stage, member, "r1", &workload(V1)).await?;
    }
    let application = stage
        .until(hub, "Application", "shop", "Ready", |live| condition(&live["status"], "Ready").is_object())
        .await?;
    let (status, entry) = (&application["status"], &application["status"]["syncStatus"][1]);
    assert_eq!(status["sourceStatus"]["gitRepoStatus"]["conditions"][0]["message"], "fetched");
    assert_eq!(
        (text(&entry["name"]), text(&entry["kustomizationStatus"]["lastAppliedRevision"])),
        (&*sync_name("us-1"), "r1")
    );
    assert_eq!(entry["rolloutStatus"]["rolloutStatusInCluster"]["phase"], "Initialized");

    // The first wave's cluster is waited for until it has had the commit, and not for an hour.
    let overlay = [deployment(V1, json!({"env": [{"name": "LAB_VALUE", "value": "us"}]})), service()];
    sync(&stage, us, "r2", &overlay).await?;
    expect_words(&until_hold(&stage, 1, "WaitingForChange").await?, &["eu-1"])?;
    sync(&stage, eu, "r2", &workload(V1)).await?;
    expect_words(text(&stage.until_phase(1, "Succeeded").await?["message"]), &["skipped eu-1"])?;

    // A cluster's object outlasts its Kustomization, which outlasts the hand-back.
    hub.delete("AttachedCluster", namespace, "eu-1").await?;
    until_pruning(&stage, eu).await?;
    let waits =
        |live: &Value| text(&condition(&live["status"], "HandingBack")["message"]).ends_with(&sync_name("eu-1"));
    stage.until(hub, "AttachedCluster", "eu-1", "it to wait for Flux", waits).await?;
    finish_pruning(&stage, eu).await?;
    stage.until_gone(hub, "AttachedCluster", "eu-1").await?;

    // In the foreground, the garbage collector would delete everything at once.
    hub.kubectl(&["-n", namespace, "delete", "application", "shop", "--cascade=foreground", "--wait=false"]).await?;
    until_pruning(&stage, us).await?;
    finish_pruning(&stage, us).await?;
    stage.until_gone(hub, "Application", "shop").await?;
    stage.until_gone(hub, "GitRepository", "shop").await?;
    traffic.expect_no_loss(None)
}

#[tokio::test]
async fn only_a_deliberate_deselection_removes_a_kustomization() -> Result<()> {
    let stage = Stage::new("deselection", &["eu-1", "us-1"]).await?;
    let (hub, namespace) = (stage.hub(), &stage.namespace);
    let link = hub.link()?;
    let controller = stage.controller_with(&link.kubeconfig(&stage.hub_kubeconfig), &[]).await?;
    let with = |patch: Value| {
        let mut application = delivered(json!({}));
        let policy = &mut application["spec"]["syncPolicies"][0];
        *policy = merged(merged(policy.take(), json!({"rollout": null})), patch);
        [application]
    };
    stage.apply(hub, &with(json!({}))).await?;
    let made = until_made(&stage, "Kustomization", &sync_name("eu-1")).await?;
    assert_eq!(made["spec"]["kubeConfig"], json!({"secretRef": {"name": "eu-1", "key": "value"}}));

    hub.delete("Fleet", namespace, "prod").await?;
    until_reason(&stage, SHOP, "Stalled", "FleetMissing").await?;
    stage.set_fleet(&["eu-1", "us-1"]).await?;
    let misspelt = json!([{"name": "eu-1", "kind": "AttachedCluter"}, {"name": "us-1"}]);
    hub.patch("Fleet", namespace, "prod", json!({"spec": {"clusters": misspelt}})).await?;
    stage
        .until(hub, "Application", "shop", "the Fleet", |live| condition(&live["status"], "Stalled").is_null())
        .await?;
    stage.set_fleet(&["eu-1", "us-1"]).await?;
    stage.apply(hub, &with(json!({"name": "not a name"}))).await?;
    until_reason(&stage, SHOP, "Stalled", "InvalidSpec").await?;
    stage.apply(hub, &with(json!({}))).await?;
    link.fail("GET", "/attachedclusters", 500, None);
    link.drop_connections();
    until_reason(&stage, SHOP, "Delivered", "ReadFailed").await?;
    link.clear_faults();

    // A wrong label reaches one cluster after the other, and the controller restarts in between.
    let by_label = json!({"matchExpressions": [{"key": "retired", "operator": "DoesNotExist"}]});
    stage.apply(hub, &with(json!({"destination": {"clusterSelector": by_label}}))).await?;
    hub.kubectl(&["-n", namespace, "label", "attachedcluster", "us-1", "retired=yes"]).await?;
    let is_marked = |live: &Value| live["metadata"]["annotations"]["tidegate.dev/removal"].is_string();
    stage.until(hub, "Kustomization", &sync_name("us-1"), "its removal to be delayed", is_marked).await?;
    drop(controller);
    hub.kubectl(&["-n", namespace, "label", "attachedcluster", "eu-1", "retired=yes"]).await?;
    let _controller = stage.controller(&[]).await?;
    expect_words(&until_reason(&stage, SHOP, "Stalled", "RemovalNotConfirmed").await?, &["shop from eu-1, us-1"])?;

    let not_us = json!({"matchExpressions": [{"key": "site", "operator": "NotIn", "values": ["us-1"]}]});
    stage.apply(hub, &with(json!({"destination": {"clusterSelector": not_us}}))).await?;
    let question = until_reason(&stage, SHOP, "Stalled", "RemovalNotConfirmed").await?;
    expect_words(&question, &["shop from us-1,"])?;
    paste(&stage, &question).await?;
    stage.until_gone(hub, "Kustomization", &sync_name("us-1")).await?;
    hub.kubectl(&["-n", namespace, "delete", "application", "shop", "--cascade=orphan"]).await?;
    let kept = hub.get("Kustomization", namespace, &sync_name("eu-1")).await?;
    assert_eq!((&kept["metadata"]["uid"], number(&kept["metadata"]["generation"])), (&made["metadata"]["uid"], 1));
    Ok(())
}

#[tokio::test]
async fn flux_accepts_what_kurators_examples_become_and_refuses_a_misspelt_field() -> Result<()> {
    let Some(crds) = std::env::var_os("TIDEGATE_UPSTREAM_CRDS").filter(|dir| !dir.is_empty()) else {
        return skip("Flux's CRDs and Kurator's examples are found by TIDEGATE_UPSTREAM_CRDS, which is not set");
    };
    // The controller's writes ask for strict validation.
    const NAMESPACE: &str = "kurator-delivery";
    let stage = Stage::new(NAMESPACE, &[]).await?;
    let (hub, examples) = (stage.hub(), Path::new(&crds).join("../kurator-examples"));
    // Some deliver to the hub, and name no service account.
    let _controller = stage.controller(&["--allow-cross-namespace"]).await?;
    let read = |file: PathBuf| {
        let own_namespace = format!("namespace: {NAMESPACE}");
        let text = std::fs::read_to_string(file)?;
        anyhow::Ok(text.replace("namespace: default", &own_namespace).replace("CustomMetric-demo", "custom"))
    };
    for entry in std::fs::read_dir(examples.join("application/common"))? {
        hub.apply(NAMESPACE, &read(entry?.path())?).await?;
    }
    for (member, env) in [("kurator-member1", "test"), ("kurator-member2", "dev")] {
        hub.patch("AttachedCluster", NAMESPACE, member, json!({"metadata": {"labels": {"env": env}}})).await?;
    }
    let mut manifests = Vec::new();
    for entry in std::fs::read_dir(examples.join("application"))?.chain(std::fs::read_dir(examples.join("rollout"))?) {
        let path = entry?.path();
        if path.is_file() {
            manifests.push(read(path)?);
        }
    }
    let helm =
        json!({"interval": "1m", "chart": {"spec": {"chart": "shop"}}, "values": {"resources": {"limits": null}}});
    let policies = [json!({"name": "oci", "helm": helm, "rollout": block(json!({}))}), json!({"kustomization": {}})];
    let spec = json!({"source": {"ociRepository": {"url": "oci://charts.example/shop"}}, "syncPolicies": policies});
    let oci = merged(application(json!({})), json!({"spec": spec}));
    manifests.push(oci.to_string());

    for manifest in manifests {
        // Two examples have this name, and going from one to the other would be a removal from both clusters.
        hub.delete("Application", NAMESPACE, "gitrepo-kustomization-demo").await?;
        stage.until_gone(hub, "Application", "gitrepo-kustomization-demo").await?;
        let application = hub.apply_as("git", true, NAMESPACE, &manifest).await?.remove(0);
        let is_selective =
            |policy: &Value| policy["destination"]["clusterSelector"].is_object() || policy["destination"].is_null();
        let expected: usize =
            items(&application["spec"]["syncPolicies"]).iter().map(|one| if is_selective(one) { 1 } else { 2 }).sum();
        let waiting = until_reason(&stage, ("Application", name(&application)), "Delivered", "Delivering").await?;
        expect_words(&waiting, &["Flux has not looked at"])?;
        let label = format!("apps.kurator.dev/app-name={}", name(&application));
        let made =
            [hub.list("Kustomization", NAMESPACE, &label).await?, hub.list("HelmRelease", NAMESPACE, &label).await?];
        assert_eq!(made.concat().len(), expected, "{}", name(&application));
    }
    hub.get("Kustomization", NAMESPACE, "without-fleet-demo-0-currentcluster-host").await?;
    hub.get("HelmRelease", NAMESPACE, "helmrepo-helmrelease-demo-0-attachedcluster-kurator-member2").await?;
    let release = hub.get("HelmRelease", NAMESPACE, "oci-currentcluster-host").await?;
    assert_eq!(
        (&release["spec"]["chartRef"]["kind"], &release["spec"]["values"]),
        (&json!("OCIRepository"), &helm["values"])
    );

    stage.apply(hub, &[merged(oci, json!({"spec": {"source": {"ociRepository": {"intervall": "1m"}}}}))]).await?;
    expect_words(&until_reason(&stage, SHOP, "Stalled", "InvalidSpec").await?, &["OCIRepository shop", "intervall"])
}
