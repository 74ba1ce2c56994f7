//! Reads and writes YAML and JSON. Scalars are interpreted as kubectl interprets them.

mod exact;
mod field_mask;
mod split;

use std::{borrow::Cow, ops::Range};

use oplift_api::json::to_value;
use serde::{Serialize, de::IgnoredAny};
use serde_json::Value;
use serde_saphyr::{DuplicateKeyPolicy, Options};

use self::field_mask::Masked;
pub use self::{
    exact::to_exact_yaml,
    field_mask::{FieldMask, Keep, Whole},
    split::split,
};
use crate::limits;

const UTF8_BOM: &[u8] = b"\xEF\xBB\xBF";

/// One non-empty document of a file.
#[derive(Debug, Clone, PartialEq)]
pub struct Document {
    pub value: Value,
    /// The one-based line on which its content starts.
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
        if odd.is_empty() { text.ok().map(Cow::Owned) } else { None }
    };
    match bytes {
        [0xFF, 0xFE, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xFE, 0xFF, rest @ ..] => utf16(rest, u16::from_be_bytes),
        _ => str::from_utf8(bytes.strip_prefix(UTF8_BOM).unwrap_or(bytes)).ok().map(Cow::Borrowed),
    }
    .ok_or(Error::Encoding)
}

/// Every non-empty document of a file.
pub fn read(bytes: &[u8]) -> Result<Vec<Document>, Error> {
    let mut documents = Vec::new();
    Chunk::whole(decode(bytes)?).for_each::<Whole>(|document| documents.push(document))?;
    Ok(documents)
}

/// Some consecutive documents of a file.
pub struct Chunk<'a> {
    text: Cow<'a, str>,
    /// The end of this chunk's documents. Any text after it is lookahead from the next chunk.
    end: usize,
    syntax: Syntax,
    start: TextPosition,
}

impl<'a> Chunk<'a> {
    fn whole(text: Cow<'a, str>) -> Self {
        let syntax = if is_json(&text) { Syntax::Json } else { Syntax::Yaml };
        Self { end: text.len(), text, syntax, start: TextPosition::default() }
    }

    /// Parses and visits the documents one at a time. Positions are relative to the file.
    pub fn for_each<S: FieldMask>(&self, mut visit: impl FnMut(Document)) -> Result<(), Error> {
        let text = &*self.text;
        let base = self.start.offset;
        let mut reached = self.start;
        let mut emit = |value: Value, span: Range<usize>| {
            let content = span.start + leading_filler(&text[span.clone()]);
            reached = reached.after(&text[reached.offset - base..content]);
            if !value.is_null() {
                let span = base + span.start..base + span.end;
                visit(Document { value, line: reached.newlines + 1, span });
            }
        };
        match self.syntax {
            Syntax::Json => {
                let mut stream = serde_json::Deserializer::from_str(text).into_iter::<Masked<S>>();
                while let start = stream.byte_offset()
                    && start != self.end
                    && let Some(value) = stream.next()
                {
                    let value = value.map_err(|error| self.json_error(&error))?;
                    emit(value.0, start..stream.byte_offset());
                }
            }
            Syntax::Yaml => {
                for span in yaml_spans(text) {
                    for value in self.parse_yaml::<S>(span.clone())? {
                        emit(value.0, span.clone());
                    }
                }
            }
        }
        Ok(())
    }

    fn json_error(&self, error: &serde_json::Error) -> Error {
        let text = error.to_string();
        let line = error.line();
        let cause = text.rsplit_once(" at line ").map_or(&*text, |(cause, _)| cause);
        let column = error.column() + if line == 1 { self.start.column } else { 0 };
        Error::Json(format!("{cause} at line {} column {column}", self.start.newlines + line))
    }

