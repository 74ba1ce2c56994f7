//! Why an operator cannot be adopted.

use oplift_api::{ObjectId, Reason, conditions::Reportable, text::some_of};

use crate::installer::Manager;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum AdoptionError {
    #[error("waiting for {owner}, which is being deleted, to be gone")]
    OwnerTerminating { owner: Box<ObjectId> },
    #[error(
        "{manager} is in the middle of an upgrade, because {other_csv} also exists; let it finish, or delete the one that does not run"
    )]
    UpgradeInProgress { manager: Manager, other_csv: Box<ObjectId> },
    #[error(
        "{object} belongs to {manager}, which is another operator; if it is a CRD, leave it to that operator with spec.dependencies.externalAPIGroups"
    )]
    OwnedByOtherOperator { object: Box<ObjectId>, manager: Manager },
    #[error("{bundle} runs in {}; to adopt it, create the Subscription with spec.tenants: [{}]", some_of(.namespaces), .namespaces.join(", "))]
    TenantsRequired { bundle: String, namespaces: Vec<String> },
    #[error("{bundle} runs in {}; to adopt it, create the Subscription with that namespace", some_of(.namespaces))]
    NamespaceMismatch { bundle: String, namespaces: Vec<String> },
    #[error("{bundle} runs in {}; to adopt it, list each in spec.tenants", .namespaces.join(", "))]
    TenantsIncomplete { bundle: String, namespaces: Vec<String> },
    #[error("no single version of {package} in Catalog {catalog} matches {}. Publish that version's bundle, or have the old manager upgrade to a version in the Catalog; if the image names no version, state it as an exact spec.version", some_of(.workloads))]
    UnknownVersion { package: String, catalog: String, workloads: Vec<String> },
}

impl Reportable for AdoptionError {
    fn reason(&self) -> Reason {
        match self {
            Self::OwnerTerminating { .. } => Reason::Terminating,
            Self::UnknownVersion { .. } => Reason::UnknownVersion,
            Self::UpgradeInProgress { .. }
            | Self::OwnedByOtherOperator { .. }
            | Self::TenantsRequired { .. }
            | Self::NamespaceMismatch { .. }
            | Self::TenantsIncomplete { .. } => Reason::Conflict,
        }
    }
}
