//! Asks the user's own Helm, with their repositories, logins and plugins. It renders nothing.

use std::{ffi::OsStr, fs, io, path::Path, process::Stdio};

use anyhow::{Context, Result, anyhow, ensure};
use oplift_api::{
    CatalogSpec, Reason,
    json::{items, text},
};
use oplift_format::{chart::Archive, document};
use oplift_registry::{ClientCertificate, Credentials, catalog, credentials::DockerConfig};
use serde_json::Value;
use tokio::process::Command;

use super::helm_flags::HelmFlags;
use crate::{
    cli::{Global, chart},
    engine::{
        charts::{ChartError, helm},
        external::survey::HelmRepository,
    },
};

/// How Go reports a host that cannot be reached.
const UNREACHABLE: [&str; 4] =
    ["dial tcp", "i/o timeout", "context deadline exceeded", "connection reset"];

/// A chart as `helm upgrade` takes it: a path, `REPOSITORY/NAME`, a URL, or a name with `--repo`.
pub async fn fetch(global: &Global, chart: &str, flags: &HelmFlags) -> Result<Archive> {
    if flags.repo.is_none() && Path::new(chart).exists() {
        return chart::read_local(chart.as_ref()).await;
    }
    ensure!(!chart.starts_with(['.', '/']), "there is no file or directory {chart}");
    let directory = tempfile::tempdir()?;
    let mut arguments = vec!["pull".into(), "--destination".into(), directory.path().into()];
    arguments.extend(flags.for_pull(global).into_iter().chain(["--".into(), chart.into()]));
    run(arguments).await.context("Helm cannot fetch the chart")?;
    let mut files = fs::read_dir(directory.path())?.flatten().map(|entry| entry.path());
    let archive = files.find(|path| path.extension().is_none_or(|end| end != "prov"));
    chart::read_local(&archive.context("Helm has fetched nothing")?).await
}

/// Those from `helm repo add`. There are none if Helm is not installed.
pub async fn repositories(global: &Global, flags: &HelmFlags) -> Result<Vec<HelmRepository>> {
    let path = match &flags.repository_config {
        Some(path) => path.clone(),
        None => run(["env", "HELM_REPOSITORY_CONFIG"]).await.unwrap_or_default().trim().into(),
    };
    let content = match fs::read(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        content => content.with_context(|| format!("cannot read {}", path.display()))?,
    };
    // The parser's message could quote a password.
    let documents = document::read(&content)
        .map_err(|_| anyhow!("{} is not valid YAML; `helm repo list` shows why", path.display()))?;
    let entries = documents.iter().flat_map(|it| items(&it.value["repositories"]));
    entries.map(|entry| repository(global, entry)).collect()
}

fn repository(global: &Global, entry: &Value) -> Result<HelmRepository> {
    let field = |key| Some(text(&entry[key])).filter(|it| !it.is_empty());
    let file = |key| {
        let read =
            |path: &str| fs::read_to_string(path).with_context(|| format!("cannot read {path}"));
        field(key).map(read).transpose()
    };
    let (name, url, mut user) = (text(&entry["name"]), text(&entry["url"]), global.user_access()?);
    if let (Some(username), Some(password)) = (field("username"), field("password")) {
        let spec = CatalogSpec { helm_repository: Some(url.into()), ..CatalogSpec::default() };
        let config =
            DockerConfig::with_login(catalog::login_hosts(&spec), username.into(), password.into());
        user.access.credentials =
            Credentials::Secret { name: format!("of the Helm repository {name}"), config };
    }
    user.access.skip_tls_verify |= entry["insecure_skip_tls_verify"] == true;
    user.access.ca_bundle = file("caFile")?.or(user.access.ca_bundle);
    let pair = file("certFile")?.zip(file("keyFile")?);
    user.access.client_certificate =
        pair.map(|(chain, key)| ClientCertificate(format!("{chain}\n{key}").into()));
    Ok(HelmRepository { name: name.into(), url: url.into(), access: user })
}

async fn run(arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<String> {
    let mut helm = Command::new(helm::program());
    let output = helm.args(arguments).stdin(Stdio::null()).kill_on_drop(true).output().await;
    let output = output.map_err(ChartError::NoHelm)?;
    if output.status.success() {
        return Ok(String::from_utf8_lossy(&output.stdout).into());
    }
    let stderr = String::from_utf8_lossy(&output.stderr);
    let cause =
        without_logins(stderr.split_once("Error: ").map_or(&*stderr, |(_, cause)| cause).trim());
    if UNREACHABLE.iter().any(|it| cause.contains(it)) {
        return Err(Reason::RegistryUnreachable.with_message(cause).into());
    }
    Err(anyhow!(cause))
}

/// Helm quotes a URL as it was given.
fn without_logins(message: &str) -> String {
    let clean = |rest: &'_ str| -> String {
        let authority = rest.split(['/', ' ', '"']).next().unwrap_or_default();
        rest[authority.rfind('@').map_or(0, |at| at + 1)..].into()
    };
    let mut parts = message.split("://");
    let head = parts.next().map(String::from);
    head.into_iter().chain(parts.map(clean)).collect::<Vec<_>>().join("://")
}
