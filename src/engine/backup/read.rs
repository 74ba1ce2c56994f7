//! Reads the objects to save. "Not found" can also mean that a version is no longer served, and an
//! object that is taken for gone would be deleted unsaved.

use std::collections::{BTreeMap, BTreeSet};

use kube::core::params::ListParams;
use oplift_api::{ObjectId, kinds};
use oplift_format::object::Crd;
use serde_json::Value;

use crate::{
    client::{Client, Error, ObjectPath, ServedKind, identity_only},
    engine::read::concurrently,
};

/// Those of these objects that exist, each in its id's version if that is served.
pub async fn existing(client: &Client, ids: &BTreeSet<ObjectId>) -> Result<Vec<Value>, Error> {
    let mut by_kind: BTreeMap<(&str, &str), Vec<&ObjectId>> = BTreeMap::new();
    for id in ids {
        by_kind.entry((&id.api_version, &id.kind)).or_default().push(id);
    }
    let mut bodies = Vec::new();
    for ids in by_kind.values() {
        let cached = client.discovery().kind_of(ids[0]).await?;
        let mut found = read(client, cached.as_ref(), ids).await?;
        if found.len() < ids.len() {
            let present = present_kind(client, ids[0], cached.as_ref()).await?;
            let resource = |kind: &Option<ServedKind>| kind.clone().map(|kind| kind.resource);
            if present.is_some() && resource(&present) != resource(&cached) {
                found = read(client, present.as_ref(), ids).await?;
            }
        }
        bodies.extend(found);
    }
    Ok(bodies)
}

/// The same objects in their storage versions. Another version may lack some of their fields.
pub async fn as_stored(
    client: &Client,
    ids: &BTreeSet<ObjectId>,
) -> Result<BTreeSet<ObjectId>, Error> {
    let mut stored = BTreeSet::new();
    for ids in Vec::from_iter(ids).chunk_by(|a, b| a.kind == b.kind && a.group() == b.group()) {
        let cached = client.discovery().kind_of(ids[0]).await?;
        let crd = match crd_of(client, ids[0], cached.as_ref()).await {
            Err(error) if error.is_forbidden() => None,
            crd => crd?,
        };
        let api_version =
            crd.and_then(|crd| Some(format!("{}/{}", crd.group, crd.readable_version()?)));
        stored.extend(ids.iter().map(|id| ObjectId {
            api_version: api_version.as_ref().unwrap_or(&id.api_version).clone(),
            ..(*id).clone()
        }));
    }
    Ok(stored)
}

async fn read(
    client: &Client,
    kind: Option<&ServedKind>,
    ids: &[&ObjectId],
) -> Result<Vec<Value>, Error> {
    let paths: Vec<ObjectPath> = ids.iter().filter_map(|id| Some(kind?.path_to(id))).collect();
    let bodies = concurrently(paths.iter().map(|path| client.get::<Value>(path))).await;
    Ok(bodies.map_err(Error::without_values)?.into_iter().flatten().collect())
}

/// The kind in a version that is served now, or `None` if the cluster does not have it at all.
pub async fn present_kind(
    client: &Client,
    id: &ObjectId,
    cached: Option<&ServedKind>,
) -> Result<Option<ServedKind>, Error> {
    // Discovery lags behind a CRD, and omits one that serves no version.
    if let Some(crd) = crd_of(client, id, cached).await? {
        let wanted = crd.served.iter().find(|name| id.api_version.ends_with(&format!("/{name}")));
        let version = wanted.map(String::as_str).or(crd.readable_version());
        let version = version.ok_or_else(|| Error::NoServedVersion { crd: crd.name.clone() })?;
        return Ok(Some(ServedKind::from_crd(&crd, version)));
    }
    if id.group().is_empty() {
        return Ok(cached.cloned());
    }
    let mut versions = client.api_versions(id.group()).await?;
    versions.sort_by_key(|version| *version != id.api_version);
    for version in versions {
        client.discovery().forget(&version);
        if let Some(kind) = client.discovery().kind(&version, &id.kind).await? {
            return Ok(Some(kind));
        }
    }
    Ok(None)
}

async fn crd_of(
    client: &Client,
    id: &ObjectId,
    cached: Option<&ServedKind>,
) -> Result<Option<Crd>, Error> {
    let names: Vec<String> = match cached {
        _ if kinds::is_built_in(id.group()) => Vec::new(),
        Some(kind) => vec![format!("{}.{}", kind.resource.plural, id.group())],
        None => {
            let kind = client.discovery().required(kinds::CRD).await?;
            let all = client.list_metadata(&kind, None, ListParams::default(), identity_only);
            let names = all.await?.into_keys().map(|crd| crd.name);
            names.filter(|name| Crd::group_in(name) == id.group()).collect()
        }
    };
    for name in names {
        let body: Option<Value> = client.get(&ObjectPath::crd(&name)).await?;
        if let Some(crd) = body.as_ref().map(Crd::read).filter(|crd| crd.defines(id)) {
            return Ok(Some(crd));
        }
    }
    Ok(None)
}
