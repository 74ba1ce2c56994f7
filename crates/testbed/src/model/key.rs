//! The kinds of the model, and the identity of an object.

use std::{fmt, sync::LazyLock};

/// The namespace of an operator without tenants.
pub const HOME: u16 = 0;
pub(super) const TENANTS: [u16; 2] = [1, 2];
/// A user's namespace that always exists.
pub const ELSEWHERE: u16 = 3;
/// A user's namespace that may be a copy, and may have owners.
pub(super) const SPARE: u16 = 4;

/// A built-in kind, unless its comment says otherwise.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs, reason = "Kubernetes' kinds need no explanation")]
pub enum Kind {
    Namespace,
    CustomResourceDefinition,
    ClusterRoleBinding,
    PersistentVolume,
    PersistentVolumeClaim,
    Deployment,
    ReplicaSet,
    Pod,
    Service,
    ConfigMap,
    Secret,
    /// The operator's namespaced kind.
    Widget,
    /// The operator's cluster-scoped kind, which only some releases have.
    Fleet,
    /// A kind whose CRD is made at run time.
    Gadget,
    /// Another operator's kind.
    Monitor,
    /// A second API for namespaces, as on OpenShift. It stores nothing of its own.
    Project,
}

impl Kind {
    /// Every kind.
    pub const ALL: [Self; 16] = [
        Self::Namespace,
        Self::CustomResourceDefinition,
        Self::ClusterRoleBinding,
        Self::PersistentVolume,
        Self::PersistentVolumeClaim,
        Self::Deployment,
        Self::ReplicaSet,
        Self::Pod,
        Self::Service,
        Self::ConfigMap,
        Self::Secret,
        Self::Widget,
        Self::Fleet,
        Self::Gadget,
        Self::Monitor,
        Self::Project,
    ];

    /// Its `kind`.
    pub fn name(self) -> &'static str {
        static NAMES: LazyLock<[String; 16]> =
            LazyLock::new(|| Kind::ALL.map(|it| format!("{it:?}")));
        &NAMES[self as usize]
    }

    /// Whether its objects lie in a namespace.
    pub fn is_namespaced(self) -> bool {
        !matches!(
            self,
            Self::Namespace
                | Self::CustomResourceDefinition
                | Self::ClusterRoleBinding
                | Self::PersistentVolume
                | Self::Fleet
                | Self::Project
        )
    }

    /// The CRD that defines it, if it needs one.
    pub fn crd(self) -> Option<Key> {
        let crd = Key::global(Self::CustomResourceDefinition, self as u16);
        matches!(self, Self::Widget | Self::Fleet | Self::Gadget | Self::Monitor).then_some(crd)
    }

    pub(super) fn is_custom(self) -> bool {
        self.crd().is_some()
    }

    pub(super) fn is_operators(self) -> bool {
        matches!(self, Self::Widget | Self::Fleet)
    }

    pub(super) fn is_container(self) -> bool {
        matches!(self, Self::Namespace | Self::CustomResourceDefinition)
    }

    pub(super) fn is_storage(self) -> bool {
        matches!(self, Self::PersistentVolume | Self::PersistentVolumeClaim)
    }

    pub(super) fn has_keys(self) -> bool {
        matches!(self, Self::Secret | Self::ConfigMap)
    }

    pub(super) fn has_immutable_field(self) -> bool {
        matches!(self, Self::Deployment | Self::ClusterRoleBinding)
    }
}

/// Where an object is. Names are numbers, which [`Names`](super::Names) spells out.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs, reason = "the parts of any Kubernetes object's identity")]
pub struct Key {
    pub kind: Kind,
    pub namespace: Option<u16>,
    pub name: u16,
}

impl Key {
    /// The key of a cluster-scoped object.
    pub fn global(kind: Kind, name: u16) -> Self {
        Self { kind, namespace: None, name }
    }

    /// The namespace is left out if the kind has none.
    pub(super) fn new(kind: Kind, namespace: u16, name: u16) -> Self {
        Self { kind, namespace: kind.is_namespaced().then_some(namespace), name }
    }

    /// The kind that this CRD defines.
    pub fn defined_kind(self) -> Option<Kind> {
        (self.kind == Kind::CustomResourceDefinition).then(|| Kind::ALL[usize::from(self.name)])
    }

    /// Its Namespace and its CRD.
    pub(super) fn containers(self) -> impl Iterator<Item = Self> {
        let namespace = self.namespace.map(|name| Self::global(Kind::Namespace, name));
        namespace.into_iter().chain(self.kind.crd())
    }

    pub(super) fn contains(self, other: Self) -> bool {
        self.kind.is_container() && other.containers().any(|it| it == self)
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.defined_kind(), self.namespace) {
            (Some(kind), _) => write!(f, "CRD {kind:?}"),
            (_, Some(namespace)) => write!(f, "{:?} {namespace}/{}", self.kind, self.name),
            (_, None) => write!(f, "{:?} {}", self.kind, self.name),
        }
    }
}
