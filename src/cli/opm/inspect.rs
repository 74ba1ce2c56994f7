//! `validate`, `list` and `graph`.

use std::io::IsTerminal;

use anyhow::{Result, ensure};
use oplift_api::text;
use oplift_format::catalog::{
    self, Graph, Index, Package,
    diagram::{self, DiagramOptions},
};
use serde_json::{Map, Value, json};

use crate::cli::{
    Global,
    console::{self, Output},
    source::SourceArg,
};

#[derive(clap::Args)]
pub struct Validate {
    /// A catalog, as a directory or an image
    #[arg(value_name = "DIR|REF")]
    catalog: SourceArg,
    #[command(flatten)]
    output: Output,
}

#[derive(clap::Args)]
pub struct ListArgs {
    /// What to list
    what: ListKind,
    /// A catalog, as a directory or an image
    #[arg(value_name = "DIR|REF")]
    catalog: SourceArg,
    /// Only this package
    package: Option<String>,
    #[command(flatten)]
    output: Output,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum ListKind {
    Packages,
    Channels,
    Bundles,
}

#[derive(clap::Args)]
pub struct GraphArgs {
    /// A catalog, as a directory or an image
    #[arg(value_name = "DIR|REF")]
    catalog: SourceArg,
    /// Only this package
    #[arg(short, long, value_name = "NAME")]
    package_name: Option<String>,
    /// Only this bundle and the later ones of its package
    #[arg(long, value_name = "BUNDLE")]
    minimum_edge: Option<String>,
    /// Mark the skipped bundles, which OLM v0 never installs
    #[arg(long = "draw-v0-semantics")]
    mark_skipped: bool,
    /// The output format. The default is text on a terminal, and Mermaid otherwise
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<GraphFormat>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum GraphFormat {
    Text,
    Mermaid,
}

impl Validate {
    pub async fn run(self, global: &Global) -> Result<()> {
        let diagnostics = catalog::validate(&self.catalog.tree(global).await?)?;
        self.output.print(&diagnostics.as_data(), String::new)?;
        console::report_diagnostics(&self.catalog, &diagnostics)
    }
}

impl ListArgs {
    pub async fn run(self, global: &Global) -> Result<()> {
        let index = self.catalog.index(global).await?;
        check_package(&index, self.package.as_deref())?;
        let packages = index
            .packages
            .values()
            .filter(|package| self.package.as_ref().is_none_or(|name| *name == package.name));
        match self.what {
            ListKind::Packages => {
                self.print(["name", "displayName", "defaultChannel"], packages.map(package_row))
            }
            ListKind::Channels => {
                self.print(["package", "channel", "head"], packages.flat_map(channel_rows))
            }
            ListKind::Bundles => self.print(
                ["package", "channel", "bundle", "replaces", "skips", "skipRange", "image"],
                packages.flat_map(bundle_rows),
            ),
        }
    }

    fn print<const N: usize>(
        &self,
        fields: [&str; N],
        rows: impl Iterator<Item = [String; N]>,
    ) -> Result<()> {
        let rows: Vec<[String; N]> = rows.collect();
        let record = |row: &[String; N]| -> Map<String, Value> {
            fields.iter().zip(row).map(|(field, cell)| ((*field).into(), json!(cell))).collect()
        };
        let heading = |field: &str| {
            field
                .chars()
                .flat_map(|c| c.is_uppercase().then_some(' ').into_iter().chain(c.to_uppercase()))
                .collect()
        };
        let records: Vec<_> = rows.iter().map(record).collect();
        self.output
            .print(&records, || console::table([fields.map(heading)].into_iter().chain(rows)))
    }
}

fn package_row(package: &Package) -> [String; 3] {
    let display_name = package.head().map(|head| head.display_name.clone());
    [package.name.clone(), display_name.unwrap_or_default(), package.default_channel.clone()]
}

fn channel_rows(package: &Package) -> impl Iterator<Item = [String; 3]> {
    package.channels.keys().map(|channel| {
        let head = Graph::for_channel(package, channel).and_then(|graph| graph.head());
        [
            package.name.clone(),
            channel.clone(),
            head.map(|head| head.name.clone()).unwrap_or_default(),
        ]
    })
}

fn bundle_rows(package: &Package) -> Vec<[String; 7]> {
    let mut rows = Vec::new();
    for (name, channel) in &package.channels {
        rows.extend(channel.entries.iter().map(|entry| {
            let image = package.bundles.get(&entry.name).map_or("", |bundle| &bundle.image);
            let edges = &entry.edges;
            [
                &package.name,
                name,
                &entry.name,
                &edges.replaces,
                &edges.skips.join(","),
                &edges.skip_range,
                image,
            ]
            .map(String::from)
        }));
    }
    rows.sort();
    rows
}

impl GraphArgs {
    pub async fn run(self, global: &Global) -> Result<()> {
        let index = self.catalog.index(global).await?;
        check_package(&index, self.package_name.as_deref())?;
        if let Some(bundle) = &self.minimum_edge {
            let exists =
                index.packages.values().any(|package| package.bundles.contains_key(bundle));
            ensure!(
                exists,
                "the catalog has no bundle {bundle}; `oplift list bundles {}` names them",
                self.catalog
            );
        }
        let selection = DiagramOptions {
            package: self.package_name.as_deref(),
            minimum: self.minimum_edge.as_deref(),
            mark_skipped: self.mark_skipped,
        };
        let default_format =
            if std::io::stdout().is_terminal() { GraphFormat::Text } else { GraphFormat::Mermaid };
        console::data(&text::printable(&match self.output.unwrap_or(default_format) {
            GraphFormat::Text => diagram::text(&index, &selection),
            GraphFormat::Mermaid => diagram::mermaid(&index, &selection),
        }))
    }
}

fn check_package(index: &Index, package: Option<&str>) -> Result<()> {
    if let Some(name) = package {
        ensure!(
            index.packages.contains_key(name),
            "the catalog has no package {name}; it has: {}",
            text::some_of(index.packages.keys())
        );
    }
    Ok(())
}
