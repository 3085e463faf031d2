//! A document as compact JSON, which takes a thirtieth of the memory of a tree of values.

use std::collections::BTreeMap;
use std::fmt;

use itertools::Itertools;
use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

const MAX_KEYS: usize = 100_000;
const MOST_REPEATS_NAMED: usize = 10;

/// A document as kubectl reads it: a null value is absent, and a repeated key's last value wins.
#[derive(Debug, Default)]
pub struct Document {
    pub json: String,
    /// The paths of repeated keys, such as `.spec.groups[0].name`.
    pub repeated_keys: Vec<String>,
}

impl Document {
    pub fn is_null(&self) -> bool {
        self.json == "null"
    }

    fn scalar<E>(value: impl Into<Value>) -> Result<Self, E> {
        Ok(Self { json: value.into().to_string(), repeated_keys: Vec::new() })
    }

    fn note_repeats(&mut self, paths: impl Iterator<Item = String>) {
        self.repeated_keys.extend(paths.take(MOST_REPEATS_NAMED - self.repeated_keys.len()));
    }
}

impl<'de> Deserialize<'de> for Document {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Compactor)
    }
}

struct Compactor;

impl<'de> Visitor<'de> for Compactor {
    type Value = Document;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    fn visit_unit<E>(self) -> Result<Document, E> {
        Document::scalar(())
    }

    fn visit_none<E>(self) -> Result<Document, E> {
        Document::scalar(())
    }

    fn visit_bool<E>(self, value: bool) -> Result<Document, E> {
        Document::scalar(value)
    }

    fn visit_i64<E>(self, value: i64) -> Result<Document, E> {
        Document::scalar(value)
    }

    fn visit_u64<E>(self, value: u64) -> Result<Document, E> {
        Document::scalar(value)
    }

    fn visit_f64<E>(self, value: f64) -> Result<Document, E> {
        // kubectl sends `2.0` as `2`.
        let whole = value as i32;
        if f64::from(whole) == value { Document::scalar(whole) } else { Document::scalar(value) }
    }

    fn visit_str<E>(self, value: &str) -> Result<Document, E> {
        Document::scalar(value)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Document, A::Error> {
        let mut list = Document { json: "[".to_owned(), ..Document::default() };
        let mut index = 0_usize;
        while let Some(item) = items.next_element::<Document>()? {
            list.json.extend([if index == 0 { "" } else { "," }, &item.json]);
            list.note_repeats(item.repeated_keys.iter().map(|path| format!("[{index}]{path}")));
            index += 1;
        }
        list.json.push(']');
        Ok(list)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Document, A::Error> {
        let mut mapping = Document::default();
        let mut fields = BTreeMap::new();
        while let Some((key, value)) = entries.next_entry::<String, Document>()? {
            if fields.contains_key(&key) {
                mapping.note_repeats(std::iter::once(format!(".{key}")));
            }
            mapping.note_repeats(value.repeated_keys.iter().map(|path| format!(".{key}{path}")));
            fields.insert(key, value);
            if fields.len() > MAX_KEYS {
                return Err(Error::custom(format!("a mapping has more than {MAX_KEYS} keys")));
            }
        }
        let present = fields.into_iter().filter(|(_, value)| !value.is_null());
        let members = present.format_with(",", |(key, value), f| {
            f(&format_args!("{}:{}", Value::from(key), value.json))
        });
        mapping.json = format!("{{{members}}}");
        Ok(mapping)
    }
}
