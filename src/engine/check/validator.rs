//! Validates resources against one schema, through a scratch CRD that is created when first needed.

use oplift_core::checks::resources::ValidationResult;
use serde_json::Value;

use super::scratch::ScratchCrd;
use crate::{
    client::{Client, Error},
    engine::{CheckMode, read::concurrently},
};

pub struct Validator<'a> {
    client: &'a Client,
    schema: &'a Value,
    mode: CheckMode,
    scratch: Option<ScratchCrd>,
    /// Why there can be no scratch CRD. It is part of a finding's id, and so must not be reworded.
    unavailable: Option<String>,
    /// The server failed to create a scratch CRD, which says nothing about the resources.
    pub has_failed: bool,
}

impl<'a> Validator<'a> {
    pub fn new(client: &'a Client, schema: &'a Value, mode: CheckMode) -> Self {
        let unavailable = (mode == CheckMode::ReadOnly)
            .then(|| "that takes a scratch CRD, which --read-only rules out".into());
        Self { client, schema, mode, scratch: None, unavailable, has_failed: false }
    }

    /// One result for each resource, in order.
    pub async fn validate(
        &mut self,
        resources: Vec<&Value>,
    ) -> Result<Vec<ValidationResult>, Error> {
        if !resources.is_empty() {
            self.ensure_scratch().await?;
        }
        let unchecked =
            |cause| ValidationResult { unchecked: cause, ..ValidationResult::default() };
        let Some(scratch) = &self.scratch else {
            return Ok(vec![unchecked(self.unavailable.clone()); resources.len()]);
        };
        let validate = async |resource| match scratch.validate(self.client, resource).await {
            Err(error) => Ok(unchecked(Some(self.tolerate("the dry run", error)?))),
            result => result,
        };
        concurrently(resources.into_iter().map(validate)).await
    }

    pub async fn close(&mut self) {
        if let Some(scratch) = self.scratch.take() {
            scratch.delete(self.client).await;
        }
    }

    async fn ensure_scratch(&mut self) -> Result<(), Error> {
        let is_usable = self.scratch.as_ref().is_some_and(|scratch| !scratch.is_due_for_renewal());
        if is_usable || self.unavailable.is_some() {
            return Ok(());
        }
        self.close().await;
        match ScratchCrd::create(self.client, self.schema).await {
            Ok(scratch) => self.scratch = Some(scratch),
            Err(error) => {
                self.has_failed = self.mode == CheckMode::Enforce && error.is_server_error();
                self.unavailable = Some(self.tolerate("creating a scratch CRD", error)?);
            }
        }
        Ok(())
    }

    /// A preview goes on without the server's answer. The controller must not.
    fn tolerate(&self, request: &str, error: Error) -> Result<String, Error> {
        match error.code() {
            Some(code) if self.mode.is_preview() && !error.is_inconclusive() => {
                Ok(format!("{request} was answered with {}", code.as_u16()))
            }
            _ => Err(error.without_values()),
        }
    }
}
