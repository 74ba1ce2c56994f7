//! Reads the live objects that the install planner compares a release with.

use std::collections::{BTreeMap, BTreeSet};

use oplift_api::{Class, ObjectId, json, kinds};
use oplift_core::{
    drift,
    other_writers::{self, FieldDecisions, History, restored},
    plan::{install::Observed, lifted_schema, webhooks},
    rollout::Rollout,
};
use oplift_format::object::Object;
use serde_json::Value;

use crate::{
    client::{Client, Error},
    engine::read::objects,
};

/// `history` is `None` in an adoption, which compares the objects itself.
pub async fn read(
    client: &Client,
    package: &str,
    desired: &[Object],
    inventory: &BTreeSet<ObjectId>,
    history: Option<History<'_>>,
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
    let mut bodies = by_id(bodies);
    for (id, body) in &bodies {
        if id.class() == Class::Webhooks {
            observed.active_webhooks.extend(webhooks::active_entries(id, body));
        } else {
            observed.rollouts.insert(id.clone(), Rollout::from_body(body));
        }
        observed.live.insert(id.clone(), json::metadata(body));
    }

    // The others are read whole only if they may be written.
    let changed = |object: &Object| {
        let live = observed.live.get(object.id())?;
        let applied = drift::with_applied_hash(object.clone(), Some(live));
        let is_shared = inventory.contains(object.id())
            && history.is_some_and(|it| {
                other_writers::needs_field_decisions(&applied, live, it.contested)
            });
        let is_needed =
            is_shared || applied.class() == Class::Crd || applied.id().is(kinds::SECRET);
        // Webhooks that are current may still be written, in their interim form.
        let may_be_written =
            applied.class() == Class::Webhooks || !drift::is_current(&applied, live);
        (is_needed && may_be_written).then_some((applied, is_shared))
    };
    let changed: Vec<(Object, bool)> = desired.iter().filter_map(changed).collect();
    let unread = changed.iter().map(|(it, _)| it.id()).filter(|id| !whole.contains(id));
    bodies.extend(by_id(objects::bodies(client, &unread.cloned().collect()).await?));
    for (applied, is_shared) in changed {
        if let Some(body) = bodies.remove(applied.id()) {
            compare(&mut observed, applied, body, if is_shared { history } else { None });
        }
    }
    Ok(observed)
}

fn by_id(bodies: Vec<Value>) -> BTreeMap<ObjectId, Value> {
    bodies.into_iter().map(|body| (ObjectId::from_body(&body), body)).collect()
}

/// Notes what the planner needs to know of an object that may be written. With `history`, the
/// object is reviewed.
fn compare(
    observed: &mut Observed,
    applied: Object,
    mut live: Value,
    history: Option<History<'_>>,
) {
    let id = applied.id().clone();
    let decisions = history.map(|history| FieldDecisions::new(&applied, live.clone(), history));
    if id.is(kinds::SECRET) {
        let metadata = json::metadata(&live);
        let claimed = restored::with_dropped_fields_claimed(&applied, &metadata);
        let written = decisions.iter().fold(applied, |object, decisions| decisions.merge(object));
        if drift::replaces_a_value(&written, &live, &claimed.unwrap_or(metadata)) {
            observed.replaced_secrets.insert(id.clone());
        }
    } else if id.class() == Class::Crd {
        if lifted_schema::restore(&mut live) {
            observed.lifted_schemas.insert(id.clone());
        }
        observed.crds.insert(id.clone(), live);
    }
    observed.field_decisions.extend(decisions.map(|decisions| (id, decisions)));
}
