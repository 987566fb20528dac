//! What the author of a Rollout or an Application can't reach, and what tidegate never repeats. Every address here is
//! that of a server which the test starts.

use crate::{
    common::*, credentials::store, drill::until_message, flux::*, inbox::*, metrics::*, notifications::*, probes::*,
};

const SHOP: (&str, &str) = ("Application", "shop");
const REFUSED: &str = "NamespaceNotAllowed";

async fn allow(stage: &Stage, namespaces: Value) -> Result<()> {
    stage
        .hub()
        .patch("Fleet", &stage.namespace, "prod", json!({"spec": {"allowedNamespaces": namespaces}}))
        .await
        .map(drop)
}

fn with_gate(gate: Value) -> Value {
    json!({"trafficAnalysis": {"hooks": [merged(json!({"name": "gate", "type": "confirm-rollout"}), gate)]}})
}

#[tokio::test]
async fn a_fleets_limit_keeps_a_rollout_out_and_narrowing_it_strands_nothing() -> Result<()> {
    let (stage, inbox) = (stage("tenancy", &["eu-1"]).await?, Inbox::start().await?);
    let (hub, member, namespace) = (stage.hub(), stage.members[0], &*stage.namespace);
    let traffic = serving(&stage, &workload(V1)).await?;
    member.create_namespace("neighbour", &[]).await?;
    member.expose("neighbour", "gate", 80, inbox.port).await?;
    let by_annotation = json!({"metadata": {"annotations": {"tidegate.dev/allowed-namespaces": "neighbour, team-*"}}});
    hub.patch("Fleet", namespace, "prod", by_annotation).await?;
    let _controller = stage.controller(&["--rollouts-only"]).await?;

    let pod = json!({"spec": {"containers": [{"name": "smoke", "image": "smoke"}]}});
    let smoke = json!({"name": "smoke", "customMetric": {"job": {"spec": {"template": pod}}}});
    let policy = merged(with_gate(json!({"url": "http://gate.neighbour/open"})), endless_bake());
    let written = merged(rollout(policy), json!({"spec": {"testLoader": true}}));
    stage.apply(hub, std::slice::from_ref(&written)).await?;
    let status = stage.until_status(REFUSED, |status| condition(status, "Stalled")["reason"] == REFUSED).await?;
    expect_words(text(&status["message"]), &["tenancy is not allowed", "Fleet prod allows only neighbour, team-*"])?;
    // A stage's namespace is also the one in which the controller looks for an agent.
    let requests = member.audit().await?.service_account(namespace, "tidegate").namespace(namespace);
    let touched = requests.filter(|one| (&*one.verb, &*one.name) != ("get", "tidegate-agent")).entries;
    ensure!(items(&status["clusters"]).is_empty() && touched.is_empty(), "{status:#} {touched:?}");

    // The Fleet's own Prometheus is read in any case, and a hook's Service only where the Fleet allows.
    member.expose("neighbour", "prometheus", 9090, member.prometheus().address().port()).await?;
    point_at(&stage, "eu-1", "http://prometheus.neighbour:9090".into()).await?;
    allow(&stage, json!(["ten*"])).await?;
    stage.until_phase(0, "Ready").await?;
    stage.set_image(V2).await?;
    expect_words(&until_hold(&stage, 1, "HookError").await?, &["neighbour is not allowed"])?;
    ensure!(inbox.letters("open").is_empty(), "the gate was called");
    stage.tidegate(&["promote", "shop"]).await?;
    until_baking(&stage, 1).await?;

    allow(&stage, json!([])).await?;
    stage.until_status(REFUSED, |status| condition(status, "Stalled")["reason"] == REFUSED).await?;
    let web = json!({"name": "web", "thresholdRange": {"max": 1}, "customMetric": {"web": {"url": "http://gate.neighbour/open"}}});
    let more = json!({"testLoaderImage": "mine:v1", "rolloutPolicy": with_metrics(json!([smoke, web]))});
    stage.apply(hub, &[merged(written, json!({"spec": more}))]).await?;
    until_check(&stage, 1, "Error", &["Job tenancy/", "allows none"]).await?;
    until_check(&stage, 1, "Error", &["neighbour is not allowed"]).await?;
    stage.tidegate(&["abort", "shop"]).await?;
    until_rolled_back(&stage, 1, "Aborted").await?;
    expect_no_canary(&stage, "eu-1").await?;
    let loader = member.get("Deployment", namespace, "shop-testloader").await?;
    ensure!(
        !loader.to_string().contains("mine:v1") && member.list("Job", namespace, "").await?.is_empty(),
        "{loader:#}"
    );

    stage.set_image(V1).await?;
    stage.until_status("the old template", |status| status["clusters"][0]["rejected"].is_null()).await?;
    hub.delete("Rollout", namespace, "shop").await?;
    stage.until_gone(hub, "Rollout", "shop").await?;
    assert_eq!(Vec::from_iter(member.list("Deployment", namespace, "").await?.iter().map(name)), ["shop"]);
    traffic.expect_no_loss(None)
}

