//! Identifies Helm and OLM as the manager of an object, from its labels and annotations.

use std::{collections::BTreeSet, fmt};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use oplift_api::{
    ObjectId,
    kinds::{self, Kind},
    labels::{FIELD_MANAGER, annotation, label},
};
use oplift_format::object::Live;

use crate::{installer_labels::OLM_V1_OWNER, managed_fields};

const HELM_RELEASE: &str = "meta.helm.sh/release-name";

/// Kinds that OLM generates for an operator and that hold no user data.
pub const REPLACEABLE: [Kind; 8] = [
    kinds::CERTIFICATE,
    kinds::CLUSTER_ROLE,
    kinds::CLUSTER_ROLE_BINDING,
    kinds::ISSUER,
    kinds::MUTATING_WEBHOOKS,
    kinds::ROLE,
    kinds::ROLE_BINDING,
    kinds::VALIDATING_WEBHOOKS,
];

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Manager {
    Helm { namespace: String, release: String },
    OlmV0 { namespace: String, csv: String },
    OlmV1 { extension: String },
}

/// A manager that still has records of the operator or owns its objects.
#[derive(Debug, Clone)]
pub struct PreviousManager {
    pub manager: Manager,
    /// Helm's revisions, OLM v1's too, and OLM v0's Subscriptions. Deleting them deletes nothing else.
    pub records: Live,
    /// OLM objects whose deletion would cascade to the operator.
    pub owners: Live,
    /// The objects of a Helm release.
    pub contents: BTreeSet<ObjectId>,
}

impl Manager {
    /// OLM v1 is checked first, because it also sets Helm's annotations.
    pub fn from_metadata(metadata: &ObjectMeta) -> Option<Self> {
        let olm_v1 =
            label(metadata, OLM_V1_OWNER).map(|name| Self::OlmV1 { extension: name.into() });
        let olm_v0 = || {
            let csv = label(metadata, "olm.owner")?.into();
            let namespace = label(metadata, "olm.owner.namespace").unwrap_or_default().into();
            Some(Self::OlmV0 { namespace, csv })
        };
        let helm = || {
            let release = annotation(metadata, HELM_RELEASE)?.into();
            if is_set_by_oplift(metadata) {
                return None;
            }
            let namespace = annotation(metadata, "meta.helm.sh/release-namespace");
            Some(Self::Helm { namespace: namespace.unwrap_or_default().into(), release })
        };
        olm_v1.or_else(olm_v0).or_else(helm)
    }

    pub fn is_helm(&self) -> bool {
        matches!(self, Self::Helm { .. })
    }

    /// The manager that a ClusterServiceVersion, a ClusterExtension or one of its revisions stands for.
    pub fn from_owner(owner: &ObjectId, metadata: &ObjectMeta) -> Option<Self> {
        let name = owner.name.clone();
        match &owner.namespace {
            Some(namespace) => Some(Self::OlmV0 { namespace: namespace.clone(), csv: name }),
            None if owner.is(kinds::CLUSTER_EXTENSION) => Some(Self::OlmV1 { extension: name }),
            None => Self::from_metadata(metadata),
        }
    }
}

impl fmt::Display for Manager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Helm { namespace, release } => {
                write!(f, "the Helm release {namespace}/{release}")
            }
            Self::OlmV0 { csv, .. } => write!(f, "OLM ({csv})"),
            Self::OlmV1 { extension } => write!(f, "OLM's ClusterExtension {extension}"),
        }
    }
}

/// oplift gives a chart's objects Helm's annotations, and those name no manager.
fn is_set_by_oplift(live: &ObjectMeta) -> bool {
    let key = format!("f:{HELM_RELEASE}");
    let setters = managed_fields::writers(live)
        .filter(|(_, fields)| !fields["f:metadata"]["f:annotations"][&key].is_null());
    setters.map(|(manager, _)| manager).eq([FIELD_MANAGER])
}

/// Whether OLM itself created this object for one of these installs. An operator may copy the same
/// labels to objects that it creates, and those must be kept.
pub fn is_superseded(live: &ObjectMeta, managers: &BTreeSet<Manager>) -> bool {
    let is_for = |manager: &Manager| match (manager, Manager::from_metadata(live)) {
        (Manager::Helm { .. }, _) => false,
        // A copy in a watched namespace names that namespace.
        (Manager::OlmV0 { csv, .. }, Some(Manager::OlmV0 { csv: named, .. })) => *csv == named,
        (Manager::OlmV0 { csv, .. }, None) => {
            let mut owners = live.owner_references.iter().flatten();
            owners.any(|owner| {
                owner.name == *csv && managed_fields::is_retired_owner(&owner.api_version)
            })
        }
        (manager, named) => Some(manager) == named.as_ref(),
    };
    let mut writers = managed_fields::writers(live).peekable();
    (writers.peek().is_none() || writers.any(|(manager, _)| managed_fields::is_installer(manager)))
        && managers.iter().any(is_for)
}

#[cfg(test)]
mod tests {
    use oplift_api::json;
    use oplift_format::testing::yaml;

    use super::*;

    #[test]
    fn helms_annotation_counts_unless_only_oplift_has_set_it() {
        let is_helms = |managers: &[&str]| {
            let fields =
                format!("{{'f:metadata': {{'f:annotations': {{'f:{HELM_RELEASE}': {{}}}}}}}}");
            let entry = |manager: &&str| format!("{{manager: {manager}, fieldsV1: {fields}}}");
            let entries = managers.iter().map(entry).collect::<Vec<_>>().join(", ");
            let live = yaml(&format!(
                "{{annotations: {{{HELM_RELEASE}: r}}, managedFields: [{entries}]}}"
            ));
            Manager::from_metadata(&json::typed(live).unwrap()).is_some()
        };
        let cases: [&[&str]; 4] = [&[], &["helm"], &["oplift", "helm"], &["oplift"]];
        assert_eq!(cases.map(is_helms), [true, true, true, false]);
    }
}
