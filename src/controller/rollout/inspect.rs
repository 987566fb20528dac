//! A read-only controller, used by `doctor` and `init`. It finds, connects to and queries members with the controller's
//! own code, but reconciles no Rollout, and its client for the hub can't write.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::{Context as _, anyhow};
use serde_json::json;
use tokio::{
    task::JoinSet,
    time::{Instant, timeout},
};

use super::{hub_inputs, sources::Sources, templates::Templates};
use crate::{
    controller::{
        Context, Options, clusters, events, membership,
        supervisor::{Task, parse, supervise},
    },
    telemetry::Telemetry,
};
use tidegate_api::{
    AttachedClusterStatus, Labels, Message, Note, Reason, RolloutSpec, RolloutStatus,
    object::{Kind, Object, Shared},
    state::DesiredState,
};
use tidegate_cluster::{
    Client, Cluster, Connection, Members, Signal, WriteLease,
    outbound::Http,
    providers::{SecretUse, Secrets, Subject},
};
use tidegate_reconcile::context::{CacheMiss, CacheResult, ClusterReader, ReadError};

const DEADLINE: Duration = Duration::from_secs(30);

/// How long to wait for the controller to notice a member that has just joined or been fixed.
const STATUS_WAIT: Duration = Duration::from_secs(3);

/// Inspects one namespace of the hub. Dropping it closes its connections.
pub struct Inspector {
    context: Arc<Context>,
    namespace: String,
    _connecting: JoinSet<()>,
}

/// The controller's view of one Rollout.
pub struct Inspection {
    /// The spec with its templates expanded.
    pub spec: Arc<RolloutSpec>,
    /// The Rollout, as `namespace/name`.
    pub owner: String,
    /// The workload's namespace.
    pub namespace: String,
    /// Why no release could move forward.
    pub fault: Option<Note>,
    /// The selected clusters, and their labels.
    pub clusters: BTreeMap<String, Labels>,
    /// Names in the Fleet that don't resolve to a cluster, and why.
    pub missing: BTreeMap<String, Note>,
    pub status: RolloutStatus,
    task: Task,
    sources: Sources,
}

impl Inspector {
    /// `flags` are the command-line flags of the running controller.
    pub fn open(config: kube::Config, namespace: &str, flags: &[String]) -> anyhow::Result<Inspector> {
        let mut options = Options::parse(flags)?;
        options.rollouts_only = true;
        options.watch_namespace = Some(namespace.into());
        let client = Client::new(config, WriteLease::default()).context("can't use the hub's kubeconfig")?;
        let expired = WriteLease::default();
        expired.limit_to(Instant::now());
        let http = Http::new().context("can't set up an HTTP client")?.under(options.limits.for_calls());
        // The cloud credentials in this environment are the user's own, so they are left out.
        let http = http.with_identity(options.identity_urls.clone(), None);
        let context = Arc::new(Context {
            profiles: clusters::profiles::Profiles::load(&options.profiles)?,
            agents: None,
            options,
            hub: Cluster::connect(client.with(expired.clone()), namespace),
            // Dry runs, access reviews and long queries are POSTs, so the clients for members are not read-only.
            hub_as_member: Cluster::connect(client.clone(), "").into(),
            members: Members::default(),
            namespace_watches: Default::default(),
            unsaved: Default::default(),
            write_lease: WriteLease::default(),
            http,
            events: events::Publisher::new(client.with(expired)).0,
            telemetry: Arc::new(Telemetry::new()),
            leadership: Default::default(),
            peers: Default::default(),
            lease: String::new(),
            activity: Default::default(),
        });
        let (mut connecting, shared) = (JoinSet::new(), context.clone());
        connecting.spawn(async move {
            tokio::join!(supervise::<clusters::ClusterReconciler>(&shared), clusters::connect_on_demand(&shared));
        });
        Ok(Inspector { context, namespace: namespace.into(), _connecting: connecting })
    }

    pub fn secrets(&self) -> Secrets {
        Secrets::new(&self.context.hub, &self.namespace)
    }

    /// Inspects every cluster of a Fleet, or the hub if `name` is `None`, by using a placeholder rollout.
    pub async fn fleet(&self, name: Option<&str>) -> anyhow::Result<Inspection> {
        let spec = json!({
            "destination": {"fleet": name.unwrap_or("")},
            "trafficRoutingProvider": "none",
            "workload": {"name": "any"},
            "rolloutPolicy": {},
            "clusterLocal": true,
        });
        let mut inspection = self.rollout("", serde_json::from_value(spec)?).await?;
        // A refusal of the placeholder's namespace is not a problem with the Fleet.
        inspection.fault.take_if(|fault| fault.reason == Reason::NamespaceNotAllowed);
        if let Some(Ok(Ok(membership))) = name.map(|name| membership::read(&inspection.task, name)) {
            let usable = membership.members.iter().filter(|one| one.clash.is_none() && !one.object.is_deleting());
            inspection.clusters = usable.map(|one| (one.object.name().to_owned(), one.object.labels())).collect();
        }
        Ok(inspection)
    }

