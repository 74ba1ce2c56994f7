//! A small model of Kubernetes, seeded cases to run on it, and a checker of what they lose.
//!
//! It follows Kubernetes' documentation and oplift's stated rules, and shares no code with oplift.
//! The checker knows what was done to each object, where oplift has to infer that from metadata.

mod case;
mod change;
mod cluster;
mod invariants;
mod key;
mod metadata;
mod names;
mod object;
mod operation;
mod random;
mod release;
mod scope;
mod users;

pub use self::{
    case::{Case, Profile, Turn},
    change::{Change, LabelSource},
    cluster::Cluster,
    invariants::{Rule, Violation, check_invariants},
    key::{ELSEWHERE, HOME, Key, Kind},
    names::Names,
    object::{Fact, Object, Owner, Uid},
    operation::{Ending, Goal, Operation, Policy, Report},
    random::Random,
    release::{Manifest, Release},
};
