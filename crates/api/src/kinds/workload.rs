//! The kinds of workload that `spec.workload` can name. How each is released is described in the reconcile crate, in
//! `workload/kinds`.

use crate::object::{Kind, KindInfo};

const CLONE_SET: KindInfo = KindInfo::custom("apps.kruise.io/v1alpha1", "CloneSet", "clonesets").partitioned();
const ADVANCED_STATEFUL_SET: KindInfo =
    KindInfo::custom("apps.kruise.io/v1beta1", "StatefulSet", "statefulsets").partitioned();

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WorkloadKind {
    Deployment,
    DaemonSet,
    StatefulSet,
    CloneSet,
    AdvancedStatefulSet,
    /// An admission policy of this kind.
    Policy(Kind),
    Kustomization,
    HelmRelease,
    /// Cluster API's Cluster, whose Kubernetes version is released.
    Cluster,
}

impl WorkloadKind {
    /// Of two with the same name, a reference without an `apiVersion` means the first.
    pub const WITH_PODS: &[WorkloadKind] =
        &[Self::Deployment, Self::DaemonSet, Self::StatefulSet, Self::CloneSet, Self::AdvancedStatefulSet];

    /// Those that are on the hub, with one object for each member.
    pub const ON_HUB: &[WorkloadKind] = &[Self::Kustomization, Self::HelmRelease, Self::Cluster];

    /// Whether a change can run on a part of a cluster first. If not, only the waves limit its reach.
    pub fn has_canary(self) -> bool {
        !Self::ON_HUB.contains(&self)
    }

    pub const fn kind(self) -> Kind {
        match self {
            WorkloadKind::Deployment => Kind::Deployment,
            WorkloadKind::DaemonSet => Kind::DaemonSet,
            WorkloadKind::StatefulSet => Kind::StatefulSet,
            WorkloadKind::CloneSet => Kind::Extension(&CLONE_SET),
            WorkloadKind::AdvancedStatefulSet => Kind::Extension(&ADVANCED_STATEFUL_SET),
            WorkloadKind::Policy(kind) => kind,
            WorkloadKind::Kustomization => Kind::Kustomization,
            WorkloadKind::HelmRelease => Kind::HelmRelease,
            WorkloadKind::Cluster => Kind::CapiCluster,
        }
    }

    /// The workload kind with this `apiVersion` and `kind`. Either may be empty, and the default is a Deployment.
    pub fn named(api_version: &str, kind: &str) -> Option<WorkloadKind> {
        let name = if kind.is_empty() { Kind::Deployment.name() } else { kind };
        let is_named =
            |one: &WorkloadKind| one.kind().name() == name && ["", one.kind().api_version()].contains(&api_version);
        Self::WITH_PODS
            .iter()
            .chain(Self::ON_HUB)
            .copied()
            .find(is_named)
            .or_else(|| Kind::policy(api_version, kind).map(WorkloadKind::Policy))
    }
}

#[cfg(test)]
mod tests {
    use super::{Kind, WorkloadKind, WorkloadKind::*};

    #[test]
    fn a_reference_may_leave_out_its_version_or_its_kind() {
        let cases = [
            ("", "", Some(Deployment)),
            ("apps/v1", "", Some(Deployment)),
            ("", "StatefulSet", Some(StatefulSet)),
            ("", "CloneSet", Some(CloneSet)),
            ("apps.kruise.io/v1beta1", "StatefulSet", Some(AdvancedStatefulSet)),
            ("", "ClusterPolicy", Some(Policy(Kind::ClusterPolicy))),
            ("apps.kruise.io/v1alpha1", "", None),
            ("apps/v1", "CloneSet", None),
            ("", "Cluster", Some(Cluster)),
            ("cluster.kurator.dev/v1alpha1", "Cluster", None),
        ];
        for (api_version, kind, expected) in cases {
            assert_eq!(WorkloadKind::named(api_version, kind), expected, "{api_version} {kind}");
        }
    }
}
