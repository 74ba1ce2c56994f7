//! What a backup holds, how it is split over Secrets, and how it is put back.

mod merge;
mod object;
pub mod owners;
pub mod parts;
mod report;
pub mod restore;
#[cfg(test)]
mod restore_tests;
#[cfg(test)]
mod tests;
pub mod volumes;

pub use self::{
    object::{OwnerLink, ReadError, SavedObject, read, write},
    report::RestoreReport,
};
