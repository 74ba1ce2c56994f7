//! Spells out keys. Every name has the package in it, so that cases can share a real cluster.

use serde_json::{Value, json};

use super::{Key, Kind, Manifest};

/// The names of one case.
#[derive(Debug, Clone)]
pub struct Names {
    /// The operator's package.
    pub package: String,
}

impl Names {
    /// A kind's API group.
    pub fn group(&self, kind: Kind) -> String {
        match kind {
            Kind::CustomResourceDefinition => "apiextensions.k8s.io".into(),
            Kind::ClusterRoleBinding => "rbac.authorization.k8s.io".into(),
            Kind::Deployment | Kind::ReplicaSet => "apps".into(),
            Kind::Widget | Kind::Fleet | Kind::Gadget => format!("{}.example", self.package),
            Kind::Monitor => format!("{}.other.example", self.package),
            Kind::Project => "project.example".into(),
            _ => String::new(),
        }
    }

    /// A kind's `apiVersion`.
    pub fn api_version(&self, kind: Kind) -> String {
        let group = self.group(kind);
        if group.is_empty() { "v1".into() } else { group + "/v1" }
    }

    /// `<plural>.<group>`.
    pub fn resource(&self, kind: Kind) -> String {
        format!("{}.{}", plural(kind), self.group(kind))
    }

    /// The name of a namespace, or of any object but a CRD.
    pub fn numbered(&self, number: u16) -> String {
        format!("{}-{number}", self.package)
    }

    /// An object's `metadata.name`.
    pub fn name(&self, key: Key) -> String {
        key.defined_kind().map_or_else(|| self.numbered(key.name), |kind| self.resource(kind))
    }

    /// The key that these names stand for, if they are of this case.
    pub fn key(&self, kind: &str, namespace: Option<&str>, name: &str) -> Option<Key> {
        let number = |name: &str| name.strip_prefix(&self.package)?.strip_prefix('-')?.parse().ok();
        let kind = Kind::ALL.into_iter().find(|it| it.name() == kind)?;
        if kind == Kind::CustomResourceDefinition {
            return Kind::ALL
                .into_iter()
                .filter(|it| it.is_custom())
                .find(|it| self.resource(*it) == name)?
                .crd();
        }
        let namespace = match namespace {
            Some(name) => Some(number(name)?),
            None => None,
        };
        Some(Key { kind, namespace, name: number(name)? })
    }

    /// The key of an object that an API server has sent.
    pub fn key_of(&self, body: &Value) -> Option<Key> {
        let metadata = &body["metadata"];
        self.key(body["kind"].as_str()?, metadata["namespace"].as_str(), metadata["name"].as_str()?)
    }

    /// The key of an object as plans print it: `Kind namespace/name`.
    pub fn printed_key(&self, text: &str) -> Option<Key> {
        let (kind, path) = text.split_once(' ')?;
        let (namespace, name) = path.split_once('/').map_or((None, path), |(a, b)| (Some(a), b));
        self.key(kind, namespace, name)
    }

    /// An object with its identity and, for a CRD, its names.
    pub fn body(&self, key: Key) -> Value {
        let mut body = json!({
            "apiVersion": self.api_version(key.kind),
            "kind": key.kind.name(),
            "metadata": {"name": self.name(key)},
        });
        if let Some(namespace) = key.namespace {
            body["metadata"]["namespace"] = self.numbered(namespace).into();
        }
        if let Some(kind) = key.defined_kind() {
            body["spec"] = json!({
                "group": self.group(kind),
                "scope": if kind.is_namespaced() { "Namespaced" } else { "Cluster" },
                "names": {"kind": kind.name(), "plural": plural(kind)},
            });
        }
        body
    }

    /// The same, as a release ships it.
    pub fn shipped_body(&self, manifest: Manifest) -> Value {
        let mut body = self.body(manifest.key);
        if manifest.is_kept {
            body["metadata"]["annotations"] = json!({"helm.sh/resource-policy": "keep"});
        }
        if manifest.key.kind.has_keys() {
            body["data"] = json!({"shipped": "eA=="});
        }
        body
    }
}

fn plural(kind: Kind) -> String {
    format!("{kind:?}s").to_lowercase()
}
