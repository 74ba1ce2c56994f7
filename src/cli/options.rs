//! The options that many commands share, and what they open.

use std::{env, fs, path::PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use oplift_api::{
    self as api, Subscription, text,
    version::{self, Version},
};
use oplift_registry::{self as registry, Access, Cache, CacheLimit, Credentials};
use tokio::sync::OnceCell;

use super::console;
use crate::{
    client::{Client, KubeconfigChoice, Overrides, oplift_kinds},
    engine::{CheckMode, Engine, sources::UserAccess},
};

const USER_AGENT: &str = concat!("oplift/", env!("CARGO_PKG_VERSION"));

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct Global {
    /// The kubeconfig file to use, instead of those in KUBECONFIG or ~/.kube/config
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// The kubeconfig context to use, instead of the current one. `status`, `plan` and `check` take several
    #[arg(long, global = true, value_name = "NAME", alias = "kube-context")]
    context: Vec<String>,

    /// For `status`, `plan` and `check`: every context of the kubeconfig
    #[arg(long, global = true, conflicts_with = "context")]
    all_contexts: bool,

    /// A user or service account to impersonate
    #[arg(long = "as", global = true, value_name = "USER", alias = "kube-as-user")]
    as_user: Option<String>,

    /// A group to impersonate; repeat it for several
    #[arg(long, global = true, value_name = "GROUP", alias = "kube-as-group")]
    as_group: Vec<String>,

    /// A bearer token for the API server, instead of the context's login
    #[arg(long, global = true, alias = "kube-token")]
    token: Option<String>,

    /// The namespace of the controller, which holds the Catalogs' pull Secrets
    #[arg(long, global = true, env = "OPLIFT_NAMESPACE", default_value = "oplift-system", value_name = "NAME", value_parser = dns_label)]
    pub controller_namespace: String,

    /// Talk to registries without TLS
    #[arg(long, global = true, visible_alias = "use-http")]
    pub plain_http: bool,

    /// Accept any certificate from registries
    #[arg(long, global = true)]
    pub skip_tls_verify: bool,

    /// PEM certificates to trust for registries, in addition to the system's
    #[arg(long, global = true, value_name = "FILE")]
    pub ca_file: Option<PathBuf>,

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

    /// What Helm's flags and variables say about the cluster. The options above count first.
    #[arg(skip)]
    helm: KubeconfigChoice,

    /// So that a login plugin runs once for a command.
    #[arg(skip)]
    connection: OnceCell<Client>,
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
            ..Access::default()
        })
    }

    pub fn user_access(&self) -> Result<UserAccess> {
        Ok(UserAccess { access: self.access()?, cache: self.cache()? })
    }

    pub fn kubeconfig(&self) -> KubeconfigChoice {
        let KubeconfigChoice { context, overrides, .. } = self.helm.clone();
        KubeconfigChoice {
            path: self.kubeconfig.clone(),
            context: self.context.first().cloned().or(context),
            overrides: Overrides {
                token: self.token.clone().or(overrides.token),
                user: self.as_user.clone().or(overrides.user),
                groups: if self.as_group.is_empty() {
                    overrides.groups
                } else {
                    self.as_group.clone()
                },
                ..overrides
            },
        }
    }

    pub fn with_helm_settings(&self, helm: KubeconfigChoice) -> Self {
        Self { helm, ..self.clone() }
    }

    pub fn names_a_context(&self) -> bool {
        self.all_contexts || !self.context.is_empty()
    }

    pub fn has_several_contexts(&self) -> bool {
        self.all_contexts || self.context.len() > 1
    }

    /// The same options for each of the chosen contexts, by its name.
    pub fn for_each_context(&self) -> Result<Vec<(String, Self)>> {
        let mut names = if self.all_contexts {
            self.kubeconfig().context_names()?
        } else {
            self.context.clone()
        };
        ensure!(
            !names.is_empty(),
            "the kubeconfig has no context; check --kubeconfig and KUBECONFIG"
        );
        names.sort();
        names.dedup();
        let only = |name: String| {
            let (context, connection) = (vec![name.clone()], OnceCell::new());
            (name, Self { context, all_contexts: false, connection, ..self.clone() })
        };
        Ok(names.into_iter().map(only).collect())
    }

    pub async fn client(&self) -> Result<Client> {
        let choice = self.kubeconfig();
        let connect = || Box::pin(Client::connect(&choice, USER_AGENT));
        Ok(self.connection.get_or_try_init(connect).await?.without_discovery_cache())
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
