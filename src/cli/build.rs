//! `oplift bundle build`: reads manifests from files, charts and other sources, and writes a
//! bundle.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use oplift_api::{
    text,
    version::{CatalogRange, Version},
};
use oplift_format::{
    bundle::{
        self, Bundle, BundleManifest, Edges,
        build::{self, BuildOptions},
        helm::{self, RenderOptions},
        package_manifest::{self, WantedVersion},
    },
    document::AliasBudget,
    files::{self, Files},
};

use super::{
    console,
    manifest_files::{self, read_tree},
    options::{dns_label, parse_version},
};

const DEFAULT_CHANNEL: &str = "stable";

#[derive(clap::Args)]
pub struct Args {
    /// Files or directories of manifests, `-` for standard input, a Helm chart, a package-manifest directory, or a bundle to convert
    #[arg(required = true, value_name = "SOURCE")]
    sources: Vec<PathBuf>,

    /// A new or empty directory for the bundle
    #[arg(long, value_name = "DIR")]
    out: PathBuf,

    /// The package's name, unless the source states it
    #[arg(long, value_name = "NAME", value_parser = dns_label)]
    package: Option<String>,

    /// The version, unless a ClusterServiceVersion states it
    #[arg(long, value_parser = parse_version)]
    version: Option<Version>,

    /// A channel for the bundle; may be repeated. The default is stable
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    channel: Vec<String>,

    /// The package's default channel
    #[arg(long, value_name = "NAME")]
    default_channel: Option<String>,

    /// The version that this one upgrades from. Without it, upgrades follow version order
    #[arg(long, value_name = "VERSION")]
    replaces: Option<String>,

    /// A version that can upgrade directly to this one; may be repeated
    #[arg(long, value_name = "VERSION", value_delimiter = ',')]
    skips: Vec<String>,

    /// The range of versions that can upgrade directly to this one, such as ">=1.0.0 <1.2.0"
    #[arg(long, value_name = "RANGE")]
    skip_range: Option<String>,

    /// The namespace that the manifests are for. A chart's default is `<package>-system`
    #[arg(short, long, value_name = "NS", value_parser = dns_label)]
    namespace: Option<String>,

    /// The environment variable that tells the operator which namespaces to watch, so that a
    /// Subscription can restrict them
    #[arg(long, value_name = "NAME")]
    watch_variable: Option<String>,

    /// The release name to render a Helm chart with. The default is the package name
    #[arg(long, value_name = "NAME", value_parser = dns_label)]
    release: Option<String>,

    /// A values file for a Helm chart
    #[arg(short = 'f', long, value_name = "FILE")]
    values: Vec<PathBuf>,

    /// A value for a Helm chart
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,

    /// An API that a Helm chart finds in .Capabilities.APIVersions, as GROUP/VERSION or GROUP/VERSION/KIND; may be repeated
    #[arg(short, long, value_name = "API", value_delimiter = ',')]
    api_versions: Vec<String>,

    /// The Kubernetes version to render a Helm chart for. The default is Helm's own
    #[arg(long, value_name = "VERSION")]
    kube_version: Option<String>,
}

