//! Where logins come from.

use std::{
    collections::BTreeMap,
    env, fmt, fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use oplift_format::{document, reference::Reference};
use serde::Deserialize;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Credentials {
    #[default]
    Anonymous,
    /// The user's own files and credential helpers. For the command line only: helpers are programs.
    User,
    /// The logins of one pull Secret. Helpers named in it are never run.
    Secret { name: String, config: DockerConfig },
}

#[derive(Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DockerConfig {
    auths: BTreeMap<String, Entry>,
    cred_helpers: BTreeMap<String, String>,
    creds_store: String,
}

#[derive(Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
struct Entry {
    auth: String,
    #[serde(alias = "Username")]
    username: String,
    #[serde(alias = "Secret")]
    password: String,
    identitytoken: String,
}

#[derive(Clone, PartialEq, Eq)]
pub(super) enum Login {
    Password {
        username: String,
        password: String,
    },
    /// An OAuth refresh token, as `docker login` stores for some registries.
    IdentityToken(String),
}

/// The outcome of looking for a login, with the words that say where was looked.
pub(super) struct Lookup {
    pub login: Option<Login>,
    pub tried: String,
}

impl fmt::Debug for DockerConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.auths.keys()).finish()
    }
}

impl Credentials {
    /// Blocks while a credential helper runs.
    pub(super) fn lookup(&self, reference: &Reference) -> Result<Lookup, String> {
        let found = |login, source: &dyn fmt::Display| Lookup {
            login: Some(login),
            tried: format!("with the login from {source}"),
        };
        let none = |why: String| Lookup { login: None, tried: format!("without a login ({why})") };
        match self {
            Self::Anonymous => Ok(none("the Catalog has no spec.pullSecretRef".into())),
            Self::Secret { name, config } => Ok(match config.stored(reference) {
                Some(login) => found(login, &format!("Secret {name}")),
                None => none(format!("Secret {name} has none for this registry")),
            }),
            Self::User => {
                let files = user_files();
                for path in &files {
                    if let Some((login, source)) = from_user_file(path, reference)? {
                        return Ok(found(login, &source));
                    }
                }
                Ok(none(format!(
                    "none is in {}",
                    oplift_api::text::some_of(files.iter().map(|p| p.display()))
                )))
            }
        }
    }
}

impl DockerConfig {
    /// The error gives a position only, since a parser's message can quote the text.
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        let text = document::decode(bytes).map_err(|error| error.to_string())?;
        serde_json::from_str(&text)
            .map_err(|error| format!("it is not a Docker configuration (line {})", error.line()))
    }

    /// The entry with the longest key that covers the repository, as in Podman and the kubelet.
    fn stored(&self, reference: &Reference) -> Option<Login> {
        let repository = format!("{}/", reference.repository());
        let covering = self.auths.iter().filter_map(|(key, entry)| {
            let scope = scope_of(key);
            repository.starts_with(&format!("{scope}/")).then_some((scope.len(), entry.login()?))
        });
        covering.max_by_key(|(length, _)| *length).map(|(_, login)| login)
    }

    fn helper(&self, registry: &str) -> Option<&str> {
        let named = self.cred_helpers.iter().find(|(key, _)| scope_of(key) == registry);
        Some(named.map_or(&self.creds_store, |(_, helper)| helper).as_str())
            .filter(|name| !name.is_empty())
    }
}

impl Entry {
    fn login(&self) -> Option<Login> {
        let decoded = BASE64_STANDARD_NO_PAD.decode(self.auth.trim().trim_end_matches('=')).ok();
        let decoded = decoded.and_then(|bytes| String::from_utf8(bytes).ok()).unwrap_or_default();
        match decoded.split_once(':').unwrap_or((&self.username, &self.password)) {
            _ if !self.identitytoken.is_empty() => {
                Some(Login::IdentityToken(self.identitytoken.clone()))
            }
            (_, "") => None,
            ("<token>", token) => Some(Login::IdentityToken(token.into())),
            (username, password) => {
                Some(Login::Password { username: username.into(), password: password.into() })
            }
        }
    }
}

/// A key as a prefix of repositories. Old keys are URLs, and Docker Hub has several names.
fn scope_of(key: &str) -> &str {
    let scope = match key.split_once("://") {
        Some((_, url)) => url.split('/').next().unwrap_or(url),
        None => key.trim_end_matches('/'),
    };
    match scope {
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

fn from_user_file(path: &Path, reference: &Reference) -> Result<Option<(Login, String)>, String> {
    let file = path.display();
    let config = match fs::read(path) {
        Ok(bytes) => DockerConfig::parse(&bytes).map_err(|cause| format!("{file}: {cause}"))?,
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(None),
        Err(error) => return Err(format!("{file}: {error}")),
    };
    let registry = reference.registry();
    if let Some(helper) = config.helper(registry) {
        let source = format!("docker-credential-{helper}, named in {file}");
        if let Some(login) =
            ask_helper(helper, registry).map_err(|cause| format!("{source}, {cause}"))?
        {
            return Ok(Some((login, source)));
        }
    }
    Ok(config.stored(reference).map(|login| (login, file.to_string())))
}

fn ask_helper(helper: &str, registry: &str) -> Result<Option<Login>, String> {
    let server = if registry == "docker.io" { "https://index.docker.io/v1/" } else { registry };
    let mut command = Command::new(format!("docker-credential-{helper}"));
    command.arg("get").stdin(Stdio::piped()).stdout(Stdio::piped());
    let output = command.spawn().and_then(|mut child| {
        if let Some(mut input) = child.stdin.take() {
            // A helper with one fixed login may exit without reading.
            let _ = std::io::Write::write_all(&mut input, server.as_bytes());
        }
        child.wait_with_output()
    });
    let output = output.map_err(|error| format!("cannot be run: {error}"))?;
    if output.status.success() {
        let entry: Entry =
            serde_json::from_slice(&output.stdout).map_err(|_| "did not answer in JSON")?;
        Ok(entry.login())
    } else if String::from_utf8_lossy(&output.stdout).contains("credentials not found") {
        Ok(None)
    } else {
        Err(format!("failed ({})", output.status))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn username(config: &str, image: &str) -> Option<String> {
        let config = DockerConfig::parse(config.as_bytes()).unwrap();
        match config.stored(&image.parse().unwrap())? {
            Login::Password { username, .. } => Some(username),
            Login::IdentityToken(_) => Some("a token".into()),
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
        let error = DockerConfig::parse(br#"{"auths": "hunter2"}"#).unwrap_err();
        let config = DockerConfig::parse(br#"{"auths": {"r": {"password": "hunter2"}}}"#);
        assert!(!format!("{error} {config:?}").contains("hunter2"));
    }
}
