//! Reading YAML and JSON files, whatever editor saved them, within limits on size.

mod document;

use std::cell::Cell;
use std::rc::Rc;

use serde_json::Value;
use serde_saphyr::DuplicateKeyPolicy;

use crate::model::api::DecodeError;
use document::Document;

pub const MAX_BYTES: usize = 64 << 20;
/// The API server takes no larger request.
const MAX_OBJECT_BYTES: usize = 3 << 20;
const MAX_DEPTH: usize = 64;
const MAX_NODES: usize = 5_000_000;
/// How many nodes and bytes YAML aliases may add to an input.
const ALIAS_NODES: usize = 250_000;
const ALIAS_BYTES: usize = 16 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("larger than the limit of {} MiB", MAX_BYTES >> 20)]
    TooLarge,
    #[error("an object is larger than the {} MiB that the API server takes", MAX_OBJECT_BYTES >> 20)]
    ObjectTooLarge,
    #[error(
        "it holds too much once its aliases are expanded; use fewer aliases, or split the file"
    )]
    TooManyNodes,
    #[error("the key {0} is repeated")]
    RepeatedKey(String),
    #[error("not UTF-8 or UTF-16 text; save it as UTF-8")]
    NotText,
    #[error("not text, or UTF-16 with no byte-order mark; save it as UTF-8")]
    Unmarked,
    #[error("{0}")]
    Syntax(String),
    #[error("in the document that starts at line {0}: {1}")]
    AtLine(usize, Box<Self>),
    #[error("{0}")]
    Slip(String),
    #[error("expected a mapping")]
    NotAMapping,
    #[error("expected one document, found {0}")]
    SeveralDocuments(usize),
    #[error(transparent)]
    Fields(#[from] DecodeError),
}

/// Every document that holds something, read one at a time. A broken one does not hide the others,
/// but nothing is read after one that passes the input's limits.
pub fn stream(text: &str) -> impl Iterator<Item = Result<Document, Error>> {
    let allowance = Allowance {
        nodes: (text.len() + ALIAS_NODES).min(MAX_NODES),
        bytes: text.len() + ALIAS_BYTES,
    };
    let parts = split(text).into_iter().scan(Some(allowance), |allowance, (line, part)| {
        let parsed = parse(part, allowance.as_mut()?);
        Some(match parsed {
            Ok(documents) => documents.into_iter().filter(|one| !one.is_null()).map(Ok).collect(),
            Err(Error::TooManyNodes) => {
                *allowance = None;
                vec![Err(Error::TooManyNodes)]
            }
            Err(fault) if line == 1 => vec![Err(fault)],
            Err(fault) => vec![Err(Error::AtLine(line, fault.into()))],
        })
    });
    parts.flatten()
}

/// Parses one object of a document.
pub fn tree(json: &str) -> Result<Value, Error> {
    if json.len() > MAX_OBJECT_BYTES {
        return Err(Error::ObjectTooLarge);
    }
    Ok(serde_json::from_str(json).map_err(DecodeError::from)?)
}

/// The documents of a file of settings, in which a repeated key is a mistake.
pub fn documents(bytes: &[u8]) -> Vec<Result<Value, Error>> {
    let strictly = |mut document: Document| match document.repeated_keys.pop() {
        Some(path) => Err(Error::RepeatedKey(path)),
        None => tree(&document.json),
    };
    match text(bytes) {
        Ok(text) => stream(&text).map(|document| strictly(document?)).collect(),
        Err(fault) => vec![Err(fault)],
    }
}

/// The one mapping that a file holds. An empty file gives an empty mapping.
pub fn mapping(bytes: &[u8]) -> Result<Value, Error> {
    let mut all: Vec<Value> = documents(bytes).into_iter().collect::<Result<_, _>>()?;
    match all.as_mut_slice() {
        [] => Ok(Value::Object(Default::default())),
        [only] if only.is_object() => Ok(only.take()),
        [_] => Err(Error::NotAMapping),
        many => Err(Error::SeveralDocuments(many.len())),
    }
}

pub fn text(bytes: &[u8]) -> Result<String, Error> {
    if bytes.len() > MAX_BYTES {
        return Err(Error::TooLarge);
    }
    // A byte-order mark overrides the encoding named here.
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed {
        return Err(Error::NotText);
    }
    if text.chars().take(2).any(|c| c == '\0') {
        return Err(Error::Unmarked);
    }
    // Files joined with `cat` have byte-order marks inside too.
    let mut text = text.into_owned();
    for (from, to) in [("\u{feff}", ""), ("\r\n", "\n"), ("\r", "\n")] {
        if text.contains(from) {
            text = text.replace(from, to);
        }
    }
    Ok(text)
}

/// Cuts at the `---` lines, as kubectl does. Each part comes with the number of its first line.
fn split(text: &str) -> Vec<(usize, &str)> {
    let mut parts = Vec::new();
    let mut first_line = 1;
    let mut start = 0;
    let mut end = 0;
    for (number, line) in (1..).zip(text.split_inclusive('\n')) {
        let part = &text[start..end];
        let is_marker = line
            .strip_prefix("---")
            .is_some_and(|rest| rest.chars().next().is_none_or(char::is_whitespace));
        if is_marker && !part.starts_with("%YAML") {
            parts.push((first_line, part));
            first_line = number;
            start = end;
        }
        end += line.len();
    }
    parts.push((first_line, &text[start..]));
    parts
}

/// How many nodes and bytes an input's remaining YAML documents may still have.
#[derive(Clone, Copy, Default)]
struct Allowance {
    nodes: usize,
    bytes: usize,
}

