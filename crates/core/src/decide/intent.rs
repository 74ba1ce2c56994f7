//! The things that oplift can decide to do for a Subscription.

use std::{collections::BTreeSet, fmt};

use oplift_api::{
    Release, Subscription, UninstallPolicy,
    conditions::{Reportable, StatusMessage},
    text::some_of,
};

use super::error::Refusal;
use crate::resolve::gate::Blocker;

#[derive(Debug, Clone, PartialEq)]
pub enum Intent {
    /// Change nothing, because `spec.suspend` is set.
    Suspended,
    /// Uninstall the instance of a tenant that has left `spec.tenants`.
    RemoveTenant(String),
    /// Record the packages that the next release needs, and create the Subscriptions that are missing.
    SubscribeToProviders {
        packages: BTreeSet<String>,
        missing: Vec<Subscription>,
    },
    /// Check a transition to this release, and start it unless a finding blocks.
    Start(Release),
    /// Check a transition that may not start yet, so that its findings are known in advance.
    Defer(Release, Blocker),
    /// Wait for other operators. The release cannot be checked before their APIs exist.
    AwaitProviders(Release, StatusMessage),
    /// Start no transition, because none can be chosen or the chosen one is not allowed.
    Refuse(Refusal),
    /// Continue the transition that is recorded in `status.target`.
    Resume(Release),
    /// Make the cluster match the installed release and the spec.
    Repair(Release),
    Uninstall(UninstallPolicy),
    /// Repair the operator while its uninstall waits for it.
    KeepRunning(Release),
    /// Let go of an operator whose adoption was not finished, and leave it running.
    AbandonAdoption,
}

impl fmt::Display for Intent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Suspended => write!(f, "stay suspended"),
            Self::RemoveTenant(tenant) => write!(f, "remove tenant {tenant}"),
            Self::SubscribeToProviders { packages, .. } => {
                write!(f, "subscribe to {}", some_of(packages))
            }
            Self::Start(release) => write!(f, "start {}", release.version),
            Self::Defer(release, blocker) => {
                write!(f, "defer {} ({})", release.version, blocker.cause.reason)
            }
            Self::AwaitProviders(release, cause) => {
                write!(f, "await the providers of {} ({})", release.version, cause.reason)
            }
            Self::Refuse(cause) => write!(f, "refuse ({})", cause.reason()),
            Self::Resume(release) => write!(f, "resume {}", release.version),
            Self::Repair(release) => write!(f, "repair {}", release.version),
            Self::Uninstall(policy) => write!(f, "uninstall ({policy:?})"),
            Self::KeepRunning(release) => write!(f, "keep {} running", release.version),
            Self::AbandonAdoption => write!(f, "abandon the adoption"),
        }
    }
}
