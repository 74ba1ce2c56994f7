//! The one place that reads and writes YAML and JSON, with the values that kubectl would see.

use std::{borrow::Cow, ops::Range};

use serde::Serialize;
use serde_json::Value;
use serde_saphyr::{DuplicateKeyPolicy, Options};

use crate::limits;

/// One non-empty document of a file.
#[derive(Debug, Clone, PartialEq)]
pub struct Document {
    pub value: Value,
    /// Where its content starts, counting from one.
    pub line: usize,
    /// Its bytes in the decoded text.
    pub span: Range<usize>,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("it is not UTF-8 or UTF-16 text; save it as UTF-8")]
    Encoding,
    #[error("invalid YAML: {0}")]
    Yaml(String),
    #[error("invalid JSON: {0}")]
    Json(String),
}

/// Decodes a file as editors save it: UTF-8, or UTF-16 with a byte order mark.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, Error> {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, odd) = rest.as_chunks();
        let text: Result<String, _> = char::decode_utf16(pairs.iter().copied().map(unit)).collect();
        text.ok().filter(|_| odd.is_empty()).map(Cow::Owned)
    };
    match bytes {
        [0xFF, 0xFE, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xFE, 0xFF, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xEF, 0xBB, 0xBF, rest @ ..] | rest => str::from_utf8(rest).ok().map(Cow::Borrowed),
    }
    .ok_or(Error::Encoding)
}

/// Every non-empty document of a file.
pub fn read(bytes: &[u8]) -> Result<Vec<Document>, Error> {
    let mut documents = Vec::new();
    for_each(&decode(bytes)?, |document| documents.push(document))?;
    Ok(documents)
}

/// Visits the documents of a YAML or JSON stream, holding one at a time.
pub fn for_each(text: &str, mut visit: impl FnMut(Document)) -> Result<(), Error> {
    let mut lines = LineCounter::default();
    let mut emit = |value: Value, span: Range<usize>| {
        let line = lines.line_at(text, span.start + leading_filler(&text[span.clone()]));
        if !value.is_null() {
            visit(Document { value, line, span });
        }
    };
    if is_json(text) {
        let mut stream = serde_json::Deserializer::from_str(text).into_iter();
        let mut start = 0;
        while let Some(value) = stream.next() {
            let value = value.map_err(|error| Error::Json(error.to_string()))?;
            emit(value, start..stream.byte_offset());
            start = stream.byte_offset();
        }
    } else {
        for span in yaml_spans(text) {
            for value in parse_yaml(text, span.clone())? {
                emit(value, span.clone());
            }
        }
    }
    Ok(())
}

/// Whether the text is a stream of JSON objects. A YAML flow mapping also starts with a brace,
/// and YAML documents may each be written as JSON, so the first value and what follows decide.
pub fn is_json(text: &str) -> bool {
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<serde::de::IgnoredAny>();
    text.trim_start().starts_with('{') && matches!(stream.next(), Some(Ok(_))) && {
        let rest = text[stream.byte_offset()..].trim_start();
        rest.is_empty() || rest.starts_with('{')
    }
}

/// Cuts a stream before each `---` line, as Kubernetes does. Limits then apply per document.
fn yaml_spans(text: &str) -> Vec<Range<usize>> {
    let mut spans = Vec::new();
    let (mut start, mut offset, mut has_content) = (0, 0, false);
    for line in text.split_inclusive('\n') {
        if has_content && is_separator(line) {
            spans.push(start..offset);
            (start, has_content) = (offset, false);
        }
        has_content |= !is_filler(line);
        offset += line.len();
    }
    spans.push(start..text.len());
    spans
}

fn is_separator(line: &str) -> bool {
    let rest = line.trim_start_matches('\u{feff}').strip_prefix("---");
    rest.is_some_and(|rest| rest.chars().next().is_none_or(char::is_whitespace))
}

/// A line that holds no value: blank, a comment, a directive or a bare separator.
fn is_filler(line: &str) -> bool {
    let rest = line.strip_prefix("---").unwrap_or(line).trim_start();
    rest.is_empty() || rest.starts_with('#') || line.starts_with('%')
}

/// The length of the comments, separators and blank lines that a document starts with.
pub fn leading_filler(text: &str) -> usize {
    let filler = text.split_inclusive('\n').take_while(|line| is_filler(line));
    filler.map(str::len).sum()
}

fn parse_yaml(text: &str, span: Range<usize>) -> Result<Vec<Value>, Error> {
    let parse = |text: &str| serde_saphyr::from_multiple_with_options(text, yaml_options());
    let document = text[span.clone()].trim_start_matches('\u{feff}');
    parse(document).map_err(|error| {
        // Parsing again below blank lines makes the error's position that of the file.
        let padding = "\n".repeat(text[..span.start].matches('\n').count());
        let error = parse(&(padding + document)).err().unwrap_or(error);
        Error::Yaml(error.to_string())
    })
}

