//! The parts of `lint` that other commands use to read other projects' manifests and to validate the manifests that
//! they generate.

use std::{path::PathBuf, rc::Rc};

use serde_json::Value;

use super::{Diagnostic, Level, Linter, files, yaml};
use tidegate_api::validate::{Finding, Severity};

/// An object of any kind.
pub struct Document {
    pub value: Value,
    origin: Option<(String, Rc<yaml::Node>)>,
}

impl From<Value> for Document {
    fn from(value: Value) -> Document {
        Document { value, origin: None }
    }
}

impl Document {
    /// The objects in these files, and a message for each file or document that can't be read.
    pub fn read(paths: &[PathBuf]) -> Vec<Result<Document, String>> {
        let each = |(file, content): (String, Result<String, String>)| match content {
            Ok(content) => Document::parse(&file, &content),
            Err(why) => vec![Err(unreadable(&file, None, why))],
        };
        files::read(paths).flat_map(each).collect()
    }

    pub fn parse(file: &str, content: &str) -> Vec<Result<Document, String>> {
        let mut found = Vec::new();
        for document in yaml::parse(content) {
            match document {
                Ok(node) => gather(file, &node, &mut found),
                Err(error) => found.push(Err(unreadable(file, Some(error.line), error.message))),
            }
        }
        found
    }

    /// The `file:line` of a field, if it came from a file.
    pub fn place(&self, field: &str) -> Option<String> {
        self.origin.as_ref().map(|(file, node)| format!("{file}:{}", node.line_of(field)))
    }

    /// The fields that it sets more than once.
    pub fn repeated(&self) -> Vec<String> {
        self.origin.iter().flat_map(|(_, node)| node.repeated()).collect()
    }
}

fn unreadable(file: &str, line: Option<usize>, why: String) -> String {
    Diagnostic::in_file(file, line, why).render().paint(false)
}

fn gather(file: &str, node: &Rc<yaml::Node>, found: &mut Vec<Result<Document, String>>) {
    if let Some(members) = node.members() {
        return members.iter().for_each(|member| gather(file, member, found));
    }
    let value = Some(node.value()).filter(|value| !value.is_null());
    found.extend(value.map(|value| Ok(Document { value, origin: Some((file.into(), node.clone())) })));
}

/// Checks manifests one at a time, each together with those that passed before it.
pub struct Reviewer(Linter);

impl Reviewer {
    pub fn new() -> Reviewer {
        Reviewer(Linter::new("default"))
    }

    /// Lints one manifest. An error is returned as `Invalid`, and a warning as `Advice`.
    pub fn check(&mut self, manifest: &str) -> Vec<Finding> {
        self.0.file("output", manifest);
        if self.0.found.iter().all(|one| one.severity != Level::Error) {
            self.0.learn(manifest);
        }
        let finding = |one: Diagnostic| Finding {
            severity: if one.severity == Level::Error { Severity::Invalid } else { Severity::Advice },
            field: one.field.unwrap_or_default(),
            message: one.message.into(),
        };
        self.0.found.drain(..).map(finding).collect()
    }
}
