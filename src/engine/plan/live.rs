//! Reads the live objects that the install planner compares a release with.

use std::collections::BTreeSet;

use oplift_api::{Class, ObjectId, json, kinds};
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

    // Secrets and CRDs are read whole only if they will be written.
    let has_changed = |object: &&Object| {
        observed.live.get(object.id()).is_some_and(|live| {
            !drift::is_current(&drift::with_applied_hash((*object).clone(), Some(live)), live)
        })
    };
    let secrets = desired.iter().filter(|object| object.id().is(kinds::SECRET));
    for secret in secrets.filter(has_changed).collect::<Vec<_>>() {
        let applied = drift::with_applied_hash(secret.clone(), observed.live.get(secret.id()));
        if objects::body(client, secret.id())
            .await?
            .is_some_and(|it| drift::replaces_a_value(&applied, &it))
        {
            observed.replaced_secrets.insert(secret.id().clone());
        }
    }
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
