//! Choosing: which catalog, which version, by which hops, and which hop now.

pub mod gate;
mod next;
mod platform;
mod route;
mod source;
#[cfg(test)]
mod tests;
mod version_policy;

pub use next::{Next, next};
pub use platform::Platform;
pub use route::{Route, route};
pub use source::{Offer, source};
pub use version_policy::Wish;
