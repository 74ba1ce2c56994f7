//! `init` and `generate`.

use std::{fs::File, io::Write, path::PathBuf};

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use oplift_format::{
    catalog::{
        blob::{Blob, Icon, PackageBlob},
        output::Format,
    },
    document,
    reference::Reference,
};
use oplift_registry::CATALOG_ROOT_LABEL;
use serde_json::json;

use crate::cli::{console, value_parsers};

const OPM_IMAGE: &str = "quay.io/operator-framework/opm:latest";

#[derive(clap::Args)]
pub struct Init {
    /// The package's name
    package: String,
    /// The channel that Subscriptions follow unless they name one
    #[arg(short = 'c', long, value_name = "NAME")]
    default_channel: Option<String>,
    /// A file that describes the package
    #[arg(short, long, value_name = "FILE")]
    description: Option<PathBuf>,
    /// A PNG, JPEG, GIF, WebP or SVG image
    #[arg(short, long, value_name = "FILE")]
    icon: Option<PathBuf>,
    /// The output format
    #[arg(short, long, value_name = "FORMAT", default_value = "json", value_parser = value_parsers::format())]
    output: Format,
}

#[derive(clap::Subcommand)]
pub enum Generate {
    /// Write DIR.Dockerfile, for an image that OLM v0 can run. oplift itself needs only `catalog push`
    Dockerfile {
        /// The catalog's directory
        #[arg(value_name = "DIR")]
        directory: PathBuf,
        /// The image to build on; `scratch` gives one that holds only files
        #[arg(short = 'i', long, value_name = "IMAGE", default_value = OPM_IMAGE, alias = "binary-image")]
        base_image: String,
        /// The image whose opm prepares the cache
        #[arg(short, long, value_name = "IMAGE", default_value = OPM_IMAGE)]
        builder_image: String,
        /// Additional image labels
        #[arg(short = 'l', long, value_name = "KEY=VALUE", value_delimiter = ',', value_parser = parse_label)]
        extra_labels: Vec<(String, String)>,
    },
}

impl Init {
    pub fn run(self) -> Result<()> {
        let mut package = PackageBlob {
            name: self.package,
            default_channel: self.default_channel.unwrap_or_default(),
            ..PackageBlob::default()
        };
        if let Some(path) = &self.description {
            package.description = document::decode(&console::read_input(path)?)
                .with_context(|| console::input_name(path))?
                .into();
        }
        if let Some(path) = &self.icon {
            let image = console::read_input(path)?;
            let mediatype = media_type(&image).with_context(|| {
                format!("{} is not a PNG, JPEG, GIF, WebP or SVG image", path.display())
            })?;
            package.icon = Some(Icon {
                base64data: BASE64_STANDARD.encode(&image),
                mediatype: mediatype.into(),
            });
        }
        console::data(&self.output.write([Blob::Package(package)]))
    }
}

fn media_type(image: &[u8]) -> Option<&'static str> {
    match image {
        [0x89, b'P', b'N', b'G', ..] => Some("image/png"),
        [0xFF, 0xD8, 0xFF, ..] => Some("image/jpeg"),
        [b'G', b'I', b'F', b'8', ..] => Some("image/gif"),
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Some("image/webp"),
        _ => document::decode(image).ok()?.contains("<svg").then_some("image/svg+xml"),
    }
}

impl Generate {
    pub fn run(self) -> Result<()> {
        let Self::Dockerfile { directory, base_image, builder_image, extra_labels } = self;
        for image in [&base_image, &builder_image] {
            image.parse::<Reference>()?;
        }
        ensure!(
            builder_image != "scratch",
            "the builder image must hold opm, so it cannot be scratch"
        );
        ensure!(directory.is_dir(), "there is no directory {}", directory.display());
        let directory = std::path::absolute(&directory)?;
        let name =
            directory.file_name().context("name the catalog's directory itself")?.to_string_lossy();
        let mut lines = vec![
            format!("FROM {builder_image} AS builder"),
            format!("COPY {}", json!([name, "/configs"])),
            format!(
                "RUN {}",
                json!(["/bin/opm", "serve", "/configs", "--cache-dir=/tmp/cache", "--cache-only"])
            ),
            format!("\nFROM {base_image}"),
        ];
        if base_image != "scratch" {
            lines.push(format!("ENTRYPOINT {}", json!(["/bin/opm"])));
            lines.push(format!("CMD {}", json!(["serve", "/configs", "--cache-dir=/tmp/cache"])));
        }
        lines.extend(
            ["/configs", "/tmp/cache"].map(|path| format!("COPY --from=builder {path} {path}")),
        );
        lines.push(format!("LABEL {CATALOG_ROOT_LABEL}=/configs"));
        let quoted = |text: &str| json!(text).to_string().replace('$', "\\$");
        lines.extend(
            extra_labels
                .iter()
                .map(|(key, value)| format!("LABEL {}={}", quoted(key), quoted(value))),
        );

        let path = directory.with_file_name(format!("{name}.Dockerfile"));
        let written =
            File::create_new(&path).and_then(|mut file| writeln!(file, "{}", lines.join("\n")));
        written
            .with_context(|| format!("cannot write {}, which must not exist yet", path.display()))
    }
}

fn parse_label(text: &str) -> Result<(String, String)> {
    let (key, value) =
        text.split_once('=').filter(|(key, _)| !key.is_empty()).context("write it as key=value")?;
    Ok((key.into(), value.into()))
}
