//! Findings: what the checks report about a change.

use std::{
    collections::BTreeSet,
    fmt::{self, Display},
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{ObjectId, conditions::StatusMessage, digest::Digest, text, version::Version};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    /// Identifies one problem in one version. To accept the finding, add this to spec.upgrade.accept.
    pub id: String,
    /// The check that found it.
    pub check: String,
    /// Only block stops the install or upgrade. Unchecked means that it could not be checked in advance.
    pub severity: Severity,
    /// The object concerned, or the first few of them.
    pub object: String,
    /// The cause and the way out.
    pub message: String,
    /// The custom resources concerned. An InstallPlan lists the first 20.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub resources: Vec<ObjectId>,
    /// The version that it was found for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub version: Option<Version>,
    /// True if it would block, but is listed in spec.upgrade.accept.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub accepted: bool,
    /// Identifies the problem across versions, unlike the id. It is not stored.
    #[serde(skip)]
    fingerprint: Option<Digest>,
}

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Block,
    Warn,
    Unchecked,
}

/// The checks. The manual explains each.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Check {
    Adoption,
    ChangedDefault,
    Chart,
    Conflict,
    Conversion,
    DeletedCrd,
    DeletedData,
    Dependency,
    Downgrade,
    DryRun,
    ErasedField,
    GeneratedSecret,
    Hook,
    Ignored,
    ImmutableField,
    InvalidResource,
    Kept,
    Kubernetes,
    Migration,
    NameCollision,
    OldViolation,
    Prune,
    Recreate,
    Release,
    RemovedApi,
    RemovedField,
    RemovedVersion,
    Restart,
    Restore,
    Rights,
    Scope,
    ServerWarning,
    Skipped,
    SkippedCrd,
    StoredResources,
    StoredVersion,
    Takeover,
    Unlisted,
    Volume,
    Webhook,
}

impl Check {
    /// The blocks that a user may accept. After any other, the transition would fail halfway.
    const ACCEPTABLE: [Self; 7] = [
        Self::Adoption,
        Self::ErasedField,
        Self::GeneratedSecret,
        Self::InvalidResource,
        Self::StoredResources,
        Self::Takeover,
        Self::Unlisted,
    ];

    pub fn block(self, object: &impl Display, message: impl Display) -> Finding {
        Finding::new(Severity::Block, self.to_string(), object, message)
    }

    pub fn warn(self, object: &impl Display, message: impl Display) -> Finding {
        Finding::new(Severity::Warn, self.to_string(), object, message)
    }

    pub fn unchecked(self, object: &impl Display, message: impl Display) -> Finding {
        Finding::new(Severity::Unchecked, self.to_string(), object, message)
    }
}

impl Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl Finding {
    fn new(
        severity: Severity,
        check: String,
        object: &impl Display,
        message: impl Display,
    ) -> Self {
        let finding = Self {
            id: String::new(),
            check,
            severity,
            object: object.to_string(),
            message: message.to_string(),
            resources: Vec::new(),
            version: None,
            accepted: false,
            fingerprint: None,
        };
        finding.with_detail(object)
    }

    /// A finding that concerns the Subscription as a whole.
    pub fn from_status_message(
        severity: Severity,
        subscription: &str,
        message: &StatusMessage,
    ) -> Self {
        Self::new(
            severity,
            message.reason.to_string(),
            &format_args!("Subscription {subscription}"),
            message,
        )
    }

    /// Distinguishes this problem from others of the same check and object.
    pub fn with_detail(mut self, detail: impl Display) -> Self {
        self.id = format!(
            "{}-{}",
            self.check,
            &Digest::sha256(format!("{} {detail}", self.id)).short()[..8]
        );
        self
    }

    /// Names the resources. The id stays that of the problem, whichever resources have it.
    pub fn with_resources(self, resources: BTreeSet<ObjectId>) -> Self {
        Self { object: text::some_of(&resources), resources: Vec::from_iter(resources), ..self }
    }

    /// Binds the id to a version, so that an acceptance never carries over to another.
    pub fn in_version(self, version: &Version) -> Self {
        let fingerprint = Digest::sha256(format!("{} {self}", self.check));
        Self {
            version: Some(version.clone()),
            fingerprint: Some(fingerprint),
            ..self.with_detail(version)
        }
    }

    /// The same for a Subscription, which may have accepted it.
    pub fn for_version(self, version: &Version, accepted: &[String]) -> Self {
        let mut finding = self.in_version(version);
        if finding.is_acceptable() && accepted.contains(&finding.id) {
            (finding.severity, finding.accepted) = (Severity::Warn, true);
        } else if finding.is_acceptable() {
            finding.message =
                format!("{}, or add {} to spec.upgrade.accept", finding.message, finding.id);
        }
        finding
    }

    /// Whether `earlier` reports the same problem for another version.
    pub fn repeats(&self, earlier: &Self) -> bool {
        self.version != earlier.version
            && self.fingerprint.is_some()
            && self.fingerprint == earlier.fingerprint
    }

    /// The finding as an InstallPlan stores it, with at most this many resources.
    pub fn to_stored(&self, resources: usize) -> Self {
        let resources = self.resources.iter().take(resources).cloned().collect();
        Self { resources, fingerprint: None, ..self.clone() }
    }

    pub fn is(&self, check: Check) -> bool {
        self.check == check.to_string()
    }

    /// Whether it blocks a change that could run to its end, at a price.
    pub fn is_acceptable(&self) -> bool {
        self.severity == Severity::Block
            && Check::ACCEPTABLE.into_iter().any(|check| self.is(check))
    }
}

impl Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.object, self.message)
    }
}
