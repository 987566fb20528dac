//! Living with the tools that deliver the manifests. kubectl and Helm are real. Flux and Argo CD are played by what
//! they send: forced server-side applies, client-side applies, and deletes by label.

use std::{collections::BTreeSet, time::Duration};

use crate::{common::*, member::*};

const HPA: &str = "HorizontalPodAutoscaler";

fn manifests(image: &str) -> Vec<Value> {
    let routes = json!({"hosts": ["shop"], "http": [{"route": [{"destination": {"host": "shop"}}]}]});
    vec![deployment(image, json!({})), service(), autoscaler(2), virtual_service("front", routes)]
}

async fn sync(stage: &Stage, server_side: bool, objects: &[Value]) -> Result<()> {
    if server_side {
        return stage.apply_to_members(objects).await;
    }
    let file = stage.dir.join("manifests.json");
    std::fs::write(&file, json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string())?;
    let file = file.to_string_lossy();
    stage.members[0].kubectl(&["-n", &stage.namespace, "apply", "--validate=false", "-f", &file]).await.map(drop)
}

/// Re-applies the manifests each time that the status says something new, from adoption to removal.
async fn reapply_at_every_stage(namespace: &str, server_side: bool) -> Result<()> {
    let stage = stage(namespace, &["eu-1"]).await?;
    sync(&stage, server_side, &manifests(V1)).await?;
    until_size(&stage, "shop", 2).await?;
    let traffic = serving(&stage, &[]).await?;
    let _controller = stage.controller(&[]).await?;
    let follow = async |image: &str, phase: &str| {
        let mut seen = BTreeSet::new();
        loop {
            let is_new = |status: &Value| status["phase"] == phase || !seen.contains(text(&status["message"]));
            let status = stage.until_status("the next stage", is_new).await?;
            sync(&stage, server_side, &manifests(image)).await?;
            seen.insert(text(&status["message"]).to_owned());
            if status["phase"] == phase {
                return anyhow::Ok(());
            }
        }
    };

    stage.apply(stage.hub(), &[application(json!({}))]).await?;
    follow(V1, "Ready").await?;
    until_repaired(&stage).await?;
    outlast_the_quiet_period(&traffic).await?;
    assert_eq!(stage.status().await?["release"], Value::Null);
    follow(V2, "Succeeded").await?;
    until_repaired(&stage).await?;
    traffic.expect_only(V2).await?;
    assert_eq!(stage.status().await?["release"]["number"], 1);
    assert_eq!(live(&stage, HPA, "busy-hours").await?["spec"]["scaleTargetRef"]["name"], "shop-primary");

    misbehave(&stage, "eu-1", V3, Behaviour::new().errors(100));
    follow(V3, "RolledBack").await?;
    until_repaired(&stage).await?;
    outlast_the_quiet_period(&traffic).await?;
    traffic.expect_only(V2).await?;
    assert_eq!(stage.status().await?["release"]["number"], 2);
    sync(&stage, server_side, &manifests(V2)).await?;

    stage.hub().delete("Application", namespace, "shop").await?;
    eventually("the Rollout to go", PATIENCE, || async {
        sync(&stage, server_side, &manifests(V2)).await?;
        traffic.sample().await?;
        ensure!(stage.hub().find("Rollout", namespace, "shop").await?.is_none(), "{:#}", stage.status().await?);
        Ok(())
    })
    .await?;
    expect_handed_back(&stage, stage.members[0], V2).await?;
    traffic.expect_no_loss(Some(V3))
}

#[tokio::test]
async fn server_side_applies_at_every_stage_fail_no_request_and_start_no_release() -> Result<()> {
    reapply_at_every_stage("sync-server", true).await
}

#[tokio::test]
async fn client_side_applies_at_every_stage_fail_no_request_and_start_no_release() -> Result<()> {
    reapply_at_every_stage("sync-client", false).await
}

