//! Combines values as Helm's flags do: `--values`, and `--set` with its variants.
//!
//! Helm silently drops an assignment that has an empty key, or that ends in a dot or an index.
//! Those are errors here. It also drops a final `list[0].key=`, which sets an empty string here.

use std::fmt;

use json_patch::jsonptr::{PointerBuf, Token};
use serde_json::{Deserializer, Map, Value};

/// Helm's limit on a list index.
const MAX_INDEX: usize = 65_536;
/// Helm's limit on the dots that follow a name in one key.
const MAX_DOTS: usize = 30;
/// Helm limits neither of these, so that a short expression can take any amount of memory.
const MAX_SEGMENTS: usize = 128;
const MAX_NEW_ITEMS: usize = 4 * MAX_INDEX;

/// How the text after `=` becomes a value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Typing {
    /// `--set`: booleans, null and integers are recognized.
    Inferred,
    /// `--set-string`.
    String,
    /// `--set-json`, which also takes one whole object instead of assignments.
    Json,
    /// `--set-literal`: one assignment, in which commas, braces and backslashes are ordinary text.
    Literal,
}

/// Names a key, and never quotes a value.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum SetError {
    #[error("the key {key:?} {problem}")]
    Key { key: String, problem: KeyProblem },
    /// The text is not quoted, because it may be the rest of the previous value.
    #[error(
        "the key that follows the value of {previous:?} {problem}. If a comma is part of that value, write it as \\,"
    )]
    LaterKey { previous: String, problem: KeyProblem },
    #[error("the list for {key:?} has no closing }}; add it, or write a literal brace as \\{{")]
    UnclosedList { key: String },
    #[error("the value of {key:?} is not JSON; put strings in double quotes")]
    NotJson { key: String },
    #[error("it starts with {{ but is not a JSON object; give one, or write KEY=JSON")]
    NotAnObject,
    #[error("{key:?} cannot be set, because {parent:?} is not a {needed}; remove one of the two")]
    WrongType { key: String, parent: String, needed: &'static str },
    #[error("{key:?} makes lists grow by over {MAX_NEW_ITEMS} items in all; use lower indexes")]
    TooManyItems { key: String },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum KeyProblem {
    #[error("has no value; write KEY=VALUE")]
    NoValue,
    #[error("has an empty name; write a literal dot as \\.")]
    EmptyName,
    #[error("has a bad index; write [N], with N from 0 to {MAX_INDEX}, and then =, a dot or [")]
    BadIndex,
    #[error("is nested more than {MAX_DOTS} levels deep; use a values file")]
    TooDeep,
}

/// Applies an expression such as `image.tag=1.2,args={-v,-x},hosts[0].name=a`. After an error,
/// `values` may hold a part of it.
///
/// Returns the JSON Pointers of the integers that it set. Templates see those as `int64`, and
/// every other number as `float64`, which prints differently from a million up.
pub fn set(
    values: &mut Map<String, Value>,
    expression: &str,
    typing: Typing,
) -> Result<Vec<String>, SetError> {
    if typing == Typing::Json && expression.trim_start().starts_with('{') {
        merge(values, serde_json::from_str(expression).map_err(|_| SetError::NotAnObject)?);
        return Ok(Vec::new());
    }
    let assignments = Parser { rest: expression, typing }.assignments()?;
    let mut pointers = Vec::new();
    let mut spare_items = MAX_NEW_ITEMS;
    let mut root = Value::Object(std::mem::take(values));
    let result = assignments.into_iter().try_for_each(|(key, value)| {
        let pointer = key.pointer();
        match (typing, &value) {
            (Typing::Inferred, Value::Array(items)) => {
                pointers.extend((0..items.len()).map(|index| format!("{pointer}/{index}")));
            }
            (Typing::Inferred, _) => pointers.push(pointer),
            _ => {}
        }
        *key.entry(&mut root, &mut spare_items)? = value;
        Ok(())
    });
    // Checked last, because an assignment may replace an earlier one.
    pointers.retain(|pointer| root.pointer(pointer).is_some_and(Value::is_i64));
    pointers.sort();
    pointers.dedup();
    if let Value::Object(changed) = root {
        *values = changed;
    }
    result.map(|()| pointers)
}

/// Merges one values file over another. Maps merge and everything else replaces. A null is kept,
/// because it later removes the chart's default.
pub fn merge(base: &mut Map<String, Value>, over: Map<String, Value>) {
    for (key, value) in over {
        match (base.entry(key).or_insert(Value::Null), value) {
            (Value::Object(old), Value::Object(new)) => merge(old, new),
            (old, new) => *old = new,
        }
    }
}

#[derive(Clone)]
enum Segment {
    Name(String),
    Index(usize),
}

/// The left side of an assignment.
#[derive(Default)]
struct ValuePath(Vec<Segment>);

impl ValuePath {
    fn pointer(&self) -> String {
        let token = |segment: &Segment| match segment {
            Segment::Name(name) => Token::new(name.clone()),
            Segment::Index(index) => Token::from(*index),
        };
        PointerBuf::from_tokens(self.0.iter().map(token)).to_string()
    }

    /// The value at this key, created if absent. As in Helm, a parent of the wrong type is an
    /// error, unless it is a list item that is null or has to be a map.
    fn entry<'a>(
        &self,
        root: &'a mut Value,
        spare_items: &mut usize,
    ) -> Result<&'a mut Value, SetError> {
        let mut current = root;
        let (mut is_new, mut is_item) = (false, false);
        for (depth, segment) in self.0.iter().enumerate() {
            let wrong_type = |needed| SetError::WrongType {
                key: self.to_string(),
                parent: Self(self.0[..depth].to_vec()).to_string(),
                needed,
            };
            current = match segment {
                Segment::Name(name) => {
                    if is_new || (is_item && !current.is_object()) {
                        *current = Map::new().into();
                    }
                    let map = current.as_object_mut().ok_or_else(|| wrong_type("map"))?;
                    (is_new, is_item) = (!map.contains_key(name), false);
                    map.entry(name).or_insert(Value::Null)
                }
                Segment::Index(index) => {
                    if is_new {
                        *current = Value::Array(Vec::new());
                    }
                    let list = current.as_array_mut().ok_or_else(|| wrong_type("list"))?;
                    let missing = (index + 1).saturating_sub(list.len());
                    *spare_items = spare_items
                        .checked_sub(missing)
                        .ok_or_else(|| SetError::TooManyItems { key: self.to_string() })?;
                    list.resize(list.len() + missing, Value::Null);
                    (is_new, is_item) = (list[*index].is_null(), true);
                    &mut list[*index]
                }
            };
        }
        Ok(current)
    }
}

