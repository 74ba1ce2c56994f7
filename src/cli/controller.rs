//! `controller` and `crds`.

use std::{net::SocketAddr, time::Duration};

use anyhow::{Result, ensure};
use oplift_api::{self as api, GoDuration};
use oplift_core::certificate;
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

    /// How to write the log, which goes to standard error
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    pub log_format: log::LogFormat,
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
        controller::run(client, self.health_address, engine_for).await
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
