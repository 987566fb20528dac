//! Substitutes values for `{{ parameters.NAME }}`. This takes one pass, so that a value is never read as a template.

use std::{collections::BTreeMap, ops::Range};

use serde_json::{Map, Value};

use super::{MAX_BYTES, POLICY, place};
use crate::{
    backends::{self, Backend},
    kinds::{Argument, Message, Parameter, TemplateId, TemplateKind, one_line},
    object::json::{items, text},
    schema::{self, Patterns, invalid, join, nearest},
    syntax::template::{Word, placeholders},
    validate::Finding,
};

/// One `{{ parameters.NAME }}` or `{{ regex parameters.NAME }}`.
struct Reference<'a> {
    span: Range<usize>,
    name: &'a str,
    is_regex: bool,
}

fn references(text: &str) -> impl Iterator<Item = Reference<'_>> {
    placeholders(text).filter_map(|action| {
        let (word, is_regex) = match action.words[..] {
            [Word::Bare(word)] => (word, false),
            [Word::Bare("regex"), Word::Bare(word)] => (word, true),
            _ => return None,
        };
        Some(Reference { span: action.span, name: word.strip_prefix("parameters.")?, is_regex })
    })
}

/// A value for each declared parameter. Null is replaced by an example value, for checking a template by itself.
pub type Values<'a> = BTreeMap<&'a str, &'a Value>;

/// Joins what was `given`, at the path `at`, with the defaults.
pub fn values<'a>(
    at: &str,
    id: &TemplateId,
    declared: &'a [Parameter],
    given: &'a BTreeMap<String, Argument>,
) -> Result<Values<'a>, Finding> {
    let names = || declared.iter().map(|parameter| parameter.name.as_str());
    if let Some(stray) = given.keys().find(|name| names().all(|known| known != *name)) {
        let remedy = match nearest(stray, names()) {
            Some(meant) => format!("did you mean {meant}?"),
            None if declared.is_empty() => "remove it, as there are none".into(),
            None => format!("remove it, or use one of {}", Vec::from_iter(names()).join(", ")),
        };
        return Err(invalid(&join(at, stray), Message::new(format!("is not a parameter of {id}"), remedy)));
    }
    let value = |parameter: &'a Parameter| {
        let value = given.get(&parameter.name).into_iter().chain([&parameter.default]).find(|one| !one.is_absent());
        value.map(|value| (parameter.name.as_str(), &value.0)).ok_or_else(|| {
            let meaning = parameter.description.as_ref().map(|words| format!(" ({})", one_line(words, 200)));
            invalid(
                &join(at, &parameter.name),
                Message::new(format!("is required by {id}{}", meaning.unwrap_or_default()), "add it"),
            )
        })
    };
    declared.iter().map(value).collect()
}

#[derive(Default)]
pub struct Filled {
    pub body: Value,
    /// The fields of these findings are paths from the template's root, as are those in `uses`.
    pub findings: Vec<Finding>,
    /// Each field that has a parameter in it, and the parameter.
    pub uses: Vec<(String, String)>,
}

/// Fills in the body of a template's `spec`, and checks the result against the policy's schema.
pub fn body(kind: TemplateKind, spec: &Value, values: &Values, patterns: &mut Patterns) -> Filled {
    let schema = match kind {
        TemplateKind::AnalysisTemplate => &POLICY["properties"]["trafficAnalysis"]["properties"]["metrics"],
        TemplateKind::RolloutTemplate => &POLICY,
    };
    let (at, mut filler) =
        (join("spec", kind.body()), Filler { values, room: MAX_BYTES, backend: None, done: Filled::default() });
    let body = filler.value(&at, schema, &spec[kind.body()]);
    let Filled { mut findings, uses, .. } = filler.done;
    let mut schema_errors = schema::check(&at, schema, &body, patterns);
    schema_errors.retain(|schema_error| findings.iter().all(|known| known.field != schema_error.field));
    findings.extend(schema_errors);
    if !body["template"].is_null() {
        findings.push(invalid(
            &join(&at, "template"),
            Message::new("is set, but one RolloutTemplate can't name another", "remove it"),
        ));
    }
    Filled { body, findings, uses }
}

struct Filler<'a> {
    values: &'a Values<'a>,
    /// How many more bytes of values may be substituted.
    room: usize,
    /// The provider of the metric or comparison that is being filled in, unless its queries are PromQL.
    backend: Option<&'static Backend>,
    done: Filled,
}

