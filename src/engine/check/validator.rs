//! Validates resources against one schema, through a scratch CRD that is created when first needed.

use std::collections::{BTreeMap, BTreeSet};

use oplift_api::digest::Digest;
use oplift_core::checks::resources::{ValidationResult, batch, used_part};
use serde_json::Value;

use super::{
    checker::Checker,
    scratch::{ScratchCrd, ValidatedMetadata},
};
use crate::{
    client::{Client, Error},
    engine::{CheckMode, read::concurrently},
};

/// Bounds the memory for results.
const MOST_REMEMBERED: usize = 10_000;
/// For fewer resources, a second scratch CRD costs more than it saves.
const FEWEST_FOR_BATCHES: usize = 150;

pub struct Validator<'a> {
    client: &'a Client,
    schema: &'a Value,
    mode: CheckMode,
    scratch: Option<ScratchCrd>,
    /// The part of the schema that the scratch CRD has, if it does not have all.
    part: Option<Value>,
    batches: Batches,
    /// By the fingerprint of the content.
    known: BTreeMap<Digest, ValidationResult>,
    /// Why there can be no scratch CRD. It is part of a finding's id, and so must not be reworded.
    unavailable: Option<String>,
    /// The server failed to create a scratch CRD, which says nothing about the resources.
    pub has_failed: bool,
}

/// The scratch CRD that takes many resources at once.
enum Batches {
    Unused,
    Through(Box<ScratchCrd>),
    /// Such as for a schema whose rules cost too much within a map.
    Refused,
}

impl<'a> Validator<'a> {
    pub fn new(Checker { client, mode, .. }: Checker<'a>, schema: &'a Value) -> Self {
        let unavailable = (mode == CheckMode::ReadOnly)
            .then(|| "that takes a scratch CRD, which --read-only rules out".into());
        let (batches, known) = (Batches::Unused, BTreeMap::new());
        Self {
            client,
            schema,
            mode,
            scratch: None,
            part: None,
            batches,
            known,
            unavailable,
            has_failed: false,
        }
    }

    /// One result for each resource, in order.
    pub async fn validate(
        &mut self,
        resources: Vec<&Value>,
    ) -> Result<Vec<ValidationResult>, Error> {
        if self.known.len() > MOST_REMEMBERED {
            self.known.clear();
        }
        let with_name = batch::depends_on_name(self.schema);
        let fingerprints: Vec<Digest> =
            resources.iter().map(|it| batch::fingerprint(it, with_name)).collect();
        let mut new: BTreeMap<&Digest, &Value> = fingerprints.iter().zip(resources).collect();
        new.retain(|fingerprint, _| !self.known.contains_key(fingerprint));

        let valid = self.valid_batches(new.iter().map(|(key, it)| (*key, *it)).collect()).await?;
        new.retain(|fingerprint, _| !valid.contains(fingerprint));
        let results = self
            .validate_each(new.values().copied().collect(), ValidatedMetadata::OnlyName)
            .await?;
        self.known.extend(valid.into_iter().map(|it| (it.clone(), ValidationResult::default())));
        self.known.extend(new.into_keys().cloned().zip(results));
        Ok(fingerprints.iter().map(|it| self.known.get(it).cloned().unwrap_or_default()).collect())
    }

    /// The resources of the batches that the server takes. Any other answer proves nothing.
    async fn valid_batches<'r>(
        &mut self,
        resources: Vec<(&'r Digest, &Value)>,
    ) -> Result<BTreeSet<&'r Digest>, Error> {
        let is_due = match &self.batches {
            Batches::Unused => resources.len() >= FEWEST_FOR_BATCHES && self.unavailable.is_none(),
            Batches::Through(scratch) => scratch.is_due_for_renewal(),
            Batches::Refused => false,
        };
        if is_due {
            self.close_batches().await;
            let created = ScratchCrd::create(self.client, &batch::schema(self.schema)).await;
            self.batches = created.map_or(Batches::Refused, |it| Batches::Through(it.into()));
        }
        let Batches::Through(scratch) = &self.batches else { return Ok(BTreeSet::new()) };
        let client = self.client;
        let try_batch = |(fingerprints, bodies): (Vec<&'r Digest>, Vec<&Value>)| {
            let body = batch::combine(&bodies);
            async move {
                let result = scratch.validate(client, &body, ValidatedMetadata::OnlyName).await;
                let is_valid = result.is_ok_and(|it| it.violations.is_empty());
                Ok(if is_valid { fingerprints } else { Vec::new() })
            }
        };
        let batches: Vec<_> =
            resources.chunks(batch::SIZE).map(|it| try_batch(it.iter().copied().unzip())).collect();
        Ok(concurrently(batches).await?.into_iter().flatten().collect())
    }

    /// With one request for each resource.
    pub async fn validate_each(
        &mut self,
        resources: Vec<&Value>,
        metadata: ValidatedMetadata,
    ) -> Result<Vec<ValidationResult>, Error> {
        if !resources.is_empty() {
            self.ensure_scratch(&resources).await?;
        }
        let unchecked =
            |cause| ValidationResult { unchecked: cause, ..ValidationResult::default() };
        let Some(scratch) = &self.scratch else {
            return Ok(vec![unchecked(self.unavailable.clone()); resources.len()]);
        };
        let validate =
            async |resource| match scratch.validate(self.client, resource, metadata).await {
                Err(error) => Ok(unchecked(Some(self.tolerate("the dry run", error)?))),
                result => result,
            };
        concurrently(resources.into_iter().map(validate)).await
    }

    pub async fn close(&mut self) {
        self.close_scratch().await;
        self.close_batches().await;
    }

    async fn close_batches(&mut self) {
        if let Batches::Through(scratch) = std::mem::replace(&mut self.batches, Batches::Unused) {
            scratch.delete(self.client).await;
        }
    }

    async fn close_scratch(&mut self) {
        if let Some(scratch) = self.scratch.take() {
            scratch.delete(self.client).await;
        }
    }

    /// The first scratch CRD has only what the first resources use. If later ones need more, the next
    /// has the whole schema, so that no third is needed.
    async fn ensure_scratch(&mut self, resources: &[&Value]) -> Result<(), Error> {
        let needed = || used_part(self.schema, resources);
        let is_usable = self.scratch.as_ref().is_some_and(|scratch| !scratch.is_due_for_renewal())
            && self.part.as_ref().is_none_or(|part| used_part(part, resources) == needed());
        if is_usable || self.unavailable.is_some() {
            return Ok(());
        }
        self.part = self.scratch.is_none().then(needed);
        self.close_scratch().await;
        match ScratchCrd::create(self.client, self.part.as_ref().unwrap_or(self.schema)).await {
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