impl fmt::Display for ValuePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, segment) in self.0.iter().enumerate() {
            match segment {
                Segment::Name(name) if position == 0 => f.write_str(name)?,
                Segment::Name(name) => write!(f, ".{name}")?,
                Segment::Index(index) => write!(f, "[{index}]")?,
            }
        }
        Ok(())
    }
}

struct Parser<'a> {
    rest: &'a str,
    typing: Typing,
}

impl Parser<'_> {
    fn assignments(mut self) -> Result<Vec<(ValuePath, Value)>, SetError> {
        let mut assignments: Vec<(ValuePath, Value)> = Vec::new();
        while !self.rest.is_empty() {
            let mut key = ValuePath::default();
            self.key(&mut key).map_err(|problem| match assignments.last() {
                Some((last, _)) => SetError::LaterKey { previous: last.to_string(), problem },
                None => SetError::Key { key: key.to_string(), problem },
            })?;
            let value = self.value(&key)?;
            assignments.push((key, value));
        }
        Ok(assignments)
    }

    /// Reads up to and including the `=`. After an error, `key` has the part that was read.
    fn key(&mut self, key: &mut ValuePath) -> Result<(), KeyProblem> {
        let ends = if self.typing == Typing::Literal { "=[." } else { "=[.," };
        let mut dots = 0;
        loop {
            let (name, mut end) = self.until(ends);
            if name.is_empty() {
                return Err(KeyProblem::EmptyName);
            }
            key.0.push(Segment::Name(name));
            dots += usize::from(end == Some('.'));
            while end == Some('[') && key.0.len() <= MAX_SEGMENTS {
                key.0.push(Segment::Index(self.index().ok_or(KeyProblem::BadIndex)?));
                let (stray, next) = self.until("=[.");
                if !stray.is_empty() {
                    return Err(KeyProblem::BadIndex);
                }
                end = next;
            }
            match end {
                _ if dots > MAX_DOTS || key.0.len() > MAX_SEGMENTS => {
                    return Err(KeyProblem::TooDeep);
                }
                Some('=') => return Ok(()),
                Some('.') => {}
                _ => return Err(KeyProblem::NoValue),
            }
        }
    }

    fn index(&mut self) -> Option<usize> {
        let (digits, end) = self.until("]");
        end.and(digits.parse().ok()).filter(|index| *index <= MAX_INDEX)
    }

    /// Reads a value and the comma after it.
    fn value(&mut self, key: &ValuePath) -> Result<Value, SetError> {
        match self.typing {
            Typing::Literal => Ok(std::mem::take(&mut self.rest).into()),
            Typing::Json => self.json().ok_or_else(|| SetError::NotJson { key: key.to_string() }),
            Typing::Inferred | Typing::String => {
                if !self.skip('{') {
                    return Ok(self.scalar(",").0);
                }
                self.list().ok_or_else(|| SetError::UnclosedList { key: key.to_string() })
            }
        }
    }

    fn json(&mut self) -> Option<Value> {
        self.rest = self.rest.trim_start();
        if self.rest.is_empty() || self.skip(',') {
            return Some(Value::Null);
        }
        let mut stream = Deserializer::from_str(self.rest).into_iter::<Value>();
        let value = stream.next()?.ok()?;
        self.rest = self.rest.get(stream.byte_offset()..)?.trim_start();
        self.skip(',');
        Some(value)
    }

    /// Lists do not nest, and `{}` has one empty string.
    fn list(&mut self) -> Option<Value> {
        let mut items = Vec::new();
        loop {
            let (item, end) = self.scalar(",}");
            items.push(item);
            if end? == '}' {
                self.skip(',');
                return Some(items.into());
            }
        }
    }

    fn scalar(&mut self, ends: &str) -> (Value, Option<char>) {
        let (text, end) = self.until(ends);
        (if self.typing == Typing::Inferred { infer(text) } else { text.into() }, end)
    }

    /// Reads through the first of `ends` that is not escaped. Returns the unescaped text before it.
    fn until(&mut self, ends: &str) -> (String, Option<char>) {
        let mut text = String::new();
        let mut chars = self.rest.chars();
        let end = loop {
            match chars.next() {
                Some('\\') if self.typing != Typing::Literal => text.extend(chars.next()),
                Some(other) if !ends.contains(other) => text.push(other),
                end => break end,
            }
        };
        self.rest = chars.as_str();
        (text, end)
    }

    fn skip(&mut self, expected: char) -> bool {
        let Some(rest) = self.rest.strip_prefix(expected) else { return false };
        self.rest = rest;
        true
    }
}

