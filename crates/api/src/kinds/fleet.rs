//! Fleets and the clusters in them.

mod commands;
mod plugin;
mod selector;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{Condition, Opaque, SecretName};
use crate::object::Kind;
pub use commands::*;
pub use plugin::*;
pub use selector::*;

/// Freezes a Fleet. The value is the reason.
pub const FREEZE_ANNOTATION: &str = "tidegate.dev/freeze";

/// Stands in for `spec.prometheus` where a Fleet or a cluster has no such field: a URL, or that field as YAML or JSON.
pub const PROMETHEUS_ANNOTATION: &str = "tidegate.dev/prometheus";

/// Stands in for a Fleet's `spec.sharedMesh`: `true` or `false`.
pub const SHARED_MESH_ANNOTATION: &str = "tidegate.dev/shared-mesh";

/// The name under which the hub appears when no fleet is named. No member can have it.
pub const HUB: &str = "(hub)";

/// The most clusters in one Fleet.
pub const MAX_CLUSTERS: usize = 500;

/// The clusters of the fleet, and what they share.
#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "fleet.kurator.dev",
    version = "v1alpha1",
    kind = "Fleet",
    namespaced,
    status = "FleetStatus",
    category = "kurator-dev",
    doc = "A group of clusters that releases move through.",
    printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"),
    printcolumn(name = "Ready", type_ = "integer", json_path = ".status.readyClusters"),
    printcolumn(name = "Unready", type_ = "integer", json_path = ".status.unReadyClusters"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
pub struct FleetSpec {
    /// The clusters of the fleet, at most 500. Their objects must be in the Fleet's namespace. In a fleet of over 50, a
    /// Rollout's status keeps messages only for the 50 in most trouble.
    #[serde(default)]
    #[schemars(length(max = MAX_CLUSTERS))]
    pub clusters: Vec<ClusterReference>,
    /// A Karmada control plane whose clusters are members too. Kurator's own Fleet CRD lacks this field.
    pub karmada: Option<FleetKarmada>,
    /// The Prometheus for clusters that name none of their own. The annotation `tidegate.dev/prometheus` can be used
    /// instead, with a URL or with this field as YAML or JSON.
    pub prometheus: Option<FleetPrometheus>,
    /// Declares that the clusters share one mesh, so that one cluster's weights could reach another's canary. Rollouts
    /// then hold with `SharedMesh` unless they set `clusterLocal`. The annotation `tidegate.dev/shared-mesh` can be
    /// used instead.
    pub shared_mesh: Option<bool>,
    /// Stops every release in the fleet from moving forward. Rollbacks continue, and a promotion that has begun
    /// finishes. The annotation `tidegate.dev/freeze`, whose value is the reason, does the same.
    pub freeze: Option<bool>,
    /// The namespaces in the clusters that this Fleet's rollouts and deliveries may use, at most 256. An entry is a
    /// name, or a prefix followed by `*`. Defaults to all; an empty list allows none. A Fleet with this field also
    /// refuses cluster-scoped workloads. For delivery, a Kustomization's `targetNamespace`, a HelmRelease's
    /// `targetNamespace` and `storageNamespace` (by default the Application's namespace) and the namespaces of
    /// `healthChecks` must be allowed, or nothing of that Application is written to Flux. A Fleet that is deleted or
    /// broken keeps its last list until the controller restarts, and then allows none. The annotation
    /// `tidegate.dev/allowed-namespaces`, with commas between the entries, can be used instead; one that can't be read
    /// allows none.
    #[schemars(length(max = 256), inner(length(max = 63), pattern(r"^([a-z0-9][-a-z0-9]*\*?|\*)$")))]
    pub allowed_namespaces: Option<Vec<String>>,
    /// The receivers that are notified of every release in this Fleet, at most 8. A policy's own receivers are added to
    /// these, and one that is in both lists is notified once. The annotation `tidegate.dev/notifications`, with this
    /// field as YAML or JSON, can be used instead.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = super::MAX_RECEIVERS))]
    pub notifications: Vec<super::Receiver>,
    /// What to install through Flux. The storage, backup and network plugins are reported as `NotActedOn`.
    pub plugin: Option<Plugins>,
}

/// A cluster of a Fleet.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterReference {
    /// The cluster object's name. If several kinds have an object of this name, rollouts use the first of
    /// AttachedCluster, Kurator's Cluster and Cluster API's Cluster.
    pub name: Option<String>,
    /// `AttachedCluster`, which is the default, `Cluster`, or SIG Multicluster's `ClusterProfile`. Other kinds are
    /// reported and skipped. tidegate puts no finalizer on the last two, so take one off the Fleet before you delete it.
    pub kind: Option<String>,
    /// Must be the Fleet's own namespace, if given.
    pub namespace: Option<String>,
    /// Chooses between Kurator's `Cluster` (`cluster.kurator.dev/v1alpha1`) and Cluster API's
    /// (`cluster.x-k8s.io/v1beta2` or `v1beta1`). Only the group matters. Defaults to Kurator's if there is one of that
    /// name. The kubeconfig of Kurator's is the key `value` of the Secret in its `status.kubeconfigSecretRef`, or else
    /// in `spec.credential.secretRef`. That of Cluster API's is the key `value` of the Secret `<name>-kubeconfig`.
    pub api_version: Option<String>,
    /// Accepted and ignored.
    pub field_path: Option<String>,
    /// Accepted and ignored.
    pub resource_version: Option<String>,
    /// Accepted and ignored.
    pub uid: Option<String>,
}

