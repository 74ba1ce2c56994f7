//! The one way to delete.
//!
//! ```text
//! Request -> Search -> Analysis -> Deletion
//!            (lists)    (rules)    (a plan's step)
//! ```
//!
//! A step can delete only through a [`Deletion`], and only an [`Analysis`] makes one. It carries what
//! has to be saved and detached first, so a planner cannot leave that out.

mod analysis;
mod data;
mod findings;
mod fixtures;
mod graph;
mod losses;
mod request;
mod rules;
mod search;
#[cfg(test)]
mod tests;

pub use self::{
    analysis::{Analysis, Deletion, DeletionTarget, Detachment, SideEffects},
    data::{RESOURCE_POLICY, is_kept, is_storage, trim_resource},
    fixtures::is_replicated,
    losses::{Loss, Losses},
    request::{DeletionRequest, Purpose},
    search::{DependentSearch, ListRequest, ListableKind},
};
