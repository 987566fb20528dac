//! docs/guides/on-call.md, followed as it is written.

use crate::{common::*, drill::*, member::*, terminal::Terminal};

const GUIDE: &str = "on-call";

async fn until_event(stage: &Stage, kind: &str, words: &[&str]) -> Result<()> {
    eventually(&format!("an Event on the {kind} with {words:?}"), PATIENCE, || async {
        let events = stage.hub().list("Event", &stage.namespace, "").await?;
        let mut own = events.iter().filter(|event| event["involvedObject"]["kind"] == kind);
        ensure!(own.any(|event| expect_words(text(&event["message"]), words).is_ok()), "{events:?}");
        Ok(())
    })
    .await
}

/// A worker that is released beside `shop`, and a Rollout that has nothing to abort.
fn neighbours() -> (Value, [Value; 2]) {
    let labels = json!({"app": "mailer"});
    let spec = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}}});
    let workload = merged(deployment(V1, json!({})), json!({"metadata": {"name": "mailer"}, "spec": spec}));
    let rollout = |name: &str| {
        let block =
            json!({"trafficRoutingProvider": "none", "serviceName": null, "port": null, "workload": {"name": name}});
        let policy = merged(endless_bake(), json!({"trafficAnalysis": {"metrics": null}}));
        merged(rollout(policy), json!({"metadata": {"name": name, "labels": {"team": "mail"}}, "spec": block}))
    };
    (workload, ["mailer", "absent"].map(rollout))
}

