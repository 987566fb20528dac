//! Renders an Application's `source` and sync policies as Flux objects, in Flux's current API versions.

use serde_json::{Value, json};

use super::{Target, Wanted, drift, sync_names};
use tidegate_api::{
    APPLICATION_LABEL, Labels, Opaque, Source, SyncPolicy,
    object::{Kind, Object, name},
};

/// The default for `interval`, which Flux requires.
const INTERVAL: &str = "5m";

/// Makes the Flux objects of one Application.
pub struct Renderer<'a> {
    application: &'a Object,
    source: (Kind, &'a Opaque),
}

impl<'a> Renderer<'a> {
    /// Returns `None` if `source` is empty.
    pub fn new(application: &'a Object, source: &'a Source) -> Option<Renderer<'a>> {
        let kinds = [
            (Kind::GitRepository, &source.git_repository),
            (Kind::HelmRepository, &source.helm_repository),
            (Kind::OciRepository, &source.oci_repository),
        ];
        let source = kinds.into_iter().find_map(|(kind, spec)| Some((kind, spec.as_ref()?)))?;
        Some(Renderer { application, source })
    }

    pub fn source(&self) -> Wanted {
        let (kind, mut spec) = (self.source.0, with_interval(self.source.1));
        if kind == Kind::GitRepository {
            // Kurator's schema has these, and Flux has dropped them.
            ["gitImplementation", "accessFrom"].iter().for_each(|field| spec.set(&[field], Value::Null));
        }
        Wanted::new(kind, self.application.name(), "source", self.labels(), spec.0)
    }

    /// The policy's Kustomization or HelmRelease for one cluster, if the policy has either. `can_ignore` is true if
    /// Kustomizations have `spec.ignore`.
    pub fn sync(&self, name: &str, policy: &SyncPolicy, target: &Target, can_ignore: bool) -> Option<Wanted> {
        let reference = json!({"kind": self.source.0.name(), "name": self.application.name()});
        let (kind, mut spec) = policy.sync().map(|(kind, spec)| (kind, with_interval(spec)))?;
        ["sourceRef", "chartRef"].iter().for_each(|field| spec.set(&[field], Value::Null));
        match (kind, self.source.0) {
            (Kind::Kustomization, _) => {
                spec.set(&["prune"], if spec["prune"].is_null() { false.into() } else { spec["prune"].clone() });
                spec.set(&["sourceRef"], reference);
            }
            // A chart template can't name an OCIRepository, whose artifact is the chart itself.
            (_, Kind::OciRepository) => {
                spec.set(&["chart"], Value::Null);
                spec.set(&["chartRef"], reference);
            }
            _ => spec.set(&["chart", "spec", "sourceRef"], reference),
        }
        spec.set(&["kubeConfig"], target.kube_config());
        if let Some(block) = policy.rollout.as_ref().filter(|_| kind == Kind::HelmRelease || can_ignore) {
            drift::add_ignore_rules(kind, &mut spec, block, block.workload.namespace_or(self.application.namespace()));
        }
        let names = sync_names(name, target.member.as_ref().map(|(kind, _)| (*kind, target.name.as_str())));
        let cluster = Some(target.name.clone());
        Some(Wanted { names, cluster, ..Wanted::new(kind, name, name, self.labels(), spec.0) })
    }

    fn labels(&self) -> Labels {
        Labels::from([(APPLICATION_LABEL.into(), name::bounded(self.application.name(), "", name::LABEL))])
    }
}

fn with_interval(spec: &Opaque) -> Object {
    let mut spec = spec.0.clone();
    // An empty key in YAML means nothing, and Flux's schema would refuse it.
    spec.retain(|_, value| !value.is_null());
    spec.entry("interval").or_insert(INTERVAL.into());
    Object(spec.into())
}

/// Whether the CRD of Kustomizations has `spec.ignore`, which came with Flux 2.9.
pub fn can_ignore(crd: &Object) -> bool {
    let versions = tidegate_api::object::json::items(&crd["spec"]["versions"]).iter();
    let schema = |version: &Value| {
        version["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]["ignore"].is_object()
    };
    versions.filter(|version| version["name"] == "v1").any(schema)
}
