//! The kinds that tidegate reads or writes.

use std::{collections::BTreeMap, fmt};

use parking_lot::Mutex;

use super::{KindInfo, Watch};

/// The most kinds of Gatekeeper constraint that one process takes, as their names are never freed.
const MAX_CONSTRAINT_KINDS: usize = 1024;

/// A kind of Kubernetes object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    AdmissionBinding,
    AdmissionPolicy,
    AnalysisTemplate,
    Application,
    AttachedCluster,
    Autoscaler,
    Budget,
    CapiCluster,
    CelPolicyException,
    Claim,
    ClusterOverridePolicy,
    ClusterPolicy,
    ClusterProfile,
    ConfigMap,
    /// One of Gatekeeper's, by kind and plural. Each ConstraintTemplate defines another.
    Constraint(&'static KindInfo),
    ControllerRevision,
    Crd,
    DaemonSet,
    Deployment,
    Event,
    /// A kind that a router, a workload kind or a takeover declares for itself, as a constant.
    Extension(&'static KindInfo),
    Fleet,
    GitRepository,
    HelmChart,
    HelmRelease,
    HelmRepository,
    Job,
    KarmadaCluster,
    KuratorCluster,
    Kustomization,
    Lease,
    Namespace,
    OciRepository,
    OverridePolicy,
    Pod,
    ReplicaSet,
    ResourceBinding,
    PolicyException,
    Rollout,
    RolloutGroup,
    RolloutTemplate,
    ScaledObject,
    Secret,
    Service,
    StatefulSet,
    ValidatingPolicy,
    VerticalAutoscaler,
}

impl Kind {
    /// The optional kinds that no extension declares. See [`Kind::is_optional`].
    pub const OPTIONAL: [Kind; 3] = [Kind::Budget, Kind::ReplicaSet, Kind::VerticalAutoscaler];

    fn info(self) -> KindInfo {
        match self {
            Kind::Constraint(info) | Kind::Extension(info) => *info,
            Kind::AdmissionBinding => KindInfo::built_in(
                "admissionregistration.k8s.io/v1",
                "ValidatingAdmissionPolicyBinding",
                "validatingadmissionpolicybindings",
            )
            .created()
            .cluster_scoped(),
            Kind::AdmissionPolicy => KindInfo::built_in(
                "admissionregistration.k8s.io/v1",
                "ValidatingAdmissionPolicy",
                "validatingadmissionpolicies",
            )
            .created()
            .cluster_scoped(),
            Kind::AnalysisTemplate => {
                KindInfo::custom("tidegate.dev/v1alpha1", "AnalysisTemplate", "analysistemplates")
            }
            Kind::Application => KindInfo::custom("apps.kurator.dev/v1alpha1", "Application", "applications"),
            Kind::AttachedCluster => {
                KindInfo::custom("cluster.kurator.dev/v1alpha1", "AttachedCluster", "attachedclusters")
            }
            Kind::Autoscaler => {
                KindInfo::built_in("autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers")
            }
            Kind::Budget => KindInfo::built_in("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets").created(),
            Kind::CapiCluster => KindInfo::custom("cluster.x-k8s.io/v1beta2", "Cluster", "clusters"),
            Kind::CelPolicyException => {
                KindInfo::custom("policies.kyverno.io/v1", "PolicyException", "policyexceptions")
            }
            Kind::Claim => {
                KindInfo::built_in("v1", "PersistentVolumeClaim", "persistentvolumeclaims").watched(Watch::Metadata)
            }
            Kind::ClusterOverridePolicy => {
                KindInfo::custom("policy.karmada.io/v1alpha1", "ClusterOverridePolicy", "clusteroverridepolicies")
            }
            Kind::ClusterPolicy => {
                KindInfo::custom("kyverno.io/v1", "ClusterPolicy", "clusterpolicies").created().cluster_scoped()
            }
            Kind::ClusterProfile => {
                KindInfo::custom("multicluster.x-k8s.io/v1alpha1", "ClusterProfile", "clusterprofiles")
            }
            Kind::ConfigMap => KindInfo::built_in("v1", "ConfigMap", "configmaps").watched(Watch::Metadata).created(),
            Kind::ControllerRevision => {
                KindInfo::built_in("apps/v1", "ControllerRevision", "controllerrevisions").created()
            }
            Kind::Crd => {
                KindInfo::built_in("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions")
                    .watched(Watch::Metadata)
                    .cluster_scoped()
            }
            Kind::DaemonSet => {
                KindInfo::built_in("apps/v1", "DaemonSet", "daemonsets").watched(Watch::OursWhole).created()
            }
            Kind::Deployment => {
                KindInfo::built_in("apps/v1", "Deployment", "deployments").watched(Watch::OursWhole).created()
            }
            Kind::Event => KindInfo::built_in("v1", "Event", "events"),
            Kind::Fleet => KindInfo::custom("fleet.kurator.dev/v1alpha1", "Fleet", "fleets"),
            Kind::GitRepository => KindInfo::custom("source.toolkit.fluxcd.io/v1", "GitRepository", "gitrepositories"),
            Kind::HelmChart => KindInfo::custom("source.toolkit.fluxcd.io/v1", "HelmChart", "helmcharts"),
            Kind::HelmRelease => KindInfo::custom("helm.toolkit.fluxcd.io/v2", "HelmRelease", "helmreleases"),
            Kind::HelmRepository => {
                KindInfo::custom("source.toolkit.fluxcd.io/v1", "HelmRepository", "helmrepositories")
            }
            Kind::Job => KindInfo::built_in("batch/v1", "Job", "jobs").watched(Watch::OursWhole).created(),
            Kind::KarmadaCluster => KindInfo::custom("cluster.karmada.io/v1alpha1", "Cluster", "clusters"),
            Kind::KuratorCluster => KindInfo::custom("cluster.kurator.dev/v1alpha1", "Cluster", "clusters"),
            Kind::Kustomization => {
                KindInfo::custom("kustomize.toolkit.fluxcd.io/v1", "Kustomization", "kustomizations")
            }
            Kind::Lease => KindInfo::built_in("coordination.k8s.io/v1", "Lease", "leases"),
            Kind::Namespace => {
                KindInfo::built_in("v1", "Namespace", "namespaces").watched(Watch::Metadata).cluster_scoped()
            }
            Kind::OciRepository => KindInfo::custom("source.toolkit.fluxcd.io/v1", "OCIRepository", "ocirepositories"),
            Kind::OverridePolicy => {
                KindInfo::custom("policy.karmada.io/v1alpha1", "OverridePolicy", "overridepolicies")
            }
            Kind::Pod => KindInfo::built_in("v1", "Pod", "pods"),
            Kind::ReplicaSet => KindInfo::built_in("apps/v1", "ReplicaSet", "replicasets"),
            Kind::ResourceBinding => {
                KindInfo::custom("work.karmada.io/v1alpha2", "ResourceBinding", "resourcebindings")
            }
            Kind::PolicyException => KindInfo::custom("kyverno.io/v2", "PolicyException", "policyexceptions"),
            Kind::Rollout => KindInfo::custom("tidegate.dev/v1alpha1", "Rollout", "rollouts"),
            Kind::RolloutGroup => KindInfo::custom("tidegate.dev/v1alpha1", "RolloutGroup", "rolloutgroups"),
            Kind::RolloutTemplate => KindInfo::custom("tidegate.dev/v1alpha1", "RolloutTemplate", "rollouttemplates"),
            Kind::ScaledObject => KindInfo::custom("keda.sh/v1alpha1", "ScaledObject", "scaledobjects"),
            Kind::Secret => KindInfo::built_in("v1", "Secret", "secrets").watched(Watch::Metadata).created(),
            Kind::Service => KindInfo::built_in("v1", "Service", "services").created(),
            Kind::StatefulSet => KindInfo::built_in("apps/v1", "StatefulSet", "statefulsets").partitioned(),
            Kind::ValidatingPolicy => {
                KindInfo::custom("policies.kyverno.io/v1", "ValidatingPolicy", "validatingpolicies")
                    .created()
                    .cluster_scoped()
            }
            Kind::VerticalAutoscaler => {
                KindInfo::custom("autoscaling.k8s.io/v1", "VerticalPodAutoscaler", "verticalpodautoscalers")
            }
        }
    }

    pub fn api_version(self) -> &'static str {
        self.info().api_version
    }

    /// The API group, which is empty for the core group.
    pub fn group(self) -> &'static str {
        self.api_version().split_once('/').map_or("", |(group, _)| group)
    }

    pub fn name(self) -> &'static str {
        self.info().name
    }

    pub fn plural(self) -> &'static str {
        self.info().plural
    }

    pub fn watch(self) -> Watch {
        self.info().watch
    }

    /// Whether tidegate creates objects of this kind in members.
    pub fn is_created(self) -> bool {
        self.info().is_created
    }

    /// Whether it is a workload that is released in place, by its partition.
    pub fn is_partitioned(self) -> bool {
        self.info().is_partitioned
    }

    /// Whether releases work without permission to read it. The role of an earlier version may lack such a kind.
    pub fn is_optional(self) -> bool {
        self.info().is_optional || Kind::OPTIONAL.contains(&self)
    }

    /// Whether its objects in a member have no namespace.
    pub fn is_cluster_scoped(self) -> bool {
        self.info().is_cluster_scoped
    }

    /// The admission policy that a workload with this `apiVersion`, in any version, and this `kind` names.
    pub fn policy(api_version: &str, kind: &str) -> Option<Kind> {
        match (api_version.split_once('/').map_or(api_version, |(group, _)| group), kind) {
            ("" | "admissionregistration.k8s.io", "ValidatingAdmissionPolicyBinding") => Some(Kind::AdmissionBinding),
            ("" | "kyverno.io", "ClusterPolicy") => Some(Kind::ClusterPolicy),
            ("" | "policies.kyverno.io", "ValidatingPolicy") => Some(Kind::ValidatingPolicy),
            ("constraints.gatekeeper.sh", _) => Kind::constraint(kind),
            _ => None,
        }
    }

    fn constraint(kind: &str) -> Option<Kind> {
        static KNOWN: Mutex<BTreeMap<String, Kind>> = Mutex::new(BTreeMap::new());
        let is_name = (1..=63).contains(&kind.len()) && kind.bytes().all(|byte| byte.is_ascii_alphanumeric());
        let mut known = KNOWN.lock();
        if is_name && !known.contains_key(kind) && known.len() < MAX_CONSTRAINT_KINDS {
            // Gatekeeper's plural is the lower-case kind, with no `s`.
            let (name, plural) = (kind.to_owned().leak(), kind.to_lowercase().leak());
            let info = KindInfo::custom("constraints.gatekeeper.sh/v1beta1", name, plural).created().cluster_scoped();
            known.insert(kind.into(), Kind::Constraint(Box::leak(Box::new(info))));
        }
        known.get(kind).copied()
    }

    /// Whether it is an admission policy, or part of one. None of these has a namespace.
    pub fn is_policy(self) -> bool {
        use Kind::*;
        matches!(self, AdmissionBinding | AdmissionPolicy | ClusterPolicy | Constraint(_) | ValidatingPolicy)
    }

    /// Whether a cluster can lack it.
    pub fn is_custom(self) -> bool {
        self.info().is_custom
    }

    /// The name of the CRD that defines it, if it is a custom resource.
    pub fn crd_name(self) -> String {
        format!("{}.{}", self.plural(), self.group())
    }

    /// The URL path of the collection. An empty `namespace` means all of them, or that the kind has none.
    pub fn path(self, namespace: &str) -> String {
        let KindInfo { api_version, plural, .. } = self.info();
        let root = if api_version.contains('/') { "apis" } else { "api" };
        match namespace {
            "" => format!("/{root}/{api_version}/{plural}"),
            _ => format!("/{root}/{api_version}/namespaces/{namespace}/{plural}"),
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.name())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_constraint_of_any_kind_has_a_path_and_nothing_else_gets_into_one() {
        let constraint = |kind| Kind::policy("constraints.gatekeeper.sh/v1", kind);
        let labels = constraint("K8sRequiredLabels").unwrap();
        assert_eq!(labels.path(""), "/apis/constraints.gatekeeper.sh/v1beta1/k8srequiredlabels");
        assert_eq!(constraint("K8sRequiredLabels"), Some(labels));
        assert_ne!(constraint("K8sAllowedRepos"), Some(labels));
        assert_eq!(
            [constraint(""), constraint("../secrets"), Kind::policy("nvidia.com/v1", "ClusterPolicy")],
            [None; 3]
        );
    }
}
