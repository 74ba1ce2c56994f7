//! Who asks for a check, and who would make the change.

use oplift_api::ObjectId;
use oplift_core::external::ExternalUpgrade;

use crate::{
    client::Client,
    engine::{CheckMode, Engine},
};

#[derive(Clone, Copy)]
pub struct Checker<'a> {
    pub client: &'a Client,
    pub mode: CheckMode,
    /// A namespace that exists, for trying objects whose own does not exist yet.
    pub fallback_namespace: &'a str,
    /// Whether the dry run also finds the fields that change.
    pub finds_changes: bool,
    /// Set if another tool than oplift makes the change.
    pub external: Option<&'a ExternalUpgrade>,
}

impl<'a> Checker<'a> {
    pub fn new(engine: &'a Engine) -> Self {
        Self {
            client: &engine.client,
            mode: engine.check_mode,
            fallback_namespace: &engine.namespace,
            finds_changes: engine.check_mode.is_preview(),
            external: None,
        }
    }

    /// The way out for an object that is refused.
    pub(super) fn correction(self, id: &ObjectId) -> &'static str {
        let own = "choose a fixed version, or correct it with spec.config or a chart's values";
        self.external.map_or(own, |upgrade| upgrade.correction(id))
    }
}