impl<'a> Filler<'a> {
    fn value(&mut self, at: &str, schema: &Value, written: &Value) -> Value {
        match written {
            Value::Object(fields) => {
                let (mut filled, outer) = (Map::new(), self.backend);
                self.backend = self.backend_of(&written["provider"]).or(outer);
                for (key, value) in fields.iter().filter(|(_, value)| !value.is_null()) {
                    let (at, inner) = (join(at, key), schema["properties"].get(key));
                    if references(key).next().is_some() {
                        self.done
                            .findings
                            .push(invalid(&at, Message::new("has a parameter in its key", "use parameters in values")));
                    }
                    filled
                        .insert(key.clone(), self.value(&at, inner.unwrap_or(&schema["additionalProperties"]), value));
                }
                self.backend = outer;
                filled.into()
            }
            Value::Array(list) => {
                let item = |(index, item)| self.value(&format!("{at}[{index}]"), &schema["items"], item);
                list.iter().enumerate().map(item).collect()
            }
            Value::String(string) => self.string(at, schema, string).unwrap_or_else(|message| {
                self.done.findings.push(invalid(at, message));
                written.clone()
            }),
            _ => written.clone(),
        }
    }

    /// A provider's type may itself be a parameter.
    fn backend_of(&self, provider: &Value) -> Option<&'static Backend> {
        let written = provider["type"].as_str()?;
        let parameter = references(written).next().and_then(|reference| self.values.get(reference.name));
        backends::named(parameter.map_or(written, |value| text(value)))
    }

    fn string(&mut self, at: &str, schema: &Value, written: &str) -> Result<Value, Message> {
        let (mut filled, mut end) = (String::new(), 0);
        for Reference { span, name, is_regex } in references(written) {
            let value = self.look_up(at, name)?;
            if span.len() == written.len() {
                return Ok(if value.is_null() { example_value(schema) } else { convert(schema, value) });
            }
            filled.push_str(&written[end..span.start]);
            let words = match value {
                Value::String(words) => words.clone(),
                Value::Null => "1".into(),
                Value::Bool(_) | Value::Number(_) => value.to_string(),
                _ => {
                    return Err(Message::new(
                        format!("has the parameter {name} inside text"),
                        "give it text, a number or a boolean",
                    ));
                }
            };
            let placed = match is_query(at) {
                true => place::in_query(self.backend, &filled, &words, is_regex),
                false if at.ends_with(".body") => Ok(place::in_body(&filled, &words)),
                false if at.ends_with(".jsonPath") => Ok(place::in_body("[", &words).replace('\'', "\\u0027")),
                false => place::in_text(&filled, &words),
            };
            filled.push_str(
                &placed.map_err(|why| why.after(format!("can't take {:?} as {name} ", one_line(&words, 80))))?,
            );
            end = span.end;
        }
        Ok((filled + &written[end..]).into())
    }

    fn look_up(&mut self, at: &str, name: &str) -> Result<&'a Value, Message> {
        let Some(value) = self.values.get(name) else {
            let meant = nearest(name, self.values.keys().copied()).map(|meant| format!("did you mean {meant}?"));
            let remedy = meant.unwrap_or("add it to spec.parameters".into());
            return Err(Message::new(format!("uses the undeclared parameter {:?}", one_line(name, 80)), remedy));
        };
        self.done.uses.push((at.into(), name.into()));
        let too_large =
            || Message::new(format!("takes the parameters' values past {} KiB", MAX_BYTES >> 10), "shorten them");
        self.room = self.room.checked_sub(value.to_string().len()).ok_or_else(too_large)?;
        Ok(value)
    }
}

/// Gives a value the type of its field where that loses nothing, as tools such as Helm quote numbers.
fn convert(schema: &Value, value: &Value) -> Value {
    match (text(&schema["type"]), value) {
        ("string", Value::Bool(_) | Value::Number(_)) => value.to_string().into(),
        ("integer" | "number" | "boolean", Value::String(words)) => words.parse().unwrap_or_else(|_| value.clone()),
        ("array", Value::Array(list)) => list.iter().map(|item| convert(&schema["items"], item)).collect(),
        _ => value.clone(),
    }
}

fn example_value(schema: &Value) -> Value {
    match text(&schema["type"]) {
        "string" => items(&schema["enum"]).first().cloned().unwrap_or("example".into()),
        "boolean" => false.into(),
        "array" => vec![example_value(&schema["items"])].into(),
        "object" => Map::new().into(),
        _ => 1.into(),
    }
}

/// Whether the field holds a query.
pub fn is_query(field: &str) -> bool {
    [".query", "Query", "].bad", "].total", ".builtIn.matchers", ".alsoSelect"].iter().any(|end| field.ends_with(end))
        && !field.contains(".metadata.")
}
