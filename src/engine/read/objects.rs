//! Reads objects by their ids, or by a package's label.

use std::{
    collections::{BTreeSet, HashSet},
    time::Duration,
};

use futures::future::try_join_all;
use http::StatusCode;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::core::params::ListParams;
use oplift_api::{
    ObjectId,
    kinds::{self, Kind},
    labels,
};
use oplift_format::object::{Live, Object};
use serde_json::Value;

use super::concurrently;
use crate::client::{Client, Error, ObjectPath, ServedKind};

/// For more objects of one kind than this, a list is cheaper than a read of each.
const MOST_READ_BY_NAME: usize = 2;
/// A list of a custom kind hangs while its conversion webhook is down.
pub(super) const CUSTOM_LIST_TIMEOUT: Duration = Duration::from_secs(10);

pub async fn body(client: &Client, id: &ObjectId) -> Result<Option<Value>, Error> {
    match client.discovery().path_to(id).await? {
        Some(path) => client.get(&path).await,
        None => Ok(None),
    }
}

/// Those of these objects that exist.
pub async fn bodies(client: &Client, ids: &BTreeSet<ObjectId>) -> Result<Vec<Value>, Error> {
    let bodies = concurrently(ids.iter().map(|id| body(client, id))).await?;
    Ok(bodies.into_iter().flatten().collect())
}

/// The same, without the fields that the server adds.
pub async fn restorable(client: &Client, ids: &BTreeSet<ObjectId>) -> Result<Vec<Object>, Error> {
    Ok(bodies(client, ids).await?.into_iter().map(Object::restorable).collect())
}

/// The path and metadata of an object, if it exists.
pub async fn find(
    client: &Client,
    id: &ObjectId,
) -> Result<Option<(ObjectPath, ObjectMeta)>, Error> {
    let Some(path) = client.discovery().path_to(id).await? else {
        return Ok(None);
    };
    Ok(client.metadata(&path).await?.map(|metadata| (path, metadata)))
}

/// The id and metadata of the object that a manifest stands for, if it exists. A manifest may lack its
/// namespace, or have one that its kind does not.
pub async fn find_for_manifest(
    client: &Client,
    id: &ObjectId,
    default_namespace: &str,
) -> Result<Option<(ObjectId, ObjectMeta)>, Error> {
    let Some(kind) = client.discovery().kind_of(id).await? else {
        return Ok(None);
    };
    let namespace = id.namespace.as_deref().unwrap_or(default_namespace);
    let id = ObjectId { namespace: kind.namespaced.then(|| namespace.into()), ..id.clone() };
    Ok(client.metadata(&kind.path_to(&id)).await?.map(|metadata| (id, metadata)))
}

/// Metadata by label selector; none if the kind is not served.
pub async fn select(
    client: &Client,
    kind: Kind,
    namespace: Option<&str>,
    selector: &str,
) -> Result<Live, Error> {
    let Some(kind) = client.discovery().kind(kind.api_version, kind.name).await? else {
        return Ok(Live::new());
    };
    client.list_metadata(&kind, namespace, ListParams::default().labels(selector), |_| {}).await
}

/// The served kinds of these objects.
pub async fn kinds_of(
    client: &Client,
    ids: &BTreeSet<ObjectId>,
) -> Result<HashSet<ServedKind>, Error> {
    let names: BTreeSet<(&str, &str)> =
        ids.iter().map(|id| (id.api_version.as_str(), id.kind.as_str())).collect();
    let mut served = HashSet::new();
    for (api_version, kind) in names {
        served.extend(client.discovery().kind(api_version, kind).await?);
    }
    Ok(served)
}

/// The metadata of those of a package's objects that exist. Where a kind has many, one list by
/// label finds them. The rest are read by name, which costs nothing for the objects of others.
pub async fn metadata(
    client: &Client,
    package: &str,
    ids: &BTreeSet<ObjectId>,
) -> Result<Live, Error> {
    let served = kinds_of(client, ids).await?;
    // A list of a custom kind hangs while its conversion webhook is down.
    let is_worth_a_list = |kind: &&ServedKind| {
        let count = ids.iter().filter(|id| id.kind == kind.resource.kind).count();
        kind.is_built_in() && count > MOST_READ_BY_NAME
    };
    let listed: Vec<ServedKind> = served.iter().filter(is_worth_a_list).cloned().collect();
    let (of_listed_kinds, others): (Vec<_>, Vec<_>) =
        ids.iter().partition(|id| listed.iter().any(|kind| is_kind_of(kind, id)));
    let by_name =
        |ids: Vec<_>| concurrently(ids.into_iter().map(|id| metadata_by_name(client, id, &served)));
    let (mut live, others) =
        futures::try_join!(with_package_label(client, package, &listed), by_name(others))?;
    live.retain(|id, _| ids.contains(id));

    let unlabelled = of_listed_kinds.into_iter().filter(|id| !live.contains_key(id));
    let unlabelled = by_name(unlabelled.collect()).await?;
    live.extend(others.into_iter().chain(unlabelled).flatten());
    Ok(live)
}

fn is_kind_of(kind: &ServedKind, id: &ObjectId) -> bool {
    kind.resource.api_version == id.api_version && kind.resource.kind == id.kind
}

async fn metadata_by_name(
    client: &Client,
    id: &ObjectId,
    served: &HashSet<ServedKind>,
) -> Result<Option<(ObjectId, ObjectMeta)>, Error> {
    let Some(kind) = served.iter().find(|kind| is_kind_of(kind, id)) else {
        return Ok(None);
    };
    match client.metadata(&kind.path_to(id)).await {
        // Its conversion webhook is down. The plan repairs that first, and a create never overwrites.
        Err(error)
            if error.code() == Some(StatusCode::INTERNAL_SERVER_ERROR) && !kind.is_built_in() =>
        {
            Ok(None)
        }
        found => Ok(found?.map(|metadata| (id.clone(), metadata))),
    }
}

/// Everything with a package's label, including copies. Every kind is searched
/// only if a CRD or a workload shows that there is something to find.
pub async fn labelled(client: &Client, package: &str) -> Result<Live, Error> {
    let discovery = client.discovery();
    let indicators = [kinds::CRD, kinds::DEPLOYMENT, kinds::STATEFUL_SET, kinds::DAEMON_SET];
    let indicators = try_join_all(indicators.map(|kind| discovery.required(kind))).await?;
    if with_package_label(client, package, &indicators).await?.is_empty() {
        return Ok(Live::new());
    }
    let search = async |kind: ServedKind| {
        let found = with_package_label(client, package, std::slice::from_ref(&kind));
        if kind.is_built_in() {
            return found.await;
        }
        // Another operator's broken conversion webhook must not hold this one up.
        match tokio::time::timeout(CUSTOM_LIST_TIMEOUT, found).await {
            Ok(Ok(live)) => Ok(live),
            Ok(Err(error)) if error.is_unreachable() => Err(error),
            Ok(Err(_)) | Err(_) => Ok(Live::new()),
        }
    };
    let all_kinds = discovery.stored_kinds().await?.kinds;
    let found = concurrently(all_kinds.into_iter().map(search)).await?;
    Ok(found.into_iter().flatten().collect())
}

async fn with_package_label(
    client: &Client,
    package: &str,
    kinds: &[ServedKind],
) -> Result<Live, Error> {
    let params = ListParams::default().labels(&format!("{}={package}", labels::PACKAGE));
    let lists = kinds.iter().map(|kind| client.list_metadata(kind, None, params.clone(), |_| {}));
    Ok(concurrently(lists).await?.into_iter().flatten().collect())
}