    /// Inspects the Rollout called `name` as if it had this spec. It need not exist.
    pub async fn rollout(&self, name: &str, written: RolloutSpec) -> anyhow::Result<Inspection> {
        let task = Task::new(&self.context, Kind::Rollout, (self.namespace.clone(), name.into()));
        let (written, fresh) = (Arc::new(written), RolloutStatus::default());
        let mut templates = Templates::new(task.clone());
        let found = until(&task.signal, || {
            let live = if name.is_empty() { None } else { task.reader().get(Kind::Rollout, &task.namespace, name)? };
            let object = live.unwrap_or_else(|| Object::new(Kind::Rollout, &task.namespace, name).into());
            let expanded = templates.expand(&written, &fresh).ok_or(CacheMiss::Loading)?;
            let spec = expanded.spec.clone();
            let inputs = hub_inputs::read(&task, &object, &spec, &fresh)?;
            let selection = inputs.observation.selection.unwrap_or_default().into_iter();
            Ok(Inspection {
                owner: format!("{}/{name}", task.namespace),
                namespace: spec.block.workload.namespace_or(&task.namespace).into(),
                fault: expanded.fault.clone().or(inputs.observation.blocker),
                clusters: selection.map(|(name, labels)| (name, labels.unwrap_or_default())).collect(),
                missing: missing(&task, &spec)?,
                task: task.clone(),
                sources: inputs.sources,
                status: parse(&object, "status").unwrap_or_default(),
                spec,
            })
        });
        found.await.map_err(|why| anyhow!("cannot read the hub: {why}; check --context, and your role there"))
    }
}

fn missing(task: &Task, spec: &RolloutSpec) -> CacheResult<BTreeMap<String, Note>> {
    let Some(fleet) = spec.fleet() else { return Ok(BTreeMap::new()) };
    let Ok(membership) = membership::read(task, fleet)? else { return Ok(BTreeMap::new()) };
    let clashes = membership.members.iter().filter_map(|one| Some((one.object.name().to_owned(), one.clash.clone()?)));
    Ok(clashes.chain(membership.unknown).collect())
}

impl Inspection {
    /// Copies the task with a new signal, because a signal wakes one waiter and clusters are inspected concurrently.
    fn own_task(&self) -> Task {
        Task { signal: Signal::new(), ..self.task.clone() }
    }

    /// The connection to a cluster, which may be unreachable, or the reason why there is none.
    pub async fn connect(&self, cluster: &str) -> Result<Arc<Cluster>, Message> {
        let task = self.own_task();
        let look = || match membership::connection(&task, cluster, &task.signal) {
            Connection::Open(open) => Ok(open),
            Connection::Broken(why) => Err(CacheMiss::Failed(ReadError::other(why))),
            Connection::Pending => Err(CacheMiss::Loading),
        };
        until(&task.signal, look).await
    }

    /// Whether the running controller reaches a cluster: `Ok(true)` if it does, `Ok(false)` if it has not reported, or
    /// else its error. The controller reports only on AttachedClusters.
    pub async fn is_reached(&self, cluster: &str) -> Option<Result<bool, String>> {
        let (task, end) = (self.own_task(), Instant::now() + STATUS_WAIT);
        loop {
            let object = task.reader().get(Kind::AttachedCluster, &task.namespace, cluster).ok()??;
            if object["status"]["ready"] == true {
                return Some(Ok(true));
            }
            if tokio::time::timeout_at(end, task.signal.woken()).await.is_err() {
                let status: AttachedClusterStatus = parse(&object, "status").unwrap_or_default();
                let ready = status.conditions.into_iter().find(|condition| condition.kind == "Ready");
                return Some(ready.map_or(Ok(false), |ready| Err(ready.message)));
            }
        }
    }

    /// The Secret with an AttachedCluster's kubeconfig, if it can be read.
    pub async fn kubeconfig_secret(&self, cluster: &str) -> Option<Shared> {
        let task = self.own_task();
        let object = task.reader().get(Kind::AttachedCluster, &task.namespace, cluster).ok()??;
        let (_, secret) = membership::kubeconfig(Kind::AttachedCluster, &object).ok()?;
        task.fetch(Kind::Secret, &secret.name).await.ok()?
    }

    /// The controller's `--agent-namespace` and `--lease-seconds`.
    pub fn agent_settings(&self) -> (&str, u32) {
        (&self.task.context.options.agent_namespace, self.task.context.options.lease_seconds)
    }

    pub fn secret_uses(&self) -> Vec<SecretUse> {
        self.sources.secret_uses(&self.spec, &self.task.namespace, self.clusters.keys())
    }

    pub fn desired(&self, cluster: &str) -> DesiredState {
        self.status.cluster(cluster).map(DesiredState::of).unwrap_or_default()
    }

    /// The inputs of a check in `cluster`. Call [`Inspection::connect`] first.
    pub fn subject(&self, cluster: &str) -> Subject {
        self.sources.subject(&self.own_task(), &self.spec, cluster)
    }
}

/// Calls `look` again until the caches that it reads have synced.
async fn until<T>(signal: &Signal, mut look: impl FnMut() -> CacheResult<T>) -> Result<T, Message> {
    let settled = async {
        loop {
            match look() {
                Ok(found) => return Ok(found),
                Err(CacheMiss::Failed(error)) => return Err(error.to_message()),
                Err(CacheMiss::Loading) => signal.woken().await,
            }
        }
    };
    timeout(DEADLINE, settled).await.unwrap_or_else(|_| Err(format!("no answer in {} s", DEADLINE.as_secs()).into()))
}
