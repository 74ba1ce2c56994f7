//! Durations in Go's syntax, as Kubernetes writes them.

use std::{borrow::Cow, fmt, str::FromStr, time::Duration};

use kube_core::duration::ParseError;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize, Serializer};

/// The schema allows five digits before each unit.
const LARGEST_NUMBER: u64 = 99_999;

/// The longest duration that the schema can express in hours, about eleven years.
const LONGEST: Duration = Duration::from_hours(LARGEST_NUMBER);

/// A duration such as `90s` or `1h30m`.
// Longer values are clamped to `LONGEST`, so adding one to a timestamp cannot overflow.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct GoDuration(Duration);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("write a length of time like 90s, 10m or 1h30m")]
pub struct InvalidDuration;

impl GoDuration {
    pub fn minutes(count: u64) -> Self {
        Self(Duration::from_secs(count.saturating_mul(60)).min(LONGEST))
    }

    pub fn duration(self) -> Duration {
        self.0
    }

    /// Formats in seconds, adding hours if the seconds exceed five digits. Truncates to
    /// milliseconds, the smallest unit in the schema.
    fn in_seconds_or_hours(self) -> String {
        let seconds = self.0.as_secs();
        let millis = self.0.subsec_millis();
        let hours = if seconds > LARGEST_NUMBER { seconds / 3600 } else { 0 };
        let rest = Duration::new(seconds - hours * 3600, millis * 1_000_000);
        match (hours, rest.is_zero()) {
            (0, true) => "0s".into(),
            (0, false) => format!("{rest:?}"),
            (_, true) => format!("{hours}h"),
            (_, false) => format!("{hours}h{rest:?}"),
        }
    }
}

impl FromStr for GoDuration {
    type Err = InvalidDuration;

    fn from_str(text: &str) -> Result<Self, InvalidDuration> {
        match text.parse::<kube_core::Duration>() {
            Ok(parsed) => Ok(Self(Duration::from(parsed).min(LONGEST))),
            Err(ParseError::Overflow) => Ok(Self(LONGEST)),
            Err(_) => Err(InvalidDuration),
        }
    }
}

impl TryFrom<String> for GoDuration {
    type Error = InvalidDuration;

    fn try_from(text: String) -> Result<Self, InvalidDuration> {
        text.parse()
    }
}

impl fmt::Display for GoDuration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seconds = self.duration().as_secs();
        if (1..=LARGEST_NUMBER).contains(&(seconds / 60)) && seconds.is_multiple_of(60) {
            write!(f, "{}m", seconds / 60)
        } else {
            f.write_str(&self.in_seconds_or_hours())
        }
    }
}

impl Serialize for GoDuration {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.in_seconds_or_hours())
    }
}

impl JsonSchema for GoDuration {
    fn schema_name() -> Cow<'static, str> {
        "GoDuration".into()
    }

    /// The pattern admits only values that parse, so a stored object can always be decoded.
    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "pattern": r"^([0-9]{1,5}(\.[0-9]{1,3})?(ms|s|m|h)){1,4}$"})
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn absurd_durations_are_clamped() {
        for text in ["99999999999h", "99999h99999h", "999999999999999999999999999h"] {
            let decoded: GoDuration = serde_json::from_value(text.into()).unwrap();
            assert_eq!(decoded.to_string(), "99999h");
            assert!(jiff::Timestamp::UNIX_EPOCH.checked_add(decoded.duration()).is_ok());
        }
        assert_eq!(GoDuration::minutes(u64::MAX).duration(), LONGEST);
    }

    #[test]
    fn serialized_durations_match_the_schema() {
        for (given, written, shown) in [
            ("0s", "0s", "0s"),
            ("500ms", "500ms", "500ms"),
            ("20m", "1200s", "20m"),
            ("168h", "168h", "10080m"),
            ("48h1.5s", "48h1.5s", "48h1.5s"),
            ("2000h", "2000h", "2000h"),
        ] {
            let duration: GoDuration = given.parse().unwrap();
            assert_eq!(serde_json::to_value(duration).unwrap(), written);
            assert_eq!(duration.to_string(), shown);
            assert_eq!(written.parse(), Ok(duration));
        }
    }
}
