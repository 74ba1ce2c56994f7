//! Hands a chart back to Helm.
//!
//! ```text
//! suspend -> write Helm's record -> give each object's fields to Helm -> delete the stored charts
//!         -> delete the Subscription, as Orphan
//! ```
//!
//! The Subscription goes last, so its inventory tells a second attempt what is left to do.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use oplift_api::{
    Check, Class, Finding, ObjectId, Reason, Release, Subscription, UninstallPolicy,
    conditions::Reportable, json::Edit, labels, text, version::Version,
};
use oplift_format::chart::{Rendering, hook::HOOK};
use serde_json::{Value, json};

use crate::{adopt::gitops::Deployer, managed_fields, render::CRD_ANNOTATIONS};

const HELM_MANAGER: &str = "helm";

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum EjectError {
    #[error(
        "{0} was installed from a bundle, so there is no chart to hand to Helm; `oplift uninstall {0} --policy Orphan` leaves it running without oplift"
    )]
    NotAChart(String),
    #[error(
        "the install of {0} has not finished, so there is no release to hand to Helm; `oplift status {0}` shows what it waits for, and `oplift uninstall {0}` gives it up"
    )]
    NotInstalled(String),
    #[error(
        "the change of {name} to {version} has not finished, so its objects are of two revisions; wait for it, as `oplift status {name}` shows, or go back with `oplift rollback {name}`"
    )]
    Unfinished { name: String, version: Version },
    #[error("Subscription {0} is being deleted; `oplift status {0}` shows what that waits for")]
    Deleting(String),
    #[error(
        "Helm has a release {namespace}/{release} already, which oplift did not write. If it is this operator's, delete its records with `kubectl delete secrets,configmaps -n {namespace} -l owner=helm,name={release}`; `helm uninstall` would delete the operator"
    )]
    ReleaseExists { namespace: String, release: String },
}

impl Reportable for EjectError {
    fn reason(&self) -> Reason {
        Reason::Conflict
    }
}

/// The release to hand over.
pub fn release(subscription: &Subscription) -> Result<&Release, EjectError> {
    let (name, status) = (subscription.name().to_owned(), subscription.status.as_ref());
    let Some((status, current)) = status.and_then(|it| Some((it, it.current()?))) else {
        return Err(EjectError::NotInstalled(name));
    };
    if current.chart.is_none() {
        Err(EjectError::NotAChart(name))
    } else if status.installed.is_none() || !subscription.holds_package() {
        Err(EjectError::NotInstalled(name))
    } else if status.target.is_some() {
        Err(EjectError::Unfinished { name, version: current.version.clone() })
    } else if subscription.is_deleting() && !is_paused(subscription) {
        Err(EjectError::Deleting(name))
    } else {
        Ok(current)
    }
}

/// Whether the controller leaves the operator alone, also if the Subscription is deleted.
pub fn is_paused(subscription: &Subscription) -> bool {
    let spec = &subscription.spec;
    spec.suspend == Some(true) && spec.uninstall_policy() == UninstallPolicy::Orphan
}

/// The description in Helm's record, by which a second attempt knows that record.
pub fn description(release: &Release) -> String {
    let rendering = release.chart.as_ref().map(|it| it.rendering.short()).unwrap_or_default();
    format!("Ejected from oplift ({rendering})")
}

/// Drops what is not the operator's, such as CRDs that are left to another package. Helm would delete
/// that with the release.
pub fn keep_own(rendering: &mut Rendering, inventory: &BTreeSet<ObjectId>) {
    let home = rendering.namespace.clone();
    rendering.manifests.retain(|manifest| {
        let id = ObjectId::from_body(&manifest.object);
        let is_listed = |namespace| inventory.contains(&ObjectId { namespace, ..id.clone() });
        let is_hook = manifest.object["metadata"]["annotations"][HOOK].is_string();
        is_hook || is_listed(None) || is_listed(id.namespace.clone().or_else(|| Some(home.clone())))
    });
}

/// The merge patch that removes oplift's labels and annotations, and gives its fields to Helm. If
/// they stayed oplift's, Helm's apply could neither change nor remove them.
pub fn patch(id: &ObjectId, live: &ObjectMeta) -> Value {
    let fields =
        managed_fields::merged(live, &id.api_version, &[HELM_MANAGER.into()].into(), HELM_MANAGER);
    let mut metadata = json!({"resourceVersion": live.resource_version, "managedFields": fields});
    for (kind, pairs) in [("labels", &live.labels), ("annotations", &live.annotations)] {
        for (key, value) in pairs.iter().flatten() {
            let is_on_crds = CRD_ANNOTATIONS.contains(&(key.as_str(), value.as_str()));
            if labels::is_own(key) || (is_on_crds && id.class() == Class::Crd) {
                metadata.set(&[kind, key], Value::Null);
            }
        }
    }
    json!({"metadata": metadata})
}

