//! Why an operator cannot be adopted.

use oplift_api::{ObjectId, Reason, conditions::Reportable, text::some_of};

use crate::installer::Manager;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum AdoptionError {
    #[error("waiting for {owner}, which is being deleted, to be gone")]
    OwnerTerminating { owner: Box<ObjectId> },
    #[error(
        "{manager} is in the middle of an upgrade, because {other_csv} also exists; let it finish, or delete the one that does not run"
    )]
    UpgradeInProgress { manager: Manager, other_csv: Box<ObjectId> },
    #[error(
        "{object} belongs to {manager}, which is another operator; if it is a CRD, leave it to that operator with spec.dependencies.externalAPIGroups"
    )]
    OwnedByOtherOperator { object: Box<ObjectId>, manager: Manager },
    #[error("{bundle} runs in {}; to adopt it, create the Subscription with spec.tenants: [{}]", some_of(.namespaces), .namespaces.join(", "))]
    TenantsRequired { bundle: String, namespaces: Vec<String> },
    #[error("{bundle} runs in {}; to adopt it, create the Subscription with that namespace", some_of(.namespaces))]
    NamespaceMismatch { bundle: String, namespaces: Vec<String> },
    #[error("{bundle} runs in {}; to adopt it, list each in spec.tenants", .namespaces.join(", "))]
    TenantsIncomplete { bundle: String, namespaces: Vec<String> },
    #[error("no single version of {package} in Catalog {catalog} matches {}. Publish that version's bundle, or have the old manager upgrade to a version in the Catalog; if the image names no version, state it as an exact spec.version", some_of(.workloads))]
    UnknownVersion { package: String, catalog: String, workloads: Vec<String> },
    #[error(
        "{chart} runs, but {cause}; give the chart of that version to `oplift adopt --chart`, or first upgrade to a version that you have, with Helm"
    )]
    UnlistedChart { chart: String, cause: String },
    #[error(
        "the chart runs as the Helm release {releases}; to adopt it, create the Subscription with spec.releaseName: {name} and spec.namespace: {namespace}"
    )]
    OtherRelease { releases: String, name: String, namespace: String },
    #[error(
        "several Helm releases match: {releases}; choose one with --namespace and --release-name"
    )]
    SeveralReleases { releases: String },
    #[error(
        "the Helm release {release} is of the chart {chart}, and not of {wanted}; use that chart, or another release name"
    )]
    OtherChart { release: String, chart: String, wanted: String },
    #[error(
        "{record} is not a record that Helm could read; restore it, or delete it to adopt the revision before"
    )]
    UnreadableRecord { record: Box<ObjectId> },
    #[error(
        "the Helm release {release} has the status {status}, so its record may not match its objects; if Helm is still running, wait for it. Otherwise upgrade it again, or run `{command}`"
    )]
    NotDeployed { release: String, status: String, command: String },
    #[error("the values differ from those of the Helm release {release} in {}; an adoption changes no value, so give it those that `{command}` prints, in spec.values or spec.valuesFrom, and change them afterwards", some_of(.keys))]
    OtherValues { release: String, keys: Vec<String>, command: String },
    #[error(
        "{workload} runs the chart, which has no such workload as the release {release}; give the release name, the namespace and the values that it was installed with"
    )]
    OtherWorkload { workload: Box<ObjectId>, release: String },
}

impl Reportable for AdoptionError {
    fn reason(&self) -> Reason {
        match self {
            Self::OwnerTerminating { .. } => Reason::Terminating,
            Self::UnknownVersion { .. } | Self::UnlistedChart { .. } => Reason::UnknownVersion,
            Self::UpgradeInProgress { .. }
            | Self::OwnedByOtherOperator { .. }
            | Self::OtherRelease { .. }
            | Self::SeveralReleases { .. }
            | Self::OtherChart { .. }
            | Self::UnreadableRecord { .. }
            | Self::NotDeployed { .. }
            | Self::OtherValues { .. }
            | Self::OtherWorkload { .. }
            | Self::TenantsRequired { .. }
            | Self::NamespaceMismatch { .. }
            | Self::TenantsIncomplete { .. } => Reason::Conflict,
        }
    }
}
