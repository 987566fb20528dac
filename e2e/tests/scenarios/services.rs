//! Every type of Service, and any legal selector or name.

use crate::{common::*, member::*};

#[tokio::test]
async fn a_load_balancer_keeps_its_ports_and_each_port_reaches_its_own() -> Result<()> {
    let ports = json!([
        {"name": "web", "port": 8080, "targetPort": "web", "appProtocol": "http"},
        {"name": "api", "port": 9090, "targetPort": 9191, "appProtocol": "grpc"},
        {"name": "stats", "port": 8125, "protocol": "UDP"},
    ]);
    let annotations = json!({"external-dns.alpha.kubernetes.io/hostname": "shop.example.com"});
    let spec = json!({"type": "LoadBalancer", "externalTrafficPolicy": "Local", "ports": ports});
    let objects = [
        deployment(V1, json!({"ports": [{"name": "web", "containerPort": 8000}, {"containerPort": 9191}]})),
        merged(service(), json!({"metadata": {"annotations": annotations}, "spec": spec})),
    ];
    let stage = stage("service-balancer", &["eu-1"]).await?;
    let web = serving(&stage, &objects).await?;
    let api = stage.traffic_to(&stage.members, Target::new(&stage.namespace, "shop", 9090))?;
    let before = live(&stage, "Service", "shop").await?["spec"].take();
    let _controller = adopt(&stage, json!({})).await?;
    stage.set_image(V2).await?;
    stage.until_phase(1, "Succeeded").await?;

    let after = live(&stage, "Service", "shop").await?["spec"].take();
    assert_eq!(after, merged(before.clone(), json!({"selector": {ROLE: "primary", "tidegate.dev/clone-of": "shop"}})));
    let inner: Vec<Value> =
        items(&before["ports"]).iter().map(|port| merged(port.clone(), json!({"nodePort": null}))).collect();
    for copy in ["shop-primary", "shop-canary"] {
        let copy = live(&stage, "Service", copy).await?;
        assert_eq!((text(&copy["spec"]["type"]), items(&copy["spec"]["ports"])), ("ClusterIP", &*inner));
        ensure!(!copy.to_string().contains("external-dns"), "a copy would be published in DNS");
    }
    for (traffic, port) in [(web, 8000), (api, 9191)] {
        traffic.expect_no_loss(None)?;
        assert_eq!(traffic.all().filter(|one| one.port != Some(port)).total(), 0);
        ensure!(traffic.all().filter(|one| one.role == "canary").total() > 0, "port {port} was not shifted");
    }
    Ok(())
}

#[tokio::test]
async fn a_headless_service_is_copied_as_one_released_and_given_back() -> Result<()> {
    let objects = [deployment(V1, json!({})), merged(service(), json!({"spec": {"clusterIP": "None"}}))];
    let stage = stage("service-headless", &["eu-1"]).await?;
    let traffic = serving(&stage, &objects).await?;
    let before = live(&stage, "Service", "shop").await?["spec"].take();
    let _controller = adopt(&stage, json!({})).await?;
    stage.set_image(V2).await?;
    stage.until_phase(1, "Succeeded").await?;
    until_condition(&stage, "HeadlessService", &["service-headless/shop", "only gateways"]).await?;
    assert_eq!(live(&stage, "Service", "shop-canary").await?["spec"]["clusterIP"], "None");
    remove(&stage).await?;
    assert_eq!(live(&stage, "Service", "shop").await?["spec"], before);
    traffic.expect_only(V2).await?;
    traffic.expect_no_loss(None)
}

#[tokio::test]
async fn a_service_that_leads_to_no_pod_is_refused_and_nothing_is_written() -> Result<()> {
    let refused = async |namespace: &str, spec: Value, words: &[&str]| {
        let stage = stage(namespace, &["eu-1"]).await?;
        stage.apply_to_members(&[deployment(V1, json!({})), merged(service(), json!({"spec": spec}))]).await?;
        let _controller = stage.controller(&[]).await?;
        stage.apply(stage.hub(), &[application(json!({}))]).await?;
        let status = until_condition(&stage, "Stalled", words).await?;
        assert_eq!(condition(&status, "Stalled")["reason"], "ServiceUnusable");
        remove(&stage).await?;
        let written = writes(&stage, stage.members[0]).await?;
        ensure!(written.is_empty(), "{written:?}");
        Ok(())
    };
    let external = json!({"type": "ExternalName", "externalName": "shop.example.com"});
    tokio::try_join!(
        refused("service-external", external, &["service-external/shop", "ExternalName", "spec.serviceName"]),
        refused("service-manual", json!({"selector": null}), &["service-manual/shop", "no selector"]),
    )
    .map(drop)
}

