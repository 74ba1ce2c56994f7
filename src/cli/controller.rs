//! `controller` and `crds`.

use std::{net::SocketAddr, time::Duration};

use anyhow::{Result, ensure};

use super::{Global, console, options::dns_label};
use crate::{
    api::{self, Interval},
    controller, document,
    pipeline::Pipeline,
    registry::Credentials,
};

/// Less would leave no time for a kubelet to deliver the renewed files.
const SHORTEST_LIFETIME: Duration = Duration::from_mins(1);

#[derive(clap::Args)]
pub struct Args {
    /// Where leases and pull Secrets are; created if absent. The same as --controller-namespace
    #[arg(short, long, value_name = "NS", value_parser = dns_label)]
    namespace: Option<String>,

    /// Where to answer /healthz and /readyz. The default is nowhere
    #[arg(long, value_name = "IP:PORT")]
    health_address: Option<SocketAddr>,

    /// How long operators' serving certificates last. They are renewed halfway. The default is two years
    #[arg(long, value_name = "DURATION")]
    certificate_lifetime: Option<Interval>,
}

#[derive(clap::Args)]
pub struct Crds {
    /// Only this one
    #[arg(value_parser = [api::CATALOG.plural, api::SUBSCRIPTION.plural, api::INSTALL_PLAN.plural])]
    name: Option<String>,
}

impl Args {
    pub async fn run(self, global: &Global) -> Result<()> {
        let namespace = self.namespace.as_ref().unwrap_or(&global.controller_namespace);
        // Whoever may create a Catalog must not get at the logins of the machine that this runs on.
        let mut pipeline = Pipeline::new(
            global.cluster().await?,
            namespace,
            global.cache()?,
            Credentials::Anonymous,
        );
        if let Some(lifetime) = self.certificate_lifetime {
            ensure!(
                lifetime.duration() >= SHORTEST_LIFETIME,
                "--certificate-lifetime must be at least {SHORTEST_LIFETIME:?}"
            );
            pipeline.certificate_lifetime = lifetime.duration();
        }
        controller::run(pipeline, self.health_address).await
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
