//! Parses YAML and JSON as kubectl does, and keeps the line of every field.

use std::{
    collections::{HashMap, HashSet},
    rc::Rc,
};

use serde::de::IgnoredAny;
use serde_json::Value;
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle};

use super::{hints, schema::join};

/// Keeps recursion over a document within the stack.
const MAX_DEPTH: usize = 100;

/// The most values in a file after expanding its aliases. A few lines of aliases can expand to billions of values.
const MAX_SIZE: usize = 2_000_000;

/// This many bytes of text count as one value.
const BYTES_PER_VALUE: usize = 32;

/// Parsing of a file stops after this many invalid documents.
const MAX_ERRORS: usize = 20;

#[derive(Debug)]
pub struct Error {
    pub line: usize,
    pub message: String,
}

pub struct Node {
    line: usize,
    size: usize,
    depth: usize,
    body: Body,
}

enum Body {
    Scalar(Value),
    List(Vec<Rc<Node>>),
    Map(Vec<Entry>),
}

#[derive(Clone)]
struct Entry {
    key: Rc<str>,
    line: usize,
    node: Rc<Node>,
}

impl Node {
    /// The plain data. A null field is left out, as the API server drops it.
    pub fn value(&self) -> Value {
        match &self.body {
            Body::Scalar(value) => value.clone(),
            Body::List(items) => items.iter().map(|item| item.value()).collect(),
            Body::Map(entries) => {
                let fields = entries.iter().map(|entry| (entry.key.to_string(), entry.node.value()));
                fields.filter(|(_, value)| !value.is_null()).collect()
            }
        }
    }

    /// The objects in it, if it is a `List` or an array.
    pub fn members(&self) -> Option<&[Rc<Node>]> {
        let field = |key| self.entries().iter().find(|entry| &*entry.key == key).map(|entry| &entry.node.body);
        match (&self.body, field("kind"), field("items")) {
            (Body::List(items), ..) => Some(items),
            (_, Some(Body::Scalar(Value::String(kind))), Some(Body::List(items))) if kind.ends_with("List") => {
                Some(items)
            }
            _ => None,
        }
    }

    /// The line of the field at `path`, or of the nearest one above it that exists.
    pub fn line_of(&self, path: &str) -> usize {
        self.find(path).unwrap_or(self.line)
    }

    fn find(&self, path: &str) -> Option<usize> {
        let (line, node, rest) = if let Body::List(items) = &self.body {
            let (index, rest) = path.strip_prefix('[')?.split_once(']')?;
            let item = items.get(index.parse::<usize>().ok()?)?;
            (item.line, item, rest)
        } else {
            // Keys may hold dots themselves, so the longest that fits is taken.
            let fits = self.entries().iter().filter_map(|entry| {
                let rest = path.strip_prefix(&*entry.key)?;
                (rest.is_empty() || rest.starts_with(['.', '['])).then_some((entry.line, &entry.node, rest))
            });
            fits.max_by_key(|(.., rest)| path.len() - rest.len())?
        };
        Some(node.find(rest.strip_prefix('.').unwrap_or(rest)).unwrap_or(line))
    }

    /// Whether it is two objects that lack a `---` between them. kubectl would apply only the second.
    pub fn is_run_together(&self) -> bool {
        ["apiVersion", "kind"].iter().all(|key| self.entries().iter().filter(|entry| &*entry.key == *key).count() > 1)
    }

    /// The paths of the keys that a map has more than once.
    pub fn repeated(&self) -> Vec<String> {
        self.paths("", |_, is_repeated| is_repeated)
    }

    /// The paths of the keys that have no value.
    pub fn without_value(&self) -> Vec<String> {
        self.paths("", |node, _| matches!(node.body, Body::Scalar(Value::Null)))
    }

    /// The paths of the keys that `pick` chooses, by their value and by whether their map has had them before.
    fn paths(&self, at: &str, pick: fn(&Node, bool) -> bool) -> Vec<String> {
        if let Body::List(items) = &self.body {
            return items
                .iter()
                .enumerate()
                .flat_map(|(index, item)| item.paths(&format!("{at}[{index}]"), pick))
                .collect();
        }
        let (mut seen, mut found) = (HashSet::new(), Vec::new());
        for entry in self.entries() {
            let path = join(at, &entry.key);
            found.extend(entry.node.paths(&path, pick));
            found.extend(pick(&entry.node, !seen.insert(&entry.key)).then_some(path));
        }
        found
    }

    fn entries(&self) -> &[Entry] {
        if let Body::Map(entries) = &self.body { entries } else { &[] }
    }
}

