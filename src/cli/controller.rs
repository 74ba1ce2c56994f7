//! `controller` and `crds`.

use std::{net::SocketAddr, time::Duration};

use anyhow::{Result, ensure};
use oplift_api::{self as api, GoDuration};
use oplift_core::{certificate, olm_api};
use oplift_format::document;
use oplift_registry::Credentials;

use super::{Global, console, log, options::dns_label};
use crate::{client::Client, controller, engine::Engine};

const USER_AGENT: &str = concat!("oplift/", env!("CARGO_PKG_VERSION"), " controller");

/// Less would leave no time for a kubelet to deliver the renewed files.
const SHORTEST_LIFETIME: Duration = Duration::from_mins(1);

#[derive(clap::Args)]
pub struct Args {
    /// Where leases and pull Secrets are; created if absent. The same as --controller-namespace
    #[arg(short, long, value_name = "NS", value_parser = dns_label)]
    namespace: Option<String>,

    /// Where to answer /healthz, /readyz and /metrics. The default is nowhere
    #[arg(long, value_name = "IP:PORT")]
    health_address: Option<SocketAddr>,

    /// How long operators' serving certificates last. They are renewed halfway. The default is two years
    #[arg(long, value_name = "DURATION")]
    certificate_lifetime: Option<GoDuration>,

    #[command(flatten)]
    olm: OlmApiArgs,

    /// How to write the log, which goes to standard error
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    pub log_format: log::LogFormat,
}

#[derive(clap::Args)]
pub struct OlmApiArgs {
    /// Also serve OLM's own API, operators.coreos.com, on a cluster where OLM does not run
    #[arg(long)]
    pub olm_api: bool,

    /// Serve OLM's API only in these namespaces. Whoever may write its objects there administers the cluster
    #[arg(long, value_name = "NS,...", value_delimiter = ',', value_parser = dns_label, requires = "olm_api")]
    olm_namespaces: Vec<String>,

    /// The namespace whose CatalogSources serve all others. The default is olm
    #[arg(long, value_name = "NS", value_parser = dns_label, requires = "olm_api")]
    olm_global_namespace: Option<String>,

    /// Let CatalogSources use their registries without TLS
    // It must not require --olm-api: it is also a global option, which every command accepts.
    #[arg(long, alias = "use-http")]
    plain_http: bool,
}

impl OlmApiArgs {
    fn options(&self) -> Option<olm_api::Options> {
        self.olm_api.then(|| olm_api::Options {
            global_namespace: self.olm_global_namespace.clone().unwrap_or_else(|| "olm".into()),
            namespaces: self.olm_namespaces.iter().cloned().collect(),
            plain_http: self.plain_http,
        })
    }

    /// The same flags, for the controller's command line.
    pub fn to_flags(&self) -> Vec<String> {
        let listed = Some(self.olm_namespaces.join(",")).filter(|names| !names.is_empty());
        let flags = [
            self.olm_api.then(|| "--olm-api".into()),
            listed.map(|names| format!("--olm-namespaces={names}")),
            self.olm_global_namespace.as_ref().map(|name| format!("--olm-global-namespace={name}")),
            (self.olm_api && self.plain_http).then(|| "--plain-http".into()),
        ];
        flags.into_iter().flatten().collect()
    }
}

#[derive(clap::Args)]
pub struct Crds {
    /// Print only this CRD
    #[arg(value_parser = [api::CATALOG.plural, api::SUBSCRIPTION.plural, api::INSTALL_PLAN.plural])]
    name: Option<String>,
}

impl Args {
    pub async fn run(self, global: &Global) -> Result<()> {
        let namespace = self.namespace.as_ref().unwrap_or(&global.controller_namespace);
        let lifetime =
            self.certificate_lifetime.map_or(certificate::DEFAULT_LIFETIME, GoDuration::duration);
        ensure!(
            lifetime >= SHORTEST_LIFETIME,
            "--certificate-lifetime must be at least {SHORTEST_LIFETIME:?}"
        );
        let client = Client::connect(&global.kubeconfig(), USER_AGENT).await?;
        let cache = global.cache()?;
        let engine_for = |client| Engine {
            certificate_lifetime: lifetime,
            // Whoever may create a Catalog must not get the credentials of the machine that this runs on.
            ..Engine::new(client, namespace, cache.clone(), Credentials::Anonymous)
        };
        controller::run(client, self.health_address, self.olm.options(), engine_for).await
    }
}

impl Crds {
    pub fn run(self) -> Result<()> {
        let wanted = api::definitions().into_iter().filter(|crd| {
            self.name.as_ref().is_none_or(|name| crd["spec"]["names"]["plural"] == *name)
        });
        console::data(&document::to_yaml_stream(wanted))
    }
}
