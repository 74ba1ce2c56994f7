//! Most versions of a package have the same APIs and needs, so an index keeps each such set once.

use std::{
    collections::{BTreeMap, HashSet},
    ops::Deref,
    sync::{Arc, Mutex},
};

use oplift_api::Contract;
use serde::{Deserialize, Deserializer, Serialize};

use super::Listing;
use crate::sync::lock;

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "Contract", into = "Contract")]
pub struct SharedContract(Arc<Contract>);

/// Sharing begins while a catalog is read: memory that is freed later seldom goes back to the system.
#[derive(Default)]
pub struct Pool(Mutex<HashSet<SharedContract>>);

impl Pool {
    pub fn share(&self, contract: &mut SharedContract) {
        let mut known = lock(&self.0);
        match known.get(contract) {
            Some(same) => contract.clone_from(same),
            None => drop(known.insert(contract.clone())),
        }
    }
}

pub fn stored_listings<'de, D: Deserializer<'de>>(
    parser: D,
) -> Result<BTreeMap<String, Listing>, D::Error> {
    let (mut listings, pool) = (BTreeMap::<String, Listing>::deserialize(parser)?, Pool::default());
    for listing in listings.values_mut() {
        pool.share(&mut listing.contract);
    }
    Ok(listings)
}

impl Deref for SharedContract {
    type Target = Contract;

    fn deref(&self) -> &Contract {
        &self.0
    }
}

impl From<Contract> for SharedContract {
    fn from(contract: Contract) -> Self {
        Self(contract.into())
    }
}

impl From<SharedContract> for Contract {
    fn from(shared: SharedContract) -> Self {
        Arc::unwrap_or_clone(shared.0)
    }
}
