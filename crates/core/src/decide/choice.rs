//! Where a Subscription's channel leads, given its spec, the cluster and the other operators.

use std::{cell::LazyCell, collections::BTreeMap, sync::Arc};

use oplift_api::{
    NextVersion, Release, Subscription, SubscriptionStatus, conditions::StatusMessage, labels,
    version::Version,
};
use oplift_format::catalog::{BundleEntry, Package};

use super::error::Refusal;
use crate::{
    dependency::{RequiredOperator, Resolver, dependents},
    resolve::{self, CatalogView, Next, Platform, UpgradePath, UpgradePathError, VersionPolicy},
};

#[derive(Debug, Clone)]
pub struct Choice {
    pub catalog: String,
    pub next: NextTransition,
    /// Whether the next transition needs an approval that it does not have.
    pub awaits_approval: bool,
    /// Every hop that is left, the next included.
    pub hops: Vec<BundleEntry>,
    /// Where the hops end, as a pin or an approval would name it.
    pub destination: Option<Version>,
    /// A newer version that the hops do not lead to, and why not.
    pub held_back: Option<(Version, StatusMessage)>,
    pub deprecations: Vec<String>,
    /// The other operators that the next transition needs.
    pub providers: Vec<RequiredOperator>,
}

#[derive(Debug, Clone)]
pub enum NextTransition {
    None,
    To(Box<BundleEntry>),
    /// Adopt this release, which is running. The hops lead on from it.
    Adopt(Box<Release>),
    /// Give up the target for the installed release.
    GoBack,
}

#[derive(Clone, Copy)]
pub struct ChoiceInput<'a> {
    pub subscription: &'a Subscription,
    pub status: &'a SubscriptionStatus,
    pub policy: &'a VersionPolicy,
    pub others: &'a [Arc<Subscription>],
    pub catalogs: &'a [CatalogView],
    /// The Catalog that the package comes from.
    pub catalog: &'a str,
    pub package: &'a Package,
    pub platform: &'a Platform,
    /// The release that another manager installed, if it is to be adopted.
    pub adopted: Option<&'a Release>,
    /// The release whose resources are in the cluster, although nothing is installed.
    pub kept: Option<&'a Release>,
}

