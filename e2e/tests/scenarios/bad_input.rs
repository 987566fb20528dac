//! Mistakes. Each gets a message with the object, the field and the cure, disturbs nothing else, and heals once mended.

use crate::common::*;

/// `cart`: another workload under the same controller, in the middle of a release for the whole test.
struct Bystander<'a> {
    stage: &'a Stage,
    requests: Load,
}

impl<'a> Bystander<'a> {
    async fn start(stage: &'a Stage, member: &Cluster) -> Result<Self> {
        let renamed = |object: Value| serde_json::from_str::<Value>(&object.to_string().replace("shop", "cart"));
        let selector = json!({"clusterSelector": {"matchLabels": {"site": member.name()}}});
        let rollout = merged(rollout(endless_bake()), json!({"spec": {"destination": selector}}));
        stage.apply(member, &[renamed(deployment(V1, json!({})))?, renamed(service())?]).await?;
        stage.apply(stage.hub(), &[renamed(rollout)?]).await?;
        stage.until(stage.hub(), "Rollout", "cart", "its adoption", |cart| cart["status"]["phase"] == "Ready").await?;
        let requests = member.load(Target::new(&stage.namespace, "cart", 8080), 20)?;
        stage.apply(member, &[renamed(deployment(V2, json!({})))?]).await?;
        let bystander = Bystander { stage, requests };
        bystander.expect_undisturbed().await?;
        Ok(bystander)
    }

    /// Its bake goes on, which takes passing checks, and it has lost no request.
    async fn expect_undisturbed(&self) -> Result<()> {
        let (stage, hub) = (self.stage, self.stage.hub());
        let baked = |cart: &Value| cart["status"]["release"]["progress"]["bakedMillis"].as_u64();
        let before = baked(&hub.get("Rollout", &stage.namespace, "cart").await?);
        stage.until(hub, "Rollout", "cart", "its bake to go on", |cart| baked(cart) > before).await?;
        let requests = self.requests.summary();
        ensure!(requests.failed() == 0, "{requests}");
        Ok(())
    }
}

/// Waits for a condition of an object on the hub to have all these words.
async fn until_told(stage: &Stage, kind: &str, name: &str, condition: &str, words: &[&str]) -> Result<()> {
    let says = |one: &Value| one["type"] == condition && expect_words(text(&one["message"]), words).is_ok();
    let is_told = |live: &Value| items(&live["status"]["conditions"]).iter().any(says);
    stage.until(stage.hub(), kind, name, &format!("{condition} with {words:?}"), is_told).await.map(drop)
}

async fn until_healed(stage: &Stage) -> Result<()> {
    stage.until_status("it to heal", |status| !condition(status, "Ready").is_null()).await.map(drop)
}

/// The stage has an adopted workload, which these mistakes must not disturb.
async fn expect_nonsense_to_be_refused_by_the_api_server_and_by_lint(stage: &Stage) -> Result<()> {
    let weights = |weights: Value| json!({"trafficRouting": {"canaryStrategy": {"stepWeights": weights}}});
    let mistakes = [
        (json!({"drainSecond": 5}), ["rolloutPolicy.drainSecond", "not declared"], "drainSeconds"),
        (weights(json!([50, 150])), ["stepWeights[1]", "less than or equal to 100"], "100"),
        (weights(json!([50, 10])), ["stepWeights", "above the one before"], "[5, 25, 50]"),
        (
            json!({"trafficAnalysis": {"metrics": [{"name": "errors"}]}}),
            ["metrics[0]", "add customMetric.query"],
            "customMetric.query",
        ),
    ];
    let (file, before) = (stage.dir.join("mistake.yaml"), stage.until_phase(0, "Ready").await?);
    for (policy, [field, rule], cure) in mistakes {
        for object in [application(policy.clone()), rollout(policy)] {
            let Err(refusal) = stage.apply(stage.hub(), std::slice::from_ref(&object)).await else {
                anyhow::bail!("accepted: {object}");
            };
            expect_words(&refusal.root_cause().to_string(), &[text(&object["kind"]), "shop", field, rule])?;

            std::fs::write(&file, serde_saphyr::to_string(&object)?)?;
            let linted = stage.run(&["lint", &file.to_string_lossy()]).await?;
            let report = String::from_utf8([linted.stdout, linted.stderr].concat())?;
            ensure!(!linted.status.success(), "lint passed it: {report}");
            expect_words(&report, &["mistake.yaml", "shop", field, cure])?;
        }
    }
    assert_eq!(stage.until_phase(0, "Ready").await?["observedGeneration"], before["observedGeneration"]);
    Ok(())
}

