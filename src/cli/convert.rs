//! `oplift convert`.

use super::value_parsers;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use oplift_format::{catalog::output::Format, object::Object};

use super::{Global, console, manifests::Manifests};

#[derive(clap::Args)]
pub struct Args {
    /// OLM's Subscriptions, OperatorGroups, CatalogSources, ClusterExtensions and ClusterCatalogs, Flux's HelmReleases with their sources, or Argo CD's Applications; `-` for standard input; repeat it for several
    #[arg(short, long, value_name = "FILE", required = true)]
    filename: Vec<PathBuf>,

    /// Print a YAML stream, or a List in JSON
    #[arg(short, long, value_name = "FORMAT", default_value = "yaml", value_parser = value_parsers::format())]
    output: Format,
}

impl Args {
    pub fn run(self, global: &Global) -> Result<()> {
        let manifests = Manifests::read(&self.filename)?;
        let (catalogs, subscriptions) = manifests.convert(global, &[])?;
        let objects: Vec<&Object> =
            catalogs.iter().chain(&subscriptions).map(|converted| &converted.object).collect();
        ensure!(!objects.is_empty(), "nothing in {manifests} becomes a Subscription or a Catalog");
        for converted in subscriptions.iter().filter(|converted| converted.is_converted()) {
            let is_given = |name: &&str| catalogs.iter().any(|it| it.object.id().name == *name);
            if let Some(name) = converted.catalog().filter(|name| !is_given(name)) {
                let advice = format!(
                    "it needs a Catalog {name}; convert that source too, or change spec.catalog"
                );
                console::warn(manifests.about(&converted.origin, advice));
            }
        }
        console::objects(self.output, &objects)
    }
}
