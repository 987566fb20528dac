//! One cluster, and everything a test does to it.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use crate::api::{Api, optional};
use crate::control_plane::{ControlPlane, Etcd, Purpose, Site};
use crate::istio::Istio;
use crate::json::{items, text};
use crate::latest::{self, Latest};
use crate::load::Carrier;
use crate::mesh::{MeshServer, Via};
use crate::node::Node;
use crate::prometheus::ScrapeTarget;
use crate::runtime::Task;
use crate::traefik::Traefik;
use crate::{
    Audit, Behaviour, Crds, Kubeconfig, Link, Load, Pods, Prometheus, Reporter, Sample, Target, eventually, guards,
    load, manifests, sandbox,
};

const SETTLE_TIMEOUT: Duration = Duration::from_secs(60);
const COMMAND_TIMEOUT: Duration = Duration::from_secs(180);

/// A handle that is cheap to clone.
///
/// A `kind` is written `Deployment`, or `Rollout.tidegate.dev` to tell groups apart. A `namespace` is ignored for kinds
/// that have none.
#[derive(Clone)]
pub struct Cluster(Arc<Parts>);

/// A watch, which ends when this is dropped.
#[must_use]
pub struct Following {
    _task: Task,
}

struct Parts {
    tasks: Mutex<Vec<Task>>,
    installed: Mutex<HashMap<Crds, Arc<OnceCell<()>>>>,
    guards: OnceCell<()>,
    rollouts: Mutex<Option<Latest>>,
    traefik: Traefik,
    node: Arc<Node>,
    mesh: MeshServer,
    prometheus: Prometheus,
    control_plane: ControlPlane,
    dir: PathBuf,
    site: Arc<Site>,
}

impl Cluster {
    pub(crate) async fn start(
        site: &Arc<Site>,
        etcd: &Etcd,
        name: &str,
        purpose: Purpose,
        crds: &[Value],
    ) -> Result<Self> {
        let dir = site.sandbox.subdirectory(name)?;
        let node = Arc::new(Node::new(site.pod_network.is_ok().then(|| site.pki.acceptor()).transpose()?));
        let mesh = MeshServer::start(name, node.clone())?;
        let traefik = Traefik::reserve()?;
        let target = ScrapeTarget { mesh: mesh.metrics_address, traefik: traefik.metrics_address, cluster: None };
        let prometheus = Prometheus::spawn(site, &format!("{name}/prometheus"), &[target], "", None)?;
        let control_plane = ControlPlane::start(site, etcd, name, purpose, &dir, crds, &node.exposed).await?;
        let tasks = Mutex::new(match site.bare {
            true => vec![crate::bare::run(&control_plane.api)],
            false => vec![node.run(&control_plane.api).await?, mesh.proxy.follow(&control_plane.api)],
        });
        let (installed, guards, site) = (Mutex::default(), OnceCell::new(), site.clone());
        Ok(Self(Arc::new(Parts {
            tasks,
            installed,
            guards,
            rollouts: Mutex::default(),
            traefik,
            node,
            mesh,
            prometheus,
            control_plane,
            dir,
            site,
        })))
    }

    /// Starts istiod if the lab has one. Pods that are made from then on have an Envoy.
    pub(crate) async fn start_istio(&self) -> Result<()> {
        let Parts { site, mesh, node, tasks, .. } = &*self.0;
        let Some(programs) = &site.istio else { return Ok(()) };
        let (kube_proxy, task) = mesh.serve_plain()?;
        tasks.lock().push(task);
        let istio = Istio::start(site, programs, self.api(), mesh.proxy.clone(), kube_proxy).await?;
        node.istio.get_or_init(|| istio);
        Ok(())
    }

    /// Kills its API server and its other programs, as dropping the last handle does. Never stop a shared cluster.
    pub fn stop(&self) {
        self.0.tasks.lock().clear();
        self.0.rollouts.lock().take();
        self.0.traefik.stop();
        self.0.prometheus.stop();
        self.0.control_plane.stop();
    }

    fn api(&self) -> &Api {
        &self.0.control_plane.api
    }

    /// For a Prometheus that scrapes several clusters.
    pub(crate) fn scrape_target(&self) -> ScrapeTarget<'_> {
        ScrapeTarget {
            mesh: self.0.mesh.metrics_address,
            traefik: self.0.traefik.metrics_address,
            cluster: Some(self.name()),
        }
    }

    pub(crate) fn let_api_server_dial(&self, address: SocketAddr) {
        self.0.node.exposed.lock().insert(address, address.port());
    }

    pub fn name(&self) -> &str {
        &self.kubeconfig().name
    }
}

