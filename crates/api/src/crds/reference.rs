//! Generates `docs/reference/api.md`, with a table for each map of fields, under the first path at which it occurs.

use serde_json::Value;

use super::tests::{fields, schema};
use crate::{
    kinds::TemplateKind,
    object::json::{items, text},
};

const INTRODUCTION: &str = "\
# API reference

`make generate` generates this page from the types. Every kind is namespaced. A field in bold is required, and a map that
occurs in several places is described at the first. `kubectl explain` gives the same text.
";

/// A map with at least this many fields, all of which an earlier map has, links to that map and gets no table.
const WORTH_SHARING: usize = 5;

pub fn of(crds: &[Value]) -> String {
    let kind = |crd: &Value| text(&crd["spec"]["names"]["kind"]).to_owned();
    let mut crds: Vec<&Value> = crds.iter().collect();
    // Rollout comes first, because the other kinds link to its sections.
    crds.sort_by_key(|crd| kind(crd) != "Rollout");
    let (mut page, mut index) = (Page::default(), "| Kind | apiVersion | What it is |\n|---|---|---|\n".to_owned());
    for crd in crds {
        let (kind, root) = (kind(crd), schema(crd));
        let (group, version) = (text(&crd["spec"]["group"]), text(&crd["spec"]["versions"][0]["name"]));
        index += &format!("| {} | `{group}/{version}` | {} |\n", link(&kind, &kind), prose(text(&root["description"])));
        page.text += &format!("\n## {kind}\n");
        for (part, map) in fields(root) {
            let path = format!("{kind}.{part}");
            page.maps.push((path.clone(), map));
            page.section(&path, map);
        }
    }
    format!("{INTRODUCTION}\n{index}{}", page.text)
}

#[derive(Default)]
struct Page<'a> {
    /// The maps that have a section, or are about to get one.
    maps: Vec<(String, &'a Value)>,
    text: String,
}

impl<'a> Page<'a> {
    fn section(&mut self, path: &str, map: &'a Value) {
        self.text += &format!("\n### {path}\n\n");
        let is_within = |(other, wider): &&(String, &Value)| {
            other != path && fields(map).all(|(name, field)| wider["properties"][name] == *field)
        };
        if let Some((other, wider)) = self.maps.iter().find(is_within).filter(|_| fields(map).count() >= WORTH_SHARING)
        {
            let absent = fields(wider).filter(|(name, _)| map["properties"][name].is_null());
            let absent: Vec<String> = absent.map(|(name, _)| format!("`{name}`")).collect();
            self.text += &format!("The fields of {}, without {}.\n", link(other, other), absent.join(", "));
            return;
        }
        self.text += "| Field | Type | Meaning |\n|---|---|---|\n";
        let first_new = self.maps.len();
        for (name, field) in fields(map) {
            let is_required = items(&map["required"]).contains(&name.as_str().into()) && field["default"].is_null();
            let (bold, kind) = (if is_required { "**" } else { "" }, self.kind(&format!("{path}.{name}"), field));
            self.text += &format!("| {bold}`{name}`{bold} | {kind} | {} |\n", prose(text(&field["description"])));
        }
        for index in first_new..self.maps.len() {
            let (inner, map) = self.maps[index].clone();
            self.section(&inner, map);
        }
    }

    /// The type of the field at `path`, with its limits.
    fn kind(&mut self, path: &str, field: &'a Value) -> String {
        let bounds = |[low, high]: [&str; 2], unit: &str| match (&field[low], &field[high]) {
            (Value::Null, Value::Null) => String::new(),
            // The full range of an unsigned number is not worth showing.
            (low, high) if *low == 0 && (high.is_null() || *high == i32::MAX) => String::new(),
            (low, high) if high.is_null() || *high == i32::MAX => format!(", at least {low}{unit}"),
            (Value::Null, high) => format!(", up to {high}{unit}"),
            (low, high) => format!(", {low} to {high}{unit}"),
        };
        let choices: Vec<String> = items(&field["enum"]).iter().map(|choice| format!("`{}`", text(choice))).collect();
        match text(&field["type"]) {
            _ if !choices.is_empty() => choices.join(", "),
            "array" => {
                format!("list of {}{}", self.element(path, &field["items"]), bounds(["minItems", "maxItems"], " items"))
            }
            "object" if field["additionalProperties"].is_object() => {
                format!("map of {}", self.element(path, &field["additionalProperties"]))
            }
            "object" if field["properties"].is_object() => link("object", &self.home(path, field)),
            "string" if field["format"] == "date-time" => "time".into(),
            "string" => format!("string{}", bounds(["minLength", "maxLength"], " characters")),
            "" => "any".into(),
            plain => format!("{plain}{}", bounds(["minimum", "maximum"], "")),
        }
    }

    fn element(&mut self, path: &str, element: &'a Value) -> String {
        let kind = self.kind(path, element);
        if kind.contains(", ") { format!("({kind})") } else { kind }
    }

    /// The path of the section that describes `map`.
    fn home(&mut self, path: &str, map: &'a Value) -> String {
        // A template's body is a policy, or its metrics, with looser types.
        let is_body = |kind: TemplateKind| path == format!("{kind:?}.spec.{}", kind.body());
        if is_body(TemplateKind::RolloutTemplate) {
            return "Rollout.spec.rolloutPolicy".into();
        } else if is_body(TemplateKind::AnalysisTemplate) {
            return "Rollout.spec.rolloutPolicy.trafficAnalysis.metrics".into();
        }
        let is_same = |other: &Value| ["properties", "required"].iter().all(|part| other[part] == map[part]);
        self.maps.iter().find(|(_, other)| is_same(other)).map(|(home, _)| home.clone()).unwrap_or_else(|| {
            self.maps.push((path.into(), map));
            path.into()
        })
    }
}

fn link(words: &str, heading: &str) -> String {
    format!("[{words}](#{})", heading.replace('.', "").to_lowercase())
}

fn prose(description: &str) -> String {
    description.replace('|', r"\|")
}

#[test]
fn every_link_leads_to_a_section_and_no_table_is_there_twice() {
    let page = of(&super::all());
    let headings: Vec<&str> = page.lines().filter_map(|line| line.strip_prefix("##")?.split(' ').nth(1)).collect();
    for target in page.split("](#").skip(1).filter_map(|rest| rest.split(')').next()) {
        let count = headings.iter().filter(|heading| link("", heading) == format!("[](#{target})")).count();
        assert_eq!(count, 1, "#{target}");
    }
    assert_eq!(page.matches("| `checkIntervalSeconds` |").count(), 1);
    assert_eq!(page.matches("| **`trafficRoutingProvider`** | `istio`, ").count(), 1);
}
