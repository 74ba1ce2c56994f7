//! Conditions, following kstatus: `Ready`, with `Reconciling` or `Stalled` to say why not.

use std::fmt;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

use crate::text;

pub const READY: &str = "Ready";
pub const RECONCILING: &str = "Reconciling";
pub const STALLED: &str = "Stalled";
pub const UPGRADE_AVAILABLE: &str = "UpgradeAvailable";
pub const DEPRECATED: &str = "Deprecated";
/// Part of the bundle is left out, because the cluster lacks its API.
pub const SKIPPED: &str = "Skipped";
/// A watched or tenant namespace is gone or being deleted, so its objects are left out.
pub const NAMESPACE_MISSING: &str = "NamespaceMissing";
/// It was installed as a dependency, and no operator needs it any more.
pub const UNNEEDED: &str = "Unneeded";
/// A tenant that has left `spec.tenants` cannot be removed yet.
pub const TENANT_LEAVING: &str = "TenantLeaving";
/// A change of the Catalog's mirrors waits for the upgrade window.
pub const MIRRORS_PENDING: &str = "MirrorsPending";
/// The catalog has other content under the installed version. It is not applied.
pub const CONTENT_CHANGED: &str = "ContentChanged";
/// Another writer keeps changing a field that the release sets.
pub const CONTESTED: &str = "Contested";
/// A Catalog has content in use, which may be the last good content.
pub const SERVING: &str = "Serving";

const MESSAGE_BYTES: usize = 4096;

/// The reason of a condition or an event. The troubleshooting guide explains each.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    AmbiguousCatalog,
    ApiError,
    ApiMissing,
    AwaitingApproval,
    AwaitingProviders,
    Blocked,
    CatalogLoading,
    CatalogUnavailable,
    Conflict,
    ContentChanged,
    Deprecated,
    Finalizing,
    Held,
    InUse,
    Installed,
    Installing,
    InvalidContent,
    InvalidSpec,
    Kept,
    Loaded,
    NamespaceMissing,
    NoUpgradePath,
    OutOfRange,
    OutsideWindow,
    RegistryError,
    RegistryUnreachable,
    Repaired,
    RepairedRepeatedly,
    Resting,
    RolloutFailed,
    Saved,
    Suspended,
    Terminating,
    TimedOut,
    Unavailable,
    Uninstalled,
    Uninstalling,
    UnknownChannel,
    UnknownPackage,
    UnknownVersion,
    Unneeded,
    Unverified,
    UpToDate,
    Upgrading,
    Yielded,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// A reason with its message, which names the cause and, for a problem, the way out.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct StatusMessage {
    pub reason: Reason,
    pub message: String,
}

impl Reason {
    /// An upgrade that waits for one of these goes ahead by itself.
    pub const DELAYS: [Self; 3] = [Self::Held, Self::OutsideWindow, Self::Resting];

    pub fn is_reason_of(self, condition: &Condition) -> bool {
        condition.reason == self.to_string()
    }

    pub fn is_unreachable(self) -> bool {
        self == Self::RegistryUnreachable
    }

    /// Whether a bundle could not be fetched, which says nothing about the operator that runs.
    pub fn is_about_source(self) -> bool {
        matches!(self, Self::CatalogUnavailable | Self::RegistryError | Self::RegistryUnreachable)
    }

    pub fn with_message(self, message: impl fmt::Display) -> StatusMessage {
        StatusMessage { reason: self, message: message.to_string() }
    }
}

/// A condition without its transition time. A status of `None` is `Unknown`.
#[derive(Debug, Clone)]
pub struct DesiredCondition {
    pub kind: &'static str,
    pub status: Option<bool>,
    pub message: StatusMessage,
}

impl DesiredCondition {
    pub fn new(
        kind: &'static str,
        status: impl Into<Option<bool>>,
        message: &StatusMessage,
    ) -> Self {
        Self { kind, status: status.into(), message: message.clone() }
    }
}

