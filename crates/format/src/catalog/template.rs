//! opm's basic and semver catalog templates. A template names bundle images; the caller renders
//! those, and the template turns them into a catalog.

use std::collections::{BTreeMap, BTreeSet};

use oplift_api::{
    json::{self, Edit},
    text,
    version::Version,
};
use serde::Deserialize;
use serde_json::Value;

use super::blob::{
    Blob, BundleBlob, ChannelBlob, ChannelEntry, InvalidBlob, InvalidIdentity, PackageBlob,
};
use crate::bundle::Edges;

pub const BASIC: &str = "olm.template.basic";
pub const SEMVER: &str = "olm.semver";

pub enum CatalogTemplate {
    Basic(Vec<Blob>),
    Semver(Semver),
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Semver {
    schema: String,
    generate_major_channels: bool,
    generate_minor_channels: bool,
    default_channel_type_preference: Option<ChannelType>,
    candidate: Tier,
    fast: Tier,
    stable: Tier,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Tier {
    bundles: Vec<TierBundle>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct TierBundle {
    image: String,
}

/// Whether a channel spans a major version or a minor one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum ChannelType {
    Major,
    Minor,
}

/// Catalog entries by the image that they were rendered from.
pub type RenderedBundles = BTreeMap<String, BundleBlob>;

#[derive(Debug, thiserror::Error)]
pub enum TemplateError {
    #[error("the schema is {0:?}; a template's is {BASIC} or {SEMVER}")]
    UnknownSchema(String),
    #[error("the olm.bundle {0:?} must have an image and nothing else")]
    NotOnlyAnImage(String),
    #[error("{0} was not rendered")]
    NotRendered(String),
    #[error("defaultChannelTypePreference names a type of channel that is not generated")]
    PreferenceNotGenerated,
    #[error("the bundles must be of one package, and are of: {}", text::some_of(.0))]
    NotOnePackage(Vec<String>),
    #[error("the version of {image}: {cause}")]
    InvalidVersion { image: String, cause: semver::Error },
    #[error("{0} and {1} have the same version, build metadata aside; remove one")]
    DuplicateVersion(String, String),
    #[error(transparent)]
    Decode(#[from] json::DecodeError),
    #[error(transparent)]
    Blob(#[from] InvalidBlob),
    #[error(transparent)]
    Identity(#[from] InvalidIdentity),
}

impl CatalogTemplate {
    pub fn parse(mut value: Value) -> Result<Self, TemplateError> {
        let tiers = ["candidate", "fast", "stable"];
        let settings = [
            "schema",
            "entries",
            "generateMajorChannels",
            "generateMinorChannels",
            "defaultChannelTypePreference",
        ];
        json::respell_keys(&mut value, &[&settings[..], &tiers].concat());
        match json::text(&value["schema"]) {
            BASIC => {
                let entries = json::items(&value["entries"]).iter().cloned();
                entries.map(basic_entry).collect::<Result<_, _>>().map(Self::Basic)
            }
            SEMVER => {
                json::drop_nulls(&mut value);
                for tier in tiers {
                    for (path, key) in
                        [(&[tier][..], "bundles"), (&[tier, "bundles", "*"], "image")]
                    {
                        value
                            .each(path)
                            .into_iter()
                            .for_each(|record| json::respell_keys(record, &[key]));
                    }
                }
                Ok(Self::Semver(json::typed(value)?))
            }
            other => Err(TemplateError::UnknownSchema(other.into())),
        }
    }

    pub fn schema(&self) -> &'static str {
        match self {
            Self::Basic(_) => BASIC,
            Self::Semver(_) => SEMVER,
        }
    }

    pub fn images(&self) -> BTreeSet<&str> {
        match self {
            Self::Basic(blobs) => blobs.iter().filter_map(image_of).collect(),
            Self::Semver(semver) => {
                let bundles = semver.tiers().into_iter().flat_map(|(_, tier)| &tier.bundles);
                bundles.map(|bundle| bundle.image.as_str()).collect()
            }
        }
    }

    pub fn render(&self, rendered: &RenderedBundles) -> Result<Vec<Blob>, TemplateError> {
        match self {
            Self::Semver(semver) => semver.render(rendered),
            Self::Basic(blobs) => {
                let filled = |blob: &Blob| match image_of(blob) {
                    Some(image) => lookup(rendered, image).cloned().map(Blob::Bundle),
                    None => Ok(blob.clone()),
                };
                blobs.iter().map(filled).collect()
            }
        }
    }
}

fn basic_entry(value: Value) -> Result<Blob, TemplateError> {
    match Blob::parse(value)? {
        Blob::Bundle(bundle)
            if bundle.image.is_empty()
                || !(bundle.package.is_empty()
                    && bundle.properties.is_empty()
                    && bundle.related_images.is_empty()) =>
        {
            Err(TemplateError::NotOnlyAnImage(bundle.image))
        }
        blob => Ok(blob),
    }
}

fn image_of(blob: &Blob) -> Option<&str> {
    match blob {
        Blob::Bundle(bundle) => Some(&bundle.image),
        _ => None,
    }
}

fn lookup<'a>(rendered: &'a RenderedBundles, image: &str) -> Result<&'a BundleBlob, TemplateError> {
    rendered.get(image).ok_or_else(|| TemplateError::NotRendered(image.into()))
}

impl Semver {
    /// From the least stable to the most.
    fn tiers(&self) -> [(&'static str, &Tier); 3] {
        [("candidate", &self.candidate), ("fast", &self.fast), ("stable", &self.stable)]
    }

    /// The channel types to generate. The last is preferred for the default channel.
    fn channel_types(&self) -> Result<Vec<ChannelType>, TemplateError> {
        let mut channel_types = match (self.generate_major_channels, self.generate_minor_channels) {
            (true, true) => vec![ChannelType::Major, ChannelType::Minor],
            (true, false) => vec![ChannelType::Major],
            (false, _) => vec![ChannelType::Minor],
        };
        if let Some(preferred) = self.default_channel_type_preference {
            if !channel_types.contains(&preferred) {
                return Err(TemplateError::PreferenceNotGenerated);
            }
            channel_types.sort_by_key(|channel_type| *channel_type == preferred);
        }
        Ok(channel_types)
    }

    fn render(&self, rendered: &RenderedBundles) -> Result<Vec<Blob>, TemplateError> {
        let mut package = PackageBlob::default();
        let mut channels: Vec<ChannelBlob> = Vec::new();
        let mut bundles: BTreeMap<&str, &BundleBlob> = BTreeMap::new();
        for (tier_name, tier) in self.tiers() {
            let members = members(tier, rendered)?;
            bundles.extend(members.iter().map(|(_, bundle)| (bundle.name.as_str(), *bundle)));
            let mut latest_start = None;
            for channel_type in self.channel_types()? {
                let channel_name = |version: &Version| match channel_type {
                    ChannelType::Major => format!("{tier_name}-v{}", version.major),
                    ChannelType::Minor => {
                        format!("{tier_name}-v{}.{}", version.major, version.minor)
                    }
                };
                for run in members.chunk_by(|a, b| channel_name(&a.0) == channel_name(&b.0)) {
                    let (first_version, first) = &run[0];
                    if latest_start <= Some(first_version) {
                        latest_start = Some(first_version);
                        package.default_channel = channel_name(first_version);
                    }
                    channels.push(ChannelBlob {
                        name: channel_name(first_version),
                        package: first.package.clone(),
                        entries: run.iter().map(|member| entry(member, &members)).collect(),
                        properties: Vec::new(),
                    });
                }
            }
        }
        let packages: BTreeSet<&String> = bundles.values().map(|bundle| &bundle.package).collect();
        let [name] = Vec::from_iter(&packages)[..] else {
            return Err(TemplateError::NotOnePackage(
                packages.iter().map(ToString::to_string).collect(),
            ));
        };
        package.name.clone_from(name);
        let head = channels
            .iter()
            .find(|c| c.name == package.default_channel)
            .and_then(|c| c.entries.last());
        if let Some(csv) = head.and_then(|head| bundles.get(head.name.as_str())?.csv()) {
            package.description = json::text(&csv["metadata"]["annotations"]["description"]).into();
            package.icon = json::typed(csv["spec"]["icon"][0].clone()).ok();
        }
        let bundles = bundles.into_values().cloned().map(Blob::Bundle);
        Ok([Blob::Package(package)]
            .into_iter()
            .chain(channels.into_iter().map(Blob::Channel))
            .chain(bundles)
            .collect())
    }
}

type VersionedBundle<'a> = (Version, &'a BundleBlob);

/// A tier's bundles, by ascending version.
fn members<'a>(
    tier: &Tier,
    rendered: &'a RenderedBundles,
) -> Result<Vec<VersionedBundle<'a>>, TemplateError> {
    let mut members = Vec::new();
    for TierBundle { image } in &tier.bundles {
        let bundle = lookup(rendered, image)?;
        let version = bundle.identity()?.version.parse::<Version>();
        let version = version
            .map_err(|cause| TemplateError::InvalidVersion { image: image.clone(), cause })?;
        members.push((version, bundle));
    }
    members.sort_by(|a, b| a.0.cmp(&b.0));
    match members.array_windows().find(|[a, b]| a.0.cmp_precedence(&b.0).is_eq()) {
        Some([a, b]) => Err(TemplateError::DuplicateVersion(a.1.image.clone(), b.1.image.clone())),
        None => Ok(members),
    }
}

/// Only the newest patch of a minor version has edges. It replaces the newest patch of the previous
/// minor, and skips all other lower versions with the same major version.
fn entry((version, bundle): &VersionedBundle<'_>, tier: &[VersionedBundle<'_>]) -> ChannelEntry {
    let same_major = tier.iter().filter(|(other, _)| other.major == version.major);
    let mut edges = Edges::default();
    if !same_major.clone().any(|(other, _)| other.minor == version.minor && other > version) {
        let lower = same_major.filter(|(other, _)| other < version);
        let replaced = lower.clone().rfind(|(other, _)| other.minor < version.minor);
        edges.replaces = replaced.map(|(_, bundle)| bundle.name.clone()).unwrap_or_default();
        edges.skips = lower
            .map(|(_, bundle)| bundle.name.clone())
            .filter(|name| *name != edges.replaces)
            .collect();
        edges.skips.sort();
    }
    let name = bundle.name.clone();
    ChannelEntry { name, edges }
}
