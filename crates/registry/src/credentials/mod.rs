//! Looks up registry credentials in pull Secrets, Docker configuration files and credential helpers.
//!
//! The docker_credential crate is not used because the controller must parse a pull Secret without
//! ever running the helper programs that it names.

mod docker_config;
mod key;
mod user;

use std::{fmt, time::Duration};

use oplift_format::reference::Reference;

pub use self::{
    docker_config::{DockerConfig, InvalidDockerConfig},
    user::LookupError,
};

/// How long a login that has failed is not tried again.
pub(super) const LOGIN_PAUSE: Duration = Duration::from_secs(15);

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Credentials {
    #[default]
    Anonymous,
    /// The user's configuration files and credential helpers. Only the CLI uses this, because it
    /// runs programs.
    User,
    /// The credentials in a pull Secret. Helpers that it names are never run.
    Secret { name: String, config: DockerConfig },
}

#[derive(Clone, PartialEq, Eq)]
pub(super) enum Credential {
    Password {
        username: String,
        password: String,
    },
    /// An OAuth refresh token, as `docker login` stores for some registries.
    IdentityToken(String),
    /// A bearer token that the registry takes as it is.
    RegistryToken(String),
}

/// The result of a credential lookup.
pub(super) struct Lookup {
    /// To be tried in this order.
    pub credentials: Vec<Credential>,
    /// Where it looked, for error messages.
    pub tried: String,
}

/// A certificate chain and its private key, in PEM.
#[derive(Clone, PartialEq, Eq)]
pub struct ClientCertificate(pub Vec<u8>);

impl fmt::Debug for ClientCertificate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ClientCertificate")
    }
}

impl Lookup {
    pub fn found(credentials: Vec<Credential>, source: impl fmt::Display) -> Self {
        Self { credentials, tried: format!("with the credentials from {source}") }
    }

    fn none(cause: impl fmt::Display) -> Self {
        Self { credentials: Vec::new(), tried: format!("without credentials ({cause})") }
    }
}

impl Credentials {
    /// Blocks while a credential helper runs.
    pub(super) fn lookup(&self, reference: &Reference) -> Result<Lookup, LookupError> {
        Ok(match self {
            Self::Anonymous => Lookup::none("the Catalog has no spec.pullSecretRef"),
            Self::Secret { name, config } => match config.covering(&reference.repository()) {
                none if none.is_empty() => {
                    Lookup::none(format_args!("Secret {name} has none for this registry"))
                }
                credentials => Lookup::found(credentials, format_args!("Secret {name}")),
            },
            Self::User => user::lookup(reference)?,
        })
    }
}
