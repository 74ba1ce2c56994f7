//! The label and annotations by which Helm knows the objects of a release.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use oplift_api::labels::{annotation, label};

use crate::object::Object;

const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
const NAME: &str = "meta.helm.sh/release-name";
const NAMESPACE: &str = "meta.helm.sh/release-namespace";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ReleaseOwnership<'a> {
    pub name: &'a str,
    pub namespace: &'a str,
}

impl<'a> ReleaseOwnership<'a> {
    /// `None` unless the object has all three.
    pub fn read(live: &'a ObjectMeta) -> Option<Self> {
        let owner = Self { name: annotation(live, NAME)?, namespace: annotation(live, NAMESPACE)? };
        (label(live, MANAGED_BY) == Some("Helm")).then_some(owner)
    }

    pub fn add_to(self, object: &mut Object) {
        object.set_label(MANAGED_BY, "Helm");
        object.set_annotation(NAME, self.name);
        object.set_annotation(NAMESPACE, self.namespace);
    }
}
