//! An operator that was found, with all that is known of where it came from.

use std::collections::BTreeSet;

use oplift_api::{Check, Subscription};
use oplift_core::external::{
    chart::ChartRelease,
    kubernetes::Requirements,
    survey::{self, OperatorSummary},
};
use oplift_format::catalog::{BundleEntry, Index, Package};

use crate::{
    client,
    engine::{Error, sources::Repository},
};

pub struct InstalledOperator {
    pub operator: OperatorSummary,
    /// The API groups that it operates.
    pub groups: BTreeSet<String>,
    /// What the cluster shows of the installed version. Its source may say more.
    pub requirements: Option<Requirements>,
    /// How its chart is rendered, if it is one.
    pub release: Option<ChartRelease>,
    /// Set if oplift manages it.
    pub subscription: Option<Subscription>,
    pub source: Option<UpgradeSource>,
}

pub struct UpgradeSource {
    pub repository: Repository,
    pub package: Package,
    pub channel: Option<String>,
}

impl InstalledOperator {
    pub fn new(operator: OperatorSummary) -> Self {
        Self {
            operator,
            groups: BTreeSet::new(),
            requirements: None,
            release: None,
            subscription: None,
            source: None,
        }
    }

    pub fn set_source(
        &mut self,
        repository: Repository,
        index: &Index,
        package: &str,
        channel: Option<String>,
    ) {
        self.operator.source = Some(repository.address());
        match index.packages.get(package).cloned() {
            Some(package) => self.source = Some(UpgradeSource { repository, package, channel }),
            None => self
                .operator
                .note_unchecked(Check::Release, format!("its source no longer has {package}")),
        }
    }

    /// Oldest first.
    pub fn newer(&self) -> Vec<&BundleEntry> {
        let Some((source, version)) = self.source.as_ref().zip(self.operator.version.as_ref())
        else {
            return Vec::new();
        };
        survey::newer(&source.package, source.channel.as_deref(), version)
    }

    /// The source's entry for the version that runs.
    pub fn entry(&self) -> Option<&BundleEntry> {
        let version = self.operator.version.as_ref()?;
        self.source
            .as_ref()?
            .package
            .bundles
            .values()
            .find(|it| it.version.cmp_precedence(version).is_eq())
    }

    /// What fails for one operator is a finding, and hides no other. An unreachable cluster is an error.
    pub fn tolerate(&mut self, result: Result<(), Error>) -> Result<(), client::Error> {
        match result {
            Err(Error::Api(error)) if error.is_unreachable() => return Err(error),
            Err(error) => self
                .operator
                .note_unchecked(Check::Release, format!("it could not be checked: {error}")),
            Ok(()) => {}
        }
        Ok(())
    }
}
