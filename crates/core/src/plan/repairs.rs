//! Tells the writes that undo someone's change from those that apply a new release or spec.

use std::collections::{BTreeMap, BTreeSet};

use oplift_api::{Class, ContestedField, ObjectId, SubscriptionStatus};
use oplift_format::object::Object;

use super::{
    Plan,
    input::{Mode, Observed},
};
use crate::{drift, other_writers::Change};

/// The status must stay small. Past this, a field is not remembered, and so is repaired with backoff.
const MOST_CONTESTED_FIELDS: usize = 256;

/// What a plan does about others' changes, to be recorded as far as the plan has run.
#[derive(Debug, Clone, Default)]
pub struct Drift {
    /// The objects that it repairs, each with the changes that are known to be undone in it.
    pub repairs: BTreeMap<ObjectId, Vec<Change>>,
    /// The new entries of `status.contested` for the objects that it has reviewed or writes.
    contested: BTreeMap<ObjectId, BTreeSet<ContestedField>>,
    /// The objects that have changes to undo, or are written for another reason.
    to_write: BTreeSet<ObjectId>,
}

impl Drift {
    pub fn new(plan: &Plan, observed: &Observed, mode: Mode) -> Self {
        let mut drift = Self::default();
        for object in plan.writes() {
            let (id, decisions) = (object.id(), observed.field_decisions.get(object.id()));
            drift.to_write.insert(id.clone());
            drift.contested.insert(id.clone(), BTreeSet::new());
            if is_repair(object, observed, mode) {
                let changes = decisions.map(|decisions| decisions.repairs.clone());
                drift.repairs.insert(id.clone(), changes.unwrap_or_default());
            }
        }
        for (id, decisions) in &observed.field_decisions {
            drift.contested.insert(id.clone(), decisions.contested.clone());
            drift.to_write.extend((!decisions.repairs.is_empty()).then(|| id.clone()));
        }
        drift
    }

    /// A field counts as repaired only after the write. Until then, its object keeps its old entries.
    pub fn record(&self, status: &mut SubscriptionStatus, written: &BTreeSet<ObjectId>) {
        let is_done = |id: &ObjectId| {
            self.contested.contains_key(id) && (written.contains(id) || !self.to_write.contains(id))
        };
        let SubscriptionStatus { contested, inventory, .. } = status;
        contested.retain(|entry| inventory.contains(&entry.object) && !is_done(&entry.object));
        let new = self.contested.values().flatten().filter(|entry| is_done(&entry.object));
        contested.extend(new.take(MOST_CONTESTED_FIELDS.saturating_sub(contested.len())).cloned());
    }
}

pub(super) fn is_postponed(object: &Object, observed: &Observed, mode: Mode) -> bool {
    let holds_others = matches!(object.class(), Class::Namespace | Class::Crd);
    observed.postponed.contains(object.id())
        && is_repair(object, observed, mode)
        && (observed.live.contains_key(object.id()) || !holds_others)
}

fn is_repair(object: &Object, observed: &Observed, mode: Mode) -> bool {
    match observed.live.get(object.id()).filter(|live| drift::applied_hash(live).is_some()) {
        Some(live) => drift::has_same_hash(object, live),
        // In a transition, an object that is missing may be new.
        None => !mode.is_transition(),
    }
}
