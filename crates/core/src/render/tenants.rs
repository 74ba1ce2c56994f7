//! One instance of an operator in each of several namespaces, over one set of CRDs.

use std::collections::{BTreeMap, BTreeSet, btree_map::Entry};

use oplift_api::{Class, ObjectId, SubscriptionSpec, kinds, labels};
use oplift_format::{
    bundle::Bundle,
    object::{Crd, Object},
};

use super::{Error, RenderInput, render};

/// `setting.namespace` is not used: each tenant has its own.
pub fn render_for_each(
    bundle: &Bundle,
    setting: RenderInput<'_>,
    tenants: &BTreeSet<String>,
) -> Result<Vec<Object>, Error> {
    let refuse = |cause: &str| {
        Error(format!(
            "{} cannot run once per tenant, as {cause}; use spec.watchNamespaces in a Subscription without spec.tenants",
            bundle.name
        ))
    };
    match &bundle.csv {
        Some(csv) if !csv.supports("OwnNamespace") => {
            return Err(refuse("it lacks the install mode OwnNamespace"));
        }
        None if bundle.metadata.watch_variable().is_none() => {
            return Err(refuse("it was built without --watch-variable"));
        }
        _ => {}
    }
    let mut all: BTreeMap<ObjectId, Object> = BTreeMap::new();
    for tenant in tenants {
        let spec =
            SubscriptionSpec { watch_namespaces: vec![tenant.clone()], ..setting.spec.clone() };
        for object in render(bundle, RenderInput { spec: &spec, namespace: tenant, ..setting })? {
            let id = object.id().clone();
            match id.class() {
                Class::Crd if Crd::read(object.body()).converts_by_webhook => {
                    return Err(refuse(&format!(
                        "{id} has a conversion webhook, which only one instance could serve"
                    )));
                }
                Class::Workload if id.namespace.as_ref() != Some(tenant) => {
                    return Err(refuse(&format!("{id} runs in another namespace")));
                }
                Class::ApiService => {
                    return Err(refuse(&format!("only one instance could serve {id}")));
                }
                Class::Webhooks if bundle.csv.is_none() => {
                    return Err(refuse(&format!("its operator may know {id} by that fixed name")));
                }
                _ => {}
            }
            let object = for_tenant(object, tenant);
            match all.entry(object.id().clone()) {
                Entry::Occupied(shared) if *shared.get() != object => {
                    return Err(refuse(&format!("each instance would need its own {id}")));
                }
                Entry::Occupied(_) => {}
                Entry::Vacant(place) => drop(place.insert(object)),
            }
        }
    }
    Ok(all.into_values().collect())
}

/// Marks what is the tenant's alone, and gives it a name of its own where it lies outside the tenant's namespace.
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
