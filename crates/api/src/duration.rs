//! Lengths of time, written as Kubernetes writes them.

use std::{borrow::Cow, fmt, str::FromStr, time::Duration};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize, Serializer};

/// The schema allows five digits before each unit.
const LARGEST_NUMBER: u64 = 99_999;

/// A length of time such as `90s` or `1h30m`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(transparent)]
pub struct GoDuration(kube_core::Duration);

impl GoDuration {
    pub fn minutes(count: u64) -> Self {
        Self(Duration::from_mins(count).into())
    }

    pub fn duration(self) -> Duration {
        self.0.into()
    }

    /// In seconds where the schema allows that. It knows no unit below the millisecond.
    fn in_seconds_or_hours(self) -> String {
        let (seconds, millis) = (self.duration().as_secs(), self.duration().subsec_millis());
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
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parsed = text.parse().map(Self);
        parsed.map_err(|_| "write a length of time like 90s, 10m or 1h30m".into())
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
        "Interval".into()
    }

    /// The pattern admits only what parses, so that a stored object can always be read.
    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "pattern": r"^([0-9]{1,5}(\.[0-9]{1,3})?(ms|s|m|h)){1,4}$"})
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_written_fits_the_schema() {
        for (given, written, shown) in [
            ("0s", "0s", "0s"),
            ("500ms", "500ms", "500ms"),
            ("20m", "1200s", "20m"),
            ("168h", "168h", "10080m"),
            ("48h1.5s", "48h1.5s", "48h1.5s"),
            ("2000h", "2000h", "2000h"),
        ] {
            let interval: GoDuration = given.parse().unwrap();
            assert_eq!(serde_json::to_value(interval).unwrap(), written);
            assert_eq!(interval.to_string(), shown);
            assert_eq!(written.parse(), Ok(interval));
        }
    }
}
