//! Kustomizations, HelmReleases and Cluster API's Clusters. They are released in the module `on_hub` of this crate.

use super::{Descriptor, Strategy};
use tidegate_api::validate::WorkloadAbilities;

/// They need nothing of the role in `deploy/member.yaml`.
pub static DESCRIPTOR: Descriptor = Descriptor {
    strategy: Strategy::OnHub,
    abilities: WorkloadAbilities { runs_on_every_node: false },
    permissions: &[],
    edited_fields: &[],
    short_name: None,
    installed_with: None,
};
