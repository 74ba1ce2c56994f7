//! The cluster's Catalogs: their content, the clients for their registries, and their bundles.

mod bundles;
mod catalog_state;
mod catalogs;
mod chart_archives;
mod error;
mod registry_clients;
mod repository;

pub use self::{
    bundles::BundleStore,
    catalogs::CatalogStore,
    repository::{Repository, UserAccess},
};