/// The documents of a file. After one that can't be read, it goes on at the next `---`.
pub fn parse(text: &str) -> Vec<Result<Rc<Node>, Error>> {
    let (mut builder, mut errors) = (Builder::default(), 0);
    for mut piece in pieces(text) {
        while let Err(error) = builder.read(piece) {
            // An open quote or bracket is noticed at the `---` itself.
            let first = (error.line - builder.offset).saturating_sub(1).max(1);
            builder.documents.push(Err(error));
            errors += 1;
            if errors == MAX_ERRORS || builder.size > MAX_SIZE {
                return builder.documents;
            }
            let lines = piece.split_inclusive('\n').enumerate();
            let broken = lines.take_while(|(index, line)| *index < first || !line.starts_with("---"));
            let (broken, rest) = piece.split_at(broken.map(|(_, line)| line.len()).sum());
            builder.offset += broken.matches('\n').count();
            piece = rest;
        }
    }
    builder.documents
}

/// Splits JSON values that follow each other, as jq prints them. Anything else is one piece.
fn pieces(text: &str) -> Vec<&str> {
    if !text.trim_start().starts_with('{') {
        return vec![text];
    }
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let (mut pieces, mut start) = (Vec::new(), 0);
    while let Some(value) = values.next() {
        let (Ok(_), Some(piece)) = (value, text.get(start..values.byte_offset())) else { return vec![text] };
        pieces.push(piece);
        start += piece.len();
    }
    pieces
}

#[derive(Default)]
struct Builder {
    documents: Vec<Result<Rc<Node>, Error>>,
    /// The collections that have begun and not ended, outermost first.
    open: Vec<Collection>,
    anchors: HashMap<usize, Rc<Node>>,
    size: usize,
    /// The lines in earlier pieces.
    offset: usize,
}

struct Collection {
    line: usize,
    anchor: usize,
    /// In a map, keys and values alternate.
    children: Vec<Rc<Node>>,
}

impl Builder {
    fn read(&mut self, piece: &str) -> Result<(), Error> {
        self.open.clear();
        self.anchors.clear();
        for event in Parser::new_from_str(piece) {
            let (event, span) = event.map_err(|error| {
                let (mut line, problem) = (error.marker().line(), error.info().to_string());
                // The parser blames the value before the tab.
                if problem.ends_with("found a tab") {
                    line += piece.lines().skip(line.saturating_sub(1)).position(|one| one.contains('\t')).unwrap_or(0);
                }
                let near: Vec<&str> = piece.lines().take(line).skip(line.saturating_sub(3)).collect();
                let message = format!("is not valid YAML: {problem}; {}", hints::syntax(&problem, &near));
                Error { line: self.offset + line, message }
            })?;
            let line = self.offset + span.start.line();
            self.take(event, line).map_err(|message| Error { line, message: message.into() })?;
        }
        self.offset += piece.matches('\n').count();
        Ok(())
    }

    fn take(&mut self, event: Event, line: usize) -> Result<(), &'static str> {
        let (node, anchor, added) = match event {
            Event::Scalar(text, style, anchor, tag) => {
                let is_text = style != ScalarStyle::Plain || tag.is_some_and(|tag| tag.suffix() == "str");
                let size = 1 + text.len() / BYTES_PER_VALUE;
                let body = Body::Scalar(if is_text { text.into() } else { resolve(&text) });
                (Rc::new(Node { line, size, depth: 0, body }), anchor, size)
            }
            Event::Alias(anchor) => {
                let node =
                    self.anchors.get(&anchor).ok_or("has an alias inside its own anchor; write the value out")?;
                (node.clone(), 0, node.size)
            }
            Event::SequenceStart(_, anchor, _) | Event::MappingStart(_, anchor, _) => {
                self.open.push(Collection { line, anchor, children: Vec::new() });
                return within_depth(self.open.len());
            }
            Event::SequenceEnd | Event::MappingEnd => {
                let Some(Collection { line, anchor, children }) = self.open.pop() else { return Ok(()) };
                let size = 1 + children.iter().map(|child| child.size).sum::<usize>();
                let depth = 1 + children.iter().map(|child| child.depth).max().unwrap_or(0);
                within_depth(depth)?;
                let body = if matches!(event, Event::MappingEnd) { map(&children)? } else { Body::List(children) };
                (Rc::new(Node { line, size, depth, body }), anchor, 1)
            }
            _ => return Ok(()),
        };
        self.size += added;
        if self.size > MAX_SIZE {
            return Err("has too many values, counting those that aliases repeat; split it");
        }
        if anchor != 0 {
            self.anchors.insert(anchor, node.clone());
        }
        match self.open.last_mut() {
            Some(parent) => parent.children.push(node),
            None => self.documents.push(Ok(node)),
        }
        Ok(())
    }
}

fn within_depth(depth: usize) -> Result<(), &'static str> {
    if depth > MAX_DEPTH { Err("is nested too deeply; check its brackets and aliases") } else { Ok(()) }
}

