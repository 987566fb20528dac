//! docs/guides/getting-started.md and upgrading.md, followed as they are written, by a real shell with the real kubectl
//! and Helm.

use std::{process::Command, time::Duration};

use crate::{
    common::*,
    terminal::{Terminal, commands},
};

/// The page's, and so no other test's.
const NAMESPACE: &str = "web";
const SYSTEM: &str = "tidegate-system";

/// The lab's pods run no image, so this is the chart's pod: its arguments and its service account, but on loopback.
async fn start_controller(lab: &Lab, hub: &Cluster) -> Result<Controller> {
    let pod = hub.get("Deployment", SYSTEM, "tidegate").await?["spec"]["template"]["spec"].take();
    let (kubeconfig, address) = (lab.scratch_dir("chart")?.join("kubeconfig"), format!("127.0.0.1:{}", free_port()?));
    hub.service_account_kubeconfig(SYSTEM, text(&pod["serviceAccountName"])).await?.write(&kubeconfig)?;
    let arguments = items(&pod["containers"][0]["args"]).iter().map(text).filter(|one| !one.starts_with("--listen="));
    let mut command = Command::new(binary()?);
    command.env_clear().env("KUBECONFIG", kubeconfig).args(arguments).args(["--listen", &address, "-n", SYSTEM]);
    Ok(Controller { process: lab.spawn("chart-controller", command)?, url: format!("http://{address}") })
}

/// What the page says that a member has, under steady requests.
async fn furnish(member: &Cluster) -> Result<Load> {
    member.create_namespace("monitoring", &[]).await?;
    member.expose("monitoring", "prometheus", 9090, member.prometheus().address().port()).await?;
    member.create_namespace(NAMESPACE, &[("istio-injection", "enabled")]).await?;
    // Slow enough that the machine's own delays don't make up their latency.
    member.set_behaviour(Pods::in_namespace(NAMESPACE), Behaviour::new().latency(Duration::from_millis(100)));
    for object in workload(V1) {
        member.apply(NAMESPACE, &object.to_string()).await?;
    }
    member.kubectl(&["-n", NAMESPACE, "rollout", "status", "deployment/shop"]).await?;
    let target = Target::new(NAMESPACE, "shop", 8080);
    until_served(member, &target).await?;
    let load = member.load(target, 20)?;
    crate::doctor::until_counted(member, NAMESPACE).await.map(|()| load)
}

#[tokio::test]
async fn the_page_leads_from_the_chart_to_a_release_with_only_the_shipped_roles() -> Result<()> {
    let lab = Lab::shared(lab_options()).await?;
    let members = [lab.cluster("eu-1"), lab.cluster("us-1")];
    // The chart's controller acts in every namespace, so it can't share a hub.
    let (hub, eu, us) = tokio::try_join!(lab.add_cluster("first-hub", &[]), furnish(members[0]), furnish(members[1]))?;
    // The page's apply would conflict with CRDs that differ from the chart's.
    hub.install_crds(repository().join("crds")).await?;
    let page = std::fs::read_to_string(repository().join("docs/guides/getting-started.md"))?;
    // The current context is at first a member's.
    let mut contexts = Vec::from_iter(members.iter().map(|member| member.kubeconfig().clone()));
    contexts.push(Kubeconfig { name: "hub".into(), ..hub.kubeconfig().clone() });
    let (mut terminal, mut controller, mut transcript) =
        (Terminal::open(lab, NAMESPACE, &contexts)?, None, String::new());
    terminal.variables.extend([("IMAGE", "tidegate".into()), ("TAG", "next".into())]);
    // Before its first step, the page builds the binary and the image.
    for line in commands(page.split_once("\n## 1. ").map_or("", |(_, steps)| steps)) {
        transcript += &terminal.run(&line).await?;
        if line.starts_with("helm ") {
            controller = Some(start_controller(lab, &hub).await?);
        }
    }

    let table =
        page.split_once("```text\n").and_then(|(_, rest)| rest.split_once("```")).map_or("?", |(table, _)| table);
    let said =
        [table, "hub: Fleet web/prod created", "hub: Fleet web/prod updated", "router istio", "0 errors, 0 warnings"];
    expect_words(&transcript, &said)?;
    expect_words(&transcript, &["shop  Succeeded  release 1  shop:v2", "pilot  eu-1", "rest   us-1"])?;
    for (member, load) in members.into_iter().zip([eu, us]) {
        let handed_back = |live: &Value| live["status"]["availableReplicas"] == 2;
        eventually("the Deployment to be handed back", PATIENCE, || async {
            ensure!(handed_back(&member.get("Deployment", NAMESPACE, "shop").await?), "it is parked");
            Ok(())
        })
        .await?;
        let all = load.stop().await;
        ensure!(
            all.failed() == 0 && all.filter(|one| one.role == "canary").total() > 0 && all.to_image(V2) > 0,
            "{all}"
        );
    }
    for cluster in members.into_iter().chain([&hub]) {
        let requests = cluster.audit().await?.service_account(SYSTEM, "tidegate");
        let refused: Vec<_> = requests.entries.iter().filter(|entry| entry.status == 403).collect();
        ensure!(refused.is_empty(), "the role in {} lacks something: {refused:?}", cluster.name());
        ensure!(
            !requests.writes().namespace(NAMESPACE).entries.is_empty(),
            "its account wrote nothing in {}",
            cluster.name()
        );
    }
    ensure!(controller.as_ref().is_some_and(|one| !one.process.log().contains("eyJ")), "a token is in the log");

    init_says_what_it_cannot_find(&terminal).await?;
    // Helm takes the installation over. kubectl would otherwise keep its claim to the image.
    hub.delete("Deployment", SYSTEM, "tidegate").await?;
    terminal.run("helm install tidegate charts/tidegate -n tidegate-system --take-ownership --force-conflicts").await?;
    terminal.follow("upgrading", "Upgrade tidegate", 0, &["has been upgraded"]).await?;
    terminal.follow("upgrading", "Update the members", 0, &["tidegate-member unchanged", "0 failures"]).await?;
    join_can_be_repeated(&terminal, &hub, members[0]).await?;
    leave_removes_what_join_made_unless_it_is_still_used(&terminal, &hub).await?;
    drop(controller);
    join_works_with_kurators_kinds(&terminal, &hub).await
}

