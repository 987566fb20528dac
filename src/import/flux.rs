//! Flux's `${variables}`. Flux substitutes them just before it applies a manifest, so an import must keep them.

use std::{ops::Range, sync::LazyLock};

use regex::Regex;
use serde_json::Value;

use super::query::edited;
use crate::lint::CRDS;
use tidegate_api::{
    object::json::{digest, items, text},
    schema::join,
};

/// `$${name}` is an escape, and is matched so that it can be skipped.
static VARIABLE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$?\$\{[A-Za-z_]\w*(?::?[=-]([^{}]*)|[^{}]*)\}").expect("a valid pattern"));

/// `${name}`, `${name:=default}`, or one of Flux's other forms, such as `${name/a/b}`.
pub struct Variable<'a> {
    /// All of it, from `$` to `}`.
    pub text: &'a str,
    pub default: Option<&'a str>,
    span: Range<usize>,
}

pub fn variables(text: &str) -> impl Iterator<Item = Variable<'_>> {
    VARIABLE.captures_iter(text).filter_map(|found| {
        let all = found.get(0).filter(|all| !all.as_str().starts_with("$$"))?;
        let default = found.get(1).map(|default| default.as_str().trim_matches(['"', '\'']));
        Some(Variable { text: all.as_str(), default, span: all.range() })
    })
}

/// The variable that `text` consists of.
pub fn whole(text: &str) -> Option<Variable<'_>> {
    variables(text).next().filter(|variable| variable.text == text)
}

/// `text` with each variable's default in its place, if all have one.
pub fn with_defaults(text: &str) -> Option<String> {
    let edits: Option<Vec<_>> = variables(text).map(|one| Some((one.span, one.default?.to_owned()))).collect();
    Some(edited(text, edits?))
}

/// One of our objects with example values in place of its variables, so that `lint` can check the rest.
pub struct Example {
    pub object: Value,
    /// The fields that had variables.
    guessed: Vec<String>,
}

impl Example {
    pub fn of(object: &Value) -> Example {
        let crd = CRDS.iter().find(|crd| crd["spec"]["names"]["kind"] == object["kind"]).unwrap_or(&Value::Null);
        let mut guessed = Vec::new();
        let object = fill("", &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"], object, &mut guessed);
        Example { object, guessed }
    }

    /// Whether a finding about `field` may be due to an example value.
    pub fn is_guessed(&self, field: &str) -> bool {
        let is_within = |rest: &str| rest.is_empty() || rest.starts_with(['.', '[']);
        self.guessed.iter().any(|guessed| guessed.strip_prefix(field).is_some_and(is_within))
    }
}

fn fill(at: &str, schema: &Value, value: &Value, guessed: &mut Vec<String>) -> Value {
    match value {
        Value::Object(map) => Value::Object(
            map.iter()
                .map(|(key, value)| {
                    let inner = schema["properties"].get(key).unwrap_or(&schema["additionalProperties"]);
                    (key.clone(), fill(&join(at, key), inner, value, guessed))
                })
                .collect(),
        ),
        Value::Array(list) => {
            let item = |(index, item)| fill(&format!("{at}[{index}]"), &schema["items"], item, guessed);
            list.iter().enumerate().map(item).collect()
        }
        Value::String(written) if variables(written).next().is_some() => {
            guessed.push(at.into());
            example(schema, written)
        }
        _ => value.clone(),
    }
}

fn example(schema: &Value, written: &str) -> Value {
    // Each variable has its own word, so that names which refer to each other still do.
    let word = |one: &Variable| one.default.map_or_else(|| format!("v{}", &digest(&one.text.into())[..6]), Into::into);
    let filled = edited(written, variables(written).map(|one| (one.span.clone(), word(&one))));
    let is_whole = whole(written).is_some();
    let parsed = filled.parse::<Value>().ok().filter(|value| value.is_number() || value.is_boolean());
    match text(&schema["type"]) {
        "integer" | "number" if is_whole => parsed.unwrap_or(1.into()),
        "boolean" if is_whole => parsed.unwrap_or(false.into()),
        // A template's parameters, and the fields of its body that may hold one, have no type.
        "" if is_whole && !schema.is_null() => parsed.unwrap_or(1.into()),
        _ => items(&schema["enum"]).first().cloned().unwrap_or(filled.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_of_variable_is_found_with_its_default() {
        let found = variables("${a}.${b:=x.y} $${escaped} $plain ${c:-1} ${d/x/y} {env:${e=\"2\"}}");
        let expected = [
            ("${a}", None),
            ("${b:=x.y}", Some("x.y")),
            ("${c:-1}", Some("1")),
            ("${d/x/y}", None),
            ("${e=\"2\"}", Some("2")),
        ];
        assert_eq!(Vec::from_iter(found.map(|one| (one.text, one.default))), expected);
    }
}
