//! `undo` and `history`.

use crate::{common::*, drill::*};

/// The workload at `shop:v<number>`, with a ConfigMap whose value its pods repeat.
fn version(number: u64) -> Vec<Value> {
    let data = json!({"LAB_VALUE": format!("config-{number}")});
    let settings = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings"}, "data": data});
    let container = json!({"envFrom": [{"configMapRef": {"name": "settings"}}]});
    vec![settings, deployment(&format!("shop:v{number}"), container), service()]
}

async fn expect_version(traffic: &Traffic, number: u64) -> Result<()> {
    // An undo ends when the last newer pod is deleted, and that may still answer for a moment.
    traffic.expect_only(&format!("shop:v{number}")).await?;
    let answers = traffic.sample().await?.count_by(|one| (one.image.clone(), one.value.clone()));
    assert_eq!(Vec::from_iter(answers.into_keys()), [(format!("shop:v{number}"), format!("config-{number}"))]);
    Ok(())
}

#[tokio::test]
async fn undo_returns_to_an_earlier_image_and_configuration_without_analysis() -> Result<()> {
    let stage = stage("undo", &["eu-1"]).await?;
    let traffic = serving(&stage, &version(1)).await?;
    let _controller = adopt(&stage, json!({})).await?;
    expect_refusal(&stage, &["undo", "shop"], &["no earlier revision"]).await?;
    for release in 1..=3 {
        stage.apply_to_members(&version(release + 1)[..2]).await?;
        stage.until_phase(release, "Succeeded").await?;
    }
    expect_version(&traffic, 4).await?;

    let mark = Mark::now();
    give(&stage, "undo", &["--reason", "slow checkout"]).await?;
    stage.until_phase(4, "RolledBack").await?;
    expect_version(&traffic, 3).await?;
    expect_refusal(&stage, &["undo", "shop", "--to", "3"], &["release 3", "history"]).await?;

    let history: Value = serde_json::from_str(&stage.tidegate(&["history", "shop", "-o", "json"]).await?)?;
    let targets = items(&history).iter().filter(|entry| entry["canUndoTo"] == true);
    assert_eq!(targets.map(|entry| &entry["number"]).collect::<Vec<_>>(), [0, 1], "{history:#}");
    expect_words(&stage.tidegate(&["history", "shop"]).await?, &[V2, V3, "shop:v4", "slow checkout", "--to 1"])?;

    stage.tidegate(&["freeze", "prod"]).await?;
    give(&stage, "undo", &["--to", "0"]).await?;
    stage.until_phase(5, "RolledBack").await?;
    expect_version(&traffic, 1).await?;
    stage.tidegate(&["unfreeze", "prod"]).await?;

    // Git still has the undone revision, and syncing it again releases nothing.
    stage.apply_to_members(&version(4)).await?;
    requests_in(&traffic, "eu-1", 3).await?;
    expect_version(&traffic, 1).await?;
    assert_eq!(stage.status().await?["release"]["number"], 5);
    assert_eq!(traffic.since(mark).filter(|one| one.role == "canary").total(), 0);
    traffic.expect_no_loss(None)
}
