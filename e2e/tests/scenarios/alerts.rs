//! `POST /alerts`, from a real Alertmanager and by hand.

use std::cell::Cell;

use anyhow::Context;
use futures::future::try_join_all;
use jiff::Timestamp;

use crate::{common::*, probes::*};

const RULES: &str = r#"
groups:
  - name: shop
    rules:
      - alert: ShopErrors
        expr: sum(rate(istio_requests_total{destination_service_namespace="alertmanager", response_code="500"}[10s])) > 0
        labels: {service: shop, severity: critical}
        annotations: {summary: shop answers 500}
"#;

fn with_alerts(policy: Value) -> Value {
    merged(policy, json!({"alerts": [{"matchLabels": {"service": "shop", "severity": "critical"}}]}))
}

fn notification(status: &str, name: &str, severity: &str, starts_at: Timestamp) -> String {
    let labels = json!({"alertname": name, "service": "shop", "severity": severity});
    json!({"version": "4", "alerts": [{"status": status, "labels": labels, "startsAt": starts_at}]}).to_string()
}

async fn post(controller: &Controller, token: Option<&str>, body: &str) -> Result<(u16, String)> {
    let mut request = reqwest::Client::builder().no_proxy().build()?.post(format!("{}/alerts", controller.url));
    if let Some(token) = token {
        request = request.bearer_auth(token);
    }
    let answer = request.body(body.to_owned()).timeout(PATIENCE).send().await?;
    Ok((answer.status().as_u16(), answer.text().await?))
}

async fn deliver(controller: &Controller, body: &str) -> Result<()> {
    let (status, message) = post(controller, Some(ALERT_TOKEN), body).await?;
    ensure!(status == 200, "{status}: {message}");
    Ok(())
}

/// The alerts that are stored on the Rollout.
async fn stored(stage: &Stage) -> Result<Vec<Value>> {
    let rollout = stage.hub().get("Rollout", &stage.namespace, "shop").await?;
    let annotations = rollout["metadata"]["annotations"].as_object().into_iter().flatten();
    let alerts = annotations.filter(|(key, _)| key.starts_with("alert.tidegate.dev/"));
    alerts.map(|(_, alert)| Ok(serde_json::from_str(text(alert))?)).collect()
}

#[tokio::test]
async fn a_real_alertmanager_takes_a_release_back_everywhere_without_waiting_for_a_check() -> Result<()> {
    let members = ["eu-1", "us-1", "ap-1"];
    let (stage, controller, traffic) = adopted("alertmanager", &members, with_alerts(slow_checks())).await?;
    let alertmanager = match stage.lab.alertmanager(&format!("{}/alerts", controller.url), ALERT_TOKEN).await {
        Err(error) if error.is::<AlertmanagerUnavailable>() => return skip(&error.to_string()),
        started => started?,
    };
    let prometheus = stage.lab.fleet_prometheus(RULES, Some(&alertmanager));
    let (_prometheus, ()) = tokio::try_join!(prometheus, promote_first_wave(&stage, &traffic))?;

    // In the promoted cluster, which has no canary for a check to measure.
    misbehave(&stage, "eu-1", V2, Behaviour::new().errors(50));
    let received = eventually("the alert", PATIENCE, || async { stored(&stage).await?.pop().context("none") });
    let (rollback, alert) = tokio::try_join!(Rollback::observe(&stage), received)?;
    rollback.announce("the alerting rule firing", text(&alert["startsAt"]).parse()?);
    rollback.announce("Alertmanager's webhook", text(&alert["seenAt"]).parse()?);
    let status = until_rolled_back(&stage, 1, "Alert").await?;
    expect_words(text(&status["message"]), &["ShopErrors", "shop answers 500"])?;

    eventually("the alert to resolve", PATIENCE, || async {
        ensure!(stored(&stage).await?.is_empty(), "it is still stored; Alertmanager says {}", alertmanager.log());
        Ok(())
    })
    .await?;
    traffic.expect_only(V1).await?;
    assert_eq!(stage.status().await?["release"], status["release"]);
    traffic.expect_no_loss(Some(V2))
}

