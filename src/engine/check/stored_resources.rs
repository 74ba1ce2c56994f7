//! Validates every stored resource of a CRD against a new schema, a page at a time.

use std::time::Duration;

use kube::core::params::ListParams;
use oplift_api::{Finding, ObjectId};
use oplift_core::checks::{
    resources::{SchemaCheck, Summary},
    schema,
};
use serde_json::Value;
use tokio::time::Instant;

use super::validator::Validator;
use crate::{
    client::{Client, Error, Pages, ServedKind},
    engine::CheckMode,
};

/// After a longer check, the first resources may have changed. A quick second read finds erased fields.
const STALE_AFTER: Duration = Duration::from_secs(3);

pub async fn check(
    client: &Client,
    check: &SchemaCheck,
    mode: CheckMode,
) -> Result<Vec<Finding>, Error> {
    let mut new = Validator::new(client, &check.new_schema, mode);
    let mut old = Validator::new(client, &check.old_schema, mode);
    let summary = summarize(client, check, mode, &mut new, &mut old).await;
    new.close().await;
    old.close().await;
    match summary {
        Ok(summary) => Ok(summary.findings(check)),
        Err(error) if error.is_inconclusive() || new.has_failed || old.has_failed => Err(error),
        Err(error) if error.is_forbidden() && mode.is_preview() => {
            Ok(vec![SchemaCheck { is_essential: false, ..check.clone() }.unreadable(&error)])
        }
        Err(error) => Ok(vec![check.unreadable(&error)]),
    }
}

async fn summarize(
    client: &Client,
    check: &SchemaCheck,
    mode: CheckMode,
    new: &mut Validator<'_>,
    old: &mut Validator<'_>,
) -> Result<Summary, Error> {
    let began = Instant::now();
    let kind = ServedKind::from_crd(&check.crd, &check.read_as);
    let all_pages = || Pages::bodies(client, kind.collection(None), ListParams::default());
    let mut summary = Summary::default();

    let mut pages = all_pages();
    while let Some(resources) = pages.next::<Value>().await? {
        let results = new.validate(resources.iter().collect()).await?;
        // The old schema tells which violations are new.
        let invalid = resources.iter().zip(&results).filter(|(_, it)| !it.violations.is_empty());
        let invalid = invalid.map(|(resource, _)| resource).collect();
        let mut old_results = old.validate(invalid).await?.into_iter();
        for (resource, mut result) in resources.iter().zip(results) {
            let old_result = if result.violations.is_empty() { None } else { old_results.next() };
            // The server cuts its warnings off after a few kilobytes.
            result.erased.extend(schema::erased(resource, &check.new_schema));
            summary.add(&ObjectId::from_body(resource), result, &old_result.unwrap_or_default());
        }
    }

    if mode == CheckMode::Enforce && began.elapsed() > STALE_AFTER {
        let mut pages = all_pages();
        while let Some(resources) = pages.next::<Value>().await? {
            for resource in &resources {
                let erased = schema::erased(resource, &check.new_schema);
                summary.add_erased(&ObjectId::from_body(resource), &erased);
            }
        }
    }
    Ok(summary)
}
