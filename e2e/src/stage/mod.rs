//! tidegate in the lab: a namespace in each cluster, a Fleet called `prod`, and a controller of its own that runs with
//! only the roles in `deploy/`. The product is used as its users use it, through its binary and its kinds.

mod agent;
mod controller;
mod dashboard;
pub mod shop;
mod traffic;

use std::{
    path::{Path, PathBuf},
    process::Output,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use futures::future::try_join_all;
use serde_json::{Value, json};

use crate::{
    Cluster, Crds, IstioPrograms, Kubeconfig, Lab, Link, Options, SeparateNetwork, eventually, guards, manifests,
};
pub use controller::{ALERT_TOKEN, Controller};
pub use dashboard::Dashboard;
pub use traffic::Traffic;

/// How long to wait for anything. It is only ever used up by a failure.
pub const PATIENCE: Duration = Duration::from_secs(120);

pub fn repository() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))
}

/// `TIDEGATE_BIN`, or the `tidegate` that was built along with this program.
pub fn binary() -> Result<PathBuf> {
    if let Some(path) = std::env::var_os("TIDEGATE_BIN") {
        return Ok(path.into());
    }
    let own = std::env::current_exe()?;
    let found = own.ancestors().skip(1).take(2).map(|dir| dir.join("tidegate")).find(|path| path.is_file());
    found.context("the tidegate binary is not built; run `cargo build`")
}

/// The lab that stages share. Call [`Lab::shared`] before the first stage to have it otherwise.
///
/// With `TIDEGATE_LAB_MESH=istio` it has two members with real Istio, and panics if the programs are not named.
pub fn lab_options() -> Options {
    let options = Options { hub_crds: vec![repository().join("crds")], own_network: true, ..Options::default() };
    if std::env::var_os("TIDEGATE_LAB_MESH").is_none_or(|mesh| mesh != "istio") {
        return Options { frugal: true, ..options };
    }
    let programs = IstioPrograms::from_environment().unwrap_or_else(|error| panic!("{error:#}"));
    Options { members: options.members[..2].to_vec(), istio: Some(programs), ..options }
}

pub struct Stage {
    pub lab: &'static Lab,
    hub: &'static Cluster,
    beside_kurator: bool,
    /// The same on the hub and in the members.
    pub namespace: String,
    /// The Fleet's clusters. Each AttachedCluster has its name in the label `site`.
    pub members: Vec<&'static Cluster>,
    /// The controller's credentials for the hub.
    pub hub_kubeconfig: Kubeconfig,
    pub dir: PathBuf,
    /// The controller's `RUST_LOG`.
    pub log_filter: &'static str,
    /// The soft limit on open files that the controller starts with, if not ours.
    pub open_files: Option<u32>,
    /// The network in which controllers start, if not the lab's.
    pub network: Option<SeparateNetwork>,
    /// Where a member's agent runs. By default it is the stage's namespace, so that no other test finds the agent.
    pub agent_namespace: String,
}

impl Stage {
    /// Sets up `namespace` with a Fleet of these members. No controller runs yet.
    pub async fn new(namespace: &str, members: &[&str]) -> Result<Stage> {
        let lab = Lab::shared(lab_options()).await?;
        Stage::on(lab, lab.hub(), namespace, members, &[]).await
    }

    /// Like `new`, on a hub that no other test sees and that stops with the stage. It has no Flux unless `crds` say so.
    pub async fn with_own_hub(namespace: &str, members: &[&str], crds: &[Crds]) -> Result<Stage> {
        let lab = Lab::shared(lab_options()).await?;
        let hub = lab.add_cluster(&format!("{namespace}-hub"), crds).await?;
        // Only the handle is leaked, so that `hub()` can be `'static` for every stage.
        Stage::on(lab, Box::leak(Box::new(hub)), namespace, members, crds).await
    }

