//! Which catalog a package comes from.

use std::sync::Arc;

use oplift_api::{Reason, conditions::StatusMessage, text};
use oplift_format::catalog::{Package, Snapshot};

/// A Catalog, as the resolver sees it.
#[derive(Debug, Clone)]
pub struct CatalogView {
    pub catalog: String,
    pub priority: i32,
    /// The last good content.
    pub content: Option<Arc<Snapshot>>,
    /// What the last poll ran into. With neither this nor content, the first poll is under way.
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

/// `named` is the Subscription's catalog, or else the one that it was installed from.
pub fn source<'a>(
    offers: &'a [CatalogView],
    package: &str,
    named: Option<&str>,
) -> Result<(&'a CatalogView, &'a Package), StatusMessage> {
    let eligible: Vec<&CatalogView> =
        offers.iter().filter(|offer| named.is_none_or(|name| name == offer.catalog)).collect();
    if eligible.is_empty() {
        return Err(Reason::CatalogUnavailable.with_message(match named {
            Some(name) => {
                let known = text::some_of(offers.iter().map(|offer| &offer.catalog));
                format!(
                    "there is no Catalog {name}; create it, or set spec.catalog to one of: {known}"
                )
            }
            None => format!("there is no Catalog; create one that has {package}"),
        }));
    }
    let having = eligible.iter().filter_map(|offer| Some((*offer, offer.package(package)?)));
    let top = having.clone().map(|(offer, _)| offer.priority).max();
    // Only a catalog that could still win is worth waiting for.
    if let Some(loading) =
        eligible.iter().find(|offer| offer.is_loading() && Some(offer.priority) > top)
    {
        return Err(Reason::CatalogLoading
            .with_message(format!("waiting for Catalog {} to load", loading.catalog)));
    }
    match having.filter(|(offer, _)| Some(offer.priority) == top).collect::<Vec<_>>()[..] {
        [only] => Ok(only),
        [] => Err(not_found(&eligible, package)),
        ref tied => Err(Reason::AmbiguousCatalog.with_message(format!(
            "{package} is in the Catalogs {}, which have the same priority; set spec.catalog to one of them",
            text::some_of(tied.iter().map(|(offer, _)| &offer.catalog))
        ))),
    }
}

fn not_found(searched: &[&CatalogView], package: &str) -> StatusMessage {
    let loaded: Vec<&CatalogView> =
        searched.iter().copied().filter(|offer| offer.content.is_some()).collect();
    let troubles = searched.iter().filter_map(|offer| {
        Some(format!("Catalog {} has a problem: {}", offer.catalog, offer.last_error.as_ref()?))
    });
    let troubles: Vec<String> = troubles.take(3).collect();
    if loaded.is_empty() {
        let is_unreachable = |offer: &&CatalogView| {
            offer.last_error.as_ref().is_some_and(|why| why.reason == Reason::RegistryUnreachable)
        };
        let reason = if searched.iter().all(is_unreachable) {
            Reason::RegistryUnreachable
        } else {
            Reason::CatalogUnavailable
        };
        return reason.with_message(format!("cannot look for {package}. {}", troubles.join(". ")));
    }
    let names = loaded
        .iter()
        .filter_map(|offer| offer.content.as_ref())
        .flat_map(|content| content.index.packages.keys());
    let advice = match text::closest(package, names.map(String::as_str)) {
        Some(similar) => format!("did you mean {similar}?"),
        None => "`oplift search` lists what there is.".into(),
    };
    let catalogs = text::some_of(loaded.iter().map(|offer| &offer.catalog));
    let message =
        format!("no package {package} is in Catalog {catalogs}; {advice} {}", troubles.join(". "));
    Reason::UnknownPackage.with_message(message.trim_end())
}
