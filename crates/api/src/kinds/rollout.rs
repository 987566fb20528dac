//! The Rollout: one workload across a fleet.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{ClusterSelector, Labels, RolloutPolicy, RolloutStatus, WorkloadKind, is_default};
use crate::object::Kind;

/// An Application's `rollout` block, and the clusters that it applies to.
#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "tidegate.dev",
    version = "v1alpha1",
    kind = "Rollout",
    namespaced,
    status = "RolloutStatus",
    shortname = "tgr",
    doc = "Releases changes to one workload across a fleet, step by step and wave by wave.",
    printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"),
    printcolumn(name = "Release", type_ = "integer", json_path = ".status.release.number"),
    printcolumn(name = "Wave", type_ = "string", json_path = ".status.release.wave"),
    printcolumn(name = "Weight", type_ = "number", json_path = ".status.weight"),
    printcolumn(name = "Message", type_ = "string", json_path = ".status.message"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[schemars(extend("x-kubernetes-validations" = [service_rule(), {
    "rule": "self.workload == oldSelf.workload && has(self.serviceName) == has(oldSelf.serviceName) \
             && (!has(self.serviceName) || self.serviceName == oldSelf.serviceName)",
    "message": "workload and serviceName cannot change; delete this Rollout, which hands the workload back, and create another",
}, {
    "rule": "self.trafficRoutingProvider == oldSelf.trafficRoutingProvider",
    "message": "trafficRoutingProvider cannot change; delete this Rollout, which takes its routes out, and create another",
}]))]
pub struct RolloutSpec {
    /// The clusters to release to. Without it, the hub is the only cluster.
    pub destination: Option<Destination>,
    #[serde(flatten)]
    pub block: RolloutBlock,
}

/// A fleet, or part of one.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Destination {
    /// A Fleet in this namespace. Empty means the hub.
    pub fleet: String,
    /// Selects some of the Fleet's clusters by their labels. Defaults to all.
    pub cluster_selector: Option<ClusterSelector>,
}

/// What to release, and how.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [service_rule()]))]
pub struct RolloutBlock {
    /// The router that splits the traffic. With `none`, a step's weight sets the canary's number of pods. It can't be
    /// changed on a Rollout. Changing it in an Application hands the workload back and adopts it again.
    pub traffic_routing_provider: RoutingProvider,
    /// The workload. A change to its pod template, or to a ConfigMap that it uses, starts a release.
    pub workload: WorkloadReference,
    /// The Service in front of the workload, in the same namespace. With provider `none`, leave it out for a workload
    /// that fetches its own work, such as from a queue.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 63), pattern("^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub service_name: String,
    /// The port of that Service to which gateways send requests. Its other ports are shifted too. Optional with provider
    /// `none`.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = 1, max = 65535))]
    pub port: u32,
    /// Steps, checks and waves.
    pub rollout_policy: RolloutPolicy,
    /// Extra labels and annotations for the `-primary` Service. It has no effect on a workload that is updated in
    /// place.
    pub primary: Option<ExtraMetadata>,
    /// Extra labels and annotations for the `-canary` Service. It has no effect on a workload that is updated in place.
    pub preview: Option<ExtraMetadata>,
    /// Adopts a workload even if it seems unable to run beside a copy of itself: one with the strategy `Recreate`, one
    /// replica and `maxSurge: 0`, or a ReadWriteOnce claim, or a DaemonSet with `hostPort` or `hostNetwork`. For a
    /// DaemonSet, use it only if the pod listens on no fixed port of the node.
    pub allow_concurrent: Option<bool>,
    /// Makes Secrets part of a revision, as ConfigMaps are, so that an edit starts a release and is rolled back with
    /// it. By default pods use Secrets live, so that rotation works. A Secret that the Secrets Store CSI driver has yet
    /// to create is always used live. It has no effect on a workload that is updated in place.
    pub track_secrets: Option<bool>,
    /// Declares that the mesh keeps calls to this Service, and to its `-primary` and `-canary` copies, inside each
    /// cluster. Needed where the mesh spans clusters.
    pub cluster_local: Option<bool>,
    /// Runs a load tester, the Deployment and Service `<workload>-testloader`, beside the workload in each cluster. It
    /// is created at adoption, and deleted with this field or the Rollout. Without it, commands and hooks with no `url`
    /// go to the load tester that Kurator's Fleet plugin installs, `<P>-testloader-<cluster>-loadtester.<P>`, where P
    /// is `istio-system`, `kuma-system` or `ingress-nginx`. Other routers, and Rollouts without a fleet, have no such
    /// default.
    pub test_loader: Option<bool>,
    /// The image of that load tester. Defaults to `weaveworks/flagger-loadtester:0.18.0`, the last that Flagger
    /// published under a name without a registry. It is from 2020, so set a current one.
    #[schemars(length(min = 1, max = 512))]
    pub test_loader_image: Option<String>,
}

