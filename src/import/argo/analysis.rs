//! Converts a Rollout's uses of templates to its metrics and its references to AnalysisTemplates.
//!
//! Each template is converted with the Rollout's arguments. If the AnalysisTemplate that was printed gives the same
//! metrics, the Rollout refers to it. Otherwise the metrics are written out in the Rollout.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{
    CLUSTER_TEMPLATE, Input,
    arguments::{self, Argument, Arguments},
    metric::{Converted, Schedule},
    providers::NO_ADDRESS,
    routing::Routing,
    selectors::{self, LATEST_HASH, STABLE_HASH},
    template::{self, Metrics},
};
use crate::import::{
    query,
    settings::Id,
    source::{Level, Source, unique_name},
};
use tidegate_api::{
    RolloutPolicy, SYSTEM_NAMESPACE, expansion,
    object::json::{fields, items, set, text},
    one_line,
    query::names_cluster,
};

const REPLACE: &str = "add a metric that takes its place";

/// The `fromWeight` and `toWeight` of an analysis. Each may be null.
#[derive(Clone, Default, PartialEq)]
pub struct Weights {
    pub from: Value,
    pub to: Value,
}

impl Weights {
    pub fn only(weight: Value) -> Weights {
        Weights { from: weight.clone(), to: weight }
    }

    /// Both bounds, where a Flux variable could be any weight.
    fn bounds(&self) -> [f64; 2] {
        [self.from.as_f64().unwrap_or(0.0), self.to.as_f64().unwrap_or(100.0)]
    }

    fn overlaps(&self, other: &Weights) -> bool {
        let ([from, to], [other_from, other_to]) = (self.bounds(), other.bounds());
        from.max(other_from) <= to.min(other_to)
    }

    /// Whether a metric with these weights is known to run wherever one with `other` does.
    fn covers(&self, other: &Weights) -> bool {
        let is_known = [&self.from, &self.to].iter().all(|bound| !bound.is_string());
        let ([from, to], [other_from, other_to]) = (self.bounds(), other.bounds());
        self == other || (is_known && from <= other_from && other_to <= to)
    }

    fn add_to(&self, mut value: Value) -> Value {
        set(&mut value, &["fromWeight"], if self.from == 0 { Value::Null } else { self.from.clone() });
        set(&mut value, &["toWeight"], self.to.clone());
        value
    }
}

/// The checks of one Rollout so far.
pub struct Checks<'a> {
    input: &'a Input<'a>,
    /// The AnalysisTemplates that have been printed, among other objects.
    printed: &'a [Value],
    rollout: &'a Value,
    routing: &'a Routing,
    workload: &'a str,
    /// Every metric that the Rollout will have, including those of its references.
    pub all: Vec<(Value, Weights)>,
    pub metrics: Vec<Value>,
    pub references: Vec<Value>,
    /// The schedules of the metrics that are not dry runs.
    pub schedules: Vec<Schedule>,
}

/// One entry of an analysis's `templates`.
struct Use<'a> {
    at: String,
    name: String,
    given: &'a Arguments,
    dry_run: &'a [String],
    weights: &'a Weights,
}

