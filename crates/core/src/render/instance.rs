//! The context in which a ClusterServiceVersion is rendered.

use std::collections::BTreeSet;

use oplift_api::{ObjectId, kinds};
use oplift_format::bundle::csv::Csv;

/// One installation of a CSV.
pub struct Instance<'a> {
    pub package: &'a str,
    pub csv: &'a Csv,
    pub namespace: &'a str,
    /// Empty for all namespaces.
    pub watched: BTreeSet<&'a str>,
}

impl Instance<'_> {
    pub fn id(&self, kind: kinds::Kind, name: &str) -> ObjectId {
        ObjectId::new(kind, Some(self.namespace), name)
    }
}
