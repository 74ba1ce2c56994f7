//! Passes a CRD, and the shipped resources of its kind, from one package to another.
//!
//! ```text
//! the owner lists it in status.relinquished, or is gone
//!   -> the other package's checks pass, and its inventory lists the CRD
//!   -> the former owner leaves the CRD out of its plans; the new one applies it
//! ```

use std::{collections::BTreeSet, sync::Arc};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use oplift_api::{Check, Class, Finding, ObjectId, Subscription, SubscriptionStatus, labels};
use oplift_format::object::{Crd, Object};

use crate::{
    installer::Manager,
    owner_label::OwnerLabel,
    ownership::{is_relinquished, is_shared, offers},
    plan::install::Observed,
};

/// One Subscription's view of the CRDs that change hands.
#[derive(Clone, Copy)]
pub struct Handover<'a> {
    pub package: &'a str,
    pub status: &'a SubscriptionStatus,
    pub others: &'a [Arc<Subscription>],
}

impl Handover<'_> {
    /// Whether this Subscription has relinquished the object, and another has claimed it.
    pub fn has_passed(self, id: &ObjectId) -> bool {
        is_relinquished(self.status, id)
            && self.others.iter().any(|other| {
                other.holds_package()
                    && other.status.as_ref().is_some_and(|status| {
                        status.inventory.contains(id) && !is_relinquished(status, id)
                    })
            })
    }

    /// Corrects which objects count as this package's: not those that have passed from it, but those
    /// that pass to it. Returns a warning for each CRD that it takes.
    ///
    /// If it `adopts`, whatever a package without a Subscription has left passes too.
    pub fn resolve_ownership(
        self,
        desired: &[Object],
        observed: &mut Observed,
        adopts: bool,
    ) -> Vec<Finding> {
        observed.owned.retain(|id| !self.has_passed(id));
        observed.relinquished.clone_from(&self.status.relinquished);

        let crds = Crd::among(desired);
        let is_api = |id: &ObjectId| crds.iter().any(|crd| crd.id() == *id || crd.defines(id));
        let mut findings = Vec::new();
        for id in desired.iter().map(Object::id).filter(|id| !is_shared(id)) {
            let Some(live) = observed.live.get_mut(id) else { continue };
            let Some(former) = self.former_owner(id, live) else { continue };
            let is_orphaned = self.others.iter().all(|other| other.package() != former);
            if !(is_api(id) || (adopts && is_orphaned)) {
                continue;
            }
            if id.class() == Class::Crd {
                let message = format!("it passes from the package {former}, with its resources");
                findings.push(Check::Adoption.warn(id, message));
            }
            // Another package's version does not make this a downgrade.
            if let Some(annotations) = &mut live.annotations {
                annotations.remove(labels::RELEASE);
            }
            observed.owned.insert(id.clone());
        }
        findings
    }

    /// The next `status.relinquished`, given a plan's objects and its inventory.
    pub fn relinquished(
        self,
        desired: &[Object],
        inventory: &BTreeSet<ObjectId>,
    ) -> BTreeSet<ObjectId> {
        let is_unwanted = |id: &&ObjectId| desired.iter().all(|object| object.id() != *id);
        let dropped = inventory.iter().filter(|id| id.class() == Class::Crd);
        let passed = self.status.relinquished.iter().filter(|id| self.has_passed(id));
        dropped.chain(passed).filter(is_unwanted).cloned().collect()
    }

    /// The package that has labelled an object, if it no longer holds on to it.
    fn former_owner(self, id: &ObjectId, live: &ObjectMeta) -> Option<String> {
        let package = OwnerLabel::read(id, live).package().filter(|it| *it != self.package)?;
        let subscriptions = self.others.iter().filter(|other| other.package() == package);
        let is_free = subscriptions.max_by_key(|it| it.holds_package()).is_none_or(|owner| {
            // An empty inventory is about to be rebuilt from the labels.
            let inventory = owner.status.as_ref().map(|status| &status.inventory);
            offers(owner, id) || inventory.is_some_and(|it| !it.is_empty() && !it.contains(id))
        });
        // Helm or OLM may have taken over what an uninstall left.
        (is_free && Manager::from_metadata(live).is_none()).then(|| package.into())
    }
}

/// The CRDs in the inventory that are not among those of the next release.
pub fn dropped_crds(status: &SubscriptionStatus, next: &[Crd]) -> BTreeSet<ObjectId> {
    let crds = status.inventory.iter().filter(|id| id.class() == Class::Crd);
    crds.filter(|id| next.iter().all(|crd| crd.name != id.name)).cloned().collect()
}

