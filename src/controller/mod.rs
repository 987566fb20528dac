//! The controller. It connects the code that observes, decides and acts, and contains no release policy itself.

mod agents;
mod application;
mod clusters;
mod election;
mod events;
mod fleet_log;
mod fleets;
mod flux;
mod group;
mod heartbeat;
mod karmada;
mod leadership;
mod lease;
mod membership;
mod notifier;
mod owned;
mod plugins;
mod rollout;
mod settings;
mod shard;
mod supervisor;

use std::{net::SocketAddr, path::PathBuf, sync::Arc};

use anyhow::Context as _;
use tokio::signal::unix::{SignalKind, signal};

use crate::{hub::connection, logging, server, telemetry::Telemetry};
use agents::Agents;
use clusters::profiles::{self, Profiles};
use election::Election;
use heartbeat::{Activity, Heartbeat};
use leadership::Leadership;
pub use rollout::inspect;
use supervisor::supervise;
use tidegate_api::Allowance;
use tidegate_cluster::{
    Client, Cluster, Members, WriteLease,
    outbound::{Environment, Http, IdentityUrls, Limits},
    providers,
};

#[derive(clap::Args, Clone, Debug)]
pub struct Options {
    /// Where to serve /healthz, /readyz, /metrics and /alerts
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8080")]
    listen: SocketAddr,
    #[command(flatten)]
    tls: server::tls::Options,
    /// A file with the bearer token for POST /alerts, which is disabled without this flag
    #[arg(long, value_name = "FILE")]
    alert_token_file: Option<PathBuf>,
    /// Act only while holding a Lease, so that several replicas can run
    #[arg(long)]
    leader_elect: bool,
    /// The namespace of the Lease [default: the controller's own]
    #[arg(long, value_name = "NAMESPACE")]
    lease_namespace: Option<String>,
    /// How long after a leader's last renewal another replica takes over
    #[arg(long, value_name = "SECONDS", default_value_t = 15, value_parser = clap::value_parser!(u32).range(3..=600))]
    lease_seconds: u32,
    /// Act only on Applications, Rollouts and Fleets in this hub namespace [default: all]
    #[arg(long, value_name = "NAMESPACE")]
    pub watch_namespace: Option<String>,
    #[command(flatten)]
    shard: shard::Shard,
    /// Run alongside Kurator: act on Rollouts only, and write nothing to Applications, Fleets or clusters
    #[arg(long)]
    rollouts_only: bool,
    /// Let members' kubeconfigs use exec, auth-provider, proxy-url and file paths. Whoever can write a Secret on the
    /// hub can then run programs as the controller
    #[arg(long)]
    allow_external_credentials: bool,
    /// The headless Service, in the Lease's namespace, through which the `grafana` plugin scrapes each replica
    #[arg(long, value_name = "NAME", default_value = "tidegate-replicas")]
    replicas_service: String,
    /// Let Rollouts and Applications use workloads and Services in other namespaces of the hub, release admission
    /// policies on the hub, and deliver to the hub with Flux's own permissions
    #[arg(long)]
    allow_cross_namespace: bool,
    /// The namespace in which members run their agent, if they have one
    #[arg(long, value_name = "NAMESPACE", default_value = "tidegate-system", value_parser = connection::namespace)]
    agent_namespace: String,
    #[command(flatten)]
    agents: agents::Options,
    #[command(flatten)]
    profiles: profiles::Options,
    #[command(flatten)]
    limits: Limits,
    #[command(flatten)]
    identity_urls: IdentityUrls,
    /// The Prometheus to use when neither a cluster's object nor its Fleet names one
    #[arg(long, value_name = "URL", default_value = providers::DEFAULT_ADDRESS)]
    prometheus: url::Url,
    /// The address at which people open the dashboard, for the link in a commit status
    #[arg(long, value_name = "URL")]
    dashboard_url: Option<url::Url>,
    #[command(flatten)]
    logging: logging::Options,
}

#[derive(clap::Parser)]
#[command(name = "tidegate controller", no_binary_name = true)]
struct Flags {
    #[command(flatten)]
    options: Options,
}

impl Options {
    /// Parses the flags that another command was given after `--`.
    pub fn parse(flags: &[String]) -> anyhow::Result<Options> {
        <Flags as clap::Parser>::try_parse_from(flags).map(|flags| flags.options).map_err(|error| {
            let why = error.to_string().lines().next().unwrap_or("").replacen("error: ", "", 1);
            anyhow::anyhow!("after `--`: {why}; see `tidegate controller --help`")
        })
    }

    /// The Lease, as `namespace/name`, of a controller that runs in `namespace`.
    pub fn lease(&self, namespace: &str) -> String {
        format!("{}/{}", self.lease_namespace.as_deref().unwrap_or(namespace), self.lease_name())
    }

    /// A controller without an election has a Lease of its own, so that it can't disturb one that has.
    fn lease_name(&self) -> String {
        match (self.leader_elect, &self.watch_namespace) {
            (true, _) => self.shard.lease(),
            (false, None) => format!("{}.heartbeat", self.shard.lease()),
            (false, Some(namespace)) => format!("{}.heartbeat.{namespace}", self.shard.lease()),
        }
    }

