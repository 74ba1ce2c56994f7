//! Helpers for formatting messages and checking names.

use std::{borrow::Cow, error::Error, fmt::Display};

/// Joins the first few items and counts the rest, so that a message stays readable and bounded.
pub fn some_of(items: impl IntoIterator<Item = impl Display>) -> String {
    const SHOWN: usize = 8;
    let mut items = items.into_iter();
    let shown: Vec<String> = items.by_ref().take(SHOWN).map(|i| i.to_string()).collect();
    match items.count() {
        0 if shown.is_empty() => "none".into(),
        0 => shown.join(", "),
        rest => format!("{} and {rest} more", shown.join(", ")),
    }
}

/// "1 bundle", "2 bundles".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// "512 B", "1.5 MiB".
pub fn size(bytes: u64) -> String {
    let units = [(40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")];
    match units.into_iter().find(|(shift, _)| bytes >> shift > 0) {
        Some((shift, unit)) => {
            let tenths = (u128::from(bytes) * 10) >> shift;
            format!("{}.{} {unit}", tenths / 10, tenths % 10)
        }
        None => format!("{bytes} B"),
    }
}

/// Truncates text to at most `limit` bytes, ending it with `...`.
pub fn clip(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        return text.into();
    }
    let end = text.floor_char_boundary(limit.saturating_sub(3));
    format!("{}...", &text[..end])
}

/// Escapes control characters, so text from a bundle or server cannot inject terminal commands.
pub fn printable(text: &str) -> Cow<'_, str> {
    let needs_escape = |c: char| c.is_control() && c != '\n';
    if !text.contains(needs_escape) {
        return text.into();
    }
    let escape = |c: char| {
        if needs_escape(c) { c.escape_default().to_string() } else { c.to_string() }
    };
    text.chars().map(escape).collect::<String>().into()
}

/// The innermost error's message. HTTP libraries keep the useful detail there.
pub fn root_cause(error: &dyn Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

/// The candidate that `typed` is most likely a misspelling of.
pub fn closest<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    candidates
        .into_iter()
        .map(|candidate| (strsim::jaro_winkler(typed, candidate), candidate))
        .filter(|(similarity, _)| *similarity > 0.85)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, candidate)| candidate)
}

/// Whether `name` is an RFC 1123 label, as namespaces and packages must be.
pub fn is_dns_label(name: &str) -> bool {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    (1..=63).contains(&name.len()) && name.chars().all(allowed) && name.trim_matches('-') == name
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_lists_are_counted() {
        assert_eq!(some_of(1..=10), "1, 2, 3, 4, 5, 6, 7, 8 and 2 more");
    }

    #[test]
    fn sizes_take_the_largest_unit_that_fits() {
        assert_eq!([1023, 1536, 5 << 30].map(size), ["1023 B", "1.5 KiB", "5.0 GiB"]);
    }

    #[test]
    fn clipping_respects_characters() {
        assert_eq!(clip("ééééé", 8), "éé...");
    }

    #[test]
    fn control_characters_are_escaped() {
        assert_eq!(printable("a\x1b[2J\r\nb"), "a\\u{1b}[2J\\r\nb");
    }
}
