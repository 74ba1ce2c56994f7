//! `oplift plan`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};

use super::{
    Global, console,
    options::{self, object_name},
    preview::Preview,
};
use crate::{
    api::{self, Subscription},
    bundle,
    cluster::{Cluster, Route},
    object::json,
};

#[derive(clap::Args)]
pub struct Args {
    /// A Subscription
    #[arg(value_parser = object_name, required_unless_present = "filename")]
    name: Option<String>,

    /// A Subscription as it would be applied, new or changed; `-` for standard input
    #[arg(short, long, value_name = "FILE")]
    filename: Option<PathBuf>,

    /// A version or range to plan for, in place of spec.version
    #[arg(long, value_name = "VERSION")]
    to: Option<String>,

    #[command(flatten)]
    preview: Preview,
}

impl Args {
    pub async fn run(self, global: &Global) -> Result<()> {
        let cluster = global.cluster().await?;
        let mut subscription = match &self.filename {
            Some(path) => from_file(&cluster, path, self.name.as_deref()).await?,
            None => {
                options::subscription(&cluster, self.name.as_deref().unwrap_or_default()).await?
            }
        };
        subscription.spec.version = self.to.or(subscription.spec.version);
        self.preview.dry_run(global, &subscription).await
    }
}

/// The file's spec, with the status of the live Subscription of that name.
async fn from_file(cluster: &Cluster, path: &Path, name: Option<&str>) -> Result<Subscription> {
    let file = console::input_name(path);
    let manifests = bundle::read_manifests(&file, &console::read_input(path)?)?;
    let (subscriptions, others): (Vec<_>, Vec<_>) =
        manifests.into_iter().partition(|manifest| manifest.object.id().is(api::SUBSCRIPTION));
    for other in others {
        console::warn(other.place.problem(format_args!(
            "{} is not planned; only a Subscription of oplift.dev is",
            other.object.id()
        )));
    }
    let named: Vec<_> = subscriptions
        .into_iter()
        .filter(|manifest| name.is_none_or(|name| manifest.object.id().name == name))
        .collect();
    let (place, mut object) = match &named[..] {
        [only] => (&only.place, only.object.clone()),
        [] => bail!(
            "{file} has no Subscription{}",
            name.map(|name| format!(" {name}")).unwrap_or_default()
        ),
        _ => bail!(
            "{file} has several Subscriptions; name one, as in `oplift plan {} -f {file}`",
            named[0].object.id().name
        ),
    };
    object.drop_server_fields();
    object.set_namespace(None);
    // The server knows best which fields are unknown or immutable, if the user may ask it.
    let route = Route::one(api::SUBSCRIPTION, None, &object.id().name);
    if let Some(refusal) = cluster
        .try_apply(&route, object.body(), false)
        .await?
        .refusal
        .filter(|refusal| refusal.code() != Some(403))
    {
        return Err(refusal).context(place.to_string());
    }
    let spec = object
        .body()
        .get("spec")
        .cloned()
        .map(json::typed)
        .transpose()
        .map_err(|cause| anyhow!("{place}: spec.{cause}"))?;
    let wanted = Subscription::new(&object.id().name, spec.unwrap_or_default());
    Ok(match cluster.subscription(wanted.name()).await? {
        Some(live) => Subscription { spec: wanted.spec, ..live },
        None => wanted,
    })
}
