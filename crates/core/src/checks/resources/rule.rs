//! Tells which rule of a schema the API server's message is about.
//!
//! The message also holds the rule's parameters, such as an enum's values, and for a CEL rule it is
//! the author's own text. Both change between releases while the violation stays the same.

use std::collections::BTreeSet;

use oplift_api::json::{items, text};
use serde_json::Value;

/// How the messages for each keyword begin, in the supported versions of Kubernetes.
const KEYWORDS: [(&str, &[&str]); 9] = [
    ("enum", &["supported values"]),
    ("pattern", &["should match"]),
    ("maximum", &["should be less than"]),
    ("minimum", &["should be greater than"]),
    ("multipleOf", &["should be a multiple of"]),
    ("maxLength", &["may not be more than", "may not be longer than", "should be at most"]),
    ("minLength", &["should be at least"]),
    ("maxItems or maxProperties", &["must have at most", "should have at most"]),
    ("minItems or minProperties", &["must have at least", "should have at least"]),
];

/// The rules of one schema.
#[derive(Debug)]
pub(super) struct SchemaRules<'a> {
    cel: Vec<&'a Value>,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rule {
    Keyword(&'static str),
    /// The expression, without its white space.
    Cel(String),
}

impl<'a> SchemaRules<'a> {
    pub fn from_schema(schema: &'a Value) -> Self {
        let (mut cel, mut schemas) = (Vec::new(), vec![schema]);
        while let Some(schema) = schemas.pop() {
            cel.extend(items(&schema["x-kubernetes-validations"]));
            schemas.extend(schema["properties"].as_object().into_iter().flat_map(|it| it.values()));
            schemas
                .extend(["items", "additionalProperties"].iter().filter_map(|it| schema.get(it)));
        }
        Self { cel }
    }

    /// The rules that can have this message.
    pub fn behind(&self, message: &str) -> BTreeSet<Rule> {
        let cel_rules = |is_source: &dyn Fn(&Value) -> bool| -> BTreeSet<Rule> {
            let sources = self.cel.iter().filter(|it| is_source(it));
            sources.map(|it| Rule::Cel(text(&it["rule"]).split_whitespace().collect())).collect()
        };
        let stated = cel_rules(&|it| match it["message"].as_str() {
            Some(own) => own.trim() == message,
            None => message.strip_prefix("failed rule: ") == Some(text(&it["rule"]).trim()),
        });
        if !stated.is_empty() {
            return stated;
        }
        let begins = |starts: &[&str]| starts.iter().any(|start| message.starts_with(start));
        match KEYWORDS.into_iter().find(|(_, starts)| begins(starts)) {
            Some((keyword, _)) => [Rule::Keyword(keyword)].into(),
            None if is_of_structure(message) => BTreeSet::new(),
            None => cel_rules(&|it| it["messageExpression"].is_string()),
        }
    }
}

/// These messages have no parameter that could change while the rule stays.
fn is_of_structure(message: &str) -> bool {
    ["must be of type", "required value", "duplicate value"]
        .iter()
        .any(|it| message.starts_with(it))
}