#[cfg(test)]
mod tests {
    use oplift_api::{json, kinds};
    use oplift_format::testing::{objects, release, yaml};
    use serde_json::json;

    use super::*;
    use crate::{ownership, render};

    const SHIPPED: &str = "
{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: ks.g.example},
 spec: {group: g.example, names: {kind: K, plural: ks}}}
---
{apiVersion: g.example/v1, kind: K, metadata: {name: default}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: role}}";

    fn crd() -> ObjectId {
        ObjectId::new(kinds::CRD, None, "ks.g.example")
    }

    fn all_ids() -> BTreeSet<ObjectId> {
        objects(SHIPPED).iter().map(|object| object.id().clone()).collect()
    }

    /// It has all of `SHIPPED` in its inventory.
    fn holder(name: &str, relinquished: &[ObjectId]) -> Subscription {
        let status = json!({"inventory": all_ids(), "relinquished": relinquished});
        let metadata = json!({"name": name, "finalizers": [labels::FINALIZER]});
        json::typed(json!({"metadata": metadata, "spec": {}, "status": status})).unwrap()
    }

    fn marked_by_old() -> Observed {
        let live = objects(SHIPPED).into_iter().map(|mut object| {
            render::add_labels(&mut object, "old", "old", &release("9.0.0"));
            (object.id().clone(), json::metadata(object.body()))
        });
        Observed { live: live.collect(), ..Observed::default() }
    }

    fn kinds_taken(mut observed: Observed, owner: Option<Subscription>) -> Vec<String> {
        let others = &Vec::from_iter(owner.map(Arc::new));
        let handover = Handover { package: "new", status: &SubscriptionStatus::default(), others };
        handover.resolve_ownership(&objects(SHIPPED), &mut observed, false);
        assert!(observed.owned.iter().all(|id| labels::release(&observed.live[id]).is_none()));
        observed.owned.into_iter().map(|id| id.kind).collect()
    }

    #[test]
    fn a_crd_and_its_resources_pass_only_from_an_owner_that_is_gone_or_lets_go() {
        for owner in [None, Some(holder("old", &[crd()]))] {
            assert_eq!(kinds_taken(marked_by_old(), owner), ["CustomResourceDefinition", "K"]);
        }
        let mut leaving = holder("old", &[crd()]);
        leaving.metadata.deletion_timestamp = json::typed(yaml("'2026-01-01T00:00:00Z'")).unwrap();
        let without_status = Subscription { status: None, ..holder("old", &[]) };
        for owner in [holder("old", &[]), leaving, without_status] {
            assert!(kinds_taken(marked_by_old(), Some(owner)).is_empty());
        }
        let mut adopted_by_helm = marked_by_old();
        for live in adopted_by_helm.live.values_mut() {
            live.annotations = Some([("meta.helm.sh/release-name".into(), "x".into())].into());
        }
        assert!(kinds_taken(adopted_by_helm, None).is_empty());
    }

    #[test]
    fn an_adoption_takes_the_rest_only_from_a_package_without_a_subscription() {
        let taken = |others: &[Arc<Subscription>]| {
            let (status, mut observed) = (&SubscriptionStatus::default(), marked_by_old());
            Handover { package: "new", status, others }.resolve_ownership(
                &objects(SHIPPED),
                &mut observed,
                true,
            );
            observed.owned.len()
        };
        assert_eq!([taken(&[]), taken(&[Arc::new(holder("old", &[crd()]))])], [3, 2]);
    }

    #[test]
    fn the_former_owner_lets_go_once_the_crd_is_claimed_and_before_it_is_marked() {
        let (old, new) = (holder("old", &[crd()]), holder("new", &[]));
        let claim = |owner: &Subscription| {
            ownership::subscription_conflict(&new, &[crd()].into(), &[Arc::new(owner.clone())])
        };
        assert!(claim(&old).is_none() && claim(&holder("old", &[])).is_some());

        let (status, others) = (old.status.as_ref().unwrap(), &[Arc::new(new.clone())]);
        let handover = Handover { package: "old", status, others };
        let mut observed = Observed { owned: all_ids(), ..marked_by_old() };
        handover.resolve_ownership(&[], &mut observed, false);
        assert_eq!(observed.owned.iter().map(|id| &id.kind).collect::<Vec<_>>(), ["ClusterRole"]);
        assert_eq!(handover.relinquished(&[], &BTreeSet::new()), [crd()].into());

        let unclaimed = Handover { others: &[], ..handover };
        assert!(!unclaimed.has_passed(&crd()));
        assert!(unclaimed.relinquished(&objects(SHIPPED), &all_ids()).is_empty());
    }
}