impl ClusterReference {
    /// The kinds that the reference may mean, in lookup order. It is empty if a Fleet in `namespace` can't use the
    /// reference.
    pub fn kinds(&self, namespace: &str) -> &'static [Kind] {
        let local = self.namespace.as_deref().is_none_or(|own| own.is_empty() || own == namespace);
        if !local || self.name.as_deref().is_none_or(str::is_empty) {
            return &[];
        }
        let group = self.api_version.as_deref().and_then(|version| version.split('/').next()).unwrap_or("");
        match (self.kind.as_deref().unwrap_or(""), group) {
            ("" | "AttachedCluster", _) => &[Kind::AttachedCluster],
            ("Cluster", "") => &[Kind::KuratorCluster, Kind::CapiCluster],
            ("Cluster", "cluster.kurator.dev") => &[Kind::KuratorCluster],
            ("Cluster", "cluster.x-k8s.io") => &[Kind::CapiCluster],
            ("ClusterProfile", "" | "multicluster.x-k8s.io") => &[Kind::ClusterProfile],
            _ => &[],
        }
    }
}

/// A Karmada control plane. Its clusters are reached through its proxy, and have the labels that they have there.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FleetKarmada {
    /// The Secret, in this namespace, that holds a kubeconfig for Karmada's API server. All Fleets of a namespace must
    /// name the same Secret.
    pub kubeconfig: SecretKey,
    /// Selects clusters by the labels of Karmada's Cluster objects. Defaults to all.
    pub cluster_selector: Option<ClusterSelector>,
}

/// A Prometheus for the whole fleet.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FleetPrometheus {
    /// Its URL.
    #[schemars(pattern("^https?://"))]
    pub address: String,
    /// The label that tells clusters apart, if one server holds the series of all of them. Built-in metrics filter by
    /// it. Your own queries must do so themselves, with `{{ clusterName }}`.
    #[schemars(pattern("^[a-zA-Z_][a-zA-Z0-9_]*$"))]
    pub cluster_label: Option<String>,
    /// How to reach it. By default `service.namespace` and `.svc` hosts are Services in each member.
    pub via: Option<Via>,
    /// The credentials for every query to this server, with the keys that a metric's `provider.secretRef` takes. They
    /// are sent to no other address.
    pub secret_ref: Option<SecretName>,
}

/// How to reach an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Via {
    Direct,
    Member,
}

/// Whether the fleet's clusters answer.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FleetStatus {
    /// `Ready` when every cluster is, else `Running`.
    pub phase: Option<String>,
    /// Why it is not ready.
    pub reason: Option<String>,
    /// Clusters that answer.
    pub ready_clusters: Option<u32>,
    /// Clusters that don't answer.
    pub un_ready_clusters: Option<u32>,
    /// `Ready`; `Frozen` and `Cordoned` while those apply; and for plugins, `PluginsReady`, `BuiltIn` and `NotActedOn`.
    #[serde(default)]
    pub conditions: Vec<Condition>,
    /// The last 50 freezes, cordons and their ends, oldest first, and any older command that is still in an annotation.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub log: Vec<FleetCommand>,
    /// The Lease that shows whether the controller is running, as `namespace/name`.
    pub lease: Option<String>,
    /// A field of Kurator's that tidegate doesn't fill in.
    pub credential_secret: Option<String>,
    /// The addresses of the plugins, each in a list: `prometheus` in the members, `thanos` and `grafana` on the hub,
    /// and `thanos-sidecar/<cluster>`.
    pub plugin_endpoints: Option<Opaque>,
}

/// How to reach the cluster.
#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "cluster.kurator.dev",
    version = "v1alpha1",
    kind = "AttachedCluster",
    namespaced,
    status = "AttachedClusterStatus",
    category = "kurator-dev",
    doc = "A member cluster. Selectors match this object's labels.",
    printcolumn(name = "Ready", type_ = "boolean", json_path = ".status.ready"),
    printcolumn(name = "Message", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].message"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
pub struct AttachedClusterSpec {
    /// The Secret, in this namespace, that holds the kubeconfig. It may be up to 256 KiB, and may have only inline
    /// credentials unless the controller has `--allow-external-credentials`. A change to the Secret takes effect at
    /// once.
    pub kubeconfig: Option<SecretKey>,
    /// This cluster's Prometheus. The annotation `tidegate.dev/prometheus` can be used instead, with a URL or with this
    /// field as YAML or JSON.
    pub prometheus: Option<ClusterPrometheus>,
}

/// One key of a Secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SecretKey {
    /// The Secret's name.
    #[schemars(length(min = 1))]
    pub name: String,
    /// The key. Defaults to `value`.
    #[serde(default = "default_key")]
    #[schemars(length(min = 1))]
    pub key: String,
}

fn default_key() -> String {
    "value".into()
}

/// Where one cluster's metrics are.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterPrometheus {
    /// Its URL. Defaults to the Fleet's, then to the controller's `--prometheus`, and then to
    /// `http://prometheus.istio-system:9090`.
    #[schemars(pattern("^https?://"))]
    pub address: Option<String>,
    /// How to reach it. By default `service.namespace` and `.svc` hosts are Services in the member.
    pub via: Option<Via>,
    /// The credentials for every query to this server, with the keys that a metric's `provider.secretRef` takes.
    /// Without `address`, they replace the Fleet's for this cluster, which lets each cluster have its own tenant.
    pub secret_ref: Option<SecretName>,
    /// This cluster's value of the Fleet's `clusterLabel`. Defaults to its name.
    pub cluster_name: Option<String>,
}

/// Whether the cluster answers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AttachedClusterStatus {
    /// Whether the cluster answers and its watches are current.
    #[serde(default)]
    pub ready: bool,
    /// `Ready`, with the cause when it is not.
    #[serde(default)]
    pub conditions: Vec<Condition>,
}
