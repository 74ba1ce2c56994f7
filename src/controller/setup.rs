//! What the controller needs in the cluster before it starts.

use oplift_api::{self as api, ObjectId, kinds};
use oplift_core::{
    plan::{Plan, Step},
    setup,
};
use oplift_format::object::{Crd, Object};
use serde_json::{Value, json};

use crate::{
    client::{Client, Error, ObjectPath},
    engine::{Engine, execute::Executor, poll, read::objects},
};

pub async fn check_crds(client: &Client) -> Result<(), Error> {
    let crds = api::definitions().map(|crd| Crd::read(&crd));
    match poll::first_unserved(client, &crds).await? {
        Some(_) => Err(Error::NotInstalled),
        None => Ok(()),
    }
}

pub async fn create_namespace(engine: &Engine) -> Result<(), Error> {
    let id = ObjectId::new(kinds::NAMESPACE, None, &engine.namespace);
    create_if_absent(engine, Object::generated(id, json!({}))).await
}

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
    let id = ObjectId::new(kinds::CRD, None, &kind.crd_name());
    create_crds(engine, vec![Object::generated(id, json!({"spec": spec}))]).await
}

/// A CRD that OLM has installed already is used as it is.
pub async fn create_crds(engine: &Engine, crds: Vec<Object>) -> Result<(), Error> {
    let mut live = Vec::new();
    for crd in crds {
        let path = ObjectPath::crd(&crd.id().name);
        create_if_absent(engine, crd).await?;
        live.extend(engine.client.get::<Value>(&path).await?.as_ref().map(Crd::read));
    }
    poll::first_unserved(&engine.client, &live).await.map(drop)
}

pub async fn create_if_absent(engine: &Engine, mut object: Object) -> Result<(), Error> {
    if objects::find(&engine.client, object.id()).await?.is_some() {
        return Ok(());
    }
    object.set_label(setup::NAME_LABEL, setup::NAME);
    let plan = Plan { steps: vec![Step::Create(object)], ..Plan::default() };
    match Executor::new(engine, "", "").run(&plan).await {
        // Another replica was first.
        Err(error) if error.is_conflict() => Ok(()),
        executed => executed.map(drop),
    }
}