/// Pairs keys with values. The map's own keys, and earlier merges, take precedence over what `<<` merges in.
fn map(children: &[Rc<Node>]) -> Result<Body, &'static str> {
    let (mut entries, mut merged) = (Vec::new(), Vec::new());
    for [key, node] in children.as_chunks().0 {
        let line = key.line;
        let key: Rc<str> = match &key.body {
            Body::Scalar(Value::String(key)) => key.as_str().into(),
            Body::Scalar(other) => other.to_string().into(),
            _ => return Err("has a map or a list as a key; put `{{ }}` in quotes, or render the template first"),
        };
        match &node.body {
            Body::List(sources) if &*key == "<<" => merged.extend(sources),
            _ if &*key == "<<" => merged.push(node),
            _ => entries.push(Entry { key, line, node: node.clone() }),
        }
    }
    let mut keys: HashSet<Rc<str>> = entries.iter().map(|entry| entry.key.clone()).collect();
    for source in merged {
        let Body::Map(more) = &source.body else {
            return Err("merges what is not a map; point `<<` at a map's anchor");
        };
        entries.extend(more.iter().filter(|entry| keys.insert(entry.key.clone())).cloned());
    }
    Ok(Body::Map(entries))
}

/// An unquoted scalar by the rules of YAML 1.1, which kubectl follows: `no` is false, and `010` is 8.
fn resolve(text: &str) -> Value {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "true" | "True" | "TRUE" | "yes" | "Yes" | "YES" | "y" | "Y" | "on" | "On" | "ON" => true.into(),
        "false" | "False" | "FALSE" | "no" | "No" | "NO" | "n" | "N" | "off" | "Off" | "OFF" => false.into(),
        _ => number(text).unwrap_or_else(|| text.into()),
    }
}

fn number(text: &str) -> Option<Value> {
    if !text.starts_with(|first: char| first.is_ascii_digit() || "+-.".contains(first)) {
        return None;
    }
    let text = text.replace('_', "");
    let in_radix = |(prefix, radix)| i64::from_str_radix(text.strip_prefix(prefix)?, radix).ok();
    if let Some(whole) = [("0x", 16), ("0o", 8), ("0b", 2), ("0", 8), ("", 10)].into_iter().find_map(in_radix) {
        return Some(whole.into());
    }
    let real = text.parse::<f64>().ok().filter(|real| real.is_finite())?;
    // kubectl sends 5.0 as 5.
    Some(if real.fract() == 0.0 && real.abs() < 1e15 { (real as i64).into() } else { real.into() })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn documents(text: &str) -> Vec<Rc<Node>> {
        parse(text).into_iter().map(Result::unwrap).collect()
    }

    #[test]
    fn scalars_mean_what_they_mean_to_kubectl() {
        let read = documents("[no, 'no', !!str 1, 010, 09, 1_000, 5.0, 0.5, 09:00, -inf, 1.2.3]")[0].value();
        assert_eq!(read, json!([false, "no", "1", 8, 9, 1000, 5, 0.5, "09:00", "-inf", "1.2.3"]));
    }

    #[test]
    fn merged_fields_give_way_and_keep_their_own_lines() {
        let node = &documents("a: &a\r\n  p: 1\r\n  q.r: 2\r\nb:\r\n  <<: [*a]\r\n  p: 3 # own\r\n  s:\r\n")[0];
        assert_eq!(node.value()["b"], json!({"p": 3, "q.r": 2}));
        assert_eq!(["b.p", "b.q.r", "b.absent[0]"].map(|path| node.line_of(path)), [6, 3, 4]);
        assert!(node.repeated().is_empty());
    }

    #[test]
    fn json_values_may_follow_each_other() {
        let nodes = documents("{\n\t\"a\": 1\n}\n{\n\t\"a\": \"\\ud83d\\ude00\\/\"\n}\n");
        assert_eq!((nodes[1].value(), nodes[1].line_of("a")), (json!({"a": "😀/"}), 5));
    }

    #[test]
    fn documents_around_a_syntax_error_are_kept() {
        let read = parse("a: 1\n---\nb: c: d\n---\ne: [1\n---\nf: 1\n");
        let [Ok(_), Err(Error { line: 3, .. }), Err(_), Ok(last)] = &read[..] else { panic!("{} read", read.len()) };
        assert_eq!(last.line_of("f"), 7);
        assert_eq!(parse(&"---\n]\n".repeat(100)).iter().filter(|one| one.is_err()).count(), MAX_ERRORS);
    }

    #[test]
    fn aliases_cannot_exhaust_the_memory_or_the_stack() {
        let chain = |count, body: fn(usize) -> String| {
            let lines: String = (1..count).map(|at| format!("k{at}: &k{at} [{}]\n", body(at - 1))).collect();
            parse(&format!("k0: &k0 x\n{lines}")).pop().unwrap().err().unwrap().message
        };
        assert!(chain(40, |last| format!("*k{last}, *k{last}")).contains("too many values"));
        assert!(chain(200, |last| format!("*k{last}")).contains("too deeply"));
    }
}