/// A leading zero keeps digits a string, and so does a decimal point.
fn infer(text: String) -> Value {
    match text.to_ascii_lowercase().as_str() {
        "true" => true.into(),
        "false" => false.into(),
        "null" => Value::Null,
        other if other != "0" && other.starts_with('0') => text.into(),
        other => other.parse::<i64>().map_or_else(|_| text.into(), Value::from),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn map(value: Value) -> Map<String, Value> {
        serde_json::from_value(value).unwrap()
    }

    fn applied(expression: &str, typing: Typing) -> Result<Value, SetError> {
        let mut values = Map::new();
        set(&mut values, expression, typing).map(|_| values.into())
    }

    #[test]
    fn expressions_are_read_as_helm_reads_them() {
        use Typing::{Inferred, Json, Literal};
        for (typing, expression, expected) in [
            (Inferred, "", json!({})),
            (Inferred, "a.b=x=y,c=,", json!({"a": {"b": "x=y"}, "c": ""})),
            (Inferred, r"a\.b=x\,y\\", json!({"a.b": "x,y\\"})),
            (
                Inferred,
                "a={TRUE,null,0,007,-7,1.5}",
                json!({"a": [true, null, 0, "007", -7, "1.5"]}),
            ),
            (Inferred, "a=9223372036854775808", json!({"a": "9223372036854775808"})),
            (Inferred, "a[1].b=x,a[0][1]=y", json!({"a": [[null, "y"], {"b": "x"}]})),
            (Inferred, "a[0]=1,a[0].b=", json!({"a": [{"b": ""}]})),
            (Typing::String, "a=1,b={true}", json!({"a": "1", "b": ["true"]})),
            (Json, r#"a= {"b":[1,2]} ,c=,d=1"#, json!({"a": {"b": [1, 2]}, "c": null, "d": 1})),
            (Json, r#" {"a": 1}"#, json!({"a": 1})),
            (Literal, r"a[0].b={1},c=\d", json!({"a": [{"b": r"{1},c=\d"}]})),
        ] {
            assert_eq!(applied(expression, typing), Ok(expected), "{expression}");
        }
    }

    #[test]
    fn only_inferred_integers_that_remain_are_reported() {
        let mut values = map(json!({"file": 1, "list": [1]}));
        let expression = "a/b~=1,list[1]=2,many={x,3},gone=4,gone=text,twice=5,twice=6";
        let integers = set(&mut values, expression, Typing::Inferred).unwrap();
        assert_eq!(integers, ["/a~1b~0", "/list/1", "/many/1", "/twice"]);
        assert_eq!(values["list"], json!([1, 2]));
        assert_eq!(set(&mut values, "a=1", Typing::Json), Ok(Vec::new()));
    }

    #[test]
    fn errors_name_the_key_and_quote_no_value() {
        for (typing, expression, expected) in [
            (Typing::Inferred, "a.b", r#"the key "a.b" has no value"#),
            (Typing::Inferred, "a[0]", r#"the key "a[0]" has no value"#),
            (Typing::Inferred, "a=x,hunter2", r#"follows the value of "a" has no value"#),
            (Typing::Inferred, "a=x,b[hunter2]=c", r#"follows the value of "a" has a bad index"#),
            (Typing::Inferred, "a..b=hunter2", "has an empty name"),
            (Typing::Inferred, "a[-1]=hunter2", "has a bad index"),
            (Typing::Inferred, "a[0]b=hunter2", "has a bad index"),
            (Typing::Inferred, "a={hunter2", r#"the list for "a" has no closing }"#),
            (Typing::Inferred, "a.b=hunter2,a.b.c=1", r#"because "a.b" is not a map"#),
            (Typing::Inferred, "a=null,a[0]=hunter2", r#"because "a" is not a list"#),
            (Typing::Json, "a=hunter2", r#"the value of "a" is not JSON"#),
            (Typing::Json, "{hunter2}", "is not a JSON object"),
        ] {
            let message = applied(expression, typing).unwrap_err().to_string();
            assert!(message.contains(expected) && !message.contains("hunter2"), "{message}");
        }
    }

    #[test]
    fn depth_and_list_lengths_are_limited() {
        let passes = |key: String| applied(&format!("{key}=1"), Typing::Inferred).is_ok();
        assert!(passes(format!("a{}", ".a".repeat(MAX_DOTS))));
        assert!(!passes(format!("a{}", ".a".repeat(MAX_DOTS + 1))));
        assert!(passes(format!("a[{MAX_INDEX}]")));
        assert!(!passes(format!("a[{}]", MAX_INDEX + 1)));
        assert!(!passes(format!("a{}", "[0]".repeat(MAX_SEGMENTS))));
        assert!(!passes(format!("a{}", "[65536]".repeat(4))));
    }

    #[test]
    fn maps_merge_and_everything_else_replaces() {
        let mut base = map(json!({"a": {"b": 1, "c": [1, 2], "d": 1}, "e": {"f": 1}, "g": 1}));
        merge(&mut base, map(json!({"a": {"c": [3], "d": null}, "e": 1, "g": {"h": null}})));
        assert_eq!(
            base,
            map(json!({"a": {"b": 1, "c": [3], "d": null}, "e": 1, "g": {"h": null}}))
        );
    }
}
