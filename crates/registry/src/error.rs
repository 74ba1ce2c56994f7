//! Registry errors. No variant holds a credential or a signed URL.

use oplift_api::{Reason, conditions::Reportable, digest::Digest};
use oplift_format::{
    catalog::chart_index,
    files, layers,
    reference::{InvalidMirror, Reference},
};

use crate::{credentials::LookupError, network::tls};

#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error("it is offline")]
    Offline,
    #[error(transparent)]
    Tls(#[from] tls::Error),
    #[error("{}", oplift_api::text::root_cause(.0))]
    Http(reqwest::Error),
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot set up the registry client: {0}")]
    Setup(SetupError),

    #[error("cannot reach the registry for {subject}: {cause}; {hint}")]
    Unreachable { subject: String, cause: String, hint: &'static str },

    #[error(
        "the registry denied access to {subject}, {tried}; check the name and the account's permissions"
    )]
    Denied { subject: String, tried: String },

    #[error("cannot get credentials for {subject}: {cause}")]
    Credentials { subject: String, cause: Box<LookupError> },

    #[error("cannot log in for {subject} with spec.provider: {cause}")]
    WorkloadIdentity { subject: String, cause: String },

    #[error("the registry has no {0}; check the name, or push it")]
    NotFound(String),

    #[error("the registry refused {subject}: {cause}")]
    Refused { subject: String, cause: String },

    #[error(
        "{subject} is corrupt: content that should have the digest {expected} has {actual}; delete that content from the registry, and push it again"
    )]
    Corrupt { subject: String, expected: Digest, actual: Digest },

    #[error(
        "{subject} is truncated: {digest} ended after {received} of {expected} bytes; push it again if the error persists"
    )]
    Truncated { subject: String, digest: Digest, received: u64, expected: u64 },

    #[error("{subject} is over the limit of {limit}")]
    TooLarge { subject: String, limit: String },

    #[error("{subject} is not usable: {cause}")]
    Unusable { subject: String, cause: String },

    #[error("{repository}@{digest} is not trusted: {cause}; {advice}")]
    Unverified { repository: String, digest: Digest, cause: String, advice: &'static str },

    #[error("a layer of {subject} is not usable: {cause}")]
    Layer { subject: String, cause: layers::Error },

    /// `url` has neither a login nor a query.
    #[error("{url} {problem}")]
    Repository { url: String, problem: Box<RepositoryProblem> },

    #[error("the cache failed: {0}; choose another directory with --cache-dir")]
    Cache(#[from] files::Error),

    #[error(transparent)]
    Disk(files::Error),
}

/// What is wrong with a file of an HTTP chart repository.
#[derive(Debug, thiserror::Error)]
pub enum RepositoryProblem {
    #[error("cannot be reached: {cause}; {hint}")]
    Unreachable { cause: String, hint: &'static str },
    #[error("denied access {0}")]
    Denied(String),
    #[error("answers {status}; {hint}")]
    Refused { status: reqwest::StatusCode, hint: &'static str },
    #[error("redirects without end, or to something other than HTTP; check the URL")]
    Redirect,
    #[error(
        "is not the index of a chart repository: {0}; use the URL that `helm repo add` takes, or have its publisher run `helm repo index` again"
    )]
    InvalidIndex(chart_index::Error),
    #[error(
        "has the digest {actual}, but the repository's index states {stated}; have its publisher run `helm repo index` again, or, if you trust the archive, set spec.ignoreIndexDigests to true in the Catalog"
    )]
    WrongDigest { stated: Digest, actual: Digest },
    #[error("is not usable: {0}")]
    InvalidArchive(String),
    #[error(
        "cannot be verified, since cosign signs only what is in a registry; copy the chart to one with `oplift catalog mirror` and sign it there, or remove spec.verify"
    )]
    Unverifiable,
}

impl RepositoryProblem {
    pub(super) fn at(self, url: impl Into<String>) -> Error {
        Error::Repository { url: url.into(), problem: Box::new(self) }
    }

    fn reason(&self) -> Reason {
        match self {
            Self::Unreachable { .. } => Reason::RegistryUnreachable,
            Self::Denied(_) | Self::Refused { .. } | Self::Redirect => Reason::RegistryError,
            Self::InvalidIndex(_) | Self::WrongDigest { .. } | Self::InvalidArchive(_) => {
                Reason::InvalidContent
            }
            Self::Unverifiable => Reason::Unverified,
        }
    }
}

impl Error {
    /// Whether the registry is down or overloaded.
    pub fn is_unreachable(&self) -> bool {
        self.reason() == Reason::RegistryUnreachable
    }

    /// Whether the error is specific to one image, as opposed to the connection or the local disk.
    pub fn is_about_content(&self) -> bool {
        !matches!(
            self,
            Self::Setup(_)
                | Self::Unreachable { .. }
                | Self::Denied { .. }
                | Self::Repository { .. }
                | Self::Credentials { .. }
                | Self::WorkloadIdentity { .. }
                | Self::Cache(_)
                | Self::Disk(_)
        )
    }

    pub(super) fn unusable(reference: &Reference, cause: impl std::fmt::Display) -> Self {
        Self::Unusable { subject: reference.to_string(), cause: cause.to_string() }
    }
}

impl Reportable for Error {
    fn reason(&self) -> Reason {
        match self {
            Self::Unreachable { .. } => Reason::RegistryUnreachable,
            Self::Unverified { .. } => Reason::Unverified,
            Self::Repository { problem, .. } => problem.reason(),
            _ => Reason::RegistryError,
        }
    }
}

impl From<Box<InvalidMirror>> for Error {
    fn from(error: Box<InvalidMirror>) -> Self {
        Self::unusable(&error.reference, &error)
    }
}
