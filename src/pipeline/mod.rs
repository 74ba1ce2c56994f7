//! The stages joined up, for the controller and the command line alike:
//!
//! ```text
//! library -> choose -> release -> prepare -> (the caller executes, or prints)
//! ```
//!
//! Nothing here changes an operator. Decisions are made in `resolve`, `render` and `plan`.

mod adoption;
mod choose;
mod examine;
mod forecast;
mod holdings;
mod library;
mod mirrors;
mod prepare;
mod proposal;
mod shelf;

use std::time::Duration;

pub use self::{
    choose::{Choice, Move},
    forecast::{Forecast, ForecastStep},
    library::Library,
    prepare::Prepared,
    shelf::Shelf,
};
use oplift_api::{Reason, conditions::StatusMessage};
use oplift_core::certificate;
use oplift_registry::{self as registry, Cache, Credentials};

use crate::cluster::{self, Cluster, Scrutiny};

pub struct Pipeline {
    pub cluster: Cluster,
    pub library: Library,
    /// The controller's namespace.
    pub namespace: String,
    pub certificate_lifetime: Duration,
    pub scrutiny: Scrutiny,
}

#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Cluster(#[from] cluster::Error),
    #[error(transparent)]
    Refused(#[from] StatusMessage),
}

impl Pipeline {
    /// `fallback` is the login for Catalogs that name no pull Secret.
    pub fn new(cluster: Cluster, namespace: &str, cache: Cache, fallback: Credentials) -> Self {
        Self {
            library: Library::new(cluster.clone(), namespace, cache, fallback),
            namespace: namespace.into(),
            certificate_lifetime: certificate::DEFAULT_LIFETIME,
            scrutiny: Scrutiny::Acting,
            cluster,
        }
    }
}

impl From<Error> for StatusMessage {
    fn from(error: Error) -> Self {
        match error {
            Error::Cluster(error) => Reason::ApiError.with_message(error),
            Error::Refused(why) => why,
        }
    }
}

impl From<registry::Error> for Error {
    fn from(error: registry::Error) -> Self {
        Self::Refused(error.into())
    }
}

macro_rules! refusals {
    ($($error:ty),*) => {$(
        impl From<$error> for Error {
            fn from(error: $error) -> Self {
                Self::Refused(error.into())
            }
        }
    )*};
}

refusals!(
    oplift_core::adopt::AdoptionError,
    oplift_core::dependency::MissingProvidersError,
    oplift_core::ownership::ConflictError,
    oplift_core::recovery::TenancyError,
    oplift_core::resolve::SourceError,
    oplift_core::resolve::SpecError,
    oplift_core::resolve::UpgradePathError
);
