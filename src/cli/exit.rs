//! The exit code for an error.

use std::process::ExitCode;

use oplift_api::conditions::{Reportable, StatusMessage};
use oplift_core::resolve::SourceError;
use oplift_registry as registry;

use crate::{client, engine};

const REFUSED: u8 = 1;
const UNREACHABLE: u8 = 3;

pub fn code(error: &anyhow::Error) -> ExitCode {
    ExitCode::from(if is_unreachable(error) { UNREACHABLE } else { REFUSED })
}

pub fn is_unreachable(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(registry::Error::is_unreachable)
        || error.downcast_ref().is_some_and(registry::mirror::Error::is_unreachable)
        || error.downcast_ref().is_some_and(client::Error::is_unreachable)
        || error.downcast_ref().is_some_and(engine::Error::is_unreachable)
        || error.downcast_ref().is_some_and(|error: &SourceError| error.reason().is_unreachable())
        || error.downcast_ref().is_some_and(|error: &StatusMessage| error.reason.is_unreachable())
}
