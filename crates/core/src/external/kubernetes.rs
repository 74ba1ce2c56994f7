//! What stands between an operator and another version of Kubernetes.

use std::collections::BTreeSet;

use oplift_api::{
    Gvk, ObjectId,
    version::{self, Constraint, Version},
};
use oplift_format::bundle::csv::Csv;

use crate::removed_apis::{is_removed_in, removed_in};

const MAXIMUM: &str = "operatorhub.io/ui-metadata-max-k8s-version";

/// What one version of an operator declares, and the APIs that its objects have.
#[derive(Debug, Clone, Default)]
pub struct Requirements {
    /// A chart's `kubeVersion`.
    pub range: Option<String>,
    pub minimum: Option<Version>,
    pub maximum: Option<Version>,
    pub apis: BTreeSet<Gvk>,
}

impl Requirements {
    pub fn from_objects<'a>(ids: impl IntoIterator<Item = &'a ObjectId>) -> Self {
        Self { apis: ids.into_iter().map(Gvk::from_id).collect(), ..Self::default() }
    }

    pub fn with_range(self, range: Option<&str>) -> Self {
        Self { range: range.filter(|it| !it.trim().is_empty()).map(Into::into), ..self }
    }

    /// An unknown version is taken to fit.
    pub fn allow(&self, kubernetes: Option<&Version>) -> bool {
        kubernetes.is_none_or(|it| self.blockers(it).is_empty())
    }

    pub fn with_csv(mut self, csv: &Csv) -> Self {
        self.minimum = version::parse_tolerant(&csv.spec.min_kube_version).ok();
        self.maximum = csv.annotations.get(MAXIMUM).and_then(|it| version::parse_tolerant(it).ok());
        self.apis.extend(csv.spec.native_apis.iter().cloned());
        self
    }

    /// Each is a predicate for a sentence about the operator.
    pub fn blockers(&self, kubernetes: &Version) -> Vec<String> {
        let is_outside =
            |range: &&String| range.parse::<Constraint>().is_ok_and(|it| !it.allows(kubernetes));
        let minor = |it: &Version| (it.major, it.minor);
        let range = self.range.as_ref().filter(is_outside);
        let minimum = self.minimum.as_ref().filter(|it| minor(it) > minor(kubernetes));
        let maximum = self.maximum.as_ref().filter(|it| minor(it) < minor(kubernetes));
        let removed = self.apis.iter().filter(|api| is_removed_in(api, kubernetes));
        let removed = removed.filter_map(|api| {
            Some(format!("uses {api}, which Kubernetes 1.{} removes", removed_in(api)?))
        });
        let declared = [
            range.map(|range| format!("declares kubeVersion {range}")),
            minimum.map(|it| format!("needs Kubernetes {it} or later")),
            maximum.map(|it| format!("supports Kubernetes up to {}.{}", it.major, it.minor)),
        ];
        declared.into_iter().flatten().chain(removed).collect()
    }
}
