//! What recreating a StatefulSet takes, so that its claims stay and its new pods can use them.

use oplift_api::{ObjectId, kinds};
use serde_json::{Value, json};

use crate::rollout::fields::is_observed;

const RETENTION: &str = "persistentVolumeClaimRetentionPolicy";

/// Whether the set's controller may still give its claims an owner. It would undo a detach, and
/// could do so between the last analysis and the delete.
pub fn may_own_claims(live: &Value) -> bool {
    let policy = &live["spec"][RETENTION];
    policy["whenDeleted"] == "Delete"
        || policy["whenScaled"] == "Delete"
        || (policy.is_object() && !is_observed(live))
}

/// The merge patch that ends that.
pub fn retain_claims() -> Value {
    json!({"spec": {RETENTION: {"whenDeleted": "Retain", "whenScaled": "Retain"}}})
}

/// Whether this is a claim from one of the set's templates: `<template>-<set>-<ordinal>`.
pub(super) fn is_claim_of(set: &ObjectId, claim: &ObjectId) -> bool {
    let template = without_ordinal(&claim.name).and_then(|stem| stem.strip_suffix(&set.name));
    set.is(kinds::STATEFUL_SET)
        && claim.is(kinds::VOLUME_CLAIM)
        && template.is_some_and(|template| template.ends_with('-'))
}

/// The pod of the set whose ephemeral volume this is, given the name of the claim's owner.
pub(super) fn pod_with_claim(set: &ObjectId, claim: &ObjectId, owner: &str) -> Option<ObjectId> {
    let is_ephemeral = set.is(kinds::STATEFUL_SET)
        && claim.is(kinds::VOLUME_CLAIM)
        && claim.namespace == set.namespace
        && without_ordinal(owner) == Some(&set.name)
        && claim.name.starts_with(&format!("{owner}-"));
    is_ephemeral.then(|| ObjectId::new(kinds::POD, set.namespace.as_deref(), owner))
}

fn without_ordinal(name: &str) -> Option<&str> {
    let (stem, ordinal) = name.rsplit_once('-')?;
    ordinal.parse::<u32>().is_ok().then_some(stem)
}

#[cfg(test)]
mod tests {
    use oplift_format::testing::yaml;

    use super::*;

    #[test]
    fn claims_are_safe_once_the_controller_has_seen_that_they_are_retained() {
        let set = |when_deleted: &str, observed: u8| {
            yaml(&format!(
                "{{metadata: {{generation: 2}}, spec: {{{RETENTION}: {{whenDeleted: {when_deleted}}}}}, status: {{observedGeneration: {observed}}}}}"
            ))
        };
        let sets = [set("Delete", 2), set("Retain", 1), set("Retain", 2)];
        assert_eq!(sets.map(|it| may_own_claims(&it)), [true, true, false]);
    }

    #[test]
    fn a_claim_is_told_by_its_name() {
        let set = ObjectId::new(kinds::STATEFUL_SET, Some("a"), "db");
        let claim = |name| ObjectId::new(kinds::VOLUME_CLAIM, Some("a"), name);
        let names = ["data-db-0", "data-mydb-0", "db-0-scratch"];
        assert_eq!(names.map(|it| is_claim_of(&set, &claim(it))), [true, false, false]);
        let has_pod = |name| pod_with_claim(&set, &claim(name), "db-0").is_some();
        assert_eq!(names.map(has_pod), [false, false, true]);
    }
}
