//! The versions that a Subscription's spec allows.

use oplift_api::{
    Approval, ChartPath, SubscriptionSpec,
    version::{self, Constraint, Version},
};
use oplift_format::catalog::{BundleEntry, Package};

use super::{build, error::SpecError, gate};

/// The channel, version range and approval settings of a Subscription.
#[derive(Debug, Clone, Default)]
pub struct VersionPolicy {
    pub channel: Option<String>,
    pub range: Option<Constraint>,
    pub jump_to: Option<Version>,
    pub chart_path: ChartPath,
    approval: Option<Approval>,
    approved: Option<Version>,
    ceiling: Option<Version>,
    /// The version whose rebuilds need an approval of their own.
    guarded: Option<Version>,
}

impl VersionPolicy {
    pub fn from_spec(spec: &SubscriptionSpec) -> Result<Self, SpecError> {
        let upgrade = spec.upgrade();
        let range = spec
            .version
            .as_deref()
            .filter(|text| !text.trim().is_empty())
            .map(str::parse::<Constraint>);
        let one_version = |field: &'static str, text: Option<String>| {
            text.filter(|text| !text.is_empty())
                .map(|text| {
                    version::parse_tolerant(&text)
                        .map_err(|_| SpecError::NotOneVersion { field, value: text })
                })
                .transpose()
        };
        // Report an invalid window now, and not only when the first upgrade is due.
        if let Some(window) = &upgrade.window {
            gate::next_opening(window, jiff::Timestamp::UNIX_EPOCH)?;
        }
        Ok(Self {
            channel: spec.channel.clone().filter(|name| !name.is_empty()),
            range: range
                .transpose()
                .map_err(|error| SpecError::VersionRange { cause: format!("{error}") })?,
            jump_to: one_version("ignoreGraphTo", upgrade.ignore_graph_to)?,
            chart_path: upgrade.path.unwrap_or_default(),
            approval: upgrade.approval,
            approved: one_version("approvedVersion", upgrade.approved_version)?,
            ceiling: None,
            guarded: None,
        })
    }

    /// This policy limited to the approved version, or `None` if approval does not limit it. Under
    /// `Manual`, a pinned version needs no approval, and neither does a first install without an
    /// approved version.
    pub fn as_approved(&self, installed: Option<&Version>) -> Option<Self> {
        let ceiling = self.approved.as_ref().max(installed);
        let ceiling = match self.approval? {
            Approval::Automatic => return None,
            Approval::Manual if self.is_pin() || ceiling.is_none() => return None,
            Approval::Manual | Approval::EachVersion => ceiling,
        };
        Some(Self { guarded: installed.cloned(), ..self.up_to(ceiling.cloned()) })
    }

    /// Whether an approval counts only for the version that it names.
    pub fn approves_each_version(&self) -> bool {
        self.approval == Some(Approval::EachVersion)
    }

    /// Whether a hop that [`Self::as_approved`] leads to may start.
    pub fn approves(&self, hop: &BundleEntry) -> bool {
        !self.approves_each_version()
            || self.approved.as_ref().is_some_and(|approved| build::is_named(hop, approved))
    }

    /// This policy limited to versions up to `ceiling`.
    pub fn up_to(&self, ceiling: Option<Version>) -> Self {
        Self { ceiling: self.ceiling.clone().into_iter().chain(ceiling).min(), ..self.clone() }
    }

    pub fn is_pin(&self) -> bool {
        self.range.as_ref().is_some_and(Constraint::is_pin)
    }

    /// Whether the spec pins or approves exactly this version.
    pub fn names(&self, version: &Version) -> bool {
        (self.is_pin() && self.allows(version)) || self.approved.as_ref() == Some(version)
    }

    pub fn allows(&self, version: &Version) -> bool {
        self.range.as_ref().is_none_or(|range| range.allows(version))
    }

    /// The pin, if it names one build of its version, as `1.0.0+2` does.
    pub fn pinned_build(&self) -> Option<&Version> {
        self.range.as_ref()?.pin().filter(|pin| !pin.build.is_empty())
    }

    /// Unlike [`Self::allows`], this tells the builds of a pinned version apart.
    pub fn allows_bundle(&self, entry: &BundleEntry) -> bool {
        // As in Helm, a chart's pre-release has to be asked for.
        let is_unasked =
            entry.chart.is_some() && !entry.version.pre.is_empty() && self.range.is_none();
        !is_unasked
            && self.allows(&entry.version)
            && self.pinned_build().is_none_or(|pin| build::is_named(entry, pin))
    }

    pub(super) fn is_within_ceiling(&self, version: &Version) -> bool {
        self.ceiling.as_ref().is_none_or(|ceiling| version <= ceiling)
    }

    /// A new release number leaves the version as it is, so no ceiling would stop it.
    pub(super) fn is_unapproved_rebuild(&self, entry: &BundleEntry) -> bool {
        self.guarded.as_ref() == Some(&entry.version)
            && !entry.release.is_empty()
            && self.approved < Some(build::with_release(entry))
    }

    pub fn channel_in<'a>(&'a self, package: &'a Package) -> &'a str {
        self.channel.as_ref().unwrap_or(&package.default_channel)
    }
}
