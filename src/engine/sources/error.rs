//! Why a Catalog's bundle cannot be had, apart from the errors of its registry.

use oplift_api::{Reason, conditions::Reportable};
use oplift_format::{
    diagnostic::Diagnostic,
    reference::{MalformedReference, Reference},
};

use crate::client::oplift_kinds::UndecodableError;

#[derive(Debug, thiserror::Error)]
pub enum FetchError {
    #[error(
        "there is no Catalog {0} to pull the bundle through; create it again, or set spec.catalog to one that has the same bundle"
    )]
    NoCatalog(String),
    #[error(transparent)]
    UndecodableCatalog(UndecodableError),
    #[error("the tag of {0} was moved, so its repository is read again")]
    TagMoved(Reference),
    #[error(transparent)]
    InvalidRepository(MalformedReference),
    #[error("bundle {image}: {cause}")]
    InvalidBundle { image: Reference, cause: Diagnostic },
    /// The Catalog's settings, such as its CA bundle, make no client.
    #[error(transparent)]
    InvalidAccess(oplift_registry::Error),
    #[error(
        "the pull Secret {namespace}/{name}: {cause}; create it anew with `kubectl create secret docker-registry {name} -n {namespace} --from-file=.dockerconfigjson=FILE`, where FILE is a Docker config.json"
    )]
    InvalidPullSecret { namespace: String, name: String, cause: String },
    #[error(
        "the pull Secret {namespace}/{name}: {cause}; create it anew with `kubectl create secret generic {name} -n {namespace} --from-literal=username=USER --from-literal=password=PASSWORD`"
    )]
    InvalidLoginSecret { namespace: String, name: String, cause: String },
}

impl Reportable for FetchError {
    fn reason(&self) -> Reason {
        match self {
            Self::NoCatalog(_) | Self::UndecodableCatalog(_) => Reason::CatalogUnavailable,
            Self::TagMoved(_) => Reason::CatalogLoading,
            Self::InvalidRepository(_) | Self::InvalidBundle { .. } => Reason::InvalidContent,
            Self::InvalidAccess(_)
            | Self::InvalidPullSecret { .. }
            | Self::InvalidLoginSecret { .. } => Reason::InvalidSpec,
        }
    }
}
