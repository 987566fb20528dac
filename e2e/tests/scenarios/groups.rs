//! A RolloutGroup of `api` and `web`, where every `web` after v1 calls `api` and fails if v1 answers.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};

use crate::{common::*, crashes::Killer, drill::*, probes::skip, receiver::Receiver};

struct Shop {
    stage: Stage,
    traffic: Traffic,
    /// The calls that `web` has made to `api`, and how many of them v1 answered.
    calls: Arc<[AtomicUsize; 2]>,
}

impl Shop {
    /// Each member is a wave, and `us-1` needs approval.
    async fn start(namespace: &str, members: &[&str], receiver: &Receiver) -> Result<(Shop, Controller)> {
        let stage = stage(namespace, members).await?;
        let target = |name: &str| Target::new(namespace, name, 8080);
        stage
            .deploy(&Vec::from_iter(
                ["api", "web"].iter().flat_map(|name| workload(V1).into_iter().map(|one| renamed(one, name))),
            ))
            .await?;
        let (mut traffic, calls) = (stage.no_traffic(), Arc::<[AtomicUsize; 2]>::default());
        for &member in &stage.members {
            for name in ["api", "web"] {
                until_served(member, &target(name).plain()).await?;
                traffic.add(member, target(name))?;
            }
            let (api, calls) = (target("api"), calls.clone());
            let call_api = Behaviour::new().depends_on(move |image| {
                let (api, calls) = (api.clone(), calls.clone());
                async move {
                    if image == "web:v1" {
                        return true;
                    }
                    let Ok(answer) = member.request(&api).await else { return false };
                    calls[0].fetch_add(1, Ordering::Relaxed);
                    calls[1].fetch_add(usize::from(answer.image == "api:v1"), Ordering::Relaxed);
                    answer.is_served() && answer.image != "api:v1"
                }
            });
            member.set_behaviour(Pods::in_namespace(namespace).label("app", "web"), call_api);
        }

        let controller = stage.controller(&[]).await?;
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "chat"}, "stringData": {"address": receiver.url("/chat")}});
        let policy = json!({"drainSeconds": 1, "notifications": [{"type": "slack", "secretRef": {"name": "chat"}}]});
        let waves = members.iter().map(|&member| wave(member, json!({"approval": (member == "us-1").then_some(true)})));
        let spec = json!({
            "rollouts": [{"name": "api"}, {"name": "web", "after": ["api"]}],
            "waves": Vec::from_iter(waves),
            "arrivalSeconds": FOREVER,
        });
        let [api, web] = ["api", "web"].map(|name| renamed(rollout(policy.clone()), name));
        stage.apply(stage.hub(), &[secret, group("shop", spec), api, web]).await?;
        let is_adopted = |live: &Value| live["status"]["phase"] == "Ready" && live["status"]["group"]["name"] == "shop";
        for name in ["api", "web"] {
            stage.until(stage.hub(), "Rollout", name, "its adoption", is_adopted).await?;
        }
        Ok((Shop { stage, traffic, calls }, controller))
    }

    /// Gives each image to the Deployment that it is named after, in this order.
    async fn change(&self, images: &[&str]) -> Result<()> {
        for image in images {
            self.stage.set_image_of(image.split(':').next().unwrap_or_default(), image).await?;
        }
        Ok(())
    }

    async fn until(&self, words: &[&str]) -> Result<Value> {
        let says = |live: &Value| expect_words(text(&live["status"]["message"]), words).is_ok();
        Ok(self.stage.until(self.stage.hub(), "RolloutGroup", "shop", &words.join(" "), says).await?["status"].take())
    }

    async fn approve(&self) -> Result<()> {
        self.until(&["wave us-1 needs approval"]).await?;
        self.stage.tidegate(&["promote", "shop"]).await.map(drop)
    }

    /// Kills controllers at random moments until the group's message has these words, and starts another.
    async fn kill_until(&self, killer: &mut Killer<'_>, words: &[&str]) -> Result<Controller> {
        let began = Instant::now();
        while began.elapsed() < PATIENCE * 2 {
            let controller = self.stage.controller(&[]).await?;
            let live = self.stage.hub().get("RolloutGroup", &self.stage.namespace, "shop").await?;
            if expect_words(text(&live["status"]["message"]), words).is_ok() {
                return Ok(controller);
            }
            killer.await_moment(&controller, Duration::from_secs(5)).await;
        }
        anyhow::bail!("{words:?} never came: {}", self.stage.tidegate(&["status", "shop"]).await?)
    }

    async fn expect_versions(&self, images: [&str; 2], bad: Option<&str>) -> Result<()> {
        eventually(&format!("only {images:?} to answer"), PATIENCE, || async {
            let sample = self.traffic.sample().await?;
            ensure!(sample.by_image().keys().eq(images), "{sample}");
            Ok(())
        })
        .await?;
        let [calls, to_old] = self.calls.each_ref().map(|count| count.load(Ordering::Relaxed));
        ensure!(calls > 0 && to_old == 0, "api:v1 answered {to_old} of the {calls} calls from a later web");
        self.traffic.expect_no_loss(bad)
    }
}

