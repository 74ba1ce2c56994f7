//! A container's environment variables, whose order matters.
//!
//! The kubelet goes through the list once. It replaces each `$(NAME)` with the value that the
//! variable has at that point, and the last definition of a name is the one that the process sees.

use std::ops::Range;

use oplift_api::json::{Edit, text};
use serde_json::Value;

/// Leaves one definition of each name, and every variable with the value that it had.
pub fn drop_repeats(variables: &mut Vec<Value>) {
    let mut position = 0;
    while let Some(variable) = variables.get(position) {
        let later = &variables[position + 1..];
        let Some(distance) = later.iter().position(|it| it["name"] == variable["name"]) else {
            position += 1;
            continue;
        };
        let name = text(&variable["name"]).to_owned();
        // The next definition is included, as in `PATH=$(PATH):/bin`.
        let readers = position + 1..=position + 1 + distance;
        let is_read = variables[readers.clone()].iter().any(|it| refers_to(it, &name));
        let value = text(&variable["value"]).to_owned();
        let is_literal = variable["valueFrom"].is_null() && !value.contains('$');
        if is_read && !is_literal {
            let alias = unused_name(&name, variables);
            substitute(&mut variables[readers], &name, &format!("$({alias})"));
            variables[position].set(&["name"], alias);
        } else {
            substitute(&mut variables[readers], &name, &value);
            variables.remove(position);
        }
    }
}

/// Each addition replaces the variables of its name in place, as in OLM. It is appended instead where
/// that would hide one addition from another that refers to it.
pub fn merge(variables: &mut Vec<Value>, additions: &[Value]) {
    for (count, addition) in additions.iter().enumerate() {
        let name = text(&addition["name"]);
        let first = variables.iter().position(|it| it["name"] == name);
        let from_there = &variables[first.unwrap_or(variables.len())..];
        let earlier = &additions[..count];
        let added_from_there = || from_there.iter().filter(|it| earlier.contains(it));
        let reads_later = added_from_there().any(|it| refers_to(addition, text(&it["name"])));
        let was_read = added_from_there().any(|it| it["name"] == name)
            && added_from_there().any(|it| refers_to(it, name));
        if first.is_none() || reads_later || was_read {
            variables.push(addition.clone());
        } else {
            variables
                .iter_mut()
                .filter(|it| it["name"] == name)
                .for_each(|it| it.clone_from(addition));
        }
    }
}

fn refers_to(variable: &Value, name: &str) -> bool {
    !references(text(&variable["value"]), name).is_empty()
}

fn substitute(variables: &mut [Value], name: &str, replacement: &str) {
    for variable in variables {
        if let Some(Value::String(value)) = variable.get_mut("value") {
            for reference in references(value, name).into_iter().rev() {
                value.replace_range(reference, replacement);
            }
        }
    }
}

/// Where `value` has `$(name)`. `$$` stands for a dollar sign.
fn references(value: &str, name: &str) -> Vec<Range<usize>> {
    let (mut found, mut rest) = (Vec::new(), value);
    while let Some((_, after)) = rest.split_once('$') {
        let start = value.len() - after.len() - 1;
        rest = after.strip_prefix('$').unwrap_or(after);
        if let Some((inside, tail)) = after.strip_prefix('(').and_then(|it| it.split_once(')')) {
            if inside == name {
                found.push(start..value.len() - tail.len());
            }
            rest = tail;
        }
    }
    found
}

fn unused_name(name: &str, variables: &[Value]) -> String {
    let mut unused = format!("{name}_EARLIER");
    while variables.iter().any(|it| it["name"] == unused || refers_to(it, &unused)) {
        unused.push('_');
    }
    unused
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// From `NAME=value` words, where the value `secret` stands for a `valueFrom`.
    fn list(words: &str) -> Vec<Value> {
        let variable = |word: &str| match word.split_once('=').unwrap() {
            (name, "secret") => json!({"name": name, "valueFrom": {}}),
            (name, value) => json!({"name": name, "value": value}),
        };
        words.split(' ').map(variable).collect()
    }

    #[test]
    fn a_reference_keeps_the_value_that_it_had_before_the_repeat() {
        for (written, expected) in [
            ("A=1 B=2 A=3 C=$(A)", "B=2 A=3 C=$(A)"),
            ("A=secret A=2", "A=2"),
            ("A=1 B=$(A)$$(A)$(AB)$(A A=2", "B=1$$(A)$(AB)$(A A=2"),
            ("P=a P=$(P):b P=$(P):c", "P=a:b:c"),
            ("A=secret B=$(A) A=$(A)!", "A_EARLIER=secret B=$(A_EARLIER) A=$(A_EARLIER)!"),
            ("A=$(X) X=1 A=$(A) A_EARLIER=2", "A_EARLIER_=$(X) X=1 A=$(A_EARLIER_) A_EARLIER=2"),
        ] {
            let mut variables = list(written);
            drop_repeats(&mut variables);
            assert_eq!(variables, list(expected), "{written}");
        }
    }

    #[test]
    fn every_addition_takes_effect() {
        for (shipped, added, expected) in [
            ("A=1 B=2", "A=3 C=4", "A=3 B=2 C=4"),
            ("A=1 B=$(A) A=2", "A=3", "B=3 A=3"),
            ("A=1 B=2", "A=3 A=4", "A=4 B=2"),
            ("A=1 B=2", "C=3 A=$(C)", "B=2 C=3 A=$(C)"),
            ("A=1", "P=a P=$(P):b", "A=1 P=a:b"),
            ("A=1", "A=2 B=$(A) A=3", "B=2 A=3"),
        ] {
            let mut variables = list(shipped);
            merge(&mut variables, &list(added));
            drop_repeats(&mut variables);
            assert_eq!(variables, list(expected), "{added}");
        }
    }
}