/// The state of an object, which sets the three kstatus conditions together.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Health {
    Ready(StatusMessage),
    /// Not ready, and expected to become ready by itself.
    Reconciling(StatusMessage),
    /// Not ready, and someone has to act.
    Stalled(StatusMessage),
}

/// An error that a condition or an event can report.
pub trait Reportable: fmt::Display {
    fn reason(&self) -> Reason;

    fn status_message(&self) -> StatusMessage {
        self.reason().with_message(self)
    }
}

impl Reportable for StatusMessage {
    fn reason(&self) -> Reason {
        self.reason
    }
}

impl Health {
    pub fn from_problem(message: StatusMessage) -> Self {
        match message.reason {
            Reason::ApiError
            | Reason::AwaitingProviders
            | Reason::Uninstalling
            | Reason::CatalogLoading
            | Reason::RegistryUnreachable
            | Reason::Terminating => Self::Reconciling(message),
            reason if Reason::DELAYS.contains(&reason) => Self::Reconciling(message),
            _ => Self::Stalled(message),
        }
    }

    pub fn status_message(&self) -> &StatusMessage {
        let (Self::Ready(message) | Self::Reconciling(message) | Self::Stalled(message)) = self;
        message
    }

    /// `Reconciling` and `Stalled` are present only while true, as kstatus recommends.
    pub fn conditions(&self) -> Vec<DesiredCondition> {
        let not_ready = |kind, message| {
            vec![
                DesiredCondition::new(READY, false, message),
                DesiredCondition::new(kind, true, message),
            ]
        };
        match self {
            Self::Ready(message) => vec![DesiredCondition::new(READY, true, message)],
            Self::Reconciling(message) => not_ready(RECONCILING, message),
            Self::Stalled(message) => not_ready(STALLED, message),
        }
    }
}

/// The desired conditions, with transition times that change only when their status does.
pub fn merge(
    desired: Vec<DesiredCondition>,
    previous: &[Condition],
    generation: Option<i64>,
    now: Timestamp,
) -> Vec<Condition> {
    let merge_one = |condition: DesiredCondition| {
        let status = match condition.status {
            Some(true) => "True",
            Some(false) => "False",
            None => "Unknown",
        };
        let unchanged = find(previous, condition.kind).filter(|old| old.status == status);
        Condition {
            type_: condition.kind.into(),
            status: status.into(),
            reason: condition.message.reason.to_string(),
            message: text::clip(&condition.message.message, MESSAGE_BYTES),
            observed_generation: generation,
            last_transition_time: unchanged
                .map_or(Time(now), |old| old.last_transition_time.clone()),
        }
    };
    desired.into_iter().map(merge_one).collect()
}

pub fn find<'a>(conditions: &'a [Condition], kind: &str) -> Option<&'a Condition> {
    conditions.iter().find(|condition| condition.type_ == kind)
}

pub fn is_true(conditions: &[Condition], kind: &str) -> bool {
    find(conditions, kind).is_some_and(|condition| condition.status == "True")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_transition_time_changes_only_with_the_status() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let step = |health: Health, previous: &[Condition], second| {
            merge(health.conditions(), previous, Some(1), at(second))
        };
        let first = step(Health::Reconciling(Reason::Installing.with_message("a")), &[], 1);
        let second = step(Health::Stalled(Reason::TimedOut.with_message("b")), &first, 2);
        let third = step(Health::Ready(Reason::Installed.with_message("c")), &second, 3);
        let times = |conditions: &[Condition]| -> Vec<(String, i64)> {
            let time = |c: &Condition| (c.type_.clone(), c.last_transition_time.0.as_second());
            conditions.iter().map(time).collect()
        };
        assert_eq!(times(&second), [(READY.into(), 1), (STALLED.into(), 2)]);
        assert_eq!(times(&third), [(READY.into(), 3)]);
    }
}