#[tokio::test]
async fn an_incident_is_stopped_fixed_through_a_freeze_undone_recorded_and_left_without_the_hub() -> Result<()> {
    // The commands act in every namespace, so the hub can't be shared.
    let stage = Stage::with_own_hub("incident", &["eu-1"], &[]).await?;
    let (terminal, (mailer, rollouts)) = (Terminal::of(&stage)?, neighbours());
    let traffic = serving(&stage, &[workload(V1), vec![mailer]].concat()).await?;
    stage.apply(stage.hub(), &rollouts).await?;
    let controller = adopt(&stage, endless_bake()).await?;
    let mailer_is = async |phase: &str| {
        stage.until(stage.hub(), "Rollout", "mailer", phase, |live| live["status"]["phase"] == phase).await
    };
    mailer_is("Ready").await?;
    terminal.run("kubectl --context eu-1 -n web set image deployment/shop deployment/mailer app=shop:v2").await?;
    until_baking(&stage, 1).await?;
    mailer_is("Progressing").await?;
    terminal.follow(GUIDE, "Find out what happened", 0, &["mailer", "shop  Progressing  release 1", "Open"]).await?;

    let paused = terminal.run("tidegate pause -l team=mail -n web --dry-run").await?;
    ensure!(paused.contains("would be stored for mailer") && !paused.contains("shop"), "{paused}");
    terminal.refused("tidegate abort -A", &["--all"]).await?;
    terminal
        .refused(
            "tidegate pause nothing absent mailer -n web",
            &["no Rollout", "refused for absent", "stored for mailer"],
        )
        .await?;
    let said = ["Fleet prod is frozen", "abort is accepted for mailer", "abort is accepted for shop", "skipped 1 of 3"];
    terminal.follow(GUIDE, "Stop everything", 0, &said).await?;
    stage.until_phase(1, "RolledBack").await?;
    mailer_is("RolledBack").await?;
    traffic.expect_only(V1).await?;

    // Only the release that is let through moves, and it still has its checks.
    terminal.follow(GUIDE, "After a rollback", 0, &["retry is accepted"]).await?;
    terminal.run("tidegate retry mailer -n web").await?;
    until_message(&stage, &["frozen", "`tidegate promote shop -n incident --override-freeze"]).await?;
    terminal.follow(GUIDE, "Ship a hotfix through a freeze", 0, &["promote is accepted"]).await?;
    until_baking(&stage, 2).await?;
    until_checks_pass(&stage, 1).await?;
    terminal.follow(GUIDE, "If a release is stuck", 0, &["promote is accepted"]).await?;
    stage.until_phase(2, "Succeeded").await?;
    assert_eq!(mailer_is("Paused").await?["status"]["release"]["hold"]["reason"], "Frozen");
    terminal.follow(GUIDE, "End the freeze", 0, &["freeze by admin: checkout errors", "unfreeze by admin"]).await?;
    until_event(&stage, "Fleet", &["freeze by admin: checkout errors"]).await?;
    until_event(&stage, "Fleet", &["unfreeze by admin"]).await?;

    let said = ["it takes back release 2", "succeeded", "undo of release 2, from shop:v2 to shop:v1"];
    terminal.follow(GUIDE, "Undo a release that has succeeded", 0, &said).await?;
    traffic.expect_only(V1).await?;
    terminal.run("kubectl -n web delete events --all").await?;
    let recorded = [
        "Undone",
        "shop:v2 → shop:v1",
        "abort by admin: checkout errors",
        "--override-freeze by admin: fixes checkout",
    ];
    terminal.expect("tidegate history shop -n web", 0, &recorded).await?;

    // An abort that directly follows the change doesn't miss its release.
    stage.set_image(V3).await?;
    stage.until_status("the change to be seen", |status| condition(status, "Stalled").is_null()).await?;
    terminal.follow(GUIDE, "On call", 0, &["abort is stored for shop, at release 4"]).await?;
    stage.until_phase(4, "RolledBack").await?;

    // The hub is lost while the Deployment has a rejected template. The terminal's current context is still the hub's.
    drop(controller);
    stage.hub().stop();
    terminal.refused("tidegate status shop -n web", &["hub"]).await?;
    terminal.follow(GUIDE, "If the hub is down", 0, &["runs its own pods with shop:v1", "another revision"]).await?;
    // The worker was in the middle of its release.
    let rest = "tidegate eject --all -n web --context eu-1 --drain 2s";
    terminal.expect(rest, 0, &["Deployment mailer runs its own pods with shop:v1"]).await?;
    expect_handed_back(&stage, stage.members[0], V1).await?;
    traffic.expect_only(V1).await?;
    assert_eq!(traffic.all().filter(|one| one.role != "canary").to_image(V3), 0);
    traffic.expect_no_loss(None)
}

