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
/// It was subscribed to for another, and none needs it any more.
pub const UNNEEDED: &str = "Unneeded";
/// A tenant that was taken off the list cannot be removed yet.
pub const TENANT_LEAVING: &str = "TenantLeaving";
/// A change of the Catalog's mirrors waits for the upgrade window.
pub const MIRRORS_PENDING: &str = "MirrorsPending";
/// A Catalog has content in use, which may be the last good content.
pub const SERVING: &str = "Serving";

const MESSAGE_BYTES: usize = 4096;

/// The one word for a state, in conditions and events alike. `docs/troubleshooting.md` explains each.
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
    NoUpgradePath,
    OutOfRange,
    OutsideWindow,
    RegistryError,
    RegistryUnreachable,
    Repaired,
    Resting,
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
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// A reason with its message, which names the cause and, for a fault, the way out.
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

    /// Whether a bundle could not be had, which says nothing about the operator that runs.
    pub fn is_about_source(self) -> bool {
        matches!(self, Self::CatalogUnavailable | Self::RegistryError | Self::RegistryUnreachable)
    }

    pub fn with_message(self, message: impl fmt::Display) -> StatusMessage {
        StatusMessage { reason: self, message: message.to_string() }
    }
}

/// A condition before it has a time. A status of `None` is `Unknown`.
pub struct DesiredCondition {
    pub kind: &'static str,
    pub status: Option<bool>,
    pub why: StatusMessage,
}

impl DesiredCondition {
    pub fn new(kind: &'static str, status: impl Into<Option<bool>>, why: &StatusMessage) -> Self {
        Self { kind, status: status.into(), why: why.clone() }
    }
}

/// How an object is doing, which settles the three kstatus conditions together.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Health {
    Ready(StatusMessage),
    /// Not ready, and expected to become so unaided.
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
    pub fn from_problem(why: StatusMessage) -> Self {
        match why.reason {
            Reason::ApiError
            | Reason::AwaitingProviders
            | Reason::Uninstalling
            | Reason::CatalogLoading
            | Reason::RegistryUnreachable
            | Reason::Terminating => Self::Reconciling(why),
            reason if Reason::DELAYS.contains(&reason) => Self::Reconciling(why),
            _ => Self::Stalled(why),
        }
    }

    pub fn why(&self) -> &StatusMessage {
        let (Self::Ready(why) | Self::Reconciling(why) | Self::Stalled(why)) = self;
        why
    }

    /// `Reconciling` and `Stalled` are present only while true, as kstatus recommends.
    pub fn proposals(&self) -> Vec<DesiredCondition> {
        let not_ready = |kind, why| {
            vec![DesiredCondition::new(READY, false, why), DesiredCondition::new(kind, true, why)]
        };
        match self {
            Self::Ready(why) => vec![DesiredCondition::new(READY, true, why)],
            Self::Reconciling(why) => not_ready(RECONCILING, why),
            Self::Stalled(why) => not_ready(STALLED, why),
        }
    }
}

/// Makes conditions of proposals. A transition time moves only when its status does.
pub fn settle(
    proposals: Vec<DesiredCondition>,
    previous: &[Condition],
    generation: Option<i64>,
    now: Timestamp,
) -> Vec<Condition> {
    let settle_one = |proposal: DesiredCondition| {
        let status = match proposal.status {
            Some(true) => "True",
            Some(false) => "False",
            None => "Unknown",
        };
        let unchanged = find(previous, proposal.kind).filter(|old| old.status == status);
        Condition {
            type_: proposal.kind.into(),
            status: status.into(),
            reason: proposal.why.reason.to_string(),
            message: text::clip(&proposal.why.message, MESSAGE_BYTES),
            observed_generation: generation,
            last_transition_time: unchanged
                .map_or(Time(now), |old| old.last_transition_time.clone()),
        }
    };
    proposals.into_iter().map(settle_one).collect()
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
    fn a_transition_time_moves_only_with_the_status() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let step = |health: Health, previous: &[Condition], second| {
            settle(health.proposals(), previous, Some(1), at(second))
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
