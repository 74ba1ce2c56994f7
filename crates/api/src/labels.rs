//! The labels, annotations and finalizers that oplift sets, and functions that read them. They are
//! stored in clusters, so later releases must keep understanding them.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::{Approval, Catalog, ObjectId, Release, Subscription};

pub const FIELD_MANAGER: &str = "oplift";

/// The field manager of `oplift restore`. What it writes is a user's data, and not a release's.
pub const RESTORE_MANAGER: &str = "oplift-restore";

/// Finalizer: keeps a Subscription until its operator is uninstalled.
pub const FINALIZER: &str = "oplift.dev/uninstall";

/// Label: the Subscription that installed the object.
pub const SUBSCRIPTION: &str = "oplift.dev/subscription";

/// Label: the package that the object belongs to. It stays after an uninstall, so a later
/// Subscription with any name can find the objects that were kept.
pub const PACKAGE: &str = "oplift.dev/package";

/// Annotation: the group, kind, namespace and name of the object that oplift labelled. The labels
/// count only on that object, and not on a copy of it.
pub const OBJECT: &str = "oplift.dev/object";

/// Annotation: the [`Release`] that the object was last applied from, as JSON.
pub const RELEASE: &str = "oplift.dev/release";

/// Annotation: a digest of the object as it was last applied.
pub const APPLIED: &str = "oplift.dev/applied";

/// Annotation: the fields and list items that the release set when the object was last applied, as
/// JSON. Values outside lists are left out.
pub const APPLIED_FIELDS: &str = "oplift.dev/applied-fields";

/// Annotation: the atomic fields that oplift applied with others' values in them, as a JSON list.
pub const SHARED_FIELDS: &str = "oplift.dev/shared-fields";

/// Annotation: the object's JSON Pointers from `spec.ignoreDifferences`, as a JSON list.
pub const IGNORED_FIELDS: &str = "oplift.dev/ignored-fields";

/// Annotation that users set on a Catalog or Subscription: a new value triggers an immediate poll.
pub const REFRESH: &str = "oplift.dev/refresh";

/// Label: the tenant that the object belongs to, unless it is shared.
pub const TENANT: &str = "oplift.dev/tenant";

/// Label on a Subscription created as a dependency: the Subscription that required it.
pub const INSTALLED_FOR: &str = "oplift.dev/installed-for";

/// Annotation on a Subscription created as a dependency: the version it stays at while the
/// dependent Subscription waits for it.
pub const FIRST_VERSION: &str = "oplift.dev/first-version";

/// Finalizer: keeps a deleted OLM object, which OLM no longer acts on, until its operator is
/// adopted.
pub const ADOPTION_FINALIZER: &str = "oplift.dev/adoption";

/// Label on an object with the adoption finalizer: the package that is being adopted.
pub const RETIRED_FOR: &str = "oplift.dev/retired-for";

/// Annotation on an adopted workload: its pod template is still the old manager's.
pub const INHERITED_PODS: &str = "oplift.dev/inherited-pods";

/// Annotation on a Job or bare Pod: the generation of the Subscription that it was last applied for.
pub const GENERATION: &str = "oplift.dev/generation";

/// Annotation on a Job, in place of `ttlSecondsAfterFinished`: it runs once for each release.
pub const EACH_RELEASE: &str = "oplift.dev/run-for-each-release";

/// Annotation on a chart's hook: the transition and the event that it was created for.
pub const HOOK_RUN: &str = "oplift.dev/hook-run";

/// Annotation on a chart's hook: the edit of the Subscription that it was created under.
pub const HOOK_ATTEMPT: &str = "oplift.dev/hook-attempt";

/// Label on a Secret that holds a chart, a rendering or values from the command line: the package.
pub const CHART_OF: &str = "oplift.dev/chart-of";

/// Annotation on the first Secret of a stored chart or rendering: what it is, as JSON.
pub const STORED: &str = "oplift.dev/stored";

/// Label: a temporary CRD created for a preflight check.
pub const SCRATCH: &str = "oplift.dev/scratch";

/// Annotation on the controller's Lease and Deployment: the version of oplift.
pub const CONTROLLER_VERSION: &str = "oplift.dev/controller-version";

/// The name of the Lease by which controllers elect their leader.
pub const LEADER_LEASE: &str = "oplift-leader";

/// Label: the Subscription whose resources a Secret holds a backup of.
pub const BACKUP_OF: &str = "oplift.dev/backup-of";

