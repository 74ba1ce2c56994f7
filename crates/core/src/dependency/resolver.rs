//! Everything that could meet a need: the cluster's operators, and the catalogs' bundles.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashSet, VecDeque},
    sync::Arc,
};

use oplift_api::{
    Dependencies, DependenciesSpec, Reason, Requirement, Subscription, conditions::StatusMessage,
    text::some_of, version::Version,
};
use oplift_format::catalog::{BundleEntry, Package};
use serde::Serialize;

use super::{
    explain,
    solver::{self, Choice},
};
use crate::resolve::{CatalogView, VersionPolicy};

pub struct Resolver<'a> {
    pub offers: &'a [CatalogView],
    /// Every Subscription but the dependent.
    pub others: &'a [Arc<Subscription>],
    /// The dependent's catalog, and what it declares external.
    pub catalog: &'a str,
    pub declared: &'a DependenciesSpec,
    pub kubernetes: &'a Version,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Candidate<'a> {
    pub package: &'a str,
    pub version: &'a Version,
    pub contract: &'a Dependencies,
    /// The package's Subscription, if it has one.
    pub subscription: Option<&'a Subscription>,
    /// Its catalog and channel, unless it is installed or is the dependent itself.
    pub listed: Option<(&'a str, &'a str)>,
}

/// One operator that a release needs, directly or through another.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Provider {
    pub package: String,
    pub version: Version,
    /// The package that needs it.
    pub needed_by: String,
    /// How many needs lie between the dependent and it, counting its own.
    #[serde(skip)]
    pub depth: usize,
    /// Absent if one has to be made.
    pub subscription: Option<String>,
    #[serde(skip)]
    pub listed: Option<(String, String)>,
    pub ready: bool,
    /// Whether it needs the dependent in turn, so that neither can wait for the other.
    #[serde(skip)]
    pub is_mutual: bool,
}

impl<'a> Candidate<'a> {
    /// What is installed has had its needs met, by its own declarations if need be.
    pub fn open_needs(&self) -> &'a [Requirement] {
        if self.listed.is_some() { &self.contract.needs } else { &[] }
    }

    pub fn meets(&self, need: &Requirement) -> bool {
        need.is_met_by(self.package, self.version, &self.contract.provides)
    }

    fn key(&self) -> (&str, &Version, Option<(&str, &str)>) {
        (self.package, self.version, self.listed)
    }
}

impl<'a> Resolver<'a> {
    /// The providers that a bundle needs, as a tree in depth-first order; or why there are none.
    pub fn resolve(
        &self,
        package: &'a str,
        listing: &'a BundleEntry,
    ) -> Result<Vec<Provider>, String> {
        if listing.contract.needs.is_empty() {
            return Ok(Vec::new());
        }
        let root = Candidate {
            package,
            version: &listing.version,
            contract: &listing.contract,
            subscription: None,
            listed: None,
        };
        let chosen = self
            .solve(&root, &listing.contract.needs)
            .ok_or_else(|| explain::failure(self, &root))?;
        let mut tree = Vec::new();
        self.descend(&chosen, &root, 1, &mut tree);
        Ok(tree)
    }

