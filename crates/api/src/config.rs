//! `spec.config` of a Subscription.
//!
//! Pieces of a pod are kept as free-form JSON: they mean what the cluster's own version of
//! Kubernetes says, and the dry run judges them there.

use std::{borrow::Cow, collections::BTreeMap};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Config {
    #[serde(flatten)]
    pub every_container: ContainerSettings,

    /// Settings for single containers, applied after those for all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub containers: Vec<ContainerConfig>,

    /// The number of pods of every Deployment.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = i32::MAX))]
    pub replicas: Option<i32>,

    /// Pod volumes. One replaces the volume of the same name, or is added.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub volumes: Vec<RawExtension>,

    /// Pod tolerations, added unless an identical one exists.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tolerations: Vec<RawExtension>,

    /// Secrets for pulling the operator's images, as `{name: ...}`, added to the pod's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub image_pull_secrets: Vec<RawExtension>,

    /// Replaces the pod's node selector; `{}` clears it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node_selector: Option<BTreeMap<String, String>>,

    /// Each of nodeAffinity, podAffinity and podAntiAffinity replaces the pod's, or removes it if
    /// `{}`. An empty affinity removes all three.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub affinity: Option<RawExtension>,

    /// Annotations for Deployments and their pods. The bundle's own win.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,

    /// Accepted and unused, as in OLM.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub selector: Option<RawExtension>,

    /// Patches to any of the bundle's objects, applied last and in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub patches: Vec<Patch>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ContainerSettings {
    /// Environment variables. One replaces the variable of the same name, or is added.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub env: Vec<RawExtension>,

    /// Sources of environment variables, added unless an identical one exists.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub env_from: Vec<RawExtension>,

    /// Volume mounts. One replaces the mount of the same name, or is added.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub volume_mounts: Vec<RawExtension>,

    /// Replaces the whole resources block.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resources: Option<RawExtension>,

    /// Arguments to add; `--flag=value` replaces that flag. Outside `containers`, they go to the
    /// main container of each Deployment only, as a sidecar would not understand them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub args: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ContainerConfig {
    /// The name of a container or init container.
    pub name: String,

    /// The Deployment that it is in. The default is every one that has such a container.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deployment: Option<String>,

    /// Replaces the container's image.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,

    #[serde(flatten)]
    pub settings: ContainerSettings,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Patch {
    /// The objects to patch. Matching none is an error.
    pub target: PatchTarget,

    /// YAML or JSON: a list is a JSON patch (RFC 6902), and a mapping a merge patch (RFC 7386).
    pub patch: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PatchTarget {
    /// The objects' kind.
    pub kind: String,

    /// The object's name. The default is every object of the kind.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
}

/// A piece of a pod, written as in a pod.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct RawExtension(pub Map<String, Value>);

impl JsonSchema for RawExtension {
    fn schema_name() -> Cow<'static, str> {
        "Fragment".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
    }
}

impl From<&RawExtension> for Value {
    fn from(fragment: &RawExtension) -> Self {
        Self::Object(fragment.0.clone())
    }
}
