//! More than one controller.

use jiff::Timestamp;

use crate::{common::*, drill::*};

/// Seconds that outlast the test, so a successor can only have been given the lease.
const LONG_LEASE: &str = "600";

/// A controller whose requests to the hub can be told from another's.
struct Replica {
    controller: Controller,
    link: Link,
}

impl Replica {
    async fn start(stage: &Stage, lease_seconds: &str) -> Result<Replica> {
        let link = stage.hub().link()?;
        let flags = ["--leader-elect", "--lease-seconds", lease_seconds];
        Ok(Replica { controller: stage.controller_with(&link.kubeconfig(&stage.hub_kubeconfig), &flags).await?, link })
    }

    /// Its writes to the hub, other than to the Lease.
    fn writes(&self) -> Vec<String> {
        let writes = self.link.requests().into_iter().filter(|one| one.method != "GET");
        writes.map(|one| one.path).filter(|path| !path.contains("/leases")).collect()
    }

    async fn until_exit(&self) -> Result<std::process::ExitStatus> {
        let exited = || async { self.controller.process.exit_status().ok_or(anyhow::anyhow!("it runs")) };
        eventually("the controller to exit", PATIENCE, exited).await
    }
}

#[tokio::test]
async fn only_the_leader_acts_and_a_follower_takes_over_when_the_lease_runs_out_or_is_handed_over() -> Result<()> {
    let stage = stage("hand-over", &["ap-1"]).await?;
    let traffic = serving(&stage, &workload(V1)).await?;
    let first = Replica::start(&stage, "15").await?;
    stage.apply(stage.hub(), &[application(merged(manual_steps(&[20, 50]), alerting()))]).await?;
    stage.until_phase(0, "Ready").await?;
    let second = Replica::start(&stage, LONG_LEASE).await?;
    a_leader_that_wakes_after_its_lease_has_gone_writes_nothing_and_exits(&stage, &first, &traffic).await?;
    sigterm_hands_over_and_an_alert_to_the_follower_rolls_back(&stage, &second, &traffic).await?;
    traffic.expect_no_loss(None)
}

async fn a_leader_that_wakes_after_its_lease_has_gone_writes_nothing_and_exits(
    stage: &Stage,
    leader: &Replica,
    traffic: &Traffic,
) -> Result<()> {
    // It stops while it waits for the canary, so it wakes to news that calls for a write.
    stall_pods(stage, "ap-1", "canary", V2, true);
    stage.set_image(V2).await?;
    until_message(stage, &["shop-canary has 0"]).await?;
    traffic.sample().await?;
    leader.controller.process.signal("STOP").await?;
    stall_pods(stage, "ap-1", "canary", V2, false);
    until_step(stage, 1, 20).await?;
    give(stage, "abort", &[]).await?;
    stage.until_phase(1, "RolledBack").await?;
    traffic.expect_only(V1).await?;

    let (writes, woken) = (leader.writes(), Timestamp::now());
    leader.controller.process.signal("CONT").await?;
    assert_eq!(leader.until_exit().await?.code(), Some(1));
    expect_words(&leader.controller.process.log(), &["lost the lease hand-over/tidegate"])?;
    traffic.expect_only(V1).await?;
    assert_eq!(leader.writes(), writes);
    let in_member = stage.members[0].audit().await?.service_account("hand-over", "tidegate").since(woken).writes();
    assert!(in_member.entries.is_empty(), "{in_member:?}");
    Ok(())
}

async fn sigterm_hands_over_and_an_alert_to_the_follower_rolls_back(
    stage: &Stage,
    leader: &Replica,
    traffic: &Traffic,
) -> Result<()> {
    let lists = async || {
        let audit = stage.members[0].audit().await?.service_account("hand-over", "tidegate");
        anyhow::Ok(
            audit.resource("controllerrevisions").filter(|one| one.verb == "list" && one.name.is_empty()).entries.len(),
        )
    };
    let before_the_follower = lists().await?;
    let follower = Replica::start(stage, LONG_LEASE).await?;
    let weights = Weights::watch(stage, "ap-1").await?;
    stage.set_image(V3).await?;
    until_step(stage, 2, 20).await?;
    assert_eq!(follower.writes(), [""; 0]);
    let metrics = scrape(&follower.controller).await?;
    assert!(metrics.contains("tidegate_leader 0") && !metrics.contains("member_writes_total{"), "{metrics}");
    expect_words(&scrape(&leader.controller).await?, &["tidegate_leader 1", "member_writes_total{"])?;

    eventually("the follower to read the member", PATIENCE, || async {
        ensure!(lists().await? > before_the_follower, "only the leader has");
        expect_words(&scrape(&follower.controller).await?, &["tidegate_unchecked_pairs 0"])
    })
    .await?;

    let listed = lists().await?;
    // As a renewal does that lands after the leader has stopped waiting for it.
    let renewal = json!({"spec": {"renewTime": format!("{:.6}", Timestamp::now())}});
    stage.hub().patch("Lease", &stage.namespace, "tidegate", renewal).await?;
    leader.controller.process.signal("TERM").await?;
    assert!(leader.until_exit().await?.success());
    give(stage, "promote", &[]).await?;
    until_step(stage, 2, 50).await?;
    assert_eq!(lists().await?, listed, "the successor had to read the member again");

    let next = Replica::start(stage, LONG_LEASE).await?;
    assert_eq!(send_alert(&next.controller).await?, 200);
    expect_words(text(&stage.until_phase(2, "RolledBack").await?["message"]), &["ShopDown"])?;
    expect_words(&scrape(&next.controller).await?, &["tidegate_leader 0"])?;
    weights.expect(&[0, 20, 50, 0]).await?;
    traffic.expect_only(V1).await
}

#[tokio::test]
async fn controllers_without_an_election_neither_skip_nor_repeat_a_step_even_if_one_is_behind() -> Result<()> {
    let (stage, _one, traffic) = adopted("unelected", &["ap-1"], steps(&[20, 40, 60])).await?;
    let _other = stage.controller(&[]).await?;
    // A third stops hearing from the hub, and so goes on believing that there is no release.
    let link = stage.hub().link()?;
    let stale =
        Replica { controller: stage.controller_with(&link.kubeconfig(&stage.hub_kubeconfig), &[]).await?, link };
    let signs = [r#"phase="Ready"} 1"#, r#"tidegate_cluster_ready{namespace="unelected",name="ap-1"} 1"#];
    let is_at_work = || async { expect_words(&scrape(&stale.controller).await?, &signs) };
    eventually("the third controller to reach the member", PATIENCE, is_at_work).await?;
    stale.link.set(LinkMode::Hang).await?;

    let weights = Weights::watch(&stage, "ap-1").await?;
    stage.set_image(V2).await?;
    stage.until_phase(1, "Succeeded").await?;
    weights.expect(&[0, 20, 40, 60, 0]).await?;
    traffic.expect_only(V2).await?;
    traffic.expect_no_loss(None)
}
