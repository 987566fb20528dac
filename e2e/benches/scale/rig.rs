//! A fleet of light clusters, and the controller.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tidegate_e2e::{LightCluster, LightLab, Process, free_port, stage::shop::merged};
use tokio::time::sleep;

use crate::manifests::App;

pub const NAMESPACE: &str = "bench";

const PATIENCE: Duration = Duration::from_secs(600);

const HUB_CRDS: [&str; 5] = [
    "applications.apps.kurator.dev",
    "attachedclusters.cluster.kurator.dev",
    "fleets.fleet.kurator.dev",
    "rolloutgroups.tidegate.dev",
    "rollouts.tidegate.dev",
];

const MEMBER_CRDS: [&str; 3] =
    ["destinationrules.networking.istio.io", "gateways.networking.istio.io", "virtualservices.networking.istio.io"];

pub struct Rig {
    pub lab: LightLab,
    pub hub: LightCluster,
    pub members: Vec<LightCluster>,
    pub controller: Process,
    /// The controller's port, and that for agents.
    pub ports: [u16; 2],
}

pub fn object(api_version: &str, kind: &str, name: &str, rest: Value) -> Value {
    merged(json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "namespace": NAMESPACE}}), rest)
}

pub fn attached(name: &str, annotations: Value) -> Value {
    let metadata = json!({"labels": {"site": name}, "annotations": annotations});
    let rest = json!({"metadata": metadata, "spec": {"kubeconfig": {"name": name, "key": "value"}}});
    object("cluster.kurator.dev/v1alpha1", "AttachedCluster", name, rest)
}

/// Polls `look`, which is cheap, until it finds something.
pub async fn until<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> Result<T> {
    let end = Instant::now() + PATIENCE;
    loop {
        if let Some(found) = look() {
            return Ok(found);
        }
        ensure!(Instant::now() < end, "waited too long for {what}");
        sleep(Duration::from_millis(50)).await;
    }
}

fn start_controller(lab: &LightLab, hub: &LightCluster, ports: [u16; 2]) -> Result<Process> {
    let [own, agents] = ports.map(|port| format!("127.0.0.1:{port}"));
    let flags = ["--listen", &own, "--agent-listen", &agents, "--agent-address", &agents, "--leader-elect"];
    lab.spawn(hub, &[&["controller", "-n", NAMESPACE][..], &flags].concat())
}

impl Rig {
    pub fn start(members: usize) -> Result<Rig> {
        let (lab, ports) = (LightLab::new()?, [free_port()?, free_port()?]);
        let hub = lab.cluster("hub", &HUB_CRDS)?;
        let fleet = object("fleet.kurator.dev/v1alpha1", "Fleet", "prod", json!({"spec": {"clusters": []}}));
        hub.create("fleets", fleet)?;
        let mut rig = Rig { controller: start_controller(&lab, &hub, ports)?, lab, hub, members: Vec::new(), ports };
        for number in 1..=members {
            let member = rig.new_member(&format!("m-{number:02}"))?;
            let (name, value) = (&member.kubeconfig.name, BASE64_STANDARD.encode(member.kubeconfig.text()));
            rig.hub.create("secrets", object("v1", "Secret", name, json!({"data": {"value": value}})))?;
            rig.hub.create("attachedclusters", attached(name, Value::Null))?;
            rig.members.push(member);
        }
        let clusters = Value::from_iter(rig.members.iter().map(|member| json!({"name": member.kubeconfig.name})));
        rig.hub.patch("fleets", NAMESPACE, "prod", json!({"spec": {"clusters": clusters}}))?;
        Ok(rig)
    }

    pub fn new_member(&self, name: &str) -> Result<LightCluster> {
        self.lab.cluster(name, &MEMBER_CRDS)
    }

    /// Stops the controller with SIGTERM, runs `meanwhile`, and returns when the next one was started.
    pub async fn restart(&mut self, meanwhile: impl FnOnce(&Rig) -> Result<()>) -> Result<Instant> {
        self.controller.signal("TERM").await?;
        until("the controller to exit", || self.controller.exit_status()).await?;
        meanwhile(self)?;
        let began = Instant::now();
        self.controller = start_controller(&self.lab, &self.hub, self.ports)?;
        Ok(began)
    }

