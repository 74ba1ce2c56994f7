//! `spec.upgrade` of a Subscription.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::GoDuration;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Upgrade {
    /// Automatic (the default) installs every upgrade that spec.version allows. Manual upgrades
    /// only as far as approvedVersion, or an exact version in spec.version. EachVersion holds every
    /// version, the first install and a pin included, until approvedVersion names exactly that one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approval: Option<Approval>,

    /// With Manual approval, the highest version to upgrade to. With EachVersion, the one to install next.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 256))]
    pub approved_version: Option<String>,

    /// The maintenance window in which an upgrade may start. An upgrade that has started continues
    /// after the window closes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub window: Option<Window>,

    /// For a chart: Direct (the default) goes straight to the target version. EachMinor goes through
    /// the newest chart of each minor version of appVersion in between.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<ChartPath>,

    /// The minimum time between two consecutive upgrades, such as "24h". Useful when each upgrade
    /// restarts the workloads that the operator manages.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub min_interval: Option<GoDuration>,

    /// Allows an upgrade or downgrade directly to this version, even if the channel has no upgrade
    /// edge to it. All other checks still run. A CRD goes back only if that harms no stored resource.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 256))]
    pub ignore_graph_to: Option<String>,

    /// How long a new version may take to become healthy before it is reported as failed. Defaults
    /// to 10m.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeout: Option<GoDuration>,

    /// The ids of blocking findings to accept, so that the upgrade proceeds despite them. Affected
    /// custom resources are backed up first; use `oplift backups` to retrieve them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub accept: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Approval {
    Automatic,
    Manual,
    EachVersion,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ChartPath {
    #[default]
    Direct,
    EachMinor,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Window {
    /// The days on which the window opens. Defaults to every day.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub days: Vec<Day>,

    /// The time of day at which the window opens, such as "02:00".
    #[schemars(regex(pattern = "^([01][0-9]|2[0-3]):[0-5][0-9]$"))]
    pub start: String,

    /// How long the window stays open, such as "4h". It may extend past midnight.
    pub duration: GoDuration,

    /// An IANA time zone, such as Asia/Seoul. Defaults to UTC.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_zone: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Day {
    Mon,
    Tue,
    Wed,
    Thu,
    Fri,
    Sat,
    Sun,
}
