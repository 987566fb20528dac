//! Checks on Kurator's kinds.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{Extensions, Finding, Findings, Severity, at_written_field, is_object_name, rollout};
use crate::{
    kinds::{
        ApplicationSpec, ClusterSelector, Destination, FleetSpec, Opaque, RolloutPolicy, RolloutSpec, Source,
        SyncPolicy, WorkloadKind, delivery_name,
    },
    object::{
        Kind,
        json::{items, text},
    },
};

/// Checks an Application called `name`, with its rollout blocks.
pub fn application(name: &str, spec: &ApplicationSpec, extensions: &Extensions) -> Vec<Finding> {
    let mut found = Findings(delivery(name, spec));
    for (at, _, rollout_spec) in spec.rollouts(name) {
        found.0.extend(rollout(&at, &rollout_spec.block, extensions).into_iter().map(at_written_field));
    }
    for (index, policy) in spec.sync_policies.iter().enumerate() {
        let at = format!("spec.syncPolicies[{index}]");
        let kind = policy.rollout.as_ref().and_then(|block| block.workload.workload_kind());
        if matches!(kind, Some(WorkloadKind::Kustomization | WorkloadKind::HelmRelease)) {
            let message = "names a Flux object; to release what the policy delivers, use the policy's `inWaves`";
            found.add(Severity::Invalid, format!("{at}.rollout.workload.kind"), message);
        }
        if let (Some(delivery), Some(block)) = (&policy.in_waves, &policy.rollout)
            && let [own, other] = [delivery, &block.rollout_policy].map(|one| super::wave_clusters(&one.waves))
            && !own.is_empty()
            && !other.is_empty()
            && own != other
        {
            let message = "differ from those of the policy's rollout, which moves with them; remove one of the lists";
            found.add(Severity::Invalid, format!("{at}.inWaves.waves"), message);
        }
    }
    found.0
}

/// Checks the fields that define Flux objects, which is everything but the rollout blocks. Flux's CRDs check the rest.
pub fn delivery(application: &str, spec: &ApplicationSpec) -> Vec<Finding> {
    let mut found = Findings::default();
    if let Some(given) = &spec.source {
        source(&mut found, given);
    }
    destination(&mut found, "spec", spec.destination.as_ref());
    let has_fleet = |policy| spec.destination_of(policy).is_some_and(|destination| !destination.fleet.is_empty());
    let mut names = BTreeSet::new();
    for (index, policy) in spec.sync_policies.iter().enumerate() {
        let (at, name) = (format!("spec.syncPolicies[{index}]"), policy.name_at(application, index));
        destination(&mut found, &at, policy.destination.as_ref());
        // Kurator lower-cases the names of Flux objects, and so do we.
        if policy.rollout.is_some() && !is_object_name(&name) {
            let message = format!("gives the Rollout the name {name:?}; use lower-case letters, digits, `-` and `.`");
            found.add(Severity::Invalid, format!("{at}.name"), message);
        } else if policy.delivers() && !is_object_name(&name.to_lowercase()) {
            let message = format!("names Flux objects after {name:?}; use letters, digits, `-` and `.`");
            found.add(Severity::Invalid, format!("{at}.name"), message);
        } else if (policy.rollout.is_some() || policy.delivers()) && !names.insert(name.to_lowercase()) {
            found.add(Severity::Invalid, format!("{at}.name"), format!("repeats {name:?}; give each policy its own"));
        }
        if policy.delivers() && !has_fleet(policy) && spec.sync_policies.iter().any(has_fleet) {
            let message = "names no fleet while other policies do, so it is delivered to the hub itself; name one";
            found.add(Severity::Invalid, format!("{at}.destination"), message);
        }
        if policy.in_waves.is_some() {
            if !is_object_name(&delivery_name(&name)) || !names.insert(delivery_name(&name)) {
                let message = format!("can't have the Rollout {:?}; give it another name", delivery_name(&name));
                found.add(Severity::Invalid, format!("{at}.name"), message);
            }
            in_waves(&mut found, &at, policy, spec.source.as_ref());
        }
        sync(&mut found, &at, policy, spec.source.as_ref());
    }
    found.0
}