#[tokio::test]
async fn with_the_hub_stopped_or_the_rollout_removed_a_reapplied_rejected_revision_gets_no_request() -> Result<()> {
    let (stage, controller, traffic) = adopted_with("sync-no-hub", &manifests(V1), json!({})).await?;
    misbehave(&stage, "eu-1", V2, Behaviour::new().errors(100));
    stage.apply_to_members(&manifests(V2)).await?;
    stage.until_phase(1, "RolledBack").await?;
    drop(controller);

    let mark = Mark::now();
    for server_side in [true, false] {
        sync(&stage, server_side, &manifests(V2)).await?;
        eventually("the rejected pods to be held at the gate", PATIENCE, || async {
            let pods = stage.members[0].list("Pod", &stage.namespace, &format!("!{ROLE}")).await?;
            let is_gated = |pod: &Value| pod["spec"]["schedulingGates"][0]["name"] == "tidegate.dev/parked";
            ensure!(pods.len() == 2 && pods.iter().all(is_gated), "{pods:#?}");
            Ok(())
        })
        .await?;
        traffic.expect_only(V1).await?;
    }
    let _controller = stage.controller(&[]).await?;
    until_repaired(&stage).await?;
    traffic.expect_only(V1).await?;
    stage.until_phase(1, "RolledBack").await?;

    remove(&stage).await?;
    crate::removal::expect_primary_kept(&stage, stage.members[0]).await?;
    stage.apply_to_members(&workload(V2)).await?;
    let has_pods = |source: &Value| source["status"]["updatedReplicas"] == 2;
    stage.until(stage.members[0], "Deployment", "shop", "its pods to be made", has_pods).await?;
    traffic.expect_only(V1).await?;
    let since = traffic.since(mark);
    ensure!(since.to_image(V2) == 0, "the rejected revision got requests: {since}");
    traffic.expect_no_loss(Some(V2))
}

#[tokio::test]
async fn a_tool_that_heals_and_prunes_is_named_and_finds_nothing_of_tidegates_to_prune() -> Result<()> {
    let labels = json!({
        "app.kubernetes.io/instance": "claimed",
        "app.kubernetes.io/managed-by": "Helm",
        "applyset.kubernetes.io/part-of": "claimed",
        "helm.sh/chart": "claimed",
        "helm.toolkit.fluxcd.io/name": "claimed",
        "kustomize.toolkit.fluxcd.io/name": "claimed",
    });
    let annotations = json!({"argocd.argoproj.io/tracking-id": "claimed", "meta.helm.sh/release-name": "claimed"});
    let marks = json!({"metadata": {"labels": labels, "annotations": annotations}});
    let sources = json!([{"configMapRef": {"name": "settings"}}, {"secretRef": {"name": "db"}}]);
    let objects = [
        object("v1", "ConfigMap", "settings", json!({"data": {"A": "1"}})),
        object("v1", "Secret", "db", json!({"stringData": {"B": "2"}})),
        destination_rule("shop", json!({"host": "shop"})),
        merged(deployment(V1, json!({"envFrom": sources})), json!({"metadata": {"labels": {"team": "till"}}})),
        service(),
    ];
    let objects = objects.map(|object| merged(object, marks.clone()));
    let (stage, _controller, traffic) =
        adopted_with("sync-fight", &objects, json!({"rolloutPolicy": endless_bake()})).await?;
    a_lasting_fight_is_slowed_and_names_the_other_field_manager(&stage, &traffic, &objects[3]).await?;
    pruning_by_a_tools_marks_spares_everything_that_tidegate_made(&stage, &objects).await?;
    traffic.expect_no_loss(None)
}

