//! Asks the API server about a plan before it runs. A check writes nothing but scratch CRDs.

mod crds;
mod dry_run;
mod permissions;
pub mod scratch;
mod shipped;
mod stored_resources;
mod validator;

pub use self::{
    crds::{can_go_back, crds},
    dry_run::{DryRunResult, dry_run},
    permissions::permissions,
};
