//! Chooses a cluster and a login as kubectl does.
//!
//! kube's own types are not used, because they tell an empty field from a missing one, and Go does not.

use std::{
    collections::BTreeMap,
    env, fs, io,
    path::{Path, PathBuf},
};

use oplift_api::json;
use oplift_format::document;
use serde::Deserialize;
use serde_json::Value;

use crate::client::Error;

const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

#[derive(Clone, Default)]
pub struct KubeconfigChoice {
    pub path: Option<PathBuf>,
    pub context: Option<String>,
    pub overrides: Overrides,
}

/// What replaces the settings of the chosen context.
#[derive(Clone, Default)]
pub struct Overrides {
    pub server: Option<String>,
    pub tls_server_name: Option<String>,
    pub ca_file: Option<String>,
    pub skips_tls_verify: bool,
    pub token: Option<String>,
    pub user: Option<String>,
    pub groups: Vec<String>,
}

/// The chosen context, with its parts.
#[derive(Default)]
pub(super) struct ResolvedContext {
    pub cluster: Cluster,
    pub user: User,
    pub namespace: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(super) struct Cluster {
    pub server: String,
    pub tls_server_name: String,
    pub insecure_skip_tls_verify: bool,
    pub certificate_authority: String,
    pub certificate_authority_data: String,
    pub proxy_url: String,
    pub extensions: Value,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(super) struct User {
    pub client_certificate: String,
    pub client_certificate_data: String,
    pub client_key: String,
    pub client_key_data: String,
    pub token: String,
    #[serde(rename = "tokenFile")]
    pub token_file: String,
    pub username: String,
    pub password: String,
    pub auth_provider: Option<kube::config::AuthProviderConfig>,
    pub exec: Option<ExecPlugin>,
    #[serde(rename = "as")]
    pub as_name: String,
    pub as_uid: String,
    pub as_groups: Vec<String>,
    pub as_user_extra: BTreeMap<String, Vec<String>>,
    #[serde(skip)]
    pub entry: UserEntry,
}

/// Where a user is defined.
#[derive(Clone, Default)]
pub(super) struct UserEntry {
    pub file: PathBuf,
    pub name: String,
}

impl User {
    pub fn has_oidc(&self) -> bool {
        self.auth_provider.as_ref().is_some_and(|provider| provider.name == "oidc")
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ExecPlugin {
    pub command: String,
    pub api_version: String,
    pub args: Vec<String>,
    pub env: Vec<Variable>,
    pub install_hint: String,
    pub provide_cluster_info: bool,
    pub interactive_mode: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(super) struct Variable {
    pub name: String,
    pub value: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct KubeContext {
    cluster: String,
    user: String,
    namespace: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Kubeconfig {
    current_context: String,
    clusters: Vec<Named<Cluster>>,
    users: Vec<Named<User>>,
    contexts: Vec<Named<KubeContext>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Named<T> {
    name: String,
    #[serde(alias = "cluster", alias = "user", alias = "context")]
    value: T,
}

impl KubeconfigChoice {
    pub fn context_names(&self) -> Result<Vec<String>, Error> {
        Ok(self.read()?.contexts.into_iter().map(|context| context.name).collect())
    }

    pub(super) fn settings(&self) -> Result<ResolvedContext, Error> {
        // A pod's own identity is used only if the user named no kubeconfig.
        let is_named = self.path.is_some() || self.context.is_some() || !listed_files().is_empty();
        let mut settings = match self.read().and_then(|it| it.select(self.context.as_deref())) {
            Err(error) if !is_named && !default_file().is_some_and(|it| it.exists()) => {
                in_cluster().ok_or(error)?
            }
            settings => settings?,
        };
        self.overrides.apply_to(&mut settings);
        Ok(settings)
    }

    /// Files that `KUBECONFIG` lists may be missing, unless all are.
    fn read(&self) -> Result<Kubeconfig, Error> {
        let mut paths = self.path.clone().map_or_else(listed_files, |path| vec![path]);
        if paths.is_empty() {
            paths.extend(default_file());
        }
        let (mut merged, mut missing) = (Kubeconfig::default(), Vec::new());
        for path in &paths {
            match fs::read(path) {
                Ok(content) => merged.add(&content, path)?,
                Err(error) if error.kind() == io::ErrorKind::NotFound => {
                    missing.push(path.display())
                }
                Err(error) => return Err(unreadable(path, &error)),
            }
        }
        if missing.len() == paths.len() {
            return Err(Error::Config(format!(
                "there is no {}",
                oplift_api::text::some_of(missing)
            )));
        }
        Ok(merged)
    }
}

fn listed_files() -> Vec<PathBuf> {
    let list = env::var_os("KUBECONFIG").unwrap_or_default();
    env::split_paths(&list).filter(|path| !path.as_os_str().is_empty()).collect()
}

fn default_file() -> Option<PathBuf> {
    Some(env::home_dir()?.join(".kube/config"))
}

pub(super) fn unreadable(path: &Path, cause: &io::Error) -> Error {
    Error::Config(format!("cannot read {}: {cause}", path.display()))
}

fn in_cluster() -> Option<ResolvedContext> {
    let (host, port) =
        (env::var("KUBERNETES_SERVICE_HOST").ok()?, env::var("KUBERNETES_SERVICE_PORT").ok()?);
    let host = if host.contains(':') { format!("[{host}]") } else { host };
    let file = |name| format!("{SERVICE_ACCOUNT}/{name}");
    Some(ResolvedContext {
        cluster: Cluster {
            server: format!("https://{host}:{port}"),
            certificate_authority: file("ca.crt"),
            ..Cluster::default()
        },
        user: User { token_file: file("token"), ..User::default() },
        namespace: fs::read_to_string(file("namespace")).ok()?.trim().into(),
    })
}

impl Kubeconfig {
    /// What an earlier file has set stays.
    fn add(&mut self, content: &[u8], path: &Path) -> Result<(), Error> {
        // A parser's message could quote a token.
        let invalid = || {
            Error::Config(format!(
                "{} is not a valid kubeconfig, and `kubectl config view` shows why",
                path.display()
            ))
        };
        for mut document in document::read(content).map_err(|_| invalid())? {
            json::drop_nulls(&mut document.value);
            let mut next: Self = json::typed(document.value).map_err(|_| invalid())?;
            next.resolve_paths(path.parent().unwrap_or(path));
            for Named { name, value: user } in &mut next.users {
                user.entry = UserEntry { file: path.into(), name: name.clone() };
            }
            if self.current_context.is_empty() {
                self.current_context = next.current_context;
            }
            self.clusters.extend(next.clusters);
            self.users.extend(next.users);
            self.contexts.extend(next.contexts);
        }
        Ok(())
    }

    /// A path is relative to the file that has it. A command without a separator is found on `PATH`.
    fn resolve_paths(&mut self, directory: &Path) {
        let mut paths: Vec<_> =
            self.clusters.iter_mut().map(|it| &mut it.value.certificate_authority).collect();
        for Named { value: user, .. } in &mut self.users {
            paths.extend([
                &mut user.client_certificate,
                &mut user.client_key,
                &mut user.token_file,
            ]);
            let command = user.exec.as_mut().map(|it| &mut it.command);
            paths.extend(command.filter(|it| it.contains(std::path::MAIN_SEPARATOR)));
        }
        for path in paths.into_iter().filter(|it| !it.is_empty()) {
            *path = directory.join(&path).to_string_lossy().into();
        }
    }

    fn select(self, context: Option<&str>) -> Result<ResolvedContext, Error> {
        fn find<T>(all: Vec<Named<T>>, name: &str) -> Option<T> {
            all.into_iter().find(|it| it.name == name).map(|it| it.value)
        }
        let name = context.unwrap_or(&self.current_context);
        if name.is_empty() {
            return Err(Error::Config("it has no current context".into()));
        }
        let lacks = |kind, name| Error::Config(format!("it has no {kind} {name}"));
        let KubeContext { cluster, user, namespace } =
            find(self.contexts, name).ok_or_else(|| lacks("context", name))?;
        Ok(ResolvedContext {
            cluster: find(self.clusters, &cluster).ok_or_else(|| lacks("cluster", &cluster))?,
            user: find(self.users, &user).unwrap_or_default(),
            namespace,
        })
    }
}

impl Overrides {
    fn apply_to(&self, ResolvedContext { cluster, user, .. }: &mut ResolvedContext) {
        for (field, value) in [
            (&mut cluster.server, &self.server),
            (&mut cluster.tls_server_name, &self.tls_server_name),
            (&mut user.as_name, &self.user),
        ] {
            if let Some(value) = value {
                field.clone_from(value);
            }
        }
        if self.ca_file.is_some() || self.skips_tls_verify {
            cluster.certificate_authority = self.ca_file.clone().unwrap_or_default();
            cluster.certificate_authority_data.clear();
            cluster.insecure_skip_tls_verify = self.skips_tls_verify;
        }
        if let Some(token) = &self.token {
            (user.token, user.token_file, user.auth_provider) =
                (token.clone(), String::new(), None);
        }
        if !self.groups.is_empty() {
            user.as_groups.clone_from(&self.groups);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_file_to_set_something_wins_and_paths_are_relative_to_their_file() {
        let mut merged = Kubeconfig::default();
        for (path, content) in [
            ("/empty", ""),
            (
                "/a/config",
                "{current-context: '', clusters: null, users: [{name: u, user: {tokenFile: t, client-key: '', exec: {command: bin/p}}}]}",
            ),
            (
                "/b/config",
                "\u{feff}current-context: c\r\ncontexts: [{name: c, context: {cluster: k, user: u}}]\r\nusers: [{name: u, user: {token: later}}]",
            ),
            (
                "/c/config",
                "{current-context: other, clusters: [{name: k, cluster: {certificate-authority: /ca}}]}",
            ),
        ] {
            merged.add(content.as_bytes(), path.as_ref()).unwrap();
        }
        let ResolvedContext { cluster, user, .. } = merged.select(None).unwrap();
        assert_eq!(
            [cluster.certificate_authority, user.token, user.token_file, user.client_key],
            ["/ca", "", "/a/t", ""]
        );
        assert_eq!(user.exec.unwrap().command, "/a/bin/p");
    }

    #[test]
    fn an_error_names_the_file_and_quotes_nothing() {
        for content in ["users: [{user: hunter2}]", "token: [hunter2"] {
            let error = Kubeconfig::default().add(content.as_bytes(), "/a".as_ref()).unwrap_err();
            assert!(
                error.to_string().contains("/a is not") && !error.to_string().contains("hunter2")
            );
        }
    }
}
