//! Parses `spec.version`, which uses the grammar of Go's Masterminds/semver, like Helm and OLM v1.

use std::{cmp::Ordering, fmt, str::FromStr};

use super::{RangeError, RangeSyntaxError, Version};

/// A range or an exact pin, as people write it in a Subscription.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Constraint {
    text: String,
    any_of: Vec<Vec<Comparator>>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
struct Comparator {
    operator: VersionComparison,
    /// The version with zeros in place of wildcards.
    floor: Version,
    /// How many leading numbers were written out, from none in `*` to three.
    precision: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum VersionComparison {
    Equal,
    NotEqual,
    Less,
    AtMost,
    Greater,
    AtLeast,
    Tilde,
    Caret,
}

/// Longer spellings come first, so that the first prefix found is the right one.
const OPERATORS: [(&str, VersionComparison); 11] = [
    ("!=", VersionComparison::NotEqual),
    ("<=", VersionComparison::AtMost),
    ("=<", VersionComparison::AtMost),
    (">=", VersionComparison::AtLeast),
    ("=>", VersionComparison::AtLeast),
    ("~>", VersionComparison::Tilde),
    ("=", VersionComparison::Equal),
    ("<", VersionComparison::Less),
    (">", VersionComparison::Greater),
    ("~", VersionComparison::Tilde),
    ("^", VersionComparison::Caret),
];

impl Constraint {
    /// A pre-release matches only an alternative that itself mentions a pre-release.
    pub fn allows(&self, version: &Version) -> bool {
        self.any_of.iter().any(|all| {
            let prerelease_allowed =
                version.pre.is_empty() || all.iter().any(|c| !c.floor.pre.is_empty());
            prerelease_allowed && all.iter().all(|comparator| comparator.allows(version))
        })
    }

    /// Whether this is one exact version rather than a range.
    pub fn is_pin(&self) -> bool {
        self.pin().is_some()
    }

    /// The exact version, with the build that it names, if any. [`Self::allows`] ignores builds.
    pub fn pin(&self) -> Option<&Version> {
        let [all] = &self.any_of[..] else { return None };
        match &all[..] {
            [Comparator { operator: VersionComparison::Equal, precision: 3, floor }] => Some(floor),
            _ => None,
        }
    }
}

impl Comparator {
    fn allows(&self, version: &Version) -> bool {
        let at_least_floor = version.cmp_precedence(&self.floor).is_ge();
        let shares = |count| self.compare_numbers(version, count).is_eq();
        let ordering = match self.precision {
            3 => version.cmp_precedence(&self.floor),
            written => self.compare_numbers(version, written),
        };
        match self.operator {
            VersionComparison::Equal => at_least_floor && ordering.is_eq(),
            VersionComparison::NotEqual => ordering.is_ne(),
            VersionComparison::Less => !at_least_floor,
            VersionComparison::AtMost => ordering.is_le(),
            VersionComparison::Greater => ordering.is_gt(),
            VersionComparison::AtLeast => at_least_floor,
            VersionComparison::Tilde => at_least_floor && shares(self.precision.min(2)),
            VersionComparison::Caret => {
                let leading_zeros = numbers(&self.floor).iter().take_while(|n| **n == 0).count();
                at_least_floor && shares(self.precision.min(leading_zeros + 1))
            }
        }
    }

    fn compare_numbers(&self, version: &Version, count: usize) -> Ordering {
        numbers(version)[..count].cmp(&numbers(&self.floor)[..count])
    }

    fn new(operator: VersionComparison, text: &str) -> Result<Self, RangeSyntaxError> {
        let malformed = || RangeSyntaxError::InvalidVersion(text.into());
        let bare = text.strip_prefix('v').unwrap_or(text);
        let (core, suffix) = bare.split_at(bare.find(['-', '+']).unwrap_or(bare.len()));
        let parts = core
            .split('.')
            .map(|part| match part {
                "x" | "X" | "*" => Ok(None),
                _ => part.parse::<u64>().map(Some).map_err(|_| malformed()),
            })
            .collect::<Result<Vec<_>, _>>()?;
        if parts.len() > 3 {
            return Err(malformed());
        }
        let written: Vec<u64> = parts.into_iter().map_while(|part| part).collect();
        let [major, minor, patch] = [0, 1, 2].map(|at| written.get(at).copied().unwrap_or(0));
        let floor = format!("{major}.{minor}.{patch}{suffix}");
        Ok(Self {
            operator,
            floor: floor.parse().map_err(|_| malformed())?,
            precision: written.len(),
        })
    }
}

fn numbers(version: &Version) -> [u64; 3] {
    [version.major, version.minor, version.patch]
}

fn parse_alternative(text: &str) -> Result<Vec<Comparator>, RangeSyntaxError> {
    let mut words = text
        .split(|c: char| c == ',' || c.is_whitespace())
        .filter(|word| !word.is_empty())
        .peekable();
    let mut all = Vec::new();
    while let Some(word) = words.next() {
        let with_operator = OPERATORS
            .iter()
            .find_map(|(symbol, operator)| Some((*operator, word.strip_prefix(symbol)?)));
        match with_operator {
            Some((operator, "")) => {
                let version =
                    words.next().ok_or_else(|| RangeSyntaxError::MissingVersion(word.into()))?;
                all.push(Comparator::new(operator, version)?);
            }
            Some((operator, version)) => all.push(Comparator::new(operator, version)?),
            None if words.next_if_eq(&"-").is_some() => {
                let end = words.next().ok_or(RangeSyntaxError::MissingUpperBound)?;
                all.push(Comparator::new(VersionComparison::AtLeast, word)?);
                all.push(Comparator::new(VersionComparison::AtMost, end)?);
            }
            None => all.push(Comparator::new(VersionComparison::Equal, word)?),
        }
    }
    if all.is_empty() {
        return Err(RangeSyntaxError::MissingComparison);
    }
    Ok(all)
}

impl FromStr for Constraint {
    type Err = RangeError;

    fn from_str(text: &str) -> Result<Self, RangeError> {
        let any_of: Result<_, _> = text.split("||").map(parse_alternative).collect();
        let any_of = any_of.map_err(|cause| RangeError {
            text: text.into(),
            cause,
            example: "\"1.2.3\", \"~1.2\" or \">=1.2.0 <2.0.0\"",
        })?;
        let text = text.trim().into();
        Ok(Self { text, any_of })
    }
}

impl fmt::Display for Constraint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
