//! Reads and writes YAML and JSON. Scalars are interpreted as kubectl interprets them.

mod deep_json;
mod exact;
mod field_mask;
mod split;
mod yaml;

use std::{borrow::Cow, ops::Range};

use oplift_api::json::to_value;
use serde::{Serialize, de::IgnoredAny};
use serde_json::Value;

use self::field_mask::Masked;
pub use self::{
    deep_json::from_json,
    exact::{to_exact_yaml, to_flow_yaml},
    field_mask::{FieldMask, Keep, Whole},
    split::split,
    yaml::AliasBudget,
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
    #[error("it is nested more than {} levels deep, which Kubernetes cannot store", limits::DEPTH)]
    TooDeep,
    #[error("there is not enough memory to read its {depth} levels of YAML; write it as JSON")]
    NoStack { depth: usize },
    #[error(
        "its YAML aliases, with those read before, expand to more than {}; use fewer or smaller ones",
        limits::in_mib(limits::YAML_ALIAS_BYTES)
    )]
    AliasesTooLarge,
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
    read_within(bytes, &AliasBudget::default())
}

/// Like [`read`], for one of several files that are kept in memory together.
pub fn read_within(bytes: &[u8], aliases: &AliasBudget) -> Result<Vec<Document>, Error> {
    let mut documents = Vec::new();
    Chunk::whole(decode(bytes)?).for_each::<Whole>(aliases, |it| documents.push(it))?;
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
    pub fn for_each<S: FieldMask>(
        &self,
        aliases: &AliasBudget,
        mut visit: impl FnMut(Document),
    ) -> Result<(), Error> {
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
                let mut start = 0;
                while start != self.end
                    && let Some((value, length)) = deep_json::first::<Masked<S>>(&text[start..])
                        .map_err(|error| json_error(&error, self.start.after(&text[..start])))?
                {
                    emit(value.0, start..start + length);
                    start += length;
                }
            }
            Syntax::Yaml => {
                for span in yaml_spans(text) {
                    let document = without_bom(&text[span.clone()]);
                    let lines_before = || self.start.after(&text[..span.start]).newlines;
                    for value in yaml::parse::<Masked<S>>(&document, aliases, lines_before)? {
                        emit(value.0, span.clone());
                    }
                }
            }
        }
        Ok(())
    }
}

/// The error of a parser that began at `start`, with its position in the file.
fn json_error(error: &serde_json::Error, start: TextPosition) -> Error {
    let text = error.to_string();
    let line = error.line().max(1);
    let cause = text.rsplit_once(" at line ").map_or(&*text, |(cause, _)| cause);
    let column = error.column() + if line == 1 { start.column } else { 0 };
    Error::Json(format!("{cause} at line {} column {column}", start.newlines + line))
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

/// Files that were joined have theirs before or after the separator.
fn without_bom(document: &str) -> Cow<'_, str> {
    let document = document.trim_start_matches('\u{feff}');
    match document.split_once('\n') {
        Some((first, rest))
            if is_separator(first)
                && let Some(rest) = rest.strip_prefix('\u{feff}') =>
        {
            format!("{first}\n{rest}").into()
        }
        _ => document.into(),
    }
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
    let value = to_value(value);
    // Indentation grows with the square of the depth, and JSON is read back with much less stack.
    if is_deeper_than(&value, yaml::ORDINARY_DEPTH) {
        return to_flow_yaml(&value) + "\n";
    }
    let options = serde_saphyr::ser_options! { compact_list_indent: true };
    serde_saphyr::to_string_with_options(&value, options).expect("YAML can hold any JSON value")
}

