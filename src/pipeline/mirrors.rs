//! When an operator takes up a change of its Catalog's mirrors.
//!
//! A release records the mirrors that its pods use, so a repair never changes them in passing.

use jiff::Timestamp;
use oplift_api::{Mirror, Release, Subscription, SubscriptionStatus};
use oplift_core::{
    render::{self, RenderInput},
    resolve::gate::{self, Blocker},
};

use super::{Error, Pipeline};

impl Pipeline {
    /// Gives the status its Catalog's mirrors, or says what that waits for. A move under way takes
    /// them at once: it restarts the operator anyway, and may be failing for want of them.
    pub async fn follow_mirrors(
        &self,
        subscription: &Subscription,
        status: &mut SubscriptionStatus,
    ) -> Result<Option<Blocker>, Error> {
        let Some(release) = status.current() else { return Ok(None) };
        let catalog = self.cluster.catalog(&release.catalog).await?;
        let wanted = catalog.map(|catalog| catalog.spec.mirrors);
        let Some(wanted) = wanted.filter(|wanted| *wanted != release.mirrors) else {
            return Ok(None);
        };
        if status.target.is_none() {
            match self.mirror_hold(subscription, release, &wanted).await {
                Ok(None) => {}
                // The repair meets the same fault, and reports it.
                Err(Error::Refused(_)) => return Ok(None),
                held => return held,
            }
        }
        let target = status.target.as_mut().map(|target| &mut target.release);
        for release in target.into_iter().chain(&mut status.installed) {
            release.mirrors.clone_from(&wanted);
        }
        Ok(None)
    }

    async fn mirror_hold(
        &self,
        subscription: &Subscription,
        release: &Release,
        wanted: &[Mirror],
    ) -> Result<Option<Blocker>, Error> {
        let bundle = self.bundle(release).await?;
        let (spec, namespace) = (&subscription.spec, &release.namespace);
        let rendered = |mirrors| {
            let setting = RenderInput::without_certificates(spec, namespace);
            render::render(&bundle, setting).map(|mut objects| {
                render::images::redirect(&bundle, mirrors, &mut objects);
                objects
            })
        };
        if rendered(&release.mirrors) == rendered(wanted) {
            return Ok(None);
        }
        let change = format!(
            "the change of spec.mirrors in Catalog {} restarts the operator, so it",
            release.catalog
        );
        Ok(gate::window(&spec.upgrade(), &change, Timestamp::now())?)
    }
}