#[tokio::test]
async fn an_application_gets_no_flux_object_that_reaches_past_its_namespace_or_its_fleet() -> Result<()> {
    let stage = Stage::new("tenant-flux", &["eu-1"]).await?;
    let (hub, namespace) = (stage.hub(), &*stage.namespace);
    allow(&stage, json!(["shop"])).await?;
    let _controller = stage.controller(&["--deny-url", "denied.example"]).await?;
    let asking = |url: &str, fleet: &str, sync: Value| {
        let sync = merged(json!({"path": "./", "targetNamespace": "shop"}), sync);
        let policy = json!({"name": "shop", "destination": {"fleet": fleet}, "kustomization": sync});
        let spec = json!({"source": {"gitRepository": {"url": url}}, "syncPolicies": [policy]});
        [merged(application(json!({})), json!({"spec": spec}))]
    };
    let git = "https://git.example/shop";
    let cases = [
        ("prod", json!({"targetNamespace": "kube-system"}), "kube-system is not allowed"),
        ("prod", json!({"dependsOn": [{"name": "a", "namespace": "other"}]}), "dependsOn"),
        ("prod", json!({"postBuild": {"substituteFrom": [{"kind": "Secret", "name": "eu-1"}]}}), "kubeconfig"),
        ("", json!({}), "serviceAccountName"),
    ];
    for (fleet, sync, words) in cases {
        stage.apply(hub, &asking(git, fleet, sync)).await?;
        expect_words(&until_reason(&stage, SHOP, "Stalled", REFUSED).await?, &[words])?;
    }
    stage.apply(hub, &asking("ssh://git@denied.example/shop", "prod", json!({}))).await?;
    until_reason(&stage, SHOP, "Stalled", "AddressNotAllowed").await?;
    for kind in ["GitRepository", "Kustomization"] {
        ensure!(hub.list(kind, namespace, "").await?.is_empty(), "a {kind} was made");
    }

    stage.apply(hub, &asking(git, "prod", json!({}))).await?;
    until_made(&stage, "Kustomization", &sync_name("eu-1")).await?;
    report(
        &stage,
        "GitRepository",
        "shop",
        "False",
        &format!("can't clone https://ana:{SENTINEL}@git.example"),
        json!({}),
    )
    .await?;
    until_reason(&stage, SHOP, "Delivered", "DeliveryFailed").await?;
    let status = hub.get("Application", namespace, "shop").await?["status"].to_string();
    ensure!(status.contains("***@git.example") && !status.contains(SENTINEL), "{status}");

    // Deleting the sync would have Flux prune, so only its owner's deletion may.
    allow(&stage, json!([])).await?;
    until_reason(&stage, SHOP, "Stalled", REFUSED).await?;
    hub.get("Kustomization", namespace, &sync_name("eu-1")).await?;
    hub.delete("Application", namespace, "shop").await?;
    stage.until_gone(hub, "Application", "shop").await?;
    stage.until_gone(hub, "Kustomization", &sync_name("eu-1")).await
}

