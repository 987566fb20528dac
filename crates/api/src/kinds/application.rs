//! Kurator's Application. Each `rollout` block in it becomes one Rollout, and the rest becomes Flux objects.

use jiff::Timestamp;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{Condition, Destination, Opaque, Phase, RolloutBlock, RolloutPolicy, RolloutSpec, delivery_name};
use crate::object::Kind;

/// The label by which a Rollout or a Flux object names the Application that it came from.
pub const APPLICATION_LABEL: &str = "apps.kurator.dev/app-name";

/// What to deliver to which clusters, and how to release it there.
#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "apps.kurator.dev",
    version = "v1alpha1",
    kind = "Application",
    namespaced,
    status = "ApplicationStatus",
    category = "kurator-dev",
    doc = "An application delivered to a fleet of clusters.",
    printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"),
    printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].status"),
    printcolumn(name = "Message", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].message"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
pub struct ApplicationSpec {
    /// Where the manifests come from. tidegate creates a Flux source with the Application's name. For each rollout with
    /// provider `istio` or `kuma`, it also creates the workload's namespace if it is missing and labels it
    /// `istio-injection=enabled` or `kuma.io/sidecar-injection=enabled`. A namespace that already has that label,
    /// `istio.io/rev` or `istio.io/dataplane-mode` is left alone, and the label is never removed. Leave `source` out to
    /// deliver with Argo CD, Helm or kubectl.
    pub source: Option<Source>,
    /// The clusters of every sync policy that has no destination of its own.
    pub destination: Option<Destination>,
    /// The parts of the application, at most 64.
    #[schemars(length(max = 64))]
    pub sync_policies: Vec<SyncPolicy>,
}

/// A Flux source. Of several, the first in the order Git, Helm, OCI is used.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Source {
    /// The spec of a Flux GitRepository. `interval` defaults to `5m`. A Secret in `secretRef` or `certSecretRef` must
    /// allow the URL in its annotation `tidegate.dev/allowed-urls`, where an `ssh` or `oci` URL is written as `https`.
    /// A source that Flux already has with that URL and Secret keeps working without the annotation.
    pub git_repository: Option<Opaque>,
    /// The spec of a Flux HelmRepository. Its Secrets must allow the URL, as for `gitRepository`.
    pub helm_repository: Option<Opaque>,
    /// The spec of a Flux OCIRepository. Its Secrets must allow the URL, as for `gitRepository`. With `helm`, the
    /// artifact is the chart, and `helm.chart` is not used.
    pub oci_repository: Option<Opaque>,
}

/// One part of an application.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SyncPolicy {
    /// The name of the policy, of its Rollout and of its Flux objects. Defaults to `<application>-<index>`, which moves
    /// to another policy when the list changes, so it is better to set it.
    #[schemars(length(max = 253))]
    pub name: Option<String>,
    /// Replaces the Application's destination, including its selector. If `fleet` is empty, the Application's fleet is
    /// used.
    pub destination: Option<Destination>,
    /// The spec of a Flux Kustomization, without `sourceRef` and `kubeConfig`, which tidegate sets. One is created for
    /// each selected cluster. `interval` defaults to `5m` and `prune` to false. A field that Flux doesn't know is
    /// reported in the Application's status. A policy with no fleet is delivered to the hub, and needs
    /// `serviceAccountName` unless the controller has `--allow-cross-namespace`.
    pub kustomization: Option<Opaque>,
    /// The spec of a Flux HelmRelease, without the chart's `sourceRef` and `kubeConfig`, which tidegate sets. One is
    /// created for each selected cluster, unless `kustomization` is set too. `interval` defaults to `5m`.
    pub helm: Option<Opaque>,
    /// Releases everything that `kustomization` or `helm` delivers wave by wave, as the Rollout `<name>-delivery`. Each
    /// cluster is pinned to a revision of the source and of that block, which may be about 200 KB as JSON. With a
    /// `rollout` too, both are released by the RolloutGroup `<name>`. Kurator's own Application CRD lacks this field.
    /// The fields are those of a `rolloutPolicy`. No traffic is shifted here, so where they speak of a canary or of its
    /// traffic, they mean a cluster that runs the new revision and has not yet passed.
    pub in_waves: Option<RolloutPolicy>,
    /// Releases changes to one workload gradually. tidegate creates a Rollout from this block, and undoes direct edits
    /// of that Rollout's spec.
    pub rollout: Option<RolloutBlock>,
}

impl SyncPolicy {
    /// The name of the policy at `index` in the Application called `application`.
    pub fn name_at(&self, application: &str, index: usize) -> String {
        self.name.clone().filter(|name| !name.is_empty()).unwrap_or_else(|| format!("{application}-{index}"))
    }

