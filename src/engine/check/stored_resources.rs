//! Validates every stored resource of a CRD against a new schema, a page at a time.

use kube::core::params::ListParams;
use oplift_api::{Finding, ObjectId};
use oplift_core::checks::resources::{SchemaCheck, Summary, ValidationResult};
use serde_json::Value;

use super::{checker::Checker, progress, validator::Validator};
use crate::{
    client::{Client, Error, Pages, ServedKind},
    engine::read,
};

pub async fn check(checker: Checker<'_>, check: &SchemaCheck) -> Result<Vec<Finding>, Error> {
    let Checker { client, mode, .. } = checker;
    let mut new = Validator::new(checker, &check.new_schema);
    let mut old = Validator::new(checker, &check.old_schema);
    let summary =
        summarize(client, check, check.is_for_storage.then_some((&mut new, &mut old))).await;
    new.close().await;
    old.close().await;
    match summary {
        Ok(summary) => Ok(summary.findings(check)),
        Err(error) if error.is_inconclusive() || new.has_failed || old.has_failed => Err(error),
        Err(error) if error.is_forbidden() && mode.is_preview() => {
            let mut optional = check.clone();
            optional.is_essential = false;
            Ok(vec![optional.unreadable(&error)])
        }
        Err(error) if check.is_essential => without_validation(client, check, &error).await,
        Err(error) => Ok(vec![check.unreadable(&error)]),
    }
}

/// Erased fields can be found without the server's help. The finding for the rest names every
/// resource, so that accepting it saves them all.
async fn without_validation(
    client: &Client,
    check: &SchemaCheck,
    cause: &Error,
) -> Result<Vec<Finding>, Error> {
    let mut findings = match summarize(client, check, None).await {
        Err(error) if !error.is_inconclusive() => Vec::new(),
        summary => summary?.findings(check),
    };
    let mut unchecked = check.unreadable(cause);
    match read::resources::custom(client, &check.crd).await {
        Ok(resources) => unchecked.resources = resources.into_keys().collect(),
        Err(error) if error.is_inconclusive() => return Err(error),
        Err(error) if check.narrows() => unchecked = check.unsaveable(&error),
        Err(_) => {}
    }
    findings.push(unchecked);
    Ok(findings)
}

/// `validators` are for the new schema and the old, which tells which violations are new.
async fn summarize<'a>(
    client: &Client,
    check: &SchemaCheck,
    mut validators: Option<(&mut Validator<'a>, &mut Validator<'a>)>,
) -> Result<Summary, Error> {
    let kind = ServedKind::from_crd(&check.crd, &check.read_as);
    let mut pages = Pages::bodies(client, kind.collection(None), ListParams::default());
    let mut summary = Summary::default();
    while let Some(resources) = pages.next::<Value>().await? {
        let mut results = vec![ValidationResult::default(); resources.len()];
        let mut old_results = Vec::new();
        if let Some((new, old)) = &mut validators {
            results = new.validate(resources.iter().collect()).await?;
            let invalid =
                resources.iter().zip(&results).filter(|(_, it)| !it.violations.is_empty());
            old_results = old.validate(invalid.map(|(resource, _)| resource).collect()).await?;
        }
        progress::add_resources(resources.len());
        let mut old_results = old_results.into_iter();
        for (resource, mut result) in resources.iter().zip(results) {
            let old_result = if result.violations.is_empty() { None } else { old_results.next() };
            result.erased = check.erased(resource, result.erased);
            let id = ObjectId::from_body(resource);
            summary.add(check, &id, result, &old_result.unwrap_or_default());
        }
    }
    Ok(summary)
}
