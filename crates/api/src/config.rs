//! `spec.config` of a Subscription.
//!
//! Pod fields are kept as free-form JSON. Their schema depends on the cluster's Kubernetes version,
//! so a server-side dry run validates them.

use std::{borrow::Cow, collections::BTreeMap};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::ObjectId;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Config {
    #[serde(flatten)]
    pub every_container: ContainerSettings,

    /// Settings for individual containers, applied after the settings for all containers.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub containers: Vec<ContainerConfig>,

    /// The replica count of every Deployment.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = i32::MAX))]
    pub replicas: Option<i32>,

    /// Volumes to add to the pods. Each replaces an existing volume with the same name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub volumes: Vec<RawExtension>,

    /// Tolerations to add to the pods, unless an identical one exists.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tolerations: Vec<RawExtension>,

    /// Image pull secrets to add to the pods, each written as `{name: ...}`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub image_pull_secrets: Vec<RawExtension>,

    /// Replaces the pods' node selector. `{}` clears it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node_selector: Option<BTreeMap<String, String>>,

    /// Each of nodeAffinity, podAffinity and podAntiAffinity that is set replaces that part of the
    /// pods' affinity, or removes it if set to `{}`. An empty affinity removes all three.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub affinity: Option<RawExtension>,

    /// Annotations to add to Deployments and their pods. The bundle's own annotations take
    /// precedence, with a warning in the plan.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,

    /// Accepted for compatibility with OLM, and ignored with a warning in the plan.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub selector: Option<RawExtension>,

    /// Patches to any of the bundle's objects, applied last and in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub patches: Vec<Patch>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ContainerSettings {
    /// Environment variables to add. Each replaces an existing variable with the same name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub env: Vec<RawExtension>,

    /// Sources of environment variables, added unless an identical one exists.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub env_from: Vec<RawExtension>,

    /// Volume mounts to add. Each replaces the existing mount at its path, or else one with the same
    /// name. To mount a volume several times, list every mount.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub volume_mounts: Vec<RawExtension>,

    /// Replaces the container's resource requests and limits as a whole.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resources: Option<RawExtension>,

    /// Arguments to add. `--flag=value` replaces an existing value of that flag. When set outside
    /// `containers`, they are added only to each Deployment's main container, not to sidecars. They
    /// go to the end, also after a `--`, unless one replaces a flag before a `--` that no flag
    /// follows. Then all go before that `--`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub args: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ContainerConfig {
    /// The name of a container or init container.
    pub name: String,

    /// The Deployment that has the container. Defaults to every Deployment with a container of this
    /// name. A StatefulSet or DaemonSet is used if no Deployment matches.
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
    /// The objects to patch. It is an error if none match.
    pub target: PatchTarget,

    /// The patch, as YAML or JSON. A list is a JSON patch (RFC 6902), and a mapping is a merge
    /// patch (RFC 7386).
    pub patch: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PatchTarget {
    /// The kind of the objects to patch.
    pub kind: String,

    /// The name of the object to patch. Defaults to every object of the kind.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
}

impl PatchTarget {
    pub fn matches(&self, id: &ObjectId) -> bool {
        id.kind == self.kind && self.name.as_ref().is_none_or(|name| *name == id.name)
    }
}

/// A free-form object. Pod settings use the same syntax as in a pod spec.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct RawExtension(pub Map<String, Value>);

impl JsonSchema for RawExtension {
    fn schema_name() -> Cow<'static, str> {
        "RawExtension".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
    }
}

impl From<&RawExtension> for Value {
    fn from(raw: &RawExtension) -> Self {
        Self::Object(raw.0.clone())
    }
}
