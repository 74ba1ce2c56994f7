//! Parses `skipRange` and `versionRange`, which use the grammar of Go's blang/semver.
//!
//! Published catalogs depend on its quirks, so they are kept: one-character words are dropped, and
//! any word containing an `x` is treated as a wildcard.

use std::{cmp::Ordering, str::FromStr};

use super::{RangeError, RangeSyntaxError, Version};

/// A range as catalogs write it. Pre-releases are ordinary versions here.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CatalogRange {
    any_of: Vec<Vec<Bound>>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
struct Bound {
    accepts: &'static [Ordering],
    version: Version,
}

impl CatalogRange {
    pub fn contains(&self, version: &Version) -> bool {
        let holds = |bound: &Bound| {
            let ordering = version.cmp_precedence(&bound.version);
            bound.accepts.contains(&ordering)
        };
        self.any_of.iter().any(|all| all.iter().all(holds))
    }
}

impl FromStr for CatalogRange {
    type Err = RangeError;

    fn from_str(text: &str) -> Result<Self, RangeError> {
        words(text)
            .split(|word| word == "||")
            .map(parse_alternative)
            .collect::<Result<_, _>>()
            .map(|any_of| Self { any_of })
            .map_err(|cause| RangeError {
                text: text.into(),
                cause,
                example: "\">=1.2.0 <1.3.0\", with full versions and no leading v",
            })
    }
}

/// Splits at spaces, except those that follow an operator.
fn words(text: &str) -> Vec<String> {
    let mut words: Vec<String> = Vec::new();
    for piece in text.split(' ').filter(|piece| !piece.is_empty()) {
        match words.last_mut() {
            Some(word) if word.ends_with(['<', '>', '=']) => word.push_str(piece),
            _ => words.push(piece.into()),
        }
    }
    words.retain(|word| word.len() > 1);
    words
}

fn parse_alternative(words: &[String]) -> Result<Vec<Bound>, RangeSyntaxError> {
    if words.is_empty() {
        return Err(RangeSyntaxError::MissingComparison);
    }
    let mut bounds = Vec::new();
    for word in words {
        let first_digit = word
            .find(|c: char| c.is_ascii_digit())
            .ok_or_else(|| RangeSyntaxError::MissingVersion(word.clone()))?;
        let (operator, version) = word.split_at(first_digit);
        if word.contains('x') {
            bounds.extend(wildcard(operator, version)?);
        } else {
            bounds.push(bound(operator, parse_strict(version)?)?);
        }
    }
    Ok(bounds)
}

fn wildcard(operator: &str, pattern: &str) -> Result<Vec<Bound>, RangeSyntaxError> {
    let mut filled = pattern.replacen(".x.x", ".x", 1).replacen(".x", ".0", 1);
    if filled.split('.').count() == 2 {
        filled.push_str(".0");
    }
    let first = parse_strict(&filled)?;
    let upper_bound = match pattern.split('.').collect::<Vec<_>>()[..] {
        [_, "x"] => Ok(Version::new(first.major.saturating_add(1), 0, 0)),
        [_, _, "x"] => Ok(Version::new(first.major, first.minor.saturating_add(1), 0)),
        _ => Err(RangeSyntaxError::MisplacedWildcard(pattern.into())),
    };
    let comparisons = match operator {
        ">=" | "<" => vec![(operator, first)],
        ">" => vec![(">=", upper_bound?)],
        "<=" => vec![("<", upper_bound?)],
        "" | "=" | "==" => vec![(">=", first), ("<", upper_bound?)],
        "!" | "!=" => vec![("<", first), (">=", upper_bound?)],
        _ => vec![("=", first)],
    };
    comparisons.into_iter().map(|(operator, version)| bound(operator, version)).collect()
}

fn bound(operator: &str, version: Version) -> Result<Bound, RangeSyntaxError> {
    use Ordering::{Equal, Greater, Less};
    let accepts: &[Ordering] = match operator {
        "" | "=" | "==" => &[Equal],
        "!" | "!=" => &[Less, Greater],
        "<" => &[Less],
        "<=" => &[Less, Equal],
        ">" => &[Greater],
        ">=" => &[Greater, Equal],
        _ => return Err(RangeSyntaxError::UnknownOperator(operator.into())),
    };
    Ok(Bound { accepts, version })
}

fn parse_strict(text: &str) -> Result<Version, RangeSyntaxError> {
    Version::parse(text).map_err(|error| RangeSyntaxError::InvalidSemver {
        text: text.into(),
        cause: error.to_string(),
    })
}
