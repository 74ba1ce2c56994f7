//! Resolves a bundle's requirements to the tree of operators that provide them.

use std::{
    collections::{BTreeSet, VecDeque},
    fmt,
};

use oplift_api::{Gvk, Reason, Subscription, conditions, version::Version};
use oplift_format::catalog::BundleEntry;
use serde::Serialize;

use super::{
    error::{MissingProvidersError, UnsatisfiableError},
    explain,
    resolver::{Candidate, Resolver},
};

/// One operator that a release needs, directly or through another.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RequiredOperator {
    pub package: String,
    pub version: Version,
    /// The package that needs it.
    pub needed_by: String,
    /// Its depth in the tree. A direct provider has depth 1.
    #[serde(skip)]
    pub depth: usize,
    /// Its Subscription. `None` if one has to be created.
    pub subscription: Option<String>,
    #[serde(skip)]
    pub source: Option<(String, String)>,
    pub ready: bool,
    /// Whether it needs the dependent in turn, so that neither can wait for the other.
    #[serde(skip)]
    pub is_mutual: bool,
}

impl fmt::Display for RequiredOperator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.package, self.version)
    }
}

impl<'a> Resolver<'a> {
    /// The providers that a bundle needs, as a tree in depth-first order.
    pub fn resolve(
        &self,
        package: &'a str,
        bundle: &'a BundleEntry,
    ) -> Result<Vec<RequiredOperator>, UnsatisfiableError> {
        if bundle.dependencies.needs.is_empty() {
            return Ok(Vec::new());
        }
        let root = Candidate {
            package,
            version: &bundle.version,
            dependencies: &bundle.dependencies,
            subscription: None,
            source: None,
        };
        let chosen = self
            .solve(&root, &bundle.dependencies.needs)
            .ok_or_else(|| explain::failure(self, &root))?;
        let mut tree = Vec::new();
        self.add_to_tree(&chosen, &root, 1, &mut tree);
        Ok(tree)
    }

    /// The APIs of those providers that are not installed yet.
    pub fn apis_to_come(&self, providers: &[RequiredOperator]) -> Vec<Gvk> {
        let bundle = |provider: &RequiredOperator| {
            let (catalog, _) = provider.source.as_ref()?;
            let view = self.catalogs.iter().find(|view| view.catalog == *catalog)?;
            let mut bundles = view.package(&provider.package)?.bundles.values();
            bundles.find(|bundle| bundle.version == provider.version)
        };
        providers
            .iter()
            .filter_map(bundle)
            .flat_map(|it| it.dependencies.provides.clone())
            .collect()
    }

    fn providers_of<'b>(
        &self,
        chosen: &'b [Candidate<'a>],
        dependent: &Candidate<'a>,
    ) -> Vec<&'b Candidate<'a>> {
        let requirements = dependent
            .dependencies
            .needs
            .iter()
            .filter(|requirement| !self.is_external(requirement));
        requirements
            .filter_map(|requirement| chosen.iter().find(|candidate| candidate.meets(requirement)))
            .collect()
    }

    fn add_to_tree(
        &self,
        chosen: &[Candidate<'a>],
        dependent: &Candidate<'a>,
        depth: usize,
        tree: &mut Vec<RequiredOperator>,
    ) {
        for provider in self.providers_of(chosen, dependent) {
            if provider.package == chosen[0].package
                || tree.iter().any(|known| known.package == provider.package)
            {
                continue;
            }
            tree.push(RequiredOperator {
                package: provider.package.into(),
                version: provider.version.clone(),
                needed_by: dependent.package.into(),
                depth,
                subscription: provider.subscription.map(|subscription| subscription.name().into()),
                source: provider.source.map(|(catalog, channel)| (catalog.into(), channel.into())),
                ready: provider.source.is_none() && provider.subscription.is_some_and(is_usable),
                is_mutual: self.leads_to_root(chosen, provider),
            });
            self.add_to_tree(chosen, provider, depth + 1, tree);
        }
    }

    fn leads_to_root(&self, chosen: &[Candidate<'a>], from: &Candidate<'a>) -> bool {
        let mut seen = BTreeSet::new();
        let mut queue = VecDeque::from([from]);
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

/// A provider that is pinned to a blocked version is not Ready, but it runs. What blocks it may be the
/// very dependent that has to be upgraded first.
fn is_usable(provider: &Subscription) -> bool {
    let is_only_blocked = provider.status.as_ref().is_some_and(|status| {
        let has_reason = |kind| {
            conditions::find(&status.conditions, kind)
                .is_some_and(|it| Reason::Blocked.is_reason_of(it))
        };
        status.installed.is_some()
            && status.target.is_none()
            && has_reason(conditions::READY)
            && has_reason(conditions::UPGRADE_AVAILABLE)
    });
    provider.is_ready() || is_only_blocked
}

/// Refuses if providers are missing and the Subscription does not allow installing them.
pub fn check_install_allowed(
    subscription: &Subscription,
    version: &Version,
    providers: &[RequiredOperator],
) -> Option<MissingProvidersError> {
    let missing: Vec<(String, Version)> = providers
        .iter()
        .filter(|provider| provider.subscription.is_none())
        .map(|provider| (provider.package.clone(), provider.version.clone()))
        .collect();
    if missing.is_empty() || subscription.spec.installs_dependencies() {
        return None;
    }
    Some(MissingProvidersError { version: version.clone(), missing })
}
