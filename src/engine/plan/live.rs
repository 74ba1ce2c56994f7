//! Reads the live objects that the install planner compares a release with.

use std::collections::BTreeSet;

use oplift_api::{Class, ObjectId, json};
use oplift_core::{
    drift,
    plan::{install::Observed, lifted_schema, webhooks},
    rollout::Rollout,
};
use oplift_format::object::Object;

use crate::{
    client::{Client, Error},
    engine::read::objects,
};

pub async fn read(
    client: &Client,
    package: &str,
    desired: &[Object],
    inventory: &BTreeSet<ObjectId>,
) -> Result<Observed, Error> {
    let ids = desired.iter().map(Object::id);
    let needs_body =
        |id: &&ObjectId| matches!(id.class(), Class::Workload | Class::Task | Class::Webhooks);
    let whole: BTreeSet<ObjectId> = ids.clone().filter(needs_body).cloned().collect();
    let rest = ids.chain(inventory).filter(|id| !whole.contains(id)).cloned().collect();
    let (live, bodies) = futures::try_join!(
        objects::metadata(client, package, &rest),
        objects::bodies(client, &whole)
    )?;

    let mut observed = Observed { live, ..Observed::default() };
    for body in bodies {
        let id = ObjectId::from_body(&body);
        if id.class() == Class::Webhooks {
            observed.active_webhooks.extend(webhooks::active_entries(&body));
        } else {
            observed.rollouts.insert(id.clone(), Rollout::from_body(&body));
        }
        observed.live.insert(id, json::metadata(&body));
    }

    // CRDs are large, so only those that will be written are read whole.
    let has_changed = |crd: &&Object| {
        observed.live.get(crd.id()).is_some_and(|live| {
            !drift::is_current(&drift::with_applied_hash((*crd).clone(), None), live)
        })
    };
    let crds = desired.iter().filter(|object| object.class() == Class::Crd);
    let changed = crds.filter(has_changed).map(|crd| crd.id().clone()).collect();
    for mut crd in objects::bodies(client, &changed).await? {
        let id = ObjectId::from_body(&crd);
        if lifted_schema::restore(&mut crd) {
            observed.lifted_schemas.insert(id.clone());
        }
        observed.crds.insert(id, crd);
    }
    Ok(observed)
}