    /// Deploys `app` to `members`, and gives it a Rollout whose steps only a command ends.
    pub fn add(&self, app: App, fleet: &str, members: &[LightCluster]) -> Result<()> {
        for member in members {
            if member.get("namespaces", "", &app.namespace()).is_null() {
                let metadata = json!({"name": app.namespace(), "labels": {"istio-injection": "enabled"}});
                member.create("namespaces", json!({"kind": "Namespace", "metadata": metadata}))?;
            }
            let mut each = ["configmaps", "services", "deployments"].into_iter().zip(app.workload());
            each.try_for_each(|(plural, object)| member.create(plural, object))?;
        }
        let spec = json!({"destination": {"fleet": fleet}, "rolloutPolicy": {"trafficAnalysis": {"metrics": null}}});
        self.hub.create(
            "rollouts",
            merged(app.plain_rollout(), json!({"metadata": {"namespace": NAMESPACE}, "spec": spec})),
        )
    }

    pub async fn until_status(&self, app: App, check: impl Fn(&Value) -> bool) -> Result<()> {
        let status = || self.hub.get("rollouts", NAMESPACE, &app.name())["status"].take();
        until(&app.name(), || check(&status()).then_some(())).await.with_context(|| status()["message"].to_string())
    }

    pub async fn until_phase(&self, apps: &[App], phase: &str) -> Result<()> {
        for &app in apps {
            self.until_status(app, |status| status["phase"] == phase).await?;
        }
        Ok(())
    }

    pub async fn until_first_step(&self, apps: &[App]) -> Result<()> {
        for &app in apps {
            let has_weight = |status: &Value| status["release"]["progress"]["reachedAt"].is_string();
            self.until_status(app, |status| status["phase"] == "Progressing" && has_weight(status)).await?;
        }
        Ok(())
    }

    /// Stores the command as `tidegate abort` does, and returns when that was.
    pub fn abort(&self, app: App) -> Result<Instant> {
        let release = &self.hub.get("rollouts", NAMESPACE, &app.name())["status"]["release"]["number"];
        let command = json!({"id": format!("bench-{release}"), "release": release, "user": "bench"}).to_string();
        let (began, patch) =
            (Instant::now(), json!({"metadata": {"annotations": {"command.tidegate.dev/abort": command}}}));
        self.hub.patch("rollouts", NAMESPACE, &app.name(), patch).map(|()| began)
    }

    /// The pairs that the controller has yet to reconcile, and the Rollouts that it has decided on.
    pub async fn progress(&self) -> Result<(u64, usize)> {
        let client = reqwest::Client::builder().no_proxy().timeout(PATIENCE).build()?;
        let metrics = client.get(format!("http://127.0.0.1:{}/metrics", self.ports[0])).send().await?.text().await?;
        let unchecked = metrics.lines().find_map(|line| line.strip_prefix("tidegate_unchecked_pairs "));
        Ok((unchecked.context("no metric")?.parse()?, metrics.matches("\ntidegate_rollout_weight{").count()))
    }
}

pub fn change(app: App, version: usize, members: &[LightCluster]) -> Result<()> {
    let containers = &app.deployment(version)["spec"]["template"]["spec"]["containers"];
    let patch = json!({"spec": {"template": {"spec": {"containers": containers}}}});
    members.iter().try_for_each(|member| member.patch("deployments", &app.namespace(), &app.name(), patch.clone()))
}

/// The time from `since` until the last of `members` had stored a weight of 0 for `app`.
pub async fn until_withdrawn(app: App, members: &[LightCluster], since: Instant) -> Result<Duration> {
    let is_withdrawn = |routes: &Value| routes["spec"]["http"][0]["route"][1]["weight"].as_u64().unwrap_or(0) == 0;
    let mut last = since;
    for member in members {
        last = last
            .max(until("weight 0", || member.changed_at("virtualservices", &app.name(), since, is_withdrawn)).await?);
    }
    Ok(last - since)
}