async fn a_lasting_fight_is_slowed_and_names_the_other_field_manager(
    stage: &Stage,
    traffic: &Traffic,
    template: &Value,
) -> Result<()> {
    let (member, wanted) = (stage.members[0], template.to_string());
    let before = writes(stage, member).await?.len();
    let self_heal = async {
        loop {
            member.apply_as("argocd-controller", true, &stage.namespace, &wanted).await?;
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    let observe = async {
        let words = ["argocd-controller", "Deployment sync-fight/shop", "spec.replicas", "docs/guides/sync-tools.md"];
        until_condition(stage, "Contested", &words).await?;
        outlast_the_quiet_period(traffic).await
    };
    let began = std::time::Instant::now();
    tokio::select! {
        failed = self_heal => return failed,
        observed = observe => observed?,
    }
    // Ten repairs come quickly and then one in four seconds, each with a second write to give up the field.
    let mut made = writes(stage, member).await?.split_off(before);
    made.retain(|write| write.status < 300);
    ensure!(made.len() as u64 <= 24 + began.elapsed().as_secs(), "{} writes in {:?}", made.len(), began.elapsed());

    // A changed size still arrives.
    stage.apply_to_members(&[merged(template.clone(), json!({"spec": {"replicas": 3}}))]).await?;
    until_size(stage, "shop-primary", 3).await?;
    until_repaired(stage).await?;
    assert_eq!(stage.status().await?["release"], Value::Null);
    traffic.expect_no_loss(None)
}

async fn pruning_by_a_tools_marks_spares_everything_that_tidegate_made(stage: &Stage, objects: &[Value]) -> Result<()> {
    stage.set_image(V2).await?;
    until_baking(stage, 1).await?;

    let kinds = "deployments,services,configmaps,secrets,controllerrevisions,virtualservices,destinationrules";
    let all = stage.members[0].kubectl(&["-n", &stage.namespace, "get", kinds, "-ojson"]).await?;
    let all: Value = serde_json::from_str(&all)?;
    let identify = |object: &Value| format!("{} {}", text(&object["kind"]), name(object));
    let is_claimed = |object: &&Value| ["claimed", "Helm"].iter().any(|it| object["metadata"].to_string().contains(it));
    let claimed: BTreeSet<String> = items(&all["items"]).iter().filter(is_claimed).map(identify).collect();
    assert_eq!(claimed, objects.iter().map(identify).collect());
    let owned = items(&all["items"]).iter().find(|object| !object["metadata"]["ownerReferences"].is_null());
    assert_eq!(owned, None, "garbage collection could take it");
    assert_eq!(live(stage, "Deployment", "shop-canary").await?["metadata"]["labels"]["team"], "till");
    Ok(())
}

#[tokio::test]
async fn helm_upgrades_rolls_back_and_uninstalls_a_managed_workload() -> Result<()> {
    let stage = stage("sync-helm", &["eu-1"]).await?;
    let (member, chart) = (stage.members[0], stage.dir.join("chart"));
    std::fs::create_dir_all(chart.join("templates"))?;
    std::fs::write(chart.join("Chart.yaml"), "{apiVersion: v2, name: shop, version: 1.0.0}")?;
    for object in manifests("{{ .Values.image }}") {
        std::fs::write(chart.join(format!("templates/{}.yaml", text(&object["kind"]))), format!("{object:#}"))?;
    }
    let helm = async |arguments: &[&str]| member.helm(&[&["-n", &stage.namespace], arguments].concat()).await;
    let upgrade = async |image: &str| {
        let (chart, image) = (chart.to_string_lossy(), format!("image={image}"));
        helm(&["upgrade", "--install", "shop", &chart, "--set", &image, "--wait", "--timeout=100s"]).await
    };
    upgrade(V1).await?;
    let traffic = serving(&stage, &[]).await?;
    let _controller = adopt(&stage, endless_bake()).await?;

    upgrade(V2).await?;
    until_baking(&stage, 1).await?;
    // The same again, while tidegate has the routes split and the autoscaler held.
    upgrade(V2).await?;
    until_repaired(&stage).await?;
    promote(&stage, 1).await?;
    traffic.expect_only(V2).await?;

    // To tidegate a rollback is a change like any other, and going back on that cancels it.
    helm(&["rollback", "shop", "1"]).await?;
    assert_eq!(until_baking(&stage, 2).await?["release"]["images"], json!([V1]));
    helm(&["rollback", "shop", "2"]).await?;
    assert_eq!(stage.until_phase(2, "RolledBack").await?["release"]["cause"]["reason"], "Cancelled");
    traffic.expect_only(V2).await?;
    traffic.expect_no_loss(None)?;

    helm(&["uninstall", "shop", "--wait"]).await?;
    eventually("everything to go with the chart", PATIENCE, || expect_no_trace(&stage, member)).await?;
    until_condition(&stage, "WorkloadMissing", &["Deployment sync-helm/shop"]).await?;
    remove(&stage).await
}
