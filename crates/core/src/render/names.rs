//! Keeps the names that oplift generates from clashing with those of other operators.
//!
//! An object gets its usual name, which is OLM's where OLM has one, unless someone else has that. It
//! then gets a suffix that is derived from the package. Either way it keeps the name that it has in the
//! inventory, so it is never renamed.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use oplift_api::{Class, ObjectId, Subscription, digest::Digest, json::Edit, kinds};
use oplift_format::{
    bundle::Bundle,
    object::{
        Object,
        rbac::{bound_role, is_rbac},
    },
};

const LONGEST_LABEL: usize = 63;
const LONGEST_SUBDOMAIN: usize = 253;
const HASH_DIGITS: usize = 8;
const SERVICE_ENDING: &str = "-service";

/// Who has which names.
#[derive(Clone, Copy)]
pub struct Names<'a> {
    pub package: &'a str,
    /// The operator's inventory.
    pub own: &'a BTreeSet<ObjectId>,
    pub others: &'a [Arc<Subscription>],
    /// Objects that exist, and are not the operator's.
    pub foreign: &'a BTreeSet<ObjectId>,
}

/// A Deployment's Service, and the Secret with its certificate.
pub(super) struct ServingNames {
    pub service: ObjectId,
    pub secret: ObjectId,
}

impl Names<'_> {
    /// As in an empty cluster.
    pub const USUAL: Names<'static> =
        Names { package: "", own: &BTreeSet::new(), others: &[], foreign: &BTreeSet::new() };

    /// Renames the generated webhook configurations, roles and bindings that need it. This comes after
    /// `spec.config`, so a patch names its target in the same way in every cluster.
    pub fn assign(self, bundle: &Bundle, objects: &mut [Object]) {
        let mut renamed = BTreeMap::new();
        for id in objects.iter().map(Object::id).filter(|id| is_renamed_late(id)) {
            let name = self.with_suffix(&id.name, &id.name, LONGEST_SUBDOMAIN);
            let distinct = ObjectId { name, ..id.clone() };
            if self.needs_suffix(&[id], &[&distinct]) && !is_shipped(bundle, id) {
                renamed.insert(id.clone(), distinct);
            }
        }
        for object in objects {
            if let Some(role) = bound_role(object).and_then(|role| renamed.get(&role)) {
                object.body_mut().set(&["roleRef", "name"], role.name.as_str());
            }
            if let Some(id) = renamed.get(object.id()) {
                *object = Object::generated(id.clone(), object.body_mut().take());
            }
        }
    }

    /// Those of someone else's objects that are news here, and whose name the release can do without.
    pub fn clashes<'a>(
        self,
        bundle: &Bundle,
        unowned: impl Iterator<Item = &'a ObjectId>,
    ) -> BTreeSet<ObjectId> {
        let is_generated = |id: &ObjectId| {
            (is_renamed_late(id) || id.is(kinds::SERVICE) || id.is(kinds::SECRET))
                && !is_shipped(bundle, id)
        };
        let is_new = |id: &ObjectId| !self.own.contains(id) && !self.foreign.contains(id);
        unowned.filter(|id| is_new(id) && is_generated(id)).cloned().collect()
    }

    /// `later` are the bundle's serving Deployments after this one. Of several whose usual names are
    /// the same, the last has them, as in OLM.
    pub(super) fn for_serving<'a>(
        self,
        namespace: &str,
        deployment: &str,
        mut later: impl Iterator<Item = &'a str>,
    ) -> ServingNames {
        let room = LONGEST_LABEL - SERVICE_ENDING.len();
        let stem = |name: &str| name.replace('.', "-").chars().take(room).collect::<String>();
        let usual = ServingNames::new(namespace, &stem(deployment));
        let distinct =
            ServingNames::new(namespace, &self.with_suffix(&stem(deployment), deployment, room));
        let needs_suffix = later.any(|other| stem(other) == stem(deployment))
            || self.needs_suffix(
                &[&usual.service, &usual.secret],
                &[&distinct.service, &distinct.secret],
            );
        if needs_suffix { distinct } else { usual }
    }

    fn needs_suffix(self, usual: &[&ObjectId], distinct: &[&ObjectId]) -> bool {
        let is_own = |ids: &[&ObjectId]| ids.iter().any(|id| self.own.contains(id));
        let is_taken = |id: &&ObjectId| {
            let mut statuses = self.others.iter().filter_map(|other| other.status.as_ref());
            self.foreign.contains(id) || statuses.any(|status| status.inventory.contains(id))
        };
        is_own(distinct) || (!is_own(usual) && usual.iter().any(is_taken))
    }

    /// The suffix also covers `whole`, so names that differ only in what is cut off stay apart.
    fn with_suffix(self, stem: &str, whole: &str, longest: usize) -> String {
        let mut hash = Digest::sha256(format!("{}/{whole}", self.package)).hex();
        hash.truncate(HASH_DIGITS);
        let stem: String = stem.chars().take(longest - HASH_DIGITS - 1).collect();
        format!("{}-{hash}", stem.trim_end_matches(['.', '-']))
    }
}

