//! Collects the candidates for a requirement from installed operators and catalogs, and runs the
//! solver.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use oplift_api::{Dependencies, DependenciesSpec, Requirement, Subscription, version::Version};
use oplift_format::catalog::{BundleEntry, Package};

use super::solver::{self, SolverOption};
use crate::resolve::{CatalogView, VersionPolicy};

pub struct Resolver<'a> {
    pub catalogs: &'a [CatalogView],
    /// Every Subscription except the dependent.
    pub others: &'a [Arc<Subscription>],
    /// The dependent's catalog.
    pub catalog: &'a str,
    /// What the dependent declares external.
    pub declared: &'a DependenciesSpec,
    pub kubernetes: &'a Version,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Candidate<'a> {
    pub package: &'a str,
    pub version: &'a Version,
    pub dependencies: &'a Dependencies,
    /// The package's Subscription, if it has one.
    pub subscription: Option<&'a Subscription>,
    /// Its catalog and channel, unless it is installed or is the dependent itself.
    pub source: Option<(&'a str, &'a str)>,
}

impl<'a> Candidate<'a> {
    /// The requirements still to resolve. Those of an installed operator are already met, or
    /// declared external.
    pub fn open_requirements(&self) -> &'a [Requirement] {
        if self.source.is_some() { &self.dependencies.needs } else { &[] }
    }

    pub fn meets(&self, requirement: &Requirement) -> bool {
        requirement.is_met_by(self.package, self.version, &self.dependencies.provides)
    }

    fn key(&self) -> (&str, &Version, Option<(&str, &str)>) {
        (self.package, self.version, self.source)
    }
}

