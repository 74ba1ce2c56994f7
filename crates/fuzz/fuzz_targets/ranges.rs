//! Any text is either refused as a range, or answers for any version.

#![no_main]

use oplift_api::version::{self, CatalogRange, Constraint, Version};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (range, version) = text.split_once('@').unwrap_or((text, ""));
    let version = version::parse_tolerant(version).unwrap_or(Version::new(1, 2, 3));
    if let Ok(range) = range.parse::<CatalogRange>() {
        range.contains(&version);
    }
    if let Ok(constraint) = range.parse::<Constraint>() {
        let reread: Constraint = constraint.to_string().parse().unwrap();
        assert_eq!(reread.allows(&version), constraint.allows(&version));
    }
});
