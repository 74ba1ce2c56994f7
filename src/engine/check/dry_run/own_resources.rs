//! The checks of the custom resources that a release ships for its own CRDs. A dry run cannot judge
//! one whose schema the same plan changes.

use std::collections::{BTreeMap, BTreeSet};

use oplift_api::{Check, Finding, ObjectId, kinds};
use oplift_core::plan::shipped::{SchemaChange, may_be_recreated};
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
        let (mut affected, mut unaffected, mut changed) = (Vec::new(), Vec::new(), Vec::new());
        for resources in by_version.values() {
            let change = resources.first().and_then(|it| self.schema_change(it.id(), others));
            for &resource in resources {
                let is_affected = change.as_ref().is_some_and(|it| it.affects(resource));
                if is_affected { &mut affected } else { &mut unaffected }.push(resource);
            }
            changed.extend(change.map(|it| (it.new, resources)));
        }
        let validations =
            changed.iter().map(|(schema, it)| shipped::validate(self.checker, schema, it));
        let findings = scratch::concurrently(validations).await?;

        // A dry run would report these again, in a finding that cannot be accepted.
        let invalid = findings.iter().filter(|it| it.is(Check::InvalidResource));
        let invalid: BTreeSet<&String> = invalid.map(|it| &it.object).collect();
        affected.extend(unaffected.extract_if(.., |it| invalid.contains(&it.id().to_string())));
        let mut results = self.try_objects(&unaffected).await?;
        results.push(DryRunResult { findings, ..DryRunResult::default() });
        results.push(self.check_apart_from_schema(&affected).await?);
        Ok(results)
    }

    fn schema_change(&self, resource: &ObjectId, written: &[&Object]) -> Option<SchemaChange> {
        let crd = self.own_crd(resource)?.id();
        let new = written.iter().find(|it| *it.id() == crd)?;
        SchemaChange::find(resource, self.observed.crds.get(&crd), new)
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
