//! A filter that is refused or warned of passes after the change that its message advises.

use super::*;

#[test]
fn about_the_range_of_a_filter() {
    let patches = "{name: 1.0.0}, {name: 1.0.1}, {name: 1.0.2, skips: [1.0.0, 1.0.1]}";
    for (entries, range, advice, followed) in [
        (patches, "<1.0.2", "add 1.0.2, to which they all lead", "<1.0.2 || 1.0.2"),
        (patches, "<1.0.2", "or keep only one", "1.0.1"),
        (CHAIN, ">=1.2", "from 1.0.0; if one of them is installed, put it in", ">=1.2 || 1.0.0"),
    ] {
        let source = catalog(&package("p", &[("stable", entries)], &[]));
        let filter = |range| filtered(&source, &[&format!("p@{range}")]).map(|(_, notes)| notes);
        let message = filter(range).unwrap_or_else(|error| error.to_string());
        assert!(message.contains(advice), "{message}");
        let notes = filter(followed).unwrap();
        assert!(!notes.contains(advice), "{notes}");
    }
}
