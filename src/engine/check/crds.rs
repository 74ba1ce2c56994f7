//! Checks what a plan's CRDs would do to stored resources and to the names of other APIs.

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt, stream};
use oplift_api::{Check, Class, Finding, ObjectId, Severity};
use oplift_core::{
    checks::{apis, resources},
    plan::Plan,
};
use oplift_format::object::{Crd, Object};
use serde_json::Value;

use super::{scratch, stored_resources};
use crate::{
    client::Error,
    engine::{CheckMode, Engine, read},
};

/// Each may hold a scratch CRD, which the server has to compile and publish.
const PARALLEL_SCHEMA_CHECKS: usize = 4;

pub async fn crds(
    engine: &Engine,
    plan: &Plan,
    live_crds: &BTreeMap<ObjectId, Value>,
) -> Result<Vec<Finding>, Error> {
    let (client, mode) = (&engine.client, engine.check_mode);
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
    if !schema_checks.is_empty() && mode != CheckMode::ReadOnly {
        // A user who may not delete scratch CRDs has not created any.
        let _ = scratch::delete_abandoned(client).await;
    }
    let runs: Vec<_> =
        schema_checks.iter().map(|check| stored_resources::check(client, check, mode)).collect();
    let found: Vec<Vec<Finding>> =
        stream::iter(runs).buffered(PARALLEL_SCHEMA_CHECKS).try_collect().await?;
    Ok(findings.into_iter().chain(found.into_iter().flatten()).collect())
}

/// Whether an older release's CRD can replace the live one with no harm to any resource.
pub async fn can_go_back(engine: &Engine, live: &Value, older: &Object) -> Result<bool, Error> {
    let (now, then) = (Crd::read(live), Crd::read(older.body()));
    if now.stored.iter().any(|version| !then.versions.contains(version)) {
        return match read::resources::custom(&engine.client, &now).await {
            Err(error) if !error.is_passing() => Ok(false),
            resources => Ok(resources?.is_empty() && now.namespaced == then.namespaced),
        };
    }
    let (checks, _) = resources::schema_checks(live, older.body());
    let mut findings = apis::changes(&now, &then);
    for check in &checks {
        findings.extend(stored_resources::check(&engine.client, check, engine.check_mode).await?);
    }
    Ok(findings.iter().all(|it| it.severity != Severity::Block && !it.is(Check::StoredResources)))
}
