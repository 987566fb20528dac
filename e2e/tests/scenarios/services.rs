//! Every type of Service, and any legal selector or name.

use crate::{common::*, member::*};

#[tokio::test]
async fn a_load_balancer_keeps_its_ports_with_the_longest_names_a_selector_of_expressions_and_a_budget() -> Result<()> {
    let (stage, long) = (stage("service-balancer", &["eu-1"]).await?, "s".repeat(63));
    let ports = json!([
        {"name": "web", "port": 8080, "targetPort": "web", "appProtocol": "http"},
        {"name": "api", "port": 9090, "targetPort": 9191, "appProtocol": "grpc"},
        {"name": "stats", "port": 8125, "protocol": "UDP"},
    ]);
    let annotations = json!({"external-dns.alpha.kubernetes.io/hostname": "shop.example.com"});
    let spec = json!({"type": "LoadBalancer", "externalTrafficPolicy": "Local", "sessionAffinity": "ClientIP", "ports": ports});
    let balancer = merged(service(), json!({"metadata": {"name": long, "annotations": annotations}, "spec": spec}));
    let expressions = json!([{"key": "app", "operator": "In", "values": ["shop"]}]);
    let selector = json!({"matchLabels": null, "matchExpressions": expressions});
    let template = |image| {
        let container = json!({"ports": [{"name": "web", "containerPort": 8000}, {"containerPort": 9191}]});
        merged(deployment(image, container), json!({"metadata": {"name": long}, "spec": {"selector": selector}}))
    };
    let budget = json!({"spec": {"selector": {"matchLabels": {"app": "shop"}}, "maxUnavailable": 1}});
    stage.deploy(&[balancer, object("policy/v1", "PodDisruptionBudget", "shop", budget), template(V1)]).await?;
    let before = live(&stage, "Service", &long).await?["spec"].take();
    let target = |port| Target::new(&stage.namespace, &long, port);
    until_served(stage.members[0], &target(8080).plain()).await?;
    until_served(stage.members[0], &target(8080)).await?;
    let (web, api) = (stage.traffic_to(&stage.members, target(8080))?, stage.traffic_to(&stage.members, target(9090))?);
    let names = json!({"workload": {"name": long}, "serviceName": long, "rolloutPolicy": endless_bake()});
    let _controller = adopt_with(&stage, application_with(names)).await?;

    stage.apply_to_members(&[template(V2)]).await?;
    until_baking(&stage, 1).await?;
    let counts_primary =
        |budget: &Value| budget["status"]["currentHealthy"] == 2 && budget["status"]["disruptionsAllowed"] == 1;
    stage.until(stage.members[0], "PodDisruptionBudget", "shop", "the primary to count", counts_primary).await?;
    stage.until_status("a passing check", |status| status["clusters"][0]["checks"][0]["result"] == "Pass").await?;
    promote(&stage, 1).await?;
    web.expect_only(V2).await?;
    expect_narrowed_with_inner_copies(&stage, &long, &before).await?;

    remove(&stage).await?;
    expect_no_trace(&stage, stage.members[0]).await?;
    assert_eq!(live(&stage, "Service", &long).await?["spec"], before);
    web.expect_only(V2).await?;
    for (traffic, port) in [(web, 8000), (api, 9191)] {
        traffic.expect_no_loss(None)?;
        assert_eq!(traffic.all().filter(|one| one.port != Some(port)).total(), 0);
        ensure!(traffic.all().filter(|one| one.role == "canary").total() > 0, "port {port} was not shifted");
    }
    Ok(())
}

/// Checks that only the selector of the Service differs from `before`, and that its copies stay inside the cluster.
async fn expect_narrowed_with_inner_copies(stage: &Stage, service: &str, before: &Value) -> Result<()> {
    let narrowed = json!({"selector": {ROLE: "primary", "tidegate.dev/clone-of": service}});
    assert_eq!(live(stage, "Service", service).await?["spec"], merged(before.clone(), narrowed));
    let inner: Vec<Value> =
        items(&before["ports"]).iter().map(|port| merged(port.clone(), json!({"nodePort": null}))).collect();
    let mut copies = stage.members[0].list("Service", &stage.namespace, "").await?;
    copies.retain(|one| name(one) != service);
    assert_eq!(copies.len(), 2);
    for copy in copies {
        let spec = &copy["spec"];
        assert_eq!((text(&spec["type"]), text(&spec["sessionAffinity"])), ("ClusterIP", "ClientIP"));
        assert_eq!(items(&spec["ports"]), inner);
        ensure!(!copy.to_string().contains("external-dns"), "a copy would be published in DNS");
    }
    Ok(())
}

#[tokio::test]
async fn a_headless_service_is_copied_as_one_and_given_back() -> Result<()> {
    let objects = [deployment(V1, json!({})), merged(service(), json!({"spec": {"clusterIP": "None"}}))];
    let stage = stage("service-headless", &["eu-1"]).await?;
    let traffic = serving(&stage, &objects).await?;
    let before = live(&stage, "Service", "shop").await?["spec"].take();
    let _controller = adopt(&stage, json!({})).await?;
    until_condition(&stage, "HeadlessService", &["service-headless/shop", "only gateways"]).await?;
    assert_eq!(live(&stage, "Service", "shop-canary").await?["spec"]["clusterIP"], "None");
    remove(&stage).await?;
    assert_eq!(live(&stage, "Service", "shop").await?["spec"], before);
    traffic.expect_only(V1).await?;
    traffic.expect_no_loss(None)
}

#[tokio::test]
async fn a_service_that_leads_to_no_pod_is_refused_and_nothing_is_written() -> Result<()> {
    let stage = stage("service-external", &["eu-1"]).await?;
    let external = json!({"spec": {"type": "ExternalName", "externalName": "shop.example.com"}});
    stage.apply_to_members(&[deployment(V1, json!({})), merged(service(), external)]).await?;
    let _controller = stage.controller(&[]).await?;
    stage.apply(stage.hub(), &[application(json!({}))]).await?;
    let status =
        until_condition(&stage, "Stalled", &["service-external/shop", "ExternalName", "spec.serviceName"]).await?;
    assert_eq!(condition(&status, "Stalled")["reason"], "ServiceUnusable");
    remove(&stage).await?;
    let written = writes(&stage, stage.members[0]).await?;
    ensure!(written.is_empty(), "{written:?}");
    Ok(())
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
