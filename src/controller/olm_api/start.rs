//! What serving OLM's API needs in the cluster.

use anyhow::Result;
use kube::core::params::ListParams;
use oplift_api::{ObjectId, kinds, olm};
use oplift_core::olm_api::{Options, access};
use oplift_format::object::Object;
use serde_json::{Value, json};

use crate::{
    client::{Client, CollectionPath, ObjectPath},
    controller::setup::{create_crds, create_if_absent},
    engine::Engine,
};

/// OperatorHub's install files put an operator for all namespaces here, and expect its OperatorGroup.
const OPERATORS_NAMESPACE: &str = "operators";
const GLOBAL_GROUP: &str = "global-operators";

pub async fn check_olm_has_stopped(client: &Client) -> Result<()> {
    for name in access::OLM_DEPLOYMENTS {
        let named = ListParams::default().fields(&format!("metadata.name={name}"));
        let bodies = client.list(CollectionPath::new(kinds::DEPLOYMENT, None), named).await?;
        let deployments: Vec<_> =
            bodies.into_iter().map(|it| Object::with_kind(kinds::DEPLOYMENT, it)).collect();
        if let Some(olm) = access::running_olm(&deployments) {
            return Err(olm.into());
        }
    }
    Ok(())
}

/// The namespaces and the group are made once, with the CRDs: an administrator may delete them.
pub async fn prepare(engine: &Engine, options: &Options) -> Result<()> {
    let crds =
        olm::definitions().into_iter().map(|crd| Object::generated(ObjectId::from_body(&crd), crd));
    let (groups, others): (Vec<_>, Vec<_>) =
        crds.partition(|it| it.id().name == kinds::OPERATOR_GROUP.crd_name());
    let subscriptions = ObjectPath::crd(&kinds::OLM_SUBSCRIPTION.crd_name());
    let is_first_start = engine.client.metadata(&subscriptions).await?.is_none();
    create_crds(engine, groups).await?;
    if is_first_start {
        for name in [&options.global_namespace, OPERATORS_NAMESPACE] {
            let id = ObjectId::new(kinds::NAMESPACE, None, name);
            create_if_absent(engine, Object::generated(id, json!({}))).await?;
        }
        let groups = CollectionPath::new(kinds::OPERATOR_GROUP, Some(OPERATORS_NAMESPACE));
        if engine.client.list::<Value>(groups, ListParams::default()).await?.is_empty() {
            let id = ObjectId::new(kinds::OPERATOR_GROUP, Some(OPERATORS_NAMESPACE), GLOBAL_GROUP);
            create_if_absent(engine, Object::generated(id, json!({"spec": {}}))).await?;
        }
    }
    Ok(create_crds(engine, others).await?)
}
