//! The fleet, the controller, and the instruments on both.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Result, bail, ensure};
use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};
use jiff::Timestamp;
use serde_json::Value;
use tidegate_e2e::{
    Audit, Cluster, Lab, Options, eventually,
    stage::{Controller, Stage, lab_options},
};

use crate::manifests::{App, SPARE};

const PATIENCE: Duration = Duration::from_secs(1800);

const ALL_CHECKED: &str = "\ntidegate_unchecked_pairs 0\n";

pub struct Rig {
    pub stage: Stage,
    pub controller: Controller,
    /// How many rollouts there are.
    pub size: usize,
    http: reqwest::Client,
}

impl Rig {
    pub async fn start(members: usize) -> Result<Rig> {
        let mut names = Vec::from_iter((1..=members).map(|number| format!("m-{number:02}")));
        names.push(SPARE.into());
        Lab::shared(Options { members: names.clone(), bare: true, own_network: false, frugal: false, ..lab_options() })
            .await?;
        let mut stage = Stage::new("bench", &Vec::from_iter(names.iter().map(String::as_str))).await?;
        stage.log_filter = "warn,tidegate=info,kube_client=off";
        let controller = stage.controller(&["--leader-elect"]).await?;
        Ok(Rig { stage, controller, size: 0, http: reqwest::Client::builder().no_proxy().build()? })
    }

    /// All but the spare.
    pub fn members(&self) -> &[&'static Cluster] {
        &self.stage.members[..self.stage.members.len() - 1]
    }

    pub fn pairs(&self) -> usize {
        self.size * self.members().len()
    }

    pub async fn deploy(&self, apps: &[App], members: &[&Cluster]) -> Result<()> {
        let namespaces = BTreeSet::from_iter(apps.iter().map(|app| app.namespace()));
        let fill = async |member: &&Cluster| {
            for namespace in &namespaces {
                member.create_namespace(namespace, &[("istio-injection", "enabled")]).await?;
            }
            self.apply(member, apps.iter().flat_map(|app| app.workload())).await
        };
        try_join_all(members.iter().map(fill)).await.map(drop)
    }

    pub async fn apply(&self, cluster: &Cluster, objects: impl IntoIterator<Item = Value>) -> Result<()> {
        let each = stream::iter(objects).map(Ok);
        each.try_for_each_concurrent(4, async |object| self.stage.apply(cluster, &[object]).await).await
    }

    /// Adds rollouts, a few at a time as people would, and waits until they are adopted.
    pub async fn grow_to(&mut self, size: usize) -> Result<()> {
        for apps in Vec::from_iter((self.size..size).map(App)).chunks(50) {
            eprintln!("adopting from {}", apps[0].name());
            self.deploy(apps, self.members()).await?;
            self.apply(self.stage.hub(), apps.iter().map(|app| app.plain_rollout())).await?;
            for &app in apps {
                self.until(app, |status| status["phase"] == "Ready").await?;
            }
        }
        self.size = size;
        Ok(())
    }

    /// Gives up if the controller exits.
    async fn eventually<T, F: Future<Output = Result<T>>>(&self, what: &str, check: impl FnMut() -> F) -> Result<T> {
        let process = &self.controller.process;
        tokio::select! {
            result = eventually(what, PATIENCE, check) => result,
            () = self.until_exit() => bail!("the controller exited: {}", process.log().lines().last().unwrap_or("")),
        }
    }

    pub async fn until_exit(&self) {
        while self.controller.process.exit_status().is_none() {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }

    pub async fn until(&self, app: App, check: impl Fn(&Value) -> bool) -> Result<Value> {
        self.eventually(&app.name(), || async {
            let mut rollout = self.stage.hub().get("Rollout", &self.stage.namespace, &app.name()).await?;
            let is_current = rollout["status"]["observedGeneration"] == rollout["metadata"]["generation"];
            ensure!(is_current && check(&rollout["status"]), "{}", rollout["status"]["message"]);
            Ok(rollout["status"].take())
        })
        .await
    }

    pub async fn change(&self, app: App, version: usize, members: &[&Cluster]) -> Result<()> {
        let containers = &app.deployment(version)["spec"]["template"]["spec"]["containers"];
        let patch = serde_json::json!({"spec": {"template": {"spec": {"containers": containers}}}});
        let (namespace, name) = (app.namespace(), app.name());
        try_join_all(members.iter().map(|one| one.patch("Deployment", &namespace, &name, patch.clone())))
            .await
            .map(drop)
    }

    pub async fn metrics(&self) -> Result<String> {
        self.metrics_of(&self.controller).await
    }

    async fn metrics_of(&self, controller: &Controller) -> Result<String> {
        Ok(self.http.get(format!("{}/metrics", controller.url)).timeout(PATIENCE).send().await?.text().await?)
    }

    /// `status` is `firing` or `resolved`.
    pub async fn alert(&self, app: App, status: &str) -> Result<()> {
        let alert = serde_json::json!({"status": status, "startsAt": Timestamp::now(), "fingerprint": app.name(),
            "labels": {"alertname": "Errors", "service": app.name()}});
        let request = self.http.post(format!("{}/alerts", self.controller.url)).timeout(PATIENCE);
        let request = request.bearer_auth(tidegate_e2e::stage::ALERT_TOKEN);
        request.json(&serde_json::json!({"version": "4", "alerts": [alert]})).send().await?.error_for_status()?;
        Ok(())
    }

    /// Waits until the controller has heard from every cluster of every rollout.
    pub async fn until_reconciled(&self) -> Result<()> {
        self.eventually("all rollouts to be reconciled", || async {
            let metrics = self.metrics().await?;
            let known = metrics.lines().filter(|line| line.starts_with("tidegate_rollout_weight{")).count();
            ensure!(known >= self.size && metrics.contains(ALL_CHECKED), "{known} are known");
            Ok(())
        })
        .await
    }

    /// Waits until a follower that has just started has looked at every pair.
    pub async fn until_abreast(&self, follower: &Controller) -> Result<()> {
        for is_done in [false, true] {
            self.eventually("the follower to catch up", || async {
                ensure!(self.metrics_of(follower).await?.contains(ALL_CHECKED) == is_done, "it has not");
                Ok(())
            })
            .await?;
        }
        Ok(())
    }

    /// The controller's requests to these clusters.
    pub async fn requests(&self, clusters: &[&Cluster], since: Timestamp) -> Result<Audit> {
        let mut entries = Vec::new();
        for cluster in clusters {
            entries.extend(cluster.audit().await?.since(since).entries);
        }
        Ok(Audit { entries })
    }
}