/// Objects.
impl Cluster {
    /// Creates a namespace, and waits until pods can be made in it.
    pub async fn create_namespace(&self, name: &str, labels: &[(&str, &str)]) -> Result<()> {
        let labels: Value = labels.iter().copied().collect();
        let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}});
        self.api().apply("lab", true, "", &namespace).await?;
        let account = format!("/api/v1/namespaces/{name}/serviceaccounts/default");
        eventually("the default service account", SETTLE_TIMEOUT, || self.api().get(&account)).await.map(drop)
    }

    /// [`Cluster::apply_as`] the manager `lab`, with force.
    pub async fn apply(&self, namespace: &str, yaml: &str) -> Result<Vec<Value>> {
        self.apply_as("lab", true, namespace, yaml).await
    }

    /// Applies YAML documents (or one JSON object) in order, server-side. Unknown fields are refused, as by kubectl.
    /// `namespace` is for objects that name none.
    pub async fn apply_as(&self, manager: &str, force: bool, namespace: &str, yaml: &str) -> Result<Vec<Value>> {
        self.apply_objects(manager, force, namespace, &manifests::parse(yaml)?).await
    }

    pub(crate) async fn apply_objects(
        &self,
        manager: &str,
        force: bool,
        namespace: &str,
        objects: &[Value],
    ) -> Result<Vec<Value>> {
        let mut applied = Vec::new();
        for object in objects {
            applied.push(self.api().apply(manager, force, namespace, object).await?);
        }
        Ok(applied)
    }

    /// Creates an object as it is, with whatever field managers it names.
    pub async fn create(&self, object: &Value) -> Result<Value> {
        let kind = self.api().kind(text(&object["kind"])).await?;
        self.api().post(&kind.collection(crate::json::namespace(object)), object).await
    }

    pub async fn get(&self, kind: &str, namespace: &str, name: &str) -> Result<Value> {
        self.api().get(&self.api().kind(kind).await?.path(namespace, name)).await
    }

    /// Like [`Cluster::get`], with `None` if there is no such object.
    pub async fn find(&self, kind: &str, namespace: &str, name: &str) -> Result<Option<Value>> {
        optional(self.get(kind, namespace, name).await)
    }

    /// An empty `namespace` or label `selector` means all.
    pub async fn list(&self, kind: &str, namespace: &str, selector: &str) -> Result<Vec<Value>> {
        let resource = self.api().kind(kind).await?;
        let selector: String = form_urlencoded::byte_serialize(selector.as_bytes()).collect();
        let list = self.api().get(&format!("{}?labelSelector={selector}", resource.collection(namespace))).await?;
        let mut objects = items(&list["items"]).to_vec();
        // Lists of built-in kinds leave these out, and an object can't be applied again without them.
        for object in &mut objects {
            object["apiVersion"] = resource.api_version().into();
            object["kind"] = resource.kind.as_str().into();
        }
        Ok(objects)
    }

    /// Shows `on_change` every object at this URL path, and each later version of one.
    pub fn follow(&self, collection: &'static str, mut on_change: impl FnMut(&Value) + Send + 'static) -> Following {
        let watch = crate::watch::follow(self.api().clone(), collection, move |change| {
            change.object.into_iter().for_each(&mut on_change);
        });
        Following { _task: crate::runtime::spawn(watch) }
    }

    /// Waits for a version of a Rollout that is newer than `known`, which may be null.
    pub(crate) async fn newer_rollout(&self, namespace: &str, name: &str, known: &Value) -> Result<Value> {
        let start = || Latest::start(self.api(), "/apis/tidegate.dev/v1alpha1/rollouts");
        let mut versions = self.0.rollouts.lock().get_or_insert_with(start).subscribe(namespace, name);
        let newer = versions.wait_for(|live| latest::version(live) > latest::version(known)).await?;
        Ok(newer.clone())
    }

    /// Sends a JSON merge patch. `name` may end in a subresource, as in `shop/status`.
    pub async fn patch(&self, kind: &str, namespace: &str, name: &str, patch: Value) -> Result<Value> {
        self.api().merge_patch(&self.api().kind(kind).await?.path(namespace, name), &patch).await
    }

    /// Deletes an object if it exists, without waiting for finalizers or dependents.
    pub async fn delete(&self, kind: &str, namespace: &str, name: &str) -> Result<()> {
        let path = self.api().kind(kind).await?.path(namespace, name);
        optional(self.api().delete(&path, &json!({"propagationPolicy": "Background"})).await).map(drop)
    }

    /// Starts to delete the bulk of a namespace's objects, which every later test's controller would have to list.
    /// Deleting the namespace itself costs far more.
    pub(crate) fn sweep(&self, namespace: &str) {
        const KINDS: [&str; 10] = [
            "HorizontalPodAutoscaler",
            "Deployment",
            "DaemonSet",
            "StatefulSet",
            "Service",
            "ControllerRevision",
            "ConfigMap",
            "PodDisruptionBudget",
            "VirtualService",
            "DestinationRule",
        ];
        let (cluster, namespace) = (self.clone(), namespace.to_owned());
        crate::runtime::detach(async move {
            guards::turn_off(&cluster, &namespace).await.ok();
            for kind in KINDS {
                let Ok(kind) = cluster.api().kind(kind).await else { continue };
                let options = json!({"propagationPolicy": "Background"});
                cluster.api().delete(&kind.collection(&namespace), &options).await.ok();
            }
        });
    }

    /// Installs another project's CRDs, once, and waits until they are served.
    pub async fn install(&self, crds: Crds) -> Result<()> {
        let once = self.0.installed.lock().entry(crds).or_default().clone();
        once.get_or_try_init(|| async { self.api().install_crds(&crds.read()?).await }).await.copied()
    }

    /// Installs tidegate's admission guards, once.
    pub(crate) async fn install_guards(&self) -> Result<()> {
        self.0.guards.get_or_try_init(|| guards::install(self)).await.copied()
    }

    /// Installs the CRDs among the YAML files in `dir`, and waits until they are served.
    pub async fn install_crds(&self, dir: impl AsRef<Path>) -> Result<()> {
        self.api().install_crds(&manifests::read_crds(dir.as_ref())?).await
    }
}

