//! The errors of requests. An API server's answer is classified here, once, so that no other code reads its text.

use std::time::Duration;

use kube::client::AuthError;
use serde_json::Value;

use tidegate_api::{
    object::json::{self, text},
    one_line,
};

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The server answered with a status that is not a success.
    #[error("{message} (HTTP {code})")]
    Api { code: u16, category: Category, message: String },
    /// A setting, an allow list or the lack of the leader's lease kept us from sending the request.
    #[error("{0}")]
    NotSent(String),
    #[error("{0}")]
    Transport(String),
    #[error("no answer in {} s", .0.as_secs())]
    Timeout(Duration),
    /// The response was larger than this many bytes.
    #[error("the answer is over {} MiB", .0 >> 20)]
    TooLarge(usize),
}

/// What a caller can conclude from an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Category {
    NotSent,
    /// No usable answer came. A write may have happened.
    NoAnswer,
    /// The server is overloaded or failing, and a later try may work.
    Unavailable,
    Unauthorized,
    /// Our role doesn't allow the create or patch. That says nothing about the object.
    WriteNotPermitted,
    /// Any other 403, from our role or from admission control.
    Forbidden,
    ObjectNotFound,
    /// A 404 that names no object, as for a kind that isn't installed.
    PathNotFound,
    Conflict,
    /// Strict validation found a field that the server's schema lacks.
    UnknownField,
    /// Any other refusal.
    Rejected,
}

impl Error {
    pub(super) fn not_json(error: serde_json::Error) -> Error {
        Error::Transport(format!("the answer is not JSON: {error}"))
    }

    /// Builds an error from a status code and a message.
    pub fn api(code: u16, message: &str) -> Error {
        Error::Api { code, category: classify(code, message, false), message: shorten(message) }
    }

    /// The same error without the server's message. That may quote what was sent, so this is for writes of Secrets.
    pub fn without_quotes(self) -> Error {
        match self {
            Error::Api { code, category, .. } => Error::Api { code, category, message: "the write was refused".into() },
            other => other,
        }
    }

    /// Builds an error from a failed response. A proxy in front of the API server may have sent any body.
    pub fn from_body(code: u16, body: &[u8]) -> Error {
        match json::parse(body) {
            Ok(status) if status["message"].is_string() => Error::from_status(code, &status),
            _ => Error::api(code, &String::from_utf8_lossy(body)),
        }
    }

    /// Builds an error from a response whose body is a Kubernetes `Status`.
    pub fn from_status(code: u16, status: &Value) -> Error {
        let message = text(&status["message"]);
        let names_object = !text(&status["details"]["name"]).is_empty();
        Error::Api { code, category: classify(code, message, names_object), message: shorten(message) }
    }

    /// Builds an error from the innermost cause. The layers that libraries wrap around it mostly repeat each other.
    pub fn transport(error: &dyn std::error::Error) -> Error {
        // These errors quote the output of the `exec` program, which may be a token.
        let mut sources = std::iter::successors(error.source(), |error| error.source());
        if let Some(AuthError::AuthExecRun { .. } | AuthError::AuthExecParse(_)) =
            sources.find_map(|one| one.downcast_ref())
        {
            return Error::Transport("the kubeconfig's `exec` program gave no credentials; run it by hand".into());
        }
        let cause = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
        Error::Transport(one_line(&cause.to_string(), 300))
    }

    pub fn category(&self) -> Category {
        match self {
            Error::Api { category, .. } => *category,
            Error::NotSent(_) => Category::NotSent,
            Error::Transport(_) | Error::Timeout(_) | Error::TooLarge(_) => Category::NoAnswer,
        }
    }

    pub fn code(&self) -> Option<u16> {
        if let Error::Api { code, .. } = self { Some(*code) } else { None }
    }

    /// Whether the write failed because it was based on an outdated version of the object.
    pub fn is_stale(&self) -> bool {
        matches!(self.category(), Category::ObjectNotFound | Category::PathNotFound | Category::Conflict)
    }
}

/// Kubernetes has no reason codes for a denial by RBAC or for an unknown field, so those are recognised by their text.
fn classify(code: u16, message: &str, names_object: bool) -> Category {
    let is_about_our_role =
        ["cannot create resource", "cannot patch resource"].iter().any(|words| message.contains(words));
    match code {
        401 => Category::Unauthorized,
        403 if is_about_our_role => Category::WriteNotPermitted,
        403 => Category::Forbidden,
        404 if names_object => Category::ObjectNotFound,
        404 => Category::PathNotFound,
        409 => Category::Conflict,
        408 | 429 | 500.. => Category::Unavailable,
        _ if message.contains("unknown field") => Category::UnknownField,
        _ => Category::Rejected,
    }
}

/// Cuts the middle out of a long message. When an API server refuses a patch it quotes the whole object, and gives the
/// cause at the end.
fn shorten(message: &str) -> String {
    const PART: usize = 350;
    let line = one_line(message, usize::MAX);
    if line.len() <= 2 * PART {
        return line;
    }
    format!("{} ... {}", &line[..line.floor_char_boundary(PART)], &line[line.ceil_char_boundary(line.len() - PART)..])
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_answer_is_classified_by_its_code_and_its_whole_message() {
        let long = format!("{0} unknown field \"spec.x\" {0}", "a".repeat(400));
        let cases = [
            (403, json!({"message": "User \"u\" cannot patch resource \"pods\""}), Category::WriteNotPermitted),
            (403, json!({"message": "admission webhook denied the request"}), Category::Forbidden),
            (404, json!({"message": "not found", "details": {"name": "shop"}}), Category::ObjectNotFound),
            (404, json!({"message": "not found", "details": {}}), Category::PathNotFound),
            (400, json!({"message": long}), Category::UnknownField),
            (422, json!({"message": "spec.x is invalid"}), Category::Rejected),
            (429, json!({"message": "slow down"}), Category::Unavailable),
        ];
        for (code, status, expected) in cases {
            assert_eq!(Error::from_status(code, &status).category(), expected, "{status}");
        }
    }
}