    async fn on(
        lab: &'static Lab,
        hub: &'static Cluster,
        namespace: &str,
        members: &[&str],
        crds: &[Crds],
    ) -> Result<Stage> {
        let stage = Stage {
            lab,
            hub,
            beside_kurator: crds.contains(&Crds::Kurator),
            namespace: namespace.into(),
            members: members.iter().map(|name| lab.cluster(name)).collect(),
            hub_kubeconfig: install(hub, namespace, "hub").await?,
            dir: lab.scratch_dir(namespace)?,
            log_filter: "warn,tidegate=debug,kube_client=off",
            open_files: None,
            network: None,
            agent_namespace: namespace.into(),
        };
        try_join_all(stage.members.iter().map(|member| stage.attach(member))).await?;
        stage.set_fleet(members).await?;
        Ok(stage)
    }

    pub fn hub(&self) -> &'static Cluster {
        self.hub
    }

    /// Gives `cluster` the namespace, the member's role and the guards, and returns the controller's credentials there.
    pub async fn prepare(&self, cluster: &Cluster) -> Result<Kubeconfig> {
        cluster.install_guards().await?;
        install(cluster, &self.namespace, "member").await
    }

    /// Replaces the member's role with that in `file`, which has the form of `deploy/member.yaml`. If that has no
    /// guards, the stage has none in this member.
    pub async fn set_role(&self, member: &Cluster, file: &Path) -> Result<()> {
        if !manifests::read(file)?.iter().any(guards::is_guard) {
            guards::turn_off(member, &self.namespace).await?;
        }
        apply_role(member, &self.namespace, "member", file).await
    }

    /// Gives the controller the optional role in `deploy/hub-ROLE.yaml`.
    pub async fn add_hub_role(&self, role: &str) -> Result<()> {
        apply_role(self.hub, &self.namespace, role, &repository().join(format!("deploy/hub-{role}.yaml"))).await
    }

    /// Turns the admission guards off for this stage, in every member.
    pub async fn unguard(&self) -> Result<()> {
        try_join_all(self.members.iter().map(|member| guards::turn_off(member, &self.namespace))).await.map(drop)
    }

    /// Prepares `member`, and creates its Secret and AttachedCluster.
    pub async fn attach(&self, member: &Cluster) -> Result<()> {
        let name = member.name();
        self.store_kubeconfig(name, &self.prepare(member).await?.text()).await?;
        let mut attached = json!({
            "apiVersion": "cluster.kurator.dev/v1alpha1",
            "kind": "AttachedCluster",
            "metadata": {"name": name, "labels": {"site": name}},
            "spec": {"kubeconfig": {"name": name}, "prometheus": {"address": member.prometheus().url()}},
        });
        if self.beside_kurator {
            // Its schema has no place for a Prometheus, and no default for the key.
            attached["spec"] = json!({"kubeconfig": {"name": name, "key": "value"}});
        }
        self.apply(self.hub(), &[attached]).await
    }

    pub async fn store_kubeconfig(&self, member: &str, text: &str) -> Result<()> {
        let secret =
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": member}, "stringData": {"value": text}});
        self.apply(self.hub(), &[secret]).await
    }

    /// Sends the controller's requests to `member` through a link, whose faults reach no other test.
    pub async fn link(&self, member: &Cluster) -> Result<Link> {
        let link = member.link()?;
        let direct = member.service_account_kubeconfig(&self.namespace, "tidegate").await?;
        self.store_kubeconfig(member.name(), &link.kubeconfig(&direct).text()).await?;
        Ok(link)
    }

    pub async fn set_fleet(&self, members: &[&str]) -> Result<()> {
        let clusters: Vec<Value> =
            members.iter().map(|name| json!({"kind": "AttachedCluster", "name": name})).collect();
        let fleet = json!({
            "apiVersion": "fleet.kurator.dev/v1alpha1",
            "kind": "Fleet",
            "metadata": {"name": "prod"},
            "spec": {"clusters": clusters},
        });
        self.apply(self.hub(), &[fleet]).await
    }

    /// Applies `objects` as Flux would: server-side, by force, and under its field manager.
    pub async fn apply(&self, cluster: &Cluster, objects: &[Value]) -> Result<()> {
        cluster.apply_objects("kustomize-controller", true, &self.namespace, objects).await.map(drop)
    }

    pub async fn apply_to_members(&self, objects: &[Value]) -> Result<()> {
        try_join_all(self.members.iter().map(|member| self.apply(member, objects))).await.map(drop)
    }

    /// Applies `objects` to every member, and waits until their Deployments are ready.
    pub async fn deploy(&self, objects: &[Value]) -> Result<()> {
        self.apply_to_members(objects).await?;
        for deployment in objects.iter().filter(|object| object["kind"] == "Deployment") {
            let name = crate::json::name(deployment);
            for member in &self.members {
                self.until(member, "Deployment", name, "its pods to be ready", |live| {
                    live["status"]["availableReplicas"] == live["spec"]["replicas"]
                })
                .await?;
            }
        }
        Ok(())
    }

    /// Changes the image of the Deployment `shop` in every member, and nothing else.
    pub async fn set_image(&self, image: &str) -> Result<()> {
        self.set_image_of("shop", image).await
    }

    pub async fn set_image_of(&self, deployment: &str, image: &str) -> Result<()> {
        try_join_all(self.members.iter().map(|member| self.patch_image(member, deployment, image))).await.map(drop)
    }

    pub async fn set_image_in(&self, member: &Cluster, image: &str) -> Result<()> {
        self.patch_image(member, "shop", image).await
    }

    async fn patch_image(&self, member: &Cluster, deployment: &str, image: &str) -> Result<()> {
        let live = member.get("Deployment", &self.namespace, deployment).await?;
        let mut containers = live["spec"]["template"]["spec"]["containers"].clone();
        containers[0]["image"] = image.into();
        let patch = json!({"spec": {"template": {"spec": {"containers": containers}}}});
        member.patch("Deployment", &self.namespace, deployment, patch).await.map(drop)
    }

    /// Waits until an object satisfies `check`, and returns it.
    pub async fn until(
        &self,
        cluster: &Cluster,
        kind: &str,
        name: &str,
        what: &str,
        check: impl Fn(&Value) -> bool,
    ) -> Result<Value> {
        let description = format!("{what} ({kind} {name} in {})", cluster.name());
        if kind == "Rollout" {
            return self.until_rollout(cluster, name, &description, check).await;
        }
        eventually(&description, PATIENCE, || async {
            let live = cluster.get(kind, &self.namespace, name).await?;
            ensure!(check(&live), "{:#}", if live["status"].is_null() { &live["spec"] } else { &live["status"] });
            Ok(live)
        })
        .await
    }

    async fn until_rollout(
        &self,
        hub: &Cluster,
        name: &str,
        description: &str,
        check: impl Fn(&Value) -> bool,
    ) -> Result<Value> {
        let deadline = tokio::time::Instant::now() + PATIENCE;
        // The watch may not have delivered the test's last write yet, so the first version is read directly.
        let mut live = hub.find("Rollout", &self.namespace, name).await?.unwrap_or_default();
        while live.is_null() || !check(&live) {
            let newer = tokio::time::timeout_at(deadline, hub.newer_rollout(&self.namespace, name, &live)).await;
            live = newer
                .map_err(|_| anyhow!("waited {PATIENCE:?} for: {description}\nlast seen: {:#}", live["status"]))??;
        }
        Ok(live)
    }

    pub async fn until_gone(&self, cluster: &Cluster, kind: &str, name: &str) -> Result<()> {
        eventually(&format!("{kind} {name} to go from {}", cluster.name()), PATIENCE, || async {
            let live = cluster.find(kind, &self.namespace, name).await?;
            ensure!(live.is_none(), "{:#}", live.unwrap_or_default()["status"]);
            Ok(())
        })
        .await
    }

    /// The status of the Rollout `shop`.
    pub async fn status(&self) -> Result<Value> {
        Ok(self.hub().get("Rollout", &self.namespace, "shop").await?["status"].take())
    }

    /// Waits until the status of the Rollout `shop` satisfies `check`, and returns it.
    pub async fn until_status(&self, what: &str, check: impl Fn(&Value) -> bool) -> Result<Value> {
        let is_current = |live: &Value| live["status"]["observedGeneration"] == live["metadata"]["generation"];
        let rollout =
            self.until(self.hub(), "Rollout", "shop", what, |live| is_current(live) && check(&live["status"]));
        Ok(rollout.await?["status"].take())
    }

    /// Waits for `phase` in the release with this number; 0 is before the first.
    pub async fn until_phase(&self, release: u64, phase: &str) -> Result<Value> {
        let is_there = |status: &Value| {
            // A release that was rolled back will not succeed, so there is no need to wait for that.
            let has_failed = phase == "Succeeded" && status["phase"] == "RolledBack";
            (status["phase"] == phase || has_failed) && status["release"]["number"].as_u64().unwrap_or(0) == release
        };
        let status = self.until_status(&format!("{phase} in release {release}"), is_there).await?;
        ensure!(status["phase"] == phase, "release {release} did not succeed: {status:#}");
        Ok(status)
    }

    /// Runs the command line against the hub, as its administrator.
    pub async fn run(&self, arguments: &[&str]) -> Result<Output> {
        let mut command = tokio::process::Command::from(self.command(arguments)?);
        Ok(tokio::time::timeout(PATIENCE, command.kill_on_drop(true).output()).await??)
    }

    pub fn command(&self, arguments: &[&str]) -> Result<std::process::Command> {
        let mut command = std::process::Command::new(binary()?);
        command.env("KUBECONFIG", self.hub().kubeconfig_path()).args(["-n", &self.namespace]).args(arguments);
        Ok(command)
    }

    /// Like `run`, for a command that must succeed. Returns what it printed.
    pub async fn tidegate(&self, arguments: &[&str]) -> Result<String> {
        let output = self.run(arguments).await?;
        ensure!(output.status.success(), "tidegate {arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8_lossy(&output.stdout).into())
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        for cluster in self.lab.clusters() {
            cluster.clear_behaviour(&self.namespace);
            cluster.drop_series(&self.namespace);
        }
        self.members.iter().for_each(|member| member.sweep(&self.namespace));
        if !std::ptr::eq(self.hub, self.lab.hub()) {
            self.hub.stop();
        }
        // An API server goes through every ClusterRoleBinding for each request of a later test's controller.
        let roles = self.members.iter().map(|member| (*member, "member")).chain([(self.hub, "hub")]);
        for (cluster, role) in roles {
            let binding = format!("tidegate-{role}-{}", self.namespace);
            crate::runtime::detach(async move { drop(cluster.delete("ClusterRoleBinding", "", &binding).await) });
        }
    }
}

