use proptest::prelude::*;
use testbed::shared;

use super::*;
use crate::testing::{seeded, v};

/// The reference table gives, for a range and a version, what each Go library answers.
#[test]
fn both_grammars_agree_with_the_reference_table() {
    let Some(path) = shared("reference/olm-formats.md") else {
        return;
    };
    let reference = std::fs::read_to_string(path).unwrap();
    let rows = reference
        .lines()
        .skip_while(|line| !line.starts_with("| Range | Version |"))
        .take_while(|line| line.starts_with('|'))
        .skip(2);
    let table_cell = |answer: Result<bool, RangeError>| match answer {
        Ok(true) => "yes",
        Ok(false) => "no",
        Err(_) => "error",
    };
    let mut checked = 0;
    for row in rows {
        let cells: Vec<&str> = row.trim_start_matches("| ").split(" | ").collect();
        let range = cells[0].trim_matches('`').replace("\\|", "|");
        let version = v(cells[1]);
        let catalog = range.parse().map(|r: CatalogRange| r.contains(&version));
        let spec = range.parse().map(|r: Constraint| r.allows(&version));
        assert!(cells[2].starts_with(table_cell(catalog)), "blang: {row}");
        assert!(cells[3].starts_with(table_cell(spec)), "Masterminds: {row}");
        checked += 1;
    }
    assert!(checked >= 34, "only {checked} rows were found");
}

#[test]
fn a_catalog_range_can_exclude_one_version() {
    let range: CatalogRange = ">=1.0.0 <3.0.0 !2.0.0".parse().unwrap();
    assert!(range.contains(&v("2.0.1")));
    assert!(!range.contains(&v("2.0.0")));
}

#[test]
fn caret_and_tilde_fix_as_many_numbers_as_helm_does() {
    for (range, inside, outside) in [
        ("^1.2", "1.9.0", "2.0.0"),
        ("^0.0.3", "0.0.3", "0.0.4"),
        ("^0.0", "0.0.9", "0.1.0"),
        ("^0", "0.9.0", "1.0.0"),
        ("~1", "1.9.0", "2.0.0"),
        ("~1.29", "1.29.7", "1.30.0"),
    ] {
        let range: Constraint = range.parse().unwrap();
        assert!(range.allows(&v(inside)), "{range} {inside}");
        assert!(!range.allows(&v(outside)), "{range} {outside}");
    }
}

#[test]
fn only_a_full_bare_version_is_a_pin() {
    let is_pin = |text: &str| text.parse::<Constraint>().unwrap().is_pin();
    assert!(is_pin("1.29.1") && is_pin("=v1.29.1") && is_pin("1.0.0-rc.1"));
    assert!(!is_pin("1.29") && !is_pin(">=1.29.1") && !is_pin("1.0.0 || 2.0.0"));
}

#[test]
fn loose_versions_are_parsed_as_in_olm() {
    assert_eq!(parse_tolerant(" v1.02 ").unwrap(), v("1.2.0"));
    assert_eq!(parse_tolerant("1.19.0-0").unwrap(), v("1.19.0-0"));
    assert!(parse_tolerant("1.2-rc").is_err());
    assert_eq!(from_tag("v1.2.3_b7"), Some(v("1.2.3+b7")));
    assert_eq!(from_tag("1.2"), None);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn every_version_that_the_schema_admits_parses(text in VERSION_PATTERN.trim_matches(['^', '$'])) {
        prop_assert!(Version::parse(&text).is_ok(), "{}", text);
    }

    #[test]
    fn a_refused_range_is_quoted_in_its_error(text in "[0-9xXv*.<>=!~^|, +aé-]{0,24}") {
        let errors = [text.parse::<CatalogRange>().err(), text.parse::<Constraint>().err()];
        for error in errors.into_iter().flatten() {
            prop_assert!(error.to_string().contains(&text));
        }
    }

    #[test]
    fn the_grammars_agree_on_plain_intervals(numbers in [[0..3u64, 0..3, 0..3], [0..3u64, 0..3, 0..3], [0..3u64, 0..3, 0..3]]) {
        let [low, high, probe] = numbers.map(|[x, y, z]| Version::new(x, y, z));
        let text = format!(">={low} <{high}");
        let expected = low <= probe && probe < high;
        prop_assert_eq!(text.parse::<CatalogRange>().unwrap().contains(&probe), expected);
        prop_assert_eq!(text.parse::<Constraint>().unwrap().allows(&probe), expected);
    }
}