fn service_rule() -> serde_json::Value {
    serde_json::json!({
        "rule": "self.trafficRoutingProvider == 'none' || (has(self.serviceName) && has(self.port))",
        "message": "serviceName and port are required, unless trafficRoutingProvider is none",
    })
}

/// The router that splits the traffic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum RoutingProvider {
    Istio,
    GatewayApi,
    Nginx,
    Kuma,
    Alb,
    None,
}

impl RoutingProvider {
    pub const ALL: &[RoutingProvider] =
        &[Self::Istio, Self::GatewayApi, Self::Nginx, Self::Kuma, Self::Alb, Self::None];
}

/// A workload, under the same name in every cluster.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WorkloadReference {
    /// Defaults to `apps/v1`.
    #[schemars(length(max = 253))]
    pub api_version: Option<String>,
    /// `Deployment`, the default, `DaemonSet`, `StatefulSet`, or OpenKruise's `CloneSet` (`apps.kruise.io/v1alpha1`) or
    /// `StatefulSet` (`apps.kruise.io/v1beta1`). It can also be an admission policy:
    /// `ValidatingAdmissionPolicyBinding`, Kyverno's `ClusterPolicy` or `ValidatingPolicy`, or the kind of a Gatekeeper
    /// constraint. Cluster API's `Cluster` (`cluster.x-k8s.io/v1beta2`) releases each member's Kubernetes version. A
    /// Rollout with `Kustomization` or `HelmRelease` is made by tidegate, for a sync policy's `inWaves` or a plugin.
    #[schemars(length(max = 63))]
    pub kind: Option<String>,
    /// Its name. With `Cluster` it is only a label, because each member has the Cluster of its own name.
    #[schemars(length(max = 253), pattern("^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$"))]
    pub name: String,
    /// Defaults to the namespace of this object. For an admission policy it is where members keep the revisions, and
    /// defaults to `tidegate-system`, as it does for a `Cluster`, where it is only the namespace of `job` metrics.
    #[schemars(length(max = 63), pattern("^([a-z0-9]([-a-z0-9]*[a-z0-9])?)?$"))]
    pub namespace: Option<String>,
}

impl WorkloadReference {
    /// Its kind, if that is one that tidegate releases.
    pub fn workload_kind(&self) -> Option<WorkloadKind> {
        WorkloadKind::named(self.api_version.as_deref().unwrap_or(""), self.kind.as_deref().unwrap_or(""))
    }

    /// The Kubernetes kind of [`Self::workload_kind`].
    pub fn resolved_kind(&self) -> Option<Kind> {
        self.workload_kind().map(WorkloadKind::kind)
    }

    /// The workload's namespace, for a Rollout in `own`.
    pub fn namespace_or<'a>(&'a self, own: &'a str) -> &'a str {
        let own = if self.is_cluster_scoped() { super::SYSTEM_NAMESPACE } else { own };
        self.namespace.as_deref().filter(|namespace| !namespace.is_empty()).unwrap_or(own)
    }
}

/// Labels and annotations to add.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ExtraMetadata {
    /// The labels to add.
    #[serde(default)]
    pub labels: Labels,
    /// The annotations to add.
    #[serde(default)]
    pub annotations: Labels,
}

impl RolloutSpec {
    pub fn fleet(&self) -> Option<&str> {
        self.destination.as_ref().map(|destination| destination.fleet.as_str()).filter(|fleet| !fleet.is_empty())
    }

    pub fn selects(&self, labels: &Labels) -> bool {
        let selector = self.destination.as_ref().and_then(|destination| destination.cluster_selector.as_ref());
        selector.is_none_or(|selector| selector.matches(labels))
    }

    pub fn policy(&self) -> &RolloutPolicy {
        &self.block.rollout_policy
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_list_of_routing_providers_is_complete() {
        assert_eq!(schemars::schema_for!(RoutingProvider).as_value()["enum"], serde_json::json!(RoutingProvider::ALL));
    }
}
