//! Tests against a real API server. Pods are simulated, except in `real_pods`.

mod bad_input;
mod catalogs;
mod commands;
mod conflicts;
mod drift;
mod installing;
mod olm_bundles;
mod real_pods;
mod releases;
mod uninstalling;
mod upgrading;
