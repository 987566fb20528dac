//! Runs every check on one object of our kinds.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{
    Diagnostic, Level,
    conflicts::{Claim, Claims},
    groups, hints, promql,
    schema::{self, Patterns, Rule, Violation, invalid},
    templates,
    yaml::Node,
};
use crate::hub::connection::is_namespace;
use tidegate_api::{
    ApplicationSpec, FleetSpec, RolloutSpec, TemplateKind, expansion,
    object::json::{fields, items, text},
    one_line,
    validate::{self, Finding, Severity},
};
use tidegate_reconcile::EXTENSIONS;

/// The fields of `metadata` that `kubectl get` prints and people seldom write.
const SERVER_METADATA: [&str; 10] = [
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "finalizers",
    "generation",
    "managedFields",
    "ownerReferences",
    "resourceVersion",
    "selfLink",
    "uid",
];

/// Hints are limited, because each one searches the schema.
const MAX_HINTS: usize = 20;

pub struct Manifest<'a> {
    pub file: &'a str,
    pub node: &'a Node,
    pub value: &'a Value,
    pub default_namespace: &'a str,
    /// The templates, Rollouts, Applications and groups of all the files.
    pub named: &'a [Value],
}

impl Manifest<'_> {
    pub fn place(&self, Finding { severity, field, message }: Finding) -> Diagnostic {
        let severity = match severity {
            Severity::Invalid | Severity::Unsupported | Severity::ThresholdMissing => Level::Error,
            Severity::NotActedOn | Severity::Advice => Level::Warning,
        };
        let (line, object) = (Some(self.node.line_of(&field)), self.value.get("kind").map(|_| self.title()));
        let field = (!field.is_empty()).then(|| hints::visible(&field));
        Diagnostic { file: self.file.into(), line, severity, object, field, message: message.into() }
    }

    pub fn check(&self, schema: &Value, patterns: &mut Patterns, claims: &mut Claims) -> Vec<Finding> {
        let schema = with_envelope(schema);
        let mut violations = schema::violations("", &schema, self.value, patterns);
        violations.iter_mut().take(MAX_HINTS).for_each(|violation| hints::misplaced(&schema, violation));
        let (mut found, mut misspelt) = (Vec::new(), Vec::new());
        for Violation { rule, finding } in violations {
            if let Rule::UnknownField { meant } = rule {
                misspelt.extend(meant);
            }
            found.push(finding);
        }
        found.extend(self.node.repeated().iter().map(|field| invalid(field, "is set twice; remove one")));
        found.extend(self.names());
        found.extend(self.dropped_switches());
        match self.meaning(claims) {
            // A template's body is checked twice, as written and as filled in.
            Ok(more) => found.extend(Vec::from_iter(more.into_iter().filter(|one| !is_known(&found, &misspelt, one)))),
            // The schema has nearly always reported why the spec can't be parsed, with a better message.
            Err(unreadable) if found.is_empty() => found.push(unreadable),
            Err(_) => {}
        }
        found
    }

    /// These fields turn something on just by being there, but the API server drops a field that has no value.
    fn dropped_switches(&self) -> Vec<Finding> {
        let is_switch = |field: &String| {
            matches!(&**field, "spec.plugin.metric" | "spec.plugin.metric.thanos" | "spec.plugin.grafana")
                || (field.starts_with("spec.syncPolicies[") && field.ends_with("].inWaves"))
        };
        let message = "has no value, so it is dropped; write `{}` to turn it on, or check the indentation";
        let dropped = self.node.without_value().into_iter().filter(is_switch);
        dropped.map(|field| Finding { severity: Severity::Advice, field, message: message.into() }).collect()
    }

    fn names(&self) -> Vec<Finding> {
        let (metadata, mut found) = (&self.value["metadata"], Vec::new());
        if metadata["name"].is_null() && metadata["generateName"].is_null() && metadata.is_object() {
            found.push(invalid("metadata.name", "is missing; add it"));
        }
        if metadata["name"].as_str().is_some_and(|name| !validate::is_object_name(name)) {
            let message = "is not a legal name; use at most 253 lower-case letters, digits, `-` and `.`";
            found.push(invalid("metadata.name", message));
        }
        if !is_namespace(self.namespace()) {
            let message = "is not a legal namespace; use at most 63 lower-case letters, digits and `-`";
            found.push(invalid("metadata.namespace", message));
        }
        for (key, value) in fields(&metadata["labels"]).filter(|(key, value)| !validate::is_label(key, text(value))) {
            let rule = "at most 63 letters, digits, `-`, `_` and `.`, with a letter or digit at each end";
            let message = format!("is not a legal label, with the value {:?}; use {rule}", one_line(text(value), 80));
            found.push(invalid(&schema::join("metadata.labels", key), message));
        }
        found
    }

    fn meaning(&self, claims: &mut Claims) -> Result<Vec<Finding>, Finding> {
        // A bad name is reported once, and not again for each Rollout named after it.
        let name = self.value["metadata"]["name"].as_str().filter(|name| validate::is_object_name(name));
        let name = name.unwrap_or("unnamed");
        let (mut found, rollouts) = match text(&self.value["kind"]) {
            "Application" => {
                let spec: ApplicationSpec = self.spec()?;
                (validate::application(name, &spec, &EXTENSIONS), spec.rollouts(name).collect())
            }
            "Rollout" => {
                let spec: RolloutSpec = self.spec()?;
                (validate::rollout("spec", &spec.block, &EXTENSIONS), vec![("spec".into(), name.into(), spec)])
            }
            "Fleet" => {
                let spec: FleetSpec = self.spec()?;
                let found = validate::fleet(self.namespace(), &spec, &EXTENSIONS);
                (Vec::from_iter(misspelt_plugins(&spec).chain(found)), Vec::new())
            }
            "RolloutGroup" => {
                return Ok(groups::check(self.value, &self.spec()?, self.named, |one| self.namespace_of(one).into()));
            }
            "AnalysisTemplate" => return self.template(TemplateKind::AnalysisTemplate),
            "RolloutTemplate" => return self.template(TemplateKind::RolloutTemplate),
            _ => return Ok(Vec::new()),
        };
        for (at, name, spec) in rollouts {
            found.extend(match spec.policy().uses_templates() {
                true => templates::user(&at, &spec, self.namespace(), self.named),
                false => promql::check(&at, spec.policy()),
            });
            let field = format!("{at}.workload");
            let place = format!("{}:{}", self.file, self.node.line_of(&field));
            let claim = Claim { namespace: self.namespace().into(), owner: self.owner(), name, spec, field, place };
            found.extend(claims.add(claim));
        }
        Ok(found.into_iter().map(validate::at_written_field).collect())
    }

    fn spec<T: DeserializeOwned>(&self) -> Result<T, Finding> {
        expansion::read("spec", &self.value["spec"])
    }

    fn template(&self, kind: TemplateKind) -> Result<Vec<Finding>, Finding> {
        expansion::review(kind, &self.value["spec"], promql::check, &EXTENSIONS)
    }

    fn title(&self) -> String {
        let parts = [&self.value["kind"], &self.value["metadata"]["name"]];
        parts.map(|part| one_line(part.as_str().unwrap_or("?"), 253)).join("/")
    }

    /// The object that defines this Rollout. A Rollout that was exported from a hub with its Application doesn't
    /// conflict with that Application.
    fn owner(&self) -> String {
        let parent = items(&self.value["metadata"]["ownerReferences"]).iter().find(|one| one["kind"] == "Application");
        let parent = parent.filter(|_| self.value["kind"] == "Rollout");
        parent.map_or_else(|| self.title(), |parent| format!("Application/{}", text(&parent["name"])))
    }

    fn namespace(&self) -> &str {
        self.namespace_of(self.value)
    }

    fn namespace_of<'a>(&'a self, object: &'a Value) -> &'a str {
        let own = object["metadata"]["namespace"].as_str();
        own.filter(|own| !own.is_empty()).unwrap_or(self.default_namespace)
    }
}

