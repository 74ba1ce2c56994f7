//! Why a catalog's bundle cannot be installed or adopted.

use oplift_api::{ObjectId, Reason, conditions::Reportable, version::Version};
use oplift_core::render;
use oplift_format::reference::{MalformedReference, Reference};

#[derive(Debug, thiserror::Error)]
pub enum BundleError {
    #[error("{bundle} in Catalog {catalog}: {cause}")]
    InvalidImage { bundle: String, catalog: String, cause: MalformedReference },
    #[error(
        "{bundle} in Catalog {catalog}: its image {image} holds {package} {version}; correct the catalog"
    )]
    WrongImage {
        bundle: String,
        catalog: String,
        image: Reference,
        package: String,
        version: Version,
    },
    #[error(transparent)]
    Unrenderable(render::Error),
    #[error(
        "{running} runs the operator, which the bundle calls {name}; build the bundle from what is installed, with the chart's release name as `bundle build --release`"
    )]
    RunsUnderAnotherName { running: ObjectId, name: String },
}

impl Reportable for BundleError {
    fn reason(&self) -> Reason {
        match self {
            Self::InvalidImage { .. } | Self::WrongImage { .. } | Self::Unrenderable(_) => {
                Reason::InvalidContent
            }
            Self::RunsUnderAnotherName { .. } => Reason::Conflict,
        }
    }
}
