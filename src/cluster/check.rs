//! The server-side dry run of a plan's writes.

use std::collections::{BTreeMap, BTreeSet};

use super::{Apply, Cluster, Error, observe::gather};
use crate::{
    api::{Finding, Severity},
    object::{Class, Crd, Object, ObjectId},
    plan::{Plan, Step},
};

const CHECK: &str = "dry-run";

/// What the plan itself changes before an object is written, which a dry run cannot see.
struct Premises<'a> {
    new_namespaces: BTreeSet<&'a str>,
    changed_crds: Vec<Crd>,
    /// A namespace that exists, to try objects in whose own does not yet.
    stand_in: &'a str,
}

impl Cluster {
    /// Tries the final form of every object that the plan writes. What cannot be tried is `unchecked`.
    pub async fn check(&self, plan: &Plan, stand_in: &str) -> Result<Vec<Finding>, Error> {
        let created = plan.steps.iter().filter_map(|step| match step {
            Step::Create(object) if object.class() == Class::Namespace => {
                Some(object.id().name.as_str())
            }
            _ => None,
        });
        let premises = Premises {
            new_namespaces: created.collect(),
            changed_crds: plan
                .writes()
                .filter(|o| o.class() == Class::Crd)
                .map(|crd| Crd::read(crd.body()))
                .collect(),
            stand_in,
        };
        let mut finals: BTreeMap<&ObjectId, &Object> = BTreeMap::new();
        for object in plan.writes() {
            finals.insert(object.id(), object);
        }
        let trials: Vec<_> =
            finals.into_values().map(|object| self.try_out(object, &premises)).collect();
        Ok(gather(trials).await?.into_iter().flatten().collect())
    }

    async fn try_out(
        &self,
        object: &Object,
        premises: &Premises<'_>,
    ) -> Result<Option<Finding>, Error> {
        let id = object.id();
        let finding =
            |severity, message: String| Ok(Some(Finding::new(severity, CHECK, id, message)));
        if let Some(crd) = premises.changed_crds.iter().find(|crd| crd.defines(id)) {
            return finding(
                Severity::Unchecked,
                format!("it cannot be tried before {} is applied", crd.id()),
            );
        }
        let is_moved =
            id.namespace.as_deref().is_some_and(|name| premises.new_namespaces.contains(name));
        let mut trial = std::borrow::Cow::Borrowed(object);
        if is_moved {
            trial.to_mut().set_namespace(Some(premises.stand_in));
        }
        let Some(route) = self.route(trial.id()).await? else {
            return finding(
                Severity::Block,
                format!("the cluster does not serve {}", id.api_version),
            );
        };
        let (code, message) = match self.apply(route.clone(), trial.body(), Apply::DryRun).await {
            Ok(()) => return Ok(None),
            // An object that does not fit its type is answered with 500.
            Err(Error::Refused {
                code: code @ (400 | 403..=405 | 413 | 415 | 422 | 500),
                message,
                ..
            }) => (code, message),
            Err(other) => return Err(other),
        };
        // The stand-in's policies and objects are not those that the object will meet.
        if is_moved && (matches!(code, 403 | 404) || self.metadata(&route).await?.is_some()) {
            return finding(
                Severity::Unchecked,
                format!(
                    "its namespace does not exist yet, and in {}: {message}",
                    premises.stand_in
                ),
            );
        }
        let way_out = if code == 404 {
            "create that first"
        } else {
            "choose a fixed version, or correct it with spec.config"
        };
        finding(Severity::Block, format!("the API server refuses it: {message}; {way_out}"))
    }
}