    /// The root, then providers for these needs and for their own.
    pub(super) fn solve(
        &self,
        root: &Candidate<'a>,
        needs: &'a [Requirement],
    ) -> Option<Vec<Candidate<'a>>> {
        let (mut candidates, mut options) = (vec![*root], Vec::new());
        let mut packages = BTreeMap::new();
        let mut meeting: BTreeMap<&Requirement, Vec<usize>> = BTreeMap::new();
        while let Some(candidate) = candidates.get(options.len()).copied() {
            let own_needs = if options.is_empty() { needs } else { candidate.open_needs() };
            let mut option = Choice::default();
            for need in own_needs.iter().filter(|need| !self.is_external(need)) {
                let positions = meeting.entry(need).or_insert_with(|| {
                    let position = |found: Candidate<'a>| {
                        candidates
                            .iter()
                            .position(|known| known.key() == found.key())
                            .unwrap_or_else(|| {
                                candidates.push(found);
                                candidates.len() - 1
                            })
                    };
                    self.candidates(root, need).into_iter().map(position).collect()
                });
                option.needs.push(positions.clone());
            }
            let next = packages.len();
            option.package = *packages.entry(candidate.package).or_insert(next);
            options.push(option);
        }
        for (option, ours) in
            options.iter_mut().zip(&candidates).filter(|(_, ours)| ours.listed.is_some())
        {
            let clashes = |theirs: &Candidate<'_>| {
                theirs.package != ours.package && ours.contract.clashes_with(theirs.contract)
            };
            option.clashes =
                (0..candidates.len()).filter(|other| clashes(&candidates[*other])).collect();
        }
        Some(solver::solve(&options)?.into_iter().map(|position| candidates[position]).collect())
    }

    /// An API counts as external too if a package that is declared so would provide it.
    pub(super) fn is_external(&self, need: &Requirement) -> bool {
        let external = self.offers.iter().flat_map(|offer| {
            self.declared.external_packages.iter().filter_map(|name| offer.package(name))
        });
        let mut bundles = external
            .flat_map(|package| package.bundles.values().map(move |listing| (package, listing)));
        need.is_external(self.declared)
            || bundles.any(|(package, listing)| {
                need.is_met_by(&package.name, &listing.version, &listing.contract.provides)
            })
    }

    /// What can be had for a need, the best first. If something that is there meets it, that is all.
    pub(super) fn candidates(
        &self,
        root: &Candidate<'a>,
        need: &Requirement,
    ) -> Vec<Candidate<'a>> {
        let present: Vec<Candidate<'a>> = [*root].into_iter().chain(self.installed()).collect();
        if let Some(found) = present.iter().find(|candidate| candidate.meets(need)) {
            return vec![*found];
        }
        let taken: HashSet<_> = present.iter().flat_map(|there| there.contract.kinds()).collect();
        let is_possible = |candidate: &Candidate<'_>| {
            present.iter().all(|there| there.package != candidate.package)
                && !candidate.contract.kinds().any(|kind| taken.contains(&kind))
        };
        self.listed(need).into_iter().filter(is_possible).collect()
    }

    pub(super) fn installed(&self) -> impl Iterator<Item = Candidate<'a>> {
        self.others.iter().filter(|other| other.holds_package() && !other.is_deleting()).filter_map(
            |subscription| {
                let status = subscription.status.as_ref()?;
                let (package, version) = (subscription.package(), &status.current()?.version);
                Some(Candidate {
                    package,
                    version,
                    contract: &status.contract,
                    subscription: Some(subscription),
                    listed: None,
                })
            },
        )
    }

    /// The catalogs' bundles that meet a need: those of a package that is subscribed to first, then
    /// the dependent's catalog, priority, the default channel, and the newest version.
    pub(super) fn listed(&self, need: &Requirement) -> Vec<Candidate<'a>> {
        let mut found = Vec::new();
        for offer in self.offers {
            let packages = offer.content.iter().flat_map(|content| content.index.packages.values());
            for package in packages.filter(|package| !need.rules_out(&package.name)) {
                let runs = |listing: &&BundleEntry| {
                    listing
                        .min_kube_version
                        .as_ref()
                        .is_none_or(|minimum| minimum.cmp_precedence(self.kubernetes).is_le())
                };
                let meeting = package.bundles.values().filter(|listing| {
                    need.is_met_by(&package.name, &listing.version, &listing.contract.provides)
                });
                for listing in meeting.filter(runs) {
                    let subscription = self
                        .others
                        .iter()
                        .map(Arc::as_ref)
                        .filter(|other| other.package() == package.name)
                        .max_by_key(|other| other.holds_package());
                    let Some(channel) = channel_of(offer, package, listing, subscription) else {
                        continue;
                    };
                    let source = (
                        subscription.is_none(),
                        offer.catalog != self.catalog,
                        Reverse(offer.priority),
                        &offer.catalog,
                    );
                    let rank = (
                        source,
                        channel != package.default_channel,
                        &package.name,
                        listing.deprecation.is_some(),
                        Reverse(listing.order()),
                    );
                    let listed = Some((offer.catalog.as_str(), channel));
                    found.push((
                        rank,
                        Candidate {
                            package: &package.name,
                            version: &listing.version,
                            contract: &listing.contract,
                            subscription,
                            listed,
                        },
                    ));
                }
            }
        }
        found.sort_by(|a, b| a.0.cmp(&b.0));
        found.into_iter().map(|(_, candidate)| candidate).collect()
    }

    fn providers_of<'b>(
        &self,
        chosen: &'b [Candidate<'a>],
        dependent: &Candidate<'a>,
    ) -> Vec<&'b Candidate<'a>> {
        let needs = dependent.contract.needs.iter().filter(|need| !self.is_external(need));
        needs.filter_map(|need| chosen.iter().find(|candidate| candidate.meets(need))).collect()
    }

    fn descend(
        &self,
        chosen: &[Candidate<'a>],
        dependent: &Candidate<'a>,
        depth: usize,
        tree: &mut Vec<Provider>,
    ) {
        for provider in self.providers_of(chosen, dependent) {
            if provider.package == chosen[0].package
                || tree.iter().any(|known| known.package == provider.package)
            {
                continue;
            }
            tree.push(Provider {
                package: provider.package.into(),
                version: provider.version.clone(),
                needed_by: dependent.package.into(),
                depth,
                subscription: provider.subscription.map(|subscription| subscription.name().into()),
                listed: provider.listed.map(|(catalog, channel)| (catalog.into(), channel.into())),
                ready: provider.listed.is_none()
                    && provider.subscription.is_some_and(Subscription::is_ready),
                is_mutual: self.leads_to_root(chosen, provider),
            });
            self.descend(chosen, provider, depth + 1, tree);
        }
    }

    fn leads_to_root(&self, chosen: &[Candidate<'a>], from: &Candidate<'a>) -> bool {
        let (mut seen, mut queue) = (BTreeSet::new(), VecDeque::from([from]));
        while let Some(next) = queue.pop_front() {
            queue.extend(
                self.providers_of(chosen, next)
                    .into_iter()
                    .filter(|provider| seen.insert(provider.package)),
            );
        }
        seen.contains(chosen[0].package)
    }
}

/// The channel to follow for a bundle. A Subscription that is there already has the say.
fn channel_of<'a>(
    offer: &CatalogView,
    package: &'a Package,
    listing: &BundleEntry,
    subscription: Option<&Subscription>,
) -> Option<&'a str> {
    let having = package
        .channels
        .iter()
        .filter(|(_, channel)| channel.entries.iter().any(|entry| entry.name == listing.name));
    let mut names = having.map(|(name, _)| name.as_str());
    let Some(subscription) = subscription else {
        return names.min_by_key(|name| *name != package.default_channel);
    };
    let wish = VersionPolicy::from_spec(&subscription.spec)
        .ok()
        .filter(|wish| wish.allows(&listing.version))?;
    let is_its_source = !subscription.is_deleting()
        && subscription.catalog().is_none_or(|name| name == offer.catalog);
    names.find(|name| is_its_source && *name == wish.channel_in(package))
}

impl std::fmt::Display for Provider {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.package, self.version)
    }
}

/// Explains that providers are missing, if the Subscription wants them only reported.
pub fn check_install_allowed(
    subscription: &Subscription,
    version: &Version,
    providers: &[Provider],
) -> Option<StatusMessage> {
    let missing: Vec<&Provider> =
        providers.iter().filter(|provider| provider.subscription.is_none()).collect();
    (!missing.is_empty() && !subscription.spec.installs_dependencies()).then(|| {
        Reason::Blocked.with_message(format!("{version} needs {}; subscribe to each, or remove `install: false` from spec.dependencies", some_of(missing)))
    })
}
