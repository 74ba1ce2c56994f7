//! Drops the unused fields of each version before the YAML parser sees them. They are most of a real
//! index, and the parser is many times slower than a search for the end of a line.
//!
//! In YAML's block style, a field ends at the first line that is indented no further than its key and
//! is not an item of its list. Lines in any layout other than this one pass unchanged:
//!
//! ```yaml
//! entries:
//!   chart:
//!   - field: value
//!     field: value
//! ```

use super::FIELDS;

#[derive(Default)]
pub(super) struct Skim {
    is_in_entries: bool,
    is_in_versions: bool,
    chart_indent: Option<usize>,
    version_indent: Option<usize>,
    field_indent: Option<usize>,
    /// Whether the last line was of an unused field.
    pub is_dropping: bool,
}

impl Skim {
    /// Removes from the next line what belongs to an unused field.
    pub fn apply(&mut self, line: &mut String) {
        match self.advance(line) {
            Some(dash) if self.is_dropping => line.replace_range(dash + 1.., "\n"),
            None if self.is_dropping => line.clear(),
            _ => {}
        }
    }

    /// Returns the position of the dash, if the line starts a version.
    fn advance(&mut self, line: &str) -> Option<usize> {
        let content = line.trim_start_matches(' ');
        let indent = line.len() - content.len();
        if content.starts_with('#') || content.trim_ascii_start().is_empty() {
            return None;
        }
        let item = content.strip_prefix('-').filter(|rest| starts_with_space(rest));
        match self.field_indent {
            Some(field) if indent > field || (indent == field && item.is_some()) => return None,
            Some(field) if indent == field => {
                self.is_dropping = is_unused(content);
                return None;
            }
            _ => (self.field_indent, self.is_dropping) = (None, false),
        }
        if indent == 0 {
            let is_in_entries = content.trim_ascii_end() == "entries:";
            *self = Self { is_in_entries, ..Self::default() };
            return None;
        }
        if !self.is_in_entries {
            return None;
        }
        if indent <= *self.chart_indent.get_or_insert(indent) && item.is_none() {
            self.is_in_versions =
                split_key(content).is_some_and(|(_, value)| value.trim_ascii().is_empty());
            self.version_indent = None;
            return None;
        }
        let fields = item.unwrap_or_default().trim_start_matches(' ');
        self.is_in_versions &=
            indent == *self.version_indent.get_or_insert(indent) && split_key(fields).is_some();
        if !self.is_in_versions {
            return None;
        }
        self.field_indent = Some(line.len() - fields.len());
        self.is_dropping = is_unused(fields);
        Some(indent)
    }
}

fn is_unused(field: &str) -> bool {
    split_key(field).is_some_and(|(key, _)| !FIELDS.contains(&key))
}

/// Splits `key: value`, if the key is a plain word.
fn split_key(content: &str) -> Option<(&str, &str)> {
    let (key, value) = content.split_once(':')?;
    let is_word = key.starts_with(|first: char| first.is_ascii_alphanumeric())
        && key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    (is_word && starts_with_space(value)).then_some((key, value))
}

fn starts_with_space(text: &str) -> bool {
    text.bytes().next().is_none_or(|byte| byte.is_ascii_whitespace())
}