    /// What an object in `namespace` may use of the hub itself.
    fn allowance_on_hub(&self, namespace: &str) -> Allowance {
        if self.allow_cross_namespace { Allowance::Any } else { Allowance::Own(namespace.into()) }
    }
}

/// The state that all tasks share.
struct Context {
    options: Options,
    /// The connection to the hub that is used for tidegate's own kinds.
    hub: Arc<Cluster>,
    /// The hub as the only member of a Rollout that names no Fleet. It is connected on first use.
    hub_as_member: std::sync::OnceLock<Arc<Cluster>>,
    members: Members,
    /// `None` if this controller accepts no tunnels.
    agents: Option<Agents>,
    profiles: Profiles,
    namespace_watches: rollout::NamespaceWatches,
    unsaved: rollout::UnsavedReleases,
    write_lease: WriteLease,
    http: Http,
    events: events::Publisher,
    telemetry: Arc<Telemetry>,
    leadership: Leadership,
    peers: shard::Peers,
    /// The Lease that shows whether this controller is running, as `namespace/name`.
    lease: String,
    activity: Activity,
}

pub async fn run(config: kube::Config, mut options: Options) -> anyhow::Result<()> {
    logging::start(&options.logging);
    // Each watch has a connection, so 40 members use up containerd 2's default limit of 1,024 open files.
    if let Err(error) = rlimit::increase_nofile_limit(u64::MAX) {
        tracing::warn!(%error, "can't raise the limit on open files; allow 100 for each member");
    }
    let lease_namespace = options.lease_namespace.clone().unwrap_or_else(|| config.default_namespace.clone());
    options.shard.lease_namespace = options.leader_elect.then(|| lease_namespace.clone());
    let write_lease = WriteLease::default();
    let client = Client::new(config, write_lease.clone()).context("can't use the hub's kubeconfig")?;
    let hub = Cluster::connect(client.clone(), options.watch_namespace.as_deref().unwrap_or(""));
    let telemetry = Arc::new(Telemetry::new());
    // Alerts, agents' keys and the Lease are written by every replica, not only by the leader.
    let unrestricted = client.with(WriteLease::default());
    let token_file = options.alert_token_file.clone();
    let server = server::bind(options.listen, &options.tls, token_file, &hub, &unrestricted, &telemetry).await?;
    let (agents, agents_port) = Agents::bind(&options.agents).await?.unzip();
    let agents_port = agents_port.map(|port| (unrestricted.clone(), lease_namespace.clone(), port));
    let profiles = Profiles::load(&options.profiles)?;
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);

    let (events, publish) = events::Publisher::new(client);
    let http = Http::new().context("can't set up an HTTP client")?.under(options.limits.for_calls());
    let http = http.with_identity(options.identity_urls.clone(), Some(Environment::of_process()));
    let lease_name = options.lease_name();
    let lease = options.lease(&lease_namespace);
    let (mut election, mut heartbeat) = (None, None);
    if options.leader_elect {
        let name = (lease_namespace, lease_name);
        election = Some(Election::join(unrestricted, name, options.lease_seconds, write_lease.clone())?);
    } else {
        let seconds = options.lease_seconds;
        heartbeat = Some(Heartbeat { client: unrestricted, namespace: lease_namespace, name: lease_name, seconds });
    }
    let context = Arc::new(Context {
        options,
        hub,
        hub_as_member: Default::default(),
        members: Members::default(),
        agents,
        profiles,
        namespace_watches: Default::default(),
        unsaved: Default::default(),
        write_lease,
        http,
        events,
        telemetry,
        leadership: Leadership::default(),
        peers: Default::default(),
        lease,
        activity: Activity::default(),
    });
    if let Some((client, namespace, port)) = agents_port {
        tokio::spawn(agents::serve(context.clone(), client, namespace, port));
    }
    let become_leader = || {
        context.leadership.take();
        context.telemetry.leader.set(1);
        tracing::info!(version = env!("CARGO_PKG_VERSION"), "in charge");
    };
    let lead = async {
        match &mut election {
            Some(election) => election.follow(become_leader).await,
            None => {
                become_leader();
                if let Some(heartbeat) = &heartbeat {
                    heartbeat.run(&context.activity).await;
                }
                std::future::pending().await
            }
        }
    };
    let in_place_of_kurator = async {
        if !context.options.rollouts_only {
            context.leadership.taken().await;
            tokio::join!(
                supervise::<fleets::FleetReconciler>(&context),
                supervise::<application::ApplicationReconciler>(&context)
            );
        }
    };
    let groups = async {
        context.leadership.taken().await;
        supervise::<group::GroupReconciler>(&context).await;
    };
    let work = async {
        tokio::join!(
            supervise::<clusters::ClusterReconciler>(&context),
            clusters::connect_on_demand(&context),
            in_place_of_kurator,
            supervise::<rollout::RolloutReconciler>(&context),
            groups,
            publish,
        )
    };
    let result = tokio::select! {
        lost = lead => Err(lost),
        _ = work => Ok(()),
        result = server => result,
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    };
    if let Some(election) = election {
        election.leave().await;
    }
    if let Some(heartbeat) = heartbeat {
        heartbeat.stop().await;
    }
    result
}
