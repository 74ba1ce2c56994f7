//! Generates channels and upgrade edges from bundles, for sources that have no catalog.
//!
//! A bundle without `replaces` gets edges based on its version: it skips earlier patches of its
//! minor version and replaces the newest patch of the previous minor. No minor version is skipped.

use std::collections::BTreeSet;

use oplift_api::version::Version;
use serde::{Deserialize, Serialize};

use super::blob::{ChannelBlob, ChannelEntry};
use crate::{
    bundle::{Bundle, Edges},
    property::Property,
};

/// A bundle property that holds a [`DeclaredEdges`], so that channels can be rebuilt without a pull.
pub const DECLARED: &str = "oplift.dev/declared";

/// A channel property listing the entries whose generated `replaces` crosses a major version. The
/// edge keeps the channel valid for OLM. oplift follows it only if `spec.version` asks for that
/// major version.
pub const MAJOR_STEPS: &str = "oplift.dev/major-steps";

const FALLBACK_CHANNEL: &str = "stable";

/// The channels and upgrade edges that a bundle declares.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DeclaredEdges {
    pub channels: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default_channel: Option<String>,
    #[serde(flatten)]
    pub edges: Edges,
}

#[derive(Debug, Clone, PartialEq)]
pub struct ChannelMember {
    pub name: String,
    pub version: Version,
    pub declared: DeclaredEdges,
}

impl DeclaredEdges {
    pub fn from_bundle(bundle: &Bundle) -> Self {
        let mut channels = bundle.metadata.channels();
        if channels.is_empty() {
            channels.push(FALLBACK_CHANNEL.into());
        }
        Self {
            channels,
            default_channel: bundle.metadata.default_channel().map(Into::into),
            edges: bundle.edges.clone(),
        }
    }
}

/// Builds a channel that contains exactly these bundles.
pub fn channel(package: &str, name: &str, mut members: Vec<&ChannelMember>) -> ChannelBlob {
    members.sort_by_key(|member| &member.version);
    let minor = |member: &ChannelMember| (member.version.major, member.version.minor);
    let mut entries = Vec::new();
    let mut major_steps = BTreeSet::new();
    for (position, member) in members.iter().enumerate() {
        let mut edges = member.declared.edges.clone();
        if edges.replaces.is_empty() {
            let earlier = &members[..position];
            let (older, patches) =
                earlier.split_at(earlier.partition_point(|other| minor(other) < minor(member)));
            for patch in patches {
                if !edges.skips.contains(&patch.name) {
                    edges.skips.push(patch.name.clone());
                }
            }
            if let Some(previous) = older.last() {
                if previous.version.major != member.version.major
                    && !edges.skips.contains(&previous.name)
                {
                    major_steps.insert(member.name.clone());
                }
                edges.replaces.clone_from(&previous.name);
            }
        }
        let name = member.name.clone();
        entries.push(ChannelEntry { name, edges });
    }
    ChannelBlob {
        name: name.into(),
        package: package.into(),
        entries,
        properties: major_steps_property(&major_steps).into_iter().collect(),
    }
}

pub fn major_steps_property(steps: &BTreeSet<String>) -> Option<Property> {
    (!steps.is_empty()).then(|| Property::new(MAJOR_STEPS, steps))
}

/// The default channel that the newest bundle names, if it exists. Otherwise the first channel of
/// the newest stable bundle.
pub fn default_channel(members: &[ChannelMember]) -> Option<&str> {
    let exists =
        |name: &&String| members.iter().any(|member| member.declared.channels.contains(name));
    let newest = members.iter().max_by_key(|member| &member.version)?;
    let newest_stable =
        members.iter().max_by_key(|member| (member.version.pre.is_empty(), &member.version))?;
    let named = newest.declared.default_channel.as_ref().filter(exists);
    named.or(newest_stable.declared.channels.first()).map(String::as_str)
}
