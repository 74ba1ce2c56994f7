//! Checks the custom resources that a release ships, when the same plan changes their schema.
//! A dry run would validate them against the old one.

use oplift_api::{Check, Finding, json::Edit, text::some_of};
use oplift_core::checks::{resources::ValidationResult, schema};
use oplift_format::object::Object;
use serde_json::Value;

use super::{checker::Checker, scratch::ValidatedMetadata, validator::Validator};
use crate::client::Error;

/// All of `resources` have this schema.
pub async fn validate(
    checker: Checker<'_>,
    schema: &Value,
    resources: &[&Object],
) -> Result<Vec<Finding>, Error> {
    let without_status = |resource: &&Object| {
        let mut body = resource.body().clone();
        body.unset(&["status"]);
        body
    };
    let bodies: Vec<Value> = resources.iter().map(without_status).collect();
    let mut validator = Validator::new(checker, schema);
    let results = validator.validate_each(bodies.iter().collect(), ValidatedMetadata::Whole).await;
    validator.close().await;
    let results = match results {
        // The dry run of the CRD itself reports a schema that the server refuses.
        Err(error) if !error.is_inconclusive() && !validator.has_failed => {
            let unchecked = Some(error.to_string());
            vec![ValidationResult { unchecked, ..ValidationResult::default() }; bodies.len()]
        }
        results => results?,
    };
    let mut findings = Vec::new();
    for ((resource, body), mut result) in resources.iter().zip(&bodies).zip(results) {
        result.erased.extend(schema::erased(body, schema));
        findings.extend(finding(checker, resource, result));
    }
    Ok(findings)
}

fn finding(checker: Checker<'_>, resource: &Object, result: ValidationResult) -> Option<Finding> {
    let unknown = result.erased.iter().map(|field| format!("{field} is not in the schema"));
    let problems: Vec<String> =
        unknown.chain(result.violations.iter().map(ToString::to_string)).collect();
    if !problems.is_empty() {
        // It can be accepted, since the operator's mutating webhook may complete the resource.
        let message = format!(
            "the release's own CRD refuses it: {}; {}",
            some_of(problems),
            checker.correction(resource.id())
        );
        return Some(Check::InvalidResource.block(resource.id(), message));
    }
    let message =
        format!("it cannot be validated before its CRD is applied: {}", result.unchecked?);
    Some(Check::DryRun.unchecked(resource.id(), message))
}
