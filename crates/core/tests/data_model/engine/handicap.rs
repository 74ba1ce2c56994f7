//! Removes one rule from oplift, by hiding the facts that it rests on or by skipping its effect.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use oplift_api::{ObjectId, labels};
use testbed::model::{Cluster, Object};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Handicap {
    Keep,
    Finalizers,
    Edits,
    ForeignKeys,
    /// Only links to shipped objects are seen.
    DeepOwners,
    /// Every other owner seems to exist.
    AbsentOwners,
    Volumes,
    NamespaceContents,
    CrdContents,
    /// Every label seems to name the object that carries it.
    MarkName,
    /// A Project seems to be an object of its own, with its own uid and label.
    SecondApi,
    /// A kind that cannot be listed seems to be empty.
    Unlisted,
    Save,
    Detach,
    Attach,
}

impl Handicap {
    pub fn distort(self, cluster: &Cluster, object: &Object, id: &ObjectId, live: &mut ObjectMeta) {
        let managers = live.managed_fields.get_or_insert_default();
        let annotations = live.annotations.get_or_insert_default();
        match self {
            Self::Keep => _ = annotations.remove("helm.sh/resource-policy"),
            Self::Finalizers => live.finalizers = None,
            Self::Edits => managers.retain(|it| it.manager.as_deref() != Some("kubectl-edit")),
            Self::ForeignKeys if object.shipped.is_some() => {
                managers.retain(|it| it.manager.as_deref() != Some("filler"));
            }
            Self::DeepOwners => {
                let is_shipped = |key| cluster.get(key).is_some_and(|it| it.shipped.is_some());
                let mut owners = object.owners.iter();
                let references = live.owner_references.get_or_insert_default();
                references.retain(|_| owners.next().is_some_and(|it| is_shipped(it.key)));
            }
            Self::MarkName if id.kind != "Project" => {
                annotations.insert(labels::OBJECT.into(), labels::object_name(id));
            }
            Self::SecondApi if id.kind == "Project" => {
                annotations.insert(labels::OBJECT.into(), labels::object_name(id));
                live.uid = Some(id.to_string());
            }
            _ => {}
        }
    }
}
