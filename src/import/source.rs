//! Wraps an object of another tool, and removes each field as it is converted. The fields that remain at the end are
//! reported, so nothing is dropped silently.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde_json::{Map, Value};

use super::flux;
use tidegate_api::{
    Labels,
    object::{json::fields, name},
    one_line,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Level {
    /// Nothing is printed for the object.
    Error,
    /// Something is not carried over, or is weaker than it was.
    Warning,
    /// Nothing is lost, but something is expressed or done differently.
    Note,
}

#[derive(Clone, PartialEq)]
pub struct Remark {
    pub level: Level,
    pub field: String,
    /// The text that follows the field's name.
    pub message: String,
}

pub struct Source {
    rest: Value,
    /// The name of the tool that the object is for.
    tool: &'static str,
    asked: BTreeSet<String>,
    /// The Flux variables that were read in place of numbers, by field, until [`Source::written`] carries them over.
    variables: BTreeMap<String, String>,
    pub remarks: Vec<Remark>,
    /// The fields whose loss would let a release through that the other tool would have stopped.
    pub lost: Vec<String>,
}

impl Source {
    pub fn new(object: &Value, tool: &'static str) -> Source {
        let (asked, variables, remarks, lost) = Default::default();
        let mut source = Source { rest: object.clone(), tool, asked, variables, remarks, lost };
        ["apiVersion", "kind", "metadata", "status"].into_iter().for_each(|field| drop(source.take(field)));
        source
    }

    pub fn remark(&mut self, level: Level, field: &str, message: impl Into<String>) {
        self.remarks.push(Remark { level, field: field.into(), message: message.into() });
    }

    pub fn lose(&mut self, field: &str, why: &str, remedy: &str) {
        if self.lost.iter().all(|known| known != field) {
            self.lost.push(field.into());
        }
        self.remark(
            Level::Warning,
            field,
            format!("{why}, so the Rollout is suspended; {remedy}, then remove suspend"),
        );
    }

    pub fn has_failed(&self) -> bool {
        self.remarks.iter().any(|remark| remark.level == Level::Error)
    }

    pub fn peek(&self, field: &str) -> &Value {
        self.rest.pointer(&pointer(field)).unwrap_or(&Value::Null)
    }

    pub fn has(&self, field: &str) -> bool {
        !is_unset(self.peek(field))
    }

    pub fn take(&mut self, field: &str) -> Value {
        self.asked.insert(field.into());
        self.rest.pointer_mut(&pointer(field)).map(Value::take).unwrap_or_default()
    }

    /// Takes a field that is not carried over, and says so if it is set.
    pub fn omit(&mut self, level: Level, field: &str, message: &str) {
        if !is_unset(&self.take(field)) {
            self.remark(level, field, message);
        }
    }

    /// Takes these fields of a map, which have the same names and meanings in ours. `lint` checks their values.
    pub fn same(&mut self, at: &str, names: &[&str]) -> Value {
        let taken = names.iter().map(|name| (name.to_string(), self.take(&format!("{at}.{name}"))));
        let taken: Map<_, _> = taken.filter(|(_, value)| !value.is_null()).collect();
        if taken.is_empty() { Value::Null } else { taken.into() }
    }

    fn typed<T>(&mut self, field: &str, wanted: &str, read: impl Fn(&Value) -> Option<T>) -> Option<T> {
        let value = self.take(field);
        let typed = read(&value);
        if typed.is_none() && !value.is_null() {
            self.remark(Level::Error, field, format!("must be {wanted}; correct it"));
        }
        typed
    }

    /// Like [`Source::typed`], but a Flux variable is read as its default, or else as `example`. The caller should pass
    /// the result through [`Source::written`]. If it doesn't, [`Source::finish`] reports the variable.
    fn scalar<T>(
        &mut self,
        field: &str,
        wanted: &str,
        example: Value,
        read: impl Fn(&Value) -> Option<T>,
    ) -> Option<T> {
        let Some(variable) = self.peek(field).as_str().and_then(flux::whole) else {
            return self.typed(field, wanted, read);
        };
        let default = variable.default.and_then(|default| read(&default.parse().ok()?));
        self.variables.insert(field.into(), variable.text.into());
        self.take(field);
        default.or_else(|| read(&example))
    }

    /// What to print for a `value` that was read from `field` and is carried over unchanged. That is the field's Flux
    /// variable if it had one.
    pub fn written(&mut self, field: &str, value: impl Into<Value>) -> Value {
        self.variables.remove(field).map_or_else(|| value.into(), Value::String)
    }

    /// Whether a Flux variable was read from `field`, or from an item of it, and has not been written.
    pub fn has_variable(&self, field: &str) -> bool {
        self.variables
            .keys()
            .any(|own| own.strip_prefix(field).is_some_and(|rest| rest.is_empty() || rest.starts_with('[')))
    }

    /// Takes a string. As in Go, an empty string means unset, and so does 0 for `count`.
    pub fn text(&mut self, field: &str) -> Option<String> {
        self.typed(field, "text", |value| value.as_str().map(String::from)).filter(|text| !text.is_empty())
    }

    pub fn required(&mut self, field: &str) -> String {
        if self.peek(field).is_null() || self.peek(field) == "" {
            self.remark(Level::Error, field, "is missing; add it");
        }
        self.text(field).unwrap_or_default()
    }

    pub fn count(&mut self, field: &str) -> Option<u32> {
        let whole = |number: &f64| number.fract() == 0.0 && (0.0..=u32::MAX.into()).contains(number);
        let number =
            self.scalar(field, "a whole number from 0, in no quotes", 1.into(), |value| value.as_f64().filter(whole));
        number.map(|number| number as u32).filter(|&count| count > 0)
    }

    pub fn percent(&mut self, field: &str) -> Option<u32> {
        let percent = self.count(field)?;
        if percent > 100 {
            self.remark(Level::Note, field, format!("is {percent}, and is carried over as 100, which is all traffic"));
        }
        Some(percent.min(100))
    }

    /// A number or a Flux variable, to carry over as it is.
    pub fn number(&mut self, field: &str) -> Option<Value> {
        if self.peek(field).as_str().and_then(flux::whole).is_some() {
            return Some(self.take(field));
        }
        self.typed(field, "a number, in no quotes", |value| value.is_number().then(|| value.clone()))
    }

    /// `None` for false.
    pub fn flag(&mut self, field: &str) -> Option<bool> {
        self.boolean(field).filter(|&set| set)
    }

    pub fn boolean(&mut self, field: &str) -> Option<bool> {
        self.scalar(field, "true or false", false.into(), Value::as_bool)
    }

    /// [`Source::count`], to carry over as it is.
    pub fn same_count(&mut self, field: &str) -> Value {
        let count = self.count(field);
        self.written(field, count)
    }

    /// [`Source::flag`], to carry over as it is.
    pub fn same_flag(&mut self, field: &str) -> Value {
        let flag = self.flag(field);
        self.written(field, flag)
    }

    /// [`Source::seconds`], to carry over as it is.
    pub fn same_seconds(&mut self, field: &str) -> Value {
        let seconds = self.seconds(field);
        self.written(field, seconds)
    }

    pub fn strings(&mut self, field: &str) -> Labels {
        let entry = |(key, value): (&String, &Value)| match value {
            Value::String(text) => Some((key.clone(), text.clone())),
            Value::Bool(_) | Value::Number(_) => Some((key.clone(), value.to_string())),
            _ => None,
        };
        self.typed(field, "a map of texts", |value| value.as_object()?.iter().map(entry).collect()).unwrap_or_default()
    }

    /// A Go duration, rounded up to whole seconds. A Flux variable can be carried over only from the form `${name}s`.
    pub fn seconds(&mut self, field: &str) -> Option<u32> {
        let mut written = self.text(field)?;
        if let Some(variable) = written.strip_suffix('s').and_then(flux::whole) {
            self.variables.insert(field.into(), variable.text.into());
            return variable.default.and_then(|default| default.parse().ok()).or(Some(60));
        }
        let first = flux::variables(&written).next().map(|variable| one_line(variable.text, 80));
        if let Some(variable) = first {
            let problem =
                format!("has the variable {variable}, which can't be carried over, as the new field takes seconds");
            let remedy = "write it as ${seconds}s";
            let Some(default) = flux::with_defaults(&written) else {
                self.remark(Level::Error, field, format!("{problem}; {remedy}, or give it a default"));
                return None;
            };
            self.remark(Level::Warning, field, format!("{problem}, so its default is used; {remedy}"));
            written = default;
        }
        let parsed = written.parse::<kube::core::Duration>().ok().filter(|span| !span.is_negative());
        let span = parsed.map(Duration::from);
        let seconds = span.and_then(|span| u32::try_from(span.as_nanos().div_ceil(1_000_000_000)).ok());
        let written = one_line(&written, 40);
        match (span, seconds) {
            (_, None) => self.remark(Level::Error, field, format!("is {written:?}; write a time such as 30s or 1m30s")),
            (Some(span), Some(seconds)) if span.subsec_nanos() > 0 => {
                self.remark(
                    Level::Warning,
                    field,
                    format!("is {written}, and is rounded up to {seconds}s; check that"),
                );
            }
            _ => {}
        }
        seconds
    }

    /// The paths of a list's items.
    pub fn items(&mut self, field: &str) -> Vec<String> {
        match self.peek(field).as_array() {
            Some(list) => (0..list.len()).map(|index| format!("{field}[{index}]")).collect(),
            None => self.typed(field, "a list", |_| None).unwrap_or_default(),
        }
    }

    /// Whether anything inside the field has been asked for.
    pub fn was_opened(&self, field: &str) -> bool {
        self.has_asked_within(field, '.') || self.has_asked_within(field, '[')
    }

    fn has_asked_within(&self, field: &str, opener: char) -> bool {
        let start = format!("{field}{opener}");
        self.asked.range(start.clone()..).next().is_some_and(|asked| asked.starts_with(&start))
    }

    /// Reports every field that was not taken.
    pub fn finish(&mut self) {
        for (field, variable) in std::mem::take(&mut self.variables) {
            let problem = format!(
                "has the variable {}, which can't be carried over, as the import needs its value",
                one_line(&variable, 80)
            );
            match flux::with_defaults(&variable) {
                Some(_) => {
                    self.remark(Level::Warning, &field, format!("{problem}, so its default is used; check that"))
                }
                None => self.remark(Level::Error, &field, format!("{problem}; write the value, or give it a default")),
            }
        }
        let rest = self.rest.take();
        fields(&rest).for_each(|(key, value)| self.report(key, value));
    }

    fn report(&mut self, at: &str, value: &Value) {
        let (is_map, is_list) = (self.has_asked_within(at, '.'), self.has_asked_within(at, '['));
        match value {
            Value::Null => {}
            Value::Object(map) if is_map => {
                map.iter().for_each(|(key, value)| self.report(&format!("{at}.{key}"), value));
            }
            Value::Array(list) if is_list || list.is_empty() => {
                list.iter().enumerate().for_each(|(index, item)| self.report(&format!("{at}[{index}]"), item));
            }
            _ if is_map => self.remark(Level::Error, at, "must be a map of fields; correct it"),
            _ => {
                let message = format!(
                    "is not a field that tidegate knows of {}, and is not carried over; check its spelling and \
                     indentation, or do without it",
                    self.tool
                );
                self.remark(Level::Warning, at, message);
            }
        }
    }
}

/// Returns `wanted`, shortened if it is too long, and with a suffix if it is in `taken`.
pub fn unique_name(source: &mut Source, field: &str, wanted: &str, taken: &mut BTreeSet<String>) -> String {
    let mut name = name::bounded(wanted, "", name::LABEL);
    let mut number = taken.len();
    while taken.contains(&name) {
        number += 1;
        name = name::bounded(wanted, &format!("-{number}"), name::LABEL);
    }
    if name != wanted {
        source.remark(
            Level::Note,
            field,
            format!("becomes {name}, as each needs its own name of at most 63 characters"),
        );
    }
    taken.insert(name.clone());
    name
}

fn pointer(field: &str) -> String {
    format!("/{}", field.replace(['.', '['], "/").replace(']', ""))
}

/// Whether `value` is a Go zero value, which is the same as an omitted field.
fn is_unset(value: &Value) -> bool {
    match value {
        Value::Object(map) => map.is_empty(),
        Value::Array(list) => list.is_empty(),
        _ => value.is_null() || *value == false || *value == "" || *value == 0,
    }
}

/// `value` without null fields, and without the maps and lists that are then empty. Lists' items stay as they are, as
/// an empty pattern in a match has a meaning.
pub fn tidy(value: Value) -> Value {
    match value {
        Value::Object(map) => {
            let kept = map.into_iter().map(|(key, value)| (key, tidy(value))).filter(|(_, value)| !value.is_null());
            Some(Map::from_iter(kept)).filter(|map| !map.is_empty()).map_or(Value::Null, Value::Object)
        }
        Value::Array(list) if list.is_empty() => Value::Null,
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_numbered_name_is_not_one_that_is_taken() {
        let (mut source, mut taken) = (Source::new(&serde_json::json!({}), "Flagger"), BTreeSet::new());
        let names = ["a", "a-3", "a"].map(|wanted| unique_name(&mut source, "name", wanted, &mut taken));
        assert_eq!(names, ["a", "a-3", "a-4"]);
    }
}