/// Creates `namespace`, applies one of the files in `deploy/`, and returns the credentials that it sets up.
async fn install(cluster: &Cluster, namespace: &str, role: &str) -> Result<Kubeconfig> {
    cluster.create_namespace(namespace, &[("istio-injection", "enabled")]).await?;
    apply_role(cluster, namespace, role, &repository().join(format!("deploy/{role}.yaml"))).await?;
    cluster.service_account_kubeconfig(namespace, "tidegate").await
}

/// The objects in `file` are moved to `namespace`, so that each stage has an identity of its own.
async fn apply_role(cluster: &Cluster, namespace: &str, role: &str, file: &Path) -> Result<()> {
    // A member's guards are not the stage's own.
    for object in manifests::read(file)?.iter().filter(|object| role != "member" || !guards::is_guard(object)) {
        let moved = object.to_string().replace("tidegate-system", namespace);
        let moved = moved.replace(&format!("tidegate-{role}"), &format!("tidegate-{role}-{namespace}"));
        cluster.apply_objects("installer", true, namespace, &[moved.parse()?]).await?;
    }
    Ok(())
}

/// The condition of this type in `status` if it is true, else null.
pub fn condition<'a>(status: &'a Value, kind: &str) -> &'a Value {
    let mut conditions = crate::json::items(&status["conditions"]).iter();
    conditions.find(|one| one["type"] == kind && one["status"] == "True").unwrap_or(&Value::Null)
}

/// One cluster's entry in a Rollout's status, or null.
pub fn cluster_status<'a>(status: &'a Value, name: &str) -> &'a Value {
    crate::json::items(&status["clusters"]).iter().find(|one| one["name"] == name).unwrap_or(&Value::Null)
}
