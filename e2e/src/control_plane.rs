//! The real etcd, API servers and controller managers.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, anyhow};
use serde_json::Value;

use crate::api::Api;
use crate::audit::AuditLog;
use crate::pki::{self, Pki};
use crate::runtime::Task;
use crate::sandbox::{Process, Sandbox, server_command};
use crate::tunnel::{self, Exposed};
use crate::{IstioPrograms, Kubeconfig, MUTATING_MEMBER, Programs, audit, net};

/// `nodelifecycle` stays off: our node sends no heartbeats, so it would mark every pod unready.
const CONTROLLERS: &str = "deployment,replicaset,daemonset,statefulset,garbagecollector,namespace,serviceaccount,\
                           clusterrole-aggregation,horizontalpodautoscaling,disruption,resourcequota,job,\
                           serviceaccount-token";

/// The one member that has Endpoints and EndpointSlices in a [frugal](crate::Options::frugal) lab.
pub const ENDPOINTS_MEMBER: &str = "ap-1";

/// What a cluster is for.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Hub,
    Member,
    /// It was started by [`Lab::add_cluster`](crate::Lab::add_cluster).
    Added,
}

/// What the clusters of a lab have in common.
pub struct Site {
    pub sandbox: Sandbox,
    pub programs: Programs,
    pub pki: Pki,
    /// Why the lab has no network of its own, if it has none.
    pub pod_network: Result<()>,
    pub bare: bool,
    pub frugal: bool,
    pub istio: Option<IstioPrograms>,
}

impl Site {
    fn control_plane_command(&self, program: &str, dir: &Path) -> Command {
        let mut command = server_command(&self.programs.path(program), dir);
        // With many programs on few cores, a second thread mostly spins in search of work.
        if self.frugal {
            command.env("GOMAXPROCS", "1");
        }
        command
    }

    pub fn require_pod_network(&self) -> Result<()> {
        self.pod_network.as_ref().copied().map_err(|why| anyhow!("the lab has no network of its own: {why:#}"))
    }
}

pub struct Etcd {
    url: String,
    _process: Process,
}

impl Etcd {
    pub async fn start(site: &Site) -> Result<Self> {
        let dir = site.sandbox.subdirectory("etcd")?;
        let url = format!("http://127.0.0.1:{}", net::free_port()?);
        let peer = format!("http://127.0.0.1:{}", net::free_port()?);
        let mut command = site.control_plane_command("etcd", &dir);
        command.args(["--data-dir=data", "--unsafe-no-fsync", "--heartbeat-interval=20", "--election-timeout=200"]);
        command.arg("--backend-batch-interval=1s");
        // Nothing is compacted, and the benchmark writes more than the default of 2 GiB.
        command.arg(format!("--quota-backend-bytes={}", 8_u64 << 30));
        command.args(["--listen-client-urls", &url, "--advertise-client-urls", &url]);
        command.args(["--listen-peer-urls", &peer, "--initial-advertise-peer-urls", &peer]);
        command.arg(format!("--initial-cluster=default={peer}"));
        let process = site.sandbox.spawn(command, dir.join("etcd.log"))?;

        process.wait_until_ok(&format!("{url}/health")).await?;
        Ok(Self { url, _process: process })
    }
}

pub struct ControlPlane {
    pub api: Api,
    pub kubeconfig_path: PathBuf,
    pub audit_log: AuditLog,
    _tunnel: Option<Task>,
    processes: [Process; 2],
}

impl ControlPlane {
    pub async fn start(
        site: &Site,
        etcd: &Etcd,
        name: &str,
        purpose: Purpose,
        dir: &Path,
        crds: &[Value],
        exposed: &Exposed,
    ) -> Result<Self> {
        let port = net::free_port()?;
        let api = Api::new(Kubeconfig {
            name: name.to_owned(),
            server: format!("https://127.0.0.1:{port}"),
            ca: site.pki.ca.clone(),
            token: pki::random_token(),
        })?;
        let kubeconfig_path = dir.join("kubeconfig");
        api.kubeconfig.write(&kubeconfig_path)?;

        let socket = dir.join("egress.sock");
        let tunnel = site.pod_network.is_err().then(|| tunnel::start(&socket, exposed.clone())).transpose()?;
        fs::write(dir.join("egress.json"), tunnel::egress_configuration(tunnel.as_ref().map(|_| &*socket)))?;
        let api_server = spawn_api_server(site, etcd, &api.kubeconfig, purpose, port, dir)?;
        api_server.wait_until(|| async { api.get("/readyz").await.map(drop) }).await?;

        // Before the controller manager, whose garbage collector looks for new kinds only every 30 seconds.
        api.install_crds(crds).await?;
        let manager = spawn_controller_manager(site, name, purpose, dir)?;
        let account = "/api/v1/namespaces/default/serviceaccounts/default";
        manager.wait_until(|| async { api.get(account).await.map(drop) }).await?;

        Ok(Self {
            api,
            kubeconfig_path,
            audit_log: AuditLog::new(dir.join("audit.log")),
            _tunnel: tunnel,
            processes: [manager, api_server],
        })
    }

