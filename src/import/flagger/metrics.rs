//! Converts a Canary's metrics to a Rollout's metrics and its references to AnalysisTemplates.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{
    Templates,
    canary::Canary,
    template::{self, Template},
};
use crate::import::{
    address, query,
    settings::Id,
    source::{Level, Source, tidy, unique_name},
};
use tidegate_api::{
    DURATION, Labels, Metric, RoutingProvider, SUCCESS_RATE,
    object::{
        Kind, Object,
        json::{set, text},
    },
    query::names_cluster,
    syntax::template::mentions,
};
use tidegate_cluster::outbound::AllowedUrls;
use tidegate_cluster::providers;

const SERVER: &str = "spec.metricsServer";

/// The workload's own series, which Flagger uses for its built-in metrics when there is no proxy.
const OWN_SERIES: &str = "http_request_duration_seconds";
const OWN_PODS: &str = r#"kubernetes_namespace="{{ namespace }}",kubernetes_pod_name=~"{{ target }}-.+""#;

/// A metric's settings in a Canary, wherever its value comes from.
struct Check {
    at: String,
    name: String,
    interval: Value,
    range: Option<Value>,
    threshold: Option<Value>,
    variables: Labels,
}

struct Converter<'a> {
    source: &'a mut Source,
    canary: &'a Canary<'a>,
    /// `metricsServer`, as a `customMetric.provider`.
    server: Value,
    names: BTreeSet<String>,
    metrics: Vec<Value>,
    references: Vec<Value>,
}

/// Returns the Rollout's `metrics` and `templates`. `is_unrouted` means that the canary is checked before any route
/// leads to it.
pub fn convert(
    source: &mut Source,
    canary: &Canary,
    templates: &Templates,
    is_unrouted: bool,
) -> (Vec<Value>, Vec<Value>) {
    let address = source.text(SERVER);
    let via = address.as_ref().and_then(|address| address::via(source, SERVER, address));
    let all = source.items(&canary.at("metrics"));
    let server = tidy(json!({"address": address, "via": via}));
    // A Rollout's own metric would replace a template's of the same name.
    let names = [SUCCESS_RATE, DURATION].map(String::from).into();
    let mut converter = Converter { source, canary, server, names, metrics: Vec::new(), references: Vec::new() };
    all.into_iter().for_each(|at| converter.metric(at, templates, is_unrouted));

    let Converter { server, metrics, references, .. } = converter;
    if !server.is_null() && metrics.iter().any(|metric| metric["customMetric"].is_null()) {
        let message = "is not carried over for the built-in metrics; set it as spec.prometheus.address in the Fleet or \
                       its AttachedClusters, or as the controller's --prometheus";
        source.remark(Level::Warning, SERVER, message);
    } else if !server.is_null() && metrics.iter().all(|metric| metric["customMetric"]["provider"] != server) {
        source.remark(Level::Note, SERVER, "is left out, as no metric uses it");
    }
    (metrics, references)
}