#[tokio::test]
async fn a_node_port_the_longest_names_and_a_selector_of_expressions_work_and_a_disruption_budget_still_counts()
-> Result<()> {
    let (stage, long) = (stage("service-long", &["eu-1"]).await?, "s".repeat(63));
    let named = json!({"metadata": {"name": long}});
    let expressions = json!([{"key": "app", "operator": "In", "values": ["shop"]}]);
    let selector = json!({"spec": {"selector": {"matchLabels": null, "matchExpressions": expressions}}});
    let template = |image| merged(merged(deployment(image, json!({})), named.clone()), selector.clone());
    let budget = json!({"spec": {"selector": {"matchLabels": {"app": "shop"}}, "maxUnavailable": 1}});
    let budget = object("policy/v1", "PodDisruptionBudget", "shop", budget);
    let node_port = merged(service(), json!({"spec": {"type": "NodePort", "sessionAffinity": "ClientIP"}}));
    stage.deploy(&[merged(node_port, named.clone()), budget, template(V1)]).await?;
    let before = live(&stage, "Service", &long).await?["spec"].take();
    let target = Target::new(&stage.namespace, &long, 8080);
    until_served(stage.members[0], &target).await?;
    let traffic = stage.traffic_to(&stage.members, target)?;
    let _controller = stage.controller(&[]).await?;
    let names = json!({"workload": {"name": long}, "serviceName": long, "rolloutPolicy": endless_bake()});
    stage.apply(stage.hub(), &[application_with(names)]).await?;
    stage.until_phase(0, "Ready").await?;

    stage.apply_to_members(&[template(V2)]).await?;
    until_baking(&stage, 1).await?;
    let counts_primary =
        |budget: &Value| budget["status"]["currentHealthy"] == 2 && budget["status"]["disruptionsAllowed"] == 1;
    stage.until(stage.members[0], "PodDisruptionBudget", "shop", "the primary to count", counts_primary).await?;
    stage.until_status("a passing check", |status| status["clusters"][0]["checks"][0]["result"] == "Pass").await?;
    promote(&stage, 1).await?;
    traffic.expect_only(V2).await?;
    let services = stage.members[0].list("Service", &stage.namespace, "").await?;
    let copies = services.iter().filter(|one| name(one) != long).map(|copy| &copy["spec"]);
    let copies = Vec::from_iter(copies.map(|spec| (text(&spec["type"]), text(&spec["sessionAffinity"]))));
    assert_eq!(copies, [("ClusterIP", "ClientIP"); 2]);
    remove(&stage).await?;
    expect_no_trace(&stage, stage.members[0]).await?;
    assert_eq!(live(&stage, "Service", &long).await?["spec"], before);
    traffic.expect_only(V2).await?;
    traffic.expect_no_loss(None)
}

#[tokio::test]
async fn a_version_label_in_the_selector_can_change_with_the_release() -> Result<()> {
    let versioned = |image: &str, version: &str| {
        let labels = json!({"spec": {"template": {"metadata": {"labels": {"version": version}}}}});
        let selector = json!({"spec": {"selector": {"version": version}}});
        [merged(deployment(image, json!({})), labels), merged(service(), selector)]
    };
    let (stage, _controller, early) = adopted_with("service-version", &versioned(V1, "1"), json!({})).await?;
    early.expect_no_loss(None)?;

    // The user's own apply leaves the Service without pods until it is repaired, which only plain callers notice.
    let meshed = stage.members[0].load(Target::new(&stage.namespace, "shop", 8080), 20)?;
    stage.apply_to_members(&versioned(V2, "2")).await?;
    stage.until_status("the release to open", |status| status["release"]["number"] == 1).await?;
    let traffic = stage.traffic()?;
    stage.until_phase(1, "Succeeded").await?;
    traffic.expect_only(V2).await?;

    // Going back, even a slow proxy must have let go of the label before the pods do.
    stage.apply(stage.hub(), &[application(json!({"drainSeconds": 4}))]).await?;
    let drains = |rollout: &Value| rollout["spec"]["rolloutPolicy"]["drainSeconds"] == 4;
    stage.until(stage.hub(), "Rollout", "shop", "the longer drain", drains).await?;
    stage.members[0].set_lag(&stage.namespace, LAG * 6);
    stage.tidegate(&["undo", "shop"]).await?;
    stage.until_phase(2, "RolledBack").await?;
    traffic.expect_only(V1).await?;
    stage.apply_to_members(&versioned(V1, "1")).await?;
    until_condition(&stage, "Ready", &[]).await?;
    remove(&stage).await?;
    expect_handed_back(&stage, stage.members[0], V1).await?;
    assert_eq!(live(&stage, "Service", "shop").await?["spec"]["selector"], json!({"app": "shop", "version": "1"}));
    ensure!(meshed.summary().failed() == 0, "{}", meshed.summary());
    let is_deleted = |write: &AuditEntry| write.resource == "virtualservices" && write.verb == "delete";
    assert_eq!(writes(&stage, stage.members[0]).await?.into_iter().filter(is_deleted).count(), 1, "only on removal");
    traffic.expect_no_loss(None)
}