fn parse(text: &str, allowance: &mut Allowance) -> Result<Vec<Document>, Error> {
    let json: Result<_, _> = serde_json::Deserializer::from_str(text).into_iter().collect();
    json.or_else(|_| yaml(text, allowance))
}

fn yaml(text: &str, allowance: &mut Allowance) -> Result<Vec<Document>, Error> {
    let options = serde_saphyr::options! {
        legacy_octal_numbers: true,
        with_snippet: false,
        duplicate_keys: DuplicateKeyPolicy::PassThrough,
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_nodes: allowance.nodes,
            max_events: 3 * MAX_NODES,
            max_total_scalar_bytes: allowance.bytes,
            enforce_alias_anchor_ratio: false,
        },
    };
    let spent = Rc::new(Cell::new(Allowance::default()));
    let reported = Rc::clone(&spent);
    let options = options.with_budget_report(move |report| {
        reported.set(Allowance { nodes: report.nodes, bytes: report.total_scalar_bytes });
    });
    let parsed = serde_saphyr::from_str_multiple_with_options(text, options);
    let Allowance { nodes, bytes } = spent.get();
    allowance.nodes = allowance.nodes.checked_sub(nodes).ok_or(Error::TooManyNodes)?;
    allowance.bytes = allowance.bytes.checked_sub(bytes).ok_or(Error::TooManyNodes)?;
    parsed.map_err(|error| {
        Error::Syntax(error.render_with_formatter(&serde_saphyr::UserMessageFormatter))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const CLEAN: &str = "kind: A\nspec:\n  cpu: 0.5\n---\nkind: B\n";

    fn read(bytes: impl AsRef<[u8]>) -> Vec<Value> {
        documents(bytes.as_ref()).into_iter().map(Result::unwrap).collect()
    }

    #[test]
    fn every_way_of_saving_reads_the_same() {
        let expected = [json!({"kind": "A", "spec": {"cpu": 0.5}}), json!({"kind": "B"})];
        let marked = format!("\u{feff}{}", CLEAN.replace('\n', "\r\n"));
        let little: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big: Vec<u8> = marked.encode_utf16().flat_map(u16::to_be_bytes).collect();
        let helm = format!("---\n# Source: a.yaml\n---\n{CLEAN}---\n\n# nothing\n");
        let json =
            "{\n\t\"kind\": \"A\", \"spec\": {\"cpu\": 0.5, \"x\": null}}\n{\"kind\": \"B\"}";
        for bytes in
            [CLEAN.into(), marked.into_bytes(), little, big, helm.into_bytes(), json.into()]
        {
            assert_eq!(read(bytes), expected);
        }
    }

    #[test]
    fn what_is_not_marked_utf16_or_utf8_is_refused() {
        for unit in [u16::to_le_bytes, u16::to_be_bytes] {
            let unmarked: Vec<u8> = CLEAN.encode_utf16().flat_map(unit).collect();
            assert!(matches!(text(&unmarked), Err(Error::Unmarked)));
        }
        for bytes in [&b"caf\xe9"[..], b"\xff\xfea\0b", b"\xff\xfe\0\xd8"] {
            assert!(matches!(text(bytes), Err(Error::NotText)));
        }
    }

    #[test]
    fn anchors_and_merge_keys_expand() {
        let merged = read("a: &base {x: 1, z: 2}\nb:\n  <<: *base\n  z: 3\n");
        assert_eq!(merged[0]["b"], json!({"x": 1, "z": 3}));
    }

    #[test]
    fn a_broken_document_names_its_line_and_hides_no_other() {
        let found = documents(b"kind: A\n---\nkind: [\n---\nkind: C\n");
        assert_eq!(found[2].as_ref().unwrap(), &json!({"kind": "C"}));
        assert!(found[1].as_ref().unwrap_err().to_string().contains("starts at line 2"));
    }

    /// Its aliases expand to about nine to the power of `levels` nodes.
    fn aliases(levels: usize) -> String {
        let level = |n: usize| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9));
        "a0: &a0 x\n".to_owned() + &(1..=levels).map(level).collect::<String>()
    }

    #[test]
    fn nesting_and_the_size_of_an_object_are_bounded() {
        assert!(documents("[".repeat(100_000).as_bytes())[0].is_err());
        let large = json!({"a": "x".repeat(MAX_OBJECT_BYTES)}).to_string();
        assert!(matches!(mapping(large.as_bytes()), Err(Error::ObjectTooLarge)));
    }

    #[test]
    fn aliases_are_limited_for_the_whole_input_and_reading_stops_there() {
        let long_text = format!("a: &a {}\nb: [{}]\n", "x".repeat(50_000), "*a,".repeat(200));
        for (document, readable) in [(aliases(12), 0), (aliases(5), 4), (long_text, 2)] {
            let text = vec![document; 300].join("---\n");
            let mut found: Vec<_> = stream(&text).collect();
            assert!(matches!(found.pop(), Some(Err(Error::TooManyNodes))));
            assert!(found.iter().all(Result::is_ok));
            assert!((readable..=readable + 1).contains(&found.len()), "{}", found.len());
        }
    }

    #[test]
    fn the_last_of_a_repeated_key_wins_except_in_settings() {
        let json = r#"{"a": [{"b": 1, "b": 2}], "c": 1, "c": null}"#;
        for text in ["a:\n- b: 1\n  b: 2\nc: 1\nc:\n", json] {
            let document = stream(text).next().unwrap().unwrap();
            assert_eq!(document.json, r#"{"a":[{"b":2}]}"#);
            assert_eq!(document.repeated_keys, [".a[0].b", ".c"]);
            assert!(matches!(mapping(text.as_bytes()), Err(Error::RepeatedKey(_))));
        }
    }
}
