//! A whole delivery in waves. Flux's CRDs are real where they can be had, and its controllers are a stand-in.

use std::{collections::BTreeSet, time::Duration};

use parking_lot::Mutex;

use crate::{common::*, flux::*};

/// The Kustomization's health check fails with this commit.
const UNHEALTHY: &str = "3333333";

/// The manifests of each commit. The ConfigMap is no part of the workload.
fn manifests(commit: &str) -> Vec<Value> {
    let image =
        [("1111111", V1), ("4444444", V3)].iter().find(|(own, _)| *own == commit).map_or(V2, |(_, image)| image);
    let other =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "other"}, "data": {"commit": commit}});
    workload(image).into_iter().chain([other]).collect()
}

async fn fetch(stage: &Stage, source: &str, commit: &str) -> Result<()> {
    let artifact = json!({
        "revision": format!("main@sha1:{commit}"), "digest": format!("sha256:{commit}"), "path": "a", "url": "http://a",
        "lastUpdateTime": "2026-01-01T00:00:00Z",
    });
    report(stage, "GitRepository", source, "True", "fetched", json!({"artifact": artifact})).await
}

/// Fetches each pinned source and applies each Kustomization, and notes every pair of a cluster and a commit.
async fn run_flux(stage: &Stage, applied: &Mutex<BTreeSet<String>>) -> Result<()> {
    let (hub, namespace) = (stage.hub(), &stage.namespace);
    let is_new = |live: &Value| live["status"]["conditions"][0]["observedGeneration"] != live["metadata"]["generation"];
    loop {
        let sources = hub.list("GitRepository", namespace, "").await?;
        for source in sources.iter().filter(|one| is_new(one) && name(one) != "shop") {
            fetch(stage, name(source), text(&source["spec"]["ref"]["commit"])).await?;
        }
        for sync in hub.list("Kustomization", namespace, "").await?.iter().filter(|one| is_new(one)) {
            let Some(source) = sources.iter().find(|one| name(one) == sync["spec"]["sourceRef"]["name"]) else {
                continue;
            };
            let (commit, cluster) =
                (text(&source["spec"]["ref"]["commit"]), text(&sync["spec"]["kubeConfig"]["secretRef"]["name"]));
            applied.lock().insert(format!("{cluster} {commit}"));
            stage.apply(stage.lab.cluster(cluster), &manifests(commit)).await?;
            let (generation, revision) = (&sync["metadata"]["generation"], format!("main@sha1:{commit}"));
            let mut ready = ready_condition(generation, "True", "applied");
            let mut status = json!({"lastAttemptedRevision": revision});
            if commit == UNHEALTHY {
                ready = merged(
                    ready,
                    json!({"status": "False", "reason": "HealthCheckFailed", "message": "timeout waiting"}),
                );
            } else {
                status = merged(status, json!({"lastAppliedRevision": revision, "observedGeneration": generation}));
            }
            status["conditions"] = json!([ready]);
            hub.patch("Kustomization", namespace, &format!("{}/status", name(sync)), json!({"status": status})).await?;
        }
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
}

async fn until_group(stage: &Stage, number: u64, phase: &str) -> Result<String> {
    let is_there = |live: &Value| live["status"]["release"]["number"] == number && live["status"]["phase"] == phase;
    let group =
        stage.until(stage.hub(), "RolloutGroup", "shop", &format!("{phase} in release {number}"), is_there).await?;
    Ok(text(&group["status"]["message"]).into())
}

#[tokio::test]
async fn a_commit_moves_in_waves_with_its_workload_and_a_bad_one_is_pinned_back_before_the_second_wave() -> Result<()> {
    let stage = stage("in-waves", &["eu-1", "us-1"]).await?;
    let traffic = serving(&stage, &workload(V1)).await?;
    let _controller = stage.controller(&[]).await?;
    let mut application = delivered(json!({}));
    application["spec"]["syncPolicies"][0]["inWaves"] =
        json!({"waves": [wave("eu-1", json!({})), {"name": "rest"}], "trafficAnalysis": {"checkIntervalSeconds": 1}});
    stage.apply(stage.hub(), &[application]).await?;
    misbehave(&stage, "eu-1", V3, Behaviour::default().errors(100));

    let applied = Mutex::default();
    let expect_everywhere = async |commit: &str| {
        for member in &stage.members {
            assert_eq!(member.get("ConfigMap", &stage.namespace, "other").await?["data"]["commit"], commit);
        }
        traffic.expect_only(V2).await
    };
    let releases = async {
        fetch(&stage, "shop", "1111111").await?;
        stage
            .until(stage.hub(), "Application", "shop", "Ready", |live| condition(&live["status"], "Ready").is_object())
            .await?;
        fetch(&stage, "shop", "2222222").await?;
        until_group(&stage, 1, "Succeeded").await?;
        stage.tidegate(&["wait", "shop-delivery", "--revision", "2222222"]).await?;
        expect_everywhere("2222222").await?;
        traffic.expect_no_loss(None)?;

        fetch(&stage, "shop", UNHEALTHY).await?;
        expect_words(&until_group(&stage, 2, "RolledBack").await?, &["eu-1", "timeout waiting"])?;
        expect_everywhere("2222222").await?;
        fetch(&stage, "shop", "4444444").await?;
        expect_words(&until_group(&stage, 3, "RolledBack").await?, &["request-success-rate"])?;
        expect_everywhere("2222222").await
    };
    tokio::select! {
        failed = run_flux(&stage, &applied) => failed?,
        done = releases => done?,
    }
    let expected = ["eu-1 1111111", "eu-1 2222222", "eu-1 3333333", "eu-1 4444444", "us-1 1111111", "us-1 2222222"];
    assert_eq!(Vec::from_iter(applied.into_inner()), expected);
    Ok(())
}
