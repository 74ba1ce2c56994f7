//! Why a chart cannot be rendered, or its stored rendering cannot be used.

use std::io;

use oplift_api::{ObjectId, Reason, conditions::Reportable};
use oplift_format::chart::ArchiveError;

#[derive(Debug, thiserror::Error)]
pub enum ChartError {
    #[error(
        "charts are rendered by Helm, but helm cannot be run ({0}); install Helm 3.14 or later (https://helm.sh/docs/intro/install/), and put it on PATH"
    )]
    NoHelm(io::Error),
    #[error("cannot give Helm a temporary directory and a loopback port: {0}")]
    Setup(#[from] io::Error),
    #[error("the chart {chart}: {cause}")]
    InvalidArchive { chart: String, cause: ArchiveError },
    #[error(
        "Helm cannot render {chart}: {cause}; correct the chart or its values, or choose another version"
    )]
    Failed { chart: String, cause: String },
    #[error(
        "rendering {chart} takes more than {limit}, so Helm was stopped; look for a loop in its templates, or choose another version"
    )]
    OverLimit { chart: String, limit: String },
    #[error("spec.valuesFrom[{position}]: {object}: {cause}")]
    InvalidValues { position: usize, object: Box<ObjectId>, cause: String },
    #[error(
        "the chart is neither stored in the cluster nor listed by a Catalog; upload it with `oplift upgrade {0} --chart PATH`, or choose another version"
    )]
    NoArchive(String),
    #[error(
        "the Secret {0}, which holds a stored chart, is missing or damaged; delete it if it exists, and oplift renders the chart again"
    )]
    Damaged(String),
    #[error("a stored rendering cannot be read ({0}); was it written by a newer oplift?")]
    Unreadable(io::Error),
}

impl Reportable for ChartError {
    fn reason(&self) -> Reason {
        match self {
            Self::InvalidValues { .. } => Reason::InvalidSpec,
            Self::NoArchive(_) | Self::Damaged(_) => Reason::CatalogUnavailable,
            _ => Reason::InvalidContent,
        }
    }
}