impl Converter<'_> {
    /// Converts one entry. Flagger runs all that the entry has: the built-in metric, the query and the template.
    fn metric(&mut self, at: String, templates: &Templates, is_unrouted: bool) {
        let check = Check::read(self.source, at);
        let is_built_in = [SUCCESS_RATE, DURATION].contains(&&*check.name);
        if is_built_in {
            self.built_in(&check, is_unrouted);
        }
        let query = self.source.text(&check.at("query"));
        if let Some(query) = query.clone() {
            self.custom(&check, &Template { query, provider: self.server.clone() }, None);
        }
        if !self.source.peek(&check.at("templateRef")).is_null() {
            self.templated(&check, templates);
        } else if !is_built_in && query.is_none() {
            let why = "is not built in and has no query or templateRef, which fails every release in Flagger";
            self.source.lose(&check.at, why, "add the metric with a customMetric");
        } else if query.is_none() && !check.variables.is_empty() {
            self.source.remark(Level::Note, &check.at("templateVariables"), "is left out, as no query reads it");
        }
    }

    fn built_in(&mut self, check: &Check, is_unrouted: bool) {
        let range = check.range(self.source, if check.name == SUCCESS_RATE { "min" } else { "max" });
        let mut metric = json!({"name": check.name, "intervalSeconds": check.interval, "thresholdRange": range});
        let difference = match (self.canary.provider, is_unrouted) {
            (RoutingProvider::None, _) | (RoutingProvider::GatewayApi, true) => {
                metric["customMetric"] = json!({"provider": self.server, "query": own_query(&check.name)});
                format!(
                    "gets a query for the pods' own {OWN_SERIES}, as in Flagger, since no proxy counts the requests"
                )
            }
            (RoutingProvider::GatewayApi, false) => format!(
                "is now measured by Istio, Traefik or Envoy Gateway, not by the pods' own {OWN_SERIES}; with another \
                 gateway, give it a customMetric"
            ),
            (RoutingProvider::Nginx, _) if check.name == DURATION => {
                "is now the 99th percentile, where Flagger takes NGINX's mean; raise its max to match".into()
            }
            _ => String::new(),
        };
        if !difference.is_empty() {
            self.source.remark(Level::Note, &check.at, difference);
        }
        self.metrics.push(tidy(metric));
    }

    fn templated(&mut self, check: &Check, templates: &Templates) {
        let (field, own) = (check.at("templateRef"), &self.canary.id.namespace);
        self.source.same(&field, &["apiVersion", "kind"]);
        let name = self.source.required(&format!("{field}.name"));
        let id = Id { namespace: self.source.text(&format!("{field}.namespace")).unwrap_or(own.clone()), name };
        // A template that names no namespace is applied together with the Canary.
        let unplaced = Some(Id { namespace: String::new(), name: id.name.clone() }).filter(|_| id.namespace == *own);
        match templates.get_key_value(&id).or_else(|| templates.get_key_value(&unplaced?)) {
            Some((id, Some(template))) => self.custom(check, template, Some(id)),
            Some((_, None)) => {
                let why = format!("names the MetricTemplate {}, which is not carried over", id.name);
                self.source.lose(&field, &why, "add a metric that takes its place");
            }
            None => {
                let message = format!(
                    "names the MetricTemplate {}, which is not in the input, and no release starts without its \
                     AnalysisTemplate; import the two together",
                    id.name
                );
                self.source.remark(Level::Warning, &field, message);
                self.refer(check, &id, &check.variables);
            }
        }
    }

    /// Adds a metric with a query, which is that of the MetricTemplate `id` or else the Canary's own.
    fn custom(&mut self, check: &Check, template: &Template, id: Option<&Id>) {
        let field = check.at(if id.is_some() { "templateRef" } else { "query" });
        let keys = query::keys(&template.query);
        if let Some(key) = keys.iter().find(|key| !check.variables.contains_key(*key)) {
            let why = format!("lacks {key}, which its query reads, and that fails every release in Flagger");
            return self.source.lose(&check.at("templateVariables"), &why, "add the metric with that variable");
        }
        let (mut used, unused): (Labels, Labels) =
            check.variables.clone().into_iter().partition(|(key, _)| keys.contains(key));
        for key in unused.keys() {
            let field = check.at(&format!("templateVariables.{key}"));
            self.source.remark(Level::Note, &field, "is left out, as the query doesn't read it");
        }
        let mut pasted = self.renamed();
        let is_pasted = |key: &String, value: &mut String| template.needs_pasting(key, value);
        pasted.extend(used.extract_if(.., is_pasted).map(|(key, value)| (format!("variables.{key}"), value)));
        let own = Template { query: query::paste(&template.query, &pasted), provider: template.provider.clone() };

        let whole =
            query::paste(&own.query, &used.iter().map(|(k, v)| (format!("variables.{k}"), v.clone())).collect());
        if let Some(why) = query::misses_canary(&whole, &self.canary.target) {
            self.source.remark(Level::Warning, &field, format!("may not measure the canary: its query {why}"));
        }
        if template.backend().is_some() && mentions(&json!(whole), &["target", ".Target"]) {
            let message = format!(
                "has {{{{ target }}}}, which now gives {}-canary; check that the canary's data has that name there",
                self.canary.target
            );
            self.source.remark(Level::Warning, &field, message);
        }
        if template.backend().is_some_and(|backend| backend.lacks_window(&whole)) {
            let message = "has a fixed range, and Flagger took a result without rows for 0; start the range at \
                           {{ windowStart }}, and set onNoData: pass if no rows means no errors";
            self.source.remark(Level::Warning, &field, message);
        }
        if template.backend().is_some() && self.canary.settings.fleet.is_some() && !names_cluster(&whole) {
            let message = "gives every cluster the same value unless each has its own server; add {{ cluster }}";
            self.source.remark(Level::Warning, &field, message);
        }
        if let Some(id) = id {
            self.credentials(&field, template, id);
            if own.query == template.query {
                return self.refer(check, id, &used);
            }
            let message = "is written out in the Rollout, as a template would not give the query that Flagger runs";
            self.source.remark(Level::Note, &field, message);
        }
        let metric = json!({
            "name": unique_name(self.source, &check.at("name"), &check.name, &mut self.names),
            "intervalSeconds": check.interval,
            "thresholdRange": check.range(self.source, "max"),
            "variables": used,
            "customMetric": own.custom_metric(),
        });
        self.metrics.push(tidy(metric));
    }

    /// Flagger's values for the built-in variables whose values differ in tidegate.
    fn renamed(&self) -> Labels {
        let [name, target, service] =
            [&self.canary.id.name, &self.canary.target, &self.canary.service].map(String::as_str);
        let named = |reference: &str| self.source.peek(reference)["name"].as_str().unwrap_or(target);
        let ingress = named("spec.ingressRef");
        // With NGINX we find the Ingress by its backend.
        let found = if self.canary.provider == RoutingProvider::Nginx { ingress } else { service };
        let all = [("name", name, target), ("ingress", ingress, found), ("route", named("spec.routeRef"), service)];
        let differing = all.into_iter().filter(|(_, flaggers, ours)| flaggers != ours);
        differing.map(|(variable, flaggers, _)| (variable.into(), flaggers.into())).collect()
    }

    fn credentials(&mut self, field: &str, template: &Template, id: &Id) {
        let (secret, settings) = (text(&template.provider["secretRef"]["name"]), self.canary.settings);
        if !secret.is_empty() && (id.namespace != self.canary.id.namespace || settings.fleet.is_some()) {
            let message = format!(
                "needs the Secret {secret}, which Flagger reads beside the MetricTemplate; copy it to the Rollout's \
                 namespace on the hub"
            );
            self.source.remark(Level::Warning, field, message);
        }
        let metric =
            Metric { custom_metric: serde_json::from_value(template.custom_metric()).ok(), ..Metric::default() };
        if let Some(address) = providers::chosen_address(&metric) {
            let namespace = settings.home(self.canary.id).namespace;
            let unannotated =
                Object::new(Kind::Secret, if namespace.is_empty() { "NAMESPACE" } else { &namespace }, secret);
            if let Some(refusal) = AllowedUrls::of(&unannotated).refusal([&address]) {
                self.source.remark(Level::Warning, field, format!("will hold releases while {refusal}"));
            }
        }
    }

    fn refer(&mut self, check: &Check, id: &Id, variables: &Labels) {
        let mut parameters = check.range(self.source, "max");
        let name = unique_name(self.source, &check.at("name"), &check.name, &mut self.names);
        set(&mut parameters, &["name"], name.into());
        set(&mut parameters, &["intervalSeconds"], check.interval.clone());
        variables.iter().for_each(|(key, value)| set(&mut parameters, &[&template::parameter(key)], json!(value)));
        self.references.push(self.canary.settings.reference(id, self.canary.id, parameters));
    }
}