impl<'a> Checks<'a> {
    pub fn new(
        input: &'a Input<'a>,
        printed: &'a [Value],
        rollout: &'a Value,
        routing: &'a Routing,
        workload: &'a str,
    ) -> Checks<'a> {
        let (all, metrics, references, schedules) = Default::default();
        Checks { input, printed, rollout, routing, workload, all, metrics, references, schedules }
    }

    /// Adds the analysis at `at`, if there is one, and returns the schedules of its metrics.
    pub fn add(&mut self, source: &mut Source, at: &str, weights: &Weights) -> Vec<Schedule> {
        let (before, is_set) = (self.schedules.len(), source.has(at));
        let given = arguments::given(source, &format!("{at}.args"), self.rollout);
        let dry_run = template::dry_runs(source, &format!("{at}.dryRun"));
        for field in ["measurementRetention", "analysisRunMetadata"] {
            source.omit(Level::Note, &format!("{at}.{field}"), "is left out, as there are no AnalysisRuns");
        }
        let entries = source.items(&format!("{at}.templates"));
        if entries.is_empty() && is_set {
            source.lose(at, "has no list of templates", "add the checks that it stands for");
        }
        let namespace = self.input.id(self.rollout).namespace;
        for at in entries {
            let name = source.required(&format!("{at}.templateName"));
            let kind = template::kind_of(source.flag(&format!("{at}.clusterScope")).is_some());
            let entry = Use { at, name, given: &given, dry_run: &dry_run, weights };
            match self.input.find(kind, &namespace, &entry.name) {
                Some(found) => match template::flattened(found, &namespace, self.input) {
                    Ok(flat) => self.add_template(source, &entry, &flat),
                    Err(nested) => {
                        let why = format!("names {}, which names {nested}, which is not in the input", entry.name);
                        source.lose(&entry.at, &why, "import them together");
                    }
                },
                None => self.add_missing(source, &entry, kind),
            }
        }
        self.schedules[before..].to_vec()
    }

    /// A template that is not in the input also decides how long a step lasts and how often it may fail.
    fn add_missing(&mut self, source: &mut Source, entry: &Use, kind: &str) {
        let why = format!("names the {kind} {}, which is not in the input", one_line(&entry.name, 253));
        source.lose(&entry.at, &why, "import the two together, or check the reference and the step's length");
        let own = self.input.id(self.rollout).namespace;
        let namespace = if kind == CLUSTER_TEMPLATE { SYSTEM_NAMESPACE.into() } else { own };
        let reference = self.reference(&Id { namespace, name: entry.name.clone() }, entry.given, |_| true);
        let reference = entry.weights.add_to(reference);
        if !self.references.contains(&reference) {
            self.references.push(reference);
        }
    }

    fn add_template(&mut self, source: &mut Source, entry: &Use, flat: &Value) {
        let mut arguments = arguments::declared(flat);
        arguments.extend(entry.given.clone());
        let Metrics { each, remarks } = template::metrics(flat, &arguments, entry.dry_run, self.input);
        let whose = |field: &str, message: &str| format!("names {}, whose {field} {message}", entry.name);
        // The template has had its own remarks. Only those that come from these arguments are new.
        let known = template::with_parameters(flat, self.input).remarks;
        for remark in remarks.iter().filter(|remark| remark.level == Level::Error || !known.contains(remark)) {
            source.remark(remark.level, &entry.at, whose(&remark.field, &remark.message));
        }
        let mut wanted = Vec::new();
        for (field, converted) in each {
            let Converted { metrics, schedule } = match converted {
                Ok(converted) => converted,
                Err(why) => {
                    source.lose(&entry.at, &whose(&field, &why), REPLACE);
                    continue;
                }
            };
            self.schedules.extend(metrics.iter().any(|metric| metric["dryRun"] != true).then_some(schedule));
            for mut metric in metrics {
                match self.aim_at_canary(&mut metric) {
                    Ok(warnings) => {
                        warnings.iter().for_each(|one| source.remark(Level::Warning, &entry.at, whose(&field, one)));
                        if metric["customMetric"]["provider"]["address"] == NO_ADDRESS {
                            source.lose(
                                &entry.at,
                                &whose(&field, "has its address in a Secret"),
                                "set provider.address",
                            );
                        }
                        wanted.push(metric);
                    }
                    Err(why) => source.lose(&entry.at, &whose(&field, &why), REPLACE),
                }
            }
        }
        self.place(source, entry, &self.input.id(flat), wanted);
    }

    /// Makes `metric` measure our canary. Returns what the user should check, or why it can't be done.
    fn aim_at_canary(&self, metric: &mut Value) -> Result<Vec<String>, String> {
        let mut warnings = Vec::from_iter(selectors::replace_hashes(metric).map(String::from));
        if selectors::uses_hash(metric) {
            return Err("uses the pod template hash, which tidegate's pods don't have".into());
        }
        warnings.extend(selectors::replace_service(metric, self.routing, self.workload)?);
        let custom = &metric["customMetric"];
        if custom["provider"]["type"].is_null() {
            let missed = query::misses_canary(text(&custom["query"]), self.workload);
            warnings.extend(missed.map(|why| format!("may not measure the canary: its query {why}")));
        } else if self.input.settings.fleet.is_some() && !names_cluster(text(&custom["query"])) {
            warnings
                .push("gives every cluster the same value unless each has its own server; add {{ cluster }}".into());
        }
        Ok(warnings)
    }

    /// Adds the `wanted` metrics of the template `id`, by reference if that gives the same.
    fn place(&mut self, source: &mut Source, entry: &Use, id: &Id, mut wanted: Vec<Value>) {
        wanted
            .retain(|metric| !self.all.iter().any(|(known, weights)| known == metric && weights.covers(entry.weights)));
        let has_name = |metric: &Value, other: &Value| metric["name"] == other["name"];
        // A Rollout's own metric would replace a template's of the same name, whatever their weights.
        let clashes = wanted.iter().any(|metric| {
            self.metrics.iter().any(|own| has_name(metric, own))
                || self.all.iter().any(|(known, weights)| has_name(metric, known) && weights.overlaps(entry.weights))
        });
        let home = self.input.settings.home(id);
        let is_it = |one: &&Value| one["kind"] == "AnalysisTemplate" && self.input.settings.id(one) == home;
        let printed = self.printed.iter().find(is_it);
        let reference = printed.filter(|_| !clashes).and_then(|printed| {
            let is_declared = |name: &str| items(&printed["spec"]["parameters"]).iter().any(|one| one["name"] == name);
            Some(self.reference(id, entry.given, is_declared)).filter(|one| gives(printed, one, &wanted))
        });
        if let Some(reference) = reference {
            self.references.push(entry.weights.add_to(reference));
            return self.all.extend(wanted.into_iter().map(|metric| (metric, entry.weights.clone())));
        }
        if !wanted.is_empty() {
            let message = format!("is written out in the Rollout, as {} would not give the same metrics", entry.name);
            source.remark(Level::Note, &entry.at, message);
        }
        let mut names: BTreeSet<String> = self.all.iter().map(|(known, _)| text(&known["name"]).into()).collect();
        for mut metric in wanted {
            metric["name"] = unique_name(source, &entry.at, text(&metric["name"]), &mut names).into();
            self.metrics.push(entry.weights.add_to(metric.clone()));
            self.all.push((metric, entry.weights.clone()));
        }
    }

    fn reference(&self, id: &Id, given: &Arguments, is_declared: impl Fn(&str) -> bool) -> Value {
        let parameters = given.iter().filter_map(|(name, argument)| match argument {
            Argument::Text(value) if value != LATEST_HASH && value != STABLE_HASH => {
                Some((arguments::parameter(name), value.clone())).filter(|(name, _)| is_declared(name))
            }
            _ => None,
        });
        self.input.settings.reference(id, &self.input.id(self.rollout), parameters.collect())
    }
}

/// Whether the controller would fill in `template` for this `reference` as the `wanted` metrics.
fn gives(template: &Value, reference: &Value, wanted: &[Value]) -> bool {
    let policy = serde_json::from_value::<RolloutPolicy>(json!({"trafficAnalysis": {"templates": [reference]}}));
    let (namespace, templates) = (text(&template["metadata"]["namespace"]), std::slice::from_ref(template));
    let filled =
        policy.ok().and_then(|policy| expansion::inherit(&policy, namespace, &mut expansion::among(templates)).ok());
    filled.is_some_and(|filled| is_same(&json!(filled.policy)["trafficAnalysis"]["metrics"], &json!(wanted)))
}

/// Equality, for which 1 and 1.0 are the same.
fn is_same(one: &Value, other: &Value) -> bool {
    match (one, other) {
        (Value::Number(one), Value::Number(other)) => one.as_f64() == other.as_f64(),
        (Value::Array(one), Value::Array(other)) => {
            one.len() == other.len() && one.iter().zip(other).all(|(one, other)| is_same(one, other))
        }
        (Value::Object(map), Value::Object(other_map)) => {
            map.len() == other_map.len() && fields(one).all(|(key, value)| is_same(value, &other[key]))
        }
        _ => one == other,
    }
}
