//! What keeps an upgrade waiting although there is a way to it.

use std::fmt::Display;

use jiff::{SignedDuration, Timestamp, Zoned, civil, tz::TimeZone};
use oplift_api::{
    Reason, Upgrade, Window,
    conditions::StatusMessage,
    json::{items, text},
    version::Version,
};
use serde_json::Value;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Blocker {
    pub cause: StatusMessage,
    /// When it ends, if time alone ends it.
    pub until: Option<Timestamp>,
}

impl From<StatusMessage> for Blocker {
    fn from(cause: StatusMessage) -> Self {
        Self { cause, until: None }
    }
}

/// Reads an OperatorCondition. An administrator's override decides alone.
pub fn operator_blocker(object: &Value) -> Option<StatusMessage> {
    let lists = [
        &object["spec"]["overrides"],
        &object["spec"]["conditions"],
        &object["status"]["conditions"],
    ];
    let upgradeable =
        lists.into_iter().flat_map(items).find(|condition| condition["type"] == "Upgradeable")?;
    let metadata = &object["metadata"];
    (upgradeable["status"] == "False").then(|| {
        Reason::Held.with_message(format!(
            "the operator says that it cannot be upgraded now ({}: {}); to overrule it, set Upgradeable to True in spec.overrides of OperatorCondition {}/{}",
            text(&upgradeable["reason"]),
            text(&upgradeable["message"]),
            text(&metadata["namespace"]),
            text(&metadata["name"])
        ))
    })
}

pub fn awaiting_approval(subscription: &str, version: &Version) -> StatusMessage {
    Reason::AwaitingApproval.with_message(format!(
        "{version} waits for approval; see `oplift plan {subscription}`, then set spec.upgrade.approvedVersion to {version} or run `oplift approve {subscription}`"
    ))
}

/// What the rest between hops and the window say to a hop to `version` now.
pub fn schedule(
    upgrade: &Upgrade,
    last_hop: Option<Timestamp>,
    version: &Version,
    now: Timestamp,
) -> Result<Option<Blocker>, StatusMessage> {
    let rested = last_hop
        .zip(upgrade.min_interval)
        .and_then(|(last, rest)| last.checked_add(rest.duration()).ok());
    if let Some(until) = rested.filter(|until| *until > now) {
        let message =
            format!("{version} waits until {until:.0}, for the rest in spec.upgrade.minInterval");
        return Ok(Some(Blocker {
            cause: Reason::Resting.with_message(message),
            until: Some(until),
        }));
    }
    window(upgrade, version, now)
}

/// What the window says to a change that restarts the operator.
pub fn window(
    upgrade: &Upgrade,
    change: &impl Display,
    now: Timestamp,
) -> Result<Option<Blocker>, StatusMessage> {
    let opening =
        upgrade.window.as_ref().map(|window| next_opening(window, now)).transpose()?.flatten();
    Ok(opening.map(|opening| {
        let message = format!(
            "{change} waits for spec.upgrade.window, which opens on {}",
            opening.strftime("%a %Y-%m-%d at %H:%M %Q")
        );
        Blocker {
            cause: Reason::OutsideWindow.with_message(message),
            until: Some(opening.timestamp()),
        }
    }))
}

/// `None` while the window is open. A start that daylight saving skips comes an hour later.
pub fn next_opening(window: &Window, now: Timestamp) -> Result<Option<Zoned>, StatusMessage> {
    let invalid =
        |cause: &str| Reason::InvalidSpec.with_message(format!("spec.upgrade.window: {cause}"));
    let name = window.time_zone.as_deref().unwrap_or("UTC");
    let zone = TimeZone::get(name).map_err(|_| {
        invalid(&format!("{name:?} is not a time zone; use an IANA name such as Asia/Seoul"))
    })?;
    let start: civil::Time =
        window.start.parse().map_err(|_| invalid("write start like \"02:00\""))?;
    let length = SignedDuration::try_from(window.duration.duration())
        .ok()
        .filter(SignedDuration::is_positive);
    let length =
        length.ok_or_else(|| invalid("it would never be open; set a duration such as 4h"))?;
    let first_day = now.to_zoned(zone.clone()).date().saturating_sub(jiff::Span::new().weeks(1));
    let days = first_day.series(jiff::Span::new().days(1)).take(15);
    let is_listed = |day: &civil::Date| {
        window.days.is_empty()
            || window
                .days
                .iter()
                .any(|listed| *listed as i8 == day.weekday().to_monday_zero_offset())
    };
    let mut openings =
        days.filter(is_listed).filter_map(|day| day.to_datetime(start).to_zoned(zone.clone()).ok());
    let current = openings.find(|opening| now.duration_since(opening.timestamp()) < length);
    Ok(current.filter(|opening| opening.timestamp() > now))
}

#[cfg(test)]
mod tests {
    use oplift_api::json;
    use oplift_format::testing::yaml;

    use super::*;

    fn opening(window: &str, now: &str) -> Option<String> {
        let window = json::typed(yaml(window)).unwrap();
        next_opening(&window, now.parse().unwrap())
            .unwrap()
            .map(|opening| opening.timestamp().to_string())
    }

    #[test]
    fn a_window_keeps_to_its_zone_and_may_span_midnight() {
        let seoul = "{days: [Sat], start: '23:00', duration: 4h, timeZone: Asia/Seoul}";
        assert_eq!(opening(seoul, "2027-01-02T13:59:59Z").unwrap(), "2027-01-02T14:00:00Z");
        assert_eq!(opening(seoul, "2027-01-02T14:00:00Z"), None);
        assert_eq!(opening(seoul, "2027-01-02T17:59:59Z"), None);
        assert_eq!(opening(seoul, "2027-01-02T18:00:00Z").unwrap(), "2027-01-09T14:00:00Z");
    }

    #[test]
    fn a_start_that_the_clocks_skip_still_comes() {
        let berlin = "{start: '02:30', duration: 10m, timeZone: Europe/Berlin}";
        assert_eq!(opening(berlin, "2027-03-27T12:00:00Z").unwrap(), "2027-03-28T01:30:00Z");
    }

    #[test]
    fn an_override_overrules_the_operator() {
        let no = "conditions: [{type: Upgradeable, status: 'False'}]";
        let objects =
            |spec: String| operator_blocker(&yaml(&format!("spec: {{{spec}}}"))).is_some();
        assert!(objects(no.into()));
        assert!(!objects(format!("{no}, overrides: [{{type: Upgradeable, status: 'True'}}]")));
        assert!(!objects(String::new()));
    }
}
