//! The whole lab: a hub and its members.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use futures::future::try_join_all;
use serde_json::Value;
use tokio::sync::OnceCell;

use crate::control_plane::{Etcd, Purpose, Site};
use crate::pki::Pki;
use crate::sandbox::Sandbox;
use crate::{Alertmanager, Cluster, Crds, IstioPrograms, Process, Programs, Prometheus, crds, manifests, network};

#[derive(Clone, Debug)]
pub struct Options {
    pub members: Vec<String>,
    /// Directories of CRDs for the hub. Garbage collection knows these kinds from the start, whereas it takes up to
    /// 30 seconds to notice those from [`Cluster::install_crds`].
    pub hub_crds: Vec<PathBuf>,
    /// Gives the lab a network of its own, in which pods listen on their addresses, and which nothing outside can
    /// reach. To get there, **this program starts again from the beginning**, with the same arguments.
    pub own_network: bool,
    /// No pods are made, and the lab writes each Deployment's status as ready. For fleets too large to run.
    pub bare: bool,
    /// Saves processor time for many tests at once. Members serve no Events, and only
    /// [`ENDPOINTS_MEMBER`](crate::ENDPOINTS_MEMBER) has Endpoints and EndpointSlices. Kubernetes writes several of each
    /// for every pod, and few tests read them.
    pub frugal: bool,
    /// Each member gets real Istio in place of the stand-in mesh. It needs `own_network`.
    pub istio: Option<IstioPrograms>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            members: ["eu-1", "us-1", "ap-1"].map(String::from).into(),
            hub_crds: Vec::new(),
            own_network: false,
            bare: false,
            frugal: false,
            istio: None,
        }
    }
}

/// Dropping it, or the end of this process by any means, kills its programs and removes its directory.
pub struct Lab {
    /// The hub comes first.
    clusters: Vec<Cluster>,
    site: Arc<Site>,
    etcd: Etcd,
    /// What every cluster has from the start.
    common_crds: Vec<Value>,
    /// [`Options::hub_crds`].
    own_crds: Vec<Value>,
}

impl Lab {
    /// Returns once every cluster runs pods and its Prometheus has scraped its mesh.
    pub async fn start(options: Options) -> Result<Self> {
        let programs = Programs::install().await?;
        let pod_network = network::enter(options.own_network).await;
        let common_crds = Crds::Mesh.read()?;
        let mut own_crds = Vec::new();
        for dir in &options.hub_crds {
            own_crds.extend(manifests::read_crds(dir)?);
        }
        let hub_crds = crds::with([&common_crds[..], &own_crds].concat(), &[Crds::Flux])?;

        let member_crds = if options.istio.is_some() { crds::for_istiod()? } else { common_crds.clone() };

        let site = Arc::new(Site {
            sandbox: Sandbox::create()?,
            programs,
            pki: Pki::generate()?,
            pod_network,
            bare: options.bare,
            frugal: options.frugal,
            istio: options.istio.clone(),
        });
        let etcd = Etcd::start(&site).await?;
        let mut clusters = vec![Cluster::start(&site, &etcd, "hub", Purpose::Hub, &hub_crds)];
        clusters.extend(
            options.members.iter().map(|name| Cluster::start(&site, &etcd, name, Purpose::Member, &member_crds)),
        );
        let clusters = try_join_all(clusters).await?;
        try_join_all(clusters[1..].iter().map(Cluster::start_istio)).await?;
        try_join_all(clusters.iter().map(|cluster| cluster.prometheus().wait_for_first_scrape())).await?;
        Ok(Self { clusters, site, etcd, common_crds, own_crds })
    }

    /// Starts one more cluster, for a test that can't share what is installed in it. It has Istio's and KEDA's CRDs,
    /// [`Options::hub_crds`] without their descriptions, and then `crds`, which replace those of the same name. `name`
    /// must be new to this lab. It stops when the last handle is dropped.
    pub async fn add_cluster(&self, name: &str, crds: &[Crds]) -> Result<Cluster> {
        let own_crds = Vec::from_iter(self.own_crds.iter().map(crds::without_descriptions));
        let crds = crds::with([&self.common_crds[..], &own_crds].concat(), crds)?;
        Cluster::start(&self.site, &self.etcd, name, Purpose::Added, &crds).await
    }

    /// Succeeds if pods listen on their addresses, which Traefik needs. Otherwise it says why they don't.
    pub fn pod_network(&self) -> Result<()> {
        self.site.require_pod_network()
    }

    pub fn has_real_istio(&self) -> bool {
        self.site.istio.is_some()
    }

    /// This process's one lab, started with the first caller's `options`. It can be used from any runtime.
    pub async fn shared(options: Options) -> Result<&'static Self> {
        // A failure is kept too, so that each test reports it instead of trying again.
        static LAB: OnceCell<Result<Lab>> = OnceCell::const_new();
        let lab = LAB.get_or_init(|| Self::start(options)).await;
        lab.as_ref().map_err(|error| anyhow!("the lab did not start: {error:#}"))
    }

    pub fn hub(&self) -> &Cluster {
        &self.clusters[0]
    }

    pub fn members(&self) -> &[Cluster] {
        &self.clusters[1..]
    }

    /// The hub, then the members.
    pub fn clusters(&self) -> &[Cluster] {
        &self.clusters
    }

    /// Panics if there is no such cluster.
    #[track_caller]
    pub fn cluster(&self, name: &str) -> &Cluster {
        match self.clusters.iter().find(|cluster| cluster.name() == name) {
            Some(cluster) => cluster,
            None => panic!("the lab has no cluster {name}"),
        }
    }

    pub fn programs(&self) -> &Programs {
        &self.site.programs
    }

    /// The temporary directory with all logs and kubeconfigs.
    pub fn dir(&self) -> &Path {
        self.site.sandbox.dir()
    }

    /// A new, empty directory within [`Lab::dir`].
    pub fn scratch_dir(&self, name: &str) -> Result<PathBuf> {
        self.site.sandbox.subdirectory(name)
    }

    /// Starts a process that ends with the lab, and whose output goes to a log in [`Lab::dir`].
    pub fn spawn(&self, name: &str, command: Command) -> Result<Process> {
        self.site.sandbox.spawn(command, self.scratch_dir(name)?.join("output.log"))
    }

    /// Starts a Prometheus that scrapes every member, adding a `cluster` label. `rules` is the text of a rule file,
    /// and may be empty. Takes about 6 seconds.
    pub async fn fleet_prometheus(&self, rules: &str, alertmanager: Option<&Alertmanager>) -> Result<Prometheus> {
        let targets: Vec<_> = self.members().iter().map(Cluster::scrape_target).collect();
        let prometheus = Prometheus::spawn(&self.site, "fleet-prometheus", &targets, rules, alertmanager)?;
        prometheus.wait_for_first_scrape().await?;
        Ok(prometheus)
    }

    /// Starts an Alertmanager that sends every alert to `webhook_url` at once. Fails with
    /// [`AlertmanagerUnavailable`](crate::AlertmanagerUnavailable) if the program can't be had.
    pub async fn alertmanager(&self, webhook_url: &str, bearer_token: &str) -> Result<Alertmanager> {
        Alertmanager::start(&self.site.sandbox, webhook_url, bearer_token).await
    }

    /// Does what dropping does, also for the shared lab.
    pub fn shutdown(&self) {
        self.site.sandbox.close();
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        self.shutdown();
    }
}