/// What has been read from the sources so far.
struct BuildInputs {
    options: BuildOptions,
    manifests: Vec<BundleManifest>,
    /// A converted bundle's dependencies and properties.
    metadata: Files,
    aliases: AliasBudget,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let has_chart = self.sources.iter().any(|source| helm::is_chart(source));
        ensure!(
            has_chart || (self.values.is_empty() && self.set.is_empty()),
            "--values and --set are for a Helm chart, and no source is one"
        );
        ensure!(
            has_chart || (self.api_versions.is_empty() && self.kube_version.is_none()),
            "--api-versions and --kube-version are for a Helm chart, and no source is one"
        );
        if let Some(range) = &self.skip_range {
            range.parse::<CatalogRange>().context("--skip-range")?;
        }
        let mut inputs = BuildInputs {
            options: BuildOptions {
                package: self.package.clone().unwrap_or_default(),
                version: self.version.clone(),
                channels: self.channel.clone(),
                default_channel: self.default_channel.clone(),
                namespace: self.namespace.clone(),
                watch_variable: self.watch_variable.clone(),
                edges: Edges::default(),
            },
            manifests: Vec::new(),
            metadata: Files::new(),
            aliases: AliasBudget::default(),
        };
        for source in &self.sources {
            let before = inputs.manifests.len();
            self.read_source(source, &mut inputs)?;
            ensure!(
                inputs.manifests.len() > before,
                "{} has no manifests",
                console::input_name(source)
            );
        }
        let BuildInputs { mut options, manifests, metadata, .. } = inputs;
        ensure!(!options.package.is_empty(), "the sources name no package; give --package");
        if options.channels.is_empty() {
            options.channels.push(DEFAULT_CHANNEL.into());
        }
        options.edges = self.edges(&options.package);
        let mut built = build::build(manifests, &options)?;
        built.files.extend(metadata);
        built.notes.iter().for_each(console::warn);
        let bundle = Bundle::parse(&built.files)?;
        console::report_diagnostics("the bundle", &bundle::validate(&bundle))
            .context("nothing was written")?;
        files::write_new(&self.out, &built.files)?;
        console::say(format_args!(
            "Built {} {} ({}) in {}: {}, {}",
            bundle.package(),
            bundle.version,
            bundle.metadata.format(),
            self.out.display(),
            text::count(bundle.manifests.len(), "object"),
            text::count(bundle.crds().len(), "CRD")
        ));
        Ok(())
    }

    fn read_source(&self, source: &Path, inputs: &mut BuildInputs) -> Result<()> {
        let name = console::input_name(source);
        if helm::is_chart(source) {
            let package =
                self.package.as_deref().context("a Helm chart names no package; give --package")?;
            let rendering = RenderOptions {
                namespace: inputs
                    .options
                    .namespace
                    .get_or_insert_with(|| bundle::system_namespace(package)),
                value_files: &self.values,
                values: &self.set,
                api_versions: &self.api_versions,
                kube_version: self.kube_version.as_deref(),
                release: self.release.as_deref().unwrap_or(package),
            };
            let output = helm::template(source, &rendering)?;
            inputs.add_file(&format!("the output of {name}"), &output)?;
        } else if source == "-" || !source.is_dir() {
            inputs.add_file(&name, &console::read_input(source)?)?;
        } else if bundle::is_directory(source) {
            inputs.add_bundle(&bundle::read_directory(source)?).context(name)?;
        } else if let Some((root, version_directory)) = package_root(source) {
            let wanted = version_directory
                .as_deref()
                .map_or(WantedVersion::Version(self.version.as_ref()), WantedVersion::Directory);
            let selection = package_manifest::select(&read_tree(&root)?, wanted).context(name)?;
            inputs.apply_defaults(selection.package, selection.channels, selection.default_channel);
            inputs.manifests.extend(selection.manifests);
        } else {
            for (file, content) in manifest_files::in_directory(source, "the source `-`")? {
                inputs.add_file(&file, &content)?;
            }
        }
        Ok(())
    }

    fn edges(&self, package: &str) -> Edges {
        let bundle_name = |text: &String| {
            parse_version(text)
                .map_or_else(|_| text.clone(), |version| format!("{package}.v{version}"))
        };
        Edges {
            replaces: self.replaces.as_ref().map(bundle_name).unwrap_or_default(),
            skips: self.skips.iter().map(bundle_name).collect(),
            skip_range: self.skip_range.clone().unwrap_or_default(),
        }
    }
}

impl BuildInputs {
    fn add_file(&mut self, name: &str, content: &[u8]) -> Result<()> {
        self.manifests.extend(bundle::read_manifests(name, content, &self.aliases)?);
        Ok(())
    }

    fn add_bundle(&mut self, files: &Files) -> Result<()> {
        let metadata = Bundle::parse(files)?.metadata;
        self.apply_defaults(
            metadata.package.clone(),
            metadata.channels(),
            metadata.default_channel().map(Into::into),
        );
        for (path, content) in files {
            if path.starts_with(bundle::MANIFESTS) {
                self.add_file(path, content)?;
            } else if *path != metadata.location.file {
                self.metadata.insert(path.clone(), content.clone());
            }
        }
        Ok(())
    }

    /// Fills in the values that no flag has set.
    fn apply_defaults(
        &mut self,
        package: String,
        channels: Vec<String>,
        default_channel: Option<String>,
    ) {
        let options = &mut self.options;
        if options.package.is_empty() {
            options.package = package;
        }
        if options.channels.is_empty() {
            options.channels = channels;
        }
        options.default_channel = options.default_channel.take().or(default_channel);
    }
}

/// If `source` is a package-manifest directory or one of its version directories, returns the root
/// and the version directory's name.
fn package_root(source: &Path) -> Option<(PathBuf, Option<String>)> {
    let is_root = |directory: &Path| {
        let mut entries = directory.read_dir().into_iter().flatten().flatten();
        entries.any(|entry| package_manifest::is_package_file(&entry.file_name().to_string_lossy()))
    };
    if is_root(source) {
        return Some((source.into(), None));
    }
    let source = source.canonicalize().ok()?;
    let parent = source.parent().filter(|parent| is_root(parent))?;
    Some((parent.into(), Some(source.file_name()?.to_str()?.into())))
}
