//! Finding an operator that another manager installed, and all that goes with it.

use std::{cmp::Reverse, collections::BTreeSet};

use oplift_api::{
    Class, Finding, ObjectId, Reason, Release, Subscription, SubscriptionSpec, SubscriptionStatus,
    kinds, labels,
};
use oplift_core::{
    adopt::{
        self, Adoption, CheckInput,
        detect::{self, Confidence, DetectedInstall, Match, Workload},
    },
    drift,
    installer::Manager,
    ownership,
    plan::{
        Plan, adoption,
        install::{Mode, Observed, PlanInput},
        webhooks,
    },
    render::{self, RenderInput},
    resolve::VersionPolicy,
};
use oplift_format::{
    bundle::Bundle,
    catalog::{BundleEntry, Package},
    object::{Live, Object},
};

use super::{Error, Pipeline};

/// The faults that one bundle may have while the others are sound.
const OF_ONE_BUNDLE: [Reason; 3] =
    [Reason::InvalidContent, Reason::RegistryError, Reason::Unverified];

impl Pipeline {
    /// The release that the Subscription is to take over, or has begun to. Upgrades start from there.
    pub(super) async fn adoptee(
        &self,
        subscription: &Subscription,
        status: &SubscriptionStatus,
        catalog: &str,
        package: &Package,
    ) -> Result<Option<Release>, Error> {
        if status.is_half_adopted() {
            return Ok(status.current().cloned());
        } else if !subscription.spec.is_adopting(status) || status.target.is_some() {
            return Ok(None);
        }
        let Some(found) = self.locate(subscription, catalog, package).await? else {
            return Ok(None);
        };
        found.check_place(&subscription.spec)?;
        Ok(Some(found.release))
    }

    /// The version of a package that runs in the cluster, if any does.
    pub async fn locate(
        &self,
        subscription: &Subscription,
        catalog: &str,
        package: &Package,
    ) -> Result<Option<DetectedInstall>, Error> {
        let (live, wish) =
            (self.cluster.workloads().await?, VersionPolicy::from_spec(&subscription.spec)?);
        let is_pinned = |listing: &BundleEntry| wish.is_pin() && wish.allows(&listing.version);
        let is_hinted = |listing: &BundleEntry| {
            is_pinned(listing) || live.iter().any(|workload| workload.hints_at(listing))
        };
        let mut listings: Vec<&BundleEntry> = package.bundles.values().collect();
        listings.sort_by_cached_key(|listing| Reverse((is_hinted(listing), listing.order())));

        let (mut best, mut renamed, mut is_open) =
            (None::<((Match, bool), DetectedInstall)>, None, true);
        let mut unread = Vec::new();
        for listing in listings {
            // Each costs a pull.
            if !is_open && !is_hinted(listing) {
                break;
            }
            let (release, shipped) = match self.candidate(subscription, catalog, listing).await {
                Err(Error::Refused(why)) if OF_ONE_BUNDLE.contains(&why.reason) => {
                    unread.push((listing, why));
                    // One that nothing hints at could not rule this one out.
                    is_open = false;
                    continue;
                }
                read => read?,
            };
            renamed = renamed.or_else(|| {
                shipped.iter().find_map(|own| {
                    let other =
                        live.iter().find(|live| live.runs_image_of(own, &listing.version))?;
                    Some((other.id.clone(), own.id.name.clone()))
                })
            });
            let found = detect::recognise(&shipped, listing, release, &live);
            let has_images =
                found.as_ref().is_some_and(|(fit, _)| fit.confidence == Confidence::Images);
            let ranked = found.map(|(fit, found)| ((fit, is_pinned(listing)), found));
            best = ranked.into_iter().chain(best).max_by_key(|(rank, _)| *rank);
            // The version is still unknown, or an earlier one may have the same images.
            is_open = best.as_ref().is_some_and(|((fit, _), _)| {
                fit.confidence < Confidence::Version || (has_images && !fit.is_named)
            });
        }
        let is_ruled_out = |listing: &BundleEntry| {
            best.as_ref()
                .is_some_and(|((fit, is_pinned), found)| found.rules_out(listing, *fit, *is_pinned))
        };
        if let Some((_, why)) = unread.into_iter().find(|(listing, _)| !is_ruled_out(listing)) {
            return Err(why.into());
        }
        match (best, renamed) {
            (Some(((fit, is_pinned), found)), _) if (fit.confidence, is_pinned) >= (Confidence::Unstated, true) => Ok(Some(found)),
            (Some((_, found)), _) => Err(found.unknown_version(&package.name).into()),
            (None, Some((id, name))) => Err(Reason::Conflict.with_message(format!(
                "{id} runs the operator, which the bundle calls {name}; build the bundle from what is installed, with the chart's release name as `bundle build --release`"
            )).into()),
            (None, None) => Ok(None),
        }
    }

