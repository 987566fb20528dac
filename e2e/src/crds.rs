//! Other projects' CRDs: the real ones if `TIDEGATE_UPSTREAM_CRDS` names a directory, else our stand-ins.

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::{json, manifests};

const ALL_OF_ISTIO: &str = "istio-all";

/// A set of CRDs that are installed together.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Crds {
    /// Istio's and KEDA's, which every cluster has.
    Mesh,
    /// Istio's Gateway and Sidecar.
    IstioProxies,
    GatewayApi,
    Karmada,
    Kuma,
    /// OpenKruise's CloneSet, StatefulSet and WorkloadSpread.
    Kruise,
    /// The shared hub has these from the start.
    Flux,
    Flagger,
    /// Always the stand-in.
    ArgoRollouts,
    Kyverno,
    Gatekeeper,
    /// Kurator's `Cluster` and Cluster API's.
    Clusters,
    /// Cluster API's MachineDeployment. Always the stand-in.
    Machines,
    ClusterProfiles,
    /// Kurator's own Application, Fleet and AttachedCluster. They replace tidegate's, so keep them off the shared hub.
    Kurator,
}

impl Crds {
    /// The stand-ins, which also say which CRDs are wanted, and the directories that hold the real ones.
    fn sources(self) -> (&'static [&'static str], &'static [&'static str]) {
        match self {
            Self::Mesh => (
                &[
                    include_str!("../crds/virtualservices.yaml"),
                    include_str!("../crds/destinationrules.yaml"),
                    include_str!("../crds/scaledobjects.yaml"),
                ],
                &["istio", "keda"],
            ),
            Self::IstioProxies => (&[include_str!("../crds/istio-proxies.yaml")], &[ALL_OF_ISTIO]),
            Self::GatewayApi => (&[include_str!("../crds/gateway-api.yaml")], &["gateway-api"]),
            Self::Karmada => (&[include_str!("../crds/karmada.yaml")], &["karmada"]),
            Self::Kuma => (&[include_str!("../crds/kuma.yaml")], &["kuma"]),
            Self::Kruise => (&[include_str!("../crds/kruise.yaml")], &["kruise"]),
            Self::Flux => (&[include_str!("../crds/flux.yaml")], &["flux"]),
            Self::Flagger => (&[include_str!("../crds/flagger.yaml")], &["flagger"]),
            Self::ArgoRollouts => (&[include_str!("../crds/argo-rollouts.yaml")], &[]),
            Self::Kyverno => (&[include_str!("../crds/kyverno.yaml")], &["kyverno"]),
            Self::Gatekeeper => (&[include_str!("../crds/gatekeeper.yaml")], &["gatekeeper"]),
            Self::Clusters => (&[include_str!("../crds/clusters.yaml")], &["kurator", "cluster-api"]),
            Self::Machines => (&[include_str!("../crds/machines.yaml")], &[]),
            Self::ClusterProfiles => (&[include_str!("../crds/cluster-profiles.yaml")], &["cluster-inventory"]),
            Self::Kurator => (&[include_str!("../crds/kurator.yaml")], &["kurator"]),
        }
    }

    pub(crate) fn read(self) -> Result<Vec<Value>> {
        let (stand_ins, projects) = self.sources();
        let stand_ins = manifests::parse(&stand_ins.join("---\n"))?;
        let Some(root) = upstream().filter(|_| !projects.is_empty()) else { return Ok(stand_ins) };
        let mut real = Vec::new();
        for project in projects {
            let found = manifests::read_crds(&root.join(project));
            real.extend(found.with_context(|| format!("TIDEGATE_UPSTREAM_CRDS must hold {project}/"))?);
        }
        let take = |name| {
            let index = real.iter().position(|crd| json::name(crd) == name);
            let index = index.with_context(|| format!("TIDEGATE_UPSTREAM_CRDS lacks {name} in {projects:?}"))?;
            Ok(without_descriptions(&real[index]))
        };
        stand_ins.iter().map(json::name).map(take).collect()
    }
}

/// A CRD that validates as `crd` does. Descriptions are most of its size, and so of the work of installing it.
pub fn without_descriptions(crd: &Value) -> Value {
    match crd {
        Value::Object(fields) => {
            let kept = fields.iter().filter(|(name, value)| !(*name == "description" && value.is_string()));
            kept.map(|(name, value)| (name.clone(), without_descriptions(value))).collect()
        }
        Value::Array(items) => items.iter().map(without_descriptions).collect(),
        other => other.clone(),
    }
}

fn upstream() -> Option<PathBuf> {
    std::env::var_os("TIDEGATE_UPSTREAM_CRDS").filter(|dir| !dir.is_empty()).map(PathBuf::from)
}

/// What a cluster with real Istio has: every CRD of Istio's, without which istiod doesn't start, and Gateway API's.
pub fn for_istiod() -> Result<Vec<Value>> {
    let root = upstream().with_context(|| format!("real Istio needs TIDEGATE_UPSTREAM_CRDS, with {ALL_OF_ISTIO}/"))?;
    with(manifests::read_crds(&root.join(ALL_OF_ISTIO))?, &[Crds::Mesh, Crds::GatewayApi])
}

/// `crds` and those of `sets`, which replace any of the same name.
pub fn with(mut crds: Vec<Value>, sets: &[Crds]) -> Result<Vec<Value>> {
    for set in sets {
        let added = set.read()?;
        crds.retain(|crd| added.iter().all(|other| json::name(other) != json::name(crd)));
        crds.extend(added);
    }
    Ok(crds)
}