impl<'a> Resolver<'a> {
    /// Returns the root, followed by providers for these requirements and for their own.
    pub(super) fn solve(
        &self,
        root: &Candidate<'a>,
        requirements: &'a [Requirement],
    ) -> Option<Vec<Candidate<'a>>> {
        let mut candidates = vec![*root];
        let mut options = Vec::new();
        let mut packages = BTreeMap::new();
        let mut meeting: BTreeMap<&Requirement, Vec<usize>> = BTreeMap::new();
        while let Some(candidate) = candidates.get(options.len()).copied() {
            let own_requirements =
                if options.is_empty() { requirements } else { candidate.open_requirements() };
            let mut option = SolverOption::default();
            for requirement in
                own_requirements.iter().filter(|requirement| !self.is_external(requirement))
            {
                let positions = meeting.entry(requirement).or_insert_with(|| {
                    let position = |found: Candidate<'a>| {
                        candidates
                            .iter()
                            .position(|known| known.key() == found.key())
                            .unwrap_or_else(|| {
                                candidates.push(found);
                                candidates.len() - 1
                            })
                    };
                    self.candidates(root, requirement).into_iter().map(position).collect()
                });
                option.requirements.push(positions.clone());
            }
            let next = packages.len();
            option.package = *packages.entry(candidate.package).or_insert(next);
            options.push(option);
        }
        for (option, ours) in
            options.iter_mut().zip(&candidates).filter(|(_, ours)| ours.source.is_some())
        {
            let clashes = |theirs: &Candidate<'_>| {
                theirs.package != ours.package
                    && ours.dependencies.clashes_with(theirs.dependencies)
            };
            option.clashes =
                (0..candidates.len()).filter(|other| clashes(&candidates[*other])).collect();
        }
        Some(solver::solve(&options)?.into_iter().map(|position| candidates[position]).collect())
    }

    /// An API counts as external too if a package that is declared so would provide it.
    pub(super) fn is_external(&self, requirement: &Requirement) -> bool {
        let external = self.catalogs.iter().flat_map(|view| {
            self.declared.external_packages.iter().filter_map(|name| view.package(name))
        });
        let mut bundles = external
            .flat_map(|package| package.bundles.values().map(move |bundle| (package, bundle)));
        requirement.is_external(self.declared)
            || bundles.any(|(package, bundle)| {
                requirement.is_met_by(&package.name, &bundle.version, &bundle.dependencies.provides)
            })
    }

    /// The installable candidates for a requirement, best first. If the root or an installed
    /// operator meets it, that is the only candidate.
    pub(super) fn candidates(
        &self,
        root: &Candidate<'a>,
        requirement: &Requirement,
    ) -> Vec<Candidate<'a>> {
        let present: Vec<Candidate<'a>> = [*root].into_iter().chain(self.installed()).collect();
        if let Some(found) = present.iter().find(|candidate| candidate.meets(requirement)) {
            return vec![*found];
        }
        let taken: HashSet<_> =
            present.iter().flat_map(|existing| existing.dependencies.kinds()).collect();
        let is_possible = |candidate: &Candidate<'_>| {
            present.iter().all(|existing| existing.package != candidate.package)
                && !candidate.dependencies.kinds().any(|kind| taken.contains(&kind))
        };
        self.listed(requirement).into_iter().filter(is_possible).collect()
    }

    pub(super) fn installed(&self) -> impl Iterator<Item = Candidate<'a>> {
        self.others.iter().filter(|other| other.holds_package() && !other.is_deleting()).filter_map(
            |subscription| {
                let status = subscription.status.as_ref()?;
                let package = subscription.package();
                let version = &status.current()?.version;
                Some(Candidate {
                    package,
                    version,
                    dependencies: &status.contract,
                    subscription: Some(subscription),
                    source: None,
                })
            },
        )
    }

    /// The catalog bundles that meet a requirement. Packages with a Subscription come first, then
    /// the dependent's catalog, then catalog priority, the default channel and the newest version.
    pub(super) fn listed(&self, requirement: &Requirement) -> Vec<Candidate<'a>> {
        let mut found = Vec::new();
        for view in self.catalogs {
            let packages = view.content.iter().flat_map(|content| content.index.packages.values());
            for package in packages.filter(|package| !requirement.rules_out(&package.name)) {
                let runs = |bundle: &&BundleEntry| {
                    bundle
                        .min_kube_version
                        .as_ref()
                        .is_none_or(|minimum| minimum.cmp_precedence(self.kubernetes).is_le())
                };
                let meeting = package.bundles.values().filter(|bundle| {
                    requirement.is_met_by(
                        &package.name,
                        &bundle.version,
                        &bundle.dependencies.provides,
                    )
                });
                for bundle in meeting.filter(runs) {
                    let subscription = self
                        .others
                        .iter()
                        .map(Arc::as_ref)
                        .filter(|other| other.package() == package.name)
                        .max_by_key(|other| other.holds_package());
                    let Some(channel) = channel_of(view, package, bundle, subscription) else {
                        continue;
                    };
                    let source = (
                        subscription.is_none(),
                        view.catalog != self.catalog,
                        Reverse(view.priority),
                        &view.catalog,
                    );
                    let rank = (
                        source,
                        channel != package.default_channel,
                        &package.name,
                        bundle.deprecation.is_some(),
                        Reverse(bundle.order()),
                    );
                    let source = Some((view.catalog.as_str(), channel));
                    found.push((
                        rank,
                        Candidate {
                            package: &package.name,
                            version: &bundle.version,
                            dependencies: &bundle.dependencies,
                            subscription,
                            source,
                        },
                    ));
                }
            }
        }
        found.sort_by(|a, b| a.0.cmp(&b.0));
        found.into_iter().map(|(_, candidate)| candidate).collect()
    }
}

/// The channel to follow for a bundle. An existing Subscription for the package decides it.
fn channel_of<'a>(
    view: &CatalogView,
    package: &'a Package,
    bundle: &BundleEntry,
    subscription: Option<&Subscription>,
) -> Option<&'a str> {
    let having = package
        .channels
        .iter()
        .filter(|(_, channel)| channel.entries.iter().any(|entry| entry.name == bundle.name));
    let mut names = having.map(|(name, _)| name.as_str());
    let Some(subscription) = subscription else {
        return names.min_by_key(|name| *name != package.default_channel);
    };
    let policy = VersionPolicy::from_spec(&subscription.spec)
        .ok()
        .filter(|policy| policy.allows(&bundle.version))?;
    if subscription.is_deleting() || subscription.catalog().is_some_and(|name| name != view.catalog)
    {
        return None;
    }
    names.find(|name| *name == policy.channel_in(package))
}
