//! `render`, `render-template` and `migrate`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use oplift_api::text;
use oplift_format::{
    bundle::{Bundle, properties},
    catalog::{
        Index,
        blob::Blob,
        diagram::{self, DiagramOptions},
        entry::{self, MetadataLevel},
        output::{self, Format},
        read,
        template::{self, CatalogTemplate, RenderedBundles},
    },
    document,
    files::{self, Files},
    reference::Reference,
};
use oplift_registry::ImageContent;

use crate::cli::{Global, console, source::SourceArg, value_parsers};

const PARALLEL_PULLS: usize = 8;

#[derive(clap::Args)]
pub struct Render {
    /// Bundles or catalogs, as directories or images
    #[arg(required = true, value_name = "DIR|REF")]
    sources: Vec<SourceArg>,
    /// The output format
    #[arg(short, long, value_name = "FORMAT", default_value = "json", value_parser = value_parsers::format())]
    output: Format,
    #[command(flatten)]
    migration: MigrationArgs,
    /// The image of a bundle directory, made from {{.Package}}, {{.Name}} and {{.Version}}
    #[arg(long, value_name = "TEMPLATE", visible_alias = "alpha-image-ref-template")]
    image_ref_template: Option<String>,
}

#[derive(clap::Args)]
pub struct RenderTemplate {
    /// The expected template type (optional), then the file. The default is standard input
    #[arg(value_name = "[basic|semver] FILE", num_args = 0..=2)]
    arguments: Vec<String>,
    /// The output format
    #[arg(short, long, value_name = "FORMAT", default_value = "json")]
    output: TemplateFormat,
    #[command(flatten)]
    migration: MigrationArgs,
}

#[derive(clap::Args)]
pub struct Migrate {
    /// A catalog, as a directory or an image
    #[arg(value_name = "DIR|REF")]
    catalog: SourceArg,
    /// A new or empty directory
    #[arg(value_name = "OUT")]
    directory: PathBuf,
    /// The files' format
    #[arg(short, long, value_name = "FORMAT", default_value = "json", value_parser = value_parsers::format())]
    output: Format,
    #[command(flatten)]
    migration: MigrationArgs,
}

