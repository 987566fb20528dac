//! The compressed form of a cached object. Its JSON takes a tenth of the memory of a parsed tree, and compression saves
//! most of the rest.

use lz4_flex::block::{compress_prepend_size_with_dict, decompress_size_prepended_with_dict};

use super::{Object, Shared, json};

/// The compression dictionary: text that is common in objects, as a single object is too short to compress well. No
/// stored data depends on it.
const PHRASES: &[u8] = include_bytes!("phrases.txt");

pub struct Packed(Box<[u8]>);

impl Packed {
    pub fn new(object: &Object) -> Packed {
        Packed::from_text(&serde_json::to_string(&object.0).unwrap_or_default())
    }

    pub fn from_text(text: &str) -> Packed {
        Packed(compress(text, PHRASES))
    }

    /// In bytes.
    pub fn size(&self) -> usize {
        self.0.len()
    }

    pub fn unpack(&self) -> Option<Shared> {
        parse(&self.text()?)
    }

    /// Compresses `text` with this object as the dictionary. The result is small if the two are alike.
    pub fn difference_to(&self, text: &str) -> Box<[u8]> {
        compress(text, &self.text().unwrap_or_default())
    }

    /// The object for which [`Packed::difference_to`] returned `difference`.
    pub fn unpack_with(&self, difference: &[u8]) -> Option<Shared> {
        parse(&decompress_size_prepended_with_dict(difference, &self.text()?).ok()?)
    }

    fn text(&self) -> Option<Vec<u8>> {
        decompress_size_prepended_with_dict(&self.0, PHRASES).ok()
    }
}

fn compress(text: &str, dictionary: &[u8]) -> Box<[u8]> {
    // The result is copied, because an allocator may keep the whole of a buffer that is shrunk.
    compress_prepend_size_with_dict(text.as_bytes(), dictionary).as_slice().into()
}

fn parse(text: &[u8]) -> Option<Shared> {
    Some(Object(json::parse(text).ok()?).into())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::object::Kind;

    #[test]
    fn an_object_comes_back_whole_from_less_room() {
        let mut object = Object::new(Kind::ConfigMap, "shop", "settings");
        for data in [json!({}), json!({"é": "\u{0}\"", "large": "0123456789".repeat(100_000)})] {
            object.set(&["data"], data);
            let packed = Packed::new(&object);
            assert_eq!(packed.unpack().as_deref(), Some(&object));
            assert!(packed.size() < object.to_string().len());
            // The large one is longer than a dictionary can be.
            for base in [Packed::from_text("{}"), packed] {
                assert_eq!(base.unpack_with(&base.difference_to(&object.to_string())).as_deref(), Some(&object));
            }
        }
    }
}
