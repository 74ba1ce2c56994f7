//! The decisions that only Helm charts need. A rendered chart is a bundle, and
//! [`crate::plan::hooks`] plans its hooks.

pub mod capabilities;
pub mod checks;
pub mod eject;
pub mod lookup;
pub mod random;
pub mod revision;
