//! Reads the advice in one of oplift's messages as a user would, so that a test can follow it.

use serde_json::{Value, json};

/// An edit of a Subscription that a message advises.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Edit {
    /// Like `spec.upgrade.accept`.
    pub field: String,
    /// What to do with it.
    pub verb: Verb,
    /// The values to choose from. Empty if the message leaves the value to the user.
    pub values: Vec<String>,
}

/// What an [`Edit`] does with its field.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    /// "set FIELD to VALUE"
    Set,
    /// "add VALUE to FIELD"
    Add,
    /// "remove VALUE from FIELD"
    Remove,
    /// "remove FIELD", "leave out FIELD" or "until FIELD is removed"
    Unset,
}

/// The commands in backticks.
pub fn commands(message: &str) -> impl Iterator<Item = &str> {
    let quoted = message.split('`').skip(1).step_by(2);
    quoted.filter(|text| text.starts_with("oplift ") || text.starts_with("kubectl "))
}

/// The edits, in the order of the message.
pub fn edits(message: &str) -> Vec<Edit> {
    let edit = |(at, _): (usize, &str)| {
        let (field, after) = message[at..].split_once(' ').unwrap_or((&message[at..], ""));
        let before: Vec<&str> = message[..at].split_whitespace().rev().take(3).collect();
        let (verb, values) = match before[..] {
            ["set", ..] => (Verb::Set, values(after.strip_prefix("to ")?)),
            ["to", value, "add"] => (Verb::Add, vec![value.into()]),
            ["from", value, "remove"] => (Verb::Remove, vec![value.into()]),
            ["remove" | "until", ..] | ["out", "leave", ..] => (Verb::Unset, Vec::new()),
            _ => return None,
        };
        Some(Edit { field: without_punctuation(field).into(), verb, values })
    };
    message.match_indices("spec.").filter_map(edit).collect()
}

fn values(text: &str) -> Vec<String> {
    let words: Vec<&str> = text.split_whitespace().collect();
    let values = match words[..] {
        _ if text.starts_with('"') => text.split('"').skip(1).take(1).collect(),
        ["one", "of:", ref list @ ..] => {
            let last = list.iter().position(|word| !word.ends_with(','));
            let list = list.iter().take(last.map_or(list.len(), |last| last + 1));
            list.copied().filter(|word| *word != "or").collect()
        }
        ["one" | "another", ..] | [] => Vec::new(),
        [first, "or", second, ..] if second.starts_with(char::is_uppercase) => vec![first, second],
        ["allow", value, ..] | [value, ..] => vec![value],
    };
    values.into_iter().map(|value| without_punctuation(value).into()).collect()
}

fn without_punctuation(word: &str) -> &str {
    word.trim_end_matches([',', ';', '.'])
}

impl Edit {
    /// Makes the edit in a Subscription, with this value.
    pub fn apply(&self, subscription: &mut Value, value: &str) {
        let field = self.field.split('.').fold(subscription, |parent, key| &mut parent[key]);
        let others = field.as_array().into_iter().flatten().filter(|item| *item != value).cloned();
        *field = match self.verb {
            Verb::Set => value.into(),
            Verb::Add => others.chain([json!(value)]).collect(),
            Verb::Remove => others.collect(),
            Verb::Unset => Value::Null,
        };
    }
}
