//! Docker's `config.json`, which is also the content of a pull Secret.

use std::{cmp::Reverse, collections::BTreeMap, fmt};

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use oplift_api::json;
use oplift_format::document;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Credential,
    key::{self, KeyMatch},
};

#[derive(Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DockerConfig {
    auths: BTreeMap<String, AuthEntry>,
    cred_helpers: BTreeMap<String, String>,
    creds_store: String,
}

#[derive(Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub(super) struct AuthEntry {
    auth: String,
    #[serde(alias = "Username")]
    username: String,
    #[serde(alias = "Secret")]
    password: String,
    identitytoken: String,
    registrytoken: String,
}

/// Gives at most a position, because the JSON parser's own message can quote a password.
#[derive(Debug, thiserror::Error)]
pub enum InvalidDockerConfig {
    #[error("{0}")]
    Encoding(Box<dyn std::error::Error + Send + Sync>),
    #[error("it is not a Docker configuration (line {line})")]
    Syntax { line: usize },
    #[error("it is not a Docker configuration, as a field has the wrong type")]
    Type,
}

impl fmt::Debug for DockerConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.auths.keys()).finish()
    }
}

impl DockerConfig {
    pub fn from_slice(bytes: &[u8]) -> Result<Self, InvalidDockerConfig> {
        Self::from_value(parse(bytes)?)
    }

    /// Reads the older `.dockercfg`, which is what `auths` holds.
    pub fn from_auths(bytes: &[u8]) -> Result<Self, InvalidDockerConfig> {
        Self::from_value(json!({"auths": parse(bytes)?}))
    }

    /// Go's decoder passes over nulls, and ignores the case of names.
    fn from_value(mut config: Value) -> Result<Self, InvalidDockerConfig> {
        json::drop_nulls(&mut config);
        json::respell_keys(&mut config, &["auths", "credHelpers", "credsStore"]);
        let auths = config.get_mut("auths").and_then(Value::as_object_mut);
        for entry in auths.into_iter().flat_map(|it| it.values_mut()) {
            json::respell_keys(
                entry,
                &["auth", "username", "password", "identitytoken", "registrytoken"],
            );
        }
        serde_json::from_value(config).map_err(|_| InvalidDockerConfig::Type)
    }

    /// One login for each of these hosts, and for no other.
    pub fn with_login(hosts: Vec<String>, username: String, password: String) -> Self {
        let login = AuthEntry { username, password, ..AuthEntry::default() };
        let auths = hosts.into_iter().map(|host| (host, login.clone())).collect();
        Self { auths, ..Self::default() }
    }

    /// Adds the logins for which this one has no entry.
    pub fn add_missing(&mut self, mut other: Self) {
        other.auths.append(&mut self.auths);
        self.auths = other.auths;
    }

    /// The logins for a host and path, the most specific first. The kubelet tries each.
    pub(crate) fn covering(&self, repository: &str) -> Vec<Credential> {
        let fitting = |(key, entry): (&String, &AuthEntry)| {
            Some((key::fit(key, repository)?, entry.credential()?))
        };
        let mut found: Vec<_> = self.auths.iter().filter_map(fitting).collect();
        found.sort_by_key(|(fit, _)| Reverse(*fit));
        if found.first().is_some_and(|(fit, _)| *fit > KeyMatch::Host) {
            found.retain(|(fit, _)| *fit > KeyMatch::Host);
        }
        let mut credentials: Vec<_> = found.into_iter().map(|(_, it)| it).collect();
        credentials.dedup();
        credentials
    }

    pub(super) fn helper(&self, registry: &str) -> Option<&str> {
        let named = self.cred_helpers.iter().find(|(key, _)| key::host(key) == registry);
        let name = named.map_or(&self.creds_store, |(_, helper)| helper);
        if name.is_empty() { None } else { Some(name) }
    }
}

fn parse(bytes: &[u8]) -> Result<Value, InvalidDockerConfig> {
    let text =
        document::decode(bytes).map_err(|error| InvalidDockerConfig::Encoding(error.into()))?;
    if text.trim().is_empty() {
        return Ok(json!({}));
    }
    serde_json::from_str(&text).map_err(|error| InvalidDockerConfig::Syntax { line: error.line() })
}

impl AuthEntry {
    pub(super) fn credential(&self) -> Option<Credential> {
        if !self.registrytoken.is_empty() {
            return Some(Credential::RegistryToken(self.registrytoken.clone()));
        }
        if !self.identitytoken.is_empty() {
            return Some(Credential::IdentityToken(self.identitytoken.clone()));
        }
        // The base64 command breaks its lines.
        let encoded = self.auth.replace(['\r', '\n', ' ', '='], "");
        let decoded = BASE64_STANDARD_NO_PAD.decode(encoded).ok();
        let decoded = decoded.and_then(|bytes| String::from_utf8(bytes).ok()).unwrap_or_default();
        match decoded.split_once(':').unwrap_or((&self.username, &self.password)) {
            ("", "") => None,
            ("<token>", token) => Some(Credential::IdentityToken(token.into())),
            (username, password) => {
                Some(Credential::Password { username: username.into(), password: password.into() })
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_entry_that_fits_is_offered_with_the_most_specific_first() {
        let config = r#"{"credsStore": null, "auths": {
            "https://index.docker.io/v1/": {"auth": "aHVi\nOnA="},
            "*.example": {"username": "any", "password": "p", "identitytoken": null},
            "r.example": {"Username": "host", "Password": "p"},
            "r.example/team": {"username": "team", "password": "p"},
            "https://u.test/a": {"username": "a"},
            "https://u.test/b": {"username": "b"},
            "t.test": {"identityToken": "t"}}}"#;
        let config = DockerConfig::from_slice(config.as_bytes()).unwrap();
        let name = |credential| match credential {
            Credential::Password { username, .. } => username,
            Credential::IdentityToken(_) | Credential::RegistryToken(_) => "token".into(),
        };
        for (repository, expected) in [
            ("docker.io/library/x", "hub"),
            ("r.example/team/x", "team host any"),
            ("r.example/teammate/x", "host any team"),
            ("u.test/b/x", "b"),
            ("u.test/c/x", "a b"),
            ("t.test/x", "token"),
            ("r.example.net/team/x", ""),
        ] {
            let names: Vec<String> = config.covering(repository).into_iter().map(name).collect();
            assert_eq!(names.join(" "), expected, "{repository}");
        }
    }

    #[test]
    fn secrets_stay_out_of_errors_and_debug_output() {
        let error = DockerConfig::from_slice(br#"{"auths": "hunter2"}"#).unwrap_err();
        let config = DockerConfig::from_slice(br#"{"auths": {"r": {"password": "hunter2"}}}"#);
        assert!(!format!("{error} {config:?}").contains("hunter2"));
    }
}