fn field<'a>(spec: &'a Opaque, path: &[&str]) -> &'a Value {
    let first = path.first().and_then(|key| spec.0.get(*key)).unwrap_or(&Value::Null);
    path.iter().skip(1).fold(first, |value, key| &value[key])
}

fn source(found: &mut Findings, source: &Source) {
    let kinds = [
        ("gitRepository", &source.git_repository, &["https://", "http://", "ssh://"][..]),
        ("helmRepository", &source.helm_repository, &["https://", "http://", "oci://"]),
        ("ociRepository", &source.oci_repository, &["oci://"]),
    ];
    let mut given = kinds.into_iter().filter_map(|(name, spec, schemes)| Some((name, spec.as_ref()?, schemes)));
    let Some((name, spec, schemes)) = given.next() else { return };
    let url = text(field(spec, &["url"]));
    if !schemes.iter().any(|scheme| url.starts_with(scheme)) {
        let message = format!("is missing, or not of a kind that Flux takes; start it with {}", schemes.join(" or "));
        found.add(Severity::Invalid, format!("spec.source.{name}.url"), message);
    }
    let foreign = name == "gitRepository" && !field(spec, &["accessFrom"]).is_null();
    found.not_acted_on("spec.source.gitRepository", &[("accessFrom", foreign)]);
    given.for_each(|(other, ..)| found.not_acted_on("spec.source", &[(other, true)]));
}

fn sync(found: &mut Findings, at: &str, policy: &SyncPolicy, source: Option<&Source>) {
    let (name, spec) = match (&policy.kustomization, &policy.helm) {
        (Some(spec), helm) => {
            found.not_acted_on(at, &[("helm", helm.is_some())]);
            ("kustomization", spec)
        }
        (None, Some(spec)) => ("helm", spec),
        (None, None) => return,
    };
    let (at, is_set) = (format!("{at}.{name}"), |path: &[&str]| !field(spec, path).is_null());
    let sources =
        source.map(|one| [&one.git_repository, &one.helm_repository, &one.oci_repository].map(Option::is_some));
    match (name, sources) {
        (_, None | Some([false, false, false])) => {
            found.add(Severity::Invalid, at.clone(), "has nothing to deliver; set spec.source, or remove it")
        }
        ("kustomization", Some([false, true, _])) => found.add(
            Severity::Invalid,
            at.clone(),
            "can't be built from a helmRepository; use `helm`, or another source",
        ),
        // The OCI artifact is the chart itself.
        ("helm", Some([false, false, true])) => {
            let unused = ["version", "valuesFiles"].map(|key| (key, is_set(&["chart", "spec", key])));
            found.not_acted_on(&format!("{at}.chart.spec"), &unused);
        }
        ("helm", _) if !is_set(&["chart", "spec", "chart"]) => {
            found.add(Severity::Invalid, format!("{at}.chart.spec.chart"), "is missing; give the chart's name or path")
        }
        _ => {}
    }
    found.not_acted_on(&at, &["kubeConfig", "sourceRef", "chartRef"].map(|key| (key, is_set(&[key]))));
    found.not_acted_on(&at, &[("chart.spec.sourceRef", is_set(&["chart", "spec", "sourceRef"]))]);
    if policy.rollout.is_some() && field(spec, &["upgrade", "force"]) == true {
        let message = "replaces the workload, so that pods which nobody has judged can start; remove it";
        found.add(Severity::Advice, format!("{at}.upgrade.force"), message);
    }
}

fn in_waves(found: &mut Findings, at: &str, policy: &SyncPolicy, source: Option<&Source>) {
    let at = format!("{at}.inWaves");
    let git = source.and_then(|source| source.git_repository.as_ref());
    if !policy.delivers() {
        found.add(Severity::Invalid, at, "has nothing to release; add `kustomization` or `helm`, or remove it");
    } else if git.is_some_and(|spec| !items(field(spec, &["include"])).is_empty()) {
        let message = "can't pin what spec.source.gitRepository.include brings; use submodules, or an OCI artifact";
        found.add(Severity::Invalid, at, message);
    } else if let Some(((kind, spec), waves)) = policy.sync().zip(policy.in_waves.as_ref()) {
        risks_in_waves(kind, spec, waves).into_iter().for_each(|risk| found.add(Severity::Advice, at.clone(), risk));
    }
}