impl Check {
    fn read(source: &mut Source, at: String) -> Check {
        let field = |name: &str| format!("{at}.{name}");
        let has_range = !source.peek(&field("thresholdRange")).is_null();
        if has_range {
            source.omit(Level::Note, &field("threshold"), "is left out, as Flagger ignores it beside thresholdRange");
        }
        let [min, max] = ["thresholdRange.min", "thresholdRange.max"].map(|bound| source.number(&field(bound)));
        if has_range && min.is_none() && max.is_none() {
            source.remark(
                Level::Warning,
                &field("thresholdRange"),
                "has no bound, so Flagger passed any value, which tidegate does not; set min or max",
            );
        }
        Check {
            name: source.required(&field("name")),
            interval: source.same_seconds(&field("interval")),
            range: has_range.then(|| tidy(json!({"min": min, "max": max}))),
            threshold: source.number(&field("threshold")),
            variables: source.strings(&field("templateVariables")),
            at,
        }
    }

    fn at(&self, field: &str) -> String {
        format!("{}.{field}", self.at)
    }

    /// With no range, Flagger takes `threshold` for this `bound`, and 0 if that is not set either.
    fn range(&self, source: &mut Source, bound: &str) -> Value {
        if self.range.is_none() && self.threshold.is_none() {
            let message = format!("is not set, which to Flagger means `{bound}: 0`, and that is carried over");
            source.remark(Level::Note, &self.at("thresholdRange"), message);
        }
        self.range.clone().unwrap_or_else(|| json!({bound: self.threshold.clone().unwrap_or(0.into())}))
    }
}

fn own_query(metric: &str) -> String {
    let rate =
        |series: &str, more: &str| format!("rate({OWN_SERIES}_{series}{{{OWN_PODS}{more}}}[{{{{ interval }}}}])");
    if metric == DURATION {
        return format!("1000 * histogram_quantile(0.99, sum by (le) ({}))", rate("bucket", ""));
    }
    // A canary that answers only with errors has no series of successes.
    format!("100 * (sum({}) or vector(0)) / sum({})", rate("count", r#",status!~"5..""#), rate("count", ""))
}
