//! `controller --olm-api`.

mod access;
mod approval;
mod client;
mod deleting;
mod published;
mod sources;
mod tenants;
