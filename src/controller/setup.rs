//! What the controller needs in the cluster before it starts.

use oplift_api::{self as api, ObjectId, kinds};
use oplift_core::plan::{Plan, Step};
use oplift_format::object::{Crd, Object};
use serde_json::{Value, json};

use crate::{
    client::{Client, Error, ObjectPath},
    engine::{Engine, execute::Executor, poll},
};

pub async fn check_crds(client: &Client) -> Result<(), Error> {
    let crds = api::definitions().map(|crd| Crd::read(&crd));
    match poll::first_unserved(client, &crds).await? {
        Some(_) => Err(Error::NotInstalled),
        None => Ok(()),
    }
}

pub async fn create_namespace(engine: &Engine) -> Result<(), Error> {
    create_if_absent(engine, kinds::NAMESPACE, &engine.namespace, json!({})).await
}

/// Where OLM has installed this CRD already, it is used as it is.
pub async fn create_operator_condition_crd(engine: &Engine) -> Result<(), Error> {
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
    create_if_absent(engine, kinds::CRD, &name, json!({"spec": spec})).await?;
    let live: Option<Value> = engine.client.get(&ObjectPath::crd(&name)).await?;
    poll::first_unserved(&engine.client, live.as_ref().map(Crd::read).as_slice()).await.map(drop)
}

async fn create_if_absent(
    engine: &Engine,
    kind: kinds::Kind,
    name: &str,
    body: Value,
) -> Result<(), Error> {
    if engine.client.metadata(&ObjectPath::new(kind, None, name)).await?.is_some() {
        return Ok(());
    }
    let mut object = Object::generated(ObjectId::new(kind, None, name), body);
    object.set_label("app.kubernetes.io/name", "oplift");
    let plan = Plan { steps: vec![Step::Create(object)], ..Plan::default() };
    match Executor::new(engine, "", "").run(&plan).await {
        // Another replica was first.
        Err(error) if error.is_conflict() => Ok(()),
        executed => executed.map(drop),
    }
}
