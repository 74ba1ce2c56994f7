//! The options that many commands share, and what they open.

use std::{env, fs, path::PathBuf};

use anyhow::{Context, Result, anyhow};
use oplift_api::{
    self as api, Subscription, text,
    version::{self, Version},
};
use oplift_registry::{self as registry, Access, Cache, CacheLimit, Credentials};

use super::console;
use crate::{
    client::{Client, KubeconfigChoice, oplift_kinds},
    engine::{CheckMode, Engine},
};

const USER_AGENT: &str = concat!("oplift/", env!("CARGO_PKG_VERSION"));

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct Global {
    /// The kubeconfig file to use, instead of those in KUBECONFIG or ~/.kube/config
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// The kubeconfig context to use, instead of the current one
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,

    /// The namespace of the controller, which holds the Catalogs' pull Secrets
    #[arg(long, global = true, env = "OPLIFT_NAMESPACE", default_value = "oplift-system", value_name = "NAME", value_parser = dns_label)]
    pub controller_namespace: String,

    /// Talk to registries without TLS
    #[arg(long, global = true, visible_alias = "use-http")]
    pub plain_http: bool,

    /// Accept any certificate from registries
    #[arg(long, global = true)]
    skip_tls_verify: bool,

    /// PEM certificates to trust for registries, in addition to the system's
    #[arg(long, global = true, value_name = "FILE")]
    ca_file: Option<PathBuf>,

    /// Where pulled content is kept, instead of the user's cache directory; it can be deleted at any time
    #[arg(long, global = true, env = "OPLIFT_CACHE_DIR", value_name = "DIR")]
    cache_dir: Option<PathBuf>,

    /// The size above which the least recently used content is removed from the cache
    #[arg(
        long,
        global = true,
        env = "OPLIFT_CACHE_SIZE",
        default_value = "1Gi",
        value_name = "SIZE"
    )]
    cache_size: CacheLimit,
}

impl Global {
    pub fn cache(&self) -> Result<Cache> {
        let base = || {
            let chosen = env::var_os("XDG_CACHE_HOME").filter(|path| !path.is_empty());
            chosen.map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cache")))
        };
        let directory = self.cache_dir.clone().or_else(|| Some(base()?.join("oplift")));
        directory
            .map(|directory| Cache::new(directory).with_limit(self.cache_size.bytes()))
            .context("there is no home directory to keep a cache in; give --cache-dir")
    }

    pub fn registry(&self) -> Result<registry::RegistryClient> {
        Ok(registry::RegistryClient::new(self.access()?, self.cache()?)?)
    }

    pub fn access(&self) -> Result<Access> {
        let read = |path: &PathBuf| {
            fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
        };
        Ok(Access {
            plain_http: self.plain_http,
            skip_tls_verify: self.skip_tls_verify,
            ca_bundle: self.ca_file.as_ref().map(read).transpose()?,
            credentials: Credentials::User,
            client_certificate: None,
        })
    }

    pub fn kubeconfig(&self) -> KubeconfigChoice {
        KubeconfigChoice { path: self.kubeconfig.clone(), context: self.context.clone() }
    }

    pub async fn client(&self) -> Result<Client> {
        Ok(Client::connect(&self.kubeconfig(), USER_AGENT).await?)
    }

    /// An engine for previews, with the user's own registry credentials.
    pub async fn engine(&self) -> Result<Engine> {
        let (client, namespace) = (self.client().await?, &self.controller_namespace);
        let engine = Engine::new(client, namespace, self.cache()?, Credentials::User);
        Ok(Engine { check_mode: CheckMode::Preview, ..engine })
    }
}

/// Loads the named Catalog, or all, from their registries. A Catalog that fails is a warning.
pub async fn poll_catalogs(engine: &Engine, only: Option<&str>) -> Result<()> {
    let mut catalogs = engine.catalogs.list().await?;
    catalogs.retain(|it| only.is_none() || it.object.metadata.name.as_deref() == only);
    let poll = async |catalog: oplift_kinds::Decoded<_>| match catalog.strict() {
        Ok(catalog) => {
            let error = engine.catalogs.poll(&catalog).await.last_error?;
            Some(format!("Catalog {}: {error}", kube::ResourceExt::name_any(&catalog)))
        }
        Err(error) => Some(error.to_string()),
    };
    let problems = futures::future::join_all(catalogs.into_iter().map(poll)).await;
    problems.into_iter().flatten().for_each(console::warn);
    Ok(())
}

pub async fn find_subscription(client: &Client, name: &str) -> Result<Option<Subscription>> {
    Ok(oplift_kinds::get(client, name).await?.map(oplift_kinds::Decoded::strict).transpose()?)
}

/// The Subscription of this name, or an error that lists those that exist.
pub async fn subscription(client: &Client, name: &str) -> Result<Subscription> {
    if let Some(found) = find_subscription(client, name).await? {
        return Ok(found);
    }
    let all = oplift_kinds::list_lenient(client).await?;
    Err(anyhow!(
        "there is no Subscription {name}; the Subscriptions are: {}",
        text::some_of(all.iter().map(Subscription::name))
    ))
}

pub fn dns_label(text: &str) -> Result<String, &'static str> {
    text::is_dns_label(text)
        .then(|| text.into())
        .ok_or("use at most 63 lower-case letters, digits and inner hyphens")
}

/// The name of one of oplift's objects.
pub fn object_name(text: &str) -> Result<String, api::InvalidName> {
    api::check_name(text).map(|()| text.into())
}

pub fn release_name(text: &str) -> Result<String, &'static str> {
    let name = object_name(text).ok().filter(|name| name.len() <= 53);
    name.ok_or("use at most 53 lower-case letters, digits, inner hyphens and dots")
}

pub fn parse_version(text: &str) -> Result<Version, &'static str> {
    version::from_tag(text).ok_or("write a full version, such as 1.2.3")
}