/// Annotation: the version that was about to be installed when a backup was made, or "uninstall".
pub const BACKUP_BEFORE: &str = "oplift.dev/backup-before";

/// Annotation on each Secret of a backup: how many Secrets the backup has.
pub const BACKUP_PARTS: &str = "oplift.dev/backup-parts";

/// Annotation on each Secret of a backup: a share of the fingerprints of the backup's objects.
pub const BACKUP_HOLDS: &str = "oplift.dev/backup-holds";

/// Annotation on an object inside a backup: the uid and ownerReferences that it had, as JSON.
pub const SAVED: &str = "oplift.dev/saved";

/// Label on what oplift makes to serve OLM's API. On a Catalog it is the CatalogSource's namespace,
/// and otherwise the package. It is also the finalizer of a ClusterServiceVersion.
pub const OLM_API: &str = "oplift.dev/olm-api";
/// Annotation on a Catalog: the name of the CatalogSource that it was made for.
pub const CATALOG_SOURCE: &str = "oplift.dev/catalog-source";
/// Annotation on such a Catalog: the only namespace that it serves.
pub const ONLY_NAMESPACE: &str = "oplift.dev/only-namespace";
/// Annotation that users set on OLM's Subscription: the ids of findings to accept, with commas
/// between them. On ours, the ids that came from there.
pub const ACCEPT: &str = "oplift.dev/accept";
/// Annotation on a Subscription that is pinned on behalf of OLM's API: its earlier `spec.version`.
pub const VERSION_BEFORE_PIN: &str = "oplift.dev/version-before-pin";
/// Annotation on OLM's Subscription: its uid and generation when its operator was uninstalled.
pub const UNINSTALLED: &str = "oplift.dev/uninstalled";
/// Annotation on OLM's InstallPlan: the version that it installs.
pub const VERSION: &str = "oplift.dev/version";

/// Whether a label or annotation is one of oplift's.
pub fn is_own(key: &str) -> bool {
    key.starts_with("oplift.dev/")
}

pub fn label<'a>(metadata: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    metadata.labels.as_ref()?.get(key).map(String::as_str)
}

pub fn annotation<'a>(metadata: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    metadata.annotations.as_ref()?.get(key).map(String::as_str)
}

/// The value of [`OBJECT`].
pub fn object_name(id: &ObjectId) -> String {
    let namespace = id.namespace.as_deref().unwrap_or_default();
    format!("{}/{}/{namespace}/{}", id.group(), id.kind, id.name)
}

/// The command that makes a refresh request, for advice.
pub fn refresh_command(subscription: &str) -> String {
    format!("kubectl annotate opsub {subscription} --overwrite {REFRESH}=$(date +%s)")
}

pub fn release(metadata: &ObjectMeta) -> Option<Release> {
    serde_json::from_str(annotation(metadata, RELEASE)?).ok()
}

impl Catalog {
    /// Whether it was made for a CatalogSource.
    pub fn is_for_olm_api(&self) -> bool {
        label(&self.metadata, OLM_API).is_some()
    }

    /// Whether the Subscription may install from it. OLM's API and oplift's share no catalogs, since
    /// a CatalogSource must not be able to offer a package to a Subscription that did not ask for it.
    pub fn serves(&self, subscription: &Subscription) -> bool {
        let only = annotation(&self.metadata, ONLY_NAMESPACE);
        self.is_for_olm_api() == subscription.is_for_olm_api()
            && only.is_none_or(|only| subscription.spec.namespaces().any(|name| name == only))
    }
}

impl Subscription {
    /// Whether it stands for OLM's Subscriptions to its package. A copy under another name does not.
    pub fn is_for_olm_api(&self) -> bool {
        label(&self.metadata, OLM_API) == Some(self.name()) && self.package() == self.name()
    }

    /// Whether OLM's InstallPlans decide on `spec.upgrade.approvedVersion`.
    pub fn is_approved_through_olm_api(&self) -> bool {
        self.is_for_olm_api() && self.spec.upgrade().approval == Some(Approval::EachVersion)
    }

    /// Whether this Subscription has claimed its package. It writes no objects before that.
    pub fn holds_package(&self) -> bool {
        self.metadata.finalizers.iter().flatten().any(|name| name == FINALIZER)
    }

    /// Whether the latest refresh request, if any, has been handled.
    pub fn has_refreshed(&self) -> bool {
        let answered = self.status.as_ref().and_then(|status| status.refreshed.as_deref());
        self.is_deleting() || annotation(&self.metadata, REFRESH) == answered
    }
}
