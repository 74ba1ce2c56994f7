//! A Catalog's status after a poll.

use jiff::Timestamp;
use oplift_api::{
    Catalog, CatalogStatus, Reason,
    conditions::{self, DesiredCondition, Health, SERVING, StatusMessage},
    text,
};
use oplift_format::catalog::Snapshot;

use super::report::Event;

/// `content` is what is in use, which after an error may be from an earlier poll. The event is for
/// when the status has changed.
pub fn next_status(
    catalog: &Catalog,
    content: Option<&Snapshot>,
    error: Option<&StatusMessage>,
    now: Timestamp,
) -> (CatalogStatus, Event) {
    let counts = content.map(|it| (it.index.packages.len(), it.index.bundle_count()));
    let serving = match counts {
        Some((packages, bundles)) => Reason::Loaded.with_message(format!(
            "serving {} with {}",
            text::count(packages, "package"),
            text::count(bundles, "bundle")
        )),
        None => Reason::CatalogUnavailable.with_message("there is no content to serve"),
    };
    let problem = error.map(|error| match content {
        Some(_) => {
            error.reason.with_message(format!("{error}. The last good content stays in use"))
        }
        None => error.clone(),
    });
    let (health, event) = match problem {
        Some(problem) => (Health::from_problem(problem.clone()), Event::Warning(problem)),
        None => (Health::Ready(serving.clone()), Event::Normal(serving.clone())),
    };
    let mut desired = health.conditions();
    desired.push(DesiredCondition::new(SERVING, content.is_some(), &serving));

    let before = catalog.status.clone().unwrap_or_default();
    let generation = catalog.metadata.generation;
    let status = CatalogStatus {
        // With no content, the old digest is the way back to it once the registry returns.
        digest: content.map(|content| content.digest.to_string()).or(before.digest),
        packages: counts.and_then(|(packages, _)| packages.try_into().ok()),
        bundles: counts.and_then(|(_, bundles)| bundles.try_into().ok()),
        conditions: conditions::merge(desired, &before.conditions, generation, now),
        observed_generation: generation,
    };
    (status, event)
}