pub fn choose(input: ChoiceInput<'_>) -> Result<Choice, Refusal> {
    let ChoiceInput { subscription, status, others, package, platform, adopted, .. } = input;
    let policy = input.policy.up_to(version_chosen_by_dependent(input));
    let declared = subscription.spec.dependencies.clone().unwrap_or_default();
    let resolver = Resolver {
        catalogs: input.catalogs,
        others,
        catalog: input.catalog,
        declared: &declared,
        kubernetes: &platform.kubernetes,
    };
    // Solving is costly, and the path search asks about few bundles, but about each many times.
    let solutions: BTreeMap<&String, _> = (package.bundles.iter())
        .map(|(name, entry)| (name, LazyCell::new(|| resolver.resolve(&package.name, entry))))
        .collect();
    let providers_of = |entry: &BundleEntry| {
        solutions.get(&entry.name).map_or(Ok(Vec::new()), |solution| (**solution).clone())
    };
    let breaks_dependent = dependents::dependent_blockers(subscription, others);
    let ruled_out = |entry: &BundleEntry| {
        let incompatibility =
            platform.incompatibility(entry.min_kube_version.as_ref(), &entry.native_apis);
        let is_current = status.current().or(adopted).is_some_and(|it| it.bundle == entry.name);
        if incompatibility.is_some() || is_current {
            return incompatibility;
        }
        let providers = providers_of(entry);
        let handed_on = resolver.apis_to_come(providers.as_deref().unwrap_or_default());
        breaks_dependent(entry, &handed_on).or_else(|| Some(providers.err()?.to_string()))
    };
    let has_failed = status.has_failed();
    // The graph has no edges to an older version. The checks of its CRDs judge that install.
    let kept = input.kept.filter(|kept| {
        let wanted = resolve::upgrade_path(package, &policy, &ruled_out, None);
        let is_not_older = |hop: &&BundleEntry| hop.version.cmp_precedence(&kept.version).is_ge();
        wanted.is_ok_and(|path| path.hops.iter().all(is_not_older))
    });
    let next_under = |policy: &VersionPolicy| {
        let path_from = |from: Option<&Release>| match (from.or(adopted), kept) {
            (None, Some(kept)) => resolve::reinstall_path(package, policy, &ruled_out, kept),
            (from, _) => resolve::upgrade_path(package, policy, &ruled_out, from),
        };
        match path_back_to_pinned_build(status, policy, path_from) {
            Some(path) => Ok((Next::GoBack, path)),
            None => resolve::next(status, has_failed, path_from),
        }
    };

    let (mut next, mut path) = next_under(&policy).map_err(|cause| match kept {
        Some(kept) => Refusal::PathFromKept { kept: kept.version.clone(), cause: cause.into() },
        None => Refusal::Path(cause.into()),
    })?;
    let mut awaits_approval = false;
    let installed = status.installed.as_ref();
    let origin = installed.or(kept).map(|release| &release.version);
    if let (Next::Begin(_), Some(approved)) = (next, policy.as_approved(origin)) {
        match next_under(&approved) {
            Ok((approved_next @ Next::Begin(hop), approved_path)) if policy.approves(hop) => {
                next = approved_next;
                path.hops = approved_path.hops;
            }
            _ => awaits_approval = true,
        }
        if policy.approves_each_version() {
            path.hops.truncate(1);
        }
    }

    let to_adopt = if status.target.is_none() { adopted } else { None };
    let next_entry = match (to_adopt, next) {
        (Some(release), _) => package.bundles.get(&release.bundle),
        (None, Next::Begin(entry)) => Some(entry),
        (None, Next::Stay | Next::GoBack) => None,
    };
    let current = status.current().and_then(|release| package.bundles.get(&release.bundle));
    Ok(Choice {
        catalog: input.catalog.into(),
        awaits_approval: awaits_approval && to_adopt.is_none(),
        next: match (to_adopt, next, current) {
            (Some(release), ..) => NextTransition::Adopt(release.clone().into()),
            (_, Next::Begin(entry), _) => NextTransition::To(entry.clone().into()),
            // The author may have pushed a fix under the same version, unless that is installed.
            (_, Next::Stay, Some(entry))
                if has_failed && installed.is_none_or(|it| it.bundle != entry.name) =>
            {
                NextTransition::To(entry.clone().into())
            }
            (_, Next::Stay, _) => NextTransition::None,
            (_, Next::GoBack, _) => NextTransition::GoBack,
        },
        providers: next_entry.and_then(|entry| providers_of(entry).ok()).unwrap_or_default(),
        deprecations: deprecations(package, policy.channel_in(package), current),
        destination: path.hops.last().map(|hop| resolve::distinct_version(hop, origin)),
        hops: path.hops.into_iter().cloned().collect(),
        held_back: path
            .held_back
            .map(|(entry, cause)| (resolve::distinct_version(entry, origin), cause)),
    })
}

/// A pin stays on the installed build, so it gives up a target that is another build of its version.
fn path_back_to_pinned_build<'a>(
    status: &SubscriptionStatus,
    policy: &VersionPolicy,
    path_from: impl Fn(Option<&Release>) -> Result<UpgradePath<'a>, UpgradePathError>,
) -> Option<UpgradePath<'a>> {
    let (installed, target) = (status.installed.as_ref()?, status.target.as_ref()?);
    if !policy.is_pin() || target.release.bundle == installed.bundle {
        return None;
    }
    path_from(Some(installed)).ok().filter(|path| path.hops.is_empty())
}

impl Choice {
    /// The version that the next transition installs, unless that is under way already.
    pub fn next_version(&self, status: &SubscriptionStatus) -> Option<NextVersion> {
        let (version, bundle) = match &self.next {
            NextTransition::To(entry) => {
                let installed = status.installed.as_ref().map(|release| &release.version);
                (resolve::distinct_version(entry, installed), &entry.name)
            }
            NextTransition::Adopt(release) => (release.version.clone(), &release.bundle),
            NextTransition::None | NextTransition::GoBack => return None,
        };
        let has_started = status.current().is_some_and(|current| current.bundle == *bundle);
        (!has_started).then(|| NextVersion { version, bundle: bundle.clone() })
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

/// A provider stays at the version that fits its dependent's other providers, until the dependent
/// has started.
fn version_chosen_by_dependent(input: ChoiceInput<'_>) -> Option<Version> {
    let ChoiceInput { subscription, status, others, .. } = input;
    let is_awaited = status.installed.is_none()
        || others.iter().any(|other| other.awaited().contains(subscription.package()));
    // A later release must be able to supersede a first one that fails.
    let is_untouched =
        subscription.spec.version.is_none() && status.upgraded_at.is_none() && !status.has_failed();
    if !is_awaited || !is_untouched {
        return None;
    }
    labels::annotation(&subscription.metadata, labels::FIRST_VERSION)?.parse().ok()
}
