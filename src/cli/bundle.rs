//! `oplift bundle`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use oplift_api::{SubscriptionSpec, digest::Digest};
use oplift_core::{
    plan::install,
    render::{self, RenderInput},
};
use oplift_format::{
    bundle::{self, Bundle},
    catalog::output::Format,
    diagnostic::Diagnostics,
    files,
    reference::Reference,
};
use oplift_registry::{ImageContent, Packed};
use serde_json::json;

use super::{
    Global, build,
    console::{self, Output},
    options::dns_label,
    source::SourceArg,
    value_parsers,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a bundle from manifests, standard input, a Helm chart or a package manifest
    Build(Box<build::Args>),
    /// Check a bundle and report all errors and warnings
    Validate {
        /// A directory or an image
        bundle: SourceArg,
        #[command(flatten)]
        output: Output,
    },
    /// Publish a bundle, printing validation errors as warnings. The same files always give the
    /// same digest
    Push {
        /// The bundle's directory
        #[arg(value_name = "DIR")]
        bundle: SourceArg,
        /// The image to publish it as
        #[arg(value_name = "REF")]
        image: String,
        #[command(flatten)]
        output: Output,
    },
    /// Fetch a bundle's files
    Pull {
        /// The bundle's image
        #[arg(value_name = "REF")]
        image: String,
        /// A new or empty directory
        #[arg(value_name = "DIR")]
        directory: PathBuf,
        #[command(flatten)]
        output: Output,
    },
    /// Print the objects that an install would apply, in order and with certificates left blank
    Manifests {
        /// A directory or an image
        bundle: SourceArg,
        /// The namespace to install the operator in
        #[arg(short, long, value_name = "NS", value_parser = dns_label)]
        namespace: Option<String>,
        /// A namespace for the operator to watch; may be repeated
        #[arg(long, value_name = "NS", value_delimiter = ',', value_parser = dns_label)]
        watch_namespace: Vec<String>,
        /// The output format
        #[arg(short, long, value_name = "FORMAT", default_value = "yaml", value_parser = value_parsers::format())]
        output: Format,
    },
}

impl Command {
    pub async fn run(self, global: &Global) -> Result<()> {
        match self {
            Self::Build(args) => args.run(),
            Self::Validate { bundle, output } => {
                let (_, files) = bundle.load(global, Some(ImageContent::Bundle)).await?;
                let diagnostics = Bundle::parse(&files)
                    .map_or_else(Diagnostics::from, |bundle| bundle::validate(&bundle));
                output.print(&diagnostics.as_data(), String::new)?;
                console::report_diagnostics(&bundle, &diagnostics)?;
                console::say(format_args!("{bundle} is a valid bundle"));
                Ok(())
            }
            Self::Push { bundle: source, image, output } => {
                let image: Reference = image.parse()?;
                let (bundle, files) = source.bundle(global).await?;
                // Only warn: many published bundles break these rules and still run on OLM or on
                // older clusters.
                let Diagnostics { errors, warnings } = bundle::validate(&bundle);
                errors.iter().chain(&warnings).for_each(console::warn);
                let digest = global
                    .registry()?
                    .push(&image, Packed::bundle(&files, &bundle.metadata.annotations)?)
                    .await?;
                console::say(format_args!(
                    "Pushed {} {} as {image}",
                    bundle.package(),
                    bundle.version
                ));
                print_pinned(output, &image, &digest)
            }
            Self::Pull { image, directory, output } => {
                let client = global.registry()?;
                let reference: Reference = image.parse()?;
                let image = client.image(&reference).await?;
                let files = client.files(&image, ImageContent::Bundle).await?;
                let bundle = Bundle::parse(&files).with_context(|| reference.to_string())?;
                files::write_new(&directory, &files)?;
                console::say(format_args!(
                    "Pulled {} {} into {}",
                    bundle.package(),
                    bundle.version,
                    directory.display()
                ));
                print_pinned(output, &reference, &image.digest)
            }
            Self::Manifests { bundle, namespace, watch_namespace, output } => {
                let (bundle, _) = bundle.bundle(global).await?;
                bundle
                    .ignored
                    .iter()
                    .chain(&bundle::install_errors(&bundle))
                    .for_each(console::warn);
                let spec = SubscriptionSpec {
                    watch_namespaces: watch_namespace,
                    ..SubscriptionSpec::default()
                };
                let namespace = namespace.unwrap_or_else(|| bundle.default_namespace());
                let input = RenderInput::without_certificates(&spec, &namespace);
                console::objects(output, &install::in_order(render::render(&bundle, input)?))
            }
        }
    }
}

pub fn print_pinned(output: Output, image: &Reference, digest: &Digest) -> Result<()> {
    let pinned = image.at(digest).to_string();
    output.print(&json!({"image": pinned, "digest": digest}), || format!("{pinned}\n"))
}
