//! Makes a catalog of any size from the corpus's packages, laid out and formatted as opm does.
//!
//! Each package is a copy of a real one under a new name, with its bundles spread over new
//! versions. Names, API groups and image digests differ between copies; the prose does not.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde::Serializer;
use serde_json::ser::PrettyFormatter;
use serde_json::{Value, json};
use testbed::process::Run;
use testbed::workspace_root;

pub const SHAPES: [Shape; 3] = [
    Shape { name: "large", scale: 1, is_one_file: false },
    Shape { name: "single", scale: 1, is_one_file: true },
    Shape { name: "tenfold", scale: 10, is_one_file: false },
];

const PACKAGES: usize = 330;
const BUNDLES: usize = 6500;
const BYTES: usize = 135_000_000;
/// Encloses the name of a placeholder in a template.
const DELIMITER: char = '\u{e000}';

#[derive(Clone, Copy)]
pub struct Shape {
    name: &'static str,
    scale: usize,
    is_one_file: bool,
}

pub struct Catalog {
    pub name: &'static str,
    pub root: PathBuf,
    pub label: String,
    pub bundles: usize,
}

/// A blob's text, split at each [`DELIMITER`]. Filling it in is much faster than serializing JSON.
struct BlobTemplate(Vec<String>);

#[derive(Default)]
struct Model {
    package: Option<BlobTemplate>,
    bundles: Vec<BlobTemplate>,
}

pub struct Generator(Vec<Model>);

impl Generator {
    pub fn from_corpus(oplift: &Path) -> Result<Self> {
        let mut blobs = Command::new(oplift).arg("render").arg(corpus().join("catalog")).read()?;
        for package in
            sorted_entries(&corpus().join("expected"))?.iter().filter(|path| path.is_dir())
        {
            for bundle in sorted_entries(package)? {
                blobs += &fs::read_to_string(bundle)?;
            }
        }
        Self::new(&blobs)
    }

    /// Takes its models from a stream of JSON blobs.
    fn new(blobs: &str) -> Result<Self> {
        let mut models: BTreeMap<String, Model> = BTreeMap::new();
        for blob in serde_json::Deserializer::from_str(blobs).into_iter::<Value>() {
            let blob = blob?;
            let package = blob["package"].as_str().or(blob["name"].as_str()).unwrap_or_default();
            let model = models.entry(package.into()).or_default();
            match blob["schema"].as_str() {
                Some("olm.package") => model.package = Some(package_template(&blob)?),
                Some("olm.bundle") => model.bundles.push(bundle_template(blob)?),
                _ => {}
            }
        }
        for model in models.values_mut().filter(|model| model.package.is_none()) {
            model.package = Some(package_template(&Value::Null)?);
        }
        Ok(Self(models.into_values().filter(|model| !model.bundles.is_empty()).collect()))
    }

    /// Writes `<package>/catalog.json` for each package, or one `catalog.json` for all.
    pub fn write(&self, parent: &Path, shape: Shape) -> Result<Catalog> {
        let root = parent.join(shape.name);
        let scale = shape.scale;
        let (heavy, light): (Vec<_>, Vec<_>) =
            self.0.iter().partition(|model| model.bytes_per_bundle() > BYTES / BUNDLES);
        let mut heavy = heavy.into_iter().cycle();
        let mut light = light.into_iter().cycle();
        let mut written = 0;
        for number in 0..PACKAGES * scale {
            let is_behind = written <= BYTES / PACKAGES * number;
            let model = if is_behind { heavy.next() } else { light.next() };
            let versions = BUNDLES * (number + 1) / PACKAGES - BUNDLES * number / PACKAGES;
            let name = format!("sample-operator-{number:04}");
            let directory = if shape.is_one_file { root.clone() } else { root.join(&name) };
            fs::create_dir_all(&directory)?;
            let path = directory.join("catalog.json");
            let mut file = BufWriter::new(File::options().create(true).append(true).open(path)?);
            for text in model.context("the corpus lacks packages")?.blobs(&name, versions)? {
                file.write_all(text.as_bytes())?;
                written += text.len();
            }
            // Otherwise the kernel would write it out during the measurement.
            file.into_inner()?.sync_data()?;
        }
        let bundles = BUNDLES * scale;
        let megabytes = written / 1_000_000;
        let layout = if shape.is_one_file { " in one file" } else { "" };
        let label = format!("{bundles} bundles, {megabytes} MB of JSON{layout}");
        Ok(Catalog { name: shape.name, root, label, bundles })
    }
}

