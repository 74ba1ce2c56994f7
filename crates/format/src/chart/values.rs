//! The values that a user gives to a chart.

use std::collections::BTreeSet;

use json_patch::jsonptr::Pointer;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::set::{self, SetError, Typing};
use crate::document;

/// From here on, a template prints a float with an exponent.
pub(super) const SMALLEST_WITH_EXPONENT: u64 = 1_000_000;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Values {
    pub tree: Map<String, Value>,
    /// The JSON Pointers of what `--set` has made an integer. Helm reads every number in a file as
    /// a float, and so prints 1000000 as 1e+06.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub integers: BTreeSet<String>,
}

/// A parser's own message is left out, since it quotes the text.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum InvalidValues {
    #[error("it is not valid YAML or JSON; `helm lint --values FILE` shows where")]
    Syntax,
    #[error("the document at line {0} is not a map; write the values as `key: value`")]
    NotAMap(usize),
}

impl Values {
    /// The documents of a file are merged in order.
    pub fn parse(bytes: &[u8]) -> Result<Self, InvalidValues> {
        Self::from_documents(document::read(bytes).map_err(|_| InvalidValues::Syntax)?)
    }

    /// Helm 3 reads only the first document, even if that is empty.
    pub fn parse_first(bytes: &[u8]) -> Result<Self, InvalidValues> {
        let text = document::decode(bytes).map_err(|_| InvalidValues::Syntax)?;
        let mut documents = document::read(bytes).map_err(|_| InvalidValues::Syntax)?;
        documents.truncate(1);
        documents
            .retain(|it| text.lines().take(it.line).filter(|it| it.starts_with("---")).count() < 2);
        Self::from_documents(documents)
    }

    fn from_documents(documents: Vec<document::Document>) -> Result<Self, InvalidValues> {
        let mut values = Self::default();
        for document in documents {
            let Value::Object(tree) = document.value else {
                return Err(InvalidValues::NotAMap(document.line));
            };
            values.merge(tree.into());
        }
        Ok(values)
    }

    pub fn merge(&mut self, over: Self) {
        self.integers.retain(|pointer| lookup(&over.tree, pointer).is_none());
        self.integers.extend(over.integers);
        set::merge(&mut self.tree, over.tree);
    }

    pub fn set(&mut self, expression: &str, typing: Typing) -> Result<(), SetError> {
        self.integers.extend(set::set(&mut self.tree, expression, typing)?);
        Ok(())
    }

    /// Those of [`Self::integers`] that Helm would print differently if they came from a file.
    pub fn large_integers(&self) -> impl Iterator<Item = &String> {
        self.integers.iter().filter(|pointer| {
            let number = lookup(&self.tree, pointer).and_then(Value::as_i64);
            number.is_some_and(|it| it.unsigned_abs() >= SMALLEST_WITH_EXPONENT)
        })
    }

    /// The arguments of `--set` that make Helm read [`Self::integers`] as integers.
    pub fn integer_expressions(&self) -> Vec<String> {
        let expression = |pointer: &String| {
            let number = lookup(&self.tree, pointer)?.as_i64()?;
            let (mut path, mut parent) = (String::new(), None::<&Value>);
            for key in keys(pointer) {
                parent = Some(if let Some(Value::Array(items)) = parent {
                    path = format!("{path}[{key}]");
                    items.get(key.parse::<usize>().ok()?)?
                } else {
                    path.extend(parent.map(|_| '.'));
                    for c in key.chars() {
                        path.extend(r"\.,=[".contains(c).then_some('\\').into_iter().chain([c]));
                    }
                    parent.map_or(self.tree.get(&key), |parent| parent.get(&key))?
                });
            }
            Some(format!("{path}={number}"))
        };
        self.integers.iter().filter_map(expression).collect()
    }
}

impl From<Map<String, Value>> for Values {
    fn from(tree: Map<String, Value>) -> Self {
        Self { tree, integers: BTreeSet::new() }
    }
}

fn keys(pointer: &str) -> impl Iterator<Item = String> {
    let tokens = Pointer::parse(pointer).into_iter().flat_map(Pointer::tokens);
    tokens.map(|token| token.decoded().into_owned())
}

fn lookup<'a>(tree: &'a Map<String, Value>, pointer: &str) -> Option<&'a Value> {
    let rest = pointer.match_indices('/').nth(1).map_or("", |(at, _)| &pointer[at..]);
    tree.get(&keys(pointer).next()?)?.pointer(rest)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn helm_3_reads_only_the_first_document_of_files_that_were_joined() {
        let keys =
            |values: Result<Values, _>| values.unwrap().tree.keys().cloned().collect::<String>();
        for (file, first, all) in [
            ("\u{feff}a: 1\n---\n\u{feff}b: 1\n", "a", "ab"),
            ("# comment\n---\na: 1\n", "a", "a"),
            ("---\n# comment\n---\nb: 1\n", "", "b"),
        ] {
            assert_eq!(keys(Values::parse_first(file.as_bytes())), first);
            assert_eq!(keys(Values::parse(file.as_bytes())), all);
        }
    }

    #[test]
    fn a_file_as_people_save_it_reads_like_a_clean_one() {
        let saved =
            "\u{feff}# note\r\n---\r\na: {b: 1, c: [1]}\r\n---\r\n---\r\na: {c: [2], d: null}\r\n";
        let values = Values::parse(saved.as_bytes()).unwrap();
        assert_eq!(Value::Object(values.tree), json!({"a": {"b": 1, "c": [2], "d": null}}));
        assert!(Values::parse(b"# nothing").unwrap().tree.is_empty());
        assert_eq!(Values::parse(b"- a").err(), Some(InvalidValues::NotAMap(1)));
    }

    #[test]
    fn an_integer_stays_one_until_a_file_replaces_it() {
        let mut values = Values::default();
        values.set(r"a.b\.c[1].d=1000000,e=2,f=3", Typing::Inferred).unwrap();
        assert_eq!(values.large_integers().collect::<Vec<_>>(), ["/a/b.c/1/d"]);
        values.set("f=x", Typing::Inferred).unwrap();
        values.merge(Values::parse(b"e: 4").unwrap());
        assert_eq!(values.integer_expressions(), [r"a.b\.c[1].d=1000000"]);
    }
}
