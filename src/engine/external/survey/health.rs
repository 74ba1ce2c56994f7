//! Reads what no single operator accounts for: all CRDs, and the Services behind webhooks.

use kube::core::params::ListParams;
use oplift_api::{Finding, ObjectId, json::Edit, kinds};
use oplift_core::{checks, external::survey::ServiceCall};
use serde_json::Value;

use crate::{
    client::{Client, CollectionPath, Error, Pages},
    engine::read::{concurrently, objects, resources},
};

/// One CRD can have megabytes.
const CRDS_PER_PAGE: u32 = 10;

/// Without their schemas.
pub async fn crds(client: &Client) -> Result<Vec<Value>, Error> {
    let params = ListParams::default().limit(CRDS_PER_PAGE);
    let (mut pages, mut all) =
        (Pages::bodies(client, CollectionPath::new(kinds::CRD, None), params), Vec::new());
    while let Some(page) = pages.next::<Value>().await? {
        for mut crd in page {
            for version in crd.each(&["spec", "versions", "*"]) {
                version.unset(&["schema"]);
            }
            all.push(crd);
        }
    }
    Ok(all)
}

/// A warning for each admission or conversion webhook that no pod answers.
pub async fn webhooks(client: &Client, crds: &[Value]) -> Result<Vec<Finding>, Error> {
    let registrations = resources::registrations(client).await?;
    let crd_id = |crd: &Value| ObjectId::new(kinds::CRD, None, &ObjectId::from_body(crd).name);
    let mut calls: Vec<ServiceCall> =
        crds.iter().flat_map(|it| ServiceCall::all_of(&crd_id(it), it)).collect();
    calls.extend(registrations.iter().flat_map(|(id, body)| ServiceCall::all_of(id, body)));
    let check = async |call: &ServiceCall| {
        let ObjectId { namespace, name, .. } = &call.service;
        let service = objects::body(client, &call.service).await?;
        let params = ListParams::default().labels(&format!("kubernetes.io/service-name={name}"));
        let slices = client
            .list(CollectionPath::new(kinds::ENDPOINT_SLICE, namespace.as_deref()), params)
            .await?;
        Ok(call.without_backend(service.as_ref(), &slices))
    };
    let findings = concurrently(calls.iter().map(check)).await?;
    Ok(checks::merge(findings.into_iter().flatten().collect()))
}