impl Model {
    fn bytes_per_bundle(&self) -> usize {
        self.bundles.iter().flat_map(|template| &template.0).map(String::len).sum::<usize>()
            / self.bundles.len()
    }

    fn blobs(&self, package: &str, versions: usize) -> Result<Vec<String>> {
        let name = |minor: usize| format!("{package}.v1.{minor}.0");
        let entry = |minor: usize| match minor {
            0 => json!({"name": name(0)}),
            _ => {
                json!({"name": name(minor), "replaces": name(minor - 1), "skipRange": format!(">=1.0.0 <1.{minor}.0")})
            }
        };
        let mut blobs =
            Vec::from_iter(self.package.as_ref().map(|template| template.filled(package, 0)));
        for (channel, first) in [("fast", versions / 2), ("stable", 0)] {
            blobs.push(in_opm_format(&[
                ("schema", json!("olm.channel")),
                ("name", json!(channel)),
                ("package", json!(package)),
                ("entries", (first..versions).map(entry).collect()),
            ])?);
        }
        let template = |minor: usize| &self.bundles[minor * self.bundles.len() / versions];
        blobs.extend((0..versions).map(|minor| template(minor).filled(package, minor)));
        Ok(blobs)
    }
}

impl BlobTemplate {
    fn new(fields: &[(&str, Value)]) -> Result<Self> {
        Ok(Self(in_opm_format(fields)?.split(DELIMITER).map(String::from).collect()))
    }

    fn filled(&self, package: &str, minor: usize) -> String {
        let mut text = String::new();
        for (at, part) in self.0.iter().enumerate() {
            match part.as_str() {
                literal if at % 2 == 0 => text += literal,
                "package" => text += package,
                "version" => text.extend(["1.", &minor.to_string(), ".0"]),
                _digest => text.extend((0..4).map(|quarter| {
                    let mut hasher = DefaultHasher::new();
                    (package, minor, at, quarter).hash(&mut hasher);
                    format!("{:016x}", hasher.finish())
                })),
            }
        }
        text
    }
}

pub fn corpus() -> PathBuf {
    workspace_root().join("../shared/corpus")
}

fn sorted_entries(directory: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(directory).with_context(|| directory.display().to_string())?;
    let mut paths = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

fn placeholder(name: &str) -> String {
    format!("{DELIMITER}{name}{DELIMITER}")
}

fn package_template(blob: &Value) -> Result<BlobTemplate> {
    BlobTemplate::new(&[
        ("schema", json!("olm.package")),
        ("name", json!(placeholder("package"))),
        ("defaultChannel", json!("stable")),
        ("icon", blob["icon"].clone()),
        ("description", blob["description"].clone()),
    ])
}

fn bundle_template(mut blob: Value) -> Result<BlobTemplate> {
    let [package, version, digest] = ["package", "version", "digest"].map(placeholder);
    for property in blob["properties"].as_array_mut().into_iter().flatten() {
        if property["type"] == "olm.package" {
            property["value"] = json!({"packageName": package, "version": version});
        } else if property["type"] == "olm.gvk" {
            let group = property["value"]["group"].as_str().unwrap_or_default();
            property["value"]["group"] = json!(format!("{package}.{group}"));
        }
    }
    for related in blob["relatedImages"].as_array_mut().into_iter().flatten() {
        if let Some((name, _)) = related["image"].as_str().and_then(|image| image.split_once('@')) {
            related["image"] = json!(format!("{name}@sha256:{digest}"));
        }
    }
    BlobTemplate::new(&[
        ("schema", json!("olm.bundle")),
        ("name", json!(format!("{package}.v{version}"))),
        ("package", json!(package)),
        ("image", json!(format!("bundles.invalid/community/{package}@sha256:{digest}"))),
        ("properties", blob["properties"].take()),
        ("relatedImages", blob["relatedImages"].take()),
    ])
}

/// Indented by four, with the fields in the order given and none that is null.
fn in_opm_format(fields: &[(&str, Value)]) -> Result<String> {
    let mut bytes = Vec::new();
    let formatter = PrettyFormatter::with_indent(b"    ");
    let fields = fields.iter().filter(|(_, value)| !value.is_null());
    serde_json::Serializer::with_formatter(&mut bytes, formatter)
        .collect_map(fields.map(|(name, value)| (name, value)))?;
    Ok(String::from_utf8(bytes)? + "\n")
}
