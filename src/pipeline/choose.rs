//! From a Subscription to the release that it should move to.

use std::{cell::LazyCell, collections::BTreeMap, sync::Arc, time::Instant};

use futures::future;
use oplift_api::{
    Reason, Release, Subscription, SubscriptionStatus, conditions::StatusMessage, kinds, labels,
    version::Version,
};
use oplift_core::{
    dependency::{Provider, Resolver, dependents},
    resolve::{
        self, Next, VersionPolicy,
        gate::{self, Blocker},
    },
};
use oplift_format::{
    catalog::{BundleEntry, Package},
    reference::Reference,
};

use super::{Error, Pipeline};

#[derive(Debug, Clone)]
pub struct Choice {
    pub catalog: String,
    pub next: Move,
    /// Whether the next move needs an approval that it does not have.
    pub awaits_approval: bool,
    /// Every hop that is left, the next included.
    pub hops: Vec<BundleEntry>,
    /// A newer version that the hops do not lead to, and why not.
    pub held_back: Option<(Version, StatusMessage)>,
    pub deprecations: Vec<String>,
    /// What the next move needs of other operators.
    pub providers: Vec<Provider>,
}

#[derive(Debug, Clone)]
pub enum Move {
    Stay,
    Begin(Box<BundleEntry>),
    /// Take over this release, which runs. The hops lead on from it.
    Adopt(Box<Release>),
    GoBack,
}

impl Pipeline {
    pub async fn choose(
        &self,
        subscription: &Subscription,
        status: &SubscriptionStatus,
    ) -> Result<Choice, Error> {
        let mut others = self.cluster.neighbours().await?;
        others.retain(|other| other.name() != subscription.name());
        let wish = VersionPolicy::from_spec(&subscription.spec)?.up_to(chosen_by_dependent(
            subscription,
            status,
            &others,
        ));
        let offers = self.library.offers().await?;
        let named =
            subscription.catalog().or(status.current().map(|release| release.catalog.as_str()));
        let (offer, package) = resolve::source(&offers, subscription.package(), named)?;
        let apis = package.bundles.values().flat_map(|listing| listing.native_apis.iter().cloned());
        let platform = self.cluster.platform(apis.collect()).await?;
        let running = self.adoptee(subscription, status, &offer.catalog, package).await?;
        let (began, declared) =
            (Instant::now(), subscription.spec.dependencies.clone().unwrap_or_default());
        let market = Resolver {
            offers: &offers,
            others: &others,
            catalog: &offer.catalog,
            declared: &declared,
            kubernetes: &platform.kubernetes,
        };
        let breaks_dependent = dependents::dependent_blockers(subscription, &others);
        let supplies: BTreeMap<&String, _> = package
            .bundles
            .iter()
            .map(|(name, listing)| (name, LazyCell::new(|| market.resolve(&package.name, listing))))
            .collect();
        let supply = |listing: &BundleEntry| {
            supplies.get(&listing.name).map_or(Ok(Vec::new()), |supply| (**supply).clone())
        };
        let veto = |listing: &BundleEntry| {
            let is_current = status
                .current()
                .or(running.as_ref())
                .is_some_and(|release| release.bundle == listing.name);
            let of_others = || {
                breaks_dependent(listing)
                    .or_else(|| supply(listing).err().map(|error| error.to_string()))
            };
            platform
                .incompatibility(listing.min_kube_version.as_ref(), &listing.native_apis)
                .or_else(|| if is_current { None } else { of_others() })
        };
        let failed = status.has_failed();
        let step = |wish: &VersionPolicy| {
            resolve::next(status, failed, |from| {
                resolve::upgrade_path(package, wish, &veto, from.or(running.as_ref()))
            })
        };
        let (mut next, mut route) = step(&wish)?;
        let mut awaits_approval = false;
        let installed = status.installed.as_ref().map(|release| &release.version);
        if let (Next::Begin(_), Some(approved)) = (next, wish.as_approved(installed)) {
            match step(&approved) {
                Ok((first @ Next::Begin(_), within)) => (next, route.hops) = (first, within.hops),
                _ => awaits_approval = true,
            }
        }
        let adopted = running.clone().filter(|_| status.target.is_none());
        let first = match (&adopted, next) {
            (Some(release), _) => package.bundles.get(&release.bundle),
            (None, Next::Begin(listing)) => Some(listing),
            (None, Next::Stay | Next::GoBack) => None,
        };
        let providers = first.and_then(|listing| supply(listing).ok()).unwrap_or_default();
        tracing::debug!(
            micros = began.elapsed().as_micros(),
            providers = providers.len(),
            "resolved {}",
            package.name
        );
        let current = status.current().and_then(|release| package.bundles.get(&release.bundle));
        Ok(Choice {
            catalog: offer.catalog.clone(),
            awaits_approval: awaits_approval && adopted.is_none(),
            next: match (adopted, next, current) {
                (Some(release), ..) => Move::Adopt(release.into()),
                (_, Next::Begin(listing), _) => Move::Begin(listing.clone().into()),
                // The author may have pushed a fix under the same version.
                (_, Next::Stay, Some(listing)) if failed => Move::Begin(listing.clone().into()),
                (_, Next::Stay, _) => Move::Stay,
                (_, Next::GoBack, _) => Move::GoBack,
            },
            providers,
            deprecations: deprecations(package, wish.channel_in(package), current),
            hops: route.hops.into_iter().cloned().collect(),
            held_back: route.held_back.map(|(listing, why)| (listing.version.clone(), why)),
        })
    }

