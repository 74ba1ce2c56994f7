//! Parses the cache's size limit.

use std::str::FromStr;

/// A size in bytes, written as a Kubernetes quantity such as `512Mi`, `1.5Gi` or `2G`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct CacheLimit(u64);

#[derive(Debug, thiserror::Error)]
#[error("write a size such as 512Mi or 2Gi")]
pub struct InvalidCacheLimit;

impl CacheLimit {
    pub fn bytes(self) -> u64 {
        self.0
    }
}

impl Default for CacheLimit {
    fn default() -> Self {
        Self(1 << 30)
    }
}

impl FromStr for CacheLimit {
    type Err = InvalidCacheLimit;

    fn from_str(text: &str) -> Result<Self, InvalidCacheLimit> {
        parse_bytes(text).map(Self).ok_or(InvalidCacheLimit)
    }
}

fn parse_bytes(text: &str) -> Option<u64> {
    let number_end = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    let (number, suffix) = text.split_at(number_end);
    let unit: u128 = match suffix {
        "" => 1,
        "k" => 1000,
        "M" => 1000_u128.pow(2),
        "G" => 1000_u128.pow(3),
        "T" => 1000_u128.pow(4),
        "P" => 1000_u128.pow(5),
        "E" => 1000_u128.pow(6),
        "Ki" => 1 << 10,
        "Mi" => 1 << 20,
        "Gi" => 1 << 30,
        "Ti" => 1 << 40,
        "Pi" => 1 << 50,
        "Ei" => 1 << 60,
        _ => 10_u128.checked_pow(suffix.strip_prefix(['e', 'E'])?.parse().ok()?)?,
    };
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let scale = 10_u128.checked_pow(fraction.len().try_into().ok()?)?;
    (digits.checked_mul(unit)? / scale).try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_kubernetes_quantities() {
        let valid = [("0", 0), ("1Gi", 1 << 30), ("1.5Ki", 1536), ("2M", 2_000_000), ("1e3", 1000)];
        for (text, bytes) in valid {
            assert_eq!(parse_bytes(text), Some(bytes), "{text}");
        }
        for text in ["", "Gi", ".", "-1", "1GB", "1 Gi", "100m", "1.2.3", "99Ei", "1e99"] {
            assert_eq!(parse_bytes(text), None, "{text}");
        }
    }
}
