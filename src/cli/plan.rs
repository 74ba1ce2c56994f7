//! `oplift plan`.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use oplift_api::{Subscription, text};
use oplift_core::checks::gate::AcceptableBlocks;

use super::{
    Global, console,
    gate::GateArgs,
    manifests::{InstallRequest, Manifests},
    options::{self, object_name},
    prerequisites::Prerequisites,
    preview::PreviewArgs,
    report::{CheckReport, Reporter},
};
use crate::client::Client;

#[derive(clap::Args)]
pub struct Args {
    /// A Subscription
    #[arg(value_parser = object_name, required_unless_present = "filename")]
    name: Option<String>,

    /// A Subscription as it would be applied, new or changed, or OLM's manifests; `-` for standard input; repeat it for several
    #[arg(short, long, value_name = "FILE")]
    filename: Vec<PathBuf>,

    /// A Catalog to plan from, in place of spec.catalog
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    catalog: Option<String>,

    /// A version or range to plan for, in place of spec.version
    #[arg(long, value_name = "VERSION")]
    to: Option<String>,

    #[command(flatten)]
    preview: PreviewArgs,

    #[command(flatten)]
    gate: GateArgs,
}

impl Args {
    pub async fn run(self, global: &Global) -> Result<()> {
        let manifests = Manifests::read(&self.filename)?;
        let reporter = Reporter {
            style: self.preview,
            gate: self.gate.read()?,
            acceptable_blocks: AcceptableBlocks::OnlyAcceptable,
        };
        reporter
            .run(global, async |it: &Global| {
                Box::pin(self.plan(it, &manifests, &reporter.gate.accepted)).await
            })
            .await
    }

    async fn plan(
        &self,
        global: &Global,
        manifests: &Manifests,
        accepted: &[String],
    ) -> Result<CheckReport> {
        let client = global.client().await?;
        let (name, catalog) = (self.name.as_deref(), self.catalog.as_deref());
        let (mut subscription, new_catalogs) = if self.filename.is_empty() {
            (options::subscription(&client, name.unwrap_or_default()).await?, Vec::new())
        } else {
            let request = manifests.request(global, &client, name, catalog).await?;
            (as_applied(&client, manifests, &request, name).await?, request.new_catalogs)
        };
        subscription.spec.catalog = self.catalog.clone().or(subscription.spec.catalog);
        subscription.spec.version = self.to.clone().or(subscription.spec.version);
        if !accepted.is_empty() {
            subscription.spec.upgrade.get_or_insert_default().accept.extend_from_slice(accepted);
        }
        let prerequisites = Prerequisites { catalogs: new_catalogs, ..Prerequisites::default() };
        let preview = self.preview.preview(global, &subscription, &prerequisites).await?;
        Ok(CheckReport::new(subscription.name(), preview))
    }
}

/// The file's spec, with the status of the live Subscription of that name.
async fn as_applied(
    client: &Client,
    files: &Manifests,
    request: &InstallRequest,
    name: Option<&str>,
) -> Result<Subscription> {
    let name = name.map(|name| format!(" {name}")).unwrap_or_default();
    ensure!(!request.subscriptions.is_empty(), "{files} has no Subscription{name}");
    let [wanted] = &request.subscriptions[..] else {
        bail!(
            "{files} has several Subscriptions; name one, as in `oplift plan NAME -f FILE`: {}",
            text::some_of(request.subscriptions.iter().map(Subscription::name))
        );
    };
    for name in &request.contradicted_catalogs {
        console::warn(format_args!(
            "Catalog {name} is taken as the cluster has it, not as in {files}"
        ));
    }
    let spec = wanted.spec.clone();
    Ok(match options::find_subscription(client, wanted.name()).await? {
        Some(live) => Subscription { spec, ..live },
        None => Subscription::new(wanted.name(), spec),
    })
}