async fn init_says_what_it_cannot_find(terminal: &Terminal) -> Result<()> {
    let own = terminal.run("tidegate init deploy/shop -n web --from us-1 | tee full.yaml").await?;
    expect_words(&own, &["web/shop in us-1", "compare: {}", "bakeSeconds: 300", "[5, 25, 50]"])?;
    terminal.run("kubectl apply --dry-run=server -f full.yaml").await?;
    terminal.refused("tidegate init deploy/cart -n web", &["no Deployment web/cart in eu-1, us-1"]).await?;
    terminal.refused("tidegate init deploy/shop", &["only the hub is read"]).await
}

async fn join_can_be_repeated(terminal: &Terminal, hub: &Cluster, eu: &Cluster) -> Result<()> {
    let again = terminal.run("tidegate join eu-1 -n web --fleet prod").await?;
    ensure!(again.contains("unchanged") && !again.contains("created") && !again.contains("updated"), "{again}");
    terminal.refused("tidegate join eu-1 -n web --fleet prod --name other", &["joined already, as eu-1"]).await?;
    terminal.refused("tidegate join hub -n web --fleet prod --name eu-1", &["another cluster", "--replace"]).await?;
    ensure!(hub.find("ClusterRole", "", "tidegate-member").await?.is_none(), "a refused join wrote something");

    // A role that was cut, a token that was revoked, and another way for the hub to get there.
    eu.patch("ClusterRole", "", "tidegate-member", json!({"rules": []})).await?;
    eu.delete("ServiceAccount", SYSTEM, "tidegate").await?;
    let link = eu.link()?;
    let server = link.kubeconfig(eu.kubeconfig()).server;
    let mended = terminal.run(&format!("tidegate join eu-1 -n web --fleet prod --label a=b --server {server}")).await?;
    expect_words(
        &mended,
        &["tidegate-member updated", "tidegate-system/tidegate created", "eu-1-tidegate updated", &server],
    )?;
    eventually("the controller to use the other address", PATIENCE, || async {
        ensure!(!link.requests().is_empty(), "no request came");
        Ok(())
    })
    .await?;
    expect_words(
        &terminal.run("tidegate join eu-1 -n web --fleet prod").await?,
        &["eu-1-tidegate unchanged", &server],
    )?;
    eventually("doctor to pass", PATIENCE, || terminal.run("tidegate doctor -n web")).await?;
    let attached = hub.get("AttachedCluster", NAMESPACE, "eu-1").await?;
    assert_eq!(attached["metadata"]["labels"], json!({"ring": "pilot", "a": "b"}));
    Ok(())
}

/// The hub is the member here, as other tests need the guards in theirs.
async fn leave_removes_what_join_made_unless_it_is_still_used(terminal: &Terminal, hub: &Cluster) -> Result<()> {
    for namespace in ["one", "two"] {
        terminal.run(&format!("tidegate join hub -n {namespace} --fleet prod")).await?;
    }
    terminal.expect("tidegate leave hub -n one", 0, &["Secret one/hub-tidegate deleted", "namespace two"]).await?;
    hub.get("ClusterRole", "", "tidegate-member").await?;
    terminal.expect("tidegate leave hub -n two --member-context hub", 0, &["tidegate-member deleted"]).await?;
    let made = [
        ("ClusterRole", "", "tidegate-member"),
        ("ServiceAccount", SYSTEM, "tidegate-member"),
        ("AttachedCluster", "two", "hub"),
        ("Secret", "two", "hub-tidegate"),
    ];
    for (kind, namespace, name) in made {
        assert_eq!(hub.find(kind, namespace, name).await?, None);
    }
    hub.get("ServiceAccount", SYSTEM, "tidegate").await?;
    terminal.refused("tidegate leave hub -n two", &["no member hub"]).await
}

async fn join_works_with_kurators_kinds(terminal: &Terminal, hub: &Cluster) -> Result<()> {
    let join = |member: &str| format!("tidegate join {member} -n beside --fleet prod --prometheus http://a.b:9090");
    terminal.run(&join("us-1")).await?;
    hub.install(Crds::Kurator).await?;
    eventually("the API server to use the new schema", PATIENCE, || async {
        let attached = hub.get("AttachedCluster", "beside", "us-1").await?;
        ensure!(attached["spec"]["prometheus"].is_null(), "{attached}");
        Ok(())
    })
    .await?;
    // The first exists already and the second doesn't, and the API server words the two refusals differently.
    for member in ["us-1", "eu-1"] {
        terminal.run(&format!("{} -o json", join(member))).await?;
        let attached = hub.get("AttachedCluster", "beside", member).await?;
        assert_eq!(attached["metadata"]["annotations"]["tidegate.dev/prometheus"], "http://a.b:9090");
    }
    Ok(())
}
