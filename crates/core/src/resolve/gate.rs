//! Decides whether an available upgrade has to wait: for the operator, for approval or for a time.

use std::fmt::Display;

use jiff::{SignedDuration, Timestamp, Zoned, civil, tz::TimeZone};
use oplift_api::{
    Reason, Subscription, Upgrade, Window,
    conditions::StatusMessage,
    json::{items, text},
    version::Version,
};
use serde_json::Value;

use super::error::SpecError;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Blocker {
    pub cause: StatusMessage,
    /// When the wait ends, if it depends only on time.
    pub until: Option<Timestamp>,
}

impl From<StatusMessage> for Blocker {
    fn from(cause: StatusMessage) -> Self {
        Self { cause, until: None }
    }
}

/// Reads `Upgradeable` from an OperatorCondition. An entry in `spec.overrides` takes precedence.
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
            "the operator says that it cannot be upgraded now ({}: {}); to override that, set Upgradeable to True in spec.overrides of OperatorCondition {}/{}",
            text(&upgradeable["reason"]),
            text(&upgradeable["message"]),
            text(&metadata["namespace"]),
            text(&metadata["name"])
        ))
    })
}

pub fn awaiting_approval(subscription: &Subscription, version: &Version) -> StatusMessage {
    if subscription.is_approved_through_olm_api() {
        return Reason::AwaitingApproval.with_message(format!(
            "{version} waits for OLM's Subscriptions to this package; their conditions name the InstallPlan to approve, or what to correct"
        ));
    }
    let subscription = subscription.name();
    Reason::AwaitingApproval.with_message(format!(
        "{version} waits for approval; see `oplift plan {subscription}`, then set spec.upgrade.approvedVersion to {version} or run `oplift approve {subscription}`"
    ))
}

/// Checks `spec.upgrade.minInterval` and `spec.upgrade.window` for an upgrade to `version` at
/// `now`.
pub fn check_schedule(
    upgrade: &Upgrade,
    last_hop: Option<Timestamp>,
    version: &Version,
    now: Timestamp,
) -> Result<Option<Blocker>, SpecError> {
    let interval_end = last_hop
        .zip(upgrade.min_interval)
        .and_then(|(last, rest)| last.checked_add(rest.duration()).ok());
    if let Some(until) = interval_end.filter(|until| *until > now) {
        let message = format!("{version} is delayed until {until:.0} by spec.upgrade.minInterval");
        return Ok(Some(Blocker {
            cause: Reason::Resting.with_message(message),
            until: Some(until),
        }));
    }
    check_window(upgrade, version, now)
}

/// Checks `spec.upgrade.window` for a change that restarts the operator.
pub fn check_window(
    upgrade: &Upgrade,
    change: &impl Display,
    now: Timestamp,
) -> Result<Option<Blocker>, SpecError> {
    let Some(window) = &upgrade.window else { return Ok(None) };
    let opening = next_opening(window, now)?;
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

/// When the window next opens, or `None` while it is open. A start time that daylight saving skips
/// moves an hour later.
pub fn next_opening(window: &Window, now: Timestamp) -> Result<Option<Zoned>, SpecError> {
    let name = window.time_zone.as_deref().unwrap_or("UTC");
    let zone = TimeZone::get(name).map_err(|_| SpecError::WindowTimeZone(name.into()))?;
    let start: civil::Time = window.start.parse().map_err(|_| SpecError::WindowStart)?;
    let length = SignedDuration::try_from(window.duration.duration())
        .ok()
        .filter(SignedDuration::is_positive)
        .ok_or(SpecError::WindowDuration)?;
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
    fn a_window_uses_its_time_zone_and_may_span_midnight() {
        let seoul = "{days: [Sat], start: '23:00', duration: 4h, timeZone: Asia/Seoul}";
        assert_eq!(opening(seoul, "2027-01-02T13:59:59Z").unwrap(), "2027-01-02T14:00:00Z");
        assert_eq!(opening(seoul, "2027-01-02T14:00:00Z"), None);
        assert_eq!(opening(seoul, "2027-01-02T17:59:59Z"), None);
        assert_eq!(opening(seoul, "2027-01-02T18:00:00Z").unwrap(), "2027-01-09T14:00:00Z");
    }

    #[test]
    fn a_start_skipped_by_daylight_saving_moves_later() {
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