/// The settings of a sync's `spec` that don't go well with waves.
fn risks_in_waves(kind: Kind, spec: &Opaque, waves: &RolloutPolicy) -> Vec<&'static str> {
    let has = |name: &str| !items(field(spec, &[name])).is_empty();
    let skips_health =
        (field(spec, &["wait"]) == false && !has("healthChecks")) || field(spec, &["upgrade", "disableWait"]) == true;
    let timeout = text(field(spec, &["timeout"])).parse::<jiff::SignedDuration>();
    // A template may have metrics, or a longer timeout.
    let is_whole = !waves.uses_templates();
    let risks = [
        (
            kind == Kind::Kustomization && has("dependsOn"),
            "makes dependsOn wait only for readiness, and not for the same commit; order the policies' Rollouts with \
             a RolloutGroup",
        ),
        (
            skips_health && is_whole && waves.metrics().is_empty(),
            "has no metric, and Flux is told not to wait for health, so any revision passes; add one, or let Flux wait",
        ),
        (
            is_whole && timeout.is_ok_and(|timeout| timeout >= waves.timeout()),
            "times out before Flux does, so a slow revision fails; raise rolloutTimeoutSeconds above Flux's timeout",
        ),
        (
            field(spec, &["upgrade", "remediation", "strategy"]) == "uninstall",
            "pins a failed upgrade back, but upgrade.remediation makes Flux uninstall it first; remove that strategy",
        ),
    ];
    risks.into_iter().filter(|(applies, _)| *applies).map(|(_, message)| message).collect()
}

fn destination(found: &mut Findings, at: &str, destination: Option<&Destination>) {
    selector(found, &format!("{at}.destination"), destination.and_then(|one| one.cluster_selector.as_ref()));
}

/// Checks the `clusterSelector` under the path `at`.
pub(super) fn selector(found: &mut Findings, at: &str, selector: Option<&ClusterSelector>) {
    let requirements = selector.iter().flat_map(|selector| selector.match_expressions.iter().enumerate());
    for (index, _) in requirements.filter(|(_, requirement)| !requirement.is_valid()) {
        let message = "doesn't suit the operator; give In and NotIn at least one, and Exists and DoesNotExist none";
        found.add(Severity::Invalid, format!("{at}.clusterSelector.matchExpressions[{index}].values"), message);
    }
}

