//! Puts saved objects back. The plan is the same run with dry runs in place of writes.
//!
//! Each object is read again just before it is written, and no progress is stored, so a restore can
//! be repeated or interrupted.

mod links;
mod object;
mod write;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use oplift_api::{Check, ObjectId, kinds};
use oplift_core::{
    backup::{RestoreReport, SavedObject},
    plan::Action,
    preview::Preview,
};
use oplift_format::object::Crd;
use tokio::time::Instant;

use super::{poll, read::concurrently};
use crate::client::{Client, Error, ServedKind};

const CRD_TIMEOUT: Duration = Duration::from_mins(1);

#[derive(Clone, Copy)]
pub struct Restore<'a> {
    pub client: &'a Client,
    pub overwrite: bool,
    pub dry_run: bool,
}

struct Restorer<'a> {
    options: Restore<'a>,
    /// By API version and kind. `None` if it is not served.
    kinds: BTreeMap<(String, String), Option<RestorableKind>>,
    /// What this run has created, or would have.
    created: BTreeSet<ObjectId>,
    created_crds: Vec<Crd>,
}

struct RestorableKind {
    kind: ServedKind,
    has_status_subresource: bool,
}

impl Restore<'_> {
    /// What stands in the way of one object is a finding, and the others are still restored.
    pub async fn run(self, objects: &[SavedObject]) -> Result<Preview, Error> {
        let mut run = Restorer {
            options: self,
            kinds: BTreeMap::new(),
            created: BTreeSet::new(),
            created_crds: Vec::new(),
        };
        let namespaces = self.unsaved_namespaces(objects).await?;
        let mut ordered: Vec<&SavedObject> = namespaces.iter().chain(objects).collect();
        ordered.sort_by_key(|object| object.rank());

        let mut report = RestoreReport::default();
        let mut restored = Vec::new();
        for stage in ordered.chunk_by(|a, b| a.rank() == b.rank()) {
            run.discover(stage).await?;
            let outcomes = concurrently(stage.iter().map(|saved| run.restore(saved))).await?;
            for (saved, (outcome, is_restored)) in stage.iter().zip(outcomes) {
                if outcome.steps.contains(&(Action::Create, saved.id.clone())) {
                    run.created.insert(saved.id.clone());
                    run.created_crds.extend(saved.crd());
                }
                restored.extend(is_restored.then_some(*saved));
                report.append(outcome);
            }
            if stage[0].id.is(kinds::CRD) && !self.dry_run {
                self.wait_until_served(&run.created_crds).await?;
            }
        }
        // Last, when every owner has its uid.
        for outcome in concurrently(restored.iter().map(|saved| run.link(saved))).await? {
            report.append(outcome);
        }
        Ok(report.into_preview())
    }

    /// The namespaces that the objects need, except for objects whose kind the cluster will lack.
    async fn unsaved_namespaces(self, objects: &[SavedObject]) -> Result<Vec<SavedObject>, Error> {
        let crds: Vec<Crd> = objects.iter().filter_map(SavedObject::crd).collect();
        let saved = objects.iter().filter(|object| object.id.is(kinds::NAMESPACE));
        let mut known: BTreeSet<&str> = saved.map(|object| object.id.name.as_str()).collect();
        let mut unserved = BTreeSet::new();
        let mut namespaces = Vec::new();
        for SavedObject { id, .. } in objects {
            let Some(name) = id.namespace.as_deref() else { continue };
            if known.contains(name) || unserved.contains(&(&id.api_version, &id.kind)) {
                continue;
            }
            if crds.iter().any(|crd| crd.defines(id))
                || self.client.discovery().kind_of(id).await?.is_some_and(|kind| kind.namespaced)
            {
                known.insert(name);
                namespaces.push(SavedObject::namespace(name));
            } else {
                unserved.insert((&id.api_version, &id.kind));
            }
        }
        Ok(namespaces)
    }

    /// The resources of a CRD that never comes are then reported as not served.
    async fn wait_until_served(self, crds: &[Crd]) -> Result<(), Error> {
        let deadline = Instant::now() + CRD_TIMEOUT;
        while poll::first_unserved(self.client, crds).await?.is_some() && Instant::now() < deadline
        {
        }
        Ok(())
    }
}

impl Restorer<'_> {
    async fn discover(&mut self, objects: &[&SavedObject]) -> Result<(), Error> {
        let discovery = self.options.client.discovery();
        for SavedObject { id, .. } in objects {
            let key = (id.api_version.clone(), id.kind.clone());
            if self.kinds.contains_key(&key) {
                continue;
            }
            let mut api = None;
            if let Some(kind) = discovery.kind_of(id).await? {
                let status = format!("{}/status", kind.resource.plural);
                let resources = discovery.resources(&id.api_version).await?;
                let has_status_subresource = resources.iter().any(|it| it.name == status);
                api = Some(RestorableKind { kind, has_status_subresource });
            }
            self.kinds.insert(key, api);
        }
        Ok(())
    }

    fn api(&self, id: &ObjectId) -> Option<&RestorableKind> {
        self.kinds.get(&(id.api_version.clone(), id.kind.clone()))?.as_ref()
    }

    /// Whether the object is missing only because this is a dry run.
    fn is_only_planned(&self, id: &ObjectId) -> bool {
        self.options.dry_run && self.created.contains(id)
    }
}

/// Turns an error about one object into a finding. Without a cluster, nothing else can go on.
fn note_failure(report: &mut RestoreReport, id: &ObjectId, error: Error) -> Result<(), Error> {
    if error.is_unreachable() {
        return Err(error);
    }
    let message = format!("{}; correct that, then restore again", error.without_values());
    report.findings.push(Check::Restore.block(id, message).with_detail("refused"));
    Ok(())
}
