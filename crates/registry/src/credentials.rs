//! Looks up registry credentials in pull Secrets, Docker configuration files and credential helpers.
//!
//! The docker_credential crate is not used because the controller must parse a pull Secret without
//! ever running the helper programs that it names.

use std::{
    collections::BTreeMap,
    env, fmt, fs, io,
    path::{Path, PathBuf},
    process::{Command, ExitStatus, Stdio},
};

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use oplift_format::{document, reference::Reference};
use serde::Deserialize;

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

#[derive(Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DockerConfig {
    auths: BTreeMap<String, AuthEntry>,
    cred_helpers: BTreeMap<String, String>,
    creds_store: String,
}

#[derive(Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
struct AuthEntry {
    auth: String,
    #[serde(alias = "Username")]
    username: String,
    #[serde(alias = "Secret")]
    password: String,
    identitytoken: String,
}

#[derive(Clone, PartialEq, Eq)]
pub(super) enum Credential {
    Password {
        username: String,
        password: String,
    },
    /// An OAuth refresh token, as `docker login` stores for some registries.
    IdentityToken(String),
}

/// The result of a credential lookup. `tried` says where it looked, for error messages.
pub(super) struct Lookup {
    pub credential: Option<Credential>,
    pub tried: String,
}

/// Gives only a position, because the JSON parser's own message can quote a password.
#[derive(Debug, thiserror::Error)]
pub enum InvalidDockerConfig {
    #[error("{0}")]
    Encoding(Box<dyn std::error::Error + Send + Sync>),
    #[error("it is not a Docker configuration (line {line})")]
    Syntax { line: usize },
}

#[derive(Debug, thiserror::Error)]
pub enum LookupError {
    #[error("{}: {cause}", path.display())]
    Read { path: PathBuf, cause: io::Error },
    #[error("{}: {cause}", path.display())]
    Parse { path: PathBuf, cause: InvalidDockerConfig },
    #[error("{helper}, {cause}")]
    Helper { helper: String, cause: HelperError },
}

#[derive(Debug, thiserror::Error)]
pub enum HelperError {
    #[error("cannot be run: {0}")]
    Spawn(io::Error),
    #[error("did not answer in JSON")]
    InvalidOutput,
    #[error("failed ({0})")]
    Failed(ExitStatus),
}

impl fmt::Debug for DockerConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.auths.keys()).finish()
    }
}

/// A certificate chain and its private key, in PEM.
#[derive(Clone, PartialEq, Eq)]
pub struct ClientCertificate(pub Vec<u8>);

impl fmt::Debug for ClientCertificate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ClientCertificate")
    }
}

impl Credentials {
    /// Blocks while a credential helper runs.
    pub(super) fn lookup(&self, reference: &Reference) -> Result<Lookup, LookupError> {
        let found = |credential, source: &dyn fmt::Display| Lookup {
            credential: Some(credential),
            tried: format!("with the credentials from {source}"),
        };
        let none = |cause: String| Lookup {
            credential: None,
            tried: format!("without credentials ({cause})"),
        };
        match self {
            Self::Anonymous => Ok(none("the Catalog has no spec.pullSecretRef".into())),
            Self::Secret { name, config } => Ok(match config.stored(reference) {
                Some(credential) => found(credential, &format!("Secret {name}")),
                None => none(format!("Secret {name} has none for this registry")),
            }),
            Self::User => {
                let files = user_files();
                for path in &files {
                    if let Some((credential, source)) = from_user_file(path, reference)? {
                        return Ok(found(credential, &source));
                    }
                }
                Ok(none(format!(
                    "none are in {}",
                    oplift_api::text::some_of(files.iter().map(|p| p.display()))
                )))
            }
        }
    }
}

impl DockerConfig {
    pub fn from_slice(bytes: &[u8]) -> Result<Self, InvalidDockerConfig> {
        let text =
            document::decode(bytes).map_err(|error| InvalidDockerConfig::Encoding(error.into()))?;
        serde_json::from_str(&text)
            .map_err(|error| InvalidDockerConfig::Syntax { line: error.line() })
    }

    /// One login for each of these hosts, and for no other.
    pub fn with_login(hosts: Vec<String>, username: String, password: String) -> Self {
        let login = AuthEntry { username, password, ..AuthEntry::default() };
        let auths = hosts.into_iter().map(|host| (host, login.clone())).collect();
        Self { auths, ..Self::default() }
    }

    fn stored(&self, reference: &Reference) -> Option<Credential> {
        self.covering(&reference.repository())
    }

    /// The entry with the longest key that covers a host and path, as in Podman and the kubelet.
    pub(super) fn covering(&self, repository: &str) -> Option<Credential> {
        let repository = format!("{repository}/");
        let covering = self.auths.iter().filter_map(|(key, entry)| {
            let prefix = repository_prefix(key);
            repository
                .starts_with(&format!("{prefix}/"))
                .then_some((prefix.len(), entry.credential()?))
        });
        covering.max_by_key(|(length, _)| *length).map(|(_, credential)| credential)
    }

