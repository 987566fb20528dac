//! Renders a Fleet's plugins as Flux objects, and as the Rollouts that release changes to them in waves.

mod kyverno;
pub mod monitoring;

use serde_json::{Value, json};

use super::{Target, Wanted, pinning::InWaves};
use tidegate_api::{
    Chart, Destination, Labels, Note, Opaque, Plugins, Reason, RolloutGroupSpec, RolloutSpec,
    object::{Kind, Object, json::set, name},
};

pub const FLEET_LABEL: &str = "fleet.kurator.dev/name";
pub const PLUGIN_LABEL: &str = "fleet.kurator.dev/plugin";

/// The fields of a plugin's HelmRelease that differ between clusters, or follow the list of clusters.
const OWN_FIELDS: &[&[&str]] = &[&["dependsOn"], monitoring::CLUSTER_LABEL, monitoring::ENDPOINTS];

/// Both charts of a plugin change with one edit of the Fleet, so their group need not wait long for the second.
const GROUP_ARRIVAL_SECONDS: u32 = 5;

/// Longer than Helm may take, so that a failed release has Helm's own error as its cause.
const TIMEOUT_SECONDS: u32 = 1200;

/// One chart of a plugin.
pub struct Component {
    pub plugin: &'static str,
    pub name: &'static str,
    /// The namespace in the members. Without one, it is installed on the hub, in the Fleet's namespace.
    pub namespace: Option<&'static str>,
    /// The component that it needs in the same cluster.
    after: Option<&'static str>,
    chart: [String; 3],
    /// The fields of its HelmRelease, other than those that all have.
    spec: Value,
}

/// What a Fleet's components depend on, besides its spec.
#[derive(Default)]
pub struct Inputs<'a> {
    /// The `host:port` of each member's Thanos sidecar.
    pub sidecars: Vec<&'a str>,
    /// The DNS name that has the address of each replica of the controller.
    pub controller: String,
    /// tidegate's Grafana dashboard, as JSON.
    pub dashboard: &'a str,
}

pub fn components(fleet: &str, plugins: &Plugins, inputs: &Inputs) -> Vec<Component> {
    let kyverno = plugins.kyverno().into_iter().flat_map(kyverno::components);
    kyverno.chain(monitoring::components(fleet, plugins, inputs)).collect()
}

/// The repository, name and version of a chart, each from `given` or else from `defaults`.
fn chart(given: Option<&Chart>, defaults: [&str; 3]) -> [String; 3] {
    let Chart { repository, name, version } = given.cloned().unwrap_or_default();
    let or = |given: Option<String>, default: &str| given.filter(|text| !text.is_empty()).unwrap_or(default.into());
    [or(repository, defaults[0]), or(name, defaults[1]), or(version, defaults[2])]
}

/// The name of the Rollout of a Fleet's component.
pub fn rollout_name(fleet: &str, component: &str) -> String {
    name::bounded(fleet, &format!("-{component}"), name::LABEL)
}

impl Component {
    pub fn rollout(&self, fleet: &str, plugins: &Plugins) -> (String, RolloutSpec) {
        let (name, mut policy) = (rollout_name(fleet, self.name), plugins.waves());
        let destination = self.namespace.map(|_| Destination { fleet: fleet.into(), cluster_selector: None });
        // The waves and checks are for the members.
        if destination.is_none() {
            policy = Default::default();
        }
        policy.rollout_timeout_seconds.get_or_insert(TIMEOUT_SECONDS);
        let spec = RolloutSpec::for_delivery(Kind::HelmRelease, &name, self.namespace, destination, policy);
        (name, spec)
    }

    /// The group that releases it after the component that it needs, if it needs one.
    pub fn group(&self, fleet: &str) -> Option<(String, RolloutGroupSpec)> {
        let first = rollout_name(fleet, self.after?);
        let group = RolloutGroupSpec::pair(&first, &rollout_name(fleet, self.name), GROUP_ARRIVAL_SECONDS);
        Some((first, group))
    }

    /// Its HelmRepositories, and its HelmRelease for each of `targets`.
    pub fn wanted(&self, fleet: &Object, targets: &[Target], in_waves: InWaves) -> Vec<Wanted> {
        let [url, chart, version] = &self.chart;
        let labels = Labels::from([
            (FLEET_LABEL.into(), name::bounded(fleet.name(), "", name::LABEL)),
            (PLUGIN_LABEL.into(), self.plugin.into()),
            ("fleet.kurator.dev/component".into(), self.name.into()),
        ]);
        let source =
            json!({"type": if url.starts_with("oci://") { "oci" } else { "default" }, "url": url, "interval": "5m0s"});
        let shared_source = rollout_name(fleet.name(), self.name);
        // Kurator has a HelmRepository for each cluster, and Kyverno's objects are taken over from it.
        let has_own_sources = self.plugin == kyverno::KYVERNO;
        let mut wanted = Vec::new();
        if !has_own_sources && !targets.is_empty() {
            wanted.push(Wanted::new(Kind::HelmRepository, &shared_source, self.name, labels.clone(), source.clone()));
        }
        for target in targets {
            let name_of = |component: &str| match (self.namespace, has_own_sources) {
                (None, _) => rollout_name(fleet.name(), component),
                (Some(_), true) => name::bounded(&format!("{component}-{}", target.name), "", name::LABEL),
                (Some(_), false) => name::bounded(&format!("tidegate-{component}-{}", target.name), "", name::LABEL),
            };
            let name = name_of(self.name);
            let for_target = |kind, spec| Wanted {
                cluster: Some(target.name.clone()),
                ..Wanted::new(kind, &name, self.name, labels.clone(), spec)
            };
            let reference =
                json!({"kind": "HelmRepository", "name": if has_own_sources { &name } else { &shared_source }});
            let mut spec = self.spec.clone();
            let common = [
                ("chart", json!({"spec": {"chart": chart, "version": version, "sourceRef": reference}})),
                ("interval", json!("1m0s")),
                // A rollback waits for this, unless Flux cancels a running upgrade. Kyverno's is Kurator's.
                ("timeout", json!(if has_own_sources { "15m0s" } else { "5m0s" })),
                ("targetNamespace", json!(self.namespace)),
                ("storageNamespace", json!(self.namespace)),
                ("kubeConfig", target.kube_config()),
                ("dependsOn", json!(self.after.map(|other| [json!({"name": name_of(other)})]))),
            ];
            common.into_iter().for_each(|(field, value)| set(&mut spec, &[field], value));
            if self.name == monitoring::PROMETHEUS {
                set(&mut spec, monitoring::CLUSTER_LABEL, target.name.as_str().into());
            }
            wanted.extend(has_own_sources.then(|| for_target(Kind::HelmRepository, source.clone())));
            let in_waves = Some(InWaves { own_fields: OWN_FIELDS, ..in_waves.clone() });
            wanted.push(Wanted { in_waves, ..for_target(Kind::HelmRelease, spec) });
        }
        wanted
    }
}

/// The note that explains why `plugin.flagger` installs nothing.
pub fn flagger(settings: &Opaque) -> Note {
    let mut message = "spec.plugin.flagger is built in: tidegate does Flagger's work from the hub, and installs no \
                       Flagger, mesh or ingress controller in the clusters"
        .to_owned();
    if settings.0.get("publicTestloader") == Some(&Value::Bool(true)) {
        message.push_str(
            ". publicTestloader installs nothing either: webhooks.command calls the shared load tester at Kurator's \
             address, so keep the one that Kurator installed, or set testLoader: true in the rollout",
        );
    }
    Note::new(Reason::BuiltIn, message)
}
