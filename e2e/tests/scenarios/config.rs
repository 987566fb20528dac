//! ConfigMaps and Secrets as parts of a revision, and what is not a change.

use crate::{common::*, member::*};

fn config_map(name: &str, data: Value) -> Value {
    object("v1", "ConfigMap", name, json!({"data": data}))
}

fn secret(name: &str, value: &str) -> Value {
    object("v1", "Secret", name, json!({"stringData": {"LAB_VALUE": value}}))
}

/// A Deployment whose pods take their environment from a `configMapRef` or a `secretRef`.
fn reading(image: &str, reference: &str, name: &str) -> Value {
    deployment(image, json!({"envFrom": [{reference: {"name": name}}]}))
}

async fn expect_value(traffic: &Traffic, value: &str) -> Result<()> {
    let seen = traffic.sample().await?.count_by(|one| one.value.clone());
    ensure!(seen.keys().eq([value]), "not only {value}: {seen:?}");
    Ok(())
}

#[tokio::test]
async fn config_maps_are_released_however_they_are_referred_to_and_roll_back_with_the_image() -> Result<()> {
    const NAMES: [&str; 6] = ["one-key", "all-keys", "files", "mixed-files", "init-key", "init-all"];
    let manifests = |image: &str, value: &str| {
        let key = |name| json!([{"name": "LAB_VALUE", "valueFrom": {"configMapKeyRef": {"name": name, "key": "V"}}}]);
        let all = |name| json!([{"configMapRef": {"name": name}}]);
        let pod = json!({
            "initContainers": [{"name": "init", "image": "init:v1", "env": key("init-key"), "envFrom": all("init-all")}],
            "volumes": [
                {"name": "plain", "configMap": {"name": "files"}},
                {"name": "mixed", "projected": {"sources": [{"configMap": {"name": "mixed-files"}}]}},
                {"name": "extra", "configMap": {"name": "absent", "optional": true}},
            ],
        });
        let template = deployment(image, json!({"env": key("one-key"), "envFrom": all("all-keys")}));
        let mut objects = NAMES.map(|name| config_map(name, json!({"V": value}))).to_vec();
        objects.extend([merged(template, json!({"spec": {"template": {"spec": pod}}})), service()]);
        objects
    };
    let stage = stage("config-kinds", &["eu-1", "us-1"]).await?;
    let traffic = serving(&stage, &manifests(V1, "old")).await?;
    let policy = json!({"waves": [wave("eu-1", json!({})), {"name": "rest", "approval": true}]});
    let _controller = adopt(&stage, policy).await?;
    // The values of the ConfigMaps that the primary in eu-1 names.
    let values = async || {
        let pod = live(&stage, "Deployment", "shop-primary").await?["spec"]["template"].to_string();
        let mut maps = stage.members[0].list("ConfigMap", &stage.namespace, "").await?;
        maps.retain(|map| pod.contains(&format!("\"{}\"", name(map))));
        ensure!(maps.iter().all(|map| map["immutable"] == true), "it reads an original: {pod}");
        anyhow::Ok(maps.iter().map(|map| text(&map["data"]["V"]).to_owned()).collect::<Vec<_>>())
    };

    stage.apply_to_members(&manifests(V2, "new")).await?;
    stage.until_status("eu-1 to be promoted", |status| status["release"]["hold"]["reason"] == "Approval").await?;
    assert_eq!(values().await?, ["new"; 6]);
    abort(&stage, 1).await?;
    assert_eq!(values().await?, ["old"; 6]);
    traffic.expect_only(V1).await?;
    let pairs = traffic.all().count_by(|one| format!("{} {}", one.image, one.value));
    ensure!(pairs.keys().eq(["shop:v1 old", "shop:v2 new"]), "an image ran with the other's config: {pairs:?}");
    traffic.expect_no_loss(None)
}

/// The ConfigMaps that are used live: two that opt out, and a CA bundle.
fn untracked() -> [Value; 3] {
    let map = |name: &str, annotations: Value, value: &str| {
        merged(config_map(name, json!({"KEY": value})), json!({"metadata": {"annotations": annotations}}))
    };
    [
        map("ours-off", json!({"tidegate.dev/config-tracking": "disabled"}), "1"),
        map("flaggers-off", json!({"flagger.app/config-tracking": "disabled"}), "1"),
        map("bundle", json!({}), "-----BEGIN CERTIFICATE-----"),
    ]
}

#[tokio::test]
async fn two_workloads_each_keep_their_version_of_a_shared_config_map_and_untracked_ones_are_used_live() -> Result<()> {
    let stage = stage("config-shared", &["eu-1"]).await?;
    let untracked = untracked();
    let names = untracked.iter().map(name).chain(["common"]);
    let sources = Vec::from_iter(names.map(|name| json!({"configMapRef": {"name": name}})));
    let shop = [deployment(V1, json!({"envFrom": sources})), service()];
    let cart = [reading(V1, "configMapRef", "common"), service()].map(|object| renamed(object, "cart"));
    let common = |data: Value| [config_map("common", data)];
    let traffic =
        serving(&stage, &[&common(json!({"LAB_VALUE": "old"}))[..], &untracked, &cart, &shop].concat()).await?;
    let carts = stage.traffic_to(&stage.members, Target::new(&stage.namespace, "cart", 8080))?;
    stage.apply(stage.hub(), &[renamed(application(endless_bake()), "cart")]).await?;
    let _controller = adopt(&stage, json!({})).await?;
    let until_cart = async |field: &str, value: &str| {
        let reached = |rollout: &Value| rollout.pointer(field).is_some_and(|it| it == value);
        stage.until(stage.hub(), "Rollout", "cart", value, reached).await
    };
    until_cart("/status/phase", "Ready").await?;
    let primary = live(&stage, "Deployment", "shop-primary").await?;
    let read = items(&primary["spec"]["template"]["spec"]["containers"][0]["envFrom"]);
    assert_eq!(read[..3], sources[..3]);
    assert_ne!(read[3], sources[3]);

    patch(&stage, "ConfigMap", "ours-off", json!({"data": {"KEY": "2"}})).await?;
    stage.apply_to_members(&common(json!({"LAB_VALUE": "new"}))).await?;
    until_cart("/status/release/stage", "Bake").await?;
    stage.tidegate(&["abort", "cart"]).await?;
    until_cart("/status/phase", "RolledBack").await?;
    assert_eq!(stage.until_phase(1, "Succeeded").await?["release"]["paths"], json!(["ConfigMap/common.LAB_VALUE"]));
    expect_value(&traffic, "new").await?;

    remove(&stage).await?;
    assert_eq!(replace_a_pod(&stage, "cart").await?.value, "old");
    expect_value(&carts, "old").await?;
    carts.expect_no_loss(None)?;
    traffic.expect_no_loss(None)
}

