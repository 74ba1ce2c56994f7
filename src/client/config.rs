//! Choosing a cluster as kubectl does.

use std::path::PathBuf;

use http::{HeaderValue, header::USER_AGENT};
use kube::{
    Config,
    config::{KubeConfigOptions, Kubeconfig},
};
use oplift_api::text;

use super::error::Error;

#[derive(Debug, Clone, Default)]
pub struct KubeconfigChoice {
    pub path: Option<PathBuf>,
    pub context: Option<String>,
}

/// Returns the connection, and the server's host and port.
pub async fn connect(
    choice: &KubeconfigChoice,
    user_agent: &'static str,
) -> Result<(kube::Client, String), Error> {
    let mut config = load(choice).await?;
    // kube would also retry a 503, which a broken aggregated API answers forever.
    config.default_retry = false;
    config.headers.push((USER_AGENT, HeaderValue::from_static(user_agent)));
    let authority = config.cluster_url.authority().map_or("", http::uri::Authority::as_str);
    let without_credentials = authority.rsplit('@').next().unwrap_or_default().to_owned();
    let client = config.try_into().map_err(|error| Error::Config(text::root_cause(&error)))?;
    Ok((client, without_credentials))
}

async fn load(choice: &KubeconfigChoice) -> Result<Config, Error> {
    let kubeconfig = match &choice.path {
        Some(path) => Kubeconfig::read_from(path),
        None => Kubeconfig::read(),
    };
    let options =
        KubeConfigOptions { context: choice.context.clone(), ..KubeConfigOptions::default() };
    // A pod's own identity is used only if the user named no kubeconfig.
    let is_named = choice.path.is_some()
        || choice.context.is_some()
        || std::env::var_os("KUBECONFIG").is_some();
    match kubeconfig {
        Ok(kubeconfig) => Ok(Config::from_custom_kubeconfig(kubeconfig, &options).await?),
        Err(error) if is_named => Err(error.into()),
        Err(error) => Config::incluster().map_err(|_| error.into()),
    }
}
