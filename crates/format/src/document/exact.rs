//! Writes YAML from which oplift and kubectl both read back exactly the same JSON.
//!
//! Parsers disagree about unusual plain and block scalars, so everything but an ordinary word or
//! phrase is written in double quotes, on one line.

use std::fmt::Write;

use serde_json::Value;

/// YAML allows a key of 1024 characters before it needs `?`.
const SIMPLE_KEY_BYTES: usize = 1000;

/// Words that some parser takes for a boolean, a null or a number.
const RESERVED: [&str; 12] =
    ["y", "n", "yes", "no", "on", "off", "true", "false", "null", "nan", "inf", "infinity"];

/// What is indented further is written on one line, since indentation grows with the square of the
/// depth.
const WIDEST_INDENT: usize = 128;

/// One document with a separator before it, so that documents can be concatenated.
pub fn to_exact_yaml(value: &Value) -> String {
    let mut text = String::from("---\n");
    write_node(&mut text, value, 0);
    text
}

/// One line that is JSON too, unless it has a very long key. Not all JSON is YAML: that forbids some
/// characters, and reads others as line breaks.
pub fn to_flow_yaml(value: &Value) -> String {
    let mut text = String::new();
    write_flow(&mut text, value);
    text
}

fn write_flow(out: &mut String, value: &Value) {
    match value {
        Value::Object(fields) => {
            out.push('{');
            for (index, (key, field)) in fields.iter().enumerate() {
                let key = quoted(key);
                out.push_str(if index == 0 { "" } else { "," });
                out.push_str(if key.len() > SIMPLE_KEY_BYTES { "? " } else { "" });
                out.push_str(&key);
                out.push(':');
                write_flow(out, field);
            }
            out.push('}');
        }
        Value::Array(items) => {
            out.push('[');
            for (index, item) in items.iter().enumerate() {
                out.push_str(if index == 0 { "" } else { "," });
                write_flow(out, item);
            }
            out.push(']');
        }
        Value::String(text) => out.push_str(&quoted(text)),
        other => drop(write!(out, "{other}")),
    }
}

/// Writes a value whose first line is indented already, and ends its last line.
fn write_node(out: &mut String, value: &Value, indent: usize) {
    match value {
        _ if indent > WIDEST_INDENT => {
            write_flow(out, value);
            out.push('\n');
        }
        Value::Object(fields) if !fields.is_empty() => {
            for (index, (key, field)) in fields.iter().enumerate() {
                pad(out, if index == 0 { 0 } else { indent });
                write_field(out, key, field, indent);
            }
        }
        Value::Array(items) if !items.is_empty() => {
            for (index, item) in items.iter().enumerate() {
                pad(out, if index == 0 { 0 } else { indent });
                out.push_str("- ");
                write_node(out, item, indent + 2);
            }
        }
        Value::String(text) => drop(writeln!(out, "{}", scalar(text))),
        other => drop(writeln!(out, "{other}")),
    }
}

fn write_field(out: &mut String, key: &str, value: &Value, indent: usize) {
    let key = scalar(key);
    if key.len() > SIMPLE_KEY_BYTES {
        let _ = writeln!(out, "? {key}");
        pad(out, indent);
    } else {
        out.push_str(&key);
    }
    let below = match value {
        Value::Object(fields) if !fields.is_empty() => indent + 2,
        Value::Array(items) if !items.is_empty() => indent,
        _ => {
            out.push_str(": ");
            return write_node(out, value, indent);
        }
    };
    out.push_str(":\n");
    pad(out, below);
    write_node(out, value, below);
}

fn pad(out: &mut String, width: usize) {
    out.extend(std::iter::repeat_n(' ', width));
}

fn scalar(text: &str) -> String {
    if is_plain(text) { text.into() } else { quoted(text) }
}

fn quoted(text: &str) -> String {
    let mut quoted = String::from('"');
    for c in text.chars() {
        match c {
            '"' | '\\' => quoted.extend(['\\', c]),
            '\n' => quoted.push_str("\\n"),
            _ if needs_escape(c) => drop(write!(quoted, "\\u{:04X}", u32::from(c))),
            _ => quoted.push(c),
        }
    }
    quoted + "\""
}

fn is_plain(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '/')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || " -_./:@+=".contains(c))
        && !text.ends_with([' ', ':'])
        && !text.contains(": ")
        && !RESERVED.iter().any(|word| word.eq_ignore_ascii_case(text))
}

/// What YAML forbids in a file, or reads as a line break or a byte order mark.
fn needs_escape(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn ordinary_values_stay_plain() {
        let value = json!({"spec": {"backup": "x", "list": [{"a": 1, "b": "no"}, [], "a\nb"]}});
        let expected =
            "---\nspec:\n  backup: x\n  list:\n  - a: 1\n    b: \"no\"\n  - []\n  - \"a\\nb\"\n";
        assert_eq!(to_exact_yaml(&value), expected);
    }

    #[test]
    fn one_line_escapes_what_json_allows_and_yaml_does_not() {
        let value = json!({"a": ["é\u{7f}\u{85}\u{2028}\u{fffe}", null]});
        assert_eq!(to_flow_yaml(&value), r#"{"a":["é\u007F\u0085\u2028\uFFFE",null]}"#);
        let key = "k".repeat(1025);
        assert_eq!(to_flow_yaml(&json!({&key: 1})), format!(r#"{{? "{key}":1}}"#));
    }
}