#[tokio::test]
async fn a_tracked_secret_is_released_and_rolled_back_and_never_reaches_the_hub() -> Result<()> {
    let objects = [secret("db", "hunter1"), reading(V1, "secretRef", "db"), service()];
    let tracking = json!({"trackSecrets": true, "rolloutPolicy": endless_bake()});
    let (stage, _controller, traffic) = adopted_with("config-tracked", &objects, tracking).await?;
    stage.apply_to_members(&[secret("db", "hunter2")]).await?;
    until_baking(&stage, 1).await?;
    assert_eq!(replace_a_pod(&stage, "shop").await?.value, "hunter1");
    abort(&stage, 1).await?;
    expect_value(&traffic, "hunter1").await?;
    let tried = traffic.all().filter(|one| one.value == "hunter2").count_by(|one| one.role.clone());
    ensure!(tried.keys().eq(["canary"]), "the new value was served by {tried:?}");

    let hub = stage.hub().kubectl(&["-n", &stage.namespace, "get", "rollouts,applications,events", "-ojson"]).await?;
    let member = stage.members[0].kubectl(&["-n", &stage.namespace, "get", "controllerrevisions", "-ojson"]).await?;
    for spelling in ["hunter", "aHVudGVy"] {
        ensure!(!hub.contains(spelling) && !member.contains(spelling), "a Secret's value has left its Secret");
    }
    traffic.expect_no_loss(None)
}

/// A Deployment that reads this Secret and the ConfigMap `settings`.
fn with_settings(secret: &str) -> Value {
    // Were it taken for absent, an optional ConfigMap would make a valid new revision.
    let settings = json!({"configMapRef": {"name": "settings", "optional": true}});
    deployment(V1, json!({"envFrom": [settings, {"secretRef": {"name": secret}}]}))
}

#[tokio::test]
async fn idleness_a_restart_a_failed_read_and_a_rotated_secret_start_nothing_and_a_pruned_one_strands_no_pod()
-> Result<()> {
    let stage = stage("config-idle", &["eu-1"]).await?;
    let settings = config_map("settings", json!({"KEY": "kept"}));
    let objects = [settings, secret("db-aaa", "first"), with_settings("db-aaa"), service(), autoscaler(2)];
    let traffic = serving(&stage, &objects).await?;
    let link = stage.link(stage.members[0]).await?;
    let controller = adopt(&stage, endless_bake()).await?;
    let before = writes(&stage, stage.members[0]).await?.len();
    let version = async || {
        anyhow::Ok(stage.hub().get("Rollout", &stage.namespace, "shop").await?["metadata"]["resourceVersion"].take())
    };
    traffic.sample().await?;
    let idle = version().await?;
    outlast_the_quiet_period(&traffic).await?;
    assert_eq!(version().await?, idle);

    drop(controller);
    link.fail("GET", "/configmaps/settings", 500, None);
    let _controller = stage.controller(&[]).await?;
    until_condition(&stage, "ReadFailed", &["settings"]).await?;
    outlast_the_quiet_period(&traffic).await?;
    link.clear_faults();
    until_condition(&stage, "Ready", &[]).await?;
    outlast_the_quiet_period(&traffic).await?;

    assert_eq!(stage.status().await?["release"], Value::Null);
    let since = writes(&stage, stage.members[0]).await?.split_off(before);
    ensure!(since.is_empty(), "it wrote {since:#?}");

    expect_secrets_to_be_used_live_and_a_pruned_one_not_to_strand_the_primary(&stage, &traffic).await?;
    traffic.expect_no_loss(None)
}

async fn expect_secrets_to_be_used_live_and_a_pruned_one_not_to_strand_the_primary(
    stage: &Stage,
    traffic: &Traffic,
) -> Result<()> {
    stage.apply_to_members(&[secret("db-aaa", "rotated")]).await?;
    assert_eq!(replace_a_pod(stage, "shop").await?.value, "rotated");
    outlast_the_quiet_period(traffic).await?;
    assert_eq!(stage.status().await?["release"], Value::Null);

    // As Kustomize's generator does it.
    stage.apply_to_members(&[secret("db-bbb", "second"), with_settings("db-bbb")]).await?;
    stage.members[0].delete("Secret", &stage.namespace, "db-aaa").await?;
    until_baking(stage, 1).await?;
    abort(stage, 1).await?;
    until_size(stage, "shop-primary", 2).await?;
    assert_eq!(replace_a_pod(stage, "shop").await?.value, "rotated");
    expect_value(traffic, "rotated").await
}
