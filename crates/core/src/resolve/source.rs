//! Chooses the Catalog that a package comes from.

use std::sync::Arc;

use oplift_api::{conditions::StatusMessage, text};
use oplift_format::catalog::{Package, Snapshot};

use super::error::{CatalogFailure, SourceError};

/// A Catalog, as the resolver sees it.
#[derive(Debug, Clone)]
pub struct CatalogView {
    pub catalog: String,
    pub priority: i32,
    /// The content of the last successful poll.
    pub content: Option<Arc<Snapshot>>,
    /// The error of the last poll. If this and `content` are both unset, the first poll is still
    /// running.
    pub last_error: Option<StatusMessage>,
}

impl CatalogView {
    pub fn package(&self, name: &str) -> Option<&Package> {
        self.content.as_ref()?.index.packages.get(name)
    }

    fn is_loading(&self) -> bool {
        self.content.is_none() && self.last_error.is_none()
    }
}

/// Finds the Catalog of the highest priority that has the package. `named` restricts the search to
/// the Subscription's catalog, or else to the one that it was installed from.
pub fn find_source<'a>(
    catalogs: &'a [CatalogView],
    package: &str,
    named: Option<&str>,
) -> Result<(&'a CatalogView, &'a Package), SourceError> {
    let eligible: Vec<&CatalogView> =
        catalogs.iter().filter(|view| named.is_none_or(|name| name == view.catalog)).collect();
    if eligible.is_empty() {
        return Err(match named {
            Some(name) => SourceError::UnknownCatalog {
                name: name.into(),
                known: catalogs.iter().map(|view| view.catalog.clone()).collect(),
            },
            None => SourceError::NoCatalogs { package: package.into() },
        });
    }
    let providing = eligible.iter().filter_map(|view| Some((*view, view.package(package)?)));
    let top = providing.clone().map(|(view, _)| view.priority).max();
    // Wait only for a catalog whose priority is higher than that of the best match so far.
    if let Some(loading) =
        eligible.iter().find(|view| view.is_loading() && Some(view.priority) > top)
    {
        return Err(SourceError::Loading { catalog: loading.catalog.clone() });
    }
    match providing.filter(|(view, _)| Some(view.priority) == top).collect::<Vec<_>>()[..] {
        [only] => Ok(only),
        [] => Err(not_found(&eligible, package)),
        ref tied => Err(SourceError::Ambiguous {
            package: package.into(),
            catalogs: tied.iter().map(|(view, _)| view.catalog.clone()).collect(),
        }),
    }
}

fn not_found(searched: &[&CatalogView], package: &str) -> SourceError {
    let failures = searched
        .iter()
        .filter_map(|view| {
            Some(CatalogFailure { catalog: view.catalog.clone(), cause: view.last_error.clone()? })
        })
        .collect();
    let loaded: Vec<&CatalogView> =
        searched.iter().copied().filter(|view| view.content.is_some()).collect();
    if loaded.is_empty() {
        return SourceError::NoneLoaded { package: package.into(), failures };
    }
    let names = loaded
        .iter()
        .filter_map(|view| view.content.as_ref())
        .flat_map(|content| content.index.packages.keys());
    SourceError::UnknownPackage {
        package: package.into(),
        catalogs: loaded.iter().map(|view| view.catalog.clone()).collect(),
        similar: text::closest(package, names.map(String::as_str)).map(Into::into),
        failures,
    }
}
