//! What oplift is asked to do, and what it says that it did.

use std::{collections::BTreeSet, fmt};

use super::{Key, Kind, Manifest, Uid};

/// A Subscription's `uninstall.policy`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs, reason = "as in the API")]
pub enum Policy {
    DeleteIfUnused,
    DeleteAll,
    KeepData,
    Orphan,
}

/// The state that an operation is to reach.
#[derive(Debug, Clone)]
pub enum Goal {
    /// An install, an upgrade, a rollback, a repair or a new tenant.
    Release {
        /// An index into the case's releases.
        version: usize,
        /// The tenants' namespaces.
        tenants: Vec<u16>,
        /// The release, rendered for them.
        wanted: Vec<Manifest>,
        /// Whether the Subscription is new or has lost its status.
        starts_afresh: bool,
    },
    /// An uninstall.
    Removal {
        /// What becomes of data.
        policy: Policy,
        /// Set if only this tenant's instance goes.
        tenant: Option<u16>,
    },
}

/// A goal, and the conditions under which oplift has to reach it.
#[derive(Debug, Clone)]
pub struct Operation {
    /// What is asked for.
    pub goal: Goal,
    /// A kind that cannot be listed meanwhile.
    pub outage: Option<Kind>,
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.goal {
            Goal::Release { version, wanted, starts_afresh, .. } => {
                let wanted: Vec<_> = wanted.iter().map(|it| it.key).collect();
                write!(f, "release {version} with {wanted:?}, afresh: {starts_afresh}")?;
            }
            removal @ Goal::Removal { .. } => write!(f, "{removal:?}")?,
        }
        self.outage.iter().try_for_each(|kind| write!(f, ", while {kind:?} cannot be listed"))
    }
}

/// How an operation ended.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Ending {
    /// It reached its goal.
    Done,
    /// It waits for users' resources to be deleted.
    InUse,
    /// A finding keeps it from going on.
    Blocked,
    /// It planned again and again.
    #[default]
    Endless,
}

/// What oplift said and saved during an operation.
#[derive(Debug, Clone, Default)]
pub struct Report {
    /// How it ended.
    pub ending: Ending,
    /// What a plan named as deleted, by oplift or by Kubernetes.
    pub named_as_going: BTreeSet<Key>,
    /// What a plan named as staying.
    pub named_as_staying: BTreeSet<Key>,
    /// What a backup holds.
    pub saved: BTreeSet<Uid>,
}
