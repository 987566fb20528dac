//! The key of an object in a cluster's cache.

use std::{fmt, ops::Range};

use tidegate_api::object::{Object, SplitObject};

/// It sorts before every character of a name, so keys sort by namespace first.
const SEPARATOR: char = '\0';

/// A namespace and a name. They share one string, because a large fleet has several hundred thousand keys.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(Box<str>);

impl Key {
    pub fn new(namespace: &str, name: &str) -> Key {
        Key([namespace, SEPARATOR.encode_utf8(&mut [0]), name].concat().into())
    }

    pub fn of(object: &Object) -> Key {
        Key::new(object.namespace(), object.name())
    }

    pub fn of_split(object: &SplitObject) -> Key {
        Key::new(&object.metadata_string("namespace"), &object.metadata_string("name"))
    }

    /// The namespace and the name.
    pub fn parts(&self) -> (&str, &str) {
        self.0.split_once(SEPARATOR).unwrap_or_default()
    }

    pub fn namespace(&self) -> &str {
        self.parts().0
    }

    /// A range that contains the keys of `namespace`, and no others.
    pub fn range(namespace: &str) -> Range<Key> {
        Key::new(namespace, "")..Key([namespace, "\u{1}"].concat().into())
    }
}

impl fmt::Display for Key {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let (namespace, name) = self.parts();
        write!(formatter, "{namespace}/{name}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_sort_by_namespace_and_the_range_of_one_holds_no_other() {
        let sorted = [("", "web"), ("web", "a"), ("web", "z"), ("web-1", "a"), ("web1", "a")];
        let keys = sorted.map(|(namespace, name)| Key::new(namespace, name));
        assert!(keys.is_sorted());
        assert_eq!(keys.each_ref().map(Key::parts), sorted);
        assert_eq!(keys.map(|key| Key::range("web").contains(&key)), [false, true, true, false, false]);
    }
}
