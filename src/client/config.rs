//! Choosing a cluster as kubectl does.

use std::path::PathBuf;

use http::{HeaderValue, header::USER_AGENT};
use kube::{
    Config,
    config::{AuthInfo, KubeConfigOptions, Kubeconfig, KubeconfigError},
};
use oplift_api::text;

use super::error::Error;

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

impl KubeconfigChoice {
    pub fn context_names(&self) -> Result<Vec<String>, Error> {
        Ok(self.read()?.contexts.into_iter().map(|context| context.name).collect())
    }

    fn read(&self) -> Result<Kubeconfig, KubeconfigError> {
        self.path.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from)
    }
}

impl Overrides {
    fn apply_to(&self, kubeconfig: &mut Kubeconfig) {
        for cluster in kubeconfig.clusters.iter_mut().filter_map(|it| it.cluster.as_mut()) {
            cluster.server = self.server.clone().or(cluster.server.take());
            cluster.tls_server_name =
                self.tls_server_name.clone().or(cluster.tls_server_name.take());
            if self.ca_file.is_some() || self.skips_tls_verify {
                cluster.certificate_authority.clone_from(&self.ca_file);
                cluster.certificate_authority_data = None;
                cluster.insecure_skip_tls_verify = Some(self.skips_tls_verify);
            }
        }
    }

    fn apply_to_user(&self, user: &mut AuthInfo) {
        if let Some(token) = &self.token {
            user.token = Some(token.as_str().into());
            (user.token_file, user.exec, user.auth_provider) = (None, None, None);
        }
        user.impersonate = self.user.clone().or(user.impersonate.take());
        if !self.groups.is_empty() {
            user.impersonate_groups = Some(self.groups.clone());
        }
    }
}

/// Returns the connection, and the server's host and port.
pub async fn connect(
    choice: &KubeconfigChoice,
    user_agent: &'static str,
) -> Result<(kube::Client, String), Error> {
    let mut config = load(choice).await?;
    choice.overrides.apply_to_user(&mut config.auth_info);
    // kube would also retry a 503, which a broken aggregated API answers forever.
    config.default_retry = false;
    config.headers.push((USER_AGENT, HeaderValue::from_static(user_agent)));
    let authority = config.cluster_url.authority().map_or("", http::uri::Authority::as_str);
    let without_credentials = authority.rsplit('@').next().unwrap_or_default().to_owned();
    let client = config.try_into().map_err(|error| Error::Config(text::root_cause(&error)))?;
    Ok((client, without_credentials))
}

async fn load(choice: &KubeconfigChoice) -> Result<Config, Error> {
    let options =
        KubeConfigOptions { context: choice.context.clone(), ..KubeConfigOptions::default() };
    // A pod's own identity is used only if the user named no kubeconfig.
    let is_named = choice.path.is_some()
        || choice.context.is_some()
        || std::env::var_os("KUBECONFIG").is_some();
    match choice.read() {
        Ok(mut kubeconfig) => {
            choice.overrides.apply_to(&mut kubeconfig);
            Ok(Config::from_custom_kubeconfig(kubeconfig, &options).await?)
        }
        Err(error) if is_named => Err(error.into()),
        Err(error) => Config::incluster().map_err(|_| error.into()),
    }
}