/// What Helm cannot take over.
pub fn warnings(subscription: &Subscription, release: &Release) -> Vec<Finding> {
    let Subscription { spec, status, metadata } = subscription;
    let mut messages = Vec::new();
    let settings = [
        ("spec.config", spec.config.is_some()),
        ("spec.ignoreDifferences", !spec.ignore_differences.is_empty()),
        ("the Catalog's mirrors", !release.mirrors.is_empty()),
    ];
    let settings: Vec<&str> = settings.into_iter().filter(|it| it.1).map(|it| it.0).collect();
    if !settings.is_empty() {
        messages.push(format!(
            "Helm knows nothing of {}, so its next upgrade resets those fields; put them into the chart's values then",
            settings.join(" and ")
        ));
    }
    if let Some(dependents) = status.as_ref().map(|it| &it.needed_by).filter(|it| !it.is_empty()) {
        messages.push(format!(
            "it is needed by {}; add {} to spec.dependencies.externalPackages there first",
            text::some_of(dependents),
            subscription.package()
        ));
    }
    if let Some(deployer) = Deployer::from_metadata(metadata) {
        messages.push(format!(
            "{} manages it, and would create it again; pause that first, and remove the Subscription from Git afterwards",
            deployer.tool()
        ));
    }
    messages.iter().map(|message| warning(subscription, message)).collect()
}

pub fn warning(subscription: &Subscription, message: &str) -> Finding {
    Check::Chart
        .warn(&format!("Subscription {}", subscription.name()), message)
        .with_detail(message)
}

#[cfg(test)]
mod tests {
    use oplift_api::{ChartRevision, digest::Digest, json, kinds};
    use oplift_format::testing::{self, yaml};

    use super::*;

    #[test]
    fn only_a_chart_that_is_at_rest_is_handed_over() {
        let bundle = testing::release("1.0.0");
        let revision =
            ChartRevision { revision: 1, rendering: Digest::sha256(""), app_version: None };
        let chart = json!(Release { chart: Some(revision), ..bundle.clone() });
        let mut target = chart.clone();
        target["startedAt"] = "2026-01-01T00:00:00Z".into();
        let paused = "{suspend: true, uninstall: {policy: Orphan}}";
        for (spec, status, is_deleted, expected) in [
            ("{}", json!({"installed": chart}), false, ""),
            (paused, json!({"installed": chart}), true, ""),
            ("{}", json!({"installed": chart}), true, "is being deleted"),
            ("{}", json!({"installed": bundle}), false, "from a bundle"),
            ("{}", json!({"installed": chart, "target": target}), false, "oplift rollback db"),
            ("{}", json!({"target": target}), false, "the install of db has not finished"),
            ("{}", json!({}), false, "the install of db has not finished"),
        ] {
            let deleted = is_deleted.then_some("2026-01-01T00:00:00Z");
            let metadata = json!({"name": "db", "finalizers": [labels::FINALIZER], "deletionTimestamp": deleted});
            let subscription =
                json::typed(json!({"metadata": metadata, "spec": yaml(spec), "status": status}))
                    .unwrap();
            let refusal = release(&subscription).err().map(|it| it.to_string()).unwrap_or_default();
            assert!(
                refusal.contains(expected) && refusal.is_empty() == expected.is_empty(),
                "{refusal}"
            );
        }
    }

    #[test]
    fn helm_gets_oplifts_fields_and_nobody_elses() {
        let live = json::typed(yaml(
            "{labels: {oplift.dev/package: db, app: db}, annotations: {meta.helm.sh/release-name: db}, managedFields: [
               {manager: oplift, operation: Apply, fieldsV1: {'f:a': {}}},
               {manager: injector, operation: Update, fieldsV1: {'f:b': {}}},
               {manager: oplift, operation: Update, fieldsV1: {'f:c': {}}}]}",
        ));
        let expected = yaml(
            "{resourceVersion: null, labels: {oplift.dev/package: null}, managedFields: [
               {manager: injector, operation: Update, fieldsV1: {'f:b': {}}},
               {manager: helm, operation: Apply, apiVersion: v1, fieldsType: FieldsV1, fieldsV1: {'f:a': {}, 'f:c': {}}}]}",
        );
        assert_eq!(
            patch(&ObjectId::new(kinds::SERVICE, None, "a"), &live.unwrap())["metadata"],
            expected
        );
    }
}
