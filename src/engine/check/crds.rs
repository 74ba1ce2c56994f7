//! Checks what a plan's CRDs would do to stored resources and to the names of other APIs.

use std::collections::BTreeMap;

use oplift_api::{Check, Class, Finding, ObjectId, Severity};
use oplift_core::{
    checks::{
        apis,
        resources::{self, SchemaCheck},
    },
    plan::{
        Plan,
        crds::{self, CrdChange},
        denials::AdmissionDenial,
        newer_crd::{self, CrdRollback},
    },
};
use oplift_format::object::{Crd, Object};
use serde_json::Value;

use super::{checker::Checker, migration, scratch, stored_resources};
use crate::{
    client::Error,
    engine::{CheckMode, Engine, read},
};

pub async fn crds(
    checker: Checker<'_>,
    plan: &Plan,
    live_crds: &BTreeMap<ObjectId, Value>,
) -> Result<Vec<Finding>, Error> {
    let client = checker.client;
    let written: Vec<&Object> =
        plan.final_forms().into_iter().filter(|object| object.class() == Class::Crd).collect();
    let definitions = Crd::among(written.iter().copied());
    let mut findings = Vec::new();
    let mut schema_checks = Vec::new();
    let mut served = None;
    for (object, new) in written.iter().zip(&definitions) {
        let live = live_crds.get(object.id());
        let old = live.map(Crd::read);
        if old.as_ref().is_none_or(|old| !old.names().eq(new.names())) {
            if served.is_none() {
                served = Some(client.discovery().served_names().await?);
            }
            let served = served.as_deref().unwrap_or_default();
            findings.extend(apis::collisions(old.as_ref(), new, served, &definitions));
        }
        if let Some((live, old)) = live.zip(old) {
            let (needed, unchecked) = resources::schema_checks(live, object.body());
            schema_checks.extend(needed);
            findings.extend(apis::changes(&old, new).into_iter().chain(unchecked));
        }
    }
    findings.extend(schemas(checker, &schema_checks).await?);
    Ok(findings)
}

/// Checks the stored resources against each new schema.
pub async fn schemas(checker: Checker<'_>, checks: &[SchemaCheck]) -> Result<Vec<Finding>, Error> {
    let Checker { client, mode, .. } = checker;
    if !checks.is_empty() && mode != CheckMode::ReadOnly {
        // A user who may not delete scratch CRDs has not created any.
        let _ = scratch::delete_abandoned(client).await;
    }
    scratch::concurrently(checks.iter().map(|check| stored_resources::check(checker, check))).await
}

/// How an older release's CRD can follow the live one with no harm to any resource, if it can.
pub async fn crd_rollback(
    engine: &Engine,
    live: &Value,
    older: &Object,
) -> Result<Option<CrdRollback>, Error> {
    let (now, then) = (Crd::read(live), Crd::read(older.body()));
    if now.stored.iter().all(|version| then.versions.contains(version)) {
        let restores =
            is_harmless(engine, live, older).await? && is_admitted(engine, live, older).await?;
        return Ok(restores.then_some(CrdRollback::Restore));
    }
    let resources = match read::resources::custom(&engine.client, &now).await {
        Err(error) if !error.may_succeed_on_retry() => return Ok(None),
        resources => resources?,
    };
    if resources.is_empty() {
        return Ok((now.namespaced == then.namespaced).then_some(CrdRollback::Restore));
    }
    let reverts =
        newer_crd::can_revert_storage(live, &then) && is_harmless(engine, live, older).await?;
    Ok(reverts.then_some(CrdRollback::RevertStorage))
}

async fn is_harmless(engine: &Engine, live: &Value, older: &Object) -> Result<bool, Error> {
    let (checks, _) = resources::schema_checks(live, older.body());
    let mut findings = apis::changes(&Crd::read(live), &Crd::read(older.body()));
    for check in &checks {
        findings.extend(stored_resources::check(Checker::new(engine), check).await?);
    }
    Ok(findings.iter().all(|it| it.severity != Severity::Block && !it.is(Check::StoredResources)))
}

/// Going back must not wait for a migration that only removes the newer versions. A webhook that is
/// down may be the reason for going back.
async fn is_admitted(engine: &Engine, live: &Value, older: &Object) -> Result<bool, Error> {
    let CrdChange { early, late, .. } = crds::change(live, older);
    for migration in early.into_iter().chain(late) {
        let denials = migration::denials(&engine.client, &Crd::read(live), &migration).await?;
        if denials.keys().any(|it| !matches!(it, AdmissionDenial::WebhookDown(_))) {
            return Ok(false);
        }
    }
    Ok(true)
}
