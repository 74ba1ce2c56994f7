//! `oplift catalog`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use oplift_api::text;
use oplift_format::{
    bundle::Bundle,
    catalog::{self, Index, add, read, tree},
    diagnostic::Diagnostics,
    files::{self, Files},
    reference::Reference,
};
use oplift_registry::{ImageContent, Packed};

use super::{
    Global,
    bundle::print_pinned,
    console::{self, Output},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Add published bundles to a catalog's directory, pinned by digest and placed in their channels
    Add {
        /// The catalog's directory; created if absent
        #[arg(value_name = "DIR")]
        directory: PathBuf,
        /// The bundles' images
        #[arg(required = true, value_name = "BUNDLE_REF")]
        bundles: Vec<String>,
    },
    /// Check a catalog and publish it. The same files always give the same digest
    Push {
        /// The catalog's directory
        #[arg(value_name = "DIR")]
        directory: PathBuf,
        /// The image to publish it as
        #[arg(value_name = "REF")]
        image: String,
        #[command(flatten)]
        output: Output,
    },
    /// Copy a catalog or charts, with their images and signatures, and print the Catalog that uses the copy
    Mirror(super::mirror::Args),
}

impl Command {
    pub async fn run(self, global: &Global) -> Result<()> {
        match self {
            Self::Add { directory, bundles } => add(global, &directory, &bundles).await,
            Self::Mirror(args) => Box::pin(args.run(global)).await,
            Self::Push { directory, image, output } => {
                let image: Reference = image.parse()?;
                let files = read::directory(&directory)?;
                let (index, errors) = Index::from_files(&files);
                console::report_diagnostics(
                    directory.display(),
                    &Diagnostics { errors, ..Diagnostics::default() },
                )
                .context("nothing was pushed")?;
                ensure!(
                    !index.packages.is_empty(),
                    "{} has no packages; add some with `oplift catalog add`",
                    directory.display()
                );
                print_validation_warnings(&files);
                let content = tree::content_files(&files)
                    .map(|(path, content)| (path.clone(), content.clone()));
                let digest =
                    global.registry()?.push(&image, Packed::catalog(&content.collect())?).await?;
                let packages = text::count(index.packages.len(), "package");
                let bundles = text::count(index.bundle_count(), "bundle");
                console::say(format_args!("Pushed {packages} with {bundles} as {image}"));
                print_pinned(output, &image, &digest)
            }
        }
    }
}

async fn add(global: &Global, directory: &Path, images: &[String]) -> Result<()> {
    let mut files = if directory.exists() { read::directory(directory)? } else { Files::new() };
    let client = global.registry()?;
    let mut entries = Vec::new();
    for image in images {
        let reference: Reference = image.parse()?;
        let image = client.image(&reference).await?;
        let bundle = Bundle::parse(&client.files(&image, ImageContent::Bundle).await?)
            .with_context(|| reference.to_string())?;
        entries.push(add::entry(&bundle, &reference.at(&image.digest).to_string()));
    }
    let names = text::some_of(entries.iter().map(|entry| &entry.name));
    let changed =
        add::to_files(&files, entries).with_context(|| directory.display().to_string())?;
    files::write(directory, &changed)?;
    let verb = if changed.is_empty() { "already has" } else { "now has" };
    console::say(format_args!("{} {verb} {names}", directory.display()));
    files.extend(changed);
    print_validation_warnings(&files);
    Ok(())
}

/// oplift can serve a catalog that breaks OLM's rules for graphs, so those only warn here.
fn print_validation_warnings(files: &Files) {
    let Ok(diagnostics) = catalog::validate(files);
    diagnostics.errors.iter().for_each(|error| {
        console::warn(format_args!("{error} (`oplift validate` and OLM refuse this)"))
    });
    diagnostics.warnings.iter().for_each(console::warn);
}
