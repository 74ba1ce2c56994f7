//! Reads Helm's records of its releases.

use oplift_api::{ObjectId, json::text, kinds};
use oplift_core::{
    adopt::helm::{self, HelmRelease},
    external::chart::HelmHistory,
};
use oplift_format::{chart::Record, object::Live};
use oplift_registry::blocking;

use super::objects;
use crate::client::{Client, Error};

/// The releases that are not uninstalled: all, or those of one name. Each costs a read of its
/// newest record, since only that names the chart.
pub async fn list(client: &Client, name: Option<&str>) -> Result<Vec<HelmRelease>, Error> {
    let mut releases = Vec::new();
    for records in helm::by_release(records(client, None, name).await?).filter(helm::is_installed) {
        releases.extend(HelmRelease::new(&records, newest(client, &records).await?.as_ref()));
    }
    Ok(releases)
}

/// The records of the release that runs in this namespace. Flux keeps them in that of its HelmRelease.
pub async fn records_of(client: &Client, namespace: &str, name: &str) -> Result<Live, Error> {
    let usual = records(client, Some(namespace), Some(name)).await?;
    if !usual.is_empty() {
        return Ok(usual);
    }
    let elsewhere = match records(client, None, Some(name)).await {
        Err(error) if error.is_forbidden() => Live::new(),
        listed => listed?,
    };
    for records in helm::by_release(elsewhere) {
        if newest(client, &records).await?.is_some_and(|it| it.namespace == namespace) {
            return Ok(records);
        }
    }
    Ok(Live::new())
}

/// The records that Helm itself would find: Secrets, or else ConfigMaps if the user may read those.
pub async fn in_storage(
    client: &Client,
    namespace: Option<&str>,
    name: Option<&str>,
) -> Result<Live, Error> {
    let mut records = objects::select(client, kinds::SECRET, namespace, &selector(name)).await?;
    if records.is_empty() || name.is_none() {
        match objects::select(client, kinds::CONFIG_MAP, namespace, &selector(name)).await {
            Err(error) if error.is_forbidden() => {}
            listed => records.extend(listed?),
        }
    }
    Ok(records)
}

/// What an upgrade of the release with these records starts from.
pub async fn history(client: &Client, records: &Live) -> Result<HelmHistory, Error> {
    let (Some((_, newest)), Some(current), true) =
        (helm::newest(records), helm::current(records), helm::is_installed(records))
    else {
        return Ok(HelmHistory::Absent);
    };
    Ok(match read(client, current).await? {
        Some((_, record)) => {
            HelmHistory::Found { current: record.into(), newest: newest.clone().into() }
        }
        None => HelmHistory::Unreadable(format!("{current} is damaged")),
    })
}

/// `None` if there is none, or it cannot be read.
pub async fn newest(client: &Client, records: &Live) -> Result<Option<Record>, Error> {
    let Some((id, _)) = helm::newest(records) else { return Ok(None) };
    Ok(read(client, id).await?.map(|(_, record)| record))
}

/// A record with its uid.
pub async fn read(client: &Client, id: &ObjectId) -> Result<Option<(String, Record)>, Error> {
    let Some(body) = objects::body(client, id).await? else { return Ok(None) };
    Ok(blocking(move || Some((text(&body["metadata"]["uid"]).into(), Record::read(&body)?))).await)
}

async fn records(
    client: &Client,
    namespace: Option<&str>,
    name: Option<&str>,
) -> Result<Live, Error> {
    let mut records = Live::new();
    for kind in [kinds::SECRET, kinds::CONFIG_MAP] {
        records.extend(objects::select(client, kind, namespace, &selector(name)).await?);
    }
    Ok(records)
}

fn selector(name: Option<&str>) -> String {
    name.map_or_else(|| "owner=helm,name".into(), |name| format!("owner=helm,name={name}"))
}
