//! Everything that the mapping depends on, apart from the time.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use oplift_api::{
    Catalog, InstallPlan, ObjectId, Subscription,
    digest::Digest,
    kinds::{self, Kind},
    labels,
};
use oplift_format::{bundle::Bundle, object::Object};

use crate::resolve::CatalogView;

/// The controller's flags.
#[derive(Debug, Clone, Default)]
pub struct Options {
    /// Its CatalogSources serve every namespace.
    pub global_namespace: String,
    /// The only namespaces to serve. None for all.
    pub namespaces: BTreeSet<String>,
    pub plain_http: bool,
}

#[derive(Debug, Clone, Default)]
pub struct WatchedObjects {
    pub options: Options,
    /// OLM's kinds, Namespaces, and what [`super::access`] looks for.
    pub objects: BTreeMap<ObjectId, Arc<Object>>,
    pub subscriptions: Vec<Subscription>,
    pub catalogs: Vec<Catalog>,
    pub install_plans: Vec<InstallPlan>,
    pub content: Vec<CatalogView>,
    /// Those of [`super::needed_bundles`] that could be read.
    pub bundles: BTreeMap<Digest, Arc<Bundle>>,
    /// Deleting a CRD deletes all its objects, and that must not uninstall anything. These two, and
    /// the namespace of a deleted ClusterServiceVersion, must be read after the deletion was seen.
    pub is_csv_crd_being_deleted: bool,
    pub is_own_crd_being_deleted: bool,
    /// Why the API server has refused the last write to each of these objects.
    pub refusals: BTreeMap<ObjectId, String>,
}

impl WatchedObjects {
    pub(super) fn objects(&self) -> impl Iterator<Item = &Object> {
        self.objects.values().map(Arc::as_ref)
    }

    pub(super) fn get(&self, kind: Kind, namespace: Option<&str>, name: &str) -> Option<&Object> {
        self.objects.get(&ObjectId::new(kind, namespace, name)).map(Arc::as_ref)
    }

    /// With those that are being deleted.
    pub(super) fn all(&self, kind: Kind) -> impl Iterator<Item = &Object> {
        let from_first = self.objects.range(ObjectId::new(kind, None, "")..);
        from_first.take_while(move |(id, _)| id.is(kind)).map(|(_, object)| object.as_ref())
    }

    pub(super) fn live(&self, kind: Kind) -> impl Iterator<Item = &Object> {
        self.all(kind).filter(|object| !is_deleting(object))
    }

    pub(super) fn olm_subscriptions(&self) -> impl Iterator<Item = &Object> {
        self.live(kinds::OLM_SUBSCRIPTION).filter(|it| self.is_active(namespace_of(it)))
    }

    /// The ClusterServiceVersions that oplift has made, each with its package.
    pub(super) fn own_csvs(&self) -> impl Iterator<Item = (&str, &Object)> {
        self.all(kinds::CSV).filter_map(|csv| Some((olm_api_label(csv)?, csv)))
    }

    /// Only oplift's own ClusterServiceVersions count.
    pub fn namespaces_of_deleted_csvs(&self) -> BTreeSet<String> {
        let deleted = self.own_csvs().filter(|(_, csv)| is_deleting(csv));
        deleted.map(|(_, csv)| namespace_of(csv).into()).collect()
    }

    pub(super) fn exists(&self, namespace: &str) -> bool {
        self.get(kinds::NAMESPACE, None, namespace).is_some()
    }

    /// Whether the namespace exists, and is not being deleted.
    pub(super) fn is_active(&self, namespace: &str) -> bool {
        self.get(kinds::NAMESPACE, None, namespace).is_some_and(|it| !is_deleting(it))
    }

    pub(super) fn catalog(&self, name: &str) -> Option<&Catalog> {
        self.catalogs.iter().find(|it| it.metadata.name.as_deref() == Some(name))
    }
}

pub(super) fn namespace_of(object: &Object) -> &str {
    object.id().namespace.as_deref().unwrap_or_default()
}

pub(super) fn is_deleting(object: &Object) -> bool {
    !object.body()["metadata"]["deletionTimestamp"].is_null()
}

pub(super) fn olm_api_label(object: &Object) -> Option<&str> {
    object.body()["metadata"]["labels"][labels::OLM_API].as_str()
}