    pub fn stop(&self) {
        self.processes.iter().for_each(Process::kill);
    }
}

fn spawn_api_server(
    site: &Site,
    etcd: &Etcd,
    admin: &Kubeconfig,
    purpose: Purpose,
    port: u16,
    dir: &Path,
) -> Result<Process> {
    let (signing_key, public_key) = pki::signing_keys()?;
    for (file, contents) in [
        ("tls.crt", site.pki.certificate.as_str()),
        ("tls.key", &site.pki.key),
        ("sa.key", &signing_key),
        ("sa.pub", &public_key),
        ("tokens.csv", &format!("{},admin,admin,system:masters\n", admin.token)),
        ("audit-policy.yaml", audit::POLICY),
        ("audit.log", ""),
    ] {
        fs::write(dir.join(file), contents)?;
    }
    let mut command = site.control_plane_command("kube-apiserver", dir);
    command.args([
        &format!("--etcd-servers={}", etcd.url),
        &format!("--etcd-prefix=/{}", admin.name),
        // Revisions are shared by all prefixes, so one cluster's compaction would break the others' watches.
        "--etcd-compaction-interval=0",
        // Streaming lists need progress notifications, which this etcd lacks.
        "--feature-gates=WatchList=false",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        &format!("--secure-port={port}"),
        "--endpoint-reconciler-type=none",
        "--egress-selector-config-file=egress.json",
        "--service-cluster-ip-range=10.96.0.0/16",
        "--tls-cert-file=tls.crt",
        "--tls-private-key-file=tls.key",
        "--token-auth-file=tokens.csv",
        "--authorization-mode=RBAC",
        &format!("--service-account-issuer=https://{}.invalid", admin.name),
        "--service-account-key-file=sa.pub",
        "--service-account-signing-key-file=sa.key",
        // Nothing would ever lift the not-ready taint from our node.
        "--disable-admission-plugins=TaintNodesByCondition",
        "--audit-policy-file=audit-policy.yaml",
        "--audit-log-path=audit.log",
        // In MiB. Rotation would hide earlier requests from the reader.
        "--audit-log-maxsize=10000",
    ]);
    // The benchmarks measure tidegate against API servers with the usual settings.
    if !site.bare {
        use_less_processor_time(&mut command);
        command.env("GOMEMLIMIT", if site.frugal && purpose == Purpose::Added { "600MiB" } else { "1300MiB" });
    }
    if site.frugal && purpose == Purpose::Member {
        command.arg("--runtime-config=/v1/events=false");
    }
    if admin.name == MUTATING_MEMBER {
        command.arg("--feature-gates=MutatingAdmissionPolicy=true");
        command.arg("--runtime-config=admissionregistration.k8s.io/v1beta1=true");
    }
    site.sandbox.spawn(command, dir.join("kube-apiserver.log"))
}

/// Turns off work that no client can see, and trades memory for fewer garbage collections.
fn use_less_processor_time(api_server: &mut Command) {
    api_server.args([
        "--enable-priority-and-fairness=false",
        "--feature-gates=SizeBasedListCostEstimate=false,ListFromCacheSnapshot=false",
        "--etcd-count-metric-poll-period=0",
        "--etcd-db-metric-poll-interval=0",
        "--disabled-metrics=apiserver_admission_controller_admission_duration_seconds",
        "--disabled-metrics=apiserver_request_filter_duration_seconds",
    ]);
    api_server.env("GOGC", "500");
}

fn spawn_controller_manager(site: &Site, name: &str, purpose: Purpose, dir: &Path) -> Result<Process> {
    let controllers = if site.bare {
        "serviceaccount,clusterrole-aggregation".into()
    } else if site.frugal && purpose == Purpose::Member && name != ENDPOINTS_MEMBER {
        CONTROLLERS.into()
    } else {
        format!("{CONTROLLERS},endpoint,endpointslice")
    };
    let mut command = site.control_plane_command("kube-controller-manager", dir);
    command.args([
        "--kubeconfig=kubeconfig",
        "--secure-port=0",
        "--service-account-private-key-file=sa.key",
        "--leader-elect=false",
        "--kube-api-qps=200",
        "--kube-api-burst=400",
        // Only the Service proxy reads Endpoints, and the pods of a rolling update then cost one write.
        "--endpoint-updates-batch-period=3s",
        "--horizontal-pod-autoscaler-sync-period=5s",
        &format!("--controllers={controllers}"),
    ]);
    if site.istio.is_some() {
        // Large clusters do this, and a pod is then ready a second before its EndpointSlice says so.
        command.arg("--endpointslice-updates-batch-period=1s");
    }
    site.sandbox.spawn(command, dir.join("kube-controller-manager.log"))
}