#[derive(Clone, Copy, clap::Args)]
struct MigrationArgs {
    /// The last migration to apply
    #[arg(long, value_name = "LEVEL")]
    migrate_level: Option<MigrationLevel>,
    /// Apply every migration
    #[arg(long, conflicts_with = "migrate_level")]
    migrate: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum MigrationLevel {
    None,
    BundleObjectToCsvMetadata,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum TemplateFormat {
    Json,
    Yaml,
    Mermaid,
}

impl MigrationArgs {
    fn detail(self) -> MetadataLevel {
        let migrates =
            self.migrate || self.migrate_level == Some(MigrationLevel::BundleObjectToCsvMetadata);
        if migrates { MetadataLevel::CsvMetadata } else { MetadataLevel::Objects }
    }

    /// Applies the migrations and sorts the documents as opm does.
    fn finish(self, mut blobs: Vec<Blob>) -> Vec<Blob> {
        for blob in &mut blobs {
            if let (Blob::Bundle(bundle), MetadataLevel::CsvMetadata) = (blob, self.detail()) {
                bundle.migrate();
            }
        }
        output::sort(&mut blobs);
        blobs
    }
}

impl Render {
    pub async fn run(self, global: &Global) -> Result<()> {
        let mut blobs = Vec::new();
        for source in &self.sources {
            match source.load(global, None).await? {
                (ImageContent::Catalog, files) => blobs.extend(read_blobs(source, &files)?),
                (ImageContent::Bundle, files) => {
                    let bundle = source.parse_bundle(&files)?;
                    bundle.ignored.iter().for_each(console::warn);
                    properties::check(&bundle).with_context(|| source.to_string())?;
                    let image = match (source.image()?, &self.image_ref_template) {
                        (Some(_), _) => source.to_string(),
                        (None, Some(template)) => expand_image_template(template, &bundle)?,
                        (None, None) => String::new(),
                    };
                    blobs.push(Blob::Bundle(entry::entry(
                        &bundle,
                        &image,
                        self.migration.detail(),
                    )));
                }
            }
        }
        console::data(&self.output.write(self.migration.finish(blobs)))
    }
}

impl RenderTemplate {
    pub async fn run(self, global: &Global) -> Result<()> {
        let template = self.template()?;
        let client = global.registry()?;
        let render = async |image: &str| {
            let bundle = Bundle::parse(&client.bundle(&image.parse::<Reference>()?).await?)
                .with_context(|| image.to_owned())?;
            anyhow::Ok((image.to_owned(), entry::entry(&bundle, image, MetadataLevel::Objects)))
        };
        let rendered: RenderedBundles = stream::iter(template.images())
            .map(render)
            .buffered(PARALLEL_PULLS)
            .try_collect()
            .await?;
        let blobs =
            self.migration.finish(template.render(&rendered).map_err(|cause| anyhow!(cause))?);
        console::data(&match self.output {
            TemplateFormat::Json => Format::Json.write(blobs),
            TemplateFormat::Yaml => Format::Yaml.write(blobs),
            TemplateFormat::Mermaid => diagram::mermaid(
                &Index::from_blobs(blobs, "the template").0,
                &DiagramOptions::default(),
            ),
        })
    }

    fn template(&self) -> Result<CatalogTemplate> {
        let find_schema = |word: &str| {
            [template::BASIC, template::SEMVER]
                .into_iter()
                .find(|schema| *schema == word || schema.ends_with(&format!(".{word}")))
        };
        let (expected, file) = match &self.arguments[..] {
            [kind, file] => (
                Some(find_schema(kind).with_context(|| {
                    format!("{kind:?} is not a type of template; use basic or semver")
                })?),
                file.as_str(),
            ),
            [word] => find_schema(word).map_or((None, word.as_str()), |schema| (Some(schema), "-")),
            _ => (None, "-"),
        };
        let name = console::input_name(Path::new(file));
        let mut documents =
            document::read(&console::read_input(Path::new(file))?).context(name.clone())?;
        ensure!(documents.len() == 1, "{name}: a template is exactly one document");
        let document = documents.remove(0);
        let template =
            CatalogTemplate::parse(document.value).map_err(|cause| anyhow!("{name}: {cause}"))?;
        let actual = template.schema();
        ensure!(
            expected.is_none_or(|schema| schema == actual),
            "{name} has the schema {actual}; leave out the type"
        );
        Ok(template)
    }
}

impl Migrate {
    pub async fn run(self, global: &Global) -> Result<()> {
        let blobs =
            self.migration.finish(read_blobs(&self.catalog, &self.catalog.catalog(global).await?)?);
        let mut files = Files::new();
        for blobs in blobs.chunk_by(|a, b| a.package() == b.package()) {
            let package = blobs[0].package();
            let file = format!("catalog.{}", self.output.extension());
            ensure!(
                package.is_empty() || text::is_dns_label(package),
                "{package:?} cannot be a package's name, because it is not a DNS label; rename it"
            );
            let path = if package.is_empty() { file } else { format!("{package}/{file}") };
            files.insert(path, self.output.write(blobs).into());
        }
        files::write_new(&self.directory, &files)?;
        console::say(format_args!(
            "Wrote {} into {}",
            text::count(files.len(), "file"),
            self.directory.display()
        ));
        Ok(())
    }
}

fn read_blobs(source: &SourceArg, files: &Files) -> Result<Vec<Blob>> {
    let located = read::all(files).with_context(|| source.to_string())?;
    Ok(located.into_iter().map(|located| located.blob).collect())
}

/// Fills in the three fields that opm's Go template offers.
fn expand_image_template(template: &str, bundle: &Bundle) -> Result<String> {
    let mut pieces = template.split("{{");
    let mut image = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (field, rest) = piece.split_once("}}").unwrap_or(("", piece));
        image += &match field.trim() {
            ".Package" => bundle.package().to_owned(),
            ".Name" => bundle.name.clone(),
            ".Version" => bundle.version.to_string(),
            _ => bail!(
                "the image template may hold only {{{{.Package}}}}, {{{{.Name}}}} and {{{{.Version}}}}"
            ),
        };
        image += rest;
    }
    Ok(image)
}
