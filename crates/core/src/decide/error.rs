//! Why no transition can start.

use oplift_api::{
    Reason,
    conditions::{Reportable, StatusMessage},
    version::Version,
};

use crate::{
    dependency::MissingProvidersError,
    resolve::{SpecError, UpgradePathError},
};

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error(transparent)]
    Spec(#[from] SpecError),
    #[error(transparent)]
    Path(Box<UpgradePathError>),
    #[error(
        "the cluster holds resources that {kept} left, so the install counts as an upgrade: {cause}"
    )]
    PathFromKept { kept: Version, cause: Box<UpgradePathError> },
    #[error("the channel has nothing to install")]
    NothingToInstall,
    #[error(transparent)]
    MissingProviders(#[from] MissingProvidersError),
    #[error(
        "{provider} is needed, but Subscription {subscription} is for {package}; subscribe to it under another name"
    )]
    ProviderNameTaken { provider: String, subscription: String, package: String },
    /// Something that the decision needs could not be read from a catalog or the cluster.
    #[error(transparent)]
    Unobserved(StatusMessage),
}

impl Reportable for Refusal {
    fn reason(&self) -> Reason {
        match self {
            Self::Spec(error) => error.reason(),
            Self::Path(cause) | Self::PathFromKept { cause, .. } => cause.reason(),
            Self::NothingToInstall => Reason::UnknownVersion,
            Self::MissingProviders(error) => error.reason(),
            Self::ProviderNameTaken { .. } => Reason::Conflict,
            Self::Unobserved(cause) => cause.reason,
        }
    }
}
