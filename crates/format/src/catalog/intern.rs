//! Most versions of a package have the same APIs and needs, so an index keeps each such set once.

use std::{
    collections::{BTreeMap, HashSet},
    ops::Deref,
    sync::{Arc, Mutex},
};

use oplift_api::Dependencies;
use serde::{Deserialize, Deserializer, Serialize};

use super::BundleEntry;
use crate::sync::lock;

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "Dependencies", into = "Dependencies")]
pub struct InternedDependencies(Arc<Dependencies>);

/// Sharing begins while a catalog is read: memory that is freed later seldom goes back to the system.
#[derive(Default)]
pub struct Interner(Mutex<HashSet<InternedDependencies>>);

impl Interner {
    pub fn share(&self, contract: &mut InternedDependencies) {
        let mut known = lock(&self.0);
        match known.get(contract) {
            Some(same) => contract.clone_from(same),
            None => drop(known.insert(contract.clone())),
        }
    }
}

pub fn stored_listings<'de, D: Deserializer<'de>>(
    parser: D,
) -> Result<BTreeMap<String, BundleEntry>, D::Error> {
    let (mut listings, pool) =
        (BTreeMap::<String, BundleEntry>::deserialize(parser)?, Interner::default());
    for listing in listings.values_mut() {
        pool.share(&mut listing.contract);
    }
    Ok(listings)
}

impl Deref for InternedDependencies {
    type Target = Dependencies;

    fn deref(&self) -> &Dependencies {
        &self.0
    }
}

impl From<Dependencies> for InternedDependencies {
    fn from(contract: Dependencies) -> Self {
        Self(contract.into())
    }
}

impl From<InternedDependencies> for Dependencies {
    fn from(shared: InternedDependencies) -> Self {
        Arc::unwrap_or_clone(shared.0)
    }
}