#[tokio::test]
async fn a_hung_and_cordoned_member_holds_nothing_up_catches_up_is_restarted_and_leaves() -> Result<()> {
    let stage = stage("maintenance", &["eu-1", "us-1"]).await?;
    let (terminal, us) = (Terminal::of(&stage)?, stage.members[1]);
    let traffic = serving(&stage, &workload(V1)).await?;
    let link = stage.link(us).await?;
    let _controller = adopt(&stage, json!({})).await?;
    link.set(LinkMode::Hang).await?;
    terminal.refused("tidegate cordon us-2 -n web", &["no Fleet has a cluster us-2"]).await?;
    terminal.follow(GUIDE, "Take a cluster out for maintenance", 0, &["us-1 is cordoned in Fleet prod until"]).await?;

    stage.set_image(V3).await?;
    assert_eq!(stage.until_phase(1, "Succeeded").await?["log"], Value::Null);
    traffic.expect_only_in("us-1", V1).await?;
    terminal.expect("tidegate status shop -n web", 0, &["skipped us-1 (cordoned)", "by admin: node upgrade"]).await?;
    terminal.expect("tidegate wait shop -n web --image shop:v3 --require-all", 2, &["has not reached us-1"]).await?;

    link.set(LinkMode::Pass).await?;
    link.drop_connections();
    terminal.follow(GUIDE, "Bring it back", 0, &["us-1 is uncordoned"]).await?;
    terminal.run("tidegate wait shop -n web --image shop:v3 --require-all").await?;
    traffic.expect_only(V3).await?;
    ensure!(traffic.in_cluster("us-1").filter(|one| one.role == "canary").to_image(V3) > 0, "us-1 had no canary");

    let before = traffic.all().count_by(|one| one.pod.clone());
    terminal.follow(GUIDE, "Restart the pods", 0, &["restart is accepted"]).await?;
    let status = stage.until_status("the restart to end", |status| status["restart"].is_null()).await?;
    assert_eq!(status["release"]["number"], 2);
    eventually("only new pods to serve", PATIENCE, || async {
        let old = traffic.sample().await?.filter(|one| before.contains_key(&one.pod));
        ensure!(old.total() == 0, "{old}");
        Ok(())
    })
    .await?;

    misbehave(&stage, "us-1", "shop:v4", Behaviour::new().errors(50));
    stage.set_image("shop:v4").await?;
    stage.until_phase(3, "RolledBack").await?;
    terminal.refused("tidegate leave us-1 -n web", &["rejected", "--eject"]).await?;
    terminal
        .refused("tidegate leave us-1 -n web --eject --member-context eu-1", &["another cluster than us-1"])
        .await?;
    terminal.follow(GUIDE, "Get out", 0, &["Deployment shop runs its own pods with shop:v3", "us-1 has left"]).await?;
    expect_handed_back(&stage, us, V3).await?;
    assert_eq!(stage.hub().find("AttachedCluster", &stage.namespace, "us-1").await?, None);
    traffic.expect_no_loss(Some("shop:v4"))
}

#[tokio::test]
async fn with_no_controller_every_command_says_so_and_an_ejected_workload_is_adopted_again() -> Result<()> {
    let stage = stage("no-controller", &["eu-1"]).await?;
    let (terminal, member) = (Terminal::of(&stage)?, stage.members[0]);
    let traffic = serving(&stage, &workload(V1)).await?;
    let controller = stage.controller(&["--lease-seconds=6"]).await?;
    stage.apply(stage.hub(), &[application(endless_bake())]).await?;
    stage.until_phase(0, "Ready").await?;
    stage.set_image(V2).await?;
    until_baking(&stage, 1).await?;
    terminal.follow(GUIDE, "If the hub is down", 1, &["a controller still manages it"]).await?;

    drop(controller);
    let stopped = ["no controller is acting", "kubectl get pods -n no-controller"];
    eventually("the Lease to run out", PATIENCE, || terminal.expect("tidegate list -n web", 0, &stopped)).await?;
    for (line, code) in [
        ("status shop", 0),
        ("history shop", 0),
        ("doctor", 1),
        ("doctor shop", 1),
        ("freeze prod", 0),
        ("leave eu-1", 1),
        ("pause shop --wait --timeout 1s", 1),
        ("abort shop", 0),
    ] {
        terminal.expect(&format!("tidegate {line} -n web"), code, &stopped).await?;
    }
    let controller = stage.controller(&[]).await?;
    stage.until_phase(1, "RolledBack").await?;
    drop(controller);

    // This terminal has no way to reach the hub.
    let offline = Terminal::open(stage.lab, &stage.namespace, &[member.kubeconfig().clone()])?;
    offline.expect("tidegate eject --all -n web --dry-run", 0, &["would run its own pods with shop:v1"]).await?;
    offline.follow(GUIDE, "If the hub is down", 0, &["runs its own pods with shop:v1", "another revision"]).await?;
    expect_handed_back(&stage, member, V1).await?;
    offline.follow(GUIDE, "If the hub is down", 0, &["nothing to do"]).await?;

    let _controller = stage.controller(&[]).await?;
    until_repaired(&stage).await?;
    traffic.expect_only(V1).await?;
    assert_eq!(traffic.all().filter(|one| one.role != "canary").to_image(V2), 0);
    traffic.expect_no_loss(None)
}
