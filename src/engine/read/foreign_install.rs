//! Reads an install that Helm, OLM or kubectl made.

use std::collections::{BTreeMap, BTreeSet};

use kube::core::params::ListParams;
use oplift_api::{
    ObjectId,
    json::{self, Edit, text},
    kinds::{self, Kind},
    labels,
};
use oplift_core::{
    adopt::{
        Comparison,
        detect::Workload,
        gitops::{Deployer, Deployers},
        helm,
    },
    installer::{self, Manager, PreviousManager},
    owner_label::OwnerLabel,
};
use oplift_format::object::{Live, Object};
use serde_json::Value;

use super::{
    concurrently, helm_releases,
    objects::{self, select},
};
use crate::client::{Client, CollectionPath, Error, Pages, ReplyDetail, ServedKind, found};

/// Every workload in the cluster, but those that oplift has installed for another package.
pub async fn workloads(client: &Client, package: &str) -> Result<Vec<Workload>, Error> {
    let extensions = list_if_served(client, kinds::CLUSTER_EXTENSION, None).await?;
    let is_anothers = |it: &Object| {
        let metadata = json::metadata(it.body());
        matches!(OwnerLabel::read(it.id(), &metadata), OwnerLabel::Proven(other) if other != package)
    };
    let mut workloads = Vec::new();
    for kind in [kinds::DEPLOYMENT, kinds::STATEFUL_SET, kinds::DAEMON_SET] {
        let mut pages =
            Pages::bodies(client, CollectionPath::new(kind, None), ListParams::default());
        while let Some(page) = pages.next().await? {
            let objects = page.into_iter().map(|body| Object::with_kind(kind, body));
            workloads
                .extend(objects.filter(|it| !is_anothers(it)).map(|it| Workload::from_object(&it)));
        }
    }
    for workload in &mut workloads {
        if let Some(Manager::OlmV1 { extension }) = &workload.manager {
            let live = extensions.iter().find(|live| live["metadata"]["name"] == **extension);
            workload.bundle = live.and_then(|live| {
                live["status"]["install"]["bundle"]["name"].as_str().map(Into::into)
            });
        }
    }
    Ok(workloads)
}

/// OLM's ClusterServiceVersions without their copies, its ClusterExtensions, and their revisions.
pub async fn olm_owners(client: &Client) -> Result<Live, Error> {
    let by_olm = format!("!olm.copiedFrom,!{}", labels::OLM_API);
    let mut owners = select(client, kinds::CSV, None, &by_olm).await?;
    for kind in [kinds::CLUSTER_EXTENSION, kinds::CLUSTER_OBJECT_SET] {
        owners.extend(select(client, kind, None, "").await?);
    }
    Ok(owners)
}

/// `None` if nothing is left of the manager but its labels.
pub async fn previous_manager(
    client: &Client,
    manager: Manager,
    package: &str,
    olm_owners: &Live,
) -> Result<Option<PreviousManager>, Error> {
    let mut owners = olm_owners.clone();
    owners.retain(|id, live| Manager::from_owner(id, live).as_ref() == Some(&manager));
    let mut records = Live::new();
    let mut contents = BTreeSet::new();
    match &manager {
        Manager::Helm { namespace, release } => {
            records = helm_releases::records_of(client, namespace, release).await?;
            let newest = helm_releases::newest(client, &records).await?;
            contents = newest.as_ref().map(helm::contents).unwrap_or_default();
        }
        Manager::OlmV0 { namespace, csv } => {
            for live in list_if_served(client, kinds::OLM_SUBSCRIPTION, Some(namespace)).await? {
                if live["spec"]["name"] == package || live["status"]["installedCSV"] == *csv {
                    records.insert(ObjectId::from_body(&live), json::metadata(&live));
                }
            }
        }
        Manager::OlmV1 { extension } => {
            let selector = format!("owner=operator-controller,name={extension}");
            records = select(client, kinds::SECRET, None, &selector).await?;
        }
    }
    if records.is_empty() && owners.is_empty() {
        return Ok(None);
    }
    Ok(Some(PreviousManager { manager, records, owners, contents }))
}

