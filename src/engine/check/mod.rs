//! Asks the API server about a plan before it runs. A check writes nothing but scratch CRDs.

mod checker;
mod crds;
mod dry_run;
pub mod migration;
mod permissions;
pub mod progress;
pub mod scratch;
mod shipped;
mod stored_resources;
mod updates;
mod validator;

pub use self::{
    checker::Checker,
    crds::{crd_rollback, crds, schemas},
    dry_run::{DryRunResult, dry_run},
    permissions::permissions,
};
