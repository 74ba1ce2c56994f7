//! `spec.upgrade` of a Subscription.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::GoDuration;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Upgrade {
    /// Automatic, the default, takes every upgrade that spec.version allows. Manual goes no
    /// further than approvedVersion or an exact pin.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approval: Option<Approval>,

    /// With Manual approval, the highest version to go to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 256))]
    pub approved_version: Option<String>,

    /// When a hop may begin. One that has begun is finished.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub window: Option<Window>,

    /// The least rest between two hops: each may restart every database that the operator runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub min_interval: Option<GoDuration>,

    /// Allows one jump or downgrade, to this version, where the channel has no edge. Every other
    /// check still runs, and CRDs are never downgraded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 256))]
    pub ignore_graph_to: Option<String>,

    /// How long a version may take to become healthy before it counts as failed. The default is 10m.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeout: Option<GoDuration>,

    /// The ids of blocking findings to go on in spite of. Resources that would be harmed are saved
    /// first; `oplift backups` gives them back.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub accept: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Approval {
    Automatic,
    Manual,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Window {
    /// The days on which it opens. The default is every day.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub days: Vec<Day>,

    /// The time of day at which it opens, such as "02:00".
    #[schemars(regex(pattern = "^([01][0-9]|2[0-3]):[0-5][0-9]$"))]
    pub start: String,

    /// How long it stays open, past midnight if need be.
    pub duration: GoDuration,

    /// An IANA time zone, such as Asia/Seoul. The default is UTC.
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