/// Access.
impl Cluster {
    /// The administrator's.
    pub fn kubeconfig(&self) -> &Kubeconfig {
        &self.api().kubeconfig
    }

    pub fn kubeconfig_path(&self) -> &Path {
        &self.0.control_plane.kubeconfig_path
    }

    /// A kubeconfig for an existing service account, with a new token that is good for a week.
    pub async fn service_account_kubeconfig(&self, namespace: &str, name: &str) -> Result<Kubeconfig> {
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token");
        let answer = self.api().post(&path, &json!({"spec": {"expirationSeconds": 7 * 24 * 3600}})).await?;
        Ok(Kubeconfig { token: text(&answer["status"]["token"]).to_owned(), ..self.kubeconfig().clone() })
    }

    /// Opens a new way to the API server, on which faults can be injected.
    pub fn link(&self) -> Result<Link> {
        Link::start(self.api(), self.0.site.pki.acceptor()?)
    }

    /// Every request by a service account so far.
    pub async fn audit(&self) -> Result<Audit> {
        self.0.control_plane.audit_log.read().await
    }

    /// Runs kubectl as the administrator and returns what it printed. A failure quotes its output.
    pub async fn kubectl(&self, arguments: &[&str]) -> Result<String> {
        self.run("kubectl", arguments).await
    }

    /// Like [`Cluster::kubectl`].
    pub async fn helm(&self, arguments: &[&str]) -> Result<String> {
        self.run("helm", arguments).await
    }

    /// Runs the command again after either of two errors that pass. `kubectl replace` and `helm upgrade --force-replace`
    /// read an object's version before they write it, and fail if a controller updates its status in between. And a
    /// mutating admission policy learns of a new CRD some seconds after that is served.
    async fn run(&self, program: &str, arguments: &[&str]) -> Result<String> {
        const PASSING: [&str; 2] = ["the object has been modified", "There can be a delay between when"];
        let attempt = || async {
            match self.run_once(program, arguments).await {
                Err(error) if PASSING.iter().any(|words| error.to_string().contains(words)) => Err(error),
                outcome => Ok(outcome),
            }
        };
        eventually(&format!("{program} to get through"), COMMAND_TIMEOUT * 2, attempt).await?
    }

    async fn run_once(&self, program: &str, arguments: &[&str]) -> Result<String> {
        let mut command = Command::new(self.0.site.programs.path(program));
        // A home of its own keeps the user's settings out, and our caches out of the user's home.
        command.args(arguments).env_clear().env("HOME", &self.0.dir).env("KUBECONFIG", self.kubeconfig_path());
        command.envs([sandbox::FEWER_COLLECTIONS]);
        // `kubectl diff` runs `diff`.
        command.envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        self.0.site.sandbox.adopt(&mut command);
        sandbox::output(command, COMMAND_TIMEOUT).await
    }