fn is_deeper_than(value: &Value, levels: usize) -> bool {
    let is_deeper = |inner| is_deeper_than(inner, levels - 1);
    match value {
        Value::Object(fields) => levels == 0 || fields.values().any(is_deeper),
        Value::Array(items) => levels == 0 || items.iter().any(is_deeper),
        _ => false,
    }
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
    use crate::testing::{on_a_full_stack, seeded};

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
    fn aliases_are_limited_by_what_they_expand_to() {
        let laughs = (1..90).fold("a0: &a0 [x, x]\n".to_owned(), |text, n| {
            format!("{text}a{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1)
        });
        let repeated = |node: &str| format!("---\na: &a {node}\nb: [{}]\n", "*a,".repeat(1000));
        let text = repeated(&"x".repeat(20_000));
        let mappings = repeated(&format!("[{}]", "{a: 1},".repeat(100)));
        for bomb in [laughs, text.repeat(2), mappings] {
            assert_eq!(read(bomb.as_bytes()), Err(Error::AliasesTooLarge));
        }
        assert_eq!(values(&text)[0]["b"][999].as_str().unwrap().len(), 20_000);
        assert_eq!(values("a: &a {x: 1}\nb: {<<: *a, z: 2}")[0]["b"], json!({"x": 1, "z": 2}));
    }

    #[test]
    fn fewer_or_smaller_aliases_are_read_as_advised() {
        let aliases = |count: usize, bytes: usize| {
            let (node, uses) = ("x".repeat(bytes), "*a,".repeat(count));
            read(format!("a: &a {node}\nb: [{uses}]\n").as_bytes())
        };
        let message = aliases(1000, 40_000).unwrap_err().to_string();
        assert!(message.ends_with("use fewer or smaller ones"), "{message}");
        aliases(100, 40_000).unwrap();
        aliases(1000, 4000).unwrap();
    }

    #[test]
    fn documents_are_read_as_deep_as_kubernetes_stores_them() {
        on_a_full_stack(|| {
            for (open, close) in [("{\"a\":", "}"), ("[", "]")] {
                let nested = |depth: usize| {
                    let (open, close) = (open.repeat(depth - 1), close.repeat(depth - 1));
                    format!(r#"{{"a":{open}"\"[{{"{close}}}"#)
                };
                let deepest = nested(limits::DEPTH);
                let value: Value = from_json(deepest.as_bytes()).unwrap();
                assert_eq!(to_flow_yaml(&value), deepest);
                for text in [deepest.clone(), to_yaml(&value), to_exact_yaml(&value)] {
                    assert!(text.len() < 2 * deepest.len());
                    assert!(values(text) == [value.clone()]);
                }
                for json in [nested(limits::DEPTH + 1), nested(100 * limits::DEPTH)] {
                    assert!(from_json::<Value>(json.as_bytes()).is_err());
                    for text in [format!("---\n{json}"), json] {
                        let error = read(text.as_bytes()).unwrap_err().to_string();
                        assert!(error.contains("10002 levels"), "{error}");
                    }
                }
            }
            let half = |inner: &str| format!("{}{inner}{}", "[".repeat(6000), "]".repeat(6000));
            let doubled = format!("a: &a {}\nb: {}", half("1"), half("*a"));
            assert_eq!(read(doubled.as_bytes()), Err(Error::TooDeep));
            assert_eq!(read("- ".repeat(20_000).as_bytes()), Err(Error::TooDeep));
        });
    }

    struct Sparse;

    impl FieldMask for Sparse {
        const KEEP: Keep = Keep::AllBut(&[("a", Keep::Nothing), ("b", Keep::Only(&["c"]))]);
    }

    /// The documents before the first error, and that error.
    fn in_chunks<S: FieldMask>(bytes: &[u8], size: usize) -> (Vec<Document>, Result<(), Error>) {
        let (mut chunks, mut documents) = (Vec::new(), Vec::new());
        let outcome = split(bytes, size, |chunk| chunks.push(chunk)).unwrap().and_then(|()| {
            chunks.iter().try_for_each(|chunk| {
                chunk.for_each::<S>(&AliasBudget::default(), |it| documents.push(it))
            })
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
            let outcome = decode(&bytes).and_then(|text| Chunk::whole(text).for_each::<Whole>(&AliasBudget::default(), |it| documents.push(it)));
            for size in [1, 3, 5, 7, 20] {
                prop_assert_eq!(in_chunks::<Whole>(&bytes, size), (documents.clone(), outcome.clone()));
            }
        }

        #[test]
        fn written_text_reads_back(
            key in "[a-z0-9=<.]{1,4}",
            text in "(y|no|On|~|null|0[0-9]|1e3|1_0|0x1|---|[ -~\n\té]|[\\x00-\\x1f\\x7f-\\x9f\u{2028}\u{2029}\u{feff}\u{fffe}\u{ffff}]){0,6}|([a-z]{1,30}[ \n]{1,2}){0,12}",
        ) {
            let value = json!({key: text, "list": [text], format!("k{text}"): 1});
            prop_assert_eq!(values(format!("---\n{}", to_flow_yaml(&value))), [value.clone()]);
            prop_assert_eq!(values(to_yaml_stream([&value, &value])), [value.clone(), value]);
        }
    }
}