    /// Pins a listed bundle, and checks that it is the one that the catalog says it is.
    pub async fn release(
        &self,
        subscription: &Subscription,
        status: &SubscriptionStatus,
        catalog: &str,
        listing: &BundleEntry,
    ) -> Result<Release, Error> {
        let invalid = |cause: String| {
            Reason::InvalidContent
                .with_message(format!("{} in Catalog {catalog}: {cause}", listing.name))
        };
        let image: Reference =
            listing.image.parse().map_err(|error| invalid(format!("{error}")))?;
        let source = self.library.catalog(catalog).await?;
        let digest = self.library.pin(&source, &image).await?;
        let bundle = self.library.bundle(future::ok(source.clone()), &image, &digest).await?;
        if bundle.package() != subscription.package()
            || bundle.version.cmp_precedence(&listing.version).is_ne()
        {
            return Err(invalid(format!(
                "its image {image} holds {} {}; correct the catalog",
                bundle.package(),
                bundle.version
            ))
            .into());
        }
        let namespace = status
            .current()
            .map(|release| &release.namespace)
            .or(subscription.spec.namespace.as_ref())
            .or(subscription.spec.tenants.first());
        Ok(Release {
            version: listing.version.clone(),
            bundle: listing.name.clone(),
            repository: image.repository(),
            catalog: catalog.into(),
            namespace: namespace.cloned().unwrap_or_else(|| bundle.default_namespace()),
            mirrors: source.spec.mirrors,
            digest,
        })
    }

    /// What keeps the chosen move waiting. Only approval holds back the way out of a failed hop,
    /// and going back is never held.
    pub async fn hold(
        &self,
        subscription: &Subscription,
        status: &SubscriptionStatus,
        choice: &Choice,
        to: &Release,
    ) -> Result<Option<Blocker>, Error> {
        let end = choice.hops.last().map_or(&to.version, |hop| &hop.version);
        if choice.awaits_approval {
            return Ok(Some(gate::awaiting_approval(subscription.name(), end).into()));
        }
        let Some(installed) = status
            .installed
            .as_ref()
            .filter(|from| status.target.is_none() && from.version < to.version)
        else {
            return Ok(None);
        };
        let last_hop = status.upgraded_at.as_ref().map(|time| time.0);
        if let Some(hold) = gate::schedule(
            &subscription.spec.upgrade(),
            last_hop,
            &to.version,
            jiff::Timestamp::now(),
        )? {
            return Ok(Some(hold));
        }
        let conditions = status
            .inventory
            .iter()
            .filter(|id| id.is(kinds::OPERATOR_CONDITION) && id.name == installed.bundle);
        let conditions = self.cluster.bodies(&conditions.cloned().collect()).await?;
        Ok(conditions.iter().find_map(gate::operator_blocker).map(Blocker::from))
    }
}

fn deprecations(package: &Package, channel: &str, bundle: Option<&BundleEntry>) -> Vec<String> {
    let of_channel = package.channels.get(channel).and_then(|channel| channel.deprecation.as_ref());
    let notices = [
        package.deprecation.as_ref().map(|notice| format!("package {}: {notice}", package.name)),
        of_channel.map(|notice| format!("channel {channel}: {notice}")),
        bundle.and_then(|bundle| {
            Some(format!("version {}: {}", bundle.version, bundle.deprecation.as_ref()?))
        }),
    ];
    notices.into_iter().flatten().collect()
}

/// A provider starts at the version that fits its dependent's other providers, and floats once that has begun.
fn chosen_by_dependent(
    subscription: &Subscription,
    status: &SubscriptionStatus,
    others: &[Arc<Subscription>],
) -> Option<Version> {
    let is_awaited = status.installed.is_none()
        || others.iter().any(|other| other.awaited().contains(subscription.package()));
    // A later release must be able to supersede a first one that fails.
    let is_untouched =
        subscription.spec.version.is_none() && status.upgraded_at.is_none() && !status.has_failed();
    let version = labels::annotation(&subscription.metadata, labels::FIRST_VERSION)
        .filter(|_| is_awaited && is_untouched);
    version?.parse().ok()
}
