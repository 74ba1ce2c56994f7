//! The versions that a Subscription's spec allows.

use oplift_api::{
    Approval, Reason, SubscriptionSpec,
    conditions::StatusMessage,
    version::{self, Constraint, Version},
};
use oplift_format::catalog::Package;

use super::gate;

/// What a Subscription asks for.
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
    pub fn from_spec(spec: &SubscriptionSpec) -> Result<Self, StatusMessage> {
        let upgrade = spec.upgrade();
        let range = spec.version.as_deref().filter(|text| !text.trim().is_empty()).map(str::parse);
        let one_version = |field: &str, text: Option<String>| {
            let invalid = |text| {
                Reason::InvalidSpec.with_message(format!(
                    "spec.upgrade.{field} is {text:?}; set it to one version, such as 1.2.3"
                ))
            };
            text.filter(|text| !text.is_empty())
                .map(|text| version::parse_tolerant(&text).map_err(|_| invalid(text)))
                .transpose()
        };
        // A faulty window should show now, not when an upgrade first meets it.
        upgrade
            .window
            .as_ref()
            .map(|window| gate::next_opening(window, jiff::Timestamp::UNIX_EPOCH))
            .transpose()?;
        Ok(Self {
            channel: spec.channel.clone().filter(|name| !name.is_empty()),
            range: range.transpose().map_err(|error| {
                Reason::InvalidSpec.with_message(format!("spec.version: {error}"))
            })?,
            jump_to: one_version("ignoreGraphTo", upgrade.ignore_graph_to)?,
            needs_approval: upgrade.approval == Some(Approval::Manual),
            approved: one_version("approvedVersion", upgrade.approved_version)?,
            ceiling: None,
        })
    }

    /// The same wish as far as it is approved, if approval limits it. A pin is its own approval,
    /// and so is a first install that names no approved version.
    pub fn as_approved(&self, installed: Option<&Version>) -> Option<Self> {
        let ceiling = self
            .approved
            .as_ref()
            .max(installed)
            .filter(|_| self.needs_approval && !self.is_pin())?;
        Some(self.up_to(Some(ceiling.clone())))
    }

    /// The same wish, going no higher than `ceiling`.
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
