//! What people and their monitoring are told.

use crate::{common::*, probes::*};

async fn until_metrics(controller: &Controller, lines: &[&str]) -> Result<()> {
    eventually("the controller's metrics", PATIENCE, || async { expect_words(&scrape(controller).await?, lines) }).await
}

#[tokio::test]
async fn a_release_its_rollback_and_warnings_show_in_list_status_events_logs_and_metrics() -> Result<()> {
    let (stage, controller, traffic) = adopted("reports", &["eu-1"], endless_bake()).await?;
    let watch = stage.lab.spawn("reports-watch", stage.command(&["status", "shop", "--watch"])?)?;
    stage.set_image(V2).await?;
    until_baking(&stage, 1).await?;

    let listed = stage.tidegate(&["list"]).await?;
    let row: Vec<&str> = listed.lines().nth(1).unwrap_or_default().split_whitespace().take(6).collect();
    assert_eq!(row, ["shop", "Progressing", "1", "all", "50%", "1/1"], "{listed}");
    let view = stage.tidegate(&["status", "shop"]).await?;
    expect_words(&view, &["release 1", V2, "eu-1", "Canary", "50%", "request-success-rate", "100% (min 99)"])?;
    let data: Value = serde_json::from_str(&stage.tidegate(&["status", "shop", "-o", "json"]).await?)?;
    assert_eq!(data["status"]["weight"], 50);
    let live = [
        r#"tidegate_rollout_weight{namespace="reports",name="shop"} 50"#,
        r#"tidegate_rollout_phase{namespace="reports",name="shop",phase="Progressing"} 1"#,
        r#"tidegate_cluster_ready{namespace="reports",name="eu-1"} 1"#,
        r#"tidegate_checks_total{result="Pass"}"#,
    ];
    until_metrics(&controller, &live).await?;

    misbehave(&stage, "eu-1", V2, Behaviour::new().errors(100));
    until_rolled_back(&stage, 1, "CheckFailed").await?;
    let ended = [
        r#"tidegate_rollout_weight{namespace="reports",name="shop"} 0"#,
        r#"tidegate_rollout_stalled{namespace="reports",name="shop"} 1"#,
        r#"tidegate_releases_total{result="RolledBack"} 1"#,
    ];
    until_metrics(&controller, &ended).await?;
    eventually("the watch to follow", PATIENCE, || async { expect_words(&watch.log(), &["RolledBack", "fail"]) })
        .await?;

    // Cluster, revision and cause.
    let why = ["eu-1", V2, "request-success-rate"];
    eventually("the events", PATIENCE, || async {
        let events = stage.hub().list("Event", &stage.namespace, "").await?;
        let reasons: Vec<&str> = events.iter().map(|event| text(&event["reason"])).collect();
        expect_words(&reasons.join(" "), &["ReleaseOpened", "WaveStarted", "Step", "RolledBack"])?;
        let failures: Vec<_> = events.iter().filter(|event| event["reason"] == "RollingBack").collect();
        ensure!(failures.len() == 1 && failures[0]["type"] == "Warning", "{failures:?}");
        expect_words(text(&failures[0]["message"]), &why)
    })
    .await?;
    let log = controller.process.log();
    let mut entries = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let entry = entries.find(|entry| entry["reason"] == "RollingBack").unwrap_or_default();
    assert_eq!((text(&entry["level"]), text(&entry["rollout"])), ("WARN", "shop"), "{log}");
    expect_words(text(&entry["message"]), &why)?;
    drop(watch);

    no_sidecar_injection_and_fields_without_effect_are_warnings_that_stop_nothing(&stage).await?;
    traffic.expect_no_loss(Some(V2))
}