    async fn candidate(
        &self,
        subscription: &Subscription,
        catalog: &str,
        listing: &BundleEntry,
    ) -> Result<(Release, Vec<Workload>), Error> {
        let release =
            self.release(subscription, &SubscriptionStatus::default(), catalog, listing).await?;
        let shipped = workloads_of(&*self.bundle(&release).await?)?;
        Ok((release, shipped))
    }

    /// Adds to `observed` what there is to take over. At the beginning it is reviewed too.
    pub(super) async fn survey(
        &self,
        bundle: &Bundle,
        desired: &[Object],
        observed: &mut Observed,
        input: PlanInput<'_>,
    ) -> Result<Vec<Finding>, Error> {
        let foreign = desired
            .iter()
            .filter(|object| !ownership::is_shared(object.id()))
            .filter_map(|object| {
                let live = observed.live.get(object.id())?;
                labels::label(live, labels::PACKAGE)
                    .is_none()
                    .then(|| drift::with_applied_hash(object.clone(), Some(live)))
            });
        let inherited = self.cluster.compare(&foreign.collect::<Vec<_>>()).await?;

        let owners = self.cluster.olm_owners().await?;
        let is_of_release = |(id, live): &(&ObjectId, &_)| {
            labels::label(live, labels::RETIRED_FOR) == Some(input.package)
                || (id.is(kinds::CSV) && id.name == input.release.bundle)
        };
        let named = owners
            .iter()
            .filter(is_of_release)
            .filter_map(|(id, live)| Manager::from_owner(id, live));
        let managers: BTreeSet<Manager> = inherited
            .values()
            .filter_map(|old| Manager::from_metadata(&old.metadata))
            .chain(named)
            .collect();
        let mut previous_managers = Vec::new();
        for manager in managers {
            previous_managers
                .extend(self.cluster.predecessor(manager, input.package, &owners).await?);
        }

        let mut adoption = Adoption { previous_managers, inherited, superseded: Live::new() };

        // Orphaning takes the marks off some of these, so the inventory remembers them.
        let mut superseded = self.cluster.generated_by(&adoption.managers()).await?;
        let remembered = observed
            .live
            .iter()
            .filter(|(id, _)| oplift_core::installer::REPLACEABLE.iter().any(|kind| id.is(*kind)));
        superseded.extend(remembered.map(|(id, live)| (id.clone(), live.clone())));
        superseded.retain(|id, live| {
            labels::label(live, labels::PACKAGE).is_none()
                && desired.iter().all(|object| object.id() != id)
        });
        let webhooks =
            superseded.keys().filter(|id| id.class() == Class::Webhooks).cloned().collect();
        for configuration in self.cluster.bodies(&webhooks).await? {
            observed.active_webhooks.extend(webhooks::active_entries(&configuration));
        }

        adoption.superseded = superseded;
        let adoption = observed.adoption.insert(adoption);
        if input.mode != Mode::Start {
            return Ok(Vec::new());
        }
        let csvs: Live = owners.into_iter().filter(|(id, _)| id.is(kinds::CSV)).collect();
        Ok(adopt::check(&CheckInput {
            adoption,
            package: input.package,
            release: input.release,
            contract: &bundle.dependencies(),
            issues_certificates: bundle.csv.is_some(),
            csvs: &csvs,
            desired,
        })?)
    }

    /// What is left to do for an adoption that is given up.
    pub async fn abandonment(
        &self,
        package: &str,
        status: &SubscriptionStatus,
    ) -> Result<Plan, Error> {
        let mut owners = self.cluster.olm_owners().await?;
        owners.retain(|_, live| labels::label(live, labels::RETIRED_FOR) == Some(package));
        Ok(adoption::abandon(package, &owners, &status.inventory))
    }
}

/// Those in the bundle's own namespace.
fn workloads_of(bundle: &Bundle) -> Result<Vec<Workload>, Error> {
    let namespace = &bundle.default_namespace();
    let spec = SubscriptionSpec::default();
    let setting = RenderInput::without_certificates(&spec, namespace);
    let objects = render::render(bundle, setting)
        .map_err(|error| Reason::InvalidContent.with_message(error))?;
    let is_at_home = |object: &&Object| {
        object.class() == Class::Workload && object.id().namespace.as_ref() == Some(namespace)
    };
    Ok(objects.iter().filter(is_at_home).map(Workload::from_object).collect())
}
