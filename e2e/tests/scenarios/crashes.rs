//! `kill -9`, and the time for which no controller runs.

use std::time::{Duration, Instant};

use crate::{common::*, drill::*};

const LEAST_KILLS: usize = 20;

/// Starts controllers and kills each at a random moment. `TIDEGATE_SEED` chooses other moments.
pub struct Killer<'a> {
    stage: &'a Stage,
    state: u64,
}

impl Killer<'_> {
    pub fn new(stage: &Stage) -> Result<Killer<'_>> {
        let seed = std::env::var("TIDEGATE_SEED").map_or(Ok(1), |seed| seed.parse())?;
        eprintln!("TIDEGATE_SEED={seed}");
        Ok(Killer { stage, state: seed })
    }

    fn below(&mut self, limit: u64) -> u64 {
        self.state = self.state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.state >> 33) % limit
    }

    /// Returns up to 30 ms after the controller's start or one of its first three deeds, or after `longest` if it has
    /// nothing to do. Moments chosen by the clock alone would mostly find it idle, or on a slow machine still starting.
    pub async fn await_moment(&mut self, controller: &Controller, longest: Duration) {
        let (deeds, began) = (self.below(4), Instant::now());
        let is_deed = |line: &&str| line.contains("\"purpose\"") || line.contains("\"reason\"");
        while (controller.process.log().lines().filter(is_deed).count() as u64) < deeds && began.elapsed() < longest {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        tokio::time::sleep(Duration::from_millis(self.below(30))).await;
    }

    /// Kills until the Rollout is in `phase`, and returns how many kills came before that. The primary in `cluster`
    /// can't start `image` until there have been enough, however fast the machine is.
    async fn kill_until(&mut self, phase: &str, cluster: &str, image: &str) -> Result<usize> {
        let (stage, began, mut kills) = (self.stage, Instant::now(), 0);
        loop {
            stall_pods(stage, cluster, "primary", image, kills < LEAST_KILLS);
            let controller = stage.controller(&[]).await?;
            self.await_moment(&controller, Duration::from_secs(if kills < LEAST_KILLS { 1 } else { 5 })).await;
            ensure!(controller.process.exit_status().is_none(), "it ended by itself: {}", controller.process.log());
            controller.process.kill();
            let status = stage.status().await?;
            if status["phase"] == phase {
                return Ok(kills);
            }
            kills += 1;
            ensure!(began.elapsed() < PATIENCE * 3, "not {phase} after {kills} kills: {status:#}");
        }
    }
}

#[tokio::test]
async fn twenty_kills_in_a_release_and_twenty_in_a_rollback_skip_no_step_and_lose_no_request() -> Result<()> {
    let waves = json!({"waves": [wave("eu-1", json!({})), wave("us-1", json!({}))]});
    let (stage, controller, traffic) = adopted("kills", &["eu-1", "us-1"], merged(steps(&[20, 40, 60]), waves)).await?;
    let (first, second) = (Weights::watch(&stage, "eu-1").await?, Weights::watch(&stage, "us-1").await?);
    let mut killer = Killer::new(&stage)?;
    stage.set_image(V2).await?;
    stage.until_phase(1, "Progressing").await?;
    drop(controller);
    let in_release = killer.kill_until("Succeeded", "us-1", V2).await?;
    first.expect(&[0, 20, 40, 60, 0]).await?;
    second.expect(&[0, 20, 40, 60, 0]).await?;
    traffic.expect_only(V2).await?;

    // This rollback has both a primary to restore and a canary to drain.
    let controller = stage.controller(&[]).await?;
    set_policy(&stage, second_wave_bakes()).await?;
    stage.set_image(V3).await?;
    until_stage(&stage, 2, "Bake").await?;
    drop(controller);
    stage.tidegate(&["abort", "shop"]).await?;
    let in_rollback = killer.kill_until("RolledBack", "eu-1", V2).await?;
    for (weights, cluster) in [(first, "eu-1"), (second, "us-1")] {
        weights.expect(&[0, 20, 40, 60, 0, 50, 0]).await?;
        expect_no_canary(&stage, cluster).await?;
    }
    traffic.expect_only(V2).await?;

    let status = stage.status().await?;
    let history: Vec<&str> = items(&status["history"]).iter().map(|record| text(&record["state"])).collect();
    assert_eq!(history, ["Succeeded", "RolledBack"]);
    eprintln!("{in_release} kills in the release, {in_rollback} in the rollback; {}", traffic.all());
    assert!(in_release >= LEAST_KILLS && in_rollback >= LEAST_KILLS);
    traffic.expect_no_loss(None)
}

/// The seconds of bake that are left when the controller dies, which is less than it stays down.
const LEFT: u64 = 3;

#[tokio::test]
async fn downtime_does_not_count_as_bake() -> Result<()> {
    let (stage, controller, traffic) = adopted("downtime", &["eu-1"], endless_bake()).await?;
    stage.set_image(V2).await?;
    stage.until_status("the bake to run", |status| status["release"]["progress"]["bakedMillis"].is_u64()).await?;
    drop(controller);
    // A release keeps the bake that it started with, so its clock is moved on.
    let nearly_baked = json!({"status": {"release": {"progress": {"bakedMillis": (FOREVER - LEFT) * 1000}}}});
    stage.hub().patch("Rollout", &stage.namespace, "shop/status", nearly_baked).await?;
    requests_in(&traffic, "eu-1", LEFT as usize + 2).await?;

    let restarted = Instant::now();
    let _controller = stage.controller(&[]).await?;
    stage.until_status("the bake to end", |status| status["release"]["stage"] != "Bake").await?;
    // A slow machine only makes this longer.
    ensure!(restarted.elapsed().as_secs() >= LEFT, "downtime was counted as bake");
    stage.until_phase(1, "Succeeded").await?;
    traffic.expect_only(V2).await?;
    traffic.expect_no_loss(None)
}
