//! The options that many commands share, and what they open.

use std::{env, fs, path::PathBuf};

use anyhow::{Context, Result, anyhow};
use oplift_api::{
    self as api, Subscription, text,
    version::{self, Version},
};
use oplift_registry::{Access, Cache, Client, Credentials};

use super::console;
use crate::{
    cluster::{Cluster, Connection},
    pipeline::Pipeline,
};

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct Global {
    #[command(flatten)]
    connection: Connection,

    /// The namespace of the controller, which holds the Catalogs' pull Secrets
    #[arg(long, global = true, env = "OPLIFT_NAMESPACE", default_value = "oplift-system", value_name = "NAME", value_parser = dns_label)]
    pub controller_namespace: String,

    /// Talk to registries without TLS
    #[arg(long, global = true, visible_alias = "use-http")]
    pub plain_http: bool,

    /// Accept any certificate from registries
    #[arg(long, global = true)]
    skip_tls_verify: bool,

    /// PEM certificates to trust for registries, beside the system's
    #[arg(long, global = true, value_name = "FILE")]
    ca_file: Option<PathBuf>,

    /// Where pulled content is kept, instead of the user's cache directory; it can be deleted at any time
    #[arg(long, global = true, env = "OPLIFT_CACHE_DIR", value_name = "DIR")]
    cache_dir: Option<PathBuf>,
}

impl Global {
    pub fn cache(&self) -> Result<Cache> {
        let base = || {
            let chosen = env::var_os("XDG_CACHE_HOME").filter(|path| !path.is_empty());
            chosen.map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cache")))
        };
        let directory = self.cache_dir.clone().or_else(|| Some(base()?.join("oplift")));
        directory
            .map(Cache::new)
            .context("there is no home directory to keep a cache in; give --cache-dir")
    }

    pub fn registry(&self) -> Result<Client> {
        Ok(Client::new(self.access()?, self.cache()?)?)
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
        })
    }

    pub async fn cluster(&self) -> Result<Cluster> {
        Ok(Cluster::connect(&self.connection).await?)
    }

    pub async fn pipeline(&self) -> Result<Pipeline> {
        Ok(Pipeline::new(
            self.cluster().await?,
            &self.controller_namespace,
            self.cache()?,
            Credentials::User,
        ))
    }
}

/// Loads the named Catalog, or all, from their registries.
pub async fn poll_catalogs(pipeline: &Pipeline, only: Option<&str>) -> Result<()> {
    let mut catalogs = pipeline.library.catalogs().await?;
    catalogs.retain(|catalog| only.is_none() || catalog.metadata.name.as_deref() == only);
    let shelves =
        futures::future::join_all(catalogs.iter().map(|catalog| pipeline.library.poll(catalog)))
            .await;
    for (catalog, shelf) in catalogs.iter().zip(shelves) {
        if let Some(last_error) = shelf.last_error {
            console::warn(format_args!(
                "Catalog {}: {last_error}",
                kube::ResourceExt::name_any(catalog)
            ));
        }
    }
    Ok(())
}

/// The Subscription of this name, or an error that lists those that there are.
pub async fn subscription(cluster: &Cluster, name: &str) -> Result<Subscription> {
    if let Some(found) = cluster.subscription(name).await? {
        return Ok(found);
    }
    let all = cluster.subscriptions().await?;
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
pub fn object_name(text: &str) -> Result<String, &'static str> {
    api::check_name(text).map(|()| text.into())
}

pub fn parse_version(text: &str) -> Result<Version, &'static str> {
    version::from_tag(text).ok_or("write a full version, such as 1.2.3")
}
