//! Keeps values out of the messages and diffs that may quote them.

use std::{collections::BTreeSet, fmt, ops::Range};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

pub const MASK: &str = "(hidden)";
/// Shorter text cannot be told from the rest of a message.
const SHORTEST: usize = 3;
/// Shorter text is hidden only as a whole word, and a shorter number is taken for a count or a port.
const DISTINCTIVE: usize = 6;

#[derive(Clone, Default, PartialEq)]
pub struct Redactor(BTreeSet<String>);

impl Redactor {
    /// Hides every string and long number within a value.
    pub fn add(&mut self, value: &Value) {
        match value {
            Value::Object(fields) => fields.values().for_each(|it| self.add(it)),
            Value::Array(items) => items.iter().for_each(|it| self.add(it)),
            Value::String(text) => self.add_text(text),
            Value::Number(number) if number.to_string().len() >= DISTINCTIVE => {
                self.add_text(&number.to_string());
            }
            _ => {}
        }
    }

    pub fn add_secret(&mut self, secret: &Value) {
        self.add(&secret["stringData"]);
        for encoded in secret["data"].as_object().into_iter().flat_map(|data| data.values()) {
            let decoded = BASE64_STANDARD.decode(encoded.as_str().unwrap_or_default());
            self.add(encoded);
            self.add_text(&String::from_utf8_lossy(&decoded.unwrap_or_default()));
        }
    }

    pub fn extend(&mut self, other: &Self) {
        self.0.extend(other.0.iter().cloned());
    }

    /// Shows what is public anyway, such as the names of objects.
    pub fn show_parts_of(&mut self, public: &str) {
        let (letters, _) = letters_of(public);
        self.0.retain(|hidden| {
            let (own, _) = letters_of(hidden);
            !public.contains(hidden) && (own.len() < DISTINCTIVE || !letters.contains(&own))
        });
    }

    pub fn text(&self, text: &str) -> String {
        let mut is_hidden = vec![false; text.len()];
        for hidden in &self.0 {
            for (start, _) in text.match_indices(hidden) {
                let end = start + hidden.len();
                let is_word = !text[..start].ends_with(char::is_alphanumeric)
                    && !text[end..].starts_with(char::is_alphanumeric);
                if is_word || hidden.len() >= DISTINCTIVE {
                    is_hidden[start..end].fill(true);
                }
            }
        }
        // Templates and error messages escape, quote and fold text in too many ways to list them.
        let (letters, spans) = letters_of(text);
        for hidden in self.0.iter().map(|it| letters_of(it).0).filter(|it| it.len() >= DISTINCTIVE)
        {
            for (start, _) in letters.match_indices(&hidden) {
                is_hidden[spans[start].start..spans[start + hidden.len() - 1].end].fill(true);
            }
        }
        let mut redacted = String::new();
        for (at, c) in text.char_indices() {
            if !is_hidden[at] {
                redacted.push(c);
            } else if at == 0 || !is_hidden[at - 1] {
                redacted += MASK;
            }
        }
        redacted
    }

    pub fn value(&self, value: &mut Value) {
        match value {
            Value::Object(fields) => fields.values_mut().for_each(|it| self.value(it)),
            Value::Array(items) => items.iter_mut().for_each(|it| self.value(it)),
            Value::String(text) => *text = self.text(text),
            Value::Number(number) if self.text(&number.to_string()) == MASK => *value = MASK.into(),
            _ => {}
        }
    }

    /// Also in the forms that templates and error messages give it.
    fn add_text(&mut self, text: &str) {
        let lines = text.lines().map(str::trim).filter(|it| it.len() >= SHORTEST);
        let mut forms: Vec<String> = lines.map(Into::into).collect();
        if text.len() >= SHORTEST {
            forms.push(BASE64_STANDARD.encode(text));
            forms.push(Value::from(text).to_string().trim_matches('"').into());
        }
        forms.retain(|form| !matches!(form.as_str(), "" | "true" | "false"));
        self.0.extend(forms);
    }
}

/// The letters and digits of a text, without those of escape sequences, and where each of their bytes was.
fn letters_of(text: &str) -> (String, Vec<Range<usize>>) {
    let (mut letters, mut spans) = (String::new(), Vec::new());
    let mut chars = text.char_indices();
    while let Some((at, c)) = chars.next() {
        if c == '\\' && chars.next().is_some_and(|(_, escaped)| escaped == 'u') {
            chars.nth(3);
        } else if c.is_alphanumeric() {
            letters.push(c);
            spans.resize(letters.len(), at..at + c.len_utf8());
        }
    }
    (letters, spans)
}

impl fmt::Debug for Redactor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(MASK)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_value_is_hidden_in_each_form_but_other_words_stay() {
        let mut redactor = Redactor::default();
        redactor.add(
            &json!({"a": ["pa\"ss-word", "one\nline two"], "b": 12_345_678, "c": 3, "d": "db1"}),
        );
        redactor.add_secret(&json!({"data": {"key": "c2VjcmV0LWtleQ=="}}));
        redactor.show_parts_of("db1-system");
        assert_eq!(
            redactor.text(
                r#"x"pa\"ss-word" cGEic3Mtd29yZA== none one line two 12345678 3 db1 asecret-key"#
            ),
            r#"x"(hidden)" (hidden) none (hidden) (hidden) 3 db1 a(hidden)"#
        );
    }

    #[test]
    fn a_value_is_hidden_however_it_is_escaped_or_folded() {
        let mut redactor = Redactor::default();
        redactor.add(&json!(["it's&secret", "a long phrase", 987_654_321]));
        let forms = [r"it\'s\u0026secret", "it''s&secret", "a long\n  phrase", "9.87654321"];
        assert_eq!(forms.map(|form| redactor.text(form)), [MASK; 4]);
    }
}
