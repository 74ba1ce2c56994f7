//! Dry-runs the writes of a storage migration, since admission sees each as an update.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::core::params::{ListParams, Patch};
use oplift_api::{Check, Finding};
use oplift_core::plan::{
    Plan, Step,
    crds::Migration,
    denials::{self, AdmissionDenial, Denials},
    install::Observed,
};
use oplift_format::object::Crd;
use serde_json::json;

use super::checker::Checker;
use crate::{
    client::{Client, Error, MetadataOnly, Pages, ServedKind},
    engine::read::{concurrently, rbac},
};

pub async fn check(
    checker: Checker<'_>,
    plan: &Plan,
    observed: &Observed,
) -> Result<Vec<Finding>, Error> {
    let client = checker.client;
    let (mut findings, mut replaced_webhooks) = (Vec::new(), BTreeSet::new());
    for step in &plan.steps {
        let migrations = match step {
            Step::Migrate(migrations) => migrations,
            Step::Recheck => {
                replaced_webhooks
                    .extend(observed.active_webhooks.iter().map(|(_, name)| name.clone()));
                continue;
            }
            _ => continue,
        };
        for migration in migrations {
            let id = migration.crd.id();
            let Some(live) = observed.crds.get(&id).map(Crd::read) else { continue };
            if checker.mode.is_preview()
                && !rbac::is_allowed(client, "patch", &live.group, &live.plural, None).await?
            {
                let message = "you are not allowed to try the migration of its resources; that is tried again before any of them is written";
                findings.push(Check::Migration.unchecked(&id, message));
                continue;
            }
            let denials = denials(client, &live, migration).await?;
            findings.extend(denials::findings(migration, denials, &replaced_webhooks));
        }
    }
    Ok(findings)
}

/// Resources that cannot be listed, or that break their schema, are left to the other checks.
pub async fn denials(client: &Client, live: &Crd, migration: &Migration) -> Result<Denials, Error> {
    let mut denials = Denials::new();
    // A policy may match only the version that the migration writes in.
    let destination = live.served.iter().map(String::as_str).find(|it| *it == migration.to);
    let Some(version) = destination.or(live.readable_version()) else { return Ok(denials) };
    let kind = ServedKind::from_crd(live, version);
    let try_rewrite = async |resource: ObjectMeta| {
        let id = kind.id_of(&resource);
        match client.dry_run().patch(&kind.path_to(&id), &Patch::Merge(json!({}))).await?.refusal {
            Some(error) if error.may_succeed_on_retry() => Err(error.without_values()),
            refusal => Ok(refusal.and_then(|it| denial(&it)).map(|denial| (denial, id))),
        }
    };
    let mut pages = Pages::metadata(client, kind.collection(None), ListParams::default());
    loop {
        let page = match pages.next::<MetadataOnly>().await {
            Ok(Some(page)) => page,
            Err(error) if error.may_succeed_on_retry() => return Err(error),
            Ok(None) | Err(_) => return Ok(denials),
        };
        let due = page
            .into_iter()
            .map(|it| it.metadata)
            .filter(|it| migration.rewrites(&live.stored, it));
        for (denial, id) in concurrently(due.map(&try_rewrite)).await?.into_iter().flatten() {
            denials.entry(denial).or_default().insert(id);
        }
    }
}

pub fn denial(error: &Error) -> Option<AdmissionDenial> {
    match error {
        Error::Response { message, .. } => AdmissionDenial::from_message(message),
        _ => None,
    }
}
