//! The versions that a Subscription's spec allows.

use oplift_api::{
    Approval, SubscriptionSpec,
    version::{self, Constraint, Version},
};
use oplift_format::catalog::Package;

use super::{error::SpecError, gate};

/// The channel, version range and approval settings of a Subscription.
#[derive(Debug, Clone, Default)]
pub struct VersionPolicy {
    pub channel: Option<String>,
    pub range: Option<Constraint>,
    pub jump_to: Option<Version>,
    needs_approval: bool,
    approved: Option<Version>,
    ceiling: Option<Version>,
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
            needs_approval: upgrade.approval == Some(Approval::Manual),
            approved: one_version("approvedVersion", upgrade.approved_version)?,
            ceiling: None,
        })
    }

    /// This policy limited to the approved version, or `None` if approval does not limit it. A
    /// pinned version needs no approval, and neither does a first install without an approved
    /// version.
    pub fn as_approved(&self, installed: Option<&Version>) -> Option<Self> {
        if !self.needs_approval || self.is_pin() {
            return None;
        }
        let ceiling = self.approved.as_ref().max(installed)?;
        Some(self.up_to(Some(ceiling.clone())))
    }

    /// This policy limited to versions up to `ceiling`.
    pub fn up_to(&self, ceiling: Option<Version>) -> Self {
        Self { ceiling: self.ceiling.clone().into_iter().chain(ceiling).min(), ..self.clone() }
    }

    pub fn is_pin(&self) -> bool {
        self.range.as_ref().is_some_and(Constraint::is_pin)
    }

    pub fn allows(&self, version: &Version) -> bool {
        self.range.as_ref().is_none_or(|range| range.allows(version))
    }

    pub(super) fn is_within_ceiling(&self, version: &Version) -> bool {
        self.ceiling.as_ref().is_none_or(|ceiling| version <= ceiling)
    }

    pub fn channel_in<'a>(&'a self, package: &'a Package) -> &'a str {
        self.channel.as_ref().unwrap_or(&package.default_channel)
    }
}
