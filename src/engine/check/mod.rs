//! Asks the API server about a plan before it runs. A check writes nothing but scratch CRDs.

mod crds;
mod dry_run;
pub mod migration;
mod permissions;
pub mod scratch;
mod shipped;
mod stored_resources;
mod updates;
mod validator;

pub use self::{
    crds::{crds, way_back},
    dry_run::{DryRunResult, dry_run},
    permissions::permissions,
};
