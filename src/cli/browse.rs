//! `search` and `info`. They read the Catalogs' sources from this machine.

use std::collections::BTreeMap;

use anyhow::Result;
use oplift_api::{text, version::Version};
use oplift_core::resolve::{self, CatalogView};
use oplift_format::catalog::{BundleEntry, Graph, Package};
use serde::Serialize;

use super::{
    Global,
    console::{self, Output},
    options::poll_catalogs,
};

#[derive(clap::Args)]
pub struct SearchArgs {
    /// Words that must all be in a package's name or description. Without any, every package is listed
    #[arg(value_name = "WORD")]
    words: Vec<String>,
    /// Only this Catalog
    #[arg(long, value_name = "NAME")]
    catalog: Option<String>,
    #[command(flatten)]
    output: Output,
}

#[derive(clap::Args)]
pub struct InfoArgs {
    /// The package's name
    package: String,
    /// The Catalog to look in. The default is the one that an install would use
    #[arg(long, value_name = "NAME")]
    catalog: Option<String>,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct PackageSummary<'a> {
    name: &'a str,
    catalog: &'a str,
    display_name: &'a str,
    description: &'a str,
    default_channel: &'a str,
    /// The head of the default channel.
    version: Option<&'a Version>,
    is_chart: bool,
    /// Of that version of a chart.
    #[serde(skip_serializing_if = "Option::is_none")]
    app_version: Option<&'a str>,
    /// Of each version of a chart.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    app_versions: BTreeMap<&'a Version, &'a str>,
    deprecation: Option<&'a str>,
    channels: Vec<ChannelSummary<'a>>,
}

#[derive(Serialize)]
struct ChannelSummary<'a> {
    name: &'a str,
    head: Option<&'a Version>,
    /// Newest first.
    versions: Vec<&'a Version>,
    deprecation: Option<&'a str>,
}

impl<'a> PackageSummary<'a> {
    fn new(view: &'a CatalogView, package: &'a Package) -> Self {
        let head = package.head();
        let channels = package.channels.iter().filter_map(|(name, channel)| {
            let graph = Graph::for_channel(package, name)?;
            Some(ChannelSummary {
                name,
                head: graph.head().map(|head| &head.version),
                versions: graph.nodes.iter().rev().map(|node| &node.entry.version).collect(),
                deprecation: channel.deprecation.as_deref(),
            })
        });
        Self {
            name: &package.name,
            catalog: &view.catalog,
            display_name: head.map_or("", |head| &head.display_name),
            description: head.map_or("", |head| &head.summary),
            default_channel: &package.default_channel,
            version: head.map(|head| &head.version),
            is_chart: package.is_chart(),
            app_version: head.and_then(app_version),
            app_versions: (package.bundles.values())
                .filter_map(|entry| Some((&entry.version, app_version(entry)?)))
                .collect(),
            deprecation: package.deprecation.as_deref().or_else(|| {
                // In Helm, the newest version decides whether a chart is deprecated.
                if package.is_chart() { head?.deprecation.as_deref() } else { None }
            }),
            channels: channels.collect(),
        }
    }

    /// "0.27.1 (app 1.28.1)".
    fn describe(&self, version: &Version) -> String {
        match self.app_versions.get(version) {
            Some(app) => format!("{version} (app {app})"),
            None => version.to_string(),
        }
    }
}

fn app_version(entry: &BundleEntry) -> Option<&str> {
    entry.chart.as_ref()?.app_version.as_deref()
}

async fn load_catalogs(global: &Global, only: Option<&str>) -> Result<Vec<CatalogView>> {
    let engine = global.engine().await?;
    poll_catalogs(&engine, only).await?;
    let mut catalogs = engine.catalogs.list().await?;
    catalogs.retain(|catalog| !catalog.object.is_for_olm_api());
    Ok(engine.catalogs.views(&catalogs))
}

impl SearchArgs {
    pub async fn run(self, global: &Global) -> Result<()> {
        let catalogs = load_catalogs(global, self.catalog.as_deref()).await?;
        if catalogs.iter().all(|view| view.content.is_none()) {
            resolve::find_source(&catalogs, "packages", self.catalog.as_deref())?;
        }
        let mut found = Vec::new();
        for view in &catalogs {
            let packages = view.content.iter().flat_map(|content| content.index.packages.values());
            found.extend(packages.map(|package| PackageSummary::new(view, package)).filter(
                |summary| {
                    let searched = [summary.name, summary.display_name, summary.description]
                        .join(" ")
                        .to_lowercase();
                    self.words.iter().all(|word| searched.contains(&word.to_lowercase()))
                },
            ));
        }
        found.sort_by_key(|summary| summary.name);
        let row = |s: &PackageSummary<'_>| {
            [
                s.name,
                s.catalog,
                s.default_channel,
                &console::or_dash(s.version.map(|version| s.describe(version))),
                &text::clip(s.description, 70),
            ]
            .map(String::from)
        };
        self.output.print(&found, || {
            console::headed_table(
                ["PACKAGE", "CATALOG", "CHANNEL", "VERSION", "DESCRIPTION"],
                found.iter().map(row),
            )
        })
    }
}

impl InfoArgs {
    pub async fn run(self, global: &Global) -> Result<()> {
        let catalogs = load_catalogs(global, self.catalog.as_deref()).await?;
        let (view, package) =
            resolve::find_source(&catalogs, &self.package, self.catalog.as_deref())?;
        let summary = PackageSummary::new(view, package);
        let facts = [
            ("Package:", summary.name),
            ("Name:", summary.display_name),
            ("Description:", summary.description),
            ("Catalog:", summary.catalog),
            ("Deprecated:", summary.deprecation.unwrap_or_default()),
        ];
        let facts = facts
            .into_iter()
            .filter(|(_, value)| !value.is_empty())
            .map(|(label, value)| [label.into(), value.into()]);
        let row = |channel: &ChannelSummary<'_>| {
            let default = if channel.name == summary.default_channel { " (default)" } else { "" };
            let deprecated = if channel.deprecation.is_some() { " (deprecated)" } else { "" };
            [
                format!("{}{default}{deprecated}", channel.name),
                console::or_dash(channel.head.map(|head| summary.describe(head))),
                text::some_of(channel.versions.iter().map(|version| summary.describe(version))),
            ]
        };
        let channels = console::headed_table(
            ["CHANNEL", "HEAD", "VERSIONS"],
            summary.channels.iter().map(row),
        );
        self.output.print(&summary, || format!("{}\n{channels}", console::table(facts)))
    }
}
