//! What can go wrong with a request to the API server.

use http::StatusCode;
use oplift_api::{ObjectId, kinds};
use oplift_core::backoff::ErrorClass;

#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    #[error("cannot use the kubeconfig: {0}; check --kubeconfig, --context and KUBECONFIG")]
    Config(String),

    #[error(
        "cannot reach the cluster at {server}: {cause}; check that it is up, and --kubeconfig and --context"
    )]
    Unreachable { server: String, cause: String },

    #[error("oplift's CRDs are not in this cluster; install oplift with `oplift setup`")]
    NotInstalled,

    #[error("this controller is no longer the leader, so it writes nothing")]
    Fenced,

    /// The server's own answer.
    #[error("cannot {action}: {message}")]
    Response { action: String, code: StatusCode, message: String },

    #[error("cannot {action}: {cause}")]
    InvalidRequest { action: String, cause: String },

    #[error("cannot {action}: the answer is not what oplift expects ({cause})")]
    Undecodable { action: String, cause: String },

    #[error("cannot use {kind} ({api_version}): the cluster does not serve it")]
    NotServed { api_version: String, kind: String },

    #[error(
        "cannot list the resources of CustomResourceDefinition {crd}: it serves no version; serve one, or uninstall with the policy KeepData"
    )]
    NoServedVersion { crd: String },

    /// A read showed that a step no longer fits the object.
    #[error("{object} was changed by someone else; trying again")]
    Changed { object: String },

    #[error("the API server is slow to serve a new CRD: {0}")]
    SlowToServe(String),
}

impl Error {
    pub fn class(&self) -> ErrorClass {
        match self {
            Self::Changed { .. } | Self::Response { code: StatusCode::CONFLICT, .. } => {
                ErrorClass::Conflict
            }
            _ if self.is_inconclusive() || self.is_server_error() => ErrorClass::Transient,
            _ => ErrorClass::Terminal,
        }
    }

    /// Whether the error says nothing about the object, so that nothing may be concluded from it.
    /// A 5xx can say something: that a webhook or an aggregated API behind the object's kind is down.
    pub fn is_inconclusive(&self) -> bool {
        self.is_unreachable()
            || matches!(self, Self::Fenced | Self::Changed { .. } | Self::SlowToServe(_))
            || matches!(self.code(), Some(StatusCode::CONFLICT | StatusCode::TOO_MANY_REQUESTS))
    }

    /// Whether the same request may well succeed next time, so that no fallback should be taken. The
    /// server also answers with 500 for a webhook that is down, which only its message shows.
    pub fn may_succeed_on_retry(&self) -> bool {
        let is_about_webhook =
            matches!(self, Self::Response { message, .. } if message.contains("webhook"));
        self.is_inconclusive() || (self.is_server_error() && !is_about_webhook)
    }

    pub fn code(&self) -> Option<StatusCode> {
        match self {
            Self::Response { code, .. } => Some(*code),
            _ => None,
        }
    }

    pub fn is_not_found(&self) -> bool {
        self.code() == Some(StatusCode::NOT_FOUND)
    }

    pub fn is_forbidden(&self) -> bool {
        self.code() == Some(StatusCode::FORBIDDEN)
    }

    /// The object has changed, or already exists.
    pub fn is_conflict(&self) -> bool {
        self.class() == ErrorClass::Conflict
    }

    pub fn is_server_error(&self) -> bool {
        self.code().is_some_and(|code| code.is_server_error())
    }

    pub fn is_unreachable(&self) -> bool {
        matches!(self, Self::Config(_) | Self::Unreachable { .. })
    }

    /// Hides the details if the object is a custom resource.
    pub fn without_values_of(self, id: &ObjectId) -> Self {
        if kinds::is_built_in(id.group()) { self } else { self.without_values() }
    }

    /// For an error about a user's resource, whose details can quote a password.
    pub fn without_values(mut self) -> Self {
        if let Self::Response { message, .. } = &mut self {
            let ends = ["denied the request", "denied request", "is invalid"]
                .map(|marker| Some(message.find(marker)? + marker.len()));
            if let Some(end) = ends.into_iter().flatten().min() {
                *message = format!(
                    "{} (the same request with kubectl --dry-run=server shows why)",
                    &message[..end]
                );
            }
        }
        self
    }
}

/// Turns "not found" into `None`.
pub fn found<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(error) if error.is_not_found() => Ok(None),
        other => other.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_response_is_classed_by_its_code() {
        for (codes, class) in [
            (&[409][..], ErrorClass::Conflict),
            (&[429, 500, 502, 503, 504], ErrorClass::Transient),
            (&[400, 403, 404, 422], ErrorClass::Terminal),
        ] {
            for code in codes {
                let code = StatusCode::from_u16(*code).unwrap();
                let error = Error::Response { action: String::new(), code, message: String::new() };
                assert_eq!(error.class(), class, "{code}");
            }
        }
    }
}