#[tokio::test]
async fn a_webhook_counts_only_if_it_is_authorized_well_formed_matching_and_saved_and_a_storm_is_batched() -> Result<()>
{
    let stage = stage("webhook", &["ap-1"]).await?;
    let traffic = serving(&stage, &workload(V1)).await?;
    let link = stage.hub().link()?;
    let controller = stage.controller_with(&link.kubeconfig(&stage.hub_kubeconfig), &[]).await?;
    stage.apply(stage.hub(), &[application(with_alerts(endless_bake()))]).await?;
    stage.until_phase(0, "Ready").await?;
    let began = Timestamp::now();
    deliver(&controller, &notification("firing", "Old", "critical", began)).await?;
    stage.set_image(V2).await?;
    expect_words(&until_hold(&stage, 1, "AlertFiring").await?, &["Old", "tidegate promote"])?;
    // Alerts that `max_alerts` left out hold the release until a notification is complete.
    let resolved = notification("resolved", "Old", "critical", began);
    deliver(&controller, &merged(resolved.parse()?, json!({"truncatedAlerts": 5})).to_string()).await?;
    assert_eq!(stored(&stage).await?.len(), 1, "the alerts that were left out were dropped");
    crate::drill::until_message(&stage, &["left out 5 alerts", "max_alerts"]).await?;
    deliver(&controller, &resolved).await?;
    until_baking(&stage, 1).await?;
    // Neither an alert that is over nor one that doesn't match is stored, or held against the release.
    deliver(&controller, &notification("resolved", "Over", "critical", Timestamp::now())).await?;
    deliver(&controller, &notification("firing", "Minor", "warning", Timestamp::now())).await?;

    let alert = notification("firing", "Errors", "critical", Timestamp::now());
    let padded = format!("{alert}{}", " ".repeat((1 << 20) + 1 - alert.len()));
    let undated = alert.replace("startsAt", "at");
    let token = Some(ALERT_TOKEN);
    let refusals = [
        (None, &*alert, 401, ["Authorization", "--alert-token-file"]),
        (Some("not-the-token"), &alert, 401, ["Authorization", "http_config.authorization"]),
        (token, &padded, 413, ["1 MiB", "group_by"]),
        (token, "{\"alerts\": [", 400, ["EOF", "webhook_configs"]),
        (token, &undated, 400, ["alerts[0]", "startsAt"]),
    ];
    for (token, body, expected, words) in refusals {
        let (status, message) = post(&controller, token, body).await?;
        assert_eq!(status, expected, "{message}");
        expect_words(&message, &words)?;
    }

    // Alertmanager tries again after a 5xx, and after nothing else.
    let expect_unsaved = async || {
        let (status, message) = post(&controller, token, &alert).await?;
        ensure!((500..600).contains(&status) && message.contains("not saved"), "{status}: {message}");
        Ok(())
    };
    link.fail("PATCH", "/rollouts/shop", 403, None);
    expect_unsaved().await?;
    link.set(LinkMode::Refuse).await?;
    link.clear_faults();
    expect_unsaved().await?;
    assert_eq!((stored(&stage).await?.len(), text(&stage.status().await?["phase"])), (0, "Progressing"));
    ensure!(traffic.sample().await?.to_image(V2) > 0, "a refused alert was acted on");

    link.set(LinkMode::Pass).await?;
    eventually("a retry to be accepted", PATIENCE, || deliver(&controller, &alert)).await?;
    assert_eq!(stored(&stage).await?.len(), 1);
    let status = until_rolled_back(&stage, 1, "Alert").await?;
    for state in ["firing", "firing", "resolved", "resolved"] {
        deliver(&controller, &alert.replace("firing", state)).await?;
    }
    traffic.expect_only(V1).await?;
    assert_eq!(stage.status().await?["history"], status["history"]);
    traffic.expect_no_loss(None)?;
    drop(traffic);
    expect_a_storm_to_be_batched(&stage, &controller).await
}

/// The alerts are saved in batches, and the rollback of release 2 does not wait for the storm's end.
async fn expect_a_storm_to_be_batched(stage: &Stage, controller: &Controller) -> Result<()> {
    stage.set_image(V3).await?;
    let has_traffic = |release: &Value| release["number"] == 2 && release["firstTrafficAt"].is_string();
    stage.until_status("traffic", |status| has_traffic(&status["release"])).await?;

    let (began, accepted) = (Timestamp::now(), Cell::new(0));
    let send = async |sender: usize| -> Result<()> {
        let client = reqwest::Client::builder().no_proxy().build()?;
        loop {
            let body = notification("firing", &format!("{sender}-{}", accepted.get()), "critical", Timestamp::now());
            let request = client.post(format!("{}/alerts", controller.url)).bearer_auth(ALERT_TOKEN).body(body);
            request.send().await?.error_for_status()?;
            accepted.set(accepted.get() + 1);
        }
    };
    tokio::select! {
        failed = try_join_all((0..20).map(send)) => return failed.map(drop),
        status = stage.until_phase(2, "RolledBack") => status?,
    };
    let writes = stage.hub().audit().await?.service_account(&stage.namespace, "tidegate").since(began).verb("patch");
    let (patches, accepted) = (writes.resource("rollouts").entries.len(), accepted.get());
    ensure!(patches <= accepted / 4 + 3, "{patches} patches for {accepted} alerts");
    ensure!((1..=32).contains(&stored(stage).await?.len()), "the limit on stored alerts is not kept");
    Ok(())
}