#[tokio::test]
async fn a_fleet_of_over_500_clusters_is_refused() -> Result<()> {
    let stage = stage("fleet-too-large", &[]).await?;
    let list = async |size: usize| {
        let clusters = Vec::from_iter((0..size).map(|at| json!({"kind": "AttachedCluster", "name": format!("c{at}")})));
        let fleet = json!({"apiVersion": "fleet.kurator.dev/v1alpha1", "kind": "Fleet", "metadata": {"name": "all"}});
        stage.apply(stage.hub(), &[merged(fleet, json!({"spec": {"clusters": clusters}}))]).await
    };
    list(500).await?;
    let Err(refusal) = list(501).await else { anyhow::bail!("accepted") };
    expect_words(&refusal.root_cause().to_string(), &["spec.clusters", "at most 500"])
}

#[tokio::test]
async fn a_missing_secret_or_an_unusable_kubeconfig_cuts_off_only_that_cluster() -> Result<()> {
    let (stage, controller, traffic) = adopted("credentials", &["eu-1", "ap-1"], json!({})).await?;
    let bystander = Bystander::start(&stage, stage.members[1]).await?;
    let good = stage.members[0].service_account_kubeconfig(&stage.namespace, "tidegate").await?;
    let expect_told = async |words: &[&str]| {
        let words = [&["AttachedCluster eu-1", "spec.kubeconfig"], words].concat();
        until_told(&stage, "AttachedCluster", "eu-1", "Ready", &words).await?;
        until_told(&stage, "Rollout", "shop", "Ready", &words).await?;
        until_told(&stage, "Fleet", "prod", "Ready", &["not ready: eu-1"]).await?;
        bystander.expect_undisturbed().await
    };

    stage.hub().delete("Secret", &stage.namespace, "eu-1").await?;
    expect_told(&["Secret credentials/eu-1", "create it"]).await?;

    stage.store_kubeconfig("eu-1", &format!("{}  - [", good.text())).await?;
    expect_told(&["is not valid", "kubectl config view"]).await?;

    let trace = stage.dir.join("exec-ran");
    let exec = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "/bin/touch", "args": [trace]});
    let with_exec = good.text().replace(&format!("token: \"{}\"", good.token), &format!("exec: {exec}"));
    stage.store_kubeconfig("eu-1", &with_exec).await?;
    expect_told(&["`exec`", "use a token", "--allow-external-credentials"]).await?;
    ensure!(!trace.exists(), "the kubeconfig's program was run");

    stage.store_kubeconfig("eu-1", &good.text()).await?;
    until_healed(&stage).await?;
    stage.until(stage.hub(), "Fleet", "prod", "Ready", |fleet| fleet["status"]["phase"] == "Ready").await?;
    ensure!(!controller.process.log().contains(&good.token), "the token was logged");
    traffic.expect_only(V1).await?;
    traffic.expect_no_loss(None)
}

#[tokio::test]
async fn missing_objects_nonsense_bad_promql_and_a_second_rollout_are_each_named_and_disturb_nothing() -> Result<()> {
    let stage = stage("mistakes", &["us-1"]).await?;
    let _controller = stage.controller(&[]).await?;
    let bystander = Bystander::start(&stage, stage.members[0]).await?;
    let traffic = expect_a_missing_fleet_workload_service_or_port_to_be_named(&stage, &bystander).await?;
    expect_nonsense_to_be_refused_by_the_api_server_and_by_lint(&stage).await?;
    traffic.expect_only(V1).await?;

    let rival = |name: &str| merged(rollout(json!({})), json!({"metadata": {"name": name}}));
    stage.apply(stage.hub(), &[rival("a-second"), rival("a-third")]).await?;
    for name in ["a-second", "a-third"] {
        until_told(&stage, "Rollout", name, "Stalled", &["Rollout mistakes/", "spec.workload", "remove one"]).await?;
    }
    // A Rollout that never had the workload has nothing to hand back.
    stage.hub().delete("Rollout", &stage.namespace, "a-third").await?;
    stage.until_gone(stage.hub(), "Rollout", "a-third").await?;

    expect_bad_promql_to_be_found_before_a_canary_depends_on_it(&stage, &bystander, &traffic).await?;

    // The second Rollout waits through that release, and until the first has gone.
    until_told(&stage, "Rollout", "a-second", "Stalled", &["Rollout mistakes/shop"]).await?;
    stage.hub().delete("Application", &stage.namespace, "shop").await?;
    stage.until_gone(stage.hub(), "Rollout", "shop").await?;
    let has_it = |second: &Value| !condition(&second["status"], "Ready").is_null();
    stage.until(stage.hub(), "Rollout", "a-second", "its adoption", has_it).await?;
    traffic.expect_only(V2).await?;
    traffic.expect_no_loss(None)
}