/// The schema accepts any plugin, so it finds no typo in the name of one.
fn misspelt_plugins(spec: &FleetSpec) -> impl Iterator<Item = Finding> {
    spec.plugin.iter().flat_map(|plugins| plugins.others.keys()).filter_map(|name| {
        let meant = schema::nearest(name, ["metric", "grafana", "policy", "inWaves", "serviceAccountName"])?;
        let message = format!("is not a known field; did you mean {meant}?").into();
        Some(Finding { severity: Severity::Advice, field: format!("spec.plugin.{name}"), message })
    })
}

/// Whether `finding` has been reported. A field that is misspelt is not reported as missing as well.
fn is_known(found: &[Finding], misspelt: &[String], finding: &Finding) -> bool {
    let name = finding.field.rsplit('.').next().unwrap_or("");
    found.iter().any(|known| known.field == finding.field) || misspelt.iter().any(|meant| meant == name)
}

/// Adds the fields that every object has, which a CRD leaves to the API server. The API server ignores a manifest's
/// status.
fn with_envelope(schema: &Value) -> Value {
    let (string, anything) = (json!({"type": "string"}), json!({}));
    let strings = json!({"type": "object", "additionalProperties": string});
    let mut metadata = json!({
        "name": string, "generateName": string, "namespace": string, "labels": strings, "annotations": strings,
    });
    SERVER_METADATA.iter().for_each(|field| metadata[field] = anything.clone());
    let mut required = vec![json!("metadata")];
    required.extend_from_slice(items(&schema["required"]));
    json!({"type": "object", "required": required, "properties": {
        "apiVersion": string,
        "kind": string,
        "metadata": {"type": "object", "properties": metadata},
        "spec": schema["properties"]["spec"],
        "status": anything,
    }})
}
