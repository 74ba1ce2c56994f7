//! Why no catalog or no version can be chosen for a Subscription.

use oplift_api::{
    Reason,
    conditions::{Reportable, StatusMessage},
    text::some_of,
    version::Version,
};

/// A field of the Subscription's spec is invalid.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum SpecError {
    #[error("spec.version: {cause}")]
    VersionRange { cause: String },
    #[error("spec.upgrade.{field} is {value:?}; set it to one version, such as 1.2.3")]
    NotOneVersion { field: &'static str, value: String },
    #[error("spec.upgrade.window: {0:?} is not a time zone; use an IANA name such as Asia/Seoul")]
    WindowTimeZone(String),
    #[error("spec.upgrade.window: write start like \"02:00\"")]
    WindowStart,
    #[error("spec.upgrade.window: it would never be open; set a duration such as 4h")]
    WindowDuration,
}

impl Reportable for SpecError {
    fn reason(&self) -> Reason {
        Reason::InvalidSpec
    }
}

/// No single Catalog provides the package.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum SourceError {
    #[error("there is no Catalog; create one that has {package}")]
    NoCatalogs { package: String },
    #[error("there is no Catalog {name}; create it, or set spec.catalog to one of: {}", some_of(.known))]
    UnknownCatalog { name: String, known: Vec<String> },
    #[error("waiting for Catalog {catalog} to load")]
    Loading { catalog: String },
    #[error("{package} is in the Catalogs {}, which have the same priority; set spec.catalog to one of them", some_of(.catalogs))]
    Ambiguous { package: String, catalogs: Vec<String> },
    #[error("cannot look for {package}.{}", describe_failures(.failures))]
    NoneLoaded { package: String, failures: Vec<CatalogFailure> },
    #[error("no package {package} is in Catalog {}; {}{}", some_of(.catalogs), search_advice(.similar.as_deref()), describe_failures(.failures))]
    UnknownPackage {
        package: String,
        catalogs: Vec<String>,
        similar: Option<String>,
        failures: Vec<CatalogFailure>,
    },
}

/// A Catalog whose last poll failed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CatalogFailure {
    pub catalog: String,
    pub cause: StatusMessage,
}

fn describe_failures(failures: &[CatalogFailure]) -> String {
    let sentences: Vec<String> = failures
        .iter()
        .take(3)
        .map(|failure| {
            format!(" Catalog {} has a problem: {}", failure.catalog, failure.cause.message)
        })
        .collect();
    sentences.join(".")
}

fn search_advice(similar: Option<&str>) -> String {
    match similar {
        Some(similar) => format!("did you mean {similar}?"),
        None => "`oplift search` lists the available packages.".into(),
    }
}

impl Reportable for SourceError {
    fn reason(&self) -> Reason {
        match self {
            Self::Loading { .. } => Reason::CatalogLoading,
            Self::Ambiguous { .. } => Reason::AmbiguousCatalog,
            Self::UnknownPackage { .. } => Reason::UnknownPackage,
            Self::NoneLoaded { failures, .. }
                if !failures.is_empty()
                    && failures
                        .iter()
                        .all(|failure| failure.cause.reason == Reason::RegistryUnreachable) =>
            {
                Reason::RegistryUnreachable
            }
            Self::NoCatalogs { .. } | Self::UnknownCatalog { .. } | Self::NoneLoaded { .. } => {
                Reason::CatalogUnavailable
            }
        }
    }
}

/// The channel has no usable path to a version that the Subscription allows.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum UpgradePathError {
    #[error("{package} has no channel {channel:?}; set spec.channel to one of: {}", some_of(.known))]
    UnknownChannel { package: String, channel: String, known: Vec<String> },
    #[error("channel {channel} of {package} has no version that matches {range:?}; set spec.version to one of: {}{}", some_of(.available), channel_advice(.matching_channel.as_deref()))]
    UnknownVersion {
        package: String,
        channel: String,
        range: String,
        available: Vec<Version>,
        matching_channel: Option<String>,
    },
    /// `cause` continues the sentence, as in "needs Kubernetes 1.31".
    #[error("{package} {version} {cause}")]
    Incompatible { package: String, version: Version, cause: String },
    #[error("{to} is a new major version, and nothing states that {from} can be upgraded to it; to upgrade anyway, set spec.version to \"^{}\"", .to.major)]
    NewMajorVersion { from: Version, to: Version },
    #[error("the upgrade from {from} to {to} leads through {}, and spec.version ({range}) does not allow all of them; widen it, or set spec.upgrade.ignoreGraphTo to {to}", some_of(.hops.iter()))]
    HopOutOfRange { from: Box<Version>, to: Box<Version>, hops: Vec<Version>, range: String },
    #[error(
        "going from {from} to {to} is a downgrade; set spec.version to allow {from}, or if the operator supports it, set spec.upgrade.ignoreGraphTo to {to}"
    )]
    Downgrade { from: Version, to: Version },
    #[error(
        "channel {channel} has no upgrade path from {from} to {to}; choose a channel that has one, or if the operator supports the jump, set spec.upgrade.ignoreGraphTo to {to}"
    )]
    NoPath { channel: String, from: Version, to: Version },
}

fn channel_advice(channel: Option<&str>) -> String {
    channel.map(|channel| format!(", or set spec.channel to {channel}")).unwrap_or_default()
}

impl Reportable for UpgradePathError {
    fn reason(&self) -> Reason {
        match self {
            Self::UnknownChannel { .. } => Reason::UnknownChannel,
            Self::UnknownVersion { .. } => Reason::UnknownVersion,
            Self::Incompatible { .. } => Reason::Blocked,
            Self::NewMajorVersion { .. } => Reason::OutOfRange,
            Self::HopOutOfRange { .. } | Self::Downgrade { .. } | Self::NoPath { .. } => {
                Reason::NoUpgradePath
            }
        }
    }
}