#[tokio::test]
async fn the_operators_limits_hold_and_no_failure_repeats_a_credential_at_any_log_level() -> Result<()> {
    let (mut stage, inbox) = (stage("discreet", &["us-1"]).await?, Inbox::start().await?);
    stage.log_filter = "trace";
    let (hub, member, namespace) = (stage.hub(), stage.members[0], &*stage.namespace);
    stage.deploy(&workload(V1)).await?;
    member.expose(namespace, "gate", 80, inbox.port).await?;
    let by_name = secret_url(&format!("localhost:{}", inbox.port), "unlisted");
    store(&stage, "chat", json!({"address": by_name})).await?;
    store(&stage, "pass", json!({"token": format!("{SENTINEL}-token")})).await?;
    crate::credentials::allow(&stage, "pass", "127.0.0.1").await?;
    let controller = stage.controller(&["--allow-url", "http://127.0.0.1", "--allow-server", "127.0.0.1:1"]).await?;
    let is_refused = |live: &Value| live["status"].to_string().contains("--allow-server");
    stage.until(hub, "AttachedCluster", "us-1", "its server to be refused", is_refused).await?;
    drop(controller);

    let controller = stage.controller(&["--allow-url", "http://127.0.0.1", "--allow-server", "127.0.0.0/8"]).await?;
    let receivers = [receiver("slack", "chat", &["started"]), receiver("teams", "pass", &["started"])];
    let policy = |more: Value| merged(json!({"notifications": receivers}), more);
    stage.apply(hub, &[application(policy(with_gate(json!({"url": by_name}))))]).await?;
    stage.until_phase(0, "Ready").await?;
    stage.set_image(V2).await?;
    let mut said = until_message(&stage, &["localhost", "--allow-url"]).await?.to_string();

    let in_member = format!("http://gate.{namespace}/echo/{SENTINEL}-in-the-path?sig={SENTINEL}");
    let gates: [(_, &[&str]); 4] = [
        (json!({"url": inbox.url("echo")}), &["no entry to", "Basic ***"]),
        (json!({"url": inbox.url("echo"), "secretRef": {"name": "pass"}}), &["no entry to", "Bearer ***"]),
        (json!({"url": in_member}), &["no entry to", "None"]),
        (json!({"url": inbox.url("moved")}), &["HTTP 307", "not followed"]),
    ];
    for (gate, words) in gates {
        set_policy(&stage, policy(with_gate(gate))).await?;
        said += &until_message(&stage, words).await?.to_string();
    }

    point_at(&stage, "us-1", format!("http://ana:{SENTINEL}@127.0.0.1:{}/echo", inbox.port).into()).await?;
    let web =
        json!({"name": "web", "thresholdRange": {"max": 1}, "customMetric": {"web": {"url": inbox.url("broken")}}});
    let mut checks = with_metrics(json!([web, custom("own", "vector(1)")]));
    checks["trafficAnalysis"]["hooks"] = json!([{"name": "log", "type": "event", "url": inbox.url("echo")}]);
    set_policy(&stage, policy(checks)).await?;
    until_hold(&stage, 1, "CheckRemoved").await?;
    stage.tidegate(&["promote", "shop"]).await?;
    until_check(&stage, 1, "Error", &["HTTP 502"]).await?;
    until_check(&stage, 1, "Error", &["Prometheus at", "HTTP 403"]).await?;
    said += &stage.status().await?.to_string();
    stage.tidegate(&["abort", "shop", "--reason", &format!("see https://logs.example/?token={SENTINEL}")]).await?;
    until_rolled_back(&stage, 1, "Aborted").await?;

    until_failure(&stage, &["Secret chat", "--allow-url"]).await?;
    until_failure(&stage, &["Secret discreet/pass", "has no key `address`"]).await?;
    ensure!(inbox.letters("unlisted").is_empty() && inbox.letters("elsewhere").is_empty(), "a refused call was made");
    let log = controller.process.log();
    // kube says this, with the URL, of each request.
    ensure!(log.contains("an event was not delivered") && !log.contains("requesting"), "{log}");
    expect_discretion(&stage, &controller, &said).await
}
