//! What going back to an older release finds in the CRDs that a newer one wrote.

use oplift_api::{Release, labels};
use oplift_core::plan::install::Observed;
use oplift_format::object::{Crd, Object};

use crate::engine::{Engine, check, error::Error, read::resources};

/// Notes which can go back to this release's without harming a resource, and whose conversion
/// webhook does not answer.
pub async fn add_to(
    engine: &Engine,
    observed: &mut Observed,
    objects: &[Object],
    release: &Release,
) -> Result<(), Error> {
    for older in objects {
        let id = older.id();
        let written_by = observed.live.get(id).and_then(labels::release);
        let is_newer = written_by.is_some_and(|it| it.version > release.version);
        if !is_newer {
            continue;
        }
        let Some(live) = observed.crds.get(id) else { continue };
        if let Some(rollback) = check::crd_rollback(engine, live, older).await? {
            observed.restorable_crds.insert(id.clone(), rollback);
        }
        let crd = Crd::read(live);
        if crd.converts_by_webhook
            && let Err(error) = resources::custom(&engine.client, &crd).await
        {
            if error.may_succeed_on_retry() {
                return Err(error.into());
            }
            observed.dead_conversions.extend(error.is_server_error().then(|| id.clone()));
        }
    }
    Ok(())
}
