//! The parser for `{{ }}`, in the part of Go's template syntax that Flagger's users write.
//!
//! In a metric every `{{` must begin an action, and [`actions`] reads those. A hook, or the body of a template, may
//! hold braces that are meant for another program, so [`placeholders`] picks out only the simplest actions.

use std::ops::Range;

use serde_json::Value;

#[derive(Debug, PartialEq)]
pub enum Word<'a> {
    Bare(&'a str),
    /// A string literal, with its escapes resolved.
    Quoted(String),
}

/// One `{{ ... }}`. Spans are byte offsets in the whole text.
#[derive(Debug, Default, PartialEq)]
pub struct Action<'a> {
    /// The span of the action, including its braces.
    pub span: Range<usize>,
    pub words: Vec<Word<'a>>,
    pub word_spans: Vec<Range<usize>>,
    /// It opens with `{{-`, which removes the spaces before it.
    pub trims_before: bool,
    /// It closes with `-}}`, which removes the spaces after it.
    pub trims_after: bool,
    has_comment: bool,
}

/// An action, or a string or comment in it, has no end.
#[derive(Debug, PartialEq)]
pub struct Unclosed;

/// Parses the action whose `{{` is at `start`.
fn parse(text: &str, start: usize) -> Result<Action<'_>, Unclosed> {
    let offset = |rest: &str| text.len() - rest.len();
    let inside = &text[start + 2..];
    let trimmed = inside.strip_prefix('-').filter(|rest| rest.starts_with(char::is_whitespace));
    let mut action = Action { trims_before: trimmed.is_some(), ..Action::default() };
    let mut rest = trimmed.unwrap_or(inside);
    loop {
        rest = rest.trim_start();
        if let Some(after) = rest.strip_prefix("}}").or(rest.strip_prefix("-}}")) {
            return Ok(Action { span: start..offset(after), trims_after: rest.starts_with('-'), ..action });
        }
        if let Some(comment) = rest.strip_prefix("/*") {
            action.has_comment = true;
            rest = comment.split_once("*/").ok_or(Unclosed)?.1;
        } else {
            let (word, after) = word(rest).ok_or(Unclosed)?;
            action.words.push(word);
            action.word_spans.push(offset(rest)..offset(after));
            rest = after;
        }
    }
}

/// The word that `text` begins with, and what follows it.
fn word(text: &str) -> Option<(Word<'_>, &str)> {
    if let Some(raw) = text.strip_prefix('`') {
        return raw.split_once('`').map(|(content, after)| (Word::Quoted(content.into()), after));
    }
    if text.starts_with('"') {
        let mut strings = serde_json::Deserializer::from_str(text).into_iter::<String>();
        let content = strings.next()?.ok()?;
        return Some((Word::Quoted(content), &text[strings.byte_offset()..]));
    }
    let (end, _) = text.char_indices().find(|&(at, letter)| letter.is_whitespace() || text[at..].starts_with("}}"))?;
    Some((Word::Bare(&text[..end]), &text[end..]))
}

/// Every action in `text`. Nothing follows an error.
pub fn actions(text: &str) -> impl Iterator<Item = Result<Action<'_>, Unclosed>> {
    let mut from = 0;
    std::iter::from_fn(move || {
        let action = parse(text, from + text[from..].find("{{")?);
        from = action.as_ref().map_or(text.len(), |action| action.span.end);
        Some(action)
    })
}

/// Whether an action, in any string in `value`, has one of `names` as a word.
pub fn mentions(value: &Value, names: &[&str]) -> bool {
    match value {
        Value::String(text) => {
            let mut words = actions(text).flatten().flat_map(|action| action.words);
            words.any(|word| matches!(word, Word::Bare(name) if names.contains(&name)))
        }
        Value::Array(items) => items.iter().any(|item| mentions(item, names)),
        Value::Object(fields) => fields.values().any(|field| mentions(field, names)),
        _ => false,
    }
}

/// The actions in `text` that have no comment, no trim marker and no other braces inside them. Each begins at the last
/// `{{` before its `}}`, so one is also found right after a brace in JSON, or inside another program's template.
pub fn placeholders(text: &str) -> impl Iterator<Item = Action<'_>> {
    let mut from = 0;
    let innermost = text.match_indices("}}").filter_map(move |(close, _)| {
        let open = text[from..close].rfind("{{").map(|at| from + at);
        from = close + 2;
        parse(&text[..from], open?).ok()
    });
    innermost.filter(|action| !action.has_comment && !action.trims_before && !action.trims_after)
}

/// Replaces each `{{ variable }}` that has a value. Other braces stay, as a command may hold a template of its own.
pub fn fill(text: &str, mut value: impl FnMut(&str) -> Option<String>) -> String {
    let (mut filled, mut end) = (String::new(), 0);
    for action in placeholders(text) {
        if let [Word::Bare(name)] = action.words[..]
            && let Some(value) = value(name)
        {
            filled.extend([&text[end..action.span.start], &value]);
            end = action.span.end;
        }
    }
    filled + &text[end..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_action_ends_at_the_first_braces_outside_its_strings_and_comments() {
        let text = r#"é {{- f "}}" /* }} */ `a b` -}} {{ open"#;
        let found = Vec::from_iter(actions(text));
        let [Ok(action), Err(Unclosed)] = &found[..] else { panic!("{found:?}") };
        assert_eq!(action.words, [Word::Bare("f"), Word::Quoted("}}".into()), Word::Quoted("a b".into())]);
        assert_eq!(&text[action.word_spans[2].clone()], "`a b`");
        assert_eq!(&text[action.span.end..], " {{ open");
        assert!(action.trims_before && action.trims_after);
    }

    #[test]
    fn only_known_variables_are_filled_in() {
        let filled = |text| fill(text, |variable| (variable == "wave").then(|| "{{ wave }}!".into()));
        assert_eq!(
            filled("{{wave}} {{ .items }} {{{ wave }}} {{ wave"),
            "{{ wave }}! {{ .items }} {{{ wave }}!} {{ wave"
        );
        assert_eq!(filled(r#"{{ f "{{wave}}" }} {{- wave }}"#), r#"{{ f "{{ wave }}!" }} {{- wave }}"#);
    }
}
