//! Stores each distinct set of dependencies once, since most versions of a package share one.

use std::{
    collections::HashSet,
    ops::Deref,
    sync::{Arc, Mutex},
};

use oplift_api::Dependencies;
use serde::{Deserialize, Serialize};

use crate::sync::lock;

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "Dependencies", into = "Dependencies")]
pub struct InternedDependencies(Arc<Dependencies>);

/// Used while a catalog is being read, because memory freed later is seldom returned to the system.
#[derive(Default)]
pub struct Interner(Mutex<HashSet<InternedDependencies>>);

impl Interner {
    pub fn share(&self, dependencies: &mut InternedDependencies) {
        let mut known = lock(&self.0);
        if let Some(same) = known.get(dependencies) {
            dependencies.clone_from(same);
        } else {
            known.insert(dependencies.clone());
        }
    }
}

impl Deref for InternedDependencies {
    type Target = Dependencies;

    fn deref(&self) -> &Dependencies {
        &self.0
    }
}

impl From<Dependencies> for InternedDependencies {
    fn from(dependencies: Dependencies) -> Self {
        Self(dependencies.into())
    }
}

impl From<InternedDependencies> for Dependencies {
    fn from(shared: InternedDependencies) -> Self {
        Arc::unwrap_or_clone(shared.0)
    }
}