async fn no_sidecar_injection_and_fields_without_effect_are_warnings_that_stop_nothing(stage: &Stage) -> Result<()> {
    let mut idle = application(json!({}));
    idle["spec"]["syncPolicies"][0]["rollout"]["testLoaderImage"] = "loader:v1".into();
    stage.apply(stage.hub(), &[idle]).await?;
    let set_injection = async |value: Value| {
        let patch = json!({"metadata": {"labels": {"istio-injection": value}}});
        stage.members[0].patch("Namespace", "", &stage.namespace, patch).await
    };
    set_injection(Value::Null).await?;
    stage.until_status("the new policy", |status| !condition(status, "NotActedOn").is_null()).await?;
    stage.set_image(V3).await?;
    let status = stage.until_phase(2, "Succeeded").await?;
    let warnings = [
        ("NoSidecarInjection", ["eu-1", "Namespace reports", "istio-injection=enabled"]),
        ("NotActedOn", ["not acted on", "spec", "testLoaderImage"]),
    ];
    let is_ready = |live: &Value| !condition(&live["status"], "Ready").is_null();
    let application = stage.until(stage.hub(), "Application", "shop", "Ready", is_ready).await?;
    let view = stage.tidegate(&["status", "shop"]).await?;
    for (kind, words) in warnings {
        expect_words(text(&condition(&status, kind)["message"]), &words)?;
        expect_words(text(&condition(&application["status"], kind)["message"]), &words)?;
        expect_words(&view, &[kind])?;
    }

    set_injection("enabled".into()).await?;
    set_policy(stage, json!({})).await?;
    let is_calm = |status: &Value| warnings.iter().all(|(kind, _)| condition(status, kind).is_null());
    stage.until_status("the warnings to go", is_calm).await.map(drop)
}

#[tokio::test]
async fn an_application_has_a_rollout_for_each_policy_and_commands_choose_between_them() -> Result<()> {
    let stage = stage("two-policies", &["eu-1"]).await?;
    let _controller = stage.controller(&[]).await?;
    let cart = merged(block(json!({})), json!({"workload": {"name": "cart"}, "serviceName": "cart"}));
    let policies = json!([{"rollout": block(json!({}))}, {"name": "cart", "rollout": cart}]);
    let spec = json!({"destination": {"fleet": "prod"}, "syncPolicies": policies});
    stage.apply(stage.hub(), &[merged(application(json!({})), json!({"spec": spec}))]).await?;
    for (rollout, workload) in [("shop-0", "two-policies/shop"), ("cart", "two-policies/cart")] {
        let is_about_it = |live: &Value| text(&live["status"]["message"]).contains(workload);
        stage.until(stage.hub(), "Rollout", rollout, "its own workload to be missed", is_about_it).await?;
    }
    crate::drill::expect_refusal(&stage, &["status", "shop"], &["--policy", "shop-0", "cart"]).await?;
    expect_words(&stage.tidegate(&["status", "shop", "--policy", "cart"]).await?, &["two-policies/cart"])
}

/// A Rollout's status changes with every check, so a write of its spec can lose to that several times in a row.
#[tokio::test]
async fn an_applications_edit_counts_as_observed_only_once_its_rollout_has_it() -> Result<()> {
    let stage = Stage::new("observed", &[]).await?;
    let (hub, link) = (stage.hub(), stage.hub().link()?);
    let _controller = stage.controller_with(&link.kubeconfig(&stage.hub_kubeconfig), &[]).await?;
    set_policy(&stage, json!({})).await?;

    link.fail("PATCH", "/rollouts/shop?", 409, None);
    stage.apply(hub, &[application(json!({"drainSeconds": 7}))]).await?;
    eventually("three conflicts", PATIENCE, || async {
        ensure!(link.requests().iter().filter(|one| one.injected == Some(409)).count() >= 3, "there were fewer");
        Ok(())
    })
    .await?;
    assert_eq!(hub.get("Application", &stage.namespace, "shop").await?["status"]["observedGeneration"], 1);

    link.clear_faults();
    stage.until(hub, "Application", "shop", "the edit", |live| live["status"]["observedGeneration"] == 2).await?;
    assert_eq!(hub.get("Rollout", &stage.namespace, "shop").await?["spec"]["rolloutPolicy"]["drainSeconds"], 7);
    Ok(())
}
