//! Checks a bundle's minimum Kubernetes version and required APIs against the cluster.

use std::collections::BTreeSet;

use oplift_api::{
    Gvk, text,
    version::{self, Version},
};

#[derive(Debug, Clone)]
pub struct Platform {
    pub kubernetes: Version,
    /// The required APIs that the cluster does not serve.
    pub absent_apis: BTreeSet<Gvk>,
}

impl Platform {
    /// Parses the API server's version. A vendor suffix, as in `v1.30.4-eks-a737599`, is dropped
    /// because it is not a pre-release.
    pub fn parse_version(git_version: &str) -> Option<Version> {
        version::parse_tolerant(git_version.split(['-', '+']).next()?).ok()
    }

    /// Why a bundle with these requirements cannot run in this cluster, if it cannot.
    pub fn incompatibility(&self, minimum: Option<&Version>, apis: &[Gvk]) -> Option<String> {
        if let Some(minimum) =
            minimum.filter(|minimum| minimum.cmp_precedence(&self.kubernetes).is_gt())
        {
            return Some(format!(
                "needs Kubernetes {minimum} or later, and this cluster runs {}; upgrade the cluster",
                self.kubernetes
            ));
        }
        let absent: Vec<&Gvk> = apis.iter().filter(|api| self.absent_apis.contains(api)).collect();
        (!absent.is_empty()).then(|| {
            format!(
                "needs {}, which this cluster does not serve; install that API first",
                text::some_of(absent)
            )
        })
    }
}
