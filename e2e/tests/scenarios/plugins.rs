//! A Fleet's plugins. Flux's CRDs are real where they can be had, and its controllers are a stand-in.

use crate::{common::*, flux::*};

const PROD: (&str, &str) = ("Fleet", "prod");

/// Waits until a HelmRelease has the chart `version`, and reports it installed.
async fn install(stage: &Stage, release: &str, version: &str) -> Result<Value> {
    let has_version = |live: &Value| live["spec"]["chart"]["spec"]["version"] == version;
    let live = stage.until(stage.hub(), "HelmRelease", release, version, has_version).await?;
    let status = json!({"lastAttemptedGeneration": live["metadata"]["generation"], "lastAttemptedRevision": version});
    report(stage, "HelmRelease", release, "True", "installed", status).await.map(|()| live)
}

#[tokio::test]
async fn the_kyverno_plugin_becomes_helm_releases_and_the_others_are_reported() -> Result<()> {
    let stage = Stage::new("plugins", &["eu-1", "us-1"]).await?;
    let (hub, namespace) = (stage.hub(), &stage.namespace);
    let _controller = stage.controller(&[]).await?;
    let kyverno = json!({"chart": {"repository": "oci://charts.example"}, "podSecurity": {"severity": "high"}});
    let flagger = json!({"trafficRoutingProvider": "istio", "publicTestloader": true});
    let plugin = json!({"policy": {"kyverno": kyverno}, "flagger": flagger, "backup": {}});
    hub.patch("Fleet", namespace, "prod", json!({"spec": {"plugin": plugin}})).await?;
    expect_words(&until_reason(&stage, PROD, "BuiltIn", "BuiltIn").await?, &["no Flagger", "publicTestloader"])?;
    expect_words(&until_reason(&stage, PROD, "NotActedOn", "NotActedOn").await?, &["spec.plugin.backup"])?;
    for release in ["kyverno-eu-1", "kyverno-policies-eu-1", "kyverno-us-1", "kyverno-policies-us-1"] {
        install(&stage, release, "3.0.0").await?;
    }
    until_reason(&stage, PROD, "PluginsReady", "Delivered").await?;
    let releases = hub.list("HelmRelease", namespace, "").await?;
    let policies = &releases[1]["spec"];
    assert_eq!((releases.len(), &policies["dependsOn"]), (4, &json!([{"name": "kyverno-eu-1"}])));
    let values = ["podSecurityStandard", "podSecuritySeverity", "validationFailureAction"]
        .map(|key| text(&policies["values"][key]));
    assert_eq!(values, ["baseline", "high", "Audit"]);
    assert_eq!(hub.get("HelmRepository", namespace, "kyverno-eu-1").await?["spec"]["type"], "oci");

    let without_policies = json!({"spec": {"plugin": {"policy": {"kyverno": {"podSecurity": null}}}}});
    hub.patch("Fleet", namespace, "prod", without_policies).await?;
    let question = until_reason(&stage, PROD, "PluginsReady", "RemovalNotConfirmed").await?;
    assert_eq!(hub.list("HelmRelease", namespace, "").await?.len(), 4);
    paste(&stage, &question).await?;
    stage.until_gone(hub, "HelmRelease", "kyverno-policies-us-1").await?;

    hub.delete("Fleet", namespace, "prod").await?;
    stage.until_gone(hub, "Fleet", "prod").await?;
    ensure!(hub.list("HelmRelease", namespace, "").await?.is_empty(), "a HelmRelease outlived its Fleet");
    Ok(())
}

#[tokio::test]
async fn the_metric_plugin_yields_to_kurators_becomes_the_fleets_prometheus_and_changes_in_waves() -> Result<()> {
    let stage = Stage::new("metric-plugin", &["eu-1", "us-1"]).await?;
    let (hub, namespace) = (stage.hub(), &stage.namespace);
    let labels = json!({"fleet.kurator.dev/name": "prod", "fleet.kurator.dev/plugin": "metric"});
    let chart =
        json!({"spec": {"chart": "kube-prometheus", "sourceRef": {"kind": "HelmRepository", "name": "bitnami"}}});
    let kurators = json!({
        "apiVersion": "helm.toolkit.fluxcd.io/v2", "kind": "HelmRelease",
        "metadata": {"name": "prometheus-eu-1", "labels": labels}, "spec": {"interval": "1m", "chart": chart},
    });
    stage.apply(hub, &[kurators]).await?;
    let _controller = stage.controller(&[]).await?;
    let edit = async |plugin: Value| hub.patch("Fleet", namespace, "prod", json!({"spec": {"plugin": plugin}})).await;
    let with_version = |version| json!({"metric": {"prometheus": {"chart": {"repository": "oci://charts.example", "version": version}}}});
    // The Fleet's limits don't apply to its plugins.
    hub.patch("Fleet", namespace, "prod", json!({"spec": {"allowedNamespaces": ["shop"]}})).await?;
    let in_waves = json!({"waves": [{"percent": 50}], "trafficAnalysis": {"checkIntervalSeconds": 1}});
    edit(merged(with_version("1.0.0"), json!({"inWaves": in_waves}))).await?;
    expect_words(&until_reason(&stage, PROD, "PluginsReady", "NameTaken").await?, &["prometheus-eu-1", "takeOver"])?;
    assert_eq!(hub.list("HelmRelease", namespace, "").await?.len(), 1);

    edit(json!({"metric": {"takeOver": true}})).await?;
    for cluster in ["eu-1", "us-1"] {
        let live = install(&stage, &format!("tidegate-prometheus-{cluster}"), "1.0.0").await?;
        assert_eq!(live["spec"]["values"]["server"]["global"]["external_labels"]["cluster"], cluster);
    }
    until_reason(&stage, PROD, "PluginsReady", "Delivered").await?;
    let endpoints = hub.get("Fleet", namespace, "prod").await?["status"]["pluginEndpoints"].take();
    assert_eq!(endpoints, json!({"prometheus": ["http://tidegate-prometheus.monitoring.svc:80"]}));

    edit(with_version("1.1.0")).await?;
    let is_new = |live: &Value| live["spec"]["chart"]["spec"]["version"] == "1.1.0";
    stage.until(hub, "HelmRelease", "tidegate-prometheus-eu-1", "the first wave", is_new).await?;
    ensure!(
        !is_new(&hub.get("HelmRelease", namespace, "tidegate-prometheus-us-1").await?),
        "the second wave has it too"
    );
    for cluster in ["eu-1", "us-1"] {
        install(&stage, &format!("tidegate-prometheus-{cluster}"), "1.1.0").await?;
    }
    stage.tidegate(&["wait", "prod-prometheus"]).await?;

    edit(json!({"grafana": {}})).await?;
    expect_words(&until_reason(&stage, PROD, "PluginsReady", "NamespaceNotAllowed").await?, &["serviceAccountName"])?;
    edit(json!({"serviceAccountName": "plugins"})).await?;
    let grafana = until_made(&stage, "HelmRelease", "prod-grafana").await?;
    assert_eq!(
        (text(&grafana["spec"]["serviceAccountName"]), &grafana["spec"]["kubeConfig"]),
        ("plugins", &Value::Null)
    );
    Ok(())
}
