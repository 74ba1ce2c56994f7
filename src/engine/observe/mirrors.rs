//! When an operator takes up a change of its Catalog's mirrors.

use jiff::Timestamp;
use kube::ResourceExt;
use oplift_api::{Catalog, Mirror, Release, SubscriptionSpec};
use oplift_core::{
    decide::Observation,
    render::{self, RenderInput},
    resolve::gate::{self, Blocker},
    status::record,
};

use crate::{
    client::oplift_kinds::Decoded,
    engine::{Engine, error::Error},
};

/// Gives the observed status its Catalog's mirrors, or notes what that waits for. A transition takes
/// them at once: it restarts the operator anyway, and may be failing because it lacks them.
pub async fn follow(
    engine: &Engine,
    observed: &mut Observation,
    catalogs: &[Decoded<Catalog>],
    now: Timestamp,
) -> Result<(), Error> {
    let Some(release) = observed.status.current() else { return Ok(()) };
    let catalog = catalogs.iter().find(|it| it.object.name_any() == release.catalog);
    let Some(Decoded { object: catalog, error: None }) = catalog else { return Ok(()) };
    let wanted = &catalog.spec.mirrors;
    if *wanted == release.mirrors {
        return Ok(());
    }
    if observed.status.target.is_none() {
        match blocker(engine, &observed.subscription.spec, release, wanted, now).await {
            // The repair meets the same problem, and reports it.
            Err(Error::Rejected(_)) => return Ok(()),
            blocker => observed.mirror_blocker = blocker?,
        }
    }
    if observed.mirror_blocker.is_none() {
        record::follow_mirrors(&mut observed.status, wanted);
    }
    Ok(())
}

async fn blocker(
    engine: &Engine,
    spec: &SubscriptionSpec,
    release: &Release,
    wanted: &[Mirror],
    now: Timestamp,
) -> Result<Option<Blocker>, Error> {
    let bundle = engine.bundle(release).await?;
    let rendered = |mirrors| {
        let input = RenderInput::without_certificates(spec, &release.namespace);
        let mut objects = render::render(&bundle, input).ok()?;
        render::images::redirect(&bundle, mirrors, &mut objects);
        Some(objects)
    };
    if rendered(&release.mirrors) == rendered(wanted) {
        return Ok(None);
    }
    let change = format!(
        "the change of spec.mirrors in Catalog {} restarts the operator, so it",
        release.catalog
    );
    Ok(gate::check_window(&spec.upgrade(), &change, now)?)
}
