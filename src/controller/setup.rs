//! What the controller needs in the cluster before it starts.

use anyhow::{Result, ensure};
use oplift_api::{self as api, kinds};
use oplift_format::object::Crd;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::cluster::{self, Cluster, Route};

pub async fn check_crds(cluster: &Cluster) -> Result<()> {
    let crds = api::definitions().map(|crd| Crd::read(&crd));
    ensure!(cluster.await_served(&crds).await?.is_none(), cluster::Error::NoOplift);
    Ok(())
}

pub async fn create_namespace(cluster: &Cluster, name: &str) -> Result<(), cluster::Error> {
    create_if_absent(cluster, kinds::NAMESPACE, name, json!({})).await
}

/// Where OLM has this CRD already, it is used as it is.
pub async fn provide_operator_conditions(cluster: &Cluster) -> Result<(), cluster::Error> {
    let kind = kinds::OPERATOR_CONDITION;
    let group = kinds::group_of(kind.api_version);
    let open = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let version = |name: &str| {
        json!({
            "name": name,
            "served": true,
            "storage": name == "v2",
            "subresources": {"status": {}},
            "schema": {"openAPIV3Schema": {
                "description": "Where an operator says whether it may be upgraded.",
                "type": "object",
                "properties": {"spec": open, "status": open},
            }},
        })
    };
    let spec = json!({
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": kind.name, "plural": kind.plural},
        "versions": [version("v1"), version("v2")],
    });
    let name = format!("{}.{group}", kind.plural);
    create_if_absent(cluster, kinds::CRD, &name, json!({"spec": spec})).await?;
    let live: Option<Value> = cluster.get(&Route::one(kinds::CRD, None, &name)).await?;
    cluster.await_served(live.as_ref().map(Crd::read).as_slice()).await.map(drop)
}

async fn create_if_absent(
    cluster: &Cluster,
    kind: kinds::Kind,
    name: &str,
    mut body: Value,
) -> Result<(), cluster::Error> {
    if cluster.metadata(&Route::one(kind, None, name)).await?.is_some() {
        return Ok(());
    }
    json_patch::merge(
        &mut body,
        &json!({"metadata": {"name": name, "labels": {"app.kubernetes.io/name": "oplift"}}}),
    );
    match cluster.create::<IgnoredAny>(&Route::all(kind, None), &body).await {
        Err(error) if !error.is_conflict() => Err(error),
        _ => Ok(()),
    }
}
