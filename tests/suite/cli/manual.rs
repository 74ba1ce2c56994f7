//! The manual keeps up with the code.

use std::collections::BTreeSet;

#[test]
fn troubleshooting_has_a_row_for_each_reason_and_no_other() {
    let source = include_str!("../../../crates/api/src/conditions.rs").lines();
    let body =
        source.skip_while(|line| *line != "pub enum Reason {").take_while(|line| *line != "}");
    let variants = body.filter_map(|line| line.trim().strip_suffix(','));
    let reasons: BTreeSet<&str> = variants.filter(|line| !line.starts_with("//")).collect();

    let rows = include_str!("../../../docs/guides/troubleshooting.md").lines();
    let keys = rows.filter_map(|row| row.strip_prefix("| `")?.split_once("` |"));
    let explained: BTreeSet<&str> = keys.flat_map(|(key, _)| key.split("`, `")).collect();

    let unmatched: Vec<_> = reasons.symmetric_difference(&explained).collect();
    assert!(reasons.contains("Blocked") && unmatched.is_empty(), "{unmatched:?}");
}
