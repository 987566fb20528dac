//! A Prometheus that asks who is calling.

use tidegate_e2e::guarded::{GuardedPrometheus, PASSWORD};

use crate::{common::*, flux::*, metrics::*, probes::*, receiver::Receiver};

pub async fn store(stage: &Stage, name: &str, data: Value) -> Result<()> {
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data});
    stage.hub().delete("Secret", &stage.namespace, name).await?;
    stage.apply(stage.hub(), &[secret]).await
}

pub async fn allow(stage: &Stage, name: &str, urls: &str) -> Result<()> {
    let annotated = json!({"metadata": {"annotations": {"tidegate.dev/allowed-urls": urls}}});
    stage.hub().patch("Secret", &stage.namespace, name, annotated).await.map(drop)
}

#[tokio::test]
async fn flux_is_given_a_secret_only_for_a_source_that_the_secret_allows() -> Result<()> {
    const SHOP: (&str, &str) = ("Application", "shop");
    let stage = Stage::new("allowed-source", &["us-1"]).await?;
    let (hub, namespace) = (stage.hub(), &stage.namespace);
    let _controller = stage.controller(&[]).await?;
    let from = |url: &str, path: &str| {
        let source = json!({"gitRepository": {"url": url, "secretRef": {"name": "git"}}});
        let policies = json!([{"name": "shop", "kustomization": {"path": path}}]);
        [merged(
            delivered(json!({})),
            json!({"spec": {"source": source, "destination": {"fleet": "prod"}, "syncPolicies": policies}}),
        )]
    };
    store(&stage, "git", json!({"username": "ana", "password": "hush"})).await?;
    stage.apply(hub, &from("https://git.corp.example/shop", "a")).await?;
    let remedy = until_reason(&stage, SHOP, "Stalled", "SecretNotAllowed").await?;
    ensure!(hub.find("GitRepository", namespace, "shop").await?.is_none(), "Flux was given the Secret");
    expect_words(&String::from_utf8_lossy(&stage.run(&["doctor", "shop"]).await?.stdout), &["allowed-source/git"])?;
    paste(&stage, &remedy).await?;
    until_made(&stage, "GitRepository", "shop").await?;

    // A source that Flux has, as from before an upgrade, is still delivered but can't be pointed elsewhere.
    allow(&stage, "git", "").await?;
    stage.apply(hub, &from("https://git.corp.example/shop", "b")).await?;
    stage.until(hub, "Kustomization", &sync_name("us-1"), "the new path", |live| live["spec"]["path"] == "b").await?;
    stage.apply(hub, &from("https://other.corp.example/shop", "b")).await?;
    until_reason(&stage, SHOP, "Stalled", "SecretNotAllowed").await?;
    assert_eq!(hub.get("GitRepository", namespace, "shop").await?["spec"]["url"], "https://git.corp.example/shop");
    Ok(())
}

#[tokio::test]
async fn flux_copies_only_a_secret_that_allows_it() -> Result<()> {
    const SHOP: (&str, &str) = ("Application", "shop");
    let stage = Stage::new("allowed-copy", &["us-1"]).await?;
    let (hub, namespace) = (stage.hub(), &stage.namespace);
    let _controller = stage.controller(&[]).await?;
    let copying = |secret: &str, path: &str| {
        let sync = json!({"path": path, "postBuild": {"substituteFrom": [{"kind": "Secret", "name": secret}]}});
        let spec = json!({"destination": {"fleet": "prod"}, "syncPolicies": [{"name": "shop", "kustomization": sync}]});
        [merged(delivered(json!({})), json!({"spec": spec}))]
    };
    let sync = sync_name("us-1");
    store(&stage, "db", json!({"password": "hush"})).await?;
    store(&stage, "other", json!({"password": "hush"})).await?;
    stage.apply(hub, &copying("db", "a")).await?;
    let remedy = until_reason(&stage, SHOP, "Stalled", "SecretNotAllowed").await?;
    ensure!(hub.find("Kustomization", namespace, &sync).await?.is_none(), "Flux was given the Secret");
    expect_words(&String::from_utf8_lossy(&stage.run(&["doctor", "shop"]).await?.stdout), &["allowed-copy/db"])?;
    paste(&stage, &remedy).await?;
    until_made(&stage, "Kustomization", &sync).await?;

    // A Secret that Flux copies already, as from before an upgrade, is still delivered, but no other.
    hub.patch("Secret", namespace, "db", json!({"metadata": {"annotations": {"tidegate.dev/allow-copy": null}}}))
        .await?;
    stage.apply(hub, &copying("db", "b")).await?;
    stage.until(hub, "Kustomization", &sync, "the new path", |live| live["spec"]["path"] == "b").await?;
    stage.apply(hub, &copying("other", "b")).await?;
    until_reason(&stage, SHOP, "Stalled", "SecretNotAllowed").await?;
    assert_eq!(
        hub.get("Kustomization", namespace, &sync).await?["spec"]["postBuild"]["substituteFrom"][0]["name"],
        "db"
    );
    Ok(())
}

#[tokio::test]
async fn credentials_reach_prometheus_directly_and_by_port_forward_and_go_only_where_their_secret_allows() -> Result<()>
{
    let (stage, controller, traffic) = adopted("guarded", &["ap-1"], endless_bake()).await?;
    expect_a_password_and_certificates_to_reach_prometheus(&stage, &controller).await?;
    stage.hub().patch("Fleet", &stage.namespace, "prod", json!({"spec": {"prometheus": null}})).await?;
    let open = json!({"address": stage.members[0].prometheus().url(), "secretRef": null});
    stage.hub().patch("AttachedCluster", &stage.namespace, "ap-1", json!({"spec": {"prometheus": open}})).await?;
    expect_a_release_to_hold_until_its_secret_allows_its_addresses(&stage, controller).await?;
    traffic.expect_no_loss(None)
}

