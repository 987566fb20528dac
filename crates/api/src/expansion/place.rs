//! Escapes a parameter's value for the text that it is inserted into. An error follows "can't take VALUE" in the
//! message.

use std::ops::Range;

use serde_json::json;

use crate::{
    Message,
    backends::Backend,
    query::escape,
    syntax::{
        promql::{Context, context_after},
        template::{Word, placeholders},
    },
};

/// The span of a variable such as `{{ service }}` in `words`, if the first `{{` begins one.
fn first_variable(words: &str) -> Option<Range<usize>> {
    let action = placeholders(words).next().filter(|action| words.find("{{") == Some(action.span.start))?;
    matches!(action.words[..], [Word::Bare(name)] if is_made_of(name, "._")).then_some(action.span)
}

/// Whether `words` is just one variable, which is filled in, and escaped, when it is used.
fn is_variable(words: &str) -> bool {
    first_variable(words) == Some(0..words.len())
}

fn is_made_of(words: &str, signs: &str) -> bool {
    !words.is_empty() && words.chars().all(|letter| letter.is_ascii_alphanumeric() || signs.contains(letter))
}

/// Whether `words` is a number, a duration or a name.
fn is_token(words: &str) -> bool {
    is_made_of(words.strip_prefix('-').unwrap_or(words), "._:") || words.parse::<f64>().is_ok()
}

/// Escapes `words` to follow `before`, which is in the language of `backend`, or else PromQL.
pub fn in_query(backend: Option<&Backend>, before: &str, words: &str, is_regex: bool) -> Result<String, Message> {
    // A variable may have text around it, as in `{{ service }}-jobs`.
    if let Some(span) = first_variable(words) {
        let part =
            |part: &str| if part.is_empty() { Ok(String::new()) } else { in_query(backend, before, part, is_regex) };
        return Ok(part(&words[..span.start])? + &words[span.clone()] + &part(&words[span.end..])?);
    }
    match backend {
        Some(backend) => in_language_of(backend, before, words, is_regex),
        None => in_promql(before, words, is_regex),
    }
}

fn in_language_of(backend: &Backend, before: &str, words: &str, is_regex: bool) -> Result<String, Message> {
    if is_token(words) {
        return Ok(words.into());
    }
    // These languages have no escape that keeps a brace from beginning a variable.
    let may_begin_variable = words.contains("{{") || words.ends_with('{');
    let escaped = backend.quoting.after(before, words, is_regex).filter(|_| !may_begin_variable);
    escaped.ok_or_else(|| Message::new(format!("there in a query for {}", backend.title), "give a number or a name"))
}

/// In a regular expression the words match literally, unless `is_regex`.
fn in_promql(before: &str, words: &str, is_regex: bool) -> Result<String, Message> {
    let (quote, is_literal) = match context_after(before) {
        Context::String { quote, is_regex: is_in_regex, .. } => (Some(quote), is_in_regex && !is_regex),
        Context::Code | Context::Comment => (None, false),
    };
    let content = if is_literal { regex::escape(words).replace(r"\-", "-") } else { words.into() };
    // Written as an escape, a brace can't begin a variable.
    let escaped = escape(&content).replace('{', r"\x7b");
    match quote {
        Some('"') => Ok(escaped),
        Some('\'') => Ok(escaped.replace('"', "x22").replace('\'', r"\'")),
        Some('`') if words.contains('`') || words.contains("{{") => {
            Err(Message::new("between backticks", "use double quotes there"))
        }
        Some('`') => Ok(content),
        _ if is_token(words) => Ok(words.into()),
        _ => Err(Message::new("outside quotes", "give a number, a duration or a name")),
    }
}

/// Escapes `words` to follow `before` in the body of a request, which may be JSON or a form.
pub fn in_body(before: &str, words: &str) -> String {
    let quoted = json!(words).to_string();
    match before.trim_start().starts_with(['{', '[']) {
        true => quoted[1..quoted.len() - 1].into(),
        false if before.ends_with('=') && !is_variable(words) => {
            form_urlencoded::byte_serialize(words.as_bytes()).collect()
        }
        false => words.into(),
    }
}

/// Escapes `words` to follow `before`, which may be the start of a URL.
pub fn in_text(before: &str, words: &str) -> Result<String, Message> {
    let url = before.strip_prefix("http://").or(before.strip_prefix("https://"));
    match url.filter(|_| !is_variable(words)) {
        Some(_) if matches!(words, "." | "..") => Err("in a URL, whose path it would change".into()),
        Some(url) if url.contains(['/', '?', '#']) => Ok(crate::kinds::url_escaped(words)),
        Some(_) if !is_made_of(words, "-._:") => {
            Err(Message::new("in the host of a URL", "use letters, digits, `-`, `.` and `:`"))
        }
        _ => Ok(words.into()),
    }
}