/// Creates `shop` piece by piece until it is adopted, and returns its requests.
async fn expect_a_missing_fleet_workload_service_or_port_to_be_named(
    stage: &Stage,
    bystander: &Bystander<'_>,
) -> Result<Traffic> {
    let aim_at = async |fleet: &str, port: u16| {
        let mut application = application(json!({}));
        application["spec"]["syncPolicies"][0]["destination"]["fleet"] = fleet.into();
        application["spec"]["syncPolicies"][0]["rollout"]["port"] = port.into();
        stage.apply(stage.hub(), &[application]).await
    };
    let expect_stall = async |words: &[&str]| {
        until_told(stage, "Application", "shop", "Stalled", &[&["Rollout shop"], words].concat()).await?;
        bystander.expect_undisturbed().await
    };
    let no_fleet = ["Fleet mistakes/prud", "spec.destination.fleet", "create it"];
    let no_port = ["us-1", "Service mistakes/shop", "no port 80;", "set spec.port to one that it has: 8080"];

    aim_at("prud", 80).await?;
    expect_stall(&no_fleet).await?;
    aim_at("prod", 80).await?;
    expect_stall(&["us-1", "Deployment mistakes/shop", "spec.workload", "create it"]).await?;
    stage.deploy(&[deployment(V1, json!({}))]).await?;
    expect_stall(&["us-1", "Service mistakes/shop", "spec.serviceName", "create it"]).await?;
    let traffic = serving(stage, &[service()]).await?;
    expect_stall(&no_port).await?;
    aim_at("prod", 8080).await?;
    until_healed(stage).await?;

    // The same slips in a workload that is already adopted leave it serving.
    aim_at("prud", 8080).await?;
    expect_stall(&no_fleet).await?;
    aim_at("prod", 80).await?;
    expect_stall(&no_port).await?;
    traffic.expect_only(V1).await?;
    aim_at("prod", 8080).await?;
    until_healed(stage).await?;
    traffic.expect_only(V1).await?;
    Ok(traffic)
}

/// `V2` is released once the query is mended.
async fn expect_bad_promql_to_be_found_before_a_canary_depends_on_it(
    stage: &Stage,
    bystander: &Bystander<'_>,
    traffic: &Traffic,
) -> Result<()> {
    let asking = |query: &str| {
        let metric = json!({"name": "mine", "thresholdRange": {"max": 1}, "customMetric": {"query": query}});
        json!({"trafficAnalysis": {"metrics": [metric]}})
    };
    set_policy(stage, asking("sum(rate(up[1m])")).await?;
    stage.set_image(V2).await?;
    let field = "metrics[0].customMetric.query";
    until_told(stage, "Application", "shop", "Stalled", &["Rollout shop", field, "parse error", "correct it"]).await?;
    bystander.expect_undisturbed().await?;
    set_policy(stage, asking("up{job=\"{{ tagret }}\"}")).await?;
    until_told(stage, "Application", "shop", "Stalled", &[field, "`tagret`", "use name, namespace, target"]).await?;
    bystander.expect_undisturbed().await?;
    traffic.sample().await?;
    expect_no_canary(stage, "us-1").await?;
    assert_eq!(traffic.all().to_image(V2), 0);

    set_policy(stage, asking("vector(0)")).await?;
    stage.until_phase(1, "Succeeded").await.map(drop)
}