/// Release 1, of `V2`, is rolled back.
async fn expect_a_password_and_certificates_to_reach_prometheus(stage: &Stage, controller: &Controller) -> Result<()> {
    let (hub, member, namespace) = (stage.hub(), stage.members[0], &stage.namespace);
    let guarded = GuardedPrometheus::start(stage.lab, member.prometheus(), "metrics.guarded.svc").await?;
    let address = format!("https://127.0.0.1:{}", guarded.port);
    let fleet = json!({"spec": {"prometheus": {"address": address, "secretRef": {"name": "reader"}}}});
    hub.patch("Fleet", namespace, "prod", fleet).await?;
    point_at(stage, "ap-1", Value::Null).await?;
    stage.set_image(V2).await?;
    until_check(stage, 1, "Error", &["Secret guarded/reader", "does not exist"]).await?;

    let without = |patch| merged(guarded.credentials.clone(), patch);
    store(stage, "reader", without(json!({"ca.crt": null}))).await?;
    until_check(stage, 1, "Error", &["invalid peer certificate"]).await?;
    store(stage, "reader", without(json!({"tls.crt": null, "tls.key": null}))).await?;
    until_check(stage, 1, "Error", &["fatal alert"]).await?;
    store(stage, "reader", without(json!({"password": "expired"}))).await?;
    until_check(stage, 1, "Error", &["HTTP 401", "secretRef"]).await?;
    hub.patch("Secret", namespace, "reader", json!({"stringData": {"password": format!("{PASSWORD}\n")}})).await?;
    until_baking(stage, 1).await?;

    // The member's own Secret gets a key that would be sent, were it not for the kubeconfig beside it.
    hub.patch("Secret", namespace, "ap-1", json!({"stringData": {"token": "for-the-cluster"}})).await?;
    let own = |secret| json!({"spec": {"prometheus": {"address": "https://metrics.guarded.svc:9090", "secretRef": {"name": secret}}}});
    hub.patch("AttachedCluster", namespace, "ap-1", own("ap-1")).await?;
    until_check(stage, 1, "Error", &["kubeconfig of AttachedCluster ap-1"]).await?;
    hub.patch("AttachedCluster", namespace, "ap-1", own("reader")).await?;
    until_check(stage, 1, "Error", &["Service guarded/metrics does not exist"]).await?;
    let _forwarded = Forwarded::start(member, namespace, "metrics", 9090, guarded.port).await?;
    until_check(stage, 1, "Pass", &["100%"]).await?;
    let audit = member.audit().await?.service_account(namespace, "tidegate");
    ensure!(!audit.resource("pods/portforward").entries.is_empty(), "nothing was forwarded");

    // A metric's own Secret, with a query that is too long for a URL.
    allow(stage, "reader", "127.0.0.0/8").await?;
    let provider = json!({"address": address, "secretRef": {"name": "reader"}});
    let long = custom("long", &format!("vector(2) # {}", "é".repeat(4000)));
    let metrics = with_metrics(json!([merged(long, json!({"customMetric": {"provider": provider}}))]));
    set_policy(stage, merged(endless_bake(), metrics)).await?;
    expect_words(text(&until_rolled_back(stage, 1, "CheckFailed").await?["message"]), &["long in ap-1: 2"])?;

    let said = format!("{} {:?}", controller.process.log(), hub.list("Event", namespace, "").await?);
    ensure!(!said.contains(PASSWORD) && !said.contains("PRIVATE KEY"), "{said}");
    Ok(())
}

/// Release 2, of `V3`, succeeds.
async fn expect_a_release_to_hold_until_its_secret_allows_its_addresses(
    stage: &Stage,
    controller: Controller,
) -> Result<()> {
    let gates = Receiver::start().await?;
    store(stage, "login", json!({"token": "hush"})).await?;
    allow(stage, "login", "127.0.0.1").await?;
    let hook = json!({"name": "test", "url": gates.url("/test"), "secretRef": {"name": "login"}});
    let provider =
        json!({"address": format!("{}/", stage.members[0].prometheus().url()), "secretRef": {"name": "login"}});
    let metric = merged(custom("own", "vector(0)"), json!({"customMetric": {"provider": provider}}));
    let policy = json!({"trafficAnalysis": {"hooks": [hook], "metrics": [metric]}});
    set_policy(stage, merged(endless_bake(), policy)).await?;
    stage.set_image(V3).await?;
    until_baking(stage, 2).await?;

    // This is what a controller finds after an upgrade in mid-release.
    drop(controller);
    allow(stage, "login", "").await?;
    let _controller = stage.controller(&[]).await?;
    let remedy = until_hold(stage, 2, "SecretNotAllowed").await?;
    let calls = gates.calls("/test").len();
    let doctor = stage.run(&["doctor"]).await?;
    expect_words(
        &String::from_utf8_lossy(&doctor.stdout),
        &["Rollout guarded/shop", "secret login 'tidegate.dev/allowed-urls=", &gates.url("")],
    )?;
    // With no clock running, no timeout can roll the release back.
    stage.until_status("the clocks to stop", |status| status["release"]["progress"]["tickedAt"].is_null()).await?;
    assert_eq!((doctor.status.code(), gates.calls("/test").len()), (Some(1), calls));

    paste(stage, &remedy).await?;
    stage.until_status("the hold to end", |status| status["release"]["hold"].is_null()).await?;
    stage.tidegate(&["promote", "shop"]).await?;
    stage.until_phase(2, "Succeeded").await.map(drop)
}