/// Checks a Fleet in `namespace`.
pub fn fleet(namespace: &str, spec: &FleetSpec, extensions: &Extensions) -> Vec<Finding> {
    let mut found = Findings::default();
    if let Some(plugins) = &spec.plugin {
        found.not_acted_on("spec.plugin", &Vec::from_iter(plugins.others.keys().map(|name| (name.as_str(), true))));
        if plugins.waves().rollout_timeout_seconds.is_some_and(|seconds| seconds <= 300) {
            let message = "ends before Helm's timeout, so a slow upgrade fails; raise it above 300, or 900 for Kyverno";
            found.add(Severity::Advice, "spec.plugin.inWaves.rolloutTimeoutSeconds".into(), message);
        }
        let (metric, grafana) =
            (plugins.metric.clone().unwrap_or_default(), plugins.grafana.clone().unwrap_or_default());
        let (prometheus, thanos) = (metric.prometheus.unwrap_or_default(), metric.thanos.unwrap_or_default());
        let unused = [
            ("metric.prometheus.chart", prometheus.settings.is_for_bitnami()),
            ("metric.thanos.chart", thanos.settings.is_for_bitnami()),
            ("metric.thanos.objectStoreConfig", thanos.object_store_config.is_some()),
            ("grafana.chart", grafana.settings.is_for_bitnami()),
        ];
        found.not_acted_on("spec.plugin", &unused);
        let block = RolloutSpec::for_delivery(Kind::HelmRelease, "plugin", None, None, plugins.waves()).block;
        found.0.extend(rollout("spec.plugin.inWaves", &block, extensions).into_iter().map(at_written_field));
        let flagger = plugins.flagger.clone().unwrap_or_default();
        let asked = |key| !matches!(field(&flagger, &[key]), Value::Null | Value::Bool(false));
        found.not_acted_on("spec.plugin.flagger", &["config", "publicTestloader"].map(|key| (key, asked(key))));
    }
    for (index, _) in spec.clusters.iter().enumerate().filter(|(_, cluster)| cluster.kinds(namespace).is_empty()) {
        let message = "is skipped; name an AttachedCluster, a ClusterProfile, or a Cluster of Kurator or Cluster API, \
                       in the Fleet's own namespace";
        found.add(Severity::NotActedOn, format!("spec.clusters[{index}]"), message);
    }
    found.0
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_mistake_in_what_to_deliver_is_found_at_its_field() {
        let git = json!({"gitRepository": {"url": "https://git.example/shop"}});
        let charts = json!({"helmRepository": {"url": "oci://charts.example"}});
        let including = json!({"gitRepository": {"url": "https://git.example/shop", "include": [{"toPath": "a"}]}});
        let empty_in = json!({"matchExpressions": [{"key": "ring", "operator": "In"}]});
        let cases = [
            (json!(null), json!([{"kustomization": {}}]), "[0].kustomization has nothing to deliver"),
            (json!({"gitRepository": {"url": "git@git.example:shop"}}), json!([]), "gitRepository.url is"),
            (charts.clone(), json!([{"kustomization": {}}]), "can't be built from a helmRepository"),
            (charts, json!([{"helm": {}}]), "helm.chart.spec.chart is missing"),
            (git.clone(), json!([{"name": "a_b", "kustomization": {}}]), "[0].name names Flux objects"),
            (git.clone(), json!([{"name": "Shop-1", "kustomization": {}}, {"kustomization": {}}]), "[1].name repeats"),
            (git.clone(), json!([{"destination": {"fleet": "a"}}, {"kustomization": {}}]), "to the hub itself"),
            (git.clone(), json!([{"inWaves": {}}]), "[0].inWaves has nothing to release"),
            (including, json!([{"kustomization": {}, "inWaves": {}}]), "can't pin"),
            (
                git.clone(),
                json!([{"kustomization": {}, "inWaves": {"waves": [{"name": "a"}, {"name": "a"}]}}]),
                "[0].inWaves.waves[1].name repeats",
            ),
            (
                git.clone(),
                json!([{"name": "a-delivery", "kustomization": {}}, {"name": "a", "kustomization": {}, "inWaves": {}}]),
                "[1].name can't have the Rollout",
            ),
            (git, json!([{"destination": {"fleet": "a", "clusterSelector": empty_in}}]), "matchExpressions[0].values"),
        ];
        for (source, policies, expected) in cases {
            let spec = serde_json::from_value(json!({"source": source, "syncPolicies": policies})).unwrap();
            let blocker =
                super::super::blocker(&application("shop", &spec, &crate::testing::EXTENSIONS)).expect(expected);
            assert!(blocker.message.contains(expected), "{blocker:?} lacks {expected:?}");
        }
    }

    #[test]
    fn settings_of_flux_that_defeat_the_waves_get_advice() {
        let cases = [
            (json!({"kustomization": {"timeout": "5m"}}), ""),
            (json!({"kustomization": {"timeout": "10m0s"}}), "times out"),
            (json!({"kustomization": {"dependsOn": [{"name": "crds"}]}}), "dependsOn"),
            (json!({"kustomization": {"wait": false}}), "any revision passes"),
            (json!({"helm": {"upgrade": {"remediation": {"strategy": "uninstall"}}}}), "uninstall it first"),
        ];
        for (policy, expected) in cases {
            let policy: SyncPolicy = serde_json::from_value(policy).unwrap();
            let (kind, spec) = policy.sync().unwrap();
            let advice = risks_in_waves(kind, spec, &RolloutPolicy::default()).concat();
            assert!(advice.contains(expected) && advice.is_empty() == expected.is_empty(), "{advice}");
        }
    }
}