fn yaml_options() -> Options {
    serde_saphyr::options! {
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        legacy_octal_numbers: true,
        emit_comments: false,
        // A snippet could show a line of a Secret.
        with_snippet: false,
        alias_limits: serde_saphyr::alias_limits! {
            max_total_replayed_events: limits::YAML_NODES,
        },
        budget: serde_saphyr::budget! {
            max_depth: limits::YAML_DEPTH,
            max_aliases: limits::YAML_ALIASES,
            max_nodes: limits::YAML_NODES,
            max_events: 2 * limits::YAML_NODES,
            enforce_alias_anchor_ratio: false,
        },
    }
}

/// Turns rising byte offsets into line numbers in one pass over the text.
#[derive(Default)]
struct LineCounter {
    offset: usize,
    breaks: usize,
}

impl LineCounter {
    fn line_at(&mut self, text: &str, offset: usize) -> usize {
        self.breaks += text[self.offset..offset].matches('\n').count();
        self.offset = offset;
        self.breaks + 1
    }
}

/// A value of ours as JSON. Our types have string keys only, which is all that can go wrong.
pub fn to_value(value: &impl Serialize) -> Value {
    serde_json::to_value(value).expect("maps have string keys")
}

/// One YAML document with sorted keys and no separator.
pub fn to_yaml(value: &impl Serialize) -> String {
    let options = serde_saphyr::ser_options! { compact_list_indent: true };
    serde_saphyr::to_string_with_options(&to_value(value), options)
        .expect("YAML can hold any JSON value")
}

/// A YAML stream with a separator before each document.
pub fn to_yaml_stream<T: Serialize>(values: impl IntoIterator<Item = T>) -> String {
    let documents = values.into_iter();
    documents.fold(String::new(), |text, value| text + "---\n" + &to_yaml(&value))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::testing::seeded;

    fn values(text: impl AsRef<[u8]>) -> Vec<Value> {
        let documents = read(text.as_ref()).unwrap();
        documents.into_iter().map(|d| d.value).collect()
    }

    #[test]
    fn files_read_the_same_however_they_were_saved() {
        let clean = "a: |\n  x\n---\nb: 2\n";
        let utf16 = format!("\u{feff}{clean}");
        let utf16: Vec<u8> = utf16.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let expected = [json!({"a": "x\n"}), json!({"b": 2})];
        assert_eq!(values(utf16), expected);
        for text in [
            clean,
            &clean.replace('\n', "\r\n"),
            "\u{feff}a: \"x\\n\"\n\u{feff}---\nb: 2",
            "# head\n---\n---\na: \"x\\n\"\n...\n--- # note\n\n---\nb: 2\n---\n",
            "%YAML 1.1\n---\n{a: \"x\\n\"}\n--- {b: 2}\n",
            "{\"a\": \"x\\n\"}\n{\"b\": 2}",
            "{\"a\": \"x\\n\"}\n---\n{\"b\": 2}",
        ] {
            assert_eq!(values(text), expected, "{text:?}");
        }
    }

    #[test]
    fn scalars_are_those_that_kubectl_sees() {
        let text = "mode: 0755\nop: =\nflag: yes\nat: 2020-01-01T00:00:00Z\nk: 1\nk: 2\n";
        let expected =
            json!({"mode": 493, "op": "=", "flag": true, "at": "2020-01-01T00:00:00Z", "k": 2});
        assert_eq!(values(text), [expected]);
    }

    #[test]
    fn positions_are_those_of_the_file() {
        let lines = |text: &str| -> Vec<usize> {
            let documents = read(text.as_bytes()).unwrap();
            documents.iter().map(|document| document.line).collect()
        };
        assert_eq!(lines("# c\na: 1\n---\n\nb: 2\n"), [2, 5]);
        assert_eq!(lines("{\n}\n\n{}"), [1, 4]);
        let error = read(b"a: 1\n---\nb: 2\nc: \"\\q\"\n").unwrap_err();
        assert!(error.to_string().contains("line 4"), "{error}");
    }

    #[test]
    fn bombs_are_refused() {
        let deep = format!("a: {}{}", "[".repeat(200), "]".repeat(200));
        let laughs = (1..30).fold("a0: &a0 [x, x]\n".to_owned(), |text, n| {
            format!("{text}a{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1)
        });
        for bomb in [deep, laughs] {
            let reader = std::thread::Builder::new()
                .stack_size(limits::STACK_BYTES)
                .spawn(move || read(bomb.as_bytes()));
            assert!(reader.unwrap().join().unwrap().is_err());
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn written_text_reads_back(
            key in "[a-z0-9=<.]{1,4}",
            text in "(y|no|On|~|null|0[0-9]|1e3|1_0|0x1|---|[ -~\n\té]){0,6}|([a-z]{1,30}[ \n]{1,2}){0,12}",
        ) {
            let value = json!({key: text, "list": [text]});
            prop_assert_eq!(values(to_yaml_stream([&value, &value])), [value.clone(), value]);
        }
    }
}
