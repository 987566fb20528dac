//! The descriptor of each kind of workload, and the registry of them.

mod advanced_stateful_set;
mod clone_set;
mod daemon_set;
pub mod deployment;
mod on_hub;
mod policy;
pub mod stateful_set;

use super::{batches::Partitioning, cloned::shape::Shape};
use crate::context::Permission;
use tidegate_api::{WorkloadKind, object::Kind, validate::WorkloadAbilities};

/// The registry of workload kinds.
pub fn descriptor(kind: WorkloadKind) -> &'static Descriptor {
    match kind {
        WorkloadKind::Deployment => &deployment::DESCRIPTOR,
        WorkloadKind::DaemonSet => &daemon_set::DESCRIPTOR,
        WorkloadKind::StatefulSet => &stateful_set::DESCRIPTOR,
        WorkloadKind::CloneSet => &clone_set::DESCRIPTOR,
        WorkloadKind::AdvancedStatefulSet => &advanced_stateful_set::DESCRIPTOR,
        WorkloadKind::Policy(_) => &policy::DESCRIPTOR,
        WorkloadKind::Kustomization | WorkloadKind::HelmRelease | WorkloadKind::Cluster => &on_hub::DESCRIPTOR,
    }
}

/// The descriptor of a Kubernetes kind, if that is a workload with pods.
pub fn descriptor_of(kind: Kind) -> Option<&'static Descriptor> {
    WorkloadKind::WITH_PODS.iter().copied().find(|one| one.kind() == kind).map(descriptor)
}

/// All that the rest of tidegate knows about a kind of workload, besides the names in [`WorkloadKind`].
pub struct Descriptor {
    pub strategy: Strategy,
    /// What validation must allow for.
    pub abilities: WorkloadAbilities,
    /// Every kind that it uses, with the access that it needs.
    pub permissions: &'static [Permission],
    /// The fields of the workload's `spec` that tidegate edits and that a manifest may set. Flux is told not to correct
    /// them.
    pub edited_fields: &'static [&'static str],
    /// kubectl's short name for it.
    pub short_name: Option<&'static str>,
    /// The product to install if a cluster lacks the kind.
    pub installed_with: Option<&'static str>,
}

/// How a workload is released.
pub enum Strategy {
    /// A primary and a canary are cloned from it, and a router splits the traffic between them.
    Cloned(&'static dyn Shape),
    /// Its own pods are updated in batches, by lowering its partition.
    InPlace(&'static Partitioning),
    /// It is audited first, and then enforced.
    Audited,
    /// It is an object on the hub, which another controller applies to the member.
    OnHub,
}
