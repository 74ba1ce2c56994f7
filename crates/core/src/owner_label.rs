//! Tells oplift's objects from others that carry its labels: copies, a controller's children, and
//! the same object under a second API.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use oplift_api::{ObjectId, kinds, labels};
use oplift_format::object::Live;

use crate::drift;

/// What an object's labels and annotations say about it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OwnerLabel<'a> {
    /// oplift applied this very object for the package.
    Proven(&'a str),
    /// From before labels named their object. It counts only on an object that the release renders.
    Unproven(&'a str),
    /// There is none, or it names another object.
    Absent,
}

impl<'a> OwnerLabel<'a> {
    pub fn read(id: &ObjectId, live: &'a ObjectMeta) -> Self {
        match (labels::label(live, labels::PACKAGE), labels::annotation(live, labels::OBJECT)) {
            (Some(package), Some(named)) if named == labels::object_name(id) => {
                Self::Proven(package)
            }
            (Some(package), None) => Self::Unproven(package),
            _ => Self::Absent,
        }
    }

    pub fn package(self) -> Option<&'a str> {
        match self {
            Self::Proven(package) | Self::Unproven(package) => Some(package),
            Self::Absent => None,
        }
    }
}

/// The objects that are the package's. `is_rendered` decides where the label alone does not.
pub fn owned(
    live: &Live,
    package: &str,
    is_rendered: impl Fn(&ObjectId, &ObjectMeta) -> bool,
) -> BTreeSet<ObjectId> {
    let built_in = live.iter().filter(|(id, _)| kinds::is_built_in(id.group()));
    let built_in: BTreeSet<&String> = built_in.filter_map(|(_, live)| live.uid.as_ref()).collect();
    let is_second_view = |id: &ObjectId, live: &ObjectMeta| {
        !kinds::is_built_in(id.group()) && live.uid.as_ref().is_some_and(|it| built_in.contains(it))
    };
    let is_owned = |(id, live): &(&ObjectId, &ObjectMeta)| match OwnerLabel::read(id, live) {
        OwnerLabel::Proven(labelled) => labelled == package,
        OwnerLabel::Unproven(labelled) => {
            labelled == package && !is_second_view(id, live) && is_rendered(id, live)
        }
        OwnerLabel::Absent => false,
    };
    live.iter().filter(is_owned).map(|(id, _)| id.clone()).collect()
}

/// Stands in for rendering when the bundle cannot be fetched, since an uninstall must not need a
/// registry. kubectl and controllers do not copy `managedFields`, and backup tools that do restore
/// a copy into another namespace.
pub fn was_applied_here(id: &ObjectId, live: &ObjectMeta) -> bool {
    let is_applied = drift::owned_fields(live).is_some();
    let is_at_home = |namespace: &String| {
        labels::label(live, labels::TENANT) == Some(namespace)
            || labels::release(live).is_some_and(|release| release.namespace == *namespace)
    };
    // Roles are also made in the watched namespaces, and hold no data.
    let is_role = id.is(kinds::ROLE) || id.is(kinds::ROLE_BINDING);
    is_applied && (is_role || id.namespace.as_ref().is_none_or(is_at_home))
}

#[cfg(test)]
mod tests {
    use oplift_api::json;
    use oplift_format::testing::objects;

    use super::*;

    #[test]
    fn a_label_counts_only_on_the_object_that_it_names() {
        let object = |kind: &str, name: &str, uid: u8, named: &str| {
            let (api_version, kind) = kind.split_once(' ').unwrap();
            format!(
                "{{apiVersion: {api_version}, kind: {kind}, metadata: {{name: {name}, uid: '{uid}',
                   labels: {{oplift.dev/package: p}}, annotations: {{oplift.dev/object: {named}}}}}}}"
            )
        };
        let live = [
            object("v1 Namespace", "labelled", 1, "/Namespace//labelled"),
            object("v1 Namespace", "copy", 2, "/Namespace//labelled"),
            object("project.example/v1 Project", "labelled", 1, "/Namespace//labelled"),
            object("v1 Namespace", "rendered", 3, "null"),
            object("project.example/v1 Project", "rendered", 3, "null"),
            object("v1 Namespace", "old-copy", 4, "null"),
        ];
        let live = objects(&live.join("\n---\n")).into_iter();
        let live: Live = live.map(|it| (it.id().clone(), json::metadata(it.body()))).collect();
        let names = |package| -> Vec<String> {
            let owned = owned(&live, package, |id, _| id.name == "rendered");
            owned.iter().map(ToString::to_string).collect()
        };
        assert_eq!(names("p"), ["Namespace labelled", "Namespace rendered"]);
        assert!(names("other").is_empty());
    }
}
