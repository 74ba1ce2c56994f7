//! The checks of the custom resources that a release ships for its own CRDs. A dry run cannot judge
//! one whose schema the same plan changes.

use std::collections::{BTreeMap, BTreeSet};

use oplift_api::{Check, Finding, kinds};
use oplift_core::plan::shipped::{may_be_recreated, take_affected};
use oplift_format::object::Object;

use super::{DryRunContext, DryRunResult};
use crate::{
    client::{Error, ObjectPath},
    engine::check::{scratch, shipped},
};

impl DryRunContext<'_> {
    /// `others` are the other objects that the plan writes, such as the CRDs.
    pub(super) async fn check_own_resources(
        &self,
        resources: Vec<&Object>,
        others: &[&Object],
    ) -> Result<Vec<DryRunResult>, Error> {
        let mut by_version: BTreeMap<_, Vec<&Object>> = BTreeMap::new();
        for resource in resources {
            let id = resource.id();
            by_version.entry((&id.api_version, &id.kind)).or_default().push(resource);
        }
        let by_new_schema = by_version.values_mut().filter_map(|resources| {
            let crd = self.own_crd(resources.first()?.id())?.id();
            let new = others.iter().find(|it| *it.id() == crd)?;
            take_affected(resources, self.observed.crds.get(&crd), new)
        });
        let by_new_schema: Vec<_> = by_new_schema.collect();
        let unaffected: Vec<&Object> = by_version.into_values().flatten().collect();
        let mut results = self.try_objects(&unaffected).await?;

        let validations =
            by_new_schema.iter().map(|(schema, it)| shipped::validate(self.checker, schema, it));
        let findings = scratch::concurrently(validations).await?;
        let affected: Vec<&Object> = by_new_schema.into_iter().flat_map(|(_, it)| it).collect();
        results.push(DryRunResult { findings, ..DryRunResult::default() });
        results.push(self.check_apart_from_schema(&affected).await?);
        Ok(results)
    }

    /// What a scratch CRD cannot show.
    async fn check_apart_from_schema(&self, resources: &[&Object]) -> Result<DryRunResult, Error> {
        let findings = self.missing_namespaces(resources).await?;
        let mut result = DryRunResult { findings, ..DryRunResult::default() };
        for update in self.try_updates(resources).await? {
            result.findings.extend(update.immutable.iter().map(may_be_recreated));
        }
        for resource in resources {
            let changes = self.changes_without_dry_run(resource).await?;
            result.changes.extend(changes.map(|it| (resource.id().clone(), it)));
        }
        Ok(result)
    }

    async fn missing_namespaces(&self, resources: &[&Object]) -> Result<Vec<Finding>, Error> {
        let names: BTreeSet<&str> =
            resources.iter().filter_map(|it| it.id().namespace.as_deref()).collect();
        let mut findings = Vec::new();
        for name in &names - &self.new_namespaces {
            match self.client.metadata(&ObjectPath::new(kinds::NAMESPACE, None, name)).await {
                Ok(None) => {}
                Err(error) if !error.is_forbidden() => return Err(error),
                _ => continue,
            }
            // It can be accepted, since a hook or the operator may create the namespace in time.
            let message = format!("the namespace {name} does not exist; create that first");
            let within = resources.iter().filter(|it| it.id().namespace.as_deref() == Some(name));
            findings.extend(within.map(|it| {
                Check::InvalidResource.block(it.id(), message.clone()).with_detail(name)
            }));
        }
        Ok(findings)
    }
}