    /// Whether it asks for Flux objects.
    pub fn delivers(&self) -> bool {
        self.sync().is_some()
    }

    /// The kind of its Flux objects, and their spec as written.
    pub fn sync(&self) -> Option<(Kind, &Opaque)> {
        let kustomization = self.kustomization.as_ref().map(|spec| (Kind::Kustomization, spec));
        kustomization.or(self.helm.as_ref().map(|spec| (Kind::HelmRelease, spec)))
    }
}

impl ApplicationSpec {
    /// The clusters of one of its policies.
    pub fn destination_of(&self, policy: &SyncPolicy) -> Option<Destination> {
        match (policy.destination.clone(), &self.destination) {
            (Some(own), Some(shared)) if own.fleet.is_empty() => {
                Some(Destination { fleet: shared.fleet.clone(), ..own })
            }
            (own, shared) => own.or_else(|| shared.clone()),
        }
    }

    /// The Rollouts that the Application called `application` asks for: the path of the block, the name and the spec.
    pub fn rollouts<'a>(&'a self, application: &'a str) -> impl Iterator<Item = (String, String, RolloutSpec)> + 'a {
        self.sync_policies.iter().enumerate().flat_map(move |(index, policy)| {
            let (at, name) = (format!("spec.syncPolicies[{index}]"), policy.name_at(application, index));
            let delivery =
                self.delivery_rollout(&name, policy).map(|spec| (format!("{at}.inWaves"), delivery_name(&name), spec));
            let workload = policy.rollout.clone().map(|block| {
                (format!("{at}.rollout"), name, RolloutSpec { destination: self.destination_of(policy), block })
            });
            workload.into_iter().chain(delivery)
        })
    }
}

/// The state of the Application's Rollouts and Flux objects.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ApplicationStatus {
    /// The generation that this status describes.
    pub observed_generation: Option<i64>,
    /// The phase of the Rollout that most needs attention.
    pub phase: Option<Phase>,
    /// `Ready`, `Reconciling` and `Stalled`, which follow kstatus. An Application with a source also has `Delivered`,
    /// which sums up its Flux objects. Each warning adds a condition that is named after it.
    #[serde(default)]
    pub conditions: Vec<Condition>,
    /// The status of the Flux source, under `gitRepoStatus`, `helmRepoStatus` or `ociRepoStatus`.
    pub source_status: Option<Opaque>,
    /// One entry for each sync policy in each of its clusters. If the copies of Flux's statuses come to over 512 KiB,
    /// they lose their inventory and history, and then everything but `Ready` and the revisions.
    #[serde(default)]
    pub sync_status: Vec<SyncStatus>,
}

/// One sync policy in one cluster.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SyncStatus {
    /// The Flux object's name: `<policy>-<cluster kind>-<cluster>`, or `<policy>-currentcluster-host` on the hub. It is
    /// in lower case and cut at 63 characters. If that gives two objects the same name, the second ends in a hash. The
    /// object has the label `apps.kurator.dev/app-name`.
    pub name: Option<String>,
    /// The status of the Flux Kustomization, without its history.
    pub kustomization_status: Option<Opaque>,
    /// The status of the Flux HelmRelease.
    #[serde(rename = "HelmReleaseStatus")]
    pub helm_release_status: Option<Opaque>,
    /// The rollout in this cluster.
    pub rollout_status: Option<ClusterRollout>,
}

/// A rollout in one cluster, as Kurator reports it.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterRollout {
    /// The cluster.
    pub cluster_name: Option<String>,
    /// The workload's name.
    pub rollout_name_in_cluster: Option<String>,
    /// The state there, in Flagger's terms.
    pub rollout_status_in_cluster: Option<CanaryStatus>,
}

/// The status of a Flagger Canary.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CanaryStatus {
    /// Flagger's name for the phase.
    pub phase: String,
    /// The canary's share of traffic, in percent.
    pub canary_weight: u32,
    /// Failed checks in this release.
    pub failed_checks: u32,
    /// The rounds of `analysisTimes` that have passed in the open release.
    pub iterations: u32,
    /// The revision of the source workload.
    pub last_applied_spec: Option<String>,
    /// The revision of the primary.
    pub last_promoted_spec: Option<String>,
    /// Not filled in.
    pub last_transition_time: Option<Timestamp>,
    /// Not filled in.
    pub conditions: Option<Vec<Opaque>>,
    /// Not filled in.
    pub session_affinity_cookie: Option<String>,
    /// Not filled in.
    pub previous_session_affinity_cookie: Option<String>,
    /// Not filled in.
    pub tracked_configs: Option<Opaque>,
}