impl ServingNames {
    fn new(namespace: &str, stem: &str) -> Self {
        let id = |kind, name: String| ObjectId::new(kind, Some(namespace), &name);
        Self {
            service: id(kinds::SERVICE, format!("{stem}{SERVICE_ENDING}")),
            secret: id(kinds::SECRET, format!("{stem}{SERVICE_ENDING}-cert")),
        }
    }
}

/// Nothing but a `roleRef` refers to these by name.
fn is_renamed_late(id: &ObjectId) -> bool {
    id.class() == Class::Webhooks || is_rbac(id)
}

fn is_shipped(bundle: &Bundle, id: &ObjectId) -> bool {
    bundle.objects().any(|object| object.id().kind == id.kind && object.id().name == id.name)
}

#[cfg(test)]
mod tests {
    use oplift_api::SubscriptionSpec;
    use oplift_format::testing::example;

    use super::*;
    use crate::render::{RenderInput, render};

    fn rendered(names: Names<'_>) -> Vec<Object> {
        let (bundle, spec) = (example("1.2.0"), SubscriptionSpec::default());
        let input = RenderInput { names, ..RenderInput::without_certificates(&spec, "home") };
        let mut objects = render(&bundle, input).unwrap();
        names.assign(&bundle, &mut objects);
        objects
    }

    fn ids(objects: &[Object]) -> BTreeSet<ObjectId> {
        objects.iter().map(|object| object.id().clone()).collect()
    }

    #[test]
    fn a_taken_name_is_avoided_and_every_reference_follows() {
        let usual = ids(&rendered(Names::USUAL));
        let objects = rendered(Names { package: "cache", foreign: &usual, ..Names::USUAL });
        let same: BTreeSet<String> =
            ids(&objects).intersection(&usual).map(|id| id.kind.clone()).collect();
        let fixed = "APIService CustomResourceDefinition Deployment Namespace OperatorCondition ServiceAccount";
        assert_eq!(Vec::from_iter(same).join(" "), fixed);

        let mut roles = objects.iter().filter_map(bound_role);
        assert!(roles.all(|it| !it.name.starts_with("oplift:") || ids(&objects).contains(&it)));
        assert!(objects.iter().all(|it| !it.body().to_string().contains("cache-operator-service")));
    }

    #[test]
    fn an_installed_operator_keeps_its_names_whoever_comes_or_goes() {
        let usual = ids(&rendered(Names::USUAL));
        let names = Names { package: "cache", foreign: &usual, ..Names::USUAL };
        assert_eq!(rendered(Names { own: &usual, ..names }), rendered(Names::USUAL));

        let distinct = rendered(names);
        let alone = Names { own: &ids(&distinct), foreign: &BTreeSet::new(), ..names };
        assert_eq!(rendered(alone), distinct);
    }

    #[test]
    fn names_that_are_cut_to_the_same_length_stay_apart() {
        let [a, b] = ["a", "b"].map(|end| format!("{}-{end}", "x".repeat(54)));
        let service = |name: &str, later: &[&str]| {
            Names::USUAL.for_serving("home", name, later.iter().copied()).service.name
        };
        assert_eq!(service(&a, &[]), service(&b, &[]));
        let all = BTreeSet::from([service(&a, &[&b]), service(&b, &[&a]), service(&b, &[])]);
        assert_eq!(all.iter().map(String::len).collect::<Vec<_>>(), [LONGEST_LABEL; 3]);
    }
}
