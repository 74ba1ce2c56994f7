//! The labels, annotations and other names that oplift leaves in a cluster. They are stored
//! data: a later release must still understand each.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

pub const FIELD_MANAGER: &str = "oplift";

/// Holds a Subscription until its operator is uninstalled.
pub const FINALIZER: &str = "oplift.dev/uninstall";

/// Label: the Subscription that installed the object.
pub const SUBSCRIPTION: &str = "oplift.dev/subscription";

/// Label: the package that the object belongs to. It outlives the Subscription, which is how a
/// later one of any name finds what was kept.
pub const PACKAGE: &str = "oplift.dev/package";

/// Annotation: the [`Release`](super::Release) that the object was last applied from, as JSON.
pub const RELEASE: &str = "oplift.dev/release";

/// Annotation: a digest of the object as it was last applied.
pub const APPLIED: &str = "oplift.dev/applied";

/// Annotation, set by users on a Catalog or a Subscription: a new value asks for a poll now.
pub const REFRESH: &str = "oplift.dev/refresh";

/// Label: the tenant that alone has the object.
pub const TENANT: &str = "oplift.dev/tenant";

/// Label on a Subscription: the one that it was made for.
pub const INSTALLED_FOR: &str = "oplift.dev/installed-for";

/// Annotation on such a Subscription: the version that it keeps to while the other waits for it.
pub const FIRST_VERSION: &str = "oplift.dev/first-version";

/// Holds an object of OLM's, deleted and so inert, until its operator is taken over.
pub const ADOPTION_FINALIZER: &str = "oplift.dev/adoption";

/// Label on such an object: the package that is being adopted.
pub const RETIRED_FOR: &str = "oplift.dev/retired-for";

/// Annotation on an adopted workload: its pod template is still the old manager's.
pub const INHERITED_PODS: &str = "oplift.dev/inherited-pods";

/// Label: a CRD that exists only for the moment of a check.
pub const SCRATCH: &str = "oplift.dev/scratch";

/// Label: the Subscription whose resources a Secret holds a backup of.
pub const BACKUP_OF: &str = "oplift.dev/backup-of";

/// Annotation: the version that was about to be installed when a backup was made.
pub const BACKUP_BEFORE: &str = "oplift.dev/backup-before";

pub fn label<'a>(metadata: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    metadata.labels.as_ref()?.get(key).map(String::as_str)
}

pub fn annotation<'a>(metadata: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    metadata.annotations.as_ref()?.get(key).map(String::as_str)
}

pub fn release(metadata: &ObjectMeta) -> Option<super::Release> {
    serde_json::from_str(annotation(metadata, RELEASE)?).ok()
}