    fn helper(&self, registry: &str) -> Option<&str> {
        let named = self.cred_helpers.iter().find(|(key, _)| repository_prefix(key) == registry);
        let name = named.map_or(&self.creds_store, |(_, helper)| helper);
        if name.is_empty() { None } else { Some(name) }
    }
}

impl AuthEntry {
    fn credential(&self) -> Option<Credential> {
        let decoded = BASE64_STANDARD_NO_PAD.decode(self.auth.trim().trim_end_matches('=')).ok();
        let decoded = decoded.and_then(|bytes| String::from_utf8(bytes).ok()).unwrap_or_default();
        if !self.identitytoken.is_empty() {
            return Some(Credential::IdentityToken(self.identitytoken.clone()));
        }
        match decoded.split_once(':').unwrap_or((&self.username, &self.password)) {
            (_, "") => None,
            ("<token>", token) => Some(Credential::IdentityToken(token.into())),
            (username, password) => {
                Some(Credential::Password { username: username.into(), password: password.into() })
            }
        }
    }
}

/// Converts an `auths` key to a repository prefix. Old keys are URLs, and Docker Hub has several
/// names.
fn repository_prefix(key: &str) -> &str {
    let prefix = match key.split_once("://") {
        Some((_, url)) => url.split('/').next().unwrap_or(url),
        None => key.trim_end_matches('/'),
    };
    match prefix {
        "index.docker.io" | "registry-1.docker.io" => "docker.io",
        other => other,
    }
}

fn user_files() -> Vec<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let docker = variable("DOCKER_CONFIG").or_else(|| Some(env::home_dir()?.join(".docker")));
    let files = [
        variable("REGISTRY_AUTH_FILE"),
        docker.map(|directory| directory.join("config.json")),
        variable("XDG_RUNTIME_DIR").map(|directory| directory.join("containers/auth.json")),
    ];
    files.into_iter().flatten().collect()
}

fn from_user_file(
    path: &Path,
    reference: &Reference,
) -> Result<Option<(Credential, String)>, LookupError> {
    let file = path.display();
    let config = match fs::read(path) {
        Ok(bytes) => DockerConfig::from_slice(&bytes)
            .map_err(|cause| LookupError::Parse { path: path.into(), cause })?,
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        Err(cause) => return Err(LookupError::Read { path: path.into(), cause }),
    };
    let registry = reference.registry();
    if let Some(helper) = config.helper(registry) {
        let source = format!("docker-credential-{helper}, named in {file}");
        if let Some(credential) = run_helper(helper, registry)
            .map_err(|cause| LookupError::Helper { helper: source.clone(), cause })?
        {
            return Ok(Some((credential, source)));
        }
    }
    Ok(config.stored(reference).map(|credential| (credential, file.to_string())))
}

fn run_helper(helper: &str, registry: &str) -> Result<Option<Credential>, HelperError> {
    let server = if registry == "docker.io" { "https://index.docker.io/v1/" } else { registry };
    let mut command = Command::new(format!("docker-credential-{helper}"));
    command.arg("get").stdin(Stdio::piped()).stdout(Stdio::piped());
    let output = command.spawn().and_then(|mut child| {
        if let Some(mut input) = child.stdin.take() {
            // A helper with fixed credentials may exit without reading its input.
            let _ = io::Write::write_all(&mut input, server.as_bytes());
        }
        child.wait_with_output()
    });
    let output = output.map_err(HelperError::Spawn)?;
    if output.status.success() {
        let entry: AuthEntry =
            serde_json::from_slice(&output.stdout).map_err(|_| HelperError::InvalidOutput)?;
        Ok(entry.credential())
    } else if String::from_utf8_lossy(&output.stdout).contains("credentials not found") {
        Ok(None)
    } else {
        Err(HelperError::Failed(output.status))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn username(config: &str, image: &str) -> Option<String> {
        let config = DockerConfig::from_slice(config.as_bytes()).unwrap();
        match config.stored(&image.parse().unwrap())? {
            Credential::Password { username, .. } => Some(username),
            Credential::IdentityToken(_) => Some("a token".into()),
        }
    }

    #[test]
    fn the_most_specific_entry_is_used() {
        let config = r#"{"auths": {
            "https://index.docker.io/v1/": {"auth": "aHViOnA="},
            "r.example": {"username": "host", "password": "p"},
            "r.example/team": {"username": "team", "password": "p"},
            "t.example": {"identitytoken": "t"}}}"#;
        let user = |image| username(config, image);
        assert_eq!(user("library/x").unwrap(), "hub");
        assert_eq!(user("r.example/team/x").unwrap(), "team");
        assert_eq!(user("r.example/teammate/x").unwrap(), "host");
        assert_eq!(user("t.example/x").unwrap(), "a token");
        assert_eq!(user("r.example.net/team/x"), None);
    }

    #[test]
    fn secrets_stay_out_of_errors_and_debug_output() {
        let error = DockerConfig::from_slice(br#"{"auths": "hunter2"}"#).unwrap_err();
        let config = DockerConfig::from_slice(br#"{"auths": {"r": {"password": "hunter2"}}}"#);
        assert!(!format!("{error} {config:?}").contains("hunter2"));
    }
}
