//! Substitutes values into the query languages of the back ends, so that each stays a single value.

use super::template::{Piece, after_backslash};
use crate::kinds::{Message, one_line};

/// How a query language writes strings.
#[derive(Clone, Copy)]
pub struct Quoting {
    /// The characters that open and close a string.
    pub quotes: &'static str,
    /// In a string, this goes before the quote and before itself.
    pub escape: Option<char>,
    /// The characters that a value in a string can't have, because they can't be escaped.
    pub refused: &'static str,
    /// The characters that a value may have outside a string, besides letters, digits and `_.-`.
    pub plain: &'static str,
    /// What begins a comment that lasts to the end of its line.
    pub comments: &'static [&'static str],
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Code,
    Comment,
    String(char),
    /// In a string, directly after the escape character.
    Escaped(char),
}

impl Quoting {
    /// A language without strings.
    pub const NONE: Quoting = Quoting { quotes: "", escape: None, refused: "", plain: "", comments: &[] };

    /// The place after the first character of `rest`.
    fn next(&self, place: Place, letter: char, rest: &str) -> Place {
        match place {
            Place::Code if self.quotes.contains(letter) => Place::String(letter),
            Place::Code if self.comments.iter().any(|start| rest.starts_with(start)) => Place::Comment,
            Place::Comment if letter == '\n' => Place::Code,
            Place::String(quote) if letter == quote => Place::Code,
            Place::String(quote) if Some(letter) == self.escape => Place::Escaped(quote),
            Place::Escaped(quote) => Place::String(quote),
            _ => place,
        }
    }

    /// `query` with spaces in place of its strings and comments.
    pub fn code(&self, query: &str) -> String {
        let mut place = Place::Code;
        let keep = |(at, letter)| {
            let next = self.next(place, letter, &query[at..]);
            if [std::mem::replace(&mut place, next), next] == [Place::Code; 2] { letter } else { ' ' }
        };
        query.char_indices().map(keep).collect()
    }

    pub(super) fn fill(&self, pieces: &[Piece]) -> Result<String, Message> {
        let (mut query, mut place) = (String::new(), Place::Code);
        for piece in pieces {
            match (piece, place) {
                (Piece::Text(text), _) => {
                    text.char_indices().for_each(|(at, letter)| place = self.next(place, letter, &text[at..]));
                    query += text;
                }
                (_, Place::Comment) => {}
                (_, Place::Escaped(_)) => return Err(after_backslash()),
                (Piece::Value(value), Place::Code) => query += self.word(value, "")?,
                (Piece::Regex(value), Place::Code) => query += self.word(value, "*?+|^$[](){},")?,
                (Piece::Value(value) | Piece::Regex(value), Place::String(quote)) => {
                    query += &self.within(quote, value)?
                }
            }
        }
        Ok(query)
    }

    /// `value` as it must be written after `before`, or `None` if it can't stay a single value there.
    pub(crate) fn after(&self, before: &str, value: &str, is_regex: bool) -> Option<String> {
        let value = if is_regex { Piece::Regex(value.into()) } else { Piece::Value(value.into()) };
        Some(self.fill(&[Piece::Text(before.into()), value]).ok()?.split_off(before.len()))
    }

    /// Nothing can be escaped outside a string. `more` has the characters that are allowed in a pattern.
    fn word<'a>(&self, value: &'a str, more: &str) -> Result<&'a str, Message> {
        let is_plain =
            |one: char| one.is_alphanumeric() || ["_.-", self.plain, more].iter().any(|all| all.contains(one));
        if !value.is_empty() && value.chars().all(is_plain) && !self.comments.iter().any(|start| value.contains(start))
        {
            return Ok(value);
        }
        let remedy = if self.quotes.is_empty() { "give it another" } else { "put the variable in quotes" };
        Err(Message::new(
            format!("gets the value {:?} where only one name or number can go", one_line(value, 60)),
            remedy,
        ))
    }

    fn within(&self, quote: char, value: &str) -> Result<String, Message> {
        if let Some(letter) = value.chars().find(|&one| one.is_control() || self.refused.contains(one)) {
            return Err(Message::new(
                format!("gets a value with {letter:?}, which can't be escaped there"),
                "give it another",
            ));
        }
        let escaped = |one: char| [self.escape.filter(|&escape| one == quote || one == escape), Some(one)];
        Ok(value.chars().flat_map(escaped).flatten().collect())
    }
}

#[cfg(test)]
mod tests {
    use super::super::tests::with;
    use crate::backends;

    #[test]
    fn a_value_stays_one_value_in_every_language() {
        let cases = [
            ("datadog", "a{b:@}", "web/shop-1", Some("a{b:web/shop-1}")),
            ("datadog", "a{b:@}", "x} / c{*", None),
            ("datadog", "a{b:@}", "*", None),
            ("newrelic", "WHERE a = '@'", r"x' OR '\", Some(r"WHERE a = 'x\' OR \'\\'")),
            ("newrelic", "-- it's\nWHERE a = @", "1 OR true", None),
            ("newrelic", "WHERE a = @ AND b", "1--", None),
            ("cloudwatch", r#"[{"Id": "@"}]"#, "a b", Some(r#"[{"Id": "a b"}]"#)),
            ("cloudwatch", r#"[{"Expression": "SEARCH('@')"}]"#, "a' b", None),
            ("dynatrace", r#"eq(a,"@")"#, r#"x"~"#, Some(r#"eq(a,"x~"~~")"#)),
            ("dynatrace", "eq(a,@)", "x),eq(b,y", None),
            ("splunk", "data('@') # it's @", "a'", Some(r"data('a\'') # it's ")),
            ("splunk", "data('@')", "a\nb", None),
            ("graphite", "a.@.b", "*", None),
            ("graphite", "target=alias(a, '@')", "x&target=b", None),
            ("influxdb", r#"r.a == "@""#, r#"x" or ""#, Some(r#"r.a == "x\" or \"""#)),
            ("influxdb", r#"r.a == "@""#, "${secret}", None),
            ("externalmetrics", "@/a", "../b", None),
        ];
        for (name, query, value, expected) in cases {
            let query = query.replace('@', "{{ variables.x }}");
            let filled = with(value).fill_for(backends::named(name).unwrap(), &query);
            assert_eq!(filled.as_deref().ok(), expected, "{name}: {query} with {value}");
        }
    }
}
