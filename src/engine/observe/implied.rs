//! What the next release means for other operators, beyond what its catalog entry says.

use oplift_api::Release;
use oplift_core::{
    decide::{NextTransition, Observation},
    dependency::{implied, needs},
    handover,
    resolve::CatalogView,
};
use oplift_format::object::Object;

use crate::engine::{Engine, error::Error};

/// Adds the providers that the release needs without saying so, and the CRDs that it drops.
pub async fn add_to(
    engine: &Engine,
    observed: &mut Observation,
    release: &Release,
    catalogs: &[CatalogView],
) -> Result<(), Error> {
    let Observation { subscription, status, others, choice: Some(Ok(choice)), .. } = observed
    else {
        return Ok(());
    };
    if !matches!(choice.next, NextTransition::To(_)) {
        return Ok(());
    }
    let bundle = engine.bundle(release).await?;
    let apis =
        needs::foreign_apis(bundle.objects().map(Object::id), &bundle.dependencies().provides);
    for provider in implied::unfinished_providers(subscription, &apis, others, catalogs) {
        if choice.providers.iter().all(|stated| stated.package != provider.package) {
            choice.providers.push(provider);
        }
    }
    let mut crds = bundle.crds();
    crds.retain(|crd| !subscription.spec.leaves_group(&crd.group));
    observed.dropped_crds = handover::dropped_crds(status, &crds);
    Ok(())
}
