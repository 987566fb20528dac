//! Kurator's plugins.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use serde_with::skip_serializing_none;

use crate::kinds::{Opaque, RolloutPolicy, Wave};

/// Plugins other than these are kept, and reported as not acted on.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
#[serde(rename_all = "camelCase")]
pub struct Plugins {
    /// How a change to a plugin moves through the members. Each chart has a Rollout, `<fleet>-<chart>`. Defaults to a
    /// first wave with 10% of the clusters, and then the rest, and a timeout of 1200 seconds. A plugin is first installed in all members at once.
    pub in_waves: Option<RolloutPolicy>,
    /// The ServiceAccount, in this namespace, as which Flux installs Thanos Query and Grafana on the hub. They need it
    /// unless the controller has `--allow-cross-namespace`.
    #[schemars(length(min = 1, max = 253))]
    pub service_account_name: Option<String>,
    /// Installs a Prometheus in every member, as the Helm release `tidegate-prometheus` in the namespace `monitoring`.
    /// Once it is ready in all, it is used for the clusters that have no other in `spec.prometheus`.
    pub metric: Option<MetricPlugin>,
    /// Installs Grafana on the hub, with tidegate's dashboard, Thanos Query as its data source, and a Prometheus for the
    /// controller's own metrics.
    pub grafana: Option<GrafanaPlugin>,
    /// A policy engine.
    pub policy: Option<PolicyPlugin>,
    /// Accepted, and installs nothing, because tidegate does Flagger's work from the hub. No Flagger, mesh, ingress
    /// controller or load tester is installed.
    pub flagger: Option<Opaque>,
    #[serde(flatten)]
    #[schemars(skip)]
    pub others: Map<String, Value>,
}

/// Prometheus in the members, and Thanos Query over them.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MetricPlugin {
    /// The members' Prometheus. The default chart is prometheus-community's `prometheus`.
    pub prometheus: Option<PrometheusSettings>,
    /// Installs Thanos Query on the hub, and exposes each member's Prometheus to it through an internal load balancer.
    /// The default chart is thanos-community's `thanos`.
    pub thanos: Option<ThanosSettings>,
    /// Installs the plugin even if Kurator has, and lets Helm take over existing objects that have its names.
    pub take_over: Option<bool>,
}

/// The members' Prometheus.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PrometheusSettings {
    #[serde(flatten)]
    pub settings: ChartSettings,
    /// Installs kube-state-metrics too.
    pub kube_state_metrics: Option<Switch>,
    /// Installs node-exporter too, which needs the port 9100 of every node.
    pub node_exporter: Option<Switch>,
}

/// An optional part of a chart.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Switch {
    /// Defaults to false.
    pub enabled: Option<bool>,
}

/// Thanos Query.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ThanosSettings {
    #[serde(flatten)]
    pub settings: ChartSettings,
    /// Accepted and reported as not acted on. Nothing is uploaded to an object store.
    pub object_store_config: Option<Opaque>,
}

/// Grafana. The default chart is grafana-community's `grafana`, which generates the admin's password.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GrafanaPlugin {
    #[serde(flatten)]
    pub settings: ChartSettings,
    /// Installs the plugin even if Kurator has, and lets Helm take over existing objects that have its names.
    pub take_over: Option<bool>,
}

/// A chart and its values.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ChartSettings {
    /// Another version or mirror of the default chart. A repository of Bitnami's is not acted on, and neither is
    /// `extraArgs` then, as those charts take other values.
    pub chart: Option<Chart>,
    /// Values, which are merged over tidegate's.
    pub extra_args: Option<Opaque>,
}

impl ChartSettings {
    pub fn is_for_bitnami(&self) -> bool {
        self.chart.as_ref().and_then(|chart| chart.repository.as_ref()).is_some_and(|url| url.contains("bitnami"))
    }
}

/// A policy engine.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PolicyPlugin {
    /// Installs Kyverno in every cluster through Flux, as the HelmRelease `kyverno-<cluster>`. Removing this field, a
    /// cluster or the Fleet uninstalls the policies and then Kyverno. Unless the Fleet is being deleted, a removal from
    /// several clusters waits for confirmation, with the command in the condition `PluginsReady`.
    pub kyverno: Option<Kyverno>,
}

/// Kyverno, and its pod security policies.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Kyverno {
    /// Where its Helm chart is. The chart `kyverno-policies` comes from the same repository, at the same version.
    pub chart: Option<Chart>,
    /// Values for Kyverno's chart.
    pub extra_args: Option<Opaque>,
    /// Installs the pod security policies as the HelmRelease `kyverno-policies-<cluster>`, once Kyverno is ready.
    pub pod_security: Option<PodSecurity>,
}

/// A Helm chart.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Chart {
    /// An http, https or oci URL. Defaults to the repository of the chart's own project.
    #[schemars(pattern("^($|(https?|oci)://)"))]
    pub repository: Option<String>,
    /// The chart's name in that repository.
    pub name: Option<String>,
    /// A version or a range. Kyverno's defaults to `3.0.0`, as in Kurator. That version is old, so set a current one.
    pub version: Option<String>,
}

/// Kubernetes' Pod Security Standards, as Kyverno policies.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PodSecurity {
    /// `privileged`, `baseline` (the default) or `restricted`.
    #[serde(default)]
    pub standard: PodSecurityStandard,
    /// How a violation is rated in reports: `low`, `medium` (the default) or `high`.
    #[serde(default)]
    pub severity: PodSecuritySeverity,
    /// `Audit` (the default) reports a violation, and `Enforce` refuses the pod.
    #[serde(default)]
    pub validation_failure_action: ViolationAction,
}

/// A level of the Pod Security Standards.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum PodSecurityStandard {
    Privileged,
    #[default]
    Baseline,
    Restricted,
}

/// How a violation is rated.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum PodSecuritySeverity {
    Low,
    #[default]
    Medium,
    High,
}

/// What happens on a violation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ViolationAction {
    #[default]
    Audit,
    Enforce,
}

impl Plugins {
    /// `inWaves`, or its default.
    pub fn waves(&self) -> RolloutPolicy {
        let first = Wave { name: Some("first".into()), percent: Some(10), ..Wave::default() };
        self.in_waves.clone().unwrap_or(RolloutPolicy { waves: vec![first], ..RolloutPolicy::default() })
    }

    pub fn metric_takes_over(&self) -> bool {
        self.metric.as_ref().is_some_and(|metric| metric.take_over == Some(true))
    }

    pub fn grafana_takes_over(&self) -> bool {
        self.grafana.as_ref().is_some_and(|grafana| grafana.take_over == Some(true))
    }

    pub fn kyverno(&self) -> Option<&Kyverno> {
        self.policy.as_ref()?.kyverno.as_ref()
    }
}
