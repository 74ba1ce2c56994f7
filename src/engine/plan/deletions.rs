//! Analyzes what a plan would like to delete.

use std::collections::BTreeSet;

use oplift_api::{Finding, ObjectId, Severity, Subscription, version::Version};
use oplift_core::deletion::{Analysis, DeletionRequest, DeletionTarget};

use crate::{
    client::Error,
    engine::{
        Engine,
        read::{
            dependents::{self, SearchResult},
            rbac,
        },
    },
};

/// Also returns the finding for kinds that could not be listed, if the plan goes on in spite of them.
/// `expendable` are the operator's objects if it is uninstalled, or was never installed completely.
pub async fn analyze(
    engine: &Engine,
    subscription: &Subscription,
    version: &Version,
    request: DeletionRequest,
    expendable: &BTreeSet<ObjectId>,
) -> Result<(Analysis, Option<Finding>), Error> {
    let SearchResult { mut analysis, has_only_leftovers } =
        dependents::analyze(&engine.client, request, expendable).await?;
    let Some(mut finding) = analysis.unlisted_finding() else {
        return Ok((analysis, None));
    };
    if engine.check_mode.is_preview()
        && !rbac::is_allowed(&engine.client, "list", "*", "*", None).await?
    {
        finding.severity = Severity::Unchecked;
        finding.message = "you cannot list this, so the plan may not name all that a deletion takes with it; the controller looks before it deletes".into();
    } else if has_only_leftovers && analysis.going().any(DeletionTarget::is_urgent) {
        finding.severity = Severity::Unchecked;
        finding.message = "its Service no longer exists, so oplift takes it for a leftover that stores nothing; delete its APIService".into();
    } else if !finding.clone().for_version(version, &subscription.spec.upgrade().accept).accepted {
        return Ok((analysis, None));
    }
    analysis.disregard_unlisted();
    Ok((analysis, Some(finding)))
}