    /// Creates a Service that leads to a loopback port when reached through the API server's proxy, as
    /// `prometheus.istio-system:9090` would. The mesh does not route to it.
    pub async fn expose(&self, namespace: &str, name: &str, port: u16, loopback_port: u16) -> Result<()> {
        let object = |kind: &str, field: &str, value: Value| {
            json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, field: value}).to_string()
        };
        // The API server proxies only to an address that belongs to a pod.
        let container = json!({"name": name, "image": name, "ports": [{"containerPort": port}]});
        self.apply(namespace, &object("Pod", "spec", json!({"containers": [container]}))).await?;
        let ip = eventually("the pod's address", SETTLE_TIMEOUT, || async {
            let pod = self.get("Pod", namespace, name).await?;
            text(&pod["status"]["podIP"]).parse().with_context(|| format!("its status is {}", pod["status"]))
        })
        .await?;
        self.0.node.exposed.lock().insert(SocketAddr::new(ip, port), loopback_port);

        let ports = json!([{"name": "http", "port": port}]);
        let address = json!({"ip": ip, "targetRef": {"kind": "Pod", "namespace": namespace, "name": name}});
        self.apply(namespace, &object("Service", "spec", json!({"ports": ports}))).await?;
        let subsets = json!([{"addresses": [address], "ports": ports}]);
        self.apply(namespace, &object("Endpoints", "subsets", subsets)).await.map(drop)
    }
}

/// Pods, traffic and metrics.
impl Cluster {
    /// Overrides the behaviour of `pods`, running and future, in place of any earlier override for the same selection.
    pub fn set_behaviour(&self, pods: Pods, behaviour: Behaviour) {
        self.0.node.set_behaviour(pods, behaviour);
    }

    /// Removes every override in `namespace`.
    pub fn clear_behaviour(&self, namespace: &str) {
        self.0.node.clear_behaviour(namespace);
    }

    /// Makes later changes to `namespace`'s routes and Services take effect `lag` after they are written.
    pub fn set_lag(&self, namespace: &str, lag: Duration) {
        self.0.mesh.proxy.set_lag(namespace, lag);
    }

    /// Makes the stand-in hear of `namespace`'s ready pods `lag` late.
    pub fn set_endpoint_lag(&self, namespace: &str, lag: Duration) {
        self.0.node.endpoints.lock().set_lag(namespace, lag);
    }

    /// Has the mesh follow and accept the HTTPRoutes in `namespace`. Real Istio does so anyway.
    pub async fn follow_http_routes(&self, namespace: &str) -> Result<()> {
        self.install(Crds::GatewayApi).await?;
        if self.0.node.istio.get().is_none() {
            self.0.tasks.lock().push(self.0.mesh.proxy.follow_http_routes(self.api(), namespace));
        }
        Ok(())
    }

    /// Chooses who reports requests to `namespace`. The default is source and destination.
    pub fn set_reporters(&self, namespace: &str, reporters: &[Reporter]) {
        self.0.mesh.proxy.telemetry.set_reporters(namespace, reporters);
    }

    /// Stops exporting the series that `namespace` has so far.
    pub fn drop_series(&self, namespace: &str) {
        self.0.mesh.proxy.telemetry.drop_series(namespace);
    }

    /// Reports requests of 40 ms that were never sent, for a test that needs more than the machine can serve.
    pub fn invent_requests(&self, namespace: &str, service: &str, status: u16, count: u32) {
        self.0.mesh.proxy.telemetry.invent(namespace, service, status, count);
    }

    /// Where the mesh takes requests from other programs: `curl -H 'Host: shop.shop:8080' ADDRESS`.
    pub fn mesh_address(&self) -> SocketAddr {
        self.0.mesh.address
    }

    /// Starts this cluster's Traefik, unless it runs already. It needs [`Lab::pod_network`](crate::Lab::pod_network).
    /// It serves the GatewayClass `traefik` on port 80, and the IngressClass `nginx`, to every test at once.
    pub async fn start_traefik(&self) -> Result<()> {
        self.0.traefik.start(&self.0.site, self).await
    }

    fn carrier(&self, target: &Target) -> Result<Carrier> {
        let call = target.call()?;
        Ok(match self.0.node.istio.get() {
            _ if target.is_for_traefik() => Carrier::Traefik(self.0.traefik.entrance()?),
            Some(istio) if call.via != Via::Plain => Carrier::Envoy(istio.caller(&call)?),
            _ => Carrier::Mesh(self.0.mesh.proxy.clone()),
        })
    }

    /// Starts steady traffic.
    pub fn load(&self, target: Target, per_second: u32) -> Result<Load> {
        Load::start(self.carrier(&target)?, &target, per_second)
    }

    /// Sends one request. Successive ones follow a route's weights exactly, unless other tests use that route too.
    pub async fn request(&self, target: &Target) -> Result<Sample> {
        load::once(self.carrier(target)?, target).await
    }

    /// The Prometheus that scrapes this cluster's mesh and Traefik.
    pub fn prometheus(&self) -> &Prometheus {
        &self.0.prometheus
    }
}
