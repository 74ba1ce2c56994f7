//! Renders one instance of an operator for each tenant namespace, with shared CRDs.

use std::collections::{BTreeMap, BTreeSet, btree_map::Entry};

use oplift_api::{Class, ObjectId, SubscriptionSpec, kinds, labels};
use oplift_format::{
    bundle::Bundle,
    object::{Crd, Object},
};

use super::{Error, RenderInput, TenantError, render};

/// `input.namespace` is ignored, because each tenant has its own.
pub fn render_for_each(
    bundle: &Bundle,
    input: RenderInput<'_>,
    tenants: &BTreeSet<String>,
) -> Result<Vec<Object>, Error> {
    let refuse = |cause| Error::TenantsUnsupported { bundle: bundle.name.clone(), cause };
    match &bundle.csv {
        Some(csv) if !csv.supports("OwnNamespace") => {
            return Err(refuse(TenantError::NoOwnNamespaceMode));
        }
        None if bundle.chart.is_none() && bundle.metadata.watch_variable().is_none() => {
            return Err(refuse(TenantError::NoWatchVariable));
        }
        _ => {}
    }
    let mut all: BTreeMap<ObjectId, Object> = BTreeMap::new();
    for tenant in tenants {
        let spec =
            SubscriptionSpec { watch_namespaces: vec![tenant.clone()], ..input.spec.clone() };
        let objects = match render(bundle, RenderInput { spec: &spec, namespace: tenant, ..input })
        {
            Err(Error::RoleNotInBundle { role, .. }) => {
                return Err(refuse(TenantError::RoleNotInBundle(role)));
            }
            objects => objects?,
        };
        for object in objects {
            let id = object.id().clone();
            match id.class() {
                Class::Crd if Crd::read(object.body()).converts_by_webhook => {
                    return Err(refuse(TenantError::ConversionWebhook(id.into())));
                }
                Class::Workload if id.namespace.as_ref() != Some(tenant) => {
                    return Err(refuse(TenantError::WorkloadInOtherNamespace(id.into())));
                }
                Class::ApiService => {
                    return Err(refuse(TenantError::ApiService(id.into())));
                }
                Class::Webhooks if bundle.csv.is_none() => {
                    return Err(refuse(TenantError::FixedWebhookName(id.into())));
                }
                _ => {}
            }
            let object = for_tenant(object, tenant);
            match all.entry(object.id().clone()) {
                Entry::Occupied(shared) if *shared.get() != object => {
                    return Err(refuse(TenantError::SharedObjectDiffers(id.into())));
                }
                Entry::Occupied(_) => {}
                Entry::Vacant(slot) => {
                    slot.insert(object);
                }
            }
        }
    }
    Ok(all.into_values().collect())
}

/// Labels the objects that belong to one tenant. Those outside its namespace get a unique name.
fn for_tenant(object: Object, tenant: &str) -> Object {
    let id = object.id().clone();
    let is_inside =
        id.namespace.as_deref() == Some(tenant) || (id.is(kinds::NAMESPACE) && id.name == tenant);
    let name = match id.class() {
        _ if is_inside => id.name.clone(),
        Class::Webhooks => format!("{tenant}.{}", id.name),
        _ if id.is(kinds::CLUSTER_ROLE_BINDING) || id.is(kinds::ROLE_BINDING) => {
            format!("{}:{tenant}", id.name)
        }
        _ => return object,
    };
    let mut object = Object::generated(ObjectId { name, ..id }, object.body().clone());
    object.set_label(labels::TENANT, tenant);
    object
}