    fn parse_yaml<S: FieldMask>(&self, span: Range<usize>) -> Result<Vec<Masked<S>>, Error> {
        let parse = |text: &str| serde_saphyr::from_multiple_with_options(text, yaml_options());
        let document = self.text[span.clone()].trim_start_matches('\u{feff}');
        parse(document).map_err(|error| {
            // Parse again with blank lines prepended, so the error has the file's line number.
            let padding = "\n".repeat(self.start.after(&self.text[..span.start]).newlines);
            let error = parse(&(padding + document)).err().unwrap_or(error);
            Error::Yaml(error.to_string())
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Syntax {
    Json,
    Yaml,
}

impl Syntax {
    /// Detects the syntax of a file that starts with `text`, or returns `None` if more text is
    /// needed. A YAML flow mapping also starts with a brace, and YAML documents may be written as
    /// JSON, so this looks at the first value and what follows it.
    fn detect(text: &str, is_all: bool) -> Option<Self> {
        let by_first_char = |text: &str, if_none| match text.trim_start().chars().next() {
            Some('{') => Some(Self::Json),
            Some(_) => Some(Self::Yaml),
            None => is_all.then_some(if_none),
        };
        if by_first_char(text, Self::Yaml)? == Self::Yaml {
            return Some(Self::Yaml);
        }
        // A truncated number would look malformed.
        let in_number = |c: char| !is_all && "0123456789+-.eE".contains(c);
        let json = serde_json::Deserializer::from_str(text.trim_end_matches(in_number));
        let mut stream = json.into_iter::<IgnoredAny>();
        match stream.next()? {
            Ok(_) => by_first_char(&text[stream.byte_offset()..], Self::Json),
            Err(error) => (is_all || !error.is_eof()).then_some(Self::Yaml),
        }
    }
}

/// Whether the text is a stream of JSON objects.
pub fn is_json(text: &str) -> bool {
    Syntax::detect(text, true) == Some(Syntax::Json)
}

/// Splits a stream before each `---` line, as Kubernetes does, so limits apply per document.
fn yaml_spans(text: &str) -> Vec<Range<usize>> {
    let mut spans = Vec::new();
    let mut start = 0;
    let mut offset = 0;
    let mut has_content = false;
    for line in text.split_inclusive('\n') {
        if has_content && is_separator(line) {
            spans.push(start..offset);
            start = offset;
            has_content = false;
        }
        has_content = has_content || !is_filler(line);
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

/// A position in a decoded file, counted in bytes and newlines from its start.
#[derive(Clone, Copy, Default)]
struct TextPosition {
    offset: usize,
    newlines: usize,
    column: usize,
}

impl TextPosition {
    fn after(self, text: &str) -> Self {
        Self {
            offset: self.offset + text.len(),
            newlines: self.newlines + memchr::memchr_iter(b'\n', text.as_bytes()).count(),
            column: text.rfind('\n').map_or(self.column + text.len(), |at| text.len() - at - 1),
        }
    }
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

    struct Sparse;

    impl FieldMask for Sparse {
        const KEEP: Keep = Keep::AllBut(&[("a", Keep::Nothing), ("b", Keep::Only(&["c"]))]);
    }

    /// The documents before the first error, and that error.
    fn in_chunks<S: FieldMask>(bytes: &[u8], size: usize) -> (Vec<Document>, Result<(), Error>) {
        let (mut chunks, mut documents) = (Vec::new(), Vec::new());
        let outcome = split(bytes, size, |chunk| chunks.push(chunk)).unwrap().and_then(|()| {
            chunks.iter().try_for_each(|chunk| chunk.for_each::<S>(|it| documents.push(it)))
        });
        (documents, outcome)
    }

    #[test]
    fn a_long_file_is_never_held_whole() {
        for document in ["{\n  \"a\": \"é}{\"\n}\n", "{\"a\":{}}", "---\na: é\n"] {
            let mut lengths = Vec::new();
            let file = document.repeat(1000);
            split(file.as_bytes(), 100, |chunk| lengths.push(chunk.text.len())).unwrap().unwrap();
            assert!(lengths.iter().all(|length| *length < 200), "{document}: {lengths:?}");
            assert_eq!(in_chunks::<Whole>(file.as_bytes(), 100).0.len(), 1000);
        }
    }

    #[test]
    fn what_is_left_out_is_still_checked() {
        let masked = |text: &str| in_chunks::<Sparse>(text.as_bytes(), 100);
        let whole = json!({"a": [{"c": 1}], "b": [{"c": {"a": 1}, "d": 2}, 1.5, null], "e": "f"});
        for text in [whole.to_string(), to_yaml(&whole)] {
            let kept = json!({"b": [{"c": {"a": 1}}, 1.5, null], "e": "f"});
            assert_eq!(masked(&text).0[0].value, kept);
        }
        for text in [r#"{"a": "\ud800"}"#, r#"{"a": 1e999}"#, "a: *nowhere", "a: {[1]: 2}"] {
            assert_eq!(masked(text).1.unwrap_err(), read(text.as_bytes()).unwrap_err());
        }
    }

    /// JSON or YAML with stray characters, and text that only looks like a document boundary.
    fn stream() -> impl Strategy<Value = Vec<u8>> {
        let json = r#"(\{[ \n]?"a": ?(-1\.5e3|true|"é\}\{"|"\} \{\\"b"|\[\{\},?\n?\{"b":1\}\])\n?\}(\r?\n| )?){0,6}"#;
        let yaml =
            r"((%YAML 1\.1\n)?(---\n|--- # é\n|----: 1\n)?(a: [1é]\r?\n|b: \|\n  ---\n|\n)){0,8}";
        let stray = prop::sample::select(vec![
            &b""[..],
            b"",
            b"",
            b"}",
            b"\"",
            b"\n---\n",
            b"\xFF",
            UTF8_BOM,
        ]);
        (prop_oneof![json, yaml], stray, any::<prop::sample::Index>()).prop_map(
            |(text, stray, at)| {
                let (head, tail) = text.as_bytes().split_at(at.index(text.len() + 1));
                [head, stray, tail].concat()
            },
        )
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_file_reads_the_same_wherever_it_is_cut(bytes in stream()) {
            let mut documents = Vec::new();
            let outcome = decode(&bytes).and_then(|text| Chunk::whole(text).for_each::<Whole>(|it| documents.push(it)));
            for size in [1, 3, 5, 7, 20] {
                prop_assert_eq!(in_chunks::<Whole>(&bytes, size), (documents.clone(), outcome.clone()));
            }
        }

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
