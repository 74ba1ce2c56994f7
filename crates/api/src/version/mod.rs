//! Versions and the two range grammars of the OLM world.
//!
//! The grammars disagree on everyday input (`1.2`, `<2.0.0` against a pre-release), and neither is
//! the `semver` crate's, so each has its own type and neither converts to the other.

mod catalog_range;
mod constraint;
#[cfg(test)]
mod tests;

pub use catalog_range::CatalogRange;
pub use constraint::Constraint;
pub use semver::Version;

/// The CRD pattern for a version. It admits only what [`Version`] parses: 19 digits fit a `u64`.
pub(crate) const VERSION_PATTERN: &str = concat!(
    r"^(0|[1-9][0-9]{0,18})(\.(0|[1-9][0-9]{0,18})){2}",
    r"(-(0|[1-9][0-9]*|[0-9]*[a-zA-Z-][0-9a-zA-Z-]*)",
    r"(\.(0|[1-9][0-9]*|[0-9]*[a-zA-Z-][0-9a-zA-Z-]*))*)?",
    r"(\+[0-9a-zA-Z-]+(\.[0-9a-zA-Z-]+)*)?$",
);

/// Text that is not a range in the grammar it was read with.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not a version range: {cause}; write it like {example}")]
pub struct RangeError {
    text: String,
    cause: RangeSyntaxError,
    example: &'static str,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
enum RangeSyntaxError {
    #[error("a comparison is missing")]
    MissingComparison,
    #[error("{0:?} needs a version")]
    MissingVersion(String),
    #[error("\"-\" needs a version after it")]
    MissingUpperBound,
    #[error("{0:?} is not a version")]
    InvalidVersion(String),
    #[error("{text:?} is not a version ({cause})")]
    InvalidSemver { text: String, cause: String },
    #[error("{0:?} is not an operator")]
    UnknownOperator(String),
    #[error("the x in {0:?} is read as a misplaced wildcard")]
    MisplacedWildcard(String),
}

/// Reads a version the way OLM reads a ClusterServiceVersion's: `v1.02` is `1.2.0`.
pub fn parse_tolerant(text: &str) -> Result<Version, semver::Error> {
    let text = text.trim();
    let text = text.strip_prefix('v').unwrap_or(text);
    let (core, suffix) = text.split_at(text.find(['-', '+']).unwrap_or(text.len()));
    let mut numbers: Vec<String> = core
        .split('.')
        .map(|part| part.parse::<u64>().map_or(part.into(), |n| n.to_string()))
        .collect();
    if suffix.is_empty() && numbers.len() < 3 {
        numbers.resize(3, "0".into());
    }
    format!("{}{suffix}", numbers.join(".")).parse()
}

/// Parses an image tag as a version. Tags cannot contain `+`, so `_` is used in its place.
pub fn from_tag(tag: &str) -> Option<Version> {
    let text = tag.strip_prefix('v').unwrap_or(tag);
    text.replace('_', "+").parse().ok()
}

/// The version without its pre-release and build parts.
pub fn core(version: &Version) -> Version {
    Version::new(version.major, version.minor, version.patch)
}