#[tokio::test]
async fn a_pair_goes_forward_and_back_in_order_also_while_the_controller_is_killed() -> Result<()> {
    let receiver = Receiver::start().await?;
    let (shop, controller) = Shop::start("group", &["eu-1", "us-1"], &receiver).await?;
    let stage = &shop.stage;

    shop.change(&["web:v2", "api:v2"]).await?;
    shop.approve().await?;
    expect_words(
        &stage.tidegate(&["wait", "shop", "--image", "api:v2"]).await?,
        &["release 1 (api:v2, web:v2) is promoted"],
    )?;
    shop.expect_versions(["api:v2", "web:v2"], None).await?;
    expect_words(&stage.tidegate(&["status", "group/shop"]).await?, &["web      api    web:v2  Promoted  Promoted"])?;
    expect_words(&stage.tidegate(&["list", "group/shop"]).await?, &["api", "web", "Succeeded"])?;
    receiver.until_call("/chat", |call| text(&call["text"]).contains("is promoted")).await?;
    let titles = Vec::from_iter(receiver.calls("/chat").iter().map(|call| text(&call["text"]).to_owned()));
    assert_eq!(
        titles,
        ["has started", "is waiting for approval", "is promoted"]
            .map(|what| format!("Release 1 {what}: group/group/shop"))
    );

    stage.tidegate(&["undo", "shop", "--wait"]).await?;
    stage.tidegate(&["wait", "shop"]).await?;
    shop.expect_versions(["api:v1", "web:v1"], None).await?;
    expect_words(&stage.tidegate(&["history", "shop"]).await?, &["Undone", "undone in release 2"])?;

    // Both are promoted in eu-1, and api in us-1 too, before web shows its fault there.
    drop(controller);
    let mut killer = Killer::new(stage)?;
    misbehave(stage, "us-1", "web:v3", Behaviour::new().errors(50));
    shop.change(&["web:v3", "api:v3"]).await?;
    let controller = shop.kill_until(&mut killer, &["wave us-1 needs approval"]).await?;
    shop.approve().await?;
    drop(controller);
    let _controller = shop.kill_until(&mut killer, &["is rolled back: web:", "us-1"]).await?;
    assert_eq!(stage.run(&["wait", "shop"]).await?.status.code(), Some(2));
    ensure!(
        shop.traffic.in_cluster("eu-1").filter(|one| one.role == "primary").to_image("web:v3") > 0,
        "never promoted"
    );
    shop.expect_versions(["api:v1", "web:v1"], Some("web:v3")).await?;

    let browser = match Browser::start(stage.lab).await {
        Err(error) if error.is::<BrowserUnavailable>() => return skip(&error.to_string()),
        started => started?,
    };
    let dashboard = stage.dashboard().await?;
    browser.open(&dashboard.url).await?;
    browser.until_text("#groups thead", &["eu-1", "us-1"]).await?;
    browser.until_text("#groups tbody", &["web after api", "web:v3", "Rolled back"]).await
}

#[tokio::test]
async fn the_order_holds_when_a_rollout_is_unreachable_or_removed() -> Result<()> {
    let receiver = Receiver::start().await?;
    let (shop, _controller) = Shop::start("group-faults", &["eu-1"], &receiver).await?;
    let (stage, hub) = (&shop.stage, shop.stage.hub());
    let link = stage.link(stage.members[0]).await?;
    stall_pods(stage, "eu-1", "primary", "web:v2", true);
    shop.change(&["web:v2", "api:v2"]).await?;
    shop.until(&["web is being promoted in wave eu-1"]).await?;

    // A second group is refused, and a deletion of the first waits, with no effect on the release.
    stage.apply(hub, &[group("rival", json!({"rollouts": [{"name": "web"}]}))]).await?;
    let is_refused = |live: &Value| text(&live["status"]["message"]).contains("is web, which is in the group shop");
    stage.until(hub, "RolloutGroup", "rival", "its refusal", is_refused).await?;
    hub.delete("RolloutGroup", &stage.namespace, "rival").await?;
    hub.delete("RolloutGroup", &stage.namespace, "shop").await?;
    shop.until(&["the group is deleted when this release has ended"]).await?;

    // The promotion of web is cut short, and its canary needs api v2 for as long as it serves.
    link.set(LinkMode::Refuse).await?;
    hub.delete("Rollout", &stage.namespace, "api").await?;
    shop.until(&["rolling back web in eu-1 (eu-1 does not answer", "api: the Rollout is being deleted"]).await?;

    link.set(LinkMode::Pass).await?;
    stage.until_gone(hub, "RolloutGroup", "shop").await?;
    shop.expect_versions(["api:v1", "web:v1"], None).await?;
    stage.until(hub, "Rollout", "web", "it to be alone", |live| live["status"]["group"].is_null()).await.map(drop)
}