/// Flux's or Argo CD's objects of these kinds, as far as the cluster serves them and they may be read.
pub async fn deployers(client: &Client, wanted: BTreeSet<Deployer>) -> Result<Deployers, Error> {
    let mut deployers = Deployers::new();
    for deployer in wanted {
        let Some((group, kind)) = deployer.api() else { continue };
        let Some(kind) = preferred_version(client, group, kind).await? else { continue };
        match client.list(kind.collection(None), ListParams::default()).await {
            Err(error) if error.is_forbidden() => {}
            listed => deployers.extend([(deployer, listed?)]),
        }
    }
    Ok(deployers)
}

/// The objects of a custom kind, in whichever version the cluster prefers.
pub async fn in_any_version(client: &Client, kind: Kind) -> Result<Vec<Object>, Error> {
    let Some(served) =
        preferred_version(client, kinds::group_of(kind.api_version), kind.name).await?
    else {
        return Ok(Vec::new());
    };
    let bodies = client.list(served.collection(None), ListParams::default()).await?;
    Ok(bodies.into_iter().filter_map(|body| Object::new(body).ok()).collect())
}

async fn preferred_version(
    client: &Client,
    group: &str,
    kind: &str,
) -> Result<Option<ServedKind>, Error> {
    for api_version in client.api_versions(group).await? {
        if let served @ Some(_) = client.discovery().kind(&api_version, kind).await? {
            return Ok(served);
        }
    }
    Ok(None)
}

/// What OLM generated for these installs.
pub async fn generated_by(client: &Client, managers: &BTreeSet<Manager>) -> Result<Live, Error> {
    if managers.iter().all(Manager::is_helm) {
        return Ok(Live::new());
    }
    let search = async |kind| {
        let mut all = select(client, kind, None, "").await?;
        all.retain(|_, live| installer::is_superseded(live, managers));
        Ok(all)
    };
    Ok(concurrently(installer::REPLACEABLE.map(search)).await?.into_iter().flatten().collect())
}

/// Compares each of these objects with the live object of the same name.
pub async fn compare(
    client: &Client,
    wanted: &[Object],
) -> Result<BTreeMap<ObjectId, Comparison>, Error> {
    let compare = async |wanted: &Object| {
        let Some(live) = objects::body(client, wanted.id()).await? else {
            return Ok(None);
        };
        let defaulted = with_defaults(client, wanted, &live).await?;
        Ok(Some((wanted.id().clone(), Comparison::new(live, wanted, defaulted))))
    };
    Ok(concurrently(wanted.iter().map(compare)).await?.into_iter().flatten().collect())
}

/// The objects of a kind in every namespace; none if it is not served.
pub async fn all_of_kind(client: &Client, kind: Kind) -> Result<Vec<Object>, Error> {
    let bodies = list_if_served(client, kind, None).await?;
    Ok(bodies.into_iter().map(|body| Object::with_kind(kind, body)).collect())
}

/// An object with the server's defaults, from a dry run. It is tried as a replacement of the live
/// object, and then as a new object, since a field may be immutable.
async fn with_defaults(
    client: &Client,
    wanted: &Object,
    live: &Value,
) -> Result<Option<Value>, Error> {
    let id = wanted.id();
    let Some(kind) = client.discovery().kind_of(id).await? else {
        return Ok(None);
    };
    let mut body = wanted.body().clone();
    body.set(&["metadata", "resourceVersion"], text(&live["metadata"]["resourceVersion"]));
    let replaced = client.dry_run().replace(&kind.path_to(id), &body).await?;
    match replaced.refusal {
        None => return Ok(Some(replaced.body)),
        Some(changed) if changed.is_conflict() => return Err(changed),
        Some(_) => {}
    }
    body.unset(&["metadata", "resourceVersion"]);
    body.set(&["metadata", "name"], "oplift-trial");
    let collection = kind.collection(id.namespace.as_deref());
    let mut created = client.dry_run().create(&collection, &body, ReplyDetail::Whole).await?;
    created.body.set(&["metadata", "name"], id.name.as_str());
    Ok(created.refusal.is_none().then_some(created.body))
}

async fn list_if_served(
    client: &Client,
    kind: Kind,
    namespace: Option<&str>,
) -> Result<Vec<Value>, Error> {
    let bodies = client.list(CollectionPath::new(kind, namespace), ListParams::default()).await;
    Ok(found(bodies)?.unwrap_or_default())
}
