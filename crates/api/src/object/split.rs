//! An object's JSON, split into its top-level fields and those of its metadata, whose values stay text.
//!
//! The cache stores text, and most objects that a watch delivers are replaced before anything reads them. Splitting an
//! object costs a fraction of parsing it and printing it again.

use std::collections::BTreeMap;

use serde::{Serialize, Serializer, ser::SerializeMap};
use serde_json::{Value, value::RawValue};

use super::{Kind, json};

type Fields<'a> = BTreeMap<String, &'a RawValue>;

pub struct SplitObject<'a> {
    fields: Fields<'a>,
    metadata: Fields<'a>,
}

/// An object with the `apiVersion` and `kind` that the items of a list lack.
struct Typed<'a>(Kind, &'a SplitObject<'a>);

impl<'a> SplitObject<'a> {
    pub fn new(text: &'a str) -> serde_json::Result<SplitObject<'a>> {
        let mut fields: Fields = serde_json::from_str(text)?;
        let metadata = fields.remove("metadata").map(|raw| serde_json::from_str(raw.get())).transpose()?;
        fields.retain(|name, _| name != "apiVersion" && name != "kind");
        Ok(SplitObject { fields, metadata: metadata.unwrap_or_default() })
    }

    /// The JSON of a top-level field, which is empty if there is no such field.
    pub fn field_text(&self, name: &str) -> &'a str {
        self.fields.get(name).map_or("", |raw| raw.get())
    }

    /// Like [`SplitObject::field_text`], for a field of the metadata.
    pub fn metadata_text(&self, name: &str) -> &'a str {
        self.metadata.get(name).map_or("", |raw| raw.get())
    }

    /// A top-level field, or null.
    pub fn field(&self, name: &str) -> Value {
        parse(self.fields.get(name))
    }

    /// A field of the metadata, or null.
    pub fn metadata(&self, name: &str) -> Value {
        parse(self.metadata.get(name))
    }

    /// A string in the metadata, which is empty if there is none.
    pub fn metadata_string(&self, name: &str) -> String {
        if let Value::String(text) = self.metadata(name) { text } else { String::new() }
    }

    pub fn remove_metadata(&mut self, name: &str) {
        self.metadata.remove(name);
    }

    pub fn keep_only_metadata(&mut self) {
        self.fields.clear();
    }

    /// The JSON of what is left of the object, which is of this kind.
    pub fn join(&self, kind: Kind) -> String {
        serde_json::to_string(&Typed(kind, self)).unwrap_or_default()
    }
}

fn parse(raw: Option<&&RawValue>) -> Value {
    raw.and_then(|raw| json::parse(raw.get().as_bytes()).ok()).unwrap_or_default()
}

impl Serialize for Typed<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Typed(kind, object) = self;
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("apiVersion", kind.api_version())?;
        map.serialize_entry("kind", kind.name())?;
        map.serialize_entry("metadata", &object.metadata)?;
        object.fields.iter().try_for_each(|(name, raw)| map.serialize_entry(name, raw))?;
        map.end()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_object_is_joined_again_with_its_kind_and_without_what_was_removed() {
        let text = r#"{"kind": "PartialObjectMetadata", "d\u0061ta": {"a": "\u003c\""}, "future": [1.5],
            "metadata": {"name": "sh\u006fp", "managedFields": [{}]}}"#;
        let mut object = SplitObject::new(text).unwrap();
        assert_eq!((object.metadata_string("name"), object.metadata_string("uid")), ("shop".into(), "".into()));
        object.remove_metadata("managedFields");
        let joined = |object: &SplitObject| object.join(Kind::ConfigMap).parse::<Value>().unwrap();
        let mut expected = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "shop"}});
        let only_metadata = expected.clone();
        expected["data"] = json!({"a": "<\""});
        expected["future"] = json!([1.5]);
        assert_eq!(joined(&object), expected);
        object.keep_only_metadata();
        assert_eq!(joined(&object), only_metadata);
    }
}
