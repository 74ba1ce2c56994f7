//! What a backup holds, how it is split over Secrets, and how it is put back.

mod object;
pub mod parts;
#[cfg(test)]
mod tests;

pub use self::object::{ReadError, SavedObject, read, write};
