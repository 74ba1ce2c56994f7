//! Why a stage failed.

use oplift_api::conditions::{Reportable, StatusMessage};
use oplift_core::backoff::ErrorClass;
use oplift_format::chart::Redactor;

use crate::client;

#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    /// A request to the API server failed.
    #[error(transparent)]
    Api(#[from] client::Error),
    /// The spec, a catalog, a bundle or the cluster's state rules the change out.
    #[error("{0}")]
    Rejected(StatusMessage),
}

impl Error {
    /// The class, if a request to the API server failed.
    pub fn api_class(&self) -> Option<ErrorClass> {
        match self {
            Self::Api(error) => Some(error.class()),
            Self::Rejected(_) => None,
        }
    }

    /// Whether the cluster or a registry cannot be reached.
    pub fn is_unreachable(&self) -> bool {
        match self {
            Self::Api(error) => error.is_unreachable(),
            Self::Rejected(cause) => cause.reason.is_unreachable(),
        }
    }

    pub fn status_message(&self) -> StatusMessage {
        match self {
            Self::Api(error) => oplift_api::Reason::ApiError.with_message(error),
            Self::Rejected(cause) => cause.clone(),
        }
    }

    /// The API server quotes what it refuses, which may be one of a chart's values.
    pub fn redacted(mut self, redactor: &Redactor) -> Self {
        if let Self::Api(client::Error::Response { message, .. }) = &mut self {
            *message = redactor.text(message);
        }
        self
    }

    /// The error as something to report, if the reconcile can go on in spite of it.
    pub fn reportable(self) -> Result<Self, client::Error> {
        match self {
            Self::Api(error) if error.is_inconclusive() => Err(error),
            other => Ok(other),
        }
    }
}

impl<E: Reportable> From<E> for Error {
    fn from(error: E) -> Self {
        Self::Rejected(error.status_message())
    }
}
